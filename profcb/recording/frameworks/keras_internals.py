"""All that profcb takes from Keras beyond its public API. CONTRIBUTING.md lists it too."""

import contextlib
import inspect
import itertools
import numbers
import re
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeAlias

from profcb.recording.frameworks.arguments import size_of_batch
from profcb.recording.frameworks.interface import Signs
from profcb.recording.frameworks.pipeline import batch_size_of_dataset
from profcb.recording.frameworks.tensorflow.devices import real_strategy
from profcb.recording.process.frames import own_frames, own_local
from profcb.recording.process.messages import Warnings
from profcb.store.vocabulary import Phase

CALLS = {Phase.TRAIN: "fit", Phase.TEST: "evaluate", Phase.PREDICT: "predict"}
PHASES = {call: phase for phase, call in CALLS.items()}
_MODULES = ("keras.", "tf_keras.")
PACKAGES: tuple[str, ...] = ("keras", "tf_keras", "optree")  # Keras walks its trees with the last
INPUT_RUNNERS: tuple[str, ...] = ("/py_dataset_adapter.py", "/utils/data_utils.py")
SIGNS = Signs(
    fetches=(
        r"/trainers/data_adapters/\w+\.py:(?!__init__|get_data_adapter)\w*(_iterator|batch|__next__)",
    )
)
FETCH_OF_STEPS = "get_next_as_optional"
Fetch: TypeAlias = Callable[[], Any]
_DEFAULT_BATCH_SIZE = 32
_warnings = Warnings()


class ServesTfKeras:
    """What tf-keras asks of a callback, beyond what Keras 3's base class has."""

    def __init__(self) -> None:
        self._supports_tf_logs = True  # or it would wait for the device to convert the logs
        self._chief_worker_only = None

    def _implements_train_batch_hooks(self) -> bool:
        return True

    _implements_test_batch_hooks = _implements_predict_batch_hooks = _implements_train_batch_hooks


def _missed(what: str, loss: str) -> None:
    _warnings.once(what, f"this Keras does not show {what} where it used to, so {loss}.")


def is_of_keras(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith(_MODULES))


def running_calls() -> Iterator[FrameType]:
    """Each running `fit`, `evaluate` or `predict` of Keras itself, the innermost first."""
    for frame in own_frames():
        if frame.f_code.co_name in CALLS.values() and is_of_keras(frame):
            yield frame


def running_call() -> FrameType | None:
    return next(running_calls(), None)


def list_that_calls(callback: Any) -> Any:
    """Called from a hook: the CallbackList that holds this callback, if one does."""
    callers = itertools.islice(own_frames(), 1, 13)
    owners = (own_local(frame, "self") for frame in callers if is_of_keras(frame))
    lists = [owner for owner in owners if is_callback_list(owner)]
    if not lists and running_call():
        _missed("its list of callbacks", "other callbacks are not timed")
    return next((each for each in lists if any(c is callback for c in each.callbacks)), None)


def is_callback_list(value: object) -> bool:
    return any(cls.__name__ == "CallbackList" for cls in type(value).__mro__)


def callbacks_in(given: Any) -> list[Any]:
    """The members of a `callbacks` argument, in the order that Keras calls them."""
    if is_callback_list(given):
        return list(given.callbacks)
    if isinstance(given, dict):  # Keras flattens it as a tree, which sorts a plain one
        keys = given if isinstance(given, OrderedDict) else sorted(given)
        given = [given[key] for key in keys]
    if isinstance(given, (list, tuple)):
        return [member for each in given for member in callbacks_in(each)]
    return [] if given is None else [given]


def overrides(callback: Any, hook: str) -> bool:
    function = getattr(getattr(callback, hook, None), "__func__", None)
    inherited = getattr(function, "__qualname__", "").startswith("Callback.")
    return hasattr(callback, hook) and not (inherited and is_built_in(function))


def may_stop(callback: Any) -> bool:
    """Whether any method of it names `stop_training`."""
    methods = (each for kind in type(callback).__mro__ for each in vars(kind).values())
    codes = (getattr(each, "__code__", None) for each in methods)
    return any("stop_training" in code.co_names for code in codes if code)


def is_built_in(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] in PACKAGES


def steps_per_execution(model: Any) -> int:
    steps: Any = getattr(model, "steps_per_execution", None)  # a variable, in Keras 2
    return int(steps.numpy() if hasattr(steps, "numpy") else steps or 1)


