"""The verdict on learning, for courses that are made on paper."""

import itertools
import random

import pytest

from profcb.tuning.verifying.course import RATE, Course, holds_mark
from profcb.tuning.verifying.learning import Verdict, compare


def course(factor=lambda step: 1.0, *, steps=200, stride=1, rate=0.1):
    sums = itertools.accumulate(factor(step) / step**0.5 for step in range(1, steps + 1))
    summed = {step: total for step, total in enumerate(sums, 1) if step % stride == 0}
    return Course(steps, summed, {RATE: {(0, 0): 0.1, (50, 50): rate}})


def judged(new, old=course, *, are_whole=True):
    return compare([old() for _ in range(3)], [new() for _ in range(3)], are_whole=are_whole)


def test_several_steps_in_a_call_learn_the_same():
    found = judged(lambda: course(stride=8))
    assert found.verdict is Verdict.SAME and "200 steps" in found.evidence


@pytest.mark.parametrize(
    ("new", "said"),
    [
        (lambda: course(lambda step: 1.02 if step >= 37 else 1), "at step 37, where the loss"),
        (lambda: course(lambda step: float("nan") if step >= 5 else 1), "at step 5"),
        (lambda: course(rate=0.101), "and 51, where the learning rate is 0.101 and not 0.1"),
        (lambda: course(steps=150), "150 steps, and not 200"),
    ],
)
def test_the_first_step_at_which_they_part(new, said):
    found = judged(new)
    assert found.verdict is Verdict.DIFFERENT and said in found.evidence


def test_runs_that_were_cut_are_compared_as_far_as_all_came():
    found = judged(lambda: course(steps=64), are_whole=False)
    assert found.verdict is Verdict.SAME and "64 steps" in found.evidence


def test_rounding_that_grows_is_neither_the_same_nor_different():
    found = judged(lambda: course(lambda step: 1 + min(1e-7 * 1.1**step, 0.03)))
    assert found.verdict is Verdict.UNKNOWN and "rounds otherwise" in found.evidence


@pytest.mark.parametrize("noise", [0.001, 0.01, 0.3])
def test_a_noisy_script_never_differs_from_itself(noise):
    draws = random.Random(0)

    def noisy():
        return course(lambda step: draws.lognormvariate(0, noise))

    verdicts = {judged(noisy, noisy).verdict for _ in range(20)}
    assert Verdict.DIFFERENT not in verdicts and (noise < 0.1 or verdicts == {Verdict.UNKNOWN})


@pytest.mark.parametrize(
    "blind", [Course, lambda: Course(9), lambda: course(lambda _: float("nan"))]
)
def test_what_shows_nothing_is_not_the_same(blind):
    assert judged(blind, blind).verdict is Verdict.UNKNOWN


@pytest.mark.parametrize(("rise", "verdict"), [(0.001, Verdict.UNKNOWN), (0.2, Verdict.SAME)])
def test_beside_a_noisy_loss_only_a_metric_that_moves_can_tell(rise, verdict):
    draws = random.Random(0)

    def noisy():
        made = course(lambda step: draws.lognormvariate(0, 0.3))
        made.values["an epoch's accuracy"] = {(0, 100): 0.5, (100, 200): 0.5 + rise}
        return made

    assert judged(noisy, noisy).verdict is verdict


@pytest.mark.parametrize(
    ("first_pass", "verdict"), [(None, Verdict.UNKNOWN), (200, Verdict.UNKNOWN), (90, Verdict.SAME)]
)
def test_a_pipeline_that_varies_otherwise_needs_a_second_pass(first_pass, verdict):
    def cut(varying):
        made = course()
        made.varying, made.first_pass_steps = varying, first_pass
        return made

    assert judged(lambda: cut((0, 0)), lambda: cut((2, 0)), are_whole=False).verdict is verdict


def test_marks_thin_out():
    marks = [step for step in range(1, 100_000) if holds_mark(step, step, 16)]
    assert marks[:32] == list(range(1, 33)) and len(marks) < 16 * 17
    assert [step for step in range(1, 40) if holds_mark(step, step, 1)] == [1, 2, 4, 8, 16, 32]
