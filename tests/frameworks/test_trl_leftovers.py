"""What the Hugging Face trainer leaves behind in part, late or twice. The files are simulated."""

import json
import math
import os

import pytest

from rl_insight_tui.analysis.series.steps import step_times
from sample_traces import log_writers as write
from tests.logs import T0, S, bar, lengths, mean_s, put, slow_steps
from tests.traces import load

INTERRUPT = write.field(18, write.field(1, 255))
FILES = "run-20260101_090000-abc/files"


def metrics(step, **more):
    return {"loss": 0.0, "grad_norm": 1 + step / 7, **more, "epoch": step / 100}


def logged(step, **more):
    return {f"train/{key}": value for key, value in metrics(step, **more).items()}


def dicts(steps, more=lambda step: {}):
    return "".join(f"{metrics(step, **more(step))}\n" for step in steps)


def drawn(last, stride, at_s=lambda step: 20 * step, more=None, total=100):
    """The bar is drawn again after each dict. Without `more`, the dicts go to another file."""
    text = bar(0, 0, total)
    for step in range(1, last + 1):
        text += bar(step, at_s(step), total)
        if step % stride == 0:
            text += "\r  \r" + (dicts([step], more) if more else "") + bar(step, at_s(step), total)
    return text


def wandb_run(folder, last, stride, at_s=lambda step: 20 * step, config=None):
    records = [write.run("abc", config=config), write.printed(T0, bar(0, 0))]
    for step in range(1, last + 1):
        records.append(write.printed(T0 + at_s(step), bar(step, at_s(step))))
        if step % stride == 0:
            records.append(write.history(T0 + at_s(step), step, logged(step, global_step=step)))
    return put(folder / "run-abc.wandb", write.wandb_file([*records, INTERRUPT]))


@pytest.mark.parametrize("last", [7, 12, 63])
def test_wandbs_own_bar_times_the_steps_before_the_first_row_and_after_the_last(cli, tmp_path, last):
    path = wandb_run(tmp_path, last, 10)
    assert load(path).log.timers.total_ns == 20 * last * S
    found = cli.json("triage", path)
    assert (found["ending"]["step"], found["planned"]["steps"]) == (last + 1, 100)


def test_steps_whose_dicts_died_in_a_buffer_still_count(cli, tmp_path):
    error = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nValueError: bad\n'
    path = put(tmp_path / "job.out", drawn(48, 1) + "\n" + dicts(range(1, 31)) + error)
    assert lengths(path) == [dict.fromkeys(range(1, 49), 20)]
    assert cli.json("triage", path)["ending"]["step"] == 49


def test_the_bar_in_stderr_times_the_dicts_in_stdout(tmp_path):
    put(tmp_path / "job-7.err", drawn(60, 5))
    put(tmp_path / "job-7.out", dicts(range(5, 61, 5), lambda step: {"completion_length": step}))
    assert lengths(tmp_path) == [dict.fromkeys(range(5, 61, 5), 20)]
    assert load(tmp_path).log.timers.measure("response length").values == list(range(5, 61, 5))


def test_a_callback_that_prints_each_dict_again_adds_no_steps(cli, tmp_path):
    text = bar(0, 0)
    for step in range(1, 21):
        row = metrics(step, completion_length=10 * step)
        rounded = {key: f"{value:.4g}" for key, value in row.items()}
        text += f"{bar(step, 20 * step)}\nINFO {row}\n{rounded}\n{bar(step, 20 * step)}"
    path = put(tmp_path / "job.out", text)
    assert load(path).log.timers.measure("response length").values == list(range(10, 201, 10))
    assert lengths(path) == [dict.fromkeys(range(1, 21), 20)]


def test_a_resumed_bar_times_only_its_own_steps(tmp_path):
    steps = "".join(f"{bar(n, 20 * (n - 60))}\n{dicts([n])}" for n in range(61, 71))
    assert lengths(put(tmp_path / "a.out", bar(0, 0) + steps)) == [dict.fromkeys(range(62, 71), 20)]
    copy = put(tmp_path / "b.out", f"{bar(0, 0)}\n{bar(70, 200)}\n{dicts(range(61, 71))}")
    assert load(copy).log is None


