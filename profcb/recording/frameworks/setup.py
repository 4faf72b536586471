"""What every framework says of a job in the same way, its number types included."""

import contextlib
import inspect
import platform
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from profcb.recording.frameworks.interface import Workload
from profcb.recording.process.usage import core_count
from profcb.store.manifest import Setup


def common_setup(workload: Workload) -> Setup:
    bases = (cls.__module__.partition(".")[0] for cls in type(workload.model).__mro__)
    keras = sys.modules.get(next((base for base in bases if base in ("keras", "tf_keras")), ""))
    compiled = workload.steps_per_execution is not None  # only Keras's own loops heed `compile`
    return Setup(
        backend=workload.framework.name,
        keras=getattr(keras, "__version__", None),
        python=platform.python_version(),
        cpus=core_count(),
        workers=len(workload.framework.devices.cluster().members) or 1,
        batch_size=workload.batch_size,
        steps_per_execution=workload.steps_per_execution,
        jit_compile=bool(getattr(workload.model, "jit_compile", False)) if compiled else None,
        run_eagerly=bool(getattr(workload.model, "run_eagerly", False)) if compiled else None,
        dtype_policy=dtype_policy(workload.model),
        scales_loss=scales_loss(workload.model) if compiled else None,
        supports_xla=supports_xla(workload.model),
        off_cudnn=tuple(_off_cudnn(workload.model, _cudnn_cells(workload, keras))),
    )


def _layers(model: Any) -> list[Any]:
    return list(model._flatten_layers()) if hasattr(model, "_flatten_layers") else []


def supports_xla(model: Any) -> bool | None:
    """Only Keras 3 tells. It also refuses XLA while ops must be deterministic."""
    if not hasattr(model, "supports_jit"):
        return None
    config = sys.modules.get("tensorflow.python.framework.config")
    is_deterministic = config is not None and config.is_op_determinism_enabled()
    return (
        all(getattr(each, "supports_jit", True) for each in _layers(model)) and not is_deterministic
    )


_CUDNN_NEEDS = {
    "activation": "tanh",
    "recurrent_activation": "sigmoid",
    "recurrent_dropout": 0,
    "unroll": False,
    "use_bias": True,
    "reset_after": True,
}


def _cudnn_cells(workload: Workload, keras: Any) -> tuple[str, ...]:
    """On JAX, Keras 3.13 has no kernel of cuDNN's, and 3.16 has the LSTM's."""
    if workload.framework.name != "jax":
        return "LSTMCell", "GRUCell"
    version = tuple(map(int, re.findall(r"\d+", getattr(keras, "__version__", ""))))
    return ("LSTMCell",) if version >= (3, 16) else ()


def _off_cudnn(model: Any, cells: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for layer in _layers(model):
        cell = type(getattr(layer, "cell", None)).__name__
        if cell not in cells:
            continue
        options = [f"RNN({cell})"] if type(layer).__name__ == "RNN" else []
        if getattr(layer, "use_cudnn", None) is False:
            options.append("use_cudnn=False")
        for name, needed in _CUDNN_NEEDS.items():
            value = getattr(layer, name, needed)
            if (value := getattr(value, "__name__", value)) != needed:
                options.append(f"{name}={value!r}")
        if options:
            yield layer.name, " and ".join(options)


OF_TPU = ("bfloat16",)
_CPU_FLAGS = {"float16": {"avx512_fp16", "amx_fp16"}, "bfloat16": {"avx512_bf16", "amx_bf16"}}
_TENSOR_CORES_SINCE = {"float16": (7, 0), "bfloat16": (8, 0)}


def optimizer_of(model: Any) -> Any:
    """Without the wrapper that scales the loss."""
    optimizer = getattr(model, "optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)


def dtype_policy(model: Any) -> str | None:
    """That of most layers with weights. A mixed model often keeps its last layer in float32."""
    policies = Counter(_policies(model, set()))
    return max(policies, key=lambda name: (policies[name], name != "float32"), default=None)


def _policies(layer: Any, seen: set[int]) -> Iterator[str]:
    seen.add(id(layer))
    inner = getattr(layer, "layers", None)
    if isinstance(inner, (list, tuple)) and inner:
        for each in inner:
            if id(each) not in seen:
                yield from _policies(each, seen)
    elif hasattr(layer, "dtype_policy") and getattr(layer, "built", False) and layer.weights:
        yield str(layer.dtype_policy.name)


def scales_loss(model: Any) -> bool:
    """Under mixed_float16, the optimizer divides gradients by a scale that the step must apply."""
    for kind in type(model).__mro__:
        if (step := vars(kind).get("train_step")) is not None:
            names = set(getattr(getattr(inspect.unwrap(step), "__code__", None), "co_names", ()))
            is_of_keras = kind.__module__.startswith(("keras.", "tf_keras."))
            if is_of_keras or names & {"scale_loss", "get_scaled_loss", "minimize"}:
                return True
            if "train_step" not in names:  # otherwise it calls that of its base class
                return False
    return False


def fast_dtypes_of(gpu_capabilities: Collection[tuple[int, ...]]) -> tuple[str, ...] | None:
    """Those of the GPUs if there are any, else of the CPU. None for unknown hardware."""
    if gpu_capabilities:
        oldest = min(gpu_capabilities)
        fast = tuple(name for name, since in _TENSOR_CORES_SINCE.items() if oldest >= since)
        return fast if oldest else None
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("flags"):  # x86 alone has this line
                return tuple(name for name, own in _CPU_FLAGS.items() if own & set(line.split()))
    return None
