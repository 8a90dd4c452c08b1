"""Metrics in CSV and JSONL, as wandb, TensorBoard, Stable-Baselines3 and users' own scripts write them."""

import json

import pytest

from tests.frameworks.sb3_rows import events as sb3_events, rollouts, speed
from tests.logs import T0, S, events, lengths, put, timers
from tests.traces import load, load_all

STEPS = range(1, 6)


def chart(key, seconds):
    """wandb's export of one chart. `seconds` goes by the run's name."""
    header = ["Step", *(f"{run} - {key}{end}" for run in seconds for end in ("", "__MIN", "__MAX"))]
    rows = [[step, *(s for s in seconds.values() for _ in range(3))] for step in STEPS]
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in (header, *rows))


def test_each_run_of_wandbs_charts_is_a_run(tmp_path):
    put(tmp_path / "wandb_export_1.csv", chart("timing_s/step", {"base": 10, "new - lr": 20}))
    put(tmp_path / "wandb_export_2.csv", chart("timing_s/gen", {"base": 6, "new - lr": 15}))
    logs = {run.log.name: run.log.timers for run in load_all(tmp_path)}
    assert {name: (log.whole.spent[0] / S, log.timers[0].spent[0] / S) for name, log in logs.items()} == {
        "base": (10, 6),
        "new - lr": (20, 15),
    }


def test_a_chart_over_time_has_its_steps_in_a_column(tmp_path):
    rows = "".join(f'"{7 * step}","{step}","0.5"\n' for step in STEPS)
    path = put(tmp_path / "a.csv", '"Relative Time (Process)","a - _step","a - reward"\n' + rows)
    assert lengths(path) == [dict.fromkeys(STEPS, 7)]


def test_a_chart_with_no_times_says_what_to_export(cli, tmp_path):
    assert cli("triage", put(tmp_path / "a.csv", chart("reward", {"a": 1}))).status == 1
    assert "neither a timer nor a clock" in cli.err


def test_tensorboards_downloads_are_one_run_under_their_tags(tmp_path):
    for tag, seconds in (("step", 10), ("update_actor", 4)):
        rows = "".join(f"{T0 + 10 * step}.25,{step},{seconds}\n" for step in STEPS)
        put(tmp_path / f"run-exp1-tag-timing_s_{tag}.csv", "Wall time,Step,Value\n" + rows)
    (run,) = load_all(tmp_path)
    assert (run.log.name, run.log.framework.name, run.phases) == ("exp1", "verl", ("actor_update",))


@pytest.mark.parametrize(
    "text",
    [
        "Wall time,Step,Value\n" + "".join(f"{T0 + 7.5 * n},{n},1\n" for n in STEPS),
        json.dumps([[T0 + 7.5 * n, n, 1] for n in STEPS]),
        "My run\r\n\r\nStep;Elapsed;Loss\r\n"
        + "".join(f"{n};{7.5 * n};1\r\n".replace(".", ",") for n in STEPS),
        "step,timestamp\n" + "".join(f"{n},2026-01-01 09:00:{7.5 * n:04.1f}\n" for n in STEPS[::-1]),
        "run_id,key,value,step,timestamp\n"
        + "".join(f"a,loss,1,{n},{T0 * 1000 + 7500 * n}\n" for n in STEPS),
        "".join(f'{{"current_steps": {n}, "elapsed_time": "0:00:{7.5 * n:04.1f}"}}\n' for n in STEPS),
        "".join(f'{{"iteration": {n}, "metrics": {{"step_time_ms": 7500}}}}\n' for n in STEPS),
        json.dumps([{"step": n, "step_time": 7.5} for n in STEPS], indent=1),
        "Step,Timing_S/Step\n" + "".join(f"{n},7.5\n" for n in STEPS),
    ],
    ids=[
        "tensorboard",
        "triples",
        "spreadsheet",
        "backwards",
        "long",
        "durations",
        "nested",
        "array",
        "case",
    ],
)
def test_a_tables_clock_or_timer_gives_the_steps(tmp_path, text):
    (found,) = lengths(put(tmp_path / "metrics.csv", text))
    assert set(found.values()) == {7.5} and {2, 3, 4, 5} <= found.keys()


