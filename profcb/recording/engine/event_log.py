"""A run's events, in bounded memory, and the little that is known of it while it goes on."""

import contextlib
import inspect
import itertools
import pickle
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from profcb.recording.account import events
from profcb.recording.account.account import MOST_CALLS, Account
from profcb.recording.account.events import CallSite, Event, HookRan, TimedStep
from profcb.recording.account.forecast import Mark
from profcb.recording.engine.loop import Loop
from profcb.recording.engine.timer import StepTimer
from profcb.recording.frameworks.keras_internals import design_of
from profcb.recording.process import clock
from profcb.recording.process.messages import FAILED, Warnings
from profcb.store.run_record import HookDetails, RunRecord
from profcb.store.vocabulary import RunPart

MOST_EVENTS = 256
_loop_numbers = itertools.count()


class OpenLoop(NamedTuple):
    timer: StepTimer
    frame: FrameType | None  # whose absence shows a crash
    unscoped: bool


class EventLog:
    """Any thread may emit. Old events are folded into the account, and dropped."""

    def __init__(self, warnings: Warnings) -> None:
        self.began_at = self.progress_at = clock.now()
        self.part: str = RunPart.OUTSIDE
        self.hook: int | None = None  # that is running
        self.hook_began_at = self.hook_ended_at = 0.0
        self.loops: dict[int, OpenLoop] = {}
        self._events: deque[Event] = deque()
        self.append = self._events.append  # for what each step has. Some `emit` follows soon
        self._account, self._folding = Account(self.began_at), threading.RLock()
        self._hooks: dict[tuple[str, str], int] = {}
        self._targets: dict[CallSite, Callable[[], object]] = {}
        self._warnings = warnings

    def emit(self, event: Event) -> None:
        self._events.append(event)
        if len(self._events) > MOST_EVENTS:
            self.fold()

    def fold(self) -> Account:
        with self._folding, self._warnings.instead_of_raising(*FAILED):
            # One by one, so that Ctrl-C or a signal's handler loses none of those that wait.
            while_any = itertools.takewhile(bool, itertools.repeat(self._events))
            self._account.add(map(deque.popleft, while_any))
        return self._account

    def parts(self) -> dict[str, float]:
        with self._folding:
            return self.fold().parts(clock.now())

    def mark(self, site: CallSite) -> Mark:
        with self._folding:
            return self.fold().mark(site, clock.now())

    def record(self, name: str, *, finished: bool) -> RunRecord:
        """As if all that is running had ended now."""
        with self._folding:
            account, now = self.fold(), clock.now()
            if endings := list(self._endings(now)):
                account = pickle.loads(pickle.dumps(account))  # ten times as fast as `deepcopy`
                account.add(endings)
            return account.record(name, now, finished=finished)

    def _endings(self, now: float) -> Iterator[Event]:
        if (hook := self.hook) is not None:
            yield HookRan(hook, min(self.hook_began_at, now), now)
        for number, (timer, _, _) in self.loops.copy().items():
            if times := timer.routine.copy():
                yield events.RoutineSteps(number, times)
            if (began_at := timer.began_at) is not None and timer.usual and not timer.idle:
                seconds = (now - began_at) / timer.batches
                step = TimedStep(timer.number, timer.batches, seconds, False, False)
                yield events.StepRunning(number, step, timer.usual)
            yield events.LoopEnded(number, now)

    def enter(self, part: str, at: float | None = None) -> str:
        """Returns the part before it."""
        before = self.part
        if self.hook is None and part != before:  # whatever a hook does is the hook's time
            self.part, self.progress_at = part, clock.now()
            self.emit(events.Entered(part, self.progress_at if at is None else at))
        return before

    @contextlib.contextmanager
    def within(self, part: str) -> Iterator[None]:
        before = self.enter(part)
        try:
            yield
        finally:
            self.enter(before)

    def claim(self, stretch: events.Spent | events.Compiled | events.RanCompiled) -> None:
        if self.hook is None:
            self.emit(stretch)

    def begin_loop(self, loop: Loop, timer: StepTimer, *, watched: bool) -> int:
        number, workload = next(_loop_numbers), loop.workload
        facts = loop.step_part, loop.idle_part, loop.counts_as_call, workload.framework.name
        self.emit(events.LoopBegan(number, clock.now(), loop.site, *facts, loop.cluster.worker))
        self.describe_call(loop.site, workload.model, trains=workload.trains)
        frame = loop.find_frame() if watched else None
        self.loops[number] = OpenLoop(timer, frame, loop.unscoped)
        return number

    def end_loop(self, number: int) -> None:
        if loop := self.loops.pop(number, None):
            if times := loop.timer.routine.copy():
                self.emit(events.RoutineSteps(number, times))
            self.emit(events.LoopEnded(number, clock.now()))

    def describe_call(self, site: CallSite, target: object, *, trains: bool = False) -> None:
        """`target` is the model or the function that the line calls."""
        known = self._targets.get(site)
        is_new = target is not None and (known is None or known() is not target)
        if is_new and (known or len(self._targets) < MOST_CALLS):
            with contextlib.suppress(TypeError):
                self._targets[site] = weakref.ref(target)
        if is_new or trains:
            design = design_of(target) if is_new else None
            self.emit(events.CallDescribed(site, trains, is_new, design=design))

    def timed(
        self, callback: object, method: str, owner: str, name: str, details: HookDetails
    ) -> Callable[..., Any]:
        """The method is looked up at each call, since a callback may replace its own hooks."""
        if (owner, name) not in self._hooks:
            self._hooks[owner, name] = len(self._hooks)
            self.emit(events.HookAdded(owner, name, details))
        number, append, now = self._hooks[owner, name], self.append, clock.now

        def timed_hook(*args: Any, **kwargs: Any) -> Any:
            if self.hook is not None:
                return getattr(callback, method)(*args, **kwargs)
            self.hook_began_at = began_at = now()
            self.hook = number
            try:
                return getattr(callback, method)(*args, **kwargs)
            finally:
                self.hook = None
                self.hook_ended_at = ended_at = now()
                append(HookRan(number, began_at, ended_at))

        return timed_hook


def details_of_hook(method: Any) -> HookDetails:
    code = getattr(inspect.unwrap(getattr(method, "func", method)), "__code__", None)
    return HookDetails(code.co_filename, code.co_firstlineno) if code else HookDetails("")
