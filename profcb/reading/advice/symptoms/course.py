"""How the steps' times go over a run: single ones stall, or all of them grow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import mean, median
from typing import NamedTuple

from profcb.reading.advice.node import Job, Steps, Symptom, Traced
from profcb.reading.advice.pieces import name_of
from profcb.reading.advice.thresholds import (
    AGAIN,
    FAR_MORE,
    FIXED_COST_MS,
    INFLATION,
    MOST,
    NOISE_MS,
    SHARE,
)
from profcb.reading.results.report import Report
from profcb.reading.tables.steps import Step
from profcb.store.vocabulary import PARTS, Part


class _Stall(NamedTuple):
    step: int
    wall_ms: float
    usual_ms: float
    python: str | None
    excess_s: float  # with the other stalls of that Python
    times: int = 1
    part: str = Part.HOST
    against: str = "a usual"

    @property
    def subject(self) -> str:
        return f"step {self.step}: {self.python}" if self.python else f"step {self.step}"

    @property
    def evidence(self) -> str:
        usual = f" against {self.against} {self.usual_ms:.1f} ms" if self.usual_ms else ""
        more = f" In all, {self.times:,} steps stalled there, for {self.excess_s:.1f} s."
        return f"It took {self.wall_ms:,.0f} ms{usual}.{more if self.times > 1 else ''}"


def as_stall(
    found: Symptom, steps: Steps, traced: Traced | None, least_share: float = MOST
) -> Symptom | None:
    """For Python whose seconds lie in a few steps."""
    names = tuple({name_of(each.line) for each in found.pieces} | {found.subject})
    known = _of_record(steps) if steps.record else _of_capture(traced.report) if traced else ()
    own = [stall for stall in known if (stall.python or "").startswith(names)]
    if not own or sum(stall.excess_s for stall in own) < least_share * (found.seconds or 0):
        return None
    worst = max(own, key=lambda stall: stall.excess_s)
    return replace(
        found,
        kind="outlier_step",
        subject=worst.subject,
        evidence=worst.evidence,
        seconds=sum(stall.excess_s for stall in own),
        facts={**found.facts, "often": "time", "repeats": True},
        steps=steps.count,
        is_paid_once=False,
    )


def stalls_in_graph(job: Job, steps: Steps) -> Iterator[Symptom]:
    """Where the graph fetches, a loader that stalls once has no seconds of its own."""
    if steps.record and steps.record.loop.input_wait_s is None:
        seen = {f"{each.line.function} (" for each in job.pieces}
        names = (*seen, *(f"{each.name}." for each in job.record.run.callbacks))
        for stall in _of_record(steps):
            if stall.python and not stall.python.startswith(names):
                yield Symptom(
                    "outlier_step", stall.subject, stall.evidence, stall.excess_s, steps=steps.count
                )


def _of_record(steps: Steps) -> Iterator[_Stall]:
    assert steps.record
    run = steps.record.run
    usual = run.ordinary_steps.median_ms if run.ordinary_steps else 0.0
    for row in steps.record.stalled:
        if worst := next((stall for stall in run.stalls if stall.python == row.python), None):
            yield _Stall(worst.step, worst.wall_ms, usual, row.python, row.excess_s, row.count)


def _of_capture(report: Report) -> Iterator[_Stall]:
    def per_batch(step: Step, *parts: str) -> float:
        return sum(step.breakdown_ms[part] for part in parts or PARTS) / step.batches

    worst = max(report.steps, key=per_batch)
    others = [step for step in report.steps if step is not worst]
    worst_ms, usual = per_batch(worst), report.slow_baseline_ms
    if not usual:
        if len(report.steps) < AGAIN:
            return
        usual = median(map(per_batch, others))
        if worst_ms < FAR_MORE * (usual + FIXED_COST_MS):
            return
    calm = [step for step in others if per_batch(step) < (usual + worst_ms) / 2]
    extra = {
        part: per_batch(worst, part) - (median(per_batch(s, part) for s in calm) if calm else 0)
        for part in PARTS
    }
    slow_batches = sum(step.batches for step in report.steps if step not in calm)
    excess_s, part = (worst_ms - usual) * slow_batches / 1000, max(PARTS, key=extra.__getitem__)
    against = "a baseline of" if report.slow_baseline_ms else "a usual"
    yield _Stall(worst.step, worst_ms, usual, worst.python, excess_s, 1, part, against)


def stalls(traced: Traced) -> Iterator[Symptom]:
    """A step that computes, compiles or fills a buffer has more work, and is no stall."""
    report = traced.report
    for stall in _of_capture(report):
        has_work = stall.part in (Part.COMPUTE, Part.COMPILE, Part.LAUNCH, Part.COLLECTIVE)
        refills = stall.part == Part.INPUT and any(s.discarded for s in report.input_stages)
        if report.slow_baseline_ms or not (has_work or refills or traced.steps.record):
            yield Symptom(
                "outlier_step",
                stall.subject,
                f"{stall.evidence} Most of the difference is {stall.part}.",
                stall.excess_s,
                steps=traced.steps.count,
            )


def quarters(
    values: Sequence[float], level_of: Callable[[Sequence[float]], float] = median
) -> list[float]:
    edges = [len(values) * quarter // 4 for quarter in range(5)]
    return [level_of(values[first:stop] or values) for first, stop in pairwise(edges)]


def rises_throughout(levels: Sequence[float]) -> bool:
    """Unlike a buffer that fills, or a machine that changes its speed once."""
    rise = levels[-1] - levels[0]
    return rise > 0 and all(b - a >= SHARE * rise for a, b in pairwise(levels))


def _quarters_ms(steps: Steps) -> list[float] | None:
    ordinary = steps.record.run.ordinary_steps if steps.record else None
    is_long = ordinary is not None and len(ordinary.stretches_ms) > 4 * AGAIN
    return quarters(ordinary.stretches_ms) if ordinary and is_long else None


def is_level(steps: Steps) -> bool:
    times = _quarters_ms(steps)
    return times is not None and times[-1] < INFLATION * times[0]


def slowdown(steps: Steps) -> Iterator[Symptom]:
    times = _quarters_ms(steps)
    if times and rises_throughout(times) and times[-1] >= max(FAR_MORE * times[0], NOISE_MS):
        yield Symptom(
            "slowdown",
            "step time",
            f"A step took {times[0]:.1f} ms in the first quarter of the run, and "
            f"{times[-1]:.1f} ms in the last. It rose in every quarter.",
            (mean(times) - times[0]) * steps.count / 1000,
            line=steps.line,
        )
