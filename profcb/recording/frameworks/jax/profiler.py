"""The one caller of JAX's profiler."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from profcb.recording.frameworks.interception import wrap_lock
from profcb.recording.frameworks.interface import Levels, ProfilerBusyError, Workload
from profcb.recording.frameworks.jax.input_trace import InputTrace, with_input
from profcb.recording.frameworks.jax.runtime import jax, platforms
from profcb.recording.frameworks.tensorflow import profiler as tensorflow_profiler
from profcb.recording.frameworks.tensorflow.runtime import has_started
from profcb.store.discovery import TRACE_SUFFIX
from profcb.store.vocabulary import LIVE_ARRAYS

_FILE = f"jax{TRACE_SUFFIX}"
_MOST_ARRAYS = 5000
_open: list[tuple[Any, str, InputTrace]] = []  # at most one


def before_others_profile(make_way: Callable[[], None]) -> None:
    wrap_lock(jax()._src.profiler._profile_state, "lock", make_way)
    if has_started():
        tensorflow_profiler.before_others_profile(make_way)


@contextlib.contextmanager
def _without_importing_tensorflow() -> Iterator[None]:
    """An older JAX switches TensorFlow's annotations on, and would import it for that alone."""
    names = ["tensorflow", "tensorflow.python.profiler.trace"]
    if "tensorflow" in sys.modules or jax().__version_info__ >= (0, 10):
        names = []
    sys.modules.update({name: ModuleType(name) for name in names})
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]


def start(folder: str, levels: Levels) -> None:
    """Not by `start_trace`, whose `stop_trace` takes four times as long to write JSON as well."""
    internals = jax()._src.profiler
    others = (getattr(internals._profile_state, n, None) for n in ("profile_session", "session"))
    if _open or any(session is not None for session in others):  # the name changed in 0.12
        raise ProfilerBusyError
    if folder:
        jax().devices()  # an accelerator's tracer comes with its plug-in
    options = jax().profiler.ProfileOptions()
    options.host_tracer_level = levels.host_tracer_level
    options.python_tracer_level = levels.python_tracer_level
    if not levels.device_tracer_level and hasattr(options, "device_tracer_level"):
        options.device_tracer_level = 0
    with _without_importing_tensorflow():
        session = internals._profiler.ProfilerSession(options)
    _open.append((session, folder, InputTrace(folder, levels, marker)))


def stop(*, save: bool) -> None:
    session, folder, of_input = _open.pop()
    try:
        of_input.stop(save=save)
    finally:
        with _without_importing_tensorflow():
            data = session.stop()
    if save:
        Path(folder, _FILE).write_bytes(data)


def saved_trace(folder: str) -> str:
    return with_input(os.path.join(folder, _FILE), folder)


def marker(name: str, /, **stats: object) -> Any:
    """An event that begins now, and ends at its `__exit__`."""
    return jax().profiler.TraceAnnotation(name, **stats)


def probes() -> tuple[Callable[[], bool], Callable[[], bool]] | None:
    """The cheapest tests of whether a profiler records, and of whether ops run at once."""
    if "jax" not in sys.modules:
        return None
    return jax().profiler.TraceAnnotation.is_enabled, jax()._src.core.trace_state_clean


def note_memory() -> None:
    """On a CPU, JAX traces no allocation."""
    arrays = jax().live_arrays("cpu") if "cpu" in platforms() else []
    if 0 < len(arrays) <= _MOST_ARRAYS:
        held = sum(each.on_device_size_in_bytes() for each in arrays if not each.is_deleted())
        marker(LIVE_ARRAYS, allocator_name=LIVE_ARRAYS, bytes_allocated=held).__exit__(
            None, None, None
        )


def reason_not_to_record(workload: Workload, *, first_step: bool) -> str | None:
    if jax().__version_info__ < (0, 7):
        return (
            "profcb misreads the traces of JAX 0.6 and older, so nothing is captured. Upgrade JAX."
        )
    return None


def reason_to_record_alone() -> str | None:
    return None


if hasattr(os, "register_at_fork"):
    _of_parent: list[object] = []  # kept, since dropping a session stops it
    os.register_at_fork(after_in_child=lambda: _of_parent.extend(_open.pop() for _ in _open[:]))
