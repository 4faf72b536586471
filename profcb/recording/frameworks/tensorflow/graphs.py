"""Describing and counting the graphs that a trace ran. Nothing is traced, built or run.

Only the functions that take a `Workload` first run in the job, and they do as little as they can.
"""

import functools
import gc
import math
import os
import re
import sysconfig
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from tensorboard.compat.proto.function_pb2 import FunctionDef

from profcb.reading.dialects.interface import Kind, Label
from profcb.reading.dialects.tensorflow import eager_op, is_backward
from profcb.reading.dialects.tensorflow.control_flow import name_in_graph
from profcb.reading.dialects.tensorflow.dataflow import DATA, VARIABLE, Dataflow, Purpose
from profcb.reading.dialects.tensorflow.flat_graph import FlatGraph, Node
from profcb.reading.timeline.loops import op_of_loop
from profcb.reading.timeline.timeline import Timeline
from profcb.recording.frameworks.interface import Ask, MadeOp, StepPrograms, Workload
from profcb.recording.frameworks.programs import Counts, counts_of
from profcb.recording.frameworks.setup import optimizer_of
from profcb.recording.frameworks.tensorflow.program import callee, program_of
from profcb.store.manifest import Claim, Dense, Graph, Weight, While
from profcb.store.vocabulary import name_function

_Stack: TypeAlias = tuple[tuple[str, str, int], ...]

_MOST_FUNCTIONS = 8  # a step that retraces makes a new one each time
_MOST_STACKS = 200
_functions: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_counts: weakref.WeakKeyDictionary[Any, dict[int | None, Counts]] = weakref.WeakKeyDictionary()
_UNKNOWN_SIZE = 32  # mostly that of the batch
_NOT_OWN = r"(site|dist)-packages|__autograph_generated"


def called_functions(timeline: Timeline) -> Counter[str]:
    """How often the steps called each, by its name in the runtime."""
    events, trace = timeline.events, timeline.trace
    calls = events.of_training(events.rows(Kind.EAGER_FUNCTION))
    calls = calls[timeline.stepping.holds(trace.start[calls])]
    return Counter(eager_op(trace.name_of(call)) or "" for call in calls.tolist())


class _Variable(NamedTuple):
    name: str
    shape: tuple[int, ...]
    trainable: bool


class _Optimizer(NamedTuple):
    name: str
    keeps_rows_apart: bool
    dense_options: tuple[str, ...]  # those that make it update every row of a table


class _Freed(Exception):
    """A script may drop its model at any moment, and to keep it would take the script's memory."""


def describe_graph(timeline: Timeline, ask: Ask) -> Graph:
    if not (called := list(called_functions(timeline))):
        return Graph()
    try:
        flat, variables = _flatten(called[:_MOST_FUNCTIONS], ask)
    except _Freed:
        return Graph()
    trainable = [node for node, variable in variables.items() if variable.trainable]
    flow = Dataflow(flat.nodes, trainable, timeline.named_places)
    loops = {node.name: node for node in flat.nodes if node.independent is not None}
    purposes = _purposes(flat, flow, timeline.op_names | set(map(op_of_loop, loops)))
    claimed, updates, penalties = defaultdict(list), defaultdict(list), defaultdict(list)
    for op, purpose in purposes.items():
        if purpose.place[:3] != timeline.named_places.place(op)[:3]:
            claimed[purpose.place[:3]].append(op)
        updates[purpose.updates].append(op)
        penalties[purpose.regularizes].append(op)
    optimizer = ask(_optimizer)
    weights = (
        Weight(
            _short_name(variables[node], flow.layer_of(node)),
            flow.layer_of(node),
            variables[node].shape,
            optimizer.name if optimizer else flow.optimizer_scope(node),
            tuple(_dense_because(flow, node, optimizer)),
            tuple(updates[node]),
            tuple(penalties[node]),
        )
        for node in flow.trained
    )
    return Graph(
        tuple(Claim(*place, tuple(ops)) for place, ops in claimed.items()),
        tuple(weights),
        tuple(
            While(name, bool(node.independent), ask(_source, *node.made_in))
            for name, node in loops.items()
        ),
    )


def live_functions(wanted: Iterable[str]) -> Mapping[str, Any]:
    """A loop need not show us its step function, and TensorFlow keeps no list of them."""
    from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

    if any(name not in _functions for name in wanted):  # the search holds up every thread
        found = (f for f in gc.get_referrers(ConcreteFunction) if type(f) is ConcreteFunction)
        # One that another thread is still making has no name.
        _functions.update({os.fsdecode(getattr(each, "name", "")): each for each in found})
    return dict(_functions)


def _definition(workload: Workload, name: str) -> bytes | None:
    from tensorflow.python.eager.context import context
    from tensorflow.python.framework.errors import NotFoundError

    try:
        return bytes(context().get_function_def(name).SerializeToString())
    except NotFoundError:  # freed since it was found
        return None


