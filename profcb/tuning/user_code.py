"""What the user's code can reach from a model or a loader, read without running any of it.

It errs to one side: code that it does not understand counts as having state.
"""

import argparse
import ast
import builtins
import contextlib
import functools
import hashlib
import inspect
import itertools
import linecache
import numbers
import os
import time
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from profcb.recording.engine.blame import is_the_users_file
from profcb.recording.frameworks import TRACED
from profcb.recording.frameworks.keras_internals import PACKAGES, is_built_in
from profcb.recording.process.parsing import parse
from profcb.tuning.job import FUNCTIONS

_PLAIN = (type(None), numbers.Number, str, bytes, range, slice, os.PathLike, types.EllipsisType)
_CONTAINERS = (list, tuple, set, frozenset, dict)
_LONGEST_CONTAINER = 10_000
_FRAMEWORKS = {*PACKAGES, "torch", *(p for each in TRACED.values() for p in each.runtime.PACKAGES)}
# Their objects hold data, and reading it changes nothing.
_OF_DATA = {"numpy", "pandas", "scipy", "ml_dtypes", "re", "logging", "functools"}
_CALLED_BY_PYTHON = {"__call__", "__getitem__", "__iter__", "__next__", "__getattr__"}
_SET_UP = {"build", "compile", "get_config", "from_config", "compute_output_shape"}
_NOT_OF_THE_STEP = {
    *_SET_UP,
    *FUNCTIONS,
    "history",
    "_inbound_nodes",
    "_outbound_nodes",
    "_inbound_nodes_value",
}
_CHANGING_FUNCTIONS = (setattr, delattr, next, exec, eval, globals, vars, input)
_CLOCKS = (time.time, time.monotonic, time.perf_counter, time.time_ns)
_CHANGING_METHODS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "now", "pop"),
    *("popitem", "popleft", "put", "remove", "reverse", "setdefault", "sort", "update"),
}
_DEFINITIONS = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)


class Reach:
    """The objects and functions that some roots lead to, through Keras and the user's own code."""

    def __init__(self, *roots: Any, skipped: Collection[str] = ()) -> None:
        """Methods with the names in `skipped` are taken not to run."""
        self.objects: dict[int, Any] = {}
        self.holders: list[Any] = []  # the objects and classes that the user's code defines
        self.definitions: list[ast.AST] = []
        self.state: str | None = None  # the first sign that a call depends on earlier ones
        self.draws = False  # whether the code calls for random numbers, from whichever library
        self._seen: set[tuple[int, bool]] = set()
        self._names: set[str] = set()  # of the attributes that the code mentions
        self._files: dict[str, ast.AST] = {}
        self._pending = [(root, True) for root in roots]
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            for holder in self.holders[:]:
                self._visit_attributes(holder, skipped)

    def digest(self) -> str:
        """Of the code alone, whatever its comments and its place in the file."""
        code = "".join(sorted(map(ast.unparse, self.definitions)))
        return hashlib.sha256(code.encode()).hexdigest()[:16]

    def _follow(self, *things: Any, by_user: bool = True) -> None:
        unseen = (each for each in things if (id(each), by_user) not in self._seen)
        self._pending += [(each, by_user) for each in unseen if not isinstance(each, _PLAIN)]

    def _visit(self, thing: Any, by_user: bool) -> None:
        if (id(thing), by_user) in self._seen:
            return
        self._seen.add((id(thing), by_user))
        is_new, self.objects[id(thing)] = id(thing) not in self.objects, thing
        if isinstance(thing, types.FunctionType) and is_the_users_file(thing.__code__.co_filename):
            self._read_function(thing, is_new)
        elif isinstance(thing, types.GeneratorType) and not self.definitions and thing.gi_frame:
            self._read(thing.gi_code, thing.gi_frame.f_globals | inspect.getgeneratorlocals(thing))
        elif _is_the_users(thing):
            self.holders += [thing] if is_new else []
        elif by_user and (why := _why_stateful(thing)):
            self.state = self.state or f"it uses {why}"
        if by_user and "random" in _home(thing):
            self.draws = True
        self._follow(*_contents(thing), by_user=by_user)
        self._follow(*_held_by_keras(thing), by_user=False)

    def _visit_attributes(self, holder: Any, skipped: Collection[str]) -> None:
        classes = (holder if isinstance(holder, type) else type(holder)).__mro__
        of_keras = {name for each in classes if is_built_in(each) for name in vars(each)}
        called = {name for name in of_keras if name[:2] != "__"} - _SET_UP | _CALLED_BY_PYTHON
        own = [each for each in classes if _package(each) not in (*_FRAMEWORKS, "builtins", "abc")]
        for owner in (*own, holder):
            for name, value in list(getattr(owner, "__dict__", {}).items()):
                is_hook = name in called and isinstance(owner, type)
                if name in skipped or not (is_hook or name in self._names):
                    continue
                if isinstance(value, types.FunctionType) and owner is not holder:
                    # A library's layer is no more Keras's own than the user's is.
                    self._read_function(value, id(value) not in self.objects)
                    self.objects[id(value)] = value
                self._follow(value)

    def _read_function(self, function: types.FunctionType, is_new: bool) -> None:
        if is_new and _package(function.__globals__.get("__name__")) not in _FRAMEWORKS:
            cells = dict(zip(function.__code__.co_freevars, _cells(function), strict=True))
            self._follow(*function.__defaults__ or (), *(function.__kwdefaults__ or {}).values())
            self._read(function.__code__, vars(builtins) | function.__globals__ | cells)

    def _read(self, code: types.CodeType, namespace: Mapping[str, Any]) -> None:
        place = f"{code.co_name} ({os.path.basename(code.co_filename)}:{{}})"
        if not (definitions := self._definitions_of(code)):
            self.state = self.state or f"the source of {code.co_name} cannot be read"
        for definition in definitions:
            self.definitions.append(definition)
            source = _Source(definition, namespace)
            self._names |= source.attributes()
            self._follow(*source.outer_values())
            if change := next(source.changes(), None):
                self.state = self.state or f"{place.format(change.lineno)} changes Python state"

    def _definitions_of(self, code: types.CodeType) -> list[ast.AST]:
        """Several, where lambdas share a line."""
        if (file := code.co_filename) not in self._files:
            self._files[file] = ast.Pass()
            with contextlib.suppress(SyntaxError, ValueError):
                self._files[file] = parse("".join(linecache.getlines(file)))
        return [
            node
            for node in ast.walk(self._files[file])
            if isinstance(node, _DEFINITIONS)
            and getattr(node, "name", code.co_name) == code.co_name
            and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
        ]


