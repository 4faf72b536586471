"""The one thread that reads other threads' stacks, for whoever is observing them."""

import contextlib
import gc
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import FrameType
from typing import Any, Protocol

from profcb.recording.engine.blame import Blamer
from profcb.recording.process import threads
from profcb.recording.process.frames import call, current_frames, uninterrupted

_DEFAULT_SWITCH_SECONDS, _RIVAL_SECONDS = 0.005, 0.5
# A glance needs the GIL for an instant. Whoever reads stacks in Python must keep it for a while.
_GLANCE_SECONDS, _READING_SECONDS = 0.00005, 0.0005
_LONG_COLLECTION_SECONDS = 0.5


class Stacks:
    """Those of one moment. They are read only if someone asks, and then once for all."""

    def __init__(self, blamer: Blamer, *, gil_was_held: bool) -> None:
        self.blamer, self.gil_was_held = blamer, gil_was_held
        self.glimpsed: list[Any] = []  # by the glance of the observer that is being asked

    @cached_property
    def frames(self) -> dict[int, FrameType]:
        return current_frames()


class Observer(Protocol):
    def glance(self) -> Sequence[Callable[[], Any]]:
        """Functions with no Python code, which are called at the very moment of waking."""

    def observe(self, stacks: Stacks) -> float:
        """Returns the seconds until it wants to be asked again. It never raises."""

    def pass_over(self, seconds: float) -> None:
        """Nothing was seen for this long, so the next sample must not stand for it."""


@dataclass(eq=False)
class _Subscription:
    observer: weakref.ref[Observer]  # a profiler that is never closed may still be dropped
    due: float
    thread: int


class _Switching:
    """Python makes a thread wait 5 ms for the GIL, so a sample would never see shorter Python.

    Between threads of the job's own, the interval decides who waits for whom. So it is shortened
    only while all of them but one stand still.
    """

    def __init__(self) -> None:
        self._theirs = sys.getswitchinterval()
        self._ours: float | None = None
        self._positions: set[tuple[int, int, int]] | None = None
        self._rivals_until = 0.0

    def look_for_rivals(self, others: dict[int, FrameType]) -> None:
        """Among the job's threads beside the loop's."""
        before = self._positions
        self._positions = {(at, id(f.f_code), f.f_lasti) for at, f in others.items()}
        if before is not None and self._positions - before:
            self._rivals_until = time.monotonic() + _RIVAL_SECONDS

    def shorten_to(self, seconds: float | None) -> None:
        if (now := sys.getswitchinterval()) != self._ours:
            self._theirs, self._ours = now, None
        is_default = math.isclose(self._theirs, _DEFAULT_SWITCH_SECONDS)  # or the job chose it
        if seconds and is_default and time.monotonic() >= self._rivals_until:
            sys.setswitchinterval(seconds)
            self._ours = sys.getswitchinterval()
        elif self._ours:
            sys.setswitchinterval(self._theirs + 1e-7)  # it is cut to whole microseconds
            self._ours = None


class _Collections:
    """Python collects garbage on whichever thread allocates, and so may run finalisers on ours.

    Freeing what an earlier `fit` left can take seconds, while the job goes on.
    """

    def __init__(self) -> None:
        self._began, self._seconds = math.inf, 0.0

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        """Not while we sleep, or a sample would find the job's own collections in our callback."""
        note = partial(self._note, threading.get_ident())
        gc.callbacks.append(note)
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):  # the job has cleared the list
                gc.callbacks.remove(note)

    def take_seconds(self) -> float:
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _note(self, thread: int, phase: str, _: object) -> None:
        if threading.get_ident() != thread:
            return
        if phase == "start":
            self._began = time.monotonic()
        else:
            self._seconds += max(time.monotonic() - self._began, 0.0)


def _our_threads() -> set[int | None]:
    return {each.ident for each in threading.enumerate() if each.name.startswith("profcb")}


def _in_turn(functions: Sequence[Callable[[], Any]]) -> Callable[[], list[Any]]:
    return partial(list, map(call, functions))


