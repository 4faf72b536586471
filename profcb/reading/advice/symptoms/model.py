"""Compute. It is sound unless it is thrown away, moves memory, loops, or suits no hardware."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from profcb.reading.advice.measures import typical_ms, wall_ms, working_devices
from profcb.reading.advice.node import Facts, Node, Symptom, Traced
from profcb.reading.advice.pieces import Piece, by_line, name_of, ops_in, seconds_of
from profcb.reading.advice.thresholds import (
    AGAIN,
    FAR_MORE,
    LARGE_PROGRAM_OPS,
    MANY,
    MOST,
    NEARLY_ALL,
    NOISE_MS,
    SHARE,
    TINY_OP_MS,
)
from profcb.reading.dialects.operations import is_copy, may_be_product, may_use_cpu_extensions
from profcb.reading.results.report import Report, batches_in
from profcb.reading.tables.layers import GraphLoop, Variable
from profcb.reading.tables.ops import Op
from profcb.store.manifest import Dense
from profcb.store.run_record import planned_epochs
from profcb.store.vocabulary import LinePart, Owner, Part, Trait, counted

_OWNERS = {Owner.LOSS: "the loss", Owner.METRIC: "a metric", Owner.UNATTRIBUTED: "the step"}


def nodes(traced: Traced, least: float) -> Iterator[Node]:
    pieces = [each for each in traced.steps.pieces if each.leaf.part == LinePart.COMPUTE]
    yield Node([*_dense_updates(traced, pieces), *_large_update(traced, pieces)])
    layers = [each for each in pieces if each.leaf.owner != Owner.OPTIMIZER]
    fixed = [each for each in layers if Trait.FIXED in each.leaf.traits]
    written = [each for each in layers if _is_written(each) and each not in fixed]
    below = [
        *(Node([each]) for each in _loops(traced, layers)),
        *(Node([each]) for each in _off_cudnn(traced, layers)),
        Node(list(_same_in_each_epoch(traced, fixed))),
        *(Node(list(_written(traced, group))) for group in _by_function(written, least)),
    ]
    yield Node([*_padding(traced, layers), *_number_type(traced, layers)], below)


def _is_written(piece: Piece) -> bool:
    return Trait.WRITTEN in piece.leaf.traits and Trait.LOOPED not in piece.leaf.traits


def _by_function(pieces: Sequence[Piece], least: float) -> list[list[Piece]]:
    functions = defaultdict(list)
    for piece in pieces:
        functions[piece.line.file, piece.line.function].append(piece)
    return [own for own in functions.values() if seconds_of(own) >= least]


def _owned_by(pieces: Sequence[Piece], *owners: str | None) -> list[Piece]:
    return next(filter(None, ([p for p in pieces if p.leaf.owner == o] for o in owners)), [])


def _dense_updates(traced: Traced, pieces: Sequence[Piece]) -> Iterator[Symptom]:
    report = traced.report
    tables = [each for each in report.variables if each.dense_because]
    if not tables:
        return
    table = max(tables, key=lambda each: _update_ms(report, each))
    ms = wall_ms(report, sum(_update_ms(report, each) for each in tables))
    if ms < AGAIN * NOISE_MS or traced.share(ms) < FAR_MORE * SHARE:
        return
    others = f", with {len(tables) - 1} more like it," if len(tables) > 1 else ""
    yield Symptom(
        "slow_optimizer",
        table.name,
        f"Updating this {table.shape} table{others} takes {ms:.1f} ms a step "
        f"({traced.share(ms):.0%}). A batch looks up some of its rows, but all are updated.",
        traced.seconds_of_small_ops(ms),
        _owned_by(pieces, table.layer, Owner.OPTIMIZER),
        {
            "dense_because": table.dense_because,
            "optimizer": table.optimizer or "the optimizer",
            "layer": table.layer or "it",
            "variable": table.name.split("/")[-1],
        },
        traced.steps.line,
        traced.steps.count,
    )


def _update_ms(report: Report, table: Variable) -> float:
    ms = table.update_ms + table.regularizer_ms
    if Dense.GRADIENT in (table.dense_because or ""):  # so its layer fills a whole table first
        backward = sum(layer.backward_ms for layer in report.layers if layer.name == table.layer)
        ms = max(ms, table.update_ms + backward)  # which may hold the regularizer's
    return ms


def _large_update(traced: Traced, pieces: Sequence[Piece]) -> Iterator[Symptom]:
    """Small batches give any optimizer a large share, so it must outweigh all else."""
    report = traced.report
    rows = (layer for layer in report.layers if layer.kind == Owner.OPTIMIZER)
    ms = wall_ms(report, sum(layer.forward_ms + layer.backward_ms for layer in rows))
    seconds = traced.seconds_of_small_ops(ms)
    if ms < MANY * NOISE_MS or seconds <= MOST * traced.steps.seconds:
        return
    subject = "the optimizer"
    evidence = f"The optimizer takes {ms:.1f} ms a step ({traced.share(ms):.0%})."
    top = max(report.variables, key=lambda each: each.update_ms, default=None)
    if top and wall_ms(report, top.update_ms) >= MOST * ms:
        subject, evidence = top.name, f"{evidence} Most of it is for this {top.shape} variable."
    own, steps = _owned_by(pieces, Owner.OPTIMIZER), traced.steps
    yield Symptom("slow_optimizer", subject, evidence, seconds, own, {}, steps.line, steps.count)


def _loops(traced: Traced, pieces: Sequence[Piece]) -> Iterator[Symptom]:
    """A loop over time is no fault, and nor is one whose turns are real work."""
    report = traced.report
    for loop in report.loops:
        each_example = _turns_for_each_example(report, loop)
        if loop.independent and loop.turns:
            is_light = loop.turns >= MANY and loop.time_ms / loop.turns < NOISE_MS
            if not (is_light and (loop.made_by or each_example)):
                continue
        elif not loop.made_by:
            continue
        turns = f" {loop.turns} times a batch" if loop.turns else " row by row"
        owner = _OWNERS.get(loop.owner, loop.owner)
        looped = [each for each in pieces if Trait.LOOPED in each.leaf.traits]
        yield Symptom(
            "graph_loop",
            f"{owner}: {loop.source}" if loop.source else owner,
            f"{loop.made_by or 'A loop'} runs its body{turns}"
            f"{', once for each example' if each_example else ''}. That takes "
            f"{loop.time_ms:.1f} ms a step ({traced.share(loop.time_ms):.0%}).",
            traced.seconds_of_small_ops(loop.time_ms),
            _owned_by(looped, loop.owner) or _owned_by(pieces, loop.owner),
            {"made_by": loop.made_by or "the loop"},
            traced.steps.line,
            traced.steps.count,
        )


def _off_cudnn(traced: Traced, pieces: Sequence[Piece]) -> Iterator[Symptom]:
    report = traced.report
    if not any("GPU" in device.name for device in working_devices(report)):
        return
    for name, option in report.setup.off_cudnn:
        own = [each for each in report.layers if name in each.name.split("/")]
        share = sum(each.forward_ms + each.backward_ms for each in own) / (
            sum(each.forward_ms + each.backward_ms for each in report.layers) or 1
        )
        # Its many small kernels also cause most of the launching.
        ms = share * typical_ms(report, Part.COMPUTE, Part.LAUNCH)
        yield Symptom(
            "graph_loop",
            name,
            f"With {option}, this layer runs a loop of small kernels in place of cuDNN's one. "
            f"That takes {ms:.1f} ms a step ({traced.share(ms):.0%}).",
            traced.seconds_of_small_ops(ms),
            _owned_by(pieces, *(each.name for each in own)),
            {"off_cudnn": option},
            traced.steps.line,
            traced.steps.count,
        )


def _turns_for_each_example(report: Report, loop: GraphLoop) -> bool:
    batch = report.setup.batch_size
    return bool(batch and loop.turns in (batch, batch // (report.setup.replicas or 1)))


def _same_in_each_epoch(traced: Traced, pieces: Sequence[Piece]) -> Iterator[Symptom]:
    steps = traced.steps
    epochs = planned_epochs(steps.record) if steps.record else 0
    if pieces and epochs > 1:
        layers = list(dict.fromkeys(each.leaf.owner or "" for each in pieces))
        outermost = list(dict.fromkeys(layer.partition("/")[0] for layer in layers))
        subject = outermost[0] if len(outermost) == 1 else f"{outermost[0]} and the layers by it"
        is_one_model = len(outermost) == 1 and "/" in layers[0]
        frozen = f"`{outermost[0]}`" if is_one_model else "a model of all the frozen layers"
        yield Symptom(
            "wasted_work",
            subject,
            f"It learns nothing, and gets the same input in each of {epochs:,} epochs. Its "
            f"{counted(len(layers), 'layer')} take {seconds_of(pieces):.1f} s.",
            seconds_of(pieces),
            pieces,
            {"is_frozen": True, "frozen": frozen},
            steps.line,
            steps.count,
        )


def _written(traced: Traced, pieces: Sequence[Piece]) -> Iterator[Symptom]:
    """The ops of one function of the user's."""
    steps, ops = traced.steps, ops_in(pieces)
    plain = [each for each in pieces if not may_be_product(each.leaf.call or "")]
    seconds, made = seconds_of(plain), by_line(plain)
    expanding = [own for own in made if any(Trait.EXPANDS in each.leaf.traits for each in own)]
    copying = seconds_of(each for each in plain if is_copy(each.leaf.call or ""))
    expands = sum(map(seconds_of, expanding)) >= SHARE * seconds > 0
    facts: Facts
    if ops >= LARGE_PROGRAM_OPS and 1000 * seconds_of(pieces) / steps.count / ops < TINY_OP_MS:
        evidence = f"This function puts {ops:,} tiny ops into each step, which take "
        evidence += f"{seconds_of(pieces):.1f} s."
        place, facts, seconds = pieces, {"is_unrolled": True}, seconds_of(pieces)
    elif expands or copying > MOST * seconds:
        types: defaultdict[str, float] = defaultdict(float)
        for each in plain:
            types[(each.leaf.call or "").removeprefix("_Mkl")] += each.leaf.seconds
        ranked = sorted(types, key=types.__getitem__, reverse=True)
        named = ", ".join(ranked[:AGAIN])
        what = "makes a tensor far larger than its inputs" if expands else "copies tensors"
        evidence = f"This code {what}, and hardly computes: {named} take {seconds:.1f} s."
        place, facts = plain, {"expands": expands, "all_ops": " ".join(ranked[:MANY])}
    else:
        return
    subject = name_of(by_line(place)[0][0].line)
    yield Symptom("hot_layer", subject, evidence, seconds, place, facts, steps=steps.count)


