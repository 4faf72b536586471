"""Findings from trees of seconds whose answers can be worked out on paper."""

import pytest

from profcb.store.manifest import Graph, Setup, Weight
from profcb.store.run_record import Argument, Location, Padding, Stall, Stalled, Validation
from tests.reading.advice.test_model_rules import SMALL, steps
from tests.support.built import BuiltTrace
from tests.support.built_trees import Job

FIT = Location("<module>", "train.py", 20)
HEAVY = {"net/a/MatMul:MatMul": 49}


def told(findings):
    return [(each.kind, each.line, each.gain_s and round(each.gain_s, 2)) for each in findings]


@pytest.mark.parametrize(("seconds", "whole", "found"), [(2, 10, 1), (1.4, 10, 0), (0.1, 0.15, 0)])
def test_a_finding_takes_a_share_of_the_run_and_more_than_noise(tmp_path, seconds, whole, found):
    (job := Job(steps=whole)).python(seconds, 7)
    assert told(job.findings(tmp_path)) == [("slow_python", 7, seconds)] * found


def test_the_lines_of_a_function_count_together_and_a_remedy_only_for_its_own(tmp_path):
    job, indexing = Job(steps=10), "pandas._LocationIndexer.__getitem__"
    job.python(1.2, 7, "a = table.iloc[i]", indexing)
    job.python(1.0, 8, "b = table.iloc[i]", indexing)
    job.python(0.8, 9, "work(a, b)")
    assert told(job.findings(tmp_path)) == [("slow_python", 7, 1.98)]


def test_cheap_functions_count_for_the_loop_that_calls_them(tmp_path):
    job = Job(steps=10)
    for line, seconds in (3, 0.9), (6, 1.0), (9, 0.8):
        job.python(seconds, line, function=f"part_{line}")
    assert told(job.findings(tmp_path)) == [("slow_python", 6, 2.7)]


def test_small_steps_do_not_hide_the_users_python(tmp_path):
    (job := Job(steps=0.5)).python(0.35, 7)
    assert told(job.findings(tmp_path, steps(5, SMALL))) == [("slow_python", 7, 0.35)]


def test_sending_ops_does_not_claim_the_seconds_of_the_users_python(tmp_path):
    trace = BuiltTrace()
    for number in range(4):
        trace.step(number + 1, 50 * number, 50)
    for at in range(200):  # nine tenths of each step are launching
        trace.add("TFE_Py_FastPathExecute_C", at, 1).add("EagerLocalExecute: Mul", at, 1)
        trace.add("EagerKernelExecute", at, 0.1).add("Mul:Mul", at, 0.1)
    (job := Job(steps=5)).python(2, 7)
    seconds = {each.kind: each.gain_s for each in job.findings(tmp_path, trace)}
    assert seconds["slow_python"] == 2 and 2 < seconds["eager_mode"] <= 3


def test_a_slowdown_goes_to_the_line_that_grows_and_is_told_once(tmp_path):
    (job := Job(steps=5)).python(4, 7, growth=6.0)
    found = job.findings(tmp_path, step_ms=[12 + 5 * at for at in range(16)])
    assert told(found) == [("slowdown", 7, 4)]


@pytest.mark.parametrize(
    "step_ms", [[30] * 8 + [70] * 8, [40 + at for at in range(16)], [50] * 16], ids=str
)
def test_a_machine_that_drifts_is_no_slowdown(tmp_path, step_ms):
    (job := Job(steps=5)).add(5, "compute", [FIT])
    assert job.findings(tmp_path, step_ms=step_ms) == ()


@pytest.mark.parametrize(
    ("mib", "found"),
    [([500, 600, 700, 800], 1), ([500, 800, 810, 815], 0), ([500, 510, 520, 530], 0)],
)
def test_memory_must_grow_all_through_the_run(tmp_path, mib, found):
    (job := Job(steps=5)).add(5, "compute", [FIT])
    levels = tuple(size * 2**20 for size in mib for _ in range(4))
    subjects = [each.subject for each in job.findings(tmp_path, loop={"memory_bytes": levels})]
    assert subjects == ["memory"] * found


@pytest.mark.parametrize(("queues", "found"), [(True, 0), (False, 1)])
def test_python_beside_a_busy_device_costs_nothing(tmp_path, queues, found):
    (job := Job(steps=5)).python(3, 7)
    assert len(job.findings(tmp_path, steps(50, HEAVY), loop={"queues": queues})) == found


@pytest.mark.parametrize(
    ("seconds", "code", "found"),
    [(2, "build()", 0), (4, "build()", 1), (2, "layer.adapt(data)", 1)],
)
def test_what_is_paid_once_needs_a_remedy_or_a_larger_share(tmp_path, seconds, code, found):
    job, at = Job(steps=10 - seconds, outside=seconds), Location("<module>", "train.py", 3, code)
    job.add(seconds, "python", [at], during="startup", loop=None, steps=0)
    findings = job.findings(tmp_path, startup_s=seconds)
    assert [each.kind for each in findings] == ["slow_startup"] * found
    assert not any("in a file" in each.advice for each in findings)


