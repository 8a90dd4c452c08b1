"""The module tree, against a hand-made trace and a plain reading of real ones."""

import gzip
import json
from collections import Counter
from decimal import Decimal

import pytest

from tests.screens import explore, open_table, press, screen_text
from tests.traces import SAMPLES, US, annotation, kernel, launch, span, write_trace

KEYS = ("name", "calls", "host_ns", "self_host_ns", "device_ns", "self_device_ns")


def module(name, start, end):
    return span("python_function", f"nn.Module: {name}", start, end)


@pytest.fixture
def trace(tmp_path):
    events = [
        annotation("compute_log_prob", 0, 200),
        annotation("update_actor", 200, 400),
        *(module("Net_0", 0, 100), module("Linear_0", 10, 30), module("Act_0", 40, 50)),
        *(module("Net_0", 200, 260), module("Linear_0", 210, 220), module("Linear_0", 300, 305)),
        *(launch(15, 1), kernel(45, 85, correlation=1)),  # runs during Act_0, but Linear_0 launched it
        *(launch(60, 2), kernel(110, 117, correlation=2)),
        *(launch(42, 3, tid=8), kernel(120, 150, correlation=3)),
    ]
    return write_trace(tmp_path / "rank0.json", events)


def tree(cli, *args):
    rows = cli.rows("summary", "--by", "module", *args)
    return [(row["name"], row["calls"], *(row[key] / US for key in KEYS[2:])) for row in rows]


def test_device_time_goes_to_the_module_that_launched_it(cli, trace):
    assert tree(cli, trace) == [
        ("Net_0", 2, 160, 120, 47, 7),
        ("Net_0/Linear_0", 2, 30, 30, 40, 40),
        ("Net_0/Act_0", 1, 10, 10, 0, 0),
        ("Linear_0", 1, 5, 5, 0, 0),
    ]
    assert tree(cli, trace, "--phases", "actor_update")[0] == ("Net_0", 1, 60, 50, 0, 0)


def test_a_trace_without_stacks_says_what_is_missing(cli):
    assert "with_stack" in cli("summary", SAMPLES / "verl_faults", "--by", "module").out


def check_against_plain_reading(cli, path):
    events = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)["traceEvents"]
    calls = sorted((e for e in events if e["name"].startswith("nn.Module: ")), key=lambda e: e["ts"])
    work = Counter()
    for event in events:
        if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
            work[event["args"]["correlation"]] += event["dur"]
    launches = [e for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")]

    def holds(outer, inner):
        return outer["tid"] == inner["tid"] and outer["ts"] <= inner["ts"] <= outer["ts"] + outer["dur"]

    counts, host, device = Counter(), Counter(), Counter()
    for call in calls:
        name = "/".join(each["name"].split(": ")[1] for each in calls if holds(each, call))
        counts[name] += 1
        host[name] += call["dur"] * US
        device[name] += US * sum(work[each["args"]["correlation"]] for each in launches if holds(call, each))
    rows = cli.rows("summary", path, "--by", "module")
    assert {row["name"]: (row["calls"], row["host_ns"], row["device_ns"] or 0) for row in rows} == {
        name: (counts[name], host[name], device[name]) for name in counts
    }
    return rows


def test_the_real_sample_matches_a_plain_reading(cli):
    rows = check_against_plain_reading(cli, next((SAMPLES / "verl_stack_memory").glob("*.gz")))
    assert {row["device_ns"] for row in rows} == {None}


@pytest.mark.parametrize("name", ["tracelens-h100", "tracelens-inference/vllm_prefilldecode_piecewise"])
def test_public_gpu_traces_match_a_plain_reading(cli, corpus, name):
    assert check_against_plain_reading(cli, next((corpus / "public/kineto" / name).glob("*.gz")))


def test_both_ascend_exports_of_one_model_agree(cli, corpus):
    text, db = (
        cli.rows("summary", corpus / f"public/ascend-{form}/msinsight-level0", "--by", "module")
        for form in ("text", "db")
    )
    assert [(row["name"], row["calls"]) for row in text] == [(row["name"], row["calls"]) for row in db]
    assert db[0]["device_ns"] == pytest.approx(text[0]["device_ns"], rel=0.03)  # they are two runs


async def test_a_row_leads_to_the_longest_call(trace):
    async with explore(trace, size=(100, 30)) as pilot:
        await open_table(pilot, "Modules")
        assert "│ Linear_0" in screen_text(pilot.app)
        await press(pilot, "down", "enter")
        event = pilot.app.session.event
        assert (event.name, event.end_ns - event.start_ns) == ("nn.Module: Linear_0", 20 * US)
