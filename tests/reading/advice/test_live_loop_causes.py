"""Real loops and fits, each with one planted fault beside the model."""

import sys
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import profcb
from tests.support import models
from tests.support.reports import finding

X, Y = map(tf.constant, models.arrays(1))


@pytest.fixture(scope="module")
def step():
    compiled = tf.function(lambda x=X: tf.reduce_sum(x))
    compiled()
    return compiled


def profile(logs, body, steps=12):
    with profcb.Profiler(logs, (3, 2 + steps), verbose=False) as profiler:
        for number in profiler.iterate(range(steps + 4)):
            body(number)
    return profcb.analyze(logs)


def kinds(report):
    return [each.kind for each in report.findings]


@pytest.mark.long
def test_python_that_is_over_before_the_gil_would_switch_is_seen(logs, step):
    def assemble():
        end = time.thread_time() + 0.003
        while time.thread_time() < end:
            pass

    before = sys.getswitchinterval()
    report = profile(logs, lambda _: (assemble(), step()), steps=300)
    site = next(each for each in report.python if each.function == "assemble")
    assert 1.5 < site.time_ms < 6 and sys.getswitchinterval() == before


def test_a_switch_interval_that_the_job_sets_in_a_window_stays(logs, step):
    before = sys.getswitchinterval()
    try:
        profile(logs, lambda n: (step(), time.sleep(0.01), n == 8 and sys.setswitchinterval(0.25)))
        assert sys.getswitchinterval() == pytest.approx(0.25)
    finally:
        sys.setswitchinterval(before)


def test_a_comprehension_is_part_of_its_function(logs, step):
    def assemble():
        return [[time.sleep(0.01) for _ in range(2)] for _ in range(2)]

    report = profile(logs, lambda _: (assemble(), step()))
    assert report.findings[0].subject.startswith("assemble (")


@pytest.mark.parametrize("every", [1, 100])
def test_eager_ops_beside_a_compiled_step_are_their_functions_time(logs, step, every):
    square = tf.ones((1400, 1400))

    def accuracy():
        return tf.reduce_mean(tf.nn.relu(square @ square))

    report = profile(logs, lambda number: (step(), number % every == 5 % every and accuracy()))
    blamed = [each.subject.split()[0] for each in report.findings if each.kind == "slow_python"]
    assert blamed == ["accuracy"] * (every == 1)


def test_an_eager_update_after_compiled_gradients_is_told_to_move_in(logs):
    model, optimizer = models.dense_model(keras), keras.optimizers.Adam()

    @tf.function
    def gradients():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(X) ** 2)
        return tape.gradient(loss, model.trainable_variables)

    def update(_):
        optimizer.apply_gradients(zip(gradients(), model.trainable_variables, strict=True))

    report = profile(logs, update, steps=150)  # a gain of under 0.15 s would be noise
    assert "tf.function" in report.findings[0].advice and "step_overhead" not in kinds(report)


@pytest.mark.parametrize("anew", [True, False])
def test_a_new_iterator_in_each_step_is_named(logs, step, anew):
    def read(number):
        return tf.numpy_function(lambda n: time.sleep(0.003) or n, [number], tf.int64)

    data = tf.data.Dataset.range(99).map(read).shuffle(10).batch(4)
    kept = iter(data)
    report = profile(logs, lambda _: (next(iter(data) if anew else kept), step()), steps=12)
    assert ("a new iterator in each step" in [each.subject for each in report.findings]) == anew


def fit(logs, *data, **options):
    callback = profcb.ProfileBatch(logs, (3, 8), verbose=False)
    models.dense_model(keras).fit(*data, callbacks=[callback], verbose=0, **options)
    return profcb.analyze(logs)


def test_a_datasets_own_hook_is_named_and_the_epochs_are_not_blamed(logs):
    class Rows(keras.utils.Sequence):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return models.arrays(1)

        def on_epoch_end(self):
            time.sleep(0.4)

    report = fit(logs, Rows(), epochs=4)
    assert report.findings[0].subject.startswith("Rows.on_epoch_end (")


@pytest.mark.long
def test_validation_one_example_at_a_time_is_told_to_use_batches(logs):
    x, y = (np.repeat(each.numpy()[:1], 1500, 0) for each in (X, Y))
    report = fit(logs, x, y, batch_size=100, validation_data=(x, y), validation_batch_size=1)
    found = finding(report, "slow_validation")
    assert found.subject == "validation in batches of 1" and "batches of 100" in found.advice