def wrap_fetches(wrap: Callable[[Fetch, str], Fetch], wrapped: weakref.WeakSet[Any]) -> None:
    """Called from a batch hook. A fetch that lies outside the graph then goes through `wrap`."""
    iterator = own_local(frame, "iterator") if (frame := running_call()) else None
    if frame and iterator is None:
        iterator = own_local(frame, "dataset_or_iterator")  # in Keras 2's `evaluate`
    if frame and iterator is None:
        _missed("its iterator", "the wait for input is known inside windows alone")
    if not hasattr(iterator, FETCH_OF_STEPS) or iterator in wrapped:
        return
    wrapped.add(iterator)
    for name in (FETCH_OF_STEPS, "_next_internal"):
        if hasattr(iterator, name):
            setattr(iterator, name, wrap(_fetch_of(iterator, name), name))


def _fetch_of(iterator: Any, name: str) -> Fetch:
    # Held weakly, or a dropped iterator would keep its threads and buffers until a collection.
    method, held = getattr(type(iterator), name), weakref.ref(iterator)
    return vars(iterator).get(name) or (lambda: method(held()))


def follow_batches(
    fetch: Callable[[Iterator[Any]], Any], ended: Callable[[], None], followed: weakref.WeakSet[Any]
) -> None:
    """Called before a pass. `fetch` takes each batch, and `ended` follows each batch's hooks.

    Unlike a hook at a batch's end, this neither makes Keras wait nor moves to another thread.
    """
    if (frame := running_call()) is None:
        return
    if not hasattr(passes := own_local(frame, "epoch_iterator"), "_enumerate_iterator"):
        _missed("its batches", "the wait for input is not known")
        return
    if passes in followed:
        return
    followed.add(passes)
    earlier, held = vars(passes).get("_enumerate_iterator"), weakref.ref(passes)
    method = type(passes)._enumerate_iterator

    def each_batch() -> Iterator[Any]:
        for *place, iterator in earlier() if earlier else method(held()):
            yield *place, map(fetch, itertools.repeat(iterator))
            ended()

    passes._enumerate_iterator = each_batch


def hear_of_failures(failed: Callable[[BaseException], None]) -> None:
    """Called from a hook. `failed` sees what the call's batches raise, which then goes on."""
    frame = running_call()
    passes = own_local(frame, "epoch_iterator") if frame else None
    passes = own_local(frame, "data_handler") if frame and passes is None else passes  # in Keras 2
    if not hasattr(passes, "catch_stop_iteration") or "catch_stop_iteration" in vars(passes):
        return
    method, held = type(passes).catch_stop_iteration, weakref.ref(passes)  # type: ignore[union-attr]
    vars(passes)["catch_stop_iteration"] = lambda: _Overheard(method(held()), failed)


class _Overheard:
    def __init__(self, block: Any, failed: Callable[[BaseException], None]) -> None:
        self._block, self._failed = block, failed

    def __enter__(self) -> Any:
        return self._block.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        if not (handled := self._block.__exit__(kind, error, traceback)) and error is not None:
            self._failed(error)
        return handled


def batches_in(fetched: Any) -> int | None:
    """Where the data ran out inside an execution of several."""
    return len(fetched) if type(fetched).__name__ == "PartialBatchList" else None


def hooks_on_other_threads(callbacks: Any) -> set[str]:
    """Keras 3 hands the ends of batches to a pool, unless a callback needs them at once."""
    pooled = (phase for phase in CALLS if getattr(callbacks, f"_async_{phase}", False))
    return {f"on_{phase}_batch_end" for phase in pooled}


def validation_steps() -> int | None:
    steps = own_local(frame, "steps") if (frame := running_call()) else None
    return int(steps) if isinstance(steps, numbers.Integral) and int(steps) > 0 else None


def validation_length() -> int | None:
    """The batches of a whole pass, where Keras knows them."""
    if (frame := running_call()) is None:
        return None
    length = getattr(own_local(frame, "epoch_iterator"), "_num_batches", None)
    length = length or getattr(own_local(frame, "data_handler"), "inferred_steps", None)
    return int(length) if length else None


def join_list(callbacks: Any, callback: Any) -> None:
    """Add to a ready-made CallbackList, which Keras takes as it is."""
    callback.set_params(getattr(callbacks, "params", None))
    callbacks.callbacks.append(callback)
    for phase in CALLS:  # tf-keras decides these once
        if hasattr(callbacks, flag := f"_should_call_{phase}_batch_hooks"):
            setattr(callbacks, flag, True)
        if hasattr(callbacks, flag := f"_async_{phase}") and not callback.async_safe:
            setattr(callbacks, flag, False)


def leave_list(callbacks: Any, callback: Any) -> None:
    callbacks.callbacks[:] = [other for other in callbacks.callbacks if other is not callback]


