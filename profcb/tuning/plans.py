"""Reading a plan, and running an unchanged script with its changes."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

from profcb.errors import UnsuitableError, one_line
from profcb.reading.results.tuning import PLAN, Tuning
from profcb.recording.process.messages import Warnings
from profcb.tuning import candidates, doubts, proofs
from profcb.tuning.candidates import CANDIDATES
from profcb.tuning.candidates.candidate import Acts
from profcb.tuning.hook import around_fit
from profcb.tuning.job import Job
from profcb.tuning.one_fit import OneFit

_LARGEST_PLAN = 2**24


class PlanError(BaseException):
    """Not an Exception, since it passes through a script that may catch those."""


def read(path: str) -> Tuning:
    try:
        with open(path, "rb") as file:
            plan = PLAN.decode(file.read(_LARGEST_PLAN))
    except OSError as error:
        raise PlanError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise PlanError(f"{path} is not a plan that can be read: {one_line(error)}") from error
    for change in plan.changes:
        if change.name not in CANDIDATES:
            raise PlanError(f"{path} holds a change that profcb does not know: {change.name!r}")
        if not CANDIDATES[change.name].accepts(change.value):
            raise PlanError(
                f"{path} holds a value that {change.name} cannot have: {change.value!r}"
            )
    return plan


class Applier:
    """The first `fit` was tuned. A later one gets the changes if it can take them all."""

    def __init__(self, plan: Tuning, name: str) -> None:
        self._plan, self._name, self._warnings = plan, name, Warnings()
        self.settings = {change.name: change.value for change in plan.changes}
        self._unproven = {change.name for change in plan.changes if change.unproven}
        self.fits = 0
        self._tuned_objects: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._tuned_parts: list[type] = []

    def fit(self, fit: Any, model: Any, arguments: dict[str, Any]) -> Any:
        self.fits += 1
        try:
            change = self._for(Job.of(model, arguments))
        except Exception as error:  # our own failure must not end a script that has trained
            if self.fits == 1:
                raise PlanError(
                    f"{self._name} does not suit the script: {one_line(error)}"
                ) from None
            said = f"a later fit runs without {self._name}: {one_line(error)}"
            self._warnings.once(said, said)
        else:
            with change:
                return fit(model, **change.arguments)
        return fit(model, **arguments)  # outside the handler, so its errors are not chained to ours

    def _for(self, job: Job) -> OneFit:
        if self.fits == 1:
            self._tuned_objects["model"], self._tuned_parts = job.model, _parts(job)
            if job.chain or job.workers is not None:
                self._tuned_objects["data"] = job.data
        tuned = candidates.configured(job, self.settings)
        for name in (each for each in self.settings if each not in self._unproven):
            if doubt := self._doubt(name, job):
                way_out = ". To check it or allow it, run profcb tune" if self.fits == 1 else ""
                raise UnsuitableError(f"{name} may change what is learned, since {doubt}{way_out}")
        return OneFit(job, tuned)

    def _doubt(self, name: str, job: Job) -> str | None:
        if CANDIDATES[name].acts is Acts.ON_PROCESS and self.fits > 1:
            return None  # it is in force already
        is_tuned_model = job.model is self._tuned_objects.get("model")
        is_alike = is_tuned_model or _parts(job) == self._tuned_parts
        if CANDIDATES[name].acts is Acts.ON_MODEL and not is_alike:
            return "the model is not like that of the first fit"
        alone = {name: self.settings[name]}
        if doubt := CANDIDATES[name].doubt(job, alone[name]):
            return doubt
        if CANDIDATES[name].acts is not Acts.ON_DATA:
            return None
        if not proofs.adds_threads(job, candidates.configured(job, alone)):
            return None
        loader = doubts.loader_of(job)
        is_tried = (
            job.data is self._tuned_objects.get("data") and loader.digest() == self._plan.loader
        )
        if is_tried or not loader.state:
            return None
        return f"this loader was not tried on several threads, and {loader.state}"


def _parts(job: Job) -> list[type]:
    strategy = getattr(job.model, "distribute_strategy", None)
    return [type(part) for part in (strategy, *job.model._flatten_layers())]


@contextlib.contextmanager
def applied(path: str) -> Iterator[None]:
    applier = Applier(read(path), path)
    try:
        candidates.start(applier.settings)
    except UnsuitableError as error:
        raise PlanError(f"{path} cannot be applied: {error}") from None
    if applier.settings:
        around_fit(applier.fit)
    yield
    if applier.settings and not applier.fits:
        raise PlanError(f"{path} does not suit the script: it never called a Keras model's fit")
