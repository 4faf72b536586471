"""The sentences that every format shares."""

import math
import os
import shlex
import shutil
import sys

from profcb.reading.advice.measures import busy_shares, inflation
from profcb.reading.advice.remedies import TUNABLE_KINDS
from profcb.reading.advice.thresholds import MOST
from profcb.reading.results.comparison import Comparison
from profcb.reading.results.report import Report, batches_in
from profcb.reading.tables.findings import Finding
from profcb.reading.tables.lines import Line
from profcb.store import files
from profcb.store.discovery import tensorboard_folder
from profcb.store.notes import About, notes_about, topic_of
from profcb.store.run_record import Run
from profcb.store.vocabulary import (
    PARTS,
    LinePart,
    Owner,
    Part,
    RunPart,
    counted,
    spell_bytes,
    spell_flops,
    spell_ranges,
)
from profcb.version import VERSION

_VERDICTS = {
    Part.INPUT: "Input-bound.",
    Part.COMPUTE: "Compute-bound.",
    Part.COLLECTIVE: "Bound by collectives between replicas.",
    Part.TRANSFER: "Bound by copies to and from the device.",
    Part.LAUNCH: "Bound by launching ops.",
    Part.COMPILE: "Bound by tracing and compilation.",
    Part.HOST: "Host-bound: Python takes most of the step.",
}
MEANINGS = {
    Part.INPUT: "waiting for a batch",
    Part.COMPUTE: "the model's arithmetic",
    Part.COLLECTIVE: "replicas exchange gradients",
    Part.TRANSFER: "copies to and from the device",
    Part.LAUNCH: "the framework hands out ops, and none runs",
    Part.COMPILE: "tracing and compiling",
    Part.HOST: "Python runs, and no op does",
    Part.OTHER: "none of the others",
    RunPart.STEPS: "training steps, with their input",
    RunPart.VALIDATION: "passes over the validation data",
    RunPart.CALLBACKS: "the callbacks' hooks",
    RunPart.EPOCH_TURNS: "from one epoch's last step to the next one's first",
    RunPart.CALL_SETUP: "Keras begins and ends a call",
    RunPart.PROFILING: "profcb's own cost",
    RunPart.OUTSIDE: "outside any loop, as imports and loading are",
    LinePart.PYTHON: "Python, and the libraries that it calls",
    LinePart.WAITING: "asleep, or waiting for a file, a lock or a process",
    "forward": "a layer's forward pass",
    "backward": "its gradients",
}
# The notes that are shown beside a table.
_BESIDE = {
    "memory": (About.MEMORY,),
    "input_stages": (About.INPUT,),
    "ops": (About.OPS,),
    "layers": (About.LAYERS, About.FLOPS, About.STEP_COSTS),
    "footprint": (About.ACTIVATIONS,),
}
_LEAST_OF_LINE, _LEAST_THROTTLED = 0.03, 0.1
_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))
_BUSY_ENOUGH = 0.75  # below it, computing is not what holds a device back


def run_headline(run: Run) -> str:
    calls = run.calls[0].count if len(run.calls) == 1 and run.calls[0].name == run.name else 1
    name = f"the {run.name}" if run.name in ("loop", "block") else run.name
    name = f"{calls:,} calls of {name}" if calls > 1 else name
    facts = [counted(run.epoch_count, "epoch")] if run.epoch_count else []
    if run.step_count or (facts and not run.ordinary_steps):  # or they were validation's
        facts.append(counted(run.step_count, "step"))
    if rate := run.steady_examples_per_second or run.examples_per_second:
        facts.append(f"{rate:,.{0 if rate >= 10 else 1}f} examples a second")
    took = f"{name} {'took' if run.finished else 'ran for'} {run.wall_s:,.1f} s"
    return f"{took}: {', '.join(facts)}" if facts else took


def spell_time(seconds: float) -> str:
    unit, size = next((pair for pair in _UNITS if seconds >= 2 * pair[1]), ("s", 1))
    return f"{seconds / size:,.1f} {unit}"


def forecast(report: Report) -> list[str]:
    """For a run that `--for` has ended."""
    if (whole := report.forecast) is None or not whole.steps_per_second:
        return []
    if whole.total_s is None or whole.steps is None:
        rate = f"{3600 * whole.steps_per_second:,.0f} steps an hour"
        return [f"The loop's length is not known. It makes about {rate}.", " ".join(whole.caveats)]
    total = f"{spell_time(whole.total_s)} for {counted(whole.steps, 'step')}"
    return [f"The whole job would take about {total}.", " ".join(whole.caveats)]


