"""A run whose record is kept in the log folder. It imports little, since a script comes first."""

import contextlib
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from profcb.recording import frameworks
from profcb.recording.account import events
from profcb.recording.engine import lifecycle
from profcb.recording.engine.event_log import EventLog
from profcb.recording.engine.overruns import POLL_SECONDS, Overruns
from profcb.recording.engine.run_samples import SHORTEST_PERIOD, RunSamples
from profcb.recording.engine.sampler import Stacks, sampler
from profcb.recording.engine.source_code import command_line, with_code
from profcb.recording.process import clock, gpus
from profcb.recording.process.background import Background
from profcb.recording.process.messages import Warnings
from profcb.recording.process.usage import OthersLoad, resident_bytes
from profcb.store import files, run_records
from profcb.store.manifest import OutOfMemory
from profcb.store.run_record import RunRecord

_WRITE_SECONDS, _MEMORY_SECONDS = 15.0, 0.1
_MOST_DELAY_SECONDS = 5.0  # of a write, which holds the GIL and would distort an open window


def remake_if_removed(log_dir: str, warnings: Warnings) -> None:
    if not files.exists(log_dir) and not files.is_remote(log_dir):
        files.make_folder(log_dir)
        warnings.once("write", f"the log folder {log_dir} was removed, and is made again.")


class Run:
    def __init__(
        self,
        name: str,
        log_dir: str,
        keep: int | None,
        warnings: Warnings,
        make_folder: Callable[[], None] = lambda: None,
    ) -> None:
        self.log, self.warnings = EventLog(warnings), warnings
        self.file_name, self._created = run_records.new_name(), time.time()
        self.path = run_records.path_of(log_dir, self.file_name)
        self.latest: RunRecord | None = None  # as it stood when it was last closed
        self._name, self._log_dir, self._keep, self._make_folder = name, log_dir, keep, make_folder
        self._overruns: Overruns | None = None
        self._samples: RunSamples | None = None
        self._look_at = -math.inf
        self.amend: Callable[[RunRecord], RunRecord] = lambda record: record
        self._lacks_capture = False
        self._load: OthersLoad | None = None
        self._meter: gpus.Meter | None = None
        self._writing, self._writer = threading.RLock(), Background()
        self._write_at, self._memory_at, self._gpus_at = math.inf, -math.inf, -math.inf

    @property
    def is_open(self) -> bool:
        return self._overruns is not None

    def open(self, first_write: float = 1.0) -> None:
        self._write_at = min(self._write_at, clock.now() + first_write)
        if self._overruns is None:
            self._overruns = Overruns(self.log)
            self._samples = self._samples or RunSamples(self.log)
            self._samples.resume()
            self._sample_memory()
            sampler.add(self, SHORTEST_PERIOD, threading.get_ident())

    def close(self, *, finished: bool, write: bool = True) -> None:
        """It may be opened again; the time between is then `outside`."""
        sampler.remove(self)
        with self._writing:
            if self._meter:
                self._meter.stop()
                self._meter = None
            if self._overruns:
                self._overruns, self._write_at = None, math.inf
                for number in list(self.log.loops):
                    self.log.end_loop(number)
                self.latest = self._record(finished=finished)
                if write:
                    self._write(self.latest)

    def glance(self) -> Sequence[Callable[[], Any]]:
        return self._samples.glance() if self._samples else ()

    def pass_over(self, seconds: float) -> None:
        if self._samples:
            self._samples.pass_over()
        self.warnings.once(
            "collection",
            f"no stack was sampled for {seconds:.1f} s, while Python collected garbage on the "
            "sampler's thread. The lines are estimated from the rest of the run.",
        )

    def observe(self, stacks: Stacks) -> float:
        seconds, samples = POLL_SECONDS, self._samples
        with self.warnings.instead_of_raising("sampler", "lines may go unnamed"):
            seconds = samples.look(stacks) if samples else seconds
        if clock.now() >= self._look_at:
            with self.warnings.instead_of_raising("sampler", "stalls may go unnamed"):
                self._look_after_run(stacks, samples.latest if samples else None)
        return seconds

    def _look_after_run(self, stacks: Stacks, doing: events.Doing | None) -> None:
        seconds: float | None = None
        if (overruns := self._overruns) and (seconds := overruns.look(stacks, doing)) is None:
            self.close(finished=False)  # Keras reports no crash
        self._look_at = clock.now() + (seconds or POLL_SECONDS) - SHORTEST_PERIOD
        self._sample_memory()
        self._look_for_gpus()
        delay = _MOST_DELAY_SECONDS if lifecycle.anyone_recording() else 0.0
        if (now := clock.now()) >= self._write_at + delay and not self._writer.busy:
            # Often at first, so that a short job that is killed leaves a record too.
            self._write_at = now + min(max(now - self.log.began_at, 1), _WRITE_SECONDS)
            self._writer.submit(self.write_now, delay=0)

    def note_capture(self, event: events.Captured) -> None:
        """The record is not written at once, since the steps after a window have enough to bear."""
        self.log.emit(event)
        self._write_at, self._lacks_capture = min(self._write_at, clock.now() + 1), True

    def write_if_stale(self) -> None:
        """For someone who is about to read the latest capture."""
        if self._lacks_capture:
            self.write_now()

    def wait_for_writing(self) -> None:
        self._writer.wait()

    def write_now(self) -> None:
        with self._writing, self.warnings.instead_of_raising("record", "the record is out of date"):
            if self.is_open:
                self._load, self._lacks_capture = self._load or OthersLoad(), False
                self._write(self._record(finished=False))

    def ran_out_of_memory(self, found: OutOfMemory) -> None:
        with self._writing:
            self.log.emit(events.RanOutOfMemory(found))
            if self.latest and not self.is_open:  # the sampler saw the crash first
                self.latest = replace(self.latest, out_of_memory=found)
                self._write(self.latest)

    def _sample_memory(self) -> None:
        if (now := clock.now()) >= self._memory_at:
            self._memory_at = now + _MEMORY_SECONDS
            self.log.emit(events.MemorySampled(resident_bytes()))

    def _look_for_gpus(self) -> None:
        if self._meter or not self.is_open or clock.now() < self._gpus_at:
            return
        self._gpus_at, log = clock.now() + gpus.PERIOD_SECONDS, weakref.ref(self.log)

        def tell(reading: events.GpuSampled) -> None:  # raising ends the meter of a dropped run
            log().emit(reading)  # type: ignore[union-attr]

        with contextlib.suppress(Exception):  # a framework that is just starting
            if ordinals := frameworks.gpus_in_use():
                self._meter = gpus.Meter(ordinals, tell)

    def _record(self, *, finished: bool) -> RunRecord:
        if self._load:
            self.log.emit(events.LoadSampled(self._load.share()))
        record = self.log.record(self._name, finished=finished)
        run, tree = replace(record.run, command=command_line()), with_code(record.tree)
        return self.amend(replace(record, run=run, created=self._created, tree=tree))

    def _write(self, record: RunRecord) -> None:
        with self.warnings.instead_of_raising("write", f"cannot write to {self._log_dir}"):
            self._make_folder()
            remake_if_removed(self._log_dir, self.warnings)
            run_records.write(self._log_dir, self.file_name, record)
            keep, self._keep = self._keep, None  # only the first write adds a file
            if keep:
                run_records.prune(self._log_dir, keep, record.worker)


class Admission(NamedTuple):
    """The terms on which a loop joins a run."""

    run: Run | None
    continues: bool = False  # so a window that it does not reach is no news
    guest: bool = False  # nobody asked for its windows, so they make way for any other
    wants_window: Callable[[], bool] = lambda: True
