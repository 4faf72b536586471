"""The profiler for a loop of your own."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, SupportsIndex, TypeVar

from typing_extensions import Self, Unpack

from profcb.recording import frameworks
from profcb.recording.account import events
from profcb.recording.account.events import CallSite, Fetched
from profcb.recording.engine.blame import call_site
from profcb.recording.engine.loop import Loop
from profcb.recording.engine.schedules import StepsArgument, parse_steps
from profcb.recording.frameworks.arguments import size_of_batch
from profcb.recording.frameworks.interface import Workload
from profcb.recording.hooks.base import BaseProfiler, Keywords, checked
from profcb.recording.process import clock
from profcb.store import files
from profcb.store.vocabulary import Phase, RunPart

Batch = TypeVar("Batch")


class Profiler(BaseProfiler):
    """Counts the steps of any loop, and captures those that you name.

        with profcb.Profiler("logs", steps=(10, 15)) as profiler:
            for batch in profiler.iterate(data):
                train_step(batch)

    Args:
        log_dir: Where captures go; what you give TensorBoard as `--logdir`.
        steps: A number, an inclusive pair, "10,15", "auto", a schedule, or 0 or None for off.
            Steps count from 1 in each `with` block, unless `step(number)` says otherwise.
        backend: "tensorflow" or "jax". By default Keras's back end, else the framework in use.
        warmup: Initialise the framework's profiler once, before the first window.
        keep: Keep only this many of the newest captures in `log_dir`.
        options: Tracer levels, as a `tf.profiler.experimental.ProfilerOptions` or a dict.
        on_capture: Called with each saved `Capture`, between steps.
        verbose: Print a summary at the end.
        batch_size: For `clock.examples_per_second`.
        max_window_seconds, max_window_mb: Close a window that stays open this long (60), or
            during which the process grows by this much (1024).
    """

    def __init__(
        self,
        log_dir: files.PathLike,
        steps: StepsArgument = "auto",
        *,
        backend: str | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        self._backend = None if backend is None else frameworks.named(backend).name
        super().__init__(checked(log_dir, parse_steps(steps), **keywords))
        self._next, self._epoch = 1, 0
        self._in_step = False

    def __enter__(self) -> Self:
        self._begin(unscoped=False)
        return self

    def iterate(self, iterable: Iterable[Batch]) -> Iterable[Batch]:
        """The same batches, each one a step that includes its fetch. Counts on across epochs."""
        if not hasattr(iterable, "__iter__") and not hasattr(iterable, "__getitem__"):
            raise TypeError(f"iterate needs something to iterate over; got {iterable!r}")
        return (_SizedBatches if hasattr(iterable, "__len__") else _Batches)(self, iterable)

    def step(self, number: SupportsIndex | None = None) -> contextlib.AbstractContextManager[None]:
        """A `with` block that begins a step. The step lasts until the next one begins."""
        return _Step(self, None if number is None else operator.index(number))

    def pause(self) -> None:
        """End the current step and capture. Steps are still counted, and nothing is recorded."""
        self._engine.pause()

    def resume(self) -> None:
        """Record again from the next step, into a new capture, if its window is not over."""
        self._engine.resume()

    def close(self) -> None:
        """Save what is open and print the summary, as leaving the `with` block does."""
        self._engine.end()

    def _begin(self, *, unscoped: bool) -> None:
        framework = frameworks.named(self._backend) if self._backend else frameworks.default()
        site = CallSite("loop", *call_site())
        self._engine.begin(Loop(Workload(framework), site, unscoped=unscoped))
        self._next, self._in_step, self._epoch = 1, False, 0

    def _source(self, iterator: Iterator[Batch], iterable: object) -> Callable[[], Batch]:
        """Nobody else holds an iterator that we have made of a dataset."""
        if iterator is iterable or not hasattr(iterable, "element_spec"):
            return iterator.__next__
        return self._engine.input.source_of(iterator.__next__, iterable).next

    def _batches(self, iterable: Iterable[Batch]) -> Iterator[Batch]:
        engine, iterator, number = self._engine, None, None
        if engine.loop is None:
            self._begin(unscoped=True)
        engine.describe(dataset=getattr(iterable, "iterable", iterable))  # look through tqdm
        loop_number, is_sized, now = engine.loop_number, False, clock.now
        self._epoch += 1
        engine.begin_epoch(self._epoch)
        try:
            while True:
                number = self._next
                engine.step(number)
                marker = engine.mark_fetch() if engine.timer.disturbed else None
                began_at = engine.timer.began_at or now()
                try:
                    if iterator is None:
                        iterator, made_at = self._source(iter(iterable), iterable), now()
                        engine.log.claim(events.Spent(RunPart.EPOCH_TURNS, began_at, made_at))
                        began_at = made_at
                    batch = iterator()
                except BaseException as error:
                    if marker:
                        marker.__exit__(None, None, None)
                    engine.drop_step(RunPart.EPOCH_TURNS)
                    iterator = None  # dropping it is part of the turn
                    if not isinstance(error, StopIteration):
                        engine.end_step(RunPart.OUTSIDE)
                        raise
                    engine.between(Phase.EPOCH_END, RunPart.OUTSIDE)
                    return
                if marker:
                    marker.__exit__(None, None, None)
                engine.log.append(Fetched(loop_number, began_at, now()))
                if engine.input.batches_to_look_at:
                    engine.input.look_at(batch)
                if not is_sized:
                    engine.count_examples(size_of_batch(batch))
                    is_sized = True
                self._next, self._in_step = number + 1, True
                yield batch
        except GeneratorExit:
            # After a `break` this may run late, when the step is no longer ours to end.
            if engine.loop and (engine.loop_number, engine.timer.number) == (loop_number, number):
                engine.between(Phase.EPOCH_END, RunPart.OUTSIDE)
            raise
        finally:
            if engine.timer.number == number:
                self._in_step = False


class _Batches(Generic[Batch]):
    def __init__(self, profiler: Profiler, iterable: Any) -> None:
        self._profiler, self._iterable = profiler, iterable

    def __iter__(self) -> Iterator[Batch]:
        return self._profiler._batches(self._iterable)


class _SizedBatches(_Batches[Batch]):
    def __len__(self) -> int:
        return len(self._iterable)


class _Step:
    __slots__ = ("_nested", "_number", "_profiler")

    def __init__(self, profiler: Profiler, number: int | None) -> None:
        self._profiler, self._number = profiler, number

    def __enter__(self) -> None:
        profiler = self._profiler
        self._nested = profiler._in_step  # inside `iterate`, which has begun the step
        if not self._nested:
            if profiler._engine.loop is None:
                profiler._begin(unscoped=True)
            number = profiler._next if self._number is None else self._number
            profiler._engine.step(number)
            profiler._next, profiler._in_step = number + 1, True

    def __exit__(self, *exception: object) -> None:
        if not self._nested:
            self._profiler._in_step = False
            self._profiler._engine.timer.body_ended_at = clock.now()
