"""A run's events, folded into its account.

Folding loses no second, and gives the same whenever it is done. So a log may drop each event that
it has added here.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from profcb.recording.account import events
from profcb.recording.account.events import Activity, CallSite, Event, Fetched, HookRan
from profcb.recording.account.forecast import Mark
from profcb.recording.account.history import STALL, Epochs, GpuHistory
from profcb.recording.account.ledger import LONG_SECONDS, Ledger, Stretches
from profcb.recording.account.samples import Context, Samples
from profcb.recording.account.steps import LoopSteps, as_stall
from profcb.recording.account.totals import (
    CallTotals,
    HookTotals,
    StepLines,
    ValidationTotals,
)
from profcb.recording.account.tree import Rows, tree_of
from profcb.store.manifest import OutOfMemory
from profcb.store.run_record import Call, Epoch, Hook, MainLoop, OrdinarySteps, Run, RunRecord, Tree
from profcb.store.vocabulary import STARTUP, LinePart, RunPart, counted, name_function
from profcb.version import VERSION

MOST_CALLS = 200


def bounded(site: CallSite, known: Collection[CallSite]) -> CallSite:
    return (
        site if site in known or len(known) < MOST_CALLS else CallSite(site.name, "(other lines)")
    )


class Account:
    def __init__(self, began_at: float) -> None:
        self.calls: dict[CallSite, CallTotals] = {}
        self.validation = ValidationTotals()
        self._ledger, self._long_waits = Ledger(began_at), Stretches()
        self._hooks: list[HookTotals] = []
        self._loops: dict[int, LoopSteps] = {}
        self._latest_loop: events.LoopBegan | None = None
        self._lines, self._epochs = StepLines(), Epochs()
        self._samples = Samples()
        self._queued_by: CallSite | None = None  # the latest call that gave the device work
        self._startup: float | None = None
        self._memory, self._latest_compile_s = 0, 0.0
        self._gpus: dict[int, GpuHistory] = {}
        self._others_share: float | None = None
        self._out_of_memory: OutOfMemory | None = None
        self._notes: list[str] = []

    def add(self, happened: Iterable[Event]) -> None:
        """Every step has the first two kinds, so they are added with no further call."""
        hooks, ledger = self._hooks, self._ledger
        for event in happened:
            if type(event) is HookRan:
                hook, seconds = hooks[event.hook], event.ended - event.began
                hook.count += 1
                hook.seconds += seconds
                ledger.in_hooks += seconds
                if seconds > LONG_SECONDS:
                    hook.longest = max(hook.longest, seconds)
                    ledger.claims.add(event.ended, seconds)
            elif type(event) is Fetched and (loop := self._loops.get(event.loop)):
                validating = ledger.part == RunPart.VALIDATION
                waits = self.validation.waits if validating else loop.call.waits
                waits.count += 1
                waits.seconds += (seconds := event.ended - event.began)
                if seconds > LONG_SECONDS:
                    self._long_waits.add(event.ended, seconds)
            else:
                self._add(event)

    def _add(self, event: Event) -> None:
        match event:
            case events.Entered():
                self._enter(event.part, event.at)
            case events.LoopBegan():
                self._begin_loop(event)
            case events.LoopEvent():
                if loop := self._loops.get(event.loop):  # one that crashed may be ended twice
                    self._add_to_loop(loop, event)
            case (
                events.Called() | events.LoopWrapped() | events.CallDescribed() | events.Captured()
            ):
                self._add_to_call(self._call(event.site), event)
            case _:
                self._add_to_run(event)

    def parts(self, now: float) -> dict[str, float]:
        parts = self._ledger.read(now)
        for loop in self._loops.values():
            compiling = min(loop.compile_seconds, max(parts[loop.began.step_part], 0.0))
            parts[loop.began.step_part] -= compiling
            parts[RunPart.COMPILE] += compiling
        return {part: max(seconds, 0.0) for part, seconds in parts.items()}

    def mark(self, site: CallSite, now: float) -> Mark:
        parts, call = self.parts(now), self._call(site)
        running = [loop for loop in self._loops.values() if loop.call is call]
        part = running[0].began.step_part if running else RunPart.STEPS
        stepping = parts[part] + sum(h.seconds for h in self._hooks if _runs_in_steps(h.name))
        between = sum(parts.values()) - stepping - parts[RunPart.COMPILE] - parts[RunPart.PROFILING]
        steps = call.steps + sum(loop.count for loop in running)
        return Mark(steps, between, stepping, parts[RunPart.COMPILE])

    def _enter(self, part: str, at: float) -> None:
        self._ledger.enter(part, at)
        self._lines.end_step(at)
        if self._startup is None and part in (RunPart.STEPS, RunPart.VALIDATION):
            self._startup = self.parts(at)[RunPart.OUTSIDE]

    def _call(self, site: CallSite) -> CallTotals:
        if (site := bounded(site, self.calls)) not in self.calls:
            self.calls[site] = CallTotals(site)
        return self.calls[site]

    def _add_to_call(self, call: CallTotals, event: Event) -> None:
        match event:
            case events.Called():
                call.count += 1
                call.seconds += event.seconds
                call.setup_seconds += event.setup_seconds
                call.durations.add_one(event.seconds)
                if event.on_other_thread:
                    call.on_other_threads = True
                else:
                    self._queued_by = call.site
                if event.hook is not None:
                    call.within = f"{self._hooks[event.hook].owner}.{self._hooks[event.hook].name}"
            case events.LoopWrapped():
                unseen = max(event.seconds - call.latest_loop_seconds, 0.0)
                call.seconds += unseen
                call.setup_seconds += unseen
                call.latest_loop_seconds = 0.0
            case events.CallDescribed():
                call.trains = call.trains or event.trains
                call.changed = event.changed or call.changed
                call.captured = event.captured or call.captured
                if event.new_target:
                    call.targets += 1
                if event.design is not None and len(call.designs) < MOST_CALLS:
                    call.designs.add(event.design)
            case events.Captured():
                call.captures += 1
                call.capture, call.captured_well = event.folder, event.sound
                if event.shares and (event.sound or not call.shares):
                    call.shares = event.shares

    def _own_seconds(self, began: float, ended: float) -> float:
        """Of a stretch, without long hooks and waits for input."""
        waited = self._long_waits.within(began, ended)
        return max(self._ledger.unclaimed(began, ended) - waited, 0.0)

    def _add_to_run(self, event: Event) -> None:
        ledger, validation = self._ledger, self.validation
        match event:
            case events.Validated():
                validation.batches += event.batches
            case events.Spent():
                ledger.claim(event.part, ledger.unclaimed(event.began, event.ended), event.ended)
            case events.Compiled():
                seconds = self._latest_compile_s = self._own_seconds(event.began, event.ended)
                ledger.claim(RunPart.COMPILE, seconds, event.ended)
                if event.site:
                    self._call(event.site).compile_seconds += seconds
                    self._call(event.site).compilations += 1
                    self._call(event.site).xla_compilations += event.by_xla
            case events.RanCompiled():
                usual = min(self._own_seconds(event.began, event.ended), self._latest_compile_s)
                ledger.reassign(RunPart.COMPILE, ledger.part, usual)
            case events.LineSampled():
                self._lines.add(event)
            case events.StackSampled():
                self._add_sample(event)
            case events.MemorySampled():
                self._memory = event.resident_bytes
            case events.GpuSampled():
                self._gpus.setdefault(event.number, GpuHistory(event.name)).add(event)
            case events.LoadSampled():
                self._others_share = event.others_share
            case events.HookAdded():
                self._hooks.append(HookTotals(event.owner, event.name, event.details))
            case events.ValidationBegan():
                validation.passes += 1
                validation.steps_asked = event.steps_asked
                validation.batch_size = validation.batch_size or event.batch_size
            case events.ValidationTraced():
                validation.traced = event
            case events.RanOutOfMemory():
                self._out_of_memory = event.found
            case events.Noted():
                self._notes.append(event.text)

    def _add_sample(self, sample: events.StackSampled) -> None:
        self._samples.seconds += sample.seconds
        part, activity = self._ledger.part, sample.doing.activity
        if part == RunPart.PROFILING and sample.hook is None:
            return
        loop = next(reversed(self._loops.values()), None)
        site = loop.call.site if loop else None
        if loop and sample.hook is None and _is_datasets_hook(sample.doing):
            part = RunPart.EPOCH_TURNS  # which is known to have begun only afterwards
        in_step = loop is not None and part == loop.began.step_part
        if loop and in_step and loop.began.counts_as_call:
            self._queued_by = site
        elif activity in (Activity.EAGER_OP, Activity.COMPILE):  # other work is being queued
            self._queued_by = None
        is_for_steps = activity == Activity.DEVICE_WAIT and (in_step or part != RunPart.VALIDATION)
        during = STARTUP if self._startup is None and part == RunPart.OUTSIDE else part
        context = Context(
            sample.hook,
            site,
            site if in_step else None,
            self._queued_by if is_for_steps else None,
            RunPart.STEPS if in_step else during,
        )
        step = loop.call.steps + loop.count + sample.routine_steps if loop else 0
        self._samples.add(sample, context, step)

    def _begin_loop(self, event: events.LoopBegan) -> None:
        call, self._latest_loop = self._call(event.site), event
        call.loops, call.batch_size = call.loops + 1, None
        call.validates = event.step_part == RunPart.VALIDATION
        if event.counts_as_call:
            call.count += 1
        self._loops[event.loop] = LoopSteps(event, call, self.parts(event.at))

    def _add_to_loop(self, loop: LoopSteps, event: events.LoopEvent) -> None:
        match event:
            case events.RoutineSteps():
                loop.routine(event.seconds, self._memory)
            case events.StepLaunched():
                span = event.began, event.began + event.step.total_seconds
                loop.launched(
                    event, self._long_waits.within(*span), self._ledger.claims.within(*span)
                )
            case events.StepsTimed():
                loop.timed(event, self._lines, self._memory)
            case events.StepRunning():
                if event.step.total_seconds > STALL.above(event.usual * event.step.batches):
                    loop.call.stalls.rank(as_stall(event.step, self._lines))
            case events.BatchSizeKnown():
                loop.call.batch_size = event.batch_size
            case events.InputMeasured():
                loop.call.input_share = event.share
            case events.PaddingSeen():
                loop.call.paddings = [*loop.call.paddings[-MOST_CALLS:], event.padding]
            case events.EpochBegan():
                self._end_epoch(loop, event.at)
                loop.epoch = event.epoch, event.at, self.parts(event.at)
            case events.EpochEnded():
                self._end_epoch(loop, event.at)
            case events.LoopEnded():
                self._end_loop(loop, event.at)

    def _parts_since(self, before: dict[str, float], now: float) -> dict[str, float]:
        return {part: max(s - before[part], 0.0) for part, s in self.parts(now).items()}

    def _end_epoch(self, loop: LoopSteps, at: float) -> None:
        if loop.epoch:
            (number, began_at, parts), loop.epoch = loop.epoch, None
            self._epochs.add(Epoch(number, at - began_at, self._parts_since(parts, at)))
            loop.epochs += 1

    def _end_loop(self, loop: LoopSteps, at: float) -> None:
        self._end_epoch(loop, at)
        began, call, spent = loop.began, loop.call, self._parts_since(loop.parts_before, at)
        del self._loops[began.loop]
        compiling = min(loop.compile_seconds, max(self._ledger.read(at)[began.step_part], 0.0))
        self._ledger.reassign(began.step_part, RunPart.COMPILE, compiling)
        call.compile_seconds += compiling
        call.stalls.end_streak()
        call.steps += loop.count
        call.examples += loop.count * (call.batch_size or 0)
        call.step_seconds += spent[began.step_part]
        if began.counts_as_call:
            call.latest_loop_seconds = at - began.at
            call.seconds += call.latest_loop_seconds
            call.hook_seconds += spent[RunPart.CALLBACKS]
            call.durations.add_one(call.latest_loop_seconds)
        if began.idle_part == RunPart.CALL_SETUP:
            call.setup_seconds += spent[RunPart.CALL_SETUP]
            if loop.epochs == 1:  # a call of one epoch pays for its turn too
                call.setup_seconds += spent[RunPart.EPOCH_TURNS]

    def record(self, name: str, now: float, *, finished: bool) -> RunRecord:
        """A loop counts once it has ended."""
        parts, wall = self.parts(now), now - self._ledger.began_at
        hooks = [(at, hook) for at, hook in enumerate(self._hooks) if hook.count]
        hooks.sort(key=lambda pair: -pair[1].seconds)
        calls = [call for call in self.calls.values() if call.count]
        calls.sort(key=lambda call: -call.seconds)
        loops = [call for call in calls if call.steps]
        main = max(loops, key=lambda c: (c.trains, c.step_seconds or c.seconds), default=None)
        alike = [c for c in loops if main and c.trains == main.trains and not c.validates]
        is_sized = wall and alike and all(call.batch_size for call in alike)
        rows = Rows([at for at, _ in hooks], [call.site for call in calls])
        tree = tree_of(self._samples, self._hooks, self.calls, wall, parts[RunPart.PROFILING], rows)
        waits = {call: _input_wait(call, calls.index(call), tree) for call in loops}
        stalls = [stall for call in calls for stall in call.stalls.worst]
        stalled = [row for call in calls for row in call.stalls.by_line.values()]
        ordinary = main.trend.read() if main else None
        run = Run(
            name,
            finished,
            wall,
            parts,
            input_wait_s=sum(filter(None, waits.values()))
            if main and waits[main] is not None
            else None,
            examples_per_second=sum(c.examples for c in alike) / wall if is_sized else None,
            step_count=sum(call.steps for call in alike),
            epoch_count=self._epochs.count,
            ordinary_steps=ordinary,
            callbacks=tuple(Hook(h.owner, h.name, h.count, h.seconds) for _, h in hooks),
            calls=tuple(call.row() for call in calls),
            epochs=self._epochs.rows(),
            stalls=tuple(sorted(stalls, key=lambda stall: -stall.wall_ms)[:10]),
            steady_examples_per_second=_steady_rate(main, ordinary),
            gpus=tuple(each.read() for each in self._gpus.values()),
        )
        return RunRecord(
            run,
            profcb=VERSION,
            worker=self._latest_loop.worker if self._latest_loop else None,
            hooks=tuple(replace(hook.details, longest_s=hook.longest) for _, hook in hooks),
            calls=tuple(call.details() for call in calls),
            loop=_main_loop(main) if main else MainLoop(),
            validation=self.validation.read(parts[RunPart.VALIDATION]),
            stalled=tuple(sorted(stalled, key=lambda row: -row.excess_s)),
            startup_s=parts[RunPart.OUTSIDE] if self._startup is None else self._startup,
            others_share=self._others_share,
            notes=(*(_of_threads(c.row()) for c in calls[:3] if c.on_other_threads), *self._notes),
            backend=self._latest_loop.framework if self._latest_loop else None,
            out_of_memory=self._out_of_memory,
            stalled_turns_s=self._epochs.stalled_turns_s(),
            tree=tree,
        )


def _input_wait(call: CallTotals, row: int, tree: Tree) -> float | None:
    """By a clock, or else by the share that a trace has shown of it."""
    if call.input_wait is not None or not (call.shares and call.shares.input):
        return call.input_wait
    if call.hides_waits:
        return call.shares.input_share * call.step_seconds
    return sum(
        each.seconds for each in tree.leaves if (each.loop, each.part) == (row, LinePart.INPUT)
    )


def _runs_in_steps(hook: str) -> bool:
    return "batch" in hook and "test" not in hook


def _is_datasets_hook(doing: events.Doing) -> bool:
    return any(at.function.endswith((".on_epoch_begin", ".on_epoch_end")) for at in doing.stack)


def _of_threads(call: Call) -> str:
    return (
        f"Other threads made {counted(call.count, 'call')} of "
        f"{name_function(call.name, call.file, call.line)}. The median took {call.p50_ms:,.1f} ms, "
        f"and the 99th percentile {call.p99_ms:,.1f} ms."
    )


def _steady_rate(main: CallTotals | None, steps: OrdinarySteps | None) -> float | None:
    if main and main.batch_size and steps and steps.mean_ms:
        return 1000 * main.batch_size / steps.mean_ms
    return None


def _main_loop(call: CallTotals) -> MainLoop:
    return MainLoop(
        call.site.name,
        call.steps,
        call.batch_size,
        call.input_wait,
        call.epoch_start_seconds,
        call.trend.memory_bytes,
        call.capture,
        call.queues,
        call.padding,
        call.input_share,
    )
