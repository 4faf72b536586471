"""Training waits for its input, or the input takes its cores, or examples are made and dropped."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from profcb.reading.advice.measures import calls_of_loop, mean_ms, typical_ms
from profcb.reading.advice.node import Facts, Node, Steps, Symptom, Traced
from profcb.reading.advice.pieces import (
    CALLS_WITH_SET_UP,
    Piece,
    by_line,
    main_call,
    name_of,
    seconds_of,
)
from profcb.reading.advice.symptoms import course, stages
from profcb.reading.advice.symptoms.stages import is_loader, is_map, title, upstream
from profcb.reading.advice.thresholds import (
    AGAIN,
    FIXED_COST_MS,
    MANY,
    MOST,
    NOISE_MS,
    PIPELINE_START_SECONDS,
    TRACING_MS,
)
from profcb.reading.dialects.tf_data import RELAYS, makes_iterator
from profcb.reading.results.report import Report, batches_in
from profcb.reading.tables.input_stages import ARRAYS, InputStage
from profcb.store.manifest import Reuse
from profcb.store.run_record import Location, RunRecord, planned_epochs
from profcb.store.vocabulary import LinePart, Part, name_function


def refill_seconds(record: RunRecord) -> float:
    """What later epochs waited for a pipeline that does much work before its first batch."""
    waited, epochs = record.loop.epoch_start_s, record.run.epoch_count
    # Without a known wait, or later steps to compare with, a slow first step may be anything.
    if record.run.input_wait_s is None or epochs < 2 or record.loop.steps < AGAIN * epochs:
        return 0.0
    waited = min(waited, record.loop.input_wait_s or record.run.input_wait_s)
    return waited if waited >= PIPELINE_START_SECONDS * (epochs - 1) else 0.0


def _pieces(steps: Steps) -> list[Piece]:
    return [each for each in steps.pieces if each.leaf.part == LinePart.INPUT]


def wait_seconds(steps: Steps, traced: Traced | None) -> float:
    """By a clock where there is one. A wait that only hands batches over is dispatch, and is 0."""
    loop = steps.record.loop if steps.record else None
    in_trace = traced.seconds(traced_wait_ms(traced.report)) if traced else None
    if steps.record and loop and loop.input_wait_s is not None:
        epochs = max(steps.record.run.epoch_count, 2)
        seconds = loop.input_wait_s - loop.epoch_start_s * epochs / (epochs - 1)
        if traced and _holds_gil(traced.report):  # which no clock around a fetch sees
            seconds = max(seconds, in_trace or 0.0)
        elif not loop.queues and (sampled := seconds_of(_pieces(steps))) > loop.input_wait_s:
            # Nor does it see what the loop's body fetches itself.
            seconds = max(seconds, min(sampled, in_trace or 0.0))
    else:
        seconds = seconds_of(_pieces(steps)) if in_trace is None else in_trace
    each_ms = 1000 * seconds / steps.count
    if each_ms >= FIXED_COST_MS or (each_ms >= NOISE_MS and _is_at_work(steps, traced, each_ms)):
        return min(seconds, steps.seconds)
    own = seconds_of(p for p in _pieces(steps) if not p.is_of_framework and len(p.stack) > 1)
    is_plain_python = traced is None or not traced.report.input_stages
    return max(min(seconds, own), 0.0) if is_plain_python else 0.0


def _holds_gil(report: Report) -> bool:
    in_background = any(s.in_background and s.part == Part.INPUT for s in report.python)
    return in_background or any(stage.releases_gil is False for stage in report.input_stages)


def traced_wait_ms(report: Report) -> float:
    """Without what tracing added. Ordinary steps may have been living off a prefetch buffer."""
    tracing = TRACING_MS * sum(stage.count for stage in report.input_stages) / batches_in(report)
    if report.unprofiled_step_ms is None or not report.step_time_ms:
        tracing /= 3
    else:
        slowed = report.step_time_ms.mean - report.unprofiled_step_ms
        tracing = min(tracing, max(slowed, tracing / 10))
    return max(typical_ms(report, Part.INPUT) - tracing, 0.0)


def _is_at_work(steps: Steps, traced: Traced | None, wait_ms: float) -> bool:
    """Whether a stage or a loader was seen to do what so brief a wait is for."""
    if traced is None:
        return False
    report = traced.report
    if (stage := culprit(report, wait_ms)) is None:
        is_opaque = not report.input_stages and not steps.record  # so nothing speaks against it
        return is_opaque or any(s.part == Part.INPUT and s.samples >= AGAIN for s in report.python)
    if stages.elements(report, stage) >= MANY and stage.name != ARRAYS:
        return True
    if is_loader(stage):
        return (stage.python_share or 0) >= MOST or stage.releases_gil is False
    return (stage.ops_ms or 0) >= MOST * wait_ms


def culprit(report: Report, wait_ms: float) -> InputStage | None:
    """The stage that holds training up or, where a buffer hid that, the one that works enough."""
    stage = max(report.input_stages, key=lambda each: each.blocking_ms, default=None)
    if stage is None:
        return None
    if stage.blocking_ms < MOST**2 * wait_ms:
        stage = max(report.input_stages, key=lambda each: each.self_ms)
        return stage if stage.self_ms >= MOST * wait_ms else None
    # A light function also waits behind a heavy one for a core, which a trace does not show.
    heaviest = max(report.input_stages, key=lambda each: each.ops_ms or 0)
    queues = (is_map(stage) or stage.name == "Filter") and not stage.runs_python
    if queues and (heaviest.ops_ms or 0) > max(AGAIN * (stage.ops_ms or 0), stage.blocking_ms):
        return heaviest
    return stage


def node(steps: Steps, traced: Traced | None, wait: float) -> Node:
    """One change at a time, since each alters what the next would gain."""
    whole = Symptom("slow_input", "the input pipeline", "", wait, _pieces(steps))
    stall = course.as_stall(whole, steps, traced, least_share=0.0) if wait else None
    if stall and steps.record:  # a window's own wait leaves it out already
        wait = max(wait - (stall.seconds or 0), 0.0)
    found = list(_waiting(steps, traced, wait) if wait else ())
    if traced:
        found += _sharing_cores(traced, wait)
    at_starts = [*(_dropped_in_each_pass(traced) if traced else ()), *_refilling(steps)]
    most = max((each.seconds or 0 for each in found), default=0)
    larger = [each for each in at_starts if (each.seconds or 0) >= MOST * most]
    return Node(children=[Node([*larger, *found]), Node([stall] if stall else [])])


def _waiting(steps: Steps, traced: Traced | None, wait: float) -> Iterator[Symptom]:
    pieces, wait_ms = _pieces(steps), 1000 * wait / steps.count
    if traced and not steps.record:
        wait_ms = traced_wait_ms(traced.report)
    about = "an estimated " if steps.record and steps.record.loop.input_wait_s is None else ""
    loss = f"Training waits {about}{wait_ms:.1f} ms a batch for input ({wait / steps.seconds:.0%})."
    facts: Facts = {"repeats": True, "waits_for_it": True, "wait_share": 1.0}
    facts = {**facts, "is_hideable": wait < MOST * steps.seconds}
    plain = Symptom(
        "slow_input", "the input pipeline", loss, wait, pieces, facts, steps=steps.count
    )
    if traced and _restarts(traced.report):
        evidence = f"{loss} The pipeline starts again each time, and drops what it had prepared."
        subject, facts = "a new iterator in each step", {"restarts": True}
        yield replace(plain, subject=subject, evidence=evidence, facts=facts)
    elif traced and (stage := culprit(traced.report, wait_ms)):
        yield from _of_stage(traced, stage, plain, traced.seconds(stage.contended_ms or 0))
    else:
        yield _of_python(traced, plain)


def _of_python(traced: Traced | None, plain: Symptom) -> Symptom:
    """A loader that the loop calls itself, or one of which the trace has no stage."""
    sites = [site for site in traced.report.python if site.part == Part.INPUT] if traced else []
    lines = by_line(
        each for each in plain.pieces if len(each.stack) > 1 or not each.is_of_framework
    )
    if traced and sites:
        site = max(sites, key=lambda site: site.time_ms)
        runs_ahead = bool(traced.report.input_stages) or site.in_background
        could_be_hidden = plain.facts["is_hideable"] and not runs_ahead
        facts = {**stages.facts_of_loader(traced.report, site), "could_be_hidden": could_be_hidden}
        plain = replace(
            plain,
            subject=name_function(site.function, site.file, site.line, site.called_by),
            evidence=plain.evidence + stages.evidence_on(site),
            facts={**plain.facts, **facts},
            line=Location(site.function, site.file, site.line),
        )
    if not lines:
        return plain
    call = main_call(lines[0])
    if any(each.leaf.owner for each in lines[0]) and "." not in (call or "."):  # a stage's name
        plain = replace(plain, facts={**plain.facts, "is_python": False, "is_not_python": True})
    call = None if lines[0][0].is_of_framework else call
    evidence = f"{plain.evidence} Most of that is in {call}." if call else plain.evidence
    return replace(plain, subject=name_of(lines[0][0].line), evidence=evidence)


def _subject(stage: InputStage, pieces: Sequence[Piece]) -> str:
    """A stage that a library's function has added goes by the user's line."""
    lines = by_line(pieces)
    if not lines or stage.name == ARRAYS or is_loader(stage):
        return title(stage)
    line = lines[0][0].line
    is_beside = os.path.basename(line.file or "") in (stage.function or "")
    return (
        title(stage)
        if is_beside or (is_map(stage) and "map(" in (line.code or ""))
        else name_of(line)
    )


def _of_stage(
    traced: Traced, stage: InputStage, plain: Symptom, contended: float
) -> Iterator[Symptom]:
    report, wait = traced.report, plain.seconds or 0.0
    seconds, record = min(wait + contended, traced.steps.seconds), traced.steps.record
    if (measured := record.loop.input_share if record else None) is not None:
        seconds = max(measured * traced.steps.seconds, wait)
    own = [each for each in plain.pieces if each.leaf.owner == stage.path] or plain.pieces
    yield from _dropped_by_filter(report, stage, replace(plain, seconds=seconds))
    evidence = f"{plain.evidence} This stage works for {stage.self_ms:.1f} ms a batch"
    if (calls := stages.elements(report, stage)) >= MANY:
        evidence += f", on {calls:,.0f} elements"
    evidence += f", mostly in {stage.ops}." if stage.ops and not is_loader(stage) else "."
    if is_loader(stage):
        evidence += stages.evidence_on(stage)
    if stages.fills_cache(stage):
        evidence += " It is filling a cache, so later epochs do not wait for it."
    facts = {**plain.facts, **stages.facts_of(report, stage), "wait_share": wait / (seconds or 1)}
    facts |= _of_repeated_data(report, record, stage) if record else {}
    facts["could_be_hidden"] = facts.get("is_hideable") and not facts["runs_ahead"]
    yield replace(
        plain,
        subject=_subject(stage, own),
        evidence=evidence,
        seconds=seconds,
        pieces=own,
        facts=facts,
        needs_remedy=plain.needs_remedy or stages.fills_cache(stage),
        is_measured=measured is not None,
    )


def _of_repeated_data(report: Report, record: RunRecord, stage: InputStage) -> Facts:
    """With `steps_per_epoch`, one pass over the data may take many epochs."""
    if "Repeat" not in stage.path or not stage.length or not stage.count:
        return {}
    steps = record.loop.planned_steps or record.loop.steps
    passes = max(steps * stage.count / batches_in(report) / stage.length, 1)
    if passes > MOST * planned_epochs(record):  # a window's count is too rough to tell more
        return {}
    return {"one_pass": passes == 1, "later_epochs_share": 1 - 1 / passes}


def _sharing_cores(traced: Traced, wait: float) -> Iterator[Symptom]:
    """Work that must be done anew, such as augmentation, is no fault."""
    report, steps = traced.report, traced.steps
    stage = max(report.input_stages, key=lambda each: each.contended_ms or 0, default=None)
    if stage is None or (stage.contended_ms or 0) < NOISE_MS:
        return
    evidence = (
        "Training hardly waits for input, but the input works beside the model and takes up to "
        f"{traced.share(stage.contended_ms or 0):.0%} of the {report.setup.cpus} cores."
    )
    plain = Symptom("slow_input", "", evidence, wait, _pieces(steps), {"repeats": True})
    plain = replace(plain, steps=steps.count, needs_remedy=True)
    yield from _of_stage(traced, stage, plain, traced.seconds(stage.contended_ms or 0))


def _restarts(report: Report) -> bool:
    """Each step begins a pass of its own."""
    iterators = sum(op.count for op in report.ops if makes_iterator(op.type))
    # The `*_on_batch` methods of Keras 2 wrap each batch in a dataset of one element.
    has_many = any(stage.name not in (*RELAYS, "FromTensor") for stage in report.input_stages)
    calls = report.run.calls if report.run else ()
    of_keras = sum(call.count for call in calls if call.name in CALLS_WITH_SET_UP)
    return has_many and iterators >= len(report.steps) >= max(AGAIN, of_keras + 1)


def _dropped_by_filter(report: Report, culprit: InputStage, plain: Symptom) -> Iterator[Symptom]:
    for stage in report.input_stages:
        fed = upstream(report, stage) if "Filter" in stage.name else []
        if culprit not in (stage, *fed) or not fed or "Cache" in fed[0].name:
            continue
        if fed[0].count > MANY and (dropped := 1 - stage.count / fed[0].count) >= MOST:
            own = [each for each in plain.pieces if each.leaf.owner == stage.path]
            maker = title(culprit) if culprit != stage else "the pipeline"
            share = "over 99%" if 0.99 < dropped < 1 else f"{dropped:.0%}"
            yield replace(
                plain,
                kind="wasted_work",
                subject=_subject(stage, own),
                evidence=f"{plain.evidence} It drops {share} of what {maker} makes.",
                pieces=own or plain.pieces,
                facts={
                    "dropped_by": "Filter",
                    "dropped_share": dropped,
                    "is_map": is_map(culprit) and (culprit.ops_ms or 0) > MOST * culprit.self_ms,
                    "mapped": stages.function_of(culprit),
                },
                needs_remedy=False,
            )


def _dropped_in_each_pass(traced: Traced) -> Iterator[Symptom]:
    """What is lost before a pass's first batch, which the window need not hold."""
    report, batches = traced.report, batches_in(traced.report)
    waited = traced.steps.record.loop.input_wait_s if traced.steps.record else None
    for stage in report.input_stages:
        fed = upstream(report, stage)
        if not stage.discarded or not fed or fed[0].count < AGAIN or stage.reuse == Reuse.CACHED:
            continue
        costliest = max(fed, key=lambda each: each.self_ms)
        each_ms = (costliest.self_ms * batches - TRACING_MS * costliest.count) / fed[0].count
        lost, share = each_ms * stage.discarded / 1000, stage.discarded_share
        passes = _passes(traced.steps.record) if traced.steps.record else 1.0
        if share and stage.count and not (traced.steps.record and passes > 1):
            kept = stage.discarded * (1 - share) / share
            passes = traced.steps.count / max(kept * batches / stage.count, 1)
            holds_start = mean_ms(report, Part.INPUT) * batches / 1000 >= MOST * lost
            passes = max(passes, 1) if traced.steps.record or holds_start else passes
        between = fed[: fed.index(costliest) + 1]
        if lost >= PIPELINE_START_SECONDS:
            yield Symptom(
                "wasted_work",
                title(stage),
                f"In each pass over the data, {title(costliest)} makes {stage.discarded:,} "
                f"elements that this stage throws away. That takes about {lost:.1f} s.",
                min(lost * passes, waited or traced.steps.seconds),
                _pieces(traced.steps),
                {
                    "dropped_by": stage.name,
                    "dropped": stage.discarded,
                    "mapped": stages.function_of(costliest),
                    "is_random": costliest.runs_python or costliest.reuse == Reuse.RANDOM,
                    # A stage can be moved only past those that turn one element into one.
                    "is_movable": is_map(costliest) and all(map(_is_one_to_one, between)),
                },
                traced.steps.line,
                traced.steps.count,
            )


def _passes(record: RunRecord) -> int:
    calls = calls_of_loop(record)
    return record.run.epoch_count or (calls if record.loop.name in ("evaluate", "predict") else 1)


def _is_one_to_one(stage: InputStage) -> bool:
    return (is_map(stage) and stage.name != "MapAndBatch") or stage.name == "Prefetch"


def _refilling(steps: Steps) -> Iterator[Symptom]:
    if steps.record and (seconds := refill_seconds(steps.record)):
        each = seconds / (steps.record.run.epoch_count - 1)
        yield Symptom(
            "slow_input",
            "the first batch of each epoch",
            f"Training waits {each:.1f} s longer for it than for the others.",
            seconds,
            _pieces(steps),
            {"refills": True, "repeats": True, "is_not_python": True},
            steps.line,
        )
