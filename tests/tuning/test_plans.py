"""A script under a plan trains on the same examples, in the same steps, as it does without."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from profcb.reading.results.tuning import Change, Tuning
from profcb.tuning import doubts
from profcb.tuning.candidates import CANDIDATES
from profcb.tuning.candidates.candidate import Clues
from profcb.tuning.job import Job
from profcb.tuning.plans import Applier, PlanError
from tests.support import models

pytestmark = [pytest.mark.filterwarnings("ignore:.*PyDataset")]


def plain_fit(model, **arguments):
    return model.fit(**{"verbose": 0, "shuffle": False} | arguments)


def under(changes, *, unproven=None, loader=None):
    """A `fit` like `plain_fit`, under a plan."""
    plan = Tuning(1, tuple(Change(*c, unproven=unproven) for c in changes.items()), loader=loader)
    applier = Applier(plan, "plan.json")
    return lambda model, **arguments: applier.fit(plain_fit, model, arguments)


class Recorder(keras.Model):
    """It notes each epoch's batches, and learns nothing."""

    def __init__(self):
        super().__init__()
        self.__dict__["epochs"] = []
        self.compile("sgd", run_eagerly=True)

    def reset_metrics(self):
        self.epochs.append([])

    def train_step(self, data):
        self.epochs[-1].append(data.numpy().tolist())
        return {"loss": tf.zeros(())}


def pipeline(calls, loads):
    def load(number):
        loads.append(number)
        return number

    data = tf.data.Dataset.range(24)
    for name, *arguments in calls:
        if name == "python":
            data = data.map(lambda n: tf.ensure_shape(tf.numpy_function(load, [n], tf.int64), []))
        elif name == "map":
            data = data.map(lambda n: n + 100)
        elif name == "filter":
            data = data.filter(lambda n: n % 4 > 0)
        else:
            data = getattr(data, name)(*arguments)
    return data.batch(2)


SHUFFLES = {
    "seeded": [("shuffle", 24, 7), ("shuffle", 5, 8), ("shuffle", 24, 9, False)],
    "seeded globally": [("shuffle", 24), ("shuffle", 24, None, False)],
    "fixed": [("shuffle", 24, None, False), ("shuffle", 5, None, False)],
    "unseeded": [("shuffle", 24)],
}
OTHERS = [("map",), ("python",), ("filter",), ("cache",), ("repeat", 2), ("prefetch", 2)]
SPLITS = [("take", 18), ("skip", 4)]
CHANGES = [
    {"prefetch": True},
    {"parallel_map": True},
    {"parallel_map": 4},
    {"cache": True},
    {"cache": True, "parallel_map": True, "prefetch": True},
    {"parallel_map": True, "steps_per_execution": 4},
]


@st.composite
def scripts(draw):
    family = draw(st.sampled_from(list(SHUFFLES)))
    others = OTHERS + ([] if family == "unseeded" else SPLITS)
    calls = [draw(st.sampled_from(SHUFFLES[family])), draw(st.sampled_from(OTHERS[:2]))]
    calls += draw(st.lists(st.sampled_from(others + SHUFFLES[family]), max_size=4))
    uses = draw(st.lists(st.sampled_from([1, 2, "read"]), max_size=2))
    return family, draw(st.permutations(calls)), [*uses, 2]


def trained_on(data, uses, fit):
    """Each use is a `fit` of so many epochs, or a pass that the script reads itself."""
    model = Recorder()
    for use in uses:
        if use == "read":
            model.epochs.append([batch.tolist() for batch in data.as_numpy_iterator()])
        else:
            fit(model, x=data, epochs=use)
    return model.epochs


@pytest.mark.parametrize("examples", [8, pytest.param(300, marks=pytest.mark.long)])
def test_each_change_gives_the_same_examples_in_the_same_epochs(examples):
    for_all = given(scripts(), st.sampled_from(CHANGES))
    settings(max_examples=examples)(for_all(check_the_examples))()


@pytest.mark.parametrize(
    ("family", "shuffle"), [(family, each[0]) for family, each in SHUFFLES.items()]
)
def test_a_cache_before_a_repeat_keeps_the_order_or_is_refused_for_a_seed(family, shuffle):
    script = family, [shuffle, ("map",), ("repeat", 2)], [2]
    check_the_examples(script, {"cache": True})


