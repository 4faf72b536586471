"""The account of a whole run, against planted delays and a clock."""

import copy
import pickle
import time

import keras
import pytest
import tensorflow as tf

import profcb
from tests.support import models, planted
from tests.support.models import captured, dataset, dense_model, finding, fit, run_steps


@pytest.mark.parametrize(("order", "mirrored"), [(1, False), (-1, False), (-1, True)])
@pytest.mark.long
def test_the_parts_of_fit_match_a_clock(logs, any_keras, order, mirrored):
    strategy = models.two_replicas() if mirrored else tf.distribute.get_strategy()
    with strategy.scope():
        model = planted.warm(dense_model(any_keras))
    # Under a strategy, Keras 3 traces anew in every call.
    clock, traces = planted.Clock(), mirrored and any_keras.__version__ >= "3"
    callbacks = [
        planted.watcher(any_keras, clock, 0.03, 0.4, traces=traces),
        profcb.ProfileBatch(logs, (12, 13), verbose=False),
    ]
    data, validation = planted.slow_data(10, 0.05), planted.slow_data(4, 0.1)
    first = any_keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: clock.sleep("callbacks", 0.2)
    )
    last = any_keras.callbacks.LambdaCallback(on_train_end=lambda _: clock.sleep("callbacks", 0.2))
    fit(model, data, first, *callbacks[::order], last, epochs=2, validation_data=validation)
    for part, load in (("steps", 0.05), ("validation", 0.1)) if traces else ():
        clock.seconds["compile"] -= load  # a batch that compiles is loaded like any other
        clock.seconds[part] += load
    run = profcb.analyze(logs).run
    clock.seconds["wall"] = run.wall_s  # the next test times this itself
    clock.check(run, "steps", "compile", "validation", "callbacks")
    hooks = {(row.name, row.hook): (row.count, row.total_s) for row in run.callbacks}
    assert hooks["Watcher", "on_epoch_end"] == pytest.approx((2, 0.8), rel=0.1)
    assert hooks["Watcher", "on_train_batch_end"] == pytest.approx((20, 0.6), rel=0.25)
    assert [epoch.epoch for epoch in run.epochs] == [1, 2]
    overslept = clock.seconds["callbacks"] - 1.8  # a busy machine wakes a sleeper late
    assert 0.69 < run.epochs[1].parts_s["callbacks"] < 0.75 + overslept
    assert [(s.step, s.epoch, s.batch) for s in profcb.analyze(logs).steps] == [
        (12, 2, 2),
        (13, 2, 3),
    ]


@pytest.mark.long
def test_the_wall_time_the_turns_and_the_wait_for_input_match_a_clock(logs):
    clock = planted.Clock()

    class Batches(keras.utils.Sequence):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            time.sleep(0.06)
            return models.arrays(1)

        def on_epoch_end(self):
            clock.sleep("epoch_turns", 0.3 * started)

    model, started = dense_model(keras), False
    fit(model, data := Batches())
    start = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: begun.append(time.perf_counter())
    )
    begun, callback = [], profcb.ProfileBatch(logs, profcb.on_request(), verbose=False)
    started = True
    fit(model, data, start, callback, epochs=3)
    wall, run = time.perf_counter() - begun[0], profcb.analyze(logs).run
    assert (run.wall_s, sum(run.parts_s.values())) == pytest.approx((wall, wall), rel=0.05)
    assert 0.9 < run.parts_s["epoch_turns"] < 0.9 + 0.25 * wall
    waited = pytest.approx(24 * 0.06, rel=0.25)
    assert run.input_wait_s == (waited if keras.__version__ >= "3.16" else None)  # in the graph
    assert run.examples_per_second == pytest.approx(96 / wall, rel=0.05)
    assert (run.step_count, run.epoch_count, run.finished) == (24, 3, True)
    assert [(call.name, call.count) for call in run.calls] == [("fit", 1)]


