"""Comparing two whole runs."""

import dataclasses
import json

import pytest

import profcb
from profcb.store.run_record import Hook, HookDetails, Leaf, Location, Tree
from profcb.store.vocabulary import Unplaced
from tests.support.built import BuiltTrace, steady_trace
from tests.support.built_runs import save_run


@pytest.fixture
def runs(tmp_path):
    parts = {"a": {"steps": 10, "validation": 2}, "b": {"steps": 10, "validation": 20}}
    return [save_run(tmp_path / name, own) for name, own in parts.items()]


def test_the_whole_run_decides_only_when_asked(cli, runs):
    by_step, whole = profcb.compare(*runs), profcb.compare(*runs, whole_run=True)
    assert (by_step.verdict, whole.verdict, whole.change_percent) == ("unchanged", "slower", 150)
    assert (by_step.run.parts[0].name, by_step.run.parts[0].change_s) == ("validation", 18)
    assert cli("compare", *runs, "--fail-above", "10%").returncode == 0
    failed = cli("compare", *runs, "--fail-above", "10%", "--whole-run")
    assert failed.returncode == 1 and "12.0 -> 30.0 s a run" in failed.stdout
    assert "the run is 150.0% slower" in failed.stderr


@pytest.mark.parametrize("form", ["text", "html", "csv"])
def test_every_format_shows_the_runs_parts(cli, runs, form):
    assert "validation" in cli("compare", *runs, "--format", form).stdout


def test_step_time_comes_from_the_ordinary_steps_of_saved_reports(cli, tmp_path):
    sides = []
    for name, step_ms in (("a", [10, 11] * 8), ("b", [20, 21] * 8)):
        report = profcb.analyze(steady_trace([50, 50]).save(tmp_path / "trace")).to_dict()
        run = profcb.analyze(save_run(tmp_path / name, {"steps": 9}, step_ms=step_ms)).to_dict()[
            "run"
        ]
        sides.append(tmp_path / f"{name}.json")
        sides[-1].write_text(json.dumps(report | {"run": run}))
    result = profcb.compare(*sides)
    assert (result.verdict, result.before_ms, result.after_ms) == ("slower", 10.5, 20.5)


def test_a_bare_trace_has_no_whole_run(cli, runs, tmp_path):
    result = cli("compare", runs[0], steady_trace([5]).save(tmp_path / "bare"), "--whole-run")
    assert (
        result.returncode == 2 and "second run" in result.stderr and "no account" in result.stderr
    )


@pytest.mark.parametrize(("later_ms", "verdict"), [(10, "faster"), (45, "unchanged")])
def test_an_epoch_that_fills_a_cache_is_no_noise(tmp_path, later_ms, verdict):
    before = save_run(tmp_path / "a", {"steps": 9}, step_ms=[55, 57] * 8)
    after = save_run(tmp_path / "b", {"steps": 9}, step_ms=[95] * 6 + [later_ms] * 10)
    assert profcb.compare(before, after).verdict == verdict


def test_parts_add_up_to_the_ordinary_step_though_a_window_met_a_filling_cache(tmp_path):
    def side(name, step_ms, wait_ms):
        trace = BuiltTrace().step(1, 0, 200).add("IteratorGetNext", 0, 180)
        trace.add("EagerExecute", 180, 20).add("net/dense/MatMul:MatMul", 180, 20, "tf_Compute")
        loop = {"input_wait_s": wait_ms}  # over 1,000 steps
        run = profcb.analyze(save_run(tmp_path / name, {"steps": step_ms}, loop=loop)).run
        report = profcb.analyze(trace.save(tmp_path / "traces" / name))
        return dataclasses.replace(report, run=run, warnings=(f"Only {name}.", "Shared."))

    result = profcb.compare(side("a", 60, 51), side("b", 10, 1))
    parts = {row.name: (row.before_ms, row.after_ms) for row in result.parts if row.before_ms}
    assert parts == {"input": pytest.approx((51, 1)), "compute": pytest.approx((9, 9))}
    assert [(row.before_ms, row.after_ms) for row in result.layers] == [pytest.approx((9, 9))]
    assert result.warnings == ("Before: Only a.", "Both: Shared.", "After: Only b.")
    assert "/a/" in result.before_path and result.after_path in repr(result)


