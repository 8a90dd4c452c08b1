"""Who is blamed for a hang: in real gloo jobs with planted faults, real NCCL dumps, and simulated ones."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from rl_insight_tui.analysis.job.hang import blame
from sample_traces.dump_writers import START_NS, Recorder, pickled
from tests import traces as t

SOURCES = ("flight", "flight-json", "py-spy", "py-spy-json", "faulthandler")
# The planted culprits, and the sources that hold enough to name them alone.
PLANTED = {
    "empty-queue": ([5], SOURCES),
    "pipeline": ([1], SOURCES[2:]),  # gloo records no send or receive.
    "spin": ([6], (*SOURCES[:2], "faulthandler")),  # py-spy shows a running rank, as in a healthy job.
    "extra-call": ([2], SOURCES[:2]),
    "other-call": ([4], SOURCES[:2]),
    "swapped": ([3], SOURCES[:2]),
    "two-stuck": ([1, 6], SOURCES),
    "lone-call": ([0], ()),
    "frozen": ([2], SOURCES[:4]),
    "timed-out": ([7], SOURCES[:2]),
}


@pytest.fixture(scope="module")
def hangs(tmp_path_factory):
    with tarfile.open(t.SAMPLES.parent / "tests/cases/hangs.tar.gz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("hangs"), filter="data")
    return folder


def judged(*paths, stood_still=False):
    return blame(t.load(*map(Path, paths)).job.launches[-1], stood_still)


@pytest.mark.parametrize("name", PLANTED)
def test_each_source_names_the_planted_rank_or_nobody(hangs, name):
    culprits, telling = PLANTED[name]
    found = {source: list(judged(hangs / name / source).ranks) for source in SOURCES}
    assert found == {source: culprits if source in telling else [] for source in SOURCES}
    assert list(judged(hangs / name / "flight", hangs / name / "py-spy").ranks) == (
        culprits if telling else []
    )


@pytest.mark.parametrize("name", ["running", "finished"])
def test_a_healthy_job_is_not_stuck(hangs, name):
    for source in (*SOURCES, "."):
        found = judged(hangs / name / source)
        assert (found.is_stuck, found.ranks) == (False, ())


@pytest.mark.parametrize(
    ("name", "rank", "step", "fact"),
    [
        ("stuck-host", 3, 7, "score_in_sandbox"),
        ("stuck-saving", 2, 8, "write_shard"),
        ("skipped-collective", 1, 6, "1 call fewer in tp"),
    ],
)
def test_the_ending_has_the_dumps_verdict(cli, hangs, name, rank, step, fact):
    ending = cli.json("triage", hangs / name)["ending"]
    assert (ending["state"], ending["ranks"], ending["step"]) == ("hung", [rank], step)
    assert fact in ending["message"]


def test_fresh_stacks_that_show_no_hang_leave_the_ending_unknown(cli, hangs, tmp_path):
    folder = shutil.copytree(
        hangs / "skipped-collective/stacks", tmp_path / "stacks", copy_function=shutil.copy
    )
    assert cli.json("triage", folder)["ending"]["state"] == "unknown"
    assert "TORCH_FR_BUFFER_SIZE" in cli("triage", folder).out


def test_the_picture_follows_the_waits(cli, hangs):
    stands = cli.json("triage", hangs / "stuck-host")["stands"]
    assert {s["ranks"][0]: s["waits_for"] for s in stands} == {3: [], 1: [3], 2: [3], 0: [2]}
    assert (stands[0]["is_blamed"], stands[0]["function"], stands[0]["line"]) == (
        True,
        "score_in_sandbox",
        31,
    )


@pytest.mark.parametrize(("name", "ranks"), [("nvrx-gpu-error", (12, 14)), ("nvrx-lock-gil", (9, 14))])
def test_real_nccl_dumps(corpus, name, ranks):
    assert judged(corpus / "public/flight-recorder" / name).ranks == ranks


@pytest.mark.parametrize("lost", range(4))
def test_a_cut_dump_is_named_and_blames_no_innocent(cli, hangs, tmp_path, lost):
    folder = shutil.copytree(hangs / "stuck-host/flight", tmp_path / "flight")
    (file := folder / f"comm_lib_trace_rank_{lost}").write_bytes(file.read_bytes()[:3000])
    ending = cli.json("triage", folder)["ending"]
    assert ending["ranks"] == [3]
    assert ("weak" in ending["message"]) == (lost == 3)
    assert f"{file}: this flight-recorder dump cannot be read: it is cut short" in cli.err


def test_any_one_dump_may_be_missing_without_a_wrong_name(hangs):
    for name in ("empty-queue", "two-stuck", "extra-call", "other-call", "pipeline"):
        files = sorted((hangs / name / "flight").iterdir())
        for lost in files:
            assert set(judged(*(each for each in files if each != lost)).ranks) <= set(PLANTED[name][0]), lost


def test_the_folders_of_several_hosts_are_one_job(hangs, tmp_path):
    for rank, file in enumerate(sorted((hangs / "two-stuck/flight").iterdir())):
        t.write(tmp_path / f"gpu-{'ab'[rank // 4]}/traces" / file.name, file.read_bytes())
    assert judged(tmp_path).ranks == (1, 6)


def test_an_archive_of_dumps(hangs, tmp_path):
    assert judged(shutil.make_archive(tmp_path / "dumps", "gztar", hangs / "stuck-saving/flight")).ranks == (
        2,
    )


def test_a_second_look_convicts_a_rank_that_spins(hangs, tmp_path):
    for file in (hangs / "spin/py-spy").iterdir():
        t.write(tmp_path / file.name, file.read_text() * 2)
    assert judged(tmp_path).ranks == judged(hangs / "spin/py-spy", stood_still=True).ranks == (6,)


def ray_worker(pid, title, *frames):
    """The stacks of an async Ray actor, whose main thread only waits for tasks."""
    return (
        f'Process {pid}: ray::{title}\nPython v3.12.3\n\nThread {pid} (idle): "MainThread"\n'
        "    main_loop (ray/_private/worker.py:1066)\n    <module> (ray/default_worker.py:323)\n"
        'Thread 1 (idle): "AsyncIO Thread: default"\n'
        + "".join(f"    {each}\n" for each in (*frames, "run_forever (asyncio/base_events.py:641)"))
        + '    _bootstrap (threading.py:1032)\nThread 2 (idle): "Thread-3"\n    report (vllm/usage.py:9)\n'
    )


BACKWARD = ("_engine_run_backward (torch/autograd/graph.py:979)", "update_policy (verl/actor.py:40)")


def test_ray_actors_that_wait_in_a_backward_pass(tmp_path):
    text = "".join(ray_worker(pid, "WorkerDict.update_actor", *BACKWARD) for pid in (11, 12, 13))
    text += ray_worker(14, "WorkerDict.update_actor", "get (queue.py:171)", "load (verl/data.py:7)")
    text += ray_worker(15, "RewardWorker", "readinto (socket.py:707)", "judge (reward.py:3)")
    found = judged(t.write(tmp_path / "ray_stack.txt", text))
    assert found.message.startswith("Pid 14 is stuck in load (data.py:7)")


def test_a_rank_apart_from_a_backward_pass_needs_a_second_look(tmp_path):
    for looks, ranks in ((1, ()), (2, (2,))):
        for rank in range(4):
            frames = ["evaluate (main.py:12)"] if rank == 2 else BACKWARD
            t.write(tmp_path / f"rank{rank}.txt", ray_worker(10 + rank, "WorkerDict", *frames) * looks)
        assert judged(tmp_path).ranks == ranks


def test_stacks_of_processes_with_no_rank_give_the_place(hangs, tmp_path):
    driver = (
        'Process 9: torchrun\nPython v3.11.7\n\nThread 9 (idle): "MainThread"\n    wait (threading.py:3)\n'
    )
    text = "".join(file.read_text() for file in sorted((hangs / "stuck-host/stacks").iterdir()))
    found = judged(t.write(tmp_path / "all.txt", driver + "    <module> (torchrun.py:8)\n" + text))
    assert (found.ranks, found.function) == ((), "score_in_sandbox")
    assert "1960 is stuck" in found.message


@pytest.mark.parametrize("prefix", ["[rank{}]: ", "{}: "])
def test_faulthandlers_stacks_in_a_console_count_unless_a_step_follows(hangs, tmp_path, prefix):
    files = sorted((hangs / "empty-queue/faulthandler").iterdir())
    lines = [(n, prefix.format(r) + line) for r, f in enumerate(files) for n, line in enumerate(f.open())]
    stacks = "".join(line for _, line in sorted(lines))  # The ranks' lines interleave.
    steps = (hangs / "stuck-host/console.log").read_text().splitlines(keepends=True)[:7]
    assert judged(t.write(tmp_path / "a/train.log", "".join(steps) + stacks)).ranks == (5,)
    assert judged(t.write(tmp_path / "b/train.log", "".join(steps[:6]) + stacks + steps[6])) is None


GROUPS = [("default_pg", [0, 1, 2, 3]), ("pp", [0, 1, 2, 3]), ("tp", [0, 1]), ("tp", [2, 3])]


def simulated(folder, then, only_active=False):
    """Four ranks make some calls together, and `then` gives each one's last calls."""
    for rank in range(4):
        own = Recorder(rank, GROUPS).call("default_pg").call("pp").call("tp").call("default_pg")
        then(rank, own)
        t.write(folder / f"trace_{rank}", pickled(own.dump(only_active)))
    return judged(folder)


