"""The lines that built a job's layers, stages, loss and optimizer, which keep none themselves.

`profcb run` notes them as they are made. Any other way in comes too late for that, and looks for
the calls in the source.
"""

import ast
import contextlib
import functools
import linecache
import re
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from profcb.recording.account.events import CodeLine
from profcb.recording.engine.blame import COMPREHENSIONS, Blamer, is_the_users_file
from profcb.recording.engine.source_code import called_name, root_and_attributes
from profcb.recording.frameworks import keras_internals, pipeline
from profcb.recording.frameworks.interception import wrap_method
from profcb.recording.frameworks.interface import Workload
from profcb.recording.frameworks.setup import optimizer_of
from profcb.recording.process.frames import own_frames
from profcb.recording.process.parsing import parse
from profcb.store.manifest import Source
from profcb.store.vocabulary import Owner

_METHODS = {"ParallelMap": "map", "ParallelBatch": "batch", "TensorSlice": "from_tensor_slices"}
_layers: dict[int, tuple[weakref.ref[Any], CodeLine]] = {}
_stages: dict[int, tuple[weakref.ref[Any], CodeLine]] = {}


def watch_layers(keras: Any, blamer: Blamer) -> None:
    """Keras reads the signature of `__init__`, so that is left alone."""

    def made(method: Any, caller: FrameType, args: Any, kwargs: Any) -> Any:
        _note(_layers, layer := method(*args, **kwargs), blamer)
        return layer

    wrap_method(keras.layers.Layer, "__new__", made)


def watch_stages(tensorflow: Any, blamer: Blamer) -> None:
    def made(method: Any, caller: FrameType, args: Any, kwargs: Any) -> Any:
        _note(_stages, args[0], blamer)
        return method(*args, **kwargs)

    wrap_method(tensorflow.data.Dataset, "__init__", made)


def _note(known: dict[int, Any], made: object, blamer: Blamer) -> None:
    with contextlib.suppress(Exception):
        own = filter(blamer.is_the_users, own_frames())
        if frame := next(own, None):
            line, key = CodeLine(*blamer.locate(frame)), id(made)
            if frame.f_code.co_name in COMPREHENSIONS:
                line = line._replace(function=blamer.name_of(next(own, frame)))
            known[key] = weakref.ref(made, lambda _: known.pop(key, None)), line


class Thing(NamedTuple):
    """What the source must be searched for."""

    called: str  # the last word of the call that makes one, after a dot if that is a method
    name: str = ""
    noted: CodeLine | None = None
    is_built_in: bool = True


class Things(NamedTuple):
    layers: dict[str, Thing]  # by path, or by name where the model is not known
    stages: list[Thing]  # one for each of the pipeline's transformations
    other_stages: dict[str, set[CodeLine]]  # of all that exist, by their kind
    owners: dict[str, Thing]  # the loss and the optimizer
    sources: dict[str, str]  # the user's files that may have made them
    unlearning: tuple[str, ...] = ()  # the paths of the layers before the first one that learns


def things_of(workload: Workload, file: str) -> Things:
    """In the job. `file` holds the loop."""
    model, layers = workload.model, dict(keras_internals.layers_by_path(workload.model))
    if not layers:
        namesakes = defaultdict(list)
        for layer, _ in _living(_layers):
            namesakes[vars(layer).get("name") or vars(layer).get("_name")].append(layer)
        layers = {name: own[0] for name, own in namesakes.items() if name and len(own) == 1}
    kinds = defaultdict(set)
    for stage, line in _living(_stages):
        kinds[pipeline.kind_of(stage)].add(line)
    data = getattr(workload.dataset, "_original_dataset", workload.dataset)
    described = pipeline.describe_pipeline(data)
    has_stages = described and described.source == Source.TF_DATA and described.transformations
    is_known = described or data is None  # any other loader may augment, as PyTorch's do
    owners = {Owner.LOSS: getattr(model, "loss", None), Owner.OPTIMIZER: optimizer_of(model)}
    things = Things(
        {
            path: _thing(_layers, each, type(each).__name__, each.name)
            for path, each in layers.items()
        },
        [_thing(_stages, each, f".{_method_of(each)}") for each in pipeline.stages_of(data)]
        if has_stages
        else [],
        dict(kinds),
        {owner: Thing(_class_of(each)) for owner, each in owners.items() if each is not None},
        {},
        tuple(_before_learning(model)) if workload.trains and is_known else (),
    )
    modules = (sys.modules.get(type(each).__module__) for each in layers.values())
    # A notebook's cells are the texts that no file on disk stands behind.
    cells = (name for name, entry in linecache.cache.copy().items() if entry[1:2] == (None,))
    files = {file, *(getattr(each, "__file__", None) or "" for each in modules), *cells}
    own = (each for each in files if each and is_the_users_file(each))
    return things._replace(sources={each: "".join(linecache.getlines(each)) for each in own})


