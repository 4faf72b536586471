"""Keras as it runs on a GPU or in an older version: under XLA, and fetching inside its graph."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import profcb
from profcb.recording.frameworks.interface import Workload
from profcb.recording.frameworks.setup import common_setup
from profcb.recording.frameworks.tensorflow import TENSORFLOW
from tests.support import models, processes


def pooling_model(keras, **options):
    layers = keras.layers
    stack = [layers.Dense(8, activation="tanh"), layers.GlobalMaxPooling1D(), layers.Dense(1)]
    model = keras.Sequential([keras.Input((None, 4)), *stack])
    model.compile("adam", "mse", **options)
    return model


def of_lengths(lengths):
    return tf.data.Dataset.from_tensor_slices(lengths).map(
        lambda length: (tf.ones((8, length, 4)), tf.ones((8, 1)))
    )


@pytest.mark.long
def test_xlas_compiling_for_new_shapes_is_compile_time(logs):
    began, ended = [], []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: began.append(time.perf_counter()),
        on_train_batch_end=lambda batch, logs: ended.append(time.perf_counter()),
    )
    lengths = [2] * 40 + [each for length in range(3, 15) for each in (length, 2, 2)]
    profiler = profcb.ProfileBatch(logs, (20, 25), verbose=False)
    model = pooling_model(keras, jit_compile=True)
    model.fit(of_lengths(lengths), verbose=0, callbacks=[profiler, clock])
    times, report = np.subtract(ended, began), profcb.analyze(logs)
    by_clock = sum(times[at] for at in map(lengths.index, set(lengths)))
    assert report.run.parts_s["compile"] == pytest.approx(by_clock, rel=0.15)
    first = report.findings[0]
    assert first.kind == "retracing" and "XLA compiles for each" in first.advice


def test_a_short_last_batch_is_no_stall(logs):
    x, profiler = np.ones((8 * 30 + 3, 5, 4)), profcb.ProfileBatch(logs, (5, 10), verbose=False)
    model = pooling_model(keras, jit_compile=True)
    data = tf.data.Dataset.from_tensor_slices((x, x[:, 0, :1])).batch(8)
    model.fit(data, epochs=2, verbose=0, callbacks=[profiler])
    report = profcb.analyze(logs)
    assert 31 not in [stall.step for stall in report.run.stalls]
    assert "retracing" not in [each.kind for each in report.findings]


def test_a_function_under_xla_is_not_told_to_relax_its_shapes(tmp_path):
    (tmp_path / "train.py").write_text(
        "import tensorflow as tf\n"
        "step = tf.function(lambda x: tf.nn.softmax(x @ x), jit_compile=True,\n"
        "                   input_signature=[tf.TensorSpec((None, None))])\n"
        "for size in range(2, 20):\n"
        "    step(tf.ones((size, size)))\n"
    )
    result = processes.run([*processes.PROFCB, "run", "train.py"], cwd=tmp_path, forked=True)
    assert result.returncode == 0, result.stderr
    first = profcb.analyze(tmp_path / "logs").findings[0]
    assert (first.kind, first.line, first.fix) == ("retracing", 5, None)
    assert "XLA compiles for each" in first.advice


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_the_wait_for_input_is_known_wherever_keras_fetches(any_keras, logs, steps_per_execution):
    waits = []

    def load(index):
        began = time.perf_counter()
        time.sleep(0.03)
        waits.append(time.perf_counter() - began)
        return np.ones((8, 3, 4), "float32")

    def batch(index):
        x = tf.ensure_shape(tf.numpy_function(load, [index], tf.float32), (8, 3, 4))
        return x, tf.ones((8, 1))

    model = pooling_model(any_keras, steps_per_execution=steps_per_execution)
    profiler = profcb.ProfileBatch(logs, verbose=False)
    data = models.untuned(models.as_written(tf.data.Dataset.range(64).map(batch)))
    model.fit(data, verbose=0, callbacks=[profiler])
    report = profcb.analyze(logs)
    assert report.run.input_wait_s == pytest.approx(sum(waits), rel=0.25)
    assert report.findings[0].kind == "slow_input"
    assert "step_overhead" not in [each.kind for each in report.findings]
    if steps_per_execution > 1:
        assert "an estimated" in report.findings[0].evidence
        assert any("wait for input is an estimate" in each for each in report.warnings)


def test_an_unknown_wait_for_input_is_said_to_be_so(logs):
    profiler = profcb.ProfileBatch(logs, profcb.on_request(), verbose=False)
    model = pooling_model(keras, steps_per_execution=4)
    model.fit(of_lengths([2] * 16), verbose=0, callbacks=[profiler])
    report = profcb.analyze(logs)
    assert report.run.input_wait_s is None
    assert any("wait for input is not known" in each for each in report.warnings)


@pytest.mark.skipif(keras.__version__.startswith("2."), reason="Keras 2 does not tell")
def test_which_models_keras_compiles_with_xla():
    for layer in (keras.layers.LSTM(2), keras.layers.Dense(2)):
        model = keras.Sequential([keras.Input((3, 4)), layer])
        setup = common_setup(Workload(TENSORFLOW, get_model=lambda model=model: model))
        model.compile("sgd", "mse", jit_compile=True)
        assert setup.supports_xla == model.jit_compile


def test_the_options_that_take_an_rnn_off_cudnn(any_keras):
    layers, whole = any_keras.layers, {"return_sequences": True}
    stack = [
        layers.LSTM(2, **whole),
        layers.Bidirectional(layers.GRU(2, dropout=0.1, **whole)),
        layers.SimpleRNN(2, activation="relu", **whole),
        layers.LSTM(2, recurrent_dropout=0.2, name="a", **whole),
        layers.GRU(2, activation="relu", reset_after=False, name="b", **whole),
        layers.RNN(layers.LSTMCell(2), name="c"),
    ]
    model = any_keras.Sequential([any_keras.Input((3, 4)), *stack])
    assert dict(common_setup(Workload(TENSORFLOW, get_model=lambda: model)).off_cudnn) == {
        "a": "recurrent_dropout=0.2",
        "b": "activation='relu' and reset_after=False",
        "c": "RNN(LSTMCell)",
    }
