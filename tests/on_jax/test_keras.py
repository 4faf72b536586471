"""Keras on JAX."""

import functools
import importlib.util
import os
import threading
import time

import numpy as np
import pytest

import profcb
from profcb.reading.results.tuning import Change, Tuning
from profcb.recording import frameworks
from profcb.recording.engine.engine import Engine
from profcb.recording.frameworks.interface import Workload
from profcb.recording.frameworks.setup import common_setup
from profcb.tuning.plans import Applier
from tests.support import processes
from tests.support.reports import span

X = np.random.default_rng(0).normal(size=(96, 8)).astype("float32")


def small(keras, **options):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Dense(8, name="hidden"),
        keras.layers.Dropout(0.3),
        keras.layers.Dense(8),
    ]
    model = keras.Sequential([keras.Input((8,)), *layers])
    model.compile("adam", "mse", **options)
    return model


def captured(profiler):
    return [capture.steps for capture in profiler.captures]


@pytest.mark.skipif("PROFCB_TENSORFLOW_PYTHON" not in os.environ, reason="not run by `make test`")
def test_tensorflow_is_not_needed():
    assert importlib.util.find_spec("tensorflow") is None


def test_every_schedule_and_phase_and_the_same_weights(keras, tmp_path, warned):
    def trained(*callbacks):
        model = small(keras)
        model.fit(X, X, 4, 2, 0, list(callbacks), validation_data=(X, X), shuffle=False)
        return model

    windows = {
        profcb.ProfileBatch(tmp_path / "a", (23, 26)): [span(23, 26)],
        profcb.StepRangeProfiler(tmp_path / "b", 2, 4): [span(2, 4)],
        profcb.ProfileBatch(tmp_path / "c", profcb.every(10, length=2, first=30)): [
            [30, 31],
            [40, 41],
        ],
        profcb.ProfileBatch(tmp_path / "d", profcb.on_request()): [[1]],
    }
    list(windows)[-1].request(1)
    model = trained(*windows)
    assert {each: captured(each) for each in windows} == windows
    for ours, theirs in zip(model.get_weights(), trained().get_weights(), strict=True):
        assert ours.tobytes() == theirs.tobytes()
    report = profcb.analyze(tmp_path / "a")
    assert [(s.epoch, s.batch) for s in report.steps] == [(1, 23), (1, 24), (2, 1), (2, 2)]
    assert (report.run.step_count, report.setup.backend, report.setup.batch_size) == (48, "jax", 4)
    assert report.run.parts_s["compile"] > 0.02 < report.run.parts_s["validation"] + 0.02

    tests, predictions = (
        profcb.ProfileBatch(tmp_path / p, (2, 3), phase=p) for p in ("test", "predict")
    )
    model.evaluate(X, X, 4, verbose=0, callbacks=[tests])
    model.predict(X, 4, verbose=0, callbacks=[predictions])
    assert captured(tests) == captured(predictions) == [[2, 3]]
    assert warned() == []


@pytest.mark.parametrize(
    ("stride", "steps"), [pytest.param(1, span(9, 11), marks=pytest.mark.long), (4, span(9, 11))]
)
def test_data_of_unknown_length_is_counted(keras, logs, stride, steps):
    callback = profcb.ProfileBatch(logs, (9, 11))
    data = ((X[:4], X[:4]) for _ in range(11))
    small(keras, steps_per_execution=stride).fit(
        data, verbose=0, shuffle=False, callbacks=[callback]
    )
    assert (captured(callback), profcb.analyze(logs).run.step_count) == ([steps], 11)


@pytest.mark.long
def test_keras_runs_as_far_ahead_as_without_us_and_times_are_true(keras, logs):
    layers = [keras.layers.Dense(512, "tanh") for _ in range(4)]
    model = keras.Sequential([keras.Input((512,)), *layers])
    model.compile("sgd", "mse")
    x, fetched, threads = np.ones((512, 512), "float32"), [], set()
    model.fit(x, x, 512, verbose=0)  # so that nothing is left to compile

    def data():
        while True:
            fetched.append(time.perf_counter())
            yield x, x

    class Pooled(keras.callbacks.Callback):
        async_safe = True

        def on_train_batch_end(self, batch, logs=None):
            threads.add(threading.current_thread())

    callback = profcb.ProfileBatch(logs, (900, 901), verbose=False)
    model.fit(data(), steps_per_epoch=24, verbose=0, shuffle=False, callbacks=[callback, Pooled()])
    whole = time.perf_counter() - fetched[-23]
    assert threading.main_thread() not in threads != set()
    runs_ahead = keras.__version__ >= "3.16"  # 3.13 does not, without us either
    assert (fetched[-1] - fetched[-23] < 0.6 * whole) == runs_ahead
    assert callback.clock.median_ms == pytest.approx(1000 * whole / 23, rel=0.25)
    assert profcb.analyze(logs).run.parts_s["steps"] > 0.8 * whole


