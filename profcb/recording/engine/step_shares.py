"""How a traced step's compute and input divide among the user's lines, in the helper process."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from profcb.reading.advice.measures import typical_ms
from profcb.reading.advice.symptoms.pipeline import traced_wait_ms
from profcb.reading.dialects import tf_data
from profcb.reading.dialects.interface import Label, Place, Role
from profcb.reading.dialects.operations import is_random
from profcb.reading.results.report import Report
from profcb.reading.tables.input_stages import ARRAYS, InputStage, sources_of
from profcb.reading.timeline.ownership import Ownership
from profcb.reading.timeline.timeline import Timeline
from profcb.recording.account.events import CodeLine, Share, StepShares
from profcb.recording.engine.blame import is_the_users_file
from profcb.recording.engine.origins import Calls, Thing, Things, things_of
from profcb.recording.frameworks.interface import Ask, Graphs, MadeOp, Workload
from profcb.store.manifest import Reuse, Source
from profcb.store.vocabulary import Owner, Part, Trait

_MOST_SHARES = 200
# Whoever called one of these did not write the op.
_STEPS_OF_KERAS = re.compile(r"(^|\.)(train|test|predict)_step$|(^|\.)(fit|evaluate|predict)$")
_ON_DEVICE = (Part.COMPUTE, Part.COLLECTIVE, Part.TRANSFER)
# Each key is a share whose size is yet to be set.
_Amounts: TypeAlias = defaultdict[Share, float]
_FAR_LARGER = 8


def step_shares(
    timeline: Timeline, report: Report, graphs: Graphs, ask: Ask, file: str
) -> StepShares:
    """`file` holds the loop."""
    parts = report.breakdown_ms or report.whole_trace_ms or {}
    things: Things = ask(things_of, file)
    calls = Calls(things.sources)
    working, launching = sum(parts.get(p, 0.0) for p in _ON_DEVICE), parts.get(Part.LAUNCH, 0.0)
    if report.steps:  # one step that was held up, as by a collection, does not stand for the run
        launching = min(launching, typical_ms(report, Part.LAUNCH))
    compute = _compute(timeline, graphs, ask, _Builders(things, calls), _fixed(timeline, things))
    if compute and working:
        compute[Share(None, None, 0.0)] += sum(compute.values()) * launching / working
    behind_loader = Ownership(timeline).waiting_for_gil(Part.INPUT) & timeline.stepping
    held_up = timeline.per_batch_ms(behind_loader.total())
    waiting = parts.get(Part.INPUT, 0.0)
    if report.steps:  # without what tracing has added
        waiting -= typical_ms(report, Part.INPUT) - traced_wait_ms(report)
    waiting = max(waiting - held_up, 0.0)
    return StepShares(
        _shares(compute),
        _shares(_input(timeline, report, things, calls)),
        waiting / (working + launching + waiting or 1),
        held_up / (sum(parts.values()) or 1),
        calls.only(".compile"),
    )


def _shares(amounts: _Amounts) -> tuple[Share, ...]:
    total, ranked = sum(amounts.values()), sorted(amounts.items(), key=lambda pair: -pair[1])
    shares = [each._replace(share=amount / total) for each, amount in ranked if amount > 0]
    rest = sum(each.share for each in shares[_MOST_SHARES:])
    return (*shares[:_MOST_SHARES], Share(None, None, rest)) if rest else tuple(shares)


class _Builders:
    """The line that built each owner of ops."""

    def __init__(self, things: Things, calls: Calls) -> None:
        paths = sorted(things.layers, key=lambda path: _number_in(things.layers[path].name))
        lines = calls.lines_of([things.layers[path] for path in paths])
        self._layers = {p: (things.layers[p], line) for p, line in zip(paths, lines, strict=True)}
        self._owners = {
            owner: calls.only(thing.called) or calls.only(".compile")
            for owner, thing in things.owners.items()
        }

    def of(self, place: Place) -> tuple[CodeLine | None, bool]:
        """And whether the op is a library's, whichever line has called that."""
        if place.kind != Owner.LAYER:
            return self._owners.get(place.kind), False
        scopes = place.name.split("/")
        found: list[tuple[Thing, CodeLine | None]] = [
            each for path, each in self._layers.items() if f"/{path}".endswith(f"/{place.name}")
        ]
        if not found:  # the model is not known, and its layers are listed by name
            found = [self._layers[name] for name in scopes if name in self._layers][-1:]
        if len(found) != 1:
            return None, False
        thing, line = found[0]
        return line, thing.is_built_in and thing.called not in (
            "Functional",
            "Sequential",
            "Lambda",
        )


def _number_in(name: str) -> int:
    """Keras numbers the layers of each class as they are made."""
    return int(found[1]) if (found := re.search(r"_(\d+)$", name)) else 0


def _fixed(timeline: Timeline, things: Things) -> set[str]:
    """The first layers, if they learn nothing and nothing random lies in them or before them."""
    pipeline = timeline.manifest.pipeline
    if pipeline and (pipeline.source != Source.TF_DATA or not pipeline.transformations):
        return set()
    if pipeline and any(t.reuse in (Reuse.RANDOM, Reuse.PYTHON) for t in pipeline.transformations):
        return set()
    layers = {path.partition("/")[2] for path in things.unlearning}
    for work in timeline.model_work:
        for label in work.labels:
            for op in label.sources:
                if is_random(f"{op} {label.type}") and timeline.scopes.place(op).name in layers:
                    return set()
    return layers


