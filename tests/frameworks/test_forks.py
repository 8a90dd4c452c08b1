"""EasyR1, OpenRLHF without timers, and AReaL's ending, on lines in the forms that their sources print."""

import json

import pytest
import yaml

from rl_insight_tui.analysis.job.ending import ending
from sample_traces import log_writers as write
from tests import traces as t
from tests.analysis.job.consoles import from_ray, steps, traceback, write_old
from tests.logs import T0, events, lengths, mean_s, put, timers, values


def easy_step(step):
    own = {"adv": 1.5, "gen": 60.0 + step, "old": 10.0, "step": 100.0 + step, "update_actor": 28.0}
    return {
        "critic": {"score": {"max": 1.0, "mean": 0.4}},
        "prompt_length": {"mean": 90.0},
        "response_length": {"clip_ratio": 0.0, "max": 900.0, "mean": 300.0},
        "reward": {"overall": 0.4},
        "timing_per_token_ms": dict.fromkeys(own, 0.01),
        "timing_s": own,
        "tools": {"gen": 7.0},
    }


@pytest.mark.parametrize("prefix", ["", "\x1b[36m(Runner pid=7)\x1b[0m "])
def test_easyr1_prints_its_steps_as_yaml(cli, tmp_path, prefix):
    text = "".join(f"Step {n}\n{yaml.dump(easy_step(n), indent=2)}\n" for n in (1, 2, 3))
    path = put(tmp_path / "a.log", "".join(prefix + line for line in text.splitlines(True)))
    assert lengths(path) == [{1: 101, 2: 102, 3: 103}] and mean_s(path)["gen"] == 62
    assert values(cli, path)["response_length/mean", 2] == 300
    assert t.load(path).log.framework.name == "easyr1" and not t.load(path).problems


def test_easyr1s_file_logger_nests_its_keys(tmp_path):
    rows = (json.dumps({"step": n, **easy_step(n)}) for n in (1, 2, 3))
    path = put(tmp_path / "experiment_log.jsonl", "\n".join(rows) + "\n")
    assert lengths(path) == [{1: 101, 2: 102, 3: 103}] and t.load(path).log.framework.name == "easyr1"


def test_easyr1_is_advised_in_its_own_keys(cli, tmp_path):
    own = {"timing_s/gen": 4, "timing_s/old": 1, "timing_s/validation": 4, "timing_s/step": 10}
    events(tmp_path, dict.fromkeys(range(1, 9), own))
    assert "trainer.val_freq" in cli.json("triage", tmp_path)["findings"][0]["hint"]


def test_openrlhf_is_known_without_timers_so_its_collapse_is_seen(cli, tmp_path):
    def row(n):
        tokens, reward = (800 + n % 3, 0.6) if n < 20 else (9, 0.0)
        return {"train/actor_lr": 1e-6, "train/reward": reward, "train/response_length": tokens}

    timed = [(T0 + 60 * n, n, row(n)) for n in range(1, 31)]
    put(tmp_path / "events.out.tfevents.1.host.1.0", write.event_file(timed))
    assert [each["kind"] for each in cli.json("triage", tmp_path)["findings"]] == ["collapse"]


def test_areals_launcher_raises_an_error_when_its_trainer_is_done(tmp_path):
    table = "│ timeperf/rollout │ 2.0e+00 │ timeperf/train_step │ 3.0e+00 │\n╘═══╛\n"
    text = "".join(
        f"StatsLogger INFO: Epoch 1/1 Step {n}/4 Train step {n}/4 done.\n{table}" for n in range(1, 5)
    )
    text += traceback("areal.utils.launcher.JobException: Job a:trainer JobState.COMPLETED at node local")
    found = ending(t.load(write_old(tmp_path / "a.log", text)))
    assert (found.state, found.notes) == ("finished", ())


@pytest.mark.parametrize(
    ("text", "brief"),
    [
        (traceback("ModuleNotFoundError: No module named 'flash_attn'"), "import failed"),
        (
            "/bin/python3: Error while finding module specification for 'a.b' (ImportError: x)\n",
            "import failed",
        ),
        ("Could not override 'data.size'.\nTo append to your config use +data.size=3\n", "bad arguments"),
        ("train.py: error: unrecognized arguments: --fast\n", "bad arguments"),
        (traceback("FileNotFoundError: [Errno 2] No such file or directory: 'a.parquet'"), "file not found"),
    ],
)
def test_a_job_that_cannot_start_says_why(tmp_path, text, brief):
    found = ending(t.load(write_old(tmp_path / "a.log", text)))
    assert (found.state, found.brief) == ("failed", brief)


