"""Logs whose counts or times are not what they first seem to be."""

import json
import random
from datetime import datetime, timedelta

import polars as pl
import pytest

from rl_insight_tui.analysis.job.goodput import goodput
from rl_insight_tui.formats.logs.console.fields import parse
from sample_traces import log_writers as write
from tests.logs import T0, S, bar, events, lengths, mean_s, put, slow_steps, timers, values
from tests.traces import load

ERROR = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nValueError: nan\n'


def stamp(seconds):
    return f"{datetime(2026, 1, 5, 9) + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S},250"


def mean_step_s(path):
    timers = load(path).log.timers
    return pytest.approx(timers.total_ns / timers.covers.sum() / S, rel=0.02)


def ending(cli, path):
    return cli.json("triage", path)["ending"]


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.csv", "step,time,reward\n", lambda n: f"{n},{0.02 * n:.2f},1"),
        ("a.csv", "step,time,reward\n", lambda n: f"{n},{n % 50 / 60},1"),
        ("a.csv", "episode,length,time\n", lambda n: f"{n},{n * n % 97 + 5},{(n * n % 97 + 5) / 20}"),
        ("a.log", "", lambda n: f"step {n} time {5 * n} reward 1"),
    ],
)
def test_simulated_time_is_no_clock(cli, tmp_path, name, header, row):
    found = cli("triage", put(tmp_path / name, header + "".join(f"{row(n)}\n" for n in range(1, 301))))
    assert found.status == 1
    assert "simulated time" in found.err


@pytest.mark.parametrize("clock", ["wall_time", "elapsed_minutes"])
def test_a_named_clock_beats_a_bare_time(tmp_path, clock):
    unit_s = 60 if "minutes" in clock else 1
    rows = "".join(f"{n},{900 * n + n * n % 7},{30 * n / unit_s}\n" for n in range(1, 41))
    assert mean_step_s(put(tmp_path / "a.csv", f"step,time,{clock}\n{rows}")) == 30


def test_a_bare_time_with_a_hosts_jitter_is_a_clock(tmp_path):
    jitter = random.Random(1)
    rows = "".join(f"{n},{2 * n + jitter.uniform(0, 0.01):.3f}\n" for n in range(1, 301))
    assert mean_step_s(put(tmp_path / "a.csv", f"step,time\n{rows}")) == 2


@pytest.mark.parametrize("step_s", [0.7, 0.98, 3.03])
def test_a_bare_time_in_whole_seconds_is_a_clock(tmp_path, step_s):
    rows = "".join(f"{n},{int(step_s * n)}\n" for n in range(1, 301))
    assert mean_step_s(put(tmp_path / "a.csv", f"step,time\n{rows}")) == step_s


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.csv", "step,time,total_update_time\n", "{},{},{}\n"),
        ("a.log", "", "step {} time {}s total_update_time {}s\n"),
    ],
)
def test_the_running_total_of_one_phase_does_not_beat_a_bare_time(tmp_path, name, header, row):
    rows = "".join(row.format(n, 10 * n + n * n % 7 / 10, 3 * n) for n in range(1, 41))
    assert mean_step_s(put(tmp_path / name, header + rows)) == 10


def every_tenth(line):
    return "".join(f"iteration {n} reward 1 {line(n)}\n" for n in range(10, 401, 10))


def test_a_bare_time_every_few_steps_is_in_doubt(cli, tmp_path):
    found = cli("triage", put(tmp_path / "a.log", every_tenth(lambda n: "time 5.0s")))
    assert found.status == 1
    assert "5.00 s comes every 10 steps" in found.err


