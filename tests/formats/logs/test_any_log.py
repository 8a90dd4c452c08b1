"""Consoles of no framework that we know, which a progress bar or timestamps time."""

import pytest

from sample_traces import log_writers as write
from tests.logs import CASES, T0, S, bar, events, lengths, put, slow_steps, timers
from tests.traces import load, load_all


def test_a_bar_alone_times_the_steps(cli):
    path = CASES / "progress-bar-only"
    assert load(path).log.timers.total_ns == 2098 * S
    (finding,) = slow_steps(cli, path)
    assert finding["steps"] == list(range(21, 31))


@pytest.mark.parametrize("step_s", [0.3, 1.4, 2.5])
def test_a_bars_whole_seconds_make_no_slow_step(cli, tmp_path, step_s):
    path = put(tmp_path / "a.log", "".join(bar(n, int(n * step_s), 500) for n in range(401)))
    assert not slow_steps(cli, path)
    assert load(path).log.timers.total_ns == pytest.approx(400 * step_s * S)


def test_a_bar_for_each_epoch_is_one_run(tmp_path):
    path = put(tmp_path / "a.log", "".join(bar(n, 30 * n, 4) for n in range(5)) * 3)
    assert lengths(path) == [dict.fromkeys(range(1, 13), 30)]


@pytest.mark.parametrize("title", ["Loading checkpoint shards:", "Processed prompts:", "Map (num_proc=8):"])
def test_a_bar_of_files_or_prompts_counts_no_steps(cli, tmp_path, title):
    path = put(tmp_path / "a.log", "".join(f"{title}{bar(n, 30 * n, 4)[1:]}\n" for n in range(5)))
    assert cli("summary", path).status == 1


def test_an_unknown_timer_is_no_bubble(cli):
    assert "bubble" not in [
        each["kind"] for each in cli.json("triage", CASES / "fork-rollout-timer")["findings"]
    ]


@pytest.mark.parametrize(
    ("line", "steps"),
    [
        ("INFO iteration {n}: loss 0.3", [2, 3, 4, 5, 6]),
        ("| Epoch 1 | Step {n}0/600 | reward=2", [20, 30, 40, 50, 60]),
        ("Global step {n}: {{'reward': 0.5}}", [2, 3, 4, 5, 6]),
    ],
)
def test_timestamps_time_the_lines_that_count(tmp_path, line, steps):
    text = "".join(f"2026-01-01 09:0{n}:00,250 {line.format(n=n)}\nStep 1: add them\n" for n in range(1, 7))
    assert lengths(put(tmp_path / "a.log", text)) == [dict.fromkeys(steps, 60 / (steps[1] - steps[0]))]


def test_a_lines_own_timers_are_shown(tmp_path):
    text = "".join(f"step {n} | loss=0.1 | gen_time=7.5s | step time: 9000 ms\n" for n in range(5))
    log = load(put(tmp_path / "a.log", text)).log.timers
    assert (log.whole.spent[0], log.timers[0].spent[0]) == (9 * S, 7.5 * S)


def test_stderr_with_the_bar_is_no_second_run(tmp_path):
    events(tmp_path / "tb", {step: timers() for step in range(1, 9)})
    put(tmp_path / "job.err", "".join(bar(n, 10 * n) for n in range(9)))
    assert [run.log.framework.name for run in load_all(tmp_path)] == ["verl"]


def test_an_engines_bar_of_shards_counts_no_steps(cli, tmp_path):
    shards = "Loading safetensors checkpoint shards: 100% Completed | 2/2 [00:01<00:00,  1.5it/s]\n"
    assert cli("summary", put(tmp_path / "a.log", bar(0, 0) + "\n" + shards)).status == 1


def test_short_launches_in_one_file_count_their_steps_and_not_their_settings(tmp_path):
    def launch(hour):
        lines = ["Logging Steps: 5", *(f"INFO - Step {5 * n} | Loss: 0.1" for n in range(1, 5))]
        return "".join(f"2026-01-01 {hour}:0{n}:00,000 {line}\n" for n, line in enumerate(lines))

    found = lengths(put(tmp_path / "a.log", launch(10) + launch(11)))
    assert found == [{10: 12, 15: 12, 20: 12}] * 2


def test_the_bar_inside_a_wandb_file_times_a_job_with_no_history(tmp_path):
    records = [write.printed(T0 + 30 * n, bar(n, 30 * n, 9) + "\r") for n in range(5)]
    assert lengths(put(tmp_path / "run-a.wandb", write.wandb_file(records))) == [
        dict.fromkeys(range(1, 5), 30)
    ]


def test_a_programs_own_counter_numbers_the_rows_that_wandb_only_counted(tmp_path):
    rows = [
        row for n in range(1, 9) for row in ({"train/iteration": n, "train/iteration_time": 5}, {"val/a": n})
    ]
    records = [write.history(T0 + 5 * (at // 2), at, row) for at, row in enumerate(rows)]
    assert lengths(put(tmp_path / "run-a.wandb", write.wandb_file(records))) == [
        dict.fromkeys(range(1, 9), 5)
    ]


def test_a_running_total_is_no_timer(tmp_path):
    line = "Trial a finished iteration {} at 2026-01-01 09:00:{}. Total running time: {}s\n"
    text = "".join(line.format(n, 10 + 3 * n, 20 + 3 * n) for n in range(1, 6))
    assert set(lengths(put(tmp_path / "a.out", text))[0].values()) == {3}


def test_rows_that_are_written_in_bursts_make_no_slow_step(cli, tmp_path):
    rows = [(T0 + n // 20 * 0.1 + n % 20 / 1e4, 2048 * n, {"return": 1}) for n in range(1, 6000)]
    assert not slow_steps(cli, put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows)))
