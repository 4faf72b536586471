"""The account of events that are written out here, against sums on paper."""

import json

import pytest

import profcb
from profcb.recording.account import events
from profcb.recording.account.account import Account
from profcb.recording.account.events import CallSite, Entered, HookRan, Line, TimedStep
from profcb.recording.account.totals import StepLines
from profcb.store import run_records
from profcb.store.run_record import HookDetails, Stalled, stalled_turns_s

FIT = CallSite("fit", "train.py", 9)
SAVE = Line("save", "train.py", 3)


class Run:
    """Writes the events of one loop, which begins at 1 s."""

    def __init__(self):
        self.account, self.now, self.number, self.usual = Account(0.0), 1.0, 1, None
        self.add(events.HookAdded("Saver", "on_epoch_end", HookDetails()))
        self.add(events.LoopBegan(0, self.now, FIT, "steps", "call_setup"))
        self.enter("call_setup")

    def add(self, event):
        self.account.add([event])

    def enter(self, part, lasting=0.0):
        self.add(Entered(part, self.now))
        self.now += lasting

    def hook(self, seconds):
        self.add(HookRan(0, self.now, self.now + seconds))
        self.now += seconds

    def step(self, own, *, fetch=0.0, hook=0.0, traced=False, opens_epoch=False, behind=False):
        self.enter("steps")
        began = self.now
        if fetch:
            self.add(events.Fetched(0, began, began + fetch))
        self.now += fetch + own
        if hook:
            self.hook(hook)
        step = TimedStep(self.number, 1, self.now - began, traced, opens_epoch, False, traced)
        self.add(events.StepLaunched(0, step, began, self.usual))
        self.add(events.StepsTimed(0, [step._replace(behind=behind)], self.usual))
        self.number += 1

    def end(self):
        self.add(events.LoopEnded(0, self.now))
        return self.account.record("fit", self.now, finished=True)


def parts(record):
    return {
        part: round(seconds, 9) for part, seconds in record.run.parts_s.items() if seconds > 1e-9
    }


def test_a_hook_owns_its_time_in_whichever_part_it_runs():
    run = Run()
    run.hook(0.5)
    run.step(2, hook=0.25)
    run.enter("epoch_turns", 1)
    run.hook(0.001)
    record = run.end()
    assert parts(record) == {"outside": 1, "callbacks": 0.751, "steps": 2, "epoch_turns": 1}
    assert (record.run.callbacks[0].count, record.hooks[0].longest_s, record.startup_s) == (
        3,
        0.5,
        1,
    )


def test_a_part_may_prove_to_have_begun_before_later_hooks():
    run = Run()
    run.enter("steps", 2)
    ended_at = run.now
    run.now += 3
    run.hook(4)
    run.add(Entered("epoch_turns", ended_at))
    assert parts(run.end()) == {"outside": 1, "steps": 2, "epoch_turns": 3, "callbacks": 4}


def test_no_part_begins_before_the_one_that_it_follows():
    run = Run()
    run.enter("steps", 2)
    run.add(Entered("validation", 0.5))
    assert parts(run.end()) == {"outside": 1, "validation": 2}


def test_compiling_is_what_a_traced_step_takes_beyond_a_usual_one():
    run = Run()
    run.step(5, fetch=0.3, hook=0.2, traced=True)  # before any usual step is known
    run.step(0.1)
    run.step(2, traced=True)
    run.step(0.1)
    record = run.end()
    assert parts(record) == {"outside": 1, "compile": 6.8, "steps": 0.7, "callbacks": 0.2}
    details = record.calls[0]
    assert (details.compile_s, details.steps_s) == pytest.approx((6.8, 0.7))
    assert (details.compilations, details.compiling_calls, details.steps) == (2, 1, 4)


def test_a_loop_that_traces_in_every_step_is_all_compiling():
    run = Run()
    for _ in range(3):
        run.step(1, fetch=0.5, traced=True)
    assert parts(run.end()) == {"outside": 1, "compile": 3, "steps": 1.5}


def test_a_batch_of_validation_that_traces_keeps_its_wait_and_its_hooks_apart():
    run = Run()
    run.add(events.ValidationBegan(None, 4))
    run.enter("validation")
    began = run.now
    run.add(events.Fetched(0, began, began + 0.5))
    run.now += 2.5
    run.hook(0.25)
    run.add(events.Compiled(began, run.now))
    record = run.end()
    assert parts(record) == {"outside": 1, "compile": 2, "validation": 0.5, "callbacks": 0.25}
    assert (record.validation.input_wait_s, record.loop.input_wait_s) == (0.5, None)


