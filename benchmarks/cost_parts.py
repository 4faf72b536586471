"""Where the cost of `profcb run` goes in whole scripts. Linux only.

The run and its pauses are from profcb's own account, and the rest from the system's clocks.

N       rounds (default 3)
ONLY    a regular expression for the names of scripts
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import profcb
from benchmarks.common import heading, row
from benchmarks.whole_jobs import NAMES, ONLY, command_of
from tests.support import processes

ROUNDS = int(os.environ.get("N", "3"))
# Under this name its frames are not the user's, or profcb would sample its own threads too.
AS_PLUMBING = "import sys; exec(compile(sys.argv.pop(1), '<clocks>', 'exec'))"
LAUNCHER = """
import time
began = time.perf_counter()
import collections, json, threading
from profcb.cli.main import main
from profcb.recording.hooks.script import main as script
from profcb.recording.process import helper

wall, cpu = {}, collections.Counter()
run_script, run_thread = script.run_as_main, threading.Thread.run

def timed_script(*args, **kwargs):
    wall["start"] = time.perf_counter() - began
    run_script(*args, **kwargs)
    wall["ended"] = time.perf_counter()

def timed_thread(thread):
    run_thread(thread)
    cpu[thread.name] += time.thread_time()

script.run_as_main, threading.Thread.run = timed_script, timed_thread
main()
wall["summary"] = time.perf_counter() - wall["ended"]
time.sleep(0.2)  # in which the threads that are ending do so
for each in threading.enumerate():
    cpu[each.name] += time.clock_gettime(time.pthread_getcpuclockid(each.ident))
sampler = cpu.pop("profcb-sampler")
others = sum(seconds for name, seconds in cpu.items() if name.startswith("profcb"))
with open("parts.json", "w") as file:
    json.dump([wall["start"], wall["summary"], sampler, others, helper.cpu_seconds], file)
"""


def parts_of(name: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        done = processes.run(command_of(name, "-c", AS_PLUMBING, LAUNCHER, "run"), cwd=folder)
        if done.returncode:
            sys.exit(done.stderr)
        start, *rest = json.loads(Path(folder, "parts.json").read_text())
        run = profcb.analyze(os.path.join(folder, "logs")).run
        return [run.wall_s, start, run.parts_s["profiling"], *rest]


if __name__ == "__main__":
    on_the_clock = "Run", "Start", "Pauses", "Summary"
    heading("Script", *on_the_clock, "CPU of the sampler", "Of other threads", "Of the helper")
    for name in filter(ONLY.search, NAMES):
        rounds = [parts_of(name) for _ in range(ROUNDS)]
        row(f"`{name}`", *(f"{median(each):.2f} s" for each in zip(*rounds, strict=True)))
