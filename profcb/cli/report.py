"""Say where the time of a capture went."""

from __future__ import annotations

import argparse
import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from profcb.cli import common
from profcb.cli.common import UsageError
from profcb.errors import TraceError

if TYPE_CHECKING:
    from profcb.reading.results.report import Report

_LISTED_CAPTURES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a trace, a run folder, a log folder (its newest run's main capture) or a saved "
        "JSON report; several captures are aggregated",
    )
    common.add_output_arguments(parser, common.FORMATS)
    parser.add_argument(
        "--table",
        help="show this table alone, such as steps, layers, ops, input_stages or findings "
        "(default for CSV: ops)",
    )
    parser.add_argument(
        "--top",
        type=common.positive,
        metavar="N",
        help="rows a table (default: 10 in text, else all; Markdown takes it with --table)",
    )
    parser.add_argument(
        "--sort", metavar="COLUMN", help="order --table (or ops) by this, e.g. total"
    )
    parser.add_argument("--by-type", action="store_true", help="group ops by their type")


def execute(arguments: argparse.Namespace) -> int:
    from profcb.reading.analysis.analyze import analyze_paths
    from profcb.reading.results.report import TABLES
    from profcb.reading.tables.ops import by_type

    table, output_format = arguments.table or "ops", common.chosen_format(arguments)
    if table not in TABLES:
        raise UsageError(f"--table must be one of {', '.join(TABLES)}; got {table!r}")
    with common.reading_progress() as progress:
        report = analyze_paths(arguments.paths, progress, forks=True)
    if arguments.by_type:
        report = replace(report, ops=tuple(sorted(by_type(report.ops), key=lambda op: -op.self_ms)))
    column = _sort_column(table, arguments.sort) if arguments.sort else ""
    if column:
        report = _sorted(report, table, column)
    common.emit(_render(report, output_format, arguments, column), arguments.output)
    if output_format == "text":
        _list_other_captures(arguments.paths, report.paths)
    return 0


def _sort_column(table: str, name: str) -> str:
    from profcb.reading.render.spreadsheet import columns_of

    columns = columns_of(table)
    for column in (name, f"{name}_ms", f"{name}_bytes"):
        if column in columns:
            return column
    raise UsageError(f"--sort for {table} must be one of {', '.join(columns)}; got {name!r}")


def _sorted(report: Report, table: str, column: str) -> Report:
    """Names ascend, numbers descend, and what is unknown comes last."""
    values = [row[column] for row in report.rows(table)]
    keys = [(v is None, v if isinstance(v, str) else -(v or 0)) for v in values]
    rows = getattr(report, table)
    ordered: Any = {table: tuple(rows[at] for at in sorted(range(len(rows)), key=keys.__getitem__))}
    return replace(report, **ordered)


def _render(report: Report, output_format: str, arguments: argparse.Namespace, column: str) -> Any:
    table, top = arguments.table, arguments.top
    if output_format == "json":
        from profcb.reading.results.report import with_first_rows

        if table:
            return common.as_json(report.rows(table)[:top])
        return common.as_json((with_first_rows(report, top) if top else report).to_dict())
    if output_format == "csv":
        from profcb.reading.render.spreadsheet import columns_of, to_csv

        return to_csv(columns_of(table or "ops"), report.rows(table or "ops")[:top])
    if output_format == "html":
        from profcb.reading.render.html import report_page, table_page

        return table_page(report, table, top) if table else report_page(report, top)
    from profcb.reading.render import markdown, text, views

    if output_format == "markdown" and table:
        return markdown.one_table(views.view(report, table, narrow=True, also=column), top or 10)
    if output_format == "markdown":
        return markdown.summary(report)
    if table:
        return text.one_table(views.view(report, table, narrow=True, also=column), top or 10)
    return text.full(report, views.of_tables(report, narrow=True, also=column), top or 10)


def _captures_at(path: str) -> list[Any]:
    from profcb.store.discovery import find_captures

    with contextlib.suppress(TraceError):  # a run's record may stand alone
        return find_captures(path)
    return []


def _list_other_captures(paths: list[str], shown: tuple[str, ...]) -> None:
    from profcb.reading.render.terminal import say
    from profcb.store import files

    for path in paths:
        if len(runs := _captures_at(path)) > 1:
            say("")
            say(f"{path} holds {len(runs)} captures. Shown is the one with a *:")
            for run in reversed(runs[-_LISTED_CAPTURES:]):
                say(f"{'*' if run.path in shown else ' '} {files.for_display(run.path)}")
            if len(runs) > _LISTED_CAPTURES:
                say(f"  ... and {len(runs) - _LISTED_CAPTURES} older")