def test_a_validation_that_the_next_wait_holds_counts_once(tmp_path):
    def line(n):
        wait_s = 100 + (900 if n % 5 == 1 and n > 1 else 0)
        own = {"timing_s/gen": wait_s, "timing_s/update_actor": 50, "timing_s/step": wait_s + 50}
        own |= {"fully_async/count": 1} | ({} if n % 5 else {"rollouter/validate_time": 900})
        return write.verl_line(n, own)

    text = "Total training steps: 7500\n" + "".join(map(line, range(1, 14)))
    path = put(tmp_path / "a.log", text + "Training Progress: 100%|#| 12/12 [1:02:30<00:00]\n")
    assert sum(lengths(path)[0].values()) == 13 * 150 + 2 * 900 and ending(t.load(path)).state == "finished"


def test_two_jobs_that_write_to_one_folder_at_once_are_two_runs(tmp_path):
    events(tmp_path, dict.fromkeys(range(1, 100), timers(10)))
    events(tmp_path, dict.fromkeys(range(1, 9), timers(9.5)), T0 + 500)
    assert sorted(map(len, lengths(tmp_path))) == [8, 99]


def test_openrlhfs_full_bar_of_a_first_episode_is_no_finished_job(cli, tmp_path):
    lines = (f"Episode [1/3]: {25 * n}%|#| {n}/4 [0{n}:00<01:00, 60s/it]\n" for n in range(5))
    found = cli.json("triage", write_old(tmp_path / "a.log", "".join(lines)))
    assert (found["ending"]["state"], found["planned"]["steps"]) == ("unknown", 12)


def kinds_found(cli, tmp_path, row):
    events(tmp_path, {n: timers() | row(n) for n in range(1, 41)})
    return [each["kind"] for each in cli.json("triage", tmp_path)["findings"]]


@pytest.mark.parametrize(("late_reward", "is_collapse"), [(0.05, True), (0.5, False)])
def test_responses_that_all_run_to_the_cap_and_earn_less_are_a_collapse(
    cli, tmp_path, late_reward, is_collapse
):
    def row(n):
        capped, reward = (0.05, 0.2 + n % 4 / 10) if n < 25 else (1, late_reward)
        return {
            "response_length/clip_ratio": capped,
            "response_length/mean": 400,
            "critic/score/mean": reward,
        }

    assert ("collapse" in kinds_found(cli, tmp_path, row)) == is_collapse


def test_verls_gradient_that_stays_nan_is_a_collapse(cli, tmp_path):
    assert "collapse" in kinds_found(
        cli, tmp_path, lambda n: {"actor/grad_norm": 1 if n < 20 else float("nan")}
    )


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"gen": 150, "old_log_prob": 19, "adv": 20, "update_actor": 77}, {"gen": 150, "adv": 1}),
        ({"gen": 150, "old_log_prob": 19, "ref": 15, "adv": 40, "update_actor": 57}, {"gen": 150, "adv": 6}),
        (
            {"gen": 0, "collect": 150, "old_log_prob": 19, "adv": 20, "update_actor": 77},
            {"collect": 150, "adv": 1},
        ),
        ({"gen": 100, "episode": 170, "update_actor": 77}, {"gen": 100, "episode": 70}),
    ],
)
def test_phases_that_a_fork_runs_inside_another_timer_count_once(tmp_path, own, expected):
    events(tmp_path, dict.fromkeys(range(1, 9), timers(247, **own)))
    assert all(timer.stacked for timer in t.load(tmp_path).log.timers.timers)
    assert {name: mean_s(tmp_path)[name] for name in expected} == expected


def test_advice_on_memory_has_the_present_value_and_one_to_try(tmp_path):
    text = "main_ppo actor_rollout_ref.rollout.gpu_memory_utilization=0.8 data.max_response_length=512\n"
    text += from_ray("torch.OutOfMemoryError: CUDA out of memory.", "actor_rollout_generate_sequences")
    advice = ending(t.load(write_old(tmp_path / "a.log", text))).advice
    assert "gpu_memory_utilization=0.6 (now 0.8)" in advice


