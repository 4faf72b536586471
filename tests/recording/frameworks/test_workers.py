"""MultiWorkerMirroredStrategy, with two real processes on loopback."""

import json
import re
import shutil

import pytest
import tensorflow as tf

import profcb
from tests.support import processes
from tests.support.oracle import load_space, marked_steps, trace_files, xprof_overview
from tests.support.reports import finding


def start_workers(kind, logs, **env):
    if "POSE_AS_TENSORFLOW" not in env and "2.18" <= tf.__version__ < "2.22":
        pytest.skip("this TensorFlow can profile the chief alone")
    ports = processes.free_ports(2)
    direct = {"no_proxy": "*", "NO_PROXY": "*"}
    return [
        processes.start(
            processes.script("worker", kind, logs, index, *ports), env=direct | env, forked=True
        )
        for index in (0, 1)
    ]


def finish_workers(workers):
    try:
        results = [processes.finish(worker, timeout=120) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    for result in results:
        assert result.returncode == 0 and processes.warnings_in(result) == [], result.stderr
    return results


@pytest.fixture(scope="module")
def loop_run(tmp_path_factory):
    logs = tmp_path_factory.mktemp("workers")
    return logs, finish_workers(start_workers("loop", logs))


def check_straggler(logs, results):
    (run,) = logs.glob("plugins/profile/*")
    assert [path.name for path in trace_files(run)] == [f"worker-{n}.xplane.pb" for n in (0, 1)]
    steps, report = marked_steps(logs), profcb.analyze(logs)
    assert steps == [step.step for step in report.steps] * 2 and len(report.steps) == 6
    straggler = finding(report, "straggler")
    assert straggler.subject == "worker-1" and "check_disk" in straggler.evidence
    waiting, slow = (worker.breakdown_ms for worker in report.workers)
    assert (waiting["collective"], slow["host"]) == pytest.approx((100, 100), rel=0.25)
    assert "worker-1 [straggler]" in results[0].stdout and "profcb" not in results[1].stdout


@pytest.mark.long
def test_no_worker_waits_for_a_batch_that_the_other_has_not_asked_for(logs):
    finish_workers(start_workers("slow_input", logs))
    assert marked_steps(logs) == [2, 3, 4] * 2 and finding(profcb.analyze(logs), "slow_input")


def test_a_custom_loop_on_auto_names_the_straggler(loop_run):
    check_straggler(*loop_run)


@pytest.mark.parametrize("kind", ["bot", "fit"])
@pytest.mark.long
def test_the_bot_and_legacy_fit_name_the_straggler(logs, kind):
    if kind == "fit":
        pytest.importorskip("tf_keras")
    check_straggler(logs, results := finish_workers(start_workers(kind, logs)))
    runs = {
        json.loads(path.read_text())["worker"]: profcb.analyze(path).run
        for path in logs.rglob("*.run.json")
    }
    assert profcb.analyze(logs).run == runs["worker-0"]
    # Worker 1 sleeps 0.1 s in a hook of each step, and worker 0 waits for it inside its steps.
    for index, result in enumerate(results):
        run, slept = runs[f"worker-{index}"], float(re.search(r"slept (\S+)", result.stdout)[1])
        assert run.parts_s["callbacks"] == pytest.approx(slept, abs=0.02 * run.wall_s)
    assert runs["worker-0"].parts_s["steps"] > 0.08 * runs["worker-0"].step_count


@pytest.mark.long
def test_workers_with_a_gpu_wait_for_their_own_devices_alone(logs):
    finish_workers(start_workers("bot", logs, POSE_AS_GPU="1"))
    assert marked_steps(logs) == [4, 5, 6, 7, 8, 9] * 2


def test_the_viewer_sees_two_hosts(loop_run):
    logs, _ = loop_run
    hosts = [list(load_space(path).hostnames) for path in trace_files(logs)]
    assert hosts == [["worker-0"], ["worker-1"]]
    assert xprof_overview(logs).step_ms == pytest.approx(105, rel=0.25)


def test_workers_are_merged_by_step_number_whatever_their_clocks_say(loop_run, tmp_path):
    logs = shutil.copytree(loop_run[0], tmp_path / "logs")
    before = profcb.analyze(logs).to_dict()
    space = load_space(path := trace_files(logs)[1])
    for plane in space.planes:
        for line in plane.lines:
            line.timestamp_ns += 3600 * 10**9
    path.write_bytes(space.SerializeToString())
    assert profcb.analyze(logs).to_dict() == before


@pytest.mark.parametrize("cut", [False, True], ids=["missing", "truncated"])
def test_a_lost_worker_is_a_warning(loop_run, tmp_path, cut):
    logs = shutil.copytree(loop_run[0], tmp_path / "logs")
    path = trace_files(logs)[1]
    path.write_bytes(path.read_bytes()[:500]) if cut else path.unlink()
    report = profcb.analyze(logs)
    assert "The trace of worker-1 is missing, so the report is partial." in report.warnings
    assert [worker.worker for worker in report.workers] == ["worker-0"]


@pytest.mark.long
def test_a_trigger_reaches_every_worker_and_a_second_job_overwrites_nothing(loop_run, tmp_path):
    logs = shutil.copytree(loop_run[0], tmp_path / "logs")
    workers = start_workers("trigger", logs)
    try:
        assert [worker.stdout.readline() for worker in workers] == ["running\n"] * 2
        assert processes.run([*processes.PROFCB, "trigger", logs, "--steps", 3]).returncode == 0
    finally:
        finish_workers(workers)
    report = profcb.analyze(logs)
    assert (len(report.steps), len(report.workers), len(trace_files(logs))) == (3, 2, 4)


@pytest.mark.long
def test_only_the_chief_records_where_tensorflow_would_crash_the_others(logs):
    workers = start_workers("bot", logs, POSE_AS_TENSORFLOW="2.19.1")
    chief, other = [processes.finish(worker) for worker in workers]
    assert (chief.returncode, other.returncode) == (0, 0)
    assert [path.name for path in trace_files(logs)] == ["worker-0.xplane.pb"]
    (warning,) = processes.warnings_in(other)
    assert "Only the chief is captured" in warning and "Only the chief is captured" in chief.stdout
