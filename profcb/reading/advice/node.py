"""A node of the tree of seconds, and what is known of the job that it is part of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from profcb.reading.advice.measures import inflation, typical_ms
from profcb.reading.advice.pieces import Piece
from profcb.reading.advice.thresholds import INFLATION, MOST
from profcb.reading.results.report import Report
from profcb.store.run_record import Call, CallDetails, Location, RunRecord
from profcb.store.vocabulary import PARTS, Part

Facts: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Symptom:
    """What was measured of a node. Remedies are chosen by its kind and its facts."""

    kind: str
    subject: str
    evidence: str
    seconds: float | None  # that are at stake; None where it is no matter of time
    pieces: Sequence[Piece] = ()  # whose costliest line is its place
    facts: Facts = field(default_factory=dict)
    line: Location | None = None  # its place, if the pieces have none
    steps: int = 0  # that share the seconds
    is_paid_once: bool = False
    needs_remedy: bool = False  # without one, the seconds are sound work
    is_measured: bool = False  # what would be saved, and not only what is spent


class Node(NamedTuple):
    """The first symptom that counts speaks for what the children's findings leave of the node."""

    symptoms: Sequence[Symptom] = ()
    children: Sequence["Node"] = ()


class Job(NamedTuple):
    report: Report
    record: RunRecord
    pieces: Sequence[Piece]

    @property
    def calls(self) -> list[tuple[Call, CallDetails]]:
        return list(zip(self.record.run.calls, self.record.calls, strict=True))


@dataclass(frozen=True)
class Steps:
    """The steps of one loop."""

    count: int
    seconds: float
    pieces: Sequence[Piece]
    line: Location | None = None  # that runs them
    record: RunRecord | None = None  # if they are its main loop

    @property
    def step_ms(self) -> float:
        return 1000 * self.seconds / self.count


@dataclass(frozen=True)
class Traced:
    """Steps that a capture stands for."""

    steps: Steps
    report: Report

    @property
    def profiled_ms(self) -> float:
        return typical_ms(self.report, *PARTS)

    @property
    def whole(self) -> float:
        """Without the waits and stalls that its window did not hold."""
        steps, waiting = self.steps, self.share(typical_ms(self.report, Part.INPUT))
        drift = INFLATION if steps.record else 1.0  # between a window and the rest of its run
        seconds = min(steps.seconds, steps.count * self.profiled_ms * drift / 1000)
        waited = steps.record.loop.input_wait_s if steps.record else None
        if waited is None or waiting >= MOST:
            return seconds
        return min(seconds, max(steps.seconds - waited, 0.0) / (1 - waiting))

    def share(self, ms: float) -> float:
        return min(ms / self.profiled_ms, 1.0) if self.profiled_ms else 0.0

    def seconds(self, ms: float) -> float:
        """In all the steps, for a part of each profiled one."""
        return self.share(ms) * self.whole

    def seconds_of_small_ops(self, ms: float) -> float:
        """The profiler slows these most, so all of its cost is taken out of them."""
        return max(1 - (1 - self.share(ms)) * inflation(self.report), 0.0) * self.whole


def line_of(call: Call) -> Location:
    return Location(call.name, call.file, call.line)


def main_line(record: RunRecord) -> Location | None:
    return next((line_of(c) for c in record.run.calls if c.name == record.loop.name), None)
