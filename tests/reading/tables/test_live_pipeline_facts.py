"""What is read off a pipeline's objects, against counts on paper."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from profcb.reading.timeline.stage_sources import StageSources
from profcb.recording.frameworks.pipeline import describe_pipeline

Dataset = tf.data.Dataset


def parse(text):
    return tf.io.decode_raw(text, tf.uint8, fixed_length=4)


def jitter(x):
    return tf.cond(tf.size(x) > 0, lambda: tf.random.shuffle(x), lambda: x)


def double(x):
    return x * 2


def texts():
    return Dataset.from_tensor_slices(["abcd"] * 100)


def origins(data, path, ops=None):
    """Of each stage of one chain, by its depth."""
    stages = tuple(path.split("::"))
    paths = {stages[: at + 1]: (ops or {}).get(at, ()) for at in range(len(stages))}
    found = StageSources(describe_pipeline(data).transformations, paths).of
    return {len(path) - 1: origin for path, origin in found.items()}


def functions(found):
    return {
        at: [each.partition(" (")[0] for each in origin.function.split(" + ")]
        for at, origin in found.items()
        if origin.function
    }


@pytest.mark.parametrize(
    ("build", "reuse"),
    [
        (lambda: texts().map(parse), "same"),
        (lambda: texts().shuffle(9).map(parse), "shuffled"),
        (lambda: texts().shuffle(9).take(5).map(parse), "random"),
        (lambda: texts().repeat().map(parse), "repeated"),
        (lambda: texts().map(parse).map(jitter).map(double), "random"),
        (
            lambda: texts().map(
                lambda _: tf.random.uniform_candidate_sampler([[0]], 1, 2, True, 9)[0]
            ),
            "random",
        ),
        (lambda: texts().map(lambda _: tf.timestamp()), "random"),
        (
            lambda: texts().map(
                lambda x: tf.cond(x == "", tf.timestamp, lambda: tf.zeros((), "float64"))
            ),
            "random",
        ),
        (
            lambda: (
                texts()
                .map(parse)
                .map(lambda x: tf.debugging.check_numerics(tf.cast(x, "float32"), ""))
            ),
            "same",
        ),
        (lambda: texts().map(lambda _: tf.random.stateless_uniform((), (1, 2))), "same"),
        (lambda: texts().map(lambda x: tf.numpy_function(len, [x], tf.int64)), "python"),
        (lambda: Dataset.from_tensor_slices(np.ones(9)).repeat().map(double), "arrays"),
        (
            lambda: (
                Dataset.zip((texts(), Dataset.from_tensor_slices(np.ones(100))))
                .shuffle(9)
                .map(lambda text, label: parse(text))
            ),
            "shuffled",
        ),
    ],
)
def test_whether_a_result_could_be_kept(build, reuse):
    assert describe_pipeline(build()).transformations[0].reuse == reuse


def test_describing_runs_none_of_the_users_code():
    ran = []

    def examples():
        ran.append("generator")
        yield 1.0

    class Watchful(keras.utils.Sequence):
        def __getattr__(self, name):
            ran.append(name)
            raise AttributeError(name)

        def __len__(self):
            ran.append("len")

        def __getitem__(self, index):
            ran.append("getitem")

    wrapped = Dataset.from_generator(examples, output_signature=tf.TensorSpec([]))
    assert describe_pipeline(wrapped).transformations[0].function.startswith("examples (")
    assert describe_pipeline(examples()).function.startswith("examples (")
    watchful = Watchful()
    ran.clear()
    assert "__getitem__ (" in describe_pipeline(watchful).function
    assert describe_pipeline([1, 2]) is None
    assert ran == []


def test_fused_maps_are_all_named():
    found = origins(texts().map(parse).map(double).batch(2), "Root::MapAndBatch::TensorSlice")
    assert functions(found) == {1: ["parse", "double"]}
    assert (found[1].length, found[1].output_bytes) == (100, 100 * 4)


def test_ops_tell_which_maps_were_fused_and_without_them_none_is_guessed():
    data, path = texts().map(parse).map(double).map(jitter), "Map::ParallelMapV2"
    found = origins(data, path, {0: ["RandomShuffle"], 1: ["DecodePaddedRaw", "Mul"]})
    assert functions(found) == {0: ["jitter"], 1: ["parse", "double"]}
    assert functions(origins(data, path)) == {}


def test_a_map_that_keras_adds_or_that_tf_data_drops_shifts_no_name():
    data = texts().map(parse).batch(2).map(double)
    found = origins(data, "Prefetch::Map::Map::MapAndBatch")
    assert functions(found) == {2: ["double"], 3: ["parse"]}
    assert functions(origins(texts().map(parse).map(lambda x: x), "Map")) == {0: ["parse"]}


def test_discarded_elements_are_counted():
    parsed = texts().map(parse)
    assert origins(parsed.skip(80), "FiniteSkip")[0][3:5] == (80, 0.8)
    taken = parsed.shuffle(31).batch(5).take(2)
    assert origins(taken, "FiniteTake::BatchV2::Shuffle")[2][3:5] == (30, 0.75)
    assert origins(parsed.shuffle(31).batch(5), "BatchV2::Shuffle")[1].discarded is None


def test_what_follows_a_map_decides_whether_a_cache_fills():
    parsed = texts().map(parse)
    assert origins(parsed.cache().take(5), "FiniteTake::MemoryCache::Map")[2].reuse == "cut"
    assert origins(parsed.take(5).cache(), "MemoryCache::FiniteTake::Map")[2].reuse == "cached"


@pytest.mark.parametrize("drops", [False, True])
@pytest.mark.parametrize("method", ["batch", "padded_batch"])
def test_the_length_of_a_batched_pipeline_is_tensorflows_own(method, drops):
    data = getattr(Dataset.range(10), method)(4, drop_remainder=drops)
    assert describe_pipeline(data).transformations[0].length == int(data.cardinality())
