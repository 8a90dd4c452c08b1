"""Which captures are the same, which share a lane, and which belong to another run."""

import shutil

import pytest

from rl_insight_tui.assemble import placement
from rl_insight_tui.base.problems import InputError
from tests import traces as t
from tests.traces import BASE_NS, lane_labels, load, problem_kinds, verl_name, write, write_trace

SECOND_US = 10**6


def capture(path, start_s=0, rank=None, pid=7, offset_us=0, **metadata):
    """One second long, with a few short kernels."""
    start = 86_400 * SECOND_US + round(start_s * SECOND_US)
    events = [t.span("cpu_op", "op", start, start + SECOND_US, pid, pid)]
    events += [t.kernel(start + offset_us + 100 * n, start + offset_us + 100 * n + 10) for n in range(8)]
    return write_trace(path, events, rank=rank, **metadata)


def verl_run(folder, start_s, steps=(1, 2), first_pid=100, step_s=5, **name):
    for number, step in enumerate(steps):
        for rank in (0, 1):
            path = folder / verl_name(rank, step, pid=first_pid + rank, **name)
            capture(path, start_s + number * step_s + rank / 100)


def test_different_base_times_make_one_clock(tmp_path):
    write_trace(tmp_path / "a.json", [t.kernel(5 * SECOND_US, 6 * SECOND_US)], rank=0)
    write_trace(
        tmp_path / "b.json", [t.kernel(SECOND_US, 2 * SECOND_US)], rank=1, base_ns=BASE_NS + 4 * 10**9
    )
    assert [c.start_ns for c in load(tmp_path).captures] == [BASE_NS + 5 * 10**9] * 2


@pytest.mark.parametrize("first_pid", [100, 900], ids=["reused pids", "new pids"])
@pytest.mark.parametrize("later_s", [120, 3 * 3600, 5 * 86_400])
def test_a_second_run_is_pointed_out_and_gets_its_own_lanes(tmp_path, later_s, first_pid):
    verl_run(tmp_path / "a", 0)
    verl_run(tmp_path / "b", later_s, first_pid=first_pid)
    run = load(tmp_path)
    assert lane_labels(run) == ["r0", "r1", "run2-r0", "run2-r1"]
    assert problem_kinds(run) == {"unrelated_run": 1}


def test_a_second_run_shows_without_verl_names(tmp_path):
    capture(tmp_path / "a.json", 0, rank=0, pid=7)
    capture(tmp_path / "b.json", 300, rank=0, pid=8)
    assert lane_labels(load(tmp_path)) == ["r0", "run2-r0"]


def test_strangers_hours_apart_are_pointed_out(tmp_path):
    capture(tmp_path / "a.json", 0, rank=0, pid=7)
    capture(tmp_path / "b.json", 7200, rank=1, pid=8)
    assert problem_kinds(load(tmp_path)) == {"unrelated_run": 1}


def test_steps_days_apart_are_one_run(tmp_path):
    verl_run(tmp_path, 0, steps=(1, 500), step_s=3 * 86_400)
    run = load(tmp_path)
    assert (lane_labels(run), run.problems) == (["r0", "r1"], ())


def test_a_resumed_job_keeps_its_lanes(tmp_path):
    verl_run(tmp_path, 0)
    verl_run(tmp_path, 600, steps=(3, 4), first_pid=900)
    run = load(tmp_path)
    assert (lane_labels(run), problem_kinds(run)) == (["r0", "r1"], {"resumed_run": 1})


@pytest.mark.parametrize("skew_s", [0.5, 90, 8 * 3600])
def test_a_skewed_host_is_part_of_the_run(tmp_path, skew_s):
    for step in (1, 2, 3):
        for rank in (0, 1):
            capture(tmp_path / verl_name(rank, step, pid=100), 60 * step + rank * skew_s, host=f"h{rank}")
    run = load(tmp_path)
    assert (lane_labels(run), run.problems) == (["r0", "r1"], ())


@pytest.mark.parametrize("critic_start_s", [-2, 0.005, 2])
def test_two_worker_groups_with_a_rank_0(tmp_path, critic_start_s):
    verl_run(tmp_path, 0)
    verl_run(tmp_path, critic_start_s, first_pid=900, worker="critic")
    run = load(tmp_path)
    assert lane_labels(run) == ["r0", "r1", "critic-r0", "critic-r1"]
    assert {problem.kind for problem in run.problems} == {"repeated_rank"}


