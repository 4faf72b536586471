"""All that the hooks tell of a run: what began and ended, and when, in seconds of one clock."""

from typing import Final, NamedTuple

from msgspec import Struct

from profcb.store.manifest import OutOfMemory
from profcb.store.run_record import Argument, HookDetails, Padding


class CallSite(NamedTuple):
    name: str
    file: str = ""
    line: int = 0


class TimedStep(NamedTuple):
    number: int
    batches: int
    seconds: float  # for one batch
    traced: bool  # a function was traced or compiled during it
    opens_epoch: bool
    disturbed: bool = False  # by recording, or by saving a capture
    warming: bool = False
    behind: bool = False  # the device was, so it had work while the host fetched
    by_xla: bool = False  # which compiled in it, with or without tracing

    @property
    def following(self) -> int:
        return self.number + self.batches

    @property
    def total_seconds(self) -> float:
        return self.seconds * self.batches


class Line(NamedTuple):
    """Of the user's Python."""

    function: str
    file: str
    number: int
    called_by: str = ""


class CodeLine(NamedTuple):
    """Of the user's code. Without a file, it is the name of a row for seconds that have none."""

    function: str
    file: str = ""
    line: int = 0


class Activity:
    """What a thread was seen to do."""

    PYTHON: Final = "python"
    WAITING: Final = "waiting"
    INPUT: Final = "input"  # it waits for a pipeline
    LOADER: Final = "loader"  # it runs the user's Python for one
    EAGER_OP: Final = "eager op"
    COMPILE: Final = "compile"
    IMPORT: Final = "import"
    PROFILING: Final = "profiling"
    PROGRAM: Final = "program"  # it is inside a call of a compiled function
    DEVICE_WAIT: Final = "device wait"  # for work that was queued earlier


class Doing(NamedTuple):
    activity: str
    stack: tuple[CodeLine, ...] = ()  # the outermost first
    call: str | None = None  # the library's function beneath the last of them
    traced: tuple[CodeLine, ...] = ()  # further in, where a function is being traced
    indexes: bool = False  # a tensor, from Python


class Share(NamedTuple):
    """Of a traced step's compute, or of its wait for input."""

    line: CodeLine | None  # None for the line that runs the step
    call: str | None  # the type of an op or of a stage
    share: float
    runs_python: bool = False  # so samples know the lines inside it
    owner: str | None = None  # a layer's name, or a stage's path
    traits: tuple[str, ...] = ()
    ops: int = 0


class StepShares(NamedTuple):
    compute: tuple[Share, ...] = ()
    input: tuple[Share, ...] = ()
    input_share: float = 0.0  # of the two together
    behind_loader: float = 0.0  # of the whole step: waiting for the GIL, which a loader held
    compile_line: CodeLine | None = None


class Event(Struct, tag=True, array_like=True, gc=False):
    """A struct is made in a quarter of a dataclass's time, and some are made in every step."""


class Entered(Event):
    """From `at` on, time goes to this part. That may lie before the events that precede it."""

    part: str
    at: float


class Spent(Event):
    """This stretch belongs to `part`, whichever part it lay in."""

    part: str
    began: float
    ended: float


class Compiled(Event):
    """Something that is no counted step has traced a function."""

    began: float
    ended: float
    site: CallSite | None = None
    by_xla: bool = False


class RanCompiled(Event):
    """The batch after one that compiled. It shows how long that one would have taken anyway."""

    began: float
    ended: float


class HookAdded(Event):
    """Hooks are numbered from 0, in the order of these events."""

    owner: str
    name: str
    details: HookDetails


class HookRan(Event):
    hook: int
    began: float
    ended: float


class LineSampled(Event):
    """In a step that overran."""

    line: Line
    at: float
    seconds: float
    step: int


class StackSampled(Event):
    """What the loop's thread was doing, which stands for this many seconds."""

    doing: Doing
    seconds: float
    hook: int | None = None
    loader: Doing | None = None  # the Python that a pipeline was running meanwhile
    routine_steps: int = 0  # that have ended, and are not yet in the log


class MemorySampled(Event):
    resident_bytes: int


class GpuSampled(Event):
    """None for what this GPU does not tell, as under MIG."""

    number: int  # among the job's own
    name: str
    busy_share: float | None
    memory_bytes: int | None
    is_throttled: bool | None


class LoadSampled(Event):
    others_share: float | None


class Called(Event):
    """A call that holds no loop of ours: one of a function, or one that a hook made."""

    site: CallSite
    seconds: float
    setup_seconds: float = 0.0
    hook: int | None = None
    on_other_thread: bool = False


class LoopWrapped(Event):
    """The call of Keras around the latest loop took this long, of which its hooks saw a part."""

    site: CallSite
    seconds: float


class CallDescribed(Event):
    site: CallSite
    trains: bool = False
    new_target: bool = False  # another model or function than last time
    changed: tuple[Argument, ...] = ()
    design: int | None = None  # of a new model; the same for those whose layers are alike
    captured: tuple[str, int] | None = None  # the largest array that a function takes from outside


class Captured(Event):
    site: CallSite
    folder: str
    sound: bool  # it holds several steps, none of which traced
    shares: StepShares | None = None


class ValidationBegan(Event):
    steps_asked: int | None = None
    batch_size: int | None = None


class Validated(Event):
    batches: int


class ValidationTraced(Event):
    input_share: float
    stage: str | None = None
    can_cache: bool = False


class RanOutOfMemory(Event):
    found: OutOfMemory


class Noted(Event):
    text: str


class LoopEvent(Event):
    """Of one call of `fit` or its like, or of one loop."""

    loop: int


class LoopBegan(LoopEvent):
    at: float
    site: CallSite
    step_part: str
    idle_part: str
    counts_as_call: bool = True
    framework: str = ""
    worker: str | None = None


class LoopEnded(LoopEvent):
    at: float


class BatchSizeKnown(LoopEvent):
    batch_size: int


class InputMeasured(LoopEvent):
    """Steps on batches that were drawn ahead were shorter by this share."""

    share: float


class PaddingSeen(LoopEvent):
    padding: Padding


class EpochBegan(LoopEvent):
    epoch: int
    at: float


class EpochEnded(LoopEvent):
    at: float


class Fetched(LoopEvent):
    began: float
    ended: float


class StepLaunched(LoopEvent):
    """The host is done with a step. Its work may still be queued."""

    step: TimedStep
    began: float
    usual: float | None  # the median of the latest ordinary steps


class StepsTimed(LoopEvent):
    """The true times of steps that were launched."""

    steps: list[TimedStep]
    usual: float | None  # from before them
    queues: bool = False
    hides_waits: bool = False  # the device may have had work while the host fetched


class RoutineSteps(LoopEvent):
    """Ordinary steps of one batch each, in place of the two events above."""

    seconds: list[float]


class StepRunning(LoopEvent):
    """Only for a record that is written meanwhile."""

    step: TimedStep
    usual: float
