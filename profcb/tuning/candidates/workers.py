"""Load a PyDataset's batches on several threads."""

from collections.abc import Iterator
from dataclasses import replace

from profcb.errors import UnsuitableError
from profcb.recording.frameworks.keras_internals import is_built_in
from profcb.recording.process.usage import core_count
from profcb.tuning import doubts
from profcb.tuning.candidates.candidate import Acts, Candidate, Clues, Proposal, is_count
from profcb.tuning.edits import Edit, SetArgument
from profcb.tuning.job import Job
from profcb.tuning.sites import Sites


def _looks_at_a_batch_first(job: Job) -> bool:
    """Keras 3 does so to build the model, and then uses all that workers had loaded behind it."""
    has_strategy = getattr(job.model, "_distribute_strategy", None) is not None
    return not job.is_keras_2 and (job.backend != "tensorflow" or has_strategy)


def _propose(job: Job, clues: Clues) -> Iterator[Proposal]:
    if job.workers is None:
        return
    first = int(clues.advised(CANDIDATE.name) or max(2 * job.workers, min(core_count(), 4)))
    code = "model.fit(..., workers={})" if job.is_keras_2 else "super().__init__(workers={})"
    caveat = (
        "Several threads then call __getitem__ at once, so it must change nothing that they share."
    )
    if _looks_at_a_batch_first(job):
        caveat += (
            " Written into the script, workers also make Keras repeat some batches in a model's "
            "first epoch and miss as many, which --apply prevents."
        )
    for value in (first, 2 * first, 4 * first):
        yield Proposal(value, code.format(value), caveat)


def _apply(job: Job, value: int) -> Job:
    if job.workers is None:
        raise UnsuitableError("the data is no PyDataset")
    return replace(job, workers=value)


def _doubt(job: Job, value: int) -> str | None:
    if job.steps() != job.batches():
        return "workers start again in each epoch, so with steps_per_epoch other batches come"
    if job.is_keras_2 and not is_built_in(job.data.on_epoch_end):
        return "with workers, Keras 2 calls the data's on_epoch_end at other times"
    if job.is_keras_2 and (validation := job.validation).is_python_data:
        is_generator = validation.workers is None
        if is_generator or doubts.loader_of(validation, with_epochs=True).state:
            return "Keras 2 gives the workers to validation too, whose loader has state"
    return doubts.of_reading_ahead(job)


def _edits(job: Job, value: int, sites: Sites) -> list[Edit]:
    if job.is_keras_2:
        if sites.fit_runs_again:
            raise UnsuitableError(f"{sites.fit} may also get the data of a later fit")
        return [SetArgument(sites.fit, "workers", str(value))]
    if _looks_at_a_batch_first(job):
        raise UnsuitableError(
            "in the script, it makes Keras repeat and miss batches of a first epoch"
        )
    site = sites.of_data(job.data, "__init__")
    if any(type(each) is not type(job.data) for each in sites.others_from(site)):
        raise UnsuitableError(f"loaders of other classes share {site}")
    asked = job.arguments.get("validation_steps")
    if len(sites.others_from(site)) > 1 and asked and asked != job.validation.batches():
        raise UnsuitableError(f"at {site} it would change the batches of validation_steps")
    return [SetArgument(site, "workers", str(value))]


CANDIDATE = Candidate(
    "workers", Acts.ON_DATA, is_count(1024), _propose, _apply, _edits, doubt=_doubt
)