def fix_label(finding: Finding) -> str:
    file = os.path.basename(finding.fix_file or "")
    return f"Fix at {file}:{finding.fix_line}" if file else "Fix"


def gpu_line(report: Report) -> str | None:
    """Over the run by the driver, or else over the captured steps by the trace."""
    gpus = [each for each in (report.run.gpus if report.run else ()) if each.busy_share is not None]
    if not gpus:
        busy = busy_shares(report)
        kind = "TPU" if any("TPU" in each.name for each in report.devices) else "GPU"
        return f"{_busy(kind, busy)} of the captured time." if busy else None
    names = {each.name for each in gpus}
    line = _busy(names.pop() if len(names) == 1 else "GPU", [g.busy_share or 0 for g in gpus])
    line += " of the time"
    if peak := max(each.peak_memory_bytes or 0 for each in gpus):
        line += f", with {spell_bytes(peak)} taken"
    if (throttled := max(each.throttled_share or 0 for each in gpus)) >= _LEAST_THROTTLED:
        line += f", and throttled for {throttled:.0%}"
    return f"{line}."


def _busy(name: str, busy: list[float]) -> str:
    least, most = (f"{share:.0%}" for share in (min(busy), max(busy)))
    who = f"The {len(busy)} {name}s were" if busy[1:] else f"The {name} was"
    return f"{who} busy for {least if least == most else f'{least} to {most}'}"


def costly_lines(report: Report) -> list[Line]:
    """Those that a summary may show, costliest first."""
    least = _LEAST_OF_LINE * report.run.wall_s if report.run else 0.0
    return [line for line in report.lines if line.seconds >= least]


def run_parts(run: Run, least: float = 0.005) -> list[tuple[str, float, float]]:
    """Name, seconds and share of each part that shows, largest first."""
    if not run.wall_s:
        return []
    shown = [(part, s, s / run.wall_s) for part, s in run.parts_s.items() if s > least * run.wall_s]
    return sorted(shown, key=lambda part: -part[1])


def shares(parts: list[tuple[str, float, float]]) -> str:
    return ", ".join(f"{part} {share:.0%}" for part, _, share in parts)


def versions(report: Report) -> str:
    setup = report.setup
    named = {"Python": setup.python, "TensorFlow": setup.tensorflow, "JAX": setup.jax}
    facts = [f"{name} {at}" for name, at in (named | {"Keras": setup.keras}).items() if at]
    facts += [counted(setup.cpus, "core")] if setup.cpus else []
    facts += [name for name in setup.devices or () if "CPU" not in name]
    facts += [f"batches of {setup.batch_size}"] if setup.batch_size else []
    return f"Read by profcb {VERSION}." + (f" Ran with {', '.join(facts)}." if facts else "")


def has_capture(report: Report) -> bool:
    return bool(report.step_time_ms or report.whole_trace_ms or not report.run)


def headline(report: Report, loop: str | None = None) -> str:
    if report.run and not has_capture(report):
        return run_headline(report.run)
    if not report.step_time_ms:
        return f"no steps, {sum((report.whole_trace_ms or {}).values()):.1f} ms in all"
    numbers = spell_ranges(range(step.step, step.step + step.batches) for step in report.steps)
    line = f"steps {numbers}" if batches_in(report) > 1 else f"step {numbers}"
    line += f" of {loop or report.steps[0].phase}, {report.step_time_ms.mean:.1f} ms a step"
    if report.slow_baseline_ms:
        return f"{line} (baseline {report.slow_baseline_ms:.1f})"
    steps = report.run.ordinary_steps if report.run else None
    ordinary = steps.median_ms if steps else report.unprofiled_step_ms
    mean, median = report.step_time_ms.mean, report.step_time_ms.median
    # Or one long step would look like the profiler's doing.
    asides = [f"median {median:.1f}"] if mean > 1.5 * median else []
    asides += [f"{ordinary:.1f} without the profiler"] if ordinary else []
    return f"{line} ({'; '.join(asides)})" if asides else line


def context(report: Report, *, between: bool = True) -> list[str]:
    """What ran beside the steps, and on what."""
    setup, facts = report.setup, []
    if setup.strategy:
        workers = f" on {setup.workers} workers" if (setup.workers or 1) > 1 else ""
        facts.append(f"{setup.strategy}, {setup.replicas} replicas{workers}.")
    apart: dict[str, float] = {}
    for interlude in report.between_steps:
        apart[interlude.phase] = apart.get(interlude.phase, 0) + interlude.wall_ms
    if apart and between:
        facts.append(
            f"Not in any step: {', '.join(f'{k} {ms:.1f} ms' for k, ms in apart.items())}."
        )
    return facts


