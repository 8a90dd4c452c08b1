"""Simulated gloo programs whose ranges are not their transfers, with a fault and without it."""

import pytest

from rl_insight_tui.analysis.collectives.clocks import estimate_clocks
from rl_insight_tui.analysis.collectives.matches import match_collectives
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.result import replay
from rl_insight_tui.findings.rules import find
from tests import traces as t
from tests.analysis.replay.hosts import Call, blocking, message, record

PIPELINES_AND_COPIES = ([0, 1, 2], [3, 4, 5], [0, 3], [1, 4], [2, 5])
TREE = {0: (0, 1, 2), 1: (0, 1, 3), 2: (0, 2), 3: (0, 1, 3)}  # 0 feeds 1 and 2, and 1 feeds 3


def ring(rank):
    for n in range(8):
        both = message("send", rank, (rank + 1) % 4, n), message("recv", rank, (rank - 1) % 4, n)
        yield from [100, *both, *both]
    yield from blocking("all_reduce", "end", range(4))


def tree(rank):
    for n in range(6):
        yield from [100, *blocking("broadcast", n, TREE[rank])]
    yield from blocking("barrier", "end", range(4))


def prefetch(rank):
    calls = [Call("all_gather", n, (0, 1, 2)) for n in range(12)]
    yield calls[0]
    for n, call in enumerate(calls):
        yield from [call, *calls[n + 1 : n + 2], 120]
    yield from blocking("all_reduce", "end", range(3))


def gpipe(rank, waits_at_once=True):
    first, late = rank - rank % 3, []
    for took, way in ((60, 1), (120, -1)):
        for n in range(6):
            if first <= rank - way < first + 3:
                yield from [message("recv", rank, rank - way, n)] * 2
            yield took
            if first <= rank + way < first + 3:
                send = message("send", rank, rank + way, n)
                yield from [send] * (1 + waits_at_once)
                late += [send] * (not waits_at_once)
    yield from late


def late_waits(rank):
    yield from [*gpipe(rank, waits_at_once=False), *blocking("all_reduce", "end", range(3)), 30]


def two_pipelines(rank):
    yield from gpipe(rank)
    yield from blocking("all_reduce", ("copies", rank % 3), (rank % 3, rank % 3 + 3), group=2)
    yield from [*blocking("all_reduce", "end", range(6)), 30]


def data_parallel(rank):
    for n in range(4):
        yield from [200, *blocking("all_reduce", n, range(4))]


def one_step_off(rank):
    if rank >= 2:
        yield from [2000, *[message("send", rank, rank - 2, 0)] * 2]
        return
    for n in range(4):
        yield from [250, *blocking("all_reduce", n, (0, 1), group=1)]
    yield from [message("recv", rank, rank + 2, 0)] * 2


@pytest.mark.parametrize(
    ("program", "ranks", "slow", "options"),
    [
        (ring, 4, {1: 1.5}, {}),
        (tree, 4, {3: 1.8}, {}),
        (tree, 4, {2: 1.8}, {}),
        (tree, 4, {3: 1.8}, dict(groups=([0, 1], [2, 3]))),
        (prefetch, 3, {0: 1.4}, {}),
        (late_waits, 3, {1: 1.5}, {}),
        (two_pipelines, 6, {0: 1.5}, dict(groups=PIPELINES_AND_COPIES)),
        (data_parallel, 4, {2: 1.5, 3: 1.48}, {}),
        (one_step_off, 4, {1: 1.5}, dict(groups=([0, 1],), generators=(2, 3))),
    ],
)
def test_the_slow_ranks_are_named_and_their_repair_is_predicted(tmp_path, program, ranks, slow, options):
    faulty_ns = record(tmp_path / "faulty", program, ranks, slow, **options)
    healthy_ns = record(tmp_path / "healthy", program, ranks, **options)
    run = t.load(tmp_path / "faulty")
    assert replay(run).replayed_ns == pytest.approx(faulty_ns, rel=0.005)
    (finding,) = (each for each in find(run) if each.ranks and each.kind != "starved_pool")
    assert (finding.kind, finding.ranks) == ("straggler", tuple(slow))
    assert finding.estimated_step_ns == pytest.approx(healthy_ns, rel=0.01)


def test_the_only_group_shows_a_clock_with_few_calls_a_step(tmp_path):
    record(tmp_path, late_waits, 3, {1: 1.5}, ahead_us={2: 25_000})
    off = [(each.lanes, each.offset_ns) for each in estimate_clocks(t.load(tmp_path)) if each.is_off]
    assert off == [(("r2",), pytest.approx(25_000_000, rel=0.01))]


