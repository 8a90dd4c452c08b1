"""What a profiler recorded, in no file format yet. Times are epoch ns on the recording host's clock."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .kernels import Kernel

COMPUTE_STREAM = 7


class Group(NamedTuple):
    name: str
    description: str
    # As the process numbers them, so an engine's are local to its replica.
    ranks: tuple[int, ...]
    stream: int


class Process(NamedTuple):
    pool: str
    rank: int
    host: str
    device: int
    pid: int
    groups: tuple[Group, ...]
    # None for a trainer.
    replica: int | None
    # What the process believes; differs from `rank` in an engine.
    own_rank: int


class Launch(NamedTuple):
    """An operator, the runtime call inside it, and the device event that the call caused."""

    kernel: Kernel
    operator_start_ns: int
    call_start_ns: int
    call_end_ns: int
    operator_end_ns: int
    start_ns: int
    end_ns: int
    stream: int
    group: Group | None
    # Counts the group's collectives since the process started.
    sequence: int


class HostSpan(NamedTuple):
    category: Literal["user_annotation", "cpu_op", "cuda_runtime"]
    name: str
    start_ns: int
    end_ns: int


class Stage(NamedTuple):
    """One of verl's stage ranges, and the extent of the device work launched inside it."""

    phase: str
    start_ns: int
    end_ns: int
    work_start_ns: int
    work_end_ns: int


@dataclass
class Capture:
    process: Process
    step: int
    # None when the capture covers a whole step.
    phase: str | None
    start_ns: int
    end_ns: int = 0
    launches: list[Launch] = field(default_factory=list)
    host_spans: list[HostSpan] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    # The critic's, for which verl writes no range.
    unmarked_stages: list[Stage] = field(default_factory=list)
    # For an engine's capture that spans several steps: each after the first, and when it began.
    later_steps: list[tuple[int, int]] = field(default_factory=list)
