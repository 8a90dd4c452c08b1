"""Programs and libraries that have no module: their counters, their clocks and their pace."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest

from rl_insight_tui.analysis.series.trends import shifts
from sample_traces import log_writers as write
from tests.logs import T0, S, bar, put, slow_steps
from tests.traces import load, load_all

ROWS = range(1, 41)


def length(n):
    """The steps of an episode. They grow, as they do while an agent learns."""
    return 20 * n + 70 * (n % 3)


def so_far(n):
    return sum(map(length, range(1, n + 1)))


def pace(path):
    """The noun of a run's step, and the mean seconds of one."""
    timers = load(path).log.timers
    return timers.whole.name, pytest.approx(timers.total_ns / timers.covers.sum() / S, rel=0.02)


def tensorboard(tmp_path, rows):
    return put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows))


def table(**values):
    return "-" * 30 + "\n" + "".join(f"| {key:>18} | {value:>8} |\n" for key, value in values.items())


CONSOLES = {
    "rsl_rl": (
        lambda n: (
            f"  Learning iteration {n - 1}/40 \n\n"
            "  Computation: 49152 steps/s (collection: 1.5s, learning 0.5s)\n"
            f"  Mean episode length: 9{n}.0\n  Total timesteps: {98304 * n}\n  Iteration time: 2.00s\n"
            f"  Total time: {2 * n}.00s\n  ETA: {80 - 2 * n}.0s\n"
        ),
        ("iteration", 2),
    ),
    "rsl_rl 5": (
        lambda n: (
            f"  Learning iteration {n - 1}/40 \n  Total steps: {512 * n} \n  Steps per second: 256 \n"
            f"  Collection time: 1.500s \n  Learning time: 0.500s \n  Iteration time: 2.00s\n"
            f"  Time elapsed: 0{timedelta(seconds=2 * n)}\n  ETA: 00:01:00\n"
        ),
        ("iteration", 2),
    ),
    "Spinning Up": (
        lambda n: table(
            Epoch=n - 1, EpLen=length(n), TotalEnvInteracts=f"{4000 * n:.3g}", Time=f"{8 * n:.3g}"
        ),
        ("epoch", 8),
    ),
    "baselines": (
        lambda n: table(
            eplenmean=n,
            fps=512,
            **{"misc/nupdates": n, "misc/time_elapsed": 4 * n, "misc/total_timesteps": 2048 * n},
        ),
        ("env step", 4 / 2048),
    ),
    "baselines' PPO1": (
        lambda n: (
            f"********** Iteration {n - 1} ************\n"
            + table(TimeElapsed=3.5 * n, TimestepsSoFar=2048 * n)
        ),
        ("iteration", 3.5),
    ),
    "ML-Agents": (
        lambda n: (
            f"[INFO] Ball. Step: {12000 * n}. Time Elapsed: {24 * n + 9}.125 s. Mean Reward: 1.2. Training.\n"
        ),
        ("step", 0.002),
    ),
    "rl_games": (
        lambda n: (
            f"fps step: 9000 fps step and policy inference: 8000 "
            f"fps total: 4096 epoch: {n}/500 frames: {8192 * n}\n"
        ),
        ("epoch", 2),
    ),
    "RLlib": (
        lambda n: (
            f"episodes_total: {9 * n}\niterations_since_restore: {n}\ntime_this_iter_s: 6.0\n"
            f"time_total_s: {6.0 * n}\n"
            f"timers:\n  learn_time_ms: 2000.0\n  sample_time_ms: 4000.0\ntimesteps_total: {4000 * n}\n"
            f"training_iteration: {n}\n"
        ),
        ("iteration", 6),
    ),
    "a block": (
        lambda n: (
            f"---- Iteration #{n} ----\nAverage Episodic Length: {n}\n"
            f"Timesteps So Far: {2100 * n}\nIteration took: 3.1 secs\n"
        ),
        ("iteration", 3.1),
    ),
    "the time of day": (
        lambda n: f"[{(23 + (50 + n) // 60) % 24:02}:{(50 + n) % 60:02}:07] update {n} reward 0.3\n",
        ("update", 60),
    ),
    "bare seconds": (lambda n: f"[iter {n:4}/100] reward=0.5 kl=0.01 (12.5s)\n", ("iteration", 12.5)),
    "a bare count": (lambda n: f"[{n}/100] reward=0.5 time=7.0s\n", ("step", 7)),
    "minutes": (
        lambda n: f"step {n} | reward 0.5 | elapsed {0.71 * n:.1f}min | eta 3.0min\n",
        ("step", 42.6),
    ),
    "spelt out": (lambda n: f"Round {n} done, elapsed: {n * 70 // 60}m {n * 70 % 60}s\n", ("round", 70)),
    "parts alone": (lambda n: f"step {n}: reward 0.1 gen=9.0s train=3.0s\n", ("step", 12)),
    "a sentence": (lambda n: f"GRPO step {n} completed in 31.0 seconds\n", ("step", 31)),
    "episodes and their lengths": (
        lambda n: f"Ep {n} | Steps: {length(n)} | Avg steps: 7 | Time: {length(n) / 100:.2f}s\n",
        ("env step", 0.01),
    ),
    "a speed alone": (lambda n: f"step={10_000 * n:,} return=3.0 fps=500\n", ("step", 0.002)),
    "a time for many steps": (
        lambda n: f"steps: {1000 * n}, episodes: {2 * n}, mean episode reward: 31.4, time: 50.5\n",
        ("env step", 0.0505),
    ),
    "a total at the end": (
        lambda n: (
            f"Updates : {n} \t Reward : 3\n" + ("Total training time  :  1 day, 0:00:00\n" if n == 40 else "")
        ),
        ("update", 2160),
    ),
    "a clock at each save": (
        lambda n: (
            f"Episode : {n * n} \t Timestep : {800 * n}\n"
            + ("" if n % 10 else f"model saved\nElapsed Time  :  {timedelta(seconds=8 * n)}\n")
        ),
        ("env step", 0.01),
    ),
    "steps within episodes": (
        lambda n: "".join(f"2026-01-01 09:{n:02}:{10 * k:02} episode {n} step {k + 1}\n" for k in range(6)),
        ("env step", 10),
    ),
}


