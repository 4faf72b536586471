"""What a script does beside profcb works as it would without it."""

import gc
import io
import pickle
import sys
import time
import weakref

import keras
import pytest
import tensorflow as tf

import profcb
from profcb.recording.engine.captures import Capture
from profcb.recording.hooks.keras.batches import Batches
from profcb.tuning.doubts import others_running
from tests.support import models, processes
from tests.support.models import captured, dataset, dense_model, fit, run_steps, span
from tests.support.oracle import marked_steps, trace_files


@pytest.mark.parametrize("collecting", [True, False])
def test_no_collection_can_start_while_stacks_are_read(logs, monkeypatch, collecting):
    """Python 3.11 holds a lock there that a finaliser may wait for."""
    real, states = sys._current_frames, set()
    monkeypatch.setattr(sys, "_current_frames", lambda: states.add(gc.isenabled()) or real())
    slow = models.hook(keras, on_train_batch_end=lambda _: time.sleep(0.1))
    collecting or gc.disable()
    try:
        fit(dense_model(keras), dataset(4), slow, profcb.ProfileBatch(logs, (2, 4)))
        assert (states, gc.isenabled()) == ({False}, collecting)
    finally:
        gc.enable()


def fit_with_slow_steps(logs):
    slow = models.hook(keras, on_train_batch_end=lambda _: time.sleep(0.1))
    fit(dense_model(keras), dataset(5), slow, profcb.ProfileBatch(logs, (2, 4), verbose=False))


def fit_with_a_block_in_its_window(logs):
    def profile_a_block(batch):
        if batch == 1:
            with profcb.profile(logs):
                pass

    inner = models.hook(keras, on_train_batch_end=profile_a_block)
    fit(dense_model(keras), dataset(5), inner, profcb.ProfileBatch(logs, (2, 4), verbose=False))


def fit_beside_another_profiler(logs):
    with tf.profiler.experimental.Profile(str(logs)):
        fit(dense_model(keras), dataset(3), profcb.ProfileBatch(logs, 2, verbose=False))


def loop_with_slow_steps(logs):
    with profcb.Profiler(logs, (2, 4), verbose=False) as profiler:
        run_steps(profiler, 5, lambda _: time.sleep(0.1))


@pytest.mark.parametrize(
    "train",
    [
        fit_with_slow_steps,
        fit_with_a_block_in_its_window,
        fit_beside_another_profiler,
        loop_with_slow_steps,
        lambda logs: others_running(),
    ],
)
def test_a_functions_variables_are_freed_as_it_returns(logs, no_collection, train):
    """A frame in a cycle keeps tensors, and an iterator that is freed late stalls the job."""

    def job():
        variable = set()
        train(logs)
        return weakref.ref(variable)

    freed = job()
    processes.wait_until(lambda: freed() is None, seconds=5)  # a sample may be under way


def test_a_bot_is_freed_as_it_is_dropped(logs, no_collection, make_bot):
    bot = make_bot(keras, callbacks=[profcb.bot.ProfilerHook(logs, 2)])
    bot.train(checkpoint_interval=9, n_steps=3)
    freed = weakref.ref(bot)
    del bot
    processes.wait_until(lambda: freed() is None, seconds=5)


@pytest.mark.parametrize("used", [False, True])
def test_callbacks_can_be_pickled(logs, any_keras, used):
    for original in (profcb.ProfileBatch(logs, 2), profcb.StepRangeProfiler(logs, 2, 2)):
        if used:
            fit(dense_model(keras), dataset(3), original)
        fit(dense_model(any_keras), dataset(3), twin := pickle.loads(pickle.dumps(original)))
        assert captured(twin) == [[2]]


def test_the_bots_hook_can_be_pickled(logs, make_bot):
    hook = pickle.loads(pickle.dumps(profcb.bot.ProfilerHook(logs, 2)))
    make_bot(keras, callbacks=[hook]).train(checkpoint_interval=9, n_steps=3)
    assert captured(hook) == [[2]]


def test_announcing_does_not_look_at_earlier_captures(logs):
    compared = []

    class Earlier(Capture):
        def __eq__(self, other):
            compared.append(other)
            return self is other

    with profcb.Profiler(logs, profcb.every(2, length=1)) as profiler:
        profiler._engine.captures.saved += [Earlier(str(logs)) for _ in range(100)]
        run_steps(profiler, 8)
    assert (len(profiler.captures), compared) == (104, [])


def test_an_announcement_gets_a_line_of_its_own_beside_the_progress_bar(logs, any_keras, capsys):
    slow = models.hook(any_keras, on_train_batch_end=lambda _: time.sleep(0.06))
    callback = profcb.ProfileBatch(logs, profcb.every(5, length=1, first=2, times=2))
    dense_model(any_keras).fit(dataset(14), callbacks=[slow, callback], verbose=1, shuffle=False)
    lines = [line for line in capsys.readouterr().out.split("\n") if "profcb: saved" in line]
    assert [line.startswith("profcb: saved steps") for line in lines] == [True, True]


