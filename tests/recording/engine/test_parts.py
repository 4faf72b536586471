"""Real trainings on a fake clock, which moves only by the delays that are planted in them."""

import contextlib
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.profiler import profiler_v2

import profcb
from profcb.recording.engine import event_log
from profcb.recording.engine.engine import ROUTINE_STEPS
from profcb.recording.engine.schedules import Auto
from profcb.recording.frameworks.interception import wrap_method
from profcb.recording.hooks.script import watching
from profcb.recording.hooks.script.log_folder import LogFolder
from tests.support import models
from tests.support.models import captured, fit, run_steps
from tests.support.oracle import trace_files


def parts(run):
    return {part: round(seconds, 6) for part, seconds in run.parts_s.items() if seconds > 1e-6}


def napping(clock, seconds, x):
    """The tensor, after a wait inside the graph."""

    def nap(x):
        clock.sleep(seconds)
        return x

    return tf.ensure_shape(tf.numpy_function(nap, [x], x.dtype), x.shape)


def slow_data(clock, batches, seconds):
    data = models.dataset(batches).map(lambda x, y: (napping(clock, seconds, x), y))
    return models.untuned(models.as_written(data))


@pytest.mark.parametrize("order", [1, -1])
def test_fit(logs, clock, any_keras, order):
    def waits(seconds):
        return lambda *_: clock.sleep(seconds)

    slow = models.hook(any_keras, on_train_batch_end=waits(0.03), on_epoch_end=waits(0.4))
    edges = any_keras.callbacks.LambdaCallback(on_train_begin=waits(0.2), on_train_end=waits(0.2))
    callbacks = [edges, slow, profcb.ProfileBatch(logs, (12, 13), verbose=False)][::order]
    data, validation = slow_data(clock, 10, 0.05), slow_data(clock, 4, 0.1)
    fit(models.dense_model(any_keras), data, *callbacks, epochs=2, validation_data=validation)
    run = (report := profcb.analyze(logs)).run
    assert parts(run) == {"steps": 1, "callbacks": 1.8, "validation": 0.8}
    hooks = {(row.name, row.hook): (row.count, row.total_s) for row in run.callbacks}
    assert hooks["Hook", "on_epoch_end"] == pytest.approx((2, 0.8))
    assert hooks["Hook", "on_train_batch_end"] == pytest.approx((20, 0.6))
    assert [epoch.epoch for epoch in run.epochs] == [1, 2]
    assert (run.epochs[1].wall_s, run.epochs[1].parts_s["callbacks"]) == pytest.approx((1.6, 0.7))
    assert [(s.step, s.epoch, s.batch) for s in report.steps] == [(12, 2, 2), (13, 2, 3)]
    if any_keras.__version__ < "3.16":  # it fetches in its graph, and no trace goes by this clock
        assert any("wait for input is an estimate" in note for note in report.warnings)
    else:
        assert run.input_wait_s == pytest.approx(1)
    assert (run.wall_s, run.examples_per_second) == pytest.approx((3.6, 80 / 3.6))
    assert (run.step_count, run.epoch_count, run.finished) == (20, 2, True)
    assert [(call.name, call.count) for call in run.calls] == [("fit", 1)]


def test_a_datasets_own_hook_is_part_of_the_turn(logs, clock):
    class Batches(keras.utils.Sequence):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return models.arrays(1)

        def on_epoch_end(self):
            clock.sleep(0.3 if epochs else 0)

    epochs, profiler = [], profcb.ProfileBatch(logs, profcb.on_request(), verbose=False)
    hook = models.hook(keras, on_epoch_begin=epochs.append)
    fit(models.dense_model(keras), Batches(), hook, profiler, epochs=3)
    assert parts(profcb.analyze(logs).run) == {"epoch_turns": 0.9}


