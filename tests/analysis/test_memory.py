"""Peaks and holders, against hand-made traces, a plain replay of real ones, and the vendor's own tables."""

import csv
import gzip
import json
import shutil
import sqlite3
from collections import Counter
from decimal import Decimal

import pytest

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.render.timeline.markers import memory_rows
from tests.screens import explore, open_table, press, screen_text
from tests.traces import BASE_NS, SAMPLES, US, annotation, load, operator, span, write, write_trace

SAMPLE = SAMPLES / "verl_stack_memory"
EARLIER = "(allocated before the capture)"


def memory(at, change, total=None, address=None, device_type=1, tid=7):
    args = {"Bytes": change, "Device Type": device_type, "Device Id": 0 if device_type else -1}
    if total is not None:
        args |= {"Total Allocated": total, "Total Reserved": 2 * total, "Addr": address}
    return {"ph": "i", "name": "[memory]", "pid": 7, "tid": tid, "ts": at, "args": args}


@pytest.fixture
def trace(tmp_path):
    events = [
        annotation("compute_log_prob", 0, 100),
        annotation("compute_ref_log_prob", 100, 200),
        annotation("update_actor", 200, 300),
        span("python_function", "model.py(3): forward", 5, 50),
        span("python_function", "torch/nn/functional.py(9): linear", 8, 40),
        operator(10, 30, "aten::mm"),
        operator(12, 16, "aten::empty"),
        memory(14, 500, 1500, 1),
        memory(15, 10**6, 10**6, 9, device_type=0),
        memory(60, -500, 1000, 1),
        memory(70, 200, 1200, 1),
        operator(210, 230, "aten::add"),
        span("cpu_op", "other::thread", 211, 229, tid=8),
        memory(220, 700, 1900, 2),
        memory(250, -700, 1200, 2),
    ]
    return write_trace(tmp_path / "rank0.json", events)


def held(document):
    return [(row["name"], row["site"], row["bytes"]) for row in document["holders"]]


def test_each_phase_has_its_peak_even_with_no_allocation_of_its_own(cli, trace):
    keys = ("phase", "allocated_bytes", "reserved_bytes", "growth_bytes", "time_ns", "device")
    assert [tuple(row[key] for key in keys) for row in cli.rows("memory", trace)] == [
        ("actor_compute_log_prob", 1500, 3000, 500, 14 * US, "cuda:0"),
        ("ref_compute_log_prob", 1200, 2400, 0, 100 * US, "cuda:0"),
        ("actor_update", 1900, 3800, 700, 220 * US, "cuda:0"),
    ]


def test_holders_add_up_to_the_peak_that_the_filters_leave(cli, trace):
    assert held(cli.json("memory", trace)) == [
        (EARLIER, None, 1000),
        ("aten::add", None, 700),
        ("(outside any operator)", None, 200),
    ]
    document = cli.json("memory", trace, "--phases", "actor_compute_log_prob")
    assert held(document) == [(EARLIER, None, 1000), ("aten::mm", "model.py(3): forward", 500)]
    assert document["holders"][1]["stack"] == ["torch/nn/functional.py(9): linear", "model.py(3): forward"]


def test_a_trace_without_totals_counts_from_its_start_and_says_so(cli, tmp_path):
    events = [operator(0, 10, "a"), operator(10, 20, "b"), operator(20, 40, "c")]
    events += [memory(5, 64), memory(15, 64), memory(18, -64), memory(25, 100)]
    document = cli.json("memory", path := write_trace(tmp_path / "old.json", events))
    assert (document["peak"]["relative"], document["peak"]["reserved_bytes"]) == (True, None)
    assert held(document) == [("c", None, 100), ("a", None, 64)]
    assert "~164 B" in cli("memory", path).out and "no addresses" in cli.out


@pytest.mark.parametrize("size", [None, "many", 10**30, [1], 1.5])
def test_a_bad_record_is_counted_and_the_rest_are_kept(cli, tmp_path, size):
    events = [operator(0, 30), memory(5, 8, 8, 1), memory(6, size, 99, 2), memory(7, "8", 16, 3)]
    path = write_trace(tmp_path / "trace.json", events)
    assert cli.json("memory", path)["peak"]["allocated_bytes"] == 16
    assert cli("memory", path, "--strict").status == 3 and "memory records" in cli.err


