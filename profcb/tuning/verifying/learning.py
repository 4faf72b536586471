"""Whether two versions learn the same, by the courses of several runs of each."""

import enum
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from profcb.store.vocabulary import counted
from profcb.tuning.agreement import ROUNDING
from profcb.tuning.verifying.course import LOSS, RATE, Course

WEIGHTS = "the weights"
_FLOORS = {LOSS: ROUNDING.loss, WEIGHTS: ROUNDING.update, RATE: 1e-4}
_FLOOR_OF_METRICS = 0.02  # an accuracy moves by whole examples
_MARGIN = 4  # times the most by which the old runs differ among themselves
_WIDEST = 0.2  # agreeing within more than this shows nothing
_ROUNDING_ALONE, _DRIFT = 1e-4, 0.1
_STRETCH = 1 / 64  # of the steps so far, over which the loss is averaged


class Verdict(enum.Enum):
    SAME = "It learns the same"
    DIFFERENT = "It learns differently"
    UNKNOWN = "Cannot tell whether it learns the same"


class Learning(NamedTuple):
    verdict: Verdict
    evidence: str


class _Point(NamedTuple):
    step: int
    old: float | None
    new: float | None
    gap: float  # the least between an old run and a new one, as a share
    spread: float  # the most between two old runs


def compare(olds: Sequence[Course], news: Sequence[Course], *, are_whole: bool) -> Learning:
    """Runs that are not whole were cut at different steps."""
    before, after = ({each.steps for each in side} for side in (olds, news))
    if before == after == {0}:
        return Learning(Verdict.UNKNOWN, "neither script was seen to train")
    series = dict(_series(olds, news))
    limits = {
        name: _FLOORS.get(name, _FLOOR_OF_METRICS) + _MARGIN * max(p.spread for p in points)
        for name, points in series.items()
    }
    parted = [
        (p.step, name, at)
        for name, points in series.items()
        for at, p in enumerate(points)
        if p.gap > limits[name]
    ]
    parting = None
    if parted:
        _, name, at = min(parted)
        parting = _parting(name, series[name], at)
    if are_whole and len(before) == 1 and before.isdisjoint(after):
        steps = f"it takes {counted(news[0].steps, 'step')}, and not {olds[0].steps:,}"
        return Learning(Verdict.DIFFERENT, f"{steps}. Also, {parting}" if parting else steps)
    if parting:
        if name != RATE and _is_drift(series, name, at, limits[name]):
            return Learning(
                Verdict.UNKNOWN, f"it rounds otherwise from the start, and that grows: {parting}"
            )
        return Learning(Verdict.DIFFERENT, parting)
    old, new = (min(side[0].draws) if side[0].draws[1:] else 0 for side in (olds, news))
    if old != new and (are_whole or (olds[0].draws[1:] and news[0].draws[1:])):
        draws = f"its pipeline has {counted(new, 'random op')} to draw anew in each pass"
        return Learning(Verdict.DIFFERENT, f"{draws}, and not {old}")
    if not are_whole and _second_passes_may_differ(olds[0], news[0], series):
        return Learning(Verdict.UNKNOWN, "their pipelines differ in what a second pass would draw")
    if not all(math.isfinite(p.old or 0) for points in series.values() for p in points):
        return Learning(Verdict.UNKNOWN, "the old script's own results are not finite")
    telling = [name for name in series if _tells(name, series[name], limits[name])]
    if not telling:
        return Learning(Verdict.UNKNOWN, "the two show no loss or weights that can be compared")
    if not (sharp := [name for name in telling if limits[name] <= _WIDEST]):
        return Learning(
            Verdict.UNKNOWN, "the old script's own runs differ too much, despite their seeds"
        )
    last = max(series[name][-1].step for name in sharp)
    within = [f"{name} within {limits[name]:.1%}" for name in sharp if name in (LOSS, WEIGHTS)]
    within = within or [f"{sharp[0]} within {limits[sharp[0]]:.1%}"]
    return Learning(Verdict.SAME, f"over {counted(last, 'step')}, with {' and '.join(within)}")


def _second_passes_may_differ(old: Course, new: Course, series: dict[str, list[_Point]]) -> bool:
    """A first pass is the same with a cache and without."""
    if old.draws[-1:] != new.draws[-1:]:
        return True
    compared = max((own[-1].step for name, own in series.items() if name != RATE), default=0)
    has_second_pass = all(compared > (each.first_pass_steps or math.inf) for each in (old, new))
    have_pipelines = old.varying is not None and new.varying is not None
    return have_pipelines and old.varying != new.varying and not has_second_pass


