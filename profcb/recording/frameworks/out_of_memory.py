"""A step has failed for lack of memory: what it needs, and which batch would fit."""

import math
import re
from dataclasses import replace

from profcb.reading.dialects import DIALECTS
from profcb.recording.frameworks.costs import costs_of, heaviest_of, memory_of
from profcb.recording.frameworks.interface import StepPrograms, Workload
from profcb.recording.frameworks.keras_internals import layer_paths
from profcb.recording.process import gpus
from profcb.recording.process.usage import room_bytes
from profcb.store.manifest import Costs, Held, OutOfMemory
from profcb.store.vocabulary import Owner

# For the buffers of single ops, and for free memory that lies in pieces too small to use.
_MARGIN = 1.5
_PASSING_VALUES = 2  # the backward pass holds an op's incoming gradient and its result
_MOST_ROWS = 200
_ITEM_BYTES = {"double": 8, "int64": 8, "half": 2, "bfloat16": 2, "uint8": 1, "int8": 1, "bool": 1}
# Whose memory has run out. Neither has the room that profcb knows of.
_OF_HOST = re.compile(r"CPU:\d+ by allocator|for an array with shape")
_OF_TPU = re.compile(r"\bhbm\b", re.IGNORECASE)


def explain(workload: Workload, step: int, error: BaseException) -> OutOfMemory:
    framework, steps = workload.framework, StepPrograms(missing="this back end shows no graph")
    if framework.graphs:
        # Where the data's batch size never showed, a graph of any batch size is counted for one.
        strategy, size = framework.devices.strategy_of(workload), workload.batch_size or 1
        counted = replace(workload, strategy=strategy, batch_size=size)
        steps = framework.graphs().failed_step(counted, error)
    counts, places = heaviest_of(steps), None
    if counts:
        layers = tuple(dict.fromkeys(layer_paths(workload.model)))
        places = DIALECTS[framework.name].places(counts.ops, set(), layers)
    costs = costs_of(memory_of(workload), _with_peak(steps), places)
    room, asked = _room(workload, error), _asked(error)
    # On a CPU, a step that is queued takes its memory before the last has given any back.
    at_once = 2 if framework.queue and framework.keras_runs_ahead and not costs.accelerator else 1
    fitting = None if room is None else _fitting(steps, costs, room // at_once, asked)
    costs = replace(costs, flops=None, footprint=_bounded(costs.footprint))
    return OutOfMemory(step, costs, workload.batch_size, room, fitting)


def _with_peak(steps: StepPrograms) -> StepPrograms:
    """A result that is dropped at once must fit too."""
    programs = (
        (each._replace(kept=[*each.kept, *filter(None, [each.largest_passing])]), calls)
        for each, calls in steps.programs
    )
    return steps._replace(programs=tuple(programs))


def _asked(error: BaseException) -> int:
    """The bytes that XLA names. It asks for a whole step's at once."""
    found = re.search(r"(?:allocat\w*|reserve|request for) ([\d.]*\d) ?(bytes|[BKMGT])", str(error))
    return int(float(found[1]) * 1024 ** "BKMGT".index(found[2][0].upper())) if found else 0


def _refused_tensor(error: BaseException) -> int:
    """The bytes of the one that TensorFlow names, without XLA."""
    if not (found := re.search(r"tensor with shape ?\[([\d,]+)\] and type (\w+)", str(error))):
        return 0
    return math.prod(map(int, found[1].split(","))) * _ITEM_BYTES.get(found[2], 4)


def _room(workload: Workload, error: BaseException) -> int | None:
    """The failed step has given its memory back. An allocator keeps that for the next."""
    devices = workload.framework.devices
    allocator = devices.allocator()
    if not devices.accelerator():
        if _OF_TPU.search(str(error)):
            return None
        return max(allocator.peak - allocator.in_use if allocator else 0, room_bytes())
    if allocator is None or isinstance(error, MemoryError) or _OF_HOST.search(str(error)):
        return None
    # Where one large request was refused whole, the peak has not come near the limit.
    is_far = _asked(error) or _refused_tensor(error) > allocator.peak
    limit = allocator.limit or (gpus.usable_bytes(devices.gpus()) if is_far else allocator.peak)
    return max(limit - allocator.in_use, 0) if limit else None


def _fitting(steps: StepPrograms, costs: Costs, room: int, asked: int) -> int | None:
    fixed = sum(row.gradients_bytes for row in costs.footprint)
    if fixed >= room:
        return 0
    counts = heaviest_of(steps)
    if not counts or not steps.batch_size or any(isinstance(k.bytes, str) for k in counts.kept):
        return None
    sizes = [(int(each.bytes) / steps.copies, each.grows_with_batch) for each in counts.kept]
    fixed += int(sum(size for size, grows in sizes if not grows))
    growing = sum(size for size, grows in sizes if grows)
    growing += _PASSING_VALUES * counts.largest_bytes / steps.copies
    if not growing:
        return None
    examples = int((room / _MARGIN - fixed) / (max(growing, asked) / steps.batch_size))
    return 1 << examples.bit_length() - 1 if examples > 0 else 0


def _bounded(rows: tuple[Held, ...]) -> tuple[Held, ...]:
    """A run's record stays small, so the smallest layers become one row."""

    def sizes(row: Held) -> tuple[int, int, int, int]:
        return (
            row.weights_bytes,
            row.gradients_bytes,
            row.optimizer_bytes,
            row.activations_bytes or 0,
        )

    if len(rows) <= _MOST_ROWS:
        return rows
    ordered = sorted(rows, key=lambda row: (row.layer == Owner.OPTIMIZER, sum(sizes(row))))
    rest = ordered[:-_MOST_ROWS]
    sums = map(sum, zip(*map(sizes, rest), strict=True))
    return (*ordered[-_MOST_ROWS:], Held(f"({len(rest)} smaller layers)", *sums))
