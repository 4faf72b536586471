"""Sets of time intervals, so that nested or parallel events are never added up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from profcb.reading.trace.columns import Array

_FOREVER, _PIECE = 2**62, 1 << 18


@dataclass(frozen=True, eq=False)
class Intervals:
    """Sorted, disjoint, half-open intervals of nanoseconds."""

    start: Array
    end: Array

    @staticmethod
    def of(start: ArrayLike = (), end: ArrayLike = ()) -> Intervals:
        """The union of intervals in any order."""
        starts, ends = np.asarray(start, np.int64), np.asarray(end, np.int64)
        real = ends > starts
        # Sorted apart, the two show a gap exactly where no interval is open.
        starts, ends = starts[real], ends[real]
        starts.sort(kind="stable")
        ends.sort(kind="stable")
        if not len(starts):
            return Intervals(starts, ends)
        gap = starts[1:] > ends[:-1]
        return Intervals(starts[np.r_[True, gap]], ends[np.r_[gap, True]])

    def __or__(self, other: Intervals) -> Intervals:
        return Intervals.of(np.r_[self.start, other.start], np.r_[self.end, other.end])

    def __invert__(self) -> Intervals:
        return Intervals.of(np.r_[-_FOREVER, self.end], np.r_[self.start, _FOREVER])

    def __and__(self, other: Intervals) -> Intervals:
        return ~(~self | ~other)

    def __sub__(self, other: Intervals) -> Intervals:
        return ~(~self | other)

    def total(self) -> int:
        return int((self.end - self.start).sum())

    def holds(self, times: Array) -> Array:
        return self.meets(times, times, "right")

    def meets(self, start: Array, end: Array, side: Literal["left", "right"] = "left") -> Array:
        """Whether each given interval overlaps any. In pieces, since indices take 8 bytes each."""
        found = np.zeros(len(start), bool)
        for at in range(0, len(start), _PIECE):
            piece = slice(at, at + _PIECE)
            begun = np.searchsorted(self.start, end[piece], side)
            found[piece] = begun > np.searchsorted(self.end, start[piece], "right")
        return found

    def overlap(self, start: Array, end: Array) -> Array:
        """How much of each given interval this set covers."""
        found: Array = self._covered_until(end) - self._covered_until(start)
        return found

    def cut_at_ends(self, start: Array, end: Array) -> Intervals:
        """The given intervals. One that begins inside this set ends with it at the latest."""
        latest = np.r_[_FOREVER, self.end][np.where(self.holds(start), self._index(start), 0)]
        return Intervals.of(start, np.minimum(end, latest))

    def _index(self, times: Array) -> Array:
        return np.searchsorted(self.start, times, "right")

    def _covered_until(self, times: Array) -> Array:
        begun = self._index(times)
        unfinished = np.maximum(np.r_[-_FOREVER, self.end][begun], times) - times
        found: Array = np.r_[0, np.cumsum(self.end - self.start)][begun] - unfinished
        return found


NEVER = Intervals.of()
ALWAYS = ~NEVER


def in_priority(claims: list[tuple[str, Intervals]]) -> dict[str, Intervals]:
    """Give each instant to the first name that claims it. A name may claim more than once."""
    shares: dict[str, Intervals] = {}
    taken = NEVER
    for name, claim in claims:
        shares[name] = shares.get(name, NEVER) | (claim - taken)
        taken |= claim
    return shares
