import random
import time

import numpy as np
import pytest
import tensorflow as tf

import profcb
from tests.support import models

X = np.random.default_rng(0).random((64, 8), "float32")


def built(keras, *layers):
    keras.utils.set_random_seed(0)
    layers = layers or [keras.layers.Dense(8), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((8,)), *layers])
    model.compile("adam", "mse")
    return model


def loader(keras, seconds):
    class Loader(keras.utils.Sequence):
        def __len__(self):
            return 16

        def __getitem__(self, index):
            time.sleep(seconds + 0 * random.random() * np.random.rand())
            return (X[4 * index : 4 * index + 4],) * 2

    return Loader()


@pytest.mark.long
def test_a_waiting_loader_gets_threads_and_all_is_left_as_it_was(any_keras):
    def state_after_fit(model):
        model.fit(X, X, batch_size=8, shuffle=False, verbose=0)
        return [w.tobytes() for w in model.get_weights()], random.random(), np.random.rand()

    model, data, wanted = built(any_keras), loader(any_keras, 0.03), "workers"
    if any_keras.__version__ < "3":  # its workers take seconds to end each epoch
        data, wanted = models.delayed(models.dataset(16), 0.03), "parallel_map"
    result = profcb.tune(model, data, epochs=100, budget_seconds=25, verbose=False)
    assert wanted in [change.name for change in result.changes], result
    assert result.speedup_low > 1.3, result
    assert result.ceilings.input_ms == pytest.approx(31, rel=0.3) and result.ceilings.model_ms < 15
    assert result.forecast.before_s == pytest.approx(100 * 16 * 0.033, rel=0.4)
    assert result.changes[0].code in repr(result) and "Change these" in result._repr_html_()
    assert (
        model.steps_per_execution or 1,
        bool(model.jit_compile),
        getattr(data, "workers", 1),
    ) == (1, False, 1)
    tuned, untouched = state_after_fit(model), state_after_fit(built(any_keras))
    # Keras 2 keeps dropout's state in its kernels, where nothing can reach it.
    assert tuned[1:] == untouched[1:] and (tuned == untouched or any_keras.__version__ < "3")


def half_built(keras):
    """Keras builds neither its optimizers nor its layers before the first step."""

    class HalfBuilt(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(8, kernel_initializer=keras.initializers.Constant(0.1))
            self.shift = self.add_weight(name="shift", shape=(8,), initializer="ones")
            self.others = [keras.optimizers.Adagrad(0.1)]
            self.calls = self.width = 0

        def call(self, x):
            self.width = self.width or x.shape[-1]
            return self.dense(x) + self.shift

        def train_step(self, data):
            self.calls += 1
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self(data[0]) - data[1]) ** 2)
            shift, *dense = tape.gradient(loss, [self.shift, *self.dense.weights])
            self.optimizer.apply_gradients(zip(dense, self.dense.weights, strict=True))
            self.others[0].apply_gradients([(shift, self.shift)])
            return {"loss": loss}

    return HalfBuilt()


@pytest.mark.parametrize(
    ("optimizer", "eager"),
    [
        ("adagrad", False),
        pytest.param("adagrad", True, marks=pytest.mark.long),
        pytest.param("scaled", False, marks=pytest.mark.long),
    ],
)
def test_what_the_first_step_builds_keeps_its_first_values(any_keras, optimizer, eager):
    keras = any_keras

    def made():
        scaled = keras.mixed_precision.LossScaleOptimizer(
            keras.optimizers.SGD(100.0 if keras.__version__ > "3" else 0.01)
        )
        model = half_built(keras)
        model.compile(scaled if optimizer == "scaled" else optimizer, run_eagerly=eager)
        return model

    tuned, untouched = made(), made()
    result = profcb.tune(tuned, X, X, budget_seconds=0.01, verbose=False)
    assert result.ceilings.step_ms and (tuned.calls, tuned.width) == (0, 8)
    for model in (tuned, untouched):
        model.fit(X, X, shuffle=False, verbose=0)
    assert np.isfinite(tuned.get_weights()[0]).all() and tuned.dense.kernel[0, 0] != np.float32(0.1)
    models.assert_same_weights(tuned, untouched, tolerance=0)


def test_trials_write_no_summary_and_the_next_fit_does(tmp_path):
    import keras

    writer = tf.summary.create_file_writer(str(tmp_path))

    @tf.function
    def log(loss):
        with writer.as_default():
            tf.summary.scalar("loss", loss, step=0)

    class Logs(keras.Sequential):
        def train_step(self, data):
            logs = super().train_step(data)
            log(logs["loss"])
            return logs

    def events():
        writer.flush()
        records = tf.data.TFRecordDataset(list(map(str, tmp_path.iterdir())))
        return sum(b"loss" in record for record in records.as_numpy_iterator())

    model = Logs([keras.Input((8,)), keras.layers.Dense(8)])
    model.compile("sgd", "mse")
    profcb.tune(model, X, X, budget_seconds=0.01, verbose=False)
    assert events() == 0
    model.fit(X, X, verbose=0)
    assert events() == 2


def test_a_loader_that_shuffles_and_counts_is_left_as_it_was():
    import keras

    class Shuffles(keras.utils.Sequence):
        def __init__(self):
            super().__init__()
            self.rng, self.rows, self.order, self.epoch = (
                np.random.default_rng(0),
                X.copy(),
                [0, 1],
                0,
            )

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return (self.rows[self.order[index] :: 2],) * 2

        def on_epoch_end(self):
            self.rng.shuffle(self.rows)
            self.order.append(self.epoch)
            self.epoch += 1

    profcb.tune(built(keras), data := Shuffles(), budget_seconds=0.01, verbose=False)
    assert (data.epoch, data.order, data.rng.random()) == (0, [0, 1], Shuffles().rng.random())
    assert (data.rows == X).all()


def test_mistakes_raise_at_once():
    import keras

    for arguments, options, said in [
        ((keras.Sequential(), X), {}, "compiled Keras model"),
        ((built(keras), (batch for batch in [X])), {}, "use the generator up"),
        ((built(keras), X, X), {"budget_seconds": 0}, "budget_seconds"),
        ((built(keras), X, X), {"allow": ["precision"]}, "only 'batch-size'"),
    ]:
        with pytest.raises(ValueError, match=said):
            profcb.tune(*arguments, **options)


def test_seeds_outside_the_model_are_put_back():
    import keras

    if keras.__version__ < "3":
        pytest.skip("Keras 2 keeps them in its kernels")

    class Noisy(keras.layers.Layer):
        def call(self, x):
            return x + keras.random.normal((8,))

    def trained(*, is_tuned):
        keras.utils.set_random_seed(0)  # for the layers, which are made first
        model = built(keras, Noisy(), keras.layers.Dense(8))
        keras.random.normal((1,))  # so that the generator for unseeded draws exists
        noise = keras.layers.GaussianNoise(1.0, seed=1)
        data = tf.data.Dataset.from_tensor_slices(X).batch(8)
        data = models.as_written(data.map(lambda x: (noise(x, training=True), x)))
        if is_tuned:
            profcb.tune(model, data, budget_seconds=0.01, verbose=False)
        model.fit(data, shuffle=False, verbose=0)
        return model

    models.assert_same_weights(trained(is_tuned=True), trained(is_tuned=False), tolerance=0)
