"""The leaves of the tree of seconds, also for captures and records that have no tree."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from profcb.reading.advice.thresholds import AGAIN
from profcb.reading.dialects.operations import is_layers_code, is_of_framework
from profcb.reading.results.report import Report
from profcb.store.run_record import Leaf, Location, RunRecord, Sampled
from profcb.store.vocabulary import STARTUP, LinePart, Part, RunPart, Unplaced, name_function

CALLS_WITH_SET_UP = ("fit", "evaluate", "predict")
_DROPS_ITERATOR = re.compile(r"(.*: *)?(break|return|del)\b[^(]*(#.*)?")


class Piece(NamedTuple):
    leaf: Leaf
    stack: tuple[Location, ...]
    traced: tuple[Location, ...] = ()

    @property
    def line(self) -> Location:
        return self.stack[-1]

    @property
    def is_in_loop(self) -> bool:
        if self.leaf.loop is not None and not self.leaf.steps:  # it was seen only in the warm-up
            return False
        return self.leaf.steps >= AGAIN or any(each.loop for each in self.stack)

    @property
    def is_of_framework(self) -> bool:
        """A compiled function that is held in a variable has no frame, and only that name."""
        call = self.leaf.call
        return is_of_framework(dict(self.line.made_by).get(call or "", call))


def seconds_of(pieces: Iterable[Piece]) -> float:
    return sum(piece.leaf.seconds for piece in pieces)


def ops_in(pieces: Iterable[Piece]) -> int:
    """The same ops have a piece for each line that runs them or waits for them."""
    return sum(
        {(p.line, p.leaf.call, p.leaf.owner, p.leaf.ops): p.leaf.ops for p in pieces}.values()
    )


def imports_in(pieces: Iterable[Piece]) -> list[Piece]:
    return [each for each in pieces if each.line.function == Unplaced.IMPORTS]


def waits_for_iterators(record: RunRecord, pieces: Sequence[Piece]) -> list[Piece]:
    """tf.data waits now and then as an iterator is dropped: at its loop's end, or on leaving it."""
    lines: set[tuple[object, object]]
    lines = {(c.file, c.line) for c in record.run.calls if c.name in CALLS_WITH_SET_UP}
    fetching = (each for each in pieces if each.leaf.part == LinePart.INPUT)
    lines |= {(at.file, at.line) for each in fetching for at in each.stack if is_for(at)}
    if record.loop.input_wait_s is not None:  # its fetches were timed, and may be too short to see
        loops = _loops_around_steps(record, pieces)
        in_steps = (each.line for each in pieces if each.leaf.during == RunPart.STEPS)
        lines |= {(at.file, at.line) for at in in_steps if (at.file, at.code) in loops}

    def drops(piece: Piece) -> bool:
        leaf, line = piece.leaf, piece.line
        is_bare = "." not in (leaf.call or "")
        if leaf.part == LinePart.INPUT:  # inside `Profiler.iterate`, whose fetches are in steps
            return is_bare and is_for(line) and leaf.during != RunPart.STEPS
        if leaf.part != LinePart.WAITING:
            return False
        at_end = (line.file, line.line) in lines and (piece.is_of_framework or is_bare)
        return at_end or _DROPS_ITERATOR.fullmatch(line.code or "") is not None

    return [each for each in pieces if each.leaf.hook is None and drops(each)]


def _loops_around_steps(record: RunRecord, pieces: Iterable[Piece]) -> set[tuple[object, object]]:
    """The file and the first line of each. A loop inside a step, as over a file, is not one."""
    sites = {(call.file, call.line) for call in record.run.calls}
    return {
        (around.file, around.loop_code)
        for piece in pieces
        for depth, at in enumerate(piece.stack, 1)
        if (at.file, at.line) in sites
        for around in piece.stack[:depth]
        if (around.loop_code or "").startswith("for ")
    }


def is_for(line: Location) -> bool:
    return (line.code or "").startswith("for ") and line.code == line.loop_code


def outside_layers(pieces: Iterable[Piece]) -> list[Piece]:
    """Each at the line that calls into the model, which is where it would be compiled."""

    def lifted(stack: tuple[Location, ...]) -> tuple[Location, ...]:
        return tuple(takewhile(lambda at: not is_layers_code(at.function), stack)) or stack

    return [each._replace(stack=lifted(each.stack)) for each in pieces]


