import gzip
from pathlib import Path

import pytest

from rl_insight_tui.analysis.job.console_text import line_text
from rl_insight_tui.analysis.job.ending import ending, endings
from sample_traces import log_writers as logs
from tests import traces as t
from tests.analysis.job.consoles import (
    DRIVER,
    WORKER,
    from_ray,
    slurm,
    stamp,
    start,
    steps,
    traceback,
    watchdog,
    write_old,
)

CASES = Path(__file__).parents[2] / "cases"
OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. "
    "GPU 0 has a total capacity of 80.00 GiB of which 1.00 GiB is free."
)
DEAD = traceback("ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.")
LOST = "RuntimeError: [pair.cc:553] Connection closed by peer [192.0.2.1]:9103."
CAUGHT = traceback("ValueError: no answer", prefix=WORKER, outermost="compute_score")
SEGFAULT = f"{WORKER}*** SIGSEGV received at time=1772442000 on cpu 3 ***\n"
PLANNED = f"{DRIVER}Total training steps: 5\n"
VLLM = "(EngineCore_DP0 pid=300) ERROR 03-02 09:06:00 [core.py:710] "


def facts(found):
    return found.state, found.cause, found.step, found.ranks


def ending_of(tmp_path, text):
    return ending(t.load(write_old(tmp_path / "train.log", text)))


@pytest.mark.parametrize(
    ("path", "expected", "checkpoint", "phase"),
    [
        ("stops/stuck-host.log", ("hung", "collective", 7, (3,)), 4, None),
        ("stops/stuck-saving.log", ("hung", "collective", 8, (2,)), 4, None),
        ("stops/skipped-collective.log", ("hung", "collective", 6, ()), 4, None),
        ("stops/exception.log", ("failed", "exception", 6, (2,)), 4, None),
        ("stops/exception-in-first-step.log", ("failed", "exception", None, (0,)), None, None),
        ("stops/killed.log", ("failed", "killed", 7, (1,)), 4, None),
        ("stops/wrong-size.log", ("failed", "crash", 5, (1,)), 4, None),
        ("logs/crash-in-checkpoint", ("failed", "exception", 40, ()), 20, "checkpoint"),
        ("logs/nccl-watchdog", ("hung", "collective", 26, (2,)), None, "actor_compute_log_prob"),
        ("logs/host-memory-leak", ("failed", "host_oom", 41, ()), None, None),
        ("logs/slime-hang-in-train", ("hung", "silent", 16, ()), None, "actor_update"),
        ("logs/crash-before-first-step", ("failed", "device_oom", 1, ()), None, "actor_update"),
        ("logs/trl-wandb-profiling", ("failed", "exception", 31, ()), None, None),
    ],
)
def test_a_recorded_or_made_up_job_has_its_planted_ending(path, expected, checkpoint, phase):
    found = ending(t.load(CASES / path))
    assert (facts(found), found.checkpoint, found.phase) == (expected, checkpoint, phase)
    assert found.evidence and (found.state != "hung" or found.commands)


@pytest.mark.parametrize(("name", "rank", "step"), [("restarted", 1, 7), ("restarted-at-next-step", 0, 5)])
def test_a_restart_inside_one_file_is_a_launch_with_its_own_ending(name, rank, step):
    job = t.load(CASES / f"stops/{name}.log").job
    first, second = endings(job)
    assert facts(first) == ("failed", "exception", step, (rank,)) and not second.state.is_bad
    assert [launch.steps.tolist() for launch in job.launches] == [[*range(1, step)], [*range(5, 11)]]


def test_an_error_that_the_job_survived_is_only_marked():
    found = ending(t.load(CASES / "stops/finished.log"))
    assert not found.state.is_bad and found.survived == (5,)