def check_the_examples(script, changes):
    (family, calls, uses), own_loads, loads = script, [], []

    def made(loads):
        tf.random.set_seed(3 if family == "seeded globally" else None)
        return pipeline(calls, loads)

    def next_seeded_order():
        return list(map(int, tf.data.Dataset.range(9).shuffle(9)))

    data = made(loads)
    loader = doubts.loader_of(Job.of(Recorder(), {"x": data})).digest()
    try:
        found, order = trained_on(data, uses, under(changes, loader=loader)), next_seeded_order()
    except PlanError as refusal:  # only for what such a pipeline really cannot take
        reasons = "no map whose results are the same", "a later take", "length of an epoch"
        if family.startswith("seeded") and ("repeat", 2) in calls:
            reasons += ("next to the repeat",)
        assert any(words in str(refusal) for words in reasons), refusal
        return
    loaded = len(loads)
    # Without a seed, only the user's very object knows its order.
    wanted = trained_on(data if family == "fixed" else made(own_loads), uses, plain_fit)
    if family == "unseeded":
        if ("cache",) not in calls:
            assert len({str(epoch) for epoch in found}) == len(found)
        found, wanted = ([sorted(np.concatenate(e)) for e in each] for each in (found, wanted))
    assert found == wanted
    assert family != "seeded globally" or order == next_seeded_order()
    if family != "fixed" and ("take", 18) not in calls:  # which leaves what was loaded ahead
        assert loaded == len(own_loads)  # so the script's own cache is kept


def several_calls(keras, fit):
    keras.utils.set_random_seed(0)
    model, data, seen = models.dense_model(keras), models.dataset(16), []
    predicts = models.hook(
        keras, on_epoch_end=lambda _: seen.append(len(model.predict(data, steps=3, verbose=0)))
    )
    history = fit(
        model, x=data, epochs=2, validation_data=data, validation_steps=5, callbacks=[predicts]
    )
    seen += [history.history, model.evaluate(data, steps=5, verbose=0)]
    fit(model, x=data.repeat(), steps_per_epoch=10, epochs=2)
    fit(model, x=data)
    model.train_on_batch(*models.arrays(1))
    seen += [len(model.predict(data, steps=5, verbose=0)), int(model.optimizer.iterations)]
    return seen, [weight.tobytes() for weight in model.get_weights()]


def test_several_steps_a_call_stay_inside_the_training_of_a_fit(any_keras, warned):
    found = several_calls(any_keras, under({"steps_per_execution": 8}))
    assert found == several_calls(any_keras, plain_fit)
    assert found[0][:2] == [12, 12] and found[0][-2:] == [20, 32 + 20 + 16 + 1]
    (line,) = warned()
    assert "a later fit runs without plan.json: Keras would train more than the 10" in line


def test_a_loop_of_fits_traces_as_seldom_as_without_a_plan(any_keras):
    model, data, traces = models.dense_model(any_keras), models.dataset(8), []
    step = model.train_step
    vars(model)["train_step"] = lambda batch: traces.append(1) or step(batch)
    fit = under({"steps_per_execution": 4})
    fit(model, x=data)
    first = len(traces)
    fit(model, x=data)
    assert len(traces) == first
    model.compile("sgd", "mae")
    fit(model, x=data)
    assert len(traces) > first


def test_a_callback_may_compile_the_model_again():
    def recompile(epoch):
        model.compile(model.optimizer, "mae")
        model.make_train_function(force=True)

    model, callback = models.dense_model(keras), models.hook(keras, on_epoch_end=recompile)
    under({"steps_per_execution": 4})(model, x=models.dataset(8), epochs=3, callbacks=[callback])
    assert (int(model.optimizer.iterations), model.steps_per_execution) == (24, 1)


def test_a_compiled_step_sees_what_the_script_sets_between_fits():
    class Scales(keras.layers.Layer):
        factor = 0.0

        def call(self, x):
            return self.factor * x

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1), layer := Scales()])
    model.compile(keras.optimizers.SGD(0.0), "mse", run_eagerly=True)
    fit, data = under({"run_eagerly": False}), models.dataset(2)
    for layer.factor in (1.0, 5.0):
        assert fit(model, x=data).history["loss"][0] == pytest.approx(
            model.evaluate(data, verbose=0)
        )
    assert model.run_eagerly


def rows(load):
    class Rows(keras.utils.Sequence):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return load(index), np.zeros((1, 1), "float32")

    return Rows()


def waits(index):
    time.sleep(0.001)
    return np.full((1, 8), index, "float32")


def draws(index):
    return np.random.rand(1, 8).astype("float32")


def anneals(epoch, rate):
    anneals.weight = epoch
    return rate


def each_batch():
    return {"callbacks": [models.hook(keras, on_train_batch_begin=id)]}


