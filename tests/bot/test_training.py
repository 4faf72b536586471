import keras
import numpy as np
import pytest
import tensorflow as tf

from profcb.bot.base import Callback
from tests.support import models
from tests.support.models import assert_same_weights, dataset, dense_model, twin_of

NEVER = 10**9


def test_weights_match_a_plain_loop_across_calls_and_epochs(make_bot, any_keras):
    def build():
        penalised = any_keras.layers.Dense(1, kernel_regularizer="l2")
        return any_keras.Sequential([any_keras.Input((8,)), any_keras.layers.Dense(4), penalised])

    bot = make_bot(any_keras, build())
    reference, sgd = twin_of(bot.model, build), any_keras.optimizers.SGD(0.05, momentum=0.5)
    for x, y in dataset(8).repeat().take(11):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((reference(x) - y) ** 2) + sum(reference.losses)
        variables = reference.trainable_variables
        sgd.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
    bot.train(checkpoint_interval=NEVER, n_steps=5)
    bot.train(checkpoint_interval=NEVER, total_steps=11)
    assert bot.step == 11
    assert_same_weights(bot.model, reference)


def embedding_model(keras):
    layers = [keras.layers.Embedding(50, 3), keras.layers.Flatten(), keras.layers.Dense(1)]
    return keras.Sequential([keras.Input((8,), dtype="int32"), *layers])


@pytest.mark.parametrize("build", [dense_model, embedding_model], ids=["dense", "sparse"])
def test_accumulated_batches_match_one_large_batch(make_bot, any_keras, build):
    x, y = (array[:22] for array in models.arrays(6))  # so the last batch is short
    x = x if build is dense_model else np.abs(10 * x).astype("int32")
    examples = tf.data.Dataset.from_tensor_slices((x, y))
    # Without momentum, a sparse update and its dense form are the same.
    large = make_bot(
        any_keras,
        build(any_keras),
        train_dataset=examples.batch(12),
        optimizer=any_keras.optimizers.SGD(0.05),
    )
    small = make_bot(
        any_keras,
        twin_of(large.model, lambda: build(any_keras)),
        train_dataset=examples.batch(4),
        optimizer=any_keras.optimizers.SGD(0.05),
        gradient_accumulation_steps=3,
    )
    before = large.model.get_weights()
    large.train(checkpoint_interval=NEVER, n_steps=4)
    small.train(checkpoint_interval=NEVER, n_steps=5)
    small.train(checkpoint_interval=NEVER, n_steps=7)
    assert_same_weights(small.model, large.model)
    assert not np.allclose(before[0], large.model.get_weights()[0])


@pytest.mark.parametrize("accumulation", [1, 2])
def test_loss_scaling_rescues_gradients_that_float16_would_lose(make_bot, any_keras, accumulation):
    def trained(dtype, scaling):
        layer = any_keras.layers.Dense(1, kernel_initializer="zeros", dtype=dtype)
        bot = make_bot(
            any_keras,
            any_keras.Sequential([any_keras.Input((8,)), layer]),
            criterion=lambda y, p: 1e-9 * (y - tf.cast(p, tf.float32)) ** 2,
            optimizer=any_keras.optimizers.SGD(5e7),
            mixed_precision=scaling,
            gradient_accumulation_steps=accumulation,
        )
        bot.train(checkpoint_interval=NEVER, n_steps=4)
        return bot.model

    assert not trained("mixed_float16", False).get_weights()[0].any()
    exact = trained("float32", False)
    assert np.abs(exact.get_weights()[0]).max() > 0.1
    assert_same_weights(trained("mixed_float16", True), exact, tolerance=0.01)


@pytest.mark.parametrize("replicas", [1, pytest.param(2, marks=pytest.mark.long)])
@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_loss_scale_that_moves_changes_no_update(make_bot, any_keras, accumulation, replicas):
    def trained(wrap):
        strategy = models.two_replicas() if replicas > 1 else tf.distribute.get_strategy()
        with strategy.scope():
            layer = any_keras.layers.Dense(1, kernel_initializer="zeros")
            model = any_keras.Sequential([any_keras.Input((8,)), layer])
            options = {"optimizer": wrap(any_keras.optimizers.SGD(0.05)), "strategy": strategy}
        bot = make_bot(any_keras, model, gradient_accumulation_steps=accumulation, **options)
        bot.train(checkpoint_interval=NEVER, n_steps=8)
        return model

    scaling = any_keras.mixed_precision.LossScaleOptimizer
    assert_same_weights(
        trained(lambda sgd: scaling(sgd, dynamic_growth_steps=1)), trained(lambda sgd: sgd)
    )


@pytest.mark.parametrize("accumulation", [1, pytest.param(2, marks=pytest.mark.long)])
def test_an_overflow_on_the_second_replica_alone_skips_the_step(make_bot, any_keras, accumulation):
    with (strategy := models.two_replicas()).scope():
        layer = any_keras.layers.Dense(1, kernel_initializer="zeros", dtype="mixed_float16")
        model = any_keras.Sequential([any_keras.Input((1,)), layer])
        optimizer = any_keras.optimizers.SGD(0.05)
    batch = tf.ones((2, 1)), tf.constant([[0.001], [100.0]])
    bot = make_bot(
        any_keras,
        model,
        train_dataset=tf.data.Dataset.from_tensors(batch).repeat(),
        criterion=lambda y, p: (y - tf.cast(p, tf.float32)) ** 2,
        optimizer=optimizer,
        strategy=strategy,
        mixed_precision=True,
        gradient_accumulation_steps=accumulation,
    )
    bot.train(checkpoint_interval=NEVER, n_steps=1)
    assert not any(weights.any() for weights in model.get_weights())
    bot.train(checkpoint_interval=NEVER, n_steps=60)  # the scale falls until nothing overflows
    assert model(batch[0])[0, 0].numpy() == pytest.approx(50, abs=0.5)