@pytest.mark.parametrize("name", CONSOLES)
def test_a_console_gives_its_pace_and_no_slow_step(cli, tmp_path, name):
    lines, expected = CONSOLES[name]
    path = put(tmp_path / "train.log", "".join(map(lines, ROWS)))
    assert pace(path) == expected
    assert not slow_steps(cli, path)


def test_the_parts_of_an_iteration_are_read_from_its_block(tmp_path):
    timers = load(put(tmp_path / "a.log", "".join(map(CONSOLES["rsl_rl"][0], ROWS)))).log.timers
    assert {timer.name: timer.spent[-1] / S for timer in timers.timers} == {
        "collection_time": 1.5,
        "learning_time": 0.5,
    }


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Episode,Steps,Timestamp", lambda n: f"{n},{length(n)},{T0 + so_far(n) / 100}"),
        ("episode_idx,total_steps,wall_time", lambda n: f"{n},{so_far(n)},{so_far(n) / 100}"),
        ("episode,episode_length,duration_s", lambda n: f"{n},{length(n)},{length(n) / 100}"),
        ("TimeElapsed,EpisodesSoFar,TimestepsSoFar", lambda n: f"{10.24 * n},{n * n},{1024 * n}"),
        ("timestep,updates,lap_time,elapsed_min", lambda n: f"{6000 * n},{1500 * n - 9},{n % 7},{n}"),
    ],
)
def test_a_table_of_episodes_is_judged_by_its_env_steps(cli, tmp_path, header, row):
    path = put(tmp_path / "a.csv", "\n".join([header, *map(row, ROWS)]) + "\n")
    assert pace(path) == ("env step", 0.01)
    assert not load(path).log.timers.timers
    assert not slow_steps(cli, path)


def test_episodes_of_unknown_length_that_grow_are_no_fault(cli, tmp_path):
    path = tensorboard(tmp_path, [(T0 + so_far(n), n, {"episode_reward": n}) for n in ROWS])
    assert load(path).log.timers.whole.name == "episode"
    assert not cli.json("triage", path)["findings"]