@pytest.mark.parametrize("most_events", [1, 256, 10**6])
def test_a_loop_whenever_its_log_is_folded(logs, clock, monkeypatch, most_events):
    class Slow:
        def __iter__(self):
            clock.sleep(0.2)
            return (clock.sleep(0.02) for _ in range(150))

    @tf.function(autograph=False)
    def first_step():
        clock.sleep(1)  # Python runs while tracing alone

    monkeypatch.setattr(event_log, "MOST_EVENTS", most_events)
    with profcb.Profiler(logs, (3, 4), verbose=False) as profiler:
        for _ in range(2):
            for _ in profiler.iterate(Slow()):
                first_step()
                clock.sleep(0.03)
                assert len(profiler._engine.log._events) <= most_events + ROUTINE_STEPS + 1
            clock.sleep(0.4)
    run = profcb.analyze(logs).run
    assert parts(run) == {"steps": 15, "compile": 1, "epoch_turns": 0.4, "outside": 0.8}
    assert run.input_wait_s == pytest.approx(6)


def test_the_bot(logs, clock, make_bot):
    class Slow(profcb.bot.Callback):
        def on_step_ends(self, bot, train_loss, train_weight):
            clock.sleep(0.02)

        def on_train_ends(self, bot):
            clock.sleep(0.5)

    data, validation = slow_data(clock, 8, 0.05), slow_data(clock, 4, 0.15)
    hooks = [profcb.bot.ProfilerHook(logs, (10, 11), verbose=False), Slow()]
    bot = make_bot(keras, train_dataset=data, valid_dataset=validation, callbacks=hooks)
    bot.train(checkpoint_interval=8, n_steps=16)
    report = profcb.analyze(logs)
    assert parts(report.run) == {"steps": 0.8, "validation": 1.2, "callbacks": 0.82}
    assert [(step.epoch, step.batch) for step in report.steps] == [(2, 2), (2, 3)]
    assert "Of that, 1.2 s" in models.finding(report, "slow_validation").evidence


def test_the_last_step_ends_with_its_body(logs, clock):
    with profcb.Profiler(logs, profcb.on_request(), verbose=False) as profiler:
        clock.sleep(2)
        for _ in range(3):
            run_steps(profiler, 1, lambda _: clock.sleep(0.1))
            clock.sleep(1)
    assert parts(profcb.analyze(logs).run) == {"steps": 2.3, "outside": 3}


def test_a_record_holds_what_is_running_and_leaves_it_to_go_on(logs, clock):
    with profcb.Profiler(logs, profcb.on_request(), verbose=False) as profiler:
        for number in profiler.iterate(range(1, 31)):
            clock.sleep(5 if number == 20 else 0.1)
            if number == 20:
                midway = profiler._engine.log.record("loop", finished=False).run
    assert (midway.step_count, parts(midway)) == (19, {"steps": 6.9})
    for run in (midway, ended := profcb.analyze(logs).run):
        assert [(stall.step, round(stall.wall_ms)) for stall in run.stalls] == [(20, 5000)]
    assert (ended.step_count, ended.epoch_count, parts(ended)) == (30, 1, {"steps": 7.9})


@contextlib.contextmanager
def as_under_profcb_run(logs, monkeypatch):
    """Its patches are taken back afterwards."""

    def undoable(owner, name, around):
        owner = next(each for each in owner.__mro__ if name in vars(each))
        monkeypatch.setattr(owner, name, getattr(owner, name))
        wrap_method(owner, name, around)

    for user in (
        "hooks.script.custom_loops",
        "hooks.script.keras_calls",
        "frameworks.tensorflow.functions",
    ):
        monkeypatch.setattr(f"profcb.recording.{user}.wrap_method", undoable)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    logs.mkdir()
    with watching("train.py", LogFolder(logs), Auto(), verbose=False):
        yield


