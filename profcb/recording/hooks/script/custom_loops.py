"""Finding the steps of a script's own loop, in its repeated calls from one line.

One line leads at a time, and a step runs from one of its calls to the next. Whatever else the loop
calls in between is part of that step.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import TYPE_CHECKING, Any

from profcb.errors import harmless, one_line
from profcb.recording import frameworks
from profcb.recording.account import events
from profcb.recording.account.account import bounded
from profcb.recording.account.events import CallSite
from profcb.recording.engine.loop import Loop
from profcb.recording.frameworks.arguments import has_grown, largest_captured, size_of_batch
from profcb.recording.frameworks.interception import wrap_method
from profcb.recording.frameworks.interface import Framework, Functions, Workload
from profcb.recording.frameworks.tensorflow import TENSORFLOW
from profcb.recording.hooks.script.script import Script
from profcb.recording.process import clock
from profcb.store.run_record import Argument, ArgumentKind
from profcb.store.vocabulary import Phase, RunPart

if TYPE_CHECKING:  # it imports NumPy, and the script comes first
    from profcb.recording.engine.engine import Engine

_ON_BATCH = {
    "train_on_batch": Phase.TRAIN,
    "test_on_batch": Phase.TEST,
    "predict_on_batch": Phase.PREDICT,
}
_UPDATES = ("apply", "apply_gradients", "minimize")
_GROWTHS_IN_A_ROW = 6  # which lengths that are drawn at random have once in 5,000 times
_CALLS_IN_A_ROW = 3  # after which another line has a loop of its own


@dataclass(eq=False)
class _Line:
    """What decides whether it leads."""

    site: CallSite
    calls: int = 0
    leads: int = 0
    trains: bool = False
    traced_for: dict[str, tuple[Argument, object]] = field(default_factory=dict)
    grew: dict[str, int] = field(default_factory=dict)  # how many times in a row, by argument


def _compiled_so_far(framework: Framework) -> tuple[int, int]:
    return framework.runtime.tracing_so_far(), framework.runtime.xla_so_far()


class CustomLoops:
    def __init__(self, script: Script) -> None:
        self._script, self._log = script, script.log
        self._engine: Engine | None = None
        self._lines: dict[CallSite, _Line] = {}
        self._leader: _Line | None = None
        self._latest: _Line | None = None
        self._running = False  # whether the latest call is
        self._in_a_row, self._ended_at = 0, 0.0
        self._waited: float | None = None  # for input, since the latest call

    def watch_functions(self, framework: Framework, module: Any) -> None:
        if functions := framework.functions:
            around = functools.partial(self._around_function, framework, functions)
            functions.watch(module, around, self._around_fetch, self._script.blamer.is_the_users)

    def watch_keras(self, keras: Any) -> None:
        framework = frameworks.of_keras() if keras.__name__ == "keras" else TENSORFLOW
        for name in _ON_BATCH:
            wrap_method(keras.Model, name, functools.partial(self._around_method, framework, name))
        legacy = getattr(keras.optimizers, "legacy", None)
        for kind in {keras.optimizers.Optimizer, getattr(legacy, "Optimizer", object)}:
            for name in (n for n in _UPDATES if hasattr(kind, n)):
                wrap_method(kind, name, functools.partial(self._around_method, framework, name))

    @harmless
    def rest(self) -> None:
        """Something that is no part of a step begins."""
        if self._engine:
            self._end_validation()
            self._engine.end_step()

    def end(self, *, failed: bool = False) -> None:
        self._waited = None
        if self._engine and self._script.is_at_home:
            self._end_validation()
            self._engine.end(failed=failed)

    def _give_up(self, error: Exception) -> None:
        self._script.run.warnings.once("loop", f"a loop is not profiled: {one_line(error)}")

    def _around_fetch(self, method: Any, caller: FrameType, args: Any, kwargs: Any) -> Any:
        began_at, batch = clock.now(), method(*args, **kwargs)
        if not self._script.depth and self._engine and self._script.is_at_home:
            self._waited = (self._waited or 0.0) + clock.now() - began_at
        return batch

    def _count_wait(self) -> None:
        """Only once another call follows, since the script may go on fetching after its loop."""
        waited, self._waited = self._waited, None
        if self._engine and waited is not None:
            self._engine.input.fetched(clock.now() - waited)

    def _around_function(
        self,
        framework: Framework,
        functions: Functions,
        method: Any,
        caller: FrameType,
        args: Any,
        kwargs: Any,
    ) -> Any:
        if not self._is_the_scripts(caller, framework):
            with self._timing_elsewhere(lambda: functions.name_of(args[0]), caller, framework):
                return method(*args, **kwargs)
        try:
            function, tracings = args[0], functions.tracings(args[0])
            line = self._line(functions.name_of(function), caller)
        except Exception:  # a subclass that is not built as we expect
            return method(*args, **kwargs)
        self._log.describe_call(line.site, function)
        result = self._run(line, framework, method, args, kwargs, model=None)
        if line is self._leader and self._engine and not self._engine.timer.finished:
            with contextlib.suppress(Exception):
                self._engine.count_examples(size_of_batch(functions.inputs(args[1:], result)))
        if functions.tracings(function) != tracings:
            with contextlib.suppress(Exception):  # the arguments are the user's, of any kind
                self._note_change(line, functions.traced_for(function, args[1:], kwargs))
                if functions.trains(args[1:], result):
                    self._note_training(line)
                captured = largest_captured(function) if line.calls == 1 else None
                self._log.emit(events.CallDescribed(line.site, captured=captured))
        return self._observed(line, result, None)

    def _observed(self, line: _Line, result: Any, model: Any) -> Any:
        if line.trains and (observer := self._script.observer):
            observer.trained(result, model)
        return result

    def _around_method(
        self,
        framework: Framework,
        name: str,
        method: Any,
        caller: FrameType,
        args: Any,
        kwargs: Any,
    ) -> Any:
        trains = _ON_BATCH.get(name, Phase.TRAIN) == Phase.TRAIN
        if name in _UPDATES and self._script.observer:
            pairs = []
            if name == "apply_gradients" and args[1:]:  # they may come as a `zip`
                pairs = list(args[1])
                args = args[0], pairs, *args[2:]
            self._script.observer.optimizes(args[0], [each[-1] for each in pairs])
        if not self._is_the_scripts(caller, framework):
            if trains and self._latest and self._script.depth and self._running:
                self._note_training(self._latest)  # a function that is being traced updates weights
            with self._timing_elsewhere(lambda: name, caller, framework):
                return method(*args, **kwargs)
        line, model = self._line(name, caller), args[0] if name in _ON_BATCH else None
        self._log.describe_call(line.site, model)
        if trains:
            self._note_training(line)
        return self._observed(line, self._run(line, framework, method, args, kwargs, model), model)

    @harmless
    def _is_the_scripts(self, caller: FrameType, framework: Framework) -> bool:
        script = self._script
        if script.depth or not script.is_at_home or framework.runtime.inside_function():
            return False
        return script.blamer.caller(caller, direct=True) is not None

    def _timing_elsewhere(
        self, name: Callable[[], str], caller: FrameType, framework: Framework
    ) -> contextlib.AbstractContextManager[None]:
        """For a call that the user's code makes on another thread."""
        script = self._script
        if script.is_on_other_thread and script.blamer.is_the_users(caller):
            with contextlib.suppress(Exception):
                if not framework.runtime.inside_function():
                    return script.timing(script.site(name(), caller))
        return contextlib.nullcontext()

    def _line(self, name: str, caller: FrameType) -> _Line:
        site = bounded(CallSite(name, caller.f_code.co_filename, caller.f_lineno), self._lines)
        if site not in self._lines:
            self._lines[site] = _Line(site)
        return self._lines[site]

    def _run(
        self, line: _Line, framework: Framework, method: Any, args: Any, kwargs: Any, model: Any
    ) -> Any:
        script = self._script
        self._in_a_row = self._in_a_row + 1 if line is self._latest else 1
        self._latest = line
        line.calls += 1
        self._place(line, framework, model, args[1:])
        traced = None if line is self._leader else _compiled_so_far(framework)
        script.depth, self._running, began_at = 1, True, clock.now()
        try:
            return method(*args, **kwargs)
        finally:
            script.depth, self._running, self._ended_at = 0, False, clock.now()
            self._note_call(line, framework, traced, began_at)

    @harmless
    def _note_call(
        self, line: _Line, framework: Framework, before: tuple[int, int] | None, began_at: float
    ) -> None:
        self._log.emit(events.Called(line.site, self._ended_at - began_at))
        if line is self._leader and self._engine:
            self._engine.timer.body_ended_at = self._ended_at
        elif before and (now := _compiled_so_far(framework)) != before:
            by_xla = now[1] != before[1]
            self._log.claim(events.Compiled(began_at, self._ended_at, line.site, by_xla))
            if self._engine:
                self._engine.timer.has_traced()

    @harmless
    def _place(self, line: _Line, framework: Framework, model: Any, arguments: Any) -> None:
        """As the start of a step, as validation, or inside the leader's step."""
        leader = self._leader
        if leader and self._engine and leader.trains and not line.trains and leader.calls > 1:
            self._count_wait()
            if self._in_a_row >= _CALLS_IN_A_ROW:
                self._validate(self._engine)
            return
        # One that comes round again may only feed the leader, as a function of gradients does.
        feeds = leader and leader.trains and not line.trains and line.calls > 1
        outranks = leader is None or (leader.calls < 2 and not feeds)
        # Two short loops that alternate are one step, so each return to the lead is harder.
        if line is not leader and (outranks or self._in_a_row >= _CALLS_IN_A_ROW * 4**line.leads):
            self._lead(line, framework, model, arguments)
        self._count_wait()
        if line is self._leader and self._engine:
            self._end_validation()
            self._engine.step(line.calls)
            self._engine.input.look_at(arguments)

    def _lead(self, line: _Line, framework: Framework, model: Any, arguments: Any) -> None:
        self.end()
        if self._engine is None:
            with self._log.within(RunPart.PROFILING):
                self._engine = self._make_engine()
        name = line.site.name
        workload = Workload(
            framework,
            _ON_BATCH.get(name, Phase.TRAIN),
            line.trains,
            function=name,
            # Nothing tells when the loop is over, and the script must be able to free its model.
            get_model=(lambda: None) if model is None else weakref.ref(model),
            batch_size=size_of_batch(arguments) if name in _ON_BATCH else None,
        )
        self._leader = line
        line.leads += 1
        self._engine.begin(Loop(workload, line.site, name, counts_as_call=False))

    def _make_engine(self) -> Engine:
        from profcb.recording.engine.engine import Engine
        from profcb.recording.hooks.base import checked

        script = self._script
        script.folder.make()
        engine = Engine(checked(script.folder.path, script.schedule, verbose=False))
        script.host(engine)
        return engine

    def _validate(self, engine: Engine) -> None:
        batches = 1
        if self._log.part != RunPart.VALIDATION:
            engine.between(Phase.VALIDATION, RunPart.VALIDATION)
            self._log.emit(events.ValidationBegan())
            batches = self._in_a_row
        self._log.progress_at = clock.now()
        self._log.emit(events.Validated(batches))

    def _end_validation(self) -> None:
        if self._log.part == RunPart.VALIDATION:
            self._log.enter(RunPart.OUTSIDE, self._ended_at)

    def _note_training(self, line: _Line) -> None:
        if not line.trains:
            line.trains = True
            self._log.emit(events.CallDescribed(line.site, trains=True))

    def _note_change(self, line: _Line, now: dict[str, tuple[Argument, object]]) -> None:
        before, line.traced_for = line.traced_for, now
        changed = []
        for name, (each, key) in now.items():
            if name in before and before[name][1] != key:
                grew = each.kind == ArgumentKind.SHAPE and has_grown(before[name][1], key)
                line.grew[name] = line.grew.get(name, 0) + 1 if grew else 0
                changed.append(replace(each, grows=line.grew[name] >= _GROWTHS_IN_A_ROW))
        self._log.emit(events.CallDescribed(line.site, changed=tuple(changed[:2])))
