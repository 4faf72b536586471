"""What several commands share."""

import argparse
import contextlib
import importlib.util
import io
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import IO, Any

_PROGRESS_AFTER_SECONDS = 0.5
_CAPTURE_ENDINGS = (".xplane.pb", ".xplane.pb.gz", ".profcb.json")
_OTHER_ENDINGS = {"htm": "html", "md": "markdown"}
FORMATS = ("text", "json", "html", "csv", "markdown")


class UsageError(Exception):
    """The command line asks for something impossible."""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1; got {text!r}")
    return int(text)


def duration(text: str) -> float:
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(s|sec|m|min|h|)\s*", text.lower())
    if not found or not 0 < float(found[1]) < 1e9:
        raise argparse.ArgumentTypeError(f"expected a time such as 90s, 5m or 1h; got {text!r}")
    return float(found[1]) * {"m": 60, "h": 3600}.get(found[2][:1], 1)


def require_tensorflow(command: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise UsageError(f"profcb {command} needs TensorFlow: pip install tensorflow")


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m"
    )
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT [args ...]")


def script_command(arguments: argparse.Namespace) -> tuple[list[str], bool]:
    """The script with its arguments, and whether it is a module."""
    as_module = arguments.module is not None
    command = arguments.module + arguments.script if as_module else arguments.script
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        raise UsageError("name the script to run, or a module after -m")
    if not as_module and not os.path.exists(command[0]):
        raise UsageError(f"{command[0]} does not exist")
    return command, as_module


def add_output_arguments(parser: argparse.ArgumentParser, formats: tuple[str, ...]) -> None:
    parser.add_argument("--format", choices=formats, help="default: by the ending of FILE, or text")
    parser.add_argument("-o", "--output", metavar="FILE", help="write here instead of printing")
    parser.set_defaults(formats=formats)


def chosen_format(arguments: argparse.Namespace) -> str:
    ending = os.path.splitext((arguments.output or "").lower().removesuffix(".gz"))[1][1:]
    ending = _OTHER_ENDINGS.get(ending, ending)
    return str(arguments.format or (ending if ending in arguments.formats else "text"))


def as_json(value: object) -> str:
    return json.dumps(value, indent=1) + "\n"


def emit(content: Any, path: str | None) -> None:
    """Print or save finished text, or anything that rich can draw."""
    from profcb.reading.render import terminal

    if path not in (None, "-"):
        with replacing(str(path)) as file:
            file.write(content if isinstance(content, str) else terminal.to_plain(content) + "\n")
    elif isinstance(content, str):
        terminal.write(content)
    else:
        terminal.show(content)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[str]]:
    """A file that takes the place of `path` only once it is whole. `.gz` compresses it."""
    import gzip

    from profcb.store.content import holds_trace

    if path == "-":
        yield sys.stdout
        return
    target = os.path.realpath(os.path.expanduser(path))
    special = os.path.exists(path) and not os.path.isfile(path)  # /dev/stdout, or a pipe
    if any(name.endswith(_CAPTURE_ENDINGS) for name in (path, target)):
        raise UsageError(f"{path} is the name of a capture's own file; choose another for -o")
    if os.path.isfile(target) and holds_trace(target):
        raise UsageError(f"{path} holds a trace; choose another name for -o")
    partial = path if special else f"{target}.{os.getpid()}.partial"
    try:
        with open(partial, "wb") as raw:
            packed = path.lower().endswith(".gz")
            # The header holds a name for unpackers to use, so that must be the final one.
            stream = gzip.GzipFile(path, "wb", 3, raw) if packed else raw
            with io.TextIOWrapper(stream, "utf-8", "backslashreplace", newline="") as file:
                yield file
        if not special:
            os.replace(partial, target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if not special and os.path.exists(partial):
            os.remove(partial)


@contextlib.contextmanager
def reading_progress() -> Iterator[Callable[[float], None]]:
    """A bar on a terminal, once a read has proved long."""
    began = time.monotonic()
    bar: Any = None

    def update(share: float) -> None:
        nonlocal bar
        if (
            bar is None
            and time.monotonic() - began > _PROGRESS_AFTER_SECONDS
            and sys.stderr.isatty()
        ):
            from tqdm import tqdm

            bar = tqdm(total=1, leave=False, bar_format="reading {percentage:3.0f}% {bar}")
        if bar is not None:
            bar.n = share
            bar.refresh()

    try:
        yield update
    finally:
        if bar is not None:
            bar.close()
