"""Write a capture as Chrome JSON, for Perfetto, or a run's stacks for speedscope."""

import argparse
import re
import sys

from profcb.cli import common
from profcb.cli.common import UsageError


def _range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:[,:-]\s*(\d+)\s*)?", text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise argparse.ArgumentTypeError(f"expected a step or a range such as 10,15; got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a trace, a run folder or a log folder")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        required=True,
        help="*.speedscope.json gets the stacks of the whole run; *.gz is compressed",
    )
    parser.add_argument(
        "--steps", type=_range, metavar="FIRST,LAST", help="only these (default: all)"
    )


def execute(arguments: argparse.Namespace) -> int:
    from profcb.reading.analysis.pairing import pair_at
    from profcb.reading.analysis.workers import load_timeline, worker_name
    from profcb.reading.render import chrome, terminal
    from profcb.store.discovery import find_captures

    if arguments.output.lower().removesuffix(".gz").endswith(".speedscope.json"):
        return _export_stacks(arguments)
    # The one that a report is of. Where there is none, looking for it says so.
    traces = (pair_at(arguments.path).capture or find_captures(arguments.path)[-1]).traces
    with common.reading_progress() as progress, common.replacing(arguments.output) as output:
        timelines = ((path, load_timeline(path, progress)) for path in traces)
        hosts = ((worker_name(path, each.manifest), each) for path, each in timelines)
        count = chrome.write_trace(hosts, output, arguments.steps)
    terminal.say(f"profcb: wrote {count:,} events to {arguments.output}", sys.stderr)
    return 0


def _export_stacks(arguments: argparse.Namespace) -> int:
    from profcb.reading.analysis.analyze import record_at
    from profcb.reading.render import speedscope, terminal

    if arguments.steps:
        raise UsageError("--steps is for a trace, and the stacks are of the whole run")
    record = record_at(arguments.path)
    if not record or not record.tree.leaves:
        raise UsageError(
            f"{arguments.path} has no stacks: only a run that this version of profcb recorded does"
        )
    with common.replacing(arguments.output) as output:
        count = speedscope.write_stacks(record, output)
    terminal.say(f"profcb: wrote {count:,} stacks to {arguments.output}", sys.stderr)
    return 0
