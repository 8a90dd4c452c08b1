"""TRL and the Hugging Face trainer, on simulated files whose true times are planted."""

import json

import pytest

from sample_traces import log_writers as write
from tests import traces as t
from tests.logs import CASES, T0, S, bar, lengths, mean_s, put, slow_steps
from tests.traces import SAMPLES, load, load_all

CALL = "profiling/Time taken: GRPOTrainer."


def metrics(step, **more):
    return {"loss": 0.0, "grad_norm": 1 + step / 7, **more, "epoch": step / 100}


def console(stride, is_buffered=False, last=60):
    """Steps take 20 s. A redirected stdout reaches the file after all of the bar."""
    text, held = bar(0, 0), ""
    for step in range(1, last + 1):
        text += bar(step, 20 * step)
        if step % stride == 0:
            line = f"{ ({key: f'{value:.4g}' for key, value in metrics(step).items()}) }\n"
            text, held = (text, held + line) if is_buffered else (text + "\r   \r" + line, held)
            text += bar(step, 20 * step)
    return text + held


def state(folder, steps, **more):
    history = [metrics(step, **more) | {"step": step} for step in steps]
    path = folder / f"checkpoint-{steps[-1]}/trainer_state.json"
    return put(path, json.dumps({"global_step": steps[-1], "log_history": history}, indent=2))


def events(folder, rows):
    spelt = [(T0 + at_s, step, {f"train/{k}": v for k, v in row.items()}) for at_s, step, row in rows]
    name = f"runs/Jan01_00-00-{rows[0][0] % 60:02}_host/events.out.tfevents.{T0 + rows[0][0]}.host.1.0"
    return put(folder / name, write.event_file(spelt))


def test_a_console_has_the_bars_time_and_its_checkpoint_is_the_same_run():
    (run,) = load_all(CASES / "trl-console")
    assert run.log.timers.steps == list(range(1, 31))
    assert run.log.timers.total_ns / S == pytest.approx(546, abs=1)
    (alone,) = lengths(CASES / "trl-console/checkpoint-30")
    assert (alone[15], alone[16]) == pytest.approx((12, 24), rel=0.05)


def test_calls_are_summed_and_a_row_is_the_mean_of_its_steps():
    path = CASES / "trl-wandb-profiling"
    times_s = mean_s(path)
    assert times_s == pytest.approx({"step": 60, "_prepare_inputs": 20, "compute_loss": 40}, rel=0.01)
    assert load(path).log.timers.covers.sum() == 30


@pytest.mark.parametrize(("name", "step_s"), [("every2", 70), ("every4", 45)])
def test_generating_in_every_nth_step_is_no_fault(cli, name, step_s):
    path = CASES / "trl-generation-every-nth-step" / name
    assert not slow_steps(cli, path)
    assert list(mean_s(path).values()) == pytest.approx([step_s, step_s - 20, 20], rel=0.02)


def test_a_period_that_the_rows_do_not_share_is_no_fault(cli, tmp_path):
    rows = []
    for step in range(5, 205, 5):
        generations = (step + 3) // 4
        row = metrics(step, reward=0.5, num_tokens=1000 * generations)
        rows.append((20 * step + 100 * generations, step, row))
    events(tmp_path, rows)
    assert not slow_steps(cli, tmp_path)
    assert mean_s(tmp_path)["step"] == pytest.approx(45)


@pytest.mark.parametrize("stride", [1, 5, 10])
@pytest.mark.parametrize("is_buffered", [False, True])
def test_the_bar_numbers_the_dicts(tmp_path, stride, is_buffered):
    path = put(tmp_path / "train.log", console(stride, is_buffered))
    assert lengths(path) == [dict.fromkeys(range(stride, 61, stride), 20)]


def test_a_step_between_two_rows_selects_the_row_that_holds_it(cli, tmp_path):
    path = put(tmp_path / "train.log", console(10))
    assert [row["step"] for row in cli.rows("summary", path, "--by", "step", "--steps", "13")] == [20]


def test_every_form_is_one_run(tmp_path):
    put(tmp_path / "train.log", console(5))
    put(tmp_path / "stdout.log", "".join(f"{metrics(step)}\n" for step in range(5, 61, 5)))
    for last in (20, 40, 60):
        state(tmp_path / "out", range(5, last + 1, 5))
    events(tmp_path / "out", [(20 * step, step, metrics(step)) for step in range(5, 61, 5)])
    (run,) = load_all(tmp_path)
    assert set(run.log.timers.whole.times_ns) == {20 * S}
    assert len(run.job.launches[0].files) == 6


