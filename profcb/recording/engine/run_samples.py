"""Sampling the loop's thread all through a run, and the threads that it waits for."""

import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from profcb.recording.account.events import Activity, Doing, StackSampled
from profcb.recording.engine.activity import Activities
from profcb.recording.engine.blame import Blamer, Code
from profcb.recording.engine.event_log import EventLog
from profcb.recording.engine.sampler import Stacks
from profcb.recording.process import clock, threads
from profcb.recording.process.frames import Stack, stack_reader, uninterrupted

SHORTEST_PERIOD, _LONGEST_PERIOD = 0.025, 0.1
_ENOUGH_SAMPLES = 250  # so a run that has gone on for long is sampled less often
_COST_SHARE = 0.007  # of the time in which the loop's thread needs the GIL
_NEED_GIL = (Activity.PYTHON, Activity.IMPORT, Activity.COMPILE)
_MOST_THREADS = 8  # that one sample looks at
_APART_FROM_LOADERS = (Activity.LOADER, Activity.COMPILE, Activity.IMPORT, Activity.PROFILING)


class RunSamples:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._activities = Activities(Blamer())
        self._random = random.Random()  # the job's own generator must not move
        self._idle: dict[int, tuple[int, int]] = {}  # where threads stood that ran no line
        self._held_up = 0.0  # what a sample costs the job, on average
        self.resume()

    def resume(self) -> None:
        """From now on, and for the calling thread."""
        self._thread = threading.get_ident()
        self._clock = threads.cpu_clocks().get(self._thread)
        self._cpu_ns = 0  # of the loop's thread, as its stack was read
        self.pass_over()

    def pass_over(self) -> None:
        """No sample stands for the time until now."""
        self._sampled_until = self._due = clock.now()
        self._cpu_before: float | None = None
        self._looked_at, self._kept_out = self._due, 0.0  # the second after that, until we slept
        self.latest: Doing | None = None
        self._latest_hook: int | None = None

    def glance(self) -> Sequence[Callable[[], Any]]:
        self._kept_out = clock.now() - self._looked_at
        cpu = int if self._clock is None else partial(time.clock_gettime_ns, self._clock)
        return partial(getattr, self._log, "hook"), stack_reader(self._thread), cpu

    def look(self, stacks: Stacks) -> float:
        """The seconds until the next sample."""
        log, now = self._log, clock.now()
        self._looked_at = now
        if now < self._due:
            return self._due - now
        cpu_before, late = self._cpu_ns, now - self._due
        hook, stack, self._cpu_ns = stacks.glimpsed or (None, [], 0)
        loop = next(reversed(log.loops.copy().values()), None)
        routine_steps = len(loop.timer.routine) if loop else 0
        seconds = self._advance(now)
        if stack:
            doing, loader = self._doing(self._thread, stack, stacks), None
            if self._activities.waits_for_thread(stack):
                worker = next(self._others(stacks), None)
                if doing.activity == Activity.INPUT:
                    loader = worker
                elif worker:
                    doing = worker
            elif hook is None and doing.activity not in _APART_FROM_LOADERS:
                others = self._others(stacks)
                loader = next((each for each in others if each.activity == Activity.LOADER), None)
            if self._was_starved(doing, late, (self._cpu_ns - cpu_before) / 1e9):
                assert self.latest
                log.emit(StackSampled(self.latest, late, self._latest_hook, None, routine_steps))
                seconds = max(seconds - late, 0.0)
            self.latest, self._latest_hook = doing, hook
            log.emit(StackSampled(doing, seconds, hook, loader, routine_steps))
        return max(self._due - clock.now(), 0.0)

    def _was_starved(self, doing: Doing, late: float, computed: float) -> bool:
        """Python that lets go of the GIL for an instant, again and again, can keep us out.

        Its seconds are then the last sample's. A long call lets us in as it ends, at its own line.
        """
        if self.latest is None or late < _LONGEST_PERIOD or computed < late / 2:
            return False
        return self._kept_out > late / 2 or doing.activity == Activity.WAITING

    def _advance(self, now: float) -> float:
        """Moves on to the next moment of sampling, and returns what this sample stands for.

        The moments are drawn at random, so that they cannot keep time with the steps. They do not
        depend on when we got the GIL, so a call that held it gets all those that it delayed.
        """
        period = self._period(now)
        self._due = max(self._due, now - 4 * period)
        while self._due <= now:
            self._due += period * self._random.uniform(0.5, 1.5)
        before, self._sampled_until = self._sampled_until, self._due
        return self._due - before

    def _period(self, now: float) -> float:
        """A sample holds up Python, and costs nothing to a thread that is inside an op."""
        before, self._cpu_before = self._cpu_before, time.thread_time()
        if before is not None and self.latest:
            cost = self._cpu_before - before if self.latest.activity in _NEED_GIL else 0.0
            self._held_up += (min(cost, _COST_SHARE * _LONGEST_PERIOD) - self._held_up) / 8
        wanted = max(self._held_up / _COST_SHARE, (now - self._log.began_at) / _ENOUGH_SAMPLES)
        return min(max(wanted, SHORTEST_PERIOD), _LONGEST_PERIOD)

    def _doing(self, thread: int, stack: Stack, stacks: Stacks) -> Doing:
        """A thread from which we took the GIL is asleep now, but was at work."""
        return self._activities.of(stack, lambda: stacks.gil_was_held or self._computes(thread))

    def _computes(self, thread: int) -> bool:
        """Without the GIL. Where the system cannot tell, it is taken to."""
        cpu_clock = self._clock if thread == self._thread else threads.cpu_clocks().get(thread)
        if cpu_clock is None or sys.platform != "linux" or threads.is_ready_to_run(cpu_clock):
            return True
        # One whose brief call let go of the GIL has run on since, and now waits for us.
        return thread == self._thread and (threads.cpu_ns(cpu_clock) or 0) > self._cpu_ns

    def _others(self, stacks: Stacks) -> Iterator[Doing]:
        """What threads that run the user's lines are doing, in a random order."""
        at = {t: (id(f), f.f_lasti) for t, f in stacks.frames.items() if t != self._thread}
        self._idle = dict(self._idle.items() & at.items())
        moved = list(at.keys() - self._idle.keys())
        for thread in self._random.sample(moved, min(len(moved), _MOST_THREADS)):
            stack = uninterrupted(stack_reader(thread))
            if not any(stacks.blamer.kind_of(frame) is Code.USER for frame, _, _ in stack):
                self._idle[thread] = at[thread]
            elif not self._activities.waits_for_thread(stack):
                yield self._doing(thread, stack, stacks)
