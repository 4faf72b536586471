"""The branches that a GPU takes. Asynchronous eager execution queues ops as a GPU does."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import profcb
from tests.support import models
from tests.support.models import captured, run_steps, share


@pytest.fixture
def queued():
    tf.config.experimental.set_synchronous_execution(False)
    yield
    tf.experimental.async_clear_error()
    tf.test.experimental.sync_devices()
    tf.config.experimental.set_synchronous_execution(True)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", models.visible_devices_with_a_gpu)
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda device: None)


def device_step(seconds):
    """Returns at once, and keeps the queue busy for a time that no load on the machine changes."""

    def nap():
        time.sleep(seconds)
        return np.float32(0)

    step = tf.function(lambda: tf.numpy_function(nap, [], tf.float32), autograph=False)
    step().numpy()
    return lambda *_: step()


@pytest.mark.parametrize("loop", ["step", "iterate", "tf.data"])
@pytest.mark.long
def test_equal_steps_read_equal_and_our_wait_is_no_op(logs, queued, loop):
    step = device_step(0.04)
    with profcb.Profiler(logs, (4, 9)) as profiler:
        if loop == "step":
            run_steps(profiler, 12, step)
        else:
            for _ in profiler.iterate(range(12) if loop == "iterate" else models.dataset(12)):
                step()
    report = profcb.analyze(logs)
    assert [each.wall_ms for each in report.steps] == pytest.approx([42] * 6, abs=15)
    assert share(report, "compute") > 0.85 and report.unprofiled_step_ms == pytest.approx(42, 0.3)
    assert not any("Sync" in op.name for op in report.ops)


def test_our_wait_for_the_queue_is_compute_and_no_fault_of_a_line(logs, queued):
    with profcb.Profiler(logs, (3, 4)) as profiler:
        run_steps(profiler, 12, device_step(0.1))
    report = profcb.analyze(logs)
    computed = sum(line.parts_s.get("compute", 0) for line in report.lines)
    assert computed > 0.7 * report.run.parts_s["steps"]
    assert not any("profcb" in each.evidence for each in report.findings)


def test_the_gate_sees_a_slower_device(tmp_path, queued, cli):
    for name, seconds in (("a", 0.006), ("b", 0.033)):
        with profcb.Profiler(tmp_path / name, (4, 9)) as profiler:
            run_steps(profiler, 10, device_step(seconds))
    assert cli("compare", tmp_path / "a", tmp_path / "b", "--fail-above", "100%").returncode == 1


@pytest.mark.long
def test_the_clock_and_when_slow_are_not_fooled_by_a_loop_that_reads_its_loss_rarely(logs, queued):
    step = device_step(0.01)
    with profcb.Profiler(logs, profcb.when_slow(6)) as profiler:
        run_steps(profiler, 150, lambda number: (loss := step(), number % 25 or loss.numpy()))
    assert profiler.clock.median_ms == pytest.approx(11, rel=0.3)
    assert profiler.clock.p95_ms < 40 and profiler.clock.profiled.steps == 0
    assert profiler.clock.steps + profiler.clock.warmup.steps == 150


@pytest.mark.long
def test_when_slow_sees_a_device_that_slows_down(logs, queued):
    quick, slow = device_step(0.005), device_step(0.05)
    with profcb.Profiler(logs, profcb.when_slow(4, length=3)) as profiler:
        run_steps(profiler, 120, lambda number: quick() if number <= 60 else slow())
    (steps,) = captured(profiler)
    assert steps[0] > 60 and len(steps) == 3


@pytest.mark.long
def test_the_host_still_works_beside_the_device(logs, queued):
    step, began = device_step(0.02), time.perf_counter()
    with profcb.Profiler(logs, profcb.on_request()) as profiler:
        run_steps(profiler, 100, lambda _: (time.sleep(0.02), step()))
    assert time.perf_counter() - began < 3  # 2 s side by side, and 4 s in turns
    assert profiler.clock.median_ms == pytest.approx(22, rel=0.3)


@pytest.mark.long
def test_with_a_gpu_a_loop_that_waits_by_itself_keeps_each_steps_own_time(logs, gpu, warned):
    with profcb.Profiler(logs, (3, 4)) as profiler:
        run_steps(profiler, 40, lambda number: time.sleep(0.1 if number % 10 == 0 else 0.02))
    assert (profiler.clock.median_ms, profiler.clock.p95_ms) == pytest.approx((20, 100), rel=0.3)
    report = profcb.analyze(logs)
    assert "GPU:0" in report.setup.devices and report.ops == () and warned() == []


def test_with_a_gpu_fit_is_captured_and_the_gpu_is_said_to_be_untraced(logs, gpu, any_keras):
    callback = profcb.ProfileBatch(logs, (3, 5))
    models.fit(models.dense_model(any_keras), models.dataset(6), callback)
    report = callback.captures[0].report()
    assert captured(callback) == [[3, 4, 5]] and models.finding(report, "gpu_not_traced")
    assert not any("Sync" in op.name for op in report.ops)


def test_a_failed_wait_costs_no_capture(logs, gpu, monkeypatch, warned):
    monkeypatch.setattr(tf.raw_ops, "SyncDevice", lambda: 1 / 0)
    models.fit(models.dense_model(keras), models.dataset(6), c := profcb.ProfileBatch(logs, (3, 5)))
    assert captured(c) == [[3, 4, 5]]
    assert len(warned()) == 1 and "waiting for the device failed" in warned()[0]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_queued_ops_error_still_reaches_the_script(logs, queued):
    with (
        pytest.raises(tf.errors.InvalidArgumentError, match="mine"),
        profcb.Profiler(logs, 2) as profiler,
    ):
        run_steps(
            profiler, 2, lambda n: tf.debugging.check_numerics(np.nan if n == 2 else 0.0, "mine")
        )
        profiler.close()
        tf.test.experimental.sync_devices()
