import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import profcb
from tests.on_jax.planted_lines import SCRIPT, check_against_the_clocks, number_of
from tests.support import processes

HERE = Path(__file__)


@pytest.mark.long
def test_planted_delays_match_a_clock(keras, logs):
    command = [*processes.PROFCB, "run", "--log-dir", logs, SCRIPT, "keras", 2]
    check_against_the_clocks(processes.run(command), logs)


def loss_of(weights, x):
    hidden = jnp.tanh(x @ weights[0])  # the heavy product
    return jnp.sum(hidden[:, :8] @ weights[1]) + jnp.sum(hidden)


@jax.jit
def train(weights, x):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x)
    return [w - 1e-6 * g for w, g in zip(weights, gradients, strict=True)], loss


def line(text):
    return number_of(f"# {text}", HERE)


@pytest.mark.parametrize(
    "read",
    [
        float,
        pytest.param(np.asarray, marks=pytest.mark.long),
        pytest.param(jax.block_until_ready, marks=pytest.mark.long),
    ],
)
def test_a_wait_for_the_device_goes_to_the_line_that_made_the_work(logs, read):
    weights, x = [jnp.ones((2048, 1024)) / 2048, jnp.ones((8, 1))], jnp.ones((1024, 2048))
    read(train(weights, x)[1])
    with profcb.Profiler(logs, (3, 5), verbose=False) as profiler:
        for _ in profiler.iterate(range(20)):
            weights, loss = train(weights, x)
            if read is np.asarray:
                np.asarray(loss)
            else:
                read(loss)
    report = profcb.analyze(logs)
    top = next(row for row in report.lines if row.file)
    assert (top.line, top.part) == (line("the heavy product"), "compute")
    assert top.seconds > 0.5 * report.run.parts_s["steps"]


def test_compiling_goes_to_the_line_that_caused_it(logs):
    step, values = jax.jit(lambda x: x + 1), jnp.arange(64.0)
    step(values)
    with profcb.Profiler(logs, profcb.on_request(), verbose=False) as profiler:
        for number in profiler.iterate(range(1, 5)):
            step(values)
            began = time.perf_counter()
            values[np.arange(64) < number].mean()  # a new shape
            assert time.perf_counter() - began > 0.01
    top = profcb.analyze(logs).lines[0]
    assert (top.line, top.part) == (line("a new shape"), "compile")