def test_roles_of_one_process_share_its_lane(tmp_path):
    verl_run(tmp_path, 0)
    verl_run(tmp_path, 2, worker="critic")
    assert lane_labels(load(tmp_path)) == ["r0", "r1"]


def test_nameless_groups_are_not_mixed_whoever_starts_first(tmp_path):
    for folder, pid, starts_s in (("a", 10, (0, 0.03)), ("b", 20, (0.02, 0.01))):
        for rank, start_s in enumerate(starts_s):
            capture(tmp_path / folder / f"{rank}.json", start_s, rank=rank, pid=pid + rank)
    pools = {(lane.pool, lane.captures[0].source.path.parent.name) for lane in load(tmp_path).lanes}
    assert pools == {("train", "a"), ("train2", "b")}


@pytest.mark.parametrize("hosts", [(None, None), ("a", "b")])
def test_one_pid_in_two_containers(tmp_path, hosts):
    for number, host in enumerate(hosts):
        capture(tmp_path / f"{number}.json", rank=0, offset_us=number, host=host)
    assert lane_labels(load(tmp_path)) == ["r0", "train2-r0"]


def test_two_groups_with_a_replica_0(tmp_path):
    for replica in (0, 1):
        capture(tmp_path / f"agent_loop_rollout_replica_{replica}/rank0.json", pid=10 + replica)
    for rank in (0, 1):
        capture(tmp_path / f"teacher_rollout_replica_0/rank{rank}.json", 2, pid=20 + rank)
    labels = ["rollout-r0", "rollout-r1", "teacher-rollout-r0", "teacher-rollout-r1"]
    assert lane_labels(load(tmp_path)) == labels


def test_no_rank_anywhere(tmp_path):
    for name, pid, start_s in (("a", 7, 0), ("b", 8, 0), ("c", 7, 2)):
        capture(tmp_path / f"{name}.json", start_s, pid=pid)
    run = load(tmp_path)
    assert [(lane.label, len(lane.captures)) for lane in run.lanes] == [("pid7", 2), ("pid8", 1)]
    assert [problem.kind for problem in run.problems] == ["no_rank"] * 2


def test_missing_ranks_are_named(tmp_path):
    for rank in (0, 1, 5):
        capture(tmp_path / f"{rank}.json", rank=rank, world=8)
    (problem,) = load(tmp_path).problems
    assert (problem.kind, problem.count, problem.message[-5:]) == ("missing_ranks", 5, "0-1,5")


def test_the_same_capture_counts_once(tmp_path):
    path = capture(tmp_path / verl_name(0, world=1), rank=0)
    shutil.copy(path, tmp_path / "copy.json")
    write(path.with_suffix(".json.gz"), path.read_bytes())
    write(tmp_path / "unfinished.tmp", path.read_bytes()[:-200])
    (tmp_path / "link.json").symlink_to(path)
    run = load(tmp_path, path)
    assert [(c.path, c.digest.partial) for c in run.captures] == [(str(path), False)]
    assert sum(problem.kind == "duplicate" for problem in run.problems) == 5


def test_a_cut_capture_of_another_rank_is_no_copy(tmp_path):
    capture(tmp_path / "a.json", rank=0)
    write(tmp_path / "b.json", capture(tmp_path / "b.json", rank=1).read_bytes()[:-200])
    assert lane_labels(load(tmp_path)) == ["r0", "r1"]


def test_many_claims_to_rank_0_take_linear_work(tmp_path, monkeypatch):
    for number in range(60):
        capture(tmp_path / f"{number}.json", rank=0, pid=10 + number)
    compared = []
    may_share = placement._may_share
    monkeypatch.setattr(placement, "_may_share", lambda *sides: compared.append(1) or may_share(*sides))
    assert len(load(tmp_path).lanes) == 60
    assert len(compared) < 10 * 60
    monkeypatch.setattr(placement, "MAX_LANES", 50)
    with pytest.raises(InputError, match="limit of 50 lanes"):
        load(tmp_path)
