"""The user's Python: in steps, in hooks, and beside them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from profcb.reading.advice.measures import nearest_divisor, runs_eagerly, typical_ms
from profcb.reading.advice.node import Facts, Job, Node, Steps, Symptom, Traced
from profcb.reading.advice.pieces import (
    Piece,
    by_line,
    costliest_line,
    grouped,
    is_for,
    main_call,
    name_of,
    outside_layers,
    seconds_of,
)
from profcb.reading.advice.symptoms import course
from profcb.reading.advice.thresholds import FAR_MORE, MOST, NEARLY_ALL, SHARE
from profcb.reading.dialects import named
from profcb.reading.dialects.operations import stores
from profcb.reading.results.report import batches_in
from profcb.store.run_record import Hook, HookDetails, Location, Run, RunRecord
from profcb.store.vocabulary import (
    STARTUP,
    LinePart,
    Part,
    RunPart,
    Trait,
    counted,
    name_function,
)

_OF_KERAS = (RunPart.CALL_SETUP, RunPart.EPOCH_TURNS)


def is_python(piece: Piece) -> bool:
    """With the ops that it sends one by one, and without what a compiled call costs to start."""
    leaf = piece.leaf
    if not piece.line.file or Trait.LAUNCH in leaf.traits:
        return False
    return leaf.part in (LinePart.PYTHON, LinePart.WAITING) or Trait.EAGER in leaf.traits


def in_steps(
    steps: Steps, traced: Traced | None, pieces: Sequence[Piece], least: float, exposed: float
) -> Iterator[Node]:
    """`exposed` is the share of it that no queued work hides."""
    own = [each for each in pieces if not _calls_step(each, steps.line)]
    beside_program = traced is not None and bool(traced.report.functions)
    beside_program = beside_program and not (traced and runs_eagerly(traced.report))
    for group in _with_eager_ones_joined(grouped(own, least)):
        found = _symptom(group, steps.count, counts_ops=beside_program)
        found = replace(found, seconds=(found.seconds or 0) * exposed)
        stall = course.as_stall(found, steps, traced)
        if stall and _computes(group):
            found, stall = _symptom(group, steps.count), None
        yield Node([_as_loader(stall or _as_growth(found, steps), steps)])


def _as_loader(found: Symptom, steps: Steps) -> Symptom:
    """Python beneath the loop's `for` makes its batches."""
    loading = [each for each in found.pieces if any(map(is_for, each.stack[:-1]))]
    if found.kind != "slow_python" or seconds_of(loading) <= MOST * seconds_of(found.pieces):
        return found
    facts = {
        "is_python": True,
        "threads_help": found.facts["waits"],
        "could_be_hidden": (found.seconds or 0) < MOST * steps.seconds,
        "often": None,
    }
    return replace(found, kind="slow_input", facts={**found.facts, **facts})


def beside_steps(job: Job, pieces: Sequence[Piece], least: float) -> Iterator[Node]:
    sites = {(call.file, call.line) for call in job.record.run.calls}

    def is_the_users(piece: Piece) -> bool:
        at_call, during = (piece.line.file, piece.line.line) in sites, piece.leaf.during
        if at_call and (during in _OF_KERAS or (during == RunPart.STEPS and piece.is_of_framework)):
            return False
        if during == RunPart.VALIDATION:
            return False
        if Trait.LAUNCH in piece.leaf.traits:  # of calls in which no step was found
            return not at_call and bool(piece.line.file)
        return is_python(piece) or (piece.leaf.part == LinePart.INPUT and bool(piece.line.file))

    own = list(filter(is_the_users, pieces))
    before = [p for p in own if p.leaf.during == STARTUP and job.record.loop.steps]
    for group in grouped(before, least):
        yield Node([replace(_symptom(group), kind="slow_startup", is_paid_once=True)])
    main = Steps(job.record.loop.steps or 1, 0.0, (), record=job.record)
    for group in _with_eager_ones_joined(grouped([p for p in own if p not in before], least)):
        found = _symptom(group)
        stall = None if _computes(group) else course.as_stall(found, main, None)
        yield Node([stall or _as_growth(found, None)])


def _calls_step(piece: Piece, line: Location | None) -> bool:
    """A call of the user's own function has no library's name before it."""
    if line is None or (piece.line.file, piece.line.line) != (line.file, line.line):
        return False
    return piece.is_of_framework or "." not in (piece.leaf.call or ".")


def _eager_seconds(pieces: Iterable[Piece]) -> float:
    return seconds_of(each for each in pieces if Trait.EAGER in each.leaf.traits)


def _computes(pieces: Sequence[Piece]) -> bool:
    """A step that has more to compute, such as validation after an epoch, is no stall."""
    computing = (each for each in pieces if not stores(each.leaf.call))
    return _eager_seconds(computing) > MOST * seconds_of(pieces)


