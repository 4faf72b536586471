"""The file that a run keeps of itself."""

import json
import sys
import time

import keras
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import profcb
from profcb.store.vocabulary import RUN_PARTS
from tests.support import models, processes
from tests.support.models import run_steps

KILLED = """
import sys, time, profcb
def read_disk():
    time.sleep(100)
with profcb.Profiler(sys.argv[1], 10**6, warmup=False) as profiler:
    for number in profiler.iterate(range(100)):
        read_disk() if number == 30 else time.sleep(0.005)
"""


def records(logs):
    return sorted(logs.rglob("*.run.json"))


def test_a_job_that_is_killed_before_its_window_gets_a_report(logs, cli):
    process = processes.start([sys.executable, "-c", KILLED, logs])
    try:
        processes.wait_until(lambda: records(logs) and profcb.analyze(logs).run.stalls)
    finally:
        process.kill()
        processes.finish(process)
    report = profcb.analyze(logs)
    assert (report.run.step_count, report.run.finished, report.steps) == (30, False, ())
    assert (report.run.stalls[0].step, report.run.stalls[0].python[:9]) == (31, "read_disk")
    assert "did not finish" in cli("report", logs).stdout
    assert 'id="run"' in cli("report", logs, "--format", "html").stdout


def test_a_fit_that_crashes_gets_a_report_with_no_help(logs):
    crash = models.hook(keras, on_train_batch_end=lambda batch: 1 / (batch - 4))
    with pytest.raises(ZeroDivisionError):
        models.fit(
            models.dense_model(keras), models.dataset(9), profcb.ProfileBatch(logs, 8), crash
        )
    processes.wait_until(lambda: records(logs) and profcb.analyze(logs).run.step_count == 4, 10)
    assert not profcb.analyze(logs).run.finished


@pytest.mark.long
def test_its_size_is_bounded_over_many_epochs(logs):
    with profcb.Profiler(logs, profcb.on_request(), verbose=False) as profiler:
        for _ in range(20_000):
            for _ in profiler.iterate(range(2)):
                pass
    run = profcb.analyze(logs).run
    assert records(logs)[0].stat().st_size < 100_000 and len(run.ordinary_steps.stretches_ms) < 64
    assert (run.epoch_count, run.epochs[0].epoch, run.epochs[-1].epoch) == (20_000, 1, 20_000)


def test_keep_covers_it_and_tensorboard_gets_its_parts(logs):
    for _ in range(4):
        with profcb.Profiler(logs, 2, keep=2) as profiler:
            run_steps(profiler, 3)
    assert len(records(logs)) == 2 and all(c.report().run for c in profiler.captures)
    tags = EventAccumulator(str(logs / "profcb")).Reload().Tags()["scalars"]
    assert {f"profcb/run_s/{part}" for part in RUN_PARTS} <= set(tags)


def test_a_later_run_without_a_capture_is_pointed_to(logs):
    for steps in (2, profcb.on_request()):
        with profcb.Profiler(logs, steps) as profiler:
            run_steps(profiler, 3 if steps == 2 else 7)
    report = profcb.analyze(logs)
    assert report.run.step_count == 3 and records(logs)[1].name in report.warnings[-1]
    assert profcb.analyze(records(logs)[1]).run.step_count == 7


@pytest.mark.parametrize("damage", [{"format": 2}, {"hooks": [{}]}, {"startup_s": 1e99}, None])
def test_a_capture_is_still_read_beside_a_damaged_record(logs, damage):
    with profcb.Profiler(logs, 2) as profiler:
        run_steps(profiler, 3)
    (path,) = records(logs)
    path.write_text(json.dumps(json.loads(path.read_text()) | damage) if damage else "{")
    report = profcb.analyze(logs)
    assert report.run is None and report.steps and "account is left out" in report.warnings[-1]


def test_it_is_not_written_inside_a_short_window(logs):
    """The first write is due after a second."""
    with profcb.Profiler(logs, (1, 2), verbose=False) as profiler:
        for number in profiler.iterate(range(1, 5)):
            if number == 1:
                time.sleep(1.5)
                assert not records(logs)
            elif number == 4:
                processes.wait_until(lambda: records(logs))
