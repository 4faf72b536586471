"""One open window: the running profiler, and the markers that go into it."""

import threading
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any

from profcb.recording.account.events import TimedStep
from profcb.recording.engine.loop import Config, Loop
from profcb.recording.engine.planners import Trigger, Window
from profcb.recording.engine.window_samples import WindowSamples
from profcb.recording.frameworks.interface import Profiler, Workload
from profcb.recording.process import clock
from profcb.recording.process.frames import is_running
from profcb.recording.process.usage import allocated_bytes, resident_bytes
from profcb.store import files, publishing
from profcb.store.vocabulary import Marker

# The profiler keeps about 100 bytes for each event, and collecting one takes some 3 microseconds.
_MOST_EVENT_BYTES, _LEAST_SLOWDOWN_SECONDS = 8 * 2**20, 0.01


class OpenWindow:
    def __init__(self, window: Window, config: Config, loop: Loop, profiler: Profiler) -> None:
        self.window, self.profiler, self.folder = window, profiler, ""
        self.adopt(loop.workload)
        self.steps: list[TimedStep] = []
        self._config, self._phase, self._unscoped = config, loop.workload.phase, loop.unscoped
        self._loop_frame, self.loop_thread = loop.find_frame(), threading.get_ident()
        self._opened_at, self._opened_mb = clock.now(), resident_bytes() / 2**20
        self._allocated = allocated_bytes() if window.may_shrink else 0
        self._samples: WindowSamples | None = None
        self._block: Any = None
        self._marker: Any = None
        self._open_step: int | None = None
        self._interlude: str | None = None

    def adopt(self, workload: Workload) -> None:
        """Call on the loop's thread, to which a strategy's scope belongs."""
        self.workload = replace(workload, strategy=workload.framework.devices.strategy_of(workload))

    def start(self) -> None:
        self.folder = publishing.raw_folder()
        try:
            self.profiler.start(self.folder, self._config.levels)
        except BaseException:
            files.remove(self.folder)
            raise

    def sample(self, check: Callable[[], None]) -> None:
        self._samples = WindowSamples(self.profiler, check, self.loop_thread)
        self._samples.start()

    def open_block(self) -> None:
        if self.window.trigger is Trigger.BLOCK:
            self._block = self.profiler.marker("profiled block", profcb=Marker.BLOCK)

    def open_step(self, number: int) -> None:
        # Its stats come at its end: only then is it known to be a step, and of how many batches.
        self._close_marker()
        self._marker, self._open_step = self.profiler.marker(self._phase), number
        self.profiler.note_memory()

    def close_step(self, step: TimedStep, place: dict[str, int], *, ended_earlier: bool) -> None:
        if self._open_step != step.number:
            return
        self.steps.append(step)
        self._open_step = None
        length = {"length_ns": int(step.total_seconds * 1e9)} if ended_earlier else {}
        self._close_marker(
            profcb=Marker.STEP,
            step_num=step.number,
            _r=1,
            batches=step.batches,
            phase=self._phase,
            **place,
            **length,
        )

    def shrink_if_costly(self, step: TimedStep, usual: float | None) -> None:
        """Events cannot be counted while recording, but they slow a step and fill memory."""
        steps = [*self.steps, step]
        if not self.window.may_shrink or usual is None or len(steps) < 2:
            return
        if any(each.traced for each in steps) or step.following > self.window.last:
            return
        slowdown = median(each.total_seconds - usual * each.batches for each in steps)
        if (
            slowdown > _LEAST_SLOWDOWN_SECONDS
            and allocated_bytes() - self._allocated > _MOST_EVENT_BYTES
        ):
            self.window.last, self.window.has_shrunk = step.following - 1, True

    def correct(self, settled: list[TimedStep]) -> None:
        """Put true times in place of those that the host saw."""
        if count := min(len(settled), len(self.steps)):
            self.steps[-count:] = settled[-count:]

    def drop_step(self) -> None:
        if self._open_step is not None:
            self._open_step = None
            self._close_marker(profcb=Marker.VOID)

    def open_interlude(self, phase: str) -> None:
        if phase != self._interlude:
            self._close_marker()
            self._marker, self._interlude = (
                self.profiler.marker(phase, profcb=Marker.BETWEEN),
                phase,
            )

    def _close_marker(self, **stats: object) -> None:
        marker, self._marker, self._interlude = self._marker, None, None
        if marker is not None:
            marker.set_metadata(**stats)
            marker.__exit__(None, None, None)

    @property
    def in_step(self) -> bool:
        return self._open_step is not None

    @property
    def complete(self) -> bool:
        return bool(self.steps) and self.steps[-1].following > self.window.last

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(n for step in self.steps for n in range(step.number, step.following))

    def close_markers(self) -> None:
        cut = {} if self._open_step is None else {"profcb": Marker.CUT, "cut_step": self._open_step}
        self._close_marker(**cut)
        block, self._block = self._block, None
        if block is not None:
            block.__exit__(None, None, None)

    def stop(self, *, save: bool) -> None:
        """Always stops the profiler. An unsaved recording leaves nothing behind."""
        samples, self._samples, self._loop_frame = self._samples, None, None
        try:
            if samples:
                samples.stop()
            self.profiler.stop(save=save)
        except BaseException:
            save = False
            raise
        finally:
            if not save:
                files.remove(self.folder)

    def limit_passed(self) -> str | None:
        config = self._config
        if clock.now() - self._opened_at > config.max_window_seconds:
            return f"max_window_seconds={config.max_window_seconds:g}"
        if resident_bytes() / 2**20 - self._opened_mb > config.max_window_mb:
            return f"max_window_mb={config.max_window_mb:g}"
        return None

    def is_abandoned(self, *, idle: bool) -> bool:
        if (loop := self._loop_frame) is None:
            return idle and self._unscoped
        return not is_running(loop, self.loop_thread)
