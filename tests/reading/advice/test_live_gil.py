"""Real training beside Python that holds the GIL for a known time."""

import threading
import time

import keras
import pytest

import profcb
from tests.support import models

pytestmark = pytest.mark.long  # who holds the GIL depends on who gets a core

HELD_MS, BATCHES = 12, 40
BATCH = models.arrays(1)


def parse():
    end = time.thread_time() + HELD_MS / 1000
    while time.thread_time() < end:
        sum(range(300))
    return BATCH


class Rows(keras.utils.Sequence):
    def __len__(self):
        return BATCHES

    def __getitem__(self, index):
        return parse()


def fit(logs, *data, **options):
    callback = profcb.ProfileBatch(logs, (5, 24), verbose=False)
    models.dense_model(keras).fit(*data, callbacks=[callback], verbose=0, **options)
    return profcb.analyze(logs)


@pytest.mark.parametrize("form", ["generator", "sequence", "workers"])
def test_a_loader_that_keeps_up_but_holds_the_gil_is_blamed(logs, form):
    if form == "workers" and keras.__version__.startswith("2."):
        report = fit(logs, Rows(), workers=2)
    elif form == "generator":
        report = fit(logs, (parse() for _ in range(BATCHES)))
    else:
        report = fit(logs, Rows(workers=2) if form == "workers" else Rows())
    found = report.findings[0]
    assert (report.verdict, found.kind) == ("input", "slow_input"), report
    assert "test_live_gil.py" in found.subject and "workers" not in found.advice
    assert 0.5 * HELD_MS < report.breakdown_ms["input"] < 2 * HELD_MS


def test_validation_is_seen_to_wait_for_such_a_loader(logs):
    callback = profcb.ProfileBatch(logs, "auto", verbose=False)
    model, (x, y) = models.dense_model(keras), models.arrays(8)
    model.fit(x, y, 4, 5, verbose=0, callbacks=[callback], validation_data=Rows())
    found = profcb.analyze(logs).findings[0]
    assert found.kind == "slow_validation" and "test_live_gil.py" in found.subject


@pytest.mark.parametrize("computes", [True, False])
def test_a_thread_is_blamed_only_if_it_holds_the_gil(logs, computes):
    done = threading.Event()

    def monitor():
        while not done.wait(0.001 if computes else 0.1):
            if computes:
                parse()

    threading.Thread(target=monitor).start()
    try:
        # Over few batches, the gain would be near the 0.15 s that count as noise.
        report = fit(logs, *models.arrays(5 * BATCHES), batch_size=len(BATCH[0]))
    finally:
        done.set()
    # On a busy machine the sampler gets its turn only once the thread is back in its wait.
    beside = {site.function for site in report.python if site.in_background}
    assert beside <= {"parse", "monitor"} and bool(beside) == computes
    assert not computes or (report.verdict, report.findings[0].kind) == ("host", "slow_python")