def _sends_ops(pieces: Sequence[Piece]) -> bool:
    """In a framework's own Python, a small op is over too soon to be seen often."""
    seconds, eager = seconds_of(pieces), _eager_seconds(pieces)
    in_framework = seconds_of(each for each in pieces if each.is_of_framework)
    return eager > (SHARE**2 if in_framework > MOST * seconds else SHARE) * seconds


def _compiling_saves(piece: Piece) -> bool:
    """It saves neither a wait nor another library's work."""
    if piece.is_of_framework or Trait.EAGER in piece.leaf.traits:
        return True
    return piece.leaf.part != LinePart.WAITING and "." not in (piece.leaf.call or "")


def _with_eager_ones_joined(groups: Iterable[list[Piece]]) -> Iterator[list[Piece]]:
    """One compiled function would hold them all."""
    sending: list[Piece] = []
    for group in groups:
        if _sends_ops(group) and group[0].is_in_loop:
            sending += outside_layers(filter(_compiling_saves, group))
            group = [each for each in group if not _compiling_saves(each)]
        if group:
            yield group
    if sending:
        yield sending


def facts_of(pieces: Sequence[Piece]) -> Facts:
    seconds = seconds_of(pieces)
    waiting = seconds_of(each for each in pieces if each.leaf.part == LinePart.WAITING)
    line = costliest_line(pieces)
    return {
        "repeats": any(each.is_in_loop for each in pieces),
        "waits": waiting > MOST * seconds,
        "grows": line is not None and (line.growth or 0) >= FAR_MORE,
        "sends_ops": _eager_seconds(pieces) > MOST * seconds,
        "in_framework": seconds_of(p for p in pieces if p.is_of_framework) > MOST * seconds,
    }


def _symptom(pieces: Sequence[Piece], steps: int = 0, *, counts_ops: bool = False) -> Symptom:
    """Large ops are sound work, unless `counts_ops`. A small one is overhead, like its call."""
    top, facts = by_line(pieces)[0], facts_of(pieces)
    seconds, eager = seconds_of(pieces), _eager_seconds(pieces)
    is_op_by_op = _sends_ops(pieces) and facts["repeats"] and eager < NEARLY_ALL * seconds
    call = main_call(top)
    is_named = seconds_of(each for each in top if each.leaf.call == call) > MOST * seconds_of(top)
    verb = "waits" if facts["waits"] else "runs"
    evidence = (
        f"This line {verb} for {seconds_of(top):.1f} s{f' in {call}' if call and is_named else ''}"
    )
    if seconds_of(top) < NEARLY_ALL * seconds:
        evidence += f", and with the lines around it for {seconds:.1f} s"
    if steps:
        evidence += f", which is {1000 * seconds / steps:.1f} ms a step"
    evidence += ". It sends its ops one by one." if is_op_by_op else "."
    return Symptom(
        "eager_mode" if is_op_by_op else "slow_python",
        name_of(top[0].line),
        evidence,
        seconds if counts_ops else seconds - eager + min(eager, seconds - eager),
        pieces,
        {**facts, "in_steps": bool(steps), "often": "step" if steps else "time"},
        steps=steps,
        is_paid_once=not facts["repeats"],
    )


def _as_growth(found: Symptom, steps: Steps | None) -> Symptom:
    """Samples are few, so the steps' own clock must agree where there is one."""
    line = costliest_line(found.pieces)
    if not line or not found.facts.get("grows") or (steps and course.is_level(steps)):
        return replace(found, facts={**found.facts, "grows": False})
    growth = f"It takes {line.growth:.1f} times as long at the end as at the start."
    return replace(found, kind="slowdown", evidence=f"{found.evidence} {growth}")


def of_sites(traced: Traced) -> Iterator[Node]:
    """Only a window shows Python that runs inside the model, or holds the GIL on another thread."""
    report, dialect = traced.report, named(traced.report.setup.backend)
    sampled = sum(site.time_ms for site in report.python if site.part == Part.COMPUTE)
    # The ops that call Python have a clock, and samples only say which function it is.
    timed = sum(op.self_ms for op in report.ops if dialect.runs_python(f"{op.name}:{op.type}"))
    timed = min(timed / batches_in(report), typical_ms(report, Part.COMPUTE))
    for site in report.python:
        is_inside = site.part == Part.COMPUTE and not site.in_background
        loads = any(site.function in (stage.function or "") for stage in report.input_stages)
        if site.part != Part.INPUT and not loads and (is_inside or site.in_background):
            ms = site.time_ms * (max(timed / sampled, 1) if is_inside and sampled else 1)
            where = "inside the model" if is_inside else "on another thread, and holds the GIL"
            symptom = Symptom(
                "slow_python",
                name_function(site.function, site.file, site.line, site.called_by),
                f"This Python runs {where}. That takes {ms:.1f} ms a step.",
                traced.seconds(ms),
                facts={"in_model": is_inside, "holds_gil": site.in_background},
                line=Location(site.function, site.file, site.line),
                steps=traced.steps.count,
            )
            yield Node([symptom])


