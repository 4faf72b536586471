"""What TensorBoard's profile page makes of our captures."""

import gzip
import html
import json
import re
import shutil
import subprocess
import sys
import time
import urllib.request

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import profcb
from tests.support import models, processes
from tests.support.oracle import xprof_overview


def lstm_model(keras):
    layers = [keras.layers.Reshape((8, 1)), keras.layers.LSTM(4), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((8,)), *layers])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize(
    ("build", "stride"),
    [
        (models.dense_model, 1),
        (lstm_model, 1),
        (lambda k: models.dense_model(k, steps_per_execution=4), 4),
    ],
    ids=["dense", "lstm", "steps_per_execution"],
)
@pytest.mark.long
def test_xprof_shows_the_steps_and_the_time_of_a_clock(logs, any_keras, build, stride):
    starts, window = [], (2 * stride + 1, 8 * stride)
    clock = models.hook(
        any_keras, on_train_batch_begin=lambda _: starts.append(time.perf_counter())
    )
    data = models.delayed(models.dataset(9 * stride), 0.05 / stride)
    models.fit(build(any_keras), data, clock, profcb.ProfileBatch(logs, window))
    overview, asked = xprof_overview(logs), list(range(window[0], window[1] + 1, stride))
    assert overview.steps in (asked, asked[1:-1])  # it may drop a window's two ends
    assert "No step marker" not in overview.warnings and overview.shows_step_time
    assert overview.step_ms == pytest.approx(1000 * np.diff(starts[3:8]).mean(), rel=0.1)
    assert overview.input_ms > 0.6 * overview.step_ms
    assert [step.step for step in profcb.analyze(logs).steps] == asked


@pytest.mark.parametrize(("call", "phase"), [("evaluate", "test"), ("predict", "predict")])
@pytest.mark.long
def test_xprof_shows_the_step_time_of_other_calls_too(logs, call, phase):
    data, profiler = (
        models.delayed(models.dataset(9), 0.05),
        profcb.ProfileBatch(logs, (3, 8), phase=phase),
    )
    getattr(models.dense_model(keras), call)(data, verbose=0, callbacks=[profiler])
    overview = xprof_overview(logs)
    assert overview.shows_step_time and overview.step_ms == pytest.approx(52, rel=0.2)


def test_keras_alone_still_marks_no_usable_steps(logs):
    """The fault that profcb exists for; if a release mends it, the docs should say so."""
    if keras.__version__ < "3":
        pytest.skip("Keras 2 marks its steps")
    board = keras.callbacks.TensorBoard(str(logs), profile_batch=(2, 6))
    models.fit(models.dense_model(keras), models.delayed(models.dataset(8), 0.05), board)
    assert xprof_overview(logs).steps == []
    assert profcb.analyze(logs).step_time_ms.median == pytest.approx(53, rel=0.2)


def test_plain_tensorboard_gets_the_summary_and_the_breakdown(slow_fit, slow_fit_ms):
    events = EventAccumulator(str(slow_fit / "profcb")).Reload()
    (waited,) = events.Scalars("profcb/breakdown_ms/input")
    assert waited.step == 4 and 36 < waited.value < np.mean([slow_fit_ms[n] for n in range(4, 9)])
    shorter, longer = sorted([slow_fit_ms[2], slow_fit_ms[3]])
    assert 0.75 * shorter < events.Scalars("profcb/clock/median_ms")[-1].value < 1.25 * longer
    text = tf.make_ndarray(events.Tensors("profcb/summary")[0].tensor_proto).item().decode()
    assert "Input-bound" in text and re.search(r"parts: input \d+%", text)


@pytest.mark.long
def test_real_tensorboard_lists_the_capture_and_shows_its_step_time(slow_fit, tmp_path):
    pytest.importorskip("xprof")
    logs = shutil.copytree(slow_fit, tmp_path / "logs")
    (port,) = processes.free_ports(1)
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", logs, "--load_fast=false"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = processes.start([*command, "--host", "127.0.0.1", "--port", port], **quiet)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        try:
            with opener.open(f"http://127.0.0.1:{port}/data/plugin/{path}", timeout=30) as reply:
                body = reply.read()
        except OSError:
            return None
        return json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)

    try:
        (run,) = processes.wait_until(lambda: get("profile/runs"))
        (host,) = get(f"profile/hosts?run={run}&tag=overview_page")
        tables = get(f"profile/data?run={run}&tag=overview_page&host={host['hostname']}")
        assert float(tables[1]["p"]["steptime_ms_average"]) == pytest.approx(44, rel=0.25)
        processes.wait_until(lambda: get("text/tags"))
        (entry,) = get("text/text?run=profcb&tag=profcb/summary")
        assert "slow_load" in html.unescape(entry["text"]) and "<table>" in entry["text"]
    finally:
        server.kill()
        server.wait()
