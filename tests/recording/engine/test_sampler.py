"""When the sampler shortens Python's switch interval."""

import sys
import threading

import pytest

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
