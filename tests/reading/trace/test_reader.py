import contextlib
import gzip
import json
import os
import random
import shlex
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import profcb
from profcb.reading.trace import forking, reader
from profcb.reading.trace.columns import Has
from profcb.reading.trace.editor import Editor, edited
from profcb.reading.trace.reader import read_trace
from profcb.store import content
from tests.support import processes
from tests.support.built import BuiltTrace, steady_trace
from tests.support.oracle import raw_events, trace_files


def test_a_real_trace_reads_as_tensorflows_own_schema_reads_it(slow_fit, monkeypatch):
    monkeypatch.setattr(reader, "_PIECE_BYTES", 100)
    monkeypatch.setattr(content, "_MAPPED_ABOVE", 0)
    trace = read_trace(str(trace_files(slow_fit)[0]))
    rows = trace.line.argsort(kind="stable")
    ours = [
        (trace.lines[trace.line[row]].name, trace.name_of(row), str(stats))
        for row, stats in trace.with_stats(rows)
    ]
    theirs = list(raw_events(slow_fit))
    assert sorted(ours) == sorted((line, name, str(stats)) for line, name, _, stats in theirs)
    assert (trace.end - trace.start).sum() / 1e6 == pytest.approx(sum(e[2] for e in theirs), 1e-5)


EVENTS = st.tuples(st.text(max_size=3), st.integers(0, 9), st.integers(0, 9), st.integers(0, 300))


@given(st.lists(EVENTS, max_size=12))
def test_zeros_long_stats_and_any_order_survive(tmp_path_factory, events):
    built = BuiltTrace()
    for name, start, length, note in events:
        built.add(name, start, length, note="n" * note)
    trace = read_trace(str(built.save(tmp_path_factory.getbasetemp() / "any_order")))
    read = [
        (
            trace.name_of(r),
            trace.start[r] / 1e6,
            (trace.end[r] - trace.start[r]) / 1e6,
            len(s["note"]),
        )
        for r, s in trace.with_stats(trace.line.argsort(kind="stable"))
    ]
    assert sorted(read) == sorted(events)
    assert [(e[1], -e[2]) for e in read] == sorted((e[1], -e[2]) for e in events)


