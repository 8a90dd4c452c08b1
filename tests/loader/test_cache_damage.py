"""Whatever happens to the cache, the results are the same."""

import errno
import os
import subprocess
import sys
from functools import partial

import pytest

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.load import load_captures
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.workers import pool
from rl_insight_tui.store.events import read_events
from tests import traces as t
from tests.traces import SAMPLES, load, problem_kinds, write, write_trace

NAMES = [f"k{n}" for n in range(50)]


@pytest.fixture
def trace(tmp_path, cache_folder):
    return write_trace(tmp_path / "a.json", [t.kernel(10 + n, 11 + n, name) for n, name in enumerate(NAMES)])


def names(run):
    return read_events(run)["name"].to_list()


def test_damage_anywhere_in_a_shard_is_mended(trace, cache_folder):
    load(trace)
    (shard,) = cache_folder.iterdir()
    whole = shard.read_bytes()
    flipped = (whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :] for at in range(0, len(whole), 23))
    for damaged in (b"", whole[:-9], *flipped):
        shard.write_bytes(damaged)
        run = load(trace)
        assert (names(run), run.problems) == (NAMES, ())


def test_a_shard_evicted_under_an_open_run(trace, cache_folder):
    run = load(trace)
    cache.evict(cache_folder, 0)
    assert names(run) == NAMES
    cache.evict(cache_folder, 0)
    cache_folder.rmdir()
    assert names(run) == NAMES


def test_events_of_a_changed_source_are_not_mixed_into_an_open_run(trace, cache_folder):
    run = load(trace)
    cache.evict(cache_folder, 0)
    write_trace(trace, [t.kernel(1, 2)])
    with pytest.raises(InputError, match="has changed"):
        names(run)


def test_a_changed_source_is_not_served_stale(trace):
    load(trace)
    status = trace.stat()
    while trace.stat().st_ctime_ns == status.st_ctime_ns:
        write(trace, trace.read_bytes().replace(b'"k0"', b'"j0"'))
    os.utime(trace, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert names(load(trace))[0] == "j0"


def test_another_version_does_not_use_the_shard(trace, monkeypatch):
    load(trace)
    monkeypatch.setattr(cache, "_code_version", lambda: b"other")
    assert load_captures([trace], LoadOptions()).from_cache == 0


def test_cache_files_are_private(trace, cache_folder):
    load(trace)
    assert [path.stat().st_mode & 0o777 for path in (cache_folder, *cache_folder.iterdir())] == [0o700, 0o600]


def test_an_unwritable_cache(trace, monkeypatch):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(trace / "below a file"))
    run = load(trace)
    assert (names(run), problem_kinds(run)) == (NAMES, {"cache_unwritable": 1})


def test_a_full_cache(trace, cache_folder, monkeypatch):
    def replace(source, target, original=os.replace):
        if target.parent == cache_folder:
            raise OSError(errno.ENOSPC, "No space left on device")
        original(source, target)

    monkeypatch.setattr(os, "replace", replace)
    run = load(trace)
    assert (names(run), problem_kinds(run)) == (NAMES, {"cache_unwritable": 1})
    assert not list(cache_folder.iterdir())


def test_the_job_of_a_killed_worker_is_tried_again(trace, monkeypatch):
    send, killed = pool._Worker.send, []

    def kill_once(worker, job):
        if not killed:
            killed.append(worker.process.kill())
        send(worker, job)

    monkeypatch.setattr(pool._Worker, "send", kill_once)
    run = load(trace, jobs=2)
    assert (len(killed), names(run), run.problems) == (1, NAMES, ())


def test_a_worker_that_dies_costs_only_the_job_that_it_was_on():
    calls = [partial(bytes, count) for count in range(40)]
    calls[3] = partial(os._exit, 9)
    outcomes = dict(pool.run_jobs(calls, 1, lambda: None))
    assert "status 9" in outcomes.pop(3).error
    assert {at: each.result for at, each in outcomes.items()} == {n: bytes(n) for n in range(40) if n != 3}


def test_two_processes_share_a_cache(cache_folder, cli):
    arguments = ["summary", str(SAMPLES / "verl_faults"), "--json"]
    command = [sys.executable, "-m", "rl_insight_tui", *arguments]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [process.communicate()[0] for process in processes] == [cli(*arguments, "--no-cache").out] * 2


def test_a_closed_pipe_ends_quietly(trace):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "rl_insight_tui", "info", str(trace)]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (0, b"")