def saving(step):
    return 20 * step + 90 * ((step - 1) // 25)


def test_a_save_is_no_slow_step_and_gives_the_last_good_checkpoint(cli, tmp_path):
    path = wandb_run(tmp_path, 83, 1, saving, {"save_steps": 25, "save_strategy": "steps"})
    assert not slow_steps(cli, path)
    assert mean_s(path)["checkpoint"] * 83 == pytest.approx(3 * 90)
    ending = cli.json("triage", path)["ending"]
    assert ending["checkpoint"] == 75 and "loses 8 " in ending["message"]


def test_saves_at_each_epochs_end_are_known_by_a_rows_epoch(cli, tmp_path):
    records = [write.run("abc", config={"save_strategy": "epoch", "save_steps": 500})]
    for step in range(1, 40):
        row = logged(step, global_step=step) | {"train/epoch": step / 23}
        records.append(write.history(T0 + 10 * step + 200 * (step > 23), step, row))
    path = put(tmp_path / "run-abc.wandb", write.wandb_file([*records, INTERRUPT]))
    assert not slow_steps(cli, path)
    assert cli.json("triage", path)["ending"]["checkpoint"] == 23


def test_a_long_last_save_is_counted_and_the_scripts_own_rows_are_no_steps(cli, tmp_path):
    records = [
        write.history(T0, 400, {"own": 1}),
        write.printed(T0, drawn(10, 1, total=10) + bar(10, 800, 10)),
    ]
    records += [write.history(T0 + 20 * n, 400 + n, logged(n, global_step=n)) for n in range(1, 11)]
    path = put(tmp_path / "run-a.wandb", write.wandb_file(records))
    assert mean_s(path) == pytest.approx({"step": 80, "checkpoint": 60})
    assert "at step 10." in cli.json("triage", path)["ending"]["message"]
    console = drawn(10, 1, more=lambda n: {}, total=10) + closed(800) + bar(10, 800, 10)
    assert mean_s(put(tmp_path / "job.out", console)) == pytest.approx({"step": 80, "checkpoint": 60})


def test_tensorboards_last_step_does_not_hold_the_last_save(cli, tmp_path):
    rows = [(T0 + 20 * step, step, logged(step)) for step in range(1, 11)]
    rows.append((T0 + 290, 10, {"train/train_runtime": 290, "train/epoch": 1}))
    path = put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows))
    assert not slow_steps(cli, path)
    assert mean_s(path) == pytest.approx({"step": 30, "checkpoint": 10})


def test_a_slow_start_within_the_trainers_total_is_no_save(tmp_path):
    path = put(
        tmp_path / "job.out", drawn(10, 1, more=lambda n: {}, total=10) + closed(290) + bar(10, 200, 10)
    )
    assert mean_s(path) == {"step": 20}


def test_an_error_that_the_copy_lacks_is_read_from_wandbs_own_file(cli, tmp_path):
    error = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nValueError: bad\n'
    folder = put(tmp_path / FILES / "output.log", "Loading\n").parents[1]
    put(folder / "run-abc.wandb", write.wandb_file([write.printed(T0, error)]))
    assert "ValueError" in cli.json("triage", folder)["ending"]["message"]


def test_an_interval_that_is_not_in_force_names_no_checkpoint(cli, tmp_path):
    path = wandb_run(tmp_path, 83, 1, config={"save_steps": 25, "save_strategy": "no"})
    assert cli.json("triage", path)["ending"]["checkpoint"] is None


def test_without_settings_only_a_regular_pause_is_set_apart(cli, tmp_path):
    path = put(tmp_path / "a.log", drawn(83, 1, saving, lambda step: {}))
    assert not slow_steps(cli, path)
    assert mean_s(path)["pause"] * 83 == pytest.approx(3 * 90)
    path = put(tmp_path / "b.log", drawn(83, 1, lambda n: 20 * n + 90 * (n > 25), lambda step: {}))
    assert [each["steps"] for each in slow_steps(cli, path)] == [[26]]


