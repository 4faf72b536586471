"""Hooks tell the engine of their loop. It times the steps, logs them, and tells the windows."""

import math
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from profcb.errors import is_lack_of_memory
from profcb.recording.account import events
from profcb.recording.account.events import TimedStep
from profcb.recording.engine import lifecycle
from profcb.recording.engine.agenda import Requests
from profcb.recording.engine.captures import Captures
from profcb.recording.engine.event_log import EventLog
from profcb.recording.engine.fetches import Fetches
from profcb.recording.engine.loop import Config, Loop
from profcb.recording.engine.run import Admission, Run
from profcb.recording.engine.schedules import OnRequest
from profcb.recording.engine.series import SCALAR_SECONDS, Series
from profcb.recording.engine.timer import StepTimer
from profcb.recording.engine.windows import Windows
from profcb.recording.frameworks import current, out_of_memory
from profcb.recording.frameworks.untraced import UNTRACED
from profcb.recording.process import clock
from profcb.recording.process.messages import FAILED, Warnings
from profcb.store.requests import Inbox
from profcb.store.vocabulary import FETCH, RunPart

ROUTINE_STEPS = 64
_QUICKEST_COMPILE_SECONDS, _BEFORE_STEP_SECONDS = 0.01, 0.1


class Engine:
    """Its methods may come in any order, and none raises for a failure of profiling."""

    def __init__(self, config: Config) -> None:
        self.config, self.warnings = config, Warnings()
        self.requests: Requests = deque(maxlen=16)
        self.loop: Loop | None = None  # None outside one
        self.loop_number = -1  # in the log
        self.needs_warm_up = config.warmup
        self.batch_size: int | None = None
        self.before_step: Callable[[Engine], None] | None = None  # several times a second at least
        self._inbox: Inbox | None = None
        self._latest_site: events.CallSite | None = None
        self._epoch: tuple[int | None, int | None] = None, None  # and its first step's number
        self.disown()
        self._enabled = config.schedule is not None

    def disown(self) -> None:
        """In a forked child, the recording, the locks and the threads are the parent's."""
        self._enabled = False
        self.captures = Captures(self.config, self.warnings)
        self.series = Series(self.config, self.captures, self.warnings)
        self.timer = StepTimer(UNTRACED, self.warnings)
        self._leave_run()

    def _leave_run(self) -> None:
        self.run: Run | None = None
        self.windows: Windows | None = None
        self.log = EventLog(self.warnings)  # which nobody reads
        self.input = Fetches(self.log, -1, self.timer, watched=False)
        self._outer_part: str = RunPart.OUTSIDE
        self._failure: Callable[[], BaseException | None] | None = None
        self._is_out_of_memory = self._uncounted_traced = False
        # A step this quick, followed by a number below this, is routine: its time is only noted.
        self._routine_seconds, self._routine_before, self._scalars_at = 0.0, math.inf, math.inf
        self._routine_until = math.inf

    @property
    def was_asked_for(self) -> bool:
        """Whether it is at work, as a profiler that the user put in their code."""
        return bool(self.windows and not self.windows.admission.guest)

    @property
    def is_listening(self) -> bool:
        return self.loop is not None and self._inbox is not None

    def request(self, steps: int, first: int | None = None) -> None:
        if self._enabled:
            self.requests.append((steps, first))  # atomic, so safe in a signal handler

    def begin(self, loop: Loop) -> None:
        self.end(failed=True)  # a loop that crashed never said that it was over
        if loop.counts_as_call and loop.site == self._latest_site:
            loop = replace(loop, likely_steps=self.timer.finished)
        framework, admission, self._latest_site = (
            loop.workload.framework,
            Admission(None),
            loop.site,
        )
        self.captures.slow_dataset = lambda: None  # that was another loop's
        self.loop, self.timer = loop, StepTimer(framework, self.warnings, waits=self._enabled)
        self.batch_size, self._epoch = None, (None, None)
        with self.warnings.instead_of_raising(*FAILED):
            if self._enabled and (run := (admission := self.series.begin(loop)).run):
                self.run, self.log = run, run.log
                self._failure = framework.queue.watch_failures() if framework.queue else None
        self.loop_number = self.log.begin_loop(loop, self.timer, watched=not admission.guest)
        self.input = Fetches(self.log, self.loop_number, self.timer, watched=bool(self.run))
        self._outer_part = self.log.enter(loop.idle_part)
        self.count_examples(self.config.batch_size or loop.workload.batch_size)
        if not self._enabled:
            return
        self._scalars_at = clock.now() + SCALAR_SECONDS
        self.windows = Windows(self, self.loop, admission)
        with self.warnings.instead_of_raising(*FAILED):
            current.serve(framework)
            lifecycle.began(self)
            if isinstance(self.config.schedule, OnRequest) and framework.profiler:
                self._inbox = self._inbox or Inbox(self.config.log_dir)
                self._inbox.open(self.request, self.step_after)
        self.windows.begin()

    def plan(self, **facts: Any) -> None:
        """Add what the hooks have learnt of the loop since it began."""
        if self.loop:
            self.loop = replace(self.loop, **facts)
            if self.windows:
                self.windows.loop = self.loop

    def describe(self, **facts: Any) -> None:
        """The same for its workload."""
        if self.loop:
            self.plan(workload=replace(self.loop.workload, **facts))
        if self.windows and (opened := self.windows.open):
            opened.workload = replace(opened.workload, **facts)

    def count_examples(self, batch_size: int | None) -> None:
        if batch_size and not self.batch_size:
            self.batch_size = batch_size
            self.describe(batch_size=batch_size)
            self.log.emit(events.BatchSizeKnown(self.loop_number, batch_size))

    def begin_epoch(self, epoch: int, first_number: int | None = None) -> None:
        self._epoch = epoch, first_number
        self.log.emit(events.EpochBegan(self.loop_number, epoch, clock.now()))

    def step(self, number: int, batches: int = 1) -> None:
        """A step begins, and the one before it ends."""
        now, timer = clock.now(), self.timer
        # A real step empties the CPU's caches, so every line here costs ten times what it seems to.
        if (
            timer.began_at is not None
            and (seconds := now - timer.began_at) < self._routine_seconds
            and number < self._routine_before
            and batches == 1
            and now < self._routine_until
            and not self.requests
            and len(timer.routine) < ROUTINE_STEPS
        ):
            timer.routine.append(seconds)
            timer.number, timer.began_at = number, now
            return
        if timer.began_at is None:
            timer.has_traced()  # what was traced between steps is no part of this one
        self._finish_step(now)
        if self.before_step and self.run:
            with self.warnings.instead_of_raising(*FAILED):
                self.before_step(self)
        if self.windows and not self.input.is_timing_steps():
            self.windows.begin_step(number, batches)
            if batches == 1 and (dataset := self.captures.slow_dataset()) is not None:
                self.input.draw_ahead(self.windows, number, dataset)
        if now >= self._scalars_at:
            self._write_scalars()
        if self._epoch[1] is None:
            self._epoch = self._epoch[0], number
        timer.number, timer.batches = number, batches
        self._expect_routine()
        self._routine_until = now + _BEFORE_STEP_SECONDS if self.before_step else self._scalars_at
        self.log.enter(self.loop.step_part if self.loop else RunPart.STEPS)
        timer.began_at = clock.now()

    def mark_fetch(self) -> Any:
        """Inside a window, a marker for the wait for a batch, begun."""
        return (opened := self.windows and self.windows.open) and opened.profiler.marker(FETCH)

    def begin_uncounted(self) -> float:
        """A batch that is no step begins. Returns the time."""
        self.timer.has_traced()
        self._uncounted_traced = False
        return clock.now()

    def end_uncounted(self, began_at: float) -> float | None:
        """If it traced, the next batch must be timed too, from the time that is returned."""
        now, follows_tracing = clock.now(), self._uncounted_traced
        self._uncounted_traced = self.timer.has_traced()
        if self._uncounted_traced:
            self.log.claim(events.Compiled(began_at, now))
            return now
        if follows_tracing:
            self.log.claim(events.RanCompiled(began_at, now))
        return None

    def end_step(self, part: str | None = None, ended_at: float | None = None) -> None:
        """The step ended then, or with its body, and none follows at once. `part` does."""
        timer, now = self.timer, clock.now()
        running, timer.waited = timer.began_at is not None, 0.0
        if running and timer.idle:
            ended_at = timer.body_ended_at
        self._finish_step(ended_at or now, last=True, ended_earlier=ended_at is not None)
        left_at = min((ended_at or now) + timer.waited, clock.now()) if running else None
        if timer.queued and timer.queued.held:
            self.wait_for_device()
        if self.loop and (running or part):
            self.log.enter(part or self.loop.idle_part, left_at)

    def drop_step(self, part: str | None = None) -> None:
        """What began as a step found no batch."""
        began_at, self.timer.began_at = self.timer.began_at, None
        if self.loop and began_at is not None:
            self.log.enter(part or self.loop.idle_part, began_at)
        if windows := self.windows:
            with windows.guard():
                if windows.open:
                    windows.open.drop_step()

    def between(self, phase: str, part: str) -> None:
        """Validation or an epoch's end begins, and counts as this part of the run."""
        self.end_step(part)
        self.timer.interlude(phase)
        if self.windows:
            self.windows.between(phase)

    def pause(self) -> None:
        self.end_step()
        self.timer.opens_epoch = True
        if self.windows:
            self.windows.pause()

    def resume(self) -> None:
        if self.windows:
            self.windows.agenda.paused = False

    def wait_for_device(self) -> None:
        """The wait is the time of the steps that have been launched."""
        if (steps := self.timer.settle()) and self.loop:
            now = clock.now()
            self.log.claim(events.Spent(self.loop.step_part, now - self.timer.waited, now))
            self._timed(steps, None)

    def end(self, *, failed: bool = False, error: BaseException | None = None) -> None:
        """The error of a loop that failed is by default the one that is being handled."""
        if (loop := self.loop) is None:
            return
        if not failed or self.timer.idle:
            self.end_step()
        self._finish_routine()
        self.input.finish_timing()
        self.timer.began_at, windows = None, self.windows
        if not failed and windows and windows.open:  # a block's work may still be queued
            self.wait_for_device()
        self._look_for_lack_of_memory((error or sys.exc_info()[1]) if failed else None)
        failed = failed or self._is_out_of_memory
        if windows:
            windows.end(failed=failed)
            self._write_scalars()
            if self._inbox:
                self._inbox.close()
            self.log.enter(self._outer_part)
            self.log.end_loop(self.loop_number)
        self.loop = None
        self._leave_run()
        if windows:
            with self.warnings.instead_of_raising(*FAILED):
                self.series.end(loop, failed=failed)
            lifecycle.release(windows)

    def end_at_exit(self, *, crashed: bool) -> None:
        """Any loop but an unscoped one would have said so, had it ended well."""
        failed = crashed or not (self.loop and self.loop.unscoped)
        self.end(failed=failed, error=getattr(sys, "last_value", None) if crashed else None)
        self.print_summary()

    def print_summary(self) -> None:
        """No further call is to be expected soon."""
        with self.warnings.instead_of_raising(*FAILED):
            self.series.print_summary()

    def _expect_routine(self) -> None:
        timer, windows = self.timer, self.windows
        seconds = 0.0
        if not timer.needs_every_step and timer.usual is not None:
            seconds = timer.usual + _QUICKEST_COMPILE_SECONDS
        if windows:
            planner = windows.agenda.planner
            seconds = 0.0 if windows.need_every_step else min(seconds, planner.routine_seconds())
            self._routine_before = planner.upcoming.first if planner.upcoming else math.inf
        self._routine_seconds = seconds

    def _finish_routine(self) -> None:
        if self.timer.routine:
            self.log.emit(events.RoutineSteps(self.loop_number, times := self.timer.take_routine()))
            if self.windows:
                self.windows.agenda.planner.observe_routine(times)

    def _finish_step(self, at: float, *, last: bool = False, ended_earlier: bool = False) -> None:
        self._finish_routine()
        timer, windows = self.timer, self.windows
        if (began_at := timer.began_at) is None:
            return
        step, usual = timer.finish(max(at - began_at, 0.0)), timer.usual
        self.input.count(step)
        self.log.emit(events.StepLaunched(self.loop_number, step, began_at, usual))
        # Inside a window the trace times each step, so the device is waited for at its end alone.
        opened = windows.open if windows else None
        if opened:
            opened.shrink_if_costly(step, usual)
        wait = last or (step.following > opened.window.last if opened else None)
        settled = timer.count(step, at, wait=wait)
        if windows and opened:
            with windows.guard():
                opened.close_step(step, self._place_of(step.number), ended_earlier=ended_earlier)
        if settled:
            self._timed(settled, usual)

    def _timed(self, steps: list[TimedStep], usual: float | None) -> None:
        queued = self.timer.queued
        queues, hides_waits = queued is not None, bool(queued and queued.hides_waits)
        self.log.emit(events.StepsTimed(self.loop_number, steps, usual, queues, hides_waits))
        if self.windows:
            self.windows.agenda.observe(steps)
        if self.windows and (opened := self.windows.open):
            opened.correct(steps)
        if steps[-1].warming:
            self._look_for_lack_of_memory(None)

    def _place_of(self, number: int) -> dict[str, int]:
        """A step's epoch and its batch in that, from 1, as far as they are known."""
        epoch, first = self._epoch
        batch = 1 if first is None else number - first + 1
        if not self.run or not self.loop:
            return {}
        if epoch is not None:
            return {"epoch": epoch, "batch": batch}
        return {"batch": batch} if self.loop.idle_part == RunPart.CALL_SETUP else {}

    def _look_for_lack_of_memory(self, raised: BaseException | None) -> None:
        """By this error, or by one that waits in a step's results."""
        run, loop = self.run, self.loop
        if not run or not loop or self._is_out_of_memory:
            return
        if self.log.part == RunPart.VALIDATION != loop.step_part:  # which is not the step's doing
            return
        with self.warnings.instead_of_raising(*FAILED):
            error = raised or (self._failure() if self._failure else None)
            if error and is_lack_of_memory(error):
                self._is_out_of_memory = True
                found = out_of_memory.explain(loop.workload, self.timer.number, error)
                run.ran_out_of_memory(found)

    def _write_scalars(self) -> None:
        self._scalars_at = clock.now() + SCALAR_SECONDS
        with self.warnings.instead_of_raising(*FAILED), self.log.within(RunPart.PROFILING):
            if self.loop and self.loop.cluster.is_chief:
                reading, parts = self.timer.read(self.batch_size), self.log.parts()
                self.series.write_scalars(self.timer.number, reading, parts if self.run else {})

    def step_after(self, seconds: float) -> int | None:
        """The step that all workers will not yet have reached by then; None for one process."""
        if not self.loop or not self.loop.cluster.members:
            return None
        timer = self.timer
        return timer.number + 2 * timer.batches + math.ceil(seconds / (timer.usual or 1))
