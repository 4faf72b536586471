"""Plain JAX: blocks, annotations, other profilers, foreign traces and `profcb run`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import pytest

import profcb
from tests.on_jax.causes import Matmuls, batches
from tests.support import processes
from tests.support.reports import share


def test_an_unknown_back_end_is_refused_at_once(logs):
    for make in (profcb.Profiler, profcb.profile):
        with pytest.raises(ValueError, match="backend must be 'tensorflow' or 'jax'; got 'torch'"):
            make(logs, backend="torch")


def test_a_block_holds_the_work_that_it_queued_and_its_annotations(logs, warned):
    step = Matmuls(20)

    @jax.jit
    def annotated(x):
        with profcb.span("inside"):
            return x + 1

    annotated(1.0)
    with ThreadPoolExecutor(1) as pool, profcb.profile(logs, backend="jax") as capture:
        began = time.perf_counter()
        for number in range(5):
            with profcb.span("launch, #1", number=number):
                result = step.launch()
            profcb.counter("rate", number / 2)
        done_at = pool.submit(lambda: (jax.block_until_ready(result), time.perf_counter())[1])
    report = capture.report()
    assert len(report.steps) == 5 and share(report, "compute") > 0.9
    assert 5 * report.step_time_ms.mean == pytest.approx(1000 * (done_at.result() - began), rel=0.3)
    assert [(each.name, each.count) for each in report.spans] == [("launch, #1", 5)]
    assert report.counters[0].max == 2
    assert len(warned()) == 1 and "jax.named_scope" in warned()[0]


@pytest.mark.long
def test_the_scripts_own_trace_wins_and_gets_steps_from_its_calls(logs, tmp_path, warned):
    step = Matmuls(80)
    with profcb.Profiler(logs, (2, 9)) as profiler:
        for number in profiler.iterate(range(1, 10)):
            if number == 4:
                jax.profiler.start_trace(tmp_path / "theirs")
                began = time.perf_counter()
            step.launch()
        step.loss.block_until_ready()
        by_clock = 1000 * (time.perf_counter() - began)
        jax.profiler.stop_trace()
    assert [capture.steps for capture in profiler.captures] == [[2, 3]]
    assert profiler.captures[0].report().step_time_ms.mean > 40
    assert warned() == ["profcb: Another profiler took over inside the window at steps 2-9."]
    report = profcb.analyze(tmp_path / "theirs")
    assert (len(report.steps), report.steps_inferred, report.verdict) == (6, True, "compute")
    assert 0.7 * by_clock < sum(each.wall_ms for each in report.steps) < by_clock


@pytest.mark.long
def test_when_slow_catches_a_stall_that_comes_back(logs):
    step = Matmuls(3)
    with profcb.Profiler(logs, profcb.when_slow(10)) as profiler:
        for number, _ in zip(profiler.iterate(range(120)), batches(0.004), strict=False):
            step.launch()
            time.sleep(1.5 if number % 30 == 29 else 0)
    report = profcb.analyze(profiler.captures[0])
    assert report.step_time_ms.max > 1440 and report.findings[0].kind == "outlier_step"


def test_an_error_on_the_device_is_left_for_the_user(logs, warned):
    def fail(x):
        raise ValueError("bad batch")

    step = jax.jit(lambda x: jax.pure_callback(fail, jax.ShapeDtypeStruct((), x.dtype), x))
    with pytest.raises(Exception, match="bad batch"), profcb.Profiler(logs, (1, 2)) as profiler:
        for _ in profiler.iterate(range(3)):
            loss = step(jnp.float32(1))
        float(loss)
    assert warned() == []


SCRIPT = """
import copy, functools, jax, jax.numpy as jnp

@functools.partial(jax.jit, static_argnames="number")
def update(weights, x, number):
    gradients = jax.grad(lambda w: (jnp.tanh(x @ w[0]) @ w[1]).sum() / number)(weights)
    return jax.tree.map(lambda w, g: w - g, weights, gradients)

def double(x):
    return 2 * x

class Model:
    @functools.partial(jax.jit, static_argnums=0)
    def apply(self, x):
        return x + 1

weights, x = [jnp.ones((8, 8)), jnp.ones((8, 1))], jnp.ones((4, 8))
for number in range(1, 16):
    weights = update(weights, x, number=number)
