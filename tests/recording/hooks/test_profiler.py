import json
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from tqdm import tqdm

import profcb
from tests.support import models, workloads
from tests.support.models import captured, run_steps, share, span
from tests.support.oracle import marked_steps, raw_events, trace_files, xprof_overview


@pytest.mark.long
@pytest.mark.parametrize("source", ["tf.data", "python"])
def test_the_input_share_matches_a_clock_for_us_and_for_xprof(logs, source):
    data = workloads.read_batches()
    if source == "tf.data":
        data = models.delayed(models.dataset(4).repeat(), 0.05)
    by_clock = workloads.loop(logs, data, workloads.matmuls(15)).shares("input")["input"]
    overview = xprof_overview(logs)
    assert share(profcb.analyze(logs), "input") == pytest.approx(by_clock, abs=0.05)
    assert overview.input_ms / overview.step_ms == pytest.approx(by_clock, abs=0.05)


def test_iterate_keeps_the_batches_and_the_length(logs):
    with profcb.Profiler(logs, 2) as profiler:
        assert len(profiler.iterate(models.dataset(7))) == 7
        assert list(bar := tqdm(profiler.iterate("abc"))) == ["a", "b", "c"] and bar.total == 3
        assert tqdm(profiler.iterate(models.unknown_length(3))).total is None
        assert list(profiler.iterate(models.unknown_length(0))) == []
        with pytest.raises(TypeError, match="got 5"):
            profiler.iterate(5)


def test_counting_runs_on_across_epochs_and_breaks(logs):
    with profcb.Profiler(logs, (2, 7)) as profiler:
        for _ in profiler.iterate(range(3)):
            pass
        time.sleep(0.3)
        for batch in profiler.iterate(range(99)):
            if batch == 1:
                break
        time.sleep(0.3)
        for _ in profiler.iterate(range(3)):
            pass
    report = profcb.analyze(logs)
    assert marked_steps(logs) == span(2, 7) and report.step_time_ms.max < 200
    assert [(i.after_step, i.wall_ms > 300) for i in report.between_steps] == [(3, True), (5, True)]


@pytest.mark.parametrize("where", ["body", "fetch"])
def test_an_exception_passes_through_and_the_window_is_saved(logs, where):
    def batches():
        yield from range(4)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"), profcb.Profiler(logs, (2, 9)) as profiler:
        for batch in profiler.iterate(batches()):
            if batch == 3 and where == "body":
                raise KeyError("mine")
    assert marked_steps(logs)[:2] == [2, 3]


def test_step_takes_the_users_numbers(logs):
    with profcb.Profiler(logs, (101, 102)) as profiler:
        for number in np.arange(100, 105):
            with profiler.step(number):
                pass
    assert marked_steps(logs) == [101, 102]


def test_a_step_lasts_until_the_next_but_the_last_ends_with_its_block(logs):
    with profcb.Profiler(logs, (1, 3)) as profiler:
        for _ in range(3):
            with profiler.step():
                time.sleep(0.02)
            time.sleep(0.2)
    first, second, last = (step.wall_ms for step in profcb.analyze(logs).steps)
    assert min(first, second) > 220 and 20 < last < 150


def test_step_inside_iterate_is_the_same_step(logs):
    with profcb.Profiler(logs, (2, 3)) as profiler:
        for _ in profiler.iterate(range(3)):
            with profiler.step():
                pass
    assert marked_steps(logs) == [2, 3]


def test_train_on_batch(logs, any_keras):
    model, (x, y) = models.dense_model(any_keras), models.arrays(1)
    with profcb.Profiler(logs, (3, 5), options={"host_tracer_level": 3}) as profiler:
        run_steps(profiler, 6, lambda _: model.train_on_batch(x, y))
    report = profcb.analyze(logs)
    assert [step.step for step in report.steps] == [3, 4, 5]
    names = {models.as_in_graph(any_keras, name) for name in ("hidden", "head")}
    assert names <= {layer.name for layer in report.layers}


def test_a_session_run_loop(logs):
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float32, (900, 900))
        product = tf.matmul(x, x, name="square")
        with tf.compat.v1.Session() as session, profcb.Profiler(logs, (3, 6)) as profiler:
            feed = {x: np.ones((900, 900), "float32")}
            run_steps(profiler, 7, lambda _: session.run(product, feed))
    report = profcb.analyze(logs)
    assert report.verdict == "compute" and (report.ops[0].name, report.ops[0].count) == (
        "square",
        4,
    )


def test_without_a_with_block_a_window_is_saved_as_it_closes(logs, capsys):
    profiler = profcb.Profiler(logs, (2, 3))
    run_steps(profiler, 5)
    assert captured(profiler) == [[2, 3]]
    profiler.close()
    assert "steps 2-3" in capsys.readouterr().out


