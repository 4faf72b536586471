import copy
import json
import time

import keras
import numpy as np
import pytest

import profcb
from profcb.reading.analysis.analyze import record_at
from tests.support import models
from tests.support.models import captured, dataset, dense_model, fit, span
from tests.support.oracle import marked_steps, trace_files


@pytest.fixture(scope="module")
def model():
    return dense_model(keras)


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        (5, [5]),
        ("5", [5]),
        (np.int64(5), [5]),
        ((2, 4), [2, 3, 4]),
        ([2, 4], [2, 3, 4]),
        ("2,4", [2, 3, 4]),
        (" 2, 4", [2, 3, 4]),
        (np.array([2, 4]), [2, 3, 4]),
        ((0, 2), [1, 2]),
    ],
    ids=repr,
)
def test_every_form_of_profile_batch(model, logs, given, steps):
    callback = profcb.ProfileBatch(logs, given)
    fit(model, dataset(6), callback)
    assert captured(callback) == [steps]
    assert marked_steps(logs) == steps


@pytest.mark.parametrize("off", [0, None, "0", (0, 0)], ids=repr)
def test_off_makes_no_profiler_call_and_no_folder(model, logs, off, profiler_calls, warned):
    callback = profcb.ProfileBatch(logs, off)
    fit(model, dataset(4), callback)
    assert (profiler_calls, warned(), logs.exists()) == ([], [], False)
    assert callback.clock.steps + callback.clock.warmup.steps == 4


@pytest.mark.parametrize(
    "bad",
    [-1, "6,5", "-1,3", "1,None", (3,), (1, 2, 3), 2.5, (1, 2.0), "", "fast", (5, 0), {}],
    ids=repr,
)
def test_a_bad_window_raises_and_names_the_value(logs, bad):
    with pytest.raises(ValueError, match="profile_batch") as error:
        profcb.ProfileBatch(logs, bad)
    assert repr(bad) in str(error.value)


@pytest.mark.parametrize(
    "keywords",
    [{"phase": "fit"}, {"keep": 0}, {"on_capture": 3}, {"options": 2}, {"max_window_seconds": 0}],
    ids=repr,
)
def test_a_bad_keyword_raises_and_names_the_value(logs, keywords):
    ((name, value),) = keywords.items()
    with pytest.raises(ValueError, match=f"{name}.*{value!r}"):
        profcb.ProfileBatch(logs, **keywords)


