"""What may be shown of the user's own text. Reports get shared, and it may hold a secret."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

_MOST_CHARACTERS, _LONGEST_STRING = 200, 16
_STRING_OR_COMMENT = re.compile(r"""(\"{3}|'{3}|["'])((?:\\.|(?!\1).)*)(?:\1|$)|#.*""")
_ONE_DASH_OPTION = re.compile(r"-[A-Za-z][\w-]{0,15}")
_SECRET = re.compile(r"key|token|secret|pass|auth|credential", re.IGNORECASE)


def shown(line: str) -> str:
    """A line of code without its comment and its long strings."""

    def cut(found: re.Match[str]) -> str:
        if found[1] is None:
            return ""
        return found[0] if len(found[2]) <= _LONGEST_STRING else f"{found[1]}...{found[1]}"

    code = _STRING_OR_COMMENT.sub(cut, line.strip()[: 10 * _MOST_CHARACTERS])
    return code.strip()[:_MOST_CHARACTERS]


def shown_command(program: Sequence[str], arguments: Sequence[str]) -> str:
    """Without long values, and without those of options that are named like a secret."""
    words, option = [*program[:-1], os.path.basename(program[-1])], ""
    for word in arguments:
        has_one_dash = _ONE_DASH_OPTION.fullmatch(word) and not _SECRET.search(option)
        if has_one_dash or (word.startswith("--") and "=" not in word):
            words.append(option := word)
            continue
        name, equals, value = re.fullmatch(r"(?:([-+\w.]+)(=))?(.*)", word, re.DOTALL).groups("")  # type: ignore[union-attr]
        is_safe = len(value) <= _LONGEST_STRING and not _SECRET.search(name or option)
        words.append(name + equals + (value if is_safe else "..."))
        option = ""
    return shlex.join(words)[:_MOST_CHARACTERS]
