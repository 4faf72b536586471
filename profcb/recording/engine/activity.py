"""From a thread's stack to what it is doing, and for which line of the user's code."""

import dis
import re
from collections.abc import Callable
from types import CodeType, FrameType
from typing import NamedTuple

from profcb.recording import frameworks
from profcb.recording.account.events import Activity, CodeLine, Doing
from profcb.recording.engine.blame import COMPREHENSIONS, RUNTIMES, Blamer, Code, line_before
from profcb.recording.engine.source_code import Callee, callee_at
from profcb.recording.frameworks import keras_internals
from profcb.recording.frameworks.interface import Signs
from profcb.recording.process.frames import Stack

_OUR_SIGNS = Signs(fetches=(r"/recording/hooks/loop\.py:_batches",))
_SIGNS = [_OUR_SIGNS, keras_internals.SIGNS, *(each.SIGNS for each in RUNTIMES)]
_PATTERNS = {
    sign: re.compile(f"(?:{'|'.join(p for each in _SIGNS for p in getattr(each, sign))})$")
    for sign in Signs._fields
} | {
    "is_ours": re.compile(r"/profcb/(recording|reading|store)/"),
    "imports": re.compile(r"importlib\._bootstrap>:_find_and_load$"),
    "waits_for_thread": re.compile(r"/threading\.py:(wait|join|_wait_for_tstate_lock)$"),
}
_RUNTIME_PACKAGES = {package for each in RUNTIMES for package in each.PACKAGES}
_OF_FRAMEWORK = (Code.FRAMEWORK, Code.FRAMEWORK_HOOK, Code.TRAINING_LOOP, Code.INPUT_RUNNER)
# These have no frame, and can be idle for no other reason.
_READ_RESULTS = ("block_until_ready", "numpy.array", "numpy.asarray")
_ASSIGNMENTS = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_DEEPEST, _MOST_CACHED = 12, 20_000
_FIRST_INSTRUCTIONS = 8


class _Function(NamedTuple):
    owner: Code
    sign: str | None
    package: str
    code: CodeType  # kept, so that its id stays its own


