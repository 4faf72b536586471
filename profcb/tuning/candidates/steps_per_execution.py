"""Run several batches in each call."""

import math
from collections.abc import Iterator
from dataclasses import replace

from profcb.errors import UnsuitableError
from profcb.reading.advice.measures import nearest_divisor
from profcb.recording.frameworks.pipeline import Effect, effects_of, stages_of
from profcb.tuning import doubts
from profcb.tuning.candidates.candidate import Acts, Candidate, Clues, Proposal, is_count
from profcb.tuning.edits import Edit, SetArgument
from profcb.tuning.job import Job
from profcb.tuning.sites import Sites

_LONGEST_STEP_MS, _TINY_STEP_MS = 40, 5


def _propose(job: Job, clues: Clues) -> Iterator[Proposal]:
    model_ms = clues.ceilings.model_ms or clues.ceilings.step_ms or 0
    if model_ms > _LONGEST_STEP_MS and not job.compiled["run_eagerly"]:
        return
    wanted = 32 if model_ms < _TINY_STEP_MS or clues.advised(CANDIDATE.name) else 8
    # A short last execution compiles again on JAX, so one that divides the epoch is best.
    steps, asked = clues.steps or wanted, job.arguments.get("steps_per_epoch")
    whole = math.gcd(steps, job.batches() or 0) if asked else steps
    value = nearest_divisor(whole, wanted, wanted // 2, 2 * wanted)
    if value is None and not asked:
        value = min(wanted, steps)
    if value and value >= 2 * job.stride:
        caveat = (
            f"Callbacks then hear of a batch once in {value}, and so does the progress bar. "
            f"Written into the script, it also rounds the steps of other calls up to {value}."
        )
        yield Proposal(value, f"model.compile(..., steps_per_execution={value})", caveat)


def _apply(job: Job, value: int) -> Job:
    if (steps := job.arguments.get("steps_per_epoch") or 0) % value:
        raise UnsuitableError(f"Keras would train more than the {steps} steps_per_epoch")
    if steps and (job.batches() or 0) % value:
        raise UnsuitableError("a pass over the data would end inside an execution")
    if job.is_keras_2 and not job.steps():
        raise UnsuitableError("Keras 2 needs the length of an epoch for steps_per_execution")
    return replace(job, compiled=job.compiled | {"steps_per_execution": value})


def _doubt(job: Job, value: int) -> str | None:
    if name := doubts.batch_callback(job):
        return f"{name} acts on each batch, and would hear of one in {value}"
    # A shuffle has state too, but no function, and it keeps the length.
    stages = [each for each in stages_of(job.data) if each._functions()] if job.chain else []
    if not job.steps() and any(effects_of(each) - {Effect.READS} for each in stages):
        return "the length of an epoch may vary, and Keras would round that of the first"
    return None


def _edits(job: Job, value: int, sites: Sites) -> list[Edit]:
    site = sites.of_compile(job.model)
    if sites.passes("steps", "validation_steps") or job.arguments.get("validation_steps"):
        raise UnsuitableError(f"at {site} it would round the steps of other calls up to {value}")
    if job.is_keras_2 and job.validation.data is not None and not job.validation.batches():
        raise UnsuitableError(f"at {site} Keras 2 would need the length of the validation data")
    return [SetArgument(site, "steps_per_execution", str(value))]


CANDIDATE = Candidate(
    "steps_per_execution", Acts.ON_MODEL, is_count(10**6), _propose, _apply, _edits, doubt=_doubt
)
