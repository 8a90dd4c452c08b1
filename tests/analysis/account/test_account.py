"""The account: an example of each cause with its exact time, and the sums on any run."""

import json
from collections import Counter
from functools import partial

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings, strategies as st
from simulator import ClockSkew, Scenario, StarvedPool, simulate

from rl_insight_tui.analysis.account import thresholds
from rl_insight_tui.analysis.account.gaps import longest_gaps, with_causes
from rl_insight_tui.analysis.account.host_activity import host_activities
from rl_insight_tui.analysis.account.lane_causes import recorded
from rl_insight_tui.analysis.account.totals import account, evidence_at
from rl_insight_tui.analysis.account.verdict import verdict
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.findings.rules import find
from rl_insight_tui.findings.triage import triage
from rl_insight_tui.render.bars import bar_lines
from rl_insight_tui.render.theme import to_ascii
from rl_insight_tui.report.account import account_bars
from rl_insight_tui.report.document import Bars
from tests import traces as t
from tests.traces import SAMPLES, US, load, write_trace

MS = 1000  # of the traces' microseconds


def run_of(folder, *ranks, world=None, **options):
    for rank, events in enumerate(ranks):
        write_trace(folder / f"{rank}.json", events, rank=rank, world=world or len(ranks), host="a")
    return load(folder, **options)


def ms(make, start, end, *args, **fields):
    """An event in milliseconds, from a start that is not 0."""
    return make((1 + start) * MS, (1 + end) * MS, *args, **fields)


def phase(name, start, end):
    return t.annotation(name, (1 + start) * MS, (1 + end) * MS)


def times_ms(run, **chosen):
    found = Counter()
    for cause, time_ns in account(run, **chosen).select("cause", "time_ns").rows():
        found[cause] += time_ns / (MS * US)
    return dict(found)


def shares(run, pool):
    return Counter(dict(account(run).filter(pool=pool).group_by("cause").agg(pl.sum("share")).rows()))


LATE_ARRIVAL = [ms(t.kernel, 0, 60), ms(t.nccl, 60, 100)], [ms(t.kernel, 0, 90), ms(t.nccl, 90, 100)]


def test_a_collective_is_a_wait_and_a_transfer(tmp_path):
    run = run_of(tmp_path, *LATE_ARRIVAL)
    assert times_ms(run) == {"compute": 75, "transfer": 10, "wait_rank": 15}
    assert times_ms(run, lanes=run.lanes[1:]) == {"compute": 90, "transfer": 10}
    assert evidence_at(run, "train", "wait_rank")[0].label == "r0"


def test_with_a_member_missing_nothing_is_called_a_transfer(tmp_path):
    assert times_ms(run_of(tmp_path, *LATE_ARRIVAL, world=4)) == {"compute": 75, "comm": 10, "wait_rank": 15}


def rollout_then_update(finish, start):
    return [
        phase("generate_sequences", 0, finish),
        ms(t.kernel, 0, finish),
        phase("update_actor", start, start + 30),
        ms(t.kernel, start, start + 30),
    ]


def test_a_barrier_is_a_wait_for_the_last_rank_and_then_for_the_driver(tmp_path):
    run = run_of(tmp_path, rollout_then_update(10, 70), rollout_then_update(50, 70))
    assert times_ms(run) == {"compute": 60, "wait_rank": 20, "driver": 20}
    assert with_causes(run, longest_gaps(run)).select("lane", "cause_key", "cause").rows() == [
        ("r0", "wait_rank", "waiting for r1, which finished rollout_generate 40.0 ms later"),
        ("r1", "driver", "between phases"),
    ]


def test_the_driver_is_not_blamed_alone_while_ranks_are_missing(tmp_path):
    found = verdict(run_of(tmp_path, rollout_then_update(10, 70), world=2))
    assert found.message.startswith("Idle between phases") and "ranks that are not loaded" in found.message


def test_a_rank_that_is_late_for_a_phase_is_not_waiting_for_those_who_finish_it(tmp_path):
    run = run_of(tmp_path, rollout_then_update(10, 10), rollout_then_update(10, 70))
    assert "wait_rank" not in times_ms(run, lanes=run.lanes[1:])


