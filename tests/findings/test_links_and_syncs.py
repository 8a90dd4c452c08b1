"""`slow_link` and `host_sync`, on planted faults and on runs that only look like them."""

import pytest

from rl_insight_tui.findings.rules import find
from tests import traces as t
from tests.analysis.kernels.calls import all_reduce, call

PAIRS = [[0, 1], [2, 3], [4, 5], [6, 7]]
ACROSS = [[0, 2], [1, 5], [3, 6], [4, 7]]  # on hosts of two ranks each


def grouped_run(folder, groups, transfer_us, late_us=lambda rank: 0, hosts=lambda rank: f"host{rank // 2}"):
    """Each group computes and reduces eight times, and then all ranks meet."""
    round_us = {tuple(group): 10_000 + max(map(late_us, group)) + transfer_us(group) for group in groups}
    end = 8 * max(round_us.values()) + 2000
    for group in groups:
        for rank in group:
            events, each = [t.annotation("update_actor", 0, end)], round_us[tuple(group)]
            for at in range(0, 8 * each, each):
                ready = at + 10_000 + late_us(rank)
                events += [t.kernel(at, ready), all_reduce(ready, at + each, group)]
            events += [
                t.kernel(8 * each, 8 * each + 1000),
                all_reduce(8 * each + 1000, end, list(range(8)), 1),
            ]
            t.write_trace(folder / f"rank{rank}.json", events, rank=rank, world=8, host=hosts(rank))
    return t.load(folder, jobs=1)


def blamed(run):
    return [(each.kind, each.ranks) for each in find(run) if each.kind != "exposed_comm"]


@pytest.mark.parametrize("hosts", [lambda rank: f"host{rank // 2}", lambda rank: None])
def test_a_slow_group_is_a_slow_link_and_no_straggler(tmp_path, hosts):
    run = grouped_run(tmp_path, PAIRS, lambda group: 5000 if 4 in group else 1000, hosts=hosts)
    assert blamed(run) == [("slow_link", (4, 5))]
    finding = find(run)[0]
    assert "0.8 GB/s" in finding.message and "4 GB/s" in finding.message
    assert finding.lost_ns == pytest.approx(8 * 8 * 4000 * t.US, rel=0.01)


def test_the_host_that_slow_groups_share_is_named(tmp_path):
    run = grouped_run(tmp_path, ACROSS, lambda group: 5000 if min(group) < 2 else 1000)
    assert blamed(run) == [("slow_link", (0, 1))] and "host0" in find(run)[0].message


def test_waiting_for_a_slow_rank_is_no_slow_link(tmp_path):
    run = grouped_run(tmp_path, PAIRS, lambda group: 1000, late_us=lambda rank: 5000 * (rank == 4))
    assert blamed(run) == [("straggler", (4,))]


def test_groups_across_hosts_are_not_held_to_the_rate_within_one(tmp_path):
    run = grouped_run(
        tmp_path, [[0, 1], [2, 3], [4, 6], [5, 7]], lambda group: 5000 if group[0] > 3 else 1000
    )
    assert "slow_link" not in dict(blamed(run))


def syncing_run(folder, idle_us, blocks=True):
    events, each = [], 10_000 + idle_us
    for number, at in enumerate(range(0, 20 * each, each), 1):
        events += [t.launch(at, number), t.kernel(at + 5, at + 10_000, correlation=number)]
        if blocks:
            events += [
                t.operator(at + 10, at + 10_002, "aten::item"),
                call("cudaStreamSynchronize", at + 11, at + 10_001),
            ]
    return t.load(
        t.write_trace(folder / "a.json", [t.annotation("update_actor", 0, 20 * each - idle_us), *events])
    )


def test_idle_time_after_syncs_is_a_finding(tmp_path):
    [finding] = find(syncing_run(tmp_path, 4000))
    assert (finding.kind, finding.phase) == ("host_sync", "actor_update") and "aten::item" in finding.message
    assert finding.lost_ns == 19 * 4004 * t.US


@pytest.mark.parametrize(("idle_us", "blocks"), [(100, True), (4000, False)])
def test_neither_waiting_nor_idling_alone_is(tmp_path, idle_us, blocks):
    assert "host_sync" not in dict(blamed(syncing_run(tmp_path, idle_us, blocks)))
