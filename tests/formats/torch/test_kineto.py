import json

import polars as pl
import pytest

from rl_insight_tui.analysis.summary import by_lane
from rl_insight_tui.store.collectives import read_collectives
from rl_insight_tui.store.events import event_arguments, read_events
from rl_insight_tui.store.schema import EVENTS
from tests import traces as t
from tests.traces import BASE_NS, US, load, write, write_trace


def totals_us(path, *names):
    row = by_lane(load(path)).row(0, named=True)
    return tuple(row[f"{name}_ns"] / US for name in names)


def test_states_are_unions_in_order_of_priority(tmp_path):
    events = [
        *(t.profiler(100, 300), t.kernel(110, 130), t.kernel(120, 150, stream=8)),
        *(t.nccl(140, 180), t.memcpy(170, 200), t.operator(100, 290)),
        t.span("gpu_user_annotation", "forward", 110, 250, 0),
        t.span("cuda_sync", "Stream Sync", 200, 260, 0),
        {"ph": "i", "name": "Record Window End", "pid": "", "tid": "", "ts": 9000},
    ]
    path = write_trace(tmp_path / "a.json", events)
    names = ("captured", "compute", "comm", "copy", "idle", "overlap", "work_span")
    assert totals_us(path, *names) == (200, 40, 30, 20, 110, 10, 90)


def test_a_capture_without_device_events_is_host_only(tmp_path):
    events = [t.operator(10, 30), t.operator(15, 20), t.annotation("gloo:barrier", 25, 60, tid=9)]
    path = write_trace(tmp_path / "a.json", [*events, t.annotation("nccl:all_reduce", 60, 70)])
    assert totals_us(path, "compute", "comm", "idle") == (20, 30, 10)
    assert load(path).lanes[0].host_only


@pytest.mark.parametrize(
    ("name", "is_comm"),
    [
        ("ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*)", True),
        ("ncclDevKernel_SendRecv", True),
        ("mscclKernel_Sum_half", True),
        ("void deep_ep::internode::dispatch<false, 8>(int4*)", True),
        ("void vllm::cross_device_reduce_1stage<bf16, 2>()", True),
        ("void at::native::reduce_kernel<512, 1>()", False),
        ("moe_dispatch_kernel", False),
    ],
)
def test_communication_kernels(tmp_path, name, is_comm):
    path = write_trace(tmp_path / "a.json", [t.kernel(10, 20, name)])
    assert totals_us(path, "comm", "compute") == ((10, 0) if is_comm else (0, 10))


@pytest.mark.parametrize(
    ("before", "ts", "after", "expected_ns"),
    [
        ("", "1683564901548727", "", 1683564901548727000),
        ("", "1712195495505583.001", "", 1712195495505583001),
        ("", '"1712195495505583.5"', "", 1712195495505583500),
        (f'"baseTimeNanoseconds": {BASE_NS},', "7315781652074.647", "", BASE_NS + 7315781652074647),
        ("", "7315781652074.649", f',"baseTimeNanoseconds": {BASE_NS}', BASE_NS + 7315781652074649),
    ],
)
def test_every_generation_of_time_is_exact(tmp_path, before, ts, after, expected_ns):
    event = f'{{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":{ts},"dur":1.987}}'
    run = load(write(tmp_path / "a.json", f'{{{before}"traceEvents":[{event}]{after}}}'))
    assert (run.origin_ns, run.end_ns) == (expected_ns, 1987)


def test_the_spelling_of_2021_and_a_trailing_rank(tmp_path):
    events = [
        t.span("Operator", "ProfilerStep#5", 10, 100),
        t.span("Kernel", "k", 20, 30, 0, "stream 7"),
        t.span("Memset", "Memset (Device)", 30, 35, 0, "stream 7"),
    ]
    run = load(write(tmp_path / "a", json.dumps({"traceEvents": events, "distributedInfo": {"rank": 3}})))
    row = run.spans.select("lane", "step", "compute_ns", "copy_ns").row(0)
    assert row == ("r3", 5, 10 * US, 5 * US)


def test_the_profiler_before_kineto(tmp_path):
    events = [{"name": "mul", "ph": "X", "ts": 0, "dur": 4.5, "tid": 1, "pid": "CPU functions", "args": {}}]
    assert totals_us(write(tmp_path / "a.json", json.dumps(events)), "compute") == (4.5,)


def test_events_and_their_arguments_stay_reachable(tmp_path):
    flows = [
        {"ph": "f", "id": n, "pid": 0, "tid": 7, "ts": 10, "cat": "ac2g", "name": "ac2g"} for n in range(9)
    ]
    operators = [t.operator(10 + n, 11 + n, f"op{n}", **{"Input Dims": [[n, 2]]}) for n in range(9000)]
    events = [
        *flows,
        *operators,
        t.launch(20, 5),
        t.nccl(30, 40, correlation=5, **{"Process Group Name": "3"}),
    ]
    run = load(write_trace(tmp_path / "a.json.gz", events))
    frame = read_events(run)
    assert frame.schema == EVENTS
    assert frame["name"].to_list() == [event["name"] for event in events[9:]]
    assert frame.filter(pl.col("link") == 5)["kind"].to_list() == ["launch", "comm"]
    late = read_events(run, window_ns=(8500 * US + 1, 8500 * US + 2)).row(0, named=True)
    assert late["name"] == "op8500"
    assert event_arguments(run.captures[late["capture"]], late["event"]) == {"Input Dims": [[8500, 2]]}
    collectives = read_collectives(run)
    assert collectives.select("group", "launch_ns", "start_ns").rows() == [("3", 10 * US, 20 * US)]
