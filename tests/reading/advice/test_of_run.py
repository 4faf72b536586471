"""The rules of a whole run, on records whose answers can be worked out on paper."""

from dataclasses import replace

import pytest

import profcb
from profcb.reading.advice import find_all
from profcb.reading.analysis.analyze import record_at
from profcb.reading.tables.memory import Allocator
from profcb.store.run_record import (
    Argument,
    Call,
    CallDetails,
    Epoch,
    Hook,
    HookDetails,
    Sampled,
    Validation,
)
from tests.support.built_runs import save_run


@pytest.fixture
def report_of(tmp_path):
    return lambda parts, **options: profcb.analyze(save_run(tmp_path, parts, **options))


@pytest.mark.parametrize(("size", "gains"), [(1, [pytest.approx(5.4)]), (50, [])])
def test_a_call_beside_the_loop_is_told_to_use_its_batch_size(report_of, size, gains):
    calls = Call("predict", "train.py", 9, 1, 6), Call("fit", "train.py", 5, 1, 10)
    report = report_of(
        {"steps": 16},
        step_ms=[10] * 16,
        run={"calls": calls},
        loop={"batch_size": 100},
        calls=(CallDetails(steps=6000 // size, steps_s=6, batch_size=size), CallDetails()),
    )
    assert [each.gain_s for each in report.findings if each.kind == "step_overhead"] == gains


@pytest.mark.parametrize(("stage", "cached"), [("Map: read", True), ("PyDataset: read", False)])
def test_only_a_tf_data_pipeline_is_told_to_cache_its_validation(report_of, stage, cached):
    validation = Validation(4, 400, input_wait_s=8, stage=stage)
    (found,) = report_of({"steps": 5, "validation": 10}, validation=validation).findings
    assert stage in found.subject and (found.fix is not None) == cached


@pytest.mark.parametrize(("seconds", "said"), [(4, True), (0.9, False)])
def test_seconds_of_set_up_for_one_call_are_explained(report_of, seconds, said):
    report = report_of(
        {"steps": 5, "call_setup": seconds},
        run={"calls": (Call("fit", "train.py", 5, 1, 5 + seconds),)},
        calls=(CallDetails(setup_s=seconds),),
    )
    assert any("to begin and end fit" in note for note in report.warnings) == said


def test_the_gain_of_fewer_calls_leaves_out_the_turns_that_stalled(report_of):
    turns = [0.1] * 8 + [2.1] * 2
    epochs = tuple(Epoch(1, 1 + turn, {"epoch_turns": turn}) for turn in turns)
    report = report_of(
        {"steps": 2, "call_setup": 9, "epoch_turns": 5},
        run={"calls": (Call("fit", "train.py", 5, 10, 16),), "epochs": epochs, "epoch_count": 10},
        calls=(CallDetails(setup_s=14),),
    )
    assert [(each.kind, each.gain_s) for each in report.findings] == [
        ("call_overhead", pytest.approx(9))
    ]


def test_findings_go_by_their_gain_and_a_small_cost_is_none(report_of):
    hooks = Hook("Plot", "on_epoch_end", 10, 30), Hook("Ping", "on_epoch_end", 10, 4)
    report = report_of(
        {"steps": 10, "callbacks": 34, "validation": 20, "outside": 36},
        run={"callbacks": hooks},
        hooks=(HookDetails("train.py", 41), HookDetails("train.py", 60)),
        validation=Validation(10, 300),
        startup_s=36,
    )
    assert [(f.subject, f.gain_s) for f in report.findings] == [
        ("Plot.on_epoch_end (train.py:41)", 27),
        ("validation", 16),
    ]
    assert "validation [slow_validation]" in str(report) and "Ping" not in str(report)


@pytest.mark.parametrize(
    ("name", "hook", "options", "fix"),
    [
        ("ModelCheckpoint", "on_epoch_end", {"save_freq": "'epoch'"}, "save_freq=1000"),
        ("TensorBoard", "on_epoch_end", {"histogram_freq": "1"}, "histogram_freq=10"),
        (
            "TensorBoard",
            "on_train_batch_end",
            {"histogram_freq": "1", "update_freq": "1"},
            "update_freq='epoch'",
        ),
    ],
)
def test_a_built_in_callback_has_its_costly_option_named(report_of, name, hook, options, fix):
    report = report_of(
        {"steps": 5, "callbacks": 5},
        run={"callbacks": (Hook(name, hook, 10, 5),)},
        hooks=(HookDetails(options=options),),
    )
    assert report.findings[0].fix == f"{name}(..., {fix})"


@pytest.mark.parametrize("seconds", [6, 60])
def test_imports_and_one_ordinary_compilation_are_no_findings(report_of, seconds):
    report = report_of(
        {"steps": 1, "outside": seconds, "compile": seconds},
        run={"calls": (Call("fit", "train.py", 9, 1, 1 + seconds),)},
        calls=(CallDetails(compile_s=seconds, compilations=2, compiling_calls=1),),
        startup_s=seconds,
        startup=(Sampled("<module> (train.py:1)", seconds, "import"),),
    )
    assert report.findings == ()


def test_loading_data_is_named_with_its_line(report_of):
    report = report_of(
        {"steps": 5, "outside": 12}, startup_s=12, startup=(Sampled("load (a.py:3)", 8),)
    )
    assert [(f.kind, f.subject, f.gain_s) for f in report.findings] == [
        ("slow_startup", "load (a.py:3)", 8)
    ]


@pytest.mark.parametrize(
    ("step_ms", "mib", "subjects"),
    [
        ([10 + at for at in range(16)], [500] * 16, ["step time"]),
        ([10] * 16, [500 + 30 * at for at in range(16)], ["memory"]),
        ([10] * 16, [900] * 3 + [500 + 40 * at for at in range(13)], ["memory"]),
        ([10] * 16, [900] * 3 + [500, 700] + [900] * 11, []),
        ([10] * 4 + [30] * 4 + [10] * 8, [500] + [900] * 15, []),
        ([10] + [50] * 15, [500] * 16, []),
    ],
    ids=[
        "steps grow",
        "memory grows",
        "after some was freed",
        "a buffer fills again",
        "a busy spell",
        "a buffer drains",
    ],
)
def test_a_slowdown_is_growth_over_the_run(report_of, step_ms, mib, subjects):
    loop = {"memory_bytes": tuple(size * 2**20 for size in mib)}
    report = report_of({"steps": sum(step_ms) / 16}, step_ms=step_ms, loop=loop)
    assert [(f.kind, f.subject) for f in report.findings] == [("slowdown", s) for s in subjects]


@pytest.mark.parametrize(
    ("lumps", "found"),
    [((1, 5, 11, 14), ["memory_growth"]), ((1, 3, 5, 7), [])],
    ids=["a leak", "a buffer that fills"],
)
def test_kept_tensors_are_seen_where_memory_is_taken_in_lumps(tmp_path, lumps, found):
    mib = [500 + 100 * sum(at >= lump for lump in lumps) for at in range(16)]
    path = save_run(tmp_path, {"steps": 1}, loop={"memory_bytes": tuple(m * 2**20 for m in mib)})
    report = replace(profcb.analyze(path), memory=(Allocator("cpu", 2**30, 2**20, 9, 9),))
    assert [each.kind for each in find_all(report, record_at(str(path)))] == found


@pytest.mark.parametrize(("turns", "found"), [(0.5, []), (20, ["epoch_overhead"])])
def test_epoch_turns_are_weighed_against_the_steps(report_of, turns, found):
    report = report_of({"steps": 10, "epoch_turns": turns}, run={"epoch_count": 500})
    assert [each.kind for each in report.findings] == found


@pytest.mark.parametrize(("quick", "found"), [(0.02, []), (0.4, ["epoch_overhead"])])
def test_turns_that_only_sometimes_stall_are_not_the_epochs_fault(report_of, quick, found):
    turns = [quick] * 3 + [0.5] * 7
    epochs = tuple(Epoch(n, 1, {"epoch_turns": s}) for n, s in enumerate(turns))
    parts = {"steps": 8, "epoch_turns": sum(turns)}
    report = report_of(parts, run={"epoch_count": 10, "epochs": epochs})
    assert [each.kind for each in report.findings] == found


@pytest.mark.parametrize(
    ("backend", "stall", "said"),
    [("tensorflow", 0.52, True), ("tensorflow", 0.1, False), ("jax", 0.52, False)],
)
def test_turns_that_stall_for_long_are_explained(report_of, backend, stall, said):
    turns = [0.02] * 4 + [stall] * 6
    epochs = tuple(Epoch(n, 1, {"epoch_turns": s}) for n, s in enumerate(turns))
    parts = {"steps": 8, "epoch_turns": sum(turns)}
    run, loop = {"epoch_count": 10, "epochs": epochs}, {"input_wait_s": 0}
    notes = report_of(parts, run=run, loop=loop, backend=backend).warnings
    assert ["for 3.0 s" in note and "autotune.enabled" in note for note in notes] == [True] * said


def test_a_busy_machine_is_warned_of(report_of):
    assert "Other processes took 60% of the cores" in str(report_of({"steps": 9}, others_share=0.6))


@pytest.mark.parametrize("as_words", [False, True], ids=["typed", "as older records have it"])
@pytest.mark.parametrize(
    ("argument", "fix"),
    [
        (Argument("factor", "value", "int"), "tf.constant(factor)"),
        (Argument("reshape_factor", "value", "int"), "tf.constant(reshape_factor)"),
        (Argument("x", "shape"), "@tf.function(reduce_retracing=True)"),
        (Argument("shaper", "object", "Reshape", is_static=True), None),
    ],
)
def test_advice_on_retracing_goes_by_an_arguments_kind(report_of, argument, fix, as_words):
    changed = {"changing": str(argument)} if as_words else {"changed": (argument,)}
    (found,) = report_of(
        {"steps": 1, "compile": 9},
        run={"calls": (Call("step", "train.py", 5, 20, 10),)},
        calls=(CallDetails(compile_s=9, compilations=20, **changed),),
    ).findings
    assert found.fix == fix and f"What changes is {argument}." in found.evidence
    assert ("shapes" in found.advice) == (argument.kind == "shape")