class _Source:
    """One function's syntax, with the values of the names that come from outside it."""

    def __init__(self, definition: ast.AST, namespace: Mapping[str, Any]) -> None:
        self._nodes, self._namespace = list(ast.walk(definition)), namespace
        names = [node for node in self._nodes if isinstance(node, ast.Name)]
        self._local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        # What it is given may be its caller's own, or may outlive the call. Its attributes do.
        self._given = {node.arg for node in self._nodes if isinstance(node, ast.arg)}
        self._local |= self._given
        # These lead to objects that outlive the call, and so does any other name for a part of one.
        self._shared = {node.id for node in names} - self._local
        bindings = [(n.iter, n.target) for n in self._nodes if isinstance(n, ast.For)]
        bindings += [(n.value, n.targets[0]) for n in self._nodes if isinstance(n, ast.Assign)]
        for value, target in bindings * 2:
            names = [each for each in ast.walk(target) if isinstance(each, ast.Name)]
            bound = {each.id for each in names if isinstance(each.ctx, ast.Store)}
            if self._is_shared(value):
                self._shared |= bound
            elif self._may_be_shared(value):
                self._given |= bound

    def attributes(self) -> set[str]:
        return {node.attr for node in self._nodes if isinstance(node, ast.Attribute)}

    def outer_values(self) -> Iterator[Any]:
        return map(self._value, self._nodes)

    def changes(self) -> Iterator[Any]:
        """The nodes that change something which outlives the call."""
        for node in self._nodes:
            is_stored = isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))
            if (
                isinstance(node, (ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom))
                or (isinstance(node, ast.Attribute) and is_stored)
                or (isinstance(node, ast.Subscript) and is_stored and self._may_be_shared(node))
                or (isinstance(node, ast.AugAssign) and self._is_shared(node.target))
                or (isinstance(node, ast.Call) and self._call_changes(node))
            ):
                yield node

    def _call_changes(self, call: ast.Call) -> bool:
        function = call.func
        if isinstance(function, ast.Attribute) and function.attr in _CHANGING_METHODS:
            is_of_module = isinstance(self._value(function.value), types.ModuleType)
            if self._may_be_shared(function.value) and not is_of_module:
                return True
        if any(self._value(function) is each for each in _CHANGING_FUNCTIONS):
            return True
        return any(each.arg == "out" and self._may_be_shared(each.value) for each in call.keywords)

    def _is_shared(self, node: ast.AST) -> bool:
        return self._leads_to(node, self._shared)

    def _may_be_shared(self, node: ast.AST) -> bool:
        return self._leads_to(node, self._shared | self._given)

    def _leads_to(self, node: ast.AST, names: set[str]) -> bool:
        if isinstance(node, ast.Attribute):
            return self._may_be_shared(node.value)
        if isinstance(node, ast.Subscript):
            return self._leads_to(node.value, names)
        if isinstance(node, (ast.IfExp, ast.BoolOp, ast.Tuple)):
            return any(self._leads_to(each, names) for each in ast.iter_child_nodes(node))
        return isinstance(node, ast.Name) and node.id in names

    def _value(self, node: ast.AST) -> Any:
        """Of an outer name, or of a module's attribute. Anything else gives None."""
        if isinstance(node, ast.Name) and node.id not in self._local:
            return self._namespace.get(node.id)
        if isinstance(node, ast.Attribute):
            owner = self._value(node.value)
            return getattr(owner, node.attr, None) if isinstance(owner, types.ModuleType) else None
        return None