def test_checkpoints_alone_are_one_run(tmp_path):
    for last in (2, 4, 10):
        state(tmp_path, range(1, last + 1), step_time=7.5)
    assert lengths(tmp_path) == [dict.fromkeys(range(1, 11), 7.5)]


def test_a_resumed_run_never_counts_its_time_down(tmp_path):
    events(tmp_path, [(10 * step, step, metrics(step)) for step in range(1, 13)])
    events(tmp_path, [(9001 + 10 * step, step, metrics(step)) for step in range(11, 21)])
    state(tmp_path, range(1, 21))
    (run,) = load_all(tmp_path)
    assert len(run.job.launches) == 2
    assert set(run.log.timers.whole.times_ns) == {10 * S}


def test_runs_with_one_seed_stay_apart(tmp_path):
    for name, start_s, step_s in (("a", 0, 10), ("b", 5000, 30)):
        events(tmp_path / name, [(start_s + step_s * step, step, metrics(step)) for step in range(1, 5)])
    assert [set(each.values()) for each in lengths(tmp_path)] == [{10}, {30}]


def test_stdout_alone_gives_the_mean_step_of_a_run_that_finished(tmp_path):
    rows = [metrics(step) for step in range(5, 76, 5)]
    rows.append({"train_runtime": 4050.0, "train_steps_per_second": 0.019, "epoch": 1})
    assert lengths(put(tmp_path / "job.out", "".join(f"{row}\n" for row in rows))) == [{75: 54}]


def test_a_state_with_no_times_gives_its_course_and_says_what_to_pass(cli, tmp_path):
    rows = [metrics(n, reward=n / 8, completion_length=10 * n) | {"step": n} for n in range(1, 9)]
    text = json.dumps({"global_step": 8, "log_history": rows, "max_steps": 50})
    found = cli.json("triage", put(tmp_path / "checkpoint-8/trainer_state.json", text))
    for fact in ("8 of 50", "from 15 to 75 tokens", "TensorBoard"):
        assert fact in found["verdict"]["message"]


def test_an_evaluation_is_no_slow_step(cli, tmp_path):
    rows, at_s = [], T0
    for step in range(1, 31):
        rows.append((at_s := at_s + 10, step, {f"train/{k}": v for k, v in metrics(step).items()}))
        if step % 10 == 0:
            rows.append((at_s := at_s + 60, step, {"eval/loss": 1, "eval/runtime": 60, "train/epoch": 1}))
    put(tmp_path / "events.out.tfevents.1.host", write.event_file(rows))
    assert not slow_steps(cli, tmp_path)
    assert lengths(tmp_path) == [{step: 10 if step % 10 else 70 for step in range(2, 31)}]


def test_calls_nest_and_a_slow_reward_function_is_named(cli, tmp_path):
    records, at_s = [write.run("abc")], T0
    for step in range(1, 21):
        judge_s = 6 if step > 10 else 1
        forward = "_get_per_token_logps_and_entropies"
        calls = [("vLLM.generate", 8, 8), (forward, 1, 1), ("length", 0.5, 0.5), ("judge", judge_s, judge_s)]
        calls += [("_calculate_rewards", judge_s + 0.5, 0), ("_prepare_inputs", judge_s + 9.5, 0)]
        calls += [(forward, 2, 2), ("compute_loss", 2, 0), ("_prepare_inputs", 0, 0)] * 2
        for name, took_s, later_s in calls:
            at_s += later_s
            records.append(write.history(at_s, len(records), {CALL + name: took_s}))
        row = metrics(step, step_time=judge_s + 20.5, **{"rewards/judge/mean": 1, "rewards/length/mean": 1})
        row = {f"train/{key}": value for key, value in (row | {"global_step": step}).items()}
        records.append(write.history(at_s := at_s + 7, len(records), row))
    path = put(tmp_path / "run-abc.wandb", write.wandb_file(records))
    assert mean_s(path) == pytest.approx(
        {
            "step": 24,
            "_prepare_inputs": 13,
            "compute_loss": 4,
            "backward": 7,
            "vLLM.generate": 8,
            forward: 1,
            "_calculate_rewards": 4,
            "judge": 3.5,
            "length": 0.5,
        }
    )
    (finding,) = slow_steps(cli, path)
    assert "judge" in finding["message"]
    assert (finding["steps"], finding["saves_ns"]) == (list(range(11, 21)), 2.5 * S)


