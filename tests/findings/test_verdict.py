"""The verdict of a log, its advice and `whatif`, against what was planted."""

import json
import random

import pytest
from simulator import Scenario, StarvedPool, simulate

from rl_insight_tui.analysis.series.split import Split, best_split
from rl_insight_tui.findings.rules import find
from rl_insight_tui.findings.triage import triage
from sample_traces.log_writers import event_file, verl_line
from tests.traces import SAMPLES, load

S, LOOP = 10**9, "timing_s/agent_loop/generate_sequences/"
LENGTH, REWARD = "response_length/mean", "critic/score/mean"
TWO_POOLS = "trainer.nnodes=1 trainer.n_gpus_per_node=6 rollout.nnodes=1 rollout.n_gpus_per_node=6"


def values(own, rng=None, noise=0.0):
    """A step generates for 50 s and updates for 20 s, unless `own` says otherwise."""
    own = {"gen": 50, "update_actor": 20} | own
    own = {key: value * (rng.gauss(1, noise) if rng else 1) for key, value in own.items()}
    timers = {f"timing_s/{name}": value for name, value in own.items() if "/" not in name}
    step_s = sum(value for key, value in timers.items() if "async" not in key)
    return {key: value for key, value in own.items() if "/" in key} | timers | {"timing_s/step": step_s}


@pytest.fixture
def log(tmp_path):
    def write(changes, steps=40, settings="", noise=0.0, seed=0):
        rng = random.Random(seed)
        lines = (verl_line(step, values(changes(step), rng, noise)) for step in range(1, steps + 1))
        (tmp_path / "train.log").write_text(
            f"+ python -m verl.trainer.main_ppo {settings}\n" + "".join(lines)
        )
        return tmp_path / "train.log"

    return write


def said(path):
    result = triage(load(path))
    return result.verdict.message, result.findings


def kinds(findings):
    return [each.kind for each in findings]


@pytest.mark.parametrize(
    ("late", "is_collapse"),
    [
        ({LENGTH: 30, REWARD: 0.1, "gen": 5}, True),
        ({LENGTH: 30, REWARD: 0.6, "gen": 5}, True),
        ({LENGTH: 1500, REWARD: 0.02}, True),
        ({LENGTH: 300, REWARD: 0.6, "gen": 12}, False),  # A length penalty works.
        ({LENGTH: 1500, REWARD: 0.45}, False),
    ],
)
def test_a_collapse_leads(log, late, is_collapse):
    message, found = said(log(lambda step: late if step >= 27 else {LENGTH: 1500, REWARD: 0.6}, noise=0.02))
    assert kinds(found) == ["collapse"] * is_collapse
    if is_collapse:
        assert found[0].steps == tuple(range(27, 41)) and "collapsed near step 27" in message
        assert ("which is why a step went from" in message) is ("gen" in late)


def test_a_rare_checkpoint_is_named_apart_and_bends_nothing(log, cli):
    def changes(step):
        saved = {"save_checkpoint": 9000 if step == 20 else 10} if step % 10 == 0 else {}
        return saved | {"reward": 30}

    result = triage(load(path := log(changes)))
    assert "30.0 s of the usual 100 s step" in result.verdict.message
    assert "2.50 h in step 20" in result.verdict.message
    assert [(each.kind, each.saves_ns) for each in result.findings] == [
        ("bubble", 30 * S),
        ("slow_step", None),
    ]
    assert result.step_ns == pytest.approx((100 + 30 / 39) * S) == result.account["time_ns"].sum()
    assert cli.json("whatif", path, "--scale", "reward=0")["saves_ns"] == 30 * S


def test_a_warm_up_is_not_shown(log):
    message, found = said(log(lambda step: {"gen": 400} if step == 1 else {}))
    assert not found and "70.0 s: generation 71%, the actor's update 29%" in message


def test_the_usual_step_is_that_of_the_latest_stretch(log):
    message, _ = said(log(lambda step: {"gen": 50, LENGTH: 900} if step < 28 else {"gen": 20, LENGTH: 360}))
    assert "usual step takes 40.0 s" in message