class Activities:
    """Caches what it learns of each function and each call, so that a stack costs microseconds."""

    def __init__(self, blamer: Blamer) -> None:
        self._blamer = blamer
        self._functions: dict[int, _Function] = {}
        self._callees: dict[tuple[int, int], Callee | None] = {}
        self._last_calls: dict[CodeLine, str | None] = {}

    def of(self, stack: Stack, is_busy: Callable[[], bool]) -> Doing:
        """`is_busy` tells whether the thread computes. It takes a moment, and is seldom asked."""
        stack = self._without_entry(stack)
        functions = [self._function(frame) for frame, _, _ in stack]
        signs = [each.sign for each in functions]
        own = self._own_from(functions, 0)
        if "imports" in signs[:own]:
            return Doing(Activity.IMPORT, self._lines(stack, functions, own))
        whole = self._lines(stack, functions, own) if "compiles" in signs else ()
        if "compiles" in signs:  # the user's function that is being traced did not ask for that
            own = self._own_from(functions, len(signs) - signs[::-1].index("compiles"))
        lines, callee = self._lines(stack, functions, own), self._callee(stack, own)
        call = self._call(stack[:own], callee)
        # `iterate` also ends a step and waits for the device, which is no fetch.
        innermost = next((each for each in signs if each in ("fetches", "is_ours")), None)
        if "compiles" in signs:
            activity = Activity.COMPILE
        elif innermost == "fetches":
            activity = Activity.INPUT if signs.index("fetches") < own else Activity.LOADER
        elif any(each.owner is Code.INPUT_RUNNER for each in functions[own:]):
            activity = Activity.LOADER
        else:
            activity = self._beneath(functions[:own], callee, is_busy)
        if lines and (call or callee):
            self._last_calls[lines[-1]] = None if activity == Activity.COMPILE else call
        elif lines and activity == Activity.PYTHON and _is_assigning(stack):
            # In `y = f(y)` this frees the last result, which is part of what calling `f` costs.
            call = self._last_calls.get(lines[-1])
        return Doing(activity, lines, call, whole[len(lines) :], "indexes" in signs[:own])

    def waits_for_thread(self, stack: Stack) -> bool:
        return bool(stack) and self._function(stack[0][0]).sign == "waits_for_thread"

    def _beneath(
        self,
        beneath: list[_Function],
        callee: Callee | None,
        is_busy: Callable[[], bool],
    ) -> str:
        if any(each.sign == "runs_program" for each in beneath[:2]):
            return Activity.PROGRAM
        if not beneath and callee and callee.package in _RUNTIME_PACKAGES:
            return Activity.EAGER_OP if "." in callee.name else Activity.PROGRAM
        innermost = (f for f in beneath if f.sign == "is_ours" or f.owner is not Code.PLUMBING)
        if (frame := next(innermost, None)) and frame.sign == "is_ours":
            return Activity.DEVICE_WAIT if _may_queue() and not is_busy() else Activity.PROFILING
        runs_op = bool(beneath) and beneath[0].sign == "runs_op"
        queues = _may_queue(beneath[0].package if beneath else "")
        if runs_op and not queues:
            return Activity.EAGER_OP
        if is_busy():
            return Activity.EAGER_OP if runs_op else Activity.PYTHON
        if beneath:
            reads_result = beneath[0].owner in _OF_FRAMEWORK
        else:
            reads_result = callee is not None and callee.name in _READ_RESULTS
        return Activity.DEVICE_WAIT if reads_result and queues else Activity.WAITING

    def _without_entry(self, stack: Stack) -> Stack:
        """Python lets us in as it enters a function, for time that its caller has spent."""
        frame, line, instruction = stack[0]
        code = frame.f_code
        if instruction > _FIRST_INSTRUCTIONS or line != code.co_firstlineno or not stack[1:]:
            return stack
        # A short lambda is already inside its call by then.
        is_calling = _operation(code, instruction).startswith("CALL")
        return stack if is_calling or code.co_name == "<module>" else stack[1:]

    def _own_from(self, functions: list[_Function], start: int) -> int:
        """The index of the next frame of the user's, or one past the last frame."""
        places = range(start, len(functions))
        return next((at for at in places if functions[at].owner is Code.USER), len(functions))

    def _lines(self, stack: Stack, functions: list[_Function], own: int) -> tuple[CodeLine, ...]:
        lines: list[CodeLine] = []
        for at in range(len(stack) - 1, own - 1, -1):
            if functions[at].owner is Code.USER:
                frame, number, instruction = stack[at]
                line = CodeLine(
                    *self._blamer.locate(frame, number or line_before(frame, instruction))
                )
                if lines and functions[at].code.co_name in COMPREHENSIONS:
                    line = line._replace(function=lines.pop().function)
                lines.append(line)
        return tuple(lines[-_DEEPEST:])

    def _callee(self, stack: Stack, own: int) -> Callee | None:
        if own == len(stack):
            return None
        frame, _, instruction = stack[own]
        if (key := (id(frame.f_code), instruction)) not in self._callees:
            self._callees[key] = callee_at(frame, instruction)
        return self._callees[key]

    def _call(self, beneath: Stack, callee: Callee | None) -> str | None:
        """The library's function that the line called, past any decorators."""
        if callee and "." in callee.name:
            return callee.name
        of_library = [f for f, _, _ in reversed(beneath) if _package_of(f) != "profcb"]
        named = (f for f in of_library if callee and f.f_code.co_name == callee.name)
        plain = (f for f in of_library if "<" not in getattr(f.f_code, "co_qualname", ""))
        if (frame := next(named, None) or next(plain, None)) is None:
            return callee.name if callee and callee.package not in _RUNTIME_PACKAGES else None
        return f"{_package_of(frame)}.{self._blamer.name_of(frame)}"

    def _function(self, frame: FrameType) -> _Function:
        if id(code := frame.f_code) not in self._functions:
            if len(self._functions) >= _MOST_CACHED:  # a job that keeps making new code
                self._blamer, self._functions, self._callees = Blamer(), {}, {}
                self._last_calls = {}
            name = f"{code.co_filename}:{code.co_name}".replace("\\", "/")
            sign = next((sign for sign, pattern in _PATTERNS.items() if pattern.search(name)), None)
            self._functions[id(code)] = _Function(
                self._blamer.kind_of(frame), sign, _package_of(frame), code
            )
        return self._functions[id(code)]


def _operation(code: CodeType, instruction: int) -> str:
    return dis.opname[code.co_code[max(instruction, 0)]]


def _is_assigning(stack: Stack) -> bool:
    frame, _, instruction = stack[0]
    return _operation(frame.f_code, instruction).startswith(_ASSIGNMENTS)


def _may_queue(package: str = "") -> bool:
    """Whether a device may run behind this package's code. TensorFlow may only be feeding JAX."""
    traced = frameworks.TRACED.values()
    own = [each for each in traced if package in each.runtime.PACKAGES] or traced
    return any(each.queue and each.queue.may_queue() for each in own)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
