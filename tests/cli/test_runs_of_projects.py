"""The list of runs on folders as projects really leave them. Each test plants its truth."""

import json
import os
from datetime import UTC, datetime
from itertools import accumulate

import pytest

from rl_insight_tui.analysis.compare.settings import behind_lead
from sample_traces import log_writers as write, make_sweep as sweep
from tests.logs import T0, events, put, timers

ERROR = (
    "Failure # 1 (occurred at 2026-01-01_09-00-00)\nTraceback (most recent call last):\n"
    '  File "/ray/rllib/algorithms/algorithm.py", line 10, in step\n    x = y()\nValueError: no\n'
)


def console(path, step_s=10, count=8, head="", tail=""):
    lines = (write.verl_line(step, timers(step_s + step / 100)) for step in range(1, count + 1))
    return put(path, head + "".join(lines) + tail)


def trial(folder, step_s, count=6, **config):
    config = {"env": "Pong", "num_workers": 2, "lr": 0.001, "train_batch_size": 4000} | config
    rows = (
        {"training_iteration": n, "time_this_iter_s": step_s, "timestamp": T0 + n * step_s}
        | {"timesteps_total": config["train_batch_size"] * n, "done": n == 6, "config": config}
        for n in range(1, count + 1)
    )
    put(folder / "result.json", "".join(json.dumps(row) + "\n" for row in rows))
    return folder


def by_name(cli, *args):
    return {row["name"]: row for row in cli.rows("runs", *args)}


def test_a_sweep_of_tune_shows_its_settings_and_the_trial_that_failed(tmp_path, cli, monkeypatch):
    trial(tmp_path / "usual", 20)
    trial(tmp_path / "rate", 20.2, lr=0.01)
    trial(tmp_path / "workers", 9, num_workers=8, lr=0.1)
    put(trial(tmp_path / "died", 20.4, 3, train_batch_size=9000) / "error.txt", ERROR)
    os.utime(put(trial(tmp_path / "recovered", 20.6, 4) / "error.txt", ERROR), (10**9, 10**9))
    monkeypatch.chdir(tmp_path)
    for paths in ((), (".",)):
        rows = by_name(cli, *paths)
        assert len(rows) == 5 and [name for name, row in rows.items() if row["state"] == "failed"] == ["died"]
        assert rows["workers"]["settings"] == {"num_workers": 8, "train_batch_size": 4000, "lr": 0.1}
    _, died, quickest, *_ = cli("runs").out.splitlines()
    assert "ValueError" in died and "train_batch_size=9000" in died
    assert "num_workers=8" in quickest and "lr" not in quickest


def test_the_event_file_of_a_copied_trial_is_no_run(tmp_path, cli):
    for name in ("original", "copy"):
        rows = {
            4000 * n: {"ray/tune/time_this_iter_s": 20, "ray/tune/timesteps_total": 4000 * n}
            for n in (1, 2, 3)
        }
        events(trial(tmp_path / name, 20), rows)
    assert len(cli.rows("runs", tmp_path)) == 1


@pytest.mark.parametrize(
    ("eager", "speeds", "expected"),
    [
        ([False, True, True, True], [2, 1, 1, 1], [sweep.EAGER]),
        ([False, False, True, True], [2, 1.9, 1, 1], [sweep.EAGER]),
        ([False, False, True, True], [2, 0.1, 1.1, 1.1], []),  # Another run with the value is the slowest.
        ([False, False, False, True], [2, 1.5, 1.5, 1], []),  # Most runs have it.
    ],
)
def test_a_lead_is_laid_only_to_a_setting_of_pace_that_goes_with_it(eager, speeds, expected):
    rare = [{sweep.RATE: 2e-6, "trainer.save_freq": 5}] + [{sweep.RATE: 1e-6, "trainer.save_freq": 9}] * 3
    assert (
        behind_lead(
            [own | {sweep.EAGER: each} for own, each in zip(rare, eager, strict=True)],
            speeds,
            [*rare[0], sweep.EAGER],
        )
        == expected
    )


