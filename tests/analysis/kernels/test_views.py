"""GEMM rates, collectives, host synchronisation and the rollout engine, on planted and real traces."""

import gzip
import json
import re
from collections import Counter
from decimal import Decimal

import pytest

import rl_insight_tui
from rl_insight_tui.analysis.kernels.gemms import product_of
from rl_insight_tui.analysis.kernels.iterations import running_requests
from rl_insight_tui.formats.device_peaks import peak_tflops
from rl_insight_tui.formats.tensors import input_shapes, input_types
from rl_insight_tui.frameworks.iterations import iteration_of
from rl_insight_tui.report.views import VIEW_TABLES
from tests import traces as t
from tests.analysis.kernels.calls import all_reduce, call
from tests.traces import US


def rows(cli, by, *args):
    return cli.rows("summary", "--by", by, *args)


def picked(row, *keys):
    return tuple(row[key] / US if key.endswith("_ns") and row[key] else row[key] for key in keys)


def plain_events(folder):
    text = gzip.decompress(next(folder.glob("*.gz")).read_bytes())
    return json.loads(text, parse_float=Decimal)["traceEvents"]


@pytest.mark.parametrize(
    ("name", "shapes", "expected"),
    [
        ("aten::mm", ((2, 3), (3, 5)), (2, 5, 3, 1)),
        ("aten::_scaled_mm", ((2, 3), (3, 5), (), ()), (2, 5, 3, 1)),
        ("aten::addmm", ((5,), (2, 3), (3, 5)), (2, 5, 3, 1)),
        ("aten::bmm", ((7, 2, 3), (7, 3, 5)), (2, 5, 3, 7)),
        ("aten::baddbmm", ((7, 2, 5), (7, 2, 3), (7, 3, 5)), (2, 5, 3, 7)),
        ("aten::linear", ((4, 2, 3), (5, 3), (5,)), (8, 5, 3, 1)),
        ("aten::matmul", ((4, 1, 2, 3), (6, 3, 5)), (2, 5, 3, 24)),
        ("aclnnMm_MatMulCommon_MatMulV2", ((2, 3), (5, 3)), (2, 5, 3, 1)),
        ("aclnnMm_MatMulCommon_MatMulV2", ((2, 3), (2, 3)), None),  # either may be the transposed one
        ("aten::mm", ((2, 3), (4, 5)), None),
        ("aten::addmm", ((5,),), None),
    ],
)
def test_the_sizes_of_a_product(name, shapes, expected):
    assert product_of(name, shapes) == expected


def test_every_spelling_of_shapes():
    dims, types = "4;\r\n2,3;\r\n", "float;\r\nc10::BFloat16;\r\nScalar"
    for args in (
        {"Input Dims": [[4], [2, 3], []], "Input type": ["float", "c10::BFloat16", "Scalar"]},
        {"Input Dims": dims, "Input type": types},
        {"Input Dims": types, "Input type": dims},
    ):
        assert input_shapes(args) == ((4,), (2, 3), ()) and input_types(args)[:2] == ["float32", "bfloat16"]
    assert input_shapes({"Input Dims": "[[4], [2, 3]]"}) == ((4,), (2, 3))
    for bad in (None, 3, "N/A", [[-1]], [[10**30]], [["x"]], {"a": 1}, "[" * 5000, "9" * 9000):
        assert input_shapes({"Input Dims": bad}) == ()


def test_a_peak_is_given_only_where_it_is_known():
    assert peak_tflops("NVIDIA H100 80GB HBM3", "float8_e4m3fn") == 1978
    assert peak_tflops("NVIDIA H100 PCIe", "float16") == 756
    for device, dtype in (
        ("NVIDIA H100 80GB HBM3", "float32"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "float16"),
        ("NVIDIA GB200", "bfloat16"),
        ("NVIDIA H20", "bfloat16"),
    ):
        assert peak_tflops(device, dtype) is None


