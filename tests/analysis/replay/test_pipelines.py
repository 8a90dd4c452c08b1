"""Simulated pipelines, against the same schedule without the fault."""

from dataclasses import replace

import pytest

from rl_insight_tui.analysis.collectives.clocks import estimate_clocks
from rl_insight_tui.analysis.collectives.matches import match_collectives
from rl_insight_tui.analysis.replay.change import Change, Fix
from rl_insight_tui.analysis.replay.drawing import critical_path, replayed_run
from rl_insight_tui.analysis.replay.pipelines import pipeline_time
from rl_insight_tui.analysis.replay.result import replay
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.findings.rules import find, together
from rl_insight_tui.store.collectives import read_collectives
from tests import traces as t
from tests.analysis.replay.schedules import BACKWARD_US, FORWARD_US, Schedule


def blamed(run):
    return [(each.kind, each.ranks) for each in find(run) if each.ranks]


def fixing(*ranks):
    return Change(fixes=(Fix(frozenset(f"r{rank}" for rank in ranks)),))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("stages", "copies", "slow"),
    [
        (2, 1, {0: 1.5}),
        (2, 2, {1: 1.2}),
        (3, 2, {4: 1.4, 5: 1.4}),
        (4, 1, {3: 2}),
        (4, 3, {7: 1.08}),
        (6, 1, {1: 1.06}),
        (1, 4, {2: 1.3}),
    ],
)
def test_the_slow_ranks_are_named_and_their_repair_is_predicted(tmp_path, stages, copies, slow, named):
    healthy = Schedule(stages, copies, named=named)
    run = replace(healthy, slow=slow).run(tmp_path)
    assert len(match_collectives(run)) == len(read_collectives(run))
    assert [ranks for _, ranks in blamed(run)] == [tuple(slow)]
    result = replay(run, fixing(*slow))
    assert abs(result.error) < 0.002
    assert result.predicted_ns == pytest.approx(healthy.step_ns(), rel=0.01)
    (finding,) = (each for each in find(run) if each.ranks)
    assert finding.estimated_step_ns == pytest.approx(healthy.step_ns(), rel=0.01)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("stages", "copies", "count"), [(2, 2, 6), (4, 1, 12), (5, 2, 7)])