assert isinstance(update, jax.stages.Wrapped) and update.lower(weights, x, number=1).compile()
assert copy.copy(jax.jit(double))(2) == 4
assert jax.grad(jax.jit(double))(1.0) == Model().apply(1) == 2 and update.__name__ == "update"
"""


def test_run_finds_a_jitted_loop_and_the_argument_that_changes(tmp_path, logs):
    (tmp_path / "train.py").write_text(SCRIPT)
    result = processes.run([*processes.PROFCB, "run", "train.py"], cwd=tmp_path)
    assert (result.returncode, processes.warnings_in(result)) == (0, []), result.stderr
    first = profcb.analyze(logs).findings[0]
    assert (first.kind, first.subject) == ("retracing", "update (train.py:19)")
    assert "`number`" in first.evidence and "static_argnums" in first.advice
    assert "tf." not in result.stdout and "tensor " not in result.stdout


BATCHES = """
import jax, jax.numpy as jnp

@jax.jit
def step(weights, *others):
    return [each * 0.5 for each in weights]

weights, key = [jnp.ones((8, 8)), jnp.ones(8)], jax.random.PRNGKey(0)
for _ in range(5):
    weights = step(weights, {})
"""


@pytest.mark.long
@pytest.mark.parametrize(("others", "size"), [("key, jnp.ones((4, 8))", 4), ("", None)])
def test_neither_weights_nor_a_key_give_the_batch_size(tmp_path, logs, others, size):
    (tmp_path / "train.py").write_text(BATCHES.format(others))
    assert processes.run([*processes.PROFCB, "run", "train.py"], cwd=tmp_path).returncode == 0
    run = profcb.analyze(logs).run
    assert run.examples_per_second == (size and pytest.approx(5 * size / run.wall_s))


FED = """
import json, sys, time
sys.path.append(sys.argv[1])
import jax, jax.numpy as jnp, tensorflow as tf, profcb
from tests.support import clocked, oracle

def nap(x):
    time.sleep(0.05)
    return x

def load(x):
    return tf.numpy_function(nap, [x], x.dtype)

step = jax.jit(jax.grad(lambda x: jnp.tanh(x @ x.T).sum()))
step(jnp.ones((4, 8)))
data = tf.data.Dataset.from_tensors(tf.ones((4, 8))).repeat().map(load)
# TensorFlow can hang at exit over a live iterator that is inside Python, so none is kept.
watch = clocked.loop(sys.argv[2], data, lambda x: step(x.numpy()).block_until_ready())
print(json.dumps([watch.shares("input")["input"], oracle.xprof_overview(sys.argv[2])]))
"""


@pytest.mark.long
def test_tf_data_feeds_jax_and_xprof_shows_the_steps(python_with_tensorflow, tmp_path, logs):
    (script := tmp_path / "fed.py").write_text(FED)
    packages = jax.__path__[0].removesuffix("jax")
    result = processes.run(
        [python_with_tensorflow, script, packages, logs], env={"KERAS_BACKEND": "tensorflow"}
    )
    assert (result.returncode, processes.warnings_in(result)) == (0, []), result.stderr
    by_clock, (steps, step_ms, _, _, shows_step_time) = json.loads(result.stdout)
    report = profcb.analyze(logs)
    assert report.setup.backend == "jax" and share(report, "input") == pytest.approx(
        by_clock, abs=0.03
    )
    assert report.findings[0].subject.startswith("Map: nap (fed.py:")
    assert report.input_stages[0].blocking_ms == pytest.approx(50, abs=5)
    # xprof may drop the first and the last step, which it cannot know to be whole.
    assert shows_step_time and set(range(7, 15)) <= set(steps) <= set(range(6, 16))
    ours = [step.wall_ms for step in report.steps if step.step in steps]
    assert step_ms == pytest.approx(sum(ours) / len(ours), rel=0.1)


def test_xprof_shows_the_true_steps_of_a_host_that_runs_ahead(python_with_tensorflow, logs):
    step = Matmuls(30)
    with profcb.Profiler(logs, (3, 10), verbose=False) as profiler:
        for _ in profiler.iterate(range(10)):
            step.launch()
    code = "import sys, tests.support.oracle as o; print(list(o.xprof_overview(sys.argv[1])[:2]))"
    steps, step_ms = json.loads(processes.run([python_with_tensorflow, "-c", code, logs]).stdout)
    ours = [each.wall_ms for each in profcb.analyze(logs).steps if each.step in steps]
    assert len(steps) == len(ours) >= 6 and min(ours) > 10
    assert step_ms == pytest.approx(sum(ours) / len(ours), rel=0.02)


def test_memory_is_noted_without_a_cpu_among_the_platforms(monkeypatch):
    from jax._src import xla_bridge

    from profcb.recording.frameworks.jax import profiler

    monkeypatch.setattr(xla_bridge, "_backends", {"cuda": xla_bridge.get_backend()})
    xla_bridge.get_backend.cache_clear()
    with pytest.raises(RuntimeError, match="Unknown backend"):
        jax.live_arrays("cpu")
    profiler.note_memory()
