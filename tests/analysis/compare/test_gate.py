"""The gate on logs whose times are planted. A usual step takes 100 s."""

import json

import pytest

from sample_traces import log_writers as write
from tests import traces as t
from tests.cli.runs import write_run

S, T0 = 10**9, 1_800_000_000


def log(path, steps=range(1, 21), gen=70, **occasional):
    """A timer is a number, a function of the step, or seconds by step. Validation lies outside the step."""
    lines = []
    for step in steps:
        timers = {"gen": (gen(step) if callable(gen) else gen) + step % 3 / 10, "update_actor": 30}
        timers |= {name: by_step[step] for name, by_step in occasional.items() if step in by_step}
        timers["step"] = sum(s for name, s in timers.items() if name != "testing")
        lines.append(write.verl_line(step, {f"timing_s/{name}": s for name, s in timers.items()}))
    return t.write(path, "".join(lines))


def every(steps, seconds):
    return dict.fromkeys(range(steps, 21, steps), seconds)


def judge(cli, *args):
    found = json.loads(cli("diff", *args, "--fail-above", "5%", "--json").out)
    assert cli.status == (0 if found["gate"]["outcome"] == "passed" else 3)
    return found


CASES = {
    "equal": ({}, {}, "passed"),
    "B died early, and was slower": (
        {"gen": lambda n: 10 * n},
        {"gen": lambda n: 13 * n, "steps": range(1, 6)},
        "slower",
    ),
    "B went on into longer steps": (
        {"gen": lambda n: 10 * n, "steps": range(1, 6)},
        {"gen": lambda n: 10 * n},
        "passed",
    ),
    "a warm-up hides two slower steps": (
        {"gen": lambda n: 300 if n == 1 else 70},
        {"gen": lambda n: 200 if n == 1 else 100, "steps": range(1, 4)},
        "open",
    ),
    "one shared step speaks for no others": (
        {},
        {"gen": lambda n: 70 if n == 20 else 120, "steps": range(20, 40)},
        "open",
    ),
    "few shared steps, and all alike": ({"steps": range(1, 4)}, {}, "passed"),
    "no step in common": ({}, {"steps": range(30, 40)}, "open"),
    "validation in A hides training": ({"testing": every(5, 300)}, {"gen": 110}, "slower"),
    "one save in A hides training": ({"save_checkpoint": {20: 900}}, {"gen": 80}, "slower"),
    "quicker saves hide training": (
        {"save_checkpoint": every(5, 300)},
        {"gen": 80, "save_checkpoint": every(5, 9)},
        "slower",
    ),
    "two stalls in A hide training": ({"gen": lambda n: 900 if n in (3, 9) else 70}, {"gen": 80}, "slower"),
    "quicker training hides saves": (
        {"save_checkpoint": every(5, 20)},
        {"gen": 40, "save_checkpoint": every(5, 60)},
        "slower",
    ),
    "one huge save in A hides saves": (
        {"save_checkpoint": {10: 9, 20: 21600}},
        {"save_checkpoint": every(10, 200)},
        "slower",
    ),
    "saves that cost next to nothing": (
        {"save_checkpoint": every(10, 1)},
        {"save_checkpoint": every(10, 2)},
        "passed",
    ),
    "B saves more often": ({"save_checkpoint": every(10, 30)}, {"save_checkpoint": every(2, 30)}, "slower"),
    "one huge save in B": (
        {"save_checkpoint": every(5, 20)},
        {"save_checkpoint": every(5, 20) | {15: 21600}},
        "passed",
    ),
    "B's only save": ({}, {"save_checkpoint": {20: 900}}, "passed"),
    "one stall in B": ({}, {"gen": lambda n: 3600 if n == 7 else 70}, "passed"),
    "stalls again and again in B": ({}, {"gen": lambda n: 70 if n % 5 else 300}, "slower"),
    "only A validates": ({"testing": every(5, 300)}, {}, "passed"),
    "only B validates": ({}, {"testing": every(5, 300)}, "open"),
    "only B validates, briefly": ({}, {"testing": every(5, 3)}, "passed"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_outcome(cli, tmp_path, case):
    a, b, outcome = CASES[case]
    found = judge(cli, log(tmp_path / "a.log", **a), log(tmp_path / "b.log", **b))
    assert found["gate"]["outcome"] == outcome, found["gate"]


OUT_OF_MEMORY = (
    'Traceback (most recent call last):\n  File "main.py", line 1, in <module>\n    go()\n'
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 12.00 GiB.\n"
)


def test_a_run_that_died_does_not_pass_for_its_quick_first_steps(cli, tmp_path):
    a, b = log(tmp_path / "a.log"), log(tmp_path / "b.log", range(1, 9))
    t.write(b, b.read_text() + OUT_OF_MEMORY)
    found = judge(cli, a, b)["gate"]
    assert found["outcome"] == "open" and "failed in step 9" in found["reasons"][0]
    for others in ((a, b, "--steps", "1-8"), (b, a), (b, b)):
        assert judge(cli, *others)["gate"]["outcome"] == "passed"


@pytest.mark.parametrize(("step_s", "outcome"), [(60, "open"), (20, "passed")])
def test_a_collapse_is_judged_by_the_token(cli, tmp_path, step_s, outcome):
    for name, seconds, tokens in (("a", 100, 500_000), ("b", step_s, 100_000)):
        row = {"timing_s/gen": seconds / 2, "timing_s/step": seconds, "perf/total_num_tokens": tokens}
        t.write(tmp_path / name, "".join(write.verl_line(n, row) for n in range(1, 9)))
    assert judge(cli, tmp_path / "a", tmp_path / "b")["gate"]["outcome"] == outcome


def test_untimed_time_is_gone_only_where_a_clock_says_so(cli, tmp_path):
    for name, timed_s, apart_s in (("a", 100, 150), ("b", 140, 140)):
        row = {"timing_s/gen": timed_s - 30, "timing_s/step": timed_s}
        rows = ((T0 + apart_s * n, n, row) for n in range(1, 21))
        t.write(tmp_path / name / "events.out.tfevents.1.host", write.event_file(rows))
    others = tmp_path / "b", log(tmp_path / "b.log", gen=110)
    assert [judge(cli, tmp_path / "a", b)["gate"]["outcome"] for b in others] == ["passed", "open"]


def test_the_verdict_does_not_call_slower_training_faster(cli, tmp_path):
    a, b = log(tmp_path / "a.log", testing=every(5, 300)), log(tmp_path / "b.log", gen=110)
    assert cli.json("diff", a, b)["verdict"].startswith("B trains more slowly: 100 s → 140 s")


def test_whatif_counts_a_rare_save_that_it_is_asked_about(cli, tmp_path):
    path = log(tmp_path / "a.log", save_checkpoint={20: 900})
    assert cli.json("whatif", path, "--scale", "save_checkpoint=0")["saves_ns"] == 45 * S
    assert cli.json("whatif", path, "--scale", "update_actor=0")["measured_ns"] < 101 * S


def test_the_tables_are_of_the_steps_that_both_have(cli, tmp_path):
    a, b = (
        log(tmp_path / "a.log", gen=lambda n: 10 * n),
        log(tmp_path / "b.log", range(1, 4), lambda n: 13 * n),
    )
    found = cli.json("diff", a, b)
    assert found["step"]["delta_ns"] == found["rows"][0]["delta_ns"] == found["parts"][0]["delta_ns"] == 6 * S
    assert "4-20" in cli.err


def test_steps_that_the_user_chose_are_compared(cli, tmp_path):
    paths = log(tmp_path / "a.log"), log(tmp_path / "b.log", range(30, 40))
    assert (
        judge(cli, *paths, "--before", "steps=1-9", "--after", "steps=30-39")["gate"]["outcome"] == "passed"
    )


def test_one_long_save_is_named_and_does_not_lead(cli, tmp_path):
    path = log(
        tmp_path / "a.log", gen=lambda n: 70 if n < 11 else 90, save_checkpoint=every(2, 5) | {18: 21600}
    )
    found = cli.json("diff", path, "--before", "steps=1-10", "--after", "steps=11-20")
    assert found["rows"][0]["name"] == "rollout_generate"
    assert found["step"]["delta_ns"] == pytest.approx(20 * S, rel=0.03)
    assert [note for note in found["notes"]["after"] if "6.00 h" in note and "18" in note]


@pytest.mark.parametrize(
    ("a", "b", "outcome"), [((10, 10), (1, 20), "slower"), ((1, 10), (25, 10), "passed")]
)
def test_runs_that_log_at_different_intervals(cli, tmp_path, a, b, outcome):
    for name, (stride, step_s) in {"a": a, "b": b}.items():
        rows = ((T0 + step_s * n, n, {"loss": 1 / n}) for n in range(stride, 201, stride))
        t.write(tmp_path / name / "events.out.tfevents.1.host", write.event_file(rows))
    found = judge(cli, tmp_path / "a", tmp_path / "b")
    assert found["gate"]["outcome"] == outcome
    assert (found["step"]["before_ns"], found["step"]["after_ns"]) == (a[1] * S, b[1] * S)
    assert found["rows"][0]["delta_ns"] == found["timers"][0]["delta_ns"] == (b[1] - a[1]) * S


def test_another_runs_log_settles_nothing(cli, tmp_path):
    for name, rest, update_s in (("a", 0, 0.04), ("b", 100, 0.02)):
        write_run(tmp_path / name, rest=rest)
        timers = {"timing_s/gen": 0.06, "timing_s/update_actor": update_s, "timing_s/step": 0.07 + update_s}
        t.write(tmp_path / name / "train.log", "".join(write.verl_line(n, timers) for n in range(1, 7)))
    found = judge(cli, tmp_path / "a", tmp_path / "b")
    assert found["gate"]["outcome"] == "open" and found["logged_step"] is None


def test_traces_are_compared_in_the_steps_that_both_have(cli, tmp_path):
    write_run(tmp_path / "a", steps=range(1, 5), slow=lambda step, rank: step)
    write_run(tmp_path / "b", steps=(1, 2), slow=lambda step, rank: 1.2 * step)
    write_run(tmp_path / "c", steps=(8, 9))
    outcomes = [judge(cli, tmp_path / "a", tmp_path / name)["gate"]["outcome"] for name in "bc"]
    assert outcomes == ["slower", "open"]


def test_a_real_run_with_one_save_of_six_hours(cli, corpus):
    found = cli.json(
        "diff", corpus / "public/verl-log/verldata", "--before", "steps=1-42", "--after", "steps=157-210"
    )
    assert found["rows"][0]["name"] == "rollout_generate" and "6.13 h" in cli.err
