"""When the training thread queued for the GIL, and behind whom."""

import numpy as np

from profcb.reading.dialects.interface import Kind, Role
from profcb.reading.timeline.intervals import ALWAYS, NEVER, Intervals
from profcb.reading.timeline.timeline import Timeline
from profcb.reading.trace.columns import Stats, integer_stat
from profcb.store.manifest import Source
from profcb.store.vocabulary import Marker, Part

# Handing results to Python takes less, and so does one of our own samples.
_LEAST_WAIT_NS = 500_000
# Python between two calls into the runtime, if it is the framework's own, takes less.
_LEAST_UNSEEN_NS = 1_500_000
# Below this share of the steps, a wait may be the system's doing; and Python of the user's is none.
_NOTICEABLE = 0.1


def gil_waits(timeline: Timeline) -> tuple[str, Intervals]:
    """The part that is to blame, and the waits. There are none unless the holder is known."""
    events = timeline.events
    beside = events.markers(Marker.BACKGROUND)
    if len(events.rows(Kind.WITHOUT_GIL)):
        seen = _after_calls(timeline) & timeline.stepping
    else:  # the runtime leaves no sign of it, so only the holder's samples tell
        ends = timeline.trace.start[[row for row, _ in beside]]
        spans = np.array([_weight([stats]) for _, stats in beside], np.int64)
        seen = Intervals.of(ends - spans, ends) & timeline.stepping
    if not len(timeline.steps) or seen.total() < _NOTICEABLE * timeline.stepping.total():
        return Part.HOST, NEVER
    # A loader's call looks busy while it queues too, so another thread is asked about first.
    if _weight([stats for _, stats in beside]) >= seen.total() / 2:
        part, holding = Part.HOST, ALWAYS
    elif _has_workers(timeline, seen):  # they work outside the pipeline's calls
        part, holding = Part.INPUT, ALWAYS
    else:
        part, holding = Part.INPUT, timeline.py_function_time(Role.INPUT)
        if (seen & holding).total() < seen.total() / 2:
            return Part.HOST, NEVER
    return part, seen | (_between_calls(timeline) & holding)


def _has_workers(timeline: Timeline, waits: Intervals) -> bool:
    pipeline = timeline.manifest.pipeline
    if pipeline is None or pipeline.source == Source.TF_DATA:
        return False
    if (pipeline.workers or 1) > 1:
        return True
    # Keras 2 is given its workers by `fit`, so only their samples show them. The length of the
    # pipeline's calls says nothing, since with workers those only wait.
    markers = timeline.events.markers(Marker.SAMPLE)
    samples = [(row, stats) for row, stats in markers if stats.get("thread") == "other"]
    weights = np.array([_weight([stats]) for _, stats in samples], np.int64)
    calls = timeline.py_function_time(Role.INPUT) | timeline.py_function_time(Role.COMPUTE)
    outside = weights[~calls.holds(timeline.trace.start[[row for row, _ in samples]])]
    is_noticeable = outside.sum() >= _NOTICEABLE * timeline.stepping.total()
    return bool(is_noticeable and weights.sum() >= waits.total() / 2)


def _after_calls(timeline: Timeline) -> Intervals:
    """The runtime has done what Python asked, and yet the call does not return."""
    trace, events = timeline.trace, timeline.events
    done = events.of_training(events.rows(Kind.DISPATCH))
    calls = trace.enclosing(done, events.rows(Kind.WITHOUT_GIL))
    done, calls = done[calls >= 0], calls[calls >= 0]
    calls, index = np.unique(calls, return_inverse=True)
    ready = trace.start[calls]
    np.maximum.at(ready, index, trace.end[done])
    long = trace.end[calls] - ready >= _LEAST_WAIT_NS
    return Intervals.of(ready[long], trace.end[calls[long]])


def _between_calls(timeline: Timeline) -> Intervals:
    """Reading a tensor lets go of the GIL too, but leaves no event.

    So a long pause counts, if samples show that the loop has no slow Python of its own.
    """
    events = timeline.events
    samples = [stats for _, stats in events.markers(Marker.SAMPLE, Marker.BACKGROUND)]
    own = [s for s in samples if s.get("thread") == "loop" and not s.get("in_tensorflow")]
    if not samples or _weight(own) >= _NOTICEABLE * timeline.stepping.total():
        return NEVER
    calls = events.of_training(events.rows(Kind.WITHOUT_GIL))
    pauses = timeline.stepping - events.time_of(calls) if len(calls) else NEVER
    long = pauses.end - pauses.start >= _LEAST_UNSEEN_NS
    return Intervals(pauses.start[long], pauses.end[long])


def _weight(samples: list[Stats]) -> int:
    return sum(integer_stat(stats, "weight_ns", 0) for stats in samples)
