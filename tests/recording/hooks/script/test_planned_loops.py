"""The length of loops as people write them, from inside one of their turns."""

import runpy
import sys
import textwrap

import pytest

from profcb.recording.hooks.script.planned_loops import turns_around
from profcb.recording.process.frames import own_frames

HEAD = """
import argparse, itertools
from tqdm import tqdm, trange
args, config, data = argparse.Namespace(epochs=4), {"size": 5}, list(range(10))
def endless():
    yield from itertools.count()
def must_not_run():
    calls.append(1)
    return 3
class Loader:
    size = property(lambda self: must_not_run())
    __getitem__ = __getattr__ = lambda self, key: must_not_run()
class Dataset(list):
    def take(self, count):
        return self[:count] if count >= 0 else self
rows = Dataset(range(20))
loader, calls = Loader(), []
"""


class Enough(Exception):
    pass


def turns_in_call(tmp_path, number, source):
    (script := tmp_path / "train.py").write_text(HEAD + textwrap.dedent(source))
    steps = []

    def step():
        steps.append(1)
        if len(steps) == number:
            own = [each for each in own_frames() if each.f_code.co_filename == str(script)]
            raise Enough(turns_around(reversed(own)), sys._getframe(1).f_globals["calls"])

    with pytest.raises(Enough) as raised:
        runpy.run_path(str(script), {"step": step})
    return raised.value.args


@pytest.mark.parametrize(
    ("source", "total", "done"),
    [
        ("for i in range(100): step()", 100, 0.12),
        ("for i in trange(10, 110, 2): step()", 50, 0.24),
        ("for e in range(args.epochs):\n for x in tqdm(data): step()", 40, 0.25),
        ("for e in range(1, 5):\n for i, x in enumerate(data, 1): step()", 40, 0.3),
        ("for e in range(20):\n for i in range(len(data) // config['size']): step()", 40, 0.3),
        ("for e in range(8):\n for x, y in zip(data, endless()): step()", 80, 0.125),
        ("def epoch(n):\n for i in range(n): step()\nfor e in range(10): epoch(4)", 40, 0.3),
        ("for e in range(8):\n for x in (x for x in data): step()", None, 0.125),
        ("for x in rows.take(15): step()", 15, 0),
        ("for x in rows.take(10_000): step()", 20, 0),
        ("for x in rows.take(-1): step()", 20, 0),
        ("for x in Dataset(rows).take(-1): step()", None, 0),
        ("while True: step()", None, 0),
        ("for x in endless(): step()", None, 0),
    ],
)
def test_the_turns_of_the_loops_around_a_step(tmp_path, source, total, done):
    turns, _ = turns_in_call(tmp_path, 13, source)
    assert (turns.total, turns.done_share, turns.may_break) == (total, pytest.approx(done), False)


@pytest.mark.parametrize("size", ["must_not_run()", "loader.size", "loader.other", "loader[0]"])
def test_none_of_the_scripts_functions_is_called(tmp_path, size):
    source = f"for i in range({size}):\n step()\n if i > 9: break"
    turns, calls = turns_in_call(tmp_path, 2, source)
    assert (turns.total, turns.may_break, calls) == (None, True, [1])


def test_what_the_script_took_from_locals_is_left_as_it_was(tmp_path):
    source = """
    epochs = 99
    def train(epochs):
        calls.append(locals())
        for epoch in range(epochs):
            step()
    train(4)
    """
    turns, calls = turns_in_call(tmp_path, 2, source)
    assert (turns.total, calls) == (None, [{"epochs": 4}])