def test_idle_time_takes_a_cause_only_from_evidence(tmp_path):
    events = [
        phase("update_actor", 0, 100),
        ms(t.kernel, 0, 20),
        ms(t.operator, 20, 50, "aten::nonzero"),
        ms(t.kernel, 50, 60),
        t.launch(61.45 * MS, 1),
        ms(t.kernel, 60.5, 70, correlation=1),
        ms(t.memcpy, 80, 100),
    ]
    assert times_ms(run_of(tmp_path, events)) == pytest.approx(
        {"compute": 39.5, "copy": 20, "launch": 0.5, "host": 30, "unexplained": 10}
    )


def test_the_profilers_own_cost_is_no_finding(tmp_path):
    events = [
        ms(t.kernel, 0, 40),
        ms(t.operator, 40, 70),
        ms(partial(t.span, "overhead", "Activity Buffer Request"), 40, 70),
        ms(t.kernel, 70, 100),
    ]
    run = run_of(tmp_path, events)
    assert (times_ms(run), find(run)) == ({"compute": 70, "profiler": 30}, [])
    assert "profiler" in with_causes(run, longest_gaps(run))["cause"][0]


def test_a_wait_for_a_rank_that_the_profiler_holds_is_its_cost_too(tmp_path):
    overhead = ms(partial(t.span, "overhead", "Activity Buffer Request"), 50, 80)
    held = [ms(t.kernel, 0, 50), overhead, ms(t.nccl, 80, 81), ms(t.kernel, 81, 100)]
    run = run_of(tmp_path, [ms(t.kernel, 0, 50), ms(t.nccl, 50, 81), ms(t.kernel, 81, 100)], held)
    assert times_ms(run) == pytest.approx(
        {"compute": 69, "transfer": 1, "profiler": 30, "wait_rank": 0}, abs=1
    )


def test_a_joined_log_names_what_the_driver_did(tmp_path):
    events = rollout_then_update(1000, 3000)
    for rank in range(2):
        write_trace(tmp_path / t.verl_name(rank), events, rank=rank, world=2)
    timers = {"gen": 1, "reward": 1.95, "update_actor": 0.03, "step": 3.03}
    line = " - ".join(f"timing_s/{name}:{took:.3f}" for name, took in timers.items())
    t.write(tmp_path / "train.log", "".join(f"step:{step} - {line}\n" for step in (1, 2)))
    run = load(tmp_path)
    assert verdict(run).cause == "driver" and "(reward 1.95 s)" in verdict(run).message
    assert with_causes(run, longest_gaps(run))["cause"][0] == "between phases: the log times reward 1.95 s"
    (bubble,) = find(run)
    assert "the log times reward 1.95 s" in bubble.message and "reward" in bubble.hint


def test_a_log_has_an_account_and_a_verdict_too():
    result = triage(load(SAMPLES / "verl_log"))
    assert result.account["time_ns"].sum() == result.step_ns
    assert result.account.filter(phase="reward")["cause"].to_list() == ["driver"]
    assert result.verdict.cause == "compute"


def test_a_capture_that_opens_late_is_not_idle(tmp_path):
    run = run_of(tmp_path, [ms(t.kernel, 0, 100)], [ms(t.kernel, 40, 100)])
    assert times_ms(run) == {"compute": 80, "not_captured": 20}


@pytest.mark.parametrize("offset_s", [0, -3, 3])
def test_a_wait_for_a_pool_is_never_the_drivers_whatever_its_clock(tmp_path, offset_s):
    skew = (ClockSkew(host=1, offset_ns=offset_s * 10**9),) if offset_s else ()
    simulate(Scenario(placement="separate", steps=3, faults=(StarvedPool(), *skew)), tmp_path)
    run = load(tmp_path)
    waiting = shares(run, "train")
    assert waiting["wait_pool"] > 0.2 and waiting["driver"] < 0.01
    assert "bubble" not in {finding.kind for finding in find(run)}


def test_ray_actors_wait_for_the_pool_that_works():
    run = load(SAMPLES / "ray_ppo")
    assert shares(run, "Learner")["wait_pool"] > 0.8
    assert shares(run, "EnvRunner")["wait_rank"] > 0.2  # one runner is slow
    assert all(shares(run, lane.pool)["unexplained"] < 0.01 for lane in run.lanes)


def test_many_small_gaps_make_a_finding_though_each_step_has_few(tmp_path):
    events = []
    for number in range(200):
        start = 10 + number * 100
        events += [t.launch(start + 90, number), t.kernel(start + 93, start + 100, correlation=number)]
        if number % 20 == 0:
            events.append(t.annotation(f"ProfilerStep#{number // 20}", start, start + 2000))
    run = run_of(tmp_path, events)
    assert [finding.kind for finding in find(run)] == ["launch_bound"]
    assert (
        verdict(run).message == "Host-bound: the device spends 93% of the step waiting for the next launch."
    )


