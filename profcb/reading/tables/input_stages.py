"""Which tf.data stage works, and which one training waits for."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from profcb.reading.dialects import tf_data
from profcb.reading.dialects.interface import Kind, Role
from profcb.reading.dialects.tf_data import StagePath, is_input_thread, stage_path
from profcb.reading.tables.row import Evidence, Row
from profcb.reading.timeline.intervals import NEVER, Intervals
from profcb.reading.timeline.samples import COMPUTES, load_of, weight_of
from profcb.reading.timeline.stage_calls import StageCalls, with_cut_events
from profcb.reading.timeline.stage_sources import StageSource, StageSources
from profcb.reading.timeline.timeline import Timeline
from profcb.reading.trace.columns import Array
from profcb.store.formats import Amount, Count, Key, MaybePerBatch, Natural, PerBatch
from profcb.store.manifest import Reuse, Source
from profcb.store.vocabulary import Part

ARRAYS = "Arrays"  # the name of all that Keras builds around arrays


@dataclass(frozen=True)
class InputStage(Row):
    name: Key
    path: Key
    count: Count
    self_ms: PerBatch
    blocking_ms: PerBatch
    function: str | None
    runs_python: bool
    ops: str | None = None  # the types that take most of `ops_ms`
    ops_ms: MaybePerBatch = None  # summed over threads
    contended_ms: MaybePerBatch = None  # what its work beside the model's could cost that
    python_share: Amount | None = None  # of its time, in the user's Python
    cpu_share: Amount | None = None
    releases_gil: bool | None = None
    library_call: str | None = None
    workers: Natural | None = None
    reuse: str | None = None
    output_bytes: Natural | None = None
    discarded: Natural | None = None
    discarded_share: Amount | None = None
    length: Natural | None = None  # the elements that it makes in one pass

    TITLE, PLACE = "Input pipeline (ms a batch)", 40
    SHOWN = "name function ops self_ms blocking_ms count ?path"
    COST = operator.attrgetter("blocking_ms", "self_ms")

    @staticmethod
    def measure(evidence: Evidence) -> Iterable["InputStage"]:
        rows = _rows_of_stages(evidence.timeline)
        return _Stages(evidence, rows).all() if rows else ()


class _Times(NamedTuple):
    own: Intervals
    blocking: Intervals
    seen: Intervals  # without what is inferred at the trace's edges
    python: Intervals


class _Stages:
    def __init__(self, evidence: Evidence, rows: dict[StagePath, Array]) -> None:
        self._evidence, self._rows = evidence, rows
        self._timeline = timeline = evidence.timeline
        self._calls = StageCalls(timeline, rows)
        self._ops = {path: self._calls.time_by_type(path) for path in rows}
        self._computing = evidence.ownership.time_in(Part.COMPUTE) & timeline.stepping
        self._waiting = evidence.ownership.time_in(Part.INPUT) & timeline.stepping
        self._behind_loader = evidence.ownership.waiting_for_gil(Part.INPUT)
        pipeline = timeline.manifest.pipeline
        self._origins = StageSources(pipeline.transformations if pipeline else (), self._ops).of
        if not self._origins:
            mapped = _map_functions(list(rows), timeline.manifest.map_functions)
            self._origins = {path: StageSource(function) for path, function in mapped.items()}

    def all(self) -> list[InputStage]:
        times = self._times()
        stages = {path: self._stage(path, own) for path, own in times.items()}
        if shown := self._keras_stage(stages):
            path, stage = shown
            # What hands its batches on is Keras's too, and so is what feeds it.
            stem = path if stage.name == ARRAYS else path[:-1]
            hidden = [p for p in stages if p == stem[: len(p)] or p[: len(stem)] == stem]
            own, blocking = (
                self._ms(functools.reduce(operator.or_, (times[p][at] for p in hidden)))
                for at in (0, 1)
            )
            stages = {p: each for p, each in stages.items() if p not in hidden}
            stages[path] = self._with_workers(replace(stage, self_ms=own, blocking_ms=blocking))
        return list(stages.values())

    def _with_workers(self, stage: InputStage) -> InputStage:
        """They leave no event, and a call that is over in 5 ms never lets the sampler in."""
        queued_ms = self._ms(self._behind_loader)
        if (stage.workers or 1) == 1 or queued_ms <= stage.blocking_ms:
            return stage
        waiting_ms = self._ms(self._waiting)
        return replace(
            stage,
            self_ms=waiting_ms,
            blocking_ms=waiting_ms,
            function=self._evidence.samples.culprit_of_pipeline(self._waiting) or stage.function,
            releases_gil=False,
        )

    def _ms(self, time: Intervals) -> float:
        return self._timeline.per_batch_ms(time.total())

    def _times(self) -> dict[StagePath, _Times]:
        timeline, rows = self._timeline, self._rows
        events, runs, waiting = timeline.events, self._calls.runs, self._waiting
        recorded = {path: events.time_of(own) for path, own in rows.items()}
        active = {
            path: with_cut_events(timeline, time, waiting)
            if _in_background(timeline, own)
            else time
            for (path, time), own in zip(recorded.items(), rows.values(), strict=True)
        }
        parents = {path: tf_data.parent_of(path, rows) for path in rows}
        in_python = timeline.py_function_time(Role.INPUT)
        waits: dict[StagePath, Intervals] = {(): waiting}
        times = {}
        for path in sorted(rows, key=len):
            # A stage holds training up only while every stage after it is waiting too.
            waits[path] = waits[parents[path]] & active[path]
            own = NEVER if tf_data.only_waits(path) else active[path] & timeline.stepping
            for child in (child for child, parent in parents.items() if parent == path):
                own -= active[child]
            blocking, seen = own & waits[path], own & recorded[path]
            python = seen & in_python if tf_data.CALLS_FUNCTIONS.search(path[-1]) else NEVER
            if path in runs and tf_data.PARALLEL.match(path[-1]):
                # Its own events only wait, and not at all if it keeps up.
                seen = events.time_of(runs[path])
                own |= with_cut_events(timeline, seen, waiting) & timeline.stepping
            if path in runs:
                python = events.time_of(self._calls.python_ops_of(path))
            if python.total():  # it holds training up through the GIL, even while it runs ahead
                blocking |= own & self._behind_loader & (python | (own - seen))
            times[path] = _Times(own, blocking, seen, python)
        return self._without_queueing(times)

    def _without_queueing(self, times: dict[StagePath, _Times]) -> dict[StagePath, _Times]:
        """A function that waits for a thread of the pool waits for another stage's work."""
        times, crowded = dict(times), self._calls.crowded_runs()
        busiest_first = sorted(crowded, key=lambda path: crowded[path].total(), reverse=True)
        for path in crowded:
            running = self._timeline.events.time_of(self._calls.runs[path])
            for other in busiest_first:
                late, busy = times[path], times[other]
                queued = (late.own - running) & crowded[other] & busy.own
                times[other] = busy._replace(blocking=busy.blocking | (late.blocking & queued))
                times[path] = late._replace(own=late.own - queued, blocking=late.blocking - queued)
        return times

    def _stage(self, path: StagePath, times: _Times) -> InputStage:
        timeline, samples = self._timeline, self._evidence.samples
        origin, ops = self._origins.get(path, StageSource()), self._ops[path]
        # A generator is Python, however little of its time the call itself takes.
        is_generator = path[-1] == "Generator" and not tf_data.only_waits(path)
        runs_python = times.python.total() > times.seen.total() / 2
        python = times.seen if is_generator else times.python if runs_python else NEVER
        sampled = samples.of_pipeline(python)
        load = load_of(sampled, min(weight_of(sampled), python.total()))
        if (python & self._behind_loader).total() > python.total() / 2:
            load = load._replace(releases_gil=False)  # surer than the samples, which it starves
        culprit = samples.culprit_of_pipeline(python) if sampled else None
        counted = timeline.stepping.holds(timeline.trace.start[self._rows[path]])
        return InputStage(
            tf_data.stage_name(path),
            "::".join(path),
            int(counted.sum()),
            self._ms(times.own),
            self._ms(times.blocking),
            culprit or origin.function,
            runs_python,
            ops=None if is_generator else _main_types(ops),
            ops_ms=timeline.per_batch_ms(ops.total()) if ops else None,
            contended_ms=self._contended_ms(path, load.cpu_share),
            python_share=min(weight_of(sampled) / python.total(), 1.0) if python.total() else None,
            **load._asdict(),
            reuse=origin.reuse,
            output_bytes=origin.output_bytes,
            length=origin.length,
            discarded=origin.discarded,
            discarded_share=origin.discarded_share,
        )

    def _contended_ms(self, path: StagePath, cpu_share: float | None) -> float | None:
        """Its ops' time beside a model that computes on the CPU, spread over all the cores."""
        timeline, trace, ops = self._timeline, self._timeline.trace, self._calls.ops_of(path)
        cores = timeline.manifest.setup.cpus
        if not cores or not len(ops) or timeline.model_work != [timeline.host]:
            return None
        names = np.unique(trace.name[ops]).tolist()
        waits = [each for each in names if tf_data.may_wait(self._calls.type_of(each))]
        working = ops[~np.isin(trace.name[ops], waits)]
        if (cpu_share or 0) >= COMPUTES:
            working = np.union1d(working, self._calls.python_ops_of(path))
        beside = self._computing.overlap(trace.start[working], trace.end[working]).sum()
        # More threads than cores take turns, and leave the model its share.
        return timeline.per_batch_ms(min(beside / cores, self._computing.total() / 2))

    def _keras_stage(
        self, stages: dict[StagePath, InputStage]
    ) -> tuple[StagePath, InputStage] | None:
        """The one row that stands for the stages which Keras built."""
        manifest = self._timeline.manifest
        if (pipeline := manifest.pipeline) is None:
            path = None if manifest.map_functions else tf_data.keras_arrays(stages)
            if not path or path not in stages:
                return None
            return path, replace(stages[path], name=ARRAYS, reuse=Reuse.ARRAYS)
        if pipeline.source == Source.TF_DATA or not (path := tf_data.keras_generator(stages)):
            return None
        stage = stages[path]
        return path, replace(
            stage,
            name=Source.PY_DATASET if pipeline.source == Source.PY_DATASET else stage.name,
            function=stage.function or pipeline.function,
            workers=pipeline.workers,
            reuse=Reuse.PYTHON,
        )


