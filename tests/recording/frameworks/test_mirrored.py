"""MirroredStrategy over two logical CPUs."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import profcb
from profcb.bot.profiler_hook import ProfilerHook
from tests.support import models, workloads
from tests.support.models import assert_same_weights, dataset, dense_model, finding, share
from tests.support.oracle import marked_steps, raw_events, xprof_overview

LABEL = "train [MirroredStrategy, 2 replicas]"


@pytest.fixture(scope="module")
def strategy():
    return models.two_replicas()


def test_fit_shows_replicas_collectives_layers_and_named_parts(logs, any_keras, strategy):
    with strategy.scope():
        model = dense_model(any_keras)
    callback = profcb.ProfileBatch(logs, (3, 6), options={"host_tracer_level": 3})
    models.fit(model, models.delayed(dataset(8), 0.15), callback)
    report = profcb.analyze(logs)
    assert (report.setup.strategy, report.setup.replicas) == ("MirroredStrategy", 2)
    assert [replica.replica for replica in report.replicas] == [0, 1]
    assert all(replica.compute_ms > 0 for replica in report.replicas)
    assert {layer.name for layer in report.layers if layer.kind == "layer"} == {"hidden", "head"}
    assert report.breakdown_ms["collective"] > 0
    assert report.verdict == "input" and "slow_load" in report.findings[0].subject
    assert "__inference" not in str(report.to_dict())

    events = list(raw_events(logs))
    assert (
        marked_steps(logs) == [3, 4, 5, 6] == [s["step_num"] for _, n, _, s in events if n == LABEL]
    )
    parts = {name for line, name, _, _ in events if line == "profcb: step parts"}
    assert parts == {"input", "train step", "all-reduce"}
    assert xprof_overview(logs).step_ms == pytest.approx(report.step_time_ms.mean, rel=0.25)


def test_a_distributed_iterator_counts_as_input_by_a_clock(logs, strategy):
    data = strategy.experimental_distribute_dataset(models.delayed(dataset(4).repeat(), 0.08))
    compute = workloads.matmuls(10)
    watch = workloads.loop(logs, data, compute)
    by_clock = watch.shares("input")["input"]
    assert share(profcb.analyze(logs), "input") == pytest.approx(by_clock, abs=0.05)


def custom_loop(logs, strategy, on_replica):
    step = tf.function(lambda batch: strategy.run(on_replica, args=batch))
    with profcb.Profiler(logs, (3, 7)) as profiler:
        data = strategy.experimental_distribute_dataset(models.untuned(dataset(8)))
        for batch in profiler.iterate(data):
            step(batch)
    return profcb.analyze(logs)


@pytest.mark.parametrize("delays", [(0.005, 0.08), (0.08, 0.005), (0.04, 0.04)])
def test_the_slow_replica_is_named(logs, strategy, delays):
    def nap(replica):
        time.sleep(delays[replica])
        return np.float32(1)

    def on_replica(x, y):
        context = tf.distribute.get_replica_context()
        with tf.name_scope("net"), tf.name_scope("nap"):
            one = tf.numpy_function(nap, [context.replica_id_in_sync_group], tf.float32)
        return context.all_reduce("SUM", tf.reshape(one, []))

    report = custom_loop(logs, strategy, on_replica)
    assert (report.setup.strategy, report.setup.replicas) == ("MirroredStrategy", 2)
    measured = [replica.compute_ms for replica in report.replicas]
    assert measured == pytest.approx([1000 * delay for delay in delays], abs=12)
    assert share(report, "collective") < 0.2  # the slow replica's compute hides the wait
    if delays[0] == delays[1]:
        assert "replica_imbalance" not in {each.kind for each in report.findings}
    else:
        assert finding(report, "replica_imbalance").subject == f"replica {np.argmax(delays)}"


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"gradient_accumulation_steps": 2}, marks=pytest.mark.long),
        pytest.param({"mixed_precision": True}, marks=pytest.mark.long),
    ],
    ids=str,
)
def test_the_distributed_bot_matches_the_single_device_bot(make_bot, any_keras, strategy, options):
    # Odd batches, and a last one that leaves a replica empty.
    data = models.untuned(dataset(4).unbatch().batch(5))
    single = make_bot(any_keras, train_dataset=data, **options)
    with strategy.scope():
        model = models.twin_of(single.model, lambda: dense_model(any_keras))
        optimizer = any_keras.optimizers.SGD(0.05, momentum=0.5)
    mirrored = make_bot(
        any_keras, model, optimizer=optimizer, train_dataset=data, strategy=strategy, **options
    )
    for bot in (single, mirrored):
        bot.train(checkpoint_interval=99, n_steps=8)
    assert_same_weights(mirrored.model, single.model, tolerance=1e-4)
    assert mirrored.eval(data)["loss"][0] == pytest.approx(single.eval(data)["loss"][0], rel=1e-3)
    pairs = mirrored.predict(data, return_y=True), single.predict(data, return_y=True)
    np.testing.assert_allclose(*pairs, atol=1e-3)


def test_the_bots_steps_carry_the_strategy(make_bot, logs, strategy):
    with strategy.scope():
        model, optimizer = dense_model(keras), keras.optimizers.Adam()
    hook = ProfilerHook(logs, (3, 4), options={"host_tracer_level": 3})
    make_bot(keras, model, optimizer=optimizer, strategy=strategy, callbacks=[hook]).train(
        checkpoint_interval=99, n_steps=5
    )
    assert [name for _, name, _, stats in raw_events(logs) if "step_num" in stats] == [LABEL] * 2
    assert len(hook.captures[0].report().replicas) == 2


def test_the_first_step_is_left_out_where_tensorflow_could_crash(
    logs, strategy, monkeypatch, warned
):
    monkeypatch.setattr(tf, "__version__", "2.21.0")
    with strategy.scope():
        model = dense_model(keras)
    models.fit(model, dataset(4), profcb.ProfileBatch(logs, (1, 3)))
    assert marked_steps(logs) == [2, 3]
    assert len(warned()) == 1 and "first step is not captured" in warned()[0]
