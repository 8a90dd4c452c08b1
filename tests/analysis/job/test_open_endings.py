"""Jobs that show no error: those that finished, exited early, or whose log only stops."""

import pytest

from rl_insight_tui.analysis.job.ending import ending
from sample_traces import log_writers as logs
from tests import traces as t
from tests.analysis.job.consoles import DRIVER, from_ray, stamp, start, steps, traceback, write_old
from tests.logs import T0, lengths

EXIT = logs.field(18, logs.field(1, 0))
CONFIG = {"data": {"max_response_length": 512}, "actor_rollout_ref": {"rollout": {"n": 4}}}
ROWS = [logs.history(T0 + 60 * n, n, {"timing_s/gen": 40, "timing_s/step": 60}) for n in range(1, 4)]


def bar(title, done, total, seconds=0):
    return f"{title}: {100 * done // total}%|#| {done}/{total} [00:{seconds:02}<?, ?it/s]\n"


def wandb_run(tmp_path, *records, **trainer):
    head = logs.run("a", config=CONFIG | {"trainer": trainer})
    return t.write(tmp_path / "run-a.wandb", logs.wandb_file([head, logs.stats(T0, {}), *records]))


@pytest.mark.parametrize(
    ("printed", "state", "words"),
    [
        (bar("Training Progress", 3, 3), "finished", "at step 3"),
        ("Final validation metrics: None\n", "finished", "at step 3"),
        (bar("Training Progress", 3, 50), "unknown", "exited after step 3 of 50"),
        (traceback("KeyError: 'a'", "fit"), "failed", "KeyError in fit"),
    ],
)
def test_a_lone_wandb_file_ends_as_its_last_lines_say(cli, tmp_path, printed, state, words):
    path = wandb_run(tmp_path, *ROWS, logs.printed(T0 + 200, printed), EXIT)
    assert ending(t.load(path)).state == state and words in " ".join(cli("triage", path).out.split())


@pytest.mark.parametrize(
    ("trainer", "state", "words"),
    [
        ({"val_before_train": True}, "unknown", "before its first validation"),
        ({"val_before_train": False}, "unknown", "before any step"),
        ({"val_only": True}, "finished", "only validated"),
    ],
)
def test_exit_code_0_with_no_step_is_no_finished_training(tmp_path, trainer, state, words):
    found = ending(t.load(wandb_run(tmp_path, EXIT, **trainer)))
    assert found.state == state and words in found.message


def test_exit_code_0_finishes_any_other_program(tmp_path):
    rows = [logs.history(T0 + 60 * n, n, {"loss": 1}) for n in range(1, 4)]
    assert (
        ending(t.load(t.write(tmp_path / "run-a.wandb", logs.wandb_file([*rows, EXIT])))).state == "finished"
    )


def test_the_bars_inside_a_first_step_are_not_its_steps(cli, tmp_path):
    text = f"{DRIVER}Total training steps: 58\n" + bar("Training Progress", 0, 58)
    path = write_old(tmp_path / "a.log", text + "".join(bar("Turns", n, 9, 5 * n) for n in range(9)))
    found = cli.json("triage", path)["ending"]
    assert (found["state"], found["step"]) == ("unknown", 1) and t.load(path).log is None


def test_an_error_after_the_last_step_leads_the_answer(cli, tmp_path):
    text = f"{DRIVER}Total training steps: 5\n" + steps(1, 5) + traceback("KeyError: 'a'", "upload")
    found = cli.json("triage", write_old(tmp_path / "a.log", text))
    assert found["ending"]["state"] == "finished" and "KeyError in upload" in found["verdict"]["message"]


def test_a_job_of_no_known_framework_gets_no_frameworks_keys(tmp_path):
    text = traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.")
    advice = ending(t.load(write_old(tmp_path / "a.log", text))).advice
    assert advice and "ppo_" not in advice


def test_a_log_that_was_copied_into_wandb_at_once_keeps_its_seconds(tmp_path):
    rows = [logs.history(T0 + n / 2000, n, {"timing_s/gen": 300, "timing_s/step": 500}) for n in range(1, 20)]
    assert set(lengths(wandb_run(tmp_path, *rows))[0].values()) == {500}


def test_a_fresh_copy_of_an_old_run_is_not_running(tmp_path):
    rows = [logs.history(10**9 + 60 * n, n, {"timing_s/step": 60}) for n in range(1, 4)]
    t.write(tmp_path / "files/output.log", steps(1, 4))
    wandb_run(tmp_path, *rows).write_bytes(logs.wandb_file(rows))
    assert ending(t.load(tmp_path)).state == "unknown"


@pytest.mark.parametrize(("stopped_s", "may_have_hung"), [(400, False), (7500, True)])
def test_a_stop_long_after_the_steps_says_so(tmp_path, stopped_s, may_have_hung):
    stop = f"[{stamp(stopped_s)},000 E 1 1] logging.cc:474: *** SIGTERM received at time=1 on cpu 1 ***\n"
    found = ending(t.load(write_old(tmp_path / "a.log", start() + steps(1, 5) + stop)))
    assert found.state == "stopped" and ("may have hung" in found.advice) == may_have_hung


@pytest.mark.parametrize(("last", "state"), [(99_933, "finished"), (60_000, "unknown")])
def test_an_exit_after_the_last_episode_is_a_finished_job(tmp_path, last, state):
    rows = [
        logs.history(
            T0 + n, n, {"global_step": last - 300 * (9 - n), "charts/episodic_return": 1.0, "charts/SPS": 300}
        )
        for n in range(10)
    ]
    records = [logs.run("a", config={"total_timesteps": 100_000}), *rows, EXIT]
    assert ending(t.load(t.write(tmp_path / "run-a.wandb", logs.wandb_file(records)))).state == state


