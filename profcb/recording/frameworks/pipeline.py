"""Describing the data from its objects, without iterating it or running any of the user's code."""

import contextlib
import enum
import inspect
import math
import re
import types
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from profcb.recording.frameworks.arguments import size_of_batch
from profcb.store.manifest import Pipeline, Reuse, Source, Transformation
from profcb.store.vocabulary import name_function

_MOST_TRANSFORMATIONS = 200
_INDEXED = (("keras", "PyDataset"), ("keras", "Sequence"), ("tf_keras", "Sequence"))
# TensorFlow calls these stateful, but their results follow from their inputs. The ops inside a
# branch, a loop or a called function are judged by themselves.
_HARMLESS_OP = re.compile(
    r"(Assert|CheckNumerics|Print)(V2)?|If|While|Case|StatefulPartitionedCall"
    r"|(Tensor|TensorSlice|Range|Reduce)Dataset|DatasetToSingleElement"
)
# These only read. TensorFlow does not call the first two stateful, though a file can change.
_LOOKING_UP_OP = re.compile(
    r"ReadFile|MatchingFiles|(LookupTable(Find|Size)|(TFRecord|TextLine|FixedLengthRecord|CSV)"
    r"Dataset)(V2)?"
)
_FILE_SOURCES = {"TFRecord", "TextLine", "FixedLengthRecord", "Csv", "Load"}
_FIXED_SOURCES = {"Tensor", "TensorSlice", "SparseTensorSlice", "Range"}
_READING_OP = re.compile(r"^(Decode|Parse|ReadFile)|(Record|TextLine|CSV)Dataset")
_PLUMBING_OPS = {"Placeholder", "Identity", "Const", "NoOp"}
_SIZES = ("_batch_size", "_batch_size_t", "_buffer_size", "_count")
_KEEPS_LENGTH = {"Map", "ParallelMap", "Shuffle", "Prefetch", "Cache", "Options", "Zip"}
# Of two reasons against keeping a stage's output, the later one here decides.
_REUSE = (Reuse.SAME, Reuse.SHUFFLED, Reuse.REPEATED, Reuse.ARRAYS, Reuse.PYTHON, Reuse.RANDOM)


class Effect(enum.Enum):
    """Why a stage may give other results in another pass."""

    READS = enum.auto()  # files or tables, which stay as they are unless someone changes them
    PYTHON = enum.auto()
    STATE = enum.auto()  # it draws random numbers, or uses a variable or any other state


def describe_pipeline(data: Any) -> Pipeline | None:
    with contextlib.suppress(Exception):  # these are private parts of other libraries
        if type(data) is types.GeneratorType:
            return Pipeline(Source.GENERATOR, function=_name_of_code(data.gi_code))
        if is_indexed(data):
            return Pipeline(
                Source.PY_DATASET,
                function=_name_of(inspect.getattr_static(type(data), "__getitem__")),
                workers=workers_of(data),
            )
        data = inspect.getattr_static(data, "_original_dataset", data)
        if _is_a(data, "tensorflow", "DatasetV2"):
            return Pipeline(Source.TF_DATA, _transformations(data))
    return None


def is_indexed(data: Any) -> bool:
    """A PyDataset, or what Keras 2 calls a Sequence."""
    return any(_is_a(data, *base) for base in _INDEXED)


def kind_of(dataset: Any) -> str:
    return re.sub(r"^_|Dataset(V\d)?$", "", type(dataset).__name__)


def workers_of(data: Any) -> int | None:
    """A PyDataset's. Its public property warns, and sets it, if the base class was never set up."""
    workers = inspect.getattr_static(data, "_workers", None)
    return workers if type(workers) is int and 0 <= workers < 2**62 else None


def _walk(last: Any) -> Iterator[tuple[Any, int | None]]:
    """Each stage from the last one back, with the place of the stage that it feeds."""
    stages: list[tuple[Any, int | None]] = [(last, None)]
    for at, (stage, feeds) in enumerate(stages):  # the list grows as it is walked
        yield stage, feeds
        stages += [(each, at) for each in stage._inputs()]


def stages_of(dataset: Any) -> Iterator[Any]:
    """The dataset, and all that feed it."""
    return (stage for stage, _ in _walk(dataset))


def trunk_of(dataset: Any) -> Iterator[Any]:
    """The stages back to the source, to one that joins several, or to one of the user's class."""
    for stage in stages_of(dataset):
        yield stage
        if not is_of_tensorflow(stage) or len(stage._inputs()) != 1:
            return


def is_of_tensorflow(stage: Any) -> bool:
    """The methods of any other class would be the user's code."""
    return type(stage).__module__.startswith("tensorflow")