def test_keys_on_two_axes_are_timed_by_one(cli, tmp_path):
    rows = []
    for n in ROWS:
        rows += [(T0 + step / 10, step, {"loss": 1}) for step in range(so_far(n - 1) + 10, so_far(n) + 1, 10)]
        rows.append((T0 + so_far(n) / 10, n, {"reward": 1}))
    path = tensorboard(tmp_path, rows)
    assert pace(path) == ("step", 0.1)
    assert not slow_steps(cli, path)


def test_rows_that_wandb_numbered_are_counted_by_their_reward(tmp_path):
    rows = [(T0 + 60 * n + k, {"loss": 1} if k else {"train reward": 1}) for n in ROWS for k in range(9)]
    records = [write.history(time_s, at, row) for at, (time_s, row) in enumerate(rows)]
    assert pace(put(tmp_path / "run-a.wandb", write.wandb_file(records))) == ("step", 60)


def test_a_clock_of_whole_seconds_times_quicker_steps(tmp_path):
    text = "".join(f"2026-01-01 09:{n // 3000:02}:{n // 50 % 60:02},{n}\n" for n in range(1, 6000))
    assert pace(put(tmp_path / "a.csv", "Timestamp,Timestep\n" + text)) == ("env step", 0.02)


def timed(tmp_path, step_s):
    lines = (json.dumps({"iteration": n, "iter_time": step_s(n)}) + "\n" for n in range(1, 101))
    return put(tmp_path / "log.jsonl", "".join(lines))