def _padding(traced: Traced, pieces: Sequence[Piece]) -> Iterator[Symptom]:
    steps = traced.steps
    if not steps.record or not (padding := steps.record.loop.padding):
        return
    share, beyond = 1 - padding.mean / padding.width, 1 - padding.longest / padding.width
    seconds = seconds_of(each for each in pieces if each.leaf.owner)
    seconds = seconds or traced.seconds(typical_ms(traced.report, Part.COMPUTE))
    lines = by_line(pieces)
    if beyond >= MOST or share >= NEARLY_ALL:
        yield Symptom(
            "wasted_work",
            name_of(lines[0][0].line) if lines else "padding",
            f"The model computes on batches that are {share:.0%} padding. They are "
            f"{padding.width:,.0f} wide, and their longest row has {padding.longest:,.0f} steps.",
            seconds * (beyond if beyond >= MOST else share),
            pieces,
            {"is_padded": True, "beyond_longest": beyond >= MOST},
            steps.line,
            steps.count,
        )


def _number_type(traced: Traced, pieces: Sequence[Piece]) -> Iterator[Symptom]:
    report, setup = traced.report, traced.report.setup
    gpus = [device.name for device in working_devices(report)]  # or TPUs
    if not gpus and any("CPU" not in name for name in setup.devices or ()):
        return  # the accelerator was not traced, or not used
    products = [op for op in report.ops if op.is_product and (not gpus or op.device in gpus)]
    op_ms = sum(op.self_ms for op in products)
    ms = wall_ms(report, op_ms / batches_in(report) / max(len(report.workers), 1))
    dtype = (setup.dtype_policy or "").removeprefix("mixed_")
    if ms < NOISE_MS or traced.share(ms) < FAR_MORE * SHARE:
        return
    if found := _mismatch(dtype, setup.fast_dtypes, products, on_gpu=bool(gpus)):
        reason, needless = found
        yield Symptom(
            "slow_dtype",
            setup.dtype_policy or "",
            f"{reason} Matrix products and convolutions take {ms:.1f} ms a step "
            f"({traced.share(ms):.0%}).",
            traced.seconds(ms) * needless,
            pieces,
            {
                "dtype": dtype,
                "scales_loss": bool(setup.scales_loss),
                "has_replicas": (setup.replicas or 1) > 1,
                "has_bfloat16": "bfloat16" in (setup.fast_dtypes or ()),
            },
            traced.steps.line,
            traced.steps.count,
        )