@pytest.mark.parametrize("only_active", [False, True])
class TestNccl:
    def test_waits_lead_through_a_pipeline(self, tmp_path, only_active):
        def then(rank, own):
            if rank != 1:
                own.call("pp", "recv", "scheduled", peer=rank - 1 if rank else 3).call(
                    "tp", state="scheduled"
                )

        assert simulated(tmp_path, then, only_active).ranks == (1,)

    def test_the_parts_of_a_finished_batch_are_no_wait(self, tmp_path, only_active):
        def then(rank, own):
            own.call("pp", "send", "scheduled", peer=rank ^ 1)
            own.call("pp", "recv", "scheduled", peer=rank ^ 1, same_batch=True)
            own.call("pp", "coalesced", same_batch=True)

        assert not simulated(tmp_path, then, only_active).is_stuck

    def test_a_rank_with_another_size(self, tmp_path, only_active):
        def then(rank, own):
            own.call("default_pg", state="scheduled", size=99 if rank == 2 else 64)

        assert simulated(tmp_path, then, only_active).ranks == (2,)

    def test_a_call_that_all_made_blames_nobody(self, tmp_path, only_active):
        found = simulated(tmp_path, lambda rank, own: own.call("default_pg", state="scheduled"), only_active)
        assert (found.is_stuck, found.ranks) == (True, ())

    def test_the_device_that_never_started_a_call(self, tmp_path, only_active):
        def then(rank, own):
            own.call("default_pg", state="scheduled" if rank == 3 else "started")

        assert simulated(tmp_path, then, only_active).ranks == (3,)

    def test_two_ranks_that_both_receive(self, tmp_path, only_active):
        def then(rank, own):
            if rank < 2:
                own.call("pp", "recv", "scheduled", peer=rank ^ 1)
            own.call("default_pg", state="scheduled")

        assert simulated(tmp_path, then, only_active).ranks == (0, 1)