def test_a_scripts_own_loop_with_validation(logs, clock, monkeypatch):
    weight, optimizer = tf.Variable(1.0), keras.optimizers.SGD()

    @tf.function(autograph=False)
    def update(x):
        optimizer.apply_gradients([(napping(clock, 0.03, x), weight)])

    @tf.function(autograph=False)
    def check(x):
        clock.sleep(0.5)  # while it is traced
        return napping(clock, 0.001, x)

    optimizer.build([weight])
    with as_under_profcb_run(logs, monkeypatch):
        clock.sleep(2)
        for _ in range(2):
            for _ in range(20):
                update(np.ones((), "float32"))
            for _ in range(31):
                check(tf.ones(()))
            clock.sleep(0.25)
    record = profcb.analyze(logs).run
    assert parts(record) == {"outside": 2.5, "steps": 1.2, "compile": 0.501, "validation": 0.061}
    assert [(call.name, call.count) for call in record.calls] == [("update", 40), ("check", 62)]


def test_the_clock_keeps_each_kind_of_step_apart(logs, clock):
    def body(number):
        profiler.captures  # noqa: B018  # so that no later step runs beside the saving
        clock.sleep({1: 0.4, 5: 0.2, 6: 0.2}.get(number, 0.1 if number % 10 == 0 else 0.02))

    with profcb.Profiler(logs, (5, 6), batch_size=32) as profiler:
        run_steps(profiler, 40, body)
    reading = profiler.clock
    assert (reading.warmup.steps, reading.profiled.steps, reading.steps) == (1, 3, 36)
    times = reading.warmup.median_ms, reading.profiled.p95_ms, reading.median_ms, reading.p95_ms
    assert times == pytest.approx((400, 200, 20, 100), rel=0.003)
    assert reading.steps_per_second == pytest.approx(36 / 1.04)
    assert reading.examples_per_second == pytest.approx(32 * 36 / 1.04)


def test_when_slow_catches_a_lasting_slowdown_in_fit_and_ignores_epoch_ends(logs, clock):
    seen = []
    slowing = models.hook(
        keras,
        on_train_batch_end=lambda _: seen.append(clock.sleep(0.2 if len(seen) >= 50 else 0.01)),
        on_epoch_end=lambda _: clock.sleep(0.2),
    )
    callback = profcb.ProfileBatch(logs, profcb.when_slow(8, length=3))
    model, validation = models.dense_model(keras), slow_data(clock, 1, 0.2)
    fit(model, models.dataset(15), slowing, callback, epochs=4, validation_data=validation)
    assert captured(callback) == [[54, 55, 56]]
    assert callback.captures[0].report().slow_baseline_ms == pytest.approx(10)


def test_when_slow_keeps_nothing_of_a_healthy_noisy_loop(logs, clock):
    noise = np.random.default_rng(0)
    with profcb.Profiler(logs, profcb.when_slow(2)) as profiler:
        run_steps(profiler, 2000, lambda _: clock.sleep(noise.uniform(0.003, 0.009)))
    assert trace_files(logs) == [] and profiler.clock.steps == 1999


def test_auto_waits_for_step_time_to_settle(logs, clock):
    with profcb.Profiler(logs) as profiler:
        run_steps(profiler, 45, lambda number: clock.sleep(max(0.02, 0.15 * 0.9**number)))
    (capture,) = profiler.captures
    assert capture.steps[0] >= 16 and len(trace_files(logs)) == 1


@pytest.mark.parametrize(
    ("turns", "slowdown", "length"),
    [(30_000, 0.1, 2), (10, 0.1, 6), pytest.param(30_000, 0, 6, marks=pytest.mark.long)],
    ids=["many events", "few events", "memory grows for another reason"],
)
def test_auto_ends_a_window_whose_events_cost_much(logs, clock, turns, slowdown, length):
    count = tf.function(lambda n: tf.while_loop(lambda i: i < n, lambda i: [i + 1], [0]))
    traced = []

    def step(_):
        clock.sleep(0.05)
        if profiler_v2._profiler:
            count(turns)
            clock.sleep(slowdown if traced else 0)  # the first has yet to fragment the heap
            traced.append(True)

    count(turns)
    with profcb.Profiler(logs) as profiler:
        run_steps(profiler, 30, step)
    assert [len(capture.steps) for capture in profiler.captures] == [length]
