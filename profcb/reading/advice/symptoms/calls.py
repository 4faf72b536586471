"""What a loop pays beside its steps: the set-up of calls, the turns of epochs, and validation."""

import math
from collections.abc import Iterator

from profcb.reading.advice.measures import (
    calls_of_loop,
    is_keras_2,
    nearest_divisor,
    steps_per_epoch,
)
from profcb.reading.advice.node import Facts, Job, Node, Steps, Symptom, line_of, main_line
from profcb.reading.advice.pieces import (
    CALLS_WITH_SET_UP,
    Piece,
    of_record,
    seconds_of,
    waits_for_iterators,
)
from profcb.reading.advice.symptoms.pipeline import refill_seconds
from profcb.reading.advice.symptoms.python import facts_of, is_python, names_validation
from profcb.reading.advice.thresholds import AGAIN, MANY, MOST, NOISE_MS
from profcb.store.run_record import CallDetails, HookDetails, RunRecord, stalled_turns_s
from profcb.store.vocabulary import LinePart, RunPart, counted, name_function


def _fits(record: RunRecord) -> int:
    return calls_of_loop(record) or 1


def is_rebuilt(details: CallDetails) -> bool:
    return details.targets > 1 and (details.compiling_calls > 1 or details.compilations > AGAIN)


def set_up(job: Job) -> Iterator[Node]:
    record = job.record
    for call, details in job.calls:
        if call.name not in CALLS_WITH_SET_UP or details.within or call.count < AGAIN:
            continue
        if is_rebuilt(details):  # calls of different models cannot be joined
            continue
        # The set-up of a call of one epoch holds its turn, and so any wait for the autotuner.
        holds_turns = call.name == "fit" and record.run.epoch_count == call.count
        seconds = max(details.setup_s - (stalled_turns_s(record) if holds_turns else 0.0), 0.0)
        symptom = Symptom(
            "call_overhead",
            name_function(call.name, call.file, call.line),
            f"It is called {call.count:,} times, and {details.setup_s:.1f} of its "
            f"{call.total_s:.1f} s is Keras's set-up: "
            f"{1000 * details.setup_s / call.count:.0f} ms a call.",
            seconds * (1 - 1 / call.count),
            facts={"set_up_of": call.name, "set_up_share": 1.0},
            line=line_of(call),
        )
        yield Node([symptom])


def small_batches(job: Job, steps: Steps) -> Iterator[Symptom]:
    """Beside the main loop. A batch of that one's size takes no longer here than its step."""
    loop, ordinary = job.record.loop, job.record.run.ordinary_steps
    call, details = next(((c, d) for c, d in job.calls if line_of(c) == steps.line), (None, None))
    if steps.record or not (call and details and ordinary and loop.batch_size):
        return
    size = details.batch_size
    if size and size < MOST * loop.batch_size and steps.count >= MANY * call.count:
        needed = steps.count * size / loop.batch_size * ordinary.median_ms / 1000
        if needed < MOST * steps.seconds:
            yield Symptom(
                "step_overhead",
                name_function(call.name, call.file, call.line),
                f"It takes {steps.seconds:.1f} s for {steps.count:,} batches of {size}.",
                steps.seconds - needed,
                facts={"larger_batch": loop.batch_size},
                line=steps.line,
            )


def epoch_turns(job: Job) -> Node:
    record, run, fits = job.record, job.record.run, _fits(job.record)
    if run.epoch_count < AGAIN * fits:  # with an epoch or two a call, the calls are to blame
        return Node()
    own = [p for p in job.pieces if p.leaf.during == RunPart.EPOCH_TURNS and p.leaf.hook is None]
    users = seconds_of(
        p for p in own if not p.is_of_framework and (is_python(p) or p.leaf.part == LinePart.INPUT)
    )
    turning = max(run.parts_s[RunPart.EPOCH_TURNS] - stalled_turns_s(record) - users, 0.0)
    seconds = turning + record.loop.epoch_start_s - refill_seconds(record)
    stepping = max(run.parts_s[RunPart.STEPS] - record.loop.epoch_start_s, 1e-3)
    if seconds < MOST * stepping:
        return Node()
    epochs = run.epoch_count // fits
    wanted = max(math.ceil(10 * seconds / stepping), 2)
    joined = nearest_divisor(epochs, wanted, 2, epochs) or epochs  # so that no pass is added
    steps = steps_per_epoch(run) if run.step_count == record.loop.steps else None
    symptom = Symptom(
        "epoch_overhead",
        f"{run.epoch_count:,} epochs of "
        f"{counted(max(round(record.loop.steps / run.epoch_count), 1), 'step')}",
        f"Starting and ending an epoch takes {1000 * seconds / run.epoch_count:.0f} ms, and its "
        f"steps take {1000 * stepping / run.epoch_count:.0f} ms.",
        seconds,
        facts={
            "joined": joined,
            "joined_share": 1 - 1 / joined,
            "joined_steps": (steps or 0) * joined,
            "joined_epochs": epochs // joined,
            "is_even": bool(steps) and not run.epoch_count % fits,
            "from_first_epoch": not run.epochs or run.epochs[0].epoch == 1,
        },
        line=main_line(record),
    )
    return Node([symptom])