def test_a_change_comes_before_a_larger_loss(log):
    message, found = said(log(lambda step: {"reward": 80, "update_actor": 20 if step < 31 else 50}))
    assert kinds(found) == ["bubble", "slow_step"] and message.index("31-40") < message.index("reward")


@pytest.mark.parametrize(("saves", "is_tied"), [((14,), True), ((25,), False), (range(2, 41, 2), False)])
def test_a_shift_is_tied_to_a_checkpoint_only_beyond_chance(log, saves, is_tied):
    message, _ = said(
        log(lambda step: {"update_actor": 45 if step > 14 else 20} | {"save_checkpoint": 3 * (step in saves)})
    )
    assert "steps 15-40" in message and ("checkpoint" in message) is is_tied


def resumed(folder, update_s, noise, seed=0):
    rng, time_s = random.Random(seed), 1.8e9
    for first, steps in ((1, range(1, 45)), (41, range(41, 81))):
        own = {step: values({"update_actor": update_s(step)}, rng, noise) for step in steps}
        time_s += 900
        rows = [(time_s := time_s + each["timing_s/step"], step, each) for step, each in own.items()]
        (folder / f"events.out.tfevents.{int(rows[0][0])}.host.{first}.0").write_bytes(event_file(rows))
    return folder


def test_a_change_is_tied_to_the_resume_at_which_it_began(tmp_path, cli):
    message, (found,) = said(resumed(tmp_path, lambda step: 30 if step > 40 else 20, 0.03))
    assert "resume in step 41" in message and found.phase == "actor_update"
    assert found.lost_ns == pytest.approx(400 * S, rel=0.06)
    assert "^ new launch" in cli("triage", tmp_path).out


def test_a_drift_across_a_resume_is_not_blamed_on_it(tmp_path):
    message, found = said(resumed(tmp_path, lambda step: 20 + step / 2, 0.01))
    assert "steadily" in message and not any("resume" in each.message for each in found)


@pytest.mark.parametrize("seed", range(6))
def test_healthy_noisy_runs_raise_nothing(log, tmp_path, seed):
    healthy = {LENGTH: 800, REWARD: 0.4, "old_log_prob": 5, "timing_s/reshard": 2}
    message, found = said(log(lambda step: healthy, steps=80, noise=0.06, seed=seed))
    assert not found and message.startswith("A usual step")
    (folder := tmp_path / "board").mkdir()
    assert not said(resumed(folder, lambda step: 20, 0.06, seed))[1]


@pytest.mark.parametrize(
    ("keys", "settings", "expected"),
    [
        ({"timing_s/reshard": 35, "timing_s/generate_sequences": 14}, "", [("bubble", 35)]),
        ({"timing_s/generate_sequences": 8, "timing_s/generation_timing/max": 9}, "", [("bubble", 41)]),
        ({"timing_s/generate_sequences": 30, "timing_s/generation_timing/max": 48}, "", []),
        ({"old_log_prob": 10, "update_actor": 250}, "", [("slow_update", 210)]),
        ({"old_log_prob": 10, "update_actor": 250}, "actor_rollout_ref.actor.ppo_epochs=6", []),
        ({"old_log_prob": 0.01, "update_actor": 250}, "", []),  # The pass was skipped.
        ({"response_length/clip_ratio": 0.4}, "", [("at_cap", None)]),
        ({}, "actor_rollout_ref.rollout.enforce_eager=True", [("setting", None)]),
        ({}, "actor_rollout_ref.rollout.enforce_eager=False", []),
        ({"gen": 2}, "actor_rollout_ref.rollout.enforce_eager=True", []),
    ],
)
def test_what_lies_inside_a_timer(log, keys, settings, expected):
    _, found = said(log(lambda step: keys, 8, settings))
    assert [(each.kind, each.saves_ns and each.saves_ns / S) for each in found] == expected


def test_turns_and_failed_tool_calls_are_told(log):
    message, _ = said(log(lambda step: {"num_turns/mean": 7.2, "rollout/tool_success_rate": 0.6}, 8))
    assert "7 turns" in message and "60% of tool calls" in message


