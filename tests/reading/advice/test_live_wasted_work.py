"""Real fits whose work is wasted, or only seems so, and gains that are measured inside the job."""

import gc
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import profcb
from profcb.reading.analysis.analyze import record_at
from profcb.recording.engine.origins import things_of
from profcb.recording.frameworks.interface import Workload
from profcb.recording.frameworks.tensorflow import TENSORFLOW
from tests.support import models, processes
from tests.support.reports import finding

rng = np.random.default_rng(0)


def fit(logs, model, data, **options):
    model.compile("sgd", "mse")
    models.fit(model, data, profcb.ProfileBatch(logs, (3, 6), verbose=False), **options)
    return profcb.analyze(logs)


@pytest.mark.parametrize("augments", [False, True])
@pytest.mark.long
def test_a_frozen_base_is_wasted_work_unless_its_input_varies(logs, augments):
    convolutions = [layers.Conv2D(64, 5) for _ in range(3)]
    base = keras.Sequential([*convolutions, layers.GlobalAveragePooling2D()], name="base")
    base.trainable = False
    first = [layers.GaussianNoise(0.1)] if augments else []
    model = keras.Sequential([keras.Input((40, 40, 3)), *first, base, layers.Dense(1)])
    data = tf.data.Dataset.from_tensors((tf.ones((32, 40, 40, 3)), tf.ones((32, 1)))).repeat(8)
    report = fit(logs, model, data, epochs=3)
    wasted = [each.subject for each in report.findings if each.kind == "wasted_work"]
    assert wasted == ([] if augments else ["base"])


@pytest.mark.parametrize(("data", "found"), [(None, 1), (zip((), (), strict=True), 0)])
def test_no_layer_gets_the_same_input_from_a_loader_that_is_not_known(data, found):
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2, trainable=False), layers.Dense(1)])
    workload = Workload(TENSORFLOW, trains=True, get_model=lambda: model, dataset=data)
    assert len(things_of(workload, __file__).unlearning) == found


@pytest.mark.long
def test_padding_is_measured_on_the_batches_that_keras_fetches(logs):
    if keras.__version__ < "3.16":
        pytest.skip("this Keras fetches inside its graph")
    tokens = np.where(np.arange(200) < 10, 7, 0)[None].repeat(16, 0)
    model = keras.Sequential([layers.Embedding(9, 256), layers.Conv1D(256, 5), layers.Dense(1)])
    report = fit(logs, model, tf.data.Dataset.from_tensors((tokens, tf.ones((16, 1)))).repeat(30))
    assert "95% padding" in finding(report, "wasted_work").evidence


def slow_pipeline(fails_at=-1, of=None):
    """Each batch has its own number, and takes some tens of milliseconds with no state."""

    def prepare(number):
        noise = tf.sort(tf.sin(tf.range(300_000.0) + tf.cast(number, "float32")))
        checked = tf.gather(tf.constant([0.0]), tf.cast(number == fails_at, "int32"))
        return tf.cast(number, "float32") + 0 * noise[0] + checked

    numbers = tf.data.Dataset.range(40) if of is None else of
    return models.untuned(models.as_written(numbers.map(prepare)))


def loop(logs, data, seen):
    with profcb.Profiler(logs, (3, 6), verbose=False) as profiler:
        for _ in range(2):
            for number in profiler.iterate(data):
                seen.append(int(number))
                time.sleep(0.01)
                if len(seen) == 8:
                    profiler.captures  # noqa: B018, which waits for the analysis


@pytest.mark.long
def test_the_gain_of_a_cache_is_measured_on_real_batches_in_their_order(logs):
    loop(logs, slow_pipeline(), seen := [])
    assert seen == [*range(40)] * 2
    report, share = profcb.analyze(logs), record_at(str(logs)).loop.input_share
    assert share == pytest.approx(1 - 10.3 / report.run.ordinary_steps.median_ms, abs=0.15)
    found = finding(report, "slow_input")
    assert found.gain_measured and ".cache()" in found.fix and not report.run.stalls[1:]


@pytest.mark.parametrize("name", ["keras", "tf_keras"])
def test_fit_gets_every_batch_in_its_order_wherever_it_fetches(logs, name):
    """Many versions fetch inside the graph, and would never get a batch that was drawn ahead."""
    keras, seen = pytest.importorskip(name), []

    class Echo(keras.Model):
        def train_step(self, number):
            return {"number": number}

    class Listen(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            seen.append(int(logs["number"]))
            if len(seen) == 8:
                profiler.captures  # noqa: B018, which waits for the analysis

    (model := Echo()).compile("sgd", jit_compile=False)
    profiler = profcb.ProfileBatch(logs, (3, 6), verbose=False)
    models.fit(model, slow_pipeline(), profiler, Listen())
    assert seen == [*range(40)]
    assert finding(profcb.analyze(logs), "slow_input")


def test_an_error_in_a_batch_that_is_drawn_ahead_comes_at_its_own_step(logs):
    with pytest.raises(tf.errors.InvalidArgumentError):
        loop(logs, slow_pipeline(fails_at=15), seen := [])
    assert seen == [*range(15)]


def test_an_iterator_whose_end_is_drawn_ahead_is_freed_with_no_collection(logs, no_collection):
    def iterators():
        return {id(each) for each in gc.get_objects() if issubclass(type(each), tf.data.Iterator)}

    before = iterators()
    loop(logs, slow_pipeline().take(19), [])
    processes.wait_until(lambda: iterators() == before, seconds=5)  # a sample may be under way
    assert record_at(str(logs)).loop.input_share is not None


def test_another_dataset_of_the_same_loop_is_not_drawn_ahead(logs):
    shared = iter(range(99))
    other = tf.data.Dataset.from_generator(
        lambda: shared, output_signature=tf.TensorSpec((), "int32")
    )
    with profcb.Profiler(logs, (3, 6), verbose=False) as profiler:
        for _ in profiler.iterate(slow_pipeline().take(8)):
            pass
        for number in profiler.iterate(models.untuned(models.as_written(other))):
            profiler.captures  # noqa: B018, which waits for the analysis
            if number == 4:
                break
    assert finding(profiler.captures[0].report(), "slow_input") and next(shared) == 5


def test_a_shuffle_that_repeats_is_not_drawn_into_its_next_pass(logs):
    def order_after_a_break(iterate, waits):
        data = slow_pipeline(of=tf.data.Dataset.range(16).shuffle(16, seed=1).repeat())
        for at, _ in enumerate(iterate(data)):
            if at >= 7:
                waits()
            if at == 10:
                break
        return list(map(int, data.take(8)))

    with profcb.Profiler(logs, (3, 6), verbose=False) as profiler:
        profiled = order_after_a_break(profiler.iterate, lambda: profiler.captures)
    assert finding(profcb.analyze(logs), "slow_input")
    assert profiled == order_after_a_break(iter, lambda: None)


def test_python_that_loads_is_never_run_ahead(logs):
    made, seen = [], []

    def load(number):
        time.sleep(0.02)
        made.append(len(seen))
        return number

    data = tf.data.Dataset.range(30).map(lambda n: tf.numpy_function(load, [n], tf.int64))
    loop(logs, models.untuned(models.as_written(data)), seen)
    assert made == [*range(60)] and not finding(profcb.analyze(logs), "slow_input").gain_measured
