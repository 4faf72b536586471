"""The process of one run: it runs the script to its end from fixed seeds, and tells how it went."""

import contextlib
import functools
import itertools
import os
import random
from typing import Any

from profcb.recording.engine.schedules import Auto
from profcb.recording.frameworks.interception import wrap_method
from profcb.recording.hooks.script import watching
from profcb.recording.hooks.script.imports import AfterImport
from profcb.recording.hooks.script.log_folder import LogFolder
from profcb.recording.hooks.script.main import run_as_main
from profcb.tuning import patches, plans
from profcb.tuning.launch import join
from profcb.tuning.verifying.recorder import Recorder

_SEED = 90_217  # which no script would choose


def _seed_numpy(module: Any) -> None:
    module.seed(_SEED)
    default_rng, seeds = module.default_rng, itertools.count(_SEED)

    @functools.wraps(default_rng)
    def seeded(seed: Any = None) -> Any:
        return default_rng(next(seeds) if seed is None else seed)

    module.default_rng = seeded


def _behind_strategy(dataset: Any) -> Any:
    if type(dataset).__name__ == "DistributedDatasetsFromFunction":
        return getattr(dataset, "_datasets", [None])[0]
    return getattr(dataset, "_original_dataset", dataset)


def _seed(recorder: Recorder) -> None:
    def of_tensorflow(tf: Any) -> None:
        from tensorflow.python.distribute import input_lib
        from tensorflow.python.eager import context

        def iterate(method: Any, caller: object, args: Any, kwargs: Any) -> Any:
            dataset = _behind_strategy(args[0])
            if isinstance(dataset, tf.data.Dataset):  # one that a function is given has lost it
                recorder.iterates(dataset, under_our_seed=context.global_seed() == _SEED)
            return method(*args, **kwargs)

        tf.random.set_seed(_SEED)
        distributed = input_lib.DistributedDataset, input_lib.DistributedDatasetsFromFunction
        for kind in (tf.data.Dataset, *distributed):
            wrap_method(kind, "__iter__", iterate)

    def of_keras(keras: Any) -> None:
        keras.utils.set_random_seed(_SEED)

    random.seed(_SEED)
    actions = {"numpy.random": _seed_numpy, "tensorflow": of_tensorflow}
    AfterImport({**actions, "keras": of_keras, "tf_keras": of_keras}).install()


def main() -> None:
    parent = join()
    command, sources, plan, folder, seconds = parent.recv()  # our own classes would import NumPy
    patches.overlay(sources)
    recorder = Recorder(lambda *outcome: parent.send((True, outcome)))
    _seed(recorder)
    name, options = os.path.basename(command[0]), {"seconds": seconds, "observer": recorder}
    try:
        with (
            plans.applied(plan) if plan else contextlib.nullcontext(),
            watching(name, LogFolder(folder), Auto(), verbose=False, **options),
        ):
            run_as_main(command, as_module=False)
    except plans.PlanError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
