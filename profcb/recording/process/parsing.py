"""Parsing Python beside a job that may be parsing too, as AutoGraph does.

Before 3.11.8, Python 3.11 keeps one count of depth for all threads (CPython issue 106905). If a
collection interrupts one parse and lets another run, the first raises SystemError.
"""

import ast
import sys
import time
from functools import partial
from itertools import chain
from typing import Any

from profcb.recording.process.frames import current_frames, frames_from, own_frames, unless_moved

SHARES_DEPTH = (3, 11) <= sys.version_info < (3, 11, 8)
_PATIENCE_SECONDS, _RETRY_SECONDS = 1.0, 0.001


def parse(source: str | bytes, mode: str = "exec") -> Any:
    """As `ast.parse`, but no other parse is inside it or around it."""
    if not SHARES_DEPTH:
        return ast.parse(source, mode=mode)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (trees := _parsed_if_alone(source, mode)):
        if time.monotonic() > deadline:
            raise TimeoutError("the job is in the middle of parsing Python")
        time.sleep(_RETRY_SECONDS)
    return trees[0]


def _parsed_if_alone(source: str | bytes, mode: str) -> list[Any]:
    others = current_frames()
    codes = [frame.f_code for frame in chain(own_frames(), *map(frames_from, others.values()))]
    if ast.parse.__code__ in codes:
        return []
    return unless_moved(others, partial(compile, source, "<unknown>", mode, ast.PyCF_ONLY_AST))
