"""Real steps, whose ops are placed by the graph where their names do not tell."""

import functools
import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import profcb
from profcb.recording.frameworks.tensorflow import graphs
from tests.support import models

ROWS, BATCH, STEPS = 100_000, 64, 6


def embedder(keras, **options):
    table = keras.layers.Embedding(ROWS, 32, name="table", **options)
    inner = keras.Sequential([keras.Input((4,), dtype="int32"), table], name="tower")
    layers = [inner, keras.layers.Flatten(), keras.layers.Dense(1, name="head")]
    return keras.Sequential([keras.Input((4,), dtype="int32"), *layers])


def profiled(model, x, logs):
    x = np.tile(x, (BATCH * STEPS, *[1] * x.ndim))
    callback = profcb.ProfileBatch(logs, (3, 5), verbose=False)
    model.fit(x, np.ones((len(x), 1), "float32"), BATCH, verbose=0, callbacks=[callback])
    return profcb.analyze(logs)


def shares(report):
    times = {row.name: row.forward_ms + row.backward_ms for row in report.layers}
    return {name: ms / sum(times.values()) for name, ms in times.items()}


def test_adam_is_charged_to_the_table_that_it_updates(logs, any_keras):
    model = embedder(any_keras)
    model.compile("adam", "mse")
    report = profiled(model, np.arange(4), logs)
    top, rows = report.variables[0], {row.name: row for row in report.layers}
    assert (top.name, top.shape) == ("tower/table/embeddings", f"{ROWS}x32")
    assert (top.optimizer, top.dense_because) == ("Adam", "optimizer")
    assert 0.8 < rows["tower/table"].update_ms / rows["optimizer"].forward_ms <= 1 + 1e-9
    assert [(row.name, row.update_ms) for row in report.sub_models] == [("tower", top.update_ms)]
    assert report.setup.dtype_policy == "float32"


def test_a_regularizer_is_charged_to_its_layer(logs, any_keras):
    model = embedder(any_keras, embeddings_regularizer=any_keras.regularizers.L2())
    model.compile("sgd", "mse")
    report = profiled(model, np.arange(4), logs)
    assert "regularizer" in report.variables[0].dense_because
    assert report.variables[0].regularizer_ms > 1
    assert shares(report).get("unattributed", 0) < 0.1


def test_a_loop_of_ones_own_on_two_replicas_is_read_without_a_model(logs, any_keras):
    strategy = models.two_replicas()
    with strategy.scope():
        model, optimizer = embedder(any_keras), any_keras.optimizers.Adam()
        optimizer.build(model.trainable_variables)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(tf.ones((8, 4), tf.int32)) ** 2)
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    run = tf.function(lambda: strategy.run(step))
    with profcb.Profiler(logs, (2, 3), verbose=False) as profiler:
        for _ in profiler.iterate(range(4)):
            run()
    top, second = profcb.analyze(logs).variables[:2]
    name = f"{models.as_in_graph(any_keras, 'tower/table')}/embeddings"
    assert (top.name, top.dense_because) == (name, "optimizer")
    assert top.update_ms > 10 * second.update_ms


def row_by_row(y, predicted):
    return tf.map_fn(lambda row: tf.reduce_sum(tf.square(row - 1)), predicted)


@pytest.mark.parametrize("owner", ["loss", "metric"])
def test_a_loop_over_examples_is_charged_to_its_owner(logs, any_keras, owner):
    model = any_keras.Sequential([any_keras.Input((2,)), any_keras.layers.Dense(1)])
    options = {"loss": row_by_row} if owner == "loss" else {"loss": "mse", "metrics": [row_by_row]}
    model.compile("sgd", **options)
    (loop,) = profiled(model, np.ones(2, "float32"), logs).loops
    assert (loop.owner, loop.made_by, loop.turns) == (owner, "tf.map_fn", BATCH)
    assert loop.source.startswith("row_by_row (test_live_graph_owners.py:")


def test_a_loop_over_time_is_no_fault_even_if_it_is_as_long_as_the_batch(logs, any_keras):
    model = any_keras.Sequential([any_keras.Input((BATCH, 2)), any_keras.layers.GRU(1, name="rnn")])
    model.compile("sgd", "mse")
    report = profiled(model, np.ones((BATCH, 2), "float32"), logs)
    assert {(loop.owner, loop.independent) for loop in report.loops} == {("rnn", False)}
    assert "graph_loop" not in {each.kind for each in report.findings}


def test_a_graph_that_cannot_be_read_costs_only_its_own_tables(logs, monkeypatch, warned):
    monkeypatch.setattr(
        "profcb.recording.frameworks.tensorflow.graphs.live_functions", lambda names: 1 / 0
    )
    model = embedder(keras)
    model.compile("sgd", "mse")
    report = profiled(model, np.arange(4), logs)
    assert report.layers and not report.variables
    assert all(row.update_ms is None for row in report.layers)
    assert any("without the graph" in message for message in warned())


@pytest.mark.parametrize("freed", ["variables", "function"])
@pytest.mark.parametrize("before", ["_captures", "_definition", "_count"])
def test_a_model_that_is_dropped_while_its_graph_is_read_is_no_fault(
    logs, monkeypatch, warned, freed, before
):
    script = {"variables": tf.Variable(tf.ones((6, 7)))}
    script["function"] = tf.function(lambda x: tf.matmul(x, script["variables"]))
    reads, variable = getattr(graphs, before), weakref.ref(script["variables"])

    @functools.wraps(reads)
    def after_the_drop(*arguments):
        script.pop("variables", None), script.pop(freed, None)
        gc.collect()
        return reads(*arguments)

    monkeypatch.setattr(graphs, before, after_the_drop)
    with profcb.Profiler(logs, (3, 5), verbose=False) as profiler:
        for x in profiler.iterate([tf.ones((BATCH, 6))] * 5):
            script["function"](x)
    report = profcb.analyze(logs)
    assert variable() is None and warned() == []
    assert len(report.steps) == 3 and report.flops.per_batch is None
