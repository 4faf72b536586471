"""What the page draws beside its tables: the run's course, two steps, and the tree of layers."""

import contextlib
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from profcb.errors import TraceError
from profcb.reading.advice.measures import steps_per_epoch
from profcb.reading.analysis.lanes import StepLanes, lanes_of
from profcb.reading.analysis.workers import load_timeline
from profcb.reading.render.views import wall_share
from profcb.reading.results.report import Report
from profcb.reading.timeline.ownership import Ownership
from profcb.store.discovery import find_captures
from profcb.store.vocabulary import RunPart, number_ranges

_TICKS = 6


class Mark(NamedTuple):
    title: str
    start: float  # as shares of the run's steps
    end: float
    height: float = 0.0


class Course(NamedTuple):
    unit: str
    columns: list[Mark]
    windows: list[Mark]
    stalls: list[Mark]
    ticks: list[Mark]


def course_of(report: Report) -> Course | None:
    """Step time by epoch, or by stretches of steps where epochs are few or differ in length."""
    if (run := report.run) is None or not run.step_count:
        return None
    is_one_fit = sum(call.name == "fit" for call in run.calls) < 2
    each = steps_per_epoch(run) if len(run.epochs) > 2 and is_one_fit else None
    if each:
        times = [
            (f"epoch {e.epoch}", 1000 * e.parts_s.get(RunPart.STEPS, 0) / each) for e in run.epochs
        ]
    else:
        stretches = run.ordinary_steps.stretches_ms if run.ordinary_steps else ()
        times = [("ordinary steps", ms) for ms in stretches]
    if not times:
        return None
    columns = [
        Mark(f"{name}: {ms:.1f} ms a step", at / len(times), (at + 1) / len(times), ms)
        for at, (name, ms) in enumerate(times)
    ]

    def place(step: int) -> float:
        return min(max((step - 1) / run.step_count, 0), 1)

    # A job that has resumed numbers its steps from a start that the record does not hold.
    numbers, worst = [step.step for step in report.steps], run.stalls
    if max([*numbers, *(stall.step for stall in worst)], default=0) > run.step_count + 1:
        numbers, worst = [], ()
    captured = f"captured: steps {number_ranges(numbers)}"
    stalls = (
        Mark(
            f"step {s.step}: {s.wall_ms:,.0f} ms" + (f" in {s.python}" if s.python else ""),
            place(s.step),
            place(s.step),
            s.wall_ms,
        )
        for s in worst
    )
    if each:
        named = list(zip(run.epochs, columns, strict=True))[:: math.ceil(len(columns) / _TICKS)]
        ticks = [column._replace(title=str(epoch.epoch)) for epoch, column in named]
    else:
        steps = range(1, run.step_count + 1, math.ceil(run.step_count / _TICKS))
        ticks = [Mark(f"{step:,}", place(step), place(step)) for step in steps]
    return Course(
        "epoch" if each else "step",
        columns,
        [Mark(captured, place(min(numbers)), place(max(numbers) + 1))] if numbers else [],
        list(stalls),
        ticks,
    )


def gpus_of(report: Report) -> list[tuple[str, list[Mark]]]:
    """Each GPU's title, and its busy share in percent over the run."""
    found = []
    for number, gpu in enumerate(report.run.gpus if report.run else ()):
        if (count := len(gpu.stretches)) and gpu.busy_share is not None:
            marks = [
                Mark(f"busy for {share:.0%}", at / count, (at + 1) / count, 100 * share)
                for at, share in enumerate(gpu.stretches)
            ]
            found.append((f"GPU {number}, {gpu.name}: busy for {gpu.busy_share:.0%}", marks))
    return found


def steps_of(report: Report) -> dict[str, StepLanes]:
    """A typical step and the slowest. A report holds no events, so they need its trace."""
    with contextlib.suppress(TraceError, OSError):
        if report.steps and report.paths:
            timeline = load_timeline(find_captures(report.paths[-1])[-1].traces[0])
            steps, ownership = timeline.steps, Ownership(timeline)
            if len(steps) and set(steps.number.tolist()) <= {step.step for step in report.steps}:
                functions = {stage.path: stage.function for stage in report.input_stages}
                order = np.argsort((steps.wall[1] - steps.wall[0]) / steps.batches).tolist()
                chosen = {
                    order[-1]: "The slowest captured step",
                    order[(len(order) - 1) // 2]: "A typical captured step",
                }
                return {
                    title: lanes_of(timeline, ownership, at, functions)
                    for at, title in reversed(chosen.items())
                }
    return {}


@dataclass
class Branch:
    """A layer, with the sums of those inside it. A sum with an unknown term is unknown."""

    name: str
    forward_ms: float = 0.0
    backward_ms: float = 0.0
    share: float = 0.0
    flops: float | None = 0.0
    memory_bytes: int | None = None
    inner: dict[str, "Branch"] = field(default_factory=dict)

    @property
    def ranked(self) -> list["Branch"]:
        return sorted(self.inner.values(), key=lambda each: -each.forward_ms - each.backward_ms)

    def along(self, path: str) -> list["Branch"]:
        found = [self]
        for name in path.split("/", 8):  # a trace's names may nest without end
            found.append(found[-1].inner.setdefault(name, Branch(name)))
        return found


def tree_of(report: Report) -> Branch:
    root, share_of_ms = Branch(""), wall_share(report, 1e-6) / 1e-6
    for layer in report.layers:
        for branch in root.along(layer.name):
            branch.forward_ms += layer.forward_ms
            branch.backward_ms += layer.backward_ms
            branch.share += share_of_ms * (layer.forward_ms + layer.backward_ms)
            terms = branch.flops, layer.forward_flops, layer.backward_flops
            branch.flops = None if None in terms else sum(filter(None, terms))
    for row in report.footprint:
        for branch in root.along(row.layer):
            branch.memory_bytes = (branch.memory_bytes or 0) + row.total_bytes
    return root