@pytest.mark.parametrize(("designs", "found"), [(1, 1), (8, 0)], ids=["rounds", "a search"])
def test_a_search_for_an_architecture_is_not_told_to_build_once(tmp_path, designs, found):
    details = {"compile_s": 8, "compiling_calls": 8, "targets": 8, "designs": designs}
    (job := Job(details, steps=2, compile=8)).add(8, "compile", [FIT], steps=7)
    assert told(job.findings(tmp_path)) == [("retracing", 20, 7)] * found


def test_an_argument_that_grows_is_named(tmp_path):
    changed = (Argument("tokens", "shape", grows=True),)
    job = Job({"compile_s": 8, "compilations": 80, "changed": changed}, steps=2, compile=8)
    job.add(8, "compile", [FIT])
    (found,) = job.findings(tmp_path)
    assert "`tokens` grows" in found.evidence and "final size" in found.advice


@pytest.mark.parametrize(
    ("span", "middle", "found"),
    [((1, 9), 5, 1), ((1, 4), 2.5, 0), ((1, 9), 2.6, 0)],
    ids=["all along", "at first", "and once later"],
)
def test_compiling_in_a_loop_without_steps_must_last(tmp_path, span, middle, found):
    job, at = Job(steps=0.1, outside=9), Location("<module>", "train.py", 3, loop=2)
    where = {"during": "outside", "loop": None, "steps": 0}
    job.add(3, "compile", [at], span=span, middle=middle, **where)
    job.add(6, "compute", [at], span=(1, 9), **where)
    assert [each.kind for each in job.findings(tmp_path)] == ["retracing"] * found


def model_line(job, seconds, op, *traits, line=11, **leaf):
    at = Location("Assign.call", "train.py", line)
    job.add(seconds, "compute", [FIT, at], op, traits=traits, **{"owner": "assign"} | leaf)


@pytest.mark.parametrize(
    ("op", "traits", "ops", "found"),
    [
        ("Sub", ("written", "expands"), 3, 1),
        ("Transpose", ("written",), 3, 1),
        ("Mul", ("written",), 3000, 1),
        ("Mul", ("written",), 3, 0),
        ("MatMul", ("written", "expands"), 3, 0),
        ("Transpose", (), 3, 0),
    ],
    ids=["a broadcast", "copies", "tiny ops", "elementwise", "a product", "a built-in layer"],
)
def test_heavy_compute_is_a_finding_only_with_a_symptom(tmp_path, op, traits, ops, found):
    model_line(job := Job(steps=5), 4.9, op, *traits, ops=ops)
    findings = job.findings(tmp_path, steps(50, HEAVY))
    assert [(each.kind, each.line) for each in findings] == [("hot_layer", 11)] * found


@pytest.mark.parametrize(("epochs", "expected"), [(1, []), (4, [("wasted_work", 11, 3)])])
def test_a_frozen_base_still_runs_once(tmp_path, epochs, expected):
    model_line(job := Job(steps=5), 4, "Conv2D", "fixed", owner="base/conv")
    assert told(job.findings(tmp_path, steps(50, HEAVY), run={"epoch_count": epochs})) == expected


@pytest.mark.parametrize(
    ("longest", "mean", "advice"),
    [(20, 10, "its longest row"), (100, 10, "like length"), (100, 45, None)],
)
def test_padding_is_wasted_work(tmp_path, longest, mean, advice):
    model_line(job := Job(steps=5), 4.9, "Einsum")
    found = job.findings(tmp_path, steps(50, HEAVY), loop={"padding": Padding(100, longest, mean)})
    assert [advice in each.advice for each in found] == ([True] if advice else [])


def test_a_second_has_one_owner(tmp_path):
    model_line(job := Job(steps=5), 3.9, "Einsum")
    model_line(job, 1, "Transpose", "written", line=12)
    found = job.findings(tmp_path, steps(50, HEAVY), loop={"padding": Padding(100, 10, 5)})
    assert told(found) == [("wasted_work", 11, round(0.9 * 4.9 - 1, 2)), ("hot_layer", 12, 1)]


@pytest.mark.parametrize(
    ("code", "call", "found"),
    [
        ("break", None, []),
        ("if done: break  # enough (for now)", None, []),
        ("return losses", None, []),
        ("del batches", None, []),
        ("return queue.get()", "queue.get", ["slow_python"]),
        ("breaks = wait()", None, ["slow_python"]),
    ],
)
def test_a_wait_to_drop_an_iterator_is_not_the_users_python(tmp_path, code, call, found):
    job = Job(steps=3, outside=4)
    job.python(4, 7, code, call, part="waiting", during="outside", loop=None, steps=1)
    assert [each.kind for each in job.findings(tmp_path)] == found