def has_own_node(job: Job, piece: Piece) -> bool:
    """Compiling has, unless it is what Keras traces as it prepares a call's data or an epoch's."""
    if piece.leaf.part != LinePart.COMPILE or not piece.line.file:
        return False
    if piece.leaf.hook is None:
        return piece.leaf.during not in _OF_KERAS
    at = piece.line.file, piece.line.line
    return not any(d.within and (c.file, c.line) == at for c, d in job.calls)


def _is_in_steps(hook: Hook) -> bool:
    return re.match(r"on_(train_|predict_)?batch_|on_step_", hook.hook) is not None


def seconds_in_steps(run: Run) -> float:
    return sum(hook.total_s for hook in run.callbacks if _is_in_steps(hook))


def of_hooks(job: Job, main: Steps | None) -> tuple[list[Node], list[Node]]:
    """Those that run in steps, and the others."""
    found: dict[bool, list[Node]] = {True: [], False: []}
    hooks = zip(job.record.run.callbacks, job.record.hooks, strict=True)
    for at, (hook, details) in enumerate(hooks):
        symptom = _of_hook(job, hook, details, [p for p in job.pieces if p.leaf.hook == at])
        if main and _is_in_steps(hook):
            symptom = course.as_stall(symptom, main, None) or _as_growth(symptom, main)
        found[_is_in_steps(hook)].append(Node([symptom]))
    return found[True], found[False]


def _of_hook(job: Job, hook: Hook, details: HookDetails, pieces: list[Piece]) -> Symptom:
    record, name = job.record, f"{hook.name}.{hook.hook}"
    # A wait for the device is the steps' work, and compiling has its own node.
    others = [p for p in pieces if Trait.QUEUED in p.leaf.traits or has_own_node(job, p)]
    pieces = [each for each in pieces if each not in others]
    seconds = max(hook.total_s - seconds_of(others), 0.0)
    evidence = f"It takes {seconds:.1f} s in {counted(hook.count, 'call')}."
    once = hook.count < 2 or details.longest_s > NEARLY_ALL * hook.total_s
    facts = {
        **facts_of(pieces),
        **details.options,
        **_of_saving(record, hook, details.options),
        "callback": hook.name,
        "hook": hook.hook,
        "is_not_python": details.file is None,  # of the user's
        "repeats": not once,
        "in_steps": _is_in_steps(hook),
        "often": "step" if "batch" in hook.hook or "step" in hook.hook else "epoch",
    }
    call, nested = next(((c, d) for c, d in job.calls if d.within == name), (None, None))
    if call and nested and call.total_s > MOST * hook.total_s:
        evidence += f" It calls {call.name}() {counted(call.count, 'time')}, and "
        evidence += f"{nested.setup_s:.1f} s of that is set-up."
        if nested.setup_s > MOST * hook.total_s:
            facts |= {"set_up_of": call.name, "set_up_share": nested.setup_s / hook.total_s}
    elif details.file is not None and (lines := by_line(pieces)):
        called = main_call(lines[0])
        evidence += f" Its costliest line is {name_of(lines[0][0].line)}"
        evidence += f", in {called}." if called else "."
    return Symptom(
        "slow_python",
        name_function(name, details.file, details.line) if details.file else name,
        evidence,
        seconds,
        pieces,
        facts,
        Location(name, details.file, details.line) if details.file else None,
        max(record.loop.steps, hook.count) if _is_in_steps(hook) else 0,
        is_paid_once=once,
    )


def names_validation(options: dict[str, str]) -> bool:
    """Whether a checkpoint's path holds a result of validation, such as `{val_loss}`."""
    return "'val_" in options.get("filepath_fields", "")


def _of_saving(record: RunRecord, hook: Hook, options: dict[str, str]) -> Facts:
    """For a hook that saves: a longer interval that divides the run, if there is one."""
    if not (now := options.get("save_freq")):
        return {}
    steps = record.loop.steps
    apart = int(now) if now.isdigit() else steps // max(hook.count, 1)
    saves = steps // apart if apart else 0
    fewer = nearest_divisor(saves, 10, 2, 20) or min(saves, 10)
    return {
        "names_validation": names_validation(options),
        "fewer": fewer if saves > 1 else 0,
        "fewer_share": 1 - 1 / max(fewer, 1),
        "longer_interval": apart * fewer,
        "misses_last_steps": saves > 1 and bool(steps % (apart * fewer)),
    }
