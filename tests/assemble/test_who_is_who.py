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


def folders(run):
    return {capture.source.path.parent.name for capture in run.captures}


def test_different_base_times_make_one_clock(tmp_path):
    write_trace(tmp_path / "a.json", [t.kernel(5 * SECOND_US, 6 * SECOND_US)], rank=0)
    write_trace(
        tmp_path / "b.json", [t.kernel(SECOND_US, 2 * SECOND_US)], rank=1, base_ns=BASE_NS + 4 * 10**9
    )
    assert [c.start_ns for c in load(tmp_path).captures] == [BASE_NS + 5 * 10**9] * 2


@pytest.mark.parametrize("first_pid", [100, 900], ids=["reused pids", "new pids"])
@pytest.mark.parametrize("later_s", [120, 3 * 3600, 5 * 86_400])
def test_of_two_runs_the_newest_is_shown(tmp_path, later_s, first_pid):
    verl_run(tmp_path / "a", 0)
    verl_run(tmp_path / "b", later_s, first_pid=first_pid)
    run = load(tmp_path)
    assert (lane_labels(run), folders(run)) == (["r0", "r1"], {"b"})
    assert problem_kinds(run) == {"unrelated_run": 1} and "--run N" in run.problems[0].message
    assert folders(load(tmp_path, run=1)) == {"a"}


def test_a_run_that_is_not_there_is_refused(cli, tmp_path):
    verl_run(tmp_path, 0)
    assert cli("summary", tmp_path, "--run", "2").status == 1 and "the paths hold 1 run" in cli.err


def test_a_second_run_shows_without_verl_names(tmp_path):
    capture(tmp_path / "a/0.json", 0, rank=0, pid=7)
    capture(tmp_path / "b/0.json", 300, rank=0, pid=8)
    assert folders(load(tmp_path)) == {"b"}


def test_a_smaller_job_that_overwrote_some_files_is_another_run(tmp_path):
    for rank in range(6):
        start_s, world = (90, 2) if rank < 2 else (0, 6)
        capture(tmp_path / f"{rank}.json", start_s, rank=rank, pid=10 + rank, world=world)
    assert lane_labels(load(tmp_path)) == ["r0", "r1"]
    assert lane_labels(load(tmp_path, run=1)) == ["r2", "r3", "r4", "r5"]


@pytest.mark.parametrize(("later_step", "kept"), [(4, {"b"}), (5, {"a", "b"})])
def test_the_same_process_id_counts_its_profiler_steps_again(tmp_path, later_step, kept):
    for folder, step, start in (("a", 4, SECOND_US), ("b", later_step, 500 * SECOND_US)):
        events = [t.annotation(f"ProfilerStep#{step}", start, start + 90), t.kernel(start, start + 90)]
        write_trace(tmp_path / folder / "0.json", events)
    assert folders(load(tmp_path)) == kept


@pytest.mark.parametrize("first_pid", [100, 900], ids=["reused pids", "new pids"])
def test_a_runs_first_rollout_goes_with_it(tmp_path, first_pid):
    """With one file for each stage, the rollout is long over when a file first shows a step."""
    for folder, start_s, pid in (("a", 0, 100), ("b", 4000, first_pid)):
        capture(tmp_path / folder / "agent_loop_rollout_replica_0/rank0.json", start_s, pid=pid + 50)
        name = verl_name(0, world=1, pid=pid).replace("train", "actor-update")
        capture(tmp_path / folder / name, start_s + 40, pid=pid)
    for number, folder in enumerate("ab", 1):
        assert [f"/{folder}/" in c.path for c in load(tmp_path, run=number).captures] == [True, True]


@pytest.mark.parametrize(
    ("name", "host"), [("node3_7", "node3"), ("node3_12", None), ("worker0_step_7", None)], ids=str
)
def test_a_host_is_taken_from_a_name_only_beside_the_files_process_id(tmp_path, name, host):
    assert (
        load(capture(tmp_path / f"{name}.1790864026123.pt.trace.json", rank=0, pid=7)).lanes[0].host == host
    )


def test_a_real_run_with_names_of_its_own_has_no_hosts_and_one_late_capture(corpus):
    run = load(corpus / "public/kineto/param-dlrm")
    assert [lane.host for lane in run.lanes] == [None] * 8
    assert ["worker7" in each.path for each in run.problems if each.kind == "late_capture"] == [True]


@pytest.mark.parametrize("name", ["dp{dp}_pp0_tp{tp}_dcp0_ep0_rank{tp}.17.pt", "17.5-TP-{tp}-DP-{dp}"])
def test_data_parallel_copies_that_each_count_from_0_are_one_pool(tmp_path, name):
    for number in range(6):
        dp, tp = divmod(number, 2)
        capture(tmp_path / f"{name.format(dp=dp, tp=tp)}.trace.json", rank=tp, world=2, pid=10 + number)
    lanes = [(lane.pool, lane.rank, lane.captures[0].pid) for lane in load(tmp_path).lanes]
    assert lanes == [("rollout", number, 10 + number) for number in range(6)]


@pytest.mark.parametrize("share_a_group", [True, False])
def test_relocated_copies_whose_global_ranks_collide(tmp_path, share_a_group):
    for number in range(12):
        replica, (dp, tp) = number // 6, divmod(number % 6, 2)
        name = f"rollout-replica{replica}-globalrank{6 * replica + tp}_dp{dp}_pp0_tp{tp}_dcp0_ep0_rank{tp}.17"
        rank, world = (number % 6, 6) if share_a_group else (tp, 2)
        capture(tmp_path / f"{name}.pt.trace.json", rank=rank, world=world, pid=10 + number)
    lanes = [(lane.label, lane.captures[0].pid) for lane in load(tmp_path).lanes]
    assert lanes == [(f"rollout-r{number}", 10 + number) for number in range(12)]


def test_workers_that_only_generate_are_the_rollout_pool(tmp_path):
    for rank, worker in enumerate(["actor", "rollout", "rollout"]):
        capture(tmp_path / verl_name(rank, worker=worker, world=3))
    run = load(tmp_path)
    assert (lane_labels(run), run.problems) == (["rollout-r1", "rollout-r2", "r0"], ())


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
    assert [(c.path, c.summary.partial) for c in run.captures] == [(str(path), False)]
    assert sum(problem.kind == "duplicate" for problem in run.problems) == 5


def test_a_cut_capture_of_another_rank_is_no_copy(tmp_path):
    capture(tmp_path / "a.json", rank=0)
    write(tmp_path / "b.json", capture(tmp_path / "b.json", rank=1).read_bytes()[:-200])
    assert lane_labels(load(tmp_path)) == ["r0", "r1"]


def test_many_claims_to_rank_0_take_linear_work(tmp_path, monkeypatch):
    for number in range(60):
        capture(tmp_path / f"{number}.json", rank=0, pid=10 + number)
    compared = []
    may_share = placement.may_share
    monkeypatch.setattr(placement, "may_share", lambda *sides: compared.append(1) or may_share(*sides))
    assert len(load(tmp_path).lanes) == 60
    assert len(compared) < 10 * 60
    monkeypatch.setattr(placement, "MAX_LANES", 50)
    with pytest.raises(InputError, match="limit of 50 lanes"):
        load(tmp_path)
