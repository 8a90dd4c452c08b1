"""Each framework's timers, simulated as its source writes them, and the check of timers against a clock."""

from itertools import accumulate

import pytest

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.series.usual import set_apart
from rl_insight_tui.analysis.series.whatif import changed_steps
from rl_insight_tui.findings.rules import find
from sample_traces import log_writers as write
from tests.traces import load, problem_kinds

S, T0 = 10**9, 1_800_000_000


def board(folder, prefix, rows, start_s=T0):
    """`rows` are a step, the seconds that pass before it is logged, and its timers or whole keys."""
    times_s = accumulate(took_s for _, took_s, _ in rows)
    events = [
        (start_s + time_s, step, {key if "/" in key else prefix + key: s for key, s in own.items()})
        for time_s, (step, _, own) in zip(times_s, rows, strict=True)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"events.out.tfevents.{start_s}.host").write_bytes(write.event_file(events))
    return load(folder)


def steps_s(run):
    return (run.log.timers.whole.spent / S).round(2).tolist()


def savings_s(run):
    return {finding.kind: round(finding.saves_ns / S, 1) for finding in find(run)}


def predicted_s(run, name, factor):
    return changed_steps(run.log, Change(scale=((name, factor),))).steps["predicted_ns"].median() / S


def test_openrlhfs_trainer_waits_for_generation_inside_its_broadcast(tmp_path):
    own = dict(generation=90, make_experience=10, ppo_train=20, broadcast=63, step_total=93)
    run = board(tmp_path, "train/timing/", [(step, 93, own) for step in range(1, 11)])
    assert savings_s(run) == {"starved_pool": 60}
    assert predicted_s(run, "rollout_generate", 0.5) == 48


def test_verls_separate_trainer_is_asynchronous_without_its_switch(tmp_path):
    own = dict(gen=100, update_actor=50, step=150)
    rows = [(1, 151, own | dict(switch_to_trainer=1, step=151)), *((n, 150, own) for n in range(2, 11))]
    run = board(tmp_path, "timing_s/", rows)
    assert savings_s(run) == {"starved_pool": 100} and predicted_s(run, "update_actor", 0.5) == 150


def test_the_fully_asynchronous_trainer_validates_outside_its_step_and_logs_its_last_step_twice(tmp_path):
    own = {"gen": 2, "update_actor": 78, "step": 80, "fully_async/trainer/idle_ratio": 0.02}
    rows = [(n, 80, own) if n % 5 else (n, 280, own | {"rollouter/validate_time": 200}) for n in range(1, 12)]
    run = board(tmp_path, "timing_s/", [*rows, (11, 20, own | dict(gen=1, update_actor=19, step=20))])
    assert steps_s(run) == [80, 80, 80, 80, 280] * 2 + [100] and not run.problems
    assert savings_s(run)["validation"] == round(400 / 11, 1)


@pytest.mark.parametrize(
    ("rollout", "validation", "added_s"), [("generate", "val_step", 100), ("rollout", "step_val", 40)]
)
def test_rolls_validation_is_known_and_its_step_may_come_late(tmp_path, rollout, validation, added_s):
    lengths_s = [90 + added_s * (step % 5 == 0) for step in range(11)]
    totals_s = [0, *lengths_s] if rollout == "generate" else lengths_s
    rows = [
        (
            n,
            s,
            {f"step_{rollout}": 60, "step_train": 30, "step_total": totals_s[n]}
            | ({} if n % 5 else {validation: 100}),
        )
        for n, s in enumerate(lengths_s)
    ]
    run = board(tmp_path, "time/", rows[:10])
    assert steps_s(run) == lengths_s[:10] and savings_s(run) == {"validation": added_s / 5}


def test_a_resumed_roll_run_has_no_step_of_no_length(tmp_path):
    for first in (0, 5):
        own = [dict(step_generate=60, step_train=30, step_total=90 * (n > 0)) for n in range(5)]
        run = board(tmp_path, "time/", [(first + n, 90, own[n]) for n in range(5)], T0 + 1000 * first)
    assert steps_s(run) == [90] * 10


def slime(tmp_path, count, more):
    rows = []
    for step in range(count):
        own = dict(rollout=60, sleep=8, wake_up=4, train_wait=72, train=28, actor_train=28) | more(step)
        own["step"] = own["train_wait"] + 28
        rows.append((step, own["step"], {k if "/" in k else f"perf/{k}_time": s for k, s in own.items()}))
    return board(tmp_path, "", rows)


def test_slimes_first_sleep_lies_before_its_wait(tmp_path):
    run = slime(tmp_path, 3, lambda step: {} if step else {"train_wait": 64})
    assert not find(run) and predicted_s(run, "actor_train", 0.5) == 86


