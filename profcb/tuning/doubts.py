"""Reasons why a change may alter training, which can be told without running anything.

They are asked of the tuned `fit`, and again of every `fit` that a plan is applied to.
"""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import psutil

from profcb.recording.engine.blame import is_the_users_file
from profcb.recording.frameworks.keras_internals import callbacks_in, is_built_in, overrides
from profcb.recording.frameworks.pipeline import Effect, effects_of, functions_of, stages_of
from profcb.recording.process.frames import current_frames, frames_from
from profcb.tuning.job import Job
from profcb.tuning.user_code import Reach

_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_EPOCH_HOOKS = ("on_epoch_begin", "on_epoch_end")
_NOISE = {"rate": "Dropout", "stddev": "GaussianNoise", "dropout": "", "recurrent_dropout": ""}


def _callbacks(job: Job) -> list[Any]:
    given = callbacks_in(job.arguments.get("callbacks"))
    return [each for each in given if not type(each).__module__.startswith("profcb.")]


def _is_own_hook(callback: Any, hook: str) -> bool:
    return overrides(callback, hook) and not is_built_in(getattr(callback, hook))


def own_callback(job: Job) -> str | None:
    """The name of one that runs code which Keras does not ship, once training has begun."""
    hooks = [name for name in vars(job.keras.callbacks.Callback) if name.startswith("on_")]
    hooks = [name for name in hooks if name not in ("on_train_begin", "on_train_end")]
    for each in _callbacks(job):
        given = filter(inspect.isfunction, vars(each).values())  # such as a schedule
        if any(_is_own_hook(each, hook) for hook in hooks) or Reach(*given).state:
            return type(each).__name__
    return None


def batch_callback(job: Job) -> str | None:
    """The name of one that acts on single batches of training."""
    for each in _callbacks(job):
        counts = any(type(vars(each).get(name)) is int for name in ("save_freq", "update_freq"))
        if counts or any(_is_own_hook(each, hook) for hook in _BATCH_HOOKS):
            return type(each).__name__
    return None


def others_running() -> str | None:
    """What else of the script's could change things while it trains."""
    for frame in current_frames().values():
        files = (each.f_code.co_filename for each in frames_from(frame))
        if any(map(is_the_users_file, files)):
            return "another thread of the script"
    return None


def child_running() -> str | None:
    return "a process that the script started" if psutil.Process().children() else None


def loader_of(job: Job, *, with_epochs: bool = False) -> Reach:
    """The Python that makes the batches, and `with_epochs` that which runs between passes."""
    roots = [job.data] if job.is_python_data else []
    if job.chain:
        stages = (each for each in stages_of(job.data) if Effect.PYTHON in effects_of(each))
        roots = [function for stage in stages for function in functions_of(stage)]
    return Reach(*roots, skipped=() if with_epochs else _EPOCH_HOOKS)


def of_reading_ahead(job: Job) -> str | None:
    """A batch that is loaded earlier misses what a callback changes meanwhile."""
    if job.chain and not any(map(_follows_the_script, stages_of(job.data))):
        return None
    spans_epochs = job.arguments.get("steps_per_epoch") and job.chain
    name = own_callback(job) if spans_epochs else batch_callback(job)
    return name and f"batches would be loaded before {name} has run, and it may change them"


def _follows_the_script(stage: Any) -> bool:
    return bool(stage._functions() and effects_of(stage))


def of_compiling(job: Job) -> str | None:
    """A compiled step runs its Python once, and keeps the values that it saw then."""
    if who := own_callback(job) or others_running():
        return f"{who} may change Python values that the step reads"
    step, loader = Reach(job.model), loader_of(job, with_epochs=True)
    if step.state:
        return f"the step's Python would run only once, and {step.state}"
    has_layers = any(hasattr(type(each), "add_weight") for each in loader.objects.values())
    if loader.state and (step.definitions or has_layers):
        return f"the loader may change Python values that the step reads: {loader.state}"
    who = who_draws(job) if job.is_keras_2 else None
    return who and f"{who} draws other random numbers in a graph"


def noise_in(model: Any) -> Iterator[tuple[Any, str, float]]:
    """The layer, the name and the value of each rate of dropout or noise."""
    for layer in model._flatten_layers():
        for name, kind in _NOISE.items():
            value = vars(layer).get(name)
            if kind in type(layer).__name__ and isinstance(value, float) and value:
                yield layer, name, value


def who_draws(job: Job) -> str | None:
    """What draws random numbers in a step."""
    layers = [layer for layer, _, _ in noise_in(job.model)]
    layers += [each for each in job.model._flatten_layers() if "Random" in type(each).__name__]
    if layers:
        return str(layers[0].name)
    return "the model's own code" if Reach(job.model).draws else None


def is_eager(job: Job) -> bool:
    tf = sys.modules.get("tensorflow")
    return bool(job.compiled["run_eagerly"] or (tf and tf.config.functions_run_eagerly()))
