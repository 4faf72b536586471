"""Real jobs, and the lines that their seconds go to."""

import collections
import importlib.util
import json
import runpy
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import profcb
from profcb.reading.timeline.timeline import Timeline
from profcb.reading.trace.reader import read_trace
from profcb.recording import frameworks
from profcb.recording.engine.origins import Calls, Thing, things_of
from profcb.recording.engine.step_shares import step_shares
from profcb.recording.frameworks.interface import Workload
from profcb.store.manifest import Manifest
from profcb.store.redaction import shown
from tests.on_jax.planted_lines import SCRIPT, check_against_the_clocks, number_of
from tests.support import processes
from tests.support.built import BuiltTrace

HERE = Path(__file__)
KERASES = [name for name in ("keras", "tf_keras") if importlib.util.find_spec(name)]


def line(text):
    return number_of(f"# {text}", HERE)


def costliest(logs, part):
    return max(profcb.analyze(logs).lines, key=lambda row: row.parts_s[part])


def run_script(tmp_path, text, *, forked=True):
    (tmp_path / "job.py").write_text(text)
    result = processes.run([*processes.PROFCB, "run", "job.py"], cwd=tmp_path, forked=forked)
    unexpected = [each for each in processes.warnings_in(result) if "called no fit" not in each]
    assert result.returncode == 0 and not unexpected, result.stderr
    return result, profcb.analyze(tmp_path / "logs")


@pytest.mark.long
@pytest.mark.parametrize("keras", KERASES)
def test_planted_delays_match_a_clock(keras, logs):
    result = processes.run([*processes.PROFCB, "run", "--log-dir", logs, SCRIPT, keras, 2])
    check_against_the_clocks(result, logs)


def test_an_op_goes_to_its_line_in_a_layer_of_ones_own(any_keras, logs):
    class Distances(any_keras.layers.Layer):
        def call(self, z):
            far = tf.square(z[:, :, None] - z[:, None, :])  # a broadcast
            return z + tf.reduce_mean(far[:, :2], 1)

    first = any_keras.layers.Dense(256)
    model = any_keras.Sequential([any_keras.Input((4,)), first, Distances()])
    model.compile("sgd", "mse")
    callback = profcb.ProfileBatch(logs, (4, 6), verbose=False)
    model.fit(np.ones((4096, 4)), np.ones((4096, 256)), 128, verbose=0, callbacks=[callback])
    assert costliest(logs, "compute").line == line("a broadcast")


def test_a_built_in_layer_and_a_stage_are_found_in_the_source(any_keras, logs):
    data = tf.data.Dataset.range(10**9)
    data = data.filter(lambda n: n % 500 == 0)  # drops most
    data = data.map(lambda n: (tf.ones((48, 48, 32)), 1.0)).batch(4)
    x = images = any_keras.Input((48, 48, 32))
    x = any_keras.layers.Conv2D(64, 7)(x)  # the wide one
    x = any_keras.layers.Conv2D(1, 1)(x)
    model = any_keras.Model(images, any_keras.layers.GlobalAveragePooling2D()(x))
    model.compile("sgd", "mse")
    callback = profcb.ProfileBatch(logs, (4, 6), verbose=False)
    options = tf.data.Options()
    options.autotune.enabled = False  # so nothing is prefetched
    options.experimental_optimization.map_and_batch_fusion = False  # which works ahead too
    model.fit(data.with_options(options), steps_per_epoch=8, verbose=0, callbacks=[callback])
    assert costliest(logs, "compute").line == line("the wide one")
    assert costliest(logs, "input").line == line("drops most")