def test_gemm_rates(cli, tmp_path):
    shaped = {"Input Dims": [[1000, 2000], [2000, 500]], "Input type": ["c10::BFloat16"] * 2}
    events = [
        *(
            t.operator(0, 30, "aten::matmul", **shaped),
            t.launch(2, 9),
            t.kernel(90, 95, "copy", correlation=9),
        ),
        *(t.operator(10, 20, **shaped), t.launch(12, 1), t.launch(15, 2)),
        *(t.kernel(100, 108, correlation=1), t.kernel(108, 110, "splitKreduce", correlation=2)),
        *(t.operator(40, 50, **shaped), t.launch(42, 3), t.kernel(110, 140, correlation=3)),
        *(t.operator(60, 70), t.launch(62, 4), t.kernel(140, 147, correlation=4)),
    ]
    found = cli.json("summary", t.write_trace(tmp_path / "a.json", events), "--by", "gemm")
    [row] = found["rows"]
    keys = ("name", "m", "n", "k", "batch", "dtype", "count", "total_ns", "tflops", "peak_share")
    assert picked(row, *keys) == ("aten::mm", 1000, 500, 2000, 1, "bfloat16", 2, 40, 100, None)
    assert "7.00 µs" in found["notes"][0] and "record_shapes=True" in found["notes"][0]


def test_the_rate_that_tracelens_reports(cli, corpus):
    row = rows(cli, "gemm", corpus / "public/kineto/tracelens-h100")[0]
    assert picked(row, "name", "m", "n", "k", "count") == ("aten::mm", 8944, 2816, 1024, 48)
    assert (round(row["total_ns"] / 1e6, 2), round(row["tflops"]), row["peak_tflops"]) == (4.06, 611, 989)


@pytest.mark.parametrize("form", ["text", "db"])
def test_ascend_products_and_transit(cli, corpus, form):
    path = corpus / f"public/ascend-{form}/msinsight-level1"
    assert picked(rows(cli, "gemm", path)[0], "m", "n", "k", "dtype") == (32, 4096, 9216, "float32")
    if form == "db":
        row = rows(cli, "collective", path, "--ranks", "0")[0]
        assert (round(row["total_ns"] / 1e6, 1), round(row["transfer_ns"] / 1e6, 2)) == (88.8, 0.23)
        # Both ranks waited nearly all of that call, so neither was the last.
        assert rows(cli, "collective", path)[0]["last_lane"] is None


def test_transfer_against_waiting(cli, tmp_path):
    for rank, arrives in enumerate((100, 200, 700, 300)):
        calls = [all_reduce(at + arrives, at + 800, [0, 1, 2, 3]) for at in (0, 1000, 2000)]
        t.write_trace(tmp_path / f"rank{rank}.json", [t.kernel(0, 50), *calls], rank=rank, world=4)
    [row] = rows(cli, "collective", tmp_path)
    keys = ("name", "count", "bytes", "total_ns", "transfer_ns", "wait_ns", "last_lane", "last_share")
    assert picked(row, *keys) == ("allreduce", 12, 4_000_000, 5700, 1200, 4500, "r2", 1)
    assert (row["bytes_per_s"], row["bus_bytes_per_s"]) == pytest.approx((40e9, 60e9))
    [alone] = rows(cli, "collective", tmp_path / "rank0.json")
    assert picked(alone, "transfer_ns", "wait_ns", "bytes_per_s", "last_lane") == (None,) * 4
    sql = "SELECT DISTINCT bytes, \"group\" FROM events WHERE kind = 'comm'"
    assert cli.rows("query", sql, tmp_path) == [{"bytes": 4_000_000, "group": "[0, 1, 2, 3]"}]


def test_real_collectives_have_the_bytes_that_their_arguments_state(cli, corpus):
    folder, stated = corpus / "public/kineto/hta-nccl_parser_config", Counter()
    for args in (event["args"] for event in plain_events(folder) if event["name"].startswith("ncclKernel")):
        stated[args["Collective name"], args["In msg nelems"] * {"Float": 4, "Long": 8}[args["dtype"]]] += 1
    assert {(row["name"], row["bytes"]): row["count"] for row in rows(cli, "collective", folder)} == stated
    assert stated.total() == 21


