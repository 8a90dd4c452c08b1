"""Each of verl's trainers, in several sizes and under each profiler, against what the simulator played."""

from collections import Counter
from itertools import cycle

import pytest
from log_writers import event_file
from simulator import Detail, Scenario, StarvedPool, Straggler, simulate

from rl_insight_tui.analysis.summary import DURATION_NS, by_step
from rl_insight_tui.findings.rules import find
from rl_insight_tui.loader.options import Numbers
from tests import traces as t
from tests.traces import load, problem_kinds

GEN = "rollout_generate"
BLAMING = ("long_tail", "straggler", "stall")
POOL, STARVED = dict(placement="separate"), dict(faults=(StarvedPool(),))
TRAINERS = {
    "critic": dict(critic="unprofiled"),
    "critic-profiled": dict(critic="profiled"),
    "critic-megatron": dict(critic="unprofiled", pipeline_stages=2),
    "critic-whole-step": dict(critic="unprofiled", engine_capture="step"),
    "lora": dict(lora=True),
    "lora-discrete": dict(lora=True, discrete=True, step_ns=900 * 10**9),
    "lora-ascend": dict(lora=True, discrete=True, platform="ascend"),
    "pipeline": dict(pipeline_stages=2, detail=Detail(1, 5, 4)),
    "export-pause": dict(engine_export_share=0.3),
    "export-pause-ascend": dict(engine_export_share=0.3, platform="ascend"),
    "whole-step": dict(engine_capture="step"),
    "no-rollout": dict(engine_capture="none"),
    "no-rollout-ascend": dict(engine_capture="none", platform="ascend"),
    "window": dict(engine_capture="window"),
    "colocate-async": dict(trainer="colocate_async"),
    "separate-async": dict(trainer="separate_async", **POOL),
    "separate-async-starved": dict(trainer="separate_async", rounds=2, **POOL, **STARVED),
    "separate-async-discrete": dict(trainer="separate_async", rounds=2, discrete=True, **POOL),
    "separate-async-one-step": dict(trainer="separate_async", rounds=3, steps=1, **POOL, **STARVED),
    "separate-async-trainers": dict(trainer="separate_async", engine_capture="none", steps=1, **POOL),
    "separate-async-ascend": dict(trainer="separate_async", rounds=2, platform="ascend", **POOL),
    "separate-async-ascend-discrete": dict(
        trainer="separate_async", rounds=2, platform="ascend", discrete=True, **POOL
    ),
    "fully-async-ascend-discrete": dict(trainer="fully_async", platform="ascend", discrete=True, **POOL),
    "colocate-async-ascend": dict(trainer="colocate_async", platform="ascend"),
    "one-step-off-ascend": dict(trainer="one_step_off", platform="ascend", **POOL, **STARVED),
    "one-step-off": dict(trainer="one_step_off", **POOL, **STARVED),
    "fully-async": dict(trainer="fully_async", rounds=2, steps=4, **POOL, **STARVED),
    "fully-async-ascend": dict(trainer="fully_async", rounds=3, platform="ascend", **POOL),
}
SIZES = {
    "4-vllm": dict(ranks=4, replica_size=2),
    "6-sglang": dict(ranks=6, hosts=2, replica_size=3, engine="sglang", host_name_in_trace=False),
}


def played(folder, trainer, **more):
    scenario = Scenario(
        **dict(steps=3, first_step=5, replica_size=2, detail=Detail(1, 2, 4)) | TRAINERS[trainer] | more
    )
    return scenario, simulate(scenario, folder), load(folder)


@pytest.mark.parametrize(("trainer", "size"), list(zip(TRAINERS, cycle(SIZES))))
def test_pools_steps_and_phases(tmp_path, trainer, size):
    scenario, truth, run = played(tmp_path, trainer, **SIZES[size])
    assert sorted((lane.pool, lane.rank) for lane in run.lanes) == sorted(
        (x.pool, x.rank) for x in truth.lanes
    )
    shift = 0 if truth.paths_hold_steps else scenario.first_step - 1
    assert [step + shift for step in by_step(run.step_spans)["step"]] == truth.steps
    for lane in run.lanes:
        expected, found = Counter(), Counter()
        for phase in truth.lane(lane.rank, lane.pool).phases:
            expected[phase.step, phase.phase] += phase.end_ns - phase.start_ns
        for row in run.spans.filter(lane=lane.label).drop_nulls("phase").iter_rows(named=True):
            found[row["step"] + shift, row["phase"]] += row["end_ns"] - row["start_ns"]
        assert found == pytest.approx(expected, abs=0.01 * scenario.step_ns)
    lacks_rollout = scenario.engine_capture in ("none", "window") or scenario.trainer == "one_step_off"
    kind = "no_rollout" if trainer == "separate-async-trainers" else "missing_rollout"  # they never wait
    assert set(problem_kinds(run)) == ({kind} if lacks_rollout else set())
    assert not [finding for finding in find(run) if finding.kind in (*BLAMING, "bubble", "slow_step")]


