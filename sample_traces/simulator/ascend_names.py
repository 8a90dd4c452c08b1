"""Names that Ascend's text and SQLite exports share."""

import zlib

from .events import Group, Launch, Process

# Ascend numbers its streams from 0 and its default compute stream is 2.
_STREAM_SHIFT = 5


def stream_id(launch: Launch) -> int:
    return launch.stream - _STREAM_SHIFT


def group_name(process: Process, group: Group) -> str:
    """Unique in the run, as HCCL's names are, so two replicas never share one."""
    owner = "" if process.replica is None else f"replica{process.replica}_"
    return f"{owner}group_name_{group.name}"


def task_name(process: Process, launch: Launch) -> str:
    if launch.group is None:
        return launch.kernel.npu_name
    # HCCL puts three digits of the group's hash, and the collective's number in it, into the name.
    digits = zlib.crc32(group_name(process, launch.group).encode()) % 1000
    return f"hcom_{launch.kernel.npu_name}__{digits:03d}_{launch.sequence - 1}_1"


def input_shapes(launch: Launch) -> list[str]:
    return [",".join(map(str, shape)) for shape in launch.kernel.shapes]
