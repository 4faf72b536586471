"""The runs of each tf.data stage's function, also those that a trace's edges cut off."""

import functools
import operator
from collections import Counter, defaultdict

import numpy as np

from profcb.reading.dialects import tf_data
from profcb.reading.dialects.interface import Kind
from profcb.reading.dialects.tf_data import StagePath
from profcb.reading.timeline.intervals import Intervals
from profcb.reading.timeline.timeline import Timeline
from profcb.reading.trace.columns import Array


def with_cut_events(timeline: Timeline, recorded: Intervals, waiting: Intervals) -> Intervals:
    """A stage's time, with the events that TensorFlow dropped at the edges of the trace.

    A silence at an edge that outlasts every pause between the stage's events was such an event,
    unless it is too long for one. `waiting` is when training waited for input.
    """
    start, end, events = recorded.start, recorded.end, timeline.events
    if not len(start):
        return recorded
    first, last = timeline.events.extent
    lengths = end - start
    pause = timeline.stepping.overlap(end[:-1], start[1:]).max(initial=0)
    edges = np.array([[first, start[0] - pause], [end[-1] + pause, last]])
    began_anew = (timeline.trace.start[events.rows(Kind.NEW_ITERATOR)] < start[0]).any()
    ran_dry = lengths[-1] < np.median(lengths) / 100  # finding no more data takes no time
    cut = (edges[:, 1] - edges[:, 0] <= 2 * lengths.max()) & ~np.array([began_anew, ran_dry])
    missing = Intervals.of(*edges[cut].T)
    # One event shows no rhythm, so only a wait for it tells that the stage was at work.
    return recorded | (missing if len(start) > 1 else missing & waiting)


_NO_ROWS = np.arange(0)


class StageCalls:
    """A function runs on the threads of a pool, under the id of the call that asked for it."""

    def __init__(self, timeline: Timeline, stages: dict[StagePath, Array]) -> None:
        self._timeline, self._stages = timeline, stages
        trace, events = timeline.trace, timeline.events
        owners = self._serial_owners() | self._parallel_owners() if stages else {}
        executors = events.input_rows(Kind.EXECUTOR) if owners else _NO_ROWS
        runs = defaultdict(list)
        for row, stats in trace.with_stats(executors):
            if path := owners.get(stats.get("id")):
                runs[path].append(row)
        self.runs = {path: np.array(own) for path, own in runs.items()}
        ops = trace.outermost(events.input_rows(Kind.OP)) if stages else _NO_ROWS
        self._ops = {path: ops[trace.inside(ops, own)] for path, own in self.runs.items()}
        # A small function runs in the stage's own event instead.
        inline = ops[~trace.inside(ops, executors)]
        for path, own in self._by_innermost_stage(inline).items():
            self._ops[path] = np.union1d(self._ops.get(path, _NO_ROWS), own)

    def ops_of(self, path: StagePath) -> Array:
        return self._ops.get(path, _NO_ROWS)

    def type_of(self, name_id: int) -> str:
        return self._timeline.dialect.split_op(self._timeline.trace.names[name_id])[1]

    def time_by_type(self, path: StagePath) -> Counter[str]:
        """Nanoseconds in the steps, summed over threads."""
        trace, ops = self._timeline.trace, self.ops_of(path)
        spent = self._timeline.stepping.overlap(trace.start[ops], trace.end[ops])
        by_name = np.bincount(trace.name[ops], spent)
        found: Counter[str] = Counter()
        for name_id in np.flatnonzero(by_name).tolist():
            found[self.type_of(name_id)] += int(by_name[name_id])
        return found

    def python_ops_of(self, path: StagePath) -> Array:
        timeline, ops = self._timeline, self.ops_of(path)
        names = np.unique(timeline.trace.name[ops]).tolist()
        python = [each for each in names if timeline.dialect.runs_python(self.type_of(each))]
        found: Array = ops[np.isin(timeline.trace.name[ops], python)]
        return found

    def crowded_runs(self) -> dict[StagePath, Intervals]:
        """For the stages that share the pool, when each runs there while no thread is free."""
        trace, time_of = self._timeline.trace, self._timeline.events.time_of
        runs = {p: own[~trace.inside(own, self._stages[p])] for p, own in self.runs.items()}
        runs = {path: own for path, own in runs.items() if len(own)}
        if len(runs) < 2:
            return {}
        threads = {(at.first, at.stop) for own in runs.values() for at, _ in trace.by_line(own)}
        full = functools.reduce(operator.and_, (time_of(np.arange(*rows)) for rows in threads))
        return {path: time_of(own) & full for path, own in runs.items()}

    def _by_innermost_stage(self, rows: Array) -> dict[StagePath, Array]:
        found = {}
        for path in sorted(self._stages, key=len, reverse=True):
            inside = self._timeline.trace.inside(rows, self._stages[path])
            found[path], rows = rows[inside], rows[~inside]
        return found

    def _serial_owners(self) -> dict[object, StagePath]:
        trace = self._timeline.trace
        names = [at for at, name in enumerate(trace.names) if name in tf_data.SERIAL_CALLS]
        calls = self._by_innermost_stage(np.flatnonzero(np.isin(trace.name, names)))
        return {
            stats["id"]: path
            for path, own in calls.items()
            for stats in trace.stats(own)
            if "id" in stats
        }

    def _parallel_owners(self) -> dict[object, StagePath]:
        trace, events = self._timeline.trace, self._timeline.events
        calls = events.rows(Kind.PARALLEL_CALL)
        # The thread that makes a call has just taken its argument from the stage's input.
        inputs = trace.outermost(events.rows(Kind.STAGE))
        before = inputs[np.maximum(np.searchsorted(inputs, calls) - 1, 0)]
        known = trace.line[before] == trace.line[calls]
        name_ids = trace.name[before[known]].tolist()
        owners = {
            key: tf_data.parent_of(tf_data.stage_path(trace.names[key]), self._stages)
            for key in set(name_ids)
        }
        return {
            stats.get("id"): owners[key]
            for key, stats in zip(name_ids, trace.stats(calls[known]), strict=True)
            if owners[key] and tf_data.PARALLEL.match(owners[key][-1])
        }
