"""Folders of different experiments are different runs, and the folders of one run are not."""

import shutil

import pytest

from sample_traces.log_writers import verl_line
from tests import traces as t


def write_ranks(folder, host, ranks=(0, 1), pid=100, update_us=900_000, named=True, world=2):
    for rank in ranks:
        for step in (1, 2):
            start = step * 2_000_000 + pid + update_us // 1000
            events = [
                t.annotation("update_actor", start, start + update_us),
                t.kernel(start, start + update_us),
            ]
            name = (
                t.verl_name(rank, step, pid=pid + rank, world=world) if named else f"rank{rank}.{step}.json"
            )
            t.write_trace(folder / name, events, rank=rank, world=world, host=host)


def write_log(path, update_s=0.9):
    lines = (
        verl_line(n, {"timing_s/update_actor": update_s + n / 100, "timing_s/step": 1.9 + update_s / 9})
        for n in (1, 2)
    )
    t.write(path, "".join(lines))


def folders(root):
    """For each run, the folders that its files lie in."""
    found = []
    for run in t.load_all(root):
        sources = [capture.source for capture in run.captures] + ([run.log.source] if run.log else [])
        found.append(sorted({str(source.path.parent.relative_to(root)) for source in sources}))
    return sorted(found)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("hosts", ["ab", "aa"])
def test_experiments_that_ran_at_the_same_time_are_two_runs(tmp_path, hosts, named):
    write_ranks(tmp_path / "base/profile", hosts[0], named=named)
    write_ranks(tmp_path / "tuned/profile", hosts[1], pid=200, named=named)
    assert folders(tmp_path) == [["base/profile"], ["tuned/profile"]]


def test_containers_may_give_two_experiments_the_same_host_and_process_ids(tmp_path):
    write_ranks(tmp_path / "base", "pod")
    write_ranks(tmp_path / "tuned", "pod", update_us=700_000)
    assert folders(tmp_path) == [["base"], ["tuned"]]


@pytest.mark.parametrize("layout", ["{node}/{name}", "{name}/{node}", "{name}-{node}"])
def test_the_folders_of_a_runs_nodes_stay_together(tmp_path, layout):
    places = {name: [layout.format(name=name, node=f"node{n}") for n in (0, 1)] for name in ("base", "tuned")}
    for pid, (name, own) in enumerate(places.items(), 1):
        for rank, place in enumerate(own):
            write_ranks(tmp_path / place, f"{name}{rank}", [rank], 100 * pid)
    assert folders(tmp_path) == list(places.values())


def test_the_folders_of_a_runs_roles_stay_together(tmp_path):
    write_ranks(tmp_path / "policy", "a", named=False)
    write_ranks(tmp_path / "critic", "b", pid=200, named=False)
    assert folders(tmp_path) == [["critic", "policy"]]


def test_a_log_joins_the_traces_of_its_own_experiment_only(tmp_path):
    write_ranks(tmp_path / "a/profile", "a")
    write_ranks(tmp_path / "b/profile", "b", pid=200)
    write_log(tmp_path / "a/train.log", 1.0)
    for name, update_s in (("c", 0.9), ("d", 0.93)):  # These fit the traces better, but were not profiled.
        write_log(tmp_path / name / "train.log", update_s)
    assert folders(tmp_path) == [["a", "a/profile"], ["b/profile"], ["c"], ["d"]]


def test_logs_that_are_kept_apart_from_the_profiles_join_them_by_their_timers(tmp_path):
    for name, pid, update_s in (("a", 100, 0.9), ("b", 200, 0.6)):
        write_ranks(tmp_path / "profiles" / name, name, pid=pid, update_us=round(update_s * 1e6))
        write_log(tmp_path / "logs" / f"slurm-{pid}.out", update_s)
    pairs = {run.lanes[0].host: run.log.name for run in t.load_all(tmp_path)}
    assert pairs == {"a": "slurm-100", "b": "slurm-200"}


def test_a_ray_timeline_is_no_part_of_another_folders_profile(tmp_path):
    for name in ("ray_ppo", "verl_ascend"):
        shutil.copytree(t.SAMPLES / name, tmp_path / name)
    assert sorted({lane.is_actor for lane in run.lanes}.pop() for run in t.load_all(tmp_path)) == [
        False,
        True,
    ]
