"""Matching, waits and clocks. Hand-made times are microseconds."""

import polars as pl
import pytest
from simulator import ClockSkew, Scenario, Straggler, simulate

from rl_insight_tui.analysis.collectives.matches import match_collectives
from rl_insight_tui.store.collectives import read_collectives
from tests import traces as t
from tests.traces import US, load, write_trace

ENDS = (1000, 2300, 2900, 4700, 5200)


def group(name, ranks, sequence=None):
    described = {"Process Group Name": name, "Process Group Ranks": str(ranks), "Group size": len(ranks)}
    return described if sequence is None else {**described, "Seq": sequence}


def matched(folder, *ranks, world=None, host="a"):
    for rank, events in enumerate(ranks):
        write_trace(folder / f"{rank}.json", events, rank=rank, world=world or len(ranks), host=host)
    return match_collectives(load(folder))


def test_a_collective_splits_into_waiting_and_transfer(tmp_path):
    rows = matched(tmp_path, [t.nccl(100, 1000)], [t.nccl(900, 1000)], [t.kernel(10, 800), t.nccl(500, 1000)])
    assert rows.select("lane", "wait_ns", "transfer_ns", "lost_ns", "is_last", "root", "complete").rows() == [
        ("r0", 800 * US, 100 * US, 800 * US, False, "r1", True),
        ("r1", 0, 100 * US, 0, True, "r1", True),
        ("r2", 400 * US, 100 * US, 200 * US, False, "r1", True),
    ]


def test_a_chain_of_waits_leads_to_its_root(tmp_path):
    a, b, c = group("1", [0, 1]), group("2", [1, 2]), group("3", [2, 3])
    rows = matched(
        tmp_path,
        [t.kernel(10, 900), t.nccl(900, 910, **a)],
        [t.nccl(10, 910, **a), t.nccl(920, 930, **b)],
        [t.nccl(10, 930, **b), t.nccl(940, 950, **c)],
        [t.nccl(10, 950, **c)],
    )
    assert rows.filter("is_last")["lane"].to_list() == ["r0", "r1", "r2"]
    assert set(rows["root"]) == {"r0"}


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("kept", [slice(1, None), slice(None, -2)])
def test_unequal_counts_are_aligned(tmp_path, kept, numbered):
    def calls(took):
        return [
            t.nccl(end - took, end, **(group("0", [0, 1], n) if numbered else {}))
            for n, end in enumerate(ENDS)
        ]

    rows = matched(tmp_path, calls(300), calls(100)[kept])
    assert len(rows) == 2 * len(ENDS[kept])
    assert rows.group_by("match").agg(pl.col("end_ns").n_unique())["end_ns"].max() == 1


@pytest.mark.parametrize("host", ["a", None])
def test_calls_that_were_not_made_together_stay_unmatched(tmp_path, cli, host):
    other_ends = (1500, 1900, 3800, 4100, 6400)
    ranks = ([t.nccl(end - 100, end) for end in ends] for ends in (ENDS, other_ends))
    assert matched(tmp_path, *ranks, host=host).is_empty()
    assert "waiting or transfer" in cli("triage", tmp_path).out


def test_with_ranks_missing_a_match_is_not_complete(tmp_path):
    rows = matched(tmp_path, [t.nccl(100, 1000)], [t.nccl(900, 1000)], world=8)
    assert rows["complete"].to_list() == [False, False]


@pytest.mark.parametrize(
    "layout",
    [{}, dict(nccl_metadata="old"), dict(platform="ascend"), dict(discrete=True, nccl_metadata="old")],
)
def test_sub_groups_are_matched_as_the_simulator_played_them(tmp_path, layout):
    options = dict(ranks=8, hosts=2, tensor_parallel=2, replica_size=2, faults=(Straggler(rank=5, factor=2),))
    simulate(Scenario(**options, **layout), tmp_path)
    run = load(tmp_path)
    rows = match_collectives(run)
    assert len(rows) == len(read_collectives(run))
    # The simulator ends a collective on the same nanosecond for all its members.
    calls = rows.group_by("match").agg(pl.col("end_ns").n_unique(), pl.len())
    assert set(calls["len"]) == {2, 4, 8}
    # With no group names and a few calls a file, two groups that run in step may count as one.
    assert (calls["end_ns"] == 1).mean() >= (0.9 if "discrete" in layout else 1)
    assert rows.filter(pl.col("root") == "r5")["lost_ns"].sum() > 0.9 * rows["lost_ns"].sum()


def test_clocks_are_reported_and_corrected(tmp_path, cli):
    simulate(Scenario(ranks=6, hosts=3), tmp_path / "level")
    simulate(Scenario(ranks=6, hosts=3, faults=(ClockSkew(host=0, offset_ns=-70_000_000),)), tmp_path / "off")
    clocks = cli.json("info", tmp_path / "off")["clocks"]
    assert {clock["host"]: clock["offset_ns"] for clock in clocks} == {
        "node-a": -70_000_000,
        "node-b": 0,
        "node-c": 0,
    }
    assert "node-a is 70.0 ms behind node-b" in cli("info", tmp_path / "off").out
    level = cli.json("summary", tmp_path / "level", "--by", "span")
    assert cli.json("summary", tmp_path / "off", "--by", "span", "--no-align") != level
    assert cli.json("summary", tmp_path / "off", "--by", "span") == level
    assert [each["kind"] for each in cli.json("triage", tmp_path / "off")["findings"]] == ["clock_skew"]


def test_clocks_that_drift_apart_still_match(tmp_path):
    ends = [10**7 * number + 37 * number**2 for number in range(1, 11)]
    for rank, host in enumerate("ab"):
        calls = [t.nccl(end - 30, end) for end in (end + rank * (9000 + end // 50_000) for end in ends)]
        write_trace(tmp_path / f"{rank}.json", calls, rank=rank, world=2, host=host)
    assert len(match_collectives(load(tmp_path))) == 20