def _tells(name: str, points: list[_Point], limit: float) -> bool:
    """A value that hardly moves, like the accuracy of a regression, agrees whatever is learned."""
    if name == RATE or points[-1].step <= 1:
        return False
    values = [each.old or 0.0 for each in points]
    moved, size = max(values) - min(values), max(map(abs, values))
    return name == WEIGHTS or limit > _WIDEST or moved > limit * size


def _parting(name: str, points: list[_Point], at: int) -> str:
    point, before = points[at], points[at - 1].step if at else 0
    when = f"at step {point.step:,}"
    if point.step > before + 1:
        when = f"between steps {before + 1:,} and {point.step:,}"
    if point.old is None:
        return f"{name} part {when}, by {point.gap:.0%} of how far they have moved"
    return f"they part {when}, where {name} is {point.new:.6g} and not {point.old:.6g}"


def _is_drift(series: dict[str, list[_Point]], name: str, at: int, limit: float) -> bool:
    """Training can blow rounding up. A real change sets in at once, or ends elsewhere."""
    first = [p.gap for points in series.values() for p in points[:2]]
    losses = [points[-1].gap for other, points in series.items() if other not in (WEIGHTS, RATE)]
    is_gradual = at > 0 and series[name][at - 1].gap > limit / 10
    return (
        max(first) > 0
        and series[name][0].gap <= _ROUNDING_ALONE
        and is_gradual
        and max(losses, default=0) <= _DRIFT
    )


def _series(olds: Sequence[Course], news: Sequence[Course]) -> Iterator[tuple[str, list[_Point]]]:
    """At the steps for which every run has a value."""
    runs, count = [*olds, *news], len(olds)
    if steps := _spaced(sorted(set.intersection(*(set(each.summed_loss) for each in runs)))):
        sums = np.array([[0.0, *(each.summed_loss[step] for step in steps)] for each in runs])
        with np.errstate(invalid="ignore"):
            yield LOSS, _points(steps, np.diff(sums) / np.diff([0, *steps]), count)
    for name in set.intersection(*(set(each.values) for each in runs)):
        if spans := sorted(set.intersection(*(set(each.values[name]) for each in runs))):
            values = np.array([[each.values[name][span] for span in spans] for each in runs])
            # A rate is read before the step that it is for.
            yield name, _points([last + (name == RATE) for _, last in spans], values, count)
    shared = sorted(set.intersection(*(set(each.weights) for each in runs)))
    alike = [at for at in shared if len({each.weights[at].shapes for each in runs}) == 1]
    if points := [_of_weights(runs, count, step) for step in alike]:
        yield WEIGHTS, points


def _spaced(steps: list[int]) -> list[int]:
    kept: list[int] = []
    for step in steps:
        if not kept or step - kept[-1] >= _STRETCH * step:
            kept.append(step)
    return kept


def _points(steps: list[int], values: np.ndarray, count: int) -> list[_Point]:
    finite = np.nan_to_num(np.abs(values[0]), posinf=0)
    scales = np.maximum(finite, 0.01 * np.median(finite)) + 1e-12  # a value near 0 is all noise
    points = []
    for step, own, scale in zip(steps, values.T.tolist(), scales.tolist(), strict=True):
        gap = min(_distance(a, b) for a in own[:count] for b in own[count:])
        spread = max(_distance(a, b) for a, b in itertools.combinations(own[:count], 2))
        points.append(_Point(step, own[0], own[count], gap / scale, spread / scale))
    return points


def _distance(a: float, b: float) -> float:
    if math.isfinite(a) and math.isfinite(b):
        return abs(a - b)
    return math.inf if math.isfinite(a) or math.isfinite(b) else 0.0


def _of_weights(runs: Sequence[Course], count: int, step: int) -> _Point:
    first, samples = runs[0].weights[step], [each.weights[step].sample for each in runs]
    scale = first.moved or 0.1 * float(np.linalg.norm(first.sample)) or 1.0

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.linalg.norm(np.nan_to_num(a) - np.nan_to_num(b))) / scale

    gap = min(distance(a, b) for a in samples[:count] for b in samples[count:])
    spread = max(distance(a, b) for a, b in itertools.combinations(samples[:count], 2))
    return _Point(step, None if math.isfinite(scale) else math.nan, None, gap, spread)