@pytest.mark.long
def test_the_parts_of_a_loop_match_a_clock(logs):
    clock, step = planted.Clock(), planted.napping_step(0.03)

    class Slow:
        def __iter__(self):
            clock.sleep("epoch_turns", 0.2)
            return (clock.sleep("input", 0.02) for _ in range(15))

    @tf.function(autograph=False)
    def first_step():
        clock.sleep("compile", 1)  # Python runs while tracing alone

    with clock("wall"), profcb.Profiler(logs, (3, 4), verbose=False) as profiler:
        for epoch in range(2):
            for at, _ in enumerate(profiler.iterate(Slow())):
                (epoch or at) or first_step()
                with clock("steps"):
                    step()
            clock.sleep("outside", 0.4)
    clock.seconds["steps"] += clock.seconds["input"]
    run = profcb.analyze(logs).run
    clock.check(run, "steps", "compile", "epoch_turns", "outside")
    assert run.input_wait_s == pytest.approx(clock.seconds["input"], rel=0.05)


@pytest.mark.long
def test_the_parts_of_the_bot_match_a_clock(logs, make_bot):
    clock = planted.Clock()

    class Slow(profcb.bot.Callback):
        def on_step_starts(self, bot):
            self.began = time.perf_counter()

        def on_step_ends(self, bot, train_loss, train_weight):
            clock.seconds["steps"] += time.perf_counter() - self.began
            clock.sleep("callbacks", 0.02)
            self.ended = time.perf_counter()

        def on_eval_ends(self, bot, metrics):
            clock.seconds["validation"] += time.perf_counter() - self.ended

        def on_train_ends(self, bot):
            clock.sleep("callbacks", 0.5)

    bot = make_bot(
        keras, train_dataset=planted.slow_data(8, 0.05), valid_dataset=planted.slow_data(4, 0.15)
    )
    bot.train(checkpoint_interval=8, n_steps=8)
    bot.callbacks = [profcb.bot.ProfilerHook(logs, (18, 19), verbose=False), Slow()]
    with clock("wall"):
        bot.train(checkpoint_interval=8, n_steps=16)
    report = profcb.analyze(logs)
    clock.check(report.run, "steps", "validation", "callbacks")
    assert [(step.epoch, step.batch) for step in report.steps] == [(3, 2), (3, 3)]
    assert "Of that, 1." in finding(report, "slow_validation").evidence


def test_other_callbacks_are_left_as_they_were_and_weights_stay_the_same(logs, any_keras):
    stopper, seen = any_keras.callbacks.TerminateOnNaN(), []
    plain, profiled = dense_model(any_keras), dense_model(any_keras)
    profiled.set_weights(plain.get_weights())
    spy = models.hook(any_keras, on_epoch_end=lambda _: seen.append(set(vars(stopper))))
    fit(plain, dataset(20), stopper, spy, epochs=2, validation_data=dataset(2))
    fit(
        profiled,
        dataset(20),
        stopper,
        spy,
        profcb.ProfileBatch(logs),
        epochs=2,
        validation_data=dataset(2),
    )
    assert seen == [seen[0]] * 4 and profiled.history.history == plain.history.history
    assert all(
        (a == b).all() for a, b in zip(plain.get_weights(), profiled.get_weights(), strict=True)
    )
    stopper.set_model(None)
    assert type(pickle.loads(pickle.dumps(copy.copy(stopper)))) is type(stopper)


def test_a_hook_that_a_callback_replaces_midway_is_still_called(logs):
    heard, callback = [], keras.callbacks.LambdaCallback()
    callback.on_epoch_begin = lambda *_: setattr(
        callback, "on_epoch_end", lambda *_: heard.append(1)
    )
    fit(dense_model(keras), dataset(2), callback, profcb.ProfileBatch(logs, 1), epochs=2)
    assert heard == [1, 1]


def upload():
    time.sleep(0.6)


