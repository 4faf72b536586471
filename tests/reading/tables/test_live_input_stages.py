"""The time of tf.data's stages against an injected delay, and the advice on each."""

import time
from itertools import islice

import keras
import pytest
import tensorflow as tf

import profcb
from tests.support import models
from tests.support.reports import finding


def napping(seconds, clock=None):
    def nap(x):
        began = time.perf_counter()
        time.sleep(seconds)
        if clock is not None:
            clock.append(1000 * (time.perf_counter() - began))
        return x

    return lambda x: tf.ensure_shape(tf.numpy_function(nap, [x], x.dtype), x.shape)


def profile(logs, data):
    with profcb.Profiler(logs, (4, 6), verbose=False) as profiler:
        for _ in profiler.iterate(data.take(9)):
            pass
    return profcb.analyze(logs)


def stage(report, name):
    (found,) = [each for each in report.input_stages if each.name == name]
    return found


@pytest.mark.parametrize("name", ["MapAndBatch", "ParallelMapV2"])
def test_a_parallel_map_that_keeps_up_still_shows_its_work(logs, name):
    data = tf.data.Dataset.range(10**6).map(napping(0.03), num_parallel_calls=1)
    data = data.batch(2) if name == "MapAndBatch" else data.prefetch(1).batch(2)
    with profcb.Profiler(logs, (6, 8), verbose=False) as profiler:
        for _ in islice(profiler.iterate(models.untuned(data.prefetch(1))), 9):
            time.sleep(0.15)
    found = stage(profcb.analyze(logs), name)
    assert found.self_ms == pytest.approx(60, rel=0.25)
    assert found.blocking_ms < 15 and found.runs_python


@pytest.mark.parametrize("light", ["parallel map", "map", "filter"])
def test_a_light_stage_that_queues_behind_a_heavy_one_gets_little(logs, light):
    def flip(x):
        return tf.image.random_flip_left_right(x)  # too large a graph to run inline

    data = tf.data.Dataset.from_tensors(tf.ones((2, 2, 1))).repeat()
    data = data.map(napping(0.03), num_parallel_calls=8)
    if light == "filter":
        data = data.filter(lambda x: tf.reduce_sum(flip(x)) > 0)
    else:
        data = data.map(flip, num_parallel_calls=1 if light == "parallel map" else None)
    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    report = profile(logs, data.batch(8).with_options(options))
    (heavy,) = [each for each in report.input_stages if each.runs_python]
    assert heavy.blocking_ms > 0.7 * report.breakdown_ms["input"] > 100


def test_the_event_at_the_edge_of_the_window_is_counted(logs):
    clock = []
    data = tf.data.Dataset.range(99).map(napping(0.1, clock)).prefetch(2)
    found = stage(profile(logs, models.as_written(data)), "Map")
    by_clock = sum(clock[3:6]) / 3
    assert found.self_ms == pytest.approx(by_clock, rel=0.15)
    assert found.blocking_ms == pytest.approx(by_clock, rel=0.2)


def test_flat_map_is_told_to_interleave(logs):
    load = napping(0.05)
    data = tf.data.Dataset.range(99).flat_map(lambda x: tf.data.Dataset.from_tensors(load(x)))
    found = finding(profile(logs, models.as_written(data)), "slow_input")
    assert found.subject.startswith("FlatMap")
    assert ".interleave(" in found.advice and "parallel already" not in found.advice


def test_a_pydataset_is_told_to_use_more_workers(logs):
    class Photos(getattr(keras.utils, "PyDataset", keras.utils.Sequence)):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return self.read()

        def read(self):
            time.sleep(0.06)
            return models.arrays(1)

    models.fit(models.dense_model(keras), Photos(), profcb.ProfileBatch(logs, (7, 9)))
    advice = finding(profcb.analyze(logs), "slow_input").advice
    assert "workers=4" in advice and "PyDataset" not in advice and "prefetch" not in advice