def test_one_step_is_explained_against_the_usual(log, cli):
    path = log(lambda step: {"gen": 120, "update_actor": 50} if step == 9 else {})
    result = cli.json("triage", path, "--steps", "9")
    assert "170 s, against the usual 70.0 s: gen 120 s against 50.0 s, update_actor 50.0 s" in json.dumps(
        result
    )
    assert [each["lost_ns"] for each in result["findings"]] == [100 * S]
    assert not cli.json("triage", path, "--steps", "10")["findings"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("odd", [1e-300, 5e-324, 1e29, -1e-300])
def test_odd_counts_raise_no_warning(log, cli, odd):
    keys = (LENGTH, REWARD, "response_length/max", "perf/total_num_tokens", "global_seqlen/mean")
    path = log(lambda step: dict.fromkeys(keys, odd if step > 20 else 500) | {"gen": 50 + 30 * (step > 20)})
    assert cli("triage", path).status == 0 and not cli.err
    assert cli("export", path, "-o", path.with_name("out.html")).status == 0 and "Warning" not in cli.err


@pytest.mark.parametrize(
    ("longest", "mean", "expected"),
    [(8000, 600, "data.max_response_length=4096 (now 8192)"), (8000, 5000, None)],
)
def test_a_lower_cap_is_advised_only_where_it_spares_the_usual_response(log, longest, mean, expected):
    keys = {LOOP + "mean": 15, LOOP + "max": 48, LENGTH: mean, "response_length/max": longest}
    (found,) = find(load(log(lambda step: keys, 8, "data.max_response_length=8192")))
    assert expected in found.hint if expected else "max_response_length" not in found.hint


def test_advice_is_never_what_is_already_set(log):
    keys, actor = {"old_log_prob": 10, "update_actor": 250}, "actor_rollout_ref.actor."
    for is_on in (True, False):
        (found,) = find(load(log(lambda step: keys, 8, f"{actor}use_dynamic_bsz={is_on}")))
        assert (f"{actor}use_dynamic_bsz=True (now False)" in found.hint) is not is_on
        assert ("use_dynamic_bsz" in found.hint) is not is_on


def test_overlap_hides_the_shorter_of_rollout_and_training(log, cli):
    result = cli.json("whatif", log(lambda step: {"reward": 5}, 8), "--overlap-rollout")
    assert (result["predicted_ns"], result["bound"], len(result["assumptions"])) == (55 * S, True, 1)


def test_a_tail_is_priced_as_triage_prices_it(log, cli):
    path = log(lambda step: {LOOP + "mean": 15, LOOP + "max": 48}, 8)
    result = cli.json("whatif", path, "--balance", "gen")
    assert result["saves_ns"] == find(load(path))[0].saves_ns == 33 * S and result["bound"]


def test_the_best_split_is_named_by_whatif_and_by_the_advice(log, cli):
    """Rollout has 6 GPUs for 100 s and training 6 for 20 s, so 10 and 2 both take 60 s."""
    path = log(lambda step: {"gen": 80, "generate_async": 100}, 8, TWO_POOLS)
    result = cli.json("whatif", path, "--split", "best")
    assert result["split"]["tried"] == {"rollout": 10, "training": 2} and result["predicted_ns"] == 60 * S
    (found,) = find(load(path))
    assert (
        "10:2" in found.hint
        and "40.0 s" in found.hint
        and "40.0 s" in cli("whatif", path, "--split", "best").out
    )
    some = cli.json("whatif", path, "--split", "8:4")
    assert (some["predicted_ns"], some["bound"]) == (75 * S, True)
    assert cli("whatif", path, "--overlap-rollout").status == 2


def test_a_split_needs_two_pools_and_their_sizes(log, cli):
    assert cli("whatif", log(lambda step: {}, 8), "--split", "best").status == 2
    path = log(lambda step: {"gen": 80, "generate_async": 100}, 8)
    assert cli("whatif", path, "--split", "best").status == 2 and "--gpus" in cli.err
    assert cli.json("whatif", path, "--split", "best", "--gpus", "3:3")["predicted_ns"] == 60 * S


def test_areal_with_no_staleness_has_no_overlap(tmp_path, cli):
    rows = [(1.8e9 + 90 * n, n, {"timeperf/rollout": 60, "timeperf/train_step": 30}) for n in range(8)]
    (tmp_path / "events.out.tfevents.1800000000.host.1.0").write_bytes(event_file(rows))
    (tmp_path / ".hydra").mkdir()
    (tmp_path / ".hydra/config.yaml").write_text("rollout:\n  max_head_offpolicyness: 0\n")
    assert "max_head_offpolicyness=1 (now 0)" in find(load(tmp_path))[0].hint
    assert cli.json("whatif", tmp_path, "--overlap-rollout")["predicted_ns"] == 60 * S
    assert cli.json("whatif", tmp_path, "--scale", "train_step=0.5")["predicted_ns"] == 75 * S


@pytest.mark.parametrize("in_turn", [False, True])
def test_the_best_split_is_that_of_trying_all(in_turn):
    rng = random.Random(1)
    for _ in range(200):
        engine = rng.choice([1, 2, 4])
        now, times = (
            Split(engine * rng.randint(1, 8), rng.randint(1, 32)),
            [rng.uniform(1, 99) * S for _ in "rt"],
        )

        def step_ns(split, now=now, times=times):
            each = times[0] * now.rollout / split.rollout, times[1] * now.training / split.training
            return sum(each) if in_turn else max(each)

        least_ns = min(step_ns(Split(gpus, sum(now) - gpus)) for gpus in range(engine, sum(now), engine))
        assert step_ns(best_split(now, *times, engine, in_turn)) == pytest.approx(least_ns)


def test_the_verdict_of_traces_names_the_culprit():
    result = triage(load(SAMPLES / "verl_gpu"))
    assert result.verdict.message.startswith(", ".join(result.findings[0].lanes))


@pytest.mark.parametrize(("waiting", "best"), [("train", (6, 2)), ("rollout", (2, 6))])
def test_a_starved_pool_in_traces_gets_its_best_split(tmp_path, cli, waiting, best):
    """One pool of four works 4 times as long as the other, so with six it needs two thirds of the step."""
    fault = StarvedPool(waiting=waiting, extra_share=3)
    simulate(Scenario(placement="separate", steps=3, ranks=4, faults=(fault,)), tmp_path)
    result, (found,) = cli.json("whatif", tmp_path, "--split", "best"), find(load(tmp_path))
    assert Split(**result["split"]["best"]) == best and str(Split(*best)) in found.hint
    assert found.saves_ns == result["saves_ns"] == pytest.approx(result["measured_ns"] / 3, rel=0.02)


@pytest.mark.parametrize(("early_s", "is_said"), [(90, True), (55, False)])
def test_a_speed_up_is_told_with_its_phase(log, early_s, is_said):
    def changes(step):
        gen_s = early_s if step <= 20 else 50
        return {"gen": gen_s, "response_length/mean": 10 * gen_s}

    message, _ = said(log(changes))
    assert ("from 90.0 s to 50.0 s" in message) == ("sped up" in message) == is_said


@pytest.mark.parametrize(("early_s", "is_said"), [(40, True), (48, False)])
def test_a_usual_step_above_the_early_ones_is_told(log, early_s, is_said):
    def changes(step):
        gen_s = early_s if step <= 20 else 50
        return {"gen": gen_s, "response_length/mean": 10 * gen_s}

    message, _ = said(log(changes))
    assert ("from 40.0 s to 50.0 s" in message) == ("has slowed" in message) == is_said


@pytest.mark.parametrize(("reward", "is_collapse"), [(0.4, True), (0.9, False)])
def test_responses_that_run_away_as_the_reward_falls_are_a_collapse(log, reward, is_collapse):
    early = {"response_length/mean": 300, "critic/rewards/mean": 0.8, "critic/score/mean": 0.8}
    late = {
        "response_length/mean": 1800,
        "critic/rewards/mean": reward,
        "critic/score/mean": reward,
        "gen": 200,
    }
    _, findings = said(log(lambda step: early if step <= 20 else late))
    assert ("collapse" in kinds(findings)) == is_collapse


def test_a_spike_in_an_earlier_stretch_is_not_set_against_the_usual_step(log):
    _, findings = said(log(lambda step: {"gen": 300 if step == 5 else 20 if step < 12 else 50}))
    assert any("40.0 s in the steps around it" in each.message for each in findings)
