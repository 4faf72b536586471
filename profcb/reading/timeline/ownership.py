"""Which part owns each instant. docs/reading.md gives the order of priority in short."""

import numpy as np

from profcb.reading.dialects.interface import Kind, Role
from profcb.reading.timeline.gil import gil_waits
from profcb.reading.timeline.intervals import ALWAYS, NEVER, Intervals, in_priority
from profcb.reading.timeline.timeline import Timeline
from profcb.reading.timeline.work import HOST, Work
from profcb.reading.trace.columns import Array
from profcb.store.formats import Breakdown
from profcb.store.vocabulary import PARTS, Part

# Beside an accelerator, a host op shorter than this is bookkeeping rather than computation.
_REAL_HOST_OP_NS = 200_000
_IN_RUNTIME = (
    Kind.DISPATCH,
    Kind.WITHOUT_GIL,
    Kind.EAGER_OP,
    Kind.EAGER_FUNCTION,
    Kind.SESSION_RUN,
    Kind.CALL,
)


class Ownership:
    """All of time divided among the parts, once for each working device."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        events, host = timeline.events, timeline.host
        self.compiling = _compile_time(timeline)
        self._fetching = events.time_of(events.fetches)
        self._reducing = host.time_in(Role.COLLECTIVE) | self._training(Kind.COLLECTIVE_SETUP)
        self._executing = self._executor_time() | events.time_of(events.queued_ops)
        self._in_runtime = self._executing | self._training(*_IN_RUNTIME)
        self._gil_waits = gil_waits(timeline)
        claims = {work.device: self._device_claims(work) for work in timeline.working_devices}
        rest = (Part.OTHER if timeline.runtime_untraced else Part.HOST, ALWAYS)
        self._lanes = {
            device: in_priority([(Part.COMPILE, self.compiling), *own, rest])
            for device, own in (claims or {HOST: self._host_claims()}).items()
        }

    def time_in(self, part: str) -> Intervals:
        """When any device was held by this part."""
        found = NEVER
        for lane in self._lanes.values():
            found |= lane.get(part, NEVER)
        return found

    def waiting_for_gil(self, part: str) -> Intervals:
        """When training queued behind a loader (`input`), or behind another thread (`host`)."""
        blamed, waits = self._gil_waits
        return waits & self.time_in(part) if blamed == part else NEVER

    def of_steps(self) -> list[Breakdown]:
        steps = self._timeline.steps
        own = {name: times for name, times in steps.by_device.items() if name in self._lanes}
        return self._split(own or dict.fromkeys(self._lanes, steps.wall))

    def of_whole_trace(self) -> Breakdown:
        start, end = self._timeline.events.extent
        return self._split(dict.fromkeys(self._lanes, (np.array([start]), np.array([end]))))[0]

    def _split(self, windows: dict[str, tuple[Array, Array]]) -> list[Breakdown]:
        """The mean over the devices, each of which sums to the window."""
        spent = [
            [self._lanes[device].get(part, NEVER).overlap(*window) for part in PARTS]
            for device, window in windows.items()
        ]
        milliseconds = np.mean(spent, axis=0).T / 1e6
        return [dict(zip(PARTS, row, strict=True)) for row in milliseconds.tolist()]

    def _training(self, *kinds: Kind) -> Intervals:
        events = self._timeline.events
        return events.time_of(events.of_training(events.rows(*kinds)))

    def _executor_time(self) -> Intervals:
        """A thread that wakes the caller may lose its core to it, and end its own event late."""
        events, trace = self._timeline.events, self._timeline.trace
        rows = events.of_training(events.rows(Kind.EXECUTOR))
        calls = self._training(Kind.EAGER_KERNEL, Kind.SESSION_RUN)
        return calls.cut_at_ends(trace.start[rows], trace.end[rows])

    def _host_claims(self) -> list[tuple[str, Intervals]]:
        timeline, host = self._timeline, self._timeline.host
        if timeline.gpu_hidden:  # the host's ops launch work whose length nobody recorded
            return [(Part.INPUT, self._fetching), (Part.OTHER, self._in_runtime)]
        waiting = self._fetching | self._reducing
        computing = host.role == Role.COMPUTE
        # Only ops that hide a wait need their own claim; the rest merge into few intervals below.
        hiding = computing & waiting.meets(host.start, host.end)
        outside = (~self._executing).meets(host.start, host.end)
        running = (
            host.time_of((computing | (host.role == Role.WRAPPER)) & outside) | self._executing
        )
        return [
            (
                Part.COMPUTE,
                host.time_of(hiding) | timeline.events.time_of(timeline.events.queued_ops),
            ),
            (Part.COLLECTIVE, self._reducing),
            (Part.COMPUTE, self._training(Kind.PROGRAM_RUN)),
            (Part.INPUT, self._fetching),
            (Part.COMPUTE, running),
            self._gil_waits,
            (Part.OTHER if timeline.runtime_untraced else Part.LAUNCH, self._in_runtime),
        ]

    def _device_claims(self, work: Work) -> list[tuple[str, Intervals]]:
        host = self._timeline.host
        launching = {label.op for device in self._timeline.devices for label in device.labels}
        on_cpu = host.per_label([not lb.xla and lb.op not in launching for lb in host.labels]) > 0
        on_cpu &= (host.role == Role.COMPUTE) & (host.self_ns > _REAL_HOST_OP_NS)
        queued = Intervals.of(work.launched[work.is_kernel], work.start[work.is_kernel])
        return [
            (Part.COMPUTE, work.time_in(Role.COMPUTE)),
            (Part.COLLECTIVE, work.time_in(Role.COLLECTIVE)),
            (Part.COMPUTE, work.time_in(Role.LOCAL_COPY)),
            (Part.TRANSFER, work.time_in(Role.TRANSFER)),
            (Part.INPUT, self._fetching),
            (Part.COLLECTIVE, self._reducing),
            (Part.COMPUTE, host.time_of(on_cpu)),
            (Part.LAUNCH, queued),
            self._gil_waits,
            (Part.LAUNCH, self._in_runtime),
        ]


def _compile_time(timeline: Timeline) -> Intervals:
    events, trace = timeline.events, timeline.trace
    building = events.of_training(events.rows(Kind.GRAPH_BUILDING))
    xla = trace.outermost(events.of_training(events.rows(Kind.XLA_COMPILE)))
    # XLA's first passes leave no event, so count from the launch that set them off.
    launches = trace.enclosing(
        xla, trace.outermost(events.rows(Kind.OP, Kind.CALL)) if len(xla) else xla
    )
    compiling = Intervals.of(trace.start[np.where(launches >= 0, launches, xla)], trace.end[xla])

    # Nor does optimising a new graph, so count until the traced call starts to run.
    calls = events.calls
    traced = calls[np.fromiter(map(timeline.dialect.was_traced, trace.stats(calls)), bool)]
    runs = events.rows(Kind.EAGER_KERNEL)
    owner = trace.enclosing(runs, traced)
    last_run = dict(zip(owner.tolist(), trace.start[runs].tolist(), strict=True))
    ready = [last_run.get(call, trace.end[call]) for call in traced.tolist()]
    return events.time_of(building) | compiling | Intervals.of(trace.start[traced], ready)
