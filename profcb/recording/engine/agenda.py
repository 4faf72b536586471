"""The windows of one run: those that its schedule plans, and those that someone asks for."""

from collections import deque
from collections.abc import Callable
from typing import TypeAlias

from profcb.recording.account.events import TimedStep
from profcb.recording.engine.loop import Loop
from profcb.recording.engine.planners import Fate, Planner, Trigger, Window, planner_for
from profcb.recording.engine.schedules import Auto, Every, Schedule, StepRange
from profcb.recording.process.messages import Warnings, warn

Requests: TypeAlias = deque[tuple[int, int | None]]  # how many steps, and from which


class Agenda:
    def __init__(
        self,
        schedule: Schedule | None,
        requests: Requests,
        wants_window: Callable[[], bool],
        warnings: Warnings,
    ) -> None:
        self._wants_window = wants_window
        self._schedule, self._requests, self._warnings = schedule, requests, warnings
        self.planner = Planner()
        self.requested: Window | None = None
        self.paused = False
        self.windows_reached = 0
        self._first_number: int | None = None

    def is_near(self, following: int) -> bool:
        """Whether `due` has anything to say before this step."""
        windows = self.planner.upcoming, self.requested
        is_first = self._first_number is None
        return is_first or any(window and window.first < following for window in windows)

    def due(self, loop: Loop, number: int, batches: int) -> Window | None:
        """The window to open as this step begins."""
        if self._first_number is None:
            self._first_number, lockstep = number, bool(loop.cluster.members)
            last = loop.last_step
            if last is None and loop.likely_steps and not lockstep:
                last = number + loop.likely_steps - 1
            self.planner = planner_for(
                self._schedule, first=number, stride=batches, last=last, lockstep=lockstep
            )
        if self.paused:
            return None
        if self.planner.upcoming and number > self.planner.upcoming.last:
            self.planner.pass_over(number)
        if self.requested and number > self.requested.last:
            self.requested = None
        if self.requested is None and self._requests:
            steps, first = self._requests.popleft()
            first = max(first or number, number)
            self.requested = Window(first, first + steps - 1, Trigger.REQUESTED)
        waiting = (w for w in (self.requested, self.planner.upcoming) if w and not w.is_taken)
        window = next((window for window in waiting if window.meets(number, batches)), None)
        if window and window.trigger is Trigger.PLANNED and not self._wants_window():
            self.planner, self.windows_reached = Planner(), self.windows_reached + 1
            return None
        return window

    def observe(self, steps: list[TimedStep]) -> None:
        planner, planned = self.planner, self.planner.upcoming
        for step in steps:
            if planner.observing and not step.disturbed and (step.traced or not step.warming):
                planner.observe(step)
        if len(steps) > 1 and planner.upcoming is not planned:
            planner.delay_to(steps[-1].following)

    def refused(self, window: Window, number: int) -> None:
        """Another profiler was running."""
        if window.trigger is Trigger.PLANNED and not self.planner.postpone(number):
            self.planner.judge([])

    def judge(self, window: Window, steps: list[TimedStep], *, cut: bool, displaced: bool) -> Fate:
        """`cut`: a step is unfinished. `displaced`: another profiler is taking over."""
        if window.trigger is Trigger.BLOCK:
            return Fate.KEEP
        if window.trigger is Trigger.VALIDATION:
            return Fate.KEEP if steps else Fate.DISCARD
        planned, fate = window.trigger is Trigger.PLANNED, Fate.KEEP
        if planned and displaced and self.planner.postpone(window.first + len(steps)):
            fate = Fate.HOLD
        elif planned and steps:
            fate = self.planner.judge(steps)
        if self.planner.warning:
            self._warnings.once("plan", self.planner.warning)
        if cut and not displaced:  # by a crash, a signal or a limit
            return Fate.KEEP
        if not steps and not displaced:
            self.windows_reached -= 1
        return fate if steps else Fate.DISCARD

    def warn_if_missed(self, loop: Loop, finished: int) -> None:
        schedule = self._schedule
        schedule = schedule.window_from(0) if isinstance(schedule, Every) else schedule
        if self.windows_reached or not isinstance(schedule, (StepRange, Auto)):
            return
        window = "the 'auto' window" if isinstance(schedule, Auto) else f"the window at {schedule}"
        ran = f"{loop.name} ran {finished} {'step' if finished == 1 else 'steps'}"
        if finished and self._first_number not in (None, 1):
            ran += f", from step {self._first_number}"
        warn(f"{window} was never reached: {ran}. Nothing was captured.")
