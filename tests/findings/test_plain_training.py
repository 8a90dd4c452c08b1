"""Data-parallel jobs with no driver, whose ranks meet only in the backward pass. Times are milliseconds."""

import random

import pytest

from rl_insight_tui.findings.triage import triage
from rl_insight_tui.findings.verdict import has_culprit
from tests import traces as t
from tests.findings.ranks import at, call, phase, work

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
RANKS, STEPS = 4, 8
# The ranges that a user adds to torch's own, each from one point of a step to another.
STYLES = {
    "none": {},
    "forward": {"forward": ("loaded", "forwarded")},
    "all but loading": {"train_step": ("loaded", "end")},
    "all": {
        "data": ("loading", "loaded"),
        "forward": ("loaded", "forwarded"),
        "backward": ("forwarded", "end"),
    },
}
styles = pytest.mark.parametrize("style", STYLES)


def job(folder, style, pause=lambda *_: 0, load=lambda *_: 1, scale=lambda *_: 1, has_schedule=True):
    """Each function takes a rank and a step. With the defaults, a step takes 124 ms."""
    events, start = [[] for _ in range(RANKS)], 0
    for step in range(1, STEPS + 1):
        points, parts = [], [scale(rank, step) for rank in range(RANKS)]
        for rank in range(RANKS):
            loading = start + pause(rank, step)
            loaded = loading + load(rank, step)
            points.append({"loading": loading, "loaded": loaded, "forwarded": loaded + 40 * parts[rank]})
        reduced = 0
        for bucket in (1, 2, 3):
            ready = [own["forwarded"] + 25 * bucket * part for own, part in zip(points, parts, strict=True)]
            before, reduced = reduced, max(*ready, reduced) + 3
            for own, done, part in zip(events, ready, parts, strict=True):
                own += [work(done - 25 * part, done), call(max(done, before), reduced)]
        end = reduced + 5
        for own, point in zip(events, points, strict=True):
            own += [work(point["loaded"], point["forwarded"]), work(reduced, end)]
            own += [
                phase(point["loading"] + 0.01, point["loaded"] - 0.01, LOADER),
                phase(point["loaded"] + 0.01, point["forwarded"] - 0.01, "DistributedDataParallel.forward"),
                phase(reduced, end - 0.01, "Optimizer.step#AdamW.step"),
            ]
            point["end"] = end
            own += [phase(point[first], point[last], name) for name, (first, last) in STYLES[style].items()]
            if has_schedule:
                own.append(phase(start, end, f"ProfilerStep#{step}"))
        start = end
    for rank, own in enumerate(events):
        t.write_trace(folder / f"{rank}.json", own, rank=rank, world=RANKS)
    return t.load(folder)


def about_ranks(result):
    kinds = ("stall", "straggler", "long_tail", "imbalance")
    return [(each.kind, each.ranks) for each in result.findings if each.kind in kinds]


@styles
def test_a_healthy_job_has_its_steps_and_no_culprit(tmp_path, style):
    run = job(tmp_path, style, has_schedule=False)
    assert run.lane_steps["step"].n_unique() == STEPS
    assert about_ranks(triage(run)) == []


@styles
def test_a_slow_device_is_priced_in_every_phase_that_it_slows(tmp_path, style):
    result = triage(job(tmp_path, style, scale=lambda rank, _: 1.5 if rank == 1 else 1))
    assert about_ranks(result) == [("straggler", (1,))]
    assert result.findings[0].saves_ns == pytest.approx((40 + 75) / 2 * 1e6, rel=0.03)


@styles
def test_a_rank_with_a_slow_loader_is_named(tmp_path, style):
    result = triage(job(tmp_path, style, load=lambda rank, _: 101 if rank == 2 else 1))
    assert about_ranks(result) == [("stall", (2,))]
    assert result.findings[0].saves_ns == pytest.approx(100e6, rel=0.03)
    assert LOADER in result.findings[0].message


@styles
def test_a_rank_that_saves_a_checkpoint_between_steps_is_named(tmp_path, style):
    result = triage(job(tmp_path, style, pause=lambda rank, step: 800 if (rank, step) == (0, 5) else 0))
    assert about_ranks(result) == [("stall", (0,))]
    assert result.findings[0].steps == (5,)
    assert result.findings[0].saves_ns == pytest.approx(800e6 / STEPS, rel=0.03)


@styles
@pytest.mark.parametrize("seed", range(3))
def test_a_loader_that_is_erratic_on_every_rank_blames_none(tmp_path, style, seed):
    lucky = {(0, 3): 5, (1, 3): 6, (2, 3): 4, (3, 3): 60}
    chance = random.Random(seed)
    run = job(tmp_path, style, load=lambda *key: lucky.get(key) or chance.uniform(1, 80))
    assert not any(has_culprit(run, each) for each in triage(run).findings)


@pytest.mark.parametrize("style", ["none", "all"])
@pytest.mark.parametrize("seed", range(3))
def test_a_loader_with_a_long_tail_on_every_rank_is_no_stall(tmp_path, style, seed):
    chance = random.Random(seed)
    run = job(tmp_path, style, load=lambda *_: 8 * chance.lognormvariate(0, 1))
    assert not any(has_culprit(run, each) for each in triage(run).findings)


@styles
def test_a_little_logging_on_rank_0_is_no_stall(tmp_path, style):
    chance = random.Random(0)
    run = job(tmp_path, style, pause=lambda rank, _: 5 * (rank == 0), scale=lambda *_: chance.gauss(1, 0.02))
    assert about_ranks(triage(run)) == []


@styles
def test_uneven_batches_are_found_wherever_the_collectives_lie(tmp_path, style):
    run = job(tmp_path, style, scale=lambda rank, step: 1.5 if rank == step % RANKS else 1)
    assert about_ranks(triage(run)) == [("imbalance", ())]


def test_the_verdict_names_a_call_that_holds_up_every_step(tmp_path):
    events = []
    for start in range(0, 500, 100):
        events += [
            phase(start, start + 100, f"ProfilerStep#{start // 100 + 2}"),
            work(start + 70, start + 100),
        ]
        events.append(at(t.operator, start, start + 70, "aten::stack"))
    assert (
        "mostly in aten::stack" in triage(t.load(t.write_trace(tmp_path / "0.json", events))).verdict.message
    )


@pytest.mark.parametrize(("slow_step", "step_ms"), [(1, 124), (4, 374)])
def test_only_a_first_step_is_left_out_as_a_warm_up(tmp_path, slow_step, step_ms):
    result = triage(job(tmp_path, "none", load=lambda _, step: 2001 if step == slow_step else 1))
    assert result.step_ns == pytest.approx(step_ms * 1e6, rel=0.001)
    assert result.verdict.share == pytest.approx(120 / step_ms, rel=0.05)
    assert bool(result.findings) == (slow_step != 1)
    assert any("step 1 (a warm-up of 2.12 s)" in note for note in result.notes) == (slow_step == 1)


def test_one_long_stop_with_no_cause_does_not_hide_the_call_behind_the_others(tmp_path):
    events = [work(600, 610), work(810, 820)]
    for start in range(0, 600, 100):
        events += [at(t.operator, start, start + 70, "aten::stack"), work(start + 70, start + 100)]
    found = triage(t.load(t.write_trace(tmp_path / "0.json", events))).findings
    assert [("aten::stack" in each.message, each.saves_ns) for each in found] == [
        (True, 420e6),
        (False, 200e6),
    ]
