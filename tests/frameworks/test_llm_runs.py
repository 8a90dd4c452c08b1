"""What real runs of EasyR1, NeMo-RL and slime show, and OpenRLHF's source, planted in made-up logs."""

import json
from datetime import datetime, timedelta

import pytest
import yaml

from sample_traces import log_writers as write
from tests.logs import T0, events, lengths, mean_s, put


def findings(cli, path):
    return {each["kind"]: each for each in cli.json("triage", path)["findings"]}


def easy_row(best_advantage=1.0):
    return {
        "actor": {"grad_norm": 0.5},
        "critic": {"advantages": {"max": best_advantage}, "returns": {"max": 3.0}},
        "response_length": {"mean": 300.0},
        "timing_s": {"adv": 0.1, "gen": 8.0, "old": 1.0, "step": 40.0, "update_actor": 30.9},
    }


@pytest.mark.parametrize("best_advantage", [0.0, 1.0])
def test_easyr1s_console_shows_whether_any_response_beats_another(cli, tmp_path, best_advantage):
    text = "".join(f"Step {n}\n{yaml.dump(easy_row(best_advantage))}\n" for n in range(1, 11))
    path = put(tmp_path / "a.log", "".join(f"(Runner pid=7) {line}" for line in text.splitlines(True)))
    assert ("no_signal" in findings(cli, path)) == (best_advantage == 0)


@pytest.mark.parametrize("is_on", [True, False, None])
def test_easyr1_is_told_to_batch_by_tokens_only_where_its_config_says_it_does_not(cli, tmp_path, is_on):
    rows = "".join(json.dumps({"step": n, **easy_row()}) + "\n" for n in range(1, 11))
    path = put(tmp_path / "experiment_log.jsonl", rows)
    if is_on is not None:
        config = {"worker": {"actor": {"dynamic_batching": is_on}, "critic": {"dynamic_batching": False}}}
        put(tmp_path / "experiment_config.json", json.dumps(config, indent=2))
    assert ("dynamic_batching" in findings(cli, path)["slow_update"]["hint"]) == (is_on is False)


def nemo_step(heading, reward=0.5, **seconds):
    items = [f"Avg Reward: {reward:.4f}", "Mean Generation Length: 170.0", "Total step time: 20.00s"]
    items += [f"{name}: {each:.2f}s (1.0%)" for name, each in ({"policy_training": 8} | seconds).items()]
    return f"{'=' * 25} Step {heading} {'=' * 25}\n" + "".join(f"  • {item}\n" for item in items)


@pytest.mark.parametrize("reward", [0, 0.01])
def test_a_reward_of_nothing_is_no_signal(cli, tmp_path, reward):
    path = put(tmp_path / "a.log", "".join(nemo_step(f"{n}/10", reward) for n in range(4, 11)))
    assert ("no_signal" in findings(cli, path)) == (reward == 0)


def test_nemo_rls_idle_timers_count_nothing_twice(tmp_path):
    own = {"exposed_generation": 5, "weight_sync": 2, "idle/refit_bubble": 3, "idle/buffer_starvation": 4}
    path = put(tmp_path / "a.log", "".join(nemo_step(f"{n}/9", **own) for n in (1, 2, 3)))
    assert mean_s(path) == {"step": 20, "exposed_generation": 5, "weight_sync": 2, "policy_training": 8}


def test_nemo_rl_counts_the_epochs_before_the_one_in_which_it_resumed(tmp_path):
    text = f"{'=' * 25} Epoch 3/4 {'=' * 25}\n" + nemo_step("49/50") + nemo_step("50/50")
    text += f"{'=' * 25} Epoch 4/4 {'=' * 25}\n" + nemo_step("1/50")
    assert lengths(put(tmp_path / "a.log", text)) == [{149: 20, 150: 20, 151: 20}]


