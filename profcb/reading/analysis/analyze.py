"""From paths to a Report, joining several captures into one."""

import functools
from dataclasses import replace

from profcb.errors import TraceError, one_line
from profcb.reading.analysis.measure import conclude, report_of_run
from profcb.reading.analysis.merge import merge_tables
from profcb.reading.analysis.pairing import pair_at, pair_of_record
from profcb.reading.analysis.workers import measure_capture
from profcb.reading.results.report import Report, batches_in, parse_report
from profcb.reading.trace.reader import Progress, parse_trace, read_trace
from profcb.store import content, files, run_records
from profcb.store.notes import About, Note
from profcb.store.run_record import RunRecord
from profcb.store.vocabulary import PARTS


def analyze_paths(
    paths: list[str], progress: Progress | None = None, *, forks: bool = False
) -> Report:
    """`forks` lets it use other processes, which only a program of our own may decide."""
    if not paths:
        raise TraceError("there is no capture to analyze")
    pairs = list({(pair.capture, pair.record_path): pair for pair in map(pair_at, paths)}.values())
    merged: Report | None = None
    for at, pair in enumerate(pairs):
        read = functools.partial(read_trace, progress=progress, forks=forks)
        if (run := pair.capture) and run.is_one_file:  # loaded only once, since it may be a pipe
            if content.is_trace(data := content.load(run.path)):
                read = functools.partial(parse_trace, data=data, progress=progress, forks=forks)
            elif run_records.is_record(data):
                pair = pairs[at] = pair_of_record(run_records.decode(run.path, data), run.path)
            else:
                return _saved_report(run.path, data, alone=len(pairs) == 1)
        if pair.capture:
            report = measure_capture(pair.capture, read, forks=forks)
            merged = _append(merged, report) if merged else report
    used = [pair for pair in pairs if pair.capture] or pairs[:1]
    first, notes = used[0], [note for pair in used for note in pair.notes]
    for path in sorted({each.record_path for each in pairs} - {each.record_path for each in used}):
        notes.append(Note(About.RUN, f"{files.for_display(path)} has no capture, and is left out."))
    if merged is None:
        assert first.record
        merged = report_of_run(first.record, first.record_path)
        return replace(merged, warnings=(*merged.warnings, *notes))
    one_run = all(pair.record_path == first.record_path for pair in used)
    return conclude(
        replace(merged, warnings=(*merged.warnings, *notes)), first.record if one_run else None
    )


def record_at(path: str) -> RunRecord | None:
    """That of the run which `analyze_paths` would report on. No trace is analysed."""
    pair = pair_at(path)
    if pair.capture and pair.capture.is_one_file and not pair.record:
        data = content.load(pair.capture.path)
        return run_records.decode(path, data) if run_records.is_record(data) else None
    return pair.record


def _saved_report(path: str, data: bytes, *, alone: bool) -> Report:
    try:
        report = parse_report(data)
    except ValueError as error:
        raise TraceError(f"{path} is not a report that can be read: {one_line(error)}") from error
    if not alone:
        raise TraceError(f"{path} is a saved report, and only captures can be aggregated")
    return report


def _append(a: Report, b: Report) -> Report:
    """Two captures as one."""
    if bool(a.steps) != bool(b.steps):
        stepped, other = (a, b) if a.steps else (b, a)
        note = f"{', '.join(other.paths)} holds no steps, and is left out."
        return replace(stepped, warnings=(*stepped.warnings, note))
    if a.steps and a.steps[0].phase != b.steps[0].phase:
        phases = f"{a.steps[0].phase} and {b.steps[0].phase}"
        raise TraceError(f"captures of different phases ({phases}) cannot be aggregated")
    whole = None
    if a.whole_trace_ms and b.whole_trace_ms:
        whole = {part: a.whole_trace_ms[part] + b.whole_trace_ms[part] for part in PARTS}
    if a.setup.batch_size != b.setup.batch_size:
        note = "The captures do not share one known batch size, so the report has none."
        a = replace(a, setup=replace(a.setup, batch_size=None), warnings=(*a.warnings, note))
    return replace(
        merge_tables((a, batches_in(a)), (b, batches_in(b))),
        steps=a.steps + b.steps,
        between_steps=a.between_steps + b.between_steps,
        whole_trace_ms=whole,
        paths=a.paths + b.paths,
    )
