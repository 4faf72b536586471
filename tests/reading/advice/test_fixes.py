"""Advice carries a setting only where a program could make the change."""

from dataclasses import replace

import pytest

import profcb
from profcb.reading.advice import diagnose
from profcb.reading.advice.remedies.entry import Setting
from profcb.store.manifest import Setup
from tests.support.built import BuiltTrace, steady_trace


def waiting_for(stage):
    trace = BuiltTrace()
    for at in range(4):
        trace.step(at + 1, 50 * at, 50).add("IteratorGetNext", 50 * at, 45)
        trace.add(f"Iterator::{stage}", 50 * at, 45)
    return trace


def fix_of(report, kind):
    (advice,) = (found.advice for found in diagnose(report) if found.symptom.kind == kind)
    return advice and advice.fix and (advice.setting, advice.fix)


def test_a_serial_map_is_made_parallel(tmp_path):
    fix = fix_of(profcb.analyze(waiting_for("Map").save(tmp_path)), "slow_input")
    assert fix == (Setting("parallel_map", True), ".map(..., num_parallel_calls=tf.data.AUTOTUNE)")


def test_an_indexed_source_gets_workers_and_a_generator_only_words(tmp_path):
    report = profcb.analyze(waiting_for("FlatMap::Generator").save(tmp_path))
    assert fix_of(report, "slow_input") is None
    stage = replace(
        report.input_stages[0], function="Photos.__getitem__ (train.py:9)", cpu_share=0.05
    )
    assert fix_of(replace(report, input_stages=(stage,)), "slow_input") is None  # as PyTorch's
    fix = fix_of(replace(report, input_stages=(replace(stage, name="PyDataset"),)), "slow_input")
    assert fix == (Setting("workers", 4), "super().__init__(workers=4)")


@pytest.mark.parametrize(
    ("run_eagerly", "expected"),
    [
        (True, (Setting("run_eagerly", False), "model.compile(..., run_eagerly=False)")),
        (None, None),
    ],
)
def test_eager_mode_is_switched_off_only_where_keras_has_the_switch(
    tmp_path, run_eagerly, expected
):
    trace = BuiltTrace().step(1, 0, 50).add("EagerExecute", 0, 45)
    trace.add("MatMul:MatMul", 1, 2, "tf_Compute")
    path = trace.save(tmp_path, setup=Setup(run_eagerly=run_eagerly))
    report = replace(profcb.analyze(path), eager_ops_per_batch=200)
    assert fix_of(report, "eager_mode") == expected


def test_a_healthy_run_has_nothing_to_fix(tmp_path):
    report = profcb.analyze(steady_trace([50] * 4).save(tmp_path))
    assert diagnose(report) == []
