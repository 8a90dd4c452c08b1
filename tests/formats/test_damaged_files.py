"""Whole files that are cut, re-saved, foreign or absurd."""

import gzip
import json
import os
import random
import shutil
import sqlite3
import zlib
from contextlib import closing

import pytest
import zstandard
from simulator import Scenario, simulate

from rl_insight_tui.analysis.summary import by_lane
from rl_insight_tui.formats.io import streams
from rl_insight_tui.store.events import event_arguments, read_events
from tests import traces as t
from tests.traces import BASE_NS, US, load, problem_kinds, trace_text, write, write_trace

DAY_US = 86_400 * 10**6
KERNELS = [t.kernel(DAY_US + 10 * n, DAY_US + 10 * n + 4, f"核{n}") for n in range(3000)]
TEXT = trace_text(KERNELS, rank=3).encode()
LATE_KEYS = {"traceEvents": KERNELS, "distributedInfo": {"rank": 3}, "baseTimeNanoseconds": BASE_NS}
RESAVED = {
    "bom": lambda: b"\xef\xbb\xbf" + TEXT,
    "crlf": lambda: TEXT.replace(b"\n", b"\r\n"),
    "utf16": lambda: TEXT.decode().encode("utf-16"),
    "one line": lambda: json.dumps(json.loads(TEXT), separators=(",", ":"), ensure_ascii=False),
    "sorted": lambda: json.dumps(json.loads(TEXT), indent="\t", sort_keys=True),
    "quoted base": lambda: json.dumps(LATE_KEYS | {"baseTimeNanoseconds": str(BASE_NS)}),
    "float base": lambda: json.dumps(LATE_KEYS | {"baseTimeNanoseconds": float(BASE_NS)}),
    "long head": lambda: json.dumps({"INFO": ["log line"] * 90_000, **LATE_KEYS}),
    "long tail": lambda: json.dumps({"traceEvents": [], "INFO": [{"ph": "X"}] * 150_000, **LATE_KEYS}),
    "gzip members": lambda: gzip.compress(TEXT[:7]) + gzip.compress(TEXT[7:]) + bytes(9),
    "zstd frames": lambda: zstandard.compress(TEXT[:7]) + zstandard.compress(TEXT[7:]),
}


def totals_us(run, *names):
    row = by_lane(run).row(0, named=True)
    return tuple(row[f"{name}_ns"] / US for name in names)


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_file_with_any_name_gives_the_same_result(tmp_path, form):
    write(tmp_path / "运行 [1] *?#%" / "trace.txt", RESAVED[form]())
    run = load(tmp_path)
    assert (t.lane_labels(run), run.origin_ns, run.problems) == (["r3"], BASE_NS + DAY_US * US, ())
    assert read_events(run)["name"].to_list() == [event["name"] for event in KERNELS]
    assert totals_us(run, "compute") == (12_000,)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (bytes, bytes),
        (gzip.compress, lambda data: zlib.decompressobj(31).decompress(data)),
        (zstandard.compress, lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data)),
    ],
    ids=["plain", "gzip", "zstd"],
)
def test_a_cut_file_keeps_every_whole_event(tmp_path, cli, pack, unpack):
    packed = pack(TEXT)
    cut = packed[: len(packed) * 3 // 4]
    path = write(tmp_path / "a.json", cut)
    for _ in ("cold", "cached"):
        document = cli.json("info", path)
        (capture,), (problem,) = document["captures"], document["problems"]
        assert (capture["events"], capture["partial"]) == (unpack(cut).count(b"\n  }"), True)
        assert problem["kind"] == "truncated" and "before byte" in cli.err
    assert cli("info", path, "--strict").status == 3


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.ZstdCompressor(write_checksum=True).compress])
def test_damage_to_compressed_bytes_is_always_reported(tmp_path, pack):
    packed, chance = pack(TEXT), random.Random(1)
    for number in range(8):
        damaged = bytearray(packed)
        damaged[chance.randrange(20, len(packed))] ^= 0x55
        run = load(write(tmp_path / f"{number}.json", bytes(damaged)))
        assert "loss" in {problem.severity for problem in run.problems}
    run = load(write(tmp_path / "end.json", packed[:-2]))
    assert (run.captures[0].summary.events, problem_kinds(run)) == (3000, {"truncated": 1})


