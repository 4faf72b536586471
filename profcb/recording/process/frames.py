"""Reading Python stacks, also those of threads that are running.

Before Python 3.12, any allocation may start a collection, and a finaliser may then let other
threads run. That deadlocks inside `sys._current_frames` (CPython issue 106883), and crashes inside
`f_back` or `f_locals` if the other thread meanwhile returns from the frame. So they are used here
alone, under `uninterrupted`.

A frame keeps its variables and its callers. So no variable may lead to the frame that holds it, or
all that the job's functions have held waits for a collection. A tf.data iterator that is freed so
late can wait half a minute for its autotuner.
"""

import gc
import inspect
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, chain, compress, repeat, takewhile, tee
from types import FrameType
from typing import Any, TypeAlias, TypeVar

# Frames from the innermost, each with its line and its instruction, all of one moment.
Stack: TypeAlias = list[tuple[FrameType, int | None, int]]
_T = TypeVar("_T")
call = operator.methodcaller("__call__")


def uninterrupted(work: Callable[[], _T], *, after: Callable[[], object] = int) -> _T:
    """Runs `work`, which must hold no Python code, with the collector off.

    `map` makes the calls with no bytecode between them, so no other thread ever finds it off.
    Nor does one run between the end of `after`, which may wait, and `work`.
    """
    was_on: list[bool] = []
    note = partial(was_on.extend, map(call, [gc.isenabled]))
    calls = chain((after, note, gc.disable, work), compress([gc.enable], was_on))
    try:
        result: _T = list(map(call, calls))[3]
    except BaseException:
        if any(was_on):
            gc.enable()
        raise
    return result


def current_frames() -> dict[int, FrameType]:
    """The innermost frame of each thread but the caller's."""
    frames = uninterrupted(sys._current_frames)
    del frames[threading.get_ident()]
    return frames


def unless_moved(innermost: dict[int, FrameType], work: Callable[[], _T]) -> list[_T]:
    """The result of `work`, run `uninterrupted`, or none if a thread is now in another frame."""
    now = map(dict.items, map(call, [sys._current_frames]))
    none_moved = map(operator.le, [innermost.items()], now)
    return uninterrupted(partial(list, map(call, compress([work], none_moved))))


def frames_from(frame: FrameType | None) -> list[FrameType]:
    """The frame, of any thread, and then its callers."""
    return uninterrupted(partial(list, _walk(frame)))


def stack_reader(thread: int) -> Callable[[], Stack]:
    """A function with no Python code that reads another thread's stack, for `uninterrupted`."""
    innermost = map(operator.methodcaller("get", thread), map(call, [sys._current_frames]))
    walk = takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))
    frames, lines, instructions = tee(walk, 3)
    line, instruction = operator.attrgetter("f_lineno"), operator.attrgetter("f_lasti")
    read = zip(frames, map(line, lines), map(instruction, instructions), strict=True)
    return partial(list, read)


def is_running(frame: FrameType, thread: int) -> bool:
    if thread == threading.get_ident():
        return frame in own_frames()
    # In one go: a generator that has yielded meanwhile has lost its callers.
    return any(each is frame for each, _, _ in uninterrupted(stack_reader(thread)))


def own_frames() -> Iterator[FrameType]:
    """The caller's frame, and then its callers, each looked up only when it is asked for."""
    return _walk(sys._getframe(1))


def _walk(frame: FrameType | None) -> Iterator[Any]:
    return takewhile(bool, accumulate(repeat("f_back"), getattr, initial=frame))


def local(frame: FrameType, name: str) -> Any:
    """A variable of a frame of any thread, or None."""
    if _may_hold_its_locals(frame):
        return None
    return uninterrupted(partial(getattr, frame, "f_locals")).get(name)


def own_local(frame: FrameType, name: str) -> Any:
    """The same for a frame of this thread, of which nothing stays alive for having been read."""
    if _may_hold_its_locals(frame):
        return None
    variables = frame.f_locals
    value = variables.get(name)
    if type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        variables.clear()  # before Python 3.13 a copy
    return value


def _may_hold_its_locals(frame: FrameType) -> bool:
    """Before Python 3.13, reading a function's variables rewrites what `locals()` gave it."""
    code = frame.f_code
    is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
    return is_function and ("locals" in code.co_names or "vars" in code.co_names)
