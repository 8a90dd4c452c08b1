"""The simulator is the other tests' source of truth, so its truth is checked against its own files."""

import gzip
import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import asdict, replace
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pytest
from make_samples import SAMPLES
from simulator import (
    Bubble,
    ClockSkew,
    ExposedComm,
    LaunchBound,
    LongTail,
    Scenario,
    SlowStep,
    Stall,
    StarvedPool,
    Straggler,
    simulate,
)

SCENARIOS = {
    "default": Scenario(),
    "one-rank": Scenario(ranks=1),
    "0.6.1": Scenario(version="0.6.1", nccl_metadata="old"),
    "0.7.0": Scenario(version="0.7.0", tensor_parallel=2),
    "0.8.0": Scenario(version="0.8.0", discrete=True, engine="vllm-host", replica_size=2),
    "0.9.0": Scenario(version="0.9.0", engine="worker", replica_size=2, first_step=7),
    "relocated": Scenario(engine="sglang", relocate_results=True, replica_size=2, profiled_ranks=(0, 3)),
    "separate": Scenario(placement="separate", engine="vllm-instance", faults=(StarvedPool(),)),
    "faults": Scenario(
        hosts=2, faults=(LongTail(rank=1), Straggler(rank=2), Stall(rank=3), Bubble(), ClockSkew(host=1))
    ),
    "ascend": Scenario(platform="ascend", discrete=True, replica_size=2, tensor_parallel=2),
    "ascend-in-worker": Scenario(platform="ascend", discrete=True, engine="worker"),
    "ascend-0.6.1": Scenario(platform="ascend", version="0.6.1", faults=(ExposedComm(),)),
    "ascend-db": Scenario(platform="ascend", ascend_export="db", placement="separate", replica_size=4),
}
each_scenario = pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)


