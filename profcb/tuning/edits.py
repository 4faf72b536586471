"""The edits by which a change is written into a script, as data."""

import os
from typing import NamedTuple, TypeAlias


class Site(NamedTuple):
    """A call in the user's code."""

    called: str  # its last word
    file: str
    line: int
    end: tuple[int, int] | None = None  # its line, and its column in bytes. Python 3.10 has none
    tensorflow: str | None = None  # the name that the module has there

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    @property
    def autotune(self) -> str:
        return f"{self.tensorflow}.data.AUTOTUNE" if self.tensorflow else "-1"


class SetArgument(NamedTuple):
    site: Site
    name: str
    code: str
    position: int | None = None  # at which it may have been given without its name


class Append(NamedTuple):
    """Calls on the result, and then those that are taken out of their own places."""

    site: Site
    code: str
    moved: tuple[Site, ...] = ()


class AppendToData(NamedTuple):
    """Calls on the first argument, with the statements that they need."""

    site: Site
    code: str
    before: tuple[str, ...] = ()


class AtTop(NamedTuple):
    """Statements before the script's first import."""

    site: Site  # only its file counts
    statements: tuple[str, ...]
    after: tuple[str, ...] = ()  # or else after its first import of one of these packages


Edit: TypeAlias = SetArgument | Append | AppendToData | AtTop