def test_pause_leaves_a_stretch_out_and_analyze_joins_the_rest(logs):
    with profcb.Profiler(logs, (2, 8)) as profiler:
        run_steps(profiler, 3, lambda _: time.sleep(0.02))
        profiler.pause()
        run_steps(profiler, 2, lambda _: time.sleep(0.3))
        profiler.resume()
        run_steps(profiler, 4, lambda _: time.sleep(0.02))
    assert captured(profiler) == [[2, 3], [6, 7, 8]]
    report = profcb.analyze(profiler.captures)
    assert [step.step for step in report.steps] == [2, 3, 6, 7, 8]
    assert report.step_time_ms.max < 200
    assert report.to_dict() == profcb.analyze(*(c.path for c in profiler.captures)).to_dict()


def test_profile_captures_a_block_and_infers_its_steps(logs):
    step = workloads.matmuls(10)
    step()
    with profcb.profile(logs) as capture:
        with pytest.raises(profcb.TraceError, match="still running"):
            capture.report()
        for _ in range(5):
            step()
    report = capture.report()
    assert len(report.steps) == 5 and report.steps_inferred and report.verdict == "compute"


def test_profile_decorates_a_function_and_captures_each_call(logs):
    @profcb.profile(logs, verbose=False)
    def nap(seconds):
        time.sleep(seconds)
        return "rested"

    assert [nap(0.01), nap(0.2)] == ["rested", "rested"] and len(trace_files(logs)) == 2
    report = profcb.analyze(logs)
    assert report.step_time_ms is None and report.verdict == "unknown"
    assert sum(report.whole_trace_ms.values()) == pytest.approx(200, rel=0.3)


def test_profile_around_fit_finds_its_steps(logs, any_keras):
    model, data = models.dense_model(any_keras), models.delayed(models.dataset(5), 0.03)
    models.fit(model, data)
    with profcb.profile(logs) as capture:
        models.fit(model, data)
    assert len(capture.report().steps) == 5 and capture.report().verdict == "input"


def test_queued_work_is_finished_at_both_edges(logs):
    """Asynchronous eager execution queues ops behind Python, as a GPU does."""
    matrix = tf.random.normal((1200, 1200))
    tf.config.experimental.set_synchronous_execution(False)
    try:
        with profcb.Profiler(logs, (4, 6)) as profiler:
            run_steps(profiler, 9, lambda _: matrix @ matrix)
    finally:
        tf.config.experimental.set_synchronous_execution(True)
    kernels = [ms for _, name, ms, _ in raw_events(logs) if name == "EagerKernelExecute"]
    assert sum(ms > max(kernels) / 10 for ms in kernels) == 3
    report = profcb.analyze(logs)
    assert (report.verdict, report.findings) == ("compute", ())
    assert report.step_time_ms.mean == pytest.approx(sum(kernels) / 3, rel=0.2)


def test_each_tracer_level_has_its_effect(tmp_path):
    model = models.dense_model(keras)
    data = tf.data.Dataset.from_tensors(models.arrays(1, 400_000)).repeat(4)

    def names(**levels):
        folder = tmp_path / str(levels)
        options = tf.profiler.experimental.ProfilerOptions(**levels)
        models.fit(model, data, profcb.ProfileBatch(folder, (2, 3), options=options))
        return [name for _, name, _, _ in raw_events(folder)], profcb.analyze(folder)

    (one, sparse), (two, _), (three, _) = (names(host_tracer_level=n) for n in (1, 2, 3))
    assert len(one) < len(two) < len(three)
    assert sparse.verdict == "unknown" and "op table is partial" in sparse.warnings[0]
    assert sparse.layers == ()  # and no rows of 0 ms
    with_python, report = names(python_tracer_level=1)
    assert any(n.startswith("$") for n in with_python) and not any(n[0] == "$" for n in two)
    assert any("Python tracer was on" in warning for warning in report.warnings)


def test_log_dir_may_be_any_gfile_path(tmp_path):
    folder = f"ram://{tmp_path.name}/logs"
    with profcb.Profiler(folder, profcb.every(3, length=2), keep=2) as profiler:
        run_steps(profiler, 11)
    assert captured(profiler) == [[6, 7], [9, 10]]
    assert len(tf.io.gfile.listdir(f"{folder}/plugins/profile")) == 2
    assert [step.step for step in profcb.analyze(folder).steps] == [9, 10]
    assert profiler.captures[0].path.startswith("ram://")


def test_a_home_path_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with profcb.Profiler("~/l[o]gs é", 1) as profiler:
        run_steps(profiler, 1)
    assert marked_steps(tmp_path / "l[o]gs é") == [1]


def test_on_capture_gets_a_capture_that_is_ready(logs):
    seen = []
    with profcb.Profiler(logs, 2, on_capture=lambda c: seen.append(c.report().to_dict())) as p:
        run_steps(p, 3)
    assert [json.loads(json.dumps(each))["steps"][0]["step"] for each in seen] == [2]