def test_tensorboards_arguments_give_the_settings_and_the_start(cli, tmp_path):
    arguments = json.dumps({"logging_steps": 10, "max_steps": 200, "hub_token": "secret"})
    text = write.field(1, "args/text_summary") + write.field(8, write.field(1, 7) + write.field(8, arguments))
    data = write.event_file([]) + write.event(T0, 0, write.field(5, write.field(1, text)))
    data += b"".join(write.scalar_events(T0 + 3 * step, step, logged(step)) for step in (10, 20))
    path = put(tmp_path / "events.out.tfevents.1.host", data)
    assert lengths(path) == [{10: 3, 20: 3}]
    assert load(path).job.settings.values == {"logging_steps": 10, "max_steps": 200}


def test_a_fork_that_does_not_time_generation_has_it_by_the_period(tmp_path):
    records, at_s = [], T0
    for step in range(1, 26):
        generates = step % 4 == 1
        at_s += 2 + 40 * generates
        records.append(write.history(at_s, step, {"profiling/Time taken: Fork.compute_loss": 1}))
        records.append(
            write.history(at_s, step, logged(step, global_step=step, **{"reward": 1} if generates else {}))
        )
    times_s = mean_s(put(tmp_path / "run-a.wandb", write.wandb_file(records)))
    assert times_s == pytest.approx({"step": 12, "compute_loss": 1, "generation (by the period)": 10})


