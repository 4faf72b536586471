"""Waits for the GIL, in traces built by hand."""

import pytest

import profcb
from profcb.store.manifest import Pipeline
from tests.support.built import BuiltTrace


def queueing(holder, *, wait=7, pause=0, loop_is_busy=False):
    """Each step has 1 ms of Python, 1 ms of ops, a wait in the call, and then a pause."""
    trace, length = BuiltTrace(), 2 + wait + pause
    for at in range(4):
        now = at * length
        trace.step(at + 1, now, length).add("TFE_Py_ExecuteCancelable", now + 1, 1 + wait)
        trace.add("EagerExecute", now + 1, 1).add("net/dense/MatMul:MatMul", now + 1, 1, "pool")
        seen = {"function": "parse", "file": "job.py", "weight_ns": int(wait * 1e6)}
        if holder in ("loader", "both"):
            trace.add("Iterator::Prefetch::Generator", now, length, "tf_data_iterator_resource/1")
            trace.add("PyFunc:PyFunc", now, length, "tf_data_private_threadpool/1")
            trace.add("sample", now + 5, 0, "sampler", profcb="sample", thread="other", **seen)
        if holder in ("thread", "both"):
            trace.add("sample", now + 5, 0, "sampler", profcb="background", **seen)
        if loop_is_busy:
            seen |= {"function": "plot", "weight_ns": int(pause * 1e6)}
            trace.add(
                "sample", now + length - 1, 0, "sampler", profcb="sample", thread="loop", **seen
            )
    return trace


def parts(report):
    return {part: round(ms, 6) for part, ms in report.breakdown_ms.items() if ms}


@pytest.mark.parametrize(
    ("holder", "expected", "first"),
    [
        ("loader", {"input": 7, "host": 1}, "slow_input"),
        ("thread", {"host": 8}, "slow_python"),
        ("both", {"host": 8}, "slow_python"),  # the loader's call queues too
        (None, {"launch": 7, "host": 1}, None),
    ],
)
def test_a_wait_goes_to_whoever_held_the_gil(tmp_path, holder, expected, first):
    report = profcb.analyze(queueing(holder).save(tmp_path))
    assert parts(report) == {"compute": 1, **expected}
    named = [each.kind for each in report.findings if "parse (job.py" in each.subject]
    assert named == [first] * bool(first)


def test_workers_that_no_sample_saw_are_named_by_their_dataset(tmp_path):
    trace = queueing(None).add("Iterator::Root::FlatMap[0]::Generator", 0.1, 0.1)
    pipeline = Pipeline("PyDataset", function="Rows.__getitem__ (job.py:9)", workers=2)
    found = profcb.analyze(trace.save(tmp_path, pipeline=pipeline)).findings[0]
    assert found.subject == "PyDataset: Rows.__getitem__ (job.py:9)"
    assert found.gain_ms == pytest.approx(7, abs=0.01) and "workers" not in found.advice


@pytest.mark.parametrize(("seen_at", "blamed"), [(7, "input"), (3, "launch")])
def test_workers_are_known_by_samples_outside_the_pipelines_calls(tmp_path, seen_at, blamed):
    # The call takes 3 ms of the wait of 7, and a starved sampler sees the loader for 5.
    trace, seen = queueing(None), {"function": "parse", "file": "job.py", "weight_ns": 5_000_000}
    for now in range(0, 36, 9):
        trace.add("Iterator::Prefetch::Generator", now + 2, 3, "tf_data_iterator_resource/1")
        trace.add("PyFunc:PyFunc", now + 2, 3, "tf_data_private_threadpool/1")
        trace.add("sample", now + seen_at, 0, "sampler", profcb="sample", thread="other", **seen)
    report = profcb.analyze(trace.save(tmp_path, pipeline=Pipeline("PyDataset")))
    assert parts(report) == {"compute": 1, "host": 1, blamed: 7}


def test_a_call_that_returns_soon_waited_for_nobody(tmp_path):
    report = profcb.analyze(queueing("loader", wait=0.4).save(tmp_path))
    assert parts(report) == {"compute": 1, "launch": 0.4, "host": 1}


@pytest.mark.parametrize(("loop_is_busy", "input_ms"), [(False, 12), (True, 7)])
def test_a_pause_is_a_wait_unless_the_loop_has_python_of_its_own(tmp_path, loop_is_busy, input_ms):
    trace = queueing("loader", pause=5, loop_is_busy=loop_is_busy)
    # A pause runs on into the next step's first millisecond.
    assert parts(profcb.analyze(trace.save(tmp_path)))["input"] == pytest.approx(input_ms, abs=0.8)
