"""`profcb tune` and `profcb run --apply`, as real processes. The demo runs both to their end."""

import json
import signal
import time

import psutil
import pytest

from profcb.tuning import launches
from profcb.tuning.plans import read
from profcb.tuning.trials import OutOfTimeError, TrialError
from tests.support import processes

STORED = processes.ROOT / "tests" / "stored"
SCRIPT = """
import atexit, os, pathlib, subprocess, sys, time
import keras, numpy as np, tensorflow as tf

def touch(name):
    pathlib.Path(name).touch()

atexit.register(touch, "at exit")
helper = subprocess.Popen(["sleep", "600"])
print(os.getpid(), helper.pid, file=open(sys.argv[1], "a"), flush=True)
tf.summary.create_file_writer("out/events").set_as_default()

class Logs(keras.Sequential):
    def train_step(self, data):
        tf.summary.scalar("one", 1.0, step=0)
        return super().train_step(data)

model = Logs([keras.Input((2,)), keras.layers.Dense(2)])
model.compile("sgd", "mse")
data = tf.data.Dataset.from_tensor_slices((np.ones((800, 2), "float32"),) * 2).snapshot("snapshot")
calls, per_call = [], lambda: int(tf.convert_to_tensor(model.steps_per_execution))
callbacks = [
    keras.callbacks.BackupAndRestore("backup"),
    keras.callbacks.CSVLogger("history.csv"),
    keras.callbacks.ModelCheckpoint("model.keras"),
    keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: calls.append(per_call())),
]
try:
    model.fit(data.cache("cache").batch(2), epochs=int(sys.argv[2]), verbose=0, callbacks=callbacks)
    threads = os.environ.get("TF_NUM_INTEROP_THREADS")
    print("RAN", *calls, per_call(), model.optimizer.iterations.numpy(), threads)
finally:
    touch("finally")
    helper.kill()
"""


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "my job").mkdir()
    (made / "train.py").write_text(SCRIPT)
    return made


def plan_with(folder, **changes):
    plan = {
        "schema": 1,
        "changes": [{"name": k, "value": v, "code": "exit(9)"} for k, v in changes.items()],
    }
    (path := folder / "plan.json").write_text(json.dumps(plan), encoding="utf-8-sig")
    return path


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.long
def test_ctrl_c_gives_the_trials_so_far_and_leaves_no_file_and_no_child(folder, tmp_path):
    (folder / "history.csv").write_text("kept")
    command = [*processes.PROFCB, "tune", "train.py", tmp_path / "pids", 1000]
    process = processes.start(
        command, cwd=folder, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while (line := process.stderr.readline()) and "steps_per_execution" not in line:
        pass
    process.send_signal(signal.SIGINT)
    result = processes.finish(process)
    assert result.returncode == 130 and "steps_per_execution=" in result.stdout, result.stderr
    assert "interrupted" in result.stdout and "the input alone" in result.stdout
    assert sorted(path.name for path in folder.iterdir()) == ["history.csv", "train.py"]
    assert (folder / "history.csv").read_text() == "kept"
    processes.wait_until(
        lambda: all(map(is_gone, map(int, (tmp_path / "pids").read_text().split()))), 10
    )


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("print('no training')", "never calls a Keras model's fit"),
        ("import sys; sys.exit(3)", "exited with 3 before it called fit"),
        ("open('photos.npz')", "FileNotFoundError"),
        ("import time; time.sleep(99)", "had not called a Keras model's fit"),
        pytest.param(
            "import tensorflow as tf; tf.distribute.MultiWorkerMirroredStrategy()",
            "several workers",
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_script_that_cannot_be_tuned_gets_one_line(cli, folder, source, said):
    (folder / "train.py").write_text(source)
    result = cli("tune", "--budget", 60 if "tensorflow" in source else 0.1, folder / "train.py")
    assert result.returncode == 2 and said in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import os; os.abort()", "crashed with SIGABRT"),
        ("import os; os.kill(os.getpid(), 9)", "lack of memory"),
        ("import time; time.sleep(99)", "hung"),
    ],
)
def test_a_launch_that_dies_or_hangs_has_its_reason(folder, source, said):
    (folder / "train.py").write_text(source)
    runners = launches.Launches(
        [str(folder / "train.py")], False, str(folder), time.monotonic() + 60
    )
    runners._patience = 2 if said == "hung" else 30
    with pytest.raises((TrialError, OutOfTimeError), match=said):
        runners.ask({"onednn": True}, "prepare", {})
    assert not any(
        "tuning.child" in " ".join(each.cmdline()) for each in psutil.Process().children()
    )


@pytest.mark.long
def test_a_plan_is_applied_without_a_profiler_and_one_that_does_not_suit_is_refused(
    folder, tmp_path
):
    def run(**changes):
        (own := tmp_path / str(len(changes))).mkdir()
        command = [
            "run",
            "--steps",
            0,
            "--apply",
            plan_with(own, **changes),
            folder / "train.py",
            "pids",
            1,
        ]
        return processes.run([*processes.PROFCB, *command], cwd=own)

    plans = {
        "suits": {"steps_per_execution": 8, "prefetch": True, "inter_op_threads": 1},
        "other": {"workers": 4},
    }
    results = processes.side_by_side(lambda name: run(**plans[name]), plans)
    assert results["suits"].returncode == 0 and "RAN 8 1 400 1" in results["suits"].stdout
    assert results["other"].returncode == 2 and "RAN" not in results["other"].stdout
    (line,) = processes.warnings_in(results["other"])
    assert line.endswith("does not suit the script: the data is no PyDataset")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "is not a plan"),
        ('{"schema": 1, "changes": [{"name": "cache"', "is not a plan"),
        ('{"schema": 1, "steps": []}', "changes"),
        ('{"schema": 2, "changes": []}', "a newer profcb"),
        ('{"schema": 1, "changes": [{"name": "os.system", "value": "ls"}]}', "does not know"),
        ('{"schema": 1, "changes": [{"name": "workers", "value": "4; ls"}]}', "cannot have"),
        ('{"schema": 1, "changes": [{"name": "backend", "value": "../x"}]}', "cannot have"),
    ],
)
def test_a_damaged_plan_gets_one_line_before_the_script_runs(cli, folder, content, said):
    (folder / "plan.json").write_text(content)
    result = cli("run", "--apply", folder / "plan.json", folder / "train.py")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and said in line


@pytest.mark.parametrize("output", ["train.py", "no/folder/plan.json", "."])
def test_a_plan_that_could_not_be_saved_is_refused_at_once(cli, folder, output):
    assert cli("tune", "-o", folder / output, folder / "train.py").returncode == 2
    assert (folder / "train.py").read_text() == SCRIPT


@pytest.mark.parametrize("name", ["plan-schema-1.json", "plan-schema-1-unproven.json"])
def test_a_stored_plan_opens_whole(name):
    def is_in(stored, opened):
        if isinstance(stored, dict):
            return all(is_in(value, opened[key]) for key, value in stored.items())
        if isinstance(stored, list):
            return all(is_in(*pair) for pair in zip(stored, opened, strict=True))
        return stored == opened

    stored = json.loads((path := STORED / name).read_text())
    assert stored["changes"] and is_in(stored, read(str(path)).to_dict())
