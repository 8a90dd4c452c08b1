"""Simulated inputs that are unusual, but valid for their producers."""

import gzip
import json
import os
import random
import sqlite3
import threading

import pytest
import zstandard

from rl_insight_tui.formats.model import Kind
from sample_traces.make_format_samples import NsightExport
from tests.formats.nsight.exports import phases, worker
from tests.formats.reading import read
from tests.traces import (
    SAMPLES,
    annotation,
    kernel,
    load,
    problem_kinds,
    span,
    trace_text,
    write,
    write_trace,
)


@pytest.mark.parametrize("count", [1, 9000])
@pytest.mark.parametrize(
    ("ending", "problems"), [("", []), (",\n", []), (',\n{"ph": "X", "na', ["truncated"])]
)
def test_a_bare_array_needs_no_closing_bracket(tmp_path, count, ending, problems):
    events = (json.dumps(span("app", "work", 10 * n, 10 * n + 5)) for n in range(count))
    found = read(write(tmp_path / "a.json", "[\n" + ",\n".join(events) + ending))
    assert (len(found.events), list(found.problems)) == (count, problems)


@pytest.mark.parametrize(
    "identify",
    [
        lambda n, ph: {"id": n},
        lambda n, ph: {"id2": {"local": hex(n)}},
        lambda n, ph: {"id2": {"global": hex(n)}, "pid": ord(ph)},
        lambda n, ph: {"id": 1, "scope": f"s{n}"},
    ],
)
def test_async_halves_pair_by_id_and_time_in_any_order(tmp_path, identify):
    events = [
        {"ph": ph, "cat": "rl", "name": "request", "pid": 1, "ts": at + 10 * n} | identify(n, ph)
        for n in range(7)
        for ph, at in (("b", 0), ("e", 100), ("b", 100), ("e", 200))  # each id is used again at once
    ]
    random.Random(0).shuffle(events)
    found = read(write(tmp_path / "a.json", json.dumps({"traceEvents": events})))
    assert ([duration_ns for *_, duration_ns in found.events], found.problems) == ([100_000] * 14, {})


def test_a_long_trace_may_start_at_zero(tmp_path):
    events = [span("app", "update_actor", n * 10**9, n * 10**9 + 5) for n in range(12)]
    run = load(write(tmp_path / "rank0.json", json.dumps({"traceEvents": events})))
    assert (run.spans["phase"].drop_nulls().len(), run.problems) == (12, ())


def test_memory_records_written_as_spans(cli, tmp_path):
    record = {"Total Allocated": 4096, "Bytes": 4096, "Device Id": 0, "Device Type": 1, "Addr": 8}
    events = [annotation("update_actor", 0, 50), span("cpu_instant_event", "[memory]", 10, 50, **record)]
    path = write_trace(tmp_path / "a.json", [*events, kernel(20, 30)])
    assert "4.00 KiB" in cli("memory", path).out


@pytest.mark.parametrize(("domain", "is_phase"), [("GIL Trace", False), ("cuSPARSE", False), ("agile", True)])
def test_ranges_that_nsight_adds_are_no_phases(tmp_path, domain, is_phase):
    export = NsightExport()
    thread = export.pid << 24
    export.add("NVTX_EVENTS", start=0, end=None, eventType=75, domainId=3, text=domain, globalTid=thread)
    export.add("NVTX_EVENTS", start=1, end=9, eventType=59, domainId=3, text="Holding", globalTid=thread)
    export.add(
        "NVTX_EVENTS", start=5, end=None, eventType=65, domainId=0, text="imported mark", globalTid=thread
    )
    export.add("NVTX_EVENTS", start=20, end=30, eventType=59, domainId=0, text="forward", globalTid=thread)
    kinds = {label.name: label.kind for label, *_ in read(export.write(tmp_path / "a.sqlite")).events}
    assert (kinds["Holding"] is Kind.ANNOTATION, kinds["imported mark"]) == (is_phase, Kind.INSTANT)


@pytest.mark.parametrize("keeps_the_old", [False, True])
def test_a_tables_later_version_is_read_once(tmp_path, keeps_the_old):
    expected = read(path := worker().write(tmp_path / "a.sqlite")).events
    db = sqlite3.connect(path)
    db.execute("CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL_V3 AS SELECT * FROM CUPTI_ACTIVITY_KIND_KERNEL")
    db.execute("SELECT 1" if keeps_the_old else "DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL")
    db.close()
    assert read(path).events == expected


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress])
def test_databases_and_parquet_may_be_compressed(cli, tmp_path, pack):
    plain = worker().write(tmp_path / "a.sqlite")
    assert cli("export", plain, "--output", tmp_path / "b.parquet").status == 0
    for path in (plain, tmp_path / "b.parquet"):
        assert phases(load(write(tmp_path / "packed", pack(path.read_bytes())))) == phases(load(plain))


def test_zstd_with_a_long_window(tmp_path):
    settings = zstandard.ZstdCompressionParameters(window_log=28, hash_log=10, chain_log=10)
    packer = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    packed = packer.compress(trace_text([kernel(1, 2)]).encode()) + packer.flush()
    assert zstandard.get_frame_parameters(packed).window_size == 2**28
    found = read(write(tmp_path / "a.zst", packed))
    assert (len(found.events), found.problems) == (1, {})


def test_a_pipe_that_the_user_names_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    table = SAMPLES / "phase_table/phases.csv"
    threading.Thread(target=pipe.write_bytes, args=[table.read_bytes()], daemon=True).start()
    assert load(pipe).spans.equals(load(table).spans)


def test_a_pipe_that_nobody_writes_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("rl_insight_tui.loader.discovery.pipes._WRITER_WAIT_MS", 1)
    os.mkfifo(pipe := tmp_path / "pipe")
    assert problem_kinds(load(pipe)) == {"empty_file": 1}