def test_a_run_without_records_says_how_to_get_them(cli, tmp_path):
    assert cli("memory", write_trace(tmp_path / "trace.json", [operator(0, 9)])).status == 1
    assert "profile_memory" in cli.err


def test_a_cell_of_the_track_shows_its_highest_value(trace):
    row = memory_rows(load(trace), 0)[0]
    allocated, reserved = row.highest(ints([0, 10, 60, 70, 200, 299]) * US)
    assert allocated.tolist() == [1000, 1500, 1000, 1200, 1900]
    assert reserved.tolist()[1:] == [3000, 2000, 2400, 3800]


def check_against_replay(cli, path, device_type):
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    records = [e for e in events if e.get("name") == "[memory]" and e["args"]["Device Type"] == device_type]
    live, total, peak, at_peak = {}, 0, 0, None
    for args in (event["args"] for event in sorted(records, key=lambda event: event["ts"])):
        total = args.get("Total Allocated", total + args["Bytes"])
        live[args.get("Addr")] = max(args["Bytes"], 0)
        if total > peak:
            peak, at_peak = total, sum(live.values()) if "Addr" in args else total
    document = cli.json("memory", path, "--top", 9999)
    assert document["peak"]["allocated_bytes"] == peak
    assert sum(row["bytes"] for row in document["holders"] if row["name"] != EARLIER) == at_peak


def test_the_real_sample_matches_a_replay(cli):
    check_against_replay(cli, next(SAMPLE.glob("*.gz")), 0)


@pytest.mark.parametrize("name", ["tracelens-h100", "kineto-tb-plugin"])
def test_public_gpu_traces_match_a_replay(cli, corpus, name):
    check_against_replay(cli, next((corpus / "public/kineto" / name).rglob("*.gz")), 1)


def check_ascend(cli, folder, records, blocks):
    """`records` are (time, allocated, reserved), and `blocks` (name, size, from, to)."""
    at, peak, _ = max(sorted(records), key=lambda record: record[1])
    expected, found = Counter(), Counter()
    for name, size, start, end in blocks:
        expected[name] += size * (start <= at and (end is None or end > at))
    document = cli.json("memory", folder, "--top", 999)
    for row in document["holders"]:
        found[row["name"]] += row["bytes"] * (row["name"] != EARLIER)
    assert (document["origin_ns"] + document["peak"]["time_ns"], +found) == (at, +expected)
    assert document["peak"]["allocated_bytes"] == peak
    assert max(row["reserved_bytes"] for row in document["rows"]) == max(record[2] for record in records)


@pytest.mark.parametrize("capture", [f"level{level}/rank{rank}" for level in (0, 1) for rank in (0, 1)])
def test_ascend_matches_the_vendors_tables(cli, corpus, capture):
    def rows(name):
        return list(csv.reader((folder / "ASCEND_PROFILER_OUTPUT" / name).read_text().splitlines()))[1:]

    def scaled(text, by):
        return int(Decimal(text) * by) if text.strip() else None

    folder = corpus / f"public/ascend-text/msinsight-{capture}_ascend_pt"
    records = [
        (scaled(row[1], 1000), scaled(row[2], 2**20), scaled(row[3], 2**20))
        for row in rows("memory_record.csv")
        if row[0] == "PTA+GE"
    ]
    blocks = [
        (row[0], scaled(row[1], 1024), scaled(row[2], 1000), scaled(row[3], 1000))
        for row in rows("operator_memory.csv")
    ]
    check_ascend(cli, folder, records, blocks)

    folder = corpus / f"public/ascend-db/msinsight-{capture}_ascend_pt"
    db = sqlite3.connect(f"file:{next(folder.rglob('ascend*.db'))}?immutable=1", uri=True)
    records = db.execute(
        "SELECT timestamp, totalAllocated, totalReserved FROM MEMORY_RECORD "
        "JOIN STRING_IDS ON id = component WHERE value = 'PTA+GE'"
    ).fetchall()
    blocks = db.execute(
        "SELECT value, size, allocationTime, releaseTime FROM OP_MEMORY JOIN STRING_IDS ON id = name"
    ).fetchall()
    db.close()
    check_ascend(cli, folder, records, blocks)


