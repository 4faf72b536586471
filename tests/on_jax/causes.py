"""JAX trainings with a planted cause, sized for the device that JAX has, and timed by a clock."""

import functools
import gc
import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import profcb
from tests.support.clocked import (
    FIRST,
    LAST,
    Truth,
    loop,
    read_batches,
    save_checkpoint,
    write_logs,
)

ON_CPU = jax.default_backend() == "cpu"
SIDE = 512 if ON_CPU else 4096


@jax.jit
def train_step(state, turns):
    state = jax.lax.fori_loop(0, turns, lambda _, x: jnp.tanh(x @ state), state)
    return state, state[0, 0]


class Matmuls:
    """A step that computes for about this long. `launch` does not wait for it, and a call does."""

    def __init__(self, milliseconds):
        self.state, self.turns = jnp.ones((SIDE, SIDE)) / SIDE, jnp.int32(4)
        turn_ms = min(self.timed_ms(1) for _ in range(6)) / 4
        self.turns = jnp.int32(max(1, round(milliseconds / turn_ms)))

    def launch(self, batch=None):
        self.state, self.loss = train_step(self.state, self.turns)
        return self.loss

    def __call__(self, batch=None):
        return self.launch().block_until_ready()

    def timed_ms(self, steps):
        began = time.perf_counter()
        [self.launch() for _ in range(steps)][-1].block_until_ready()
        return 1000 * (time.perf_counter() - began) / steps


def batches(seconds=0.0):
    while True:
        time.sleep(seconds)
        yield np.ones((4, 8), "float32")


def compute_bound(log_dir):
    return Truth("compute", shares=loop(log_dir, batches(), Matmuls(60)).shares("compute"))


def python_generator(log_dir):
    watch = loop(log_dir, read_batches(), Matmuls(3))
    return Truth("input", "slow_input", "read_batches (clocked.py:", watch.shares("input"))


def mixed(log_dir):
    watch = loop(log_dir, batches(0.09), Matmuls(30))
    return Truth("input", "slow_input", "batches (causes.py:", watch.shares("input", "compute"))


def input_hidden_by_running_ahead(log_dir):
    loop(log_dir, batches(0.015), Matmuls(60).launch)
    return Truth("compute")  # a clock sees the fetch, but not that the device had work meanwhile


def sleep_in_loop_body(log_dir):
    watch = loop(log_dir, batches(), Matmuls(3), write_logs)
    return Truth("host", "slow_python", "write_logs (clocked.py:", watch.shares("host"))


def retracing(log_dir):
    @functools.partial(jax.jit, static_argnums=1)
    def scaled_step(x, scale):
        return sum(jnp.sin(x * scale * n) for n in range(4))

    scales = itertools.count(1)
    watch = loop(log_dir, batches(), lambda x: scaled_step(x, next(scales)), step_part="compile")
    return Truth("compile", "retracing", "scaled_step", watch.shares("compile"))


def one_stalled_step(log_dir):
    watch = loop(log_dir, batches(), Matmuls(10), save_checkpoint)
    return Truth("host", "outlier_step", "step 9: save_checkpoint", watch.shares("host"))


def not_jitted(log_dir):
    def loss(x):
        y = x
        for _ in range(40):
            y = jnp.tanh(y * 0.5)
        # The backward pass runs under the caller's line, and would take as long as this function.
        return (x * jax.lax.stop_gradient(y)).sum()

    loop(log_dir, batches(), lambda x: jax.grad(loss)(x).block_until_ready())
    # No clock parts Python from the ops that it launches, and either may take longer.
    return Truth("host or launch", "eager_mode", "loss (causes.py")


def leak(log_dir):
    gc.collect()  # what other tests have left could be freed in the middle
    kept, step = [], Matmuls(20)
    watch = loop(log_dir, range(300), lambda _: (step(), kept.append(step.state)), steps=300)
    return Truth("compute", "memory_growth", "", watch.shares("compute"))


def heavy_layer(log_dir):
    widths = {"stem": SIDE // 4, "heavy": 4 * SIDE, "head": 4}
    x = jnp.ones((SIDE, 16))

    def loss(weights):
        y = x
        for name in widths:
            with jax.named_scope("net"), jax.named_scope(name):
                y = jnp.tanh(y @ weights[name])
                y = jnp.tanh(y @ weights[name].T) @ weights[name] if name == "heavy" else y
        return y.sum()

    sizes = itertools.pairwise([16, *widths.values()])
    weights = {name: jnp.ones(shape) / 100 for name, shape in zip(widths, sizes, strict=True)}
    step = jax.jit(jax.grad(loss))
    watch = loop(log_dir, batches(), lambda _: jax.block_until_ready(step(weights)))
    return Truth("compute", shares=watch.shares("compute"))


def python_in_the_model(log_dir):
    def smooth(x):
        time.sleep(0.04)
        return x

    step = jax.jit(
        lambda x: jax.pure_callback(smooth, jax.ShapeDtypeStruct(x.shape, x.dtype), x) * 2
    )
    watch = loop(log_dir, batches(), lambda x: step(x).block_until_ready())
    return Truth("compute", "slow_python", "smooth (causes.py:", watch.shares("compute"))


def keras_fit(log_dir, data, after=0.0, **compile_options):
    """Its clock makes Keras wait for each step, as any callback with a batch's logs does."""
    keras, marks = pytest.importorskip("keras"), []

    class SlowLogger(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            marks.append([time.perf_counter()])

        def on_train_batch_end(self, batch, logs=None):
            began = time.perf_counter()
            time.sleep(after)
            marks[-1] += [began, time.perf_counter()]

    layers = [keras.layers.Dense(8, "relu") for _ in range(3)]
    model = keras.Sequential([keras.Input((8,)), *layers])
    model.compile("sgd", "mse", **compile_options)
    callbacks = [profcb.ProfileBatch(log_dir, (FIRST, LAST), verbose=False), SlowLogger()]
    model.fit(
        ((x, x) for x in data),
        steps_per_epoch=LAST + 1,
        callbacks=callbacks,
        verbose=0,
        shuffle=False,
    )
    # Not up to the next step's beginning, before which the profiler stops.
    window = marks[FIRST - 1 : LAST]
    return sum(end - began for _, began, end in window) / (window[-1][-1] - window[0][0])


def keras_callback(log_dir):
    by_clock = keras_fit(log_dir, batches(), after=0.1)
    return Truth("host", "slow_python", "SlowLogger.on_train_batch_end", {"host": by_clock})


def keras_generator(log_dir):
    keras_fit(log_dir, read_batches())
    step_ms = profcb.analyze(log_dir).step_time_ms.mean
    return Truth("input", "slow_input", "read_batches (clocked.py:", {"input": 50 / step_ms})


def keras_without_jit(log_dir):
    keras_fit(log_dir, batches(), jit_compile=False)
    return Truth("host or launch", "eager_mode", "jit_compile=False")


ALL = [
    compute_bound,
    python_generator,
    mixed,
    input_hidden_by_running_ahead,
    sleep_in_loop_body,
    retracing,
    one_stalled_step,
    not_jitted,
    leak,
    heavy_layer,
    python_in_the_model,
    keras_callback,
    keras_generator,
    keras_without_jit,
]
LARGE = [python_generator, sleep_in_loop_body, retracing, keras_callback]
