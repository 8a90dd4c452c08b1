"""Helper processes change how fast one large file is read, and nothing else."""

import gzip
import json

import pytest

from rl_insight_tui.formats.io import read_ahead
from rl_insight_tui.loader.workers import helpers as processes
from rl_insight_tui.loader.workers.backend import helpers_for
from rl_insight_tui.loader.workers.indexing import write_shard
from tests import traces as t


def torch_text(count=2500):
    events = []
    for n in range(count):
        pad = {"stack": "x" * 1500}
        events += [t.operator(10 * n, 10 * n + 5, f"op {n // 7}", **pad), t.launch(10 * n + 1, n)]
        events.append(t.nccl(10 * n + 3, 10 * n + 9, correlation=n, **{"Group size": 2 + n % 3}))
    events.insert(3000, {"ph": "B", "name": "open", "pid": 7, "tid": 7, "ts": 5})
    events.insert(5000, {"ph": "E", "pid": 7, "tid": 7, "ts": 900})
    events.insert(4000, {"ph": "M", "name": "thread_name", "pid": 7, "tid": 7, "args": {"name": "main"}})
    return t.trace_text(events).encode()


def ascend_text():
    times = (f"{1_790_000_000_000_000 + 9 * n}.125" for n in range(2500))
    args = {"Task Type": "AI_CORE", "note": "x" * 1500}
    names = (f"hcom_allReduce__123_{n}_1" if n == 1200 else f"MatMul {n // 99}" for n in range(2500))
    events = [
        {"name": name, "ph": "X", "pid": 1, "tid": 2, "ts": ts, "dur": 5.5, "args": args}
        for name, ts in zip(names, times, strict=True)
    ]
    return json.dumps(events).encode()


FORMS = {
    "one line": lambda: torch_text().replace(b"\n", b""),
    "damaged": lambda: torch_text().replace(b'"op 200"', b'"op "200"'),
    "cut gzip": lambda: gzip.compress(torch_text(), 1)[:-9000],
    "two writers": lambda: torch_text(2000) * 2,
    "ascend": ascend_text,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_shard_is_the_same_with_helpers(tmp_path, monkeypatch, form):
    """Byte for byte, since an evicted shard is made again without them."""
    monkeypatch.setattr(processes, "ALONE_PIECES", 0)
    used, batch = [], read_ahead.ReadAhead.batch
    monkeypatch.setattr(read_ahead.ReadAhead, "batch", lambda *args: used.append(1) or batch(*args))
    path = t.write(tmp_path / "trace_view.json", FORMS[form]())
    for helpers in (0, 2):
        write_shard("trace", [path], tmp_path / f"{helpers}.shard", lambda: None, helpers)
    assert (tmp_path / "2.shard").read_bytes() == (tmp_path / "0.shard").read_bytes()
    assert len(used) > 5


def test_a_helper_that_dies_leaves_its_runs_to_the_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "ALONE_PIECES", 0)
    monkeypatch.setattr(processes, "_START", "import os; os.write(1, (900).to_bytes(8) + b'half an answer')")
    path = t.write(tmp_path / "trace.json", torch_text())
    for helpers in (0, 1):
        write_shard("trace", [path], tmp_path / f"{helpers}.shard", lambda: None, helpers)
    assert (tmp_path / "1.shard").read_bytes() == (tmp_path / "0.shard").read_bytes()


@pytest.mark.parametrize(
    ("size_mb", "total_mb", "cores", "expected"),
    [
        (500, 500, 2, 1),
        (500, 500, 16, 8),
        (500, 2000, 16, 3),
        (500, 8000, 16, 0),
        (1, 1, 16, 0),
        (500, 500, 1, 0),
    ],
)
def test_only_a_file_that_would_outlast_the_others_gets_helpers(size_mb, total_mb, cores, expected):
    assert helpers_for(size_mb * 10**6, total_mb * 10**6, cores, lambda: True) == expected
