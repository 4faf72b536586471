"""How a run's training went, by the number of its steps."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

LOSS, RATE = "the loss", "the learning rate"


class Weights(NamedTuple):
    shapes: tuple[tuple[int, ...], ...]
    sample: Any
    moved: float  # since the model was first seen


@dataclass
class Course:
    steps: int = 0
    summed_loss: dict[int, float] = field(default_factory=dict)  # which no epoch's end interrupts
    # By name, and then by the steps that each value is for: from where, and up to where.
    values: dict[str, dict[tuple[int, int], float]] = field(default_factory=dict)
    weights: dict[int, Weights] = field(default_factory=dict)
    draws: list[int] = field(default_factory=list)  # the random ops of the two passes with most
    varying: tuple[int, int] | None = None  # the `varying_stages` of the first step's pipeline
    first_pass_steps: int | None = None  # once another pass over such a pipeline has begun
    own_seconds: float = 0.0  # that recording has taken


def holds_mark(first: int, last: int, per_octave: int) -> bool:
    """Whether one of these steps is recorded. All early ones are, and then ever fewer."""
    spacing = max((1 << last.bit_length()) // (2 * per_octave), 1)
    return last // spacing * spacing >= first
