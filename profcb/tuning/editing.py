"""Making edits in the user's source, in memory, so that its comments and layout stay."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import libcst as cst
from libcst import matchers
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

from profcb.errors import UnsuitableError
from profcb.tuning.edits import Append, AppendToData, AtTop, Edit, SetArgument, Site
from profcb.tuning.patches import Sources

_NO_SPACE = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_IMPORT = matchers.SimpleStatementLine(
    [matchers.Import() | matchers.ImportFrom(), matchers.ZeroOrMore()]
)
_HEADER = matchers.SimpleStatementLine(
    [matchers.Expr(matchers.SimpleString()) | matchers.ImportFrom(matchers.Name("__future__"))]
)


def edited(changes: Mapping[str, Sequence[Edit] | str]) -> tuple[Sources, dict[str, str]]:
    """The files with each change that can be made whole, and why the others are left out."""
    made: list[Edit] = []
    left_out = {}
    for name, edits in changes.items():
        try:
            if isinstance(edits, str):
                raise UnsuitableError(edits)
            _sources([*made, *edits])
            made += edits
        except UnsuitableError as error:
            left_out[name] = str(error)
    return _sources(made), left_out


def _sources(edits: Sequence[Edit]) -> Sources:
    by_file = defaultdict(list)
    for edit in edits:
        by_file[edit.site.file].append(edit)
    return {file: _Editor(file, own).result() for file, own in by_file.items()}


class _Editor(cst.CSTTransformer):
    def __init__(self, file: str, edits: Sequence[Edit]) -> None:
        if not Path(file).is_relative_to(Path.cwd().resolve()):
            raise UnsuitableError(f"{file} lies outside the current folder")
        try:
            wrapper = MetadataWrapper(cst.parse_module(Path(file).read_bytes()))
        except (OSError, SyntaxError, cst.ParserSyntaxError) as error:
            raise UnsuitableError(f"{file} cannot be read as Python") from error
        self._module, self._lines = wrapper.module, wrapper.module.code.splitlines()
        self._positions = wrapper.resolve(PositionProvider)
        self._parents = wrapper.resolve(ParentNodeProvider)
        self._at_top = [each for each in edits if isinstance(each, AtTop)]
        self._edits: defaultdict[cst.CSTNode, list[Edit]] = defaultdict(list)
        self._before: defaultdict[cst.CSTNode, list[str]] = defaultdict(list)
        self._moved: dict[Site, cst.Call] = {}
        for edit in (each for each in edits if not isinstance(each, AtTop)):
            self._edits[call := self._call_at(edit.site)].append(edit)
            if isinstance(edit, AppendToData) and edit.before:
                self._before[self._statement_of(call, edit.site)] += edit.before
            for site in edit.moved if isinstance(edit, Append) else ():
                self._moved[site] = self._movable(site, call, edit.site)

    def result(self) -> bytes:
        new = self._module.visit(self)
        before, after = (matchers.findall(each, matchers.Comment()) for each in (self._module, new))
        if len(after) < len(before):
            raise UnsuitableError("moving the shuffle would lose a comment")
        return new.bytes

    def _call_at(self, site: Site) -> cst.Call:
        name = matchers.Name(site.called)
        named = matchers.findall(self._module, matchers.Call(name | matchers.Attribute(attr=name)))
        found = []
        for call in named:
            start, end = self._positions[call].start, self._positions[call].end
            column = len(self._lines[end.line - 1][: end.column].encode())
            if site.end == (end.line, column) or (
                not site.end and start.line <= site.line <= end.line
            ):
                found.append(call)
        if len(found) != 1:
            raise UnsuitableError(f"{site} holds no single call of {site.called}")
        return cst.ensure_type(found[0], cst.Call)

    def _statement_of(self, node: cst.CSTNode, site: Site) -> cst.SimpleStatementLine:
        while not isinstance(node, (cst.BaseStatement, cst.BaseSuite)):
            node = self._parents[node]
        if not isinstance(node, cst.SimpleStatementLine):
            raise UnsuitableError(f"{site} is no statement on a line of its own")
        return node

    def _movable(self, site: Site, target: cst.Call, to: Site) -> cst.Call:
        """It must run whenever its target does, and its arguments must mean the same there."""
        apart = UnsuitableError(f"the {site.called} at {site} would have to move to {to}")
        if site.file != to.file:
            raise apart
        call = self._call_at(site)
        first, last = self._statement_of(call, site), self._statement_of(target, to)
        block: Any = self._parents[first]
        if id(self._parents[last]) != id(block) or matchers.findall(first, matchers.IfExp()):
            raise apart
        between = block.body[block.body.index(first) : block.body.index(last)]
        assigned = [
            each for line in between for each in matchers.findall(line, matchers.AssignTarget())
        ]
        if _names(call.args) & _names(assigned):
            raise apart
        # Whatever else reads the shuffled data, such as a split, must go on getting it.
        after = block.body[block.body.index(first) + 1 :]
        if between and (
            len(_names(assigned)) > 1 or not _is_only_passed_on(after, last, _names(assigned))
        ):
            raise apart
        return call

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.BaseExpression:
        if original_node in self._moved.values():
            source = cst.ensure_type(updated_node.func, cst.Attribute).value
            return source.with_changes(
                lpar=[*updated_node.lpar, *source.lpar], rpar=[*source.rpar, *updated_node.rpar]
            )
        call, appended = updated_node, ""
        for edit in self._edits[original_node]:
            if isinstance(edit, SetArgument):
                call = _with_argument(call, edit)
            elif isinstance(edit, AppendToData):
                call = _with_data_appended(call, edit)
            elif isinstance(edit, Append):
                appended += edit.code + "".join(map(self._code_of_moved, edit.moved))
        return _appended(call, appended) if appended else call

    def _code_of_moved(self, site: Site) -> str:
        alone = self._moved[site].with_changes(func=cst.Name(site.called), lpar=(), rpar=())
        return f".{self._module.code_for_node(alone)}"

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> Any:
        match updated_node.body:
            case [cst.Assign(targets=[target], value=value)] if target.target.deep_equals(value):
                if not original_node.deep_equals(
                    updated_node
                ):  # only the call that moved was in it
                    return cst.RemoveFromParent()
        added = [cst.parse_statement(code) for code in self._before[original_node]]
        if not added:
            return updated_node
        added[0] = added[0].with_changes(leading_lines=updated_node.leading_lines)
        return cst.FlattenSentinel([*added, updated_node.with_changes(leading_lines=())])

    def leave_Module(self, original_node: cst.Module, updated_node: cst.Module) -> cst.Module:
        body = list(updated_node.body)
        for after in sorted({each.after for each in self._at_top}, reverse=True):
            own = (each for each in self._at_top if each.after == after)
            codes = dict.fromkeys(code for each in own for code in each.statements)
            at = next((n for n, line in enumerate(body) if not matchers.matches(line, _HEADER)), 0)
            if after:
                at = max(at, _after_imports(body, set(after)))
            body[at:at] = map(cst.parse_statement, codes)
        return updated_node.with_changes(body=body)


def _after_imports(body: Sequence[cst.CSTNode], packages: set[str]) -> int:
    """After those that first bring one in. An exported notebook has more, below its training."""
    imports = [at for at, line in enumerate(body) if matchers.matches(line, _IMPORT)]
    at = next((at for at in imports if _names([body[at]]) & packages), max(imports, default=0))
    while at in imports:
        at += 1
    return at


def _names(nodes: Sequence[cst.CSTNode]) -> set[str]:
    found: list[Any] = [each for node in nodes for each in matchers.findall(node, matchers.Name())]
    return {each.value for each in found}


def _is_only_passed_on(lines: Sequence[cst.CSTNode], last: cst.CSTNode, names: set[str]) -> bool:
    """Whether the variable is replaced by what is made of it, or else never read again."""
    targets = _names(matchers.findall(last, matchers.AssignTarget()))
    rest = lines[list(lines).index(last) + 1 :]
    before = lines[: list(lines).index(last)]
    reading = [line for line in before if _names([line]) & names]
    is_passed_on = all(
        _names(matchers.findall(line, matchers.AssignTarget())) == names for line in reading
    )
    return is_passed_on and (targets == names or not _names(rest) & names)


def _appended(value: cst.BaseExpression, code: str) -> cst.BaseExpression:
    """Parentheses stay around the whole, as in a chain over many lines."""
    if not isinstance(value, (cst.Name, cst.Attribute, cst.Call, cst.Subscript)):
        inner, outer = value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]), {}
    else:
        inner, outer = (
            value.with_changes(lpar=(), rpar=()),
            {"lpar": value.lpar, "rpar": value.rpar},
        )
    whole = matchers.replace(
        cst.parse_expression(f"_value_{code}"), matchers.Name("_value_"), inner
    )
    return cst.ensure_type(whole, cst.Call).with_changes(**outer)


def _index_of(call: cst.Call, name: str, position: int | None) -> int | None:
    for at, each in enumerate(call.args):
        if each.keyword.value == name if each.keyword else at == position and not each.star:
            return at
    return None


def _with_value(call: cst.Call, at: int, value: cst.BaseExpression) -> cst.Call:
    args = list(call.args)
    args[at] = args[at].with_changes(value=value)
    return call.with_changes(args=args)


def _with_data_appended(call: cst.Call, edit: AppendToData) -> cst.Call:
    if (at := _index_of(call, "x", 0)) is None:
        raise UnsuitableError(f"{edit.site} does not name its data")
    return _with_value(call, at, _appended(call.args[at].value, edit.code))


def _with_argument(call: cst.Call, edit: SetArgument) -> cst.Call:
    value, args = cst.parse_expression(edit.code), list(call.args)
    if (at := _index_of(call, edit.name, edit.position)) is not None:
        return _with_value(call, at, value)
    added = cst.Arg(value, cst.Name(edit.name), _NO_SPACE)
    if args and args[-1].star == "**":
        return call.with_changes(args=[*args[:-1], added, args[-1]])
    if not args:
        return call.with_changes(args=[added])
    last = args.pop()
    # With one argument a line, it gets a line too. A comment stays behind its own argument.
    ending = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else None
    opening = call.whitespace_before_args
    if isinstance(ending, cst.ParenthesizedWhitespace) and isinstance(
        opening, cst.ParenthesizedWhitespace
    ):
        comma = cst.Comma(whitespace_after=ending.with_changes(last_line=opening.last_line))
        closing = ending.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
        added = added.with_changes(comma=cst.Comma(whitespace_after=closing))
        return call.with_changes(args=[*args, last.with_changes(comma=comma), added])
    added = added.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    plain = last.with_changes(
        comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=cst.SimpleWhitespace("")
    )
    return call.with_changes(args=[*args, plain, added])
