"""`profcb verify` and `profcb tune -o fix.patch`, as real processes."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.support import processes

OWN_LOOP = """
import time, keras, numpy as np, tensorflow as tf
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
optimizer, x = keras.optimizers.SGD(0.01), np.random.default_rng().random((40, 8, 4), "float32")

#@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - 1) ** 2)
    optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))

for batch in x:
    step(batch)
"""
FIT = """
import time, keras, numpy as np
from helpers import pause
x = np.random.rand(256, 4)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
model.compile("sgd", "mse")
schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.01)
slow = keras.callbacks.LambdaCallback(on_epoch_end=pause)
model.fit(x, x.sum(1), batch_size=16, epochs=3, callbacks=[schedule, slow], verbose=0)
"""
HELPERS = "import time\ndef pause(*_):\n    time.sleep(1.5)\n"
PATCH = """--- a/helpers.py
+++ b/helpers.py
@@ -2,2 +2,2 @@
 def pause(*_):
-    time.sleep(1.5)
+    pass
"""


def profcb(folder, files, *arguments):
    for name, text in files.items():
        (folder / name).write_text(text)
    return processes.run([*processes.PROFCB, *arguments], cwd=folder)


@pytest.mark.long
def test_a_patch_that_is_faster_and_learns_the_same(tmp_path):
    files = {"old.py": FIT, "helpers.py": HELPERS, "fix.patch": PATCH}
    result = profcb(tmp_path, files, "verify", "old.py", "fix.patch")
    assert result.returncode == 0 and "really run" in result.stderr, result.stderr
    assert "times as fast" in result.stdout and "helpers.py:3 time.sleep(1.5)" in result.stdout
    assert "It learns the same: over 48 steps" in result.stdout
    assert (tmp_path / "helpers.py").read_text() == HELPERS


@pytest.mark.long
def test_a_changed_schedule_is_caught_at_its_step(tmp_path):
    new = FIT.replace("epoch: 0.01", "epoch: 0.01 if epoch < 2 else 0.011")
    files = {"old.py": FIT, "new.py": new, "helpers.py": "pause = print"}
    result = profcb(tmp_path, files, "verify", "--rounds", "2", "old.py", "new.py")
    assert result.returncode == 1 and "at step 33, where the learning rate" in result.stdout


@pytest.mark.long
def test_a_plan_of_several_steps_a_call(tmp_path):
    plan = json.dumps({"schema": 1, "changes": [{"name": "steps_per_execution", "value": 8}]})
    files = {"old.py": FIT, "helpers.py": "pause = print", "plan.json": plan}
    result = profcb(tmp_path, files, "verify", "--rounds", "2", "old.py", "plan.json")
    assert "It learns the same: over 48 steps" in result.stdout, result.stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("more", "said"), [("in x:", "It learns the same"), ("in x[::-1]:", "It learns differently")]
)
def test_an_eager_loop_against_a_compiled_one(tmp_path, more, said):
    new = OWN_LOOP.replace("#@", "@").replace("in x:", more)
    files = {"old.py": OWN_LOOP, "new.py": new}
    result = profcb(tmp_path, files, "verify", "--rounds", "2", "old.py", "new.py")
    assert said in result.stdout, result.stdout + result.stderr


@pytest.mark.long
def test_a_slower_script_fails_and_one_that_does_not_train_is_not_called_the_same(tmp_path):
    script = "import sys, time\ntime.sleep(float(sys.argv[1]) * {})\n"
    files = {"old.py": script.format(1), "new.py": script.format(4)}
    result = profcb(tmp_path, files, "verify", "old.py", "new.py", "0.2")
    assert result.returncode == 1 and "new.py is slower" in result.stdout
    assert "Cannot tell" in result.stdout and "It learns the same" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["old.py", "absent.py"], "absent.py does not exist"),
        (["old.py", "broken.py"], "broken.py failed: ZeroDivisionError"),
        (["old.py", "exits.py"], "exits.py failed: it exited with 3"),
        (["old.py", "plan.json"], "not a plan"),
        (["old.py", "fix.diff"], "cannot be applied"),
        (["fix.diff", "old.py"], "name the script first"),
        (["--rounds", "1", "old.py", "old.py"], "at least 2"),
    ],
)
def test_bad_input_and_a_failing_script_exit_with_2(tmp_path, monkeypatch, cli, arguments, said):
    files = {
        "old.py": "",
        "broken.py": "1 / 0",
        "exits.py": "exit(3)",
        "plan.json": "[",
        "fix.diff": "?",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    result = cli("verify", *arguments)
    assert result.returncode == 2 and said in result.stderr.splitlines()[-1]


def test_ctrl_c_leaves_no_child(tmp_path):
    (tmp_path / "old.py").write_text("import subprocess\nsubprocess.run(['sleep', '600'])")
    job = processes.start([*processes.PROFCB, "verify", "old.py", "old.py"], cwd=tmp_path)
    own = psutil.Process(job.pid)
    processes.wait_until(lambda: len(own.children(recursive=True)) == 2)
    children = own.children(recursive=True)
    job.send_signal(signal.SIGINT)
    assert processes.finish(job).returncode == 130
    processes.wait_until(
        lambda: all(not c.is_running() or c.status() == "zombie" for c in children)
    )


TUNABLE = """
import keras, numpy as np
from pipeline import batches

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
model.compile("sgd", "mse")
model.fit(batches(400), validation_data=batches(8), epochs=4, verbose=0)
"""
PIPELINE = """
import time
import numpy as np, tensorflow as tf

