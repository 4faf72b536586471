"""Which of the user's calls each traced stage came from, though tf.data fuses and drops them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from profcb.reading.dialects import tf_data
from profcb.reading.dialects.tf_data import StagePath
from profcb.store.manifest import Reuse, Transformation

# These leave no stage, or may leave none when they change nothing.
_MAY_VANISH = {"Options", "Prefetch", "Take", "Skip", "Repeat", "Shard"}
_ONE_FOR_ONE = {"Map", "Options", "Prefetch", "Shuffle"}


class StageSource(NamedTuple):
    function: str | None = None
    reuse: str | None = None
    output_bytes: int | None = None  # of one pass
    discarded: int | None = None  # elements that it takes in each pass and never hands on
    discarded_share: float | None = None
    calls: tuple[int, ...] = ()  # the transformations that became it, the last one first
    length: int | None = None  # the elements that it makes in one pass


class StageSources:
    """A stage that cannot be matched beyond doubt is left out, and so is all that feeds it."""

    def __init__(
        self, calls: tuple[Transformation, ...], ops: Mapping[StagePath, Collection[str]]
    ) -> None:
        self._calls, self._ops = calls, ops
        self.of: dict[StagePath, StageSource] = {}
        # A damaged manifest must not lead in a circle.
        if calls and all(at == 0 or (c.feeds or 0) < at for at, c in enumerate(calls)):
            for root in self._children(()):
                self._match(root, 0)

    def _children(self, path: StagePath) -> list[StagePath]:
        return [each for each in self._ops if tf_data.parent_of(each, self._ops) == path]

    def _inputs(self, at: int) -> list[int]:
        return [index for index, call in enumerate(self._calls) if index and call.feeds == at]

    def _kind(self, at: int) -> str:
        return tf_data.calls_behind(self._calls[at].kind)[-1]

    def _find(self, kind: str, at: int | None) -> int | None:
        while at is not None and self._kind(at) != kind:
            is_identity = self._kind(at) == "Map" and not self._calls[at].ops
            if self._kind(at) not in _MAY_VANISH and not is_identity:
                return None
            at = next(iter(self._inputs(at)), None)
        return at

    def _match(self, path: StagePath, start: int) -> None:
        kinds = tf_data.calls_behind(tf_data.stage_name(path))
        at = None if tf_data.only_waits(path) else self._find(kinds[0], start)
        if at is not None and len(kinds) > 1 and self._kind(at) != kinds[1]:
            at = self._find(kinds[1], next(iter(self._inputs(at)), None))
        group = [] if at is None else self._fused(path, at)
        if not group:
            # tf.data, Keras (for `class_weight`) and a strategy add stages after the user's.
            if tf_data.only_waits(path) or (not self.of and group is not None):
                for child in self._children(path):
                    self._match(child, start)
            return
        self.of[path] = self._origin(group)
        inputs, owner = self._inputs(group[-1]), self._calls[group[0]]
        for child in self._children(path):
            branch = child[len(path) - 1].removeprefix("Zip[").removesuffix("]")
            if kinds == ["Zip"] and branch.isdecimal() and int(branch) < len(inputs):
                self._match(child, inputs[int(branch)])
            elif kinds[0] in ("FlatMap", "Interleave") and _may_be_inside(child, owner):
                self._inherit(child, owner, self.of[path].reuse)
            elif len(inputs) == 1:
                self._match(child, inputs[0])

    def _inherit(self, path: StagePath, owner: Transformation, reuse: str | None) -> None:
        # A cache inside a `flat_map` is made anew for each element, and keeps nothing.
        reuse = None if reuse in (Reuse.SAME, Reuse.SHUFFLED, Reuse.REPEATED) else reuse
        is_its_generator = path[-1] == "Generator" and "GeneratorDataset" in owner.ops
        self.of[path] = StageSource(owner.function if is_its_generator else None, reuse)
        for child in self._children(path):
            self._inherit(child, owner, reuse)

    def _fused(self, path: StagePath, at: int) -> list[int] | None:
        """The calls that became this stage: none if it is not the user's, None if in doubt."""
        kind = self._kind(at)
        if kind not in ("Map", "Filter"):
            return [at]
        run, stages = [at], [path]
        while (inputs := self._inputs(run[-1])) and self._kind(inputs[0]) in (kind, "Options"):
            run.append(inputs[0])
        run = [each for each in run if self._kind(each) == kind]
        while (children := self._children(stages[-1])) and tf_data.calls_behind(
            tf_data.stage_name(children[0])
        ) == [kind]:
            stages.append(children[0])
        if len(run) > len(stages):
            working = [each for each in run if self._calls[each].ops]
            run = working if len(working) >= len(stages) else run
        if len(run) <= len(stages):
            return run[:1] if len(run) == len(stages) else []
        if len(stages) == 1:
            return run
        fits = {
            count: self._explained(stages[:1], run[:count])
            + self._explained(stages[1:], run[count:])
            for count in range(1, len(run) - len(stages) + 2)
        }
        best = [count for count, fit in fits.items() if fit == max(fits.values())]
        return run[: best[0]] if len(best) == 1 else None

    def _explained(self, stages: list[StagePath], group: list[int]) -> int:
        written = {op for at in group for op in self._calls[at].ops}
        return sum(op in written for path in stages for op in self._ops[path])

    def _origin(self, group: list[int]) -> StageSource:
        last = self._calls[group[0]]
        names = [name for at in reversed(group) if (name := self._calls[at].function)]
        size = last.length * last.element_bytes if last.length and last.element_bytes else None
        return StageSource(
            " + ".join(names) or None,
            self._reuse(group[0]),
            size and min(size, 2**62),
            *self._discarded(group[0]),
            tuple(group),
            last.length,
        )

    def _later(self, at: int) -> list[int]:
        """The calls that its output passes through in one pass."""
        found = []
        while at and self._kind(at := self._calls[at].feeds or 0) != "Repeat":
            found.append(at)
        return found

    def _input_length(self, at: int) -> int | None:
        return next((self._calls[each].length for each in self._inputs(at)), None)

    def _reuse(self, at: int) -> str | None:
        """What follows a stage matters too: a cache is kept only once it is read to its end."""
        cached = cut = False
        for later in self._later(at):
            size, length = self._calls[later].size, self._input_length(later)
            if self._kind(later) == "Cache":
                cached, cut = True, False
            elif self._kind(later) == "Take" and size is not None:
                cut = cut or (size < length if length is not None else not cached)
        return Reuse.CUT if cut else Reuse.CACHED if cached else self._calls[at].reuse

    def _discarded(self, at: int) -> tuple[int | None, float | None]:
        size, length = self._calls[at].size, self._input_length(at)
        later = self._later(at)
        if not size or any(self._kind(each) == "Cache" for each in later):
            return None, None
        used = self._taken(later)
        if self._kind(at) == "Skip":
            left = [n for n in (used, self._calls[at].length) if n is not None]
            return size, size / (size + min(left)) if left else None
        if self._kind(at) == "Shuffle" and used is not None:
            # The buffer is still full when the `take` ends the pass.
            left_over = size - 1 if length is None else min(size - 1, length - used)
            if left_over > 0:
                return left_over, left_over / (left_over + used)
        return None, None

    def _taken(self, later: list[int]) -> int | None:
        """How many elements a later `take` asks for."""
        elements = 1
        for at in later:
            kind, size = self._kind(at), self._calls[at].size
            if kind == "Take" and size is not None:
                return elements * size
            if kind in ("Batch", "PaddedBatch") and size:
                elements *= size
            elif kind not in _ONE_FOR_ONE:
                break
        return None


def _may_be_inside(path: StagePath, flat_map: Transformation) -> bool:
    """A trace spells the stages inside a `flat_map` like those that feed it."""
    kind = tf_data.calls_behind(tf_data.stage_name(path))[-1]
    return kind not in ("Map", "Filter") or any(kind in op for op in flat_map.ops)
