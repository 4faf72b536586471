"""The script's calls of `fit`, `evaluate` and `predict`, each given a callback."""

import contextlib
import functools
import inspect
import os
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from profcb.errors import one_line
from profcb.recording.account import events
from profcb.recording.account.events import CallSite
from profcb.recording.frameworks import keras_internals
from profcb.recording.frameworks.interception import wrap_method
from profcb.recording.frameworks.keras_internals import PHASES, callbacks_in
from profcb.recording.hooks.script.custom_loops import CustomLoops
from profcb.recording.hooks.script.script import Script
from profcb.recording.process import clock
from profcb.store.vocabulary import RunPart


class KerasCalls:
    def __init__(self, script: Script, loops: CustomLoops) -> None:
        self._script, self._loops = script, loops
        self._callbacks: dict[tuple[CallSite, int, int], Any] = {}

    def watch(self, keras: Any) -> None:
        for name in PHASES:
            signature = inspect.signature(getattr(keras.Model, name))
            wrap_method(keras.Model, name, functools.partial(self._around, name, signature))

    def _around(
        self,
        name: str,
        signature: inspect.Signature,
        method: Any,
        caller: FrameType,
        args: Any,
        kwargs: Any,
    ) -> Any:
        script = self._script
        at_home = script.is_at_home
        if (
            name != "fit"
            and script.is_on_other_thread
            and script.blamer.caller(caller, direct=True)
        ):
            with script.timing(script.site(name, caller)):
                return method(*args, **kwargs)
        if (at_home and script.depth and script.log.hook is None) or not (at_home or name == "fit"):
            return method(*args, **kwargs)  # such as the `evaluate` of validation
        with contextlib.ExitStack() as stack:
            try:
                call, site = signature.bind(*args, **kwargs), script.site(name, caller)
                if at_home and script.depth:
                    callback = stack.enter_context(self._nested(site))
                else:
                    callback = self._outermost(site, call.arguments, stack)
                if callback:
                    _add(callback, call.arguments, stack)
                    if at_home and script.observer and script.log.hook is None:
                        _add(script.observer.callback_for(name), call.arguments, stack)
                    args, kwargs = call.args, call.kwargs
            except Exception as error:
                script.run.warnings.once(name, f"this {name} is not profiled: {one_line(error)}")
            return method(*args, **kwargs)

    def _outermost(
        self, site: CallSite, arguments: dict[str, Any], stack: contextlib.ExitStack
    ) -> Any:
        script, at_home = self._script, self._script.is_at_home
        if not at_home and any(map(_is_profiler, callbacks_in(arguments.get("callbacks")))):
            return None
        if at_home:
            self._loops.rest()
            script.depth += 1
            stack.callback(setattr, script, "depth", 0)
        with script.log.within(RunPart.PROFILING) if at_home else contextlib.nullcontext():
            callback = self._callback_for(site, at_home)
        if at_home:
            stack.enter_context(self._set_up(site))
        stack.callback(callback._let_go)
        return stack.enter_context(callback)

    @contextlib.contextmanager
    def _set_up(self, site: CallSite) -> Iterator[None]:
        """What Keras does before a callback first hears of the call, and after it last does."""
        log, began_at = self._script.log, clock.now()
        try:
            with log.within(RunPart.CALL_SETUP):
                yield
        finally:
            log.emit(events.LoopWrapped(site, clock.now() - began_at))

    def _callback_for(self, site: CallSite, at_home: bool) -> Any:
        from profcb.recording.hooks.keras.callbacks import ProfileBatch

        script, key = self._script, (site, os.getpid(), threading.get_ident())
        if key not in self._callbacks:
            script.folder.make()
            verbose = script.verbose and not at_home
            callback = ProfileBatch(
                script.folder.path, script.schedule, phase=PHASES[site.name], verbose=verbose
            )
            if at_home:
                script.host(callback._engine)
            self._callbacks[key] = callback
        return self._callbacks[key]

    @contextlib.contextmanager
    def _nested(self, site: CallSite) -> Iterator[Any]:
        """A call that a hook makes is the hook's time. Its row says how much of it is set-up."""
        from profcb.recording.hooks.keras.timed_list import BatchClock

        log, batches, began_at = self._script.log, BatchClock(), clock.now()
        try:
            yield batches
        finally:
            seconds = clock.now() - began_at
            log.emit(events.Called(site, seconds, max(seconds - batches.seconds, 0.0), log.hook))


def _is_profiler(callback: object) -> bool:
    from profcb.recording.hooks.base import (
        BaseProfiler,  # which imports NumPy, and the script comes first
    )

    return isinstance(callback, BaseProfiler)


def _add(callback: Any, arguments: dict[str, Any], stack: contextlib.ExitStack) -> None:
    if not keras_internals.is_callback_list(given := arguments.get("callbacks")):
        arguments["callbacks"] = [*callbacks_in(given or None), callback]
    elif hasattr(callback, "async_safe"):
        keras_internals.join_list(given, callback)
        stack.callback(keras_internals.leave_list, given, callback)
