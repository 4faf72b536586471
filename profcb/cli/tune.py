"""Time changes to a script's fit, and print the ones that make it faster."""

from __future__ import annotations

import argparse
import math
import os
import shlex
import sys
import tempfile
import time
from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING

from profcb.cli import common
from profcb.cli.common import UsageError

if TYPE_CHECKING:
    from profcb.reading.results.tuning import Trial, Tuning
    from profcb.tuning.launches import Launches

INTERRUPTED = 130
_TRIAL_SECONDS = 0.6
_ALLOWABLE = ("precision", "batch-size", "unproven")


def _allowed(text: str) -> list[str]:
    words = [word.strip().lower().replace("_", "-") for word in text.split(",")]
    if not set(words) <= set(_ALLOWABLE):
        raise argparse.ArgumentTypeError(
            f"expected precision, batch-size or unproven; got {text!r}"
        )
    return words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "profcb tune [options] (SCRIPT | -m MODULE) [args ...]"
    parser.add_argument(
        "--budget", type=common.duration, default=120.0, metavar="SECONDS", help="default: 120"
    )
    parser.add_argument(
        "--allow",
        type=_allowed,
        action="extend",
        default=[],
        metavar="precision,batch-size,unproven",
        help="also keep such changes, which can alter what is learned",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="save the plan; a name that ends in .patch or .diff saves a patch, and .html a page",
    )
    common.add_script_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    from profcb.reading.render import html, terminal, tuning
    from profcb.tuning.launches import Launches
    from profcb.tuning.patches import ENDINGS

    command, as_module = common.script_command(arguments)
    if os.name != "posix":
        raise UsageError("profcb tune needs Linux or macOS; elsewhere, call profcb.tune()")
    if output := arguments.output:
        _require_place(output, command[0])
    wants_patch = bool(output and output.lower().endswith(ENDINGS))
    with tempfile.TemporaryDirectory(prefix="profcb-tune-") as folder:
        launches = Launches(command, as_module, folder, time.monotonic() + arguments.budget)
        try:
            result, interrupted = _tuned(arguments, launches, command[0])
            terminal.show(tuning.summary(result))
            if wants_patch and result.changes:
                _write_patch(result, launches, output, command, as_module, folder)
        finally:
            launches.keep_only()
    if output and output.lower().endswith((".html", ".htm")):
        common.emit(html.tuning_page(result), output)
    elif wants_patch and not result.changes:
        terminal.say(f"There is nothing to change, so {output} is not written.")
    elif output and not wants_patch:
        common.emit(common.as_json(result.to_dict()), output)
        if result.changes:
            script = ["-m", *command] if as_module else command
            words = ["profcb", "run", "--apply", output, *script]
            terminal.say(f"Run with them:  {shlex.join(words)}")
    return INTERRUPTED if interrupted else 0


def _write_patch(
    result: Tuning,
    launches: Launches,
    output: str,
    command: list[str],
    as_module: bool,
    folder: str,
) -> None:
    from profcb.reading.render.terminal import say, visible, write
    from profcb.tuning import editing, patches
    from profcb.tuning.candidates import of_process
    from profcb.tuning.launches import Launches
    from profcb.tuning.trials import OutOfTimeError, TrialError

    settings = {change.name: change.value for change in result.changes}
    launches.deadline = math.inf
    try:
        sources, left_out = editing.edited(launches.ask({}, "edits", settings))
        launches.keep_only()
        for change in (each for each in result.changes if each.name in left_out):
            say(f"Not in the patch, since {left_out[change.name]}:  {change.code}")
        if not sources:
            say(f"No change has a safe place, so {output} is not written. A plan needs none.")
            return
        patched = Launches(command, as_module, folder, math.inf, sources)
        try:
            # Preparing fails where the patch has not brought one of these about.
            written = {name: value for name, value in settings.items() if name not in left_out}
            seconds = patched.ask({}, "prepare", of_process(written))
            seconds += median(patched.ask({}, "time", {}, _TRIAL_SECONDS) for _ in range(3))
        finally:
            patched.keep_only()
    except (TrialError, OutOfTimeError) as error:
        raise UsageError(
            f"{output} is not written, since the patched copy failed: {error}"
        ) from error
    patch = patches.diff(sources)
    with common.replacing(output) as file:
        file.buffer.write(patch)  # type: ignore[attr-defined]  # in the encodings of the user's files
    lines = patch.decode(errors="backslashreplace").splitlines()
    write("".join(f"{visible(line, keep=chr(9))}\n" for line in ["", *lines, ""]))
    assert result.forecast
    speedup = result.forecast.before_s / seconds
    say(f"A patched copy has run, {speedup:.1f} times as fast as the script.")
    if not as_module:
        say(f"Check it:  {shlex.join(['profcb', 'verify', command[0], output, *command[1:]])}")
    say(f"Apply it:  {shlex.join(['git', 'apply', output])}")


def _require_place(output: str, script: str) -> None:
    """Now, and not after two minutes of trials."""
    path = os.path.realpath(os.path.expanduser(output))
    if path == os.path.realpath(script) or path.endswith(".py"):
        raise UsageError(f"{output} is the name of a script; choose another for -o")
    if os.path.isdir(path) or not os.access(os.path.dirname(path), os.W_OK):
        raise UsageError(f"cannot write {output}: it must be a file in a folder that exists")


def _tuned(arguments: argparse.Namespace, launches: Launches, script: str) -> tuple[Tuning, bool]:
    from profcb.reading.render.terminal import say
    from profcb.reading.render.tuning import progress_line
    from profcb.reading.results.tuning import OUT_OF_TIME
    from profcb.tuning.search import Search
    from profcb.tuning.trials import OutOfTimeError, TrialError

    began = time.monotonic()

    def show(trial: Trial) -> None:
        if trial.reason != OUT_OF_TIME:  # the summary names those
            say(progress_line(trial, time.monotonic() - began), sys.stderr)

    say(
        f"profcb: tuning {script} for up to {arguments.budget:g} s. What it does before fit "
        "is done again for each launch.",
        sys.stderr,
    )
    search = Search(launches, launches.deadline, arguments.allow, show, launches=True)
    try:
        result = search.run()
    except TrialError as error:
        raise UsageError(f"{script} cannot be tuned: {error}") from error
    except OutOfTimeError as error:
        reached = launches.startup_seconds({}) is not None
        what = "was still being timed" if reached else "had not called a Keras model's fit"
        raise UsageError(f"{script} {what} when the budget was spent; raise --budget") from error
    times = "once" if launches.count == 1 else f"{launches.count} times"
    note = f"The script was run {times}, up to its first fit."
    return replace(result, warnings=(*result.warnings, note)), search.interrupted
