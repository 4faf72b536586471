"""A table in a terminal of any width."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.padding import Padding
from rich.text import Text

from profcb.reading.render import views
from profcb.reading.render.terminal import plain, visible

_OF_CODE = ("code", "fix")  # columns whose text must stay as it would be typed


@dataclass
class Grid:
    """Numbers are never cut. A long name loses its middle."""

    table: views.Table
    top: int | None

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        table, rows = self.table, self.table.rows[: self.top]
        yield Text()
        yield Text(table.title, "bold")
        yield from self._lines(rows, options) if rows else ()
        if hidden := len(table.rows) - len(rows):
            yield Text(f"  ... and {hidden} more (--top shows them)", "dim")
        yield from (Padding(plain(note, "dim"), (0, 0, 0, 2)) for note in table.notes)

    def _lines(self, rows: Sequence[views.Cells], options: ConsoleOptions) -> Iterator[Text]:
        names = self.table.columns
        columns = [[views.heading(n), *(_cell(n, row[n], options) for row in rows)] for n in names]
        widths = [max(map(cell_len, column)) for column in columns]
        numeric = list(map(self.table.is_numeric, names))
        wordy = [at for at, is_number in enumerate(numeric) if not is_number]
        while wordy and sum(widths) + 2 * len(widths) > options.max_width:
            if widths[widest := max(wordy, key=widths.__getitem__)] <= 8:
                break
            widths[widest] -= max(1, widths[widest] - options.max_width)
        for at, line in enumerate(zip(*map(shortened, columns, widths), strict=True)):
            cells = "  ".join(map(_padded, line, widths, numeric))
            yield Text(f"  {cells}", "" if at else "dim", no_wrap=True, overflow="ignore")


def _cell(column: str, value: object, options: ConsoleOptions) -> str:
    text = visible(views.cell(column, value))
    text = views.short_name(text) if text.startswith("void ") else text
    if column == "file":
        text = os.path.basename(text)
    elif column not in _OF_CODE:
        text = text.replace("/device:", "")
    return text.encode("ascii", "backslashreplace").decode() if options.ascii_only else text


def _padded(text: str, width: int, right: bool) -> str:
    room = " " * (width - cell_len(text))
    return room + text if right else text + room


def shortened(names: Sequence[str], width: int) -> list[str]:
    """Names that differ still do: each keeps its ends, or else the scopes that tell it apart."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[_cut(name, width, (width - 2) // 3)].append(name)
    found: dict[str, str] = {}
    for short, group in alike.items():
        shared = set.intersection(*(set(name.split("/")) for name in group))
        for name in group:
            *scopes, last = name.split("/")
            telling = "/".join([*(scope for scope in scopes if scope not in shared), "..", last])
            found[name] = _cut(telling, width, 2 * width // 3 - 2) if group[1:] else short
    seen: set[str] = set()
    for name, short in found.items():
        if short in seen:
            mark = f" #{len(seen) + 1}"
            found[name] = _cut(short, width - len(mark), width // 3) + mark
        seen.add(found[name])
    return [found[name] for name in names]


def _cut(text: str, width: int, head: int) -> str:
    if cell_len(text) <= width:
        return text
    start, end = text[:head], text[-width:]
    while start and cell_len(start) > head:
        start = start[:-1]
    while end and cell_len(f"{start}..{end}") > width:
        end = end[1:]
    return f"{start}..{end}"
