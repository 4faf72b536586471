"""Which columns of each table are shown to people, and how a cell is written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from profcb.reading.advice.measures import wall_ms
from profcb.reading.render import wording
from profcb.reading.results.comparison import Comparison, Difference
from profcb.reading.results.report import TABLES, Report, flat
from profcb.reading.tables.lines import Line
from profcb.reading.tables.ops import Op
from profcb.reading.tables.row import fold_rows
from profcb.store.formats import dump
from profcb.store.vocabulary import PARTS, RUN_PARTS, Part, spell_bytes, spell_flops

Cells = dict[str, Any]

_SHOWN = sorted(
    (name for name in TABLES if TABLES[name].PLACE), key=lambda name: TABLES[name].PLACE
)
_HEADINGS = {
    "forward_flops": "fwd FLOPs",
    "backward_flops": "back FLOPs",
    "flops_per_second": "FLOP/s",
    "p50_ms": "median ms",
    "p99_ms": "p99 ms",
    "compile_ms": "compile ms",
    "gain_ms": "gain ms",
    "gain_s": "gain s",
}
_LONGEST_NAME = 80
_WITH_SHARE = ("layers", "sub_models")
CHANGE_TABLES = ("parts", "layers", "ops")
CHANGE_COLUMNS = ("name", "before_ms", "after_ms", "change_ms")


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: tuple[str, ...]
    rows: Sequence[Cells]
    notes: Sequence[str] = ()

    def is_numeric(self, column: str) -> bool:
        values = (row[column] for row in self.rows)
        return type(next((value for value in values if value is not None), None)) in (int, float)


class _Rows(Sequence[Cells]):
    """Spelled out only when they are looked at. Of thousands of ops, most never are."""

    def __init__(self, report: Report, name: str) -> None:
        self._report, self._rows = report, getattr(report, name)
        self._share_of_ms = wall_share(report, 1e-6) / 1e-6 if name in _WITH_SHARE else 0.0

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return list(map(self._cells, self._rows[at]))
        return self._cells(self._rows[at])

    def _cells(self, row: Any) -> Cells:
        cells = flat(row)
        if isinstance(row, Op):
            cells["name"] = op_title(self._report, row.name, row.type)
        if isinstance(row, Line):
            cells |= {"where": row.where, "part": row.part}
        if "forward_ms" in cells:
            cells["share"] = (row.forward_ms + row.backward_ms) * self._share_of_ms or None
        return cells


def wall_share(report: Report, op_ms: float) -> float:
    """Of the step. Ops run side by side, so their own times can add up to more than that."""
    step = report.step_time_ms
    return wall_ms(report, op_ms) / step.mean if step and step.mean else 0.0


def op_title(report: Report, name: str, kind: str) -> str:
    """TensorFlow names fused ops after the last of them, and Python after what calls it."""
    scope, slash, last = name.rpartition("/")
    fused = re.search(r"Fused(MatMul|Conv[23]D|DepthwiseConv2d)", kind)
    if fused and name != kind and not re.match(rf"{fused[1]}|convolution|depthwise", last):
        return f"{scope}{slash}{fused[1]}+{last}"
    if "PyFunc" in kind and name != kind:
        loaders = {s.function for s in report.input_stages if s.runs_python and s.function}
        callers = {f"{s.function}()" for s in report.python if s.part == Part.COMPUTE}
        if len(functions := callers if scope else loaders or callers) == 1:
            return f"{scope}{slash}{next(iter(functions))}"
    return name


def view(report: Report, name: str, *, narrow: bool, also: str = "") -> Table:
    """`also` names a column to show even where room is short."""
    own, rows = getattr(report, name), _Rows(report, name)
    title, spelled = TABLES[name].TITLE, TABLES[name].SHOWN
    timed = [row.breakdown_ms for row in own] if "PARTS" in spelled else []
    parts = [f"{part}_ms" for part in PARTS if any(each[part] for each in timed)]
    # Rows that differ in these alone would look like repeats.
    differing = {c for c in ("device", "allocator") if len({getattr(r, c, 0) for r in own}) > 1}
    columns = [
        column.lstrip("?")
        for column in spelled.replace("PARTS", " ".join(parts)).split()
        if not (narrow and column[0] == "?" and column[1:] not in {also, *differing})
    ]
    known = [column for column in columns if any(row[column] is not None for row in rows)]
    if name == "ops" and own and "device" not in differing:
        known.remove("device")
    return Table(name, title, tuple(known), rows, wording.beside(report, name))


def of_kernels(report: Report) -> Table:
    """The table of kernels has a row for each op that launches one. This has their totals."""
    totals = fold_rows(replace(each, op=None, layer=None, device="") for each in report.kernels)
    whole = sum(each.total_ms for each in totals) or 1
    rows = [flat(each) | {"share": each.total_ms / whole} for each in totals]
    rows.sort(key=lambda row: -row["total_ms"])
    columns = "name", "count", "total_ms", "share"
    return Table("kernel_totals", "Totals by kernel (ms in all)", columns, rows)


def of_tables(report: Report, *, narrow: bool, also: str = "") -> list[Table]:
    """All that have something to show, in their order."""
    found = of_run(report)
    for name in _SHOWN:
        found += [of_kernels(report)] if name == "kernels" else []
        found.append(view(report, name, narrow=narrow, also=also))
    return [table for table in found if table.rows or table.notes]


def of_run(report: Report) -> list[Table]:
    """The lists of the run's account."""
    run = dump(report.run) if report.run else None
    if not run:
        return []
    parts = [
        part for part in RUN_PARTS if any(e["parts_s"].get(part, 0) >= 0.005 for e in run["epochs"])
    ]
    epochs = [epoch | {f"{p}_s": epoch["parts_s"].get(p) for p in parts} for epoch in run["epochs"]]
    callbacks = [row for row in run["callbacks"] if row["total_s"] >= 0.005]
    return [
        Table("callbacks", "Callbacks (s in all)", ("name", "hook", "count", "total_s"), callbacks),
        Table(
            "calls",
            "Calls (s in all)",
            ("name", "file", "line", "count", "total_s", "p50_ms", "p99_ms"),
            run["calls"],
        ),
        Table("stalls", "Stalls (ms)", ("step", "wall_ms", "python"), run["stalls"]),
        Table("epochs", "Epochs (s)", ("epoch", "wall_s", *(f"{p}_s" for p in parts)), epochs),
    ]


