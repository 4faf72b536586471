"""How long the script's running loops are meant to be, by their text and its variables."""

import ast
import builtins
import functools
import inspect
import math
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from profcb.recording.engine.blame import is_the_users_file
from profcb.recording.engine.source_code import LOOPS, called_name, outline_of
from profcb.recording.process.frames import own_local

_HARMLESS = {"range", "len", "int", "round", "min", "max"}
_SAME_LENGTH = {"enumerate", "tqdm", "iter", "reversed", "iterate", "progressbar", "track"}


class Turns(NamedTuple):
    """Of all the loops around a call, together."""

    total: int | None
    done_share: float  # at least
    may_break: bool


def turns_around(frames: Iterable[FrameType]) -> Turns:
    """The user's frames, the outermost first."""
    loops = [(frame, loop) for frame in frames for loop in _loops_at(frame)]
    lengths = [
        _length(each.iter, frame) if isinstance(each, ast.For) else None for frame, each in loops
    ]
    done, size = 0.0, 1.0
    for (frame, loop), length in zip(loops, lengths, strict=True):
        if not length or (position := _position(loop, frame)) is None:
            break
        size /= length
        done += position * size
    total = None if None in lengths else math.prod(each or 0 for each in lengths)
    return Turns(total, done, any(_may_break(loop) for _, loop in loops))


def _loops_at(frame: FrameType) -> list[ast.AST]:
    """A call in a loop's first line comes before that loop."""
    around = outline_of(frame.f_code.co_filename).loops.get(line := frame.f_lineno, [])
    return [each for each in around if line >= getattr(each, "body", [each])[0].lineno]


@functools.lru_cache(maxsize=64)
def _may_break(loop: ast.AST) -> bool:
    return any(isinstance(node, (ast.Break, ast.Return)) for node in ast.walk(loop))


def _without_wrappers(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Call) and called_name(node) in _SAME_LENGTH and node.args:
        node = node.args[0]
    if isinstance(node, ast.Call) and called_name(node) == "trange":
        return ast.Call(ast.Name("range", ast.Load()), node.args, [])
    return node


def _length(node: ast.expr, frame: FrameType) -> int | None:
    node = _without_wrappers(node)
    if isinstance(node, ast.Call) and called_name(node) == "zip":
        return min(filter(None, (_length(each, frame) for each in node.args)), default=None)
    try:
        if isinstance(node, ast.Call) and called_name(node) == "take":
            assert isinstance(node.func, ast.Attribute)
            limits = int(_value(node.args[0], frame)), _length(node.func.value, frame)
            return min((each for each in limits if each is not None and each >= 0), default=None)
        return len(_value(node, frame))
    except Exception:  # such as a generator, or a dataset that repeats
        return None


def _position(loop: ast.AST, frame: FrameType) -> int | None:
    """How many turns are over, where the loop's variable tells."""
    assert isinstance(loop, ast.For)
    try:
        if called_name(loop.iter) == "enumerate" and isinstance(loop.target, ast.Tuple):
            assert isinstance(loop.iter, ast.Call)
            starts = [*loop.iter.args[1:], *(each.value for each in loop.iter.keywords)]
            return int(_value(loop.target.elts[0], frame) - sum(_value(s, frame) for s in starts))
        values = _value(_without_wrappers(loop.iter), frame)
        return values.index(int(_value(loop.target, frame))) if isinstance(values, range) else None
    except Exception:
        return None


def _value(node: ast.expr, frame: FrameType) -> Any:
    """None of the script's functions is called but a `__len__`, and nothing is assigned."""
    names, own = {}, (*frame.f_code.co_varnames, *frame.f_code.co_cellvars)
    for each in ast.walk(node):
        if isinstance(each, ast.Name):
            value = own_local(frame, each.id)
            is_global = value is None and each.id not in own
            names[each.id] = frame.f_globals.get(each.id) if is_global else value
        elif not _is_harmless(each, frame):
            raise ValueError(each)
    return eval(ast.unparse(node), names | {name: getattr(builtins, name) for name in _HARMLESS})


def _is_harmless(node: ast.AST, frame: FrameType) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", None) in _HARMLESS
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        return not _runs_users_code(node, frame)
    return not isinstance(node, (ast.NamedExpr, *LOOPS))


def _runs_users_code(node: ast.Attribute | ast.Subscript, frame: FrameType) -> bool:
    """Such as a property that shuffles."""
    kind = type(_value(node.value, frame))
    names = [node.attr, "__getattr__"] if isinstance(node, ast.Attribute) else ["__getitem__"]
    members = (inspect.getattr_static(kind, name, None) for name in names)
    codes = (getattr(getattr(each, "fget", each), "__code__", None) for each in members)
    return any(is_the_users_file(code.co_filename) for code in codes if code)
