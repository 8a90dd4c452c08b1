"""Seeded property tests of the parsers that are our own. Odd input gives events or a named problem.

RL_INSIGHT_TUI_FUZZ_ROUNDS asks for a longer run.
"""

import gzip
import io
import json
import os
import random
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import pytest
import zstandard
from hypothesis import given, strategies as st

from rl_insight_tui.formats.event_names import is_comm_kernel
from rl_insight_tui.formats.io.streams import DamagedStream, read_pieces
from rl_insight_tui.formats.io.text import lines
from rl_insight_tui.formats.times import text_to_ns, texts_to_ns
from rl_insight_tui.loader.cache.shard import ShardReader, open_shard
from rl_insight_tui.loader.discovery.unpack import Unpacker
from rl_insight_tui.loader.workers.indexing import write_shard
from tests.formats.ascend.captures import capture
from tests.formats.nsight.exports import worker
from tests.ray_timelines import ppo
from tests.traces import BASE_NS, SAMPLES, kernel, launch, nccl, operator, span, trace_text, write

ROUNDS = int(os.environ.get("RL_INSIGHT_TUI_FUZZ_ROUNDS", "40"))
SCALARS = [None, "", "x", "\x1b[2J", "[TP01] 4", "9" * 30, -1, 0, 1.5, 2**63 - 1, -(2**63), 1e300]
VALUES = [*SCALARS, True, 2**70, [], {}, [[]], [None], [[2**62, 2**62]], {"global": []}]
OUTPUT = "a_ascend_pt/ASCEND_PROFILER_OUTPUT"
SHAPES = {"Input Dims": [[4]], "Input type": ["float"], "Concrete Inputs": ["", "", "1"]}
TORCH = [
    launch(1, 1),
    kernel(2, 3, correlation=1),
    nccl(3, 4, **{"Collective name": "send", "Dst Rank": 1, "dtype": "Half", "In msg nelems": 4}),
    operator(5, 7, "c10d::send", **SHAPES),
    span("user_annotation", "gloo:send", 6, 8, **SHAPES),
    span("cpu_instant_event", "[memory]", 6, 6, Bytes=4, Addr=8, **{"Device Type": 1, "Device Id": 0}),
]
ASCEND = [
    {"name": name, "pid": 1, "tid": 1, "ts": f"{BASE_NS // 1000}.25", "dur": 1.5, "ph": "X"} | rest
    for name, rest in (
        ("hcom_send__1_0_1", {"args": {"count": 4, "data_type": "FP16"}}),
        ("MatMul", {"args": {"Task Type": "AI_CORE"}}),
        ("update_actor", {"args": {"event_type": "start/end", "domain": "default"}}),
        ("torch_to_npu", {"ph": "s", "cat": "async_npu", "id": BASE_NS}),
        ("process_name", {"ph": "M", "args": {"name": "HCCL"}}),
    )
]
TIMES = {"Communication Time Info": {"Transit Time(ms)": 0.5}}
DOCUMENTS = {
    "torch.json": json.loads(trace_text(TORCH)),
    "merged.json": json.loads(trace_text([e | {"pid": f"[TP0{n}] 7"} for n in range(2) for e in TORCH])),
    "async.json": [{"ph": ph, "name": "a", "pid": 1, "ts": 1, "id2": {"local": 1}} for ph in "bBEeX"],
    "timeline.json": ppo([[10, 20]]).events,
    "table.json": [{"name": "a", "rank_id": 0, "start_time_ms": 1, "end_time_ms": 2, "step": 1}] * 2,
    f"{OUTPUT}/trace_view.json": ASCEND,
    f"{OUTPUT}/communication.json": {"step1": {"p2p": {"hcom_send__1_0_1@1": TIMES}}},
    "a_ascend_pt/profiler_info.json": {"rank_id": 0, "parallel_group_info": {"g": {"global_ranks": [0]}}},
}
MEMORY = {
    "memory_record.csv": b"Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB)\nPTA,12.5,1,2\n",
    "operator_memory.csv": b"Name,Size(KB),Allocation Time(us),Release Time(us)\naten::mm,1.5,12.5,14\n",
}


def check(path, folder):
    write_shard(path.name, [path], folder / "shard", lambda: None)
    with open_shard(folder / "shard") as file:
        header = ShardReader(file).header()
    assert header.summaries or header.problems or header.attachments
    assert all(problem.message.isprintable() for problem in header.problems)


def with_odd_values(value, chance):
    if chance.random() < 0.04:
        return chance.choice(VALUES)
    if isinstance(value, dict):
        return {key: with_odd_values(item, chance) for key, item in value.items() if chance.random() > 0.02}
    return [with_odd_values(item, chance) for item in value] if isinstance(value, list) else value


def with_odd_bytes(whole, chance):
    data = bytearray(whole)
    for _ in range(chance.randint(1, 4)):
        data[chance.randrange(len(data))] = chance.choice([*b'",-9e.\n\0', chance.randrange(256)])
    return bytes(data[: chance.randrange(1, len(data))] if chance.random() < 0.3 else data)


