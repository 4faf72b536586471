"""Running two versions of a script in turns."""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable
from typing import NamedTuple

from profcb.errors import UnsuitableError
from profcb.reading.tables.lines import Line, import_seconds, lines_of
from profcb.store.run_record import RunRecord
from profcb.store.vocabulary import RunPart, Unplaced
from profcb.tuning.launch import Launch
from profcb.tuning.patches import Sources
from profcb.tuning.verifying import recorder
from profcb.tuning.verifying.course import Course


class Version(NamedTuple):
    name: str
    command: list[str]
    sources: Sources
    plan: str | None = None


class Outcome(NamedTuple):
    course: Course
    record: RunRecord
    failure: str | None  # of recording the course

    @property
    def lines(self) -> list[Line]:
        """The user's, and the rows for seconds that have none."""
        own = (Unplaced.IMPORTS, Unplaced.PROFCB)
        rows = (
            each for each in lines_of(self.record.tree) if each.file or each.function not in own
        )
        return [each for each in rows if each.file != recorder.__file__]

    @property
    def import_seconds(self) -> float:
        return import_seconds(lines_of(self.record.tree))

    @property
    def seconds(self) -> float | None:
        """Of the whole job, without imports and without measuring it."""
        run, forecast = self.record.run, self.record.forecast
        whole = forecast.total_s if forecast else run.wall_s - run.parts_s[RunPart.PROFILING]
        return whole and max(whole - self.import_seconds - self.course.own_seconds, 1e-3)


def run_once(version: Version, seconds: float | None) -> Outcome:
    """Raises UnsuitableError if the script fails."""
    with (
        tempfile.TemporaryDirectory(prefix="profcb-verify-") as folder,
        tempfile.TemporaryFile() as errors,
    ):
        env = {"PYTHONHASHSEED": "0"} | dict(os.environ)
        launch, answer = Launch("profcb.tuning.verifying.child", errors, env), None
        try:
            with contextlib.suppress(EOFError, ConnectionError):
                answer = launch.answer((*version[1:], folder, seconds), math.inf)
            launch.process.wait()
        finally:
            launch.end()
        if answer is None or launch.process.returncode:
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().splitlines()[-1:]
            cause = said[0] if said and launch.process.returncode == 1 else launch.death()
            raise UnsuitableError(f"{version.name} failed: {cause}")
    return Outcome(*answer[1])


def in_turns(
    old: Version,
    new: Version,
    rounds: int,
    seconds: float | None,
    on_run: Callable[[int, Version, Outcome], None],
) -> tuple[list[Outcome], list[Outcome]]:
    """The order flips in each round, so that a machine whose speed drifts treats both alike."""
    olds: list[Outcome] = []
    news: list[Outcome] = []
    for number in range(1, rounds + 1):
        for version, outcomes in [(old, olds), (new, news)][:: 1 if number % 2 else -1]:
            outcomes.append(run_once(version, seconds))
            on_run(number, version, outcomes[-1])
    return olds, news
