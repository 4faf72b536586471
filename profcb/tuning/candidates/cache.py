"""Keep what a pipeline's maps make, where that is the same in every epoch and fits."""

import itertools
import sys
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from profcb.errors import UnsuitableError
from profcb.recording.frameworks.pipeline import Effect
from profcb.recording.process.usage import room_bytes
from profcb.store.vocabulary import spell_bytes
from profcb.tuning import doubts, stages
from profcb.tuning.candidates.candidate import Acts, Candidate, Clues, Proposal
from profcb.tuning.chain import Chain, Link
from profcb.tuning.edits import Append, Edit
from profcb.tuning.job import Job
from profcb.tuning.sites import Sites
from profcb.tuning.user_code import Reach

_SAMPLED = 32
_TENSOR_BYTES = 200  # what the cache spends on each, beside its values
_NO_PLACE = "the pipeline ends with no map whose results are the same in every epoch"
_VARYING = {Effect.PYTHON, Effect.STATE}
_sizes: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()


def _reshuffles(link: Link) -> bool:
    return link.method == "shuffle" and Effect.STATE in link.effects


def _place(chain: Chain | None) -> int:
    """That of the last map before which nothing varies, but for a shuffle that can be moved."""
    if chain is None or chain.places("cache", "snapshot") or chain.effects(0) & _VARYING:
        raise UnsuitableError(_NO_PLACE)
    found, shuffled = None, False
    for at, link in enumerate(chain.links):
        # Past these, a shuffle with the same state puts the examples in the very same order.
        is_one_for_one = link.method in ("map", "prefetch", "with_options") or _reshuffles(link)
        varies = link.effects & _VARYING and not _reshuffles(link)
        if varies or link.method == "repeat" or (shuffled and not is_one_for_one):
            break
        shuffled = shuffled or _reshuffles(link)
        found = at if link.method == "map" else found
    if found is None:
        raise UnsuitableError(_NO_PLACE)
    end = min(chain.places("repeat"), default=len(chain.links))
    if any(found < at < end for at in chain.places("take")):
        raise UnsuitableError("a later take ends each pass before a cache would be full")
    return found


def _cached(chain: Chain) -> tuple[Chain, int]:
    """With the place of the cache in it."""
    before = chain.links[: _place(chain) + 1]
    shuffles = [link for link in before if _reshuffles(link)]
    rest = [link for link in before if not _reshuffles(link)]
    return chain.spliced(0, len(before), *rest, Link("cache", {}), *shuffles), len(rest)


def _bytes(chain: Chain, until: int) -> float:
    if (last := chain.links[until - 1].original) not in _sizes:
        sample = itertools.islice(chain.for_trial(until), _SAMPLED)
        sizes = list(map(_element_bytes, sample)) or [_TENSOR_BYTES]
        each = sum(sizes) / len(sizes)
        _sizes[last] = each * _length(chain, until, most=int(room_bytes() / each) + 1)
    return _sizes[last]


def _element_bytes(element: Any) -> int:
    tf = sys.modules["tensorflow"]
    return sum(
        _TENSOR_BYTES
        + (
            int(tf.reduce_sum(tf.strings.length(part)))
            if part.dtype == tf.string
            else part.shape.num_elements() * part.dtype.size
        )
        for part in tf.nest.flatten(element, expand_composites=True)
    )


def _length(chain: Chain, until: int, most: int) -> int:
    while until and chain.links[until - 1].method in ("map", "prefetch"):
        until -= 1  # they keep the length, and are what is slow
    tf, elements = sys.modules["tensorflow"], chain.for_trial(until)
    if (known := int(elements.cardinality())) == tf.data.UNKNOWN_CARDINALITY:
        return int(elements.take(most).reduce(tf.constant(0, tf.int64), lambda n, _: n + 1))
    return most if known == tf.data.INFINITE_CARDINALITY else known


def _propose(job: Job, clues: Clues) -> Iterator[Proposal]:
    if job.chain is None or not (job.epochs > 1 or job.chain.places("repeat")):
        return
    try:
        _apply(job, True)
    except UnsuitableError:
        return
    chain, at = _cached(job.chain)
    code = f".map({chain.links[at - 1].function_name}).cache()"
    caveat = f"The cache takes {spell_bytes(_bytes(chain, at))} of memory."
    if at <= _place(job.chain):
        code += ".shuffle(...)  # moved here"
        caveat += " The shuffle moves after it, so that each epoch still has a new order."
    if Effect.READS in chain.effects(at):
        caveat += " Files and tables are read in the first epoch alone."
    yield Proposal(True, code, caveat)


def _apply(job: Job, value: bool) -> Job:
    if job.chain is None:
        raise UnsuitableError("the data is no tf.data pipeline")
    chain, at = _cached(job.chain)
    if (size := _bytes(chain, at)) > (room := room_bytes()) / 2:
        raise UnsuitableError(
            f"a cache would take {spell_bytes(size)} or more, and {spell_bytes(room)} are free"
        )
    return replace(job, chain=chain)


def _moves_a_seeded_shuffle_to_a_repeat(chain: Chain) -> bool:
    """tf.data fuses the two, and the fused stage draws other orders from the same seed."""
    end = _place(chain) + 1
    moved = [link for link in chain.links[:end] if _reshuffles(link)]
    later = [link.method for link in chain.links[end:] if link.method != "with_options"]
    return bool(moved) and later[:1] == ["repeat"] and stages.is_seeded(moved[-1].original)


def _doubt(job: Job, value: bool) -> str | None:
    assert job.chain
    if _moves_a_seeded_shuffle_to_a_repeat(job.chain):
        return "the seeded shuffle would move next to the repeat, where it gives other orders"
    if Effect.READS not in job.chain.effects(_place(job.chain) + 1):
        return None
    who = doubts.own_callback(job) or doubts.others_running() or doubts.child_running()
    if Effect.PYTHON in job.chain.effects():
        who = who or "the pipeline's Python"
    if Reach(job.model).state:
        who = who or "the model's own code"
    return who and f"the map reads files or a table, which {who} may change"


def _edits(job: Job, value: bool, sites: Sites) -> list[Edit]:
    assert job.chain
    before = job.chain.links[: _place(job.chain) + 1]
    site = sites.of_data(before[-1].original, "map")
    for other in (Chain.of(each) for each in sites.others_from(site)):
        varying = (link.effects & _VARYING for link in other.links if not _reshuffles(link))
        if other.effects(0) & _VARYING or any(varying):
            raise UnsuitableError(f"{site} also makes another pipeline, whose results vary")
    shuffles = [sites.of(link.original, "shuffle") for link in before if _reshuffles(link)]
    return [Append(site, ".cache()", tuple(shuffles))]


CANDIDATE = Candidate(
    "cache", Acts.ON_DATA, lambda value: value is True, _propose, _apply, _edits, doubt=_doubt
)
