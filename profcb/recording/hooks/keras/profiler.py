"""Keras's hooks as the engine's events, for Keras 3 and tf-keras alike."""

import weakref
from types import FrameType
from typing import Any

import keras

from profcb.errors import harmless, is_lack_of_memory, one_line
from profcb.recording import frameworks
from profcb.recording.account.events import CallSite
from profcb.recording.engine.blame import call_site
from profcb.recording.engine.loop import Config, Loop
from profcb.recording.frameworks import keras_internals
from profcb.recording.frameworks.interface import Workload
from profcb.recording.frameworks.keras_internals import CALLS, PHASES
from profcb.recording.hooks.base import BaseProfiler
from profcb.recording.hooks.keras import timed_list
from profcb.recording.hooks.keras.batches import Batches
from profcb.recording.hooks.keras.followed_batches import FollowedBatches
from profcb.recording.process.messages import warn
from profcb.store.vocabulary import Phase, RunPart

Logs = dict[str, Any] | None


class KerasProfiler(BaseProfiler, keras_internals.ServesTfKeras, keras.callbacks.Callback):  # type: ignore[misc]
    """Subclasses say which number a run's first batch has."""

    def __init__(self, config: Config, phase: str) -> None:
        BaseProfiler.__init__(self, config)
        keras.callbacks.Callback.__init__(self)
        keras_internals.ServesTfKeras.__init__(self)
        self._phase = phase
        self._forget_call()

    def _forget_call(self) -> None:
        self._prepared: str | None = None  # the call that `set_model` announced
        self._call: str | None = None  # the outermost of fit, evaluate and predict that is running
        self._own_call: int | None = None  # the id of its frame, which holds the model and the data
        self._nested_call: FrameType | None = None
        self._list: weakref.ref[Any] | None = None  # the CallbackList that we have taken over
        self._batches: Batches | None = None  # of this call; None until they can be numbered
        self._hooked = False  # whether the ends of batches are heard of by their hooks
        self._over = self._gave_up = False

    @property
    def async_safe(self) -> bool:
        """Keras asks before it has given us a model. If so, we ignore the ends of batches."""
        return frameworks.of_keras().keras_runs_ahead

    def _first_number(self, initial_epoch: int) -> int | None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        of_call = ("_prepared", "_call", "_nested_call", "_list", "_batches")
        return super().__getstate__() | dict.fromkeys(of_call)

    def __exit__(self, *exception: Any) -> None:
        self._give_list_back()
        super().__exit__(*exception)

    @harmless
    def set_model(self, model: Any) -> None:
        calls = list(keras_internals.running_calls())
        if self._engine.loop and self._own_call in [id(outer) for outer in calls[1:]]:
            self._nested_call = self._nested_call if self._in_nested_call() else calls[0]
            return
        super().set_model(model)
        self._forget_call()  # the last one may have crashed
        if calls:  # the earliest that a callback hears of a call, and before any other's hook
            self._prepare(calls[0].f_code.co_name)

    @harmless
    def set_params(self, params: Any) -> None:
        if not self._in_nested_call():
            super().set_params(params)

    @harmless
    def on_train_begin(self, logs: Logs = None) -> None:
        if not self._in_nested_call():
            self._begin("fit")

    @harmless
    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if self._call == "fit" and not self._in_nested_call():
            self._number_batches(epoch)  # only now is `initial_epoch` known
            if self._batches:
                self._batches.begin_epoch(epoch)

    # These two spell out `harmless`, whose own call would be a fifth of what a step costs.
    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        try:
            if self._batches and not (self._nested_call and self._in_nested_call()):
                self._batches.begin(Phase.TRAIN, batch)
        except Exception as error:
            self._give_up(error)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        try:
            if (
                self._hooked
                and self._batches
                and not (self._nested_call and self._in_nested_call())
            ):
                self._batches.end(Phase.TRAIN, logs)
        except Exception as error:
            self._give_up(error)

    @harmless
    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self._batches and not self._in_nested_call():
            self._batches.end_epoch()

    @harmless
    def on_train_end(self, logs: Logs = None) -> None:
        self._end("fit")

    @harmless
    def on_test_begin(self, logs: Logs = None) -> None:
        if self._call is None:
            self._begin("evaluate")
        elif self._call == "fit" and (batches := self._hearing_of_tests()):
            batches.begin_validation()

    @harmless
    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if batches := self._hearing_of_tests():
            batches.begin(Phase.TEST, batch)

    @harmless
    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self._hooked and (batches := self._hearing_of_tests()):
            batches.end(Phase.TEST, logs)

    @harmless
    def on_test_end(self, logs: Logs = None) -> None:
        if self._call == "fit" and (batches := self._hearing_of_tests()):
            batches.end_validation()
        self._end("evaluate")

    @harmless
    def on_predict_begin(self, logs: Logs = None) -> None:
        if self._call is None:
            self._begin("predict")

    @harmless
    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._batches and self._call == "predict" and not self._in_nested_call():
            self._batches.begin(Phase.PREDICT, batch)

    @harmless
    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        if (
            self._hooked
            and self._batches
            and self._call == "predict"
            and not self._in_nested_call()
        ):
            self._batches.end(Phase.PREDICT, logs)

    @harmless
    def on_predict_end(self, logs: Logs = None) -> None:
        self._end("predict")

    def _in_nested_call(self) -> bool:
        """Whether Keras speaks of a call that another callback made, and passed us to."""
        if self._nested_call and self._nested_call not in keras_internals.running_calls():
            self._nested_call = None
        return self._nested_call is not None

    def _hearing_of_tests(self) -> Batches | None:
        """With phase="test", a callback's own `evaluate` counts as validation."""
        wanted = self._phase == Phase.TEST and self._call == "fit"
        return self._batches if wanted or not self._in_nested_call() else None

    @harmless
    def _prepare(self, call: str) -> None:
        self._engine.end(failed=True)
        self._forget_call()
        self._prepared, self._own_call = call, id(frame := keras_internals.running_call())
        own_call = call == CALLS[self._phase]
        if not own_call and (call, self._phase) != ("fit", Phase.TEST):
            if self._engine.config.schedule is not None:
                phase = PHASES[call]
                warn(f"{call} is not profiled, since phase is {self._phase!r}. Pass {phase=}.")
            return
        dataset, size = keras_internals.data_of_running_call() if own_call else (None, None)
        model = self.model
        workload = Workload(
            frameworks.of_model(model),
            self._phase,
            trains=call == "fit",
            get_model=lambda: model,
            dataset=dataset,
            batch_size=size,
        )
        self._engine.begin(
            Loop(
                workload,
                CallSite(call, *call_site(frame)),
                name=call if own_call else "validation",
                step_part=RunPart.STEPS if own_call else RunPart.VALIDATION,
                idle_part=RunPart.CALL_SETUP,
                find_frame=keras_internals.running_call,
            )
        )
        if run := self._engine.run:
            keras_internals.hear_of_failures(self._failed)
            if callbacks := keras_internals.list_that_calls(self):
                timed_list.take_over(callbacks, self, run, self._finish)
                self._list = weakref.ref(callbacks)
                self._engine.plan(
                    may_end_sooner=any(map(keras_internals.may_stop, callbacks.callbacks))
                )

    @harmless
    def _give_up(self, error: Exception) -> None:
        """As on a Keras or a model that is not built as we expect. The next call starts anew."""
        if not self._gave_up:
            self._gave_up, self._batches = True, None
            warn(f"{self._call or self._prepared or 'the call'} is not profiled: {one_line(error)}")
            self._give_list_back()
            self._engine.end(failed=True)

    @harmless
    def _failed(self, error: BaseException) -> None:
        """Only now are the error and the memory at hand. Any other crash is noticed later."""
        if is_lack_of_memory(error):
            self._give_list_back()
            self._engine.end(failed=True, error=error)

    def _begin(self, call: str) -> None:
        if self._prepared != call:  # a ready-made CallbackList calls no `set_model`
            self._prepare(call)
        self._prepared, self._call = None, call
        if call != "fit":
            self._number_batches(0)

    def _number_batches(self, initial_epoch: int) -> None:
        if self._batches is None and not self._gave_up and (loop := self._engine.loop):
            first = self._first_number(initial_epoch if loop.step_part == RunPart.STEPS else 0)
            self._hooked = not loop.workload.framework.keras_runs_ahead
            kind = Batches if self._hooked else FollowedBatches
            params = self.params or {}
            self._batches = kind(self._engine, loop, params, first, initial_epoch, self._give_up)

    def _end(self, call: str) -> None:
        if self._call == call and not self._in_nested_call():
            batches, self._call, self._batches, self._over = self._batches, None, None, True
            if batches:
                batches.end_call()
            if self._list is None:
                self._finish()

    @harmless
    def _finish(self) -> None:
        """Every callback has heard of the end of a call, which may be a validation."""
        if self._over:
            self._over = False
            self._give_list_back()
            self._engine.end()

    def _let_go(self) -> None:
        """For a callback that profcb keeps: the script must be able to free its model."""
        keras.callbacks.Callback.set_model(self, None)

    @harmless
    def _give_list_back(self) -> None:
        held, self._list = self._list, None
        if held and (callbacks := held()):
            timed_list.give_back(callbacks, self)


def checked_phase(phase: str) -> str:
    if not isinstance(phase, str) or phase not in CALLS:
        raise ValueError(f"phase must be 'train', 'test' or 'predict'; got {phase!r}")
    return phase