@pytest.mark.parametrize(("next_batch", "compiling"), [(0.5, 1.5), (3, 0)])
def test_a_batch_of_validation_compiles_for_what_it_takes_beyond_the_next(next_batch, compiling):
    run = Run()
    run.enter("validation")
    run.add(events.Compiled(1, 3))
    run.add(events.RanCompiled(3, 3 + next_batch))
    run.now = 3 + next_batch
    found = run.end().run.parts_s
    assert (found["compile"], found["validation"]) == (compiling, 2 + next_batch - compiling)


def test_a_fetch_is_no_wait_while_the_device_has_work():
    run = Run()
    run.step(0.1, fetch=0.25)
    run.step(0.1, fetch=4, behind=True)
    run.step(0.1, fetch=0.5)
    assert run.end().run.input_wait_s == pytest.approx(0.75)


@pytest.mark.parametrize(("in_a_row", "stalls"), [(1, 1), (2, 2), (3, 0), (7, 0)])
def test_slow_steps_are_stalls_unless_they_last(in_a_row, stalls):
    run = Run()
    run.usual = 0.1
    for seconds in [0.1, 0.19, *[0.6] * in_a_row, 0.1]:
        run.add(events.LineSampled(SAVE, run.now, seconds, step=run.number))
        run.step(seconds)
    record = run.end()
    expected = Stalled("save (train.py:3)", stalls, pytest.approx(0.5 * stalls))
    assert (len(record.run.stalls), record.stalled) == (stalls, (expected,) if stalls else ())


def test_a_line_that_runs_after_a_loops_last_step_is_not_blamed_for_it():
    lines = StepLines()
    lines.add(events.LineSampled(Line("update", "train.py", 5), 1.5, 0.5, step=1))
    lines.add(events.LineSampled(SAVE, 5, 3, step=1))
    assert lines.of_step(1) == "save (train.py:3)"
    lines.end_step(2)
    assert lines.of_step(1) == "update (train.py:5)"


def epochs_with_stalled_turns(count):
    """Every fifth turn stalls for 0.5 s. Otherwise turns cost a hundredth of the steps."""
    run = Run()
    for epoch in range(count):
        run.add(events.EpochBegan(0, epoch + 1, run.now))
        run.step(0.1, opens_epoch=True)
        run.enter("epoch_turns", 0.501 if epoch % 5 == 2 else 0.001)
    return run.end()


@pytest.mark.parametrize("count", [250, 1000, 5000])
def test_the_same_stalls_read_the_same_in_a_run_of_any_length(logs, count):
    record = epochs_with_stalled_turns(count)
    assert stalled_turns_s(record) == pytest.approx(0.1 * count) and len(record.run.epochs) <= 257
    logs.mkdir()
    run_records.write(str(logs), run_records.new_name(), record)
    assert profcb.analyze(logs).findings == ()

    (path,) = logs.rglob("*.run.json")  # as an earlier release stored it, with only some epochs
    path.write_text(json.dumps(json.loads(path.read_text()) | {"stalled_turns_s": None}))
    assert stalled_turns_s(run_records.read(str(path))) == pytest.approx(0.1 * count, rel=0.03)
    assert profcb.analyze(logs).findings == ()


def test_the_trend_keeps_every_second_of_any_number_of_steps():
    run, times = Run(), [0.001 * (1 + n % 7) for n in range(10_000)]
    for first in range(0, len(times), 64):
        run.add(events.RoutineSteps(0, times[first : first + 64]))
    steps = run.end().run.ordinary_steps
    assert (steps.count, steps.mean_ms) == (10_000, pytest.approx(sum(times) / 10))
    assert steps.median_ms == pytest.approx(4, rel=0.0025) and len(steps.stretches_ms) < 64


def test_lines_beyond_the_most_share_one_row():
    account = Account(0.0)
    account.add(events.Called(CallSite("step", "train.py", line), 1.0) for line in range(500))
    calls = account.record("train.py", 500.0, finished=True).run.calls
    assert (len(calls), calls[0].count, sum(call.total_s for call in calls)) == (201, 300, 500)
