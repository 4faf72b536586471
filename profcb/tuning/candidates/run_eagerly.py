"""Compile a model that runs op by op."""

from collections.abc import Iterator
from dataclasses import replace

from profcb.reading import dialects
from profcb.tuning import doubts
from profcb.tuning.candidates.candidate import Acts, Candidate, Clues, Proposal, is_flag
from profcb.tuning.edits import Edit, SetArgument
from profcb.tuning.job import Job
from profcb.tuning.sites import Sites


def _propose(job: Job, clues: Clues) -> Iterator[Proposal]:
    if job.compiled["run_eagerly"]:
        caveat = "Without run_eagerly, Python inside the model runs once, and not in every step."
        yield Proposal(False, "model.compile(..., run_eagerly=False)", caveat)


def _apply(job: Job, value: bool) -> Job:
    # JAX has no compiled form but XLA, which Keras switches off for an eager model.
    jitted = not value and (
        job.compiled["jit_compile"] or dialects.named(job.backend).TERMS.is_always_xla
    )
    return replace(job, compiled=job.compiled | {"run_eagerly": value, "jit_compile": jitted})


def _doubt(job: Job, value: bool) -> str | None:
    return doubts.of_compiling(job) if value != job.compiled["run_eagerly"] else None


def _edits(job: Job, value: bool, sites: Sites) -> list[Edit]:
    site = sites.of_compile(job.model)
    edits: list[Edit] = [SetArgument(site, "run_eagerly", str(value))]
    if not job.is_keras_2:  # once the model is not eager, Keras 3 chooses XLA by the machine
        jitted = bool(_apply(job, value).compiled["jit_compile"])
        edits.append(SetArgument(site, "jit_compile", str(jitted)))
    return edits


CANDIDATE = Candidate("run_eagerly", Acts.ON_MODEL, is_flag, _propose, _apply, _edits, doubt=_doubt)
