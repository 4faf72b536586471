"""Which capture, and which record of a whole run, a path stands for."""

import contextlib
import os
import shlex
from typing import NamedTuple

from profcb.errors import TraceError
from profcb.store import files, run_records
from profcb.store.discovery import StoredCapture, find_captures, read_manifest, tensorboard_folder
from profcb.store.notes import About, Note
from profcb.store.run_record import RunRecord


class Pair(NamedTuple):
    capture: StoredCapture | None
    record: RunRecord | None = None
    record_path: str = ""
    notes: tuple[str, ...] = ()
    later_record: str | None = None  # of a run in the same folder that has no capture


def pair_at(given: str) -> Pair:
    """A folder stands for its newest capture, or where it has none, for its newest record."""
    path = files.normalise(given)
    records = run_records.find(path) if files.is_folder(path) else []
    try:
        capture = find_captures(given)[-1]
    except TraceError:
        if not records:
            raise
        newest = _newest_job(records)
        return pair_of_record(newest.record, newest.record_path) if newest.record else newest
    pair = _with_record(capture)
    if pair.record and records and len(pair.record.run.calls) > 1:  # its longest loop comes first
        pair = pair._replace(
            capture=pair_of_record(pair.record, pair.record_path).capture or capture
        )
    with contextlib.suppress(TraceError):
        if records and (last := run_records.read(records[-1])).created > capture.created():
            if last.out_of_memory:  # which is then the question
                return pair_of_record(last, records[-1])
            command = f"profcb report {shlex.quote(later := files.for_display(records[-1]))}"
            note = Note(About.RUN, f"A later run has no capture. For its account: {command}")
            return pair._replace(notes=(*pair.notes, note), later_record=later)
    return pair


def pair_of_record(record: RunRecord, path: str) -> Pair:
    with contextlib.suppress(TraceError):
        if name := os.path.basename(record.loop.capture or ""):
            folder = files.join(run_records.log_dir_of(path), "plugins", "profile", name)
            return Pair(find_captures(folder)[-1], record, path)
    return Pair(None, record, path)


def _newest_job(paths: list[str]) -> Pair:
    """Of workers that ran side by side, the first stands for all."""
    pairs = [Pair(None, run_records.read(paths[-1]), paths[-1])]
    for path in reversed(paths[:-1]) if pairs[0].record and pairs[0].record.worker else ():
        record = run_records.read(path)
        if not record.worker or any(p.record and p.record.worker == record.worker for p in pairs):
            break
        pairs.append(Pair(None, record, path))
    return min(pairs, key=lambda pair: (pair.record and pair.record.worker) or "")


def _with_record(capture: StoredCapture) -> Pair:
    try:
        manifest = read_manifest(capture.traces[0])
    except TraceError:  # reading the trace says so
        return Pair(capture)
    log_dir = tensorboard_folder(capture.traces[0])
    if not manifest or not manifest.run or not log_dir:
        return Pair(capture)
    try:
        path = run_records.path_of(log_dir, manifest.run)
        return Pair(capture, run_records.read(path), path) if files.exists(path) else Pair(capture)
    except TraceError as error:
        note = Note(About.RUN, f"The run's account is left out, since {error}.")
        return Pair(capture, notes=(note,))