MADE = """
import keras, numpy as np, tensorflow as tf
def block(width):
    return keras.layers.Dense(width)
layers = [block(2048), block(2048)]
layers.append(keras.layers.Dense(1))
model = keras.Sequential([keras.Input((4,)), *layers])
model.compile("sgd", "mse")
data = tf.data.Dataset.from_tensor_slices((np.ones((50, 4), "f"), np.arange(50) // 49)).repeat()
data = data.rejection_resample(lambda x, y: tf.cast(y, tf.int32), [0.5, 0.5], [0.98, 0.02])
data = data.map(lambda _, pair: pair).batch(8)
options = tf.data.Options()
options.autotune.enabled = False  # so nothing is prefetched
options.experimental_optimization.map_and_batch_fusion = False  # which works ahead too
data = data.with_options(options)
model.fit(data, steps_per_epoch=30, verbose=0)
"""


@pytest.mark.long
def test_run_notes_where_layers_and_stages_are_made(tmp_path):
    run_script(tmp_path, MADE)
    logs = tmp_path / "logs"
    assert costliest(logs, "input").code.startswith("data = data.rejection_resample")
    rows = {row.line: row.parts_s["compute"] for row in profcb.analyze(logs).lines}
    assert rows[4] > 5 * rows.get(6, 0)


THREADS = """
import threading, time, keras, numpy as np
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
def serve():
    for _ in range(3):
        model.predict(np.ones((1, 4)), verbose=0)
    time.sleep(1)
model.make_predict_function()
for thread in (threads := [threading.Thread(target=serve) for _ in range(2)]):
    thread.start()
for thread in threads:
    thread.join()
"""


def test_calls_from_threads_are_one_row_and_a_join_waits_for_their_lines(tmp_path):
    result, report = run_script(tmp_path, THREADS)
    (call,) = report.run.calls
    assert (call.name, call.line, call.count) == ("predict", 6, 6) and call.p50_ms <= call.p99_ms
    rows = {row.line: row.seconds for row in report.lines}
    assert rows[7] > 0.5 > rows.get(12, 0) and "6 calls of predict" in result.stdout


PLAIN = """
import time
token = "a long string that must not be shared"; time.sleep(0.5)  # nor this
def short(end): return any(iter(lambda: time.perf_counter() > end, None))
for _ in range(250):
    short(time.perf_counter() + 0.004)
    time.sleep(0.008)
"""


@pytest.mark.long  # on a busy machine, the sampler gets its core when the job sleeps
def test_short_python_is_not_lost(tmp_path):
    rows = {row.line: row for row in run_script(tmp_path, PLAIN, forked=False)[1].lines}
    assert rows[4].seconds == pytest.approx(250 * 0.004, rel=0.7)


def test_a_script_with_no_step_gets_its_lines(tmp_path, cli):
    result, report = run_script(tmp_path, PLAIN, forked=False)
    rows = {row.line: row for row in report.lines}
    assert (rows[4].part, rows[7].part) == ("python", "waiting")
    assert rows[3].code == 'token = "..."; time.sleep(0.5)' and rows[3].code in result.stdout
    assert not any("shared" in path.read_text() for path in (tmp_path / "logs").rglob("*.json"))

    path = tmp_path / "a.speedscope.json"
    assert cli("export", tmp_path / "logs", "-o", path).returncode == 0
    exported = json.loads(path.read_text())
    (profile,), frames = exported["profiles"], exported["shared"]["frames"]
    assert sum(profile["weights"]) == pytest.approx(report.run.wall_s)
    assert [6, 4] in [[frames[at].get("line") for at in stack][:2] for stack in profile["samples"]]
    table = cli("report", tmp_path / "logs", "--table", "lines", "--format", "csv").stdout
    assert table.splitlines()[0].endswith("input_s,compute_s,compile_s")
    assert len(table.splitlines()) == len(report.lines) + 1


def test_compare_follows_a_line_that_has_moved(tmp_path):
    reports = []
    for name, text in {"a": "time.sleep(wait)", "b": "wait /= 4\ntime.sleep(wait)"}.items():
        (folder := tmp_path / name).mkdir()
        reports.append(run_script(folder, f"import time\nwait = 0.8\n{text}", forked=False)[1])
    change = profcb.compare(*reports, whole_run=True).run.lines[0]
    assert change.name == "job.py:4 time.sleep(wait)"
    assert (change.before_s, change.after_s) == pytest.approx((0.8, 0.2), abs=0.15)


