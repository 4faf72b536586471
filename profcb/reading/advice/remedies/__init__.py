"""Remedies are data. The first entry whose kind and conditions fit a symptom gives its advice."""

import re
from collections.abc import Sequence

from profcb.reading.advice.measures import calls_of_loop, is_keras_2, terms_of
from profcb.reading.advice.node import Facts, Symptom
from profcb.reading.advice.pieces import Piece, by_line, is_for, main_call, seconds_of
from profcb.reading.advice.remedies import (
    callbacks,
    compiling,
    devices,
    loaders,
    loops,
    model,
    python,
    tf_data,
)
from profcb.reading.advice.remedies.entry import Advice, Remedy, applied, matched
from profcb.reading.advice.thresholds import MOST, SHARE
from profcb.reading.results.report import Report
from profcb.store.run_record import Location, RunRecord, planned_epochs
from profcb.store.vocabulary import Trait

# What knows more about a case comes before what knows less.
REMEDIES: tuple[Remedy, ...] = (
    *loaders.BY_CALLS,
    *callbacks.BUILT_IN,
    *compiling.REMEDIES,
    *python.REMEDIES,
    *loaders.REMEDIES,
    *tf_data.REMEDIES,
    *loops.REMEDIES,
    *model.REMEDIES,
    *devices.REMEDIES,
    *callbacks.GENERAL,
)
TUNABLE_KINDS = frozenset(kind for each in REMEDIES if each.setting for kind in each.kinds)


def _passes(record: RunRecord) -> int:
    """Over the data; 0 where that is not known."""
    is_one_call = record.loop.name in ("evaluate", "predict") and calls_of_loop(record) == 1
    return 1 if is_one_call else planned_epochs(record)


def context_of(report: Report, record: RunRecord | None) -> Facts:
    """The facts that hold for every symptom of a job."""
    setup, terms = report.setup, terms_of(report)
    epochs = _passes(record) if record else 0
    keras_2 = is_keras_2(report)
    return {
        "on_jax": setup.backend == "jax",
        "framework": terms.framework,
        "compiled": terms.function,
        "cupti": terms.cupti,
        "keras": setup.keras,
        "keras_2": keras_2,
        "loader_class": "Sequence" if keras_2 else "PyDataset",
        "workers_go_in": "fit(..., " if keras_2 else "super().__init__(",
        "scale_loss": "get_scaled_loss" if keras_2 else "scale_loss",
        "in_fit": setup.steps_per_execution is not None or (record and record.loop.name == "fit"),
        "looks_at_a_batch_first": not keras_2 and (setup.backend == "jax" or setup.strategy),
        "run_eagerly": setup.run_eagerly,
        "jit_compile": setup.jit_compile,
        # A script's own loop may not show its epochs.
        "one_pass": epochs == 1,
        "has_epochs": epochs > 1,
        "later_epochs_share": 1 - 1 / epochs if epochs else 1.0,
    }


def advice_on(symptom: Symptom, context: Facts) -> Advice | None:
    """A remedy must fit the costliest line, and is worth the seconds of all lines that it fits."""
    facts, lines = {**context, **symptom.facts}, by_line(symptom.pieces)
    of_lines = [{**facts, **_facts_of(pieces)} for pieces in lines] or [facts]
    whole = sum(map(seconds_of, lines))
    shares = [seconds_of(pieces) / whole for pieces in lines] if whole else [1.0]
    for remedy in (each for each in REMEDIES if symptom.kind in each.kinds):
        known = [matched(remedy.when, own) for own in of_lines]
        known = [own if own and remedy.named_facts <= own.keys() else None for own in known]
        fitting = [(own, share) for own, share in zip(known, shares, strict=False) if own]
        if remedy.is_for_all_lines and sum(share for _, share in fitting) >= SHARE:
            return applied(remedy, fitting[0][0], 1.0)
        if known[0]:
            return applied(remedy, known[0], sum(share for _, share in fitting))
    return None


def _uses_loop_variable(line: Location) -> bool:
    targets = re.match(r"for (.*?) in ", line.loop_code or "")
    names = set(re.findall(r"\w+", targets[1])) if targets else set()
    return not names.isdisjoint(re.findall(r"\w+", line.code or ""))


def _facts_of(pieces: Sequence[Piece]) -> Facts:
    """In `typed`, each name is followed by what has made it, as in `memory<collections.deque>`."""
    line, call = pieces[0].line, main_call(pieces)
    typed = line.code or ""
    for name, maker in line.made_by:
        typed = re.sub(rf"\b{re.escape(name)}\b(?!<)", f"{name}<{maker}>", typed)
    stack = max(pieces, key=lambda each: each.leaf.seconds).stack
    indexing = seconds_of(each for each in pieces if Trait.INDEXES in each.leaf.traits)
    facts = {
        "call": call,
        "code": line.code,
        "typed": typed,
        "loops": "\n".join(at.loop_code or "" for at in stack).strip(),
        "in_nested_loops": line.depth > 1,
        # A `for` line lies in its own loop, though what it loops over is made once.
        "runs_again": not is_for(line) or line.depth > 1 or any(at.loop for at in stack[:-1]),
        "uses_loop_variable": _uses_loop_variable(line),
        "indexes": indexing > MOST * seconds_of(pieces),
    }
    if re.match(r"(jax|flax|optax|equinox|haiku)\b", call or ""):
        facts["on_jax"] = True
    return {name: value for name, value in facts.items() if value}
