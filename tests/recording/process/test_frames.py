import gc
import re
import threading
from functools import partial
from pathlib import Path

import pytest

import profcb
from profcb.recording.process.frames import current_frames, uninterrupted, unless_moved
from tests.support import processes


def test_a_running_threads_stack_is_read_without_a_crash():
    result = processes.run(processes.script("racing_stacks"))
    assert (result.returncode, result.stdout.split()) == (0, ["30", "True"])


def test_the_collector_comes_back_on_after_an_error():
    with pytest.raises(ValueError):
        uninterrupted(partial(int, "x"))
    assert gc.isenabled()


def test_work_is_left_undone_if_a_thread_has_moved():
    (lock := threading.Lock()).acquire()
    (thread := threading.Thread(target=lock.acquire)).start()
    try:
        processes.wait_until(lambda: current_frames()[thread.ident].f_code.co_name == "run")
        seen = {thread.ident: current_frames()[thread.ident]}
        assert unless_moved(seen, int) == [0]
    finally:
        lock.release()
        thread.join()
    assert unless_moved(seen, int) == []


def test_no_other_module_walks_a_stack_by_itself():
    root = Path(profcb.__file__).parent
    walking = {
        file.name for file in root.rglob("*.py") if re.search(r"f_back|f_locals", file.read_text())
    }
    assert walking == {"frames.py"}