def test_sub_groups_are_found_on_hosts_whose_clocks_differ(tmp_path):
    ahead_us = dict.fromkeys((3, 4, 5), 15_000)
    record(tmp_path / "faulty", two_pipelines, 6, {4: 1.5}, PIPELINES_AND_COPIES, ahead_us=ahead_us)
    healthy_ns = record(tmp_path / "healthy", two_pipelines, 6, groups=PIPELINES_AND_COPIES)
    run = t.load(tmp_path / "faulty")
    assert [each.offset_ns for each in estimate_clocks(run)] == [0, pytest.approx(15_000_000, rel=0.01)]
    (finding,) = (each for each in find(run) if each.kind == "straggler")
    assert (finding.ranks, finding.estimated_step_ns) == ((4,), pytest.approx(healthy_ns, rel=0.01))


def test_a_send_whose_range_opens_after_its_receive_has_ended_is_matched(tmp_path):
    for rank, (name, call, start, end) in enumerate(
        [("send", "send", 6000, 6050), ("recv", "recv_", 10, 900)]
    ):
        posting = t.operator(
            0, start + 5, f"c10d::{call}", **{"Concrete Inputs": ["", "", str(1 - rank), "0"]}
        )
        events = [posting, t.annotation(f"gloo:{name}", start, end)]
        t.write_trace(tmp_path / f"{rank}.json", events, rank=rank, world=2, host="node")
    assert match_collectives(t.load(tmp_path))["direction"].to_list() == ["send", "recv"]


@pytest.mark.parametrize(
    ("works_ms", "found"),
    [
        ([(90, 125, 95, 90), (95, 90, 115, 100), (80, 85, 90, 145)], ("imbalance", ())),
        ([(100, 100, 100, 100), (100, 100, 100, 100), (85, 85, 85, 145)], ("long_tail", (3,))),
    ],
)
def test_uneven_batches_with_one_collective_a_step_name_nobody(tmp_path, works_ms, found):
    for rank in range(4):
        for step, works in enumerate(works_ms, 1):
            start = step * 200_000
            arrival, end = start + 1000 * works[rank], start + 1000 * max(works) + 300
            events = [
                t.annotation("actor_update", start, end),
                t.kernel(start, arrival),
                t.nccl(arrival, end),
            ]
            t.write_trace(
                tmp_path / t.verl_name(rank, step, world=4), events, rank=rank, world=4, host="node"
            )
    first = find(t.load(tmp_path))[0]
    assert (first.kind, first.ranks) == found
    assert first.saves_ns >= sum(1e6 * (max(works) - 100) for works in works_ms) / 3 * 0.99


def test_a_step_that_the_mean_leaves_out_does_not_thin_a_saving(tmp_path):
    for step in range(1, 5):
        start = step * 200_000
        events = [t.annotation("rollout_generate", start, start + 60_000), t.kernel(start, start + 60_000)]
        update = start + 60_000, start + 160_000
        events += [t.annotation("actor_update", *update), t.kernel(*update)] * (step < 4)
        t.write_trace(tmp_path / t.verl_name(0, step, world=1), events, world=1)
    result = replay(t.load(tmp_path), Change(scale=(("actor_update", 0.5),)))
    assert (result.steps["step"].to_list(), result.saves_ns) == ([1, 2, 3], 50_000_000)


def test_a_tree_that_ranks_leave_one_by_one_is_no_skew(tmp_path):
    record(tmp_path, tree, 4, {3: 1.8}, ahead_us={1: 1, 3: 1})
    assert [each.kind for each in find(t.load(tmp_path))] == ["straggler"]


@pytest.mark.parametrize(("in_rollout", "kinds"), [(1.4, ["straggler"]), (3, ["long_tail", "straggler"])])
def test_a_rank_that_is_as_slow_in_every_phase_is_one_finding(tmp_path, in_rollout, kinds):
    for rank in range(4):
        rollout, work = (100_000 * in_rollout, 140_000) if rank == 1 else (100_000, 100_000)
        start = 100_000 * in_rollout
        events = [t.annotation("rollout_generate", 0, start), t.kernel(0, rollout)]
        events.append(t.annotation("actor_update", start, start + 4 * 141_000))
        for at in (start + n * 141_000 for n in range(4)):
            events += [t.kernel(at, at + work), t.nccl(at + work, at + 141_000)]
        t.write_trace(tmp_path / f"{rank}.json", events, rank=rank, world=4)
    found = find(t.load(tmp_path))
    assert [(each.kind, each.ranks) for each in found] == [(kind, (1,)) for kind in kinds]
    saved_ms = 100 * (in_rollout - 1) + 4 * 40
    assert sum(each.saves_ns for each in found) == pytest.approx(saved_ms * 1e6, rel=0.01)