@pytest.mark.parametrize(
    ("line", "step_s"),
    [
        (lambda n: "step_time 5.0s", 5),
        (lambda n: f"time 5.0s elapsed {5 * n}s", 5),
        (lambda n: f"time 5.0s elapsed {n // 2}s", 0.5),
        (lambda n: f"time 5.0s env_steps {100 * n} fps 200", 0.005),
        (lambda n: "time 5.0s\n" + bar(n, n // 2, 400), 0.5),
    ],
)
def test_a_name_or_any_clock_settles_that_doubt(tmp_path, line, step_s):
    assert mean_step_s(put(tmp_path / "a.log", every_tenth(line))) == step_s


def began_s(n):
    """Each step takes a minute, but the seventh takes ten."""
    return 60 * (n - 1) + 540 * (n > 7)


ANNOUNCED = {
    "before": lambda n: f"{stamp(began_s(n))} Starting iteration {n}/50\n",
    "plain": lambda n: f"{stamp(began_s(n))} Start of training epoch {n}\n",
    "after": lambda n: f"{stamp(began_s(n))} Step {n}: starting rollout...\n",
    "elapsed": lambda n: f"Running iteration {n}, elapsed {began_s(n)}.0s\n",
    "heading": lambda n: f"{stamp(began_s(n))} reward 1\n{stamp(began_s(n))} === Iteration {n}/50 ===\n",
    "both": lambda n: (
        (f"{stamp(began_s(n))} Step {n - 1}: reward 1\n" if n > 1 else "")
        + f"{stamp(began_s(n))} Step {n}: start\n"
    ),
}


@pytest.mark.parametrize("name", ANNOUNCED)
def test_a_line_that_announces_a_step_times_the_one_before(cli, tmp_path, name):
    path = put(tmp_path / "a.log", "".join(map(ANNOUNCED[name], range(1, 21))) + ERROR)
    assert lengths(path) == [{n: 600 if n == 7 else 60 for n in range(1, 20)}]
    assert [each["steps"] for each in slow_steps(cli, path)] == [[7]]
    assert ending(cli, path)["step"] == 20


@pytest.mark.parametrize("result", ["Step {} done", "step time 60.0s"])
def test_an_announced_step_with_its_result_has_ended(cli, tmp_path, result):
    text = "".join(f"{stamp(60 * n)} Starting step {n}/9\n{result.format(n)}\n" for n in range(1, 10))
    assert ending(cli, put(tmp_path / "a.log", text))["state"] == "finished"


def test_a_heading_over_the_results_of_its_step_is_not_moved(tmp_path):
    lines = ("-----", "Iteration {}", "reward 1")
    text = "".join(f"{stamp(began_s(n + 1))} {line.format(n)}\n" for n in range(1, 21) for line in lines)
    assert lengths(put(tmp_path / "a.log", text)) == [{n: 600 if n == 7 else 60 for n in range(2, 21)}]


def test_a_heading_with_no_results_under_it_is_the_step_in_progress(cli, tmp_path):
    text = "".join(f"Epoch {n}/50\nepoch time: 30.0s\n" for n in range(1, 9)) + "Epoch 9/50\n"
    assert ending(cli, put(tmp_path / "a.log", text + ERROR))["step"] == 9


@pytest.mark.parametrize(("more", "is_finished"), [("", False), (f"{stamp(began_s(51))} Saved.\n", True)])
def test_the_last_announced_step_ends_only_if_the_log_goes_on(cli, tmp_path, more, is_finished):
    path = put(tmp_path / "a.log", "".join(map(ANNOUNCED["before"], range(1, 51))) + more)
    assert (ending(cli, path)["state"] == "finished") is is_finished


def epochs(line):
    """Each epoch has a bar of 200 s, and takes 240 s."""
    bars = "".join(bar(n, 10 * n, 20) for n in range(21))
    return "".join(f"{bars}\n{line(n)}\n" for n in range(1, 11))


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"{stamp(240 * n)} epoch {n} reward 1",
        lambda n: f"epoch:{n}\n本轮训练时间:240.00秒\n预计剩余时间：{9 - n % 3}分钟",
        lambda n: f"回合 {n}，耗时：4.0分钟，等待时间：3秒",
    ],
)
def test_the_time_between_two_bars_counts_where_the_log_has_it(tmp_path, line):
    assert mean_step_s(put(tmp_path / "a.log", epochs(line))) == 240


@pytest.mark.parametrize("line", ["当前 step 3 time 2.0s", "epoch  step 3  time 2.0s"])
def test_a_line_reads_the_same_whatever_is_parsed_with_it(line):
    def keys(*texts):
        lines = pl.DataFrame({"text": texts}).with_columns(line=pl.int_range(pl.len()), offset=0)
        return parse(lines).filter(line=0)["key"].to_list()

    assert keys(line) == keys(line, "耗时: 12秒") != []


