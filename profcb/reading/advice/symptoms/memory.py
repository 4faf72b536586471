"""Memory runs out, or grows all through a run."""

from collections.abc import Iterator, Sequence
from statistics import mean, median

from profcb.reading.advice.node import Job, Node, Symptom, line_of
from profcb.reading.advice.symptoms.course import quarters, rises_throughout
from profcb.reading.advice.thresholds import AGAIN, LEAK_BYTES, MOST, NEARLY_ALL
from profcb.reading.tables.memory import Allocator, Footprint, footprint_of
from profcb.store.notes import About, notes_about
from profcb.store.run_record import RunRecord
from profcb.store.vocabulary import Owner, spell_bytes

_ROLES = {
    "activations_bytes": "activations",
    "weights_bytes": "weights",
    "gradients_bytes": "gradients",
    "optimizer_bytes": "optimizer slots",
}


def growth(job: Job) -> Iterator[Node]:
    """A window is too short to tell a leak from a buffer that fills, so the run must show it."""
    report, record = job.report, job.record
    fills_cache = record.run.epoch_count < 2 and any("Cache" in s.path for s in report.input_stages)
    growing = [row for row in report.memory if _grows(row)]
    # An allocator of tensors takes memory in lumps, and a quarter's median may fall between two.
    levels = quarters(_after_start(record.loop.memory_bytes or (0,)), mean if growing else median)
    is_long = len(record.loop.memory_bytes) > 4 * AGAIN
    line = next((line_of(call) for call in record.run.calls if call.name == record.loop.name), None)
    if fills_cache:
        return
    # An allocator and the collector hold on to some garbage, so without tensors it must be more.
    least = LEAK_BYTES if growing else max(LEAK_BYTES, MOST * levels[0])
    if is_long and rises_throughout(levels) and levels[-1] - levels[0] >= least:
        evidence = "The process grew in every quarter of the run, from "
        evidence += f"{spell_bytes(levels[0])} to {spell_bytes(levels[-1])}."
        if growing:
            evidence += f" Each step keeps {_per_step(growing[0])} more of tensors."
        kind, facts = "memory_growth" if growing else "slowdown", {"keeps_tensors": bool(growing)}
        yield Node([Symptom(kind, "memory", evidence, None, facts=facts, line=line)])
        return
    # No buffer of a pipeline fills on a device, whose memory the process's size does not show.
    for row in growing:
        if "GPU" in row.allocator.upper() and "host" not in row.allocator:
            evidence = f"Memory in use rose in {row.steps_grown} of {row.steps_compared} steps, by "
            evidence += f"{_per_step(row)} each."
            facts = {"keeps_tensors": True}
            yield Node([Symptom("memory_growth", row.allocator, evidence, None, (), facts, line)])


def _after_start(sizes: Sequence[int]) -> Sequence[int]:
    """From the first quarter's lowest, since freeing what the start had needed hides growth."""
    return sizes[sizes.index(min(sizes[: len(sizes) // 4 + 1])) :]


def _grows(row: Allocator) -> bool:
    steady = row.steps_grown >= max(AGAIN, NEARLY_ALL * row.steps_compared)
    return steady and 1000 * (row.growth_bytes_per_step or 0) >= LEAK_BYTES


def _per_step(row: Allocator) -> str:
    return spell_bytes(row.growth_bytes_per_step or 0)


def out_of_memory(record: RunRecord) -> Iterator[Node]:
    if (found := record.out_of_memory) is None:
        return
    rows = sorted(footprint_of(found.costs), key=lambda row: -row.total_bytes)
    roles = {role: sum(getattr(row, key) or 0 for row in rows) for key, role in _ROLES.items()}
    ranked = [role for role in sorted(roles, key=roles.__getitem__, reverse=True) if roles[role]]
    layers = [row for row in rows if row.layer != Owner.OPTIMIZER and row.total_bytes][:3]
    evidence = f"Step {found.step} ran out of memory."
    if ranked:
        batch = f"A batch of {found.batch_size:,}" if found.batch_size else "One example"
        needs = ", ".join(f"{spell_bytes(roles[role])} of {role}" for role in ranked)
        evidence += f" {batch} needs {needs}. The largest layers are "
        evidence += f"{', '.join(map(_size, layers))}."
    fits, size, room = (
        found.fitting_batch_size,
        found.batch_size,
        spell_bytes(found.room_bytes or 0),
    )
    if fits is not None and (not fits or size == 1):
        evidence, fits = f"{evidence} No batch size would fit in the {room} that are free.", 0
    elif fits and size and size < MOST**2 * fits:
        evidence += f" The step alone would fit in the {room} that are free, so something else "
        evidence, fits = f"{evidence}takes the memory.", 0
    unknown = notes_about(found.costs.notes, About.ACTIVATIONS, About.STEP_COSTS)
    facts = {"fits": min(fits, size // 2) if fits and size else fits, "room": room}
    subject = layers[0].layer if layers else "the step"
    yield Node([Symptom("out_of_memory", subject, " ".join([evidence, *unknown]), None, (), facts)])


def _size(row: Footprint) -> str:
    role = _ROLES[max(_ROLES, key=lambda key: getattr(row, key) or 0)]
    return f"{row.layer} ({spell_bytes(row.total_bytes)}, mostly {role})"