def batch_size_of_dataset(dataset: Any) -> int | None:
    """From a tf.data pipeline's static shapes, or else from its last `batch`."""
    dataset = getattr(dataset, "_original_dataset", dataset)
    if size := size_of_batch(getattr(dataset, "element_spec", None)):
        return size
    with contextlib.suppress(Exception):  # these are private parts of TensorFlow
        for stage in trunk_of(dataset):
            if re.search("Unbatch|FlatMap|Interleave|Group", kind := kind_of(stage)):
                return None
            if kind.endswith("Batch"):
                return int(stage._batch_size)
    return None


def map_functions(pipeline: Pipeline | None) -> Iterator[str]:
    """The function of each `map`, from the end of a pipeline back to where it branches."""
    calls = pipeline.transformations if pipeline else ()
    for at, call in enumerate(calls):
        inputs = sum(each.feeds == at for each in calls)
        if inputs > 1 or re.search("FlatMap|Interleave", call.kind):
            return
        if call.kind in ("Map", "ParallelMap") and call.function:
            yield call.function


def functions_of(stage: Any) -> list[Any]:
    """The Python that it was given: a map's function, say, or a generator."""
    return [_generator_behind(each._func) or each._func for each in stage._functions()]


def ops_of(stage: Any) -> set[str]:
    """The types of the ops in its functions."""
    graphs = (each.function.graph for each in stage._functions())
    return {op for graph in graphs for op in _op_types(graph)} - _PLUMBING_OPS


def effects_of(stage: Any) -> set[Effect]:
    """Of this stage alone, without those that feed it."""
    kind, effects = kind_of(stage), _effects_of_ops(ops_of(stage))
    if kind in _FILE_SOURCES:
        return effects | {Effect.READS}
    is_known = is_of_tensorflow(stage) and (kind in _FIXED_SOURCES or bool(stage._inputs()))
    reshuffles = (
        "Shuffle" in kind and getattr(stage, "_reshuffle_each_iteration", True) is not False
    )
    return effects | {Effect.STATE} if reshuffles or not is_known else effects


def _stages_by_keeping(dataset: Any) -> tuple[list[Any], list[Any]]:
    """Those that run in each pass, and those whose results a cache after them keeps."""
    is_kept: list[bool] = []
    stages: tuple[list[Any], list[Any]] = [], []
    for stage, feeds in _walk(dataset):
        keeps = kind_of(stage) in ("Cache", "Snapshot")
        is_kept.append(keeps or (feeds is not None and is_kept[feeds]))
        stages[is_kept[-1]].append(stage)
    return stages


def fresh_draws(dataset: Any) -> int:
    """How many ops draw from TensorFlow's seed in each pass, with no cache after them."""
    from tensorflow.python.framework import op_def_registry

    functions = (each for stage in _stages_by_keeping(dataset)[0] for each in stage._functions())
    ops = (op for each in functions for op in _op_types(each.function.graph))
    definitions = filter(None, map(op_def_registry.get, ops))
    return sum(any(attr.name == "seed2" for attr in each.attr) for each in definitions)


def varying_stages(dataset: Any) -> tuple[int, int]:
    """How many with state run in each pass, and how many with Python run only in the first."""
    fresh, kept = _stages_by_keeping(dataset)
    return (
        sum(Effect.STATE in effects_of(each) for each in fresh),
        sum(Effect.PYTHON in effects_of(each) for each in kept),
    )


def _effects_of_ops(ops: Iterable[str]) -> set[Effect]:
    from tensorflow.python.framework import op_def_registry

    effects = set()
    for op in ops:
        if "PyFunc" in op or op == "GeneratorDataset":
            effects.add(Effect.PYTHON)
        elif _LOOKING_UP_OP.fullmatch(op):
            effects.add(Effect.READS)
        elif not _HARMLESS_OP.fullmatch(op):
            definition = op_def_registry.get(op)  # a called function has none
            if definition is not None and definition.is_stateful:
                effects.add(Effect.STATE)
    return effects


def _is_a(data: Any, package: str, name: str) -> bool:
    return any(
        each.__name__ == name and each.__module__.startswith(f"{package}.")
        for each in type(data).__mro__
    )


def _transformations(last: Any) -> tuple[Transformation, ...]:
    datasets = []
    for at, (dataset, feeds) in enumerate(_walk(last)):
        if at > _MOST_TRANSFORMATIONS or not is_of_tensorflow(dataset):
            return ()
        datasets.append((dataset, feeds))
    found: list[Transformation] = []
    reasons: defaultdict[int | None, set[str]] = defaultdict(set)  # against reuse, of its inputs
    for at, (dataset, feeds) in reversed(list(enumerate(datasets))):
        inputs = [each for each in found if each.feeds == at]
        call = _described(dataset, inputs)
        own = _against_reuse(dataset, call, reasons[at])
        reasons[feeds] |= own
        found.append(replace(call, feeds=feeds, reuse=max(own, key=_REUSE.index)))
    return tuple(reversed(found))