def validation(job: Job) -> Node:
    """It is sound, unless it waits, takes examples a few at a time, or outweighs training."""
    record, found = job.record, job.record.validation
    seconds, stepping = (record.run.parts_s[p] for p in (RunPart.VALIDATION, RunPart.STEPS))
    # Fewer passes would save neither.
    apart = waits_for_iterators(record, of_record(record))
    apart += [each for each in job.pieces if each.leaf.part == LinePart.COMPILE]
    seconds -= seconds_of(each for each in apart if each.leaf.during == RunPart.VALIDATION)
    if not found.passes or seconds <= 0:
        return Node()
    batches = round(found.batches / found.passes)
    trained = max(round(record.loop.steps / found.passes), 1)
    evidence = (
        f"It takes {seconds:.1f} s: {counted(found.passes, 'pass')} of "
        f"{counted(batches, 'batch')}, each after {counted(trained, 'step')} of training."
    )
    own = [p for p in job.pieces if p.leaf.during == RunPart.VALIDATION and p.leaf.hook is None]

    def symptom(subject: str, at_stake: float, facts: Facts, pieces: list[Piece]) -> Symptom:
        facts = {**facts, **_of_passes(job)}
        line = main_line(record)
        return Symptom("slow_validation", subject, evidence, at_stake, pieces, facts, line)

    symptoms = []
    if found.steps_asked and batches > trained and seconds > MOST * stepping:
        fewer = min(math.ceil(batches / (record.loop.batch_size or batches)), trained)
        fewer = fewer if fewer > 1 else max(trained // 4, 1)
        option = "validation_steps" if record.loop.name == "fit" else "valid_steps"
        facts = {"option": option, "fewer": fewer, "fewer_share": 1 - fewer / batches}
        symptoms.append(symptom(f"{option}={found.steps_asked}", seconds, facts, []))
    wait = found.input_wait_s or 0.0
    if wait >= max(MOST * seconds, found.batches * NOISE_MS / 1000):
        evidence += f" Of that, {wait:.1f} s is waiting for input."
        loading = [each for each in own if each.leaf.part == LinePart.INPUT]
        # With a number of steps, no pass may reach the data's end, and a cache would never fill.
        can_cache = bool(found.can_cache and not found.steps_asked)
        facts = {**facts_of(loading), "repeats": True, "loads": True, "can_cache": can_cache}
        symptoms.append(symptom(f"validation: {found.stage or 'its input'}", wait, facts, loading))
    if (needless := _lost_to_small_batches(record)) >= MOST * seconds:
        facts = {"larger_batch": record.loop.batch_size}
        symptoms.append(
            symptom(f"validation in batches of {found.batch_size}", needless, facts, [])
        )
    if seconds > stepping:
        symptoms.append(symptom("validation", seconds, {"outweighs_training": True}, own))
    return Node(symptoms)


def _keeps_best_validated(hook: HookDetails) -> bool:
    options = hook.options
    return options.get("save_best_only") == "True" and "val_" in options.get("monitor", "val_")


def _of_passes(job: Job) -> Facts:
    record, keras_2 = job.record, is_keras_2(job.report)
    passes, fits = record.validation.passes, _fits(record)
    # One that divides the epochs still validates the last.
    every = nearest_divisor(passes, 5, 2, 10) or min(5, passes)
    return {
        "passes": passes,
        "later_passes_share": 1 - 1 / passes,
        "every": every,
        "every_epochs": every * max(round(record.run.epoch_count / passes), 1),
        "every_share": 1 - 1 / every,
        "in_short_fits": fits > 1 and record.run.epoch_count < every * fits,
        "names_validation": any(names_validation(hook.options) for hook in record.hooks),
        "overwrites_best": not keras_2 and any(map(_keeps_best_validated, record.hooks)),
    }


def _lost_to_small_batches(record: RunRecord) -> float:
    """A batch of training's size takes no longer to validate than to train on."""
    run, loop, found = record.run, record.loop, record.validation
    if not (found.batch_size and loop.batch_size and loop.steps):
        return 0.0
    if found.batch_size > MOST * loop.batch_size:
        return 0.0
    batches = found.batches * found.batch_size / loop.batch_size
    return run.parts_s[RunPart.VALIDATION] - batches * run.parts_s[RunPart.STEPS] / loop.steps
