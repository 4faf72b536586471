"""Where a script makes its pipeline, its loader and its model, noted as it does so."""

import ast
import functools
import itertools
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from profcb.errors import UnsuitableError
from profcb.recording.engine.blame import Blamer
from profcb.recording.engine.source_code import called_name, outline_of
from profcb.recording.frameworks.interception import wrap_method
from profcb.recording.hooks.script.imports import AfterImport
from profcb.recording.hooks.script.planned_loops import turns_around
from profcb.recording.process.frames import own_frames, own_local
from profcb.recording.process.parsing import parse
from profcb.tuning.edits import Site


class _Caller(NamedTuple):
    """One of the user's frames around a call."""

    file: str
    line: int
    function: str  # as the script calls it, so a class for its `__init__`


class Sites:
    def __init__(self) -> None:
        self._blamer, self._fit = Blamer(), Site("fit", "", 0)
        self._made: defaultdict[Site, list[Any]] = defaultdict(list)
        self._callers: defaultdict[Site, set[_Caller]] = defaultdict(set)
        self._is_watching, self._fit_is_in_loop = True, False

    def watch(self) -> None:
        def in_keras(keras: Any) -> None:
            self._wrap(keras.Model, "compile")
            if loader := getattr(keras.utils, "PyDataset", None):
                self._wrap(loader, "__init__")

        def in_tensorflow(tf: Any) -> None:
            self._wrap(tf.data.Dataset, "__init__")

        AfterImport(
            {"keras": in_keras, "tf_keras": in_keras, "tensorflow": in_tensorflow}
        ).install()

    def _wrap(self, owner: type, name: str) -> None:
        def noting(method: Any, caller: FrameType, args: Any, kwargs: Any) -> Any:
            if self._is_watching and (frames := self._own_frames()):
                self._made[site := _site_of(frames[0])].append(args[0])
                self._callers[site].update(map(_caller_of, frames))
            return method(*args, **kwargs)

        wrap_method(owner, name, noting)

    def _own_frames(self) -> list[FrameType]:
        return list(filter(self._blamer.is_the_users, own_frames()))

    def stop_at_fit(self) -> None:
        self._is_watching = False
        if frames := self._own_frames():
            self._fit = _site_of(frames[0])._replace(called="fit")
            self._callers[self._fit].update(map(_caller_of, frames))
            self._fit_is_in_loop = turns_around(reversed(frames)).total != 1

    @property
    def fit(self) -> Site:
        if not self._fit.file:
            raise UnsuitableError("a library calls fit")
        return self._fit

    @property
    def top(self) -> Site:
        return Site("", os.path.realpath(sys.modules["__main__"].__file__ or ""), 1)

    def of(self, made: object, called: str) -> Site:
        """The latest call that has made or compiled it."""
        for site, own in reversed(self._made.items()):
            if any(each is made for each in own):
                return site._replace(called=called)
        raise UnsuitableError(f"the script does not call {called} for it itself")

    def others_from(self, site: Site) -> list[Any]:
        """All that the same call has made, as in a function that builds several."""
        return self._made[site._replace(called="")]

    def of_compile(self, model: Any) -> Site:
        """A setting there stays on the model, whereas a plan checks each `fit` anew."""
        site = self.of(model, "compile")
        if any(each is not model for each in self.others_from(site)):
            raise UnsuitableError(f"{site} compiles several models")
        if self._may_fit_again:
            raise UnsuitableError(f"at {site} it would stay in force for other calls of fit")
        return site

    def of_data(self, made: object, called: str) -> Site:
        """A launch ends at the first `fit`, so what the call makes after that is never tried."""
        site = self.of(made, called)
        callers = self._callers[site._replace(called="")]
        is_in_loop = any(outline_of(each.file).loops.get(each.line) for each in callers)
        runs_again = (is_in_loop and self._fit_is_in_loop) or self._has_call_to_come(callers)
        if runs_again and self._may_fit_again:
            raise UnsuitableError(f"{site} may also make the data of a later fit")
        return site

    @property
    def fit_runs_again(self) -> bool:
        """Whether its own line may."""
        return self._fit_is_in_loop or self._has_call_to_come(self._callers[self._fit])

    @property
    def _may_fit_again(self) -> bool:
        return self.fit_runs_again or sum(called_name(call) == "fit" for call in self._calls) > 1

    def _has_call_to_come(self, callers: set[_Caller]) -> bool:
        """Whether the source calls one of their functions at a line that was not seen to."""
        functions = {each.function for each in callers}
        seen = {(each.file, each.line) for each in callers}
        return any(
            seen.isdisjoint((file, line) for line in range(call.lineno, (call.end_lineno or 0) + 1))
            for file, call in self._calls_by_file
            if called_name(call) in functions
        )

    def calls_of(self, *names: str) -> Iterator[Site]:
        for file, call in self._calls_by_file:
            if (called := called_name(call)) in names:
                yield Site(called or "", file, call.lineno)

    def passes(self, *keywords: str) -> bool:
        return any(each.arg in keywords for call in self._calls for each in call.keywords)

    @property
    def _calls(self) -> list[ast.Call]:
        return [call for _, call in self._calls_by_file]

    @functools.cached_property
    def _calls_by_file(self) -> list[tuple[str, ast.Call]]:
        files = {self.top.file, *(each.file for own in self._callers.values() for each in own)}
        trees = {file: parse("".join(linecache.getlines(file))) for file in files}
        nodes = ((file, node) for file, tree in trees.items() for node in ast.walk(tree))
        return [(file, node) for file, node in nodes if isinstance(node, ast.Call)]


def _caller_of(frame: FrameType) -> _Caller:
    if (function := frame.f_code.co_name) == "__init__":
        function = type(own_local(frame, "self")).__name__
    return _Caller(os.path.realpath(frame.f_code.co_filename), frame.f_lineno, function)


def _site_of(frame: FrameType) -> Site:
    positions: Iterable[Any] = getattr(frame.f_code, "co_positions", tuple)()
    _, line, _, column = next(itertools.islice(positions, frame.f_lasti // 2, None), (None,) * 4)
    tf = sys.modules.get("tensorflow")
    names = (name for name, value in frame.f_globals.items() if tf and value is tf)
    imported = (name for name in ("tf", "tensorflow") if name in frame.f_code.co_varnames)
    return Site(
        "",
        os.path.realpath(frame.f_code.co_filename),
        frame.f_lineno,
        (line, column) if line and column else None,
        next(names, None) or next(imported, None),
    )
