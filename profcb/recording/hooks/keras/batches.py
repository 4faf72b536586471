"""The batches of one Keras call: those of one phase are steps, and all are accounted for."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from profcb.recording.account import events
from profcb.recording.engine.engine import Engine
from profcb.recording.engine.loop import Loop
from profcb.recording.engine.validation import Validation
from profcb.recording.frameworks import keras_internals
from profcb.recording.frameworks.arguments import size_of_batch
from profcb.recording.process import clock
from profcb.store.vocabulary import Phase, RunPart


class Batches:
    def __init__(
        self,
        engine: Engine,
        loop: Loop,
        params: dict[str, Any],
        first: int | None,
        initial_epoch: int,
        give_up: Callable[[Exception], None],
    ) -> None:
        """`first` is the first step's number; with None, no batch is a step."""
        self._engine, self._loop, self._give_up = engine, loop, give_up
        workload, log = loop.workload, engine.log
        self._model, self._log = workload.model, log
        self._counted, self._next = None if first is None else workload.phase, first or 0
        self._in_epoch = params.get("steps") if loop.step_part == RunPart.STEPS else None
        self._stride = keras_internals.steps_per_execution(self._model)
        self._size = self._test_stride = self._stride
        # Keras 3 does not say how short the last execution of an unknown length was.
        asks = self._stride > 1 and not self._in_epoch and workload.phase == Phase.TRAIN
        asks = asks and not workload.framework.keras_runs_ahead
        self._trained = keras_internals.batches_trained(self._model) if asks else None
        self._validation = Validation(engine, lambda: keras_internals.data_of_running_call()[0])
        self._timed_iterators: weakref.WeakSet[Any] = weakref.WeakSet()
        self._opens_pass, self._unfinished, self._sized = True, False, False
        self._has_validated = False
        self._left_to_validate: int | None = None  # in this pass
        self._ended_at: float | None = None  # the last step's batch
        self._uncounted_since: float | None = None  # until a batch of its pass compiles nothing
        epochs = (params.get("epochs") or 1) - initial_epoch
        engine.describe(steps_per_execution=self._stride)
        engine.plan(
            last_step=self._next + self._in_epoch * epochs - 1 if self._in_epoch else None,
            epochs=epochs,
            draws_bar=params.get("verbose") in (1, "auto"),
            continues=first is None,
        )

    def begin(self, phase: str, batch: int) -> None:
        self._unfinished = True
        if self._opens_pass:
            self._open_pass(phase)
        if phase == self._counted:
            if self._stride > 1:
                left = self._in_epoch - batch if self._in_epoch else self._stride
                self._size = max(min(self._stride, left), 1)
            self._engine.step(self._next, self._size)
        elif phase == Phase.TEST:
            self._validation.begin_batch()
        else:
            self._log.progress_at = clock.now()

    def end(self, phase: str, logs: dict[str, Any] | None) -> None:
        self._unfinished = False
        if phase == self._counted:
            if self._trained is not None:
                self._count_trained(self._trained)
            self._next += self._size
            if not self._sized:
                self._sized = True
                with contextlib.suppress(Exception):  # a model that is not built as we expect
                    self._find_batch_size(logs or {})
            self._ended_at = clock.now()
        elif self._uncounted_since is not None:
            self._uncounted_since = self._engine.end_uncounted(self._uncounted_since)
        if phase == Phase.TEST and self._loop.workload.trains:
            self._count_validated()

    def begin_epoch(self, epoch: int) -> None:
        self._log.enter(RunPart.EPOCH_TURNS)
        self._engine.begin_epoch(epoch + 1)

    def end_epoch(self) -> None:
        self._end_pass(RunPart.EPOCH_TURNS)
        if self._counted == Phase.TRAIN:
            self._engine.between(Phase.EPOCH_END, RunPart.EPOCH_TURNS)

    def begin_validation(self) -> None:
        self._end_pass(RunPart.EPOCH_TURNS)
        # Under a plan, training alone runs several batches in each call.
        self._test_stride = keras_internals.steps_per_execution(self._model)
        if self._test_stride > 1:
            self._left_to_validate = keras_internals.validation_length()
        if self._counted == Phase.TEST:
            self._engine.resume()
            self._engine.end_step(RunPart.VALIDATION)
        else:
            self._engine.between(Phase.VALIDATION, RunPart.VALIDATION)
        if self._engine.run:
            size = None if self._has_validated else keras_internals.data_of_running_call()[1]
            self._validation.begin(keras_internals.validation_steps(), size)
            self._has_validated = True

    def end_validation(self) -> None:
        self._validation.end(unfinished=self._unfinished)
        self._end_pass(RunPart.VALIDATION)
        if self._counted == Phase.TEST:  # validation is profiled, and training is left out
            self._engine.pause()
            self._engine.end_step(RunPart.EPOCH_TURNS)
        else:
            self._engine.between(Phase.EPOCH_END, RunPart.EPOCH_TURNS)

    def end_call(self) -> None:
        self._end_pass(RunPart.CALL_SETUP)
        self._log.emit(events.EpochEnded(self._engine.loop_number, clock.now()))

    def _open_pass(self, phase: str) -> None:
        self._opens_pass = False
        if self._engine.run:
            self._time_fetches(phase)
        if phase != self._counted:
            self._log.enter(RunPart.VALIDATION if phase == Phase.TEST else RunPart.STEPS)
            self._uncounted_since = self._engine.begin_uncounted()

    def _time_fetches(self, phase: str) -> None:
        fetches = self._engine.input

        def timed(fetch: Callable[[], Any], name: str) -> Callable[[], Any]:
            if phase == self._counted and name == keras_internals.FETCH_OF_STEPS:
                fetch = fetches.source_of(fetch, self._loop.workload.dataset).next

            def timed_fetch() -> Any:
                began_at, batch = clock.now(), fetch()
                fetches.fetched(began_at, batch)
                return batch

            return timed_fetch

        with contextlib.suppress(Exception):  # an iterator that takes no attribute
            keras_internals.wrap_fetches(timed, self._timed_iterators)

    def _end_pass(self, part: str) -> None:
        """After the last batch's hooks, Keras makes the next iterator. That is no step's time."""
        ended_at, self._ended_at = self._ended_at, None
        if self._unfinished:  # data of unknown length ends with a batch that only begins
            self._engine.drop_step(part)
        self._opens_pass, self._unfinished = True, False
        self._engine.end_step(part, ended_at and max(ended_at, self._log.hook_ended_at))

    def _count_validated(self) -> None:
        """A pass's last execution may be short."""
        batches = self._test_stride
        if self._left_to_validate:
            batches = min(batches, self._left_to_validate)
            self._left_to_validate -= batches
        self._log.emit(events.Validated(batches))

    def _count_trained(self, before: int) -> None:
        self._trained = keras_internals.batches_trained(self._model)
        if self._trained is not None and 0 < self._trained - before < self._size:
            self._size = self._trained - before
            self._engine.timer.batches = self._size

    def _find_batch_size(self, logs: dict[str, Any]) -> None:
        """The first execution shows it for data of any kind."""
        if self._engine.batch_size:
            return
        if (phase := self._loop.workload.phase) == Phase.PREDICT:
            examples = size_of_batch(logs.get("outputs"))
        else:
            examples = keras_internals.examples_seen(self._model, phase)
        self._engine.count_examples(round((examples or 0) / self._size))