def _mismatch(
    dtype: str, fast: Sequence[str] | None, products: list[Op], *, on_gpu: bool
) -> tuple[str, float] | None:
    """Why the hardware is slow at this type, and the share of the products' time at stake."""
    if dtype == "float64":
        return "float64 takes at least twice the work of float32.", 1.0
    if fast is None or dtype not in ("float16", "bfloat16", "float32"):
        return None
    if dtype == "float32":
        if not on_gpu or not fast:
            return None
        if "float16" in fast:
            return "This GPU has tensor cores, which are fastest in 16 bits.", 1.0
        return "A TPU multiplies in bfloat16, so float32 only doubles what it moves.", MOST
    if on_gpu and dtype == "float16":  # a GPU without tensor cores runs it as fast as float32
        return None
    if dtype not in fast:
        return f"This {'device' if on_gpu else 'CPU'} has no fast arithmetic for {dtype}.", 1.0
    if on_gpu:
        return None
    if not any(may_use_cpu_extensions(op.type) for op in products):
        return (
            f"Only oneDNN uses this CPU's {dtype} arithmetic, and it runs none of these ops.",
            1.0,
        )
    # Gradients take a few times as long as their convolution, and a depthwise one is always slow.
    plain = [op for op in products if re.search("Conv[23]D", op.type)]
    backward = sum(op.self_ms for op in plain if "Backprop" in op.type)
    forward = sum(op.self_ms for op in plain) - backward
    if forward and backward >= FAR_MORE * MANY * forward:
        reason = f"On this CPU, {dtype} is fast for convolutions but not for their gradients."
        return reason, backward / sum(op.self_ms for op in products)
    return None
