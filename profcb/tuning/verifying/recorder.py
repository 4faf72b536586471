"""Recording the course of training inside the script's process. Nothing of it is changed."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from profcb.errors import harmless, one_line
from profcb.recording.frameworks import keras_internals, pipeline
from profcb.store.run_record import RunRecord
from profcb.tuning.verifying.course import RATE, Course, Weights, holds_mark

_VALUES_PER_OCTAVE, _LOSSES_PER_OCTAVE = 16, 4096
_SAMPLED = 256  # of each tensor
_MOST_COST = 0.05  # of the run, for reading weights more often than in each octave


class Recorder:
    def __init__(self, send: Callable[[Course, RunRecord, str | None], None]) -> None:
        self.course, self._send, self._began_at = Course(), send, perf_counter()
        self._trained_by: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self._calls, self._steps_a_call, self._updates = 0, 1, 0
        self._start: tuple[object, Any] = None, None  # of the latest model
        self._latest: Callable[[], None] = lambda: None  # notes its weights
        self._failure: str | None = None

    def _give_up(self, error: Exception) -> None:
        self._failure = self._failure or one_line(error)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        began = perf_counter()
        yield
        self.course.own_seconds += perf_counter() - began

    def callback_for(self, name: str) -> Any:
        return _callback_class()(self, name)

    @harmless
    def optimizes(self, optimizer: Any, weights: list[Any]) -> None:
        """`weights` are those that the call names. Keras 2 keeps no list of them."""
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        self._trained_by[optimizer] = weights or self._trained_by.get(optimizer, [])

    def _weights_of(self, optimizer: Any) -> list[Any]:
        return list(getattr(optimizer, "_trainable_variables", None) or self._trained_by[optimizer])

    @harmless
    def iterates(self, dataset: Any, *, under_our_seed: bool) -> None:
        """Our seed makes each pass draw alike, so the course cannot show draws that are frozen."""
        with self._timed():
            course = self.course
            if not course.steps:
                course.varying = pipeline.varying_stages(dataset)
            elif not course.first_pass_steps and course.varying == pipeline.varying_stages(dataset):
                course.first_pass_steps = course.steps
            if under_our_seed:  # under the script's own, its passes are alike too
                draws = [*self.course.draws, pipeline.fresh_draws(dataset)]
                self.course.draws = sorted(draws)[-2:]

    @harmless
    def trained(self, result: Any, model: Any) -> None:
        """By one call of the script's own loop, which may run several optimizers."""
        self._calls += 1
        if not holds_mark(self._calls, self._calls, _VALUES_PER_OCTAVE):
            self.course.steps += self._steps_a_call
            self._latest = functools.partial(self._note_own_weights, result, model)
            return
        optimizers = sorted(self._trained_by, key=lambda each: len(self._weights_of(each)))
        arrays = _leaves(result)
        for each in arrays:
            if hasattr(each, "block_until_ready"):
                each.block_until_ready()  # that is the step's time
        with self._timed():
            if self._calls <= 2 and optimizers:
                before, self._updates = self._updates, sum(int(o.iterations) for o in optimizers)
                self._steps_a_call = max(self._updates - before, 1)
            self.course.steps += self._steps_a_call
            floats = [each for each in arrays if _is_float(each) and not getattr(each, "shape", ())]
            for at, value in enumerate(floats, start=1):
                self.note(f"result {at} of {len(floats)} of the step", value)
            if len(optimizers) == 1:
                self.note_rate(optimizers[0])
        self._latest = functools.partial(self._note_own_weights, result, model)
        if holds_mark(self._calls, self._calls, 1):
            self._latest()

    def _note_own_weights(self, result: Any, model: Any) -> None:
        trained = sorted(
            map(self._weights_of, self._trained_by), key=lambda own: [tuple(v.shape) for v in own]
        )
        weights = [each for own in trained for each in own]
        if model is not None:
            weights = model.trainable_weights
        elif not weights:  # on JAX, the step returns them
            weights = [each for each in _leaves(result) if _is_float(each) and each.shape]
        self.note_weights(None, weights)

    def note(self, name: str, value: Any, since: int | None = None, at: int | None = None) -> None:
        at = self.course.steps if at is None else at
        self.course.values.setdefault(name, {})[at if since is None else since, at] = float(value)

    def note_rate(self, optimizer: Any, at: int | None = None) -> None:
        if (rate := getattr(optimizer, "learning_rate", None)) is not None and not callable(rate):
            self.note(RATE, rate.numpy() if hasattr(rate, "numpy") else rate, at=at)

    def note_model(self, model: Any, at: int | None = None, *, if_cheap: bool = False) -> None:
        self._latest = functools.partial(self.note_weights, id(model), model.trainable_weights)
        if not if_cheap or self.course.own_seconds < _MOST_COST * (perf_counter() - self._began_at):
            self.note_weights(id(model), model.trainable_weights, at)

    def note_weights(self, owner: object, weights: list[Any], at: int | None = None) -> None:
        import numpy as np

        with self._timed():
            arrays = [np.asarray(w.numpy() if hasattr(w, "numpy") else w) for w in weights]
            parts = (each.ravel()[:: each.size // _SAMPLED + 1].astype(float) for each in arrays)
            sample = np.concatenate([np.zeros(0), *parts])
            if self._start[0] != (owner, len(sample)):
                self._start = (owner, len(sample)), sample
            moved = float(np.linalg.norm(sample - self._start[1]))
            found = Weights(tuple(each.shape for each in arrays), sample, moved)
            if len(sample):
                self.course.weights[self.course.steps if at is None else at] = found

    def ended(self, record: RunRecord | None) -> None:
        assert record
        before = self.course.own_seconds
        with contextlib.suppress(Exception):  # the script may have given its arrays away
            if record.run.finished:
                self._latest()
        self.course.own_seconds = before  # the run's clock has stopped
        self._send(self.course, record, self._failure)


def _leaves(result: Any) -> list[Any]:
    if "jax" in sys.modules:
        return list(sys.modules["jax"].tree.leaves(result))
    return (
        list(sys.modules["tensorflow"].nest.flatten(result)) if "tensorflow" in sys.modules else []
    )


def _is_float(value: Any) -> bool:
    return isinstance(value, float) or "float" in str(getattr(value, "dtype", ""))


@functools.cache
def _callback_class() -> type:
    import keras

    class Follower(keras_internals.ServesTfKeras, keras.callbacks.Callback):  # type: ignore[misc]
        async_safe = True  # or Keras would wait for the device in each step

        def __init__(self, recorder: Recorder, call: str) -> None:
            keras.callbacks.Callback.__init__(self)
            keras_internals.ServesTfKeras.__init__(self)
            self._recorder, self._course, self._call = recorder, recorder.course, call
            self._give_up = recorder._give_up
            self._first = self._batches = self._looked_at = 0
            self._summed = 0.0
            self._counted: int | None = None

        @harmless
        def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
            self._first, self._batches = self._course.steps, 0
            self._summed = self._course.summed_loss.get(self._first, 0.0)
            self._counted = keras_internals.batches_trained(self.model)

        @harmless
        def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
            done, since = self._first + batch, self._looked_at
            self._looked_at = done + 1
            if holds_mark(since, done, _VALUES_PER_OCTAVE):
                with self._recorder._timed():
                    self._recorder.note_rate(self.model.optimizer, done)
                if holds_mark(since, done, 1):
                    self._recorder.note_model(self.model, done, if_cheap=since == 0 < done)

        @harmless
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            count = min(batch + 1, (self.params or {}).get("steps") or batch + 1)
            self._batches, done = max(self._batches, count), self._first + count
            self._course.steps = max(self._course.steps, done)
            if logs and "loss" in logs and holds_mark(done, done, _LOSSES_PER_OCTAVE):
                # Keras gives the mean since the epoch began.
                self._course.summed_loss[done] = self._summed + count * float(logs["loss"])

        @harmless
        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            counted, batches = keras_internals.batches_trained(self.model), self._batches
            if counted and self._counted is not None and 0 < counted - self._counted < batches:
                self._course.summed_loss.pop(self._first + batches, None)
                batches = counted - self._counted  # the data ran out inside an execution
            self._course.steps = self._first + batches
            for name, value in (logs or {}).items():
                if name == "loss":
                    self._course.summed_loss[self._course.steps] = self._summed + batches * float(
                        value
                    )
                if name not in ("lr", "learning_rate") and not getattr(value, "shape", ()):
                    since = None if name.startswith("val_") else self._first
                    with contextlib.suppress(TypeError, ValueError):  # a callback may add anything
                        self._recorder.note(f"an epoch's {name}", value, since)
            self._recorder.note_model(self.model, if_cheap=True)

        @harmless
        def on_test_end(self, logs: Any = None) -> None:
            for name, value in (logs or {}).items() if self._call == "evaluate" else ():
                if not getattr(value, "shape", ()):
                    self._recorder.note(f"evaluate's {name}", value)

    return Follower
