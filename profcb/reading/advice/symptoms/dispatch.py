"""What it costs to start the ops of a step: one by one from Python, or in many small calls."""

from collections.abc import Iterator, Sequence

from profcb.reading.advice.measures import (
    nearest_divisor,
    runs_eagerly,
    steps_per_epoch,
    typical_ms,
    working_devices,
)
from profcb.reading.advice.node import Node, Symptom, Traced
from profcb.reading.advice.pieces import Piece, costliest_line, name_of
from profcb.reading.advice.thresholds import (
    AGAIN,
    FAR_MORE,
    FIXED_COST_MS,
    GLUE_OPS,
    MOST,
    NOISE_MS,
)
from profcb.reading.dialects.interface import XLA_LAUNCH
from profcb.reading.results.report import Report, batches_in
from profcb.store.notes import About, notes_about
from profcb.store.vocabulary import Part, Trait


def sends_many_ops(report: Report) -> bool:
    """A loop of Keras's has glue of its own, and so has a strategy."""
    is_own_loop = report.setup.steps_per_execution is None and not report.setup.strategy
    many = report.eager_ops_per_batch >= FAR_MORE * GLUE_OPS
    return runs_eagerly(report) or (is_own_loop and many)


def node(traced: Traced, sending: Sequence[Piece], python: float, *, has_wait: bool) -> Node:
    """`python` are the seconds of the user's own code, and `sending` its lines that send ops."""
    report, steps = traced.report, traced.steps
    is_eager = sends_many_ops(report)
    sites = [site for site in report.python if site.part == Part.HOST]
    own_ms = sum(site.time_ms - site.in_tensorflow_ms for site in sites)
    own_ms = max(own_ms, 1000 * python / steps.count)
    host_ms = max(typical_ms(report, Part.HOST) - own_ms, 0.0)
    if is_eager:
        # Samples may give a line's Python what the trace gives to launching. It counts once.
        seconds = traced.seconds(host_ms + typical_ms(report, Part.LAUNCH))
        return Node([_op_by_op(traced, sending, min(seconds, max(steps.seconds - python, 0.0)))])
    waiting_ms = typical_ms(report, Part.INPUT)
    handing_ms = 0.0 if has_wait or waiting_ms > NOISE_MS else waiting_ms
    return Node([*_launching(traced), *_small_steps(traced, host_ms + handing_ms)])


def _op_by_op(traced: Traced, pieces: Sequence[Piece], seconds: float) -> Symptom:
    report, line = traced.report, costliest_line(pieces)
    is_partial = not runs_eagerly(report) or (bool(report.functions) and bool(report.layers))
    subject = (
        name_of(line) if line else "the rest of the step" if is_partial else "the step function"
    )
    if report.setup.run_eagerly:
        subject = "run_eagerly=True"
    elif report.setup.jit_compile is False and report.setup.backend == "jax":
        subject = "jit_compile=False"
    share = seconds / traced.whole if traced.whole else 0.0
    return Symptom(
        "eager_mode",
        subject,
        f"{report.eager_ops_per_batch:,.0f} ops a batch are sent one by one from Python, which "
        f"takes {1000 * seconds / traced.steps.count:.1f} ms ({share:.0%}) beside the "
        "ops themselves.",
        seconds,
        pieces,
        {
            "repeats": True,
            "in_steps": True,
            "often": "step",
            "is_partial": is_partial,
            "call": report.setup.backend or "tensorflow",
        },
        traced.steps.line,
        traced.steps.count,
    )


def _launching(traced: Traced) -> Iterator[Symptom]:
    report = traced.report
    devices, ms = working_devices(report), typical_ms(report, Part.LAUNCH)
    is_the_profilers = notes_about(report.warnings, About.CUDA_GRAPHS)
    if not devices or is_the_profilers or ms < typical_ms(report, Part.COMPUTE):
        return
    kernels = sum(device.kernels or 0 for device in devices)
    each_us = 1000 * sum(device.kernel_ms or 0 for device in devices) / kernels
    # Only Keras's own loops record jit_compile; elsewhere XLA shows in the ops.
    uses_xla = report.setup.jit_compile or any(
        op.type in (XLA_LAUNCH, "fusion", "custom-call") or "fusion" in op.name.partition("/")[0]
        for op in report.ops
    )
    yield Symptom(
        "launch_bound",
        ", ".join(dict.fromkeys(device.name for device in devices)),
        f"The device waits {ms:.1f} ms a step ({traced.share(ms):.0%}) for the host to launch "
        f"kernels, which run for {each_us:.0f} microseconds each.",
        traced.seconds_of_small_ops(ms),
        facts={
            "xla_may_help": not uses_xla and report.setup.supports_xla is not False,
            "more_steps": _more_steps(report),
        },
        line=traced.steps.line,
        steps=traced.steps.count,
    )


def _more_steps(report: Report) -> int:
    """Keras rounds a count of steps up to a multiple of it."""
    now, in_epoch = report.setup.steps_per_execution or 1, steps_per_epoch(report.run) or 0
    steps = max(32, 8 * now)
    if now < in_epoch < steps:  # a call ends with its epoch
        return in_epoch
    return nearest_divisor(in_epoch, steps, steps // 2, 2 * steps) or steps


def _small_steps(traced: Traced, ms: float) -> Iterator[Symptom]:
    report, steps = traced.report, traced.steps
    computing = typical_ms(report, Part.COMPUTE)
    if not report.functions or not computing:
        return
    # With several batches in a call, `launch` also holds the pauses of the graph's own loop.
    stride = batches_in(report) / len(report.steps)
    ms += typical_ms(report, Part.LAUNCH) if stride == 1 else 0.0
    seconds = traced.seconds_of_small_ops(ms)
    if seconds < MOST * steps.seconds or ms < FAR_MORE * computing:
        return
    each_ms, now = 1000 * seconds / steps.count, report.setup.steps_per_execution
    is_fixed_cost = each_ms * stride <= (AGAIN if now else 1) * FIXED_COST_MS  # Keras adds its own
    launching = [each for each in steps.pieces if Trait.LAUNCH in each.leaf.traits]
    if is_fixed_cost or launching:
        yield Symptom(
            "step_overhead",
            "the step function" if now is None else f"steps_per_execution={now}",
            f"Starting a step takes {each_ms:.1f} ms ({seconds / steps.seconds:.0%}), and the "
            f"model's ops only {computing:.2f} ms.",
            seconds,
            launching,
            {"is_fixed_cost": is_fixed_cost, "more_steps": _more_steps(report)},
            steps.line,
            steps.count,
        )
