"""True step times for a loop whose Python runs ahead of the work that it launches."""

import math
from collections import deque
from collections.abc import Callable
from statistics import median

from profcb.recording.account.events import TimedStep
from profcb.recording.frameworks.interface import QueueMark
from profcb.recording.process import clock

_MOST_COST_OF_MARKS, _MOST_COST_OF_WAITS = 0.003, 0.01  # of the run's time
_MOST_MARKED, _MOST_UNWAITED = 128, 64  # steps
_LEAST_FOR_MEDIAN, _LATEST_WAITS = 3, 6
_BUSY_SECONDS = 0.002  # a longer wait is more than the cost of asking


def _host_seconds(steps: list[TimedStep]) -> float:
    return sum(step.total_seconds for step in steps)


class QueuedSteps:
    """Steps are held until it is known when the device finished them.

    Where the queue can be marked, each later step asks whether the device has reached the mark.
    Elsewhere the device is waited for now and then. If it keeps up, the host's times are true.
    Otherwise the steps share what the host took, plus what the device has fallen further behind.
    """

    def __init__(self, mark_queue: Callable[[], QueueMark | None]) -> None:
        self.held: list[TimedStep] = []
        self.lag = 0.0  # how long after the host the device finished the last settled step
        self.hides_waits = False  # it was behind, and no mark tells in which steps
        self._mark_queue, self._can_mark = mark_queue, mark_queue() is not None
        self._mark: QueueMark | None = None
        self._marked = 0  # of the held steps
        self._mark_in = 0.0  # seconds of steps, until another mark is affordable
        self._wait_after = 1  # steps
        self._behind = False
        self._were_behind = deque([True], _LATEST_WAITS)  # so that one early wait is enough
        self._usual: float | None = None  # the device's time for a batch
        self._host_step: float | None = None

    @property
    def wait_is_due(self) -> bool:
        return not self._can_mark and len(self.held) >= self._wait_after

    def poll(self) -> list[TimedStep]:
        """The steps whose true times are known by now."""
        if not self._can_mark:
            return []
        latest = self.held[-1]
        self._mark_in -= latest.total_seconds
        if self._mark is None:
            return self._place_mark() if self._mark_in <= 0 else []
        if (done := self._mark()) is False:
            self._behind = True
            return []
        marked, since, self._mark = self._marked, self.held[self._marked :], None
        if done and len(since) == 1 and not self._behind:
            return self._release(len(self.held), 0.0)
        lag, unsure = _host_seconds(since), latest.total_seconds
        # The mark was met at some point of the latest step. That is sharp enough unless the step
        # was long, as when it read the loss, or unless nothing is left to ask.
        surely = lag - unsure + _host_seconds(self.held[:marked]) - self.lag
        sharp = done and unsure <= 2 * surely / marked
        if done and len(since) == 1:
            lag, sharp = 0.0, True
        elif not sharp:
            lag = lag - unsure if done else self.lag
        steps = self._release(marked, lag) if sharp or marked >= _MOST_MARKED else []
        return steps + (self._place_mark() if self._mark_in <= 0 else [])

    def _place_mark(self) -> list[TimedStep]:
        began = clock.now()
        self._mark, self._marked = self._mark_queue(), len(self.held)
        self._mark_in = (clock.now() - began) / _MOST_COST_OF_MARKS
        return self._release(len(self.held), 0.0) if self._mark and self._mark() else []

    def settle(self, waited: float, idle: float = 0.0) -> list[TimedStep]:
        """All held steps, now that the device took this long to finish.

        `idle` is the time between the end of the last of them and the start of that wait.
        """
        batches, host = sum(step.batches for step in self.held), _host_seconds(self.held)
        warming = self.held[-1].warming
        if waited > _BUSY_SECONDS:
            waited += idle
        else:  # it finished at some point of that time
            waited += min(idle, max((self._usual or 0) * batches + self.lag - host, 0))
        self._behind = self._behind or waited > 1.5 * host / len(self.held)
        if self._can_mark and self._usual and len(self.held) >= _LEAST_FOR_MEDIAN:
            # No mark could tell, and the loop may have done the waiting itself, in its last step.
            self._behind = self._behind or median(s.seconds for s in self.held) < self._usual / 2
        if not self._can_mark:
            # One long wait may be a hiccup of the host's. After two it is assumed, since a loop
            # that has just read its loss shows no wait.
            self._were_behind.append(self._behind)
            self.hides_waits = self.hides_waits or sum(self._were_behind) > 1
            self._behind = self._behind or self.hides_waits
            self._space_waits(host, waited)
        steps, self.lag = self._release(len(self.held), waited), 0.0
        if warming:  # the host compiled, so only the wait tells of the device
            self._usual = waited / batches
        return steps

    def _space_waits(self, host: float, waited: float) -> None:
        """Waiting empties the queue. That costs no more than the wait itself, and no more than the
        host needs to launch another step, so waits are spaced by the smaller of the two."""
        if any(step.traced for step in self.held):
            return
        count = len(self.held)
        usual, weight = self._host_step or host / count, min(max(count / _MOST_UNWAITED, 0.1), 1)
        self._host_step = usual + (host / count - usual) * weight
        cost = min(waited, self._host_step) / max((host + waited) / count, 1e-9)
        self._wait_after = min(math.ceil(cost / _MOST_COST_OF_WAITS), 2 * count, _MOST_UNWAITED)

    def _release(self, count: int, lag: float) -> list[TimedStep]:
        steps, self.held = self.held[:count], self.held[count:]
        before, self.lag, self._mark = self.lag, lag, None
        behind, self._behind = self._behind or before > 0, False
        if not behind:
            last = steps.pop()
            return [*steps, last._replace(seconds=last.seconds + lag / last.batches)]
        total = max(_host_seconds(steps) + lag - before, 1e-9)
        stalls = self._stalls(steps, before)
        each = total / sum(step.batches for step in steps)
        usual, self._usual = min(self._usual or each, each) if stalls else each, each
        excess = (each - usual) * sum(step.batches for step in steps) / (sum(stalls.values()) or 1)
        return [
            step._replace(
                seconds=usual + excess * stalls.get(at, 0) / step.batches, behind=at not in stalls
            )
            for at, step in enumerate(steps)
        ]

    def _stalls(self, steps: list[TimedStep], backlog: float) -> dict[int, float]:
        """For each step that outlasted all the work that could be queued, by how much it did."""
        found = {}
        for at, step in enumerate(steps if self._usual else ()):
            work = 1.5 * (self._usual or 0) * step.batches
            backlog += work - step.total_seconds
            if backlog < -work:
                found[at] = -backlog
            backlog = max(backlog, 0)
        return found