def test_only_the_idle_time_after_a_sync_is_lost(cli, tmp_path):
    events = [
        t.span("python_function", "train.py(9): log_loss", 5, 110),
        t.span("python_function", "<built-in method item of Tensor object at 0x1>", 6, 109),
        *(t.launch(1, 1), t.kernel(10, 100, correlation=1)),
        *(t.operator(8, 105, "aten::item"), t.operator(9, 104, "aten::_local_scalar_dense")),
        *(call("cudaMemcpyAsync", 10, 12, correlation=2), call("cudaStreamSynchronize", 12, 103)),
        t.span("gpu_memcpy", "Memcpy DtoH (Device -> Pinned)", 100, 102, 0, 7, correlation=2),
        call("cudaEventSynchronize", 0, 101, tid=9),  # a watchdog
        t.kernel(133, 200),
        *(t.operator(195, 204, "aten::to"), call("cudaMemcpyAsync", 196, 203, correlation=3)),
        t.span("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 200, 202, 0, 7, correlation=3),
        t.kernel(303, 400),
        call("cudaDeviceSynchronize", 310, 401),  # nothing follows it
        t.profiler(0, 900),
    ]
    found = rows(cli, "sync", t.write_trace(tmp_path / "a.json", events))
    assert [picked(row, "name", "operator", "frame", "total_ns", "idle_ns", "lost_ns") for row in found] == [
        ("cudaStreamSynchronize", "aten::item", "train.py(9): log_loss", 91, 30, 30),
        ("cudaMemcpyAsync", "aten::to", None, 7, 100, 4),
        ("cudaEventSynchronize", None, None, 101, 0, 0),
        ("cudaDeviceSynchronize", None, None, 91, 0, 0),
    ]
    # 0-103, 196-203 and 310-401 of 900 ns: the watchdog's wait lies within the first.
    assert "for 22% of the captured time" in cli("summary", tmp_path / "a.json", "--by", "sync").out


def test_the_nsight_sample_waits_half_its_time_and_loses_little(cli, corpus):
    path = corpus / "public/nsys-sqlite/nsys-ai/mfu_2gpu_after.sqlite"
    [row], lanes = rows(cli, "sync", path), rows(cli, "lane", path)
    assert picked(row, "name", "operator", "count") == ("cudaStreamSynchronize", "aten::to", 30)
    assert row["total_ns"] > 0.45 * sum(lane["captured_ns"] for lane in lanes)
    assert 0 < row["lost_ns"] < 0.05 * row["total_ns"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("execute_context_2(6144)_generation_3(3)", (2, 3, 6144)),
        ("execute_9_context_1(sq7sk7sqsq49sqsk49)_generation_2(sq2sk9sqsq2sqsk9)", (1, 2, 7)),
        ("step[EXTEND bs=15 toks=15360]", (15, 0, 15360)),
        ("step[MIXED bs=5 c=2 g=3 c_sq=40 c_sk=80]", (2, 3, 40)),
        ("step[TARGET_VERIFY bs=8]", (0, 8, 0)),
        ("step[IDLE bs=1]", (0, 0, 0)),
        ("step[3]", None),
        ("execute_model", None),
    ],
)
def test_the_names_of_iterations(name, expected):
    assert iteration_of(name) == expected


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_rollout_with_a_tail(cli, tmp_path, engine):
    """The device runs each iteration after its range has closed, for 60 µs of every 100."""
    events, requests = [t.span("python_function", "engine.py(1): loop", 0, 700)], (40, 40, 20, 4, 3, 1)
    for number, count in enumerate(requests):
        at = 100 * number
        names = {
            "vllm": (
                "execute_context_40(900)_generation_0(0)",
                f"execute_context_0(0)_generation_{count}({count})",
            ),
            "sglang": ("step[EXTEND bs=40 toks=900]", f"step[DECODE bs={count}]"),
        }
        events += [
            t.annotation(names[engine][number > 0], at + 10, at + 20),
            call(
                "cudaGraphLaunch" if number else "cudaLaunchKernel", at + 12, at + 14, correlation=number + 1
            ),
            t.kernel(at + 25, at + 85, correlation=number + 1),
            t.span("python_function", "scheduler.py(7): schedule", at + 80, at + 109),
        ]
    path = t.write_trace(tmp_path / "a.json", [*events, t.kernel(86, 90, "sampler")])
    [row] = rows(cli, "rollout", path)
    assert picked(row, "prefill_ns", "decode_ns", "other_ns", "idle_ns", "tail_ns") == (60, 300, 4, 196, 200)
    assert picked(row, "iterations", "max_running", "prefill_tokens", "graph_iterations") == (6, 40, 900, 5)
    assert picked(row, "median_decode_ns", "gap_ns", "gap_activity", "gap_activity_ns") == (
        *(60, 196, "scheduler.py(7): schedule", 116),
    )
    run = t.load(path)
    assert tuple(running_requests(run, run.lanes[0]).requests) == requests


