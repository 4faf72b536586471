"""Each schedule as it unfolds in one run: pure logic over step numbers and step times."""

import enum
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mean, median

from profcb.recording.account.events import TimedStep
from profcb.recording.account.history import Pace, Tolerance
from profcb.recording.engine.schedules import Auto, Every, Schedule, StepRange, WhenSlow


class Trigger(enum.Enum):
    PLANNED = enum.auto()
    REQUESTED = enum.auto()
    BLOCK = enum.auto()
    VALIDATION = enum.auto()  # it is slow. Only two facts of the trace are kept


@dataclass(eq=False)
class Window:
    first: int
    last: int
    trigger: Trigger = Trigger.PLANNED
    is_taken: bool = False  # it is open, recorded or refused, and is not to be opened again
    may_shrink: bool = False  # where its steps make too many events
    has_shrunk: bool = False

    def meets(self, number: int, batches: int) -> bool:
        """Whether any batch of this execution lies in it."""
        return self.first < number + batches and number <= self.last

    def __str__(self) -> str:
        steps = StepRange(self.first, self.last)
        return "the block" if self.trigger is Trigger.BLOCK else f"the window at {steps}"


class Fate(enum.Enum):
    KEEP = enum.auto()
    DISCARD = enum.auto()
    HOLD = enum.auto()  # keep it unless a later window is kept


class Planner:
    """Plans one window, or none. Subclasses put the window to record next in `upcoming`."""

    observing = False  # whether `observe` wants the steps outside windows
    replaces = False  # whether the upcoming window is more like the run than those before
    baseline_seconds: float | None = None
    warning: str | None = None

    def __init__(self, upcoming: Window | None = None) -> None:
        self.upcoming = upcoming

    def observe(self, step: TimedStep) -> None:
        pass

    def routine_seconds(self) -> float:
        """A step quicker than this changes nothing at once, so `observe_routine` can come late."""
        return 0.0 if self.observing else math.inf

    def observe_routine(self, times: Sequence[float]) -> None:
        pass

    def pass_over(self, number: int) -> None:
        """The upcoming window ended before this step."""
        self.upcoming = None

    def judge(self, steps: Sequence[TimedStep]) -> Fate:
        """The upcoming window was recorded, wholly or in part; without steps, it could not be."""
        return Fate.KEEP

    def postpone(self, number: int) -> bool:
        """Another profiler took the upcoming window at this step. Returns whether one follows."""
        return False

    def delay_to(self, number: int) -> None:
        """A window was chosen on news that came late, and must not begin in the past."""
        if (window := self.upcoming) and window.first < number:
            self.upcoming = replace(window, first=number, last=number + window.last - window.first)


class EveryPlanner(Planner):
    def __init__(self, schedule: Every, first: int) -> None:
        self._schedule = schedule
        self.pass_over(first)

    def pass_over(self, number: int) -> None:
        steps = self._schedule.window_from(number)
        self.upcoming = Window(steps.first, steps.last) if steps else None


