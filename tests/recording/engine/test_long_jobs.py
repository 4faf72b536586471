"""Schedules, the clock and the limits, on real loops."""

import json
import shutil
import signal
import threading
import time

import keras
import pytest

import profcb
from profcb.store import requests
from tests.support import models, processes
from tests.support.models import captured, finding, run_steps, span
from tests.support.oracle import marked_steps, trace_files


def test_every_repeats_a_window_in_fit(logs):
    callback = profcb.ProfileBatch(logs, profcb.every(5, length=2, first=2, times=3))
    models.fit(models.dense_model(keras), models.dataset(10), callback, epochs=2)
    assert captured(callback) == [[2, 3], [7, 8], [12, 13]]


def test_keep_deletes_only_what_our_manifests_own(logs, warned):
    with profcb.Profiler(logs, profcb.every(1, times=3)) as earlier:
        run_steps(earlier, 3)
    foreign, damaged, newer = (next(c.path.glob("*.profcb.json")) for c in earlier.captures)
    foreign.unlink()
    damaged.write_text("{")
    newer.write_text(json.dumps({"format": 99}))
    with profcb.Profiler(logs, profcb.every(2, length=1), keep=2) as profiler:
        run_steps(profiler, 9)
    assert captured(profiler) == [[6], [8]]
    assert sorted(marked_steps(logs)) == [1, 2, 3, 6, 8]
    assert len(warned()) == 2 and all("keep= leaves that capture alone" in w for w in warned())


def flush_metrics():
    time.sleep(0.15)


def test_when_slow_catches_a_stall_that_recurs_and_blames_it(logs):
    def body(number):
        time.sleep(0.01)
        if number % 25 == 0:
            flush_metrics()

    with profcb.Profiler(logs, profcb.when_slow(8)) as profiler:
        run_steps(profiler, 130, body)
    (capture,) = profiler.captures
    stalled = next(step for step in capture.steps if step % 25 == 0)
    outlier = finding(capture.report(), "outlier_step")
    assert outlier.subject.startswith(f"step {stalled}: flush_metrics (test_long_jobs.py:")
    assert "against a baseline of 1" in outlier.evidence
    assert len(trace_files(logs)) == 1


def test_trigger_from_another_process_and_a_stale_request_is_ignored(logs):
    def trigger(steps):
        result = processes.run([*processes.PROFCB, "trigger", logs, "--steps", steps])
        assert result.returncode == 0
        return result.stdout

    logs.mkdir()
    assert all("no job under profcb run or on_request()" in trigger(9) for _ in range(2))
    requests.post(str(logs), 9)
    with profcb.Profiler(logs, profcb.on_request()) as profiler:
        run_steps(profiler, 50, lambda _: time.sleep(0.01))
        assert profiler.captures == []
        trigger(3)
        processes.wait_until(lambda: run_steps(profiler, 5) or profiler.captures)
    assert [len(steps) for steps in captured(profiler)] == [3]


def test_request_from_a_thread_and_from_a_signal_handler(logs):
    with profcb.Profiler(logs, profcb.on_request()) as profiler:
        before = signal.signal(signal.SIGUSR1, lambda *_: profiler.request(steps=2))
        thread = threading.Thread(target=profiler.request)
        actions = {2: lambda: signal.raise_signal(signal.SIGUSR1), 9: thread.start}
        try:
            run_steps(profiler, 16, lambda n: (actions.get(n, int)(), n == 9 and thread.join()))
        finally:
            signal.signal(signal.SIGUSR1, before)
    assert captured(profiler) == [[3, 4], span(10, 14)]


def test_a_long_window_is_closed_and_saved_at_its_limit(logs, warned):
    with profcb.Profiler(logs, (1, 10**6), max_window_seconds=0.3) as profiler:
        run_steps(profiler, 100, lambda _: time.sleep(0.02))
    (capture,) = profiler.captures
    assert 3 < len(capture.steps) < 60
    assert len(warned()) == 1 and "max_window_seconds=0.3" in warned()[0]
    assert any("limit" in warning for warning in capture.report().warnings)


def test_a_window_is_closed_before_it_takes_too_much_memory(logs, warned):
    with profcb.profile(logs, max_window_mb=50) as capture:
        ballast = b"x" * 200 * 2**20
        processes.wait_until(warned, seconds=10)
    del ballast
    assert "max_window_mb=50" in warned()[0] and capture.report().warnings


@pytest.mark.parametrize("damage", ["{", '{"format": 1, "steps": "x"}', '{"format": 2}', "[]"])
def test_a_trace_is_still_read_beside_an_unreadable_manifest(slow_fit, tmp_path, damage):
    logs = shutil.copytree(slow_fit, tmp_path / "copy")
    next(logs.rglob("*.profcb.json")).write_text(damage)
    report = profcb.analyze(logs)
    assert report.verdict == "input" and len(report.steps) == 5
    assert ("newer profcb" if "2" in damage else "damaged") in report.warnings[0]


def test_the_clock_has_counted_every_finished_step_whenever_it_is_read(logs):
    with profcb.Profiler(logs, profcb.on_request()) as profiler:
        for finished in profiler.iterate(range(200)):
            clock = profiler.clock
            assert clock.steps + clock.warmup.steps == finished
    assert profiler.clock.steps == 199