def data_of_running_call() -> tuple[Any, int | None]:
    """The data, unless it is arrays, and the batch size as far as the arguments tell it."""
    if (frame := running_call()) is None:
        modules = (each.f_globals.get("__name__", "") for each in own_frames())
        if any(re.fullmatch(r"(tf_)?keras\..*train(er|ing)", module) for module in modules):
            _missed("its running call", "a crash is noticed only at exit")
        return None, None  # otherwise the user's own loop calls the hooks
    data, asked = own_local(frame, "x"), own_local(frame, "batch_size")
    if "batch_size" not in frame.f_code.co_varnames:
        _missed("the batch size of a call", "it is taken to be the default")
    if data is None:
        _missed("the data of a call", "map functions are not named")
    if hasattr(data, "element_spec"):
        return data, batch_size_of_dataset(data)
    examples = size_of_batch(data)
    if examples is None:
        return None if isinstance(data, (list, tuple, dict)) else data, None
    return None, min(int(asked or _DEFAULT_BATCH_SIZE), examples)


def examples_seen(model: Any, phase: str) -> int | None:
    """Since the epoch began. Keras's own steps weigh the mean loss by each batch's size."""
    step = getattr(type(model), f"{phase}_step", None)
    strategy = real_strategy(getattr(model, "distribute_strategy", None))
    # Under any other strategy, reading a metric talks to other workers.
    local = strategy is None or type(strategy).__name__ == "MirroredStrategy"
    if not local or not getattr(step, "__module__", "").startswith(_MODULES):
        return None
    tracker = next((metric for metric in model.metrics if metric.name == "loss"), None)
    if not hasattr(tracker, "count"):
        _missed("its count of examples", "the batch size may be unknown")
        return None
    return int(tracker.count.numpy())  # type: ignore[union-attr]


def batches_trained(model: Any) -> int | None:
    """The optimizer's count of batches, where it does count every one."""
    optimizer = getattr(model, "optimizer", None)
    if optimizer is None or hasattr(optimizer, "inner_optimizer"):
        return None
    if (counter := getattr(optimizer, "_iterations", None)) is None:
        _missed("its count of batches", "an epoch's last execution may be counted too long")
    return None if counter is None else int(counter.numpy())


def layer_paths(layer: Any) -> Iterator[str]:
    return (path for path, _ in layers_by_path(layer))


def layers_by_path(layer: Any, parents: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """`model/block/dense` for each layer. A built-in layer counts as one, whatever it holds."""
    if hasattr(layer, "fit") and hasattr(layer, "layers") and not hasattr(layer, "_flatten_layers"):
        _missed("a model's layers", "layers are guessed from the names of ops")
    if not hasattr(layer, "_flatten_layers") or any(layer is parent for parent in parents):
        return
    yield "/".join(each.name for each in (*parents, layer)), layer
    if shows_its_layers(layer):
        for inner in layer._flatten_layers(include_self=False, recursive=False):
            yield from layers_by_path(inner, (*parents, layer))


def design_of(model: Any) -> int | None:
    """The same number for models whose layers are of the same classes, with the same options."""

    def options(layer: Any) -> Iterator[object]:
        yield type(layer)
        for name, value in vars(layer).items():
            is_plain = isinstance(value, (int, float, str)) or inspect.isfunction(value)
            if is_plain and name != "name" and not name.startswith(("_", "built", "stop_")):
                yield name, getattr(value, "__name__", value)

    with contextlib.suppress(Exception):  # a model that is not built as we expect
        layers = (layer for _, layer in layers_by_path(model) if layer is not model)
        return hash(tuple(option for layer in layers for option in options(layer)))
    return None


def weights_by_layer(
    layer: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each weight once, with the path of the layer that the table of layers has for it."""
    if not hasattr(layer, "_flatten_layers"):
        return
    left = {id(weight): weight for weight in layer.weights} if layer.built else {}
    if shows_its_layers(layer):
        for inner in layer._flatten_layers(include_self=False, recursive=False):
            for found in weights_by_layer(inner, (*path, inner.name)):
                if left.pop(id(found[1]), None) is not None or not layer.built:
                    yield found
    yield from ((path, weight) for weight in left.values())


def shows_its_layers(layer: Any) -> bool:
    return hasattr(layer, "fit") or not type(layer).__module__.startswith(_MODULES)


def has_made_layers() -> bool:
    """On this thread. Keras numbers each thing that it names, and a model has at least one."""
    state = sys.modules.get("keras.src.backend.common.global_state")
    return state is None or bool(state.get_global_attribute("object_name_uids"))
