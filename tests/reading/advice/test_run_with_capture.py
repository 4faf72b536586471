"""Rules of the run that take their culprit from its capture, both built by hand."""

import dataclasses

import pytest

import profcb
from profcb.reading.advice import find_all
from profcb.store import run_records
from profcb.store.run_record import Call, CallDetails
from tests.support.built import BuiltTrace, steady_trace
from tests.support.built_runs import save_run


def report_on(folder, trace, parts, **options):
    (path,) = save_run(folder / "run", parts, **options).rglob("*.json")
    record = run_records.decode(str(path), path.read_bytes())
    report = profcb.analyze(trace.save(folder / "capture", layers=("net", "net/cell")))
    report = dataclasses.replace(report, run=record.run)
    return dataclasses.replace(report, findings=find_all(report, record))


def found_in(*arguments, **options):
    return report_on(*arguments, **options).findings


@pytest.mark.parametrize(("turns", "expected"), [(10, []), (1100, ["slow_startup"])])
def test_some_seconds_of_compiling_are_a_fault_only_in_an_unrolled_graph(tmp_path, turns, expected):
    trace = BuiltTrace().step(1, 0, turns)
    for turn in range(turns):
        trace.add(f"net/cell/MatMul_{turn}:MatMul", turn, 1, "tf_Compute")
    found = found_in(
        tmp_path,
        trace,
        {"steps": 2, "compile": 8},
        run={"calls": (Call("fit", "train.py", 9, 1, 10),)},
        calls=(CallDetails(compile_s=8, compilations=2, compiling_calls=1),),
    )
    assert [each.kind for each in found] == expected
    assert all("cell puts 1,100 ops" in each.evidence and 6 < each.gain_s < 8 for each in found)


@pytest.mark.parametrize(("work_ms", "subject"), [(9, "Map"), (1, "the input pipeline")])
def test_a_wait_that_a_buffer_hid_goes_to_a_stage_that_works_enough(tmp_path, work_ms, subject):
    trace = BuiltTrace()
    for at in range(4):
        trace.step(at + 1, 10 * at, 10).add("net/cell/MatMul:MatMul", 10 * at, 10, "tf_Compute")
        trace.add("Iterator::Prefetch::Map", 10 * at, work_ms, "tf_data_iterator_resource/1")
    (found,) = found_in(tmp_path, trace, {"steps": 18}, loop={"input_wait_s": 8})
    assert (found.kind, found.subject) == ("slow_input", subject) and "8.0 ms a" in found.evidence


@pytest.mark.parametrize(("waited", "verdict"), [(12, "Input-bound over"), (4, "Compute-bound.")])
def test_the_verdict_follows_a_run_that_mostly_waited(tmp_path, waited, verdict):
    trace, loop = steady_trace([10] * 4), {"input_wait_s": 5 * waited}
    report = report_on(tmp_path, trace, {"steps": 90}, loop=loop)
    assert report.findings[0].kind == "slow_input" and verdict in repr(report)