def test_a_profile_takes_the_logs_step_number_and_its_gap_the_timers_name(cli, tmp_path):
    records, began_s = [write.run("abc")], t.BASE_NS / S - 44
    for step in range(1, 17):
        end_s = began_s + 4 * step
        records.append(write.history(end_s - 0.5, len(records), {CALL + "judge": 3}))
        row = metrics(step, global_step=step, **{"rewards/judge/mean": 1})
        records.append(write.history(end_s, len(records), {f"train/{k}": v for k, v in row.items()}))
    put(tmp_path / "run-abc.wandb", write.wandb_file(records))
    work = [t.operator(0, 400_000), t.operator(3_400_000, 3_900_000)]
    update = t.annotation("Optimizer.step#AdamW.step", 3_800_000, 3_900_000)
    t.write_trace(tmp_path / "step.pt.trace.json", [t.profiler(0, 3_900_000), update, *work])
    (bubble,) = [each for each in cli.json("triage", tmp_path)["findings"] if each["kind"] == "bubble"]
    assert bubble["steps"] == [12]
    assert "judge" in bubble["hint"]


def test_a_collapse_shows_in_a_wandb_folder_that_has_only_its_console(cli, tmp_path):
    rows = [metrics(n, completion_length=900 if n <= 20 else 9, reward=0) for n in range(1, 41)]
    rows.append({"train_runtime": 4000.0, "train_steps_per_second": 0.01, "epoch": 0.4})
    files = tmp_path / "run-20260101_090000-abc/files"
    put(files / "output.log", "".join(f"{row}\n" for row in rows))
    put(files / "wandb-summary.json", json.dumps({"train/global_step": 40, **rows[-1]}))
    assert "near step 21" in cli.json("triage", tmp_path)["verdict"]["message"]
    assert not cli.err


def test_responses_that_grew_are_told_where_only_the_whole_run_was_timed(cli, tmp_path):
    rows = [metrics(n, completion_length=100 if n <= 20 else 700) for n in range(1, 41)]
    rows.append({"train_runtime": 4000.0, "train_steps_per_second": 0.01, "epoch": 0.4})
    path = put(tmp_path / "job.out", "".join(f"{row}\n" for row in rows))
    assert "from 100 to 700 tokens" in cli.json("triage", path)["verdict"]["message"]


def test_a_job_that_died_after_rows_with_no_times_did_log_steps(cli, tmp_path):
    error = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nValueError: bad\n'
    path = put(tmp_path / "job.out", "".join(f"{metrics(n)}\n" for n in range(1, 6)) + error)
    assert "after 5 lines" in cli.json("triage", path)["ending"]["message"]
    row = {f"train/{key}": value for key, value in metrics(1, global_step=1).items()}
    records = [write.history(T0, 0, row), write.field(18, write.field(1, 255))]
    assert cli.json("triage", put(tmp_path / "run-a.wandb", write.wandb_file(records)))["ending"]["step"] == 2


def test_the_first_step_is_not_timed_from_a_call_that_follows_its_generation(tmp_path):
    records = []
    for step in range(1, 6):
        records.append(write.history(T0 + 30 * step - 1, len(records), {CALL + "compute_loss": 2}))
        row = {f"train/{key}": value for key, value in metrics(step, global_step=step).items()}
        records.append(write.history(T0 + 30 * step, len(records), row))
    assert mean_s(put(tmp_path / "run-a.wandb", write.wandb_file(records)))["step"] == 30


def test_a_run_shorter_than_its_logging_steps_is_timed_by_its_bar(tmp_path):
    closing = {"train_runtime": 90.0, "train_steps_per_second": 0.033, "epoch": 1}
    text = "".join(bar(n, 30 * n, 3) for n in range(4)) + f"\n{closing}\n"
    folder = put(tmp_path / "run-20260101_090000-a/files/output.log", text).parents[1]
    last = write.history(T0, 0, {"train/global_step": 3, "train/epoch": 1})
    put(folder / "run-a.wandb", write.wandb_file([last]))
    assert lengths(folder) == [{1: 30, 2: 30, 3: 30}]
    assert lengths(put(tmp_path / "job.out", text)) == [{1: 30, 2: 30, 3: 30}]


def test_a_real_runs_saving_is_what_its_twin_without_the_fault_saved(cli):
    """By their own `train_runtime`, the run took 69.63 s with the fault and 39.97 s without it."""
    (finding,) = slow_steps(cli, SAMPLES / "trl_reward")
    assert "judge" in finding["message"] and finding["steps"] == list(range(17, 41))
    assert 40 * finding["saves_ns"] / S == pytest.approx(69.63 - 39.97, rel=0.05)