def _variables_of(graph: Any) -> tuple[Any, ...] | None:
    """None once one is freed. A graph can be read only while the caller holds them."""
    try:
        return tuple(graph.variables)
    except AssertionError:
        return None


def _captures(
    workload: Workload, names: list[str]
) -> tuple[dict[str, list[int]], dict[int, _Variable]]:
    """The identity of all that each function has captured, and which of those are variables."""
    live, captures, variables = live_functions(names), {}, {}
    for name in filter(live.__contains__, names):
        graph = live[name].graph
        if (held := _variables_of(graph)) is None:
            continue
        for variable in held:
            # The handle of a distributed variable depends on who asks; those of its parts do not.
            for part in getattr(variable, "values", None) or (variable,):
                shape = tuple(size or 0 for size in part.shape)
                variables[id(part.handle)] = _Variable(part.name, shape, part.trainable)
        captures[name] = list(map(id, graph.external_captures + graph.deferred_external_captures))
    return captures, variables


def _optimizer(workload: Workload) -> _Optimizer | None:
    if (optimizer := optimizer_of(workload.model)) is None:
        return None
    name, of_keras_3 = type(optimizer).__name__, type(optimizer).__module__.startswith("keras.")
    options = {
        # Every other way to clip keeps the rows apart.
        Dense.CLIPPING: of_keras_3 and getattr(optimizer, "global_clipnorm", None),
        Dense.WEIGHT_DECAY: getattr(optimizer, "weight_decay", None),
        Dense.EMA: getattr(optimizer, "use_ema", None),
    }
    in_use = tuple(option for option, value in options.items() if value)
    return _Optimizer(name, not of_keras_3 and name == "Adagrad", in_use)


def _flatten(names: list[str], ask: Ask) -> tuple[FlatGraph, dict[Node, _Variable]]:
    @functools.cache
    def definition_of(name: str) -> Any:
        if (definition := ask(_definition, name)) is None:
            raise _Freed
        return FunctionDef.FromString(definition)

    flat, (captures, variables) = FlatGraph(definition_of), ask(_captures, names)
    nodes = {key: Node(variable.name, VARIABLE) for key, variable in variables.items()}
    for name, keys in captures.items():
        given = len(definition_of(name).signature.input_arg) - len(keys)
        flat.add(name, [Node("", DATA)] * given + [nodes.get(k) or Node("", DATA) for k in keys])
    return flat, {nodes[key]: variable for key, variable in variables.items()}


def _purposes(flat: FlatGraph, flow: Dataflow, ops: set[str]) -> dict[str, Purpose]:
    """The purpose of each of these ops, unless ops with different ones bear its name."""
    namesakes = defaultdict(list)
    for node in flat.nodes:
        namesakes[node.name].append(node)
    found = {
        op: set(map(flow.purpose_of, namesakes[name_in_graph(op).rstrip("/")]))
        for op in sorted(ops)
    }
    return {op: purposes.pop() for op, purposes in found.items() if len(purposes) == 1}


def _short_name(variable: _Variable, layer: str | None) -> str:
    path = re.sub(r"(/replica_\d+)?:\d+$", "", variable.name)
    if not layer:
        return path
    _, inside, rest = f"/{path}".rpartition(f"/{layer.rpartition('/')[2]}/")
    return f"{layer}/{rest if inside else path.rpartition('/')[2]}"


def _dense_because(flow: Dataflow, variable: Node, optimizer: _Optimizer | None) -> list[str]:
    itself, its_state = flow.updated_whole(variable)
    if not flow.is_table(variable) or not (itself or its_state):
        return []
    causes = [Dense.REGULARIZER] if flow.is_regularized(variable) else []
    causes += optimizer.dense_options if optimizer else ()
    if not causes or (its_state and not (optimizer and optimizer.keeps_rows_apart)):
        return [Dense.OPTIMIZER, *causes]
    return causes