def _compute(
    timeline: Timeline, graphs: Graphs, ask: Ask, builders: _Builders, fixed: set[str]
) -> _Amounts:
    times = _op_times(timeline)
    labels = sorted(times, key=times.__getitem__, reverse=True)
    made = graphs.stacks_of(timeline, ask, labels)
    own = ask(_own_files, {frame[1] for ops in made for op in ops for frame in op.stack})
    amounts: _Amounts = defaultdict(float)
    counts: _Amounts = defaultdict(float)
    written: defaultdict[str, defaultdict[CodeLine, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    unplaced = []
    for label, ops in zip(labels, made, strict=True):
        for op in ops:
            place, time = timeline.scopes.place(op.name), times[label] / len(ops)
            (built, is_built_in), line = builders.of(place), _own_line(op, own)
            is_written = line is not None and not (is_built_in and built)
            traits = {
                Trait.WRITTEN: is_written,
                Trait.EXPANDS: is_written and op.expansion >= _FAR_LARGER and not place.backward,
                Trait.LOOPED: timeline.dialect.loop_of(op.name) is not None,
                Trait.FIXED: place.name in fixed,
            }
            owner = None if place.kind == Owner.UNATTRIBUTED else place.name
            share = Share(None, label.type, 0.0, False, owner, tuple(filter(traits.get, traits)))
            if line and is_written:
                written[place.name][line] += time
            elif not (is_built_in and built):
                unplaced.append((place, built, share, time))
                continue
            share = share._replace(line=line if is_written else built)
            amounts[share] += time
            counts[share] += 1
    for place, built, share, time in unplaced:
        # An op that an optimisation has renamed is one of its layer's.
        places: dict[CodeLine | None, float] = {built or _named(place): 1.0}
        if place.kind == Owner.LAYER and (lines := written.get(place.name)):
            places = {line: known / sum(lines.values()) for line, known in lines.items()}
            share = share._replace(traits=(Trait.WRITTEN, *share.traits))
        for at, portion in places.items():
            amounts[share._replace(line=at)] += time * portion
            counts[share._replace(line=at)] += portion
    counted = ((each._replace(ops=round(counts[each])), time) for each, time in amounts.items())
    return defaultdict(float, counted)


def _named(place: Place) -> CodeLine | None:
    return None if place.kind == Owner.UNATTRIBUTED else CodeLine(place.name)


def _op_times(timeline: Timeline) -> dict[Label, float]:
    times: defaultdict[Label, float] = defaultdict(float)
    if any(label.xla for label in timeline.host.labels) and timeline.xla_untimed:
        return times
    for work in timeline.model_work:
        chosen = timeline.in_steps(work) & (work.role == Role.COMPUTE)
        for label, own in zip(work.labels, work.sum_by_label(chosen, work.self_ns), strict=True):
            if own > 0:
                times[label] += float(own)
    return times


def _own_files(workload: Workload, files: set[str]) -> set[str]:
    return {file for file in files if is_the_users_file(file) and "__autograph_" not in file}


def _own_line(op: MadeOp, own: set[str]) -> CodeLine | None:
    for function, file, line in op.stack:
        if file in own:
            return CodeLine(function.rpartition("<locals>.")[2] or "<unknown>", file, line)
        if _STEPS_OF_KERAS.search(function):
            break
    return None


def _input(timeline: Timeline, report: Report, things: Things, calls: Calls) -> _Amounts:
    made = calls.lines_of(things.stages[::-1])[::-1]
    lines = {
        path: next((made[at] for at in reversed(source.calls) if at < len(made) and made[at]), None)
        for path, source in sources_of(timeline).items()
    }
    amounts: _Amounts = defaultdict(float)
    waited = any(stage.blocking_ms for stage in report.input_stages)
    for stage in report.input_stages:
        line = next(filter(None, _lines_of_stage(stage, lines, things)), None)
        is_guess = line and not any(each.noted for each in things.stages)
        if line and is_guess and os.path.basename(line.file) not in (stage.function or line.file):
            line = None  # the function is of another file, which may hold the call too
        if not line and stage.name not in (ARRAYS, Source.PY_DATASET):
            line = CodeLine(stage.name)
        is_python = stage.runs_python or stage.name in (Source.PY_DATASET, "Generator")
        share = Share(line, stage.name, 0.0, is_python, stage.path)
        amounts[share] += stage.blocking_ms if waited else stage.self_ms
    return amounts


def _lines_of_stage(
    stage: InputStage, lines: dict[tf_data.StagePath, CodeLine | None], things: Things
) -> Iterator[CodeLine | None]:
    """From the surest. A stage inside another, as in an `interleave`, is that one's."""
    path, kind = tuple(stage.path.split("::")), tf_data.calls_behind(stage.name)[-1]
    yield lines.get(path)
    alike = {
        line
        for other, own in things.other_stages.items()
        if tf_data.calls_behind(other)[-1] == kind
        for line in own
    }
    yield alike.pop() if len(alike) == 1 else None
    while path := tf_data.parent_of(path, lines):
        yield lines[path]