@pytest.mark.parametrize("name", ["sglang_decode", "vllm_prefilldecode_piecewise"])
def test_real_engines_match_a_plain_reading(cli, corpus, name):
    folder = corpus / "public/kineto/tracelens-inference" / name
    events = plain_events(folder)
    [stated] = [event["name"] for event in events if event["name"].startswith("execute_")]
    prefills, tokens, decodes = map(
        int, re.search(r"context_(\d+)\(sq(\d+).*generation_(\d+)", stated).groups()
    )
    work_ns = US * sum(e["dur"] for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"))
    [row] = rows(cli, "rollout", folder)
    keys = ("iterations", "graph_iterations", "max_running", "prefill_requests", "prefill_tokens")
    assert picked(row, *keys) == (1, 1, prefills + decodes, prefills, tokens)
    busy, other = ("prefill_ns", "decode_ns") if prefills else ("decode_ns", "prefill_ns")
    assert row[busy] == pytest.approx(float(work_ns), rel=0.005) and row[other] == 0
    # SGLang's only iteration first stood for 463 ms behind work from before the capture.
    assert prefills or row["median_decode_ns"] == pytest.approx(float(work_ns), rel=0.1)


@pytest.mark.parametrize("view", VIEW_TABLES)
def test_the_command_python_and_sql_agree(cli, view):
    path = t.SAMPLES / "verl_gpu" / "profile"
    run = rl_insight_tui.load(path, ranks=[0, 1], steps=2)
    expected = rows(cli, view, path, "--ranks", "0,1", "--steps", "2")
    assert (
        run.summary(view).to_dicts() == expected == run.query(f"SELECT * FROM {VIEW_TABLES[view]}").to_dicts()
    )
    for source in (next(path.rglob("*.gz")), t.SAMPLES / "verl_log", t.SAMPLES / "ray_ppo"):
        assert cli("summary", source, "--by", view).status == 0


def test_arguments_in_sql(cli, tmp_path, monkeypatch):
    events = [
        *(t.span("python_function", "a.py(1): main", 0, 50), t.span("python_function", "a.py(5): f", 5, 30)),
        *(t.operator(10, 20, **{"Input Dims": [[2, 3], [3, 4]]}), t.launch(12, 1)),
        *(t.kernel(100, 110, correlation=1), t.span("gpu_memcpy", "Memcpy HtoD", 120, 130, 0, 9, bytes=64)),
    ]
    path = t.write_trace(tmp_path / "a.json", events)
    sql = (
        "SELECT class, operator, shapes, bytes, stack FROM events WHERE start_ns >= 100000 ORDER BY start_ns"
    )
    assert [tuple(row.values()) for row in cli.rows("query", sql, path)] == [
        ("gemm", "aten::mm", "[[2,3],[3,4]]", None, "a.py(5): f;a.py(1): main"),
        ("copy", None, None, 64, None),
    ]
    monkeypatch.setattr("rl_insight_tui.analysis.events.details._Capture", None)
    assert cli.rows("query", "SELECT MAX(end_ns) AS ns FROM events", path) == [{"ns": 130 * US}]


def test_a_deep_module_tree_stops_at_its_limit(cli, tmp_path):
    events = [t.span("python_function", "nn.Module: M", depth, 1000 - depth) for depth in range(300)]
    found = cli.json("summary", t.write_trace(tmp_path / "a.json", events), "--by", "module")
    assert [row["depth"] for row in found["rows"]] == list(range(100)) and "100 levels" in found["notes"][0]
    assert sum(row["self_host_ns"] for row in found["rows"]) == 1000 * US
