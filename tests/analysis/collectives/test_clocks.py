"""A host's clock that is off is corrected by default, and still reported."""

import pytest
from simulator import ClockSkew, Detail, Scenario, StarvedPool, simulate

from rl_insight_tui.analysis.collectives import matches as waits
from rl_insight_tui.analysis.collectives.clocks import estimate_clocks, pools_compare
from tests import traces as t
from tests.traces import load

SKEW_NS = 300_000_000
SMALL = dict(hosts=2, replica_size=2, detail=Detail(1, 2, 4))


def steps_ns(cli, *args):
    return [row["duration_ns"] for row in cli.rows("summary", *args, "--by", "step")]


def skews(cli, *args):
    report = cli.json("triage", *args)
    found = [each["ranks"] for each in report["findings"] if each["kind"] == "clock_skew"]
    return found, max(clock["offset_ns"] for clock in report["clocks"])


@pytest.mark.parametrize("ranks", [4, 8])
def test_an_offset_is_corrected_and_reported(cli, tmp_path, ranks):
    simulate(Scenario(ranks=ranks, **SMALL), level := tmp_path / "level")
    simulate(
        Scenario(ranks=ranks, **SMALL, faults=(ClockSkew(host=1, offset_ns=SKEW_NS),)),
        off := tmp_path / "off",
    )
    export = tmp_path / "run.parquet"
    assert cli("export", off, "-o", export).status == 0
    true_ns, reported = (
        steps_ns(cli, level),
        ([list(range(ranks // 2, ranks))], pytest.approx(SKEW_NS, rel=1e-3)),
    )
    for path in (off, export):
        assert steps_ns(cli, path) == pytest.approx(true_ns, rel=1e-3)
        assert steps_ns(cli, path, "--no-align") == pytest.approx([ns + SKEW_NS for ns in true_ns], rel=1e-3)
        assert skews(cli, path) == skews(cli, path, "--no-align") == reported
    assert steps_ns(cli, off, "--ranks", f"0,{ranks - 1}", "--steps", "2") == pytest.approx(
        true_ns[1:], rel=1e-2
    )


@pytest.mark.parametrize("ranks", [4, 8])
def test_level_clocks_open_without_matching_all_collectives(tmp_path, monkeypatch, ranks):
    simulate(Scenario(ranks=ranks, **SMALL), tmp_path)
    lanes, read = [], waits.read_collectives
    monkeypatch.setattr(waits, "read_collectives", lambda run: lanes.append(len(run.lanes)) or read(run))
    run = load(tmp_path)
    assert ranks not in lanes
    assert not any(clock.is_off for clock in estimate_clocks(run))
    assert lanes.count(ranks) == 1


def test_pools_that_share_no_host_and_no_collective_do_not_compare(tmp_path):
    simulate(Scenario(placement="separate", **SMALL), tmp_path)
    run = load(tmp_path)
    assert pools_compare(run, "train", "train") and not pools_compare(run, "train", "rollout")


@pytest.mark.parametrize("offset_ns", [SKEW_NS, -SKEW_NS])
def test_a_wait_for_a_pool_on_an_unmeasured_clock_is_not_the_drivers(cli, tmp_path, offset_ns):
    scenario = Scenario(
        placement="separate",
        steps=3,
        step_ns=3 * 10**9,
        clock_offsets_ns=(0, 0, offset_ns, offset_ns),
        faults=(StarvedPool(),),
        **SMALL,
    )
    simulate(scenario, tmp_path)
    report = cli.json("triage", tmp_path)
    assert [finding["kind"] for finding in report["findings"]] == ["starved_pool"]
    waits = {
        row["cause"]: row["share"]
        for row in report["account"]
        if (row["pool"], row["phase"]) == ("train", None)
    }
    assert waits["wait_pool"] > 0.3 and waits.get("driver", 0) < 0.01


def three_steps(folder, offsets_ms, pause_s, is_named=True):
    """Two hosts run steps of 400 ms. The second host's clock is ahead by one of these in each."""
    group = {"Process Group Name": "0", "Process Group Ranks": "[0, 1, 2, 3]"} if is_named else {}
    for step, offset_ms in enumerate(offsets_ms):
        for rank in range(4):
            at = 1e6 * (1 + pause_s * step) + 1000 * offset_ms * (rank // 2)
            events = [t.annotation("update_actor", at, at + 400_000)]
            for call in (at, at + 100_000, at + 200_000, at + 300_000):
                events += [t.kernel(call, call + 99_800), t.nccl(call + 99_800, call + 100_000, **group)]
            name = t.verl_name(rank, step + 1, world=4)
            t.write_trace(folder / name, events, rank=rank, world=4, host=f"node{rank // 2}")
    return folder


@pytest.mark.parametrize(
    ("offsets_ms", "pause_s", "is_named"),
    [
        ((0, 60, 120), 3000, True),
        ((0, 60, 120), 3000, False),
        ((0, 250, 250), 5, True),
        ((-250, 0, 0), 5, True),
        ((30, -40, 700), 5, True),
    ],
)
def test_a_clock_that_drifts_or_jumps_is_corrected_in_each_capture(
    cli, tmp_path, offsets_ms, pause_s, is_named
):
    run, export = three_steps(tmp_path / "run", offsets_ms, pause_s, is_named), tmp_path / "run.parquet"
    assert cli("export", run, "-o", export).status == 0
    for path in (run, export):
        assert steps_ns(cli, path) == [400e6] * 3
        assert steps_ns(cli, path, "--steps", "3") == [400e6]
        assert steps_ns(cli, path, "--no-align") == [400e6 + abs(ms) * 1e6 for ms in offsets_ms]
        report = cli.json("triage", path)
        assert [(each["kind"], each["ranks"]) for each in report["findings"]] == [("clock_skew", [2, 3])]
        assert report["clocks"][1]["range_ns"] == [min(offsets_ms) * 1e6, max(offsets_ms) * 1e6]