def test_bars_alone_say_that_they_lack_the_time_between_them(tmp_path):
    notes = load(put(tmp_path / "a.log", epochs(lambda n: "saved"))).log.timers.notes
    assert any("10 progress bars" in each for each in notes)


def opening(at_s):
    return f"{stamp(at_s)} Loading the environment\nUsing device cuda, pid {7000 + at_s}\n"


STEPS = "".join(f"iteration {n}/50 time 3.0s\n" for n in range(1, 13))
RAY = "INFO worker.py:1 -- Started a local Ray instance.\n"
VERL = "".join(f"step:{n} - timing_s/gen:6.0 - timing_s/step:10.0\n" for n in range(1, 13))


@pytest.mark.parametrize(
    "text",
    [
        opening(0) + STEPS + opening(900),
        STEPS + "iteration 1/50 time 3.0s\n",
        opening(0) + VERL + opening(900),
        RAY + VERL + "Resolving data\n" + RAY.replace("INFO", "WARNING"),
    ],
    ids=["opening", "first count", "a framework's opening", "launcher"],
)
def test_a_later_launchs_error_is_not_that_of_the_step_before(cli, tmp_path, text):
    found = ending(cli, put(tmp_path / "a.log", text + ERROR))
    assert (found["state"], found["step"]) == ("failed", None)
    assert "started again" in found["message"]


@pytest.mark.parametrize(
    "text",
    [
        opening(0) + STEPS + "Using device cuda, pid 7001\n",
        "".join(f"Collecting new rollouts\n{line}\n" for line in STEPS.splitlines())
        + "Collecting new rollouts\n",
        "Training on shard 1\n" + STEPS + "Training on shard 2\n",
        VERL + RAY,
    ],
    ids=["one line of it", "a line of each step", "another number", "stderr after stdout"],
)
def test_other_lines_show_no_later_launch(cli, tmp_path, text):
    assert ending(cli, put(tmp_path / "a.log", text + ERROR))["step"] == 13


def searching_run(tmp_path, says):
    """Each update takes 2 s, and logs the three to six tries of its line search."""
    records, count = [], 0
    for n in range(1, 101):
        for k in range(3 + n % 4):
            records.append(write.history(T0 + 2 * n - 0.5 + k / 100, count, {"Iteration": k, "Loss": n}))
            count += 1
        records += [] if n % 5 else [write.printed(T0 + 2 * n, says(n))]
    return put(tmp_path / "run-a.wandb", write.wandb_file(records))


def test_a_printed_count_beats_rows_that_wandb_only_numbered(cli, tmp_path):
    path = searching_run(tmp_path, lambda n: f"updates {n}/500, reward 1\n")
    assert (load(path).log.timers.whole.name, mean_step_s(path)) == ("update", 2)
    assert "100 of 500" in ending(cli, path)["message"]
    assert values(cli, path, "Loss")["Loss", 50] == 50


def test_rows_that_nothing_counts_say_so(tmp_path):
    notes = load(searching_run(tmp_path, lambda n: "hello\n")).log.timers.notes
    assert any("Nothing counts its steps" in each for each in notes)


