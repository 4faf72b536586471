"""What JAX is doing now. Nothing here starts its runtime, which a script may yet configure."""

import functools
import sys
from types import FrameType
from typing import Any

from profcb.recording.frameworks.interface import Signs

PACKAGES: tuple[str, ...] = ("jax", "jaxlib")
INPUT_RUNNERS: tuple[str, ...] = ("/jax/_src/callback.py", "/jax/_src/debugging.py")
SIGNS = Signs(
    compiles=(
        r"/jax/_src/compiler\.py:.*",
        r"/interpreters/pxla\.py:(compile|lower_sharding_computation)",
        r"/interpreters/partial_eval\.py:trace_to_jaxpr(_dynamic)?",
        r"/jax/_src/pjit\.py:_infer_params",
    ),
    indexes=(
        r"/jax/_src/array\.py:(__getitem__|__iter__)",
        r"/array_methods\.py:_(getitem|chunk_iter)",
    ),
    runs_program=(r"/frameworks/jax/functions\.py:_call", r"/backend/jax/trainer\.py:\w*step\w*"),
    runs_op=(r"/interpreters/pxla\.py:__call__", r"/jax/_src/dispatch\.py:apply_primitive"),
)
# Tracing alone has an event too, but `jax.grad` traces in every step without compiling.
_LOWERED = "/jax/core/compile/jaxpr_to_mlir_module_duration"


@functools.cache
def jax() -> Any:
    import jax

    return jax


def platforms() -> list[str]:
    """Those that have started. With `JAX_PLATFORMS`, the CPU need not be one."""
    return list(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ()))


def is_in_use() -> bool:
    """Whether it has made an array or listed its devices. An import does not tell."""
    return bool(platforms())


class _Compilations:
    def __init__(self) -> None:
        self.count = 0
        jax().monitoring.register_event_duration_secs_listener(self._hear)

    def _hear(self, event: str, duration_secs: float, **details: object) -> None:
        self.count += event == _LOWERED


_compilations = functools.cache(_Compilations)


def tracing_so_far() -> int:
    """A number that grows whenever any function is compiled."""
    return _compilations().count if "jax" in sys.modules else 0


def xla_so_far() -> int:
    return 0  # it compiles only what it has traced


def inside_function() -> bool:
    return not jax()._src.core.trace_state_clean()


def original_lines(frame: FrameType) -> dict[int, tuple[str, str, int]] | None:
    return None
