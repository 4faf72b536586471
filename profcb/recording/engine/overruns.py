"""Naming the line at which a step stalls, and telling of a hang."""

import threading

from profcb.recording.account.events import Activity, Doing, Line, LineSampled
from profcb.recording.engine.event_log import EventLog
from profcb.recording.engine.sampler import Stacks
from profcb.recording.process import clock
from profcb.recording.process.frames import is_running
from profcb.recording.process.messages import warn
from profcb.store.vocabulary import RunPart, name_function

POLL_SECONDS, _CALM_POLL_SECONDS = 0.04, 0.2
_OVERRUN_SECONDS = 0.04
_NO_PYTHON = (Activity.DEVICE_WAIT, Activity.COMPILE)
HANG_SECONDS, _UNKNOWN_HANG_FACTOR, _MOST_HANGS = 30.0, 4, 3


class Overruns:
    def __init__(self, log: EventLog) -> None:
        self._log, self._loop_thread = log, threading.get_ident()
        self._sampled_until = 0.0
        self._line: tuple[Line | None, float] = None, 0.0  # and since when
        self._hung_at: list[float] = []

    def look(self, stacks: Stacks, doing: Doing | None) -> float | None:
        """The seconds until the next look; None if the loop's thread has left the loop."""
        log, now, hook = self._log, clock.now(), self._log.hook
        loop = next(reversed(log.loops.copy().values()), None)
        step_began_at = loop.timer.began_at if loop else None
        step = loop.timer.number if loop and step_began_at is not None else None
        usual = (loop.timer.usual or 0) * loop.timer.batches if loop else 0
        began_at = log.progress_at if step_began_at is None else step_began_at
        overran = now - began_at > _OVERRUN_SECONDS + (0 if step is None else 1.5 * usual)
        if not overran:
            return min(max(usual / 4, POLL_SECONDS), _CALM_POLL_SECONDS)
        stack = stacks.frames.get(self._loop_thread)
        if stack is None or (loop and loop.frame and not is_running(loop.frame, self._loop_thread)):
            return None if loop and loop in log.loops.values() else POLL_SECONDS
        seconds = now - max(self._sampled_until, began_at if hook is None else log.hook_began_at)
        self._sampled_until, working = now, hook is None and log.part != RunPart.OUTSIDE
        line = self._blame(stacks, in_hook=hook is not None, working=working)
        if line != self._line[0] or began_at > self._line[1]:
            self._line = line, now
        if line and step is not None and not (doing and doing.activity in _NO_PYTHON):
            log.emit(LineSampled(line, now, max(seconds, 0.0), step))
        if loop and step is not None and not loop.timer.idle:
            limit = max(HANG_SECONDS, 20 * usual) if usual else _UNKNOWN_HANG_FACTOR * HANG_SECONDS
            self._tell_of_hang(f"step {step} has run", began_at, limit, line)
        elif (line or working) and not (loop and loop.unscoped):
            self._tell_of_hang("the job has stood still", self._line[1], 2 * HANG_SECONDS, line)
        return POLL_SECONDS if now - began_at < 10 else _CALM_POLL_SECONDS

    def _blame(self, stacks: Stacks, *, in_hook: bool, working: bool) -> Line | None:
        blamer, own = stacks.blamer, stacks.frames[self._loop_thread]
        frame = blamer.outside_nested_call(own, in_hook=in_hook)
        site = blamer.blame(frame, of_loop=True)
        if working and (site is None or site.in_tensorflow):  # it may wait for a pipeline's Python
            others = (stack for stack in stacks.frames.values() if stack is not own)
            site = next(filter(None, (blamer.blame(o, of_loop=False) for o in others)), site)
        return Line(site.function, site.file, site.line, site.called_by) if site else None

    def _tell_of_hang(self, what: str, since: float, limit: float, line: Line | None) -> None:
        seconds = clock.now() - since
        if seconds > limit and since not in self._hung_at and len(self._hung_at) < _MOST_HANGS:
            self._hung_at.append(since)
            where = "inside the framework, with no Python of yours running"
            if line:
                where = f"in {name_function(*line)}"
            warn(f"{what} for {seconds:.0f} s, {where}.")
