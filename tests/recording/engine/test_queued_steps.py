"""Steps whose work runs behind Python, on a device that works by a fake clock."""

import pytest

import profcb
from profcb.recording.account.events import CallSite
from profcb.recording.engine.engine import Engine
from profcb.recording.engine.loop import Loop
from profcb.recording.frameworks.interface import Workload
from profcb.recording.hooks.base import checked
from tests.support.fake_time import FakeDevice


@pytest.fixture(params=[True, False], ids=["marks", "waits"])
def can_mark(request):
    return request.param


@pytest.fixture
def device(clock, can_mark):
    return FakeDevice(clock, can_mark=can_mark)


@pytest.fixture
def train(logs, clock, device):
    """Runs steps that fetch, launch and run more Python, and gives the clock and the run."""

    def run(steps, *, on_device, host=0.0005, fetch=0.0, after=lambda number: None):
        engine = Engine(checked(logs, profcb.on_request(), verbose=False))
        engine.begin(Loop(Workload(device.framework), CallSite("loop")))
        for number in range(1, steps + 1):
            engine.step(number)
            began_at = clock.now()
            clock.sleep(fetch)
            engine.input.fetched(began_at)
            clock.sleep(host)
            device.launch(on_device(number) if callable(on_device) else on_device)
            after(number)
        engine.end()
        return engine.timer.read(None), profcb.analyze(logs).run

    return run


def test_a_host_far_ahead_gets_the_devices_times(train):
    reading, run = train(200, on_device=0.04)
    assert (reading.median_ms, reading.p95_ms) == pytest.approx((40, 40), rel=0.02)
    assert run.parts_s["steps"] == pytest.approx(run.wall_s) == pytest.approx(8, rel=0.01)
    assert (run.step_count, run.stalls) == (200, ())


def test_reading_the_loss_now_and_then_is_no_stall(train, device):
    reading, run = train(300, on_device=0.02, after=lambda n: n % 25 or device.read_result())
    assert reading.median_ms == pytest.approx(20, rel=0.05) and reading.p95_ms < 30
    assert run.stalls == ()


def test_a_loop_that_waits_only_at_its_end_and_has_no_small_result(train, device):
    device.mark_queue = lambda: lambda: None  # no array tells how far the device has come
    reading, _ = train(20, on_device=0.1, after=lambda n: n < 20 or device.read_result())
    assert reading.median_ms == pytest.approx(100, rel=0.1)


def test_a_device_that_keeps_up_leaves_each_step_its_own_time(train, clock):
    def after(number):
        clock.sleep(0.5 if number == 50 else 0.0)

    reading, run = train(100, on_device=0.001, host=0.02, fetch=0.01, after=after)
    assert reading.median_ms == pytest.approx(30, rel=0.01)
    assert [(stall.step, round(stall.wall_ms)) for stall in run.stalls] == [(50, 530)]
    assert run.input_wait_s == pytest.approx(1)


def test_one_slow_wait_does_not_discard_the_wait_for_input(train):
    _, run = train(300, on_device=lambda n: 0.2 if n == 300 else 0.001, host=0.02, fetch=0.01)
    assert run.input_wait_s == pytest.approx(3, rel=0.1)


def test_a_stall_of_the_host_shows_although_the_device_is_behind(train, clock, device):
    def after(number):
        number % 4 or device.read_result()
        clock.sleep(2 if number == 102 else 0)

    _, run = train(200, on_device=0.02, after=after)
    assert [stall.step for stall in run.stalls] == [102]
    assert run.stalls[0].wall_ms == pytest.approx(2000, rel=0.05)


def test_a_fetch_that_the_device_hides_is_never_called_a_wait(train, can_mark):
    _, run = train(200, on_device=0.04, fetch=0.01)
    assert run.input_wait_s < 0.05 if can_mark else run.input_wait_s is None


def test_host_and_device_still_work_side_by_side(train, device, can_mark):
    _, run = train(1000, on_device=0.02, host=0.02)
    assert run.wall_s == pytest.approx(20, rel=0.025)
    assert device.waits <= (2 if can_mark else 25)  # the first step's, and the last's


def test_a_device_that_slows_down_shows_in_the_trend(train, device):
    _, run = train(
        400,
        on_device=lambda number: 0.01 if number <= 200 else 0.05,
        after=lambda number: number % 5 or device.read_result(),
    )
    stretches = run.ordinary_steps.stretches_ms
    assert (stretches[5], stretches[-5]) == pytest.approx((10, 50), rel=0.1)
