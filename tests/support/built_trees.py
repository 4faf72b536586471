"""Records with a tree of seconds, built by hand, for a loop of 100 steps at train.py:20."""

from dataclasses import replace

import profcb
from profcb.reading.advice import find_all
from profcb.store import run_records
from profcb.store.run_record import Call, CallDetails, Leaf, Location, Tree
from tests.support.built_runs import save_run


class Job:
    def __init__(self, details=None, **parts):
        self.parts, self._locations, self._leaves = parts, [], []
        self.details = details or {}

    def add(self, seconds, part, stack, call=None, **leaf):
        """`stack` holds locations, the outermost first."""
        self._locations += [each for each in stack if each not in self._locations]
        leaf = {"during": "steps", "loop": 0, "steps": 50} | leaf
        self._leaves.append(
            Leaf(tuple(map(self._locations.index, stack)), part, seconds, call, **leaf)
        )

    def python(self, seconds, line, code="", call=None, *, function="load", made_by=None, **more):
        """In a function that the loop calls."""
        caller = Location("<module>", "train.py", 19, loop=18)
        growth, names = more.pop("growth", None), tuple((made_by or {}).items())
        own = Location(function, "train.py", line, code, growth, made_by=names)
        self.add(seconds, more.pop("part", "python"), [caller, own], call, **more)

    def findings(self, folder, trace=None, manifest=None, **record):
        details = CallDetails(steps=100, steps_s=self.parts["steps"], **self.details)
        run = {"calls": (Call("fit", "train.py", 20, 1, 9),), **record.pop("run", {})}
        tree = Tree(tuple(self._locations), tuple(self._leaves))
        logs = save_run(
            folder / "run", self.parts, steps=100, run=run, calls=(details,), tree=tree, **record
        )
        if trace is None:
            return profcb.analyze(logs).findings
        saved = run_records.read(run_records.find(str(logs))[0])
        captured = profcb.analyze(trace.save(folder / "capture", **manifest or {}))
        return find_all(replace(captured, run=saved.run), saved)
