"""Training outlives each fault, earlier captures stay whole, and no partial one is visible."""

import signal

import pytest

import profcb
from tests.support import processes
from tests.support.models import captured, run_steps
from tests.support.oracle import marked_steps, trace_files

ALL_WINDOWS = [3, 4, 8, 9, 13, 14]


def job(fault, logs, **options):
    return processes.start(processes.script("faulty_job", fault, logs), forked=True, **options)


def whole_captures(logs):
    for run in logs.glob("plugins/profile/*"):
        assert sorted(path.suffix for path in run.iterdir()) == [".json", ".pb"]
    return sorted(marked_steps(logs))


FAULTS = [
    ("disk_full", "File too large", [3, 4]),
    ("read_only", "Permission denied", [3, 4]),
    ("removed", "was removed", [8, 9, 13, 14]),
    ("on_capture", "on_capture raised RuntimeError: upload failed", ALL_WINDOWS),
    ("fork", None, ALL_WINDOWS),
    ("chdir", None, ALL_WINDOWS),
]


@pytest.fixture(scope="module")
def faulty_jobs(tmp_path_factory):
    folders = {fault: tmp_path_factory.mktemp(fault) for fault, *_ in FAULTS}

    def run(fault):
        return folders[fault] / "logs", processes.finish(job(fault, "logs", cwd=folders[fault]))

    return processes.side_by_side(run, folders)


@pytest.mark.parametrize(("fault", "warning", "steps"), FAULTS)
def test_training_goes_on(faulty_jobs, fault, warning, steps):
    logs, result = faulty_jobs[fault]
    assert (result.returncode, result.stdout) == (0, "trained\n"), result.stderr
    warnings = processes.warnings_in(result)
    assert [warning in line for line in warnings] == [True] * bool(warning), warnings
    assert whole_captures(logs) == steps
    assert not list(logs.glob(".profcb*"))


def test_two_processes_share_a_folder(logs):
    for result in map(processes.finish, [job("none", logs), job("none", logs)]):
        assert result.returncode == 0 and processes.warnings_in(result) == []
    assert whole_captures(logs) == sorted(ALL_WINDOWS * 2)


def test_the_second_of_two_profilers_warns_and_the_first_is_whole(tmp_path, warned):
    with (
        profcb.Profiler(tmp_path / "a", (2, 5)) as first,
        profcb.Profiler(tmp_path / "b", (3, 4)) as second,
    ):
        run_steps(first, 6, lambda _: run_steps(second, 1))
    assert (marked_steps(tmp_path / "a"), captured(second)) == ([2, 3, 4, 5], [])
    assert len(warned()) == 1 and "another profiler is running" in warned()[0]


@pytest.mark.parametrize(("fault", "code"), [("signal", -signal.SIGTERM), ("handled_signal", 7)])
def test_sigterm_saves_and_the_process_ends_as_it_would_have(logs, fault, code):
    process = job(fault, logs)
    assert process.stdout.readline() == "waiting\n"
    process.terminate()
    assert processes.finish(process).returncode == code
    assert whole_captures(logs) == [3, 4, 8]


def test_the_sigterm_handler_is_there_only_during_a_window(logs):
    before, seen = signal.getsignal(signal.SIGTERM), []
    with profcb.Profiler(logs, 2) as profiler:
        run_steps(profiler, 2, lambda _: seen.append(signal.getsignal(signal.SIGTERM) is before))
    assert seen == [True, False] and signal.getsignal(signal.SIGTERM) is before


def test_what_sigkill_leaves_is_cleared_by_a_later_run(logs, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    process = job("signal", logs, env={"TMPDIR": str(scratch)})
    assert process.stdout.readline() == "waiting\n"
    process.kill()
    processes.finish(process)
    (left,) = scratch.glob(".profcb*")
    # A kill while a capture is being moved into place leaves the same kind of folder there.
    (logs / left.name).mkdir()
    (logs / left.name / "host.xplane.pb").write_bytes(b"\x0a\x7f")
    assert [step.step for step in profcb.analyze(logs).steps] == [3, 4]

    assert processes.finish(job("none", logs, env={"TMPDIR": str(scratch)})).returncode == 0
    assert not list(tmp_path.rglob(".profcb*")) and len(trace_files(logs)) == 4


def test_a_record_that_cannot_be_made_is_one_warning(logs, warned, monkeypatch):
    def fail(tree):
        raise RuntimeError("no source")

    with profcb.Profiler(logs, (2, 3)) as profiler:
        with monkeypatch.context() as patch:
            patch.setattr("profcb.recording.engine.run.with_code", fail)
            run_steps(profiler, 5)
            assert captured(profiler) == [[2, 3]]
        assert len(warned()) == 1 and "no source" in warned()[0]
    assert profcb.analyze(logs).run.step_count == 5
