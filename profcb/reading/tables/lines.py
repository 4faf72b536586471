"""The run's seconds, by the line of the user's code that they belong to."""

import operator
import os
from collections import defaultdict
from dataclasses import dataclass

from profcb.reading.tables.row import Row
from profcb.store.formats import Amount, Natural, Seconds
from profcb.store.run_record import Leaf, Location, Tree
from profcb.store.vocabulary import LINE_PARTS, Unplaced


@dataclass(frozen=True)
class Line(Row):
    file: str | None
    line: Natural | None
    function: str
    code: str | None
    seconds: Seconds
    parts_s: dict[str, Seconds]
    call: str | None = None
    growth: Amount | None = None

    TITLE, PLACE, MERGES = "Lines (s in all)", 5, False
    SHOWN = "where seconds part growth ?function call code"
    COST = operator.attrgetter("seconds")

    @property
    def where(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}" if self.file else self.function

    @property
    def part(self) -> str:
        """The one that took most of it."""
        return max(self.parts_s, key=self.parts_s.__getitem__, default="")


def lines_of(tree: Tree) -> tuple[Line, ...]:
    """A line is one row, also where it holds several functions, as a lambda and its caller."""
    by_line = defaultdict(list)
    for leaf in tree.leaves:
        at = tree.locations[leaf.stack[-1]]
        by_line[(at.file, at.line) if at.file else at.function].append(leaf)
    return tuple(_row(leaves, tree.locations) for leaves in by_line.values())


def import_seconds(lines: tuple[Line, ...]) -> float:
    return sum(row.seconds for row in lines if not row.file and row.function == Unplaced.IMPORTS)


def _row(leaves: list[Leaf], locations: tuple[Location, ...]) -> Line:
    parts = dict.fromkeys(LINE_PARTS, 0.0)
    calls: defaultdict[str | None, float] = defaultdict(float)
    places: defaultdict[int, float] = defaultdict(float)
    for leaf in leaves:
        parts[leaf.part] = parts.get(leaf.part, 0.0) + leaf.seconds
        calls[leaf.call] += leaf.seconds
        places[leaf.stack[-1]] += leaf.seconds
    at, seconds = locations[max(places, key=places.__getitem__)], sum(parts.values())
    call = max(calls, key=calls.__getitem__)
    return Line(at.file, at.line, at.function, at.code, seconds, parts, call, at.growth)