def test_slime_evaluates_before_training(tmp_path):
    run = slime(tmp_path, 10, lambda step: {} if step else {"train_wait": 272, "eval/math": 0.3})
    assert not find(run) and set_apart(run.log) == [
        (0, "validation", 208 * S)
    ]  # Step 0 has no sleep, so its 8 s count too.


def test_slimes_checkpoint_holds_a_wake_up_and_a_sleep(tmp_path):
    saving = dict(save_model=42, sleep=16, wake_up=8, train_wait=114)
    run = slime(tmp_path, 10, lambda step: saving if step % 5 == 4 else {})
    assert savings_s(run) == {"checkpoint": 8.4}


def test_a_colocated_areal_run_takes_turns_and_moves_its_engines_twice(tmp_path):
    own = dict(
        rollout=60, train_step=30, actor_onload=4, actor_offload=6, rollout_onload=2, rollout_offload=3
    )
    run = board(tmp_path, "timeperf/", [(step, 110, own) for step in range(10)])
    assert steps_s(run) == [110] * 10 and not find(run) and predicted_s(run, "train_step", 0.5) == 95


def test_skyrls_evaluation_before_training_is_no_lost_step(tmp_path):
    own = dict(generate=60, train_critic_and_policy=30, step=90)
    rows = [(n, 90, own) if n % 5 else (n, 130, own | dict(eval=40, eval_generate=38)) for n in range(1, 11)]
    run = board(tmp_path, "timing/", [(0, 40, {"eval_generate": 38}), *rows])
    assert not run.problems and steps_s(run) == [90, 90, 90, 90, 130] * 2
    assert run.log.timers.timer("timing/eval_generate").parent == "timing/eval"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gen_max", "compute"),
        ("async_train_policy", "compute"),
        ("reward_fn", "driver"),
        ("rollout_and_filter", "unexplained"),
        ("frobnicate", "unexplained"),
    ],
)
def test_a_timer_goes_by_whole_words_and_an_undeclared_one_is_never_a_bubble(cli, tmp_path, name, cause):
    run = board(
        tmp_path, "timing_s/", [(n, 100, {name: 60, "update_actor": 40, "step": 100}) for n in range(9)]
    )
    account = cli.json("triage", tmp_path)["account"]
    assert [(row["cause"], row["share"]) for row in account if row["phase"] == name] == [(cause, 0.6)]
    assert not find(run)


USUAL = dict(gen=30, update_actor=10, step=40)


def test_timers_in_milliseconds_are_read_as_such(tmp_path):
    run = board(tmp_path, "timing_s/", [(n, 41, {k: s * 1000 for k, s in USUAL.items()}) for n in range(9)])
    assert steps_s(run) == [40] * 9 and list(problem_kinds(run)) == ["clock_misfit"]


def test_the_clock_shows_what_no_timer_covers(tmp_path):
    run = board(tmp_path, "timing_s/", [(n, 100, USUAL | {"train/num_gen_batches": 3}) for n in range(9)])
    assert steps_s(run) == [100] * 9 and savings_s(run) == {"untimed": 60}
    assert "3 batches" in find(run)[0].message


@pytest.mark.parametrize("clock", ["bar", "stamps"])
def test_a_console_is_checked_against_its_bar_or_its_timestamps(tmp_path, clock):
    lines = []
    for step in range(1, 9):
        line, time = (
            write.verl_line(step, {f"timing_s/{k}": s for k, s in USUAL.items()}),
            f"{2 * step:02}:00",
        )
        bar = f"Training Progress:  1%|#  | {step}/100 [{time}<1:00:00, 120.00s/it]\n"
        lines.append(line + bar if clock == "bar" else f"2026-01-01 09:{time} {line}")
    (tmp_path / "train.log").write_text("".join(lines))
    assert steps_s(load(tmp_path)) == [120] * 8


def test_a_pause_in_a_step_with_validation_scores_is_an_untimed_validation(tmp_path):
    rows = [(n, 40, USUAL) if n % 5 else (n, 140, USUAL | {"val-core/acc": 0.5}) for n in range(1, 11)]
    assert savings_s(board(tmp_path, "timing_s/", rows)) == {"validation": 20}


def test_a_line_that_is_logged_late_and_the_pause_between_launches_add_nothing(tmp_path):
    board(tmp_path, "timing_s/", [(n, {4: 70, 5: 10}.get(n, 40), USUAL) for n in range(1, 9)])
    run = board(tmp_path, "timing_s/", [(n, 40, USUAL) for n in range(9, 13)], T0 + 9000)
    assert steps_s(run) == [40] * 12


def test_a_step_that_outlasts_its_clock_takes_the_clocks_time(tmp_path):
    run = board(tmp_path, "timing_s/", [(n, 40, USUAL | {"step": 42026 if n == 5 else 40}) for n in range(9)])
    assert steps_s(run) == [40] * 9 and list(problem_kinds(run)) == ["bad_time"]