def by_line(pieces: Iterable[Piece]) -> list[list[Piece]]:
    """Those of each of the user's lines, the costliest line first."""
    lines = defaultdict(list)
    for piece in pieces:
        if piece.line.file:
            lines[piece.line.file, piece.line.line].append(piece)
    return sorted(lines.values(), key=seconds_of, reverse=True)


def costliest_line(pieces: Iterable[Piece]) -> Location | None:
    lines = by_line(pieces)
    return lines[0][0].line if lines else None


def main_call(pieces: Iterable[Piece]) -> str | None:
    calls: defaultdict[str, float] = defaultdict(float)
    for piece in pieces:
        if piece.leaf.call:
            calls[piece.leaf.call] += piece.leaf.seconds
    return max(calls, key=calls.__getitem__, default=None)


def name_of(line: Location) -> str:
    return name_function(line.function, line.file, line.line or 0) if line.file else line.function


def grouped(pieces: Iterable[Piece], least: float) -> Iterator[list[Piece]]:
    """The innermost functions or loops that take `least`. Cheaper ones count for their caller."""
    at_depth = defaultdict(list)
    for piece in pieces:
        at_depth[len(piece.stack)].append(piece)
    for depth in range(max(at_depth, default=0), 0, -1):
        scopes = defaultdict(list)
        for piece in at_depth[depth]:
            scopes[_scope(piece, depth)].append(piece)
        for members in scopes.values():
            if seconds_of(members) >= least:
                yield members
            else:
                at_depth[depth - 1] += [each for each in members if _is_called_again(each, depth)]


def _is_called_again(piece: Piece, depth: int) -> bool:
    """Whether the function at this depth is called from a loop, of the user's or of a library's."""
    if any(each.loop for each in piece.stack[: depth - 1]):
        return True
    return piece.leaf.steps >= AGAIN and not any(each.loop for each in piece.stack[:depth])


def _scope(piece: Piece, depth: int) -> tuple[object, ...]:
    at = piece.stack[depth - 1]
    if _is_called_again(piece, depth):
        return at.file, at.function
    return (at.file, at.function, at.loop) if at.loop else (at.file, at.line)


def of_record(record: RunRecord) -> list[Piece]:
    locations = record.tree.locations
    pieces = [
        Piece(leaf, *(tuple(locations[at] for at in each) for each in (leaf.stack, leaf.traced)))
        for leaf in record.tree.leaves
    ]
    return pieces or list(_of_record_without_tree(record))


def _of_record_without_tree(record: RunRecord) -> Iterator[Piece]:
    sampled: list[tuple[Sampled, str, int | None]] = [
        *((line, STARTUP, None) for line in record.startup),
        *((line, RunPart.OUTSIDE, None) for line in record.outside),
        *((line, RunPart.EPOCH_TURNS, None) for line in record.turning),
        *((h.sampled, RunPart.CALLBACKS, at) for at, h in enumerate(record.hooks) if h.sampled),
        *((Sampled(s.python, s.excess_s), RunPart.STEPS, None) for s in record.stalled if s.python),
    ]
    for line, during, hook in sampled:
        at = Location(Unplaced.IMPORTS) if line.into == "import" else _location_in(line.python)
        steps = record.run.epoch_count if during == RunPart.EPOCH_TURNS else 0
        leaf = Leaf((), LinePart.PYTHON, line.seconds, None, during, hook, steps=steps)
        yield Piece(leaf, (at,))
    for call, details in zip(record.run.calls, record.calls, strict=True):
        leaf = Leaf((), LinePart.COMPILE, details.compile_s, steps=max(details.compilations - 2, 0))
        yield Piece(leaf, (Location(call.name, call.file, call.line),))


def _location_in(name: str) -> Location:
    found = re.match(r"(.*?) \((.*):(\d+)\)", name)
    return Location(found[1], found[2], int(found[3])) if found else Location(name)


def of_capture(report: Report, steps: int, loop: int | None) -> Iterator[Piece]:
    """The Python that its window has sampled, for a loop of this many steps."""
    for site in report.python:
        if site.part == Part.HOST and not site.in_background and site.samples >= AGAIN:
            own_ms = site.time_ms - site.in_tensorflow_ms
            for call, ms in (site.library_call, own_ms), ("tensorflow", site.in_tensorflow_ms):
                seconds = max(ms, 0) * steps / 1000
                leaf = Leaf(
                    (), LinePart.PYTHON, seconds, call, RunPart.STEPS, None, loop, steps=steps
                )
                yield Piece(leaf, (Location(site.function, site.file, site.line),))