def load(index):
    time.sleep(0.005)
    return np.full(2, index / 400, "float32")

def read(index):
    return (tf.ensure_shape(tf.numpy_function(load, [index], tf.float32), [2]),) * 2

def batches(count):
    return (
        tf.data.Dataset.range(count)
        .map(read)  # one at a time
        .batch(8)
    )
"""


@pytest.mark.long
def test_tune_writes_a_patch_that_git_takes(tmp_path):
    files = {"train.py": TUNABLE, "pipeline.py": PIPELINE}
    result = profcb(tmp_path, files, "tune", "--budget", "30", "-o", "fix.patch", "train.py")
    assert result.returncode == 0 and "A patched copy has run" in result.stdout, result.stderr
    assert "+        .map(read, num_parallel_calls=" in result.stdout
    assert (tmp_path / "pipeline.py").read_text() == PIPELINE
    subprocess.run(["git", "apply", "fix.patch"], cwd=tmp_path, check=True)
    assert ")  # one at a time\n" in (patched := (tmp_path / "pipeline.py").read_text())
    assert "num_parallel_calls" in patched


AUGMENTED = """
import keras, tensorflow as tf
#keras.utils.set_random_seed(1)
data = tf.data.Dataset.range(16).map(lambda n: (tf.random.normal((8, 4)), tf.ones(8)))
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(data, epochs=3, verbose=0, shuffle=False)
"""


@pytest.mark.long
@pytest.mark.parametrize(("is_seeded", "answer"), [(False, "differently"), (True, "the same")])
def test_a_cache_that_freezes_random_ops_is_caught_unless_a_seed_had(tmp_path, is_seeded, answer):
    old = AUGMENTED.replace("#keras", "keras") if is_seeded else AUGMENTED
    files = {"old.py": old, "new.py": old.replace("tf.ones(8)))", "tf.ones(8))).cache()")}
    result = profcb(tmp_path, files, "verify", "--rounds", "2", "old.py", "new.py")
    assert f"It learns {answer}" in result.stdout, result.stdout + result.stderr


DISTRIBUTED = """
import keras, tensorflow as tf
data = tf.data.Dataset.range(16).map(lambda n: (tf.random.normal((8, 4)), tf.ones(8)))
strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
model.fit(data, epochs=3, verbose=0, shuffle=False)
# A dataset that a function is given shows nothing, and must not end the following.
tf.function(lambda given: next(iter(given)))(strategy.experimental_distribute_dataset(data))
"""


@pytest.mark.long
def test_so_it_is_under_a_strategy(tmp_path):
    old = DISTRIBUTED
    files = {"old.py": old, "new.py": old.replace("tf.ones(8)))", "tf.ones(8))).cache()")}
    result = profcb(tmp_path, files, "verify", "--rounds", "2", "old.py", "new.py")
    assert "It learns differently" in result.stdout, result.stdout + result.stderr


SHUFFLED = """
import time, keras, numpy as np, tensorflow as tf
x = np.random.default_rng(0).random((40_000, 4), "float32")
data = tf.data.Dataset.from_tensor_slices((x, x.sum(1))).shuffle(100).batch(4)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
pause = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: time.sleep(0.01))
model.fit(data, epochs=3, verbose=0, shuffle=False, callbacks=[pause])
"""


@pytest.mark.long
def test_a_first_epoch_cannot_tell_what_a_cache_after_a_shuffle_does(tmp_path):
    files = {"old.py": SHUFFLED, "new.py": SHUFFLED.replace(".batch(4)", ".batch(4).cache()")}
    result = profcb(tmp_path, files, "verify", "--rounds", "2", "--for", "1s", "old.py", "new.py")
    assert "what a second pass would draw" in result.stdout, result.stdout + result.stderr