def test_an_error_names_its_file_and_line_but_no_folder(tmp_path):
    message = ending(t.load(write_old(tmp_path / "a.log", traceback("TypeError: x", "main")))).message
    assert "main at train.py:9" in message and "/job" not in message


@pytest.mark.parametrize("count", [2, 7])
def test_openrlhfs_lines_are_timed_by_a_bar_that_starts_again_with_each_episode(tmp_path, count):
    def lines(n):
        episode, done = divmod(n, 4)
        bar = f"Episode [{episode + 1}/3]: 9%|#| {done + 1}/4 [0{done + 1}:00<01:00, 60s/it]\n"
        return f"Global step {n + 1}: {{'actor_lr': 1e-06, 'reward': 0.5}}\n{bar}"

    path = put(tmp_path / "a.log", "".join(map(lines, range(count))))
    assert lengths(path) == [dict.fromkeys(range(1, count + 1), 60)]


def test_halved_responses_that_earn_a_quarter_are_a_collapse(cli, tmp_path):
    def row(n):
        tokens, reward = (450, 0.1) if n < 10 else (380, 0.32) if n < 26 else (135, 0.08)
        return {"response_length/mean": tokens + n % 3, "critic/score/mean": reward + n % 3 / 25}

    assert "collapse" in kinds_found(cli, tmp_path, row)


def test_a_time_that_only_does_not_follow_its_tokens_down_leads_nothing(cli, tmp_path):
    def row(n):
        tokens = {
            "response_length/mean": 400 if n < 21 else 200,
            "perf/total_num_tokens": 9000 if n < 21 else 4500,
        }
        return timers(10, gen=1, update_actor=8, **({"save_checkpoint": 0.5} if n == 20 else {})) | tokens

    events(tmp_path, {n: row(n) for n in range(1, 41)})
    found = cli.json("triage", tmp_path)
    assert found["verdict"]["message"].startswith("A usual step") and "saving" not in str(found["findings"])


def test_swanlabs_console_goes_on_in_a_new_file_at_midnight(tmp_path):
    put(tmp_path / "console/2026-03-02.log", steps(1, 4))
    put(tmp_path / "console/2026-03-03.log", steps(5, 9))
    put(tmp_path / "files/config.yaml", "trainer:\n  desc: ''\n  value:\n    total_training_steps: 9\n")
    run = t.load(tmp_path)
    assert len(run.job.launches) == 1 and ending(run).state == "finished"


def test_an_error_while_a_process_tidies_up_is_none_of_the_jobs(tmp_path):
    noise = traceback("OSError: [Errno 16] Device or resource busy", "rmtree", outermost="_run_finalizers")
    assert not ending(t.load(write_old(tmp_path / "a.log", steps(1, 2) + noise + steps(3, 4)))).survived


def test_responses_that_reach_the_cap_are_not_the_checkpoints_doing(cli, tmp_path):
    def row(n):
        gen, saved = 2 if n < 21 else 20, {"save_checkpoint": 0.5} if n == 20 else {}
        return timers(gen + 9, gen=gen, update_actor=8, **saved) | {
            "response_length/mean": 400,
            "response_length/clip_ratio": 0.1 if n < 21 else 0.9,
        }

    events(tmp_path, {n: row(n) for n in range(1, 41)})
    found = str(cli.json("triage", tmp_path)["findings"])
    assert "gen took 20" in found and "it began at" not in found


def test_a_windows_path_in_a_traceback_is_shown_by_its_files_name(cli, tmp_path):
    text = steps(1, 2) + traceback("TypeError: no", "process", path=r"C:\Users\someone\train.py")
    out = " ".join(cli("triage", write_old(tmp_path / "a.log", text)).out.split())
    assert "at train.py:9" in out and "someone" not in out


def test_a_fork_of_verl_prints_its_metrics_as_a_dict(tmp_path):
    rows = {n: {"actor/lr": 1e-6, **timers(10 + n, gen=6 + n)} for n in (1, 2, 3)}
    path = put(tmp_path / "a.log", "".join(f"[main] - Step {n}: {row}\n" for n, row in rows.items()))
    assert lengths(path) == [{1: 11, 2: 12, 3: 13}] and mean_s(path)["gen"] == 8