def parts(report: Report) -> list[tuple[str, float, float]]:
    """Name, milliseconds and share of each part that shows, largest first."""
    breakdown = report.breakdown_ms or report.whole_trace_ms or dict.fromkeys(PARTS, 0.0)
    total = sum(breakdown.values())
    shown = [(part, ms, ms / total) for part, ms in breakdown.items() if ms > 0.005 * total]
    return sorted(shown, key=lambda part: -part[1])


def ran_out_of_memory(report: Report) -> bool:
    first = next((finding.kind for finding in report.findings), None)
    return first == "out_of_memory" and report.run is not None and not report.run.finished


def verdict(report: Report) -> str:
    if ran_out_of_memory(report):
        return "Out of memory."
    unknown = (
        "The trace does not tell what holds the step back."
        if has_capture(report)
        else "No step was captured."
    )
    sentence = _VERDICTS.get(report.verdict, unknown)
    if report.verdict == Part.COMPUTE and report.breakdown_ms and (busy := busy_shares(report)):
        rest = {part: ms for part, ms in report.breakdown_ms.items() if part != Part.COMPUTE}
        if max(busy) < _BUSY_ENOUGH:
            why = max(rest, key=rest.__getitem__)
            return f"The device idles for {1 - max(busy):.0%} of the time, mostly for {why}."
    if report.findings and report.verdict != Part.INPUT and _mostly_waited(report):
        return "Input-bound over the whole run, although the captured steps waited less."
    if report.findings:
        return sentence
    return f"{sentence} Nothing stands out." if report.steps else sentence


def _mostly_waited(report: Report) -> bool:
    """A window may have lived off a buffer that filled while the profiler started."""
    run = report.run
    if not (run and run.input_wait_s and report.steps and report.findings[0].kind == "slow_input"):
        return False
    return run.input_wait_s > MOST * run.parts_s[RunPart.STEPS]


def heaviest_layers(report: Report) -> list[str]:
    """For a step that computes, where no lines say so already."""
    if report.verdict != Part.COMPUTE or report.findings or report.lines:
        return []
    total = sum(layer.forward_ms + layer.backward_ms for layer in report.layers) or 1
    layers = [layer for layer in report.layers if layer.kind != Owner.UNATTRIBUTED][:3]
    shares = (
        f"{layer.name} {(layer.forward_ms + layer.backward_ms) / total:.0%}" for layer in layers
    )
    what = "layers" if all(layer.kind == Owner.LAYER for layer in layers) else "parts"
    return [f"The heaviest {what} are {', '.join(shares)}."] if layers else []


def general_notes(report: Report) -> list[str]:
    """What bears on the whole run matters most, and comes first."""
    elsewhere = {topic for topics in _BESIDE.values() for topic in topics}
    notes = [note for note in report.warnings if topic_of(note) not in elsewhere]
    return sorted(notes, key=lambda note: topic_of(note) != About.RUN)


def beside(report: Report, table: str) -> list[str]:
    """A table's totals, and the notes on what it lacks."""
    totals = {"layers": _flops, "footprint": _peak}.get(table, lambda report: None)(report)
    return [*filter(None, [totals]), *notes_about(report.warnings, *_BESIDE.get(table, ()))]


def _flops(report: Report) -> str | None:
    if not (flops := report.flops).per_batch or not flops.per_second:
        return None
    count, rate = map(spell_flops, (flops.per_batch, flops.per_second))
    line = f"A batch is {count}FLOP, and training does {rate}FLOP/s"
    if flops.utilisation is None or not flops.peak_per_second:
        return f"{line}."
    peak = spell_flops(flops.peak_per_second)
    return f"{line}: {flops.utilisation:.1%} of the peak of {peak}FLOP/s."


def _peak(report: Report) -> str | None:
    if (peak := report.peak_memory) is None:
        return None
    line = (
        f"The table adds up to {spell_bytes(peak.footprint_bytes)}, and the {peak.source} has "
        f"held at most {spell_bytes(peak.measured_bytes)}."
    )
    if peak.unexplained_bytes <= 0:
        return f"{line} Not all of the table is held at one time."
    others = "the framework, the data and " if peak.source == "process" else ""
    rest = spell_bytes(peak.unexplained_bytes)
    return f"{line} The other {rest} are {others}the buffers of single ops."