def test_an_unusable_log_dir_raises_before_training(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(ValueError, match="file/logs"):
        profcb.ProfileBatch(tmp_path / "file" / "logs")
    with pytest.raises(ValueError, match="log_dir must be a path; got None"):
        profcb.ProfileBatch(None)


def test_warm_up_happens_once_and_not_in_the_constructor(model, logs, profiler_calls):
    callback = profcb.ProfileBatch(logs, 2)
    assert profiler_calls == []
    fit(model, dataset(3), callback)
    fit(model, dataset(3), callback)
    assert profiler_calls == ["start", "discard", "start", "save", "start", "save"]
    assert captured(callback) == [[2], [2]]
    assert len(trace_files(logs)) == 2


def test_late_batches_carry_their_own_numbers_and_no_others(logs, any_keras):
    fit(dense_model(any_keras), dataset(302), profcb.ProfileBatch(logs, (300, 301)))
    assert marked_steps(logs) == [300, 301]
    assert [step.step for step in profcb.analyze(logs).steps] == [300, 301]


@pytest.mark.quick_on_tf_keras
def test_a_window_runs_on_across_epochs_with_validation_apart(logs, any_keras):
    saving = models.hook(any_keras, on_epoch_end=lambda epoch: time.sleep(0.3))
    callback = profcb.ProfileBatch(logs, (7, 10))
    data, validation = models.untuned(dataset(4)), models.delayed(dataset(2), 0.15)
    fit(dense_model(any_keras), data, saving, callback, epochs=3, validation_data=validation)
    report = callback.captures[0].report()
    assert marked_steps(logs) == span(7, 10)
    assert report.step_time_ms.max < 200
    apart = {(i.phase, i.after_step): i.wall_ms for i in report.between_steps}
    assert apart["validation", 8] > 300 and apart["epoch end", 8] > 300
    assert "EagerPyFunc" not in {op.type for op in report.ops}
    assert callback.clock.validation.steps == 3


@pytest.mark.parametrize("batches", [pytest.param(3, marks=pytest.mark.long), 10])
def test_a_short_last_execution_of_validation_counts_its_own_batches(logs, any_keras, batches):
    model, callback = dense_model(any_keras, steps_per_execution=8), profcb.ProfileBatch(logs, 9)
    validation = models.untuned(dataset(batches))
    fit(model, dataset(16), callback, epochs=2, validation_data=validation)
    assert record_at(str(logs)).validation.batches == 2 * batches


def test_an_earlier_callbacks_epoch_end_is_in_no_step(logs, any_keras):
    saving = models.hook(any_keras, on_epoch_end=lambda epoch: time.sleep(0.4))
    fit(
        dense_model(any_keras),
        models.untuned(dataset(4)),
        saving,
        profcb.ProfileBatch(logs, (3, 6)),
        epochs=2,
    )
    assert profcb.analyze(logs).step_time_ms.max < 200


@pytest.mark.long
@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("slow_hook", ["on_train_batch_begin", "on_train_batch_end"])
def test_step_time_matches_a_clock_wherever_a_slow_callback_stands(
    logs, any_keras, place, slow_hook
):
    starts = []

    def stamp_and_sleep(batch):
        starts.append(time.perf_counter())
        time.sleep(0.05)

    callbacks = [models.hook(any_keras, **{slow_hook: stamp_and_sleep})]
    callbacks.insert(place, profcb.ProfileBatch(logs, (3, 10)))
    fit(dense_model(any_keras), dataset(12), *callbacks)
    report = profcb.analyze(logs)
    assert [step.step for step in report.steps] == span(3, 10)
    between_stamps = report.steps[:-1] if slow_hook.endswith("begin") else report.steps[1:]
    by_clock = 1000 * (starts[9] - starts[2])
    assert sum(step.wall_ms for step in between_stamps) == pytest.approx(by_clock, rel=0.05)
    assert min(step.breakdown_ms["host"] for step in report.steps) > 50


@pytest.mark.quick_on_tf_keras
def test_steps_per_execution_counts_batches_and_widens(logs, any_keras, warned):
    callback = profcb.ProfileBatch(logs, (6, 11))
    model = dense_model(any_keras, steps_per_execution=4)
    fit(model, models.delayed(dataset(10), 0.03), callback, epochs=2)
    report = callback.captures[0].report()
    assert captured(callback) == [span(5, 14)]
    assert [(step.step, step.batches) for step in report.steps] == [(5, 4), (9, 2), (11, 4)]
    assert 30 < report.step_time_ms.mean < 55
    assert "widened to steps 5-14" in warned()[0] and "widened" in report.warnings[0]


@pytest.mark.skipif(keras.__version__ < "3", reason="Keras 2 refuses this combination")
def test_a_short_last_execution_of_unknown_length_is_counted_as_it_was(logs):
    callback = profcb.ProfileBatch(logs, (5, 8))
    fit(dense_model(keras, steps_per_execution=4), models.unknown_length(6), callback, epochs=2)
    assert [(s.step, s.batches) for s in callback.captures[0].report().steps] == [(5, 2), (7, 4)]


@pytest.mark.quick_on_tf_keras
def test_the_end_of_data_of_unknown_length_is_no_step(logs, any_keras):
    callback = profcb.ProfileBatch(logs, (3, 7))
    fit(dense_model(any_keras), models.unknown_length(4), callback, epochs=2)
    assert captured(callback) == [span(3, 7)] == [marked_steps(logs)]


def test_a_window_just_past_data_of_unknown_length_is_never_reached(model, logs, warned):
    fit(model, models.unknown_length(4), profcb.ProfileBatch(logs, 5))
    assert trace_files(logs) == []
    assert warned() == [
        "profcb: the window at step 5 was never reached: fit ran 4 steps. Nothing was captured."
    ]


@pytest.mark.parametrize("kind", ["arrays", "generator", "sequence"])
def test_kinds_of_data(logs, any_keras, kind):
    x, y = models.arrays(6)

    class Batches(any_keras.utils.Sequence):  # PyDataset, in Keras 3
        def __len__(self):
            return 6

        def __getitem__(self, index):
            time.sleep(0.03)
            return x[:4], y[:4]

    data = {
        "arrays": {"x": x, "y": y, "batch_size": 4},
        "generator": {"x": ((x[:4], y[:4]) for _ in range(12))},
        "sequence": {"x": Batches(), "epochs": 2},
    }[kind]
    callback = profcb.ProfileBatch(logs, (3, 6))
    dense_model(any_keras).fit(**data, callbacks=[callback], verbose=0)
    assert captured(callback) == [span(3, 6)]


@pytest.mark.parametrize("option", ["run_eagerly", "jit_compile"])
def test_compile_options(logs, any_keras, option):
    fit(dense_model(any_keras, **{option: True}), dataset(5), profcb.ProfileBatch(logs, (3, 4)))
    report = profcb.analyze(logs)
    assert [step.step for step in report.steps] == [3, 4]
    assert getattr(report.setup, option) and report.breakdown_ms["compute"] > 0


@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_first_batch_is_flagged_as_compilation(logs, any_keras, jit_compile):
    fit(dense_model(any_keras, jit_compile=jit_compile), dataset(3), profcb.ProfileBatch(logs, 1))
    report = profcb.analyze(logs)
    assert report.verdict == "compile" and report.unprofiled_step_ms is None
    assert "Step 1 holds tracing and compilation." in report.warnings
    assert report.findings == ()


@pytest.mark.quick_on_tf_keras
def test_early_stopping_saves_what_was_reached(logs, any_keras):
    model, callback = dense_model(any_keras), profcb.ProfileBatch(logs, (3, 20))
    stop = models.hook(
        any_keras, on_train_batch_end=lambda n: setattr(model, "stop_training", n == 4)
    )
    fit(model, dataset(30), stop, callback)
    assert captured(callback) == [[3, 4, 5]]
    assert "The run ended at step 5, inside steps 3-20." in callback.captures[0].report().warnings


@pytest.mark.parametrize(("call", "phase"), [("evaluate", "test"), ("predict", "predict")])
@pytest.mark.quick_on_tf_keras
def test_evaluate_and_predict(logs, warned, any_keras, call, phase):
    callback = profcb.ProfileBatch(logs, (2, 9), phase=phase)
    getattr(dense_model(any_keras), call)(models.unknown_length(4), callbacks=[callback], verbose=0)
    report = callback.captures[0].report()
    assert [(step.step, step.phase) for step in report.steps] == [(n, phase) for n in (2, 3, 4)]
    assert marked_steps(logs) == [2, 3, 4]
    assert not [warning for warning in warned() if "this Keras" in warning]


def test_the_test_phase_of_a_fit_is_its_validation(model, logs):
    callback = profcb.ProfileBatch(logs, (3, 4), phase="test")
    fit(model, dataset(5), callback, epochs=2, validation_data=dataset(3))
    assert captured(callback) == [[3], [4]]


def test_the_wrong_phase_says_which_to_pass(model, logs, warned):
    model.predict(dataset(3), callbacks=[profcb.ProfileBatch(logs, 2)], verbose=0)
    assert "Pass phase='predict'" in warned()[0]


@pytest.mark.quick_on_tf_keras
def test_it_works_beside_tensorboard_in_one_folder(logs, any_keras, warned):
    board = any_keras.callbacks.TensorBoard(str(logs))
    fit(dense_model(any_keras), dataset(5), board, profcb.ProfileBatch(logs, (2, 3)))
    assert marked_steps(logs) == [2, 3] and warned() == []
    assert list((logs / "train").glob("events.out.*"))


@pytest.mark.quick_on_tf_keras
def test_the_manifest_describes_the_run(logs, any_keras):
    x, y = models.arrays(9)
    dense_model(any_keras).fit(
        x, y, batch_size=4, verbose=0, callbacks=[profcb.ProfileBatch(logs, (7, 8))]
    )
    (path,) = logs.glob("plugins/profile/*/*.profcb.json")
    manifest = json.loads(path.read_text())
    assert (manifest["format"], manifest["steps"], manifest["phase"]) == (1, [7, 8], "train")
    assert manifest["setup"]["keras"] == getattr(any_keras, "__version__", None)
    assert (manifest["setup"]["devices"], manifest["setup"]["batch_size"]) == (["CPU:0"], 4)
    assert manifest["unprofiled_step_ms"] > 0


def test_auto_skips_tracing_in_a_run_of_ten_steps(logs, any_keras):
    for data in (dataset(10), models.unknown_length(10)):
        callback = profcb.ProfileBatch(logs)
        fit(dense_model(any_keras), data, callback)
        (capture,) = callback.captures
        assert len(capture.steps) >= 4 and capture.report().breakdown_ms["compile"] == 0


def test_the_summary_is_printed_once_unless_silenced(model, logs, capsys):
    fit(model, models.delayed(dataset(5), 0.03), profcb.ProfileBatch(logs, (3, 4)))
    printed = capsys.readouterr().out
    assert printed.count("profcb: steps 3-4 of fit") == 1 and "Input-bound" in printed
    assert f"tensorboard --logdir {logs}\n" in printed
    assert len(printed.splitlines()) <= 25
    fit(model, dataset(5), profcb.ProfileBatch(logs, (3, 4), verbose=False))
    assert capsys.readouterr().out == ""


@pytest.mark.quick_on_tf_keras
def test_weights_are_the_same_with_and_without_it(logs, any_keras):
    plain, profiled = dense_model(any_keras), dense_model(any_keras)
    profiled.set_weights(plain.get_weights())
    fit(plain, dataset(8))
    fit(profiled, dataset(8), profcb.ProfileBatch(logs, (2, 5)))
    for a, b in zip(plain.get_weights(), profiled.get_weights(), strict=True):
        np.testing.assert_array_equal(a, b)


def test_a_deep_copy_profiles_on_its_own(model, logs):
    original = profcb.ProfileBatch(logs, 2)
    fit(model, dataset(3), twin := copy.deepcopy(original))
    assert (captured(original), captured(twin)) == ([], [[2]])


@pytest.mark.long
@pytest.mark.skipif(keras.__version__ < "3", reason="Keras 2 has one backend")
@pytest.mark.parametrize("order", [1, -1])
def test_each_interlude_holds_its_hooks_wherever_we_stand(logs, any_keras, order):
    slow = any_keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: time.sleep(0.4))
    slow.on_test_begin = lambda logs=None: time.sleep(0.2)
    callbacks, model = [slow, profcb.ProfileBatch(logs, (7, 10))][::order], dense_model(any_keras)
    fit(model, models.untuned(dataset(4)), *callbacks, epochs=3, validation_data=dataset(1))
    apart = {each.phase: each.wall_ms for each in profcb.analyze(logs).between_steps}
    assert apart == pytest.approx({"validation": 260, "epoch end": 460}, abs=100)