def sources_of(timeline: Timeline) -> dict[StagePath, StageSource]:
    rows, pipeline = _rows_of_stages(timeline), timeline.manifest.pipeline
    if not rows or not pipeline:
        return {}
    calls = StageCalls(timeline, rows)
    return StageSources(pipeline.transformations, {p: calls.time_by_type(p) for p in rows}).of


def _main_types(ops: Counter[str]) -> str | None:
    return ", ".join(op for op, ns in ops.most_common(3) if ns >= 0.1 * ops.total()) or None


def _rows_of_stages(timeline: Timeline) -> dict[StagePath, Array]:
    """The events of each stage that was active in a step."""
    trace, rows = timeline.trace, timeline.events.rows(Kind.STAGE)
    name_ids = defaultdict(list)
    for name_id in np.unique(trace.name[rows]).tolist():
        name_ids[stage_path(trace.names[name_id])].append(name_id)
    found = {path: rows[np.isin(trace.name[rows], ids)] for path, ids in name_ids.items()}
    return {
        path: own
        for path, own in found.items()
        if timeline.stepping.overlap(trace.start[own], trace.end[own]).any()
    }


def _in_background(timeline: Timeline, rows: Array) -> bool:
    return any(is_input_thread(line.name) for line, _ in timeline.trace.by_line(rows))


def _map_functions(paths: list[StagePath], functions: tuple[str, ...]) -> dict[StagePath, str]:
    """Pair the dataset's `map` calls with the trace's Map stages, if their numbers agree."""
    maps = [
        p
        for p in paths
        if tf_data.MAP.fullmatch(p[-1]) and not tf_data.BRANCHING.search("/".join(p))
    ]
    maps.sort(key=len)
    one_chain = all(path == maps[-1][: len(path)] for path in maps)
    return (
        dict(zip(maps, functions, strict=True)) if one_chain and len(maps) == len(functions) else {}
    )
