"""Simulated Ascend databases at other levels, from other frameworks, and with torch_npu's own ranges."""

import gzip
import json
import os

import pytest

from rl_insight_tui.formats.model import Kind
from tests.formats.ascend.captures import MS, capture
from tests.formats.reading import read
from tests.traces import BASE_NS, load, problem_kinds, write


def test_level_none_has_phases_and_no_idle_time(cli, tmp_path):
    for rank in range(3):
        capture(tmp_path, rank, with_kernels=False)
    (row,) = cli.rows("summary", tmp_path)
    assert (row["phase"], row["median_ns"], row["idle_ns"] or 0) == ("actor_update", 100 * MS, 0)
    assert "level_none" in cli.err
    assert cli.json("triage", tmp_path)["findings"] == []


def test_a_send_has_its_peer_and_its_range_is_no_phase(tmp_path):
    found = read(capture(tmp_path, rank=3))
    assert [(each.direction, each.peer) for each in found.collectives] == [("send", 8)]
    assert [label.name for label, *_ in found.events if label.kind is Kind.ANNOTATION] == ["update_actor"]


@pytest.mark.parametrize(
    ("name", "domain"), [('{"opName": "HcclSend"}', "communication"), ("comm:HcclSend,pp,fp32,4", None)]
)
def test_nor_is_it_in_the_text_export(tmp_path, name, domain):
    args = {"event_type": "start/end", "domain": domain}
    event = {
        "name": name,
        "pid": 1,
        "tid": 1,
        "ts": f"{BASE_NS // 1000}.000",
        "dur": 5,
        "ph": "X",
        "args": args,
    }
    ((label, *_),) = read(write(tmp_path / "trace_view.json", json.dumps([event]))).events
    assert (label.name, label.kind) == ("HcclSend", Kind.COMM_ANNOTATION)


def test_mindspore_and_compressed_databases_are_found(tmp_path):
    capture(tmp_path, 0, framework="mindspore")
    plain = capture(tmp_path, 1)
    plain.with_suffix(".db.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    run = load(tmp_path)
    assert [(lane.rank, lane.timeline.compute.total_ns) for lane in run.lanes] == [(0, 80 * MS), (1, 80 * MS)]


def test_a_pipe_in_the_folder_is_named(tmp_path):
    capture(tmp_path, 0)
    (pipe := capture(tmp_path, 1)).unlink()
    os.mkfifo(pipe)
    run = load(tmp_path)
    assert (len(run.lanes), problem_kinds(run)["unreadable_file"]) == (1, 1)
