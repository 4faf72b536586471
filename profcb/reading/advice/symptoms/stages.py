"""What is known of one stage of a pipeline, or of a loader, as facts for remedies."""

import re

from profcb.reading.advice.node import Facts
from profcb.reading.advice.pieces import CALLS_WITH_SET_UP
from profcb.reading.advice.thresholds import CACHE_BYTES, MANY, MOST, NOISE_MS
from profcb.reading.results.report import Report, batches_in
from profcb.reading.tables.input_stages import InputStage
from profcb.reading.tables.python_sites import PythonSite
from profcb.reading.timeline.samples import COMPUTES
from profcb.store.manifest import Reuse, Source


def title(stage: InputStage) -> str:
    return f"{stage.name}: {stage.function}" if stage.function else stage.name


def is_map(stage: InputStage) -> bool:
    return re.fullmatch(r"(Parallel)?Map(V2|AndBatch)?", stage.name) is not None


def is_loader(stage: InputStage) -> bool:
    return stage.name in ("Generator", Source.PY_DATASET) or (stage.runs_python and is_map(stage))


def fills_cache(stage: InputStage) -> bool:
    return "Cache" in stage.path.removesuffix(stage.name) and stage.reuse != Reuse.CUT


def upstream(report: Report, stage: InputStage) -> list[InputStage]:
    """All that feeds it, the nearest first."""
    prefixes = (f"{stage.path}::", f"{stage.path}[")
    feeding = [each for each in report.input_stages if each.path.startswith(prefixes)]
    return sorted(feeding, key=lambda each: each.path.count("::"))


def elements(report: Report, stage: InputStage) -> float:
    """How many it takes in for a batch. A fused `map` and `batch` counts its batches itself."""
    fed = upstream(report, stage)
    takes_many = fed and re.search("Batch|Filter", stage.name)
    seen = (fed[0].count if takes_many else stage.count) / batches_in(report)
    makes_the_batch = re.findall("Batch|Filter", stage.path) == ["Batch"] and "Batch" in stage.name
    # What a pipeline reads ahead is for steps after the window.
    return min(seen, report.setup.batch_size or seen) if makes_the_batch else seen


def function_of(stage: InputStage) -> str:
    """As the user gave it to `map`. Python that it calls has a name of its own."""
    last = (stage.function or "").split(" + ")[-1].partition(" (")[0].rpartition(".")[2]
    return last if last.isidentifier() and not stage.runs_python else "..."


def facts_of_loader(report: Report, loader: InputStage | PythonSite) -> Facts:
    waits = loader.cpu_share is not None and loader.cpu_share < COMPUTES
    holds_gil = loader.releases_gil is False
    if isinstance(loader, PythonSite):
        holds_gil = holds_gil or loader.in_background
    now, cores = loader.workers or 1, report.setup.cpus or 4
    workers = max(4, 2 * now) if waits else min(max(4, 2 * now), cores)
    # A method's name would not tell: PyTorch's datasets have a `__getitem__` too.
    sources = {stage.name for stage in report.input_stages}
    is_indexed = loader.workers is not None or Source.PY_DATASET in sources
    calls = {call.name for call in report.run.calls} if report.run else set()
    in_own_loop = bool(calls) and calls.isdisjoint(CALLS_WITH_SET_UP)
    return {
        "is_python": True,
        "call": loader.library_call,
        "waits": waits,
        "holds_gil": holds_gil and not waits,
        "threads_help": waits or (loader.releases_gil is True and not holds_gil),
        "is_indexed": is_indexed and not in_own_loop,  # only Keras's calls read `workers`
        "more_workers": workers if workers > now else 0,
        "workers_share": max(1 - now / workers, 0.0),
    }


def evidence_on(loader: InputStage | PythonSite) -> str:
    if loader.cpu_share is not None and loader.cpu_share < COMPUTES:
        return f" It mostly waits: it uses a core for {loader.cpu_share:.0%} of its time."
    if loader.releases_gil is None:
        return ""
    return " It computes without the GIL." if loader.releases_gil else " It holds the GIL."


def facts_of(report: Report, stage: InputStage) -> Facts:
    fed, calls, size = upstream(report, stage), elements(report, stage), stage.output_bytes
    at_once = round((stage.ops_ms or 0) / max(stage.self_ms, 1e-9))
    is_brief = calls >= MANY and stage.self_ms / calls < NOISE_MS
    own_share = (
        stage.python_share if is_loader(stage) else (stage.ops_ms or 0) / (stage.self_ms or 1)
    )
    cores = report.setup.cpus or 2
    shuffles = stage.reuse != Reuse.SAME or any("Shuffle" in s.name for s in report.input_stages)
    facts = {
        "stage": stage.name,
        "path": stage.path,
        "fed_by": "::".join(each.name for each in fed),
        "function": stage.function,
        "mapped": function_of(stage),
        "is_map": is_map(stage),
        "is_python": False,
        "is_not_python": not is_loader(stage),
        "ops": stage.ops,
        "reuse": stage.reuse,
        "reuse_before": fed[0].reuse if fed else None,
        "fills_cache": fills_cache(stage),
        "is_per_example": calls >= MANY,
        "calls_cost_most": is_brief and (own_share or 0) < MOST,
        "runs_ahead": bool(re.search("Prefetch|Parallel|MapAndBatch", stage.path) or stage.workers),
        "runs_in_parallel": stage.name != "Map" or at_once >= min(2, cores),
        "more_calls": max(8, 4 * at_once),
        "needs_threads": max(8, 4 * at_once) > cores,
        "cores_share": 1 - 1 / cores,
        "mib": None if size is None else max(size / 2**20, 1),
        "cache": ".cache()" if (size or 0) <= CACHE_BYTES else '.cache("cache_file")',
        "shuffle": ".shuffle(100)" if shuffles else "",
        "reads_files": any(re.match("ReadFile|LookupTable", op.type) for op in report.ops)
        or any(re.search("Record|TextLine|CSV|Interleave", s.name) for s in report.input_stages),
    }
    return {**facts, **facts_of_loader(report, stage)} if is_loader(stage) else facts