@pytest.mark.parametrize(
    "trainer",
    ["critic", "lora", "pipeline", "window", "whole-step", "separate-async", "one-step-off", "fully-async"],
)
def test_only_the_slow_rank_is_blamed(tmp_path, trainer):
    *_, run = played(tmp_path, trainer, faults=(Straggler(rank=3, factor=1.6),))
    assert {lane for each in find(run) if each.kind in BLAMING for lane in each.lanes} == {"r3"}


@pytest.mark.parametrize("trainer", ["no-rollout", "window"])
def test_unrecorded_generation_is_in_the_step_and_is_not_idle(tmp_path, trainer):
    *_, whole = played(tmp_path / "whole", trainer, engine_capture="rollout")
    *_, run = played(tmp_path / "part", trainer)
    durations_ns = [by_step(each.step_spans)["duration_ns"].to_list() for each in (run, whole)]
    assert durations_ns[0] == pytest.approx(durations_ns[1], rel=0.02)
    rollout_ns = whole.spans.filter(lane="r0", phase=GEN).select(DURATION_NS.sum()).item()
    unrecorded_share = {"no-rollout": 1, "window": 0.9}[trainer]
    assert run.lanes[0].timeline.unknown.total_ns == pytest.approx(unrecorded_share * rollout_ns, rel=0.03)
    assert run.spans["idle_ns"].sum() < whole.spans["idle_ns"].sum()
    setting = {
        "no-rollout": "rollout.profiler.tool_config.torch.discrete=True",
        "window": "profile_token_end",
    }
    assert setting[trainer] in run.problems[0].message


def test_a_filter_keeps_all_the_rounds_of_a_step(tmp_path):
    *_, run = played(tmp_path, "separate-async-starved", engine_capture="none")
    kept = load(tmp_path, steps=Numbers.parse("5"))
    assert (
        by_step(kept.step_spans)["duration_ns"].to_list()
        == by_step(run.step_spans)["duration_ns"][:1].to_list()
    )
    assert by_step(run.step_spans)["step"].to_list() == [5, 6, 7]


def test_the_engines_export_is_the_profilers_time(tmp_path):
    scenario, _, run = played(tmp_path, "export-pause")
    for lane in run.lanes:
        assert lane.profiler_time.total_ns == pytest.approx(3 * 0.3 * scenario.step_ns, rel=0.02)
        assert lane.timeline.idle_in(lane.profiler_time).total_ns == lane.profiler_time.total_ns


def test_a_logged_reward_is_no_part_of_the_export(tmp_path):
    scenario, *_ = played(tmp_path, "export-pause")
    timers = "timing_s/gen:0.26 - timing_s/reward:0.1 - timing_s/update_actor:0.17 - timing_s/step:0.65"
    (tmp_path / "train.log").write_text("".join(f"step:{step} - {timers}\n" for step in range(1, 9)))
    exports_ns = 3 * (0.3 * scenario.step_ns - 10**8)
    assert load(tmp_path).lanes[0].profiler_time.total_ns == pytest.approx(exports_ns, rel=0.05)


def test_the_pauses_between_a_steps_captures_are_the_profilers(tmp_path):
    scenario, _, run = played(tmp_path, "lora", discrete=True)
    pauses = run.lanes[0].profiler_time.at_least(0.01 * scenario.step_ns)
    # The simulator takes 3% of a step to write a file, and two of a step's three are written inside it.
    assert pauses.lengths_ns.tolist() == pytest.approx([0.03 * scenario.step_ns] * 6, rel=0.05)


def test_a_line_of_a_fully_async_log_joins_the_updates_that_it_sums(tmp_path):
    played(tmp_path, "fully-async", rounds=3, first_step=4, steps=6)
    lines = (
        f"step:{version} - training/global_step:{3 * version - 1}.0 "
        "- timing_s/update_actor:0.5 - timing_s/step:1.3\n"
        for version in range(1, 12)
    )
    (tmp_path / "train.log").write_text("".join(lines))
    (log,) = [load(tmp_path).log]
    # The lines of versions 2 and 4 also cover updates 3, 10 and 11, which were not traced.
    assert {log.timers.steps[row]: steps for row, steps in log.covered_steps.items()} == {3: (6, 7, 8)}


def test_file_names_give_the_pipeline_stage(tmp_path):
    *_, run = played(tmp_path, "pipeline")
    places = [
        (c.facts.pipeline_stage, c.facts.data_parallel_rank) for c in (lane.captures[0] for lane in run.lanes)
    ]
    assert places == [(0, 0), (0, 1), (1, 0), (1, 1)]


