"""Compute in the number type that the hardware is built for."""

from collections.abc import Iterator
from typing import Any

from profcb.errors import UnsuitableError
from profcb.reading.advice.remedies.model import OVERFLOW
from profcb.recording import frameworks
from profcb.recording.frameworks.interface import Workload
from profcb.recording.frameworks.setup import dtype_policy, scales_loss
from profcb.recording.hooks.script.imports import AfterImport
from profcb.tuning.candidates.candidate import Acts, Candidate, Clues, Proposal
from profcb.tuning.edits import AtTop, Edit, SetArgument
from profcb.tuning.job import Job
from profcb.tuning.sites import Sites

_POLICIES = ("float32", "mixed_float16", "mixed_bfloat16")


def _propose(job: Job, clues: Clues) -> Iterator[Proposal]:
    framework, now = frameworks.of_model(job.model), dtype_policy(job.model)
    fast = framework.devices.describe_setup(Workload(framework)).fast_dtypes
    mixed = [f"mixed_{name}" for name in reversed(fast or ())][:1]
    for value in dict.fromkeys([clues.advised(CANDIDATE.name) or "float32", *mixed]):
        if now and value != now:
            code = f'keras.mixed_precision.set_global_policy("{value}")'
            yield Proposal(value, code, _caveat(job, value))


def _caveat(job: Job, value: object) -> str:
    caveat = "Another precision can change what the model learns."
    strategy = getattr(job.model, "distribute_strategy", None)
    has_replicas = strategy is not None and strategy.num_replicas_in_sync > 1
    may_overflow = value == "mixed_float16" and has_replicas and not job.is_keras_2
    return f"{caveat} {OVERFLOW}" if may_overflow else caveat


def _apply(job: Job, value: str) -> Job:
    if (now := dtype_policy(job.model)) != value:
        raise UnsuitableError(f"its layers choose {now} themselves")
    if value == "mixed_float16" and not scales_loss(job.model):
        raise UnsuitableError("its train_step does not scale the loss, which mixed_float16 needs")
    return job


def _start(value: str) -> None:
    def choose(keras: Any) -> None:
        keras.mixed_precision.set_global_policy(value)
        # The plan stands in for the script's own line.
        for holder in (keras.mixed_precision, getattr(keras, "config", None)):
            for name in ("set_global_policy", "set_dtype_policy"):
                if hasattr(holder, name):
                    setattr(holder, name, lambda policy: None)

    AfterImport({"keras": choose, "tf_keras": choose}).install()


def _edits(job: Job, value: str, sites: Sites) -> list[Edit]:
    if own := list(sites.calls_of("set_global_policy", "set_dtype_policy")):
        return [SetArgument(site, "policy", f'"{value}"', position=0) for site in own]
    keras = job.keras.__name__
    choice = f'{keras}.mixed_precision.set_global_policy("{value}")'
    # A script may choose another back end after it has imported TensorFlow.
    after = (keras, "tensorflow") if job.backend == "tensorflow" else (keras,)
    return [AtTop(sites.top, (f"import {keras}", choice), after)]


CANDIDATE = Candidate(
    "dtype_policy",
    Acts.ON_PROCESS,
    _POLICIES.__contains__,
    _propose,
    _apply,
    _edits,
    _start,
    "precision",
)
