"""Timing the other callbacks of a list. They are never changed: Keras calls stand-ins for them."""

import contextlib
import operator
import os
import string
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import keras

from profcb.recording.engine.event_log import details_of_hook
from profcb.recording.engine.run import Run
from profcb.recording.frameworks import keras_internals
from profcb.recording.frameworks.keras_internals import (
    ServesTfKeras,
    is_built_in,
    is_of_keras,
    overrides,
)
from profcb.recording.hooks.base import BaseProfiler
from profcb.recording.process import clock
from profcb.store.run_record import HookDetails

_HOOKS = [name for name in vars(keras.callbacks.Callback) if name.startswith("on_")]
_OLD_NAMES = {"on_train_batch_begin": "on_batch_begin", "on_train_batch_end": "on_batch_end"}
_CALLS_HOOKS = ("on_", "_on_", "_call_batch_hook")
_COSTLY_OPTIONS = (
    "save_freq save_weights_only save_best_only histogram_freq embeddings_freq write_images "
    "write_graph update_freq restore_best_weights monitor"
)
_hook_loops: dict[int, CodeType] = {}  # by identity, since hashing code is slow


class _StandIn:
    def __init__(self, callback: Any, run: Run, untimed: set[str]) -> None:
        self.stands_for = callback
        real = callback
        while isinstance(real, _StandIn):  # of a second profcb callback
            real = real.stands_for
        for method in (name for name in _HOOKS if name not in untimed):
            own = (
                name for name in (method, _OLD_NAMES.get(method)) if name and overrides(real, name)
            )
            if hook := next(own, None):
                timed = run.log.timed(
                    callback, method, type(real).__name__, hook, _details(real, hook)
                )
                vars(self)[method] = timed

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("stands_for"), name)


class _Passes:
    """A hook that is not timed. Having no `__set__`, it gives way to one that is."""

    def __init__(self, name: str) -> None:
        self._get = operator.attrgetter(f"stands_for.{name}")

    def __get__(self, stand_in: object, owner: object = None) -> Any:
        return self._get(stand_in)


for _name in _HOOKS:
    setattr(_StandIn, _name, _Passes(_name))


class _Last(ServesTfKeras, keras.callbacks.Callback):  # type: ignore[misc]
    """Tells that every other callback has heard of a call's end."""

    def __init__(self, ended: Callable[[], None]) -> None:
        keras.callbacks.Callback.__init__(self)
        ServesTfKeras.__init__(self)
        self.on_train_end = self.on_test_end = self.on_predict_end = lambda logs=None: ended()

    # Ignores any arguments with no Python frame. The inherited hooks take two frames each.
    on_train_batch_begin = on_train_batch_end = "".format


class _Members:
    """The attribute `callbacks` of a list. Only Keras's loops over a hook get the stand-ins."""

    def __init__(self, pooled: set[str]) -> None:
        self._pooled = pooled
        self._given: list[Any] = []
        self._called: list[Any] = []
        self.profilers: list[tuple[Any, Run, _Last]] = []

    def __get__(self, callbacks: Any, owner: object = None) -> Any:
        if callbacks is None:
            return self
        given, caller = callbacks.__dict__["callbacks"], sys._getframe(1)
        if id(caller.f_code) not in _hook_loops:
            if not (caller.f_code.co_name.startswith(_CALLS_HOOKS) and is_of_keras(caller)):
                return given
            _hook_loops[id(caller.f_code)] = caller.f_code
        if given != self._given:  # a callback has changed the list
            self.arrange(given)
        return self._called

    def __set__(self, callbacks: Any, given: Any) -> None:
        vars(callbacks)["callbacks"] = given

    def arrange(self, given: list[Any]) -> None:
        """A profiler comes first, so that it hears of an event before others spend time on it."""
        called = self._given = list(given)
        for profiler, run, last in self.profilers:
            others = [
                each
                if isinstance(each, (BaseProfiler, _Last))
                else _StandIn(each, run, self._pooled)
                for each in called
                if each is not profiler
            ]
            called = [profiler, *others, last]
        self._called = called


def _details(callback: Any, hook: str) -> HookDetails:
    if not is_built_in(method := getattr(callback, hook)):
        return details_of_hook(method)
    options = {name: vars(callback).get(name) for name in _COSTLY_OPTIONS.split()}
    if isinstance(path := vars(callback).get("filepath"), (str, os.PathLike)):
        with contextlib.suppress(ValueError):  # Keras says what is wrong with the path
            fields = (field for _, field, _, _ in string.Formatter().parse(os.fspath(path)))
            options["filepath_fields"] = sorted(filter(None, fields))
    return HookDetails(options={name: repr(v) for name, v in options.items() if v is not None})


def take_over(callbacks: Any, profiler: Any, run: Run, ended: Callable[[], None]) -> None:
    if not isinstance(members := getattr(kind := type(callbacks), "callbacks", None), _Members):
        # Training does not wait for the hooks that run in a pool.
        members = _Members(keras_internals.hooks_on_other_threads(callbacks))
        names = {"__module__": kind.__module__, "callbacks": members}
        callbacks.__class__ = type(kind.__name__, (kind,), names)
    # Without what a call that crashed has left there.
    members.profilers = [p for p in members.profilers if p[0] is not profiler and p[1].is_open]
    members.profilers.append((profiler, run, _Last(ended)))
    members.arrange(callbacks.callbacks)


def give_back(callbacks: Any, profiler: Any) -> None:
    if isinstance(members := getattr(type(callbacks), "callbacks", None), _Members):
        members.profilers = [each for each in members.profilers if each[0] is not profiler]
        members.arrange(callbacks.callbacks if members.profilers else [])
        if not members.profilers:
            callbacks.__class__ = type(callbacks).__base__


class BatchClock(ServesTfKeras, keras.callbacks.Callback):  # type: ignore[misc]
    """Adds up the time of a call's batches."""

    def __init__(self) -> None:
        keras.callbacks.Callback.__init__(self)
        ServesTfKeras.__init__(self)
        self.seconds = self._began_at = 0.0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._began_at = clock.now()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.seconds += clock.now() - self._began_at

    on_test_batch_begin = on_predict_batch_begin = on_train_batch_begin
    on_test_batch_end = on_predict_batch_end = on_train_batch_end