@pytest.mark.parametrize(("later_s", "name"), [(300, "TypeError"), (5, "KeyError")])
def test_of_attempts_that_print_no_start_the_last_counts(tmp_path, later_s, name):
    """Errors that come together are those of one launch's hosts, and then the first counts."""
    last_word = traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")

    def attempt(began_s, took_s, error):
        lines = (f"{stamp(began_s + each)} INFO loading\n" for each in (0, took_s))
        return "".join(lines) + traceback(f"{error}: x", "main", prefix="[rank0]: ") + last_word

    text = attempt(0, 60, "KeyError") + attempt(61, later_s, "TypeError")
    assert ending(t.load(write_old(tmp_path / "a.log", text))).brief == name


def test_a_jobs_two_streams_find_each_other_by_its_number(tmp_path):
    write_old(tmp_path / "outputs/output_4711.log", steps(1, 5))
    write_old(tmp_path / "errors/error_4711.log", from_ray("KeyError: 'a'"))
    t.write(tmp_path / "hydra/.hydra/config.yaml", "a: 1\n").parent.with_name("main.log").touch()
    (run,) = t.load_all(tmp_path)
    assert (ending(run).state, ending(run).step) == ("failed", 6) and not run.problems


def test_a_bar_that_counts_to_the_plan_outruns_buffered_lines(tmp_path):
    text = f"{DRIVER}Total training steps: 50\n{steps(1, 2)}{bar('Training Progress', 9, 50, 59)}"
    assert ending(t.load(write_old(tmp_path / "a.log", text + from_ray("KeyError: 'a'")))).step == 10


def test_an_earlier_starts_error_was_not_survived(tmp_path):
    text = start() + from_ray("KeyError: 'a'") + start(600) + steps(1, 9)
    (note,) = ending(t.load(write_old(tmp_path / "a.log", text))).notes
    assert "earlier start" in note and "KeyError" in note


def test_steps_that_only_the_bar_counted_are_training(cli, tmp_path):
    text = (
        start() + steps(1, 2, began_s=0) + bar("Training Progress", 4, 50, 59) + f"{stamp(250)} INFO alive\n"
    )
    hours = {
        row["cause"]: row["time_ns"] for row in cli.json("triage", write_old(tmp_path / "a.log", text))["job"]
    }
    assert hours == {"training": 240 * 10**9, "untimed": 10 * 10**9}


def test_memory_that_runs_out_at_start_up_is_not_blamed_on_the_batch(cli, tmp_path):
    frames = '  File "a.py", line 1, in <module>\n  File "b.py", line 9, in init_model\n'
    error = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.00 GiB.\n"
    (path := tmp_path / "a.log").write_text(f"Traceback (most recent call last):\n{frames}{error}")
    assert cli.json("triage", path)["ending"]["phase"] == "start_up"
    assert "batch" not in cli("triage", path).out.replace(str(tmp_path), "")


def test_skyrls_exit_code_does_not_show_that_it_finished(cli, tmp_path):
    records = [logs.history(1.7e9, 0, {"eval/all/avg_score": 0.5}), EXIT]
    (path := tmp_path / "run-a.wandb").write_bytes(logs.wandb_file(records))
    assert cli.json("triage", path)["ending"]["state"] == "unknown"


def frames(outermost, source):
    return f'  File "a.py", line 9, in {outermost}\n    go()\n  File "a.py", line 4, in go\n    {source}\n'


@pytest.mark.parametrize(
    ("text", "state"),
    [
        (frames("<module>", "raise ValueError(") + "no input_ids\n", "failed"),
        (frames("<module>", "traceback.print_stack()"), "finished"),
        (frames("worker", "raise ValueError("), "finished"),
    ],
)
def test_a_traceback_that_lost_its_error_is_named_by_its_raise(tmp_path, text, state):
    rows = [logs.history(T0 + 60 * n, n, {"loss": 1}) for n in range(1, 4)]
    path = t.write(tmp_path / "run-a.wandb", logs.wandb_file([*rows, logs.printed(T0 + 200, text), EXIT]))
    found = ending(t.load(path))
    assert (found.state, "ValueError in go" in found.message) == (state, state == "failed")


def counted(first, last):
    return "".join(f"step {n} step_time {30 + n % 3}\n" for n in range(first, last + 1))


@pytest.mark.parametrize(
    "line",
    [
        "trainer.py:724: UserWarning: Detected KeyboardInterrupt, attempting...\n",
        "Training interrupted by user\n",
    ],
)
def test_a_caught_ctrl_c_ends_a_job_if_it_is_the_last_word(tmp_path, line):
    def state(name, rest):
        return ending(t.load(write_old(tmp_path / name, counted(1, 20) + line + rest))).state

    assert state("a.log", "") == "stopped"
    assert state("b.log", counted(21, 40)) == "unknown"


def test_chains_that_begin_with_no_frames_are_counted_apart(tmp_path):
    chain = "ValueError: a\n\nDuring handling of the above exception, another exception occurred:\n\n"
    chain += "Traceback (most recent call last):\n" + frames("score", "parse()") + "KeyError: b\n"
    text = "".join(counted(20 * n + 1, 20 * n + 20) + chain for n in range(5)) + counted(101, 110)
    assert "after 5 errors" in " ".join(ending(t.load(write_old(tmp_path / "a.log", text))).notes)
