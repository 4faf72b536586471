"""Show what changed between two runs."""

from __future__ import annotations

import argparse
import re
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from profcb.cli import common

if TYPE_CHECKING:
    from profcb.reading.results.comparison import Comparison

FAILED = 1


def _percent(text: str) -> float:
    if not (match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", text)):
        raise argparse.ArgumentTypeError(f"expected a percentage such as 10%; got {text!r}")
    if not match[2] and 0 < float(match[1]) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is ambiguous: write it with a %, as in 10%")
    return float(match[1])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "before", metavar="A", help="the earlier run: a capture or a saved JSON report"
    )
    parser.add_argument("after", metavar="B", help="the later run")
    parser.add_argument(
        "--fail-above",
        type=_percent,
        metavar="PERCENT",
        help="exit with 1 if B is slower by more than this, and by more than noise",
    )
    parser.add_argument(
        "--whole-run", action="store_true", help="judge by the whole run's time, not by a step's"
    )
    parser.add_argument(
        "--top",
        type=common.positive,
        metavar="N",
        help="rows a table (default: 5 in text, else all; Markdown is always short)",
    )
    common.add_output_arguments(parser, common.FORMATS)


def execute(arguments: argparse.Namespace) -> int:
    from profcb.reading.analysis.analyze import analyze_paths
    from profcb.reading.analysis.compare import compare_reports
    from profcb.reading.analysis.pairing import pair_at
    from profcb.reading.render import markdown, terminal

    if arguments.fail_above is not None and (later := pair_at(arguments.after).later_record):
        raise common.UsageError(
            f"the latest run in {arguments.after} has no capture, so an older one would be "
            f"judged. Name the run that is meant, such as {later}"
        )
    with common.reading_progress() as progress:
        paths = arguments.before, arguments.after
        before, after = (analyze_paths([path], progress, forks=True) for path in paths)
    result = compare_reports(before, after, whole_run=arguments.whole_run)
    result = replace(result, before_path=arguments.before, after_path=arguments.after)
    if (output_format := common.chosen_format(arguments)) == "markdown":
        common.emit(markdown.comparison(result, before, after), arguments.output)
    else:
        common.emit(_render(result, output_format, arguments.top), arguments.output)
    limit = arguments.fail_above
    if limit is None or result.change_percent <= limit:
        return 0
    what = "an example" if result.per_example else "the step"
    what = "the run" if arguments.whole_run else what
    excess = f"{what} is {result.change_percent:.1f}% slower, above the limit of {limit:g}%"
    if result.verdict == "unchanged":
        terminal.say(f"profcb: {excess}, but within noise. Run more steps to tell.", sys.stderr)
        return 0
    terminal.say(f"profcb: failed: {excess}.", sys.stderr)
    return FAILED


def _render(result: Comparison, output_format: str, top: int | None) -> object:
    if output_format == "text":
        from profcb.reading.render import text

        return text.comparison(result, top or 5)
    if output_format == "html":
        from profcb.reading.render.html import comparison_page

        return comparison_page(result, top)
    data = replace(result, layers=result.layers[:top], ops=result.ops[:top]).to_dict()
    if output_format == "json":
        return common.as_json(data)
    from profcb.reading.render.spreadsheet import to_csv
    from profcb.reading.render.views import CHANGE_COLUMNS, CHANGE_TABLES

    rows = [{"table": table, **row} for table in CHANGE_TABLES for row in data[table]]
    for part in result.run.parts if result.run else ():
        times = (1000 * s for s in (part.before_s, part.after_s, part.change_s))
        rows.append(dict(zip(["table", *CHANGE_COLUMNS], ["run", part.name, *times], strict=True)))
    return to_csv(["table", *CHANGE_COLUMNS], rows)