@pytest.mark.parametrize(
    ("line", "code", "input_wait_s", "found"),
    [
        (18, "for batch in data:", 0.01, []),
        (18, "for batch in data:", None, [18]),
        (21, "for row in slow_file:", 0.01, [21]),
    ],
)
def test_nor_is_that_wait_at_a_for_whose_fetches_no_sample_has_seen(
    tmp_path, line, code, input_wait_s, found
):
    job = Job(steps=7)
    step = Location("<module>", "train.py", 20, loop=18, loop_code="for batch in data:")
    job.add(3, "compute", [step])
    job.add(4, "waiting", [Location("<module>", "train.py", line, code, loop=18, loop_code=code)])
    findings = job.findings(tmp_path, loop={"input_wait_s": input_wait_s})
    assert [each.line for each in findings] == found


@pytest.mark.parametrize(("part", "call"), [("waiting", None), ("python", "PIL.Image.save")])
def test_compiling_is_not_said_to_save_a_wait_or_another_librarys_work(tmp_path, part, call):
    job = Job(steps=10)
    job.python(3, 7, "report()", call, part=part)
    job.python(1, 8, "model(x)", "keras.Layer.__call__")
    job.python(1, 8, "model(x)", "keras.Layer.__call__", part="compute", traits=("eager",))
    found = [(each.kind, each.line) for each in job.findings(tmp_path)]
    assert found == [("slow_python", 7), ("eager_mode", 8)]


@pytest.mark.parametrize(
    ("call", "found"), [("jax.numpy.dot", []), ("tensorflow.Checkpoint.save", ["outlier_step"])]
)
def test_a_step_that_also_validates_is_no_stall_and_one_that_saves_is(tmp_path, call, found):
    job, python = Job(steps=5), "load (train.py:7)"
    job.python(2, 7, "", call, part="compute", traits=("eager",), steps=2)
    run, stalled = {"stalls": (Stall(50, 1030, python),)}, (Stalled(python, 2, 2.0),)
    assert [each.kind for each in job.findings(tmp_path, run=run, stalled=stalled)] == found


@pytest.mark.parametrize(("epochs", "batches"), [(20, 5), (10, 10), (1, 25)])
def test_a_call_is_not_told_to_run_more_batches_than_an_epoch_has(tmp_path, epochs, batches):
    trace = steps(20, SMALL)
    setup, run = Setup(steps_per_execution=1), {"epoch_count": epochs}
    (found,) = Job(steps=1).findings(tmp_path, trace, {"setup": setup}, run=run)
    assert found.fix == f"model.compile(..., steps_per_execution={batches})"


@pytest.mark.parametrize(("traits", "fix_line"), [((), 15), (("written",), None)])
def test_a_fix_of_the_optimizer_is_at_the_line_that_makes_it_or_at_none(tmp_path, traits, fix_line):
    job = Job(steps=5)
    job.add(2, "compute", [FIT, Location("<module>", "train.py", 11)], "Mul", owner="table")
    made = Location("<module>", "train.py", 15)
    job.add(3, "compute", [FIT, made], "Mul", owner="optimizer", traits=traits)
    table = Weight("table/rows", "table", (9000, 64), "Adam", ("optimizer",), ("adam/Mul",))
    trace = steps(50, {"adam/Mul:Mul": 49})
    (found,) = job.findings(tmp_path, trace, {"graph": Graph(weights=(table,))})
    assert (found.line, found.fix, found.fix_line) == (11, "keras.optimizers.SGD()", fix_line)


@pytest.mark.parametrize(("call", "found"), [("iterate", 0), ("tensorflow.__next__", 1)])
def test_nor_is_that_wait_at_the_end_of_iterate(tmp_path, call, found):
    job, code = Job(steps=3, outside=4), "for batch in profiler.iterate(data):"
    line = Location("<module>", "train.py", 18, code, loop=18, loop_code=code)
    job.add(4, "input", [line], call, during="outside", loop=None, steps=1)
    assert len(job.findings(tmp_path)) == found


@pytest.mark.parametrize(
    ("part", "found"), [("waiting", []), ("compile", []), ("compute", ["slow_validation"])]
)
def test_neither_that_wait_nor_compiling_makes_validation_slow(tmp_path, part, found):
    job = Job(steps=3, validation=5)
    fit = Location("<module>", "train.py", 20)
    job.add(4, part, [fit], during="validation", loop=None, steps=0)
    findings = job.findings(tmp_path, validation=Validation(4, 400))
    assert [each.kind for each in findings if each.kind != "slow_startup"] == found