@pytest.mark.parametrize("accumulation", [1, 2])
def test_later_calls_and_a_short_batch_cause_no_retrace(make_bot, accumulation):
    traces = []

    def criterion(target, prediction):
        traces.append(target.shape)
        return (target - prediction) ** 2

    data = dataset(3).unbatch().batch(5)
    bot = make_bot(
        keras, train_dataset=data, criterion=criterion, gradient_accumulation_steps=accumulation
    )
    bot.train(checkpoint_interval=NEVER, n_steps=2)
    traces.clear()
    bot.train(checkpoint_interval=NEVER, n_steps=6)
    assert traces == []


class Recorder(Callback):
    def __init__(self):
        self.calls = []

    def __getattribute__(self, name):
        if not name.startswith("on_"):
            return super().__getattribute__(name)

        def hook(bot, *arguments):
            self.calls.append((name, bot.step, *arguments)[: 3 if name == "on_epoch_ends" else 2])
            return arguments

        return hook


def test_hooks_come_in_order(make_bot):
    recorder = Recorder()
    bot = make_bot(keras, valid_dataset=dataset(1), steps_per_epoch=2, callbacks=[recorder])
    bot.train(checkpoint_interval=lambda step: step == 2, n_steps=2)
    each_step = ["on_step_starts", "on_batch_inputs", "on_step_ends"]
    assert recorder.calls == [
        ("on_train_starts", 0),
        *((hook, step) for step in (1, 2) for hook in each_step),
        ("on_eval_ends", 2),
        ("on_epoch_ends", 2, 1),
        ("on_train_ends", 2),
    ]


def test_on_batch_inputs_decides_what_is_trained_on(make_bot):
    seen = []

    class Zeroed(Callback):
        def on_batch_inputs(self, bot, inputs, targets):
            return 0 * inputs, 0 * targets + 3

        def on_step_ends(self, bot, train_loss, train_weight):
            seen.append((train_loss, train_weight))

    make_bot(keras, callbacks=[Zeroed()]).train(checkpoint_interval=NEVER, n_steps=1)
    assert seen == [(9.0, 4)]


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_on_train_ends_always_runs(make_bot, error):
    class Failing(Callback):
        def on_step_starts(self, bot):
            if bot.step == 3:
                raise error

    recorder = Recorder()
    bot = make_bot(keras, callbacks=[Failing(), recorder])
    with pytest.raises(error):
        bot.train(checkpoint_interval=NEVER, n_steps=5)
    assert recorder.calls[-1] == ("on_train_ends", 2)


class WorstError:
    name = "worst"

    def __call__(self, truth, prediction):
        return (worst := np.abs(truth - prediction).max()), f"{worst:.2f}"


def test_eval_and_predict_match_numpy(make_bot, any_keras):
    x, y = models.arrays(3)
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(5)
    bot = make_bot(any_keras, metrics=[WorstError()], loss_format="%.1f")
    expected = bot.model(x).numpy()
    loss, results = ((expected - y) ** 2).mean(), bot.eval(data)
    assert results["loss"] == (pytest.approx(loss, rel=1e-5), f"{loss:.1f}")
    assert results["worst"][0] == pytest.approx(np.abs(expected - y).max(), rel=1e-5)
    predictions, truths = bot.predict(data, return_y=True)
    np.testing.assert_allclose(predictions, expected, atol=1e-5)
    np.testing.assert_array_equal(truths, y)
    np.testing.assert_array_equal(bot.predict(data.map(lambda x, y: x)), predictions)
    bot.valid_steps = 1
    assert bot.eval(data.repeat())["loss"][0] == pytest.approx(((expected - y)[:5] ** 2).mean())


def test_data_may_be_a_list_of_arrays_with_dict_inputs(make_bot):
    inputs = {"features": keras.Input((8,), name="features")}
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["features"]))
    x, y = models.arrays(4)
    bot = make_bot(keras, model, train_dataset=[({"features": x}, y)])
    before = bot.eval(bot.train_dataset)["loss"][0]
    bot.train(checkpoint_interval=NEVER, n_steps=20)
    assert bot.eval(bot.train_dataset)["loss"][0] < before / 2


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({"train_dataset": []}, {"n_steps": 1}, "train_dataset is empty"),
        ({"train_dataset": [np.ones((4, 8))]}, {"n_steps": 1}, "must be a pair"),
        ({"valid_dataset": []}, {"n_steps": 1}, "the dataset is empty"),
        ({"gradient_accumulation_steps": 0}, {}, "gradient_accumulation_steps.*0"),
        ({}, {}, "give n_steps or total_steps"),
    ],
)
def test_bad_input_is_an_error_and_not_a_hang(make_bot, options, call, message):
    with pytest.raises(ValueError, match=message):
        make_bot(keras, **options).train(checkpoint_interval=1, **call)


def test_an_empty_repeated_dataset_is_an_error(make_bot):
    with pytest.raises(ValueError, match="train_dataset is empty"):
        make_bot(keras, train_dataset=dataset(1).take(0).repeat()).train(
            checkpoint_interval=1, n_steps=1
        )
