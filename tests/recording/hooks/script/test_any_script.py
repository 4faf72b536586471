"""`profcb run` on scripts of every shape."""

import functools

import pytest

import profcb
from profcb.reading.analysis.analyze import record_at
from tests.support import processes
from tests.support.oracle import trace_files
from tests.support.reports import finding


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")

    @functools.cache
    def run(name):
        script = processes.script("unprofiled", name)[1:]
        command = [*processes.PROFCB, "run", "--log-dir", folder / name, *script]
        result = processes.run(command, forked=name not in ("many_calls", "forked_child"))
        assert result.returncode == 0, result.stderr
        return result, folder / name

    return run


def report_of(ran, name):
    result, logs = ran(name)
    assert (
        processes.warnings_in(result) == []
        and result.stdout.count("profcb: unprofiled.py took") == 1
    )
    return profcb.analyze(logs)


def calls(report):
    return sorted((call.name, call.count) for call in report.run.calls)


@pytest.mark.long
def test_calls_from_one_line_are_one_row_and_one_answer(ran):
    report, (result, logs) = report_of(ran, "many_calls"), ran("many_calls")
    assert calls(report) == [("evaluate", 1), ("fit", 32)] and report.steps[0].phase == "train"
    assert len(trace_files(logs)) <= 2 and len(result.stdout.splitlines()) < 32
    assert report.findings[0].kind == "call_overhead" and report.findings[0].subject.startswith(
        "fit (unprofiled.py:"
    )
    assert report.run.parts_s["outside"] > 1  # which importing TensorFlow takes at the least


@pytest.mark.long
def test_a_hooks_own_calls_are_its_time_and_explain_it(ran):
    report = report_of(ran, "predict_in_a_hook")
    assert calls(report) == [("fit", 1), ("predict", 30)]
    slow = report.findings[0]
    assert slow.subject.startswith("Gallery.on_epoch_end (unprofiled.py:")
    assert "calls predict() 30 times" in slow.evidence and slow.fix == "model.predict_on_batch(x)"
    predicting = next(call.total_s for call in report.run.calls if call.name == "predict")
    assert report.run.parts_s["callbacks"] == pytest.approx(predicting, rel=0.1)


def test_a_model_that_is_built_again_and_again(ran):
    top = report_of(ran, "rebuilt").findings[0]
    assert (
        top.kind == "retracing"
        and "compiles 5 times" in top.evidence
        and "made anew" in top.evidence
    )


def test_a_custom_loop_has_its_steps_and_its_validation_found(ran):
    report = report_of(ran, "custom_loop")
    assert calls(report) == [("<lambda>", 60), ("update", 40)] and report.run.step_count == 40
    assert report.step_time_ms.median == pytest.approx(36, rel=0.4)
    assert "read (unprofiled.py:" in finding(report, "slow_python").subject
    parts = report.run.parts_s
    assert 40 * 0.03 - 0.1 < parts["steps"] < 2.2 and 60 * 0.03 - 0.1 < parts["validation"] < 2.8


def test_an_eager_loop_is_found_by_its_optimizer(ran):
    report = report_of(ran, "eager_loop")
    assert calls(report) == [("apply_gradients", 150)] and finding(report, "eager_mode")


def test_a_compiled_function_that_feeds_an_eager_optimizer_is_part_of_its_step(ran):
    report = report_of(ran, "compiled_gradients")
    assert report.run.step_count == 40 and report.steps


def test_two_calls_that_take_turns_are_one_step(ran):
    report = report_of(ran, "two_models_on_batch")
    assert calls(report) == [("train_on_batch", 20)] * 2
    assert sum(function.calls for function in report.functions) >= 2 * len(report.steps) - 1 > 0


def test_retracing_names_the_argument_that_changes(ran):
    top = report_of(ran, "python_argument").findings[0]
    assert (top.kind, top.fix) == ("retracing", "tf.constant(factor)")
    assert top.subject.startswith("scale (") and "`factor`, a Python int" in top.evidence


@pytest.mark.long
def test_a_forked_child_is_covered_and_a_new_python_is_said_not_to_be(ran):
    result, logs = ran("forked_child")
    assert profcb.analyze(logs).run.step_count == 12 and "fit took" in result.stdout
    assert "`profcb run` does not reach" in ran("new_python")[0].stderr


def test_the_script_cannot_tell_that_it_is_watched(ran):
    assert calls(report_of(ran, "invisible")) == [("fit", 1), ("train_on_batch", 30)]


@pytest.mark.long
def test_fetches_after_a_loop_are_not_its_wait_for_input(ran):
    run = report_of(ran, "slow_data_after_the_loop").run
    assert 0.4 < run.input_wait_s < 2.5 and run.input_wait_s < run.parts_s["steps"]


@pytest.mark.long
def test_a_call_of_keras_between_a_fetch_and_its_step_does_not_lose_the_wait(ran):
    assert record_at(str(ran("slow_data_and_predict")[1])).loop.input_wait_s > 0.5