@pytest.mark.parametrize("date", ["01/02/2026 09:0{}:00", "46095.37{}"])
def test_an_ambiguous_date_is_refused_with_the_cause(cli, tmp_path, date):
    path = put(tmp_path / "a.csv", "step,timestamp\n" + "".join(f"{n},{date.format(n)}\n" for n in STEPS))
    assert cli("triage", path).status == 1 and "its timestamps" in cli.err


def test_evident_timers_are_shown_and_are_no_bubble(cli, tmp_path):
    row = {"step_time": 10, "reward_time": 6, "time/train": 3, "tokens_per_sec": 5}
    path = put(tmp_path / "m.jsonl", "".join(json.dumps({"step": n} | row) + "\n" for n in STEPS))
    assert {t.name: t.spent[0] / S for t in load(path).log.timers.timers} == {
        "reward_time": 6,
        "time/train": 3,
    }
    assert cli.json("triage", path)["findings"] == []


def test_a_stray_table_is_no_second_run(tmp_path):
    events(tmp_path / "tb", {step: timers() for step in STEPS})
    put(tmp_path / "eval.csv", "step,timestamp,score\n" + "".join(f"{n},{T0 + 999 * n},1\n" for n in STEPS))
    assert [run.log.framework.name for run in load_all(tmp_path)] == ["verl"]


def monitor(folder, name, step_s):
    rows = "".join(
        f"{len(name) + ord(name[0])},200,{200 * step_s * n}\n" for n in range(1, int(3 / step_s) + 1)
    )
    put(folder / name, f'#{{"t_start": {T0}.0, "env_id": "PLANT"}}\nr,l,t\n{rows}')


def test_the_monitors_of_parallel_environments_add_up(tmp_path):
    for number in range(4):
        monitor(tmp_path, f"{number}.monitor.csv", 0.04)
    (run,) = load_all(tmp_path)
    assert speed(run) == pytest.approx(100, rel=0.02)


def test_all_files_of_stable_baselines3_are_one_run(tmp_path):
    keys = ("time/time_elapsed", "time/total_timesteps", "time/fps")
    rows = list(rollouts())
    put(tmp_path / "progress.csv", "".join(",".join(map(str, row)) + "\n" for row in (keys, *rows)))
    put(
        tmp_path / "progress.json",
        "".join(json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows),
    )
    monitor(tmp_path, "monitor.csv", 0.01)
    for _ in range(2):
        (run,) = load_all(tmp_path)
        assert speed(run) == 100
        sb3_events(tmp_path, rows)


def test_an_evaluations_monitor_is_no_run_beside_the_training(tmp_path):
    monitor(tmp_path, "monitor.csv", 0.04)
    monitor(tmp_path / "eval", "monitor.csv", 0.5)
    (run,) = load_all(tmp_path)
    assert speed(run) == pytest.approx(25, rel=0.02)


def test_diff_and_whatif_weigh_a_row_by_the_steps_that_it_covers(cli, tmp_path):
    def run(name, factor):
        """Short episodes spend more of their time in `reset`, so each of their steps takes longer."""
        rows, steps, time_s = ["step,timestamp,gen_time"], 0, T0
        for length, step_s in [(10, 3 * factor), (90, 2 * factor)] * 10:
            steps, time_s = steps + length, time_s + length * step_s
            rows.append(f"{steps},{time_s},{step_s / 2}")
        return put(tmp_path / name / "metrics.csv", "\n".join([rows[0], f"0,{T0},", *rows[1:]]) + "\n")

    before, after = run("before", 1), run("after", 2)
    step = cli.json("diff", before, after)["logged_step"]
    assert (step["before_ns"], step["after_ns"]) == pytest.approx((2.1 * S, 4.2 * S), rel=0.01)
    saving_ns = cli.json("whatif", before, "--scale", "gen_time=0")["saves_ns"]
    assert saving_ns == pytest.approx(1.05 * S, rel=0.01)