@pytest.mark.parametrize("lost_bytes", [8, 60, 5000])
def test_a_base_time_lost_with_the_tail_comes_from_a_sibling(tmp_path, lost_bytes):
    cut = write(tmp_path / "rank1.json", json.dumps(LATE_KEYS | {"distributedInfo": {}})[:-lost_bytes])
    assert "cannot be compared" in next(p.message for p in load(cut).problems if p.kind == "base_time_lost")
    write_trace(tmp_path / "rank0.json", KERNELS)
    run = load(tmp_path)
    assert [capture.start_ns for capture in run.captures] == [BASE_NS + DAY_US * US] * 2
    assert problem_kinds(run) == {"truncated": 1, "base_time_lost": 1}


@pytest.mark.parametrize("first_events", [20, 10])
def test_a_second_trace_in_the_file_is_its_own_capture(tmp_path, first_events):
    first = trace_text(KERNELS[:20], rank=0)
    first = first if first_events == 20 else first[: first.index("u683810")]
    run = load(write(tmp_path / "a.json", first + trace_text(KERNELS[:30], rank=1)))
    assert [(c.summary.events, c.summary.partial) for c in run.captures] == [(first_events, True), (30, True)]
    assert (t.lane_labels(run), problem_kinds(run)["two_writers"]) == (["r0", "r1"], 1)


def test_a_short_trace_written_over_a_long_one(tmp_path):
    short, long = trace_text(KERNELS[:10]), trace_text(KERNELS[100:130])
    run = load(write(tmp_path / "a.json", short + long[len(short) :]))
    (capture,) = run.captures
    assert capture.summary.events == 10 + long[len(short) :].count('{\n   "ph"')
    assert capture.summary.partial and "two_writers" in problem_kinds(run)


def test_repairs_are_counted_and_are_no_loss(tmp_path, cli):
    text = trace_text([t.kernel(10, 20, "NAME", rate="RATE", note="NOTE"), t.kernel(30, 40, note="NOTE")])
    data = text.encode().replace(b"NAME", b'a "b" \x1b').replace(b'"RATE"', b"N/A").replace(b"NOTE", b"\xff")
    run = load(write(tmp_path / "a.json", data))
    assert read_events(run)["name"].to_list() == ['a "b" \ufffd', "gemm"]
    assert event_arguments(run.captures[0], 0) == {"rate": "N/A", "note": "\ufffd"}
    assert event_arguments(run.captures[0], 1) == {"note": "\ufffd"}
    assert problem_kinds(run) == {"repaired_event": 1}
    assert cli("summary", tmp_path, "--strict").status == 0


@pytest.mark.parametrize("with_profiler_span", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        *({"ts": ts} for ts in (0, -5, 1e30, 2**64, DAY_US * 2, None, "soon", "1" * 65, float("nan"), [1])),
        *({"dur": dur} for dur in (-1, 1e30, 2**32 - 1, DAY_US, None, float("inf"))),
    ],
    ids=str,
)
def test_an_absurd_time_is_left_out_and_counted(tmp_path, change, with_profiler_span):
    events = [*KERNELS[:10], KERNELS[3] | change] + [t.profiler(DAY_US, DAY_US + 94)] * with_profiler_span
    run = load(write_trace(tmp_path / "a.json", events))
    assert (totals_us(run, "captured", "compute"), problem_kinds(run)["bad_time"]) == ((94, 40), 1)


def test_begin_and_end_events_are_paired_or_counted(tmp_path):
    marks = [{"ph": ph, "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": ts} for ph, ts in
             (("E", 1), ("B", 10), ("E", 25), ("B", 90))]  # fmt: skip
    run = load(write_trace(tmp_path / "a.json", marks))
    assert (totals_us(run, "captured", "compute"), problem_kinds(run)) == ((15, 15), {"unmatched_event": 2})


