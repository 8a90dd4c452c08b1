"""Tune results. The small trials are smoothed here as RLlib smooths them, from planted times."""

import csv
import json
from statistics import mean

import pytest

from rl_insight_tui.findings import glossary
from tests.logs import S, tree
from tests.screens import explore, open_table, screen_text
from tests.traces import load, load_all, problem_kinds

CONFIG = {"num_env_runners": 2, "callbacks": "<class 'ray.rllib.callbacks.callbacks.RLlibCallback'>"}
USUAL = {"sample": 1.0, "learn": 0.9, "sync": 0.7}


def new_stack(planted, env=0.0033, inference=0.0033, config=CONFIG, calls=1):
    """Each runner takes 100 steps an iteration."""
    averages = {}
    for number, own in enumerate(planted, 1):
        times = {
            "training_iteration": sum(own.values()),
            "training_step": sum(own.values()) / calls,
            "env_runner_sampling_timer": own["sample"] / calls,
            "learner_update_timer": own["learn"] / calls,
            "synch_weights": own["sync"] / calls,
        }
        averages = {key: 0.99 * averages.get(key, value) + 0.01 * value for key, value in times.items()}
        runners = {"env_step_timer": env, "rlmodule_inference_timer": inference, "num_env_steps_sampled": 200}
        yield {
            "timers": averages,
            "env_runners": runners
            | {"sample": 0.98 * averages["env_runner_sampling_timer"], "x": float("nan")},
            "num_training_step_calls_per_iteration": calls,
            "training_iteration": number,
            "time_this_iter_s": sum(own.values()) + 0.01,
            "config": config,
        }


def old_stack(planted):
    for number, own in enumerate(planted, 1):
        window = planted[max(0, number - 10) : number]
        names = {"sample": "sample_time_ms", "learn": "learn_time_ms", "sync": "update_time_ms"}
        yield {
            "timers": {
                key: round(1000 * mean(each[name] for each in window), 3) for name, key in names.items()
            },
            "training_iteration": number,
            "iterations_since_restore": number,
            "time_this_iter_s": sum(own.values()) + 0.01,
        }


