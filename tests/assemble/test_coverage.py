"""Runs with holes, as a crash, a live job or a partial copy leaves them. The sample's faults are planted."""

import json
import os
import shutil

import pytest

from tests import traces as t
from tests.screens import explore, screen_text

SAMPLE = t.SAMPLES / "verl_gpu/profile"
PLANTED = [
    (each["kind"], each["ranks"]) for each in json.loads((SAMPLE.parent / "truth.json").read_text())["faults"]
]


@pytest.fixture
def without(tmp_path):
    def copy(pattern):
        folder = shutil.copytree(SAMPLE, tmp_path / "profile")
        removed = list(folder.glob(pattern))
        assert removed
        for path in removed:
            path.unlink()
        return folder

    return copy


def blamed(cli, *args):
    return [(each["kind"], each["ranks"]) for each in cli.json("triage", *args)["findings"]]


def step_times(cli, path):
    return {row["step"]: row["phases"] for row in cli.rows("summary", path, "--by", "step")}


def test_a_step_with_only_its_rollout_is_no_quick_step(cli, without):
    crashed = without("*step3_*")
    whole_steps = cli.json("triage", SAMPLE, "--steps", "1-2")
    report = cli.json("triage", crashed)
    assert report["step_ns"] == pytest.approx(whole_steps["step_ns"], rel=1e-3)
    assert "Left out of the mean step: step 3 (no actor_update)." in report["notes"]
    assert cli("diff", crashed, SAMPLE, "--fail-above", "5%").status == 0
    assert "mean of steps 1-2" in cli.out and "step 3" in cli.err


def test_a_rollout_whose_training_is_missing_keeps_its_own_step(cli, without):
    folder, whole = without("*step2_*"), step_times(cli, SAMPLE)
    assert step_times(cli, folder) == whole | {2: {"rollout_generate": whole[2]["rollout_generate"]}}
    assert sorted(blamed(cli, folder)) == sorted(PLANTED)


@pytest.mark.parametrize("replicas", ["2", "[1-7]"])
def test_an_engine_that_was_not_recorded_is_no_bubble(cli, without, replicas):
    folder = without(f"agent_loop_rollout_replica_{replicas}/*")  # ranks 4 and 5 had the long tail
    assert blamed(cli, folder) == [each for each in PLANTED if each[0] != "long_tail"]
    assert "no rollout capture of" in cli.err
    assert any(note.startswith("Not judged: ") for note in json.loads(cli.out)["notes"])
    assert cli.rows("gaps", folder)[0]["cause"].startswith("unsure: no rollout capture")


def test_a_rank_that_lacks_a_step_is_named(cli, without):
    (problem,) = cli.json("info", without("*step2_rank3-*"))["problems"]
    assert (
        problem["kind"] == "missing_capture" and "step 2" in problem["message"] and "r3" in problem["message"]
    )


async def test_the_idle_end_of_a_cut_file_is_called_unsure(cli, tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "profile")
    (cut,) = folder.glob("*step3_rank5-*")
    os.truncate(cut, cut.stat().st_size // 2)
    longest = cli.rows("gaps", folder)[0]
    assert longest["lane"] == "r5" and longest["cause"].startswith("unsure: the capture is cut short")
    async with explore(folder, size=(200, 50)) as pilot:
        assert "1 partial capture of r5" in screen_text(pilot.app)


def test_a_bubble_among_some_ranks_says_so(cli):
    (finding,) = cli.json("triage", SAMPLE, "--ranks", "0-3")["findings"]
    assert finding["message"].startswith("the 4 loaded ranks of 16 sat idle")


def test_filters_take_the_names_on_screen_and_name_what_matches_nothing(cli):
    rows = cli.rows("summary", SAMPLE, "--phases", "gen,old_log_prob,updte", "--ranks", "0,99")
    assert [row["phase"] for row in rows] == ["rollout_generate", "actor_compute_log_prob"]
    assert "--phases: updte matches nothing" in cli.err and "--ranks: 99 matches nothing" in cli.err


def test_a_new_process_that_repeats_a_step_is_another_run_however_soon(tmp_path):
    for pid, start in ((100, 1000), (200, 5000)):
        events = [t.annotation("update_actor", start, start + 900), t.kernel(start, start + 900)]
        t.write_trace(tmp_path / t.verl_name(0, pid=pid, world=1), events)
    run = t.load(tmp_path)
    assert t.lane_labels(run) == ["r0", "run2-r0"] and "unrelated_run" in t.problem_kinds(run)