def test_rl_insights_sample_has_its_files_own_total(cli, corpus):
    folder = corpus / "public/ascend-text/rl-insight-memory-sample"
    rows = csv.DictReader(next(folder.rglob("*.csv")).read_text().splitlines())
    peak = max(float(row["Allocation Total Allocated(MB)"]) for row in rows)
    assert cli.json("memory", folder)["peak"]["allocated_bytes"] == peak * 2**20


def test_an_ascend_operator_file_alone_gives_totals_and_stacks(cli, tmp_path):
    def at(time_us):
        return f"{BASE_NS // US + time_us}.000"

    output = tmp_path / "rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"
    call = {**operator(0, 100, **{"Call stack": "train.py(1): step;\r\nmain.py(2): main"}), "ts": at(0)}
    write(output / "trace_view.json", json.dumps([call]))
    header = (
        "Name,Size(KB),Allocation Time(us),Release Time(us),Allocation Total Allocated(MB),Device Type\r\n"
    )
    write(output / "operator_memory.csv", f'{header}aten::mm,1024,"{at(5)}\t",,3,NPU:0\r\naten::cut,10')
    assert held(cli.json("memory", tmp_path)) == [
        (EARLIER, None, 2**21),
        ("aten::mm", "train.py(1): step", 2**20),
    ]
    assert "memory records" in cli.err

    write(output / "operator_memory.csv", f"{header} \naten::mm,1,{at(5)},,3,NPU:0\n".replace(",", ";"))
    assert cli.json("memory", tmp_path, "--strict")["peak"]["allocated_bytes"] == 3 * 2**20

    write(output / "operator_memory.csv", header.replace("(KB)", ""))
    assert cli("memory", tmp_path).status == 1 and "operator_memory.csv is unreadable" in cli.err


def test_an_ascend_database_gives_totals_and_holders(cli, tmp_path):
    original = min((SAMPLES / "verl_ascend").rglob("ascend_pytorch_profiler*.db"))
    db = sqlite3.connect(path := shutil.copyfile(original, tmp_path / original.name))
    (start,) = db.execute("SELECT MIN(startNs) FROM TASK").fetchone()
    db.executescript(f"""
        INSERT INTO STRING_IDS VALUES (-2, 'PTA'), (-3, 'aten::cat'), (-4, 'APP');
        CREATE TABLE MEMORY_RECORD (component, time_stamp, total_allocated, total_reserved, device_id);
        INSERT INTO MEMORY_RECORD VALUES (-2, {start}, 70, 128, 3), (-4, {start}, 999, 999, 3);
        CREATE TABLE OP_MEMORY (name, size, allocationTime, releaseTime, deviceId);
        INSERT INTO OP_MEMORY VALUES (-3, 50, {start}, NULL, 3), (-3, 5, NULL, {start + 9}, 3);
    """)
    db.close()
    document = cli.json("memory", path)
    assert (document["peak"]["device"], document["peak"]["reserved_bytes"]) == ("npu:3", 128)
    assert held(document) == [("aten::cat", None, 50), (EARLIER, None, 20)]


async def test_the_explorer_lists_holders_and_leads_to_the_track(trace):
    async with explore(trace, size=(100, 30)) as pilot:
        await open_table(pilot, "Memory")
        assert "aten::add" in screen_text(pilot.app)
        await press(pilot, "down")
        assert "model.py(3): forward" in screen_text(pilot.app)
        await press(pilot, "enter")
        assert "1.46 KiB allocated · 2.93 KiB reserved" in screen_text(pilot.app)
        await press(pilot, *"j.,fmlmMyxicb", "enter", "backspace")
        assert pilot.app.is_running


async def test_a_view_appears_only_with_its_data():
    async with explore(SAMPLES / "verl_faults") as pilot:
        assert not {"Memory", "Modules", "Experts"} & {tab.title for tab in pilot.app.tables.specs}