def test_overlapping_kernels_make_no_false_gap(tmp_path):
    graph = [t.kernel(start, start + 10, correlation=1) for start in (60, 70, 80)]
    events = [t.profiler(10, 90), t.launch(10, 1), t.kernel(10, 50), t.kernel(20, 25), *graph]
    run = load(write_trace(tmp_path / "a.json", [*events, t.kernel(45, 60, device=1), t.kernel(85, 110)]))
    assert totals_us(run, "captured", "compute", "idle") == (100, 100, 0)
    assert problem_kinds(run) == {"several_devices": 1}
    assert {"device 0 stream 7", "device 1 stream 7"} < set(read_events(run)["track"])


def test_clutter_is_no_loss_and_is_named_unless_it_is_plainly_no_runs(tmp_path, cli):
    write_trace(tmp_path / "a.json", KERNELS[:2])
    write(tmp_path / "._a.json.gz.x", b"\0\5\x16\7")
    write(tmp_path / "config.json", '{"layers": 2}')
    write(tmp_path / "rollouts.jsonl", '{"text": "traceEvents"}\n' * 9000)
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(2**31)  # sparse
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "up").symlink_to(tmp_path)
    document = cli.json("info", tmp_path, "--strict")
    assert (len(document["captures"]), len(document["problems"])) == (1, 5)
    write(tmp_path / "b.json", "")
    assert cli("info", tmp_path, "--strict").status == 3
    assert "b.json: the file is empty" in cli.err


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress])
def test_inflation_stops_at_its_limit(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(streams, "FREE_INFLATION_BYTES", 600_000)
    head = trace_text(KERNELS[:5]).encode()[:-4]
    run = load(write(tmp_path / "a.json", pack(head + b" " * 9_000_000 + b"]}")))
    assert (run.captures[0].summary.events, problem_kinds(run)) == (5, {"over_limit": 1})


@pytest.fixture
def database(tmp_path):
    simulate(Scenario(ranks=1, steps=1, platform="ascend", engine="worker"), tmp_path / "run")
    return next((tmp_path / "run").rglob("*.db"))


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_locked_database_gives_what_was_committed(database, mode):
    events = load(database).captures[0].summary.events
    with closing(sqlite3.connect(database, isolation_level=None)) as writer:
        writer.executescript(f"PRAGMA journal_mode = {mode}; PRAGMA cache_size = 1")
        load(database)
        added = writer.execute("INSERT INTO TASK SELECT * FROM TASK LIMIT 5").rowcount
        writer.executescript("BEGIN EXCLUSIVE; DELETE FROM TASK; DELETE FROM PYTORCH_API")
        before = {path: path.stat().st_mtime_ns for path in database.parent.iterdir()}
        run = load(database)
        assert run.captures[0].summary.events == events + added
        assert "live_database" in problem_kinds(run)
        assert before == {path: path.stat().st_mtime_ns for path in database.parent.iterdir()}


def test_a_damaged_database_never_fails_silently(database, tmp_path):
    data = database.read_bytes()
    for number, size in enumerate(range(100, len(data), len(data) // 12)):
        run = load(write(tmp_path / f"{number}.db", data[:size]))
        assert problem_kinds(run).keys() & {"corrupt_database", "corrupt_table"}, size
        assert all(capture.summary.partial for capture in run.captures)


def test_a_text_export_beside_its_database_counts_once(database, tmp_path):
    scenario = Scenario(ranks=1, steps=1, platform="ascend", ascend_export="text", engine="worker")
    simulate(scenario, tmp_path / "text")
    text = shutil.copy(next((tmp_path / "text").rglob("trace_view.json")), database.parent)
    expected = load(database).spans
    for paths in ([database.parent], [text, database]):
        run = load(*map(type(database), paths))
        assert len(run.captures) == 1 and run.spans.equals(expected)