def test_a_line_is_never_cut_inside_an_event_that_looks_like_several(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_PIECE_BYTES", 1)
    built, decoy = BuiltTrace(), "\x22\x04\x08\x01\x10\x01"
    for n in range(12):
        built.add("event", n, 1, note=decoy * n)
    trace = read_trace(str(built.save(tmp_path)))
    assert [stats["note"] for stats in trace.stats(np.arange(12))] == [decoy * n for n in range(12)]


@given(
    st.lists(
        st.tuples(
            st.sampled_from([None, "text", 0, 1, 300, 2**40, -5]),
            st.sampled_from([0, 1, 200]),
            st.booleans(),
        ),
        max_size=12,
    )
)
def test_a_stats_numbers_are_read_and_zeroed_in_each_event(tmp_path_factory, events):
    built = BuiltTrace()
    for at, (number, note, has_length) in enumerate(events):
        stats = {} if number is None else {"number": number}
        built.add("event", at * 1000, has_length, note="n" * note, **stats, last=7)
    trace = read_trace(str(built.save(tmp_path_factory.getbasetemp() / "numbers")))
    rows, numbers = np.arange(len(events)), [number for number, _, _ in events]
    found = trace.integers(rows, "number").value
    assert found.tolist() == [n if isinstance(n, int) else 0 for n in numbers]
    (editor := Editor(trace, trace.planes[0])).set_to_zero(rows, "number")
    zeroed = reader.parse_trace("", b"".join(edited(trace, [editor], "host")))
    assert [(each.get("number"), each["last"]) for each in zeroed.stats(rows)] == [
        (0 if isinstance(n, int) else n, 7) for n in numbers
    ]


def test_many_workers_give_the_same_report_in_several_processes(tmp_path):
    for n in range(20):
        steady_trace([10 + n, 20], f"net/layer{n % 3}/MatMul:MatMul").save(
            tmp_path, f"worker-{n:02}"
        )
    (tmp_path / "worker-07.xplane.pb").write_bytes(b"damaged")
    forked = json.loads(
        processes.run([*processes.PROFCB, "report", tmp_path, "--format", "json"]).stdout
    )
    alone = profcb.analyze(tmp_path).to_dict()
    assert len(forked["workers"]) == 19 and "A worker is left out" in str(forked["warnings"])
    assert sum(op["self_ms"] for op in forked["ops"]) == sum(28 + n for n in range(20) if n != 7)
    assert [forked[key] for key in ("workers", "steps", "ops", "warnings")] == [
        alone[key] for key in ("workers", "steps", "ops", "warnings")
    ]


def test_damage_anywhere_gives_a_report_or_a_trace_error(slow_fit, tmp_path):
    data, noise = trace_files(slow_fit)[0].read_bytes(), random.Random(0)
    path, refused = tmp_path / "host.xplane.pb", 150
    for _ in range(150):
        damaged = bytearray(data)
        for _ in range(noise.choice([1, 1, 20])):
            damaged[noise.randrange(len(data))] = noise.randrange(256)
        path.write_bytes(damaged)
        with contextlib.suppress(profcb.TraceError):
            assert str(profcb.analyze(path)).startswith("profcb:")
            refused -= 1
    assert 0 < refused < 150


def test_damage_that_reading_skims_over_is_a_trace_error_too(slow_fit, tmp_path):
    source = trace_files(slow_fit)[0]
    trace, data = read_trace(str(source)), bytearray(source.read_bytes())
    row = trace.having(Has.step_num)[0]
    at, size = int(trace.position[row]), int(trace.size[row])
    # A stat that claims more bytes than its event has.
    data[at : at + size] = b"\x22\xff\x7f".ljust(size, b"\x00")
    trace.data = bytes(data)
    for decode in (trace.stats, trace.events):
        with pytest.raises(profcb.TraceError, match=r"xplane\.pb is corrupt"):
            list(decode(np.array([row])))


def test_every_level_of_a_log_folder_leads_to_the_trace(slow_fit):
    (path,) = trace_files(slow_fit)
    for place in (
        path,
        path.parent,
        slow_fit / "plugins",
        slow_fit,
        slow_fit / "profcb",
        next(path.parent.glob("*.json")),
    ):
        report = profcb.analyze(place)
        assert len(report.steps) == 5 and f"tensorboard --logdir {slow_fit}" in str(report)


def test_a_folder_beside_the_captures_points_to_them(tmp_path):
    (tmp_path / "plugins" / "profile").mkdir(parents=True)
    (tmp_path / "train").mkdir()
    with pytest.raises(profcb.TraceError, match=f"there are captures under {tmp_path}"):
        profcb.analyze(tmp_path / "train")


def test_a_gzipped_trace_and_the_json_beside_it(tmp_path):
    plain = steady_trace([5, 7]).save(tmp_path / "plain")
    (packed := tmp_path / "host.xplane.pb.gz").write_bytes(gzip.compress(plain.read_bytes()))
    (beside := plain.with_name("host.trace.json.gz")).write_bytes(gzip.compress(b"{}"))
    assert [profcb.analyze(p).step_time_ms.mean for p in (packed, beside)] == [6, 6]


@pytest.mark.parametrize("activated", [True, False])
def test_a_lone_trace_gets_a_viewer_command_that_works(tmp_path, monkeypatch, activated):
    if not activated:
        monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.chdir(tmp_path)
    path = steady_trace([5]).save(tmp_path / "my traces")
    command = str(profcb.analyze(path)).partition("Timeline:")[2]
    prepare, _, viewer = command.rpartition("&&")
    program, *arguments = shlex.split(viewer)
    assert os.system(prepare) == 0 and arguments == ["--logdir", "logs"]
    assert os.path.basename(shutil.which(program)) == "tensorboard"
    assert len(list(tmp_path.glob("logs/plugins/profile/*/host.xplane.pb"))) == 1


def test_the_newest_capture_is_chosen_also_after_a_copy(slow_fit, fast_fit, tmp_path):
    def created(folder):
        return trace_files(folder)[0].stat().st_mtime

    older, newer = sorted([slow_fit, fast_fit], key=created)
    for name, folder in (("a", newer), ("b", older)):
        shutil.copytree(folder, tmp_path / name, copy_function=shutil.copy)
    assert profcb.analyze(tmp_path).paths[0].startswith(str(tmp_path / "a"))


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(path := tmp_path / "host.xplane.pb", "wb") as file:
        file.write(steady_trace([5]).space.SerializeToString())
        file.truncate(3 * 2**30)
    with pytest.raises(profcb.TraceError, match=r"3\.0 GiB, over the 2 GiB limit"):
        profcb.analyze(path)


@pytest.mark.parametrize("members", [1, 8], ids=["true size stated", "size understated"])
def test_a_gzip_that_swells_past_the_limit_is_refused(tmp_path, monkeypatch, members):
    monkeypatch.setattr(content, "MAX_TRACE_BYTES", 2**22)
    path = tmp_path / "host.xplane.pb.gz"
    member = steady_trace([5]).space.SerializeToString().ljust(2**23 // members, b"\0")
    path.write_bytes(gzip.compress(member) * members)
    with pytest.raises(profcb.TraceError, match="unpacks to more than"):
        profcb.analyze(path)


@pytest.mark.parametrize("ops", [pytest.param(2**15 - 3, marks=pytest.mark.long), 2**15 + 3])
def test_ops_keep_their_own_times_around_the_most_names_that_two_bytes_hold(tmp_path, ops):
    trace = BuiltTrace().step(1, 0, 2 * ops)
    lengths = {f"net/op{n}/MatMul": 1 + n % 8 / 8 for n in range(ops)}
    for n, (name, length) in enumerate(lengths.items()):
        trace.add(f"{name}:MatMul", 2 * n, length, "tf_Compute")
    assert {op.name: op.total_ms for op in profcb.analyze(trace.save(tmp_path)).ops} == lengths


def test_forks_share_work_and_leave_their_errors_to_the_parent():
    def work(item):
        return 1 // item, os.getpid()

    results, ids = zip(*forking.mapped(work, [1, -1, 2, 1], [5, 5, 1, 1], 2), strict=True)
    assert results == (1, -1, 0, 1) and len(set(ids)) == 2
    with pytest.raises(ZeroDivisionError):
        forking.mapped(work, [1, 0], [2, 1], 2)


def test_a_trace_that_forks_have_read_is_the_same(slow_fit, monkeypatch):
    monkeypatch.setattr(reader, "_LEAST_BYTES_FOR_A_PROCESS", 0)
    monkeypatch.setattr(forking, "cores", lambda: 3)
    path = str(next(slow_fit.rglob("*.xplane.pb")))
    alone, shared = reader.read_trace(path), reader.read_trace(path, forks=True)
    assert [each.name for each in shared.lines] == [each.name for each in alone.lines]
    for column in ("name", "line", "start", "end", "flags", "position", "size"):
        assert getattr(shared, column).tolist() == getattr(alone, column).tolist()
