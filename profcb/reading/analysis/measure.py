"""One trace to one Report."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Any

from profcb.reading.advice import find_all
from profcb.reading.advice.measures import inflation, terms_of
from profcb.reading.advice.pieces import (
    CALLS_WITH_SET_UP,
    of_record,
    seconds_of,
    waits_for_iterators,
)
from profcb.reading.advice.tree import is_of_another_loop
from profcb.reading.analysis.caveats import caveats
from profcb.reading.analysis.rates import flops_of, peak_memory_of, with_rates
from profcb.reading.results.report import SCHEMA, TABLES, Report, StepTime, batches_in
from profcb.reading.tables.lines import lines_of
from profcb.reading.tables.memory import footprint_of
from profcb.reading.tables.row import Evidence
from profcb.reading.timeline.steps import StepOrigin
from profcb.reading.timeline.timeline import Timeline
from profcb.store.manifest import Setup
from profcb.store.notes import About, Note
from profcb.store.run_record import RunRecord, stalled_turns_s
from profcb.store.vocabulary import PARTS, Part

_MUCH_SLOWER, _BUSY_SHARE, _STALLED_SHARE = 1.3, 0.25, 0.1
_LEAST_KEPT = 0.4  # the profiler has not been seen to slow ops by more than this allows


def measure(timeline: Timeline) -> Report:
    """The tables of a trace. `conclude` completes them, after any merging."""
    evidence, manifest, steps = Evidence(timeline), timeline.manifest, timeline.steps
    tables: dict[str, Any] = {name: tuple(row.measure(evidence)) for name, row in TABLES.items()}
    recognised = timeline.dialect.NAME if len(timeline.events.program_calls) else None
    report = Report(
        schema=SCHEMA,
        step_time_ms=None,
        breakdown_ms=None,
        verdict="unknown",
        **tables,
        steps_inferred=steps.origin not in (StepOrigin.PROFCB, StepOrigin.NONE),
        unprofiled_step_ms=manifest.unprofiled_step_ms,
        slow_baseline_ms=manifest.slow_baseline_ms,
        eager_ops_per_batch=timeline.eager_ops / timeline.batches,
        whole_trace_ms=None if len(steps) else evidence.ownership.of_whole_trace(),
        setup=replace(manifest.setup, backend=manifest.setup.backend or recognised),
        flops=flops_of(timeline),
        peak_memory=peak_memory_of(manifest.costs),
    )
    return replace(report, warnings=tuple(dict.fromkeys(caveats(timeline, report))))


def conclude(report: Report, record: RunRecord | None = None) -> Report:
    """Add the run, the step time, the verdict and the findings. The costliest rows go first."""
    if record and record.out_of_memory and not record.run.finished:
        costs = record.out_of_memory.costs
        report = replace(report, footprint=footprint_of(costs), peak_memory=peak_memory_of(costs))
    report = replace(report, lines=lines_of(record.tree) if record else ())
    tables: dict[str, Any] = {
        table: tuple(sorted(getattr(report, table), key=row.COST, reverse=True))
        for table, row in TABLES.items()
        if row.COST
    }
    report = replace(report, **tables)
    if record:
        report = replace(report, run=record.run, forecast=record.forecast)
        if report.steps and is_of_another_loop(_timed(report), record):
            report = replace(report, run=replace(record.run, ordinary_steps=None))  # not its own
    report = with_rates(_timed(report) if report.steps else report)
    notes = [*_about_steps(report), *(_about_run(report, record) if record else ())]
    warnings = tuple(dict.fromkeys([*report.warnings, *notes]))
    return replace(report, findings=find_all(report, record), warnings=warnings)


def report_of_run(record: RunRecord, path: str) -> Report:
    """For a run of which no capture is at hand."""
    setup = Setup(batch_size=record.loop.batch_size, backend=record.backend)
    return conclude(Report(SCHEMA, (), None, None, "unknown", setup=setup, paths=(path,)), record)


def _about_steps(report: Report) -> Iterator[str]:
    if (ratio := inflation(report)) >= _MUCH_SLOWER and report.run:
        yield (
            f"The captured steps took {ratio:.1f} times as long as ordinary ones, so their "
            "parts are too large. The verdict and the gains allow for that."
        )


def _about_run(report: Report, record: RunRecord) -> Iterator[str]:
    if not record.run.finished and not record.forecast:
        yield Note(About.RUN, "The run did not finish: it failed, was stopped or is still going.")
    if (record.others_share or 0) >= _BUSY_SHARE:
        yield Note(
            About.RUN,
            f"Other processes took {record.others_share:.0%} of the cores, so times are too long "
            "and unsteady.",
        )
    if record.loop.input_wait_s is None and record.loop.name in CALLS_WITH_SET_UP:
        known = "not known" if record.run.input_wait_s is None else "an estimate from a trace"
        why = "the device works on during it" if record.loop.queues else "the graph fetches"
        yield Note(About.INPUT, f"The run's wait for input is {known}, since {why}.")
    waits = seconds_of(waits_for_iterators(record, of_record(record)))
    stalled = max(stalled_turns_s(record), waits)
    has_tf_data = terms_of(report).fetches_with_tf_data or bool(report.input_stages)
    least = _STALLED_SHARE * record.run.wall_s
    if has_tf_data and stalled >= max(1, least):
        yield Note(
            About.RUN,
            f"Passes over the data stalled at their ends for {stalled:.1f} s, probably for "
            "tf.data's autotuner. Options().autotune.enabled = False avoids that.",
        )
    for call, details in zip(record.run.calls, record.calls, strict=True):
        if has_tf_data and details.setup_s - waits >= max(call.count, least):
            yield f"Keras took {details.setup_s:.1f} s to begin and end {call.name}."
    yield from record.notes


def _timed(report: Report) -> Report:
    batches = batches_in(report)
    breakdown = {part: sum(s.breakdown_ms[part] for s in report.steps) / batches for part in PARTS}
    times = [step.wall_ms / step.batches for step in report.steps]
    step_ms = sum(breakdown.values())
    report = replace(report, step_time_ms=StepTime(step_ms, median(times), max(times)))
    # The profiler's own cost lands on ops and their launches, and must not decide the verdict.
    inflated = breakdown[Part.COMPUTE] + breakdown[Part.LAUNCH]
    cost = 0.0 if report.devices else median(times) * (1 - 1 / inflation(report))
    kept = max(1 - cost / inflated, _LEAST_KEPT) if inflated else 1
    ordinary = breakdown | {part: breakdown[part] * kept for part in (Part.COMPUTE, Part.LAUNCH)}
    largest = max(PARTS, key=ordinary.__getitem__)
    return replace(
        report,
        breakdown_ms=breakdown,
        whole_trace_ms=None,
        verdict=largest if step_ms and largest != Part.OTHER else "unknown",
    )
