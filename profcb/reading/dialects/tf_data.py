"""The names of tf.data's stages and threads. It feeds other frameworks too."""

import re
from collections.abc import Collection, Container

RELAYS = {"Root", "Model", "Prefetch", "MaxIntraOpParallelism", "PrivateThreadPool"}
MAP = re.compile(r"(Parallel)?Map(V2|AndBatch)?")
PARALLEL = re.compile(r"Parallel|MapAndBatch")
CALLS_FUNCTIONS = re.compile(r"Generator|Map|Filter|Interleave")
BRANCHING = re.compile(r"FlatMap|Interleave|Zip|Concatenate")
SERIAL_CALLS = {
    f"InstantiatedCapturedFunction::{way}"
    for way in ("Run", "RunWithBorrowedArgs", "RunInstantiated")
}
_FUSED = {"MapAndBatch": ["Batch", "Map"], "ShuffleAndRepeat": ["Repeat", "Shuffle"]}
StagePath = tuple[str, ...]


def is_input_thread(line: str) -> bool:
    """Whether tf.data produces on this thread. Its `get_next` threads consume."""
    return line.startswith("tf_data_") and not line.startswith("tf_data_iterator_get_next")


def stage_path(name: str) -> tuple[str, ...]:
    """`Iterator::Root::Repeat[3]::Map` to its stages. Only a Zip's index tells inputs apart."""
    return tuple(re.sub(r"(?<!Zip)\[\d+\]|Impl\b", "", name).split("::")[1:])


def only_waits(path: StagePath) -> bool:
    # A multi-device iterator hands batches on through a Generator straight after its Prefetch.
    relayed = path[-1] == "Generator" and set(path[:-1]) <= RELAYS
    return relayed or path[-1] in RELAYS


def may_wait(op_type: str) -> bool:
    """Whether an op's time may be spent off the cores."""
    return re.search(r"PyFunc|Read|Iterator|Dataset|Call$|While$|If$", op_type) is not None


def makes_iterator(op_type: str) -> bool:
    return op_type.startswith("AnonymousIterator")


def stage_name(path: StagePath) -> str:
    return re.sub(r"\[\d+\]", "", path[-1])


def parent_of(path: StagePath, known: Container[StagePath]) -> StagePath:
    for length in range(len(path) - 1, 0, -1):
        # A child spells its parent `Zip[1]`; the parent calls itself `Zip`.
        parent = (*path[: length - 1], stage_name(path[:length]))
        if parent in known:
            return parent
    return ()


def calls_behind(name: str) -> list[str]:
    """The calls that a stage or a dataset class stands for, the last one first."""
    if name in _FUSED:
        return _FUSED[name]
    return [re.sub(r"^(Parallel|Finite|Forever|Infinite|Memory|File(?=Cache)|From)|V\d$", "", name)]


def keras_arrays(paths: Collection[StagePath]) -> StagePath | None:
    """The stage in which Keras gathers batches from arrays, by the shape of what feeds it."""
    for path in paths:
        gather = path[:-2]
        if (
            path[-2:] == ("Zip[1]", "ForeverRepeat")
            and (*gather, "Zip[0]", "FlatMap") in paths
            and set(gather[:-1]) <= RELAYS
            and MAP.fullmatch("".join(gather[-1:]))
        ):
            return gather
    return None


def keras_generator(paths: Collection[StagePath]) -> StagePath | None:
    """The stage in which Keras calls a generator or a PyDataset."""
    added = {*RELAYS, "Rebatch"}  # a strategy splits each batch among its replicas
    wrapped = (p for p in paths if p[-2:] == ("FlatMap", "Generator") and set(p[:-2]) <= added)
    return next(wrapped, None)
