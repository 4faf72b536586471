"""Dividing a run's seconds among nodes, so that each has one owner."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from profcb.reading.advice import pieces as leaves
from profcb.reading.advice.measures import inflation, typical_ms
from profcb.reading.advice.node import Job, Node, Steps, Traced, line_of
from profcb.reading.advice.pieces import Piece, seconds_of
from profcb.reading.advice.symptoms import (
    calls,
    compiling,
    course,
    devices,
    dispatch,
    memory,
    model,
    pipeline,
    python,
)
from profcb.reading.advice.thresholds import AGAIN, SHARE
from profcb.reading.results.report import Report, batches_in
from profcb.store.run_record import RunRecord, stalled_turns_s
from profcb.store.vocabulary import STARTUP, LinePart, Part, Phase, RunPart, Trait


class Tree(NamedTuple):
    root: Node
    seconds: float  # without imports and profiling
    recurring_seconds: float  # also without what is paid once
    is_of_run: bool  # or else of the captured steps alone


def tree_of(report: Report, record: RunRecord | None) -> Tree:
    alerts = [*devices.untraced(report), *(memory.out_of_memory(record) if record else ())]
    if record and record.run.wall_s and not _is_apart(report, record):
        pieces = leaves.of_record(record)
        stalls = leaves.waits_for_iterators(record, pieces)  # which come at random, and are a note
        job = Job(report, record, [each for each in pieces if each not in stalls])
        return _of_run(job, alerts, max(seconds_of(stalls), stalled_turns_s(record)))
    if not report.step_time_ms or not report.step_time_ms.mean:
        return Tree(Node(children=alerts), 0.0, 0.0, is_of_run=False)
    count = batches_in(report)
    seconds = count * report.step_time_ms.mean / inflation(report) / 1000
    steps = Steps(count, seconds, list(leaves.of_capture(report, count, None)))
    traced = Traced(steps, report)
    below = [*_in_steps(steps, traced, SHARE * seconds), *compiling.of_capture(traced, ())]
    root = Node(children=[*alerts, Node(list(course.stalls(traced)), below)])
    return Tree(root, seconds, seconds, is_of_run=False)


def _is_apart(report: Report, record: RunRecord) -> bool:
    """Whether the user has chosen steps that do not stand for the run's main loop."""
    return bool(report.slow_baseline_ms) or is_of_another_loop(report, record)


def is_of_another_loop(report: Report, record: RunRecord) -> bool:
    return bool(report.steps and record.loop.capture) and not _stands_for_loop(report, record)


def _stands_for_loop(report: Report, record: RunRecord) -> bool:
    if not report.steps or not report.step_time_ms or not report.step_time_ms.mean:
        return False
    if any(record.loop.capture in PurePath(path).parts for path in report.paths):
        return True
    loops = [call for call, details in Job(report, record, ()).calls if details.steps]
    alike = [call for call in loops if call.name == record.loop.name]
    return len(loops) < 2 or (len(alike) == 1 and report.steps[0].phase == Phase.TRAIN)


def _of_run(job: Job, alerts: Sequence[Node], stalled: float) -> Tree:
    report, record, run = job.report, job.record, job.record.run
    imports = leaves.imports_in(job.pieces)
    seconds = run.wall_s - seconds_of(imports) - run.parts_s[RunPart.PROFILING]
    seconds = max(seconds - stalled, 0.0)
    starting = record.startup_s - seconds_of(p for p in imports if p.leaf.during == STARTUP)
    once = max(starting, 0.0) if record.loop.steps else 0.0
    recurring = max(seconds - once - compiling.first_seconds(job), 0.0)
    least, loops = SHARE * recurring, _loops(job)
    main = next((steps for steps in loops if steps.record), None)
    traced = Traced(main, report) if main and _stands_for_loop(report, record) else None
    keeps_programs = compiling.repeated_seconds(job) >= least  # each of which takes memory
    nodes = [*alerts, *(() if keeps_programs else memory.growth(job))]
    in_loops = {id(piece) for steps in loops for piece in steps.pieces}
    beside = [each for each in job.pieces if id(each) not in in_loops and each.leaf.hook is None]
    in_steps, between = python.of_hooks(job, main)
    for steps in loops:
        own = traced if steps is main else None
        below = [*_in_steps(steps, own, least), *(in_steps if steps is main else ())]
        symptoms = [*course.slowdown(steps), *(course.stalls(own) if own else ())]
        below += [Node([each]) for each in course.stalls_in_graph(job, steps)]
        nodes.append(Node([*symptoms, *calls.small_batches(job, steps)], below))
    nodes += [*between, *(() if main else in_steps), *python.beside_steps(job, beside, least)]
    nodes += [*compiling.of_run(job, traced), *calls.set_up(job), calls.epoch_turns(job)]
    if not (traced and report.steps[0].phase == Phase.TEST):
        nodes.append(calls.validation(job))
    return Tree(Node(children=nodes), seconds, recurring, is_of_run=True)


