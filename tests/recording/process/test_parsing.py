"""profcb reads the user's code while the job may be parsing too."""

import ast
import contextlib
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from profcb.recording.engine.origins import Calls
from profcb.recording.engine.source_code import callee_at, outline_of
from profcb.recording.process import parsing

LONG = "for each in data:\n    train(each)\n" * 500  # its tree needs several collections

pytestmark = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="only 3.11 has the race")


@contextlib.contextmanager
def in_each_collection(work):
    """As a finaliser that gives up the GIL, and lets another thread work."""
    thread, futures, thresholds = threading.get_ident(), [], gc.get_threshold()

    def give_way(phase, _):
        if threading.get_ident() == thread and all(each.done() for each in futures):
            futures.append(pool.submit(work))
            with contextlib.suppress(TimeoutError):
                futures[-1].exception(timeout=0.1)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        gc.collect(0)
        gc.set_threshold(700)
        gc.callbacks.append(give_way)
        try:
            yield futures
        finally:
            gc.callbacks.remove(give_way)
            gc.set_threshold(*thresholds)


def here():
    frame = sys._getframe(1)
    return frame, frame.f_lasti


@pytest.fixture(params=["outline", "calls", "callee"])
def reads_rightly(request, tmp_path):
    (script := tmp_path / "train.py").write_text(f"{LONG}save({str(tmp_path)!r})\n")
    source, place = script.read_text(), here()
    return {
        "outline": lambda: len(outline_of(str(script)).loops) == 1000,
        "calls": lambda: Calls({"train.py": source}).only("save").line == 1001,
        "callee": lambda: callee_at(*place).name == "here",
    }[request.param]


def test_the_jobs_parse_survives_ours(reads_rightly):
    with in_each_collection(reads_rightly) as ours:
        tree = ast.parse(LONG)
    assert len(tree.body) == 500
    assert {each.result() for each in ours} == {True}


@pytest.mark.parametrize("reads_rightly", ["outline", "calls"], indirect=True)
def test_our_parse_survives_the_jobs(reads_rightly):
    with in_each_collection(lambda: ast.parse("train()")) as theirs:
        assert reads_rightly()
    assert {len(each.result().body) for each in theirs} == {1}


@pytest.mark.skipif(not parsing.SHARES_DEPTH, reason="this Python is mended")
def test_we_give_up_on_a_parse_that_stands_still(monkeypatch):
    monkeypatch.setattr(parsing, "_PATIENCE_SECONDS", 0.01)
    with in_each_collection(lambda: parsing.parse("train()")) as ours:
        ast.parse(LONG)
    assert isinstance(ours[0].exception(), TimeoutError)
