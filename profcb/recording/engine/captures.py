"""What becomes of a closed window: it is analysed and stored off the step's path, and announced."""

import functools
import os
import sys
import weakref
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from profcb.errors import TraceError, one_line
from profcb.reading.api import Report, analyze
from profcb.reading.render.terminal import visible
from profcb.recording.account.events import CallSite, Captured
from profcb.recording.engine import finishing
from profcb.recording.engine.finishing import Finished
from profcb.recording.engine.loop import Config
from profcb.recording.engine.run import Run, remake_if_removed
from profcb.recording.engine.schedules import Auto, StepRange, WholeBlock
from profcb.recording.frameworks.interface import Workload
from profcb.recording.process import helper
from profcb.recording.process.background import Background
from profcb.recording.process.messages import Warnings, tell
from profcb.store import files, publishing
from profcb.store.formats import encode
from profcb.store.manifest import Manifest
from profcb.store.scalars import EventFile
from profcb.store.vocabulary import number_ranges


class Capture:
    """One saved trace. profcb makes these; see `.captures` and `profcb.profile`."""

    def __init__(self, _folder: str | None = None, _steps: tuple[int, ...] = ()) -> None:
        self._folder, self._steps = _folder, _steps

    @property
    def path(self) -> Path | str:
        """Its run folder: a Path, or a string if `log_dir` has a scheme."""
        if self._folder is None:
            raise TraceError(
                "nothing is saved: the profiled block is still running, or a warning said why not"
            )
        return self._folder if files.is_remote(self._folder) else Path(self._folder)

    @property
    def steps(self) -> list[int]:
        """The numbers of the batches that it really holds."""
        return list(self._steps)

    def report(self) -> Report:
        return analyze(self.path)

    def __repr__(self) -> str:
        return f"Capture(path={self._folder!r}, steps={self.steps})"


class Recorded(NamedTuple):
    """A closed window. `folder` holds what the profiler wrote, and is removed once it is saved."""

    folder: str
    manifest: Manifest
    workload: Workload
    site: CallSite
    run: Run | None
    sound: bool  # it holds several steps, none of which traced
    replaces: bool  # it is more like the run than the windows before it
    of_validation: bool


class Captures:
    def __init__(self, config: Config, warnings: Warnings) -> None:
        self._config, self._warnings = config, warnings
        self._has_one_window = isinstance(config.schedule, (StepRange, Auto, WholeBlock))
        self._saving, self._writing = Background(), Background()
        self._event_file = EventFile(config.log_dir)
        self._unannounced: deque[tuple[Capture, bool, bool, Run | None]] = deque()
        self.saved: list[Capture] = []
        # That of the latest one, if drawing its batches ahead is harmless.
        self.slow_dataset: Callable[[], object] = lambda: None
        self.of_loop: list[Capture] = []  # those that stand for the loop together

    @property
    def busy(self) -> bool:
        return self._saving.busy

    @property
    def pending(self) -> bool:
        return self.busy or bool(self._unannounced)

    def prepare(self) -> None:
        helper.prepare(finishing.__name__)

    def wait(self) -> None:
        self._saving.wait()
        self._writing.wait()

    def save(self, recorded: Recorded) -> None:
        self._saving.submit(lambda: self._save(recorded))

    def warn_unsaved(self, error: Exception) -> None:
        message = f"a capture could not be saved, and training goes on: {one_line(error)}"
        self._warnings.once("write", message)

    def announce(self, *, mid_bar: bool = False) -> None:
        """On the training thread."""
        while self._unannounced:
            capture, is_chief, replaces, run = self._unannounced.popleft()
            joins = self._has_one_window and not replaces
            self.of_loop = [*self.of_loop, capture] if joins else [capture]
            if self._config.verbose and is_chief and not self._has_one_window:
                place = files.for_display(str(capture.path))
                say(f"saved steps {number_ranges(capture.steps)} in {place}", new_line=mid_bar)
            try:
                if self._config.on_capture:
                    if run:
                        run.write_if_stale()
                    self._config.on_capture(capture)
            except Exception as error:
                what = f"{type(error).__name__}: {one_line(error)}"
                self._warnings.once("on_capture", f"on_capture raised {what}. The capture is kept.")

    def write_scalars(self, step: int, scalars: dict[str, Any], summary: str | None = None) -> None:
        def write() -> None:
            log_dir = self._config.log_dir
            with self._warnings.instead_of_raising("write", f"cannot write to {log_dir}"):
                remake_if_removed(log_dir, self._warnings)
                self._event_file.write(step, scalars, summary)

        self._writing.submit(write)

    def _save(self, recorded: Recorded) -> None:
        try:
            done = self._finish(recorded)
            if not recorded.of_validation:
                self._publish(recorded, done)
            elif recorded.run and done.as_validation:
                recorded.run.log.emit(done.as_validation)
        except Exception as error:
            if not recorded.of_validation:
                self.warn_unsaved(error)
        finally:
            files.remove(recorded.folder)

    def _finish(self, recorded: Recorded) -> Finished:
        framework, manifest = recorded.workload.framework, recorded.manifest
        file = recorded.site.file if recorded.run and not recorded.of_validation else None
        arguments = framework.name, recorded.folder, manifest, self._config.levels, file
        try:
            return helper.run(
                finishing.finish, lambda ask, *args: ask(recorded.workload, *args), *arguments
            )
        except (OSError, EOFError):  # as when the system has killed it for its memory
            assert framework.profiler
            why = finishing.unanalysed(RuntimeError("the process that analyses it has ended"))
            path = framework.profiler.saved_trace(recorded.folder)
            return Finished(encode(manifest), path, {"analysis": why})

    def _publish(self, recorded: Recorded, done: Finished) -> None:
        manifest = recorded.manifest
        for cause, message in done.warnings.items():
            self._warnings.once(cause, message)
        remake_if_removed(self._config.log_dir, self._warnings)
        with open(done.trace, "rb") as file:
            blocks = iter(functools.partial(file.read, 1 << 24), b"")
            folder = publishing.publish(self._config.log_dir, manifest, done.manifest, blocks)
        if run := recorded.run:
            name = os.path.basename(folder)
            run.note_capture(Captured(recorded.site, name, recorded.sound, done.shares))
        if done.input_is_at_stake and self._has_one_window:
            self.slow_dataset = weakref.ref(recorded.workload.dataset)
        else:
            self.slow_dataset = lambda: None
        self.saved.append(capture := Capture(folder, manifest.steps))
        if self._config.keep:
            self._prune(self._config.keep)
        is_chief = recorded.workload.framework.devices.cluster().is_chief
        self._unannounced.append((capture, is_chief, recorded.replaces, recorded.run))
        if done.summary and is_chief:
            parts = {f"profcb/breakdown_ms/{part}": ms for part, ms in done.breakdown_ms.items()}
            self.write_scalars(next(iter(manifest.steps), 0), parts, done.summary)

    def _prune(self, keep: int) -> None:
        with self._warnings.instead_of_raising("write", "old captures could not be removed"):
            for problem in publishing.prune(self._config.log_dir, keep):
                self._warnings.once(str(problem), f"{problem}, so keep= leaves that capture alone.")
            self.saved = [capture for capture in self.saved if files.exists(str(capture.path))]


def say(line: str, *, new_line: bool) -> None:
    tell(("\n" if new_line else "") + f"profcb: {visible(line)}\n", sys.stdout)