@pytest.mark.parametrize("where", ["loop", "hook", "generator"])
def test_a_stall_that_happens_once_is_named(logs, where):
    def stall(number):
        time.sleep(0.004)
        if number == 70:
            upload()

    def batches():
        for number in range(1, 91):
            stall(number)
            yield models.arrays(1)

    if where == "loop":
        with profcb.Profiler(logs, profcb.on_request()) as profiler:
            run_steps(profiler, 90, stall)
    else:
        hook = models.hook(
            keras, on_train_batch_end=lambda batch: where == "hook" and stall(batch + 1)
        )
        specs = tf.TensorSpec((4, 8)), tf.TensorSpec((4, 1))
        slow = models.as_written(tf.data.Dataset.from_generator(batches, output_signature=specs))
        data = dataset(90) if where == "hook" else slow.take(90)
        fit(dense_model(keras), data, hook, profcb.ProfileBatch(logs, profcb.on_request()))
    report = profcb.analyze(logs)
    stalled = report.run.stalls[0]
    assert (stalled.step, stalled.wall_ms) == (70, pytest.approx(650, abs=100))
    assert finding(report, "outlier_step").subject.startswith("step 70: upload (test_account.py:")
    assert [each.kind for each in report.findings].count("outlier_step") == 1


def test_a_hang_is_told_once_with_its_line(logs, monkeypatch, warned):
    monkeypatch.setattr("profcb.recording.engine.overruns.HANG_SECONDS", 0.2)
    with profcb.Profiler(logs, profcb.on_request()) as profiler:
        run_steps(profiler, 12, lambda number: upload() if number == 10 else time.sleep(0.002))
    (warning,) = warned()
    assert "step 10 has run for" in warning and "upload (test_account.py:" in warning


def test_a_sampler_that_cannot_read_stacks_warns_and_lives_on(logs, monkeypatch, warned):
    with monkeypatch.context() as patch, profcb.Profiler(logs, profcb.on_request()) as profiler:
        patch.setattr("profcb.recording.engine.sampler.current_frames", lambda: 1 / 0)
        run_steps(profiler, 4, lambda _: time.sleep(0.1))
        patch.undo()
        run_steps(profiler, 1, lambda _: time.sleep(1.0))
    assert len(warned()) == 1 and "unnamed" in warned()[0]
    assert profcb.analyze(logs).lines[0].code.endswith("time.sleep(1.0))")


def test_auto_ends_up_with_a_window_that_is_like_the_run(logs, capsys):
    """As when a prefetch buffer hides slow input until it has drained."""

    def batches():
        for number in range(70):
            time.sleep(0.04 * (number >= 25))
            yield number

    with profcb.Profiler(logs) as profiler:
        for _ in profiler.iterate(batches()):
            time.sleep(0.01)
    report = profcb.analyze(logs)
    assert len(profiler.captures) == 2 and report.steps[0].step > 25 and report.verdict == "input"
    assert report.run.ordinary_steps.median_ms == pytest.approx(51, rel=0.2)
    assert report.findings[0].gain_s == pytest.approx(45 * 0.04, rel=0.35)
    assert f"steps {report.steps[0].step}-" in capsys.readouterr().out


def test_a_callback_that_is_reused_over_short_calls_does_not_flood(logs, capsys, warned):
    model, callback = dense_model(keras), profcb.ProfileBatch(logs)
    for _ in range(12):
        fit(model, dataset(3), callback)
    assert len(captured(callback)) == 2 and capsys.readouterr().out.count("fit took") == 2
    report = profcb.analyze(logs)
    assert [(call.name, call.count) for call in report.run.calls] == [("fit", 12)]
    assert len(list(logs.rglob("*.run.json"))) == 1 and warned() == []
    model.fit(dataset(3), callbacks=[callback], verbose=0, shuffle=False)  # another line
    assert "12 calls of fit took" in capsys.readouterr().out
