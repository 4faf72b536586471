"""Kinds of fault that the jobs in benchmarks/jobs showed the rules to get wrong, on paper."""

from dataclasses import replace

import pytest

import profcb
from profcb.reading.advice import find_all
from profcb.store.manifest import Pipeline, Setup, Transformation
from profcb.store.run_record import (
    Call,
    CallDetails,
    Epoch,
    Hook,
    HookDetails,
    MainLoop,
    OrdinarySteps,
    Run,
    RunRecord,
    Stall,
    Stalled,
    Validation,
)
from profcb.store.vocabulary import RUN_PARTS
from tests.reading.advice.test_fixes import waiting_for
from tests.support.built import BuiltTrace
from tests.support.built_runs import save_run


@pytest.fixture
def findings_of(tmp_path):
    return lambda parts, **options: profcb.analyze(save_run(tmp_path, parts, **options)).findings


def test_a_window_that_holds_the_filling_of_a_shuffle_buffer_names_it(tmp_path):
    trace, take = BuiltTrace(), "Iterator::FiniteTake"
    shuffle = f"{take}::Shuffle"
    for number in range(6):
        start, wait = 10 * number, 1000 if number == 5 else 0.1
        trace.step(number + 1, start, wait + 9.9)
        trace.add("IteratorGetNextOp::DoCompute", start, wait)
        trace.add(take, start, wait).add(shuffle, start, wait)
        trace.add("net/dense/MatMul:MatMul", start + wait, 9, "tf_Compute")
    for element in range(100):
        trace.add(f"{shuffle}::Map", 50 + 10 * element, 9.9)
    calls = (
        Transformation("Take", size=30, length=30),
        Transformation("Shuffle", 0, size=100, length=100),
        Transformation("Map", 1, "load (train.py:3)", length=100),
    )
    report = profcb.analyze(trace.save(tmp_path, pipeline=Pipeline("tf.data", calls)))
    assert [each.fix for each in report.findings] == [".shuffle(...).map(load)"]
    assert "176.7 ms a step (median 10.0)" in str(report)
    # Each of 4 passes throws away 70 elements of 9.9 ms, however quick the other steps are.
    quick = OrdinarySteps(100, 1, 1, (1,) * 16)
    run = Run(
        "fit", True, 5, {"steps": 5}, ordinary_steps=quick, calls=(Call("fit", "a", 1, 1, 5),)
    )
    record = RunRecord(run, loop=MainLoop("fit", 120), calls=(CallDetails(),))
    (found,) = find_all(replace(report, run=run), record)
    assert found.gain_s == pytest.approx(4 * 70 * 0.0099, rel=0.02)


@pytest.mark.parametrize(
    ("epochs", "kind"), [(6, "slow_input"), (300, "epoch_overhead")], ids=["refills", "starts"]
)
def test_repeating_is_no_cure_for_a_pipeline_that_refills(findings_of, epochs, kind):
    loop = {"input_wait_s": 6.1, "epoch_start_s": 6}
    found = findings_of({"steps": 10}, run={"epoch_count": epochs}, loop=loop)
    assert [each.kind for each in found] == [kind]


@pytest.mark.parametrize(
    ("models", "kind"), [(30, "retracing"), (1, "call_overhead")], ids=["rebuilt", "kept"]
)
def test_rebuilding_comes_before_the_set_up_of_its_calls(findings_of, models, kind):
    first, *_ = findings_of(
        {"steps": 1, "compile": 2, "call_setup": 4},
        run={"calls": (Call("predict", "a.py", 9, 30, 7),)},
        calls=(CallDetails(None, 4, 2, models, models, models),),
    )
    assert first.kind == kind and "predict_on_batch" in first.advice
    assert "set_weights" not in first.advice


@pytest.mark.parametrize(("fits", "fix"), [(1, "model.fit(..., validation_freq=5)"), (10, None)])
def test_validation_freq_is_not_advised_where_it_would_never_validate(findings_of, fits, fix):
    (found,) = findings_of(
        {"steps": 2, "validation": 8},
        run={"epoch_count": 10, "calls": (Call("fit", "a.py", 9, fits, 10),)},
        calls=(CallDetails(),),
        validation=Validation(10, 3000),
    )
    assert (found.kind, found.fix) == ("slow_validation", fix)


@pytest.mark.parametrize(
    ("python", "seconds", "count"),
    [(None, 3, 0), ("save (a.py:3)", 0.4, 0), ("save (a.py:3)", 3, 1)],
)
def test_a_stall_needs_a_culprit_and_a_share_of_the_run(findings_of, python, seconds, count):
    found = findings_of(
        {"steps": 5},
        run={"stalls": (Stall(40, 1000 * seconds, python),)},
        stalled=(Stalled(python, 1, seconds),),
    )
    assert len(found) == count