def test_many_bad_endings_are_counted_by_cause(tmp_path, cli):
    for number in range(6):
        tail = sweep.OUT_OF_MEMORY if number < 4 else ERROR.replace("in step", "in <module>")
        console(tmp_path / f"job{number}.log", 10 + number, tail=tail)
    line = cli("runs", tmp_path).out.splitlines()[1]
    assert "job5" in line and "4 out of device memory" in line and "1 ValueError" in line


def test_runs_of_one_name_are_told_apart_by_their_folders(tmp_path, cli):
    for number, name in enumerate(("first/easy", "first/hard", "second/easy", "second/other")):
        console(tmp_path / f"{name}.log", 10 + number)
    names = {line.split()[1] for line in cli("runs", tmp_path).out.splitlines() if " 8 " in line}
    assert names == {"first/easy", "second/easy", "hard", "other"}


def test_every_folder_of_wandb_is_a_row_with_its_id_and_its_start(tmp_path, cli, monkeypatch):
    console(tmp_path / "wandb/run-20240305_101500-abc/files/output.log")
    put(tmp_path / "wandb/run-20240306_101500-def/files/output.log", sweep.OUT_OF_MEMORY)
    put(tmp_path / "wandb/run-20240307_101500-ghi/run-ghi.wandb", b"")
    put(tmp_path / "wandb/run-20240308_101500-jkl/logs/debug.log", ERROR)
    rows = by_name(cli, tmp_path)
    assert {name: row["state"] for name, row in rows.items() if name != "run-abc"} == {
        "run-def": "failed",
        "run-ghi": "empty",
    }
    assert rows["run-abc"]["start_ns"] is None  # The folder's name has no zone.
    lines = cli("runs", tmp_path).out.splitlines()[2:]
    for name, day in (("abc", 5), ("def", 6), ("ghi", 7)):
        assert any(f"run-{name}" in line and f"Mar 0{day}  2024" in line for line in lines)


def test_a_console_gives_its_start_unless_its_year_would_be_a_guess(tmp_path, cli):
    console(tmp_path / "dated.log", 10, head="2024-03-05 23:59:00,000 INFO Started\n")
    copied = console(tmp_path / "copied.log", 20, head="INFO 04-06 10:15:00 Started\n")
    os.utime(copied, (at_s := datetime(2025, 9, 1, tzinfo=UTC).timestamp(), at_s))
    text = cli("runs", tmp_path).out
    assert "Mar 05  2024" in text and "Apr" not in text


def test_a_run_goes_by_the_name_of_its_console_and_not_by_its_id(tmp_path, cli):
    for number, name in enumerate(("long-prompts", "short-prompts")):
        sweep.write_run(own := tmp_path / name, {}, number)
        (own / "train.log").rename(tmp_path / f"{name}.log")
        os.renames(next((own / "wandb").iterdir()), tmp_path / f"wandb/run-20260921_140000-id{number}")
    assert by_name(cli, tmp_path).keys() == {"long-prompts", "short-prompts"}


def test_a_manual_that_quotes_a_log_is_no_run(tmp_path, cli):
    console(tmp_path / "train.log")
    manual = console(tmp_path / "docs/quickstart.rst", 20)
    assert len(cli.rows("runs", tmp_path)) == 1 and not cli.json("info", tmp_path)["problems"]
    assert cli.rows("runs", manual)[0]["last_step"] == 8


def test_a_run_that_logs_step_2_first_does_not_resume_a_trial_of_one_step(tmp_path, cli):
    events(tmp_path / "grpo", {1: timers(50)})
    events(tmp_path / "grpo_async", {step: timers(10 + step) for step in range(2, 9)}, T0 + 10**6)
    assert [row["launches"] for row in cli.rows("runs", tmp_path)] == [1, 1]


def trainers_console(path, step_s, tail=""):
    lines = (
        f"{{'loss': 0.{n}, 'grad_norm': 1.0, 'learning_rate': 1e-06, 'epoch': 0.{n}}}\n"
        f"{10 * n}%|█| {n}/10 [00:{step_s * n:02}<00:10,  {step_s}.00s/it]\n"
        for n in range(1, 9)
    )
    put(path, "".join(lines) + tail)