def test_nemo_rl_is_advised_by_the_config_that_it_prints(cli, tmp_path):
    validated = "    • Total validation time: 11.00s\n  • Avg Reward"
    text = "{'cluster': {'num_nodes': 1},\n 'grpo': {'seed': 1,\n          'val_period': 1}}\n"
    text += "".join(nemo_step(f"{n}/9") for n in range(1, 9)).replace("  • Avg Reward", validated)
    path = put(tmp_path / "a.log", text)
    assert mean_s(path)["validation"] == 11
    assert "grpo.val_period=2 (now 1)" in findings(cli, path)["validation"]["hint"]


def slime_row(whole="step", **more):
    own = {"sleep": 3, "wake_up": 1, "train_wait": 8, "actor_train": 2, "train": 2, whole: 10}
    return {f"perf/{name}_time": seconds for name, seconds in own.items()} | more


def test_early_releases_of_slime_spell_the_step_otherwise(tmp_path):
    rows = (json.dumps({"rollout_id": n, "metrics": slime_row("total_train")}) + "\n" for n in (1, 2, 3))
    path = put(tmp_path / "perf.jsonl", "".join(rows))
    assert lengths(path) == [{1: 10, 2: 10, 3: 10}] and "total_train" not in mean_s(path)


@pytest.mark.parametrize("gradient", [0.0, 0.3])
def test_slime_needs_no_reward_where_it_has_a_gradient(cli, tmp_path, gradient):
    more = {"rollout/raw_reward": 0.0, "rollout/response_len/mean": 500.0, "train/grad_norm": gradient}
    events(tmp_path, dict.fromkeys(range(1, 11), slime_row(**more, **{"perf/rollout_time": 4})))
    found = findings(cli, tmp_path)
    assert ("no_signal" in found) == (gradient == 0) and "--colocate" in found["bubble"]["hint"]


def openrlhf_run(has_timers):
    """Steps take 100 s. After its row, every 10th evaluates for 200 s, and every 7th saves for 90 s."""
    row = {"actor_lr": 1e-6, "reward": 0.5}
    row |= {"timing/generation": 70, "timing/ppo_train": 30, "timing/step_total": 100} if has_timers else {}
    at_s = 0
    for step in range(1, 34):
        yield (at_s := at_s + 100), step, "train", row
        at_s += 90 if step % 7 == 0 else 0
        if step % 10 == 0:
            yield (at_s := at_s + 200), step, "eval", {"eval_math_pass1": 0.5}


@pytest.mark.parametrize("has_timers", [True, False])
def test_openrlhfs_evaluations_and_saves_are_no_slow_steps(cli, tmp_path, has_timers):
    lines = ["+ python3 -m openrlhf.cli.train_ppo_ray --save_steps 7 --eval_steps 10"]
    for at_s, step, kind, row in openrlhf_run(has_timers):
        said = f"Evaluation completed in 0:03:20, global_step {step}, eval_metrics"
        stamp = datetime(2026, 5, 1) + timedelta(seconds=at_s)
        lines.append(
            f"INFO {stamp:%m-%d %H:%M:%S} a.py:9] {said if kind == 'eval' else f'Global step {step}'}: {row}"
        )
    path = put(tmp_path / "a.log", "\n".join(lines) + "\n")
    times_s, count = mean_s(path), len(lengths(path)[0])
    assert times_s["validation"] * count == pytest.approx(600, rel=0.1)
    assert times_s["checkpoint"] * count == pytest.approx(360, rel=0.3)
    assert "slow_step" not in findings(cli, path)


@pytest.mark.parametrize("has_timers", [True, False])
def test_openrlhfs_evaluations_show_in_its_event_file(tmp_path, has_timers):
    rows = [
        (T0 + at_s, step, {f"{kind}/{key}": value for key, value in row.items()})
        for at_s, step, kind, row in openrlhf_run(has_timers)
    ]
    path = put(tmp_path / "events.out.tfevents.1.host.1.0", write.event_file(rows))
    assert mean_s(path)["validation"] * len(lengths(path)[0]) == pytest.approx(600, rel=0.1)
