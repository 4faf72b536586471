"""What the sampler's thread does to the job, and the job to it."""

import gc
import sys
import threading
import time

import pytest

import profcb
from profcb.recording.engine.run_samples import RunSamples
from profcb.recording.engine.sampler import _Sampler
from tests.support import processes


class Observer:
    """Has a thread begin between two samples, and end while the second one is being read."""

    def __init__(self, name):
        self.intervals, self.done, self._end = [], threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._end.wait, name=name)

    def glance(self):
        return ()

    def observe(self, stacks):
        assert stacks.frames
        self.intervals.append(sys.getswitchinterval())
        if len(self.intervals) == 1:
            self._thread.start()
        elif len(self.intervals) == 2:
            self._end.set()
            self._thread.join()
        else:
            self.done.set()
        return 0.0


def print_third_interval(name):
    sampler, observer = _Sampler(), Observer(name)
    sampler.add(observer, 0.0, threading.get_ident())
    assert observer.done.wait(30)
    print(observer.intervals[2])


@pytest.mark.parametrize(("name", "is_short"), [("profcb-writer", True), ("loader", False)])
def test_only_a_thread_of_the_job_brings_the_usual_interval_back(name, is_short):
    """In a process of its own, since the tests' has other threads."""
    code = f"from tests.recording.engine.test_sampler import *; print_third_interval({name!r})"
    result = processes.run([sys.executable, "-c", code])
    assert (float(result.stdout) < 0.001) == is_short, result.stderr


def test_time_in_a_finaliser_on_the_samplers_thread_goes_to_no_single_line(
    logs, monkeypatch, warned
):
    armed, freed, look = [], threading.Event(), RunSamples.look

    class SlowToFree:
        def __del__(self):
            time.sleep(1.5)
            freed.set()

    def look_and_collect(self, stacks):
        seconds = look(self, stacks)
        if armed:
            garbage = armed.pop()()
            garbage.itself = garbage
            del garbage
            gc.collect(1)  # a full one would add its own time, which grows with the heap
        return seconds

    def first():
        time.sleep(0.5)

    def second():
        time.sleep(0.5)

    monkeypatch.setattr(RunSamples, "look", look_and_collect)
    callbacks = list(gc.callbacks)
    with profcb.Profiler(logs, (900, 901), verbose=False) as profiler, profiler.step():
        armed.append(SlowToFree)
        assert freed.wait(30)
        first()
        second()
    seconds = {row.function: row.seconds for row in profcb.analyze(logs).lines}
    assert seconds["first"] == pytest.approx(seconds["second"], rel=0.5)
    assert any("no stack was sampled for 1." in each for each in warned())
    assert gc.callbacks == callbacks
