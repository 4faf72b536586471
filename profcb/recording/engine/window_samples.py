"""Writing stack samples into an open window's trace."""

import random
from collections.abc import Callable
from types import FrameType

from profcb.errors import one_line
from profcb.recording.engine.blame import Blamer, Site
from profcb.recording.engine.sampler import Stacks, sampler
from profcb.recording.frameworks.interface import Profiler
from profcb.recording.process import clock
from profcb.recording.process.frames import frames_from
from profcb.recording.process.messages import warn
from profcb.recording.process.threads import GilHolder, ThreadLoad
from profcb.store.vocabulary import Marker, escape

# A short window needs every sample that it can get; a longer one should be slowed less.
_EARLY_SECONDS, _EARLY_INTERVAL, _LATER_INTERVAL = 0.05, 0.005, 0.012
_CHECK_SECONDS = 0.1


class WindowSamples:
    """`check` runs now and then, on the sampler's thread."""

    def __init__(self, profiler: Profiler, check: Callable[[], None], loop_thread: int) -> None:
        self._profiler, self._check, self._loop_thread = profiler, check, loop_thread
        self._loop_load, self._pipeline_load = ThreadLoad(), ThreadLoad()
        self._gil_holder = GilHolder()
        self._began_at = self._sampled_at = self._checked_at = clock.now()
        self._has_failed = False
        self._random = random.Random()  # of its own, so that the job draws what it would have

    def start(self) -> None:
        sampler.add(self, _EARLY_INTERVAL, self._loop_thread)

    def stop(self) -> None:
        sampler.remove(self)

    def glance(self) -> tuple[()]:
        return ()

    def pass_over(self, seconds: float) -> None:
        self._sampled_at = clock.now()

    def observe(self, stacks: Stacks) -> float:
        now = clock.now()
        try:
            seconds, self._sampled_at = now - self._sampled_at, now
            if not self._has_failed:
                self._sample(stacks.blamer, stacks.frames, seconds)
        except Exception as error:
            warn(f"Python stacks are not sampled: {one_line(error)}")
            self._has_failed = True
        if now - self._checked_at >= _CHECK_SECONDS:
            self._checked_at = now
            self._check()
        interval = _EARLY_INTERVAL if now - self._began_at < _EARLY_SECONDS else _LATER_INTERVAL
        # A fixed interval falls into step with the loop, and sees the same part of it each time.
        return interval * self._random.uniform(0.5, 1.5)

    def _sample(self, blamer: Blamer, stacks: dict[int, FrameType], seconds: float) -> None:
        weight_ns, loop = int(seconds * 1e9), self._loop_thread
        blamed = {t: blamer.blame(frame, of_loop=t == loop) for t, frame in stacks.items()}
        sites = {thread: site for thread, site in blamed.items() if site}
        calls = {thread: _library_call(stacks[thread], site) for thread, site in sites.items()}
        loads = self._pipeline_load.measure(sites.keys() - {loop}, weight_ns)
        if loop in sites and not sites[loop].in_tensorflow:
            loads |= self._loop_load.measure([loop], weight_ns)
        else:
            self._loop_load.pass_over()
        for thread, site in sites.items():
            role = "loop" if thread == loop else "other"
            stats = {"thread": role, "library_call": escape(calls[thread]), **loads.get(thread, {})}
            self._write(Marker.SAMPLE, site, weight_ns, **stats)
        if holder := self._gil_holder.among(stacks.keys() - sites.keys() - {loop}, weight_ns):
            stack, busy_ns = stacks[holder[0]], holder[1]
            if any(map(blamer.is_the_users, frames_from(stack))):
                own = blamer.blame(stack, of_loop=True)
                if own and not own.in_tensorflow:
                    self._write(Marker.BACKGROUND, own, busy_ns)

    def _write(self, kind: str, site: Site, weight_ns: int, **stats: object) -> None:
        self._profiler.marker(
            "Python sample",
            profcb=kind,
            function=escape(site.function),
            file=escape(site.file),
            line=site.line,
            called_by=escape(site.called_by),
            in_tensorflow=int(site.in_tensorflow),
            called_back=int(site.called_back),
            weight_ns=weight_ns,
            **stats,
        ).__exit__(None, None, None)


def _library_call(innermost: FrameType, site: Site) -> str:
    """What the blamed function is calling, as `h5py.Dataset.__getitem__`, if that is Python."""
    called = None
    for frame in frames_from(innermost):
        if frame.f_code.co_filename == site.file or "__autograph_" in frame.f_code.co_filename:
            break
        called = frame
    else:
        return ""
    if called is None or site.in_tensorflow:
        return ""
    package = str(called.f_globals.get("__name__")).partition(".")[0]
    return f"{package}.{getattr(called.f_code, 'co_qualname', called.f_code.co_name)}"
