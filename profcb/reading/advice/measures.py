"""Questions about a report that several symptoms ask, and that its other readers ask too."""

from statistics import mean

from profcb.reading.advice.thresholds import AGAIN, GLUE_OPS, INFLATION, MANY
from profcb.reading.dialects import named
from profcb.reading.dialects.interface import Terms
from profcb.reading.results.report import Report, batches_in
from profcb.reading.tables.devices import Device
from profcb.store.notes import About, notes_about
from profcb.store.run_record import Run, RunRecord
from profcb.store.vocabulary import Owner, Part


def typical_ms(report: Report, *parts: str) -> float:
    """Their time in an ordinary batch, which one stalled step does not move."""
    steps = sorted(report.steps, key=lambda step: step.wall_ms / step.batches)
    steps = steps[:-1] if len(steps) >= AGAIN else steps
    return mean(sum(step.breakdown_ms[part] for part in parts) / step.batches for step in steps)


def mean_ms(report: Report, *parts: str) -> float:
    spent = sum(step.breakdown_ms[part] for step in report.steps for part in parts)
    return spent / batches_in(report)


def runs_eagerly(report: Report) -> bool:
    """Whether the model itself runs op by op, and not just some glue around a compiled step."""
    has_layers = any(layer.kind == Owner.LAYER for layer in report.layers)
    calls, steps = sum(function.calls for function in report.functions), max(len(report.steps), 1)
    if min(calls / steps, report.eager_ops_per_batch) >= GLUE_OPS:  # each op is compiled by itself
        return bool(report.steps)
    least = MANY * GLUE_OPS if calls >= steps else GLUE_OPS
    return report.eager_ops_per_batch >= least and not has_layers and bool(report.steps)


def ordinary_ms(report: Report) -> float | None:
    """A step without the profiler. Of two readings the slower, so as never to blame it wrongly."""
    steps = report.run.ordinary_steps if report.run else None
    known = max(report.unprofiled_step_ms or 0, steps.median_ms if steps else 0)
    return None if report.slow_baseline_ms else known or None


def inflation(report: Report) -> float:
    """How many times longer the profiler made a step; 1 where that is within noise."""
    ordinary, profiled = ordinary_ms(report), report.step_time_ms
    ratio = profiled.median / ordinary if ordinary and profiled else 1.0
    return ratio if ratio > INFLATION else 1.0


def wall_ms(report: Report, op_ms: float) -> float:
    """Ops overlap, so their share of all op time is scaled to the wall time of compute."""
    of_layers = sum(layer.forward_ms + layer.backward_ms for layer in report.layers)
    of_variables = sum(each.update_ms + each.regularizer_ms for each in report.variables)
    whole = max(of_layers, of_variables, op_ms)
    return min(op_ms, op_ms / whole * mean_ms(report, Part.COMPUTE)) if whole > 0 else 0.0


def working_devices(report: Report) -> list[Device]:
    notes = notes_about(report.warnings, About.IDLE_DEVICE)
    idle = {note.subject or note.split()[0] for note in notes}  # a saved report has only the words
    return [device for device in report.devices if device.kernels and device.name not in idle]


def busy_shares(report: Report) -> list[float]:
    """Of each working device. Like a driver's figure, it counts copies."""
    return [each.busy_share for each in working_devices(report) if each.busy_share is not None]


def terms_of(report: Report) -> Terms:
    return named(report.setup.backend).TERMS


def is_keras_2(report: Report) -> bool:
    return (report.setup.keras or "").startswith("2.")


def calls_of_loop(record: RunRecord) -> int:
    """How often the run called `fit`, or whatever its main loop is."""
    return sum(call.count for call in record.run.calls if call.name == record.loop.name)


def nearest_divisor(whole: int, wanted: int, least: int, most: int) -> int | None:
    divisors = (n for n in range(least, min(most, whole) + 1) if whole % n == 0)
    return min(divisors, key=lambda n: abs(n - wanted), default=None)


def steps_per_epoch(run: Run | None) -> int | None:
    """Where the run ended, after whole epochs of one length."""
    if run is None or not run.finished or not run.epoch_count or run.step_count % run.epoch_count:
        return None
    return run.step_count // run.epoch_count or None