def is_variable(thing: Any) -> bool:
    return hasattr(type(thing), "assign") and hasattr(type(thing), "numpy")


def _package(thing: Any) -> str:
    name = thing if isinstance(thing, str) else getattr(thing, "__module__", "")
    return str(name).partition(".")[0]


def _is_the_users(thing: Any) -> bool:
    """An object or a class whose attributes are followed where the code names them."""
    kind = thing if isinstance(thing, type) else type(thing)
    if _package(kind) in _FRAMEWORKS or isinstance(thing, _CONTAINERS):
        return False
    if isinstance(thing, (types.SimpleNamespace, argparse.Namespace)):
        return True
    methods = (each for each in vars(kind).values() if isinstance(each, types.FunctionType))
    is_own = any(is_the_users_file(each.__code__.co_filename) for each in methods)
    return is_own or kind.__module__ == "__main__" or any(map(is_built_in, kind.__mro__))


def _is_code(thing: Any) -> bool:
    return inspect.isroutine(thing) or isinstance(thing, (type, property))


def _home(thing: Any) -> str:
    return str(getattr(thing if _is_code(thing) else type(thing), "__module__", ""))


def _why_stateful(thing: Any) -> str | None:
    home = _home(thing)
    # Keras and JAX keep their seeds in variables and arguments, which a compiled step follows.
    if "random" in home and _package(home) not in (*PACKAGES, "jax"):
        return "a random generator"
    if any(thing is clock for clock in _CLOCKS):
        return "the clock"
    is_inert = _is_code(thing) or isinstance(thing, (*_CONTAINERS, types.ModuleType))
    if is_inert or _package(home) in _FRAMEWORKS | _OF_DATA:
        return None
    return f"one {type(thing).__name__} for all its calls"


def _cells(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # it is not assigned yet
            yield None


def _contents(thing: Any) -> list[Any]:
    if isinstance(thing, _CONTAINERS):
        members = thing.values() if isinstance(thing, dict) else thing
        return list(itertools.islice(members, _LONGEST_CONTAINER))
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, property):
        return [thing.fget]
    if inspect.isroutine(thing):
        return [getattr(thing, name, None) for name in ("__func__", "__self__", "__wrapped__")]
    if _package(type(thing)) in _FRAMEWORKS | {"functools"} and callable(thing):
        return [getattr(thing, "__dict__", {}).get("__wrapped__")]  # a compiled function
    return []


def _held_by_keras(thing: Any) -> list[Any]:
    """Such as a model's layers, loss and optimizer, and a layer's activation."""
    if isinstance(thing, types.FunctionType) and is_built_in(thing):
        return list(_cells(thing))
    if is_variable(thing):  # Keras 3 keeps these on the variable
        return [getattr(thing, name, None) for name in ("regularizer", "constraint")]
    if isinstance(thing, type) or not any(map(is_built_in, type(thing).__mro__)):
        return []
    held = getattr(thing, "__dict__", {})
    return [value for name, value in held.items() if name not in _NOT_OF_THE_STEP]