def engine_step(folder, step, running, wait_us):
    """An engine that records one iteration a millisecond from the first token, and then the training."""
    start = 100_000 * step
    names = [f"execute_context_{running[0]}(512)_generation_0(0)"]
    names += [f"execute_context_0(0)_generation_{count}({count})" for count in running[1:]]
    bounds = [(start + 100 + 1000 * n, start + 1100 + 1000 * n) for n in range(len(names))]
    events = [t.annotation(name, *own) for name, own in zip(names, bounds, strict=True)]
    events += [t.kernel(*own) for own in bounds]
    t.write_trace(folder / f"agent_loop_rollout_replica_0/rank0.{step}.pt.trace.json", events)
    update = start + wait_us, start + wait_us + 9000
    events = [t.profiler(start, update[1]), t.annotation("actor_update", *update), t.kernel(*update)]
    t.write_trace(folder / t.verl_name(0, step, world=1), events)


@pytest.mark.parametrize(
    ("by_step", "is_window"),
    [
        ([[64] * 10, [64] * 9 + [60]], True),
        ([[64] * 9 + [2]] * 2, False),  # it drained
        ([[64] * 10, [64] * 9], False),  # the driver stopped it, as with partial rollouts
    ],
)
def test_a_window_from_the_first_token_is_told_from_a_slow_export(tmp_path, by_step, is_window):
    for step, running in enumerate(by_step, 1):
        engine_step(tmp_path, step, running, wait_us=30_000)
    run = load(tmp_path)
    rest, none = run.lanes[0].timeline.unknown, run.lanes[0].profiler_time
    rest, none = (rest, none) if is_window else (none, rest)
    assert (rest.total_ns, none.total_ns) == (pytest.approx(40_000_000, rel=0.03), 0)
    assert ("missing_rollout" in problem_kinds(run)) == is_window


@pytest.mark.parametrize(("sync_at", "unknown_us"), [(10_000_000, 19_000_000), (29_000_000, 0)])
def test_validation_after_the_weight_sync_is_unknown_and_a_checkpoint_before_it_is_idle(
    tmp_path, sync_at, unknown_us
):
    events = [
        t.profiler(1, 30_000_000),
        t.annotation("actor_update", 10, 10_000_000),
        t.kernel(10, 10_000_000),
    ]
    t.write_trace(tmp_path / t.verl_name(0, world=1), [*events, t.nccl(sync_at, sync_at + 1_000_000)])
    run = load(tmp_path)
    assert run.lanes[0].timeline.unknown.total_ns == unknown_us * t.US
    assert [each.kind for each in find(run)] == ([] if unknown_us else ["bubble"])


@pytest.mark.parametrize(("long_steps", "kinds"), [([2], []), ([1, 2, 3], ["bubble"])])
def test_what_ends_every_step_is_no_validation(tmp_path, long_steps, kinds):
    for step in (1, 2, 3):
        update = at, done = 100_000_000 * step, 100_000_000 * step + 10_000_000
        events = [t.annotation("actor_update", *update), t.kernel(*update), t.nccl(done, done + 1_000_000)]
        events.append(t.profiler(at, at + (30_000_000 if step in long_steps else 11_000_000)))
        t.write_trace(tmp_path / t.verl_name(0, step, world=1), events)
    assert [each.kind for each in find(load(tmp_path))] == kinds


@pytest.mark.parametrize(("syncs", "steps"), [(True, [4, 5, 6]), (False, [4])])
def test_with_no_engine_only_a_weight_sync_ends_a_step(tmp_path, syncs, steps):
    events = [t.profiler(1, 30_000)]
    for start in (5000, 15_000, 25_000):
        for name, at in (("actor_compute_log_prob", start), ("actor_update", start + 2000)):
            events += [t.annotation(name, at, at + 2000), t.kernel(at, at + 2000)]
        events += [t.nccl(start + 4100, start + 4200)] * syncs
    t.write_trace(tmp_path / t.verl_name(0, 4, world=1), events)
    assert by_step(load(tmp_path).step_spans)["step"].to_list() == steps


def test_an_earlier_runs_log_is_not_joined_by_its_step_numbers(tmp_path):
    played(tmp_path, "export-pause")
    timers = "timing_s/gen:0.26 - timing_s/update_actor:0.05 - timing_s/step:0.65"
    (tmp_path / "train.log").write_text("".join(f"step:{step} - {timers}\n" for step in range(1, 9)))
    run = load(tmp_path)
    assert run.lanes and not run.log
    assert "its updates took 150 ms" in next(p.message for p in run.problems if p.kind == "log_not_joined")


@pytest.mark.parametrize(
    ("lag_s", "factor", "joins"), [(5, 1.3, True), (-3600, 1.3, False), (-3600, 1, True)]
)
def test_nor_is_one_from_another_time_unless_only_its_clock_is_wrong(tmp_path, lag_s, factor, joins):
    *_, run = played(tmp_path, "export-pause")
    update_s = run.spans.filter(phase="actor_update").select(DURATION_NS.mean()).item() / 1e9
    row = {"timing_s/step": 0.65, "timing_s/update_actor": factor * update_s}
    rows = [(run.origin_ns / 1e9 + lag_s + step, step, row) for step in range(1, 9)]
    (tmp_path / "events.out.tfevents.1.a").write_bytes(event_file(rows))
    assert bool((log := load(tmp_path).log) and log.is_joined) == joins