def test_pauses_at_intervals_are_one_habit_and_a_long_one_is_named_apart(cli, tmp_path):
    path = timed(tmp_path, lambda n: 10 + (0 if n % 10 else 50) + (900 if n == 33 else 0))
    found = [(each["steps"], each["lost_ns"] // S) for each in slow_steps(cli, path)]
    assert found == [([33], 900), (list(range(10, 101, 10)), 500)]


@pytest.mark.parametrize(("first", "slow"), [(8, []), (50, [list(range(50, 101))])])
def test_a_short_quick_start_sets_no_standard(cli, tmp_path, first, slow):
    path = timed(tmp_path, lambda n: 10 if n < first else 20)
    assert [each["steps"] for each in slow_steps(cli, path)] == slow


def test_a_later_start_in_the_same_log_is_no_hang(cli, tmp_path):
    text = "".join(f"2026-01-01 09:{n:02}:00 Episode {n}, reward 1\n" for n in ROWS)
    path = put(tmp_path / "a.log", text + "2026-01-01 19:00:00 Running on cuda\n")
    assert cli.json("triage", path)["ending"]["state"] != "hung"


@pytest.mark.parametrize("first", [0, 1])
def test_a_count_that_reaches_its_total_has_finished(cli, tmp_path, first):
    text = "".join(f"iteration {n}/12 time 3.0s\n" for n in range(first, first + 12))
    assert cli.json("triage", put(tmp_path / "a.log", text))["ending"]["state"] == "finished"


def test_untimed_counts_still_tell_where_it_failed(cli, tmp_path):
    error = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nValueError: nan\n'
    path = put(tmp_path / "a.log", "".join(f"Iteration {n}: reward 1\n" for n in ROWS) + error)
    assert cli.json("triage", path)["ending"]["step"] == 41


def test_rllibs_tensorboard_alone_is_a_trial_with_its_starved_learner(cli, tmp_path):
    values = {"time_this_iter_s": 30, "timers/learner_dequeue_time_ms": 80, "timers/learner_grad_time_ms": 20}
    rows = [(T0 + 30 * n, 4000 * n, {f"ray/tune/{key}": each for key, each in values.items()}) for n in ROWS]
    path = tensorboard(tmp_path, rows)
    assert pace(path) == ("iteration", 30)
    (finding,) = cli.json("triage", path)["findings"]
    assert (finding["kind"], finding["lost_ns"]) == ("starved_pool", pytest.approx(0.8 * 1200 * S))
    assert len(load_all(tmp_path)) == 1


def test_a_habit_that_begins_late_keeps_its_own_interval(cli, tmp_path):
    path = timed(tmp_path, lambda n: 10 + (20 if n > 50 and n % 5 == 0 else 0) + {4: 600, 5: 20}.get(n, 0))
    pause, habit = slow_steps(cli, path)
    assert (pause["steps"], habit["steps"]) == ([4, 5], list(range(55, 101, 5)))
    assert "every 5 iterations from 55 on" in habit["message"]


def test_counted_lines_leave_wandbs_history_its_steps(tmp_path):
    records = [write.history(T0 + 60 * n, n, {"reward": n}) for n in ROWS]
    put(tmp_path / "run-a.wandb", write.wandb_file(records))
    put(tmp_path / "files/output.log", "".join(f"Iter {n}/900: reward 1\n" for n in range(1, 60)))
    assert pace(tmp_path) == ("step", 60)


def test_a_trial_that_tune_marked_done_has_finished(cli, tmp_path):
    text = "done,training_iteration,time_this_iter_s\n" + "".join(f"{n == 40},{n},3\n" for n in ROWS)
    assert cli.json("triage", put(tmp_path / "progress.csv", text))["ending"]["state"] == "finished"


@pytest.mark.parametrize(
    "spelling", ["%H:%M:%S", "%Y%m%d_%H%M%S", "%Y-%m-%d_%H-%M-%S", "%a %b %d %H:%M:%S %Y"]
)
def test_a_tables_dates_are_read_as_scripts_spell_them(tmp_path, spelling):
    dates = (f"{n},{datetime(2026, 1, 5, 9) + timedelta(seconds=70 * n):{spelling}}\n" for n in ROWS)
    assert pace(put(tmp_path / "a.csv", "iteration,timestamp\n" + "".join(dates))) == ("iteration", 70)


def test_a_date_that_we_cannot_read_still_has_its_time_of_day(tmp_path):
    text = "".join(f"01/05/2026 09:{n:02}:00 - INFO - step {n} reward 1\n" for n in ROWS)
    assert pace(put(tmp_path / "a.log", text)) == ("step", 60)


def test_rows_under_a_key_of_a_json_file_are_a_table(tmp_path):
    rows = [{"update": n, "seconds": 4} for n in ROWS]
    text = json.dumps(
        {"config": {"name": "é"}, "history": rows, "final": {"reward": 1}}, indent=1, ensure_ascii=False
    )
    path = put(tmp_path / "a.json", text)
    assert pace(path) == ("update", 4)
    assert not load(path).problems


def test_rows_that_were_written_at_once_have_no_times(cli, tmp_path):
    assert cli("triage", tensorboard(tmp_path, [(T0 + n / 1000, n, {"reward": n}) for n in ROWS])).status == 1


def test_borrowed_keys_that_wandb_numbered_are_no_env_steps(tmp_path):
    records = [write.history(T0 + 5 * n, n, {"charts/episodic_return": n}) for n in ROWS]
    assert pace(put(tmp_path / "run-a.wandb", write.wandb_file(records))) == ("episode", 5)


def test_quick_steps_are_compared_as_speeds(cli, tmp_path):
    def run(name, row_s):
        return put(tmp_path / name, "timestep,elapsed\n" + "".join(f"{1000 * n},{row_s * n}\n" for n in ROWS))

    assert "100 → 50 env steps a second" in " ".join(
        cli("diff", run("a.csv", 10), run("b.csv", 20)).out.split()
    )


def test_a_count_of_times_is_no_clock(cli, tmp_path):
    text = "".join(f"TIMESTEP {50 * n}\nGAME_TIMES:{n}\n" for n in ROWS)
    assert cli("summary", put(tmp_path / "a.log", text)).status == 1


def test_a_bar_that_keeps_its_clock_through_its_epochs_is_not_added_up(tmp_path):
    text = "".join(bar(n % 4 + 1, 30 * (n + 1), 4) for n in range(12))
    assert pace(put(tmp_path / "a.log", text)) == ("step", 30)


def test_a_slowdown_names_the_timer_that_has_it(cli, tmp_path):
    rows = (f"{n},{13 + 9 * (n > 20)},{3 + 9 * (n > 20)},10\n" for n in ROWS)
    path = put(tmp_path / "a.csv", "step,step_time,reward_time,train_time\n" + "".join(rows))
    (finding,) = slow_steps(cli, path)
    assert (finding["phase"], finding["steps"], finding["lost_ns"]) == (
        "reward_time",
        list(range(21, 41)),
        180 * S,
    )


def test_a_short_quick_stretch_does_not_make_the_rest_slow():
    assert not shifts(np.array([20e9] * 60 + [13e9] * 7 + [20e9] * 60), [])


@pytest.mark.parametrize(
    ("line", "expected"), [("Iteration {}: reward 1", ("iteration", 30)), ("Done.", ("step", 10))]
)
def test_wandbs_summary_times_a_console_that_has_no_clock(tmp_path, line, expected):
    folder = tmp_path / "run-20260101_090000-abc"
    put(folder / "files/output.log", "".join(line.format(n) + "\n" for n in ROWS))
    put(folder / "files/wandb-summary.json", json.dumps({"_step": 120, "_runtime": 1200.0, "reward": 1}))
    assert pace(folder) == expected


def test_slow_steps_that_keep_no_interval_are_only_scatter(cli, tmp_path):
    slow = {7, 15, 18, 30, 43, 46, 58, 66, 83, 90, 94}
    assert not slow_steps(cli, timed(tmp_path, lambda n: 450 if n in slow else 200))


def test_a_time_that_a_verb_names_is_a_part_and_the_verdict_says_so(cli, tmp_path):
    text = "".join(f"Step {n}: start\n  Generated 2 candidates in 200.0s, rendering\n" for n in ROWS)
    path = put(tmp_path / "a.log", text)
    assert [timer.name for timer in load(path).log.timers.timers] == ["generation_time"]
    assert "no clock" in cli.json("triage", path)["verdict"]["message"]


@pytest.mark.parametrize(("planned", "is_finished"), [(41_000, True), (90_000, False)])
def test_cleanrls_table_of_arguments_gives_the_plan(cli, tmp_path, planned, is_finished):
    text = write.field(
        8, write.field(1, 7) + write.field(8, f"|param|value|\n|-|-|\n|total_timesteps|{planned}|")
    )
    table = write.event(
        T0, 0, write.field(5, write.field(1, write.field(1, "hyperparameters/text_summary") + text))
    )
    rows = [(T0 + n, 1024 * n, {"charts/episode_reward": n}) for n in ROWS]
    path = put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows) + table)
    assert (cli.json("triage", path)["ending"]["state"] == "finished") is is_finished


