"""One call of `fit`: its model, its arguments, and what they tell of the work."""

import math
import sys
import types
from dataclasses import dataclass, field
from typing import Any

from profcb.errors import UnsuitableError
from profcb.recording.frameworks.keras_internals import steps_per_execution
from profcb.recording.frameworks.pipeline import is_indexed
from profcb.tuning.chain import Chain

COMPILE_SETTINGS = ("run_eagerly", "jit_compile", "steps_per_execution")
FUNCTIONS = ("train_function", "test_function", "predict_function", "train_tf_function")


@dataclass(frozen=True)
class Job:
    model: Any
    arguments: dict[str, Any]
    compiled: dict[str, Any] = field(default_factory=dict)
    chain: Chain | None = None  # where the data is a tf.data pipeline
    workers: int | None = None  # where it is a PyDataset

    @staticmethod
    def of(model: Any, arguments: dict[str, Any]) -> "Job":
        data, tf = arguments.get("x"), sys.modules.get("tensorflow")
        compiled = {name: getattr(model, name) for name in COMPILE_SETTINGS}
        compiled["steps_per_execution"] = steps_per_execution(model)
        chain = Chain.of(data) if tf and isinstance(data, tf.data.Dataset) else None
        workers = (
            getattr(data, "_workers", arguments.get("workers", 1)) if is_indexed(data) else None
        )
        return Job(model, arguments, compiled, chain, workers)

    @property
    def keras(self) -> Any:
        is_legacy = any(c.__module__.startswith("tf_keras") for c in type(self.model).__mro__)
        return sys.modules["tf_keras" if is_legacy else "keras"]

    @property
    def is_keras_2(self) -> bool:
        return str(self.keras.__version__).startswith("2.")

    @property
    def backend(self) -> str:
        return str(self.keras.backend.backend())

    @property
    def data(self) -> Any:
        return self.arguments.get("x")

    @property
    def validation(self) -> "Job":
        return Job.of(self.model, {"x": self.arguments.get("validation_data")})

    @property
    def is_python_data(self) -> bool:
        return self.workers is not None or isinstance(self.data, types.GeneratorType)

    @property
    def stride(self) -> int:
        return int(self.compiled["steps_per_execution"])

    @property
    def epochs(self) -> int:
        return max(int(self.arguments.get("epochs", 1) - self.arguments.get("initial_epoch", 0)), 1)

    @property
    def examples(self) -> int | None:
        """Of arrays: those that are trained on."""
        first = self.data
        while isinstance(first, (list, tuple, dict)) and len(first):
            first = next(iter(first.values() if isinstance(first, dict) else first))
        shape: Any = getattr(first, "shape", ())
        if self.workers is not None or not len(shape):
            return None
        validates = self.arguments.get("validation_data") is None
        return int(shape[0] * (1 - self.arguments.get("validation_split", 0) * validates))

    @property
    def batch_size(self) -> int:
        """Of arrays."""
        if (size := self.arguments.get("batch_size")) is not None:
            return int(size)
        asked = self.arguments.get("steps_per_epoch")
        return math.ceil((self.examples or 0) / asked) if asked else 32

    def steps(self) -> int | None:
        """Of an epoch."""
        if (asked := self.arguments.get("steps_per_epoch")) and asked > 0:
            return int(asked)
        return self.batches()

    def batches(self) -> int | None:
        """Of one pass over the data."""
        if self.chain:
            return self.chain.length()
        if self.examples:
            return math.ceil(self.examples / self.batch_size)
        if isinstance(self.data, types.GeneratorType):
            return None
        try:
            return len(self.data)
        except (TypeError, NotImplementedError):
            return getattr(self.data, "num_batches", None)

    def install(self) -> dict[str, Any]:
        """Gives the model and the data these settings, and returns the arguments of `fit`."""
        now = Job.of(self.model, {}).compiled
        if now != self.compiled:
            for name in COMPILE_SETTINGS:
                if now[name] != self.compiled[name]:
                    setattr(self.model, name, self.compiled[name])
            self.model.train_function = self.model.test_function = None
            self.model.predict_function = None
            if self.compiled["jit_compile"] and not self.model.jit_compile:
                raise UnsuitableError("Keras does not compile this model with XLA")
        if self.workers is None:
            return dict(self.arguments)
        if self.is_keras_2:
            return self.arguments | {"workers": self.workers}
        if getattr(self.data, "_workers", 1) != self.workers:
            self.data.workers = self.workers
        return dict(self.arguments)
