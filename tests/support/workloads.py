"""Real trainings with a known cause, each timed by a clock that profcb never sees."""

import gc
import itertools
import time

import keras
import tensorflow as tf

import profcb
from tests.support import models
from tests.support.clocked import (
    FIRST,
    LAST,
    Stopwatch,
    Truth,
    loop,
    read_batches,
    save_checkpoint,
    write_logs,
)


def matmuls(milliseconds):
    """A compiled step that computes for about this long on this machine."""
    matrix = tf.random.normal((512, 512)) / 23

    def chain(length):
        def train_step():
            product = matrix
            for _ in range(length):
                product = tf.tanh(product @ matrix)
            return product

        return tf.function(train_step, autograph=False)

    probe, times = chain(4), []
    for _ in range(6):
        began = time.perf_counter()
        probe()
        times.append(1000 * (time.perf_counter() - began) / 4)
    step = chain(max(1, round(milliseconds / min(times))))
    return lambda batch=None: step()


def fit(log_dir, model, data, after=None):
    watch = Stopwatch()

    class Timer(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            watch.step, self.began = batch + 1, time.perf_counter()

        def on_train_batch_end(self, batch, logs=None):
            watch.add("compute", time.perf_counter() - self.began)

    class SlowLogger(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            with watch("host"):
                after and time.sleep(after)

    profiler = profcb.ProfileBatch(log_dir, (FIRST, LAST), verbose=False)
    models.fit(model, data.repeat(), profiler, Timer(), SlowLogger(), steps_per_epoch=LAST + 1)
    return watch


def fit_with_slow_input(log_dir, seconds):
    """Returns the milliseconds of each step, which a busy machine makes longer than planted."""
    data = models.delayed(models.dataset(10), seconds) if seconds else models.dataset(10)
    begins, ends = [], []
    stamps = models.hook(
        keras,
        on_train_batch_begin=lambda _: begins.append(time.perf_counter()),
        on_train_batch_end=lambda _: ends.append(time.perf_counter()),
    )
    profiler = profcb.ProfileBatch(log_dir, (4, 8), verbose=False)
    models.fit(models.dense_model(keras), data, profiler, stamps)
    return [1000 * (end - begin) for begin, end in zip(begins, ends, strict=True)]


def _batches(seconds=0):
    data = models.dataset(4).repeat()
    return models.delayed(data, seconds) if seconds else data


def slow_map(log_dir):
    watch = loop(log_dir, _batches(0.05), matmuls(3))
    return Truth("input", "slow_input", "Map: slow_load (models.py:", watch.shares("input"))


def slow_map_behind_prefetch(log_dir):
    watch = loop(log_dir, _batches(0.05).prefetch(2), matmuls(3))
    return Truth("input", "slow_input", "Map: slow_load (models.py:", watch.shares("input"))


def slow_map_hidden_by_prefetch(log_dir):
    watch = loop(log_dir, _batches(0.02).prefetch(2), matmuls(80))
    return Truth("compute", shares=watch.shares("input", "compute"))


def mixed(log_dir):
    watch = loop(log_dir, _batches(0.09), matmuls(30))
    return Truth("input", "slow_input", "Map", watch.shares("input", "compute"))


def compute_bound(log_dir):
    return Truth("compute", shares=loop(log_dir, _batches(), matmuls(80)).shares("compute"))


def python_generator(log_dir):
    watch = loop(log_dir, read_batches(), matmuls(3))
    return Truth("input", "slow_input", "read_batches (clocked.py:", watch.shares("input"))


def generator_in_tf_data(log_dir):
    data = tf.data.Dataset.from_generator(read_batches, output_signature=tf.TensorSpec((4, 8)))
    watch = loop(log_dir, data, matmuls(3))
    return Truth("input", "slow_input", "Generator: read_batches", watch.shares("input"))


def sleep_in_loop_body(log_dir):
    watch = loop(log_dir, _batches(), matmuls(3), write_logs)
    return Truth("host", "slow_python", "write_logs (clocked.py:", watch.shares("host"))


def slow_keras_callback(log_dir):
    watch = fit(log_dir, models.dense_model(keras), models.dataset(4), after=0.1)
    return Truth("host", "slow_python", "SlowLogger.on_train_batch_end", watch.shares("host"))


def retracing(log_dir):
    @tf.function(autograph=False)
    def scaled_step(x, scale):
        return tf.add_n([tf.sin(x * scale * n) for n in range(40)])

    scales = itertools.count(1)
    watch = loop(
        log_dir, _batches(), lambda b: scaled_step(b[0], next(scales)), step_part="compile"
    )
    return Truth("compile", "retracing", "scaled_step", watch.shares("compile"))


def one_stalled_step(log_dir):
    watch = loop(log_dir, _batches(), matmuls(10), save_checkpoint)
    return Truth("host", "outlier_step", "step 9: save_checkpoint", watch.shares("host"))


def deep_model(depth=10, **compile_options):
    layers = [keras.layers.Dense(8, "relu") for _ in range(depth)]
    model = keras.Sequential([keras.Input((8,)), *layers, keras.layers.Dense(1)])
    model.compile("adam", "mse", **compile_options)
    return model


def run_eagerly(log_dir):
    # No clock can part Python from the eager ops that it calls, so this has no share to check.
    fit(log_dir, deep_model(run_eagerly=True), models.dataset(4))
    return Truth("host", "eager_mode", "run_eagerly")


def leak(log_dir):
    gc.collect()  # what other tests have left could be freed in the middle
    kept, step = [], matmuls(50)  # the clock takes the call's millisecond of Python for compute
    watch = loop(log_dir, range(300), lambda batch: kept.append(step()), steps=300)
    return Truth("compute", "memory_growth", "", watch.shares("compute"))


def heavy_model(filters=128, **compile_options):
    conv = keras.layers.Conv2D
    block = keras.Sequential([conv(filters, 7, padding="same", name="heavy")], name="block")
    pool = keras.layers.GlobalAveragePooling2D(name="pool")
    layers = [conv(64, 1, name="stem"), block, pool, keras.layers.Dense(1, name="head")]
    model = keras.Sequential([keras.Input((24, 24, 3)), *layers], name="net")
    model.compile("sgd", "mse", **compile_options)
    return model


def images(count=12):
    return tf.data.Dataset.from_tensors((tf.ones((count, 24, 24, 3)), tf.ones((count, 1))))


def heavy_layer(log_dir, **compile_options):
    watch = fit(log_dir, heavy_model(**compile_options), images(36))
    return Truth("compute", shares=watch.shares("compute"))


def heavy_layer_under_xla(log_dir):
    return heavy_layer(log_dir, jit_compile=True)


ALL = [
    slow_map,
    slow_map_behind_prefetch,
    slow_map_hidden_by_prefetch,
    mixed,
    compute_bound,
    python_generator,
    generator_in_tf_data,
    sleep_in_loop_body,
    slow_keras_callback,
    retracing,
    one_stalled_step,
    run_eagerly,
    leak,
    heavy_layer,
    heavy_layer_under_xla,
]