def test_an_installed_package_is_the_users_only_when_it_is_run(tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    (site / "library.py").write_text("import time\ndef work():\n    time.sleep(0.4)")
    (site / "tool.py").write_text("import library\nlibrary.work()")
    env = {"PYTHONPATH": f"{processes.ROOT}:{site}"}
    processes.run([*processes.PROFCB, "run", "-m", "tool"], cwd=tmp_path, env=env)
    top = profcb.analyze(tmp_path / "logs").lines[0]
    assert (Path(top.file).name, top.line, top.call) == ("tool.py", 2, "library.work")


FREED_SLOWLY = """
import functools, hashlib
burn = functools.partial(hashlib.pbkdf2_hmac, "sha256", b"", b"", 500_000)

class Result:
    __del__ = burn  # as for a JAX array, it has no frame and lets other threads run

def work():
    burn()
    return Result()
"""


def test_freeing_a_result_counts_for_the_call_that_replaces_it(tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    (site / "library.py").write_text(FREED_SLOWLY)
    script = "import library\nfor _ in range(8):\n    y = library.work()\ny = None"
    (tmp_path / "job.py").write_text(script)
    env = {"PYTHONPATH": f"{processes.ROOT}:{site}"}
    processes.run([*processes.PROFCB, "run", "job.py"], cwd=tmp_path, env=env)
    tree = json.loads(next(tmp_path.rglob("*.run.json")).read_text())["tree"]
    seconds = collections.Counter()
    for leaf in tree["leaves"]:
        if tree["locations"][leaf["stack"][-1]]["line"] == 3:
            seconds[leaf["call"]] += leaf["seconds"]
    assert seconds["library.work"] > 0.8 * seconds.total()  # the calls alone are 8 burns of 15


def test_a_block_gets_its_lines(logs):
    with profcb.profile(logs, verbose=False) as capture:
        time.sleep(0.6)  # in a block
    assert next(row for row in capture.report().lines if row.file).line == line("in a block")


def test_the_scripts_timers_work_and_its_switch_interval_comes_back(logs):
    rang, before = threading.Event(), sys.getswitchinterval()
    handler = signal.signal(signal.SIGALRM, lambda *_: rang.set())
    try:
        with profcb.Profiler(logs, profcb.on_request(), verbose=False) as profiler:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            for _ in profiler.iterate(range(30)):
                time.sleep(0.01)
            assert rang.is_set()
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert sys.getswitchinterval() == before


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("  x = f('adam', \"a # b\")  # why", "x = f('adam', \"a # b\")"),
        ("login('hf_0123456789abcdefghij', 2)", "login('...', 2)"),
        ("f(r'it\\'s 0123456789abcdefghij')", "f(r'...')"),
        ('query = """select secret from somewhere', 'query = """..."""'),
    ],
)
def test_long_strings_and_comments_are_cut(written, kept):
    assert shown(written) == kept


@pytest.mark.parametrize(
    ("source", "names", "lines"),
    [
        ("Dense(1)\nDense(2)", ["dense", "dense_1"], [1, 2]),
        ("Dense(1)\nDense(2, name='head')", ["head", "dense"], [2, 1]),
        ("Dense(1)", ["dense", "loaded"], [None, None]),
        ("def a(): Dense(1)\ndef b(): Dense(2)", ["dense", "dense_1"], [None, None]),
    ],
)
def test_a_search_of_the_source_gives_no_line_that_is_in_doubt(source, names, lines):
    found = Calls({"job.py": source}).lines_of([Thing("Dense", name) for name in names])
    assert [each and each.line for each in found] == lines


def test_things_that_are_made_on_one_line_all_get_it():
    things = [Thing("Conv2D", "conv2d"), Thing("Flatten", "flatten"), Thing("Dense", "head")]
    calls = Calls({"job.py": "layers = [Conv2D(1, 1), Flatten(), Dense(1, name='head')]"})
    assert [each.line for each in calls.lines_of(things)] == [1, 1, 1]


