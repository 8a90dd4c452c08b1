"""What real runs of EasyR1, NeMo-RL and slime show, and OpenRLHF's source, planted in made-up logs."""

import json
from datetime import datetime, timedelta

import pytest
import yaml

from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.job.progress import checkpoints, last_step
from sample_traces import log_writers as write
from tests.analysis.job.consoles import traceback, write_old
from tests.logs import T0, events, lengths, mean_s, put
from tests.traces import load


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


def nemo_step(heading, reward=0.5, loss=0.0, **seconds):
    items = [f"Avg Reward: {reward:.4f}", "Mean Generation Length: 170.0", "Total step time: 20.00s"]
    items[:0] = [] if loss is None else [f"Loss: {loss:.4f}"]
    items += [f"{name}: {each:.2f}s (1.0%)" for name, each in ({"policy_training": 8} | seconds).items()]
    return f"{'=' * 25} Step {heading} {'=' * 25}\n" + "".join(f"  • {item}\n" for item in items)


@pytest.mark.parametrize(("reward", "loss"), [(0, 0), (0.01, 0), (0, 0.3), (0, None)])
def test_a_reward_of_zero_is_no_signal_only_where_nothing_is_learnt_otherwise(cli, tmp_path, reward, loss):
    path = put(tmp_path / "a.log", "".join(nemo_step(f"{n}/10", reward, loss) for n in range(4, 11)))
    assert ("no_signal" in findings(cli, path)) == (reward == 0 and loss == 0)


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


@pytest.mark.parametrize("gradient", [0.0, 0.3, None])
def test_slime_needs_no_reward_where_it_has_a_gradient(cli, tmp_path, gradient):
    more = {"rollout/raw_reward": 0.0, "rollout/response_len/mean": 500.0, "rollout/rewards": 0.0}
    more |= {} if gradient is None else {"train/grad_norm": gradient}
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


def test_nemo_rls_validation_before_training_is_no_step(tmp_path):
    validated, rows, at_s = {"timing/validation/total_validation_time": 30}, [], T0
    for step in range(1, 13):
        at_s += (took_s := 40 if step % 4 else 70)
        own = {"timing/train/total_step_time": took_s, "timing/train/generation": 39}
        rows.append((at_s, step, own if step % 4 else own | validated))
    path = put(tmp_path / "events.out.tfevents.1.host.1.0", write.event_file([(T0, 0, validated), *rows]))
    assert lengths(path) == [{step: 40 if step % 4 else 70 for step in range(1, 13)}]


def test_slimes_first_rollout_is_no_finished_step(tmp_path):
    text = (
        "[2026-03-24 06:00:00] timer.py:24 - Timer train_wait start\n"
        "[2026-03-24 06:02:00] rollout.py:7 - perf 0: {'perf/rollout_time': 120.5}\n"
        "[2026-03-24 06:02:03] data.py:2 - rollout 0: {'rollout/raw_reward': 0.3}\n"
        "[2026-03-24 06:02:03] timer.py:24 - Timer actor_train start\n"
    )
    run = load(write_old(tmp_path / "a.log", text + traceback("RuntimeError: no kernel")))
    assert run.log is None and last_step(run.job.launches[0]) is None
    later = '[2026-03-24 08:02:03] INFO: "GET /health HTTP/1.1" 200 OK\n'
    message = ending(load(write_old(tmp_path / "b.log", text + later))).message
    assert "actor_train" in message and "2.00 h" in message


def areal_rows(count, **more):
    own = {"timeperf/rollout": 0.1, "timeperf/train_step": 9.8, "timeperf/save": 0.0002}
    return dict.fromkeys(range(count), own | more)


def test_areals_check_whether_a_save_is_due_saves_nothing(tmp_path):
    rows = areal_rows(6)
    rows[2] = rows[2] | {"timeperf/save": 4}
    events(tmp_path, rows)
    assert checkpoints(load(tmp_path).job.launches[0]).tolist() == [2]


def test_areals_advantages_show_that_it_learns_nothing(cli, tmp_path):
    events(tmp_path, areal_rows(10, **{"ppo_actor/advantages/max": 0.0}))
    assert "no_signal" in findings(cli, tmp_path)


@pytest.mark.parametrize("waits", [0, 1])
def test_the_wait_for_the_very_first_rollout_is_no_starved_pool(cli, tmp_path, waits):
    rows = areal_rows(2)
    rows[waits] = rows[waits] | {"timeperf/rollout": 30}
    events(tmp_path, rows)
    assert ("starved_pool" in findings(cli, tmp_path)) == bool(waits)
