"""What changed between two runs, and whether it is more than noise."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import variance
from typing import TypeAlias

import numpy as np

from profcb.errors import TraceError
from profcb.reading.advice.symptoms.python import seconds_in_steps
from profcb.reading.analysis.line_changes import line_changes
from profcb.reading.analysis.renumbering import earlier_names
from profcb.reading.results.comparison import (
    SCHEMA,
    Comparison,
    Difference,
    PartChange,
    PerExample,
    RunChange,
)
from profcb.reading.results.report import Report, batches_in
from profcb.reading.tables.lines import import_seconds
from profcb.store import files
from profcb.store.formats import dump
from profcb.store.notes import About, notes_about, topic_of
from profcb.store.vocabulary import PARTS, Part, Phase, RunPart

# Two runs of the same code differ by this much even when each is perfectly steady.
_LEAST_NOISE = 0.02
_NOISE_OF_ONE_STEP = 0.3
_WARMING_STEPS = 2
_NANOSECOND_MS = 1e-6
WHOLE_RUN_NOISE = 0.05
_LEAST_ORDINARY_STEPS, _BLOCKS = 8, 8
_NOT_COMPARED = (About.MEMORY, About.FLOPS, About.ACTIVATIONS, About.STEP_COSTS, About.CUT_TABLES)
_Times: TypeAlias = tuple[float, list[float]]


def compare_reports(a: Report, b: Report, *, whole_run: bool = False) -> Comparison:
    run = _run_change(a, b, judged=whole_run)
    ordinary = all(_has_ordinary_steps(side, alone=not (a.steps and b.steps)) for side in (a, b))
    ordinary = ordinary and not (a.run == b.run and a.steps != b.steps)  # two captures of one run
    a_ms, a_times = _step_times(a, "first", ordinary=ordinary, needed=not whole_run)
    b_ms, b_times = _step_times(b, "second", ordinary=ordinary, needed=not whole_run)
    if ordinary:
        a_times, b_times = (
            _without_slow_start(a_times, b_times),
            _without_slow_start(b_times, a_times),
        )
    noise = _noise_ms(a_times, b_times)
    per_example = _per_example(a, b, (a_ms, a_times), (b_ms, b_times)) if a_ms and b_ms else None
    judged = per_example or PerExample(1, 1, a_ms, b_ms, b_ms - a_ms, noise)
    if run and whole_run:  # timed once, so its noise is not known
        has_lines = bool(a.lines and b.lines)
        before, after = (_own_seconds(side, has_lines=has_lines) for side in (a, b))
        judged = PerExample(1, 1, before, after, after - before, WHOLE_RUN_NOISE * before)
        warnings = [*_about_runs(a, b), *_differences(a, b)]
    else:
        warnings = [*_about_batch_sizes(a, b, a_ms, b_ms), *_differences(a, b)]
        if noise is None:
            warnings.append("A run has a single step, so a small change cannot be told from noise.")
    least = _NOISE_OF_ONE_STEP if judged.noise_ms is None else _LEAST_NOISE
    verdict = "slower" if judged.change_ms > 0 else "faster"
    if abs(judged.change_ms) <= max(judged.noise_ms or 0, least * judged.before_ms):
        verdict = "unchanged"
    both_have_layers = bool(a.layers and b.layers)
    if bool(a.layers) != bool(b.layers):
        warnings.append("Only one run has a layer table, so layers are not compared.")
    if notes_about(a.warnings + b.warnings, About.CUT_TABLES):
        warnings.append("A run was saved with --top, so layers and ops that it lacks count as 0.")
    a_parts, a_scale = _parts(a, a_ms, ordinary=ordinary)
    b_parts, b_scale = _parts(b, b_ms, ordinary=ordinary)
    layers = _layer_times(a, a_scale), _layer_times(b, b_scale)
    ops = _op_times(a, a_scale), _op_times(b, b_scale)
    return Comparison(
        SCHEMA,
        verdict,
        a_ms,
        b_ms,
        b_ms - a_ms,
        100 * judged.change_ms / judged.before_ms,
        noise,
        _changes(a_parts, b_parts) if a_parts and b_parts else (),
        _matched_changes(*layers, ops=False) if both_have_layers else (),
        _matched_changes(*ops, ops=True) if a.steps and b.steps else (),
        (*warnings, *_carried_over(a, b)),
        per_example,
        run,
        *(", ".join(map(files.for_display, side.paths)) for side in (a, b)),
    )


def _parts(report: Report, step_ms: float, *, ordinary: bool) -> tuple[dict[str, float], float]:
    """Parts that add up to `step_ms`, and the factor from traced compute to its part of that.

    A window may have met a cache that was filling, or a full buffer. So the run's clock gives the
    share of input where it can, and the trace divides only the rest.
    """
    traced, run = report.breakdown_ms or {}, report.run
    if not ordinary or not run or not sum(traced.values()):
        return traced, 1.0
    traced = _after_warm_up(report) or traced | {Part.COMPILE: 0.0}
    waiting = traced[Part.INPUT] / (sum(traced.values()) or 1)
    is_validation = run.name == "fit" and report.steps[0].phase == Phase.TEST
    if run.input_wait_s is not None and run.parts_s[RunPart.STEPS] and not is_validation:
        # An ordinary step holds its hooks, and the run's part does not.
        waiting = min(run.input_wait_s / (run.parts_s[RunPart.STEPS] + seconds_in_steps(run)), 1)
    rest = {part: ms for part, ms in traced.items() if part != Part.INPUT}
    rest = rest if any(rest.values()) else {Part.OTHER: 1.0}
    scale = (1 - waiting) * step_ms / sum(rest.values())
    return {Part.INPUT: waiting * step_ms} | {part: scale * ms for part, ms in rest.items()}, scale


def _after_warm_up(report: Report) -> dict[str, float]:
    """The parts of a captured batch. The first steps compile, which no ordinary step repeats."""
    steps = [step for step in report.steps if step.step > _WARMING_STEPS]
    if len(steps) == len(report.steps):
        return report.breakdown_ms or {}
    batches = sum(step.batches for step in steps)
    return {p: sum(step.breakdown_ms[p] for step in steps) / batches for p in PARTS if batches}


def _own_seconds(report: Report, *, has_lines: bool) -> float:
    """Without imports, which depend on the disk's cache, and without profcb's own cost."""
    assert report.run
    imports = import_seconds(report.lines) if has_lines else 0.0
    return max(report.run.wall_s - imports - report.run.parts_s[RunPart.PROFILING], _NANOSECOND_MS)


def _carried_over(a: Report, b: Report) -> Iterator[str]:
    """The runs' own warnings, but for those about tables that are not compared."""
    first, second = ([w for w in r.warnings if topic_of(w) not in _NOT_COMPARED] for r in (a, b))
    for warning in dict.fromkeys(first + second):
        which = "Before" if warning not in second else "After" if warning not in first else "Both"
        yield f"{which}: {warning}"


