"""Real trainings, each with an injected cause."""

import sys
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import profcb
from tests.support import models, processes, workloads
from tests.support.clocked import assert_cause
from tests.support.oracle import raw_events
from tests.support.reports import finding


@pytest.mark.parametrize("workload", workloads.ALL, ids=lambda workload: workload.__name__)
@pytest.mark.long
def test_verdict_subject_and_shares(workload, logs):
    truth = workload(logs)
    report = profcb.analyze(logs)

    marked = [ms for _, _, ms, stats in raw_events(logs) if "step_num" in stats]
    sums = [sum(step.breakdown_ms.values()) for step in report.steps]
    assert sums == pytest.approx(marked, abs=0.001)
    if "xla" in workload.__name__ and not any(e[1].startswith("end: ") for e in raw_events(logs)):
        assert report.layers == () and "does not time the ops inside" in report.warnings[0]
        pytest.skip("this TensorFlow does not time XLA's ops on a CPU")
    assert_cause(report, truth, points=5)


@pytest.mark.parametrize(
    "name", ["slow_map", "python_generator", "slow_keras_callback", "retracing"]
)
def test_a_large_cause_is_named(name, logs):
    truth = getattr(workloads, name)(logs)
    assert_cause(profcb.analyze(logs), truth, points=15)


def test_a_leak_is_measured_in_bytes(logs):
    kept = []
    workloads.loop(logs, range(99), lambda _: kept.append(tf.random.normal((1024, 1024))))
    (row,) = profcb.analyze(logs).memory
    assert row.growth_bytes_per_step == pytest.approx(4 * 2**20, rel=0.3)


