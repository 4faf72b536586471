"""From what the profiler wrote to a capture's manifest and trace, in the helper process."""

import os
from dataclasses import dataclass, field, replace

from profcb.errors import one_line
from profcb.reading.advice.symptoms.pipeline import culprit
from profcb.reading.advice.symptoms.stages import title
from profcb.reading.analysis.measure import conclude, measure
from profcb.reading.analysis.repair import repaired
from profcb.reading.render import markdown
from profcb.reading.results.report import Report
from profcb.reading.timeline.timeline import Timeline
from profcb.reading.trace.reader import read_trace
from profcb.recording import frameworks
from profcb.recording.account.events import StepShares, ValidationTraced
from profcb.recording.engine.step_shares import step_shares
from profcb.recording.frameworks.costs import costs_of, memory_of
from profcb.recording.frameworks.interface import Ask, Graphs, Levels, Workload
from profcb.recording.frameworks.keras_internals import layer_paths
from profcb.recording.frameworks.pipeline import describe_pipeline, map_functions
from profcb.store import files
from profcb.store.formats import encode
from profcb.store.manifest import Manifest, Reuse, Source
from profcb.store.publishing import host_name
from profcb.store.vocabulary import Part

_STATELESS = (Reuse.SAME, Reuse.SHUFFLED, Reuse.ARRAYS, Reuse.REPEATED)


@dataclass
class Finished:
    manifest: bytes  # encoded here, which takes longer than all that is left for the job
    trace: str  # its path
    warnings: dict[str, str] = field(default_factory=dict)  # by their cause
    breakdown_ms: dict[str, float] = field(default_factory=dict)
    summary: str | None = None  # as Markdown
    as_validation: ValidationTraced | None = None
    shares: StepShares | None = None
    input_is_at_stake: bool = False


def finish(
    ask: Ask, backend: str, folder: str, manifest: Manifest, levels: Levels, file: str | None
) -> Finished:
    """`file` holds the loop, if the step is to be divided among lines."""
    framework = frameworks.named(backend)
    assert framework.profiler
    trace = read_trace(path := framework.profiler.saved_trace(folder))
    done = Finished(b"", path)
    try:
        timeline = Timeline(trace, manifest := ask(_described, manifest, levels))
        if framework.graphs:
            _add_graphs(timeline, framework.graphs(), ask, done.warnings)
        manifest, report = timeline.manifest, measure(timeline)
        if not report.setup.strategy and (report.replicas or manifest.cluster):
            # The loop never showed us its strategy, but the trace proves that it has one.
            replicas = max(len(report.replicas), 1) * max(len(manifest.cluster), 1)
            setup = replace(manifest.setup, strategy=ask(_latest_strategy), replicas=replicas)
            manifest, report = replace(manifest, setup=setup), replace(report, setup=setup)
        pieces = repaired(timeline, manifest.setup, manifest.worker or host_name())
        files.write(path := os.path.join(folder, "repaired"), pieces)
        report = conclude(report)
        done.trace, done.breakdown_ms = path, report.breakdown_ms or {}
        done.summary, done.as_validation = markdown.summary(report), _as_validation(report)
        is_slow = any(each.kind == "slow_input" for each in report.findings)
        done.input_is_at_stake = is_slow and _may_be_drawn_ahead(manifest)
    except Exception as error:
        done.warnings["analysis"] = unanalysed(error)
    else:
        try:
            if framework.graphs and file is not None:
                done.shares = step_shares(timeline, report, framework.graphs(), ask, file)
        except Exception as error:
            what = "a step's time stays with the line that calls it"
            done.warnings["lines"] = f"{what}: {one_line(error)}"
    done.manifest = encode(manifest)
    return done


def _may_be_drawn_ahead(manifest: Manifest) -> bool:
    """Its batches are the same whenever they are drawn, and drawing them changes nothing else."""
    pipeline = manifest.pipeline
    if pipeline is None or pipeline.source != Source.TF_DATA or not pipeline.transformations:
        return False
    kinds = {each.kind for each in pipeline.transformations}
    return not (
        manifest.cluster  # each fetch waits for the other workers
        or "Cache" in kinds  # it is kept only if a pass reaches its end
        or {"Shuffle", "Repeat"} <= kinds  # a pass that is begun uses up a seed
        or any(each.reuse not in _STATELESS for each in pipeline.transformations)
    )


def unanalysed(error: Exception) -> str:
    return f"a capture is saved as the profiler wrote it, unanalysed: {one_line(error)}"


def _described(workload: Workload, manifest: Manifest, levels: Levels) -> Manifest:
    pipeline = describe_pipeline(workload.dataset)
    return replace(
        manifest,
        setup=replace(workload.framework.devices.describe_setup(workload), **levels._asdict()),
        layers=tuple(dict.fromkeys(layer_paths(workload.model))),
        map_functions=tuple(map_functions(pipeline)),
        pipeline=pipeline,
    )


def _latest_strategy(workload: Workload) -> str | None:
    return workload.framework.devices.latest_strategy()


def _add_graphs(timeline: Timeline, graphs: Graphs, ask: Ask, warnings: dict[str, str]) -> None:
    try:
        timeline.manifest = replace(timeline.manifest, graph=graphs.describe_graph(timeline, ask))
    except Exception as error:
        what = "ops are placed by their names alone, without the graph"
        warnings["graph"] = f"{what}: {one_line(error)}"
    try:
        costs = costs_of(ask(memory_of), graphs.traced_step(timeline, ask), timeline.scopes)
        timeline.manifest = replace(timeline.manifest, costs=costs)
    except Exception as error:
        warnings["costs"] = f"FLOPs and memory are not counted: {one_line(error)}"


def _as_validation(report: Report) -> ValidationTraced | None:
    if not report.breakdown_ms or not report.step_time_ms or not report.step_time_ms.mean:
        return None
    # So few batches may show no finding. Whether the wait matters is for the whole run to say.
    stage = culprit(report, report.breakdown_ms[Part.INPUT])
    loaders = (each.subject for each in report.findings if each.kind == "slow_input")
    subject = title(stage) if stage else next(loaders, None)
    can_cache = bool(stage and stage.function and stage.name != Source.PY_DATASET)
    share = report.breakdown_ms[Part.INPUT] / report.step_time_ms.mean
    return ValidationTraced(share, subject, can_cache)