def equal_work(result: Comparison) -> tuple[str, float, float]:
    """The work that both runs are shown for, and the batches that it takes before and after."""
    if not result.per_example:
        return "a batch", 1, 1
    before, after = result.per_example.before_batch_size, result.per_example.after_batch_size
    examples = max(before, after)  # for one example, most rows would round to nothing
    return f"for {examples} examples", examples / before, examples / after


def of_changes(result: Comparison) -> list[Table]:
    work, before_batches, after_batches = equal_work(result)
    found = []
    if result.run:
        changed = [row for row in dump(result.run.parts) if abs(row["change_s"]) >= 0.005]
        found.append(
            Table("run", "The run (s)", ("name", "before_s", "after_s", "change_s"), changed)
        )
        moved = [row for row in dump(result.run.lines) if abs(row["change_s"]) >= 0.005]
        found.append(
            Table("lines", "Lines (s)", ("name", "before_s", "after_s", "change_s"), moved)
        )
    for name in CHANGE_TABLES:
        rows = []
        for row in getattr(result, name):
            before, after = row.before_ms * before_batches, row.after_ms * after_batches
            if abs(after - before) >= 0.005:
                rows.append(dump(Difference(row.name, before, after, after - before)))
        rows.sort(key=lambda row: -abs(row["change_ms"]))
        found.append(Table(name, f"{name.title()} (ms {work})", CHANGE_COLUMNS, rows))
    return [table for table in found if table.rows]


def short_name(name: str) -> str:
    """A C++ kernel loses its types and arguments, but for the operations among them."""
    if len(name) <= _LONGEST_NAME:
        return name
    if kernel := re.match(r"void ((?:\(anonymous namespace\)|[\w:])+)", name):
        inner = re.findall(r"scalar_(\w+)_op\b|(\w+(?:Reducer|Generator))\b", name)
        operations = ", ".join(dict.fromkeys(map("".join, inner))) or ".."
        name = f"{kernel[1].rpartition('::')[2]}<{operations}>"
    half = _LONGEST_NAME // 2 - 1
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}..{name[-half:]}"


def heading(column: str) -> str:
    if column in _HEADINGS:
        return _HEADINGS[column]
    return column.removesuffix("_ms").removesuffix("_s").replace("_bytes", "").replace("_", " ")


def cell(column: str, value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, (int, float)) and "_bytes" in column:
        return spell_bytes(value)
    if isinstance(value, (int, float)) and "flops" in column:
        return spell_flops(value).strip()
    if isinstance(value, float):
        if column == "share":
            return f"{value:.0%}"
        if column in ("speedup", "growth"):
            return f"{value:.2f}x"
        if column in ("change_ms", "change_s"):
            return f"{value:+.2f}"
        return f"{value:.2f}" if column.endswith(("_ms", "_s", "seconds")) else f"{value:.6g}"
    return str(value)