@pytest.mark.parametrize("events_sampled", [10**6, 400])
def test_the_verdict_names_the_largest_class_of_kernel(tmp_path, monkeypatch, events_sampled):
    monkeypatch.setattr(thresholds, "EVENTS_SAMPLED", events_sampled)
    events = []
    for start in range(0, 4000, 4):
        events += [ms(t.kernel, start, start + 3, "cutlass_gemm"), ms(t.kernel, start + 3, start + 4, "mine")]
    found = verdict(run_of(tmp_path, events))
    assert (found.cause, found.share) == ("compute", 1)
    about = "about " * (events_sampled < len(events))
    assert (
        found.message
        == f"Compute-bound: the device works 100% of the time; {about}75% of that is matrix products."
    )


def test_the_verdict_is_about_the_job_and_says_what_is_missing(tmp_path):
    found = verdict(run_of(tmp_path, [ms(t.kernel, 0, 20)], [ms(t.kernel, 80, 100)]))
    assert (found.cause, found.share) == ("compute", pytest.approx(0.2))
    assert "bound" not in found.message and "80% was not recorded" in found.message


@pytest.mark.parametrize("cells", [10, 37, 100])
def test_the_bar_is_exact_and_needs_no_colour(tmp_path, cells):
    [line] = bar_lines(Bars(account_bars(account(run_of(tmp_path, *LATE_ARRIVAL)))), cells + 7)
    bar = to_ascii(line.plain).split("s ", 1)[1]
    assert len(bar) == cells
    assert (bar.index("x"), bar[0]) == (round(0.85 * cells), "#")
    assert ("compute 75%" in bar) == (cells > 10)


def spans(makers):
    return st.builds(
        lambda make, start, length: make(10 + start * 3001, 10 + (start + length) * 3001),
        st.sampled_from(makers),
        st.integers(0, 40),
        st.integers(1, 20),
    )


RANGES = ("actor_update", "generate_sequences", "ProfilerStep#2", "ProfilerStep#3")
EVENT = spans([t.kernel, t.nccl, t.memcpy, t.operator, *(partial(t.annotation, name) for name in RANGES)])


@settings(max_examples=40, phases=[Phase.generate])
@given(ranks=st.lists(st.lists(EVENT, min_size=1, max_size=10), min_size=1, max_size=3))
def test_every_instant_has_one_cause_and_the_rows_add_up(tmp_path_factory, ranks):
    run = run_of(tmp_path_factory.mktemp("any"), *ranks)
    for lane in run.lanes:
        times = recorded(run, lane).times.values()
        assert sum(time.total_ns for time in times) == Intervals.union(times).total_ns
        assert not lane.has_states or not len(lane.timeline.captured - Intervals.union(times))
    result = triage(run)
    for pool, step_ns in result.breakdown.select("pool", "step_ns").unique().rows():
        assert result.account.filter(pool=pool)["time_ns"].sum() == step_ns
    assert (result.account["time_ns"] > 0).all()
    assert with_causes(run, longest_gaps(run))["cause_key"].null_count() == 0


@settings(max_examples=30, phases=[Phase.generate])
@given(calls=st.lists(spans([t.operator]), min_size=1, max_size=12), seed=st.integers(0, 99))
def test_the_host_call_of_each_gap_is_the_shortest_that_covers_most_of_it(tmp_path_factory, calls, seed):
    calls = [call | {"name": f"op{number}"} for number, call in enumerate(calls)]
    run = run_of(tmp_path_factory.mktemp("calls"), [t.kernel(10, 11), *calls, t.kernel(200_000, 200_001)])
    gaps = Intervals.of(*np.sort(np.random.default_rng(seed).integers(0, 199_000 * US, 80)).reshape(-1, 2).T)

    def plainly(start_ns, end_ns):
        start, end = start_ns / US + 10, end_ns / US + 10
        covering = [
            c for c in calls if 2 * (min(c["ts"] + c["dur"], end) - max(c["ts"], start)) > end - start
        ]
        return min(reversed(covering), key=lambda call: call["dur"])["name"] if covering else None

    found = [activity and activity.name for activity in host_activities(run, run.lanes[0], gaps)]
    assert found == list(map(plainly, gaps.starts, gaps.ends))