class _Sampler:
    def __init__(self) -> None:
        self._subscriptions: set[_Subscription] = set()
        self._is_running = False
        self._starting, self._observing = threading.RLock(), threading.RLock()
        self._asleep = threading.Lock()  # a lock's timed wait costs far less than an Event's
        self._switching, self._collections = _Switching(), _Collections()

    def start_afresh(self) -> None:
        """In a forked child."""
        self._switching.shorten_to(None)
        _Sampler.__init__(self)

    def add(self, observer: Observer, seconds: float, loop_thread: int) -> None:
        """It is first asked after this long."""
        with self._starting:
            due = time.monotonic() + seconds
            self._subscriptions.add(_Subscription(weakref.ref(observer), due, loop_thread))
            if not self._is_running:
                threading.Thread(target=self._run, name="profcb-sampler", daemon=True).start()
                self._is_running = True
        self._wake()

    def remove(self, observer: Observer) -> None:
        """It is not being asked when this returns, unless it waits for the caller."""
        self._subscriptions -= {s for s in self._subscriptions.copy() if s.observer() is observer}
        self._wake()
        if self._observing.acquire(timeout=1):
            self._observing.release()
        with self._starting:
            if not self._subscriptions:
                self._switching.shorten_to(None)

    def _wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has been woken already
            self._asleep.release()

    def _run(self) -> None:
        blamer, usage = Blamer(), threads.usage_reader()
        while True:
            with self._starting:
                if not (subscriptions := self._subscriptions.copy()):
                    self._switching.shorten_to(None)
                    self._is_running = False
                    return
                glances = {each: self._glance_of(each) for each in subscriptions}
                brief = all(glances.values())
                self._switching.shorten_to(_GLANCE_SECONDS if brief else _READING_SECONDS)
            try:
                self._sleep_and_ask(glances, blamer, usage)
            except Exception:  # the observers go on, and tell that stacks cannot be read
                self._ask({each: [] for each in glances}, Stacks(blamer, gil_was_held=False))

    def _glance_of(self, subscription: _Subscription) -> Sequence[Callable[[], Any]]:
        observer = subscription.observer()
        return observer.glance() if observer else ()

    def _sleep_and_ask(
        self,
        glances: dict[_Subscription, Sequence[Callable[[], Any]]],
        blamer: Blamer,
        usage: Callable[[], Any],
    ) -> None:
        seconds = max(min(each.due for each in glances) - time.monotonic(), 0)
        sleep, slept = partial(self._asleep.acquire, timeout=seconds), usage().ru_nvcsw
        everything = _in_turn([usage, *map(_in_turn, glances.values())])
        woke, *seen = uninterrupted(everything, after=sleep)
        with self._starting:
            self._switching.shorten_to(_READING_SECONDS if self._subscriptions else None)
        stacks = Stacks(blamer, gil_was_held=woke.ru_nvcsw > slept + 1)
        # One of ours may begin or end while the stacks are read, so they are listed on both sides.
        known = _our_threads() | {each.thread for each in glances}
        self._ask(dict(zip(glances, seen, strict=True)), stacks)
        frames, known = stacks.frames, known | _our_threads()
        self._switching.look_for_rivals({t: f for t, f in frames.items() if t not in known})

    def _ask(self, glimpses: dict[_Subscription, list[Any]], stacks: Stacks) -> None:
        with self._observing, self._collections.timed():
            for each, glimpsed in glimpses.items():
                stacks.glimpsed = glimpsed
                if (observer := each.observer()) is None:
                    self._subscriptions.discard(each)
                elif each.due <= time.monotonic() and each in self._subscriptions:
                    seconds = observer.observe(stacks)
                    each.due = time.monotonic() + seconds
                if (away := self._collections.take_seconds()) > _LONG_COLLECTION_SECONDS:
                    self._pass_over({*glimpses, *self._subscriptions.copy()}, away)
                    return  # these stacks are stale

    def _pass_over(self, subscriptions: set[_Subscription], seconds: float) -> None:
        for each in subscriptions:
            if observer := each.observer():
                observer.pass_over(seconds)


sampler = _Sampler()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=sampler.start_afresh)
