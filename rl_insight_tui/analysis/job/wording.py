"""What an error means and what to do about it, in our own words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rl_insight_tui.base.text import duration
from rl_insight_tui.frameworks.advice import advice as advice_on
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, ROLLOUT, SHORT_NAMES, START_UP, VALIDATION
from rl_insight_tui.frameworks.settings import Settings
from rl_insight_tui.frameworks.signs import CHECKPOINT, Kind, Sign

RECORDING = (
    "export TORCH_FR_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1",
    "mkdir -p dumps; export TORCH_FR_DUMP_TEMP_FILE=$PWD/dumps/rank_",
    "py-spy dump --pid PID >> rankN.txt  # each rank, twice, while it hangs",
)
TO_RECORD = "To name the rank, record this next time, and give the files with the log:"
_DMESG = "`dmesg -T` on its host shows whether the kernel killed it for memory."
_FRAGMENTED_SHARE = 0.05  # of the device


class Words(NamedTuple):
    brief: str
    clause: str  # It follows "It failed in step 7:".
    advice: str = ""


_HOST_MEMORY = "Use fewer data-loader or reward workers, offload less to the host, or ask for more memory."
_BY_FORM = {
    "time_limit": Words(
        "time limit", "it reached the scheduler's time limit", "Ask for more time, or requeue it."
    ),
    "preempted": Words("preempted", "the scheduler preempted it"),
    "cancelled": Words("cancelled", "it was cancelled"),
    "interrupt": Words("interrupted", "it was interrupted, as by Ctrl-C"),
    "terminated": Words("cancelled", "it was told to stop (SIGTERM)"),
    "node_failure": Words("node failed", "the scheduler lost one of its nodes", "Resume on other nodes."),
    "cgroup_memory": Words("out of host memory", "it was killed at its limit of host memory", _HOST_MEMORY),
    "ray_memory": Words("out of host memory", "Ray killed it as host memory ran out", _HOST_MEMORY),
    "host_memory": Words("out of host memory", "host memory ran out", _HOST_MEMORY),
    "shared_memory": Words(
        "out of shared memory", "shared memory ran out", "Enlarge /dev/shm, or use fewer data-loader workers."
    ),
    "engine_memory": Words(
        "out of device memory",
        "the rollout engine found too little device memory for its cache",
        "Change the engine's share of the device, shorten its longest sequence, or free what else is there.",
    ),
    "device_memory": Words("out of device memory", "device memory ran out"),
    "device_assert": Words(
        "device assertion",
        "an assertion failed in a kernel",
        "Look for a token id or an index out of range. CUDA_LAUNCH_BLOCKING=1 gives the true function.",
    ),
    "illegal_access": Words(
        "illegal memory access",
        "a kernel made an illegal memory access",
        "The function may only be where it was noticed. CUDA_LAUNCH_BLOCKING=1 gives the true one.",
    ),
    "device_fault": Words(
        "device fault", "a device reported a fault", "Look for Xid errors in `dmesg -T` on its host."
    ),
    "wrong_size": Words(
        "sizes differ",
        "a collective got a tensor of an unexpected size",
        "The rank that noticed may not be the one with the wrong size: compare it with its peers.",
    ),
    "disk_full": Words(
        "disk full", "a disk or a quota was full", "Free some space, or keep fewer checkpoints."
    ),
    "write_failed": Words(
        "file write failed", "a file write failed", "Check the disk's space and quota before you resume."
    ),
    "port_taken": Words(
        "port in use", "a port was in use", "End what is left of an earlier job, or change the port."
    ),
    "actor_import": Words(
        "import failed",
        "a Ray worker could not import its code",
        "The lines below that error name the module.",
    ),
    "import": Words("import failed", "a module could not be imported", "Check the job's environment."),
    "arguments": Words("bad arguments", "it did not accept its arguments or its config"),
    "missing_file": Words(
        "file not found", "a file or a model was not found", "Check the paths it was given."
    ),
    "no_hub": Words(
        "hub unreachable",
        "it could not reach Hugging Face's hub",
        "Download the model and the data beforehand, and give their local paths.",
    ),
    "no_gpus": Words("too few GPUs", "it found fewer GPUs than it asks for"),
    "shapes": Words("", "the shapes of two tensors did not fit"),
    "not_a_number": Words("NaN", "a tensor held NaN or infinity"),
    "communication": Words(
        "communication error",
        "a collective failed",
        "Look in the other hosts' logs for a rank that died first. NCCL_DEBUG=WARN says more.",
    ),
    "engine_dead": Words(
        "engine died",
        "the rollout engine died, and its own error is not in these files",
        "See the engine's log.",
    ),
    "node_dead": Words("node lost", "Ray lost a node", "See raylet.out and `dmesg -T` on that node."),
    "worker_dead": Words("worker died", "a Ray worker died and printed no error", _DMESG),
    "lost_peer": Words(
        "lost a peer",
        "it lost its connection to another process, whose own error is not in these files",
        "Give the logs of all its hosts.",
    ),
}
_SIGNALS = {"SIGSEGV": "a segfault", "SIGABRT": "an abort", "SIGBUS": "a bus error"}
_DURING = {CHECKPOINT: "while writing a checkpoint", VALIDATION: "in validation", START_UP: "at start-up"}


def during(phase: str) -> str:
    return _DURING.get(phase, f"in {SHORT_NAMES.get(phase, phase)}")


def _gib(size_bytes: float) -> str:
    """Errors count in powers of two, and a user looks for their own figure."""
    return f"{size_bytes / 2**30:.4g} GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:.4g} MiB"


def _figures(sign: Sign) -> str:
    has = sign.figures
    if "asked_bytes" in has:
        free = f", {_gib(has['free_bytes'])} free" if "free_bytes" in has else ""
        total = f" of {_gib(has['total_bytes'])}" if free and "total_bytes" in has else ""
        return f"{_gib(has['asked_bytes'])} asked{free}{total}"
    if "used_bytes" in has and "total_bytes" in has:
        return f"{has['used_bytes'] / 2**30:.4g} of {has['total_bytes'] / 2**30:.4g} GB used"
    if "got_bytes" in has and "expected_bytes" in has:
        return f"{has['got_bytes']:,.0f} bytes came for {has['expected_bytes']:,.0f}"
    return ""


def words_of(sign: Sign, who: str = "") -> Words:
    """`who` names the ranks that have the error, such as "rank 2"."""
    known = _BY_FORM.get(sign.form)
    call = "" if sign.call == sign.function else sign.call
    where = ", under ".join(
        filter(None, (f"{sign.function} at {sign.place}" if sign.place else sign.function, call))
    )
    if known and (sign.kind.is_stop or sign.kind is Kind.ECHO):
        return known
    if known:
        is_raised = where and sign.form not in ("ray_memory", "import")
        what = sign.name if sign.kind in (Kind.EXCEPTION, Kind.CRASH) else ""
        facts = filter(None, (_figures(sign), f"{what} in {where}".strip() if is_raised else what))
        detail = f" ({listed})" if (listed := "; ".join(facts)) else ""
        clause = f"{known.clause}{f' on {who}' if who else ''}{detail}"
        return Words(known.brief or sign.name, clause, known.advice)
    who = who or "a process"
    if sign.kind is Kind.KILLED:
        return Words("killed", f"{who} was killed (SIGKILL) and printed no error", _DMESG)
    if sign.kind is Kind.CRASH:
        what = _SIGNALS.get(sign.name, "a signal")
        advice = "PYTHONFAULTHANDLER=1 makes a crash print its Python stack."
        return Words(what.partition(" ")[2], f"{who} crashed with {what} ({sign.name})", advice)
    if sign.kind is Kind.EXIT:
        how = f"with code {sign.figures['code']:.0f}" if "code" in sign.figures else "with an error"
        return Words(
            f"exit {how}".replace(" with code", " code"), f"{who} exited {how}; these files do not say why"
        )
    subject = "it" if who == "a process" else who
    return Words(sign.name, f"{subject} raised {sign.name}{f' in {where}' if where else ''}")


def device_memory_advice(sign: Sign, phase: str | None, framework: Framework, settings: Settings) -> str:
    has = sign.figures
    is_rollout = phase in (ROLLOUT, VALIDATION, "update_weights")
    topic = "rollout_memory" if is_rollout else "training_memory"
    advice = framework.job.rollout_memory if is_rollout else framework.job.training_memory
    if phase == START_UP:  # No batch has run, so its size is not the cause.
        advice = "Split the model over more devices, offload it, or give a rollout engine less of the device."
    # The levers of training are the actor's.
    if settings.values and topic in framework.levers and (is_rollout or phase == ACTOR_UPDATE):
        advice = advice_on(framework, topic, settings) or advice
    own_bytes = has.get("allocated_bytes", math.inf) + has.get("unused_bytes", 0)
    if 2 * own_bytes < (used_bytes := has.get("total_bytes", 0) - has.get("free_bytes", math.inf)):
        held = (
            f"PyTorch held only {_gib(own_bytes)} in this process, of {_gib(used_bytes)} in use, so see what "
        )
        held += "else uses that device."
        return f"{held} {advice}" if is_rollout else held
    least_bytes = max(has.get("asked_bytes", 0), _FRAGMENTED_SHARE * has.get("total_bytes", 0))
    if has.get("unused_bytes", 0) > least_bytes:
        return f"{_gib(has['unused_bytes'])} was reserved but unused, so the memory was fragmented. {advice}"
    return advice


def timeout_clause(sign: Sign, who: str, collectives: Sequence[str] = ()) -> str:
    if sign.form == "engine_stuck":
        return "the rollout engine made no progress until its watchdog gave up"
    after = f" after {duration(sign.figures['timeout_ms'] * 1e6)}" if "timeout_ms" in sign.figures else ""
    if sign.form == "rendezvous":
        return f"{who or 'it'} timed out{after} waiting for the other ranks to connect"
    return f"{who or 'a rank'} timed out{after} in {' or '.join(collectives) or sign.name or 'a collective'}"