def test_times_alone_show_a_period_of_generating(cli, tmp_path):
    path = put(tmp_path / "job.out", drawn(24, 1, lambda n: 2 * n + 40 * ((n + 3) // 4), lambda n: {}))
    assert not slow_steps(cli, path)
    assert list(mean_s(path).values()) == pytest.approx([12, 10, 2])


def test_slow_steps_that_keep_coming_count_in_the_time_that_is_left(cli, tmp_path):
    slow = [3, 4, 9, 15, 17, 22, 23, 30, 34, 38]
    path = put(
        tmp_path / "a.out", drawn(40, 1, lambda n: 10 * n + 40 * sum(e <= n for e in slow), lambda n: {})
    )
    assert cli.json("triage", path)["planned"]["left_ns"] == pytest.approx(60 * 20 * S, rel=0.15)


def test_printed_arguments_number_the_dicts_and_give_the_last_checkpoint(cli, tmp_path):
    text = "GRPOConfig(\nlogging_steps=2,\nsave_steps=20,\nsave_strategy=SaveStrategy.STEPS,\n)\n"
    text += dicts(range(2, 51, 2), lambda n: {"step_time": 9})
    text += "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-01T09:00:00 DUE TO TIME LIMIT ***\n"
    ending = cli.json("triage", put(tmp_path / "job.out", text))["ending"]
    assert (ending["step"], ending["checkpoint"]) == (51, 40)


def summary(folder, step, **more):
    row = logged(step, global_step=step) | {"_runtime": 10.0 * step, "_timestamp": T0, **more}
    return put(folder / FILES / "wandb-summary.json", json.dumps(row))


def test_a_summary_has_the_mean_step_and_its_last_calls_say_nothing(cli, tmp_path):
    summary(tmp_path, 80, train_runtime=720.0, **{"profiling/Time taken: GRPOTrainer._prepare_inputs": 4})
    put(tmp_path / FILES / "wandb-metadata.json", "{}")
    assert mean_s(tmp_path) == {"step": 9}
    assert cli.json("triage", tmp_path)["ending"]["state"] == "finished"
    assert not cli.err


def closed(runtime_s):
    return f"\n{ {'train_runtime': runtime_s, 'epoch': 1} }\n"


def evaluation():
    return "".join(bar(done, 50 * done, 90) for done in range(91)) + "\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (evaluation(), ""),
        (evaluation(), closed(201.5)),
        ("", closed(201.5) + evaluation()),
        (drawn(40, 5, lambda n: 99 * n, lambda n: {}, 40) + closed(3961), ""),
        (drawn(40, 5, lambda n: 99 * n, lambda n: {}, 40) + closed(3961), closed(201.5)),
    ],
    ids=range(5),
)
def test_the_last_training_is_shown_though_another_bar_lasts_longer(tmp_path, before, after):
    path = put(tmp_path / "job.out", before + drawn(10, 1, more=lambda n: {}, total=10) + after)
    assert lengths(path) == [dict.fromkeys(range(1, 11), 20)]


@pytest.mark.parametrize("has_bar", [True, False])
def test_a_closing_dict_that_holds_the_last_steps_metrics_lies_on_no_stride(tmp_path, has_bar):
    closing = {"train_runtime": 280.0, "train_steps_per_second": 0.05, "step_time": 20, "epoch": 1}
    more = {"step_time": 20}
    text = drawn(14, 10, more=lambda n: more, total=14) if has_bar else dicts([10], lambda n: more)
    path = put(tmp_path / "job.out", f"{text}\n{closing}\n{bar(14, 280, 14) if has_bar else ''}")
    timers = load(path).log.timers
    assert (timers.steps, timers.total_ns) == (list(range(1, 15)) if has_bar else [10, 14], 280 * S)


def test_a_few_last_steps_join_the_row_before_and_keep_its_metrics(tmp_path):
    path = put(tmp_path / "job.out", drawn(92, 10, more=lambda n: {"completion_length": n}))
    timers = load(path).log.timers
    assert (timers.steps[-1], timers.covers[-1], timers.measure("response length").values[-1]) == (92, 12, 90)


def test_responses_at_the_cap_are_a_finding_though_nothing_times_generation(cli, tmp_path):
    more = {"completions/mean_length": 512, "completions/clipped_ratio": 1}
    found = cli.json("triage", put(tmp_path / "job.out", drawn(9, 1, more=lambda n: more)))
    assert [each["kind"] for each in found["findings"]] == ["at_cap"]


def test_a_later_bar_in_wandb_adds_no_steps(tmp_path):
    records = [write.history(T0 + 20 * n, n, logged(n, global_step=n)) for n in range(1, 11)]
    records.append(write.printed(T0, drawn(10, 1, total=10) + "\n" + evaluation()))
    assert lengths(put(tmp_path / "run-a.wandb", write.wandb_file(records))) == [
        dict.fromkeys(range(1, 11), 20)
    ]


def test_dicts_that_name_their_step_are_timed_by_their_stamps(tmp_path):
    lines = (f"2026-01-01 09:{n:02}:00 INFO { {'step': n} | metrics(n) }\n" for n in range(5, 41, 5))
    assert set(lengths(put(tmp_path / "train.log", "".join(lines)))[0].values()) == {60}


def test_a_copy_whose_bar_has_stopped_is_numbered_by_the_config(cli, tmp_path):
    put(tmp_path / FILES / "output.log", bar(7, 75) + "\n" + dicts(range(2, 61, 2)))
    put(tmp_path / FILES / "config.yaml", "logging_steps:\n  value: 2\n")
    summary(tmp_path, 60)
    assert lengths(tmp_path) == [{60: 10}]
    assert cli.json("triage", tmp_path)["planned"] | {"left_ns": 0} == {
        "steps": 100,
        "steps_left": 40,
        "left_ns": 0,
    }


@pytest.mark.parametrize("steps", [[1, *range(10, 481, 10)], range(50, 481, 50)])
def test_the_closing_dict_counts_the_steps_that_logged_nothing(tmp_path, steps):
    closing = {"train_runtime": 960.0, "train_steps_per_second": 0.5, "epoch": 4.8}
    assert lengths(put(tmp_path / "job.out", f"{dicts(steps)}{closing}\n")) == [{480: 2}]


def test_a_run_that_was_timed_as_a_whole_is_not_judged_by_its_last_row(cli, tmp_path):
    text = dicts(
        range(1, 21), lambda n: {"completions/mean_length": 100, "completions/clipped_ratio": int(n == 20)}
    )
    path = put(
        tmp_path / "job.out",
        f"{text}{ {'train_runtime': 200.0, 'train_steps_per_second': 0.1, 'epoch': 1} }\n",
    )
    assert "cap" not in cli.json("triage", path)["verdict"]["message"]


def test_a_resumed_runs_total_gives_no_step_time(cli, tmp_path):
    closing = {"train_runtime": 200.0, "train_steps_per_second": 0.5, "epoch": 1}
    path = put(tmp_path / "job.out", f"{dicts(range(81, 101))}{closing}\n")
    assert cli.json("triage", path)["step_ns"] is None


@pytest.mark.parametrize(("speed", "expected"), [(0.1, [{40: 10}]), (0.3, None)])
def test_the_totals_above_a_last_checkpoint_time_it_if_they_are_its_own(tmp_path, speed, expected):
    state = {"global_step": 40, "log_history": [metrics(30) | {"step": 30}], "max_steps": 40}
    path = put(tmp_path / "checkpoint-40/trainer_state.json", json.dumps(state))
    put(
        tmp_path / "all_results.json",
        json.dumps({"train_runtime": 400, "train_steps_per_second": speed}, indent=2),
    )
    assert (load(path).log and lengths(path)) == expected


def states(folder, lasts):
    for last in lasts:
        rows = [metrics(n, step_time=9 + n / 10) | {"step": n} for n in range(1, last + 1)]
        put(
            folder / f"checkpoint-{last}/trainer_state.json",
            json.dumps({"global_step": last, "log_history": rows}),
        )


def test_early_checkpoints_belong_to_the_run_whose_log_begins_after_them(tmp_path):
    states(tmp_path, (10, 20, 30))
    rows = [(T0 + 20 * n, n, logged(n, step_time=9 + n / 10)) for n in range(21, 31)]
    put(tmp_path / "runs/events.out.tfevents.1.host", write.event_file(rows))
    assert len(lengths(tmp_path)) == 1


def test_a_console_of_two_trainings_at_once_is_left_out_with_that_cause(cli, tmp_path):
    states(tmp_path, (30,))
    text = "".join(f"{bar(n, 9 * n)}{bar(n + 40, 9 * n)}\n{dicts([n])}" for n in range(1, 31))
    put(tmp_path / "train.log", text)
    assert cli.json("triage", tmp_path)["ending"]["step"] == 31
    assert "at once" in cli.err


def test_a_last_state_with_only_evaluations_timed_has_finished(cli, tmp_path):
    rows = [metrics(10) | {"step": 10}, {"eval_runtime": 30.0, "step": 10}]
    text = json.dumps({"global_step": 14, "log_history": rows, "max_steps": 14})
    found = cli.json("triage", put(tmp_path / "checkpoint-14/trainer_state.json", text))
    assert (found["ending"]["state"], found["step_ns"]) == ("finished", None)


@pytest.mark.parametrize("is_timed", [True, False])
@pytest.mark.parametrize(
    ("more", "fact"),
    [
        (lambda n: {"grad_norm": math.nan} if n > 40 else {}, "diverged near"),
        (lambda n: {"reward": 0, "reward_std": 0.1 * (n % 10 == 0)}, "90% of the steps"),
        (lambda n: {"reward": 0, "frac_reward_zero_std": 0.95}, "95% of the prompts"),
        (lambda n: {"reward": (0.8 + n % 3 / 10) * (n < 20), "completion_length": 99}, "collapsed near"),
    ],
)
def test_a_policy_that_learns_nothing_is_told_with_or_without_times(cli, tmp_path, more, fact, is_timed):
    text = drawn(60, 1, more=more) if is_timed else dicts(range(1, 61), more)
    assert fact in cli.json("triage", put(tmp_path / "job.out", text))["verdict"]["message"]


def test_responses_that_vanish_after_the_first_row_are_told(cli, tmp_path):
    text = drawn(90, 3, more=lambda n: {"completion_length": 60 if n == 3 else 4})
    assert "from 60 tokens" in cli.json("triage", put(tmp_path / "job.out", text))["verdict"]["message"]


def test_overflows_that_pass_are_no_divergence(cli, tmp_path):
    text = drawn(60, 1, more=lambda n: {"grad_norm": math.nan} if n < 12 or n > 57 else {})
    assert not cli.json("triage", put(tmp_path / "job.out", text))["findings"]


def test_a_last_evaluation_by_the_script_is_no_restart(cli, tmp_path):
    rows = [(T0 + 10 * step, step, logged(step)) for step in range(1, 9)]
    rows += [(T0 + 85, 8, {"eval/runtime": 5}), (T0 + 99, 8, {"eval/runtime": 6})]
    cli("triage", put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows)))
    assert not cli.err


