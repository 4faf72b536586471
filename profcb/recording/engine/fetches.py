"""A loop's input: its waits, its padding, and what a step takes without it."""

import time
import weakref
from collections import deque
from collections.abc import Callable
from statistics import median
from typing import Any

from profcb.recording.account import events
from profcb.recording.account.events import Fetched, TimedStep
from profcb.recording.engine.event_log import EventLog
from profcb.recording.engine.timer import StepTimer
from profcb.recording.engine.windows import Windows
from profcb.recording.frameworks.arguments import bytes_in
from profcb.recording.frameworks.padding import padding_of
from profcb.recording.process import clock
from profcb.store.vocabulary import RunPart

_FIRST_BATCHES = 8  # whose padding is measured
_DRAWN, _FEWEST_STEPS, _ATTEMPTS = 12, 5, 3
_MOST_SECONDS, _MOST_BYTES = 5.0, 256 * 2**20
_GLANCE_SECONDS, _MOST_GLANCES, _IDLE_SHARE = 0.01, 50, 0.3


class Source:
    """An iterator that only the loop holds, which gets each batch as if it had fetched it then."""

    def __init__(self, fetch: Callable[[], Any], dataset: object) -> None:
        self._fetch, self.dataset = fetch, dataset
        self.held: deque[tuple[Any, Exception | None]] = deque()
        # A step that fetches inside its graph never asks here, and would lose what is held.
        self.feeds_steps = False

    def next(self) -> Any:
        self.feeds_steps = True
        if not self.held:
            return self._fetch()
        batch, error = self.held.popleft()
        if error is None:
            return batch
        try:
            raise error
        finally:
            del error  # its traceback holds this frame, and the cycle would keep the iterator

    def draw(self) -> None:
        until, size = clock.now() + _MOST_SECONDS, 0
        while len(self.held) < _DRAWN and size < _MOST_BYTES and clock.now() < until:
            try:
                self.held.append((batch := self._fetch(), None))
            except Exception as error:  # which the loop must meet only when it gets there
                self.held.append((None, error))
                return
            if hasattr(batch, "has_value") and not batch.has_value():  # an Optional of tf.data
                return
            size += bytes_in(batch.get_value() if hasattr(batch, "has_value") else batch)


def _wait_until_idle() -> None:
    """A pipeline goes on until its buffers are full, and takes cores from the model meanwhile."""
    for _ in range(_MOST_GLANCES):
        before = time.process_time()
        time.sleep(_GLANCE_SECONDS)
        if time.process_time() - before < _IDLE_SHARE * _GLANCE_SECONDS:
            return


class Fetches:
    def __init__(self, log: EventLog, loop: int, timer: StepTimer, *, watched: bool) -> None:
        self._log, self._loop, self._timer = log, loop, timer
        self.batches_to_look_at = _FIRST_BATCHES if watched else 0
        self._attempts = _ATTEMPTS if watched else 0
        # Held weakly, or a dropped iterator would keep its threads and buffers.
        self._source: Callable[[], Source | None] = lambda: None
        self._without_input: list[float] | None = None  # the times of steps, while it is measured
        self._usual = 0.0

    def fetched(self, began_at: float, batch: Any = None) -> None:
        """Nothing here raises, so it needs no guard."""
        self._log.append(Fetched(self._loop, began_at, clock.now()))
        if self.batches_to_look_at and batch is not None:
            self.look_at(batch)

    def look_at(self, batch: Any) -> None:
        if self.batches_to_look_at:
            padding = padding_of(batch)
            self.batches_to_look_at = self.batches_to_look_at - 1 if padding else 0
            if padding:
                self._log.emit(events.PaddingSeen(self._loop, padding))

    def source_of(self, fetch: Callable[[], Any], dataset: object) -> Source:
        """For the iterator of the loop's steps, which must then take its batches from this."""
        self._source = weakref.ref(source := Source(fetch, dataset))
        return source

    def draw_ahead(self, windows: Windows, number: int, dataset: object) -> None:
        """Between two steps. The next ones train on real batches, in order, from memory.

        It is harmless for this dataset alone, and a loop may have gone on to another.
        """
        source, timer, last = self._source(), self._timer, windows.loop.last_step
        if not (source and self._attempts and timer.usual) or timer.queued or timer.disturbed:
            return
        if source.dataset is not dataset or not source.feeds_steps:
            return
        if source.held or windows.agenda.is_near(number + 2 * _DRAWN):
            return
        if last is not None and last - number <= _FEWEST_STEPS:
            return
        self._attempts -= 1
        with windows.guard(), self._log.within(windows.loop.step_part):
            began_at = clock.now()
            source.draw()
            self.fetched(began_at)
            if len(source.held) > _FEWEST_STEPS + 1:
                with self._log.within(RunPart.PROFILING):
                    _wait_until_idle()
            self._without_input, self._usual = [], timer.usual
            timer.disturbed = windows.need_every_step = True

    def is_timing_steps(self) -> bool:
        if self._without_input is not None and not ((source := self._source()) and source.held):
            self.finish_timing()
        return self._without_input is not None

    def count(self, step: TimedStep) -> None:
        if self._without_input is not None and not step.traced:
            self._without_input.append(step.seconds)

    def finish_timing(self) -> None:
        """The first step follows a pause, and is left out."""
        times, self._without_input = (self._without_input or [])[1:], None
        if len(times) >= _FEWEST_STEPS:
            self._attempts, share = 0, max(1 - median(times) / self._usual, 0.0)
            self._log.emit(events.InputMeasured(self._loop, share))
