"""The messages by which torch, Ray, the rollout engines, launchers and schedulers say what went wrong."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rl_insight_tui.base.memo import regex
from rl_insight_tui.frameworks.signs import Kind


class Form(NamedTuple):
    name: str
    kind: Kind
    pattern: re.Pattern[str]
    # With this pattern in Rust's syntax, a line shows it even outside a traceback.
    alone: str | None = None
    is_final: bool = False


def _form(name: str, kind: Kind, pattern: str, alone: str | None = None, is_final: bool = False) -> Form:
    return Form(name, kind, regex(pattern), alone, is_final)


def _alone(name: str, kind: Kind, pattern: str, is_final: bool = False) -> Form:
    return _form(name, kind, pattern, pattern, is_final)


_SLURM = r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED"
_CRASHES = "Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception"

# AReaL's launcher raises the first when its trainer is done. NFS gives the second to whoever tidies up.
HARMLESS = regex(r"JobState\.COMPLETED|Device or resource busy: '\.nfs")
# The first that matches counts.
FORMS = (
    _form(
        "time_limit",
        Kind.TIME_LIMIT,
        _SLURM + r".* DUE TO TIME LIMIT|PBS: job killed: walltime|TERM_RUNLIMIT: job killed",
        "PBS: job killed|TERM_RUNLIMIT",
        True,
    ),
    _form("preempted", Kind.PREEMPTED, _SLURM + r".* DUE TO (?:PREEMPTION|JOB REQUEUE)", "DUE TO PRE", True),
    _form("node_failure", Kind.KILLED, _SLURM + r".* DUE TO NODE FAILURE", "DUE TO NODE", True),
    _form("cancelled", Kind.CANCELLED, _SLURM, "CANCELLED AT|CANCELLED DUE", True),
    _form(
        "cgroup_memory",
        Kind.HOST_OOM,
        r"Detected \d+ oom[-_]kill event|srun: .*: Out Of Memory|Exceeded job memory limit|TERM_MEMLIMIT:",
        "kill event|Out Of Memory|Exceeded job memory limit|TERM_MEMLIMIT",
    ),
    _alone("ray_memory", Kind.HOST_OOM, r"killed due to (?:the node running low on memory|memory pressure)"),
    _form(
        "host_memory",
        Kind.HOST_OOM,
        r"^(?:\S*\.)?_?(?:Array)?MemoryError|DefaultCPUAllocator|Cannot allocate memory|std::bad_alloc"
        r"|ObjectStoreFullError",
    ),
    _form("shared_memory", Kind.HOST_OOM, r"(?:insufficient|out of) shared memory"),
    _form(
        "engine_memory",
        Kind.DEVICE_OOM,
        r"No available memory for the cache blocks|larger than the (?:available KV cache|maximum number of "
        r"tokens that can be stored)|Free memory on device .* is less than desired"
        r"|Not enough memory\. Please",
    ),
    _form(
        "device_memory",
        Kind.DEVICE_OOM,
        r"(?:CUDA|NPU|HIP|XPU|MLU|MPS backend)(?: [Ee]rror:)? out of memory"
        r"|Cuda failure (?:2 )?'out of memory'"
        r"|CUBLAS_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY|Failed to CUDA (?:c|m)alloc|EL0004"
        r"|^torch\.(?:cuda\.)?OutOfMemoryError|\[CUDA\]: out of memory"
        r"|Ran out of memory in memory space|RESOURCE_EXHAUSTED: Out of memory",
        "CUDA Error: out of memory at",
    ),
    _form("device_assert", Kind.EXCEPTION, r"device-side assert triggered"),
    _form("illegal_access", Kind.EXCEPTION, r"an illegal memory access|misaligned address"),
    _form(
        "device_fault",
        Kind.EXCEPTION,
        r"uncorrectable (?:ECC|NVLink) error|unspecified launch failure|fallen off the bus|UCE ERROR",
    ),
    _alone(
        "collective",
        Kind.TIMEOUT,
        r"Watchdog caught collective operation timeout|Timed out waiting [0-9]+ms for (?:recv|send)"
        r"|The wait execution of the Notify register times out|Getting socket times out"
        r"|watchdog got stuck for [0-9]+",
    ),
    _form("collective", Kind.TIMEOUT, r"error code is (?:507048|507046|107020)|to pass monitoredBarrier"),
    _form(
        "rendezvous",
        Kind.TIMEOUT,
        r"seconds waiting for clients|wait timeout after \d+ms|Socket Timeout|client socket has timed out"
        r"|RendezvousTimeoutError|Timed out initializing process group",
    ),
    _form(
        "engine_stuck",
        Kind.TIMEOUT,
        r"Watchdog timeout \(self|watchdog timeout \(self|RPC call to \w+ timed out",
        r"atchdog timeout \(self",
    ),
    _form("wrong_size", Kind.EXCEPTION, r"op\.preamble\.length <= op\.nbytes"),
    _form("disk_full", Kind.EXCEPTION, r"No space left on device|Disk quota exceeded|OutOfDiskError"),
    _form("write_failed", Kind.EXCEPTION, r"file write failed|unexpected pos \d+ vs|failed writing file"),
    _form("actor_import", Kind.EXCEPTION, r"failed to import on the worker"),
    _form(
        "import",
        Kind.EXCEPTION,
        r"^(?:ModuleNotFound|Import)Error|Error while finding module specification",
        r"Error while finding module spec",
    ),
    _form(
        "arguments",
        Kind.EXCEPTION,
        r"^Could not (?:override|append to config|find) '|^Error parsing override|ConfigAttributeError"
        r"|: error: (?:unrecognized arguments|the following arguments are required)",
        r"Could not override '|Error parsing override|error: unrecognized arg|error: the following arg",
    ),
    _form(
        "missing_file",
        Kind.EXCEPTION,
        r"^FileNotFoundError|RepositoryNotFoundError|Repo id must |is not a local folder and is not a valid"
        r"|Incorrect path_or_model_id|does not appear to have a file named",
    ),
    _form("no_hub", Kind.EXCEPTION, r"couldn't connect to 'https://h|Pool\(host='huggingface\.co'"),
    _form("port_taken", Kind.EXCEPTION, r"[Aa]ddress already in use|EADDRINUSE"),
    _form("no_gpus", Kind.EXCEPTION, r"Total available GPUs [\d.]+ is less than|No CUDA GPUs are available"),
    _form(
        "shapes",
        Kind.EXCEPTION,
        r"shapes cannot be multiplied|size of tensor a \(|size mismatch|Sizes of tensors must match"
        r"|is invalid for input of size",
    ),
    _form("not_a_number", Kind.EXCEPTION, r"contains either `inf`, `nan`|found NaN|[Ll]oss is (?:NaN|nan)"),
    _form("interrupt", Kind.CANCELLED, r"^KeyboardInterrupt"),
    # Lightning and many scripts catch Ctrl-C, and print no traceback.
    _alone("interrupt", Kind.CANCELLED, r"Detected KeyboardInterrupt|Training interrupted by user"),
    _form(
        "terminated",
        Kind.CANCELLED,
        r"SignalException: Process \d+ got signal|Received \S+ death signal|Job '[\w-]+' was stopped",
        "death signal, shutting|was stopped",
        True,
    ),
    _form(
        "engine_dead",
        Kind.ECHO,
        r"(?:^|\.)(?:Async)?EngineDeadError|Engine core initialization failed|Received sigquit from a child"
        r"|(?:Engine core|Worker) proc \S+ died unexpectedly|WorkerProc initialization failed",
        "Received sigquit from a child|died unexpectedly, shutting",
    ),
    _form(
        "node_dead",
        Kind.ECHO,
        r"NodeDiedError|has been marked dead because the detector has missed|because its node has died",
        "has been marked dead because",
    ),
    _form(
        "worker_dead",
        Kind.ECHO,
        r"^(?:\S*\.)?(?:ActorDied|RayActor|ActorUnavailable|WorkerCrashed|OwnerDied|LocalRayletDied)Error"
        r"|A worker died or was killed while executing|BrokenProcessPool|^The actor died unexpectedly before",
        "A worker died or was killed|The actor died unexpectedly before",
    ),
    _form(
        "lost_peer",
        Kind.ECHO,
        r"Connection (?:closed|reset) by (?:remote )?peer|remote process exited or there was a network"
        r"|ncclRemoteError|NCCL communicator was aborted|[Ff]ailed to recv, got 0 bytes|Broken pipe"
        r"|Connection refused|Server disconnected|Remote end closed connection|Cannot connect to host"
        r"|RendezvousConnectionError|^EOFError|^asyncio\.exceptions\.CancelledError",
    ),
    _form(
        "communication",
        Kind.EXCEPTION,
        r"Dist(?:Backend|Network|Store)Error|NCCL [Ee]rror|nccl(?:System|Internal|UnhandledCuda)Error"
        r"|HCCL function error",
    ),
    _form(
        "signal",
        Kind.CRASH,
        rf"\*\*\* SIG(?:SEGV|ABRT|BUS|ILL|FPE|TERM) received at|Fatal Python error: (?:{_CRASHES})"
        r"|Caught signal (?:11|7) \(|killed by signal: |terminated with signal SIG",
        r"received at time=|Fatal Python error: |Caught signal ",
    ),
    # A shell reports how its command ended, and srun how each task did.
    _form(
        "shell",
        Kind.CRASH,
        rf"(?:line \d+: +\d+ |srun: error: \S+ tasks? [\d,-]+: )(?:Killed|{_CRASHES})"
        rf"|(?:^|\])(?:Killed|(?:{_CRASHES}) \(core dumped\)|Segmentation fault)\s*$",
        rf"Killed|{_CRASHES}",
    ),
    _alone("abort", Kind.CRASH, r"terminate called after throwing an instance of"),
    _form(
        "exit",
        Kind.EXIT,
        r"failed \(exitcode: -?\d+\) local_rank|exits with return code = -?\d|Exited with exit code \d"
        r"|entrypoint command failed with exit code|returned non-zero exit status.*accelerate",
        r"failed \(exitcode: |exits with return code|Exited with exit code|entrypoint command failed",
    ),
    _form("launcher", Kind.EXIT, r"ChildFailedError|ProcessExitedException", is_final=True),
)
_ALONE = [form for form in FORMS if form.alone]
ALONE = "|".join(str(form.alone) for form in _ALONE)
_ANY_ALONE = regex(ALONE)

_SIGNALS = {2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
_SIGNALS |= {1: "SIGHUP", 3: "SIGQUIT", 15: "SIGTERM"}
_SIGNAL_WORDS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Killed": "SIGKILL",
    "Terminated": "SIGTERM",
}
_SIGNAL = regex("|".join([*_SIGNALS.values(), *_SIGNAL_WORDS]))
_COLLECTIVE = regex(r"OpType=(\w{1,40})|tag\[([A-Za-z]{1,40})")
_SIZE = r"(\d{1,15}(?:\.\d+)?) ?([KMGT]i?B|bytes)"
_UNITS = {"bytes": 1} | {f"{unit}{i}B": 1024 ** (n + 1) for n, unit in enumerate("KMGT") for i in ("", "i")}
_SIZES = {
    "asked_bytes": regex(rf"(?:[Tt]ried|Unable) to allocate {_SIZE}"),
    "total_bytes": regex(rf"total capaci?ty of {_SIZE}|{_SIZE} total capacity|GB ?/ ?{_SIZE}"),
    "free_bytes": regex(rf"{_SIZE} (?:is )?free"),
    "allocated_bytes": regex(rf"{_SIZE} is allocated by PyTorch"),
    "unused_bytes": regex(rf"{_SIZE} is reserved by PyTorch but unallocated"),
    "used_bytes": regex(rf"was {_SIZE} ?/ ?\d"),
}
_NUMBERS = {
    "timeout_ms": regex(r"(?:Timeout\(ms\)=|Timed out waiting |timeout after )(\d{1,12})"),
    "numel_in": regex(r"NumelIn=(\d{1,15})"),
    "numel_out": regex(r"NumelOut=(\d{1,15})"),
    "code": regex(r"(?:exitcode *:|return code =|exit code) (-?\d{1,4})"),
    "got_bytes": regex(r"op\.nbytes\. (\d{1,15}) vs"),
    "expected_bytes": regex(r"op\.nbytes\. \d+ vs (\d{1,15})"),
}


def form_of_error(message: str) -> Form | None:
    """The form of an exception, whose type begins the message."""
    return next((form for form in FORMS if form.pattern.search(message)), None)


def form_of_line(text: str) -> Form | None:
    """The form of a line outside any traceback."""
    if not _ANY_ALONE.search(text):
        return None
    form = next((form for form in _ALONE if form.pattern.search(text)), None)
    return None if form and form.kind is Kind.DEVICE_OOM and str(form.alone) not in text else form


def signal_in(text: str) -> str:
    match = _SIGNAL.search(text)
    return _SIGNAL_WORDS.get(match[0], match[0]) if match else "SIGSEGV"


def signal_of(code: float) -> str | None:
    """The signal that an exit code stands for. Python gives its negative, and a shell adds 128."""
    return _SIGNALS.get(int(-code if code < 0 else code - 128))


def collective_in(text: str) -> str:
    match = _COLLECTIVE.search(text)
    return match[match.lastindex or 0] if match else ""


def figures_in(text: str) -> Iterator[tuple[str, float]]:
    for name, pattern in _SIZES.items():
        if match := pattern.search(text):
            number, unit = filter(None, match.groups())
            yield name, float(number) * _UNITS[unit]
    for name, pattern in _NUMBERS.items():
        if match := pattern.search(text):
            yield name, float(match[1])
