"""Which capture and which run a folder stands for."""

import json
import os

import pytest

import profcb
from profcb.store import run_records
from profcb.store.run_record import Call, CallDetails
from tests.support.built import steady_trace
from tests.support.built_runs import save_run


@pytest.fixture
def two_fits(logs):
    """A long one of 10 ms a step, and then a short one of 50."""
    calls = Call("fit", "train.py", 5, 1, 10), Call("fit", "train.py", 9, 1, 1)
    details = CallDetails(steps=1000, steps_s=10), CallDetails(steps=20, steps_s=1)
    facts = {"run": {"calls": calls}, "calls": details, "loop": {"capture": "a_long"}}
    save_run(logs, {"steps": 11}, step_ms=[10] * 16, created=1, **facts)
    run, folder = os.path.basename(run_records.find(str(logs))[0]), logs / "plugins" / "profile"
    steady_trace([10] * 3).save(folder / "a_long", run=run, created=2)
    steady_trace([50] * 4).save(folder / "b_short", run=run, created=3, unprofiled_step_ms=48)
    return folder


def test_a_capture_does_not_get_the_ordinary_steps_of_another_loop(cli, two_fits):
    assert "(10.0 without the profiler)" in cli("report", two_fits / "a_long").stdout
    assert profcb.analyze(two_fits / "a_long" / "host.xplane.pb").run.ordinary_steps.mean_ms == 10
    assert "(48.0 without the profiler)" in cli("report", two_fits / "b_short").stdout
    result = profcb.compare(two_fits / "a_long", two_fits / "b_short")
    assert (result.before_ms, result.after_ms) == (10, 50)


def test_export_takes_the_capture_that_report_does(cli, logs, two_fits, tmp_path):
    assert cli("export", logs, "-o", tmp_path / "t.json").returncode == 0
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert sum("MatMul" in each["name"] for each in events) == len(profcb.analyze(logs).steps) == 3


def test_the_gate_never_judges_a_run_from_before_the_latest(cli, logs, two_fits):
    arguments = "compare", two_fits / "a_long", logs, "--fail-above", "10%"
    assert cli(*arguments).returncode == 0
    save_run(logs, {"steps": 99}, created=4)
    result = cli(*arguments)
    assert result.returncode == 2 and "has no capture" in result.stderr


def test_a_run_without_a_capture_is_not_dropped_in_silence(logs, two_fits, tmp_path):
    a, b = (save_run(tmp_path / name, {"steps": s}) for name, s in (("a", 3), ("b", 4)))
    for first, wall_s in ((a, 3), (logs, 11)):
        report = profcb.analyze([first, b])
        assert report.run.wall_s == wall_s
        assert any("/b/" in each and "is left out" in each for each in report.warnings)