def test_a_rank_that_swaps_two_calls(tmp_path):
    def then(rank, own):
        for group in ("default_pg", "tp") if rank == 1 else ("tp", "default_pg"):
            own.call(group, state="completed" if rank > 1 and group == "tp" else "scheduled")

    assert simulated(tmp_path, then).ranks == (1,)


def test_a_wait_that_has_only_begun_is_no_hang(tmp_path):
    assert simulated(
        tmp_path, lambda rank, own: rank and own.call("default_pg", state="scheduled")
    ).ranks == (0,)
    for file in tmp_path.iterdir():
        os.utime(file, ns=(START_NS + 10**9,) * 2)
    assert not judged(tmp_path).is_stuck
    assert judged(tmp_path, stood_still=True).ranks == (0,)


def test_a_dump_of_an_earlier_moment_blames_nobody(tmp_path):
    def then(rank, own):
        if rank != 2:
            own.call("default_pg").call("default_pg", state="scheduled")

    assert simulated(tmp_path, then).ranks == ()


def test_dumps_that_are_numbered_by_pid_blame_no_such_rank(tmp_path):
    simulated(tmp_path, lambda rank, own: rank and own.call("default_pg", state="scheduled"))
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / f"trace_471{file.name[-1]}")
    assert judged(tmp_path).ranks == ()


HOSTILE = {
    "a global": b"\x80\x02cos\nmkdir\n(X\x03\0\0\0rantR.",
    "a huge memo index": b"\x80\x02Nr\xff\xff\xff\x7f.        ",
    "a key that takes for ever to hash": b"\x80\x02}Nq\0" + b"h\0\x86q\0" * 200 + b"Ns.",
    "a huge text": b"\x80\x02X\xff\xff\xff\x7f.",
    "entries of another type": pickled({"entries": [[1]], "pg_config": 3}),
    "a huge number": json.dumps(Recorder(0, GROUPS).call("tp", size=10**30).dump()).encode(),
    "deep JSON": b'{"entries":' + b"[" * 100_000,
    "another file": b"hello\n",
}


@pytest.mark.workers
@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_dump_is_named_and_the_rest_are_judged(cli, hangs, tmp_path, monkeypatch, name):
    folder = shutil.copytree(hangs / "stuck-saving/flight", tmp_path / "flight")
    (folder / "comm_lib_trace_rank_0").write_bytes(HOSTILE[name])
    monkeypatch.chdir(tmp_path)
    assert cli.json("triage", folder)["ending"]["ranks"] == [2]
    assert "comm_lib_trace_rank_0: " in cli.err
    assert not (tmp_path / "ran").exists()
