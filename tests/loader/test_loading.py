"""The pool, the cache's upkeep, and what a load leaves unread."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from simulator import Scenario, simulate

from rl_insight_tui.base import machine
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.loader.load import load_captures
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.workers import backend, pool
from rl_insight_tui.loader.workers.worker import Abandoned
from tests import traces as t
from tests.traces import SAMPLES, load, write, write_trace

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def children(pid):
    return [
        int(child)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for child in (task / "children").read_text().split()
    ]


def test_workers_give_the_same_run_as_the_cache_and_as_no_cache(cache_folder):
    path = SAMPLES / "verl_ascend"
    uncached = load(path, use_cache=False)
    assert not cache_folder.exists()
    assert load(path, jobs=3).spans.equals(uncached.spans)
    assert load(path).spans.equals(uncached.spans)


def test_adding_a_file_parses_only_that_file(cli, tmp_path, cache_folder):
    for rank in range(3):
        write_trace(tmp_path / f"{rank}.json", [t.kernel(10, 20)], rank=rank)
        document = cli.json("index", tmp_path)
        assert (document["parsed"], document["cached"]) == (1, rank)


@pytest.mark.parametrize(
    ("flags", "parsed"), [("--ranks 1,2", 16), ("--steps 2", 16), ("--phases actor_update --steps 1", 4)]
)
def test_filters_skip_files_before_parsing(cli, tmp_path, cache_folder, flags, parsed):
    simulate(Scenario(ranks=4, steps=2, discrete=True, engine="worker"), tmp_path)
    assert len(list(tmp_path.iterdir())) == 32
    assert cli.json("index", tmp_path, *flags.split())["parsed"] == parsed


def test_the_least_recently_used_shard_is_evicted(cli, tmp_path, cache_folder, monkeypatch):
    paths = [write_trace(tmp_path / f"{name}.json", [t.kernel(10, 20)]) for name in "abc"]
    cli("index", *paths[:2])
    for shard in cache_folder.iterdir():
        os.utime(shard, (1, 1))
    cli("index", paths[0])
    monkeypatch.setenv("RL_INSIGHT_TUI_CACHE_GB", str(cli.json("cache")["size_bytes"] * 1.2 / 1e9))
    cli("index", paths[2])
    assert [cli.json("index", paths[index])["cached"] for index in (0, 2, 1)] == [1, 1, 0]


def test_clearing_the_cache_leaves_other_files(cli, cache_folder):
    cli("index", SAMPLES / "verl_ascend")
    mine = write(cache_folder / "model.shard", "not the tool's")
    assert cli.json("cache")["files"] == 32
    assert cli.json("cache", "clear")["files"] == 0
    assert list(cache_folder.iterdir()) == [mine]


@linux_only
def test_a_killed_worker_costs_nothing(cache_folder):
    killed = []

    def kill_a_worker():
        if not killed and (workers := children(os.getpid())):
            os.kill(workers[0], signal.SIGKILL)
            killed.append(workers[0])

    loaded = load_captures([SAMPLES / "verl_faults/profile"], LoadOptions(jobs=2), checkpoint=kill_a_worker)
    assert len(loaded.captures) == 12
    assert killed
    assert not loaded.problems


@linux_only
def test_an_abandoned_load_leaves_no_process(cache_folder):
    def abandon(loaded):
        if loaded.indexed:
            assert children(os.getpid())
            raise Abandoned

    with pytest.raises(Abandoned):
        load_captures([SAMPLES / "verl_gpu"], LoadOptions(jobs=2), abandon)
    assert not children(os.getpid())


@linux_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_workers_without_a_traceback(cache_folder, number):
    command = [sys.executable, "-m", "rl_insight_tui", "summary", SAMPLES / "verl_gpu", "--jobs", "2"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while len(workers := children(process.pid)) < 2:
            time.sleep(0.005)
        time.sleep(0.05)
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    assert not any(Path(f"/proc/{worker}").exists() for worker in workers)


@pytest.mark.parametrize(
    ("files", "workers"),
    [
        ({}, 16),
        ({"sys/fs/cgroup/user/cpu.max": "250000 100000", "sys/fs/cgroup/user/job/cpu.max": "max 100000"}, 3),
        (
            {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"},
            2,
        ),
        (
            {
                "sys/fs/cgroup/user/memory.max": "4000000000",
                "sys/fs/cgroup/user/memory.stat": "anon 1000000000",
            },
            4,
        ),
        ({"proc/meminfo": "MemAvailable: 1000 kB"}, 1),
    ],
)
def test_workers_respect_the_limits_of_a_200_core_node(tmp_path, monkeypatch, files, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(200), raising=False)
    for name, text in {"proc/self/cgroup": "3:cpu,cpuacct:/\n0::/user/job", **files}.items():
        write(tmp_path / name, text)
    assert machine.default_workers(tmp_path) == workers


def test_many_small_files_load_as_they_do_when_each_is_looked_into_first(tmp_path, monkeypatch):
    for number in range(7):
        write(tmp_path / f"{number}.log", f"step:1 - timing_s/gen:{number + 1} - timing_s/step:9\n")
    for name, text in {"4-notes.txt": "No step.\n", "4-empty.json": "", "4-README": "Nothing.\n"}.items():
        write(tmp_path / name, text)
    options = LoadOptions(jobs=2, use_cache=False)
    plain = load_captures([tmp_path], options)
    monkeypatch.setattr(backend, "_MANY_SOURCES", 2)
    monkeypatch.setattr(backend, "_FIRST_FEW", 2)
    loaded = load_captures([tmp_path], options, is_list=True)
    kept = [worker.process for worker in pool._ready]
    pool.keep_ready(0)
    assert len(kept) == 2 and all(process.returncode is not None for process in kept)
    # This process read the last two while the workers started.
    assert [each.source.path.name for each in loaded.attachments[:2]] == ["6.log", "5.log"]
    assert sorted(each.source.path for each in loaded.attachments) == sorted(tmp_path.glob("*.log"))
    assert (loaded.indexed, loaded.to_index) == (7, 7)
    assert sorted(loaded.problems, key=repr) == sorted(plain.problems, key=repr)
    assert {(each.kind, each.severity) for each in loaded.problems} == {
        ("foreign_file", Severity.NOTE),
        ("empty_file", Severity.LOSS),
    }


def test_a_file_of_no_format_is_looked_into_again_only_once_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_MANY_SOURCES", 1)
    write(tmp_path / "a.log", "step:1 - timing_s/gen:1 - timing_s/step:9\n")
    notes, first = write(tmp_path / "notes.txt", "No step.\n"), load_captures([tmp_path], LoadOptions())
    opened, refusal = [], backend.refusal
    monkeypatch.setattr(backend, "refusal", lambda own, *more: opened.append(own.path) or refusal(own, *more))
    again = load_captures([tmp_path], LoadOptions())
    assert (opened, again.problems) == ([], first.problems) and len(first.problems) == 1
    write(notes, "step:1 - timing_s/gen:2 - timing_s/step:9\n")
    changed = load_captures([tmp_path], LoadOptions())
    assert (opened, changed.problems, len(changed.attachments)) == ([notes], [], 2)
