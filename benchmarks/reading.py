"""Whole processes that read traces, against xprof and against themselves.

This process stays small, since a child's peak memory begins at its parent's.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

from benchmarks.common import heading, interleaved, ratio, row
from profcb.store.discovery import path_for, read_manifest
from profcb.store.formats import encode

XPROF = """
import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
assert xspace_to_tool_data(sys.argv[1:], "overview_page", {"use_saved_result": False})[0]
"""
UNMARK = """
import pathlib, sys
source, target = map(pathlib.Path, sys.argv[1:])
target.write_bytes(source.read_bytes().replace(b"gradient_tape/profcb", b"gradient-tape/profcb"))
"""
COUNT = "import sys, profcb.reading.trace.reader as r; print(len(r.read_trace(sys.argv[1]).name))"
DECODE = "import sys, profcb.reading.trace.reader as r; r.read_trace(sys.argv[1], forks=True)"


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost(*arguments: object) -> Cost:
    command, began = [sys.executable, *map(str, arguments)], perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return Cost(perf_counter() - began, usage.ru_maxrss * 1024 / 1e6)


def report(path: Path) -> Cost:
    return cost("-m", "profcb", "report", path)


def unmarked(trace: Path) -> Path:
    """Without our training marker, xprof does all that it does for TensorFlow's own traces."""
    (folder := trace.parent.with_name("unmarked")).mkdir()
    cost("-c", UNMARK, trace, folder / trace.name)
    return folder / trace.name


def xprof(trace: Path) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:  # it writes a cache beside the trace
        return cost("-c", XPROF, shutil.copy(trace, scratch))


def record(folder: Path, steps: int) -> tuple[Path, str]:
    """A trace, and how large it is."""
    cost("-m", "benchmarks.record", folder / str(steps), steps)
    (trace,) = (folder / str(steps)).rglob("*.xplane.pb")
    events = int(subprocess.check_output([sys.executable, "-c", COUNT, trace]))
    return trace, f"{steps} steps ({events:,} events, {trace.stat().st_size / 1e6:.0f} MB)"


def as_workers(trace: Path, count: int) -> Path:
    folder, names = trace.parent / f"{count} workers", tuple(f"worker-{n}" for n in range(count))
    folder.mkdir()
    for name in names:
        copy = shutil.copy(trace, folder / f"{name}.xplane.pb")
        manifest = dataclasses.replace(read_manifest(str(trace)), worker=name, cluster=names)
        Path(path_for(str(copy))).write_bytes(encode(manifest))
    return folder


def compared(what: str, peer: str, ours: list[Cost], theirs: list[Cost]) -> None:
    (our_s, our_mb), (their_s, their_mb) = zip(*ours, strict=True), zip(*theirs, strict=True)
    row(
        what,
        peer,
        f"{median(our_s):.2f} s, {median(our_mb):.0f} MB",
        f"{median(their_s):.2f} s, {median(their_mb):.0f} MB",
        f"{ratio(our_s, their_s):.3g}x",
        f"{ratio(our_mb, their_mb):.3g}x",
    )


def main(folder: Path) -> None:
    (small, few), (large, many), (huge, most) = (record(folder, n) for n in (5, 100, 1000))
    heading("What", "Against", "profcb", "Peer", "Time", "Peak memory")
    of_large = functools.partial(report, large)
    for what, trace in ((many, unmarked(large)), ("The same with the training marker", large)):
        both = (functools.partial(reader, trace) for reader in (report, xprof))
        compared(what, "xprof's `overview_page`", *interleaved(5, *both))
    decoding = interleaved(5, lambda: cost("-c", DECODE, large), lambda: xprof(large))
    compared("Starting and decoding it, with no analysis", "xprof's `overview_page`", *decoding)
    compared(most, "100 steps", *interleaved(3, lambda: report(huge), of_large))
    importing = functools.partial(cost, "-c", "import tensorflow")
    compared(few, "`import tensorflow`", *interleaved(7, lambda: report(small), importing))
    script, logs = Path(__file__).parent / "jobs" / "whole.py", folder / "ordinary"
    cost("-m", "profcb", "run", "--log-dir", logs, "--for", 2, script, "conv_net")
    ordinary = interleaved(7, lambda: report(logs), lambda: cost("-c", "import numpy"))
    compared('An "auto" capture of a conv net', "`import numpy`", *ordinary)
    libraries = "import numpy, google.protobuf.descriptor_pb2, msgspec, rich.console"
    loading = interleaved(7, lambda: report(logs), lambda: cost("-c", libraries))
    compared("The same", "Importing its libraries", *loading)
    merges = (functools.partial(report, as_workers(small, count)) for count in (64, 8))
    compared("64 workers of 5 steps", "8 workers", *interleaved(3, *merges))
    helping = functools.partial(cost, "-m", "profcb", "--help")
    compared(
        "`profcb --help`", "`python -c pass`", *interleaved(7, helping, lambda: cost("-c", ""))
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_folder:
        main(Path(scratch_folder))
