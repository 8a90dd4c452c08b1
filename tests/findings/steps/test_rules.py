"""The findings, the account, the GPU samples and the scaling of logs, against what was planted."""

import json
import random

import pytest

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.series.account import log_account, log_verdict
from rl_insight_tui.analysis.series.gpus import run_gpus, use_by_phase
from rl_insight_tui.analysis.series.whatif import changed_steps
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.findings.rules import find
from sample_traces.log_writers import event_file, verl_line
from tests.traces import SAMPLES, load

S, LOOP = 10**9, "timing_s/agent_loop/"
WANDB = SAMPLES / "verl_wandb"


@pytest.fixture
def logged(tmp_path):
    """A run of steps that take 60 s to generate and 30 s to update, but for what `changes` gives a step."""

    def run(changes, steps=6):
        lines = []
        for step in range(1, steps + 1):
            own = {"gen": 60, "update_actor": 30} | changes(step)
            timers = {f"timing_s/{name}": value for name, value in own.items() if "/" not in name}
            step_s = sum(
                value for key, value in timers.items() if "profile" not in key and "async" not in key
            )
            others = {key: value for key, value in own.items() if "/" in key}
            lines.append(verl_line(step, others | timers | {"timing_s/step": step_s}))
        (tmp_path / "train.log").write_text("".join(lines))
        return load(tmp_path / "train.log")

    return run


def losses(run):
    return [(each.kind, each.saves_ns and round(each.saves_ns / S, 1)) for each in find(run)]


def engine(mean_s, max_s):
    return {LOOP + "generate_sequences/mean": mean_s, LOOP + "generate_sequences/max": max_s}


def causes(run):
    return {(phase, cause): ns / S for _, phase, cause, ns, _ in log_account(run, run.log).rows()}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (engine(20, 58), [("long_tail", 38)]),
        (engine(50, 58), []),
        (engine(90, 200), []),
        (
            engine(18, 20) | {LOOP + "tool_calls/mean": 5, LOOP + "slowest/tool_calls": 45},
            [("tool_wait", 40)],
        ),
        (engine(59, 59) | {LOOP + "tool_calls/mean": 50}, [("tool_wait", 50)]),
        ({"global_seqlen/mean": 100, "global_seqlen/balanced_max": 150}, [("imbalance", 10)]),
        ({"global_seqlen/mean": 100, "global_seqlen/max": 150, "global_seqlen/balanced_max": 100}, []),
        (engine(20, 85) | {"generate_async": 90}, [("starved_pool", 60)]),
        (engine(5, 25) | {"generate_async": 25, "gen": 0.001}, []),
        ({"gen": 1, "fully_async/rollouter/idle_ratio": 0.6}, [("starved_pool", None)]),
        (engine(18, 20) | {LOOP + "compute_score/mean": 30}, [("tool_wait", 30)]),
        (
            engine(18, 20) | {LOOP + "slowest/tool_calls": 30, LOOP + "slowest/compute_score": 25},
            [("tool_wait", 30), ("tool_wait", 10)],
        ),
        ({"reward": 40}, [("bubble", 40)]),
        ({"reward": 10, "update_weights": 10}, []),
    ],
)
def test_the_keys_explain_a_rollout(logged, keys, expected):
    assert losses(run := logged(lambda step: keys)) == expected
    assert all(each.is_ceiling for each in find(run) if each.saves_ns)


@pytest.mark.parametrize(("at_cap", "is_advised"), [(0.01, True), (0.45, False)])
def test_a_cap_is_advised_only_where_few_responses_reach_it(logged, at_cap, is_advised):
    (found,) = find(logged(lambda step: engine(20, 58) | {"response_length/clip_ratio": at_cap}))
    assert ("Cap the" in found.hint) is is_advised


@pytest.mark.parametrize("follows", [True, False])
def test_lengths_alone_show_a_tail_only_if_generation_follows_the_longest(logged, follows):
    def changes(step):
        longest = 3000 + 150 * (step % 5)
        return {
            "response_length/mean": 500,
            "response_length/max": longest,
            "gen": longest / 50 if follows else 60 + step % 2,
        }

    assert losses(logged(changes, 20)) == ([("long_tail", 56)] if follows else [])


@pytest.mark.parametrize(
    "slow", [range(41, 101), range(30, 50), range(1, 31)], ids=["rise", "episode", "fall"]
)
def test_a_shift_is_found_with_the_series_that_moved(logged, slow):
    rng = random.Random(1)

    def changes(step):
        noise = {f"noise/{n}": rng.gauss(1, 0.1) for n in range(30)} | {"actor/lr": step / 100}
        moved = {"engine/preempted": 50 if step in slow else 2, "response_length/mean": rng.gauss(500, 10)}
        return noise | moved | {"gen": rng.gauss(90 if step in slow else 60, 2)}

    (found,) = find(logged(changes, 100))
    assert (found.phase, found.steps) == ("rollout_generate", tuple(slow))
    assert found.lost_ns == pytest.approx(30 * len(slow) * S, rel=0.06)
    assert found.message.split("; ")[1].startswith("responses did not grow")
    assert found.message.split("; ")[2:] == ["with it moved engine/preempted 2 → 50"]