def test_runs_with_one_seed_are_told_apart_by_their_bars_and_a_copy_is_not(tmp_path, cli):
    for name, step_s in (("quick", 4), ("slow", 7), ("slow-copy", 7)):
        trainers_console(tmp_path / f"{name}.log", step_s)
    assert sorted(row["step_ns"] for row in cli.rows("runs", tmp_path)) == [4e9, 7e9]


def test_metrics_that_were_cut_short_are_no_settings(tmp_path, cli):
    for n in (4, 7):
        trainers_console(tmp_path / f"{n}.log", n, f"{{'loss': 0.1, 'learning_rate': {n}e-06, 'reward': 0.\n")
    assert [row["settings"] for row in cli.rows("runs", tmp_path)] == [{}, {}]


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize(
    "error", [ERROR, f"{ERROR.splitlines()[0]}\nThe actor died unexpectedly before finishing this task.\n"]
)
def test_a_trial_with_an_error_has_failed_whenever_it_came(tmp_path, cli, count, error):
    trial(tmp_path / "fine", 20)
    put(trial(tmp_path / "died", 30, count) / "error.txt", error)
    assert {name: row["state"] for name, row in by_name(cli, tmp_path).items()} == {
        "fine": "finished",
        "died": "failed",
    }


def test_a_run_with_no_timer_is_judged_by_its_reward_or_else_its_pace(tmp_path, cli):
    events(
        tmp_path / "learns",
        {n: {"rollout/ep_rew_mean": 1 if n < 1000 else 5, "time/fps": 10} for n in range(100, 2100, 100)},
    )
    events(tmp_path / "plain", {n: {"loss": 1 / n} for n in range(1, 21)}, T0 + 10**6)
    assert {name: row["verdict"] for name, row in by_name(cli, tmp_path).items()} == {
        "learns": "reward 1 to 5",
        "plain": "steady pace",
    }


def test_updates_in_every_fourth_row_count_towards_a_step(tmp_path, cli):
    ends_s = accumulate(50 if n % 4 == 0 else 10 for n in range(41))
    rows = [(T0 + at_s, 10_000 * n, {"loss": 1 / n}) for n, at_s in enumerate(ends_s, 1)]
    put(tmp_path / f"events.out.tfevents.{T0}.host.1.0", write.event_file(rows))
    (row,) = cli.rows("runs", tmp_path)
    assert row["step_ns"] == pytest.approx(2e6, rel=0.03) and row["verdict"] == "slow 10 times"
    assert cli.json("triage", tmp_path, "--brief")["usual_step_ns"] == row["step_ns"]


def test_one_pause_is_not_averaged_into_the_usual_step_of_an_unknown_program(tmp_path, cli):
    ends_s = accumulate(4000 if n == 20 else 10 for n in range(41))
    rows = [(T0 + at_s, n, {"loss": 1 / n}) for n, at_s in enumerate(ends_s, 1)]
    put(tmp_path / f"events.out.tfevents.{T0}.host.1.0", write.event_file(rows))
    assert cli.rows("runs", tmp_path)[0]["step_ns"] == 10e9


def test_long_names_keep_the_word_in_which_they_differ(tmp_path, cli):
    for number, engine in enumerate(("sglang", "vllm")):
        console(
            tmp_path / f"qwen3_4b_grpo_n16_resp8192_{engine}_megatron_one_step_off_policy_on_b300.log",
            10 + number,
        )
    lines = cli("runs", tmp_path).out.splitlines()
    assert "vllm" in lines[2] and "sglang" in lines[3] and "b300" in lines[3]


def test_a_row_has_the_share_that_the_verdict_has(tmp_path, cli):
    rows = {
        step: timers(10)
        | {"timing_s/gen": 2 if step == 1 else 6, "timing_s/update_actor": 7 if step == 1 else 3}
        for step in range(1, 6)
    }
    events(tmp_path, rows)
    assert "60%" in cli.rows("runs", tmp_path)[0]["verdict"]
    assert "60%" in cli.json("triage", tmp_path)["verdict"]["message"]


