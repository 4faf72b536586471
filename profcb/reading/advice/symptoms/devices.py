"""A device waits: for copies, or for other replicas and workers. Or it was not traced."""

import re
from collections.abc import Iterator
from statistics import median

from profcb.reading.advice.measures import mean_ms, typical_ms
from profcb.reading.advice.node import Facts, Node, Symptom, Traced
from profcb.reading.advice.thresholds import FAR_MORE, MOST, NOISE_MS
from profcb.reading.dialects.devices import TRACER
from profcb.reading.results.report import Report
from profcb.reading.tables.input_stages import ARRAYS
from profcb.store.manifest import Source
from profcb.store.notes import About, notes_about
from profcb.store.vocabulary import PARTS, Part

_TO_DEVICE = re.compile(r"H(2|to)D|HostToDevice")
_TO_HOST = re.compile(r"D(2|to)H|DeviceToHost")
_SOURCES_OF_KERAS = (ARRAYS, Source.PY_DATASET, "Generator")  # it builds a pipeline around these


def nodes(traced: Traced) -> Iterator[Node]:
    yield Node(list(_copies(traced)))
    # A collective also holds the wait for whoever comes last, which is no fault of the exchange.
    yield Node([*_straggler(traced), *_imbalance(traced), *_exchange(traced)])


def _symptom(
    traced: Traced, kind: str, subject: str, evidence: str, ms: float, facts: Facts
) -> Iterator[Symptom]:
    if ms >= NOISE_MS:
        line = traced.steps.line if kind == "transfer_bound" else None  # the others have no line
        yield Symptom(
            kind, subject, evidence, traced.seconds(ms), (), facts, line, traced.steps.count
        )


def _copies(traced: Traced) -> Iterator[Symptom]:
    report, ms = traced.report, typical_ms(traced.report, Part.TRANSFER)
    copies = [op for op in report.ops if op.type == "copy"]
    up, down = (
        sum(op.self_ms for op in copies if way.search(op.name)) for way in (_TO_DEVICE, _TO_HOST)
    )
    subject = "copies to the device" if up else "copies between the host and the device"
    used = [device.name for device in report.devices if device.kernels]
    if on_tpu := any("TPU" in name for name in used):  # its trace does not tell between what
        subject = "copies between memories"
    has_one_gpu = len(used) == 1 and "GPU" in used[0] and not report.setup.strategy
    lacks_pipeline = any(each.name in _SOURCES_OF_KERAS for each in report.input_stages)
    return _symptom(
        traced,
        "transfer_bound",
        "copies to the host" if down > up else subject,
        f"They take {ms:.1f} ms a step ({traced.share(ms):.0%}) in which no kernel runs.",
        ms,
        {
            "on_tpu": on_tpu,
            "to_host": down > up,
            "gpu": used[0] if has_one_gpu else None,
            "lacks_pipeline": lacks_pipeline,
        },
    )


def _straggler(traced: Traced) -> Iterator[Symptom]:
    if len(workers := traced.report.workers) < 2:
        return
    # In lockstep all take as long; the one that the others wait for is the one that never waits.
    slow, *others = sorted(workers, key=lambda worker: worker.breakdown_ms[Part.COLLECTIVE])
    extra = {
        part: slow.breakdown_ms[part] - median(other.breakdown_ms[part] for other in others)
        for part in PARTS
    }
    waited, part = -extra[Part.COLLECTIVE], max(PARTS, key=extra.__getitem__)
    if extra[part] >= MOST**2 * waited:
        evidence = f"The other workers wait {waited:.1f} ms a step for it, since it spends "
        evidence += f"{extra[part]:.1f} ms more on {part}."
        if slow.top_finding:
            evidence += f" Its own report blames {slow.top_finding}."
        yield from _symptom(traced, "straggler", slow.worker, evidence, waited, {"part": part})


def _imbalance(traced: Traced) -> Iterator[Symptom]:
    replicas = traced.report.replicas
    for worker in dict.fromkeys(replica.worker for replica in replicas):
        own = [replica for replica in replicas if replica.worker == worker]
        *others, slow = sorted(own, key=lambda replica: replica.compute_ms)
        usual = median(replica.compute_ms for replica in others) if others else slow.compute_ms
        if slow.compute_ms >= FAR_MORE * usual:
            yield from _symptom(
                traced,
                "replica_imbalance",
                f"replica {slow.replica}" + (f" of {worker}" if worker else ""),
                f"It computes for {slow.compute_ms:.1f} ms a step, the others for {usual:.1f} ms.",
                slow.compute_ms - usual,
                {},
            )


def _exchange(traced: Traced) -> Iterator[Symptom]:
    report = traced.report
    if len(report.workers) < (report.setup.workers or 1) > 1:
        return  # the one that the others wait for may be missing
    waits = [worker.breakdown_ms[Part.COLLECTIVE] for worker in report.workers]
    ms = min([typical_ms(report, Part.COLLECTIVE), mean_ms(report, Part.COLLECTIVE), *waits])
    evidence = f"Collectives take {ms:.1f} ms a step ({traced.share(ms):.0%}) in which nothing "
    subject = "the exchange between replicas"
    yield from _symptom(traced, "collective_bound", subject, f"{evidence}computes.", ms, {})


def untraced(report: Report) -> Iterator[Node]:
    workers = dict.fromkeys(device.worker for device in report.devices)
    groups = [[d for d in report.devices if d.worker == worker] for worker in workers]
    subjects = [
        ", ".join(device.name for device in own)
        for own in groups
        if not any(d.traced for d in own) and any("GPU" in d.name for d in own)
    ]
    if not subjects and notes_about(report.warnings, About.HIDDEN_GPU):
        subjects = ["GPU"]
    reported = notes_about(report.warnings, About.PROFILER)
    errors = [note.subject for note in reported if TRACER.search(note.subject)]
    is_off = report.setup.device_tracer_level == 0
    evidence = "The trace holds nothing from the GPU, so it was either unused or not traced."
    if is_off:
        evidence = "GPU not traced: device_tracer_level is 0."
    elif errors:
        evidence = f"GPU not traced, which is not the same as idle. {errors[0]}"
    facts = {"tracer_is_off": is_off, "errors": " ".join(errors).lower()}
    for subject in dict.fromkeys(subjects):
        yield Node([Symptom("gpu_not_traced", subject, evidence, None, facts=facts)])