def trainer_rows(*lengths):
    """A callback's table, to which launches of so many steps of 300 s have added, one each hour."""
    rows = (
        {"ts": T0 + 3600 * at + 300 * n, "step": n, "loss": 0, "grad_norm": 1, "learning_rate": 1, "epoch": n}
        for at, length in enumerate(lengths)
        for n in range(1, length + 1)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_each_start_from_the_first_step_is_a_run_however_short(cli, tmp_path):
    path = put(tmp_path / "metrics.jsonl", trainer_rows(3, 1, 1, 2, 2, 1, 4, 1))
    assert [row["last_step"] for row in cli.rows("runs", path)] == [1, 4, 1, 2, 2, 1, 1, 3]
    assert "run 7, the newest with a timed step" in cli("triage", path).err


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize(
    ("name", "scores", "kind"),
    [
        ("val_rollout", {}, "validation"),
        ("bench", {"val/acc": 1}, "validation"),
        ("save_ckpt", {}, "checkpoint"),
    ],
)
def test_a_forks_own_validation_or_save_is_no_slow_step(cli, tmp_path, name, scores, kind, is_inside):
    rows = {
        n: timers() if n % 10 else timers(10 + 50 * is_inside, **{name: 50}) | scores for n in range(1, 41)
    }
    text = "".join(f"step:{n} - " + " - ".join(f"{k}:{v}" for k, v in rows[n].items()) + "\n" for n in rows)
    found = cli.json("triage", put(tmp_path / "a.log", text))
    assert [(each["kind"], each["lost_ns"]) for each in found["findings"]] == [(kind, 200 * S)]
    assert {row["cause"]: row["time_ns"] for row in found["job"]}[kind] == 200 * S


def test_a_validation_that_only_the_steps_own_timer_holds_is_no_slow_step(cli, tmp_path):
    rows = {n: timers() if n % 10 else timers(60) | {"val/acc": 1} for n in range(1, 41)}
    text = "".join(f"step:{n} - " + " - ".join(f"{k}:{v}" for k, v in rows[n].items()) + "\n" for n in rows)
    found = cli.json("triage", put(tmp_path / "a.log", text))["findings"]
    assert [(each["kind"], each["lost_ns"]) for each in found] == [("validation", 200 * S)]


def test_a_timer_of_each_step_is_no_validation_whatever_its_name(cli, tmp_path):
    path = events(tmp_path, {n: timers(10, run_tests=1, eval_reward=1, gen=4) for n in range(1, 41)})
    assert not any(timer.occasional for timer in load(path).log.timers.timers)


@pytest.mark.parametrize(
    ("keys", "cells", "expected_s"),
    [
        ("forward_time_ms", lambda n, k: 1000 * k, {"step": 15, "forward_time_ms": 15}),
        ("forward_time,elapsed", lambda n, k: f"{k},{20 * n - 5 + k}", {"step": 20, "forward_time": 15}),
        ("step_time,gen_time", lambda n, k: "20,12", {"step": 20, "gen_time": 12}),
    ],
)
def test_many_rows_of_a_step_add_up_unless_they_repeat_its_timer(tmp_path, keys, cells, expected_s):
    rows = "".join(f"{n},{cells(n, k)}\n" for n in range(1, 13) for k in range(1, 6))
    assert mean_s(put(tmp_path / "a.csv", f"global_step,{keys}\n{rows}")) == expected_s


RANK_ROWS = {
    "rank": ("rank,gen_time,update_time", lambda n, r: f"{r},{9 + r},{8 - r / 2}"),
    "named worker": ("Worker ID,gen_time,update_time", lambda n, r: f"w{r},{9 + r},{8 - r / 2}"),
    "node and GPU": ("host,gpu,gen_time,update_time", lambda n, r: f"h{r // 2},{r % 2},{9 + r},{8 - r / 2}"),
    "step timer": ("step_time,gen_time", lambda n, r: f"{18.2 + r / 10},{9 + r}"),
    "clock": ("timestamp,gen_time", lambda n, r: f"{T0 + 18.5 * n},{9 + r}"),
    "each rank's clock": ("rank,elapsed,gen_time", lambda n, r: f"{r},{18.5 * n - r % 2 / 100},{12 - r % 2}"),
    "reduced loss": ("loss,gen_time,update_time", lambda n, r: f"{1 / n},{9 + r},{8 - r / 2}"),
}


@pytest.mark.parametrize("name", RANK_ROWS)
def test_ranks_run_side_by_side_and_the_slowest_counts(tmp_path, name):
    keys, cells = RANK_ROWS[name]
    rows = "".join(f"{n},{cells(n, rank)}\n" for n in range(1, 13) for rank in range(4))
    found = mean_s(put(tmp_path / "a.csv", f"step,{keys}\n{rows}"))
    assert (found["step"], found["gen_time"]) == pytest.approx((18.5, 12))


@pytest.mark.parametrize("prefix", ["[rank{}]: ", "[Rank {}] ", "rank={} ", "(Worker pid=70{}) ", ""])
def test_a_line_of_each_rank_does_not_multiply_the_step(tmp_path, prefix):
    line = prefix + "step {n} loss {loss} step_time {took_s}s\n"
    lines = (line.format(r, n=n, loss=n + r, took_s=5 + r / 100) for n in range(1, 21) for r in range(4))
    assert mean_step_s(put(tmp_path / "a.log", "".join(lines))) == 5


@pytest.mark.parametrize(("gpu", "step_s"), [(lambda n, k: k % 2, 12), (lambda n, k: 6 * n + k, 21)])
def test_calls_add_up_on_each_gpu_and_a_gpus_load_is_no_rank(tmp_path, gpu, step_s):
    rows = "".join(f"{n},{gpu(n, k)},{k}\n" for n in range(1, 13) for k in range(1, 7))
    assert mean_step_s(put(tmp_path / "a.csv", f"step,gpu,forward_time\n{rows}")) == step_s


@pytest.mark.parametrize("has_copy", [False, True])
@pytest.mark.parametrize(("run_s", "state"), [(60, "finished"), (900, "unknown")])
def test_a_bar_that_took_little_of_the_run_counts_no_steps(cli, tmp_path, has_copy, run_s, state):
    text = "".join(bar(n, n, 40) for n in range(41)) + "\nTraining...\n"
    samples = [write.stats(1e9 + at_s, {"cpu": 1}) for at_s in (0, run_s)]
    put(tmp_path / "run-a.wandb", write.wandb_file([write.printed(1e9, text), *samples]))
    if has_copy:
        put(tmp_path / "files/output.log", text)
    assert ending(cli, tmp_path)["state"] == state
    assert (load(tmp_path).log is not None) is (state == "finished")


def test_a_running_total_that_starts_again_loses_no_step(tmp_path):
    rows = "".join(f"{n},{100 * ((n - 1) % 20 + 1)}\n" for n in range(1, 141))
    path = put(tmp_path / "a.csv", "iteration,elapsed_s\n" + rows)
    assert lengths(path) == [dict.fromkeys(range(1, 141), 100)]


def test_a_unit_may_lead_a_clocks_name(tmp_path):
    rows = "".join(f"{n},{n / 20}\n" for n in range(1, 41))
    assert mean_step_s(put(tmp_path / "a.csv", "Epoch,Hours training\n" + rows)) == 180


def test_a_bar_that_stopped_early_is_not_the_whole_run(cli, tmp_path):
    text = bar(30, 210, 900) + "\n" + "".join(f"step:{n} - train/loss:0.5\n" for n in range(1, 901))
    assert "first 30 steps" in cli.json("triage", put(tmp_path / "a.log", text))["verdict"]["message"]


def test_the_turns_of_agents_are_no_steps(cli, tmp_path):
    turns = "".join(f"{stamp(n // 4)} Step {n % 20 + 1} - action: craft\n" for n in range(200))
    found = cli.json("triage", put(tmp_path / "a.log", "Total training steps: 50\n" + turns))
    assert [each["last_step"] for each in found["launches"]] == [None]


def test_late_lines_of_another_rank_are_no_turns_of_an_agent(tmp_path):
    counts = ((n, each) for n in range(1, 201) for each in (n, n - (n % 40 == 0)))
    assert load(put(tmp_path / "a.log", "".join(f"{stamp(n)} step {k} loss 1\n" for n, k in counts))).log


def test_a_forecast_from_two_rows_does_not_go_by_the_quicker(tmp_path):
    text = "".join(f"iteration {n}/1000 elapsed {at_s}.5s\n" for n, at_s in ((0, 0), (100, 100), (200, 400)))
    assert goodput(load(put(tmp_path / "a.log", text)).job).left_ns >= 2 * 799 * S


def evaluating_run(tmp_path, says, burst):
    """It logs only its evaluations. An episode takes 0.5 s, and `burst` lines leave the buffer at once."""
    records = []
    for n in range(burst, 601, burst):
        records.append(write.printed(T0 + n / 2, "".join(map(says, range(n - burst + 1, n + 1)))))
        records += [] if n % 60 else [write.history(T0 + n / 2, n // 60 - 1, {"eval_return": n})]
    return put(tmp_path / "run-a.wandb", write.wandb_file(records))


@pytest.mark.parametrize("burst", [1, 2, 10])
def test_printed_episodes_beat_logged_evaluations(tmp_path, burst):
    path = evaluating_run(tmp_path, lambda n: f"Episode Num: {n} Reward: 1\n", burst)
    assert (load(path).log.timers.whole.name, mean_step_s(path)) == ("episode", 0.5)


def test_evaluations_that_pass_for_steps_say_so(tmp_path):
    notes = load(evaluating_run(tmp_path, lambda n: "hello\n", 20)).log.timers.notes
    assert any("each is one evaluation" in each for each in notes)


def full_bar(title="", unit="it", each_s=2):
    counts = ((5 * n, 100 * n, *divmod(each_s * n, 60)) for n in range(21))
    return "".join(f"\r{title}{p}%|#| {n}/2000 [{m:02}:{s:02}<00:01, 50.0{unit}/s]" for p, n, m, s in counts)


@pytest.mark.parametrize(
    ("title", "unit"),
    [
        ("Applying chat template: ", "it"),
        ("Preparing prompts: ", "it"),
        ("Loading [train]: ", "it"),
        ("Loading safetensors weights using some streamer that has a very long name: ", "it"),
        ("Any title: ", " examples"),
        ("", "ba"),
    ],
)
def test_a_bar_that_prepares_data_has_no_steps(cli, tmp_path, title, unit):
    found = cli("triage", put(tmp_path / "a.log", full_bar(title, unit)))
    assert found.status == 1
    assert found.err.startswith("refused: ")


@pytest.mark.parametrize(("title", "unit"), [("Training the encoder: ", "it"), ("", "batch")])
def test_a_bar_with_like_words_has_steps(tmp_path, title, unit):
    assert mean_step_s(put(tmp_path / "a.log", full_bar(title, unit))) == 0.02


@pytest.mark.parametrize(("each_s", "total", "step_s"), [(2, 500, 9), (2, 10, 0.02), (100, 5000, 1)])
def test_a_short_full_bar_yields_to_the_long_one_that_began_after_it(tmp_path, each_s, total, step_s):
    later = "".join(bar(n, 9 * n, total) for n in range(5))
    assert mean_step_s(put(tmp_path / "a.log", f"{full_bar(each_s=each_s)}\n{later}")) == step_s


def test_a_refusal_is_still_a_loss_to_scripts(cli, tmp_path):
    paths = put(tmp_path / "a.log", full_bar()), put(tmp_path / "b.txt", "hello\n")
    found = cli("triage", *paths, "--strict")
    assert (found.status, found.err.split(":")[0]) == (3, "refused")
    problems = cli.json("info", *paths)["problems"]
    assert [(each["kind"], each["severity"]) for each in problems] == [("foreign_file", "loss")]


@pytest.mark.parametrize("trainings", [1, 3])
def test_trainings_that_only_wandbs_console_holds_are_told(tmp_path, trainings):
    steps = range(2048, 20481, 2048)
    table = "| time/              |          |\n|    fps             | 512      |\n"
    table += "|    time_elapsed    | {:<8} |\n|    total_timesteps | {:<8} |\n"
    text = "".join(f"{'-' * 33}\n{table.format(n // 512, n)}{'-' * 33}\n" for n in steps)
    rows = [write.history(T0 + n / 512, n // 2048, {"global_step": n, "time/fps": 512}) for n in steps]
    folder = put(tmp_path / "run-20260101_090000-a/run-a.wandb", write.wandb_file(rows)).parent
    put(folder / "files/output.log", text * trainings)
    told = [each.message for each in load(folder).problems if each.kind == "several_trainings"]
    assert ["3 trainings" in each for each in told] == ([True] if trainings == 3 else [])


def test_no_validation_is_guessed_where_a_window_holds_several(tmp_path):
    """Episodes grow longer and evaluations take no time, and only the first episodes have none."""
    records = []
    for n in range(20, 601, 20):
        at_s = T0 + n / 2 + n * n / 1000
        records.append(write.printed(at_s, "".join(f"Episode Num: {k}\n" for k in range(n - 19, n + 1))))
        records += [write.history(at_s, (n - 220) // 20, {"eval_return": n})] if n >= 220 else []
    assert not load(put(tmp_path / "run-a.wandb", write.wandb_file(records))).log.timers.timers