NAMESAKES = """
import re, random, functools, numpy as np, tensorflow as tf
pattern, name, sizes = re.compile("a"), str(1), dict(a=1)
step, scaled = tf.function(abs), functools.partial(abs)
random.shuffle(list(map(abs, range(3))))
np.repeat(tf.range(3), 2)
"""


def test_a_stage_is_not_taken_for_a_function_of_its_name():
    data = tf.data.Dataset.range(9).map(abs).shuffle(3).repeat(2)
    stages = things_of(Workload(frameworks.named("tensorflow"), dataset=data), "").stages
    assert Calls({"job.py": NAMESAKES}).lines_of(stages) == [None] * 4

    cell = "data = tf.data.Dataset.range(9)\ndata = data.map(abs)\ndata.shuffle(3).repeat(2)"
    found = Calls({"job.py": NAMESAKES, "cell": cell}).lines_of(stages[::-1])
    assert [(each.file, each.line) for each in found] == [("cell", n) for n in (1, 2, 3, 3)]


FIT_WITH_A_LOSS = """import keras, profcb
def mse(labels, outputs): return keras.losses.mean_squared_error(labels, outputs)
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(8192)])
model.compile("sgd", {loss})
callback = profcb.ProfileBatch(logs, (3, 4), verbose=False)
model.fit(np.ones((20480, 1)), np.ones((20480, 1)), 1024, verbose=0, callbacks=[callback])
"""


@pytest.mark.parametrize(
    "loss",
    [
        "'mse'",
        pytest.param("keras.losses.mean_squared_error", marks=pytest.mark.long),
        pytest.param("functools.partial(mse)", marks=pytest.mark.long),
    ],
)
def test_a_loss_without_a_class_goes_to_the_models_compile(loss, tmp_path, logs):
    text = NAMESAKES + FIT_WITH_A_LOSS.format(loss=loss)
    (script := tmp_path / "job.py").write_text(text)
    runpy.run_path(str(script), {"logs": logs})
    rows = [row for row in profcb.analyze(logs).lines if row.file == str(script)]
    computing = {row.line for row in rows if row.parts_s["compute"]}
    assert number_of("model.compile(", script) in computing
    assert min(computing) > NAMESAKES.count("\n")


def test_a_line_that_lets_go_of_the_gil_for_an_instant_does_not_keep_the_sampler_out(logs):
    losses = [0.5] * 4000
    with profcb.profile(logs, verbose=False):
        until = time.monotonic() + 1.5
        while time.monotonic() < until:
            np.mean(losses)  # brief releases
        time.sleep(0.2)
    top = profcb.analyze(logs).lines[0]
    assert top.line == line("brief releases") and top.parts_s["python"] > 1


def test_a_loops_jump_back_has_a_line(logs):
    def count(rows):
        for row in rows:  # the outer loop
            for cell in row:
                if cell:
                    row.clear()  # the last line of the loops

    with profcb.profile(logs, verbose=False):
        count([[0] * 5000] * 10_000)
    top = profcb.analyze(logs).lines[0]
    assert line("the outer loop") <= top.line <= line("the last line of the loops")
    assert all(0 <= site.time_ms < 60_000 for site in profcb.analyze(logs).python)


def test_one_step_that_was_held_up_does_not_take_the_run_from_the_layers(tmp_path):
    trace, now = BuiltTrace(), 0
    for number, launch in enumerate([1, 1, 200, 1], start=1):
        trace.step(number, now, launch + 3).add("EagerExecute", now, launch + 3)
        trace.add("net/dense/MatMul:MatMul", now + launch, 3, "tf_Compute")
        now += launch + 3
    path, backend = trace.save(tmp_path), frameworks.named("tensorflow")

    def ask(question, *arguments):
        return question(Workload(backend), *arguments)

    timeline = Timeline(read_trace(str(path)), Manifest())
    shares = step_shares(timeline, profcb.analyze(path), backend.graphs(), ask, __file__)
    assert {each.owner: each.share for each in shares.compute} == {"dense": 0.75, None: 0.25}
