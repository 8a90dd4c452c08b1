"""Stable-Baselines3 and CleanRL, whose rows are rollouts or episodes."""

import pytest

from sample_traces import log_writers as write
from tests.frameworks.sb3_rows import events, rollouts, speed
from tests.logs import CASES, T0, S, put, slow_steps
from tests.traces import SAMPLES, load, load_all


def tables(rows):
    rule = "-" * 33 + "\n"
    return "".join(
        f"{rule}| rollout/           |          |\n|    ep_rew_mean     | 1.2e+03  |\n"
        f"| time/              |          |\n|    fps             | {fps:<8} |\n"
        f"|    time_elapsed    | {at_s:<8} |\n|    total_timesteps | {step:<8} |\n{rule}"
        for at_s, step, fps in rows
    )


def test_launches_keep_their_own_clocks(cli):
    runs = load_all(CASES / "sb3-several-launches")
    assert [(speed(run), run.log.timers.total_ns) for run in runs] == [(100, 600 * S)] * 3
    assert not slow_steps(cli, CASES / "sb3-several-launches")


def test_longer_episodes_are_no_slow_steps(cli):
    path = CASES / "cleanrl-episodes-as-steps"
    assert speed(load(path)) == pytest.approx(500)
    assert cli.json("triage", path)["findings"] == []


@pytest.mark.parametrize("form", ["console", "events", "both"])
def test_a_fall_in_speed_is_priced_for_each_env_step(cli, tmp_path, form):
    if form != "events":
        put(tmp_path / "log.txt", tables(rollouts(16)))
    if form != "console":
        events(tmp_path, rollouts(16))
    assert len(load_all(tmp_path)) == 1
    (finding,) = slow_steps(cli, tmp_path)
    assert finding["saves_ns"] == pytest.approx(15 * 30 * S / 60_000)
    assert "100 env steps a second" in finding["message"]


def test_collecting_before_learning_starts_is_no_baseline(cli, tmp_path):
    rows = [
        (T0 + at_s, step, {"time/fps": fps} | ({"train/loss": 1} if step >= 20_000 else {}))
        for at_s, step, fps in rollouts(10)
    ]
    put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows))
    assert not slow_steps(cli, tmp_path)


def test_an_evaluation_is_set_apart(cli, tmp_path):
    rows = []
    for row in range(1, 31):
        at_s = T0 + 20 * row + 60 * (row // 10)
        rows += [] if row % 10 else [(at_s - 5, 2000 * row - 500, {"eval/mean_reward": 1})]
        rows.append((at_s, 2000 * row, {"time/fps": 100}))
    put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows))
    (finding,) = cli.json("triage", tmp_path)["findings"]
    assert (finding["kind"], finding["saves_ns"]) == ("validation", pytest.approx(180 * S / 60_000))


def test_an_export_keeps_the_steps_that_each_row_stands_for(cli, tmp_path):
    path, exported = events(tmp_path, rollouts(16)), tmp_path / "run.parquet"
    assert cli("export", path, "--output", exported).status == 0
    assert speed(load(exported)) == speed(load(path))
    assert slow_steps(cli, exported) == slow_steps(cli, path)


def test_runs_that_log_at_different_intervals_are_compared_by_env_step(cli, tmp_path):
    sparse = events(tmp_path / "a", list(rollouts())[2::3])
    gate = cli("diff", sparse, events(tmp_path / "b", rollouts()), "--fail-above", "5%")
    assert gate.status == 0, gate.out
    assert cli("diff", sparse, events(tmp_path / "c", rollouts(1)), "--fail-above", "5%").status == 3