@pytest.mark.parametrize("bfc", ["false", "true"])
@pytest.mark.long
def test_without_onednn_a_leak_needs_the_allocator_that_the_note_names(logs, bfc):
    leak = "import sys; from tests.support import workloads; workloads.leak(sys.argv[1])"
    env = {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPU_ALLOCATOR_USE_BFC": bfc}
    result = processes.run([sys.executable, "-c", leak, logs], env=env)
    assert result.returncode == 0, result.stderr
    report = profcb.analyze(logs)
    assert any(f.kind == "memory_growth" for f in report.findings) == (bfc == "true")
    assert any("TF_CPU_ALLOCATOR_USE_BFC=true" in w for w in report.warnings) == (bfc == "false")


@pytest.mark.long
def test_allocations_are_put_down_to_ops_and_layers(logs):
    workloads.heavy_layer(logs)
    report = profcb.analyze(logs)
    output_bytes = 36 * 24 * 24 * 128 * 4
    forward = [a for a in report.allocations if a.layer == "block/heavy" and "gradient" not in a.op]
    assert max(a.requested_bytes for a in forward) >= 10 * output_bytes
    assert all(a.allocated_bytes >= a.requested_bytes for a in report.allocations)
    assert report.memory[0].peak_bytes > output_bytes


def test_layers_have_both_directions_and_the_rest_stands_apart(logs, any_keras):
    models.fit(
        models.dense_model(any_keras),
        models.dataset(6),
        profcb.ProfileBatch(logs, (3, 5), options={"host_tracer_level": 3}),
    )
    layers = {layer.name: layer for layer in profcb.analyze(logs).layers}
    assert set(layers) == {"hidden", "head", "loss", "metric", "optimizer", "unattributed"}
    assert layers["hidden"].forward_ms > 0 and layers["hidden"].backward_ms > 0
    assert layers["optimizer"].kind == "optimizer"


def test_a_layers_time_matches_a_delay_put_into_it(logs):
    def nap(x):
        time.sleep(0.05)
        return x

    napping = keras.layers.Lambda(
        lambda x: tf.ensure_shape(tf.numpy_function(nap, [x], tf.float32), (None, 8)),
        output_shape=(8,),
        name="napping",
    )
    model = keras.Sequential([keras.Input((8,)), napping, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    models.fit(model, models.dataset(8), profcb.ProfileBatch(logs, (3, 7)))
    report = profcb.analyze(logs)
    assert report.layers[0].name == "napping"
    assert report.layers[0].forward_ms == pytest.approx(50, rel=0.2)
    assert report.verdict == "compute"
    assert "nap (test_live_known_causes.py" in finding(report, "slow_python").subject


def test_eager_mode_says_why_there_are_no_layers(logs):
    workloads.run_eagerly(logs)
    report = profcb.analyze(logs)
    assert report.layers == ()
    assert any("eager ops" in warning for warning in report.warnings)
    assert "MatMul" in {op.type.removeprefix("_Mkl") for op in report.ops}


@pytest.mark.long
def test_a_healthy_fit_raises_no_alarm(logs, any_keras):
    layers = [any_keras.layers.Dense(units, "relu") for units in (512, 512, 512, 512, 1)]
    model = any_keras.Sequential([any_keras.Input((models.WIDTH,)), *layers])
    model.compile("sgd", "mse")
    models.fit(model, models.dataset(30, 1024), profcb.ProfileBatch(logs, (10, 25)))
    assert [f for f in profcb.analyze(logs).findings if f.kind != "outlier_step"] == []


def test_the_stage_that_works_is_blamed_among_several(logs):
    def cheap(x, y):
        return x + 1, y

    data = models.delayed(models.dataset(4).repeat(), 0.05).map(cheap, 2).prefetch(2)
    with profcb.Profiler(logs, (4, 9)) as profiler:
        for _ in profiler.iterate(data.take(10)):
            pass
    top, *others = profcb.analyze(logs).input_stages
    assert top.name == "Map" and "slow_load" in top.function
    assert top.self_ms == pytest.approx(50, rel=0.3)
    assert any("cheap" in (stage.function or "") for stage in others)
    assert all(stage.self_ms == 0 for stage in others if stage.name == "Prefetch")


def test_a_map_without_python_is_named_from_the_dataset(logs):
    def blur(x, y):
        return x + tf.reduce_mean(tf.sort(tf.random.normal([200_000]))), y

    data = models.as_written(models.dataset(40).map(blur))
    models.fit(models.dense_model(keras), data, profcb.ProfileBatch(logs, (3, 7)))
    assert finding(profcb.analyze(logs), "slow_input").subject.startswith("Map: blur (")


@pytest.mark.long
def test_a_built_in_callback_is_named(logs, tmp_path):
    saver = keras.callbacks.ModelCheckpoint(
        str(tmp_path / "m.weights.h5"), save_weights_only=True, save_freq=1
    )
    models.fit(
        workloads.deep_model(20), models.dataset(8), saver, profcb.ProfileBatch(logs, (3, 7))
    )
    assert (
        "ModelCheckpoint.on_train_batch_end" in finding(profcb.analyze(logs), "slow_python").subject
    )


def test_both_the_profiled_and_the_unprofiled_time_are_shown(slow_fit, slow_fit_ms):
    report = profcb.analyze(slow_fit)
    ordinary_ms = report.run.ordinary_steps.median_ms
    shorter, longer = sorted([slow_fit_ms[2], slow_fit_ms[3]])
    assert report.unprofiled_step_ms == pytest.approx((shorter + longer) / 2, rel=0.25)
    assert 0.75 * shorter < ordinary_ms < 1.25 * longer
    assert f"({ordinary_ms:.1f} without the profiler)" in str(report)


def test_steps_are_inferred_from_a_trace_that_has_no_markers_of_ours(logs, any_keras):
    model, data = models.dense_model(any_keras), models.delayed(models.dataset(6), 0.05)
    models.fit(model, data, validation_data=models.dataset(3))
    starts = []
    stamps = models.hook(any_keras, on_train_batch_begin=lambda _: starts.append(time.monotonic()))
    with tf.profiler.experimental.Profile(str(logs)):
        models.fit(model, data, stamps, validation_data=models.dataset(3))
    report = profcb.analyze(logs)
    assert len(report.steps) == 6 and report.steps_inferred
    assert any("inferred" in warning for warning in report.warnings)
    assert report.step_time_ms.median == pytest.approx(1000 * np.median(np.diff(starts)), rel=0.2)
    assert report.verdict == "input"