ENDINGS = {
    "a worker's error under Ray": (from_ray(OOM), "failed", "device_oom", ()),
    "an NPU's memory": (
        traceback("RuntimeError: NPU out of memory. Tried to allocate 1.00 GiB (NPU 0;", prefix="[rank5]: "),
        *("failed", "device_oom", (5,)),
    ),
    "memory, and then an error in its handler": (
        traceback(OOM, outermost="forward")
        + "\nDuring handling of the above exception, another exception occurred:\n\n"
        + traceback("AssertionError"),
        *("failed", "device_oom", ()),
    ),
    "an echo that is printed first": (
        traceback(LOST, prefix="[rank0]: ") + traceback("KeyError: 'a'", prefix="[rank3]: "),
        *("failed", "exception", (3,)),
    ),
    "interleaved lines": (
        "".join(
            line
            for pair in zip(
                traceback(LOST, "a", prefix="[rank0]: ").splitlines(True),
                traceback("OddException: no", "b", prefix="[rank1]: ").splitlines(True),
                strict=True,
            )
            for line in pair
        ),
        *("failed", "exception", (1,)),
    ),
    "an error with any name": (traceback("Refusal: no", prefix="[rank1]: "), "failed", "exception", (1,)),
    "one error on every rank": (
        "".join(traceback(OOM, prefix=f"[rank{rank}]: ") for rank in range(4)),
        *("failed", "device_oom", ()),
    ),
    "a prefix that we do not know": (
        traceback(OOM, prefix="2026-03-02T09:06:00.123Z pod-3 "),
        *("failed", "device_oom", ()),
    ),
    "an error, and the timeouts of its peers": (
        traceback(OOM, prefix="[rank2]: ") + watchdog(0) + watchdog(1),
        *("failed", "device_oom", (2,)),
    ),
    "the abort that follows a timeout": (
        watchdog(0) + "terminate called after throwing an instance of 'c10::DistBackendError'\n" + DEAD,
        *("hung", "collective", ()),
    ),
    "two silent ranks": (watchdog(0) + watchdog(3), "hung", "collective", ()),
    "timeouts that Ray folded": (
        watchdog(0, WORKER) + watchdog(2, WORKER, " [repeated 2x across cluster]"),
        *("hung", "collective", ()),
    ),
    "HCCL's timeout": (
        f"{WORKER}EI0002: [PID: 201] The wait execution of the Notify register times out. tag[AllReduce_7]\n",
        *("hung", "collective", ()),
    ),
    "a dead vLLM engine": (
        f"{VLLM}EngineCore encountered a fatal error.\n"
        + traceback(OOM, prefix=VLLM, outermost="run_engine_core")
        + from_ray("vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue."),
        *("failed", "device_oom", ()),
    ),
    "a dead SGLang engine": (
        "[2026-03-02 09:06:00 TP1] Scheduler hit an exception: "
        + traceback("KeyError: 3", outermost="run_scheduler_process"),
        *("failed", "exception", ()),
    ),
    "a segfault in a worker": (SEGFAULT + DEAD, "failed", "crash", ()),
    "a helper's crash, and the driver's error": (SEGFAULT + from_ray(OOM), "failed", "device_oom", ()),
    "a worker that vanished": (CAUGHT + DEAD, "failed", "killed", ()),
    "the shell's word": ("run.sh: line 12:  4711 Killed   python train.py\n", "failed", "killed", ()),
    "Slurm's memory limit": (
        traceback(LOST, prefix="[rank0]: ")
        + slurm()
        + "slurmstepd: error: Detected 1 oom_kill event in 4711\n",
        *("failed", "host_oom", ()),
    ),
    "a time limit": (DEAD + slurm(" DUE TO TIME LIMIT") + SEGFAULT, "stopped", "time_limit", ()),
    "preemption": (slurm(" DUE TO PREEMPTION"), "stopped", "preempted", ()),
    "scancel": (slurm(), "stopped", "cancelled", ()),
    "Ctrl-C": (traceback("KeyboardInterrupt") + from_ray("OSError: closed"), "stopped", "cancelled", ()),
    "SIGTERM": ("*** SIGTERM received at time=1772442000 on cpu 5 ***\n", "stopped", "cancelled", ()),
    "an error, and then the time limit": (
        traceback(OOM, prefix="[rank1]: ") + slurm(" DUE TO TIME LIMIT"),
        *("failed", "device_oom", (1,)),
    ),
    "a caught error": (CAUGHT, "unknown", None, ()),
    "a traceback in a response": (
        f"{DRIVER}[response] I ran it:\n" + traceback("NameError: x", prefix=DRIVER, path="/work/main.py"),
        *("unknown", None, ()),
    ),
    "a response that quotes a job's death": (
        traceback(OOM, prefix=DRIVER)
        + f"{DRIVER}RuntimeError: CUDA out of memory\n{DRIVER}Killed\n{DRIVER}{slurm()}",
        *("unknown", None, ()),
    ),
    "a tool's output": (traceback("MemoryError", path="<string>"), "unknown", None, ()),
    "words about errors": (
        "It says CUDA out of memory. Killed by a watchdog? Aborted.\n",
        "unknown",
        None,
        (),
    ),
    "an ignored error": ("Exception ignored in: <function a>\n" + traceback(OOM), "unknown", None, ()),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_the_first_error_is_told_from_what_surrounds_it(tmp_path, name):
    text, state, cause, ranks = ENDINGS[name]
    assert facts(ending_of(tmp_path, steps(1, 5) + text)) == (state, cause, 6, ranks)


def test_steps_that_ray_prints_late_do_not_revive_a_job(tmp_path):
    assert facts(ending_of(tmp_path, steps(1, 5) + from_ray(OOM) + steps(6, 7))) == (
        "failed",
        "device_oom",
        8,
        (),
    )


def test_a_crash_that_comes_all_the_time_is_no_ending(tmp_path):
    assert ending_of(tmp_path, steps(1, 2) + SEGFAULT + steps(3, 5) + SEGFAULT).state == "unknown"


def test_errors_after_the_planned_last_step_are_a_note_unless_the_save_fails(tmp_path):
    found = ending_of(tmp_path, PLANNED + steps(1, 4) + SEGFAULT + steps(5, 5) + DEAD)
    assert found.state == "finished" and "segfault" in found.notes[0] and not found.survived
    found = ending_of(
        tmp_path, PLANNED + steps(1, 5) + traceback("OSError: Disk quota exceeded", "save_model")
    )
    assert (found.state, found.phase) == ("failed", "checkpoint")


def test_a_start_after_the_last_word_is_judged_by_itself(tmp_path):
    died = start() + steps(1, 5) + from_ray(OOM) + start(900)
    assert not ending_of(tmp_path, died).state.is_bad
    assert facts(ending_of(tmp_path, died + traceback("OSError: gone"))) == ("failed", "exception", None, ())


@pytest.mark.parametrize(
    ("text", "state"),
    [
        (f"{stamp(300 + 7200)} GET /health\n", "hung"),
        (f"{stamp(300 + 500)} GET /health\n", "unknown"),
        (slurm(" DUE TO TIME LIMIT", 300 + 8000), "hung"),
        (slurm(" DUE TO TIME LIMIT", 330 + 8 * 3600), "stopped"),  # The scheduler is in another time zone.
        ("2099-01-01 00:00:00 is the date in this response\n", "unknown"),
    ],
)
def test_a_clock_that_goes_on_with_no_step_is_a_hang(tmp_path, text, state):
    assert ending_of(tmp_path, steps(1, 5, began_s=0) + text).state == state


def test_a_log_that_was_just_written_is_running(tmp_path):
    assert ending(t.load(t.write(tmp_path / "train.log", steps(1, 5) + CAUGHT))).state == "running"


@pytest.mark.parametrize("has_steps", [False, True])
def test_the_files_of_many_ranks_are_one_launch(tmp_path, has_steps):
    for rank in range(4):
        text = traceback("KeyError: 1" if rank == 2 else LOST)
        write_old(tmp_path / f"logs/rank{rank}.log", (steps(1, 5) if has_steps and not rank else "") + text)
    (run,) = t.load_all(tmp_path)
    assert facts(ending(run)) == ("failed", "exception", 6 if has_steps else None, (2,))
    assert ending(run).evidence[0].path.endswith("rank2.log")


def test_the_two_streams_of_a_job_are_one_launch(tmp_path):
    bars = "".join(f"{DRIVER}Training Progress: {n}0%|#| {n}/10 [0{n}:00<09:00, 60s/it]\n" for n in range(6))
    write_old(tmp_path / "slurm-4711.out", steps(1, 5))
    write_old(
        tmp_path / "slurm-4711.err", bars[:200] + "\n" + SEGFAULT + bars[200:] + slurm(" DUE TO TIME LIMIT")
    )
    (run,) = t.load_all(tmp_path)
    assert facts(ending(run)) == ("stopped", "time_limit", 6, ())


@pytest.mark.parametrize("has_clock", [False, True])
def test_an_old_error_in_the_file_of_a_rank_is_not_the_ending(tmp_path, has_clock):
    t.write(tmp_path / "rank0.log", steps(1, 5, began_s=0 if has_clock else None))
    write = t.write if has_clock else write_old
    write(tmp_path / "rank1.log", traceback("KeyError: 1") + f"{stamp(100)} started again\n")
    assert not ending(t.load(tmp_path)).state.is_bad


def test_the_folders_of_torchruns_attempts_are_launches_of_one_run(tmp_path):
    write_old(tmp_path / "attempt_0/0/stdout.log", steps(1, 6, 4))
    write_old(tmp_path / "attempt_0/0/stderr.log", traceback(LOST, prefix="[rank0]: "))
    write_old(tmp_path / "attempt_0/1/stderr.log", traceback(OOM, prefix="[rank1]: "))
    write_old(tmp_path / "attempt_1/0/stdout.log", steps(5, 9, 4, step_s=61))
    (run,) = t.load_all(tmp_path)
    assert [facts(each) for each in endings(run.job)] == [
        ("failed", "device_oom", 7, (1,)),
        ("unknown", None, 10, ()),
    ]


def test_a_stray_traceback_beside_a_run_is_not_its_ending(tmp_path):
    write_old(tmp_path / "train.log", steps(1, 5))
    t.write(tmp_path / "install.log", traceback("OSError: no compiler"))
    t.write(tmp_path / "eval.log", CAUGHT)
    run = t.load(tmp_path)
    assert run.log and not ending(run).state.is_bad


@pytest.mark.parametrize(("code", "state"), [(0, "unknown"), (1, "failed"), (255, "stopped")])
def test_wandb_gives_the_exit_code_but_verls_0_shows_nothing(tmp_path, code, state):
    rows = [logs.history(1_800_000_000 + 60 * n, n, {"timing_s/step": 60}) for n in range(1, 4)]
    t.write(tmp_path / "run-a.wandb", logs.wandb_file([*rows, logs.field(18, logs.field(1, code))]))
    assert ending(t.load(tmp_path)).state == state


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_evidence_reads_its_line_from_the_file(tmp_path, pack):
    text = steps(1, 5) + "é\n" + from_ray(OOM)
    (first, *_) = ending(t.load(t.write(tmp_path / "train.log", pack(text.encode())))).evidence
    assert line_text(first) == OOM == text.splitlines()[first.line - 1]


def test_evidence_is_read_from_a_log_in_utf16(tmp_path):
    path = t.write(tmp_path / "train.log", (steps(1, 5) + from_ray(OOM)).encode("utf-16"))
    assert line_text(ending(t.load(path)).evidence[0]) == OOM


@pytest.mark.parametrize("name", ["grpo_lora_rank32.log", "grpo_rank32.log", "rank32/train.log"])
def test_the_name_of_an_experiment_accuses_no_rank(tmp_path, name):
    found = ending(t.load(t.write(tmp_path / name, steps(1, 5) + from_ray(OOM))))
    assert (found.state, found.ranks) == ("failed", ())


def test_a_sweep_of_lora_ranks_is_no_job_of_many_ranks(cli, tmp_path):
    t.write(tmp_path / "lora_rank16.log", steps(1, 5))
    t.write(tmp_path / "lora_rank32.log", from_ray(OOM))
    assert len(cli.rows("runs", tmp_path)) == 2


def test_a_bad_ending_leads_every_form_and_other_commands_say_why_they_have_nothing(cli, tmp_path):
    document = cli.json("triage", path := CASES / "logs/crash-in-checkpoint")
    message = document["ending"]["message"]
    assert document["verdict"]["message"].startswith(message) and document["launches"][0]["last_step"] == 39
    assert "file write failed" in document["ending"]["evidence"][0]["text"]
    assert " ".join(cli("triage", path).out.split()).startswith(message)
    assert "PytorchStreamWriter" not in cli("triage", path, "--markdown").out
    assert "PytorchStreamWriter" in cli("triage", path, "--markdown", "--quote").out
    path = CASES / "logs/crash-before-first-step"
    assert cli.json("triage", path)["verdict"]["cause"] == "device_oom"
    assert cli("info", path).status == cli("export", path, "-o", tmp_path / "a.html").status == 0
    assert cli("summary", path).status == 1 and "`triage`" in cli.err


def test_no_healthy_public_run_has_a_bad_ending(corpus):
    found = ending(t.load(corpus / "public/verl-log"))
    assert found.state == "finished" and "segfault" in found.notes[0]
    for folder in filter(Path.is_dir, (corpus / "public/runs").iterdir()):
        assert not any(each.state.is_bad for run in t.load_all(folder) for each in endings(run.job)), folder


def test_the_step_that_a_fork_announces_is_the_one_that_failed(tmp_path):
    begun = "".join(f"{DRIVER}epoch 0, step {step}\n" for step in range(1, 5))
    assert facts(ending_of(tmp_path, start() + begun + from_ray(OOM)))[:3] == ("failed", "device_oom", 4)


@pytest.mark.parametrize(("own_gib", "is_shared"), [(9, True), (70, False)])
def test_a_device_that_something_else_filled_is_told(tmp_path, own_gib, is_shared):
    error = f"{OOM} Of the allocated memory {own_gib}.00 GiB is allocated by PyTorch, and"
    assert ("what else uses" in ending_of(tmp_path, start() + from_ray(error)).advice) == is_shared


def test_a_wandb_file_alone_gives_the_error_that_it_printed(tmp_path):
    records = [logs.printed(1.7e9, traceback(OOM)), logs.field(18, logs.field(1, 1))]
    found = ending(t.load(t.write(tmp_path / "run-a.wandb", logs.wandb_file(records))))
    assert (found.state, found.cause) == ("failed", "device_oom")


def test_exit_code_0_before_the_first_planned_step_is_no_finish(tmp_path):
    folder = tmp_path / "run-20260101_090000-a"
    t.write(folder / "run-a.wandb", logs.wandb_file([logs.field(18, b"")]))
    t.write(folder / "files/output.log", "Training Progress:   0%|   | 0/29 [00:00<?, ?it/s]\n")
    assert ending(t.load(folder)).state == "unknown"