def trial(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def write_csv(folder, rows, delimiter=","):
    flat = [
        {f"timers/{key}": value for key, value in row["timers"].items()}
        | {key: value for key, value in row.items() if not isinstance(value, dict)}
        for row in rows
    ]
    with (folder / "progress.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, flat[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(flat)


def kinds(cli, path):
    return [finding["kind"] for finding in cli.json("triage", path)["findings"]]


SPIKE = [USUAL | {"learn": 4.0} if number == 13 else USUAL for number in range(1, 26)]


@pytest.mark.parametrize("stack", [new_stack, old_stack])
def test_smoothing_is_undone(cli, tmp_path, stack):
    trial(tmp_path, stack(SPIKE))
    found = [row["phases"]["learning"] / S for row in cli.rows("summary", tmp_path, "--by", "step")]
    assert found == pytest.approx([own["learn"] for own in SPIKE], abs=1e-4)
    (slow,) = cli.json("triage", tmp_path)["findings"]
    assert (slow["kind"], slow["steps"], slow["phase"], slow["lanes"]) == ("slow_step", [13], "learning", [])


def test_values_that_cannot_be_undone_are_labelled(cli, tmp_path):
    rows = tree(cli, trial(tmp_path, list(new_stack(SPIKE))[::2]))
    assert (rows["iteration"]["basis"], rows["learner_update_timer"]["basis"]) == ("exact", "smoothed")
    assert "~ smoothed" in cli("triage", tmp_path).out
    (slow,) = cli.json("triage", tmp_path)["findings"]
    assert (slow["steps"], slow["phase"]) == ([13], None)


def test_a_timer_of_many_calls_is_an_estimate(cli, tmp_path):
    row = tree(cli, trial(tmp_path, new_stack([USUAL] * 4, calls=10)))["learner_update_timer"]
    assert (row["basis"], row["call_ns"], row["mean_ns"]) == ("estimated", 0.09 * S, pytest.approx(0.9 * S))


def test_a_sampling_timer_loses_the_learning_that_it_includes(cli, tmp_path):
    """It runs from one batch to the next, as in Ray 1.10."""
    planted = [{"sample": 1 + step % 3, "learn": 4 + step % 2, "sync": 0.1} for step in range(14)]
    timed = [
        own | {"sample": own["sample"] + (before["learn"] + before["sync"] if before else 0)}
        for before, own in zip([None, *planted], planted, strict=False)
    ]
    rows = [
        row | {"time_this_iter_s": sum(own.values())}
        for row, own in zip(old_stack(timed), planted, strict=True)
    ]
    found = [
        row["phases"]["sampling"] / S for row in cli.rows("summary", trial(tmp_path, rows), "--by", "step")
    ]
    assert found == pytest.approx([own["sample"] for own in planted], abs=1e-4)


def test_a_sampling_timer_that_fits_in_no_way_is_not_stacked(cli, tmp_path):
    rows = [row | {"time_this_iter_s": 3.0} for row in old_stack([{"sample": 2, "learn": 2, "sync": 0}] * 3)]
    found = tree(cli, trial(tmp_path, rows))
    assert (found["sample_time_ms"]["stacked"], found["(unaccounted)"]["mean_ns"]) == (False, S)


@pytest.mark.parametrize(
    ("changes", "options", "expected"),
    [
        ({}, {}, []),
        ({"learn": 5}, {}, ["learner_bound"]),
        ({"sample": 6, "learn": 5}, {}, []),  # More runners would help, although learning takes over 40%.
        ({"sync": 5}, {}, ["sync_bound"]),
        ({"sample": 5}, {"env": 0.04}, ["env_bound"]),
        ({"sample": 5}, {"inference": 0.04}, ["inference_bound"]),
        ({"sample": 5}, {"config": CONFIG | {"callbacks": "<class 'my.Slow'>"}}, ["callbacks"]),
        ({"sample": 5}, {}, []),
    ],
)
def test_what_sets_the_pace(cli, tmp_path, changes, options, expected):
    assert kinds(cli, trial(tmp_path, new_stack([USUAL | changes] * 5, **options))) == expected


@pytest.mark.parametrize("delimiter", ",;\t")
def test_progress_csv_serves_where_result_json_is_missing(cli, tmp_path, delimiter):
    write_csv(tmp_path, list(new_stack(SPIKE)), delimiter)
    assert tree(cli, tmp_path)["learner_update_timer"]["max_ns"] == pytest.approx(4 * S)
    trial(tmp_path, new_stack(SPIKE[:20]))
    assert load(tmp_path).log.format == "tune"


def test_each_trial_of_each_experiment_is_a_run(cli, tmp_path):
    for number, experiment in enumerate("aab"):
        folder = tmp_path / experiment / f"PPO_Env_abcde_0000{number % 2}_lr=1_2026-01-01"
        trial(folder, new_stack([USUAL | {"learn": 0.9 + 3 * number}] * 3))
    names = ["PPO_Env_abcde_00000", "PPO_Env_abcde_00001", "PPO_Env_abcde_00000"]
    runs = load_all(tmp_path)
    assert [run.log.name for run in runs] == names
    learnt_ns = [next(t for t in run.log.timers.timers if t.phase == "learning").times_ns[0] for run in runs]
    assert learnt_ns == pytest.approx([0.9e9, 3.9e9, 6.9e9])
    assert "3 unrelated runs" in cli("triage", tmp_path).err


def test_a_trial_cut_anywhere_keeps_its_whole_rows(cli, tmp_path):
    path = trial(tmp_path, new_stack([USUAL] * 3)) / "result.json"
    text = path.read_text()
    for size in range(1, len(text), 97):
        path.write_text(text[:size])
        rows = text[:size].count("\n")
        assert cli("triage", path).status == (0 if rows else 1)
        if rows:
            run = load(path)
            assert (run.spans["step"].n_unique(), "bad_line" in problem_kinds(run)) == (rows, True)


def test_a_trial_with_no_timers_has_its_iterations(cli, tmp_path):
    trial(tmp_path, [{"loss": 1, "time_this_iter_s": took} for took in (2, 3)])
    assert tree(cli, tmp_path)["(unaccounted)"]["times_ns"] == [2 * S, 3 * S]


def test_evaluation_is_set_apart(cli, tmp_path):
    rows = list(new_stack([USUAL] * 6))
    for row, took, logged in ((rows[2], 4, 4), (rows[3], 0, 4), (rows[4], 0, 4), (rows[5], 5, 4.01)):
        row["timers"] = row["timers"] | {"evaluation_iteration": logged}
        row["time_this_iter_s"] += took
    (found,) = cli.json("triage", trial(tmp_path, rows))["findings"]
    assert (found["kind"], found["steps"]) == ("validation", [3, 6])
    assert tree(cli, tmp_path)["evaluation_iteration"]["max_ns"] == pytest.approx(5 * S)


def test_a_resumed_trial_joins_its_timeline_and_a_late_callback_shows(cli, tmp_path):
    start_s, planted = 1_800_000_000, [USUAL | {"sample": 1 + number % 3 / 10} for number in range(9)]
    rows, events = list(new_stack(planted, config=CONFIG | {"callbacks": "<class 'my.Late'>"})), []
    for row in rows:
        took_s = row["time_this_iter_s"]
        row["timestamp"] = int(start_s + took_s)
        call = {"ph": "X", "pid": "10.0.0.1", "tid": "worker:abcdef", "ts": start_s * 1e6, "args": {}}
        for cat, name in (("task::PPO.train", "train"), ("task:execute", "task:execute")):
            if row["training_iteration"] > 5:
                events.append(call | {"cat": cat, "name": name, "dur": (took_s + 1) * 1e6, "cname": "x"})
        start_s += took_s + 1.02
    (trial(tmp_path, rows) / "timeline.json").write_text(json.dumps(events))
    report = cli.json("triage", tmp_path)
    assert report["timers"][0]["joined_steps"] == [6, 7, 8, 9]
    assert cli.json("triage", tmp_path, "--steps", "2")["timers"][0]["steps"] == [7]
    assert [(each["kind"], each["lost_ns"]) for each in report["findings"]] == [
        ("callbacks", pytest.approx(4 * S, rel=0.001))
    ]


def test_a_bad_value_is_named_and_costs_its_row_no_phase(cli, tmp_path):
    rows = list(new_stack(SPIKE))
    rows[0]["timers"] = rows[0]["timers"] | {"training_iteration": "#REF!"}
    found = cli.rows("summary", trial(tmp_path, rows), "--by", "step")
    assert [found[row]["phases"]["learning"] / S for row in (0, 12)] == pytest.approx([0.9, 4])
    assert "'#REF!', which is no number" in cli.err


def test_explain(cli):
    assert "not one gradient step" in " ".join(cli("explain", "learn_time_ms").out.split())
    assert cli("explain", "timing/gen").out == cli("explain", "rollout_generate").out != ""
    assert cli("explain", "env_runners/sampler_perf/mean_env_wait_ms").status == 0
    assert cli("explain", "timing_s/agent_loop/tool_calls/max").status == 0
    assert cli("explain", "long", "tail").status == 0
    assert (cli("explain", "lern_time").status, "timers/learn_time_ms" in cli.err) == (1, True)
    for row in cli.rows("explain"):
        assert glossary.look_up(row["name"])
        assert not row["group"].lower().startswith(("verl", "rllib", "slime")) or all(
            row[k] for k in ("unit", "averaged", "nests_in", "high")
        )


def test_every_real_file_opens_with_its_own_times(cli, corpus):
    paths = [*corpus.rglob("result.json"), *corpus.rglob("progress.csv")]
    assert paths
    for path in paths:
        logged = [json.loads(line) for line in path.with_name("result.json").read_text().splitlines()]
        rows = cli.json("triage", path)["timers"][0]["rows"]
        assert rows[0]["times_ns"] == pytest.approx([row["time_this_iter_s"] * S for row in logged], abs=1)
        for parent in rows:
            parts = [
                row["mean_ns"] for row in rows if row["stacked"] and row["parent"] == (parent["timer"] or "")
            ]
            assert not parts or sum(parts) == pytest.approx(parent["mean_ns"], rel=0.01), (
                path,
                parent["timer"],
            )
            assert glossary.paragraph(parent["timer"] or parent["name"]), parent["timer"]


def test_recovered_times_agree_with_the_timeline(cli, corpus):
    rows = tree(cli, corpus / "captured/ppo_new_slow_runner2_spike")
    assert rows["iteration"]["max_ns"] == pytest.approx(4.85 * S, abs=0.005 * S)
    for name in ("env_runner_sampling_timer", "learner_update_timer"):
        assert rows[name]["mean_ns"] == pytest.approx(rows[name]["traced_ns"], abs=0.02 * S)
    assert "iteration 6 took 4.85 s" in cli("triage", corpus / "captured/ppo_new_slow_runner2_spike").out


def test_findings_of_real_trials(cli, corpus):
    assert kinds(cli, corpus / "public/ray/ray1_ppo_pong_gpu_8workers")[0] == "learner_bound"
    for folder in corpus.glob("captured/ppo_*"):
        alone = cli.json("triage", folder / "ray_results")["findings"]
        joined = cli.json("triage", folder / "ray_results", folder / "timeline.json")
        assert joined["timers"][0]["joined_steps"] == [1, 2, 3, 4, 5, 6]
        assert not any(finding["lanes"] for finding in alone)
        assert sum(finding["share"] for finding in joined["findings"]) <= 1
        for found in (alone, joined["findings"]):
            assert ("callbacks" in [each["kind"] for each in found]) == ("callback" in folder.name)
        assert ("uneven_runners" in [each["kind"] for each in alone]) == ("runner" in folder.name)


def test_another_runs_timeline_is_not_joined(cli, corpus):
    one, other = corpus / "captured/ppo_new_healthy", corpus / "captured/ppo_old_healthy"
    assert not cli.json("triage", one / "timeline.json", other / "ray_results")["timers"][0]["joined_steps"]


async def test_the_explorer_shows_a_trial(tmp_path):
    async with explore(trial(tmp_path, new_stack(SPIKE)), size=(120, 50)) as pilot:
        await open_table(pilot, "Timers")
        assert all(text in screen_text(pilot.app) for text in (" sync ", "env steps/s"))


@pytest.mark.parametrize("totals", ["Total,9,", "6,9,", ",9.0,"])
def test_a_totals_row_is_no_iteration(cli, tmp_path, totals):
    text = f"training_iteration,time_this_iter_s,episode_reward_mean\n1,2,5\n2,3,6\n3,4,7\n{totals}\n"
    (tmp_path / "progress.csv").write_text(text)
    assert [row["duration_ns"] for row in cli.rows("summary", tmp_path, "--by", "step")] == [
        2 * S,
        3 * S,
        4 * S,
    ]
    assert [row["value"] for row in cli.rows("metrics", tmp_path, "--name", "episode*")] == [5, 6, 7]
    assert cli("summary", tmp_path, "--strict").status == 0


def test_a_number_with_grouped_digits_is_named(cli, tmp_path):
    (tmp_path / "progress.csv").write_text('training_iteration,time_this_iter_s,reward\n1,2,"1,700.5"\n')
    assert cli("summary", tmp_path, "--strict").status == 3 and "reward is '1,700.5'" in cli.err