def _source(workload: Workload, function: str, op: str) -> str | None:
    """The innermost function of the user's that was running when a loop was traced."""
    functions = live_functions(())
    if function not in functions or "gradient_tape/" in op:
        return None
    installed = tuple(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib"))
    for frame in reversed(
        list(functions[function].graph.get_operation_by_name(op).traceback or ())
    ):
        file = frame.filename
        if not file.startswith((*installed, "<frozen")) and not re.search(_NOT_OWN, file):
            return name_function(frame.name, file, frame.lineno)
        if frame.name in ("train_step", "test_step", "predict_step"):
            break  # whoever called `fit` did not write the loop
    return None


def stacks_of(timeline: Timeline, ask: Ask, labels: list[Label]) -> list[list[MadeOp]]:
    """Labels come costliest first. Each stack that is read holds up the job for 0.1 ms."""
    ops = list(dict.fromkeys(op for label in labels for op in label.sources))[:_MOST_STACKS]
    functions = list(called_functions(timeline))[:_MOST_FUNCTIONS]
    stacks = dict(zip(ops, ask(_stacks, functions, list(map(name_in_graph, ops))), strict=True))
    return [[MadeOp(op, *stacks.get(op, ())) for op in label.sources] for label in labels]


def _stacks(workload: Workload, functions: list[str], names: list[str]) -> list[Any]:
    live, by_name = live_functions(functions), defaultdict(list)
    graphs = [live[name].graph for name in functions if name in live]
    for graph in graphs:  # the list grows as it is walked
        for op in graph.get_operations():
            by_name[op.name].append(op)
        called = (getattr(each, "graph", None) for each in list(graph._functions.values()))
        graphs += [each for each in called if each is not None and each not in graphs]

    @functools.cache  # reading one takes long, and most ops share theirs with others
    def frames_of(traceback: Any) -> _Stack:
        return tuple((f.name, f.filename, f.lineno) for f in reversed(list(traceback or ())))

    @functools.cache
    def stack_of(name: str) -> _Stack:
        """Ops of one name in several graphs tell nothing, unless one line made them all."""
        stacks = {frames_of(op.traceback) for op in by_name[name][:_MOST_FUNCTIONS]}
        if len(stacks) > 1 and len(set(map(_own_frame, stacks))) > 1:
            return ()
        return frames_of(by_name[name][0].traceback)

    makers = (next(filter(by_name.__contains__, _makers(name)), None) for name in names)
    return [(stack_of(maker), _expansion(by_name[maker][0])) if maker else () for maker in makers]


def _own_frame(stack: _Stack) -> tuple[str, str, int] | None:
    return next((frame for frame in stack if not re.search(_NOT_OWN, frame[1])), None)


def _expansion(op: Any) -> float:
    def size(tensor: Any) -> float:
        sizes = tensor.shape.as_list() if tensor.shape.rank is not None else [math.inf]
        return math.prod(_UNKNOWN_SIZE if each is None else each for each in sizes)

    made, taken = (max(map(size, each), default=math.inf) for each in (op.outputs, op.inputs))
    return made / taken if taken and math.isfinite(made) else 1.0


def _makers(op: str) -> Iterator[str]:
    """What may be its name in a graph. A gradient is named after its op, as `a/sub/Sum`."""
    scopes = [each.removesuffix("_grad") for each in op.split("/") if each]
    is_gradient = is_backward(op)
    scopes = [each for each in scopes if not re.fullmatch(r"gradient(_tape|s)(_\d+)?", each)]
    for first in range(len(scopes)):  # a call that is inlined puts its name first
        for last in range(len(scopes), first, -1) if is_gradient else [len(scopes)]:
            yield "/".join(scopes[first:last])


def traced_step(timeline: Timeline, ask: Ask) -> StepPrograms:
    calls = called_functions(timeline)
    if timeline.eager_ops / timeline.batches >= 100 or not calls:
        return StepPrograms(missing="the step runs eagerly")
    programs: StepPrograms = ask(_count, calls, timeline.batches)
    return programs


def failed_step(workload: Workload, error: BaseException) -> StepPrograms:
    if named := re.search(r"\[Op:(__inference_[^\]]+)\]", str(error)):
        return _count(workload, Counter([named[1]]), 1)
    return StepPrograms(missing="the failure came from outside a graph")


def _count(workload: Workload, calls: Counter[str], batches: int) -> StepPrograms:
    strategy = workload.strategy
    functions = live_functions(calls)
    if len(calls) > _MOST_FUNCTIONS:
        return StepPrograms(missing="the step is traced again and again")
    if calls.keys() - functions.keys():
        return StepPrograms(
            missing="a function of the step cannot be found, as under an eager tape"
        )
    held = [_variables_of(functions[name].graph) for name in calls]
    if any(variables is None for variables in held):
        return StepPrograms(missing="the script dropped its model before the step was counted")
    local = len(strategy.extended.worker_devices) if strategy else 1
    replicas = strategy.num_replicas_in_sync if strategy else 1
    examples = workload.batch_size and max(workload.batch_size // replicas, 1)
    programs = []
    for name, count in calls.items():
        graph, per_batch = functions[name].graph, count / batches
        if (workload.steps_per_execution or 1) > 1 and (inner := _one_batch(graph)):
            graph, per_batch = inner, 1.0
        known = _counts.setdefault(functions[name], {})
        if examples not in known:
            known[examples] = counts_of(program_of(graph, examples), is_backward)
        programs.append((known[examples], per_batch))
    return StepPrograms(tuple(programs), local, examples and examples * replicas)


def _one_batch(graph: Any) -> Any:
    """Inside Keras's loop over an execution's batches. Keras 3 has a function for one."""
    body = next((callee(op, "body") for op in graph.get_operations() if "While" in op.type), None)
    return body and next((g for g in _inner(body) if "one_step_on_data" in g.name), body)


def _inner(graph: Any) -> Iterator[Any]:
    for op in graph.get_operations():
        if op.type.endswith("PartitionedCall"):
            yield callee(op, "f")
        elif op.type == "If":
            yield from _inner(callee(op, "then_branch"))