@pytest.mark.parametrize(("by_mean", "expected"), [(0, [("long_tail", 54)]), (1, [])])
def test_responses_at_the_cap_show_a_tail_only_if_generation_ignores_the_mean(logged, by_mean, expected):
    def changes(step):
        factor = 0.8 if step % 2 else 1.2
        return {
            "response_length/mean": 800 * factor,
            "response_length/max": 8000,
            "gen": 60 * factor**by_mean,
        }

    assert losses(logged(changes, 20)) == expected


@pytest.mark.parametrize(
    ("keys", "phase", "saves_s"),
    [
        ({"perf/total_num_tokens": 500}, "actor_update", 7.5),
        ({"perf/total_num_tokens": 500, "update_actor": 20}, None, 0),  # a third of the time is fixed
        ({"perf/total_num_tokens": 2000}, None, 0),
        ({"response_length/mean": 250, "response_length/max": 500}, "rollout_generate", 15),
        ({"response_length/mean": 250}, None, 0),  # generation lasts as long as the longest
    ],
)
def test_fewer_tokens_in_the_same_time_are_a_shift(logged, keys, phase, saves_s):
    usual = {"perf/total_num_tokens": 1000, "response_length/mean": 500, "response_length/max": 1000}
    found = find(logged(lambda step: usual | (keys if step > 20 else {}), 40))
    expected = [(phase, saves_s * S, tuple(range(21, 41)), True)] if phase else []
    assert [(each.phase, each.saves_ns, each.steps, each.is_ceiling) for each in found] == expected
    assert all("50% fewer tokens, so each took 2.0 times as long" in each.message for each in found)


def test_a_drift_a_spike_and_a_tail_share_no_second(logged):
    def changes(step):
        factor = 1 if step <= 40 else 2
        gen = 60 * factor + 200 * (step == 10)
        sizes = {"response_length/mean": 500 * factor, "gen": gen, "update_actor": 30 * factor}
        return sizes | engine(gen / 3, gen)

    # With all three gone, every step generates for 20 s and updates for 30 s.
    found = find(logged(changes, 80))
    assert losses(logged(changes, 80)) == [("slow_step", 45), ("long_tail", 40), ("slow_step", 2.5)]
    assert sum(each.saves_ns for each in found) == pytest.approx((137.5 - 50) * S)
    assert "another 21.7 s a step of this is counted under slow steps" in found[1].message
    assert [each.is_ceiling for each in found] == [True, True, False]


@pytest.mark.parametrize(
    ("saved_in", "expected"), [((6,), []), ((3,), [("checkpoint", None)]), ((3, 6), [("checkpoint", 33.3)])]
)
def test_a_last_checkpoint_alone_is_not_saving_too_often(logged, saved_in, expected):
    assert losses(logged(lambda step: {"save_checkpoint": 100} if step in saved_in else {})) == expected


@pytest.mark.parametrize("name", ["testing", "validation"])
def test_a_timer_that_only_checked_whether_it_was_due_did_not_run(logged, name):
    (found,) = find(logged(lambda step: {name: 0.001 if step % 10 else 200}, 30))
    assert (found.kind, found.steps) == ("validation", (10, 20, 30)) and "in 3 of 30" in found.message


def test_an_async_openrlhf_trainer_waits_for_what_its_timers_leave(tmp_path):
    row = {"generation": 98, "make_experience": 10, "ppo_train": 20, "broadcast": 2, "step_total": 100}
    rows = [(100 * n, n, {f"train/timing/{key}": s for key, s in row.items()}) for n in range(1, 8)]
    (tmp_path / "events.out.tfevents.1").write_bytes(event_file(rows))
    assert losses(load(tmp_path)) == [("starved_pool", 68)]


def test_a_slow_iteration_leaves_a_slow_runner_its_own_delay(corpus):
    run = load(corpus / "captured/ppo_new_slow_runner2_spike")
    found = {each.kind: each for each in find(run)}
    # Iteration 6 took 2.5 s longer than usual, and in 1.8 s of that its slow runner was slower still.
    assert found["slow_step"].saves_ns * 6 == pytest.approx(0.7 * S, abs=0.1 * S)


def test_more_tokens_for_a_while_are_no_shift(logged):
    def changes(step):
        factor = 1.5 if 30 <= step < 50 else 1
        return {"gen": 60 * factor, "response_length/mean": 500 * factor}

    assert losses(logged(changes, 100)) == []


@pytest.mark.parametrize("seed", range(6))
def test_noise_raises_nothing(logged, seed):
    rng, spread = random.Random(seed), (0.02, 0.08, 0.15)[seed % 3]
    assert losses(logged(lambda step: {"gen": 60 * rng.uniform(1 - 2 * spread, 1 + 2 * spread)}, 300)) == []