def test_the_account_names_input_callbacks_and_a_stall(keras, logs):
    class Rows(keras.utils.PyDataset):
        def __len__(self):
            return 20

        def __getitem__(self, index):
            time.sleep(0.6 if index == 15 else 0.02)
            return X[:4], X[:4]

    class Plot(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            time.sleep(0.5)

    callbacks = [Plot(), profcb.ProfileBatch(logs, (3, 8))]
    small(keras).fit(Rows(), verbose=0, shuffle=False, callbacks=callbacks)
    run = (report := profcb.analyze(logs)).run
    assert run.parts_s["callbacks"] == pytest.approx(0.5, abs=0.05)
    assert -0.1 < run.input_wait_s - (0.6 + 19 * 0.02) < 0.3  # a busy machine oversleeps
    step = 16 if keras.__version__ >= "3.16" else 15  # which reads one batch ahead
    assert run.stalls[0].step == step and "Rows.__getitem__" in run.stalls[0].python
    (found,) = (each for each in report.findings if each.kind == "slow_input")
    assert "Rows.__getitem__" in found.subject and found.fix == "super().__init__(workers=4)"


def conv_net(layers):
    inner = [layers.Conv2D(32, 3, strides=2, name="heavy"), layers.BatchNormalization()]
    return (24, 24, 3), [layers.Conv2D(16, 3), *inner, layers.GlobalAveragePooling2D()]


def lstm(layers):
    return (20, 32), [layers.LSTM(64, name="heavy")]


def transformer(layers):
    class Block(layers.Layer):
        def __init__(self):
            super().__init__(name="block")
            self.attention = layers.MultiHeadAttention(4, 32, name="heavy")
            self.norm = layers.LayerNormalization()

        def call(self, x):
            return self.norm(x + self.attention(x, x))

    return (32, 64), [Block(), layers.GlobalAveragePooling1D()]


@pytest.mark.parametrize("kind", [conv_net, lstm, transformer])
@pytest.mark.long
def test_compute_goes_to_layers_forward_and_backward(keras, logs, kind):
    shape, layers = kind(keras.layers)
    model = keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    x = np.ones((32 * 8, *shape), "float32")
    model.fit(x, np.ones(len(x)), verbose=0, callbacks=[profcb.ProfileBatch(logs, (3, 8))])
    rows = profcb.analyze(logs).layers
    ms = {row.name.removeprefix("block/"): row.forward_ms + row.backward_ms for row in rows}
    (heavy,) = (row for row in rows if row.name.endswith("heavy"))
    assert ms.get("unattributed", 0) <= 0.15 * sum(ms.values())
    assert ms["heavy"] > 0.25 * sum(ms.values()) and heavy.backward_ms > 0.5 * heavy.forward_ms > 0
    assert not any("(" in name for name in ms)


@pytest.mark.long
def test_an_embeddings_update_is_named(keras, logs):
    table = keras.layers.Embedding(200_000, 32, name="table")
    model = keras.Sequential([keras.Input((), dtype="int32"), table, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(
        np.arange(480), np.ones(480), 8, verbose=0, callbacks=[profcb.ProfileBatch(logs, (3, 8))]
    )
    first = profcb.analyze(logs).findings[0]
    assert (first.kind, first.subject) == ("slow_optimizer", "table/embeddings")


PICKLING = """
import cloudpickle, joblib, keras, numpy as np, jax.numpy as jnp
from jax import jit

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
x, heard = np.ones((4, 2), "float32"), []
try:
    with_options = jit(static_argnums=0)
except TypeError:  # an older JAX
    with_options = lambda function: jit(function, static_argnums=0)

def trial(n):
    return float(jit(jnp.square)(n) + with_options(lambda n: jnp.asarray(n))(n))

print(joblib.Parallel(2)(joblib.delayed(trial)(n) for n in (2, 3)))
print(cloudpickle.loads(cloudpickle.dumps(model.predict))(x, verbose=0).shape)
hears = lambda name: keras.callbacks.LambdaCallback(on_train_end=lambda logs: heard.append(name))
model.fit(x, x[:, :1], verbose=0, callbacks={"b": hears("b"), "a": [hears("a")]})
print(heard, len(cloudpickle.dumps(model.fit)) > 0)
"""


@pytest.mark.long
def test_what_run_patches_can_be_pickled_and_callbacks_may_be_a_dict(keras, tmp_path):
    pytest.importorskip("joblib"), pytest.importorskip("cloudpickle")
    (tmp_path / "train.py").write_text(PICKLING)
    result = processes.run([*processes.PROFCB, "run", "--quiet", "train.py"], cwd=tmp_path)
    assert result.stdout.splitlines() == ["[6.0, 12.0]", "(4, 1)", "['a', 'b'] True"], result.stderr


@pytest.mark.parametrize("broken", ["mark_fetch", "count_examples", "end_step"])
def test_an_error_of_profcb_does_not_reach_training(keras, logs, warned, monkeypatch, broken):
    real = getattr(Engine, broken)

    def fail(engine, *args):
        if engine.timer.number >= 1 and engine.loop and not warned():
            raise RuntimeError("a bug of ours")
        return real(engine, *args)

    monkeypatch.setattr(Engine, broken, fail)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    data = ((np.ones((2, 2), "float32"),) * 2 for _ in range(20))
    model.fit(data, steps_per_epoch=4, epochs=2, verbose=0, callbacks=[profcb.ProfileBatch(logs)])
    assert int(model.optimizer.iterations) == 8
    assert warned() == ["profcb: fit is not profiled: a bug of ours"]


def test_a_plans_workers_leave_each_epoch_its_own_batches(keras):
    """Keras alone would begin the first epoch with what workers loaded while it built the model."""

    class Rows(keras.utils.PyDataset):
        def __len__(self):
            return 16

        def __getitem__(self, index):
            time.sleep(0.002)
            return X[index : index + 1], X[index : index + 1, :1]

    def trained(fit):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        arguments = {"x": Rows(), "epochs": 2, "validation_data": Rows(), "validation_steps": 3}
        history = fit(model, arguments | {"verbose": 0}).history
        return model.get_weights()[0].ravel().tolist() + history["val_loss"]

    plan = Tuning(1, (Change("workers", 4), Change("steps_per_execution", 8)))
    found = trained(functools.partial(Applier(plan, "plan.json").fit, keras.Model.fit))
    assert found == pytest.approx(
        trained(lambda model, arguments: model.fit(**arguments)), rel=1e-4
    )


@pytest.mark.long
def test_tuning_leaves_a_model_that_was_not_built_as_its_first_fit_would_find_it(keras):
    def made():
        dense = keras.layers.Dense(1, kernel_initializer="ones")
        model = keras.Sequential([keras.layers.Dropout(0.5, seed=1), dense])
        model.compile("adagrad", "mse", run_eagerly=True)
        return model

    tuned, untouched = made(), made()
    result = profcb.tune(tuned, X, X[:, :1], epochs=1000, budget_seconds=60, verbose=False)
    assert result.changes[0].name == "run_eagerly" and not result.changes[0].unproven
    for model in (tuned, untouched):
        model.fit(X, X[:, :1], shuffle=False, verbose=0)
    assert tuned.get_weights()[0].tolist() == untouched.get_weights()[0].tolist()


@pytest.mark.long
def test_only_an_lstm_of_a_late_keras_can_fall_off_cudnn(keras):
    options = {"recurrent_dropout": 0.2, "return_sequences": True}
    layers = keras.layers.LSTM(2, name="a", **options), keras.layers.GRU(2, name="b", **options)
    model = keras.Sequential([keras.Input((3, 4)), *layers])
    setup = common_setup(Workload(frameworks.named("jax"), get_model=lambda: model))
    assert list(dict(setup.off_cudnn)) == (["a"] if keras.__version__ >= "3.16" else [])