def _run_change(a: Report, b: Report, *, judged: bool) -> RunChange | None:
    if not (a.run and b.run and a.run.wall_s):
        if judged:
            which, side = ("second", b) if a.run and a.run.wall_s else ("first", a)
            raise TraceError(
                f"the {which} run ({', '.join(side.paths)}) has no account of its whole run"
            )
        return None
    changes = _changes(a.run.parts_s, b.run.parts_s)
    parts = tuple(PartChange(c.name, c.before_ms, c.after_ms, c.change_ms) for c in changes)
    before, after = a.run.wall_s, b.run.wall_s
    lines = line_changes(a.lines, b.lines) if a.lines and b.lines else ()
    return RunChange(before, after, after - before, parts, judged, lines)


def _about_runs(a: Report, b: Report) -> Iterator[str]:
    assert a.run and b.run
    if not a.run.finished or not b.run.finished:
        yield "A run did not finish, so its time is that of a part of it."
    examples = [round((run.examples_per_second or 0) * run.wall_s) for run in (a.run, b.run)]
    work = (
        (examples, "examples") if all(examples) else ([a.run.step_count, b.run.step_count], "steps")
    )
    if abs(work[0][0] - work[0][1]) > 0.1 * max(work[0]):
        yield (
            f"The runs did different amounts of work: {work[0][0]:,} and {work[0][1]:,} {work[1]}."
        )


def _has_ordinary_steps(report: Report, *, alone: bool) -> bool:
    """Too few would say less than the captured steps do, if there are any."""
    steps = report.run.ordinary_steps if report.run else None
    return bool(steps and steps.stretches_ms and (alone or steps.count >= _LEAST_ORDINARY_STEPS))


