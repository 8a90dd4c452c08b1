"""The table holds planted waits, and the account, the replay and own times agree with it."""

import polars as pl
import pytest

from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.ranks.own_time import phase_times
from rl_insight_tui.analysis.replay.change import Change, Fix
from rl_insight_tui.analysis.replay.result import replay
from rl_insight_tui.analysis.waits.inside_phases import groups_of
from rl_insight_tui.analysis.waits.schema import CALLS, WAITS, Kind
from rl_insight_tui.analysis.waits.table import waiting, waits_of
from tests import traces as t

MS = 1000


@pytest.fixture
def run(tmp_path):
    """r2 generates for 40 ms more than the others. r1 is 20 ms late for each of three all-reduces."""
    for rank in range(3):
        generated = (140 if rank == 2 else 100) * MS
        events = [t.profiler(0, 320 * MS), t.annotation("generate_sequences", 0, generated)]
        events += [t.kernel(1, generated), t.annotation("update_actor", 140 * MS, 320 * MS)]
        for at in range(140 * MS, 320 * MS, 60 * MS):
            arrives = at + (50 if rank == 1 else 30) * MS
            events += [t.kernel(at, arrives), t.nccl(arrives, at + 60 * MS)]
        t.write_trace(tmp_path / f"rank{rank}.json", events, rank=rank, world=3, host="a")
    return t.load(tmp_path)


def waited_ms(run, kinds):
    return {lane.label: round(time.total_ns / 1e6) for lane, time in waiting(run, kinds).items()}


def test_each_wait_has_its_length_and_its_peer(run):
    table = waits_of(run)
    assert table.schema == WAITS
    assert waited_ms(run, CALLS) == {"r0": 60, "r2": 60}
    assert waited_ms(run, (Kind.AFTER_PHASE,)) == waited_ms(run, (Kind.BARRIER,)) == {"r0": 40, "r1": 40}
    peers = table.filter(pl.col("wait_ns") > 0, pl.col("peer") >= 0).select("kind", "peer").unique()
    assert set(peers.rows()) == {(Kind.COLLECTIVE, 1), (Kind.AFTER_PHASE, 2)}


def test_the_account_and_the_replay_hold_the_same_waits(run):
    waited_ns = account(run).filter(cause="wait_rank")["time_ns"].sum()
    assert waited_ns == pytest.approx((120e6 + 80e6) / 3, abs=2)
    assert replay(run, Change(fixes=(Fix(frozenset({"r1", "r2"})),))).saves_ns == pytest.approx(
        100e6, abs=1e4
    )


def test_the_summary_and_the_rules_agree_on_own_time(run):
    summed = {
        (lane, phase): ns for lane, phase, ns in phase_times(run.spans)["lane", "phase", "own_ns"].rows()
    }
    for group in groups_of(run):
        if group.phase:
            for rank in group.ranks:
                assert group.own_ns(rank) == pytest.approx(summed[rank.lane.label, group.phase], abs=1000)
    assert summed["r1", "actor_update"] == 150e6
