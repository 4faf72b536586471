"""Whole scripts by an outside clock: what `profcb run` costs them, and what `--for` forecasts.

N       rounds (default 5)
ONLY    a regular expression for the names of scripts
"""

import os
import re
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import profcb
from benchmarks.common import heading, interleaved, row
from tests.support import processes

ROUNDS = int(os.environ.get("N", "5"))
ONLY = re.compile(os.environ.get("ONLY", ""))
SCRIPT = Path(__file__).parent / "jobs" / "whole.py"
NAMES = ("mlp", "conv_net", "lstm", "transformer", "small_elements", "jax_loop")
RUN = ("-m", "profcb", "run")


def command_of(name: str, *profcb_run: str) -> list[str]:
    python = os.environ["PROFCB_JAX_PYTHON"] if name == "jax_loop" else sys.executable
    return [os.path.abspath(python), *profcb_run, str(SCRIPT), name]


def timed(name: str, folder: str, *profcb_run: str) -> float:
    began = perf_counter()
    done = processes.run(command_of(name, *profcb_run), cwd=folder)
    if done.returncode:
        sys.exit(done.stderr)
    return perf_counter() - began


def against(clocks: list[float], seconds: list[float]) -> str:
    """Each against the clock of its own round: the median, and the range."""
    changes = [each / clock - 1 for each, clock in zip(seconds, clocks, strict=True)]
    return f"{median(changes):+.1%} ({min(changes):+.1%} to {max(changes):+.1%})"


def measure(name: str, folder: str) -> None:
    logs, clocks, own = os.path.join(folder, "logs"), [], []

    def profiled() -> float:
        seconds = timed(name, folder, *RUN)
        own.append(profcb.analyze(logs).run.parts_s["profiling"])
        return seconds

    def plain() -> float:
        clocks.append(timed(name, folder))
        return clocks[-1]

    def forecast() -> float:
        timed(name, folder, *RUN, "--for", f"{median(clocks) / 10:.1f}")
        return profcb.analyze(logs).forecast.total_s or float("nan")

    # The clock is in the middle, so that it is next to both.
    ours, _, forecasts = interleaved(ROUNDS, profiled, plain, forecast)
    times = f"{median(clocks):.1f} s ({min(clocks):.1f} to {max(clocks):.1f})"
    row(
        f"`{name}`",
        times,
        against(clocks, ours),
        f"{median(own):.2f} s",
        against(clocks, forecasts),
    )


if __name__ == "__main__":
    heading("Script", "Without profcb", "Cost of `profcb run`", "`profiling`", "Forecast's error")
    for each in filter(ONLY.search, NAMES):
        with tempfile.TemporaryDirectory() as scratch:
            measure(each, scratch)