def _before_learning(model: Any) -> Iterator[str]:
    """Only a model that is built as a graph of layers has them in the order in which they run."""
    kinds = {kind.__name__ for kind in type(model).__mro__}
    if kinds.isdisjoint({"Functional", "Sequential"}) or not model.trainable_weights:
        return
    for layer in model.layers:
        if layer.trainable_weights:
            return
        yield from (path for path, _ in keras_internals.layers_by_path(layer, (model,)))


def _living(known: dict[int, tuple[weakref.ref[Any], CodeLine]]) -> Iterator[tuple[Any, CodeLine]]:
    return ((made, line) for ref, line in known.copy().values() if (made := ref()) is not None)


def _thing(known: dict[int, Any], made: object, called: str, name: str = "") -> Thing:
    module = getattr(sys.modules.get(type(made).__module__), "__file__", None)
    is_built_in = module is not None and not is_the_users_file(module)
    return Thing(called, name, known.get(id(made), (None, None))[1], is_built_in)


def _class_of(made: object) -> str:
    """A loss may be a string, a list or a function, and no call of those classes has made it."""
    kind = type(made)
    return "" if kind.__module__ in sys.stdlib_module_names else kind.__name__


def _method_of(stage: object) -> str:
    kind = pipeline.kind_of(stage)
    return _METHODS.get(kind) or re.sub(r"(?<=[a-z])([A-Z])", r"_\1", kind).lower()


class _Call(NamedTuple):
    line: CodeLine
    column: int
    name: str | None  # its `name=` argument, if that is a constant


@functools.lru_cache(maxsize=64)
def _calls_and_imports(file: str, source: str) -> tuple[list[tuple[ast.Call, _Call]], set[str]]:
    try:
        tree = parse(source)
        calls = list(_walk(tree, file, ()))
    except (SyntaxError, ValueError, RecursionError):
        return [], set()
    imports = (
        each for node in ast.walk(tree) if isinstance(node, ast.Import) for each in node.names
    )
    return calls, {each.asname or each.name.partition(".")[0] for each in imports}


def _is_method(call: ast.Call, imported: set[str]) -> bool:
    """`data.map` and `tf.data.Dataset.range` are methods, but not `map` or `np.random.shuffle`."""
    root, words = root_and_attributes(call.func)
    is_of_module = getattr(root, "id", None) in imported and all(map(str.islower, words[:-1]))
    return bool(words) and not is_of_module


def _walk(node: ast.AST, file: str, scope: tuple[str, ...]) -> Iterator[tuple[ast.Call, _Call]]:
    if isinstance(node, ast.Call) and isinstance(word := node.func, (ast.Name, ast.Attribute)):
        names = (each.value for each in node.keywords if each.arg == "name")
        line = CodeLine(".".join(scope[-2:]) or "<module>", file, word.end_lineno or 0)
        name = getattr(next(names, None), "value", None)
        call = _Call(line, word.end_col_offset or 0, name if isinstance(name, str) else None)
        yield node, call
    elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        scope = (*scope, node.name)
    for child in ast.iter_child_nodes(node):
        yield from _walk(child, file, scope)


class Calls:
    """Those in the user's source, by their last word. This needs nothing of the job."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._calls: defaultdict[str, list[_Call]] = defaultdict(list)
        parsed = [_calls_and_imports(file, source) for file, source in sources.items()]
        imported = {name for _, names in parsed for name in names}  # maybe in another cell
        for node, call in (each for calls, _ in parsed for each in calls):
            word = called_name(node) or ""
            self._calls[word].append(call)
            if _is_method(node, imported):
                self._calls[f".{word}"].append(call)

    def only(self, called: str) -> CodeLine | None:
        lines = {call.line for call in self._calls[called]}
        return lines.pop() if len(lines) == 1 else None

    def lines_of(self, things: Sequence[Thing]) -> list[CodeLine | None]:
        """For things in the order in which they were made. What is in doubt gets no line."""
        found = [each.noted or self._named(each) for each in things]
        for called in {each.called for each in things}:
            alike = [at for at, each in enumerate(things) if each.called == called]
            places, taken = [at for at in alike if not found[at]], {found[at] for at in alike}
            calls = sorted(call for call in self._calls[called] if call.line not in taken)
            # With as many calls as things, in one function, each call has made one.
            if len(calls) == len(places) and len({call.line[:2] for call in calls}) == 1:
                for at, call in zip(places, calls, strict=True):
                    found[at] = call.line
        return found

    def _named(self, thing: Thing) -> CodeLine | None:
        lines = {call.line for call in self._calls[thing.called] if call.name == thing.name}
        return lines.pop() if len(lines) == 1 else None
