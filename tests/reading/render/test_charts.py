"""The course of a run's step time, for records that are made on paper."""

import dataclasses

import pytest

import profcb
from profcb.reading.render.charts import course_of
from profcb.store.run_record import Epoch, Stall
from tests.support.built_runs import save_run


def course(folder, epochs, first_stall=5):
    """At a steady 10 ms a step."""
    rows = tuple(Epoch(n, size / 100, {"steps": size / 100}) for n, size in enumerate(epochs, 1))
    run = {"epochs": rows, "epoch_count": len(rows), "stalls": (Stall(first_stall, 500, None),)}
    report = profcb.analyze(
        save_run(folder, {"steps": sum(epochs) / 100}, steps=sum(epochs), run=run)
    )
    finished = len(set(epochs)) == 1
    return course_of(
        dataclasses.replace(report, run=dataclasses.replace(report.run, finished=finished))
    )


@pytest.mark.parametrize(("epochs", "unit"), [([100] * 3, "epoch"), ([100, 100, 10], "step")])
def test_a_run_that_ends_inside_an_epoch_keeps_its_step_time(tmp_path, epochs, unit):
    found = course(tmp_path, epochs)
    assert found.unit == unit and {round(each.height, 6) for each in found.columns} == {10}


@pytest.mark.parametrize(("step", "starts"), [(151, [0.5]), (5151, [])])
def test_a_resumed_runs_steps_are_not_drawn_at_a_guessed_place(tmp_path, step, starts):
    assert [each.start for each in course(tmp_path, [100] * 3, step).stalls] == starts