def test_a_balanced_pipeline_has_the_textbook_bubble_and_no_culprit(tmp_path, stages, copies, count, named):
    schedule = Schedule(stages, copies, count, named=named)
    run = schedule.run(tmp_path)
    assert pipelines_of(run).stages == {f"r{rank}": rank // copies for rank in range(schedule.ranks)}
    bubble_ns = 1000 * (stages - 1) * (FORWARD_US + BACKWARD_US)
    for time in pipeline_time(run).values():
        assert time.total_ns / schedule.steps == pytest.approx(bubble_ns, rel=0.05)
    (finding,) = find(run)
    assert (finding.kind, finding.ranks) == ("pipeline_bubble", ())
    assert f"with {count} micro-batches" in finding.message
    doubled = replace(schedule, micro_batches=2 * count, size=0.5)
    assert finding.estimated_step_ns == pytest.approx(doubled.step_ns(), rel=0.02)


def test_one_slow_rank_hides_another(tmp_path):
    healthy = Schedule(3, 3)
    run = replace(healthy, slow={1: 1.8, 8: 1.6}).run(tmp_path)
    assert blamed(run) == [("straggler", (1,)), ("straggler", (8,))]
    assert replay(run, fixing(1)).predicted_ns == pytest.approx(
        replace(healthy, slow={8: 1.6}).step_ns(), rel=0.01
    )
    assert find(run)[-1].saves_ns == 0
    assert together(run).saves_ns > 2 * sum(each.saves_ns for each in find(run) if each.ranks)


@pytest.mark.parametrize(("stages", "copies"), [(1, 4), (1, 16), (2, 8)])
def test_uneven_micro_batches_have_no_culprit(tmp_path, stages, copies):
    run = Schedule(stages, copies, micro_batches=3, steps=6, uneven=3).run(tmp_path)
    assert blamed(run) == []
    assert find(run)[0].kind == "imbalance"


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("ahead_us", [(0, 400, -300, 200), (0, 30_000, 0, -8_000)])
def test_stages_on_hosts_with_their_own_clocks(tmp_path, ahead_us, named):
    run = Schedule(4, 2, slow={5: 1.5}, named=named, ahead_us=ahead_us).run(tmp_path)
    assert [each for each in blamed(run) if each[0] != "clock_skew"] == [("straggler", (5,))]
    assert replay(run, fixing(5)).predicted_ns == pytest.approx(Schedule(4, 2).step_ns(), rel=0.01)
    offsets_ns = [clock.offset_ns for clock in estimate_clocks(run)]
    assert [each - offsets_ns[0] for each in offsets_ns] == pytest.approx(
        [1000 * us for us in ahead_us], abs=1e4
    )


@pytest.mark.parametrize("seed", [15, 17, 19])
def test_long_sequences_in_one_pipeline_make_none_of_its_ranks_slow(tmp_path, seed):
    assert blamed(Schedule(2, 2, micro_batches=4, steps=2, uneven=2, seed=seed).run(tmp_path)) == []


def test_all_to_alls_in_bare_sendrecv_kernels_are_no_pipeline(tmp_path):
    for rank in range(4):
        events = [t.annotation("actor_update", 0, 606_000)]
        for start in range(0, 606_000, 101_000):
            done = start + (100_000 if rank == 2 else 50_000)
            events += [
                t.kernel(start, done),
                t.kernel(done, start + 101_000, "ncclDevKernel_SendRecv", stream=20),
            ]
        t.write_trace(tmp_path / f"{rank}.json", events, rank=rank, world=4)
    run = t.load(tmp_path)
    assert pipelines_of(run).stages == {}
    assert blamed(run) == [("straggler", (2,))]


def test_the_critical_path_is_as_long_as_the_steps_and_follows_the_slow_rank(tmp_path):
    run = Schedule(4, 2, slow={3: 2}).run(tmp_path)
    path = critical_path(run)
    assert sum(time.total_ns for time in path.values()) == pytest.approx(
        replay(run).steps["measured_ns"].sum(), rel=0.01
    )
    assert max(path, key=lambda label: path[label].total_ns) == "r3"


@pytest.mark.parametrize("factor", [0.5, 2])
def test_the_replayed_run_has_the_predicted_steps(tmp_path, factor):
    run, change = Schedule(2, 2).run(tmp_path), Change(scale=(("actor_update", factor),))
    result, drawn = replay(run, change), replayed_run(run, change)
    assert result.predicted_ns == pytest.approx(factor * result.measured_ns, rel=0.01)
    bounds = drawn.lane_steps.filter(lane="r0")
    assert list(bounds["end_ns"] - bounds["start_ns"]) == pytest.approx(
        list(result.steps["predicted_ns"]), rel=0.01
    )
    assert drawn.lanes[0].timeline.compute.total_ns == pytest.approx(
        factor * run.lanes[0].timeline.compute.total_ns, rel=0.01
    )


class SlowInOneStep(Schedule):
    def program(self, rank, step):
        return Schedule.program(self if step == 2 else replace(self, slow={}), rank, step)


@pytest.mark.parametrize(("factor", "found"), [(1.15, []), (1.5, [("straggler", (1,))])])
def test_a_stage_that_is_slow_in_one_step_needs_a_larger_lead(tmp_path, factor, found):
    assert blamed(SlowInOneStep(slow={1: factor}).run(tmp_path)) == found


def test_a_pipeline_that_was_matched_in_part_gets_no_bubble_of_the_wrong_depth(tmp_path):
    Schedule(3, 1, named=True).run(tmp_path)
    first = min(tmp_path.glob("*.json"))
    first.write_text(
        first.read_text()
        .replace("ncclDevKernel_SendRecv", "ncclDevKernel_Generic")
        .replace('"Collective name"', '"x"')
    )
    run = t.load(tmp_path)
    assert set(pipelines_of(run).stages) == {"r1", "r2"}
    assert "pipeline_bubble" not in [each.kind for each in find(run)]