@pytest.mark.parametrize(
    ("call", "threads"), [("PIL.Image.rotate", True), ("PIL.Image.getpixel", False)]
)
def test_brief_calls_that_free_the_gil_get_workers(tmp_path, call, threads):
    report = profcb.analyze(waiting_for("FlatMap::Generator").save(tmp_path))
    sampled = {"cpu_share": 0.95, "releases_gil": False, "library_call": call}
    stage = replace(report.input_stages[0], name="PyDataset", **sampled)
    (found,) = find_all(replace(report, input_stages=(stage,)), None)
    assert ("workers=4" in found.advice) == threads


@pytest.mark.parametrize(("longest_s", "count"), [(0.39, 0), (0.05, 1)], ids=["once", "each time"])
def test_a_hook_that_works_only_once_is_not_told_to_run_less_often(findings_of, longest_s, count):
    found = findings_of(
        {"steps": 2, "callbacks": 0.4},
        run={"callbacks": (Hook("Plot", "on_epoch_end", 8, 0.4),)},
        hooks=(HookDetails("a.py", 3, longest_s=longest_s),),
    )
    assert len(found) == count


def test_a_slow_progress_bar_is_switched_off(findings_of):
    hook = Hook("ProgbarLogger", "on_train_batch_end", 1000, 1)
    (found,) = findings_of(
        {"steps": 2, "callbacks": 1}, run={"callbacks": (hook,)}, hooks=(HookDetails(),)
    )
    assert found.fix == "model.fit(..., verbose=0)"


def test_a_retracing_line_hides_no_other_function_that_retraces(tmp_path):
    trace = BuiltTrace()
    for number in range(4):
        trace.step(number + 1, 100 * number, 100)
        for at, name in enumerate(("update", "augment")):
            start = 100 * number + 50 * at
            trace.add(name, start, 49, tf_function_call="traced-nonXla")
    report = profcb.analyze(trace.save(tmp_path))
    run = Run("a.py", True, 10, {**dict.fromkeys(RUN_PARTS, 0), "compile": 5, "steps": 5})
    record = RunRecord(
        replace(run, calls=(Call("update", "a.py", 9, 100, 5),)),
        calls=(CallDetails(None, 0, 5, 100, 1, 1),),
        loop=MainLoop("update", 100),
    )
    subjects = {each.subject for each in find_all(report, record) if each.kind == "retracing"}
    assert subjects == {"update (a.py:9)", "augment"}


@pytest.mark.parametrize(
    ("turns", "count"), [((0.04, 0.04, 2.0), 0), ((0.7,) * 3, 1)], ids=["one", "each"]
)
def test_one_stalled_turn_is_no_cost_of_every_epoch(findings_of, turns, count):
    epochs = tuple(
        Epoch(at + 1, 1 + turn, {"steps": 1, "epoch_turns": turn}) for at, turn in enumerate(turns)
    )
    found = findings_of(
        {"steps": 3, "epoch_turns": sum(turns)}, run={"epoch_count": 3, "epochs": epochs}
    )
    assert len(found) == count


@pytest.mark.parametrize(("hook_s", "count"), [(0.5, 1), (0.3, 0)])
def test_a_fault_of_every_step_is_in_the_summary_of_a_short_trial(tmp_path, hook_s, count):
    hook = Hook("Log", "on_train_batch_end", 1000, hook_s)
    parts = {"steps": 2, "callbacks": hook_s, "outside": 30}
    run = save_run(
        tmp_path, parts, run={"callbacks": (hook,)}, hooks=(HookDetails("a.py", 3),), startup_s=30
    )
    report = profcb.analyze(run)
    assert len(report.findings) == count == str(report).count("[slow_python]")


def test_elements_that_are_read_ahead_are_not_called_those_of_a_batch(tmp_path):
    trace, stage = BuiltTrace(), "Iterator::Root::MapAndBatch"
    for number in range(6):
        start = 100 * number
        trace.step(number + 1, start, 100).add("IteratorGetNextOp::DoCompute", start, 90)
        trace.add(stage, start, 90).add("net/dense/MatMul:MatMul", start + 90, 9, "tf_Compute")
        for element in range(80):
            trace.add(f"{stage}::TensorSlice", start + element, 0.01)
    (found,) = profcb.analyze(trace.save(tmp_path, setup=Setup(batch_size=32))).findings
    assert "on 32 elements" in found.evidence