def with_run(folder, trace, parts, **record):
    run = profcb.analyze(save_run(folder, parts, **record)).run
    return dataclasses.replace(profcb.analyze(trace.save(folder / "trace")), run=run)


def changed_parts(result):
    return {row.name: row.change_ms for row in result.parts if abs(row.change_ms) > 1e-6}


def test_a_new_callback_in_each_step_is_not_put_down_to_input(tmp_path):
    def side(hook_ms):
        trace = BuiltTrace().step(5, 0, 50 + hook_ms).add("IteratorGetNext", 0, 40)
        trace.add("EagerExecute", 40, 10).add("net/dense/MatMul:MatMul", 40, 10, "tf_Compute")
        return with_run(
            tmp_path / str(hook_ms),
            trace,
            {"steps": 50, "callbacks": hook_ms},  # over 1,000 steps
            step_ms=[50 + hook_ms] * 16,
            run={"callbacks": (Hook("Plot", "on_train_batch_end", 1000, hook_ms),)},
            hooks=(HookDetails(),),
            loop={"input_wait_s": 40},
        )

    assert changed_parts(profcb.compare(side(0), side(50))) == {"host": pytest.approx(50)}


def test_what_the_first_step_compiled_is_no_part_of_an_ordinary_step(tmp_path):
    calm = with_run(tmp_path, steady_trace([10] * 5), {"steps": 10})
    first = calm.steps[0]
    first = dataclasses.replace(first, breakdown_ms=first.breakdown_ms | {"compile": 1000})
    early = dataclasses.replace(
        calm,
        run=dataclasses.replace(calm.run, name="another"),
        steps=(first, *calm.steps[1:]),
        breakdown_ms=calm.breakdown_ms | {"compile": 200},
    )
    result = profcb.compare(early, calm)
    assert changed_parts(result) == {} and result.layers[0].before_ms == pytest.approx(9)


def test_two_captures_of_one_run_are_judged_by_their_own_steps(tmp_path):
    early = with_run(tmp_path, steady_trace([10] * 4), {"steps": 20})
    late = profcb.analyze(steady_trace([30] * 4).save(tmp_path / "late"))
    result = profcb.compare(early, dataclasses.replace(late, run=early.run))
    assert (result.verdict, result.before_ms, result.after_ms) == ("slower", 10, 30)


@pytest.mark.parametrize(
    ("steps_s", "imports_s", "verdict"),
    [(10, 9, "unchanged"), (11, 9, "slower"), (14, 1, "slower")],
)
def test_imports_are_not_judged(tmp_path, steps_s, imports_s, verdict):
    def side(name, steps, imports):
        tree = Tree((Location(Unplaced.IMPORTS),), (Leaf((0,), "python", imports),))
        return save_run(tmp_path / name, {"steps": steps, "outside": imports}, tree=tree)

    result = profcb.compare(side("a", 10, 5), side("b", steps_s, imports_s), whole_run=True)
    assert (result.verdict, result.change_percent) == (verdict, pytest.approx(10 * steps_s - 100))
    assert "% without imports and profiling)" in repr(result)


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [([10], [11.2], 0), ([10], [20], 1), ([100] * 4, [101.5] * 4, 0), ([100] * 4, [103] * 4, 1)],
)
def test_the_gate_fails_only_what_is_called_slower(cli, tmp_path, before, after, code):
    paths = [steady_trace(t).save(tmp_path / n) for n, t in (("a", before), ("b", after))]
    result = cli("compare", *paths, "--fail-above", "1%")
    assert result.returncode == code and ("no change beyond noise" in result.stdout) == (not code)
