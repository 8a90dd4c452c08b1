import re

import pytest

import rl_insight_tui
from tests import traces as t
from tests.analysis.job.consoles import DRIVER, from_ray, slurm, stamp, start, steps, watchdog, write_old

SETTINGS = "python -m verl.trainer.main_ppo trainer.nnodes=2 trainer.n_gpus_per_node=8 trainer.save_freq=10\n"
# It starts in 120 s, saves step 10 in 30 s, and is preempted 20 s into step 15. An hour later it starts in
# 100 s, runs steps 11-23 with a save in step 20, and hangs for 2 h.
TWO_LAUNCHES = (
    (SETTINGS + start(0) + f"{DRIVER}Total training steps: 50\n" + steps(1, 14, 10, 120, save_s=30))
    + slurm(" DUE TO PREEMPTION", 1010)
    + (SETTINGS + start(4610) + f"{DRIVER}Total training steps: 50\n" + steps(11, 23, 10, 4710, save_s=30))
    + f"{stamp(5520 + 7200)} GET /health\n"
)
HOURS_S = {
    "training": 20 * 60,
    "redone": 4 * 60 + 20,
    "unsaved": 3 * 60,
    "start_up": 220,
    "checkpoint": 60,
    "hang": 7200,
    "down": 3600,
}


@pytest.fixture
def log(tmp_path):
    return write_old(tmp_path / "run/train.log", TWO_LAUNCHES)


def seconds(document):
    return {row["cause"]: row["time_ns"] / 1e9 for row in document["job"]}


def test_the_rows_are_the_planted_times_and_add_up_to_the_wall_clock(cli, log):
    document = cli.json("triage", log)
    assert seconds(document) == pytest.approx(HOURS_S) and sum(HOURS_S.values()) == 5520 + 7200
    assert [row["steps"] for row in document["job"][:3]] == [20, 4, 3]
    assert document["job"][0]["gpu_hours"] == pytest.approx(16 * 1200 / 3600)
    assert [
        (each["first_step"], each["last_step"], each["duration_ns"] / 1e9) for each in document["launches"]
    ] == [
        (1, 14, 1010),
        (11, 23, 8110),
    ]
    assert [each["ending"]["cause"] for each in document["launches"]] == ["preempted", "silent"]
    # It would resume from step 20, with one save of 30 s in 13 steps.
    assert document["planned"] == pytest.approx(
        {"steps": 50, "steps_left": 30, "left_ns": 30 * (60 + 30 / 13) * 1e9}
    )


@pytest.mark.parametrize("name", ["a.parquet", "a.json"])
def test_an_export_keeps_the_endings_and_the_hours(cli, log, tmp_path, name):
    assert cli("export", log, "-o", tmp_path / name).status == 0
    before, after = cli.json("triage", log), cli.json("triage", tmp_path / name)
    for document in (before, after):
        for each in (document["ending"], *(launch["ending"] for launch in document["launches"])):
            each["evidence"] = [(one["line"], one["what"]) for one in each["evidence"]]
    assert all(before[key] == after[key] for key in ("ending", "launches", "job", "planned"))


def test_the_report_has_the_bar_and_marks_the_second_launch(cli, log):
    text = cli("triage", log).out
    assert (
        re.search(r"^job .*hang 57%", text, re.MULTILINE) and "^ new launch" in text and "GPU hours" in text
    )


def test_the_python_api_has_the_same(log):
    run = rl_insight_tui.load(log)
    assert run.ending()["state"] == "hung" and len(run.launches()) == 2
    assert run.job()["time_ns"].sum() == sum(HOURS_S.values()) * 10**9


def test_with_no_clock_only_the_timed_steps_and_a_timeout_count(cli, tmp_path):
    document = cli.json("triage", t.write(tmp_path / "a.log", steps(1, 6, 4, save_s=10) + watchdog(0)))
    assert seconds(document) == {"training": 240, "unsaved": 120, "checkpoint": 10, "hang": 600}
    assert not document["job_has_clock"]


@pytest.mark.parametrize(("save_s", "advised"), [(3, 3), (1500, None)])
def test_another_checkpoint_interval_is_advised_only_where_it_would_have_lost_less(
    cli, tmp_path, save_s, advised
):
    log = t.write(tmp_path / "a.log", steps(1, 99, 50, save_s=save_s) + from_ray("KeyError: 1"))
    # The best interval is the root of 2 * 99 steps * 3 s / 60 s.
    found = re.search(r"A checkpoint every (\d+) steps", " ".join(cli("triage", log).out.split()))
    assert (found and int(found[1])) == advised
