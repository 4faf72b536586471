"""What training changes in a model and around it, kept so that it can be put back."""

import contextlib
import functools
import random
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

from profcb.recording import frameworks
from profcb.recording.frameworks.pipeline import stages_of
from profcb.recording.process.usage import room_bytes
from profcb.tuning import doubts, feed, timing
from profcb.tuning.job import FUNCTIONS, Job
from profcb.tuning.user_code import Reach, is_variable

_MOST_KEPT_BYTES = 2**30


class Snapshot:
    """The first value of each variable that a step can reach, and of its code's own numbers."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._values: dict[int, tuple[Any, Any]] = {}
        self._numbers = [
            (holder, name, value)
            for holder in Reach(model).holders
            for name, value in getattr(holder, "__dict__", {}).items()
            if type(value) in (int, float) and name != "steps_per_execution"
        ]
        self._as_built: dict[int, Any] = {}
        self.note_variables()

    def note_built(self) -> None:
        """A number that building has set stays so. One that changes again counts steps."""
        self.note_variables()
        numbers = enumerate(self._numbers)
        self._as_built = {at: vars(holder).get(name) for at, (holder, name, _) in numbers}

    def note_variables(self) -> None:
        for each in Reach(self._model).objects.values():
            if is_variable(each):
                self._note(each)

    def _note(self, variable: Any) -> None:
        import numpy as np

        if id(variable) not in self._values:
            self._values[id(variable)] = variable, np.array(variable.numpy())

    @contextlib.contextmanager
    def noting_new_variables(self) -> Iterator[None]:
        """An eager step on TensorFlow makes a variable and updates it in one go."""
        if frameworks.of_model(self._model).name != "tensorflow":
            yield
            return
        tf = sys.modules["tensorflow"]

        def create(next_creator: Any, **options: Any) -> Any:
            variable = next_creator(**options)
            if tf.executing_eagerly():
                self._note(variable)
            return variable

        with tf.variable_creator_scope(create):
            yield

    def restore(self) -> None:
        for variable, value in self._values.values():
            variable.assign(value)
        for at, built in self._as_built.items():
            holder, name, first = self._numbers[at]
            if vars(holder).get(name) != built:
                setattr(holder, name, first)
                self._as_built[at] = first


def build(fit: timing.Fit, job: Job, snapshot: Snapshot) -> None:
    """Makes every variable as the first step would, and notes it before anything trains it."""
    model, arguments = job.model, feed.arguments_of(job) | {"steps_per_epoch": 1}

    def only_trace(iterator: Any) -> dict[str, Any]:
        step = functools.partial(model.distribute_strategy.run, model.train_step)
        traced = sys.modules["tensorflow"].function(lambda batch: step(args=(batch,)))
        traced.get_concrete_function(iterator.element_spec)
        snapshot.note_variables()
        return {}

    try:
        if job.backend != "tensorflow":  # Keras builds all before its first epoch
            timing.timed_fit(fit, job, arguments | {"epochs": 0})
        else:
            model.train_function = None if doubts.is_eager(job) else only_trace
            with snapshot.noting_new_variables():
                timing.timed_fit(fit, job, arguments)
    finally:
        model.train_function = None
    snapshot.restore()
    snapshot.note_built()


@contextlib.contextmanager
def left_as_found(job: Job) -> Iterator[None]:
    """All but what a `Snapshot` keeps."""
    model = job.model
    names = [name for name in (*FUNCTIONS, "history", "stop_training") if hasattr(model, name)]
    attributes = {name: getattr(model, name) for name in names}
    try:
        with _keeping_random_state(), _keeping_seeds(job), _keeping_loader(job):
            yield
    finally:
        job.install()
        for name, value in attributes.items():
            setattr(model, name, value)


@contextlib.contextmanager
def _keeping_seeds(job: Job) -> Iterator[None]:
    """Keras 3 keeps them in variables: one for unseeded draws, and one for each random layer."""
    stages = stages_of(job.data) if job.chain else ()
    graphs = [each.function.graph for stage in stages for each in stage._functions()]
    variables = [each for graph in graphs for each in graph.variables]
    with contextlib.ExitStack() as stack:
        if not job.is_keras_2:
            from keras.src.backend.common import global_state

            generator = global_state.get_global_attribute(name := "global_seed_generator")
            stack.callback(global_state.set_global_attribute, name, generator)
            variables += [generator.state] if generator else []
        for each in variables:
            stack.callback(each.assign, each.numpy().copy())
        yield


@contextlib.contextmanager
def _keeping_loader(job: Job) -> Iterator[None]:
    """A PyDataset may shuffle or count as trials' epochs end.

    All of it is put back or nothing, since inputs and labels may be shuffled side by side.
    """
    import numpy as np

    loader = doubts.loader_of(job, with_epochs=True)
    found = list(loader.objects.values()) if job.workers is not None and loader.state else []
    arrays = [each for each in found if isinstance(each, np.ndarray) and each.flags.writeable]
    with contextlib.ExitStack() as stack:
        if found and sum(each.nbytes for each in arrays) < min(room_bytes() / 4, _MOST_KEPT_BYTES):
            for each in found:
                if isinstance(each, (np.random.Generator, np.random.RandomState, random.Random)):
                    _keep_generator(each, stack)
                elif type(each) is list:
                    stack.callback(each.__setitem__, slice(None), each[:])
                elif type(each) is dict:
                    stack.callback(each.update, each.copy())
                    stack.callback(each.clear)
            for array in arrays:
                stack.callback(np.copyto, array, array.copy())
            stack.callback(vars(job.data).update, vars(job.data).copy())
        yield


def _keep_generator(generator: Any, stack: contextlib.ExitStack) -> None:
    if isinstance(generator, random.Random):
        stack.callback(generator.setstate, generator.getstate())
    elif hasattr(generator, "get_state"):
        stack.callback(generator.set_state, generator.get_state())
    else:
        stack.callback(setattr, generator.bit_generator, "state", generator.bit_generator.state)


@contextlib.contextmanager
def _keeping_random_state() -> Iterator[None]:
    import numpy as np

    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextlib.contextmanager
def seeded(job: Job, seed: int) -> Iterator[None]:
    """Each generator that a step may draw from, and for this block alone."""
    import numpy as np

    weights = set(map(id, job.model.weights))
    for variable in job.model.variables:
        if id(variable) not in weights and "seed" in variable.name:  # a layer's, in Keras 3
            variable.assign(variable.numpy() + seed)
    with _keeping_random_state(), contextlib.ExitStack() as stack:
        random.seed(seed)
        np.random.seed(seed)
        if job.backend == "tensorflow":
            from tensorflow.python.eager import context

            # Not by `set_seed`, which would also start the user's own random ops anew.
            own, rng = context.context(), random.Random(seed)
            stack.enter_context(mock.patch.multiple(own, create=True, _seed=seed, _rng=rng))
        yield


@contextlib.contextmanager
def without_dropout(model: Any) -> Iterator[None]:
    """Keras 2 draws other masks each time that a step is traced."""
    found = list(doubts.noise_in(model))
    try:
        for layer, name, _ in found:
            setattr(layer, name, 0.0)
        yield
    finally:
        for layer, name, value in found:
            setattr(layer, name, value)


@contextlib.contextmanager
def compiled_anew(model: Any) -> Iterator[None]:
    """JAX would reuse what it made for other settings, and these would seem to compile at once."""
    own, step = vars(model).get("train_step"), model.train_step
    model.train_function = None
    if frameworks.of_model(model).keras_runs_ahead:
        vars(model)["train_step"] = functools.wraps(step)(lambda *given: step(*given))
    try:
        yield
    finally:
        vars(model).pop("train_step", None)
        vars(model).update({"train_step": own} if own else {})
