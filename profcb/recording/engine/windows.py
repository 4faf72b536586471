"""Opening and closing the windows of one loop, one at a time."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Protocol

from profcb.errors import one_line
from profcb.recording.engine import lifecycle
from profcb.recording.engine.agenda import Agenda, Requests
from profcb.recording.engine.captures import Captures, Recorded
from profcb.recording.engine.event_log import EventLog
from profcb.recording.engine.loop import Config, Loop
from profcb.recording.engine.open_window import OpenWindow
from profcb.recording.engine.planners import Fate, Trigger, Window
from profcb.recording.engine.run import Admission
from profcb.recording.engine.schedules import OnRequest, StepRange, WhenSlow, WholeBlock
from profcb.recording.engine.timer import StepTimer
from profcb.recording.frameworks.interface import Levels, Profiler, ProfilerBusyError, Workload
from profcb.recording.frameworks.untraced import NO_TRACE
from profcb.recording.process.background import Background
from profcb.recording.process.messages import FAILED, Silence, Warnings
from profcb.store import files
from profcb.store.manifest import Manifest
from profcb.store.vocabulary import RunPart, number_ranges
from profcb.version import VERSION

_of_process = Warnings()


class Steps(Protocol):
    """What windows need of the engine."""

    config: Config
    warnings: Warnings
    captures: Captures
    requests: Requests
    timer: StepTimer
    log: EventLog
    needs_warm_up: bool

    def end_step(self) -> None: ...
    def wait_for_device(self) -> None: ...


class Windows:
    """No method raises for a failure of profiling."""

    def __init__(self, steps: Steps, loop: Loop, admission: Admission) -> None:
        self._steps, self.loop, self.admission = steps, loop, admission
        self._config, self._captures, self._timer = steps.config, steps.captures, steps.timer
        self._profiler = loop.workload.framework.profiler
        schedule = steps.config.schedule if self._profiler else None
        self.agenda = Agenda(schedule, steps.requests, admission.wants_window, steps.warnings)
        self.open: OpenWindow | None = None
        self.need_every_step = True
        self._held: list[Recorded] = []  # kept unless a later window is
        self._lock = threading.RLock()
        self._switching = Background()  # a signal handler inside `start` or `stop` would wedge them

    def begin(self) -> None:
        schedule = self._config.schedule
        with self._pause():
            lifecycle.save_abandoned()
            if self._profiler is None:
                _of_process.once(NO_TRACE, NO_TRACE)
            elif not isinstance(schedule, (WhenSlow, OnRequest)) and self.admission.wants_window():
                # Not just before the window: a pause lets prefetch buffers fill.
                self._warm_up(self._profiler)
            if isinstance(schedule, WholeBlock):
                self._open(Window(-1, 2**62, Trigger.BLOCK), self.loop, -1)

    def begin_step(self, number: int, batches: int) -> None:
        if opened := self.open:
            if opened.window.meets(number, batches):
                with self.guard():
                    opened.open_step(number)
                return
        elif not (self._steps.requests or self.agenda.is_near(number + batches)) and (
            not self.need_every_step or self._captures.busy
        ):
            return
        with self._pause():
            if self.open and not self.open.window.meets(number, batches):
                self._close()
            if self.open is None:
                self._captures.announce(mid_bar=self.loop.draws_bar and not self._timer.opens_epoch)
                if window := self.agenda.due(self.loop, number, batches):
                    self.agenda.windows_reached += 1
                    self._open(window, self.loop, number)
            if self.open:
                self.open.open_step(number)
            self._timer.disturbed = self.open is not None or self._captures.busy
            unsaved = self._timer.disturbed or self._held or self._captures.pending
            self.need_every_step = bool(unsaved or self.agenda.requested)
            if not unsaved:
                lifecycle.release(self)

    def between(self, phase: str) -> None:
        with self.guard():
            if self.open and self.open.complete:
                self.close()
            elif self.open:
                self.open.open_interlude(phase)

    def pause(self) -> None:
        self.agenda.paused = True
        if opened := self.open:
            self.close()
            opened.window.is_taken = False  # the rest of it is still wanted

    def open_for_validation(self, loop: Loop, batches: int) -> OpenWindow | None:
        with self._pause():
            self._open(window := Window(1, batches, Trigger.VALIDATION), loop, 1)
            self.need_every_step = True
        return self.open if self.open and self.open.window is window else None

    def close(self) -> None:
        with self._pause():
            self._close()

    def end(self, *, failed: bool) -> None:
        with self._pause():
            self._close(None if failed else self._shortfall())
            self._save_held()
        if not failed and not self.loop.continues and not self.admission.continues:
            self.agenda.warn_if_missed(self.loop, self._timer.finished)

    def save_now(self) -> None:
        with self.guard():
            self._close()
            self._save_held()
            if self.admission.run:
                self.admission.run.write_now()

    def save_if_abandoned(self) -> None:
        with self.guard(wait=False) as free:  # waiting could deadlock two engines
            if free and self.open and self.open.is_abandoned(idle=self._timer.idle):
                if self._timer.idle:
                    self._steps.end_step()
                self.save_now()
            if free and self.open is None and not self._held:
                self._captures.wait()
                lifecycle.release(self)  # a crashed run would keep its model and SIGTERM for good

    def make_way(self) -> None:
        """Someone else is about to start or stop the framework's profiler."""
        with self.guard():
            if opened := self.open:
                note = f"Another profiler took over inside {opened.window}."
                self._warnings_for(opened.window).once("busy", note)
                queue = opened.workload.framework.queue
                if queue and queue.queues_work() and opened.loop_thread == threading.get_ident():
                    queue.finish_queued_work()  # or its steps would hold only their launching
                self._close(note, displaced=True)

    def hand_over(self, workload: Workload, number: int) -> None:
        """Another engine's window opens. If it serves our loop, it heard of this step first."""
        with self.guard(wait=False) as free:
            opened, timer = self.open, self._timer
            if not free or not opened or opened.loop_thread != threading.get_ident():
                return
            if self._is_guest(opened.window):
                self._close(displaced=True)
                return
            following = timer.number + timer.batches
            same_model = workload.model is not None and workload.model is opened.workload.model
            if (timer.idle or same_model or following == number) and following > opened.window.last:
                self._steps.end_step()
                self._close()
                self._captures.wait()

    @contextlib.contextmanager
    def guard(self, *, wait: bool = True) -> Iterator[bool]:
        held = self._lock.acquire(blocking=wait)
        try:
            yield held
        except Exception as error:
            self._steps.warnings.once(FAILED[0], f"{FAILED[1]}: {one_line(error)}")
            with contextlib.suppress(Exception):
                self._close()
        finally:
            if held:
                self._lock.release()

    @contextlib.contextmanager
    def _pause(self) -> Iterator[None]:
        with self.guard(), self._steps.log.within(RunPart.PROFILING):
            yield

    def _is_guest(self, window: Window) -> bool:
        return self.admission.guest or window.trigger is Trigger.VALIDATION

    def _warnings_for(self, window: Window) -> Warnings:
        """Nobody asked for a trace of validation, so its loss is no news."""
        return Silence() if window.trigger is Trigger.VALIDATION else self._steps.warnings

    def _warm_up(self, profiler: Profiler) -> None:
        """Load the tracers, CUPTI among them, so that no window pays for it."""

        def start_and_stop() -> None:
            profiler.start("", Levels(device_tracer_level=self._config.levels.device_tracer_level))
            profiler.stop(save=False)

        self._captures.prepare()
        if self._steps.needs_warm_up:
            self._steps.needs_warm_up = False
            with contextlib.suppress(ProfilerBusyError):
                self._switching.uninterrupted(start_and_stop)

    def _open(self, window: Window, loop: Loop, number: int) -> None:
        if (profiler := self._profiler) is None:
            return
        warnings = self._warnings_for(window)
        first_step = not self._timer.finished and window.trigger is not Trigger.BLOCK
        if reason := profiler.reason_not_to_record(loop.workload, first_step=first_step):
            warnings.once(reason, reason)
            return
        lifecycle.save_abandoned()
        window.is_taken = True
        if self._is_guest(window) and lifecycle.anyone_recording():
            self.agenda.refused(window, number)
            return
        lifecycle.hand_over(loop.workload, number)
        self._steps.wait_for_device()
        self._captures.wait()  # saving the last capture would distort this one
        if self.admission.run:
            self.admission.run.wait_for_writing()
        lifecycle.protect(self)
        profiler.before_others_profile(lifecycle.make_way)
        self._warm_up(profiler)
        opened = OpenWindow(window, self._config, loop, profiler)

        def start() -> None:
            opened.start()
            self.open = opened
            opened.sample(self._check)

        try:
            self._switching.uninterrupted(start)
            opened.open_block()
        except ProfilerBusyError:
            left = f"It is left alone, and {window} is not captured."
            warnings.once("busy", f"another profiler is running. {left}")
            self.agenda.refused(window, number)

    def _close(self, note: str | None = None, *, displaced: bool = False) -> None:
        self._switching.wait()
        if opened := self.open:
            try:
                opened.close_markers()  # here, or they would show on another thread's line
            finally:
                self._switching.uninterrupted(lambda: self._stop(note, displaced))

    def _stop(self, note: str | None, displaced: bool) -> None:
        opened, self.open = self.open, None
        if opened is None:  # a signal handler got here first
            return
        window, steps, planner = opened.window, opened.steps, self.agenda.planner
        fate = self.agenda.judge(window, steps, cut=opened.in_step, displaced=displaced)
        try:
            opened.stop(save=fate is not Fate.DISCARD)
        except Exception as error:
            self._captures.warn_unsaved(error)
            return
        final = fate is Fate.KEEP and window.trigger is Trigger.PLANNED
        while final and steps and self._held:
            files.remove(self._held.pop().folder)
        if fate is Fate.DISCARD:
            return
        baseline = planner.baseline_seconds if final else None
        usual = baseline or self._timer.usual
        notes = note, self._widening(opened), opened.profiler.reason_to_record_alone()
        cluster, run = self.loop.cluster, self.admission.run
        recorded = Recorded(
            opened.folder,
            Manifest(
                profcb=VERSION,
                created=time.time(),
                worker=cluster.worker,
                cluster=cluster.members,
                run=run.file_name if run else None,
                phase=opened.workload.phase,
                steps=opened.numbers,
                unprofiled_step_ms=usual and 1000 * usual,
                slow_baseline_ms=baseline and 1000 * baseline,
                notes=tuple(filter(None, notes)),
            ),
            opened.workload,
            self.loop.site,
            run,
            sound=window.has_shrunk or (len(steps) > 2 and not any(step.traced for step in steps)),
            replaces=final and planner.replaces,
            of_validation=window.trigger is Trigger.VALIDATION,
        )
        if fate is Fate.HOLD:
            self._held.append(recorded)
        else:
            self._captures.save(recorded)

    def _save_held(self) -> None:
        while self._held:
            self._captures.save(self._held.pop(0))
        self._captures.wait()

    def _widening(self, opened: OpenWindow) -> str | None:
        window, numbers = opened.window, opened.numbers
        if not numbers or window.first <= numbers[0] <= numbers[-1] <= window.last:
            return None
        note = (
            f"{str(window).capitalize()} was widened to steps {number_ranges(numbers)}, since "
            "steps_per_execution runs several batches as one."
        )
        self._steps.warnings.once("widened", note)
        return note

    def _shortfall(self) -> str | None:
        opened, schedule = self.open, self._config.schedule
        if not opened or not opened.steps or opened.complete:
            return None
        named = isinstance(schedule, StepRange) and opened.window.trigger is Trigger.PLANNED
        text = f"The run ended at step {opened.numbers[-1]}, inside {schedule}."
        return text if named else None

    def _check(self) -> None:
        """Runs on the sampler's thread, for which the training thread may be waiting."""
        with self.guard(wait=False) as free:
            opened = self.open if free else None
            if opened and (limit := opened.limit_passed()):
                note = f"The window was closed and saved at its limit of {limit}."
                self._warnings_for(opened.window).once("limit", note)
                self._close(note)
            elif opened and opened.is_abandoned(idle=False):
                self._close()
