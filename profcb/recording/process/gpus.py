"""What NVIDIA's driver tells of the job's GPUs. Without a GPU in use, NVML is never loaded."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from profcb.recording.account.events import GpuSampled

PERIOD_SECONDS = 1.0
_USABLE_SHARE = 0.9  # the driver and the libraries keep the rest
# A cap on power, a slowdown by the hardware, and the limits on heat. An idle GPU is not throttled.
_THROTTLING = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


@functools.cache
def _nvml() -> Any:
    """None without a driver."""
    with contextlib.suppress(Exception):
        import pynvml

        pynvml.nvmlInit()
        return pynvml
    return None


def _ask(function: str, *arguments: object) -> Any:
    try:
        return getattr(_nvml(), f"nvmlDevice{function}")(*arguments)
    except (_nvml().NVMLError, AttributeError):  # the driver or the binding lacks it
        return None


def _handles(ordinals: Sequence[int]) -> list[Any]:
    """NVML lists all of the machine's, and CUDA numbers those that are visible."""
    if not ordinals or _nvml() is None:
        return []
    every = [_ask("GetHandleByIndex", at) for at in range(_ask("GetCount") or 0)]
    names = [each.strip() for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    visible = [_named(name, every) for name in names if name] or every
    chosen = [visible[at] for at in ordinals if at < len(visible)]
    is_in_order = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or not all(
        name.isdecimal() for name in names if name
    )
    if is_in_order or len(chosen) == len(every) or len({_ask("GetName", h) for h in every}) == 1:
        return list(filter(None, chosen))
    # CUDA puts the fastest first. A container's process has another id there, and then gets none.
    return [each for each in every if os.getpid() in _processes(each)]


def _named(name: str, every: list[Any]) -> Any:
    if name.isdecimal():
        return every[int(name)] if int(name) < len(every) else None
    alike = (each for each in every if (_ask("GetUUID", each) or "").startswith(name))
    return next(alike, None) or _ask("GetHandleByUUID", name)


def _processes(handle: Any) -> list[int]:
    return [each.pid for each in _ask("GetComputeRunningProcesses", handle) or ()]


def _read(number: int, handle: Any) -> GpuSampled:
    rates, memory = _ask("GetUtilizationRates", handle), _ask("GetMemoryInfo", handle)
    if (reasons := _ask("GetCurrentClocksEventReasons", handle)) is None:
        reasons = _ask("GetCurrentClocksThrottleReasons", handle)  # its name before driver 535
    return GpuSampled(
        number,
        _ask("GetName", handle) or "GPU",
        None if rates is None else min(rates.gpu / 100, 1.0),
        None if memory is None else int(memory.used),
        None if reasons is None else bool(reasons & _THROTTLING),
    )


def usable_bytes(ordinals: Sequence[int]) -> int | None:
    """About what a framework can have of the first GPU, if it has that to itself."""
    memory = next((_ask("GetMemoryInfo", each) for each in _handles(ordinals)), None)
    return None if memory is None else int(_USABLE_SHARE * memory.total)


class Meter:
    """Reads on a thread of its own, since starting NVML takes long and a sick driver can hang."""

    def __init__(self, ordinals: Sequence[int], tell: Callable[[GpuSampled], None]) -> None:
        self._stopped = threading.Event()
        threading.Thread(
            target=self._run, args=(ordinals, tell), name="profcb-gpus", daemon=True
        ).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, ordinals: Sequence[int], tell: Callable[[GpuSampled], None]) -> None:
        with contextlib.suppress(Exception):
            handles = _handles(ordinals)
            while handles and not self._stopped.wait(PERIOD_SECONDS):
                for number, handle in enumerate(handles):
                    tell(_read(number, handle))