def _described(dataset: Any, inputs: list[Transformation]) -> Transformation:
    kind, functions, ops = kind_of(dataset), functions_of(dataset), ops_of(dataset)
    sizes = (_number(vars(dataset).get(name)) for name in _SIZES)
    size = next((each for each in sizes if each is not None), None)
    size = size if size is not None and size >= 0 else None  # -1 is "all", or AUTOTUNE
    return Transformation(
        kind,
        function=_name_of(functions[0]) if functions else None,
        ops=tuple(sorted(ops)),
        size=size,
        length=_length(dataset, kind, size, [each.length for each in inputs]),
        element_bytes=_bytes_of(dataset._flat_structure),
    )


def _number(value: Any) -> int | None:
    is_known = type(value) is int or _is_a(value, "tensorflow", "_EagerTensorBase")
    return int(value) if is_known else None


def _op_types(graph: Any) -> Iterator[str]:
    """Also of the functions that it calls. The graph is not serialised: it may hold large data."""
    yield from (op.type for op in graph.get_operations())
    for called in list(graph._functions.values()):
        yield from (node.op for node in called.cached_definition.node_def)


def _generator_behind(function: Any) -> Any:
    """`from_generator` is a `flat_map`, whose function holds the generator two closures deep."""
    for name in ("get_iterator_id_fn", "generator_state"):
        if not isinstance(function, types.FunctionType) or name not in (
            names := function.__code__.co_freevars
        ):
            return None
        function = (function.__closure__ or ())[names.index(name)].cell_contents
    return inspect.getattr_static(function, "_generator", None)


def _name_of(function: Any) -> str:
    if type(function) is types.MethodType:
        function = function.__func__
    if type(function) is types.FunctionType:
        return _name_of_code(function.__code__)
    for holder in ("_python_function", "func"):  # a tf.function, and a partial
        held = inspect.getattr_static(function, holder, None)
        if type(held) is types.MemberDescriptorType:
            held = held.__get__(function)
        if type(held) in (types.FunctionType, types.MethodType):
            return _name_of(held)
    name = inspect.getattr_static(function, "name", None)  # a Keras layer's
    return name if type(name) is str else type(function).__name__


def _name_of_code(code: types.CodeType) -> str:
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return name_function(name, code.co_filename, code.co_firstlineno)


def _length(dataset: Any, kind: str, size: int | None, inputs: list[int | None]) -> int | None:
    """On paper, since `cardinality()` may call the functions of a `flat_map`."""
    if kind == "TensorSlice":
        rows = dataset._tensors[0].shape[0]
        return None if rows is None else int(rows)
    if kind == "Range":
        start, stop, step = map(_number, (dataset._start, dataset._stop, dataset._step))
        if start is None or stop is None or not step:
            return None
        return min(max(-((start - stop) // step), 0), 2**62)
    lengths = [each for each in inputs if each is not None]
    if kind == "Take" and size is not None:
        return min([size, *lengths])  # at most
    if not inputs or len(lengths) < len(inputs):
        return None
    if kind in _KEEPS_LENGTH:
        return min(lengths)
    if kind == "Skip" and size is not None:
        return max(lengths[0] - size, 0)
    if kind in ("Batch", "ParallelBatch", "PaddedBatch") and size:
        drops_remainder = _number(getattr(dataset, "_drop_remainder", None))
        return lengths[0] // size if drops_remainder else -(-lengths[0] // size)
    return None


def _bytes_of(structure: Any) -> int | None:
    shapes, dtypes = structure["output_shapes"], structure["output_types"]
    if not all(s.is_fully_defined() for s in shapes) or not all(d.is_numeric for d in dtypes):
        return None
    sizes = (math.prod(shape) * dtype.size for shape, dtype in zip(shapes, dtypes, strict=True))
    return min(int(sum(sizes)), 2**62)


def _against_reuse(dataset: Any, call: Transformation, inherited: set[str]) -> set[str]:
    kind, ops, reasons = call.kind, call.ops, {Reuse.SAME, *inherited}
    if kind in ("Take", "Skip", "Shard") and Reuse.SHUFFLED in inherited:
        reasons.add(Reuse.RANDOM)  # other elements in each pass
    if kind in ("TensorSlice", "Tensor") and all(
        t.dtype.name != "string" for t in dataset._tensors
    ):
        reasons.add(Reuse.ARRAYS)
    elif any(map(_READING_OP.search, ops)):  # the arrays only said what to read
        reasons.discard(Reuse.ARRAYS)
    if kind == "Shuffle" or any(op.startswith("Shuffle") for op in ops):
        reasons.add(Reuse.SHUFFLED)
    if kind in ("Repeat", "ShuffleAndRepeat") or "RepeatDataset" in ops:
        reasons.add(Reuse.REPEATED)
    effects = _effects_of_ops(op for op in ops if not re.match("Shuffle|DummySeedGenerator", op))
    if Effect.PYTHON in effects:
        reasons.add(Reuse.PYTHON)
    if kind == "Random" or Effect.STATE in effects:
        reasons.add(Reuse.RANDOM)
    return reasons