def test_a_closed_stdout_costs_neither_a_capture_nor_a_warning(logs, monkeypatch, warned):
    monkeypatch.setattr(sys, "stdout", closed := io.TextIOWrapper(io.BytesIO()))
    closed.close()
    with profcb.Profiler(logs, profcb.every(3, length=2)) as profiler:
        run_steps(profiler, 7)
    assert (captured(profiler), warned()) == ([[3, 4], [6, 7]], [])


def test_a_profiler_that_the_script_starts_inside_our_window_wins(logs, tmp_path, warned):
    api = tf.profiler.experimental
    actions = {4: lambda: api.start(str(tmp_path / "theirs")), 6: api.stop}
    with profcb.Profiler(logs, (2, 8)) as profiler:
        run_steps(profiler, 9, lambda number: actions.get(number, int)())
    assert captured(profiler) == [[2, 3]] and len(trace_files(tmp_path / "theirs")) == 1
    assert warned() == ["profcb: Another profiler took over inside the window at steps 2-8."]


def test_a_stray_stop_fails_as_it_would_have(logs):
    def stop(number):
        if number == 4:
            with pytest.raises(tf.errors.UnavailableError):
                tf.profiler.experimental.stop()

    with profcb.Profiler(logs, (2, 8)) as profiler:
        run_steps(profiler, 5, stop)
    assert captured(profiler) == [[2, 3]]


def test_tensorboards_window_wins_and_auto_comes_back_later(logs, tmp_path, any_keras):
    board = any_keras.callbacks.TensorBoard(str(tmp_path / "theirs"), profile_batch=(18, 20))
    callback = profcb.ProfileBatch(logs)
    fit(dense_model(any_keras), dataset(64), board, callback)  # whose 'auto' window opens at 17
    assert len(trace_files(tmp_path / "theirs")) == 1
    (steps,) = captured(callback)
    assert steps[0] > 20 and len(steps) >= 2


@pytest.mark.parametrize("order", [1, -1])
def test_back_to_back_windows_of_two_profilers_are_both_kept(
    tmp_path, any_keras, make_bot, order, warned
):
    def both(kind):
        return [kind(tmp_path / "a", (3, 5)), kind(tmp_path / "b", (6, 8))]

    callbacks, hooks = both(profcb.ProfileBatch), both(profcb.bot.ProfilerHook)
    fit(dense_model(any_keras), dataset(9), *callbacks[::order])
    make_bot(any_keras, callbacks=hooks[::order]).train(checkpoint_interval=99, n_steps=9)
    loops = both(profcb.Profiler)
    with loops[::order][0] as outer, loops[::order][1] as inner:
        list(outer.iterate(inner.iterate(range(9))))
    for pair in (callbacks, hooks, loops):
        assert [captured(each) for each in pair] == [[span(3, 5)], [span(6, 8)]]
    assert warned() == []


@pytest.mark.parametrize("call", ["evaluate", "predict", "fit", "crashing"])
@pytest.mark.parametrize(
    "hook", [pytest.param("on_epoch_end", marks=pytest.mark.long), "on_train_batch_end"]
)
def test_a_call_nested_in_fit_leaves_the_fits_profiling_alone(logs, any_keras, call, hook):
    model, other = dense_model(any_keras), dense_model(any_keras)
    callback = profcb.ProfileBatch(logs, (3, 7))

    def nested(number):
        if number == 0 and call == "crashing":
            with pytest.raises(ValueError):
                other.evaluate(tf.ones((2, 3)), tf.ones((2, 1)), callbacks=[callback], verbose=0)
        elif number == 0:
            getattr(other, call)(dataset(2), callbacks=[callback], verbose=0)

    fit(model, dataset(4), models.hook(any_keras, **{hook: nested}), callback, epochs=2)
    assert captured(callback) == [span(3, 7)] == [marked_steps(logs)]
    assert callback.model is model and callback.clock.validation.steps == 0


def test_the_callers_own_locals_are_left_alone(logs):
    rate = 0.1
    settings = locals()
    dense_model(keras).fit(
        dataset(2), callbacks=[profcb.ProfileBatch(logs, 1)], verbose=0, shuffle=False
    )
    assert settings["rate"] == rate


@pytest.mark.parametrize(
    "broken",
    [
        *(
            f"recording.hooks.keras.batches.Batches.{name}"
            for name in vars(Batches)
            if name[0] != "_"
        ),
        "recording.hooks.keras.batches.Batches.__init__",
        "recording.hooks.keras.timed_list.take_over",
        "recording.account.steps.LoopSteps.timed",
    ],
)
def test_an_error_of_profcb_does_not_reach_training(logs, monkeypatch, warned, broken):
    def fail(*args):
        raise RuntimeError("a bug of ours")

    model, callback = dense_model(keras), profcb.ProfileBatch(logs, 2, verbose=False)
    with monkeypatch.context() as patch:
        patch.setattr(f"profcb.{broken}", fail)
        history = fit(model, dataset(3), callback, epochs=2, validation_data=dataset(1)).history
    assert (int(model.optimizer.iterations), len(history["val_loss"])) == (6, 2)
    assert [line.rpartition(": ")[2] for line in warned()] == ["a bug of ours"]
    before = len(callback.captures)
    fit(model, dataset(3), callback)
    assert captured(callback)[before:] == [[2]]
