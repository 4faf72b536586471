"""The time of tf.data's stages in built traces."""

import pytest

import profcb
from tests.support.built import BuiltTrace

PRODUCER = "tf_data_iterator_resource/1"


def stage(report, name):
    (found,) = [each for each in report.input_stages if each.name == name]
    return found


def prefetched(waits, loads):
    """Four steps of 50 ms, each of which first waits this long for a prefetched Map."""
    trace = BuiltTrace()
    for at in range(4):
        trace.step(at + 1, 50 * at, 50).add("IteratorGetNext", 50 * at, waits)
        trace.add("Iterator::Prefetch", 50 * at, waits)
    for start, length in loads:
        trace.add("Iterator::Prefetch::Map", start, length, PRODUCER)
    return trace


@pytest.mark.parametrize(
    ("waits", "loads", "expected"),
    [
        (30, [(30, 49.99), (80, 49.99), (130, 49.99)], (50, 30)),
        (0.01, [(50 * at + 0.01, 30) for at in range(4)], (30, 0)),
        (0.01, [(60, 8)], (2, 0)),
        (0.01, [(100, 5), (105.1, 5)], (2.5, 0)),
    ],
    ids=["cut at both ends", "idle at both ends", "one load", "one burst"],
)
def test_only_an_event_that_was_cut_is_added(tmp_path, waits, loads, expected):
    found = stage(profcb.analyze(prefetched(waits, loads).save(tmp_path)), "Map")
    assert (found.self_ms, found.blocking_ms) == pytest.approx(expected, abs=0.1)


def test_python_that_runs_elsewhere_is_not_put_down_to_a_parallel_map(tmp_path):
    trace = BuiltTrace().step(1, 0, 50).add("Iterator::ParallelMapV2", 0, 0.01)
    trace.add("Iterator::ParallelMapV2::Range", 1, 0.01, PRODUCER)
    trace.add("InstantiatedCapturedFunction::RunAsync", 2, 0.01, PRODUCER, id=7)
    trace.add("ExecutorState::Process", 3, 20, "tf_data_private_threadpool/1", id=7)
    trace.add("ExecutorState::Process", 1, 45, "tf_data_private_threadpool/2", id=8)
    trace.add("PyFunc:PyFunc", 2, 40, "tf_data_private_threadpool/2")
    found = stage(profcb.analyze(trace.save(tmp_path)), "ParallelMapV2")
    assert (round(found.self_ms), found.runs_python) == (20, False)


@pytest.mark.parametrize(
    ("threads", "light", "heavy"), [(1, 10, 40), (2, 50, 0)], ids=["full", "a thread is free"]
)
def test_a_wait_for_a_full_pool_goes_to_the_stage_that_fills_it(tmp_path, threads, light, heavy):
    trace = BuiltTrace().step(1, 0, 50).add("IteratorGetNext", 0, 50).add("Iterator::Map", 0, 50)
    trace.add("Iterator::Map::ParallelMapV2", 0, 0.01)
    trace.add("InstantiatedCapturedFunction::Run", 0.02, 49.9, id=1)
    trace.add("Iterator::Map::ParallelMapV2::Range", 0, 0.01, PRODUCER)
    trace.add("InstantiatedCapturedFunction::RunAsync", 0.02, 0.01, PRODUCER, id=2)
    trace.add("ExecutorState::Process", 0.1, 40, "tf_data_private_threadpool/1", id=2)
    trace.add("ExecutorState::Process", 45, 1, f"tf_data_private_threadpool/{threads}", id=1)
    report = profcb.analyze(trace.save(tmp_path))
    found = [stage(report, name).blocking_ms for name in ("Map", "ParallelMapV2")]
    assert found == pytest.approx([light, heavy], abs=0.1)
    assert stage(report, "Map").self_ms == pytest.approx(light, abs=0.1)
