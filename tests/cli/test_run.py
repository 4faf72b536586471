import importlib.util
import re
import sys

import pytest

from tests.support import processes
from tests.support.oracle import marked_steps

HAS_LEGACY = importlib.util.find_spec("tf_keras") is not None
NEEDS_LEGACY = pytest.mark.skipif(not HAS_LEGACY, reason="no tf-keras")
LEGACY = [0, pytest.param(1, marks=[NEEDS_LEGACY, pytest.mark.long])]
INTROSPECT = """
import pickle, sys
import neighbour
class Own: pass
pickle.dumps(Own())
print(__name__, sys.argv, sys.path[0], __file__, {"numpy", "tensorflow"} & set(sys.modules))
sys.exit(int(sys.argv[1]))
"""
TRAIN = """
import os
os.environ["TF_USE_LEGACY_KERAS"] = "{legacy}"
import numpy as np, tensorflow as tf
model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
own = [tf.keras.callbacks.LambdaCallback(on_train_end=lambda logs: print("own callback"))]
model.fit(np.ones((12, 2)), np.ones(12), 2, 1, 0, own)
print(type(model).__module__, len(own))
"""


@pytest.mark.parametrize("how", [["job/main.py"], ["-m", "main"]], ids=["script", "module"])
@pytest.mark.parametrize("code", [0, 3])
def test_the_script_sees_what_it_sees_under_python(tmp_path, how, code):
    (folder := tmp_path / "job").mkdir()
    (folder / "neighbour.py").touch()
    (folder / "main.py").write_text(INTROSPECT)
    arguments, cwd = [*how, code, "--steps", "-m", "a b"], folder if "-m" in how else tmp_path
    plain = processes.run([sys.executable, *arguments], cwd=cwd)
    ours = processes.run([*processes.PROFCB, "run", *arguments], cwd=cwd)
    assert (ours.returncode, ours.stdout) == (code, plain.stdout) and "__main__" in ours.stdout
    assert ("profiler.iterate(data)" in ours.stderr) == (code == 0)


def test_the_scripts_own_error_keeps_its_traceback(tmp_path):
    (tmp_path / "main.py").write_text("open('absent.csv')")
    result = processes.run([*processes.PROFCB, "run", "main.py"], cwd=tmp_path)
    assert result.returncode == 1 and "FileNotFoundError" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("legacy", LEGACY)
def test_fit_is_profiled_in_the_keras_that_the_script_chose(tmp_path, legacy):
    result = run_script(tmp_path, TRAIN.format(legacy=legacy), "--steps", "3,4")
    assert "own callback" in result.stdout and "steps 3-4 of fit" in result.stdout, result.stderr
    module, callbacks = result.stdout.partition("\nprofcb: ")[0].split()[-2:]
    assert (module.startswith("tf_keras"), callbacks) == (legacy, "1")
    assert marked_steps(tmp_path / "logs") == [3, 4]


@pytest.mark.long
def test_the_demo_finds_its_flaw_and_gains_from_the_fix(tmp_path):
    without_environment = {"PATH": "/usr/bin:/bin"}  # as under `make demo`
    result = processes.run([*processes.PROFCB, "demo"], cwd=tmp_path, env=without_environment)
    assert result.returncode == 0, result.stderr
    assert "Input-bound" in result.stdout and "load_photo (demo_train.py:" in result.stdout
    assert re.search(r"demo_train.py:\d+:  .map\(load_photo\).cache\(\)\n", result.stdout)
    assert re.search(r"^\+.*\.map\(load_photo.*\.cache\(\)", result.stdout, re.MULTILINE)
    assert "fix.patch is" in result.stdout and "It learns the same" in result.stdout
    (details,) = re.findall(r"Details: +(.*)", result.stdout)
    assert (
        processes.run(["sh", "-c", details], cwd=tmp_path, env=without_environment).returncode == 0
    )


FIT = """
import numpy as np, tensorflow as tf
keras = tf.keras
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
def fit(callbacks=None):
    model.fit(np.ones((40, 2)), np.ones(40), 2, verbose=0, callbacks=callbacks)
"""
OWN_FOLDER = f"""{FIT}
import os, pathlib
assert not os.path.exists("out")
fit()
os.mkdir("out")
pathlib.Path("out/logs").mkdir()
try:
    os.mkdir("out")
except FileExistsError:
    print("mine")
"""
CALLBACK_LIST = f"""{FIT}
callbacks = keras.callbacks.CallbackList([], add_history=True, model=model)
fit(callbacks)
fit(callbacks)
assert len(callbacks.callbacks) == 1
fit(False)  # as in `callbacks=stop_early and [...]`
"""
WARNS = f"{FIT}\nfit()\nmodel.fit(np.ones((2, 2)), np.ones(2), verbose=0)"


def run_script(tmp_path, text, *flags, **options):
    (tmp_path / "train.py").write_text(text)
    return processes.run([*processes.PROFCB, "run", *flags, "train.py"], cwd=tmp_path, **options)


def test_the_script_may_make_the_log_folder_itself_and_quiet_leaves_it_stdout(tmp_path):
    result = run_script(tmp_path, OWN_FOLDER, "--quiet", "--log-dir", "out/logs", forked=True)
    assert (result.returncode, result.stdout) == (0, "mine\n"), result.stderr
    assert marked_steps(tmp_path / "out" / "logs")


@pytest.mark.long
def test_a_full_stdout_and_stderr_leave_the_exit_code_alone(tmp_path):
    with open("/dev/full", "w") as full:
        result = run_script(tmp_path, WARNS, "--steps", "3,4", stdout=full, stderr=full)
    assert result.returncode == 0 and marked_steps(tmp_path / "logs") == [3, 4]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="PYTHONSAFEPATH came with Python 3.11")
@pytest.mark.parametrize("how", [["train.py"], ["-m", "site"], ["."]])
def test_a_safe_path_stays_safe(tmp_path, how):
    for name in ("train.py", "__main__.py"):
        (tmp_path / name).write_text("import sys; print(sys.path)")
    options = {"cwd": tmp_path, "env": {"PYTHONSAFEPATH": "1"}}
    plain = processes.run([sys.executable, *how], **options).stdout
    ours = processes.run([*processes.PROFCB, "run", *how], **options).stdout
    assert ours == plain.replace(f"{tmp_path}/.'", f"{tmp_path}'") and "site-packages" in ours


@pytest.mark.parametrize("legacy", LEGACY)
def test_a_callback_list_is_profiled_and_left_as_it_was(tmp_path, legacy):
    env = {"TF_USE_LEGACY_KERAS": str(legacy)}
    result = run_script(tmp_path, CALLBACK_LIST, "--steps", "3,4", env=env, forked=not legacy)
    assert result.returncode == 0 and marked_steps(tmp_path / "logs") == [3, 4] * 3, result.stderr
