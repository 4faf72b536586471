"""What TensorFlow is doing now: tracing, or running rewritten code. It is imported when needed."""

import contextlib
import ctypes
import functools
import glob
import os
import sys
from types import FrameType
from typing import Any

from profcb.recording.frameworks.interface import Signs
from profcb.recording.process.frames import frames_from, local

PACKAGES: tuple[str, ...] = ("tensorflow",)
INPUT_RUNNERS: tuple[str, ...] = ("/ops/script_ops.py",)
SIGNS = Signs(
    compiles=(
        r"/func_graph\.py:func_graph_from_py_func",
        r"/polymorphic_function\.py:_initialize",
        r"/tracing_compilation\.py:_create_concrete_function",
        r"/client/session\.py:_extend_graph",
    ),
    fetches=(
        r"/data/ops/(multi_device_)?iterator_ops\.py:(__next__|get_next|get_next_as_optional)",
        r"/distribute/input_lib\.py:__next__",
    ),
    indexes=(r"/ops/(tensor_getitem_override|array_ops)\.py:_slice_helper(_var)?",),
    runs_program=(r"/eager/context\.py:call_function", r"/client/session\.py:_call_tf_sessionrun"),
    runs_op=(
        r"/ops/gen_\w+\.py:.*",
        r"/eager/execute\.py:quick_execute",
        r"/framework/ops\.py:_numpy",
    ),
)


@functools.cache
def tensorflow() -> Any:
    import tensorflow

    return tensorflow


def has_started() -> bool:
    """Asking starts no runtime."""
    module = sys.modules.get("tensorflow.python.eager.context")
    context = getattr(module, "context_safe", lambda: None)()  # another thread may be importing it
    return getattr(context, "_context_handle", None) is not None


def tracing_so_far() -> int:
    """A number that grows whenever any tf.function is traced, or compiled by XLA."""
    module = sys.modules.get("tensorflow.python.eager.polymorphic_function.tracing_compilation")
    counter = getattr(module, "_graph_building_time_counter", None)
    return int(counter.get_cell().value()) + xla_so_far() if counter else 0


def xla_so_far() -> int:
    """XLA compiles for each new shape, with no Python running. It numbers the modules it makes."""
    return sum(each.value for each in _next_module_ids()) if "tensorflow" in sys.modules else 0


@functools.cache
def _next_module_ids() -> list[ctypes.c_int]:
    """Either library may have the counter, and where both do, only one is used."""
    folder, found = glob.escape(os.path.dirname(sys.modules["tensorflow"].__file__ or "")), []
    for path in glob.glob(f"{folder}/libtensorflow_*"):
        # A build may not export it, and Windows has no RTLD_NOLOAD.
        with contextlib.suppress(ValueError, OSError, AttributeError):
            library = ctypes.CDLL(path, os.RTLD_NOLOAD)
            found.append(ctypes.c_int.in_dll(library, "_ZN3xla9HloModule22next_unique_module_id_E"))
    return found


def inside_function() -> bool:
    return bool(tensorflow().inside_function())


def original_lines(frame: FrameType) -> dict[int, tuple[str, str, int]] | None:
    """For code that AutoGraph wrote, the user's function, file and line behind each line."""
    if "__autograph_generated_file" not in (file := frame.f_code.co_filename):
        return None
    callers = (f for f in frames_from(frame) if f.f_code.co_name == "converted_call")
    converted = next((local(caller, "converted_f") for caller in callers), None)
    return {
        at.lineno: (to.function_name or "<lambda>", to.loc.filename, to.loc.lineno)
        for at, to in getattr(converted, "ag_source_map", {}).items()
        if at.filename == file
    }
