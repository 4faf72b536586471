"""What the text of the user's code tells about a line, and how that may be shown."""

import ast
import builtins
import functools
import itertools
import linecache
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from profcb.recording.process.parsing import parse
from profcb.store.redaction import shown, shown_command
from profcb.store.run_record import Tree

_COSTLY_SHARE = 0.005
LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Callee(NamedTuple):
    name: str  # as `numpy.append` for a module's function, or else the last word of the call
    package: str = ""  # of the module, or of the class of a global that is called


def root_and_attributes(node: ast.expr) -> tuple[ast.expr, list[str]]:
    """`np.random.rand` gives the node of `np`, and the two words after it."""
    words = list[str]()
    while isinstance(node, ast.Attribute):
        words.insert(0, node.attr)
        node = node.value
    return node, words


def callee_at(frame: FrameType, instruction: int) -> Callee | None:
    """A function that is written in C has no frame. Python 3.10 does not tell where a call is."""
    code = frame.f_code
    positions: Iterable[Any] = getattr(code, "co_positions", tuple)()
    position = next(itertools.islice(positions, instruction // 2, None), None)
    if position is None or None in position:
        return None
    first, last, start, end = position
    lines = [line.encode() for line in linecache.getlines(code.co_filename)[first - 1 : last]]
    if not lines:
        return None
    lines[-1] = lines[-1][:end]
    text = b"".join(lines)[start:]
    is_method = lines[0][:start].endswith(b".")  # as in a call that is chained on its own line
    try:
        node = parse(b"(" + text + b")", mode="eval").body
    except (SyntaxError, ValueError):
        return None
    if not isinstance(node, ast.Call):
        return None
    function, words = root_and_attributes(node.func)
    if not isinstance(function, ast.Name):
        return Callee(words[-1]) if words else None
    is_local = is_method or function.id in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    root = None if is_local else frame.f_globals.get(function.id, vars(builtins).get(function.id))
    if issubclass(type(root), ModuleType):
        module = str(vars(root).get("__name__"))
        return Callee(".".join([module, *words]), module.partition(".")[0])
    if words:
        return Callee(words[-1])
    return Callee(function.id, type(root).__module__.partition(".")[0])


def called_name(node: ast.AST) -> str | None:
    """The last word of a call, as `map` in `data.map(load)`."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", None)


def with_code(tree: Tree) -> Tree:
    """Reports get shared, so they hold the text of costly lines and of their callers alone."""
    seconds = [0.0] * len(tree.locations)
    for leaf in tree.leaves:
        for at in set(leaf.stack):
            seconds[at] += leaf.seconds
    least = _COSTLY_SHARE * sum(leaf.seconds for leaf in tree.leaves)
    locations = []
    for at, each in enumerate(tree.locations):
        if each.file and each.line:
            outline = outline_of(each.file)
            code = shown(linecache.getline(each.file, each.line)) if seconds[at] >= least else ""
            names = dict.fromkeys(re.findall(r"\w+", code))
            made_by = tuple(
                (name, outline.makers[name]) for name in names if name in outline.makers
            )
            loops = [loop.lineno for loop in outline.loops.get(each.line, [])]
            each = replace(each, loop=next(iter(loops), None), depth=len(loops))
            if code:
                header = shown(linecache.getline(each.file or "", loops[-1])) if loops else None
                each = replace(each, code=code, loop_code=header, made_by=made_by)
        locations.append(each)
    return replace(tree, locations=tuple(locations))


class Outline(NamedTuple):
    loops: dict[int, list[Any]]  # those around a line within its function, the outermost first
    makers: dict[str, str]  # for a variable or an attribute, the calls whose result it is given


def outline_of(file: str) -> Outline:
    return _outline("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=64)
def _outline(source: str) -> Outline:
    try:
        nodes = list(ast.walk(parse(source)))  # the outer ones first
    except (SyntaxError, ValueError, RecursionError):
        return Outline({}, {})
    loops: dict[int, list[Any]] = {}
    imported: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, LOOPS):
            for line in range(node.lineno, (node.end_lineno or 0) + 1):
                loops.setdefault(line, []).append(node)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            for line in range(node.body[0].lineno, (node.end_lineno or 0) + 1):
                loops.pop(line, None)
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {each.asname or each.name: parent + each.name for each in node.names}
    makers: defaultdict[str, set[str]] = defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                for name, value in _assigned(target, node.value):
                    makers[name].update(_makers(value, imported))
        elif isinstance(node, ast.FunctionDef) and node.decorator_list:
            outer = node.decorator_list[0]
            call = outer if isinstance(outer, ast.Call) else ast.Call(outer, [], [])
            makers[node.name].update(_makers(call, imported))
    return Outline(loops, {name: " ".join(sorted(own)) for name, own in makers.items() if own})


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, (ast.Name, ast.Attribute)):
        yield target.id if isinstance(target, ast.Name) else target.attr, value
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from _assigned(*pair)


def _makers(value: ast.expr, imported: dict[str, str]) -> Iterator[str]:
    """Only a library's names, since the user's own may be private."""
    if isinstance(value, ast.IfExp):
        yield from _makers(value.body, imported)
        yield from _makers(value.orelse, imported)
    elif isinstance(value, (ast.List, ast.ListComp)):
        yield "list"
    elif isinstance(value, ast.Call):
        function, words = root_and_attributes(value.func)
        if words[-1:] in (["tolist"], ["split"]):
            yield "list"
        elif isinstance(function, ast.Name) and function.id in imported:
            yield ".".join([imported[function.id], *words])
        elif isinstance(function, ast.Name) and function.id in ("list", "sorted"):
            yield "list"


def command_line() -> str | None:
    """How the script was started. A notebook has none."""
    main = sys.modules.get("__main__")
    if not (file := getattr(main, "__file__", None)) or "ipykernel" in sys.modules:
        return None
    module = getattr(getattr(main, "__spec__", None), "name", "__main__").removesuffix(".__main__")
    program = [file] if module == "__main__" else ["-m", module]
    return shown_command(["python", *program], list(map(str, sys.argv[1:])))