def _without_slow_start(times: list[float], other: list[float]) -> list[float]:
    """A first epoch that fills a cache is no noise, if the rest is far faster than the other."""
    settled = float(np.median(times))
    if settled > min(other) / 2:
        return times
    return list(itertools.dropwhile(lambda time: time > 2 * settled, times))


def _step_times(report: Report, which: str, *, ordinary: bool, needed: bool) -> _Times:
    """The mean step, and the times whose spread is its noise."""
    if ordinary and report.run and (steps := report.run.ordinary_steps):
        # Neighbouring steps go together, so noise shows between long stretches of them.
        blocks = np.array_split(steps.stretches_ms, min(_BLOCKS, len(steps.stretches_ms)))
        mean_ms, times = steps.mean_ms, [float(block.mean()) for block in blocks]
    else:
        mean_ms = report.step_time_ms.mean if report.step_time_ms else 0.0
        times = [step.wall_ms / step.batches for step in report.steps]
    if mean_ms < _NANOSECOND_MS and needed:
        raise TraceError(f"the {which} run ({', '.join(report.paths)}) holds no steps to compare")
    return mean_ms, times


def _per_example(a: Report, b: Report, a_times: _Times, b_times: _Times) -> PerExample | None:
    a_size, b_size = a.setup.batch_size, b.setup.batch_size
    if not a_size or not b_size or a_size == b_size:
        return None
    before, after = a_times[0] / a_size, b_times[0] / b_size
    noise = _noise_ms([ms / a_size for ms in a_times[1]], [ms / b_size for ms in b_times[1]])
    return PerExample(a_size, b_size, before, after, after - before, noise)


def _about_batch_sizes(a: Report, b: Report, a_ms: float, b_ms: float) -> Iterator[str]:
    a_size, b_size = a.setup.batch_size, b.setup.batch_size
    if bool(a_size) != bool(b_size):
        yield (
            f"Only the {'first' if a_size else 'second'} run's batch size is known "
            f"({a_size or b_size}), so the runs cannot be judged by time per example. They are "
            "judged by time per step, which misleads if the batch size changed."
        )
    elif a_size and a_size != b_size:
        yield (
            f"The runs are judged by time per example, since a step of {a_size} took "
            f"{a_ms:.1f} ms and a step of {b_size} takes {b_ms:.1f} ms."
        )


def _noise_ms(*sides: list[float]) -> float | None:
    """Half the 95% interval of the difference of two means, by Welch's method."""
    if min(map(len, sides)) < 2:
        return None
    spreads = [variance(times) / len(times) for times in sides]
    if not (total := sum(spreads)):
        return 0.0
    freedom = 1 / sum((s / total) ** 2 / (len(t) - 1) for s, t in zip(spreads, sides, strict=True))
    return t_quantile(freedom) * math.sqrt(total)


def t_quantile(freedom: float) -> float:
    """Student's, for a 95% interval, as a series in 1/n. Within 1% from two degrees of freedom."""
    if freedom <= 1:
        return 12.71
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3 + 2.0 / freedom**4


def _changes(before: dict[str, float], after: dict[str, float]) -> tuple[Difference, ...]:
    pairs = ((name, before.get(name, 0.0), after.get(name, 0.0)) for name in before | after)
    changes = (Difference(name, a, b, b - a) for name, a, b in pairs)
    return tuple(sorted(changes, key=lambda change: -abs(change.change_ms)))


def _matched_changes(
    before: dict[str, float], after: dict[str, float], *, ops: bool
) -> tuple[Difference, ...]:
    earlier = earlier_names(before, after, ops=ops)
    return _changes(before, {earlier[name]: time_ms for name, time_ms in after.items()})


def _layer_times(report: Report, scale: float) -> dict[str, float]:
    return {layer.name: scale * (layer.forward_ms + layer.backward_ms) for layer in report.layers}


def _op_times(report: Report, scale: float) -> dict[str, float]:
    times: dict[str, float] = defaultdict(float)
    batches = batches_in(report) * max(len(report.workers), 1)
    for op in report.ops:
        times[op.name] += scale * op.self_ms / batches
    return times


def _differences(a: Report, b: Report) -> list[str]:
    facts = [dump(r.setup) | {"phase": r.steps[0].phase if r.steps else None} for r in (a, b)]
    return [
        f"The runs differ in set-up: {name} was {value} and is {facts[1][name]}."
        for name, value in facts[0].items()
        if None not in (value, facts[1][name]) and value != facts[1][name]
    ]
