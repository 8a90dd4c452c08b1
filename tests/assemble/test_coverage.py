"""Runs with holes, as a crash, a live job or a partial copy leaves them. The sample's faults are planted."""

import json
import os
import shutil

import pytest

from rl_insight_tui.assemble.coverage import incomplete_steps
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
    assert "mean of steps 1-2" in cli.out and "step 3" in cli.out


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
    lacking = [f"r{rank}" for rank in ((4, 5) if replicas == "2" else range(2, 16))]
    assert [lane.label for lane in t.load(folder).lanes if len(lane.timeline.unknown)] == lacking


def test_a_rank_that_lacks_a_step_is_named(cli, without):
    (problem,) = cli.json("info", without("*step2_rank3-*"))["problems"]
    assert (
        problem["kind"] == "missing_capture" and "step 2" in problem["message"] and "r3" in problem["message"]
    )


async def test_the_end_of_a_cut_file_is_unknown_and_not_idle(cli, tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "profile")
    (cut,) = folder.glob("*step3_rank5-*")
    os.truncate(cut, cut.stat().st_size // 2)
    assert cli.rows("gaps", folder)[0]["duration_ns"] == cli.rows("gaps", SAMPLE)[0]["duration_ns"]
    assert [lane.label for lane in t.load(folder).lanes if len(lane.timeline.unknown)] == ["r5"]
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
    assert t.lane_labels(run) == ["r0"] and "unrelated_run" in t.problem_kinds(run)
    assert [capture.pid for capture in run.captures] == [200]


@pytest.mark.parametrize(("last_kernels", "kernel_us", "is_cut"), [(3, 10, True), (8, 4, False)])
def test_a_last_step_with_few_kernels_was_cut_but_a_quick_one_was_not(
    tmp_path, last_kernels, kernel_us, is_cut
):
    events = []
    for step, count, length in ((1, 8, 10), (2, 8, 10), (3, last_kernels, kernel_us)):
        start = 1000 * step
        events.append(t.annotation(f"ProfilerStep#{step}", start, start + count * length))
        events += [t.kernel(start + n * length, start + (n + 1) * length - 1) for n in range(count)]
    run = t.load(t.write_trace(tmp_path / "a.json", events))
    assert run.lane_steps["step"].to_list() == [1, 2, 3]
    assert (list(incomplete_steps(run)), list(t.problem_kinds(run))) == (
        ([("train", 3)], ["cut_step"]) if is_cut else ([], [])
    )


@pytest.mark.parametrize(("opens", "closes", "is_late"), [(400, 1000, True), (400, 1300, False)])
def test_a_capture_that_opens_late_is_named_unless_it_also_ends_late(tmp_path, opens, closes, is_late):
    for rank, (start, end) in enumerate([(100, 1000), (100, 1000), (opens, closes)]):
        events = [t.profiler(start, end), t.nccl(start + 10, 450), t.kernel(460, end)]
        t.write_trace(tmp_path / f"{rank}.json", events, rank=rank)
    assert [each.path[-6:] for each in t.load(tmp_path).problems] == ["2.json"] * is_late


def test_what_a_profile_lacks_is_said_with_its_setting(tmp_path):
    t.write_trace(tmp_path / t.verl_name(0, world=8), [t.kernel(10, 20)])
    messages = {problem.kind: problem.message for problem in t.load(tmp_path).problems}
    assert "profiler.all_ranks=True" in messages["missing_ranks"]
    assert "Add cpu to contents" in messages["no_host_activity"]
