"""Findings: the costly nodes of the tree of seconds that show a symptom, each with any remedy."""

from typing import NamedTuple

from profcb.reading.advice import remedies
from profcb.reading.advice.node import Node, Symptom, main_line
from profcb.reading.advice.pieces import costliest_line, of_record
from profcb.reading.advice.remedies.entry import Advice, At
from profcb.reading.advice.thresholds import (
    MOST,
    NOISE_SECONDS,
    NOISE_SHARE,
    SHARE,
    SHARE_IF_PAID_ONCE,
)
from profcb.reading.advice.tree import Tree, tree_of
from profcb.reading.results.report import Report
from profcb.reading.tables.findings import Finding
from profcb.store.run_record import Location, RunRecord
from profcb.store.vocabulary import Owner, Trait


class Diagnosis(NamedTuple):
    symptom: Symptom
    advice: Advice | None
    seconds: float | None  # what is at stake, without what findings beneath it have
    scale: float = 1.0  # from the run to the whole job that its script planned

    @property
    def gain(self) -> float | None:
        if self.seconds is None or self.advice is None:
            return self.seconds
        return None if self.advice.saves is None else self.seconds * self.advice.saves


def diagnose(report: Report, record: RunRecord | None = None) -> list[Diagnosis]:
    """The largest gain first, after a lack of memory that has ended the run."""
    return _Reader(report, record).diagnose()


def find_all(report: Report, record: RunRecord | None) -> tuple[Finding, ...]:
    reader = _Reader(report, record)
    in_seconds = reader.tree.is_of_run or bool(record and report.slow_baseline_ms)
    return tuple(_finding(each, record, in_seconds=in_seconds) for each in reader.diagnose())


class _Reader:
    def __init__(self, report: Report, record: RunRecord | None) -> None:
        self.tree: Tree = tree_of(report, record)
        self._context = remedies.context_of(report, record)
        self._has_ended = record is not None and record.run.finished
        loop = record.loop if record and self.tree.is_of_run else None
        self._scale = loop.planned_steps / loop.steps if loop and loop.planned_steps else 1.0
        self._is_cut_short = record is not None and not record.run.finished

    def diagnose(self) -> list[Diagnosis]:
        found = sorted(
            self._under(self.tree.root),
            key=lambda each: -each.scale * (each.gain or each.seconds or 0),
        )
        fatal = "out_of_memory" if self._is_cut_short else None
        return sorted(found, key=lambda each: each.symptom.kind != fatal)

    def _under(self, node: Node) -> list[Diagnosis]:
        below = [found for child in node.children for found in self._under(child)]
        taken = sum(found.seconds or 0 for found in below)
        for symptom in node.symptoms:
            left = None if symptom.seconds is None else symptom.seconds - taken
            scale = 1.0 if symptom.is_paid_once else self._scale
            found = Diagnosis(symptom, remedies.advice_on(symptom, self._context), left, scale)
            if self._counts(found):
                return [found, *below]
        return below

    def _counts(self, found: Diagnosis) -> bool:
        symptom, tree = found.symptom, self.tree
        if symptom.needs_remedy and found.advice is None:
            return False
        if found.seconds is None or symptom.seconds is None:
            return True
        least = SHARE * tree.recurring_seconds
        if symptom.is_paid_once:
            whole = tree.seconds + (self._scale - 1) * tree.recurring_seconds
            least = (SHARE if found.advice else SHARE_IF_PAID_ONCE) * whole
        # More steps are to come where a run has not ended, so its seconds have no floor.
        floor = 0.0
        if tree.is_of_run and self._has_ended:
            floor = max(NOISE_SECONDS, 0.0 if symptom.steps else NOISE_SHARE * tree.seconds)
        gain = found.seconds if found.gain is None else found.gain
        return found.seconds >= max(least, MOST * symptom.seconds) and gain > floor


def _finding(found: Diagnosis, record: RunRecord | None, *, in_seconds: bool) -> Finding:
    symptom, advice, gain = found.symptom, found.advice, found.gain
    line = _place_of(symptom)
    has_forecast = record and record.forecast and record.forecast.total_s and in_seconds
    edited = _line_to_edit(advice.remedy.fix_at, symptom, record) if advice else None
    return Finding(
        symptom.kind,
        symptom.subject,
        symptom.evidence,
        advice.words if advice else "",
        gain_ms=1000 * gain / symptom.steps if gain is not None and symptom.steps else None,
        gain_s=gain if in_seconds else None,
        fix=advice.fix if advice else None,
        file=line.file or None if line else None,
        line=line.line or None if line else None,
        gain_measured=symptom.is_measured and (advice is None or advice.remedy.removes_all),
        changes_learning=advice.changes_learning if advice else None,
        forecast_gain_s=gain * found.scale if has_forecast and gain is not None else None,
        fix_file=edited.file or None if edited else None,
        fix_line=edited.line or None if edited else None,
    )


def _place_of(symptom: Symptom) -> Location | None:
    return costliest_line(symptom.pieces) or symptom.line


def _line_to_edit(at: At | None, symptom: Symptom, record: RunRecord | None) -> Location | None:
    """No line is better than a wrong one."""
    if at is At.LINE:
        return _place_of(symptom)
    if at is At.STAGE:
        top = max((each.leaf for each in symptom.pieces), key=lambda it: it.seconds, default=None)
        if record and top and top.stage_line is not None:
            return record.tree.locations[top.stage_line]
        return _place_of(symptom)
    if record is None:
        return None
    if at is At.COMPILE and record.tree.compile_line is not None:
        return record.tree.locations[record.tree.compile_line]
    if at is At.OPTIMIZER:  # in a script's own step, its ops belong to the line that applies it
        own = (each for each in of_record(record) if each.leaf.owner == Owner.OPTIMIZER)
        return costliest_line(each for each in own if Trait.WRITTEN not in each.leaf.traits)
    return main_line(record) if at is At.LOOP else None