@pytest.mark.parametrize("count", [None, 0, 6])
@pytest.mark.parametrize("bar", ["", "Training Progress"])
def test_a_console_joins_the_folder_of_wandb_that_it_names(tmp_path, cli, count, bar):
    """With wandb as verl's only logger, the steps are in one place and the error is in the other."""
    for job in (1, 2):
        folder = tmp_path / f"wandb/run-20240305_10150{job}-id{job}"
        rows = [write.history(T0 + 10 * job * n, n, timers(10 * job)) for n in range(1, (count or 0) + 1)]
        records = [write.run(f"id{job}", "", {"trainer": {"nnodes": job}}), *rows]
        put(folder / f"run-id{job}.wandb", b"" if count is None else write.wandb_file(records))
        text = f"wandb: Run data is saved locally in /scratch/jane/wandb/{folder.name}\n"
        if bar:
            text += "".join(
                f"{bar}: {n}%|█| {n}/100 [00:{n * job:02}<00:10,  1.00s/it]\n" for n in range(1, 7)
            )
        error = sweep.OUT_OF_MEMORY if job == 1 else ERROR.replace("in step", "in <module>")
        put(tmp_path / f"slurm-400{job}.out", text + error)
    rows = by_name(cli, tmp_path)
    assert {name: row["cause"] for name, row in rows.items()} == {
        "slurm-4001": "device_oom",
        "slurm-4002": "exception",
    }
    if count:
        assert rows["slurm-4002"]["step_ns"] == 20e9


def test_a_table_of_forward_passes_is_no_run_beside_a_log(tmp_path, cli):
    console(tmp_path / "logs/train.log")
    rows = (f"{n},{20 + n % 7},{1 + n // 300}\n" for n in range(900))
    table = put(tmp_path / "plots/mfu/passes.csv", "pass_id,forward_time_ms,global_step\n" + "".join(rows))
    assert len(cli.rows("runs", tmp_path)) == 1 and cli.rows("runs", table)[0]["last_step"] == 3


def test_a_longer_iteration_with_more_env_steps_is_not_called_slower(tmp_path, cli):
    before, after = trial(tmp_path / "a", 20), trial(tmp_path / "b", 25, train_batch_size=8000)
    verdict = cli.json("diff", before, after)["verdict"]
    assert "2.00 times the env steps" in verdict and "+60.0%" in verdict and "slower" not in verdict


def test_steps_that_a_known_framework_printed_with_no_timer_are_not_called_none(tmp_path, cli):
    folder = tmp_path / "run-20240305_101500-abc"
    put(folder / "run-abc.wandb", write.wandb_file([write.run("abc", "", {"trainer": {"nnodes": 1}})]))
    lines = (f"step:{n} - train/loss:1.{n} - train/lr(1e-3):0.001\n" for n in range(9))
    put(folder / "files/output.log", "Total training steps: 129\n" + "".join(lines))
    assert "step 8 of 129" in cli.json("triage", tmp_path)["ending"]["message"]
    (row,) = cli.rows("runs", tmp_path)
    assert (row["verdict"], row["last_step"], row["step_ns"]) == ("steps with no times", 8, None)


def test_the_default_layers_differ_from_any_others(tmp_path, cli):
    trial(tmp_path / "default", 10, model={"conv_filters": None})
    trial(tmp_path / "larger", 20, model={"conv_filters": [[16, [8, 8], 4]]})
    assert {name: row["settings"]["conv_filters"] for name, row in by_name(cli, tmp_path).items()} == {
        "default": None,
        "larger": "[[16,[8,8],4]]",
    }


def test_unreadable_rows_keep_their_order_whatever_the_cache_holds(cli, tmp_path):
    put(tmp_path / "a/trace.json", '{"traceEvents": [')
    put(tmp_path / "b/trace.json", "")
    console(tmp_path / "c/train.log")
    console(tmp_path / "d/train.log", 20)
    for _ in range(2):
        assert [row["name"] for row in cli.rows("runs", tmp_path) if row["run"] is None] == ["a", "b"]
