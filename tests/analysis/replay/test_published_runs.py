"""Three real Megatron runs, published with "Understanding Stragglers in Large Model Training"."""

import orjson
import polars as pl
import pytest

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.result import replay
from rl_insight_tui.findings.rules import find
from tests import traces as t

MESSAGES = {
    "forward-send": 1,
    "forward-recv": -1,
    "backward-send": -1,
    "backward-recv": 1,
}  # the peer's stage


def event_of(row, ranks):
    """`ranks` maps a replica and a stage to a rank."""
    op, replica, stage, last = row["optype"], row["dp_rank"], row["stage"], max(ranks)[1]
    times = row["start_us"], row["end_us"]
    if op in MESSAGES:
        way, direction = op.split("-")
        peer = {"Dst Rank" if direction == "send" else "Src Rank": ranks[replica, stage + MESSAGES[op]]}
        args = {"Collective name": direction, "Process Group Name": way, **peer}
        return t.kernel(*times, "ncclDevKernel_SendRecv", stream=20 + list(MESSAGES).index(op), **args)
    members = {
        "params-all-gather": lambda place: place[1] == stage,
        "grads-reduce-scatter": lambda place: place[1] == stage,
        "embedding-grads-all-reduce": lambda place: place[0] == replica and place[1] in (0, last),
        "optimizer-clip-main-grad": lambda place: True,
    }.get(op)
    if members is None:
        return t.kernel(*times, op)
    group = sorted(rank for place, rank in ranks.items() if members(place))
    args = {
        "Process Group Name": f"{op}{group[0]}",
        "Process Group Ranks": str(group),
        "Group size": len(group),
    }
    return t.kernel(*times, "ncclDevKernel_AllReduce", stream=30, **{"Collective name": "allreduce", **args})


def as_traces(table, folder):
    rows = pl.read_parquet(table).filter(pl.col("duration") > 0).with_columns(pl.col("step").rank("dense"))
    # Each step's times start at 0.
    step_us = 1e6 * (rows["start_ts"] + rows["duration"]).max() + 1000
    start_us = pl.col("step").cast(pl.Float64) * step_us + pl.col("start_ts").cast(pl.Float64) * 1e6
    rows = rows.with_columns(start_us=start_us, end_us=start_us + pl.col("duration").cast(pl.Float64) * 1e6)
    ranks = {(dp, stage): rank for dp, stage, rank in rows.select("dp_rank", "stage", "rank").unique().rows()}
    for (rank,), own in rows.partition_by("rank", as_dict=True).items():
        steps = own.group_by("step").agg(pl.min("start_us"), pl.max("end_us")).rows()
        events = [t.annotation(f"ProfilerStep#{step}", start, end) for step, start, end in steps]
        events += [event_of(row, ranks) for row in own.iter_rows(named=True)]
        document = {
            "schemaVersion": 1,
            "distributedInfo": {"rank": rank, "world_size": len(ranks)},
            "traceEvents": events,
        }
        t.write(folder / f"{rank}.json", orjson.dumps(document))
    return t.load(folder)


@pytest.mark.parametrize(
    ("name", "step_s", "cause", "slowdown"),
    [
        ("ST", 2.214, ("straggler", (6, 7)), 1.18),
        ("AR", 46.649, ("straggler", (0,)), 1.97),
        ("SE", 9.113, ("imbalance", ()), 1.54),
    ],
)
def test_the_step_its_cause_and_its_slowdown(corpus, tmp_path, name, step_s, cause, slowdown):
    run = as_traces(corpus / f"public/straggler-analysis/trace-{name}.parquet", tmp_path)
    steps = replay(run, Change(balance=(None,))).steps.mean().row(0, named=True)
    assert steps["replayed_ns"] == pytest.approx(step_s * 1e9, rel=0.02)
    assert steps["replayed_ns"] / steps["predicted_ns"] == pytest.approx(slowdown, rel=0.05)
    found = [(each.kind, each.ranks) for each in find(run) if each.kind != "pipeline_bubble"]
    assert found[0] == cause