@pytest.mark.parametrize(
    "pattern",
    [
        "public/kineto/*",
        "public/kineto/tracelens-inference/*",
        "public/ascend-*/*",
        "public/nsys-*/*/*.sqlite",
        "public/ray/*",
        "public/runs/*/",
        "captured/verl-*",
        "captured/ppo_*",
        "captured/pairs/*/faulty",
    ],
)
def test_real_runs_leave_little_unexplained(corpus, pattern):
    paths = sorted(corpus.glob(pattern))
    assert paths
    for path in paths:
        run = load(path)
        for (pool,), rows in account(run).group_by("pool"):
            assert rows.filter(cause="unexplained")["share"].sum() <= 0.05, (path, pool)
            assert rows["share"].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("path", "cause", "words"),
    [
        ("public/kineto/tracelens-h100", "compute", "28% matrix products"),
        ("public/kineto/hta-alexnet", "host", "cudaDeviceGetStreamPriorityRange"),  # a call of 30 s
        ("public/kineto/hta-nccl_parser_config", "launch", "launch, mostly in forward,"),
        ("public/kineto/hta-cpu_only", "comm", "15% is drawn as idle, but no operator"),
        ("public/kineto/tracelens-inference/sglang_decode", "compute", "98% was not recorded"),
        ("public/ascend-text/msinsight-level1", "wait_rank", "not loaded"),  # both ranks wait at once
        ("public/ascend-db/msinsight-level0", "comm", "Communication-bound"),  # level 0 times no transit
        ("captured/verl-faults", "wait_rank", "actor_update"),
        ("captured/pairs/pipeline/fixed", "compute", "pipeline"),
        ("captured/ppo_new_slow_runner2", "compute", "slower peer"),
    ],
)
def test_the_verdicts_of_real_runs(corpus, path, cause, words):
    found = verdict(load(corpus / path))
    assert found.cause == cause
    assert words in found.message


def test_a_balanced_pipeline_waits_for_as_many_turns_as_it_has_further_stages(corpus):
    rows = account(load(corpus / "captured/pairs/pipeline/fixed")).filter(phase="actor_update")
    waiting_ns = rows.filter(cause="pipeline")["time_ns"].sum()
    assert waiting_ns / rows["time_ns"].sum() == pytest.approx(3 / (12 + 3), abs=0.04)


def test_a_wait_in_a_call_of_another_pool_is_a_wait_for_that_pool(corpus):
    waiting = shares(load(corpus / "captured/pairs/disaggregated/faulty"), "train")
    assert waiting["wait_pool"] > 0.1 > 10 * waiting["wait_rank"]


def test_compute_and_copy_agree_with_the_expected_totals(corpus):
    """The steps leave out some work before and after them, which is measured here from the lane."""
    for path, totals in json.loads((corpus / "expected.json").read_text()).items():
        run = load(corpus / path)
        times, steps = recorded(run, run.lanes[0]).times, run.lane_steps
        inside = Intervals.of(steps["start_ns"], steps["end_ns"]) or Intervals.between(0, run.end_ns)
        rows = account(run, steps=steps["step"].to_list() or None)
        for cause in ("compute", "copy"):
            if f"{cause}_ns" in totals:
                accounted_ns = rows.filter(cause=cause)["time_ns"].sum() * max(len(steps), 1)
                outside_ns = (times[cause] - inside).total_ns
                assert accounted_ns + outside_ns == pytest.approx(totals[f"{cause}_ns"], abs=1000), path


def test_the_time_after_a_rank_closed_its_capture_is_never_judged(tmp_path):
    for rank, finish in enumerate((10, 70)):
        for stage, start, end in (("actor_compute_log_prob", 0, finish), ("actor_update", 80, 100)):
            path = tmp_path / stage / f"prof_rank-{rank}_{rank}_{start}.json"
            write_trace(path, [ms(t.kernel, start, end)], rank=rank, world=2, host="a")
    assert times_ms(load(tmp_path)) == {"compute": 60, "not_captured": 30, "profiler": 10}


def test_the_pauses_between_slow_iterations_are_not_the_drivers(tmp_path):
    simulate(Scenario(placement="separate", step_ns=30 * 10**9), tmp_path)
    found = shares(load(tmp_path), "rollout")
    assert found["driver"] < 0.005 and found["launch"] > 0.1