@pytest.mark.parametrize(("late_s", "count"), [(28, 0), (80, 1)])
def test_fewer_random_actions_explain_a_small_fall_in_speed(cli, tmp_path, late_s, count):
    rows, at_s = [], 0
    for row in range(1, 41):
        at_s += 20 if row <= 10 else late_s
        values = {"time/fps": 2000 * row // at_s, "rollout/exploration_rate": max(0.05, 1 - row / 10)}
        rows.append((T0 + at_s, 2000 * row, values))
    put(tmp_path / "DQN_1/events.out.tfevents.1.host", write.event_file(rows))
    assert len(slow_steps(cli, tmp_path)) == count


def test_a_saving_counts_each_row_for_the_steps_that_it_covers(cli, tmp_path):
    steps = [2000 * row + 900 * (row >= 20) for row in range(1, 41)]
    rows = [(step / 100 + 500 * (row >= 20), step, 100) for row, step in enumerate(steps, 1)]
    (finding,) = slow_steps(cli, events(tmp_path, rows))
    assert finding["saves_ns"] * steps[-1] == pytest.approx(500 * S, rel=0.001)


def test_cleanrls_console_gives_the_mean_speed(tmp_path):
    text = "".join(f"global_step={n}000, episodic_return=[9.]\nSPS: 250\n" for n in range(1, 21))
    run = load(put(tmp_path / "job.out", text))
    assert (speed(run), run.log.timers.total_ns) == (250, 80 * S)


def test_a_slow_start_is_no_fault_and_tells_its_episodes_in_the_order_of_time(cli, tmp_path):
    rows, at_s = [], 0
    for row in range(1, 31):
        at_s += 50 if row <= 12 else 20
        values = {"time/fps": 2000 * row // at_s, "rollout/ep_len_mean": 5 if row <= 12 else 40}
        rows.append((T0 + at_s, 2000 * row, values))
    found = cli.json("triage", put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows)))
    assert "from 5 to 40 steps" in found["verdict"]["message"]
    assert not found["findings"]


def test_printed_tables_are_not_timed_by_a_history_of_something_else(tmp_path):
    folder = tmp_path / "run-20260101_090000-abc"
    put(folder / "files/output.log", tables([(1, 10, 10), (2, 20, 10), (3, 30, 10)]))
    put(folder / "run-abc.wandb", write.wandb_file(write.history(T0 + 7 * n, n, {"a": 1}) for n in range(41)))
    assert load(tmp_path).log.timers.total_ns == 280 * S


def test_a_real_runs_table_and_monitor_are_one_run_of_its_own_length():
    (run,) = load_all(SAMPLES / "sb3_cartpole")
    assert (run.log.timers.covers.sum(), run.log.timers.total_ns / S) == pytest.approx(
        (26_624, 162), rel=0.01
    )


def test_a_steady_fall_in_speed_is_not_blamed_on_episodes_that_grew(cli, tmp_path):
    rows, at_s = [], 0
    for row in range(1, 31):
        at_s += 20 + row
        values = {"time/fps": 2000 * row // at_s, "rollout/ep_len_mean": 10 * row}
        rows.append((T0 + at_s, 2000 * row, values))
    (finding,) = slow_steps(cli, put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows)))
    assert "slowed steadily" in finding["message"] and "episodes" not in finding["message"]


@pytest.mark.parametrize("rows", [1, 4])
def test_learn_in_a_loop_is_one_clock(tmp_path, rows):
    header = "time/iterations,time/total_timesteps,time/time_elapsed,time/fps\n"
    text = "".join(f"{n % rows + 1},{2000 * (n + 1)},{8 * (n % rows + 1)},250\n" for n in range(24))
    timers = load(put(tmp_path / "progress.csv", header + text)).log.timers
    assert (timers.covers.sum(), timers.total_ns / S) == pytest.approx((48_000, 192), rel=0.01)


def test_the_event_files_of_one_process_are_one_launch(tmp_path):
    for call in range(6):
        rows = [(T0 + 8 * n, 2000 * n, {"time/fps": 250}) for n in range(2 * call + 1, 2 * call + 3)]
        put(tmp_path / f"events.out.tfevents.{T0 + 16 * call}.host.77.{call}", write.event_file(rows))
    run = load(tmp_path)
    assert (len(run.job.launches), run.log.timers.total_ns) == (1, 96 * S)


@pytest.mark.parametrize(("later_length", "is_named"), [(50, True), (800, False)])
def test_episodes_are_named_beside_a_slowdown_only_if_they_got_shorter(cli, tmp_path, later_length, is_named):
    rows = [
        (T0 + at_s, step, {"time/fps": fps, "rollout/ep_len_mean": 200 if step < 32_000 else later_length})
        for at_s, step, fps in rollouts(slow_from=16)
    ]
    (found,) = slow_steps(cli, put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows)))
    assert ("episodes" in found["message"]) == is_named
