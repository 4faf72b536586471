"""The bot's events as the engine's."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from profcb.recording.account import events
from profcb.recording.account.events import CallSite
from profcb.recording.engine.blame import call_site
from profcb.recording.engine.engine import Engine
from profcb.recording.engine.event_log import details_of_hook
from profcb.recording.engine.loop import Loop
from profcb.recording.engine.validation import Validation
from profcb.recording.frameworks.interface import Workload
from profcb.recording.frameworks.pipeline import batch_size_of_dataset
from profcb.recording.frameworks.tensorflow import TENSORFLOW
from profcb.recording.hooks.base import BaseProfiler
from profcb.recording.hooks.block import open_blocks
from profcb.recording.process import clock
from profcb.store.vocabulary import RunPart


class StepMarks:
    """Tells one `train` call's steps to the bot's hooks, and to any `profcb.profile` around it."""

    def __init__(self, bot: Any, last_step: int, base_of_callbacks: type) -> None:
        self._bot, self._base, self._epoch = bot, base_of_callbacks, 0
        workload = Workload(
            TENSORFLOW,
            get_model=lambda: bot.model,
            dataset=bot.train_dataset,
            strategy=bot.strategy,
        )
        self._loop = Loop(
            workload,
            CallSite("train", *call_site()),
            name="the bot",
            idle_part=RunPart.CALL_SETUP,
            last_step=last_step,
            continues=last_step < bot.total_steps,
        )
        self._own = [hook._engine for hook in bot.callbacks if isinstance(hook, BaseProfiler)]
        self._blocks = list(open_blocks)
        self._all = self._own + self._blocks
        self._validations: list[Validation] = []
        self._timed: dict[tuple[int, str], Callable[..., Any]] = {}

    def begin(self) -> None:
        bot = self._bot  # through `self`, a cycle would keep a dropped bot and its iterator
        for engine in self._own:
            engine.begin(self._loop)
            self._validations.append(Validation(engine, lambda: bot.valid_dataset))
        for engine in self._blocks:  # the bot knows more of the job than a block does
            if engine.windows and (opened := engine.windows.open):
                opened.adopt(self._loop.workload)

    def hooks(self, name: str) -> Iterator[Callable[..., Any]]:
        """Each callback's hook of this name, timed where it does anything."""
        for callback in self._bot.callbacks:
            if method := getattr(callback, name, None):  # older callbacks lack on_step_starts
                idle = getattr(method, "__func__", None) is getattr(self._base, name)
                yield method if idle or not self._own else self._timed_hook(callback, name)

    def _timed_hook(self, callback: object, name: str) -> Callable[..., Any]:
        if (key := (id(callback), name)) not in self._timed:
            owner, method, details = callback, name, details_of_hook(getattr(callback, name))
            for engine in self._own:
                timed = engine.log.timed(owner, method, type(callback).__name__, name, details)
                owner, method = timed, "__call__"
            self._timed[key] = timed
        return self._timed[key]

    def step(self, number: int) -> None:
        length = self._bot.steps_per_epoch
        if (epoch := (number - 1) // length + 1) != self._epoch:
            self._epoch = epoch
            for engine in self._own:
                engine.begin_epoch(epoch, (epoch - 1) * length + 1)
        for engine in self._all:
            engine.step(number)

    def waited(self, began_at: float) -> None:
        for engine in self._own:
            engine.input.fetched(began_at)

    def validation(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The batches of one pass, each with its wait."""
        iterator, size = iter(batches), batch_size_of_dataset(self._bot.valid_dataset)
        for validation in self._validations:
            validation.begin(self._bot.valid_steps, size)
        since: dict[Engine, float | None] = {each: each.begin_uncounted() for each in self._own}
        try:
            while True:
                for validation in self._validations:
                    validation.begin_batch()
                began_at = clock.now()
                if (batch := next(iterator, None)) is None:
                    return
                self.waited(began_at)
                yield batch
                for engine in self._own:
                    engine.log.emit(events.Validated(1))
                    if (timed_from := since.get(engine)) is not None:
                        since[engine] = engine.end_uncounted(timed_from)
        finally:
            for validation in self._validations:
                validation.end(unfinished=True)

    def count_examples(self, examples: int) -> None:
        for engine in self._own:
            engine.count_examples(examples)

    def fetch(self) -> contextlib.AbstractContextManager[object]:
        markers = filter(None, (engine.mark_fetch() for engine in self._all))
        return next(markers, contextlib.nullcontext())

    def between(self, phase: str, part: str) -> None:
        for engine in self._all:
            engine.between(phase, part)

    def end_last_step(self) -> None:
        for engine in self._own:
            engine.end_step(RunPart.CALL_SETUP)

    def end(self, *, failed: bool) -> None:
        for engine in self._own:
            engine.end(failed=failed)
        for engine in self._blocks:
            if failed:
                engine.drop_step()
            engine.end_step()
