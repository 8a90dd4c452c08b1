"""Waits that look like faults, and faults that look like waits. Times are milliseconds."""

import numpy as np
import pytest

from rl_insight_tui.analysis.account.gaps import longest_gaps
from rl_insight_tui.analysis.collectives import matches as collectives
from rl_insight_tui.analysis.collectives.clocks import offsets_ns
from rl_insight_tui.findings.rules import find
from rl_insight_tui.store.schema import COLLECTIVES
from tests import traces as t
from tests.findings.ranks import at, call, phase, work
from tests.traces import load, write_trace


def run_of(folder, events_of, ranks=4):
    for rank in range(ranks):
        write_trace(folder / f"{rank}.json", events_of(rank), rank=rank, world=ranks)
    return load(folder)


def costs(run):
    return [(each.kind, each.ranks, round(each.lost_ns / 1e6)) for each in find(run)]


def two_by_two(second_stream, skew_ms=0):
    """Pairs (0, 1) and (2, 3) meet, then (0, 2) and (1, 3). Rank 2 works 50 ms longer, six times."""

    def events_of(rank):
        shift = skew_ms * (rank // 2)
        events = [phase(shift, shift + 606)]
        for start in range(shift, shift + 606, 101):
            done, met = start + (100 if rank == 2 else 50), start + (100.5 if rank >= 2 else 50.5)
            events += [work(start, done), call(done, met), call(met, start + 101, second_stream)]
        return events

    return events_of


@pytest.mark.parametrize("second_stream", [20, 21], ids=["one stream", "a stream for each group"])
def test_unnamed_sister_groups_show_neither_a_skew_nor_a_transfer(tmp_path, second_stream):
    run = run_of(tmp_path, two_by_two(second_stream))
    assert costs(run) == [("straggler", (2,), 3 * 6 * 50)]
    assert offsets_ns(run) == {}


@pytest.mark.parametrize("second_stream", [20, 21])
def test_sister_groups_on_skewed_clocks_are_unsure(tmp_path, cli, second_stream):
    run = run_of(tmp_path, two_by_two(second_stream, skew_ms=300))
    assert [(kind, ranks) for kind, ranks, _ in costs(run)] == [("straggler", (2,))]
    assert "waiting or transfer" in cli("triage", tmp_path).out


@pytest.mark.parametrize("meets", [True, False])
def test_a_stall_before_the_first_kernel(tmp_path, meets):
    def events_of(rank):
        start = 600 if rank == 2 else 0
        return [phase(0, 801), work(start, start + 200), *[call(start + 200, 801)] * meets]

    assert costs(run_of(tmp_path, events_of)) == [("stall", (2,), 4 * 600)]


def test_a_range_that_only_opened_early_is_no_stall(tmp_path):
    run = run_of(tmp_path, lambda rank: [phase(-300 * (rank == 1), 500), work(0, 499), call(499, 500)])
    assert costs(run) == []


def test_a_stall_between_two_phases(tmp_path):
    def events_of(rank):
        start = 800 if rank == 2 else 200
        before = [phase(0, 200, "actor_compute_log_prob"), work(0, 200)]
        return [*before, phase(start, 1001), work(start, start + 200), call(start + 200, 1001)]

    run = run_of(tmp_path, events_of)
    assert costs(run) == [("stall", (2,), 4 * 600)]
    assert find(run)[0].phase is None


@pytest.mark.parametrize("closers", [(0, 1, 2, 3), (0,)], ids=["every rank", "one rank"])
@pytest.mark.parametrize("close", [t.nccl, t.memcpy])
def test_a_tail_whose_waiters_close_the_phase_with_a_little_work(tmp_path, cli, close, closers):
    def events_of(rank):
        closing = [at(close, 1000, 1000.1)] * (rank in closers)
        return [phase(0, 1000.1, "rollout_generate"), work(0, 1000 if rank == 2 else 300), *closing]

    assert costs(run_of(tmp_path, events_of)) == [("long_tail", (2,), 3 * 700)]
    assert all("waiting for r2" in row["cause"] for row in cli.rows("gaps", tmp_path, "--top", "3"))
    assert cli.rows("summary", tmp_path)[0]["slowest_lane"] == "r2"


def test_most_ranks_waiting_on_the_host_again_and_again(tmp_path):
    def events_of(rank):
        rounds = [work(start, start + (200 if rank == 2 else 100)) for start in range(0, 800, 200)]
        return [phase(0, 850), *rounds, work(800, 850)]

    assert costs(run_of(tmp_path, events_of)) == [("long_tail", (2,), 3 * 4 * 100)]


@pytest.mark.parametrize(
    ("host_call", "found"), [("aten::item", [("stall", (2,), 500)]), ("gloo:barrier", [])]
)
def test_a_stall_that_nobody_waits_for(tmp_path, host_call, found):
    def events_of(rank):
        if rank != 2:
            return [phase(0, 1000), work(0, 1000)]
        return [phase(0, 1000), work(0, 200), at(t.operator, 200, 700, host_call), work(700, 1000)]

    assert costs(run_of(tmp_path, events_of)) == found


def test_communication_with_no_calls_listed_still_shows_a_straggler(tmp_path, monkeypatch):
    def events_of(rank):
        took = 100 if rank == 2 else 50
        rounds = ((work(s, s + took), call(s + took, s + 101)) for s in range(0, 404, 101))
        return [phase(0, 404), *(event for pair in rounds for event in pair)]

    monkeypatch.setattr(collectives, "read_collectives", lambda run: COLLECTIVES.to_frame())
    run = run_of(tmp_path, events_of)
    assert costs(run) == [("straggler", (2,), 3 * 4 * 50)]
    assert collectives.match_collectives(run).is_empty()


@pytest.mark.parametrize(("early_ms", "found"), [(300, [("long_tail", (1, 2, 3), 700)]), (850, [])])
def test_a_tail_of_most_ranks(tmp_path, early_ms, found):
    run = run_of(tmp_path, lambda rank: [phase(0, 1000), work(0, 1000 if rank else early_ms)])
    assert costs(run) == found


def test_ranks_that_take_turns_at_being_last_are_an_imbalance(tmp_path, cli):
    def events_of(rank):
        events = [phase(0, 804)]
        for turn, start in enumerate(range(0, 804, 201)):
            done = start + (200 if turn == rank else 100)
            events += [work(start, done), call(done, start + 201)]
        return events

    run = run_of(tmp_path, events_of)
    assert costs(run) == [("imbalance", (), 1200)]
    assert find(run)[0].saves_ns == pytest.approx(4 * 75e6)
    assert "balanced" not in cli("triage", tmp_path).out


def test_a_capture_that_opens_late_makes_no_rank_slow(tmp_path):
    def events_of(rank):
        start = 30 * (rank == 3)
        return [phase(start, 100), work(start, start + 10), call(start + 10, 41), work(41, 99), call(99, 100)]

    assert find(run_of(tmp_path, events_of)) == []


def test_the_profilers_own_cost_is_no_stall(tmp_path):
    def events_of(rank):
        resumed = 320 if rank == 3 else 200
        events = [phase(0, 521), work(0, 200), work(resumed, resumed + 200), call(resumed + 200, 521)]
        overhead = at(lambda *times: t.span("overhead", "Activity Buffer Request", *times, -1, 0), 200, 320)
        return events + [overhead] * (rank == 3)

    assert costs(run_of(tmp_path, events_of)) == []


def test_a_barrier_on_the_host_is_waiting_and_not_work(tmp_path):
    """Ranks idle until the busiest has finished, and only then enter the collective."""

    def events_of(rank):
        events = [phase(0, 4 * 410)]
        for turn in range(4):
            start = 410 * turn
            events += [work(start, start + 100 * (1 + (rank + turn) % 4)), call(start + 400, start + 410)]
        return events

    (finding,) = find(run_of(tmp_path, events_of))
    assert (finding.kind, finding.ranks) == ("imbalance", ())
    assert finding.saves_ns == pytest.approx(4 * 150e6, rel=0.01)


@pytest.mark.parametrize("top", [1, 7, 45, 1000])
def test_the_longest_gaps_are_the_head_of_them_all(tmp_path, top):
    dice = np.random.default_rng(1)
    run = run_of(tmp_path, lambda _: [work(s, s + 1) for s in dice.integers(2, 12, 30).cumsum().tolist()], 6)
    assert longest_gaps(run, top=top).equals(longest_gaps(run).head(top))