def place(finding: Finding) -> str:
    """Its subject, with its line unless that names it already."""
    where = f"{os.path.basename(finding.file)}:{finding.line}" if finding.file else ""
    return finding.subject if where in finding.subject else f"{finding.subject} at {where}"


def gain(report: Report, finding: Finding) -> str:
    """Without advice, the evidence has said what is at stake."""
    how = "measured" if finding.gain_measured else "estimated"
    if finding.advice and finding.forecast_gain_s and report.forecast and forecast(report):
        saved, whole = map(spell_time, (finding.forecast_gain_s, report.forecast.total_s or 0))
        return f"Saves about {saved} of the whole job's {whole} ({how})."
    if finding.advice and finding.gain_s and report.run:
        return f"Saves about {finding.gain_s:,.1f} s of {report.run.wall_s:,.1f} ({how})."
    if not finding.advice or not finding.gain_ms or not report.step_time_ms:
        return ""
    step_ms = report.step_time_ms.mean / inflation(report)
    return f"Saves about {finding.gain_ms:.1f} of {step_ms:.1f} ms a step ({how})."


def explanation(report: Report, finding: Finding) -> str:
    return " ".join(filter(None, [finding.evidence, finding.advice, gain(report, finding)]))


def _quoted(path: str) -> str:
    return shlex.quote(files.for_display(path))


def program(name: str) -> str:
    """As it must be typed: an environment that is not activated has it beside its Python."""
    beside_python = os.path.join(os.path.dirname(sys.executable), name)
    return (
        name if shutil.which(name) or not os.path.exists(beside_python) else _quoted(beside_python)
    )


def details_command(report: Report) -> str:
    return " ".join([program("profcb"), "report", *map(_quoted, report.paths)])


def tuning_command(report: Report) -> str | None:
    """For a script with a fault that a setting can mend."""
    run = report.run
    if not any(each.fix and each.kind in TUNABLE_KINDS for each in report.findings):
        return None
    if run is None or not (run.finished or report.forecast) or (report.setup.workers or 1) > 1:
        return None
    script = next((call.file for call in run.calls if call.name == "fit"), "")
    is_its_own = run.name in ("fit", os.path.basename(script)) and "site-packages" not in script
    if not is_its_own or not script.endswith(".py") or not os.path.isfile(script):
        return None
    return f"{program('profcb')} tune {_quoted(script)}"


def viewer_command(report: Report) -> str:
    path = report.paths[-1]
    if folder := tensorboard_folder(path):
        return f"{program('tensorboard')} --logdir {_quoted(folder)}"
    # TensorBoard finds a trace only under plugins/profile/<run>.
    target = "logs/plugins/profile/run"
    source = _quoted(path) + ("/*.xplane.pb" if os.path.isdir(path) else "")
    copy = f"cp {source} {target}"
    if path.endswith(".gz"):
        copy = f"gunzip -c {source} > {target}/host.xplane.pb"
    return f"mkdir -p {target} && {copy} && {program('tensorboard')} --logdir logs"


def change(comparison: Comparison) -> str:
    if (run := comparison.run) and run.judged:
        percent = f"{comparison.change_percent:+.0f}%"
        if percent != f"{100 * run.change_s / run.before_s:+.0f}%":
            percent += " without imports and profiling"
        times = f"{run.before_s:,.1f} -> {run.after_s:,.1f} s a run ({percent})"
        unchanged = comparison.verdict == "unchanged"
        return f"{times}, {'no change beyond noise' if unchanged else comparison.verdict}"
    judged, unit, digits = comparison.per_example or comparison, "a step", 1
    shorter, longer = sorted([judged.before_ms, judged.after_ms])
    if comparison.per_example:  # an example may take microseconds, so keep three figures
        unit, digits = "an example", max(2 - math.floor(math.log10(shorter)), 1)
    times = f"{judged.before_ms:.{digits}f} -> {judged.after_ms:.{digits}f} ms {unit}"
    times += f" ({comparison.change_percent:+.0f}%)"
    noise = "" if judged.noise_ms is None else f" (noise: {judged.noise_ms:.{digits}f} ms)"
    if comparison.verdict == "unchanged":
        return f"{times}, no change beyond noise{noise}"
    ratio = longer / shorter
    factor = f"{ratio:.1f}x " if ratio >= 1.5 else ""
    return f"{times}, {factor}{comparison.verdict}{noise}"
