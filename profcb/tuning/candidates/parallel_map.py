"""Run a pipeline's maps on several threads. Those with state are a change of their own."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from profcb.errors import UnsuitableError
from profcb.reading.advice.remedies.loaders import THREADS
from profcb.reading.results.tuning import Value
from profcb.recording.frameworks.pipeline import Effect, effects_of
from profcb.recording.process.usage import core_count
from profcb.tuning import doubts
from profcb.tuning.candidates.candidate import Acts, Candidate, Clues, Proposal, is_count
from profcb.tuning.chain import Chain, Link
from profcb.tuning.edits import AppendToData, Edit, SetArgument
from profcb.tuning.job import Job
from profcb.tuning.sites import Sites

_AUTOTUNE = -1


def _untuned(chain: Chain, value: int, *, stateful: bool) -> list[int]:
    """The maps that run fewer calls at once. AUTOTUNE goes up to one a core."""
    found = []
    for at in chain.places("map"):
        link = chain.links[at]
        now = link.options["num_parallel_calls"] or 1
        is_fewer = (
            now == 1 if value is True else (core_count() if now == _AUTOTUNE else now) < value
        )
        is_free = not getattr(link.original, "_force_synchronous", False)
        if is_fewer and is_free and (Effect.STATE in link.effects) == stateful:
            found.append(at)
    return found


def _lacks_threads(chain: Chain, calls: int) -> bool:
    """Each call holds a thread of tf.data's, even while it waits."""
    return calls > (chain.for_trial().options().threading.private_threadpool_size or core_count())


def _propose(job: Job, clues: Clues, *, stateful: bool) -> Iterator[Proposal]:
    # AUTOTUNE stops at one call a core, which is too few for code that waits.
    for value in dict.fromkeys([True, clues.advised("parallel_map") or True]):
        assert isinstance(value, int)
        if job.chain and (places := _untuned(job.chain, value, stateful=stateful)):
            options = f"num_parallel_calls={'tf.data.AUTOTUNE' if value is True else value}"
            if job.data.options().deterministic is False:
                options += ", deterministic=True"
            names = (job.chain.links[at].function_name for at in places)
            code, caveat = "; ".join(f".map({name}, {options})" for name in names), None
            if _lacks_threads(job.chain, value):
                code, caveat = f"{code}.with_options(options)", THREADS.format(more_calls=value)
            yield Proposal(value, code, caveat)


def _apply(job: Job, value: int, *, stateful: bool) -> Job:
    chain = job.chain
    if chain is None or not chain.places("map"):
        raise UnsuitableError("the data is no tf.data pipeline with a map")
    places = _untuned(chain, value, stateful=stateful)
    if not places and not stateful and _untuned(chain, value, stateful=True):
        raise UnsuitableError("its maps draw random numbers or keep state, which threads reorder")
    for at in places:
        link = chain.links[at].changed(num_parallel_calls=_AUTOTUNE if value is True else value)
        chain = chain.spliced(at, at + 1, link)
    if places and _lacks_threads(chain, value):
        options, end = sys.modules["tensorflow"].data.Options(), len(chain.links)
        options.threading.private_threadpool_size = value
        chain = chain.spliced(end, end, Link("with_options", {"options": options}))
    return replace(job, chain=chain)


def _edits(job: Job, value: int, sites: Sites, *, stateful: bool) -> list[Edit]:
    assert job.chain
    edits: list[Edit] = []
    for at in _untuned(job.chain, value, stateful=stateful):
        site = sites.of_data(job.chain.links[at].original, "map")
        if not stateful and any(
            Effect.STATE in effects_of(each) for each in sites.others_from(site)
        ):
            raise UnsuitableError(f"{site} also makes another map, which keeps state")
        calls = site.autotune if value is True else str(value)
        edits.append(SetArgument(site, "num_parallel_calls", calls, position=1))
        if job.data.options().deterministic is False:
            edits.append(SetArgument(site, "deterministic", "True", position=2))
    if _lacks_threads(job.chain, value):
        tf = sites.fit.tensorflow
        before = (
            *(() if tf else ("import tensorflow",)),
            f"input_options = {tf or 'tensorflow'}.data.Options()",
            f"input_options.threading.private_threadpool_size = {value}",
        )
        edits.append(AppendToData(sites.fit, ".with_options(input_options)", before))
    return edits


def _accepts(value: Value) -> bool:
    return value is True or is_count(1024)(value)


def _candidate(name: str, *, stateful: bool) -> Candidate:
    def doubt(job: Job, value: int) -> str | None:
        if stateful:
            return "the map draws random numbers or keeps state, and threads take turns at that"
        return doubts.of_reading_ahead(job)

    propose, apply = partial(_propose, stateful=stateful), partial(_apply, stateful=stateful)
    edits = partial(_edits, stateful=stateful)
    return Candidate(name, Acts.ON_DATA, _accepts, propose, apply, edits, doubt=doubt)


CANDIDATE = _candidate("parallel_map", stateful=False)
OF_STATEFUL_MAPS = _candidate("parallel_random_map", stateful=True)
