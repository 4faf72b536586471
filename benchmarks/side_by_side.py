"""What `profcb run` costs whole scripts that keep all of their cores busy. Linux only.

A shared machine's speed drifts by more than the cost. So both runs go at once, each on half of
the cores, and swap halves all the while. profcb's threads and its helper get no core of their own.

N       rounds (default 3)
ONLY    a regular expression for the names of scripts
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from statistics import median
from time import perf_counter, sleep

import psutil

from benchmarks.common import heading, row
from benchmarks.whole_jobs import NAMES, ONLY, RUN, against, command_of
from tests.support import processes

ROUNDS = int(os.environ.get("N", "3"))
SWAP_SECONDS, POLL_SECONDS = 1.0, 0.02
CORES = sorted(os.sched_getaffinity(0))
HALF = len(CORES) // 2
HALVES = CORES[:HALF], CORES[HALF : 2 * HALF]
# glibc moves these by what has been freed so far. By that luck, a process that hands its heap back
# after each step takes up to a fifth longer than its twin.
STEADY_HEAP = {
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_TOP_PAD_": str(2**26),
}
LONGER = 5


def pin(session: int, cores: list[int]) -> None:
    """profcb's helper is no child of the job, but it stays in the job's session."""
    for pid in psutil.pids():
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            for thread in psutil.Process(pid).threads() if os.getsid(pid) == session else ():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)


def start(command: list[str], cores: list[int], folder: str) -> subprocess.Popen[str]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return processes.start(
        command,
        cwd=folder,
        start_new_session=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        **quiet,
    )


def race(commands: list[list[str]], folder: str) -> tuple[float, float]:
    """The seconds of each. A spinning process takes the place of the one that ends first."""
    began, seconds, swaps = perf_counter(), {}, 0
    running = [start(each, half, folder) for each, half in zip(commands, HALVES, strict=True)]
    try:
        while len(seconds) < 2:
            sleep(POLL_SECONDS)
            if (due := int((perf_counter() - began) / SWAP_SECONDS)) > swaps:
                swaps = due
                for at, process in enumerate(running):
                    pin(process.pid, HALVES[(at + swaps) % 2])
            for at, process in enumerate(running):
                if at not in seconds and process.poll() is not None:
                    if process.returncode:
                        sys.exit(f"{process.args} exited with {process.returncode}")
                    seconds[at] = perf_counter() - began
                    spin = [sys.executable, "-c", "while True: pass"]
                    running[at] = start(spin, HALVES[(at + swaps) % 2], folder)
    finally:
        for process in running:
            process.kill()
            process.wait()
    return seconds[0], seconds[1]


def measure(label: str, plain: list[str], other: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        clocks, others = zip(*(race([plain, other], folder) for _ in range(ROUNDS)), strict=True)
    row(label, f"{median(clocks):.1f} s", against(clocks, others))


if __name__ == "__main__":
    os.environ.update(STEADY_HEAP)
    heading("Script", "Without profcb", "Cost of `profcb run`")
    names = list(filter(ONLY.search, NAMES))
    for name in names:
        measure(f"`{name}`", command_of(name), command_of(name, *RUN))
    plain, profiled = command_of(names[0]), command_of(names[0], *RUN)
    longer = ([*each, str(LONGER)] for each in (plain, profiled))
    measure(f"`{names[0]}`, with {LONGER} times the epochs", *longer)
    measure(f"Noise: `{names[0]}` beside itself", plain, plain)