def test_profiled_steps_are_the_profilers_cost_and_never_slow(logged):
    profiled = {"gen": 80, "start_profile": 2, "stop_profile": 45}
    run = logged(lambda step: profiled if step in (2, 3) else {"update_actor": 70} if step == 8 else {}, 10)
    assert [(each.kind, each.steps) for each in find(run)] == [("slow_step", (8,))]
    assert sum(s for (_, cause), s in causes(run).items() if cause == "profiler") == pytest.approx(
        2 * 67 / 10
    )


def test_the_account_adds_up_and_the_verdict_names_its_largest_cause(logged):
    run = logged(lambda step: {"reward": 4, LOOP + "tool_calls/min": 50, LOOP + "tool_calls/mean": 55})
    assert causes(run) == {
        ("rollout_generate", "driver"): 50,
        ("rollout_generate", "compute"): 10,
        ("reward", "driver"): 4,
        ("actor_update", "compute"): 30,
    }
    cause, share, message = log_verdict(run, run.log)
    assert (cause, share) == ("driver", pytest.approx(54 / 94)) and "waiting for tools 53%" in message


@pytest.mark.parametrize(
    ("keys", "scales", "step_s", "is_bound"),
    [
        ({}, {"rollout_generate": 0.5, "update": 2}, 90, False),
        ({}, {"gen": 0}, 30, False),
        ({"generate_async": 90}, {"actor_update": 0.5}, 90, True),  # rollout sets the pace
        ({"gen": 0, "update_actor": 90, "generate_async": 90} | engine(30, 70), {"update": 0.5}, 70, True),
        (
            {"gen": 0.001, "update_actor": 89.999, "generate_async": 90} | engine(30, 70),
            {"gen": 2},
            140,
            True,
        ),
        ({"generate_async": 90}, {"rollout_generate": 0.5}, 45, True),
        ({"generate_async": 90}, {"rollout_generate": 0.1}, 30, True),  # until training does
    ],
)
def test_scaling_timers(logged, keys, scales, step_s, is_bound):
    result = changed_steps(logged(lambda step: keys).log, Change(scale=tuple(scales.items())))
    frame, bound = result.steps, result.bound
    (row,) = frame.drop("step").unique().rows()
    assert row == pytest.approx((90 * S, 90 * S, step_s * S), abs=S / 100) and bound == is_bound


def test_scaling_an_unknown_timer_lists_the_known(logged):
    with pytest.raises(InputError, match="gen, update_actor"):
        changed_steps(logged(lambda step: {}).log, Change(scale=(("ref", 0.5),)))


def test_the_wandb_sample_has_what_was_planted():
    truth, run = json.loads((WANDB / "truth.json").read_text()), load(WANDB)
    found = {(each.kind, each.phase): each for each in find(run)}
    shift, save = found.pop(("slow_step", "rollout_generate")), found.pop(("slow_step", "save_checkpoint"))
    assert list(found) == [("long_tail", "rollout_generate")]
    assert shift.steps[0] == truth["shift"]["first_step"] and truth["shift"]["with"] in shift.message
    assert save.steps == (truth["slow_checkpoint_step"],)
    (log,), phases = [run.log], {timer.name: timer.phase for timer in run.log.timers.timers}
    assert [gpu.label for gpu in run_gpus(log)] == truth["gpus"]
    for name, planted in truth["gpu_percent"].items():
        assert dict(use_by_phase(log))[phases[name]] == pytest.approx(planted / 100, abs=0.015)


def test_real_runs_get_true_verdicts(corpus):
    root = corpus / "public/runs"
    expected = {
        "verl-log-tail": ("compute", "long_tail"),
        "verl-log-tools": ("driver", "tool_wait"),
        "verl-wandb-agent": ("compute", "collapse"),
        "verl-wandb-finished": ("driver", "validation"),
        "verl-tb-fully-async": ("wait_pool", "starved_pool"),
        "verl-tb-one-step-off": ("compute", "starved_pool"),
        "slime-tb-async": ("wait_pool", "starved_pool"),
    }
    for name, pair in expected.items():
        assert (log_verdict(run := load(root / name), run.log)[0], find(run)[0].kind) == pair, name
    (log,) = [load(root / "verl-wandb-agent").log]
    use = dict(use_by_phase(log))
    assert [gpu.label for gpu in run_gpus(log)] == ["gpu4", "gpu5", "gpu6", "gpu7"]
    assert (use["rollout_generate"], use["actor_update"]) == pytest.approx((0.738, 0.941), abs=0.01)


@pytest.mark.parametrize("seed", range(8))
def test_generation_that_follows_a_wandering_mean_has_no_tail(logged, seed):
    rng, walks = random.Random(seed), [0.0, 0.0]

    def changes(step):
        walks[:] = (0.9 * each + rng.gauss(0, 0.04) for each in walks)
        tokens, host = 1 + walks[0], 1 + walks[1]
        return {"response_length/mean": 800 * tokens, "response_length/max": 8192, "gen": 60 * tokens * host}

    assert "long_tail" not in dict(losses(logged(changes, 40)))