def read_events(path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    document = json.loads(data, parse_float=Decimal)
    if isinstance(document, list):
        document = {"traceEvents": document, "baseTimeNanoseconds": 0}
    spans = [event for event in document["traceEvents"] if event["ph"] == "X"]
    for span in spans:
        span["start_ns"] = document["baseTimeNanoseconds"] + int(Decimal(span["ts"]) * 1000)
        span["end_ns"] = span["start_ns"] + int(span["dur"] * 1000)
    return spans


def state_of(event):
    if event.get("cat") == "kernel":
        return "comm" if event["name"].startswith("nccl") else "compute"
    if event.get("cat") in ("gpu_memcpy", "gpu_memset"):
        return "copy"
    return {"Computing": "compute", "Communication": "comm"}.get(event["name"])


def read_spans(path):
    """(state or None, start_ns, end_ns) for every span of a capture."""
    if path.is_dir():
        [path] = (path / "ASCEND_PROFILER_OUTPUT").iterdir()
    if path.suffix != ".db":
        return [(state_of(event), event["start_ns"], event["end_ns"]) for event in read_events(path)]
    with closing(sqlite3.connect(path)) as database:
        # A capture without collectives has no such table.
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'COMMUNICATION_OP'").fetchall():
            database.execute("CREATE TEMP TABLE COMMUNICATION_OP (startNs, endNs)")
        rows = database.execute(
            "SELECT 'compute', startNs, endNs FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId) "
            "UNION ALL SELECT 'comm', startNs, endNs FROM COMMUNICATION_OP "
            "UNION ALL SELECT NULL, startNs, endNs FROM PYTORCH_API"
        )
        return [(state, int(start_ns), int(end_ns)) for state, start_ns, end_ns in rows]


def sweep_totals(captures):
    changes = defaultdict(Counter)
    for spans in captures:
        whole = ("idle", min(span[1] for span in spans), max(span[2] for span in spans))
        for state, start_ns, end_ns in (whole, *spans):
            changes[start_ns][state] += 1
            changes[end_ns][state] -= 1
    totals, active = Counter(), Counter()
    for time_ns, next_ns in pairwise(sorted(changes)):
        active.update(changes[time_ns])
        state = next((state for state in ("compute", "comm", "copy", "idle") if active[state]), None)
        if state:
            totals[f"{state}_ns"] += next_ns - time_ns
            totals["captured_ns"] += next_ns - time_ns
        if active["compute"] and active["comm"]:
            totals["overlap_ns"] += next_ns - time_ns
    return totals


def files_under(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@each_scenario
def test_the_same_seed_gives_the_same_bytes(scenario, tmp_path):
    assert simulate(scenario, tmp_path / "first") == simulate(scenario, tmp_path / "second")
    assert files_under(tmp_path / "first") == files_under(tmp_path / "second")


def test_another_seed_gives_another_run(tmp_path):
    assert simulate(Scenario(seed=1), tmp_path / "first") != simulate(Scenario(seed=2), tmp_path / "second")


@each_scenario
def test_totals_equal_a_plain_reading_of_the_files(scenario, tmp_path):
    for lane in simulate(scenario, tmp_path).lanes:
        totals = sweep_totals(read_spans(tmp_path / capture.path) for capture in lane.captures)
        for name in ("captured_ns", "compute_ns", "comm_ns", "copy_ns", "idle_ns", "overlap_ns"):
            assert totals[name] == getattr(lane, name), name
        assert all(first.end_ns <= second.start_ns for first, second in pairwise(lane.phases))


def test_a_phase_lasts_until_the_work_it_launched_has_ended(tmp_path):
    lane = simulate(Scenario(steps=1, engine="worker"), tmp_path).lane(0)
    events = read_events(tmp_path / lane.captures[0].path)
    ranges = {event["name"]: event for event in events if event["cat"] == "user_annotation"}
    work_ends_ns = {event["args"]["correlation"]: event["end_ns"] for event in events if state_of(event)}
    for span in lane.phases:
        host = ranges[span.phase]
        ends_ns = [
            work_ends_ns.get(call["args"]["correlation"], 0)
            for call in events
            if call["cat"] == "cuda_runtime" and host["start_ns"] <= call["start_ns"] < host["end_ns"]
        ]
        assert span.end_ns == max(host["end_ns"], *ends_ns)
    log_prob, ref = lane.phases[1:3]
    assert ranges[ref.phase]["start_ns"] < log_prob.end_ns == ref.start_ns


def test_collectives_end_together_and_the_stragglers_are_shortest(tmp_path):
    scenario = Scenario(steps=1, engine="worker", faults=(Straggler(rank=2),))
    by_rank = [
        [event for event in read_events(tmp_path / lane.captures[0].path) if state_of(event) == "comm"]
        for lane in simulate(scenario, tmp_path).lanes
    ]
    assert len({tuple(event["end_ns"] for event in events) for events in by_rank}) == 1
    assert min(range(4), key=lambda rank: sum(event["dur"] for event in by_rank[rank])) == 2


@pytest.mark.parametrize("placement", ["colocated", "separate"])
@pytest.mark.parametrize("discrete", [False, True])
def test_a_run_without_faults_is_healthy(placement, discrete, tmp_path):
    scenario = Scenario(placement=placement, discrete=discrete, final_decode_busy_share=0.99)
    for lane in simulate(scenario, tmp_path).lanes:
        assert lane.comm_ns < 0.01 * lane.captured_ns
        assert lane.idle_ns < 0.025 * lane.captured_ns


@pytest.mark.parametrize(
    ("fault", "cost"),
    [
        (LongTail(rank=1), "idle_ns"),
        (Straggler(rank=1), "comm_ns"),
        (Stall(rank=0), "idle_ns"),
        (Stall(rank=0, phase="rollout_generate"), "idle_ns"),
        (Stall(rank=1), "comm_ns"),
        (Bubble(), "idle_ns"),
        (LaunchBound(), "idle_ns"),
        (ExposedComm(), "comm_ns"),
        (StarvedPool(), "idle_ns"),
        (SlowStep(), "compute_ns"),
    ],
)
def test_a_fault_costs_rank_0_time_and_is_reported(fault, cost, tmp_path):
    healthy = Scenario(ranks=2, placement="separate" if isinstance(fault, StarvedPool) else "colocated")
    before = simulate(healthy, tmp_path / "before").lane(0)
    truth = simulate(replace(healthy, faults=(replace(fault, steps=(2,)),)), tmp_path / "after")
    assert getattr(truth.lane(0), cost) - getattr(before, cost) > 0.03 * before.captured_ns
    assert [(planted.kind, planted.steps) for planted in truth.faults] == [(fault.kind, [2])]


@pytest.mark.parametrize(
    "options",
    [
        {"ranks": 0},
        {"replica_size": 3},
        {"version": "0.7.0", "discrete": True},
        {"faults": (Stall(rank=4),)},
        {"faults": (Bubble(steps=(9,)),)},
        {"faults": (StarvedPool(),)},
    ],
)
def test_an_impossible_scenario_is_refused(options):
    with pytest.raises(ValueError):
        Scenario(**options)


def test_the_ascend_sample_is_what_its_scenario_gives(tmp_path):
    sample = Path(__file__).parents[1] / "sample_traces" / "verl_ascend"
    truth = simulate(SAMPLES["verl_ascend"], tmp_path)
    assert json.loads(json.dumps(asdict(truth))) == json.loads((sample / "truth.json").read_bytes())