class AutoPlanner(Planner):
    """Takes an early window in case the run is short, and a later one if that was unsettled.

    It takes one more if most of the run then goes at another speed, as when a buffer has drained.
    """

    LENGTH, STEADY_STEPS, MOST_STEPS, MOST_SECONDS, MOST_TRIES = 6, 5, 50, 60.0, 8
    ALIKE, LEAST_UNLIKE_SECONDS = Tolerance(1.5, 0.003), 0.5

    def __init__(self, first: int, stride: int, last: int | None, lockstep: bool) -> None:
        self._stride, self._last, self._lockstep = stride, last, lockstep
        wait = self.LENGTH
        if last is not None:
            total = math.ceil((last - first + 1) / stride)
            wait = min(max(wait, min(total // 4, 20)), max(total - self.LENGTH, int(total > 1)))
        self._open_at(first + wait * stride)
        # Workers cannot agree on when steps have settled without talking, so they do not ask.
        self.observing = not lockstep
        self._holding, self._postponed = False, 0
        self._pace: Pace | None = None  # of the window that is kept, and of the steps before it
        self._like_seconds = self._unlike_seconds = 0.0
        self._recent: deque[float] = deque(maxlen=self.STEADY_STEPS)
        self._waited_steps, self._waited_seconds = 0, 0.0

    def _open_at(self, number: int) -> None:
        last = number + self.LENGTH * self._stride - 1
        self.upcoming = Window(number, last, may_shrink=not self._lockstep)

    def _executions_left(self, number: int) -> float:
        return math.inf if self._last is None else (self._last - number + 1) / self._stride

    def routine_seconds(self) -> float:
        pace = self._pace if self.observing else None
        return pace.routine_seconds if pace else super().routine_seconds()

    def observe_routine(self, times: Sequence[float]) -> None:
        if self._pace:
            self._compare(self._pace, median(times), len(times))

    def _compare(self, pace: Pace, seconds: float, steps: int) -> None:
        if pace.add(seconds):
            self._like_seconds += seconds * steps
        else:  # a stall counts for no more than a few steps
            self._unlike_seconds += min(seconds, 10 * pace.most) * steps

    def observe(self, step: TimedStep) -> None:
        if pace := self._pace:
            if not step.opens_epoch and not step.traced:
                self._compare(pace, step.seconds, step.batches)
            mostly = self._unlike_seconds > max(self._like_seconds, self.LEAST_UNLIKE_SECONDS)
            has_room = self._executions_left(step.following) >= self.LENGTH / 2
            if pace.has_changed and mostly and has_room:
                self._pace, self.observing, self.replaces = None, False, True
                self._open_at(step.following)
            return
        if step.traced:
            self._recent.clear()
        elif not step.opens_epoch:
            self._recent.append(step.seconds)
        self._waited_steps += 1
        self._waited_seconds += step.total_seconds
        if self.upcoming is None and (
            self._steady(self._recent)
            or self._waited_steps >= self.MOST_STEPS
            or self._waited_seconds >= self.MOST_SECONDS
            or self._executions_left(step.following) <= self.LENGTH
        ):
            self._open_at(step.following)

    def judge(self, steps: Sequence[TimedStep]) -> Fate:
        if not self.observing or self._pace:
            return Fate.KEEP
        is_costly = bool(self.upcoming and self.upcoming.has_shrunk)  # too much so to take another
        unsettled = steps and not self._holding and not (is_costly or self._settled(steps))
        if unsettled and self._executions_left(steps[-1].following) >= 2:
            self._holding, self.upcoming = True, None
            self._recent.clear()
            self._waited_steps, self._waited_seconds = 0, 0.0
            return Fate.HOLD
        self.observing = is_costly or len(steps) >= self.STEADY_STEPS
        if self.observing:
            times = [step.seconds for step in steps]
            speeds = median(times), median(self._recent or times)
            self._pace, self._like_seconds = Pace(self.STEADY_STEPS), sum(self._recent) + sum(times)
            self._pace.least = self.ALIKE.below(min(speeds))
            self._pace.most = self.ALIKE.above(max(speeds))
        return Fate.DISCARD if self._holding and len(steps) < 2 else Fate.KEEP

    def postpone(self, number: int) -> bool:
        self._postponed += 1
        if again := self.observing and self._postponed <= self.MOST_TRIES:
            self._open_at(number + 2**self._postponed * self.LENGTH * self._stride)
        return again

    def _settled(self, steps: Sequence[TimedStep]) -> bool:
        times = [step.seconds for step in steps]
        if any(step.traced for step in steps):
            return False
        if self._steady(self._recent):
            return times[-1] >= 0.7 * median(self._recent) - 0.0005
        return self._steady(times)

    def _steady(self, times: Sequence[float]) -> bool:
        if len(times) < self.STEADY_STEPS:
            return False
        times, slack = list(times), 0.0005  # jitter that even the fastest step has
        usual = median(times)
        close = all(abs(time - usual) <= 0.25 * usual + slack for time in times)
        return close and mean(times[:2]) <= 1.1 * mean(times[-2:]) + slack


class SlowPlanner(Planner):
    LEARNING_STEPS, BUDGET_WINDOWS, REST_STEPS, LEAST_EXCESS_SECONDS = 20, 20, 2000, 0.005

    def __init__(self, schedule: WhenSlow) -> None:
        self._schedule, self.upcoming, self.observing = schedule, None, True
        self._healthy: deque[float] = deque(maxlen=100)
        self._learnt = self._kept = self._windows = self._rest_until = 0
        self._pace, self._profiled_usual = Pace(), math.inf
        self._hunt_at: int | None = None
        self._lasting = False

    def observe(self, step: TimedStep) -> None:
        if step.opens_epoch:  # it waits for the pipeline to fill
            return
        if self._pace.add(step.seconds):
            self._learn(step.seconds)
        elif self._hunt_at is None and (step.number >= self._rest_until or self._pace.has_changed):
            # Two more unprofiled steps tell a lasting slowdown from a stall.
            self._hunt_at = step.following + 2 * step.batches
        if self._hunt_at is not None and step.following >= self._hunt_at:
            self._lasting, self._windows, self._hunt_at = self._pace.has_changed, 0, None
            self._profiled_usual = math.inf
            self._open_after(step)

    def routine_seconds(self) -> float:
        calm = self.observing and self._hunt_at is None and self._pace.most < math.inf
        return self._pace.routine_seconds if calm else super().routine_seconds()

    def observe_routine(self, times: Sequence[float]) -> None:
        if self.observing:
            self._learn(*times)

    def _learn(self, *times: float) -> None:
        self._healthy += times
        self._learnt += len(times)
        if self._learnt >= self.LEARNING_STEPS:
            self._learnt, self.baseline_seconds = 0, median(self._healthy)
            tolerance = Tolerance(self._schedule.factor, self.LEAST_EXCESS_SECONDS)
            self._pace.most = tolerance.above(self.baseline_seconds)

    def _open_after(self, step: TimedStep) -> None:
        length = math.ceil(self._schedule.length / step.batches) * step.batches
        self.upcoming = Window(step.following, step.following + length - 1)

    def judge(self, steps: Sequence[TimedStep]) -> Fate:
        self.upcoming, self._pace.streak = None, 0
        if not steps:
            return Fate.DISCARD
        if self._holds_slow_step([step.seconds for step in steps if not step.opens_epoch]):
            self._kept += 1
            self.observing = self._kept != self._schedule.times
            if self._lasting:  # the new speed is the one to watch from now on
                self._healthy.clear()
                self._learnt, self._pace = 0, Pace()
            return Fate.KEEP
        self._windows += 1
        if self._windows < self.BUDGET_WINDOWS:
            self._open_after(steps[-1])
        else:
            self._rest_until = steps[-1].following + self.REST_STEPS
            self.warning = (
                f"when_slow saw a slow step, but none came again in {self._windows} windows. It "
                f"gives up on single stalls for {self.REST_STEPS} steps."
            )
        return Fate.DISCARD

    def _holds_slow_step(self, times: list[float]) -> bool:
        if not times or self.baseline_seconds is None:
            return False
        # The profiler's own overhead must not pass for a slowdown.
        usual = median(times) if len(times) > 2 else self.baseline_seconds
        self._profiled_usual = min(self._profiled_usual, usual)
        overhead = 0 if self._lasting else max(0, self._profiled_usual - self.baseline_seconds)
        return max(times) > self._pace.most + overhead


def planner_for(
    schedule: Schedule | None, *, first: int, stride: int, last: int | None, lockstep: bool
) -> Planner:
    """The plan for a run that begins at step `first` and takes `stride` batches at a time."""
    if isinstance(schedule, StepRange):
        return Planner(Window(schedule.first, schedule.last))
    if isinstance(schedule, Every):
        return EveryPlanner(schedule, first)
    if isinstance(schedule, Auto):
        return AutoPlanner(first, stride, last, lockstep)
    return SlowPlanner(schedule) if isinstance(schedule, WhenSlow) else Planner()