def test_cleanrls_console_shows_a_slowdown_and_no_ending(cli, tmp_path):
    def lines(n):
        return f"global_step={2000 * n}, episodic_return=1\nSPS: {int(2000 * n / (n + max(n - 100, 0)))}\n"

    found = cli.json("triage", put(tmp_path / "a.log", "".join(map(lines, range(1, 201)))))
    (finding,) = found["findings"]
    assert finding["steps"][0] == pytest.approx(200_000, rel=0.1)
    assert found["ending"]["state"] != "finished"


def test_a_console_that_counts_episodes_joins_the_tensorboard_that_lasts_as_long(tmp_path):
    tensorboard(tmp_path / "runs", [(T0 + 60 * n, 5000 * n, {"loss": 1}) for n in ROWS])
    put(tmp_path / "train.log", "".join(f"2026-01-01 09:{n:02}:00 Episode {n}\n" for n in ROWS))
    assert len(load_all(tmp_path)) == 1


def test_a_bar_times_a_run_whose_history_has_only_a_few_rows(tmp_path):
    records = [write.history(T0 + 150 * n, n, {"Episode Reward": n}) for n in range(3)]
    records += [write.printed(T0 + 10 * n, bar(n, 10 * n, 900) + "\r") for n in range(50)]
    assert pace(put(tmp_path / "run-a.wandb", write.wandb_file(records))) == ("step", 10)