@pytest.mark.parametrize(
    ("changes", "options", "arguments", "said"),
    [
        ({"steps_per_execution": 4}, {}, each_batch, "Hook acts on each batch"),
        (
            {"steps_per_execution": 4},
            {},
            lambda: {"callbacks": {"logs": keras.callbacks.TensorBoard(update_freq=2)}},
            "TensorBoard acts on each batch",
        ),
        (
            {"run_eagerly": False},
            {"run_eagerly": True},
            lambda: {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=max)]},
            "LambdaCallback may change Python values",
        ),
        (
            {"run_eagerly": False},
            {"run_eagerly": True},
            lambda: {"callbacks": [keras.callbacks.LearningRateScheduler(anneals)]},
            "LearningRateScheduler may change Python values",
        ),
        ({"workers": 4}, {}, lambda: {"x": rows(draws)}, "not tried on several threads"),
        ({"workers": 4}, {}, lambda: {"x": rows(waits)} | each_batch(), "before Hook has run"),
        ({"backend": "tensorflow"}, {}, dict, "the same seed gives other weights"),
    ],
)
def test_a_doubtful_change_is_refused_unless_the_user_allowed_it(
    changes, options, arguments, said, tmp_path, monkeypatch
):
    if keras.__version__ < "3" and "backend" in changes:
        pytest.skip("Keras 2 has one back end")
    monkeypatch.chdir(tmp_path)
    model, arguments = models.dense_model(keras, **options), {"x": models.dataset(8)} | arguments()
    with pytest.raises(PlanError, match=said) as refusal:
        under(changes)(model, **arguments)
    assert "\n" not in str(refusal.value) and int(model.optimizer.iterations) == 0
    under(changes, unproven="the user knows")(model, **arguments | {"callbacks": []})
    assert int(model.optimizer.iterations) == 8


def test_threads_need_the_loader_that_was_tried_or_one_without_state(warned):
    def workers_in(fit, data):
        seen = []
        step = models.hook(keras, on_epoch_begin=lambda _: seen.append(getattr(data, "workers", 4)))
        fit(models.dense_model(keras), x=data, callbacks=[step])
        return seen

    assert workers_in(under({"workers": 4}), data := rows(waits)) == [4]
    assert getattr(data, "workers", 1) == 1
    job = Job.of(models.dense_model(keras), {"x": rows(draws)})
    fit = under({"workers": 4}, loader=doubts.loader_of(job).digest())
    assert workers_in(fit, job.data) == workers_in(fit, job.data) == [4] and warned() == []
    workers_in(fit, rows(draws))
    assert "a later fit runs without" in warned()[0]


def test_a_later_fit_of_another_model_is_left_alone(warned):
    fit, data = under({"jit_compile": True}), models.dataset(2)
    fit(models.dense_model(keras), x=data)
    fit(models.dense_model(keras), x=data)
    assert warned() == []
    other = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
    other.compile("sgd", "mse")
    fit(other, x=data)
    assert "not like that of the first fit" in warned()[0]


def test_the_error_of_a_fit_that_is_left_alone_is_not_chained_to_the_reason():
    fit, data = under({"prefetch": True}), models.dataset(2)
    fit(model := models.dense_model(keras), x=data)
    fails = models.hook(keras, on_epoch_begin=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError) as raised:
        fit(model, x=(models.arrays(1) for _ in range(9)), callbacks=[fails])
    assert raised.value.__context__ is None


def test_xla_is_refused_for_a_model_whose_own_code_draws():
    noise = keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)), output_shape=(8,))
    model = keras.Sequential([keras.Input((8,)), noise, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(PlanError, match="own code draws other random numbers under XLA"):
        under({"jit_compile": True})(model, x=models.dataset(2))


def test_float16_is_refused_for_a_step_that_does_not_scale_its_loss():
    class OwnStep(keras.Sequential):
        def train_step(self, data):
            return {}

    class Wraps(keras.Sequential):
        def train_step(self, data):
            return super().train_step(data)

    def fit(kind):
        model = kind([keras.Input((8,)), keras.layers.Dense(1, dtype="mixed_float16")])
        model.compile("sgd", "mse")
        return under({"dtype_policy": "mixed_float16"})(model, x=models.dataset(1))

    assert fit(Wraps).history["loss"]
    with pytest.raises(PlanError, match="does not scale the loss"):
        fit(OwnStep)


@pytest.mark.parametrize("mirrored", [False, True])
def test_float16_on_replicas_is_offered_with_a_warning_of_overflows(mirrored):
    clues = Clues(None, [Change("dtype_policy", "mixed_float16", "")], 1)
    with (models.two_replicas() if mirrored else tf.distribute.get_strategy()).scope():
        job = Job.of(models.dense_model(keras), {"x": models.dataset(1)})
    first, *_ = CANDIDATES["dtype_policy"].propose(job, clues)
    assert ("overflow" in first.caveat) == (mirrored and keras.__version__ >= "3")