def _loops(job: Job) -> list[Steps]:
    record, loop, found = job.record, job.record.loop, []
    main = next(
        (at for at, (c, d) in enumerate(job.calls) if (c.name, d.steps) == (loop.name, loop.steps)),
        None,
    )
    for at, (call, details) in enumerate(job.calls):
        if details.steps and details.steps_s and at != main:
            found.append(Steps(details.steps, details.steps_s, _pieces_in(job, at), line_of(call)))
    if not loop.steps:
        return found
    seconds = record.run.parts_s[RunPart.STEPS] - sum(steps.seconds for steps in found)
    if main is not None:
        seconds = record.calls[main].steps_s or seconds
    seconds += python.seconds_in_steps(record.run)
    own = _pieces_in(job, main)
    if not record.tree.leaves:
        own += leaves.of_capture(job.report, loop.steps, main) if not record.hooks else ()
    line = None if main is None else line_of(record.run.calls[main])
    return [*found, Steps(loop.steps, seconds, own, line, record)] if seconds > 0 else found


def _pieces_in(job: Job, loop: int | None) -> list[Piece]:
    """What follows a loop's last step seems to be part of it, so Python must be seen again."""
    inside = (p for p in job.pieces if p.leaf.loop == loop and p.leaf.during == RunPart.STEPS)
    return [
        each
        for each in inside
        if each.leaf.hook is None
        and each.leaf.part != LinePart.COMPILE
        and (each.is_in_loop or not python.is_python(each))
    ]


def _in_steps(steps: Steps, traced: Traced | None, least: float) -> list[Node]:
    own = [each for each in steps.pieces if python.is_python(each)]
    sends = traced is not None and dispatch.sends_many_ops(traced.report)
    sending = [p for p in own if sends and (p.is_of_framework or Trait.EAGER in p.leaf.traits)]
    own = [each for each in own if each not in sending]
    waiting = pipeline.wait_seconds(steps, traced)
    exposed = _exposed_share(steps, traced, seconds_of(own))
    nodes = [
        *python.in_steps(steps, traced, own, least, exposed),
        pipeline.node(steps, traced, waiting),
    ]
    if traced is None:
        return nodes
    hooks = python.seconds_in_steps(steps.record.run) if steps.record else 0.0
    return [
        *nodes,
        *python.of_sites(traced),
        dispatch.node(
            traced, leaves.outside_layers(sending), seconds_of(own) + hooks, has_wait=waiting > 0
        ),
        *devices.nodes(traced),
        *model.nodes(traced, least),
    ]


def _exposed_share(steps: Steps, traced: Traced | None, python_seconds: float) -> float:
    """Python costs nothing while a device has queued work, so only its idle time counts."""
    if not (traced and steps.record and steps.record.loop.queues and python_seconds):
        return 1.0
    if len(traced.report.steps) < AGAIN or steps.record.stalled:
        return 1.0
    busy = traced.seconds(typical_ms(traced.report, Part.COMPUTE, Part.COLLECTIVE))
    return min((steps.seconds - busy) / python_seconds, 1.0)