def test_copied_runs_with_no_clock_go_by_their_folders_dates(cli, tmp_path):
    for name, last in (("b/run-20250101_090000-x", 5), ("a/run-20250301_090000-y", 9)):
        os.utime(put(tmp_path / name / "files/output.log", drawn(last, 1, more=lambda n: {})), (T0, T0))
    assert cli.json("triage", tmp_path)["ending"]["step"] == 10


def test_the_early_ppo_trainers_timers_lie_inside_the_clocks_step(tmp_path):
    row = {"time/ppo/forward_pass": 1, "time/ppo/optimize_step": 3, "time/ppo/total": 4.5}
    records = [write.history(T0 + 12 * step, step, row) for step in range(9)]
    times_s = mean_s(put(tmp_path / "run-a.wandb", write.wandb_file(records)))
    assert times_s == {"step": 12, "forward_pass": 1, "optimize_step": 3}


def state_with(tmp_path, own):
    """Steps take 40 s, and an evaluation of 100 s follows every 20th. A row has `own(step, elapsed_s)`."""
    rows = []
    for step in range(5, 101, 5):
        elapsed_s = 40 * step + 100 * ((step - 1) // 20)
        rows.append({**metrics(step, **own(step, elapsed_s)), "step": step})
        if step % 20 == 0:
            rows.append(
                {"eval_runtime": 100, "epoch": step / 100, "step": step, **own(step, elapsed_s + 100)}
            )
    return put(tmp_path / "trainer_state.json", json.dumps({"global_step": 100, "log_history": rows}))


@pytest.mark.parametrize(
    "own",
    [
        lambda step, elapsed_s: {"train_speed(iter/s)": round(step / elapsed_s, 6)},
        lambda step, elapsed_s: {"train_speed(s/it)": round(elapsed_s / step, 6)},
        lambda step, elapsed_s: {"step_time_sec": 40},
        lambda step, elapsed_s: {"step_time_ms": 40_000},
    ],
)
def test_a_speed_or_a_callbacks_timer_times_a_state(tmp_path, own):
    times = step_times(load(state_with(tmp_path, own)))
    assert times.parts["training"] / S == pytest.approx([40] * 20, rel=0.01)
    assert times.parts["validation"] @ times.covers / S == pytest.approx(500)


def test_a_speed_that_counts_from_a_resume_times_nothing(tmp_path):
    path = state_with(tmp_path, lambda step, _: {"train_speed(s/it)": 90 if step == 55 else 40})
    assert load(path).log is None


@pytest.mark.parametrize("timer", ["step_time_sec", "memory"])
def test_a_callbacks_table_beside_the_state_keeps_the_runs_time(tmp_path, timer):
    rows = [{**metrics(step), "learning_rate": 1, "step": step} for step in range(1, 31)]
    history = [*rows, {"train_runtime": 1200, "epoch": 0.3, "step": 30}]
    put(tmp_path / "trainer_state.json", json.dumps({"global_step": 30, "log_history": history}))
    lines = [[*rows[0], timer], *([*row.values(), 40] for row in rows)]
    put(tmp_path / "steps.csv", "".join(",".join(map(str, line)) + "\n" for line in lines))
    assert step_times(load(tmp_path)).usual_ns / S == pytest.approx(40)