@pytest.mark.parametrize("name", DOCUMENTS)
def test_json_with_values_of_any_type(tmp_path, name):
    chance, trace = random.Random(name), write(tmp_path / OUTPUT / "trace_view.json", json.dumps(ASCEND))
    for _ in range(ROUNDS):
        path = write(tmp_path / name, json.dumps(with_odd_values(DOCUMENTS[name], chance)))
        check(trace if "ascend" in name else path, tmp_path)


@pytest.mark.parametrize("make", [capture, lambda folder: worker().write(folder / "a.sqlite")])
def test_databases_with_values_of_any_type(tmp_path, make):
    chance, whole = random.Random(1), (path := make(tmp_path)).read_bytes()
    for _ in range(ROUNDS):
        path.write_bytes(whole)
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            query = "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c"
            for table, column in chance.sample(db.execute(query).fetchall(), 3):
                value = chance.choice([*SCALARS, b"\xff"])
                db.execute(f'UPDATE {table} SET "{column}" = ? WHERE rowid = 1', [value])
        check(path, tmp_path)


@pytest.mark.parametrize("name", MEMORY)
def test_ascends_memory_tables(tmp_path, name):
    chance, trace = random.Random(name), write(tmp_path / OUTPUT / "trace_view.json", json.dumps(ASCEND))
    for _ in range(ROUNDS):
        write(trace.with_name(name), with_odd_bytes(MEMORY[name], chance))
        check(trace, tmp_path)


def test_expert_dumps(tmp_path):
    chance, source = random.Random(1), min((SAMPLES / "moe_experts").rglob("*.pt"))
    for _ in range(ROUNDS):
        check(write(tmp_path / source.name, with_odd_bytes(source.read_bytes(), chance)), tmp_path)


@pytest.mark.parametrize("name", ["a.tar", "a.tgz", "a.zip"])
def test_archives(tmp_path, name):
    chance, packed, member = random.Random(name), io.BytesIO(), write(tmp_path / "a.json", trace_text(TORCH))
    if name == "a.zip":
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(zipfile.ZipInfo("run/a.json"), member.read_bytes(), zipfile.ZIP_DEFLATED)
    else:
        with tarfile.open(fileobj=packed, mode="w") as archive, member.open("rb") as content:
            info = tarfile.TarInfo("run/a.json")
            info.size = member.stat().st_size
            archive.addfile(info, content)
    whole = gzip.compress(packed.getvalue(), mtime=0) if name == "a.tgz" else packed.getvalue()[:2560]
    for number in range(ROUNDS):
        path = write(tmp_path / f"{number}{name}", with_odd_bytes(whole, chance))
        folder, problems = Unpacker(tmp_path, lambda: None)(path, True)
        assert problems or any(folder.rglob("*"))


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress])
def test_a_cut_stream_gives_a_prefix_and_says_so(tmp_path, pack):
    chance = random.Random(1)
    parts = [bytes(chance.choices(b"abc\n", k=3000)) for _ in range(2)]
    first, second = map(pack, parts)
    for cut in chance.sample(range(1, len(second)), min(ROUNDS, 500)):
        found = []
        with pytest.raises(DamagedStream):
            found.extend(read_pieces(write(tmp_path / "a", first + second[:cut]), 512))
        assert b"".join(parts).startswith(b"".join(found))
        assert b"".join(found).startswith(parts[0])


def test_lines_lose_only_those_over_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("rl_insight_tui.formats.io.text.MAX_LINE_CHARACTERS", 10)
    chance, lost = random.Random(1), []
    written = ["é" * chance.choice([0, 3, 8, 10, 45]) + "\n" for _ in range(5 * ROUNDS)]
    found = list(lines(write(tmp_path / "a", "".join(written)), lambda kind, _: lost.append(kind)))
    assert found == [line for line in written if len(line) < 10]
    assert len(lost) == len(written) - len(found)


@given(st.lists(st.from_regex(r"\A[0-9]{15,17}[.e\0 ]?[0-9é]{0,5}\Z") | st.text(max_size=22), max_size=5))
def test_times_by_the_column_equal_exact_decimals(texts):
    assert texts_to_ns(texts).tolist() == [text_to_ns(text) for text in texts]


@given(st.lists(st.from_regex(r"\A[0-4][0-9]{14}[0-9,][.,/][0-9]{2}[0-9,:]\Z"), max_size=3))
def test_so_do_times_of_one_length(texts):
    assert texts_to_ns(texts).tolist() == [text_to_ns(text) for text in texts]


@given(st.text("<>()_ZNL0123456789:a", max_size=30))
def test_what_follows_a_kernels_name_never_makes_it_communicate(rest):
    assert not is_comm_kernel(rest)
    assert not is_comm_kernel(f"triton_{rest}_all_reduce")
