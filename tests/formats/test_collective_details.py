"""Peers, sizes and transit times, as each producer records them."""

import json

import pytest

from tests.formats.reading import read
from tests.traces import kernel, operator, span, write_trace


@pytest.mark.parametrize(("op", "key"), [("send", "Dst Rank"), ("recv", "Src Rank")])
def test_nccl_names_the_peer_and_the_buffers(tmp_path, op, key):
    args = {"Collective name": op, key: 5, "dtype": "BFloat16", "In msg nelems": 8, "Out msg nelems": 32}
    path = write_trace(tmp_path / "a.json", [kernel(1, 2, "ncclDevKernel_SendRecv", **args)])
    (found,) = read(path).collectives
    assert (found.direction, found.peer, found.dtype) == (op, 5, "bfloat16")
    assert (found.in_bytes, found.out_bytes) == (16, 64)


def test_gloo_takes_the_peer_from_the_call_around_it(tmp_path):
    shapes = {"Input Dims": [[3, 5]], "Input type": ["long int"]}
    events = [
        operator(10, 20, "c10d::send", **{"Concrete Inputs": ["", "", "3", "0"]}),
        span("user_annotation", "gloo:send", 15, 90, **shapes),
        span("user_annotation", "gloo:send", 100, 110),  # its call was not recorded
    ]
    found = read(write_trace(tmp_path / "a.json", events)).collectives
    assert [(each.direction, each.peer, each.in_bytes) for each in found] == [
        ("send", 3, 120),
        ("send", None, None),
    ]


def test_a_real_pipeline_stage_talks_to_its_neighbours(corpus):
    path = next((corpus / "captured/pairs/pipeline/faulty").rglob("*step2_rank1*"))
    ends = [(each.direction, each.peer) for each in read(path).collectives if each.direction]
    assert sorted(ends) == sorted([("send", 0), ("send", 2), ("recv", 0), ("recv", 2)] * 12)


def test_ascends_transit_times_are_the_vendors(corpus):
    output = "msinsight-level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"
    first = read(corpus / "public/ascend-db" / output / "ascend_pytorch_profiler_0.db").collectives[0]
    assert (first.transit_ns, first.in_bytes) == (228_565, 4 * 4_097_000)
    folder = corpus / "public/ascend-text" / output
    (step,) = json.loads((folder / "communication.json").read_text()).values()
    stated = [each["Communication Time Info"] for key, each in step["collective"].items() if "hcom" in key]
    assert [each.transit_ns for each in read(folder / "trace_view.json").collectives] == [
        round(times["Transit Time(ms)"] * 1e6) for times in stated
    ]
