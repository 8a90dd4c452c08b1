"""With a rank that was not profiled, a prediction is right, a bound, or not given."""

import json

import pytest

from rl_insight_tui.analysis.collectives.matches import match_collectives
from rl_insight_tui.analysis.replay.change import Change, Fix
from rl_insight_tui.analysis.replay.result import replay
from rl_insight_tui.findings.rules import find
from tests import traces as t

MS = 1000
FIX = Change(fixes=(Fix(frozenset({"r1"})),))
GROUPS = [[0, 1, 2, 3], [0, 1], [2, 3], [0, 2], [1, 3]]


def record(folder, ranks, name=lambda rank: "gloo:all_reduce"):
    """Before each of four all-reduces of 10 ms, r1 works for 200 ms and the others for 100 ms."""
    for rank in ranks:
        events = [t.annotation("update_actor", MS, 841 * MS)]
        for at in range(MS, 841 * MS, 210 * MS):
            arrives = at + (200 if rank == 1 else 100) * MS
            events += [t.operator(at, arrives), t.annotation(name(rank), arrives, at + 210 * MS, tid=8)]
        groups = [{"pg_name": str(n), "ranks": own} for n, own in enumerate(GROUPS) if rank in own]
        info = {"rank": rank, "world_size": 4, "pg_config": groups}
        t.write(folder / f"rank{rank}.json", json.dumps({"distributedInfo": info, "traceEvents": events}))
    return t.load(folder)


@pytest.mark.parametrize("ranks", [(0, 1, 2, 3), (0, 1, 2), (1, 2, 3)])
def test_an_innocent_rank_that_is_missing_changes_no_saving(tmp_path, ranks):
    run = record(tmp_path, ranks)
    assert set(match_collectives(run)["members"]) == {len(ranks)}
    fixed, balanced = replay(run, FIX), replay(run, Change(balance=("actor_update",)))
    assert (fixed.saves_ns, balanced.saves_ns) == pytest.approx((400e6, 300e6), rel=1e-3)
    (finding,) = find(run)
    assert (finding.ranks, finding.saves_ns) == ((1,), fixed.saves_ns)
    assert fixed.bound == finding.is_ceiling == (len(ranks) < 4)


def test_waits_in_calls_that_were_not_matched_give_no_prediction(tmp_path):
    run = record(tmp_path, range(4), name=lambda rank: "gloo:send")
    assert match_collectives(run).is_empty()
    assert replay(run).is_trusted and replay(run, FIX).saves_ns is None
