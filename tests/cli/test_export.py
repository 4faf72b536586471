import gzip
import json

import pytest

from tests.support.built import BuiltTrace
from tests.support.oracle import raw_events
from tests.support.reports import ODD_NAMES


def test_every_event_is_exported_on_a_named_thread(cli, slow_fit, slow_fit_ms, tmp_path):
    cli("export", slow_fit, "-o", path := tmp_path / "trace.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    threads = {
        (e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"
    }
    timed = [event for event in events if event["ph"] == "X"]
    steps = [event for event in timed if threads[event["pid"], event["tid"]] == "steps"]
    assert [step["name"] for step in steps] == [f"train {n}" for n in range(4, 9)]
    assert steps[1]["dur"] == pytest.approx(1000 * slow_fit_ms[5], rel=0.3)
    assert len(timed) - len(steps) == len(list(raw_events(slow_fit)))
    assert not any("__inference" in event["name"] for event in timed)


def test_a_dash_prints_what_a_file_would_hold(cli, odd_names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("export", odd_names, "-o", "trace.json")
    assert cli("export", odd_names, "-o", "-").stdout == (tmp_path / "trace.json").read_text()
    assert not (tmp_path / "-").exists()


def test_a_range_of_steps_with_its_spans_marks_and_counters(cli, odd_names, tmp_path):
    cli("export", odd_names, "-o", path := tmp_path / "trace.json", "--steps", "2,3")
    events = json.loads(path.read_text())["traceEvents"]
    assert [event["args"]["value"] for event in events if event["ph"] == "C"] == [1, 2]
    assert [event["name"] for event in events if event["ph"] == "i"] == ["tick"] * 10
    spans = [(e["name"], e["args"]["number"]) for e in events if "number" in e.get("args", ())]
    assert spans == [(name, number) for number in (1, 2) for name in ODD_NAMES]


def exported_arguments(cli, trace, folder):
    cli("export", trace.save(folder), "-o", path := folder / "out.json")
    return [e["args"] for e in json.loads(path.read_text())["traceEvents"] if e["name"] == "own"]


@pytest.mark.parametrize("copy", [{}, {"profcb_metadata": ":%7B"}], ids=["older", "damaged"])
def test_metadata_without_an_exact_copy_is_still_exported(cli, tmp_path, copy):
    trace = BuiltTrace().add("own", 0, 1, profcb="span", profcb_name=":own", epoch=3, **copy)
    assert exported_arguments(cli, trace, tmp_path) == [{"epoch": 3}]


def test_equal_samples_are_unescaped_once_each(cli, tmp_path):
    trace = BuiltTrace()
    for start in (0, 1):
        trace.add("own", start, 1, profcb="sample", file=":a%2541.py")
    assert [a["file"] for a in exported_arguments(cli, trace, tmp_path)] == ["a%41.py"] * 2
