"""What is kept of a dump. Folders, source text, arguments and command lines are not."""

import re
import sys
from functools import lru_cache
from pathlib import PurePath
from typing import Literal

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import code_name

FLIGHT, STACKS = "flight_dump", "stacks"  # These are kinds of attachment.
MAX_FRAMES, MAX_RANK = 60, 1 << 20

# A frame is inside a call to other ranks, waits for its device, waits on the host, or waits for a Ray task.
Wait = Literal["", "peers", "device", "host", "task"]

_CALL = regex(
    r"_?(?:all_?(?:reduce|gather|to_all)|reduce|broadcast|(?:monitored_)?barrier|gather|scatter|i?send|i?recv"
    r"|batch_isend_irecv|wait_tensor|coalescing_manager|store_based_barrier|init_process_group|new_group"
    r"|new_process_group_helper|verify_param_shape|sync_params|sync_module_states"
    r"|distributed_broadcast_coalesced)\w*"
)
_OF_PEERS = regex(
    r"distributed_c10d\.py$|torch/distributed/(?:_functional_collectives|utils)\.py$|torch/nn/parallel/distributed\.py$"
)
_OF_DEVICE = regex(r"torch(?:_npu)?/(?:cuda|npu|xpu|accelerator)/")
_OF_HOST = regex(
    r"(?:^|python3[.\d]*t?/)(?:subprocess|threading|queue|socket|ssl|selectors|shutil|http/client"
    r"|multiprocessing/(?:connection|queues|synchronize|popen_\w+)|concurrent/futures/_base)\.py$"
)
_OF_LIBRARY = regex(r"(?:^|-packages/)(?:torch|torch_npu|ray)/|python3[.\d]*t?/(?!\w+-packages/)|^<")
# A rank on its node, a node's rank and the rank of a LoRA adapter are no global rank.
_RANK = regex(
    r"(?i)(?<!local[_-])(?<!node[_-])(?<!lora[_.-])(?<![a-z])"
    r"(?:global_?)?rank[ _=:.-]{0,2}([0-9]{1,6})(?![0-9])"
)


class Frame(msgspec.Struct, array_like=True, frozen=True):
    function: str
    file: str  # This is its name, with no folder.
    line: int
    wait: Wait = ""
    is_library: bool = False  # It belongs to Python, torch or Ray, and not to the job.


class Call(msgspec.Struct, array_like=True, frozen=True):
    """A collective, a send or a receive, as one rank made it."""

    group: str
    number: int  # It counts the group's collectives, so it is the same on all members.
    op: str
    peer: int | None = None  # This is the other end of a send or a receive, counted within the group.
    batch: int = 0  # Sends and receives that were made together share it. A collective has 0.
    tensor: str = ""  # These are the type and the elements of its input.
    has_started: bool = False  # The device has reached it. NCCL records this only if it times its calls.


class Group(msgspec.Struct, array_like=True):
    description: str = ""
    members: str = ""  # These are global ranks with commas between. gloo records none.
    slot: int | None = None  # A rank numbers its own groups, so the groups of one kind share this.
    made: int | None = None  # This is the number of the rank's last collective in it.
    finished: int | None = None
    is_counted: bool = False  # The two numbers come from its status, in which a send counts too.
    has_messages: bool = False  # It has been used to send or receive.


class FlightDump(msgspec.Struct):
    """A rank's flight recorder, cut down to where the rank stands."""

    backend: str
    groups: dict[str, Group]
    unfinished: list[Call]  # The oldest comes first.
    recent: list[Call]  # These are its last calls, the oldest first.
    frames: list[Frame]  # They made the oldest unfinished call, or else the last. The innermost is first.
    last_call_s: float | None = None  # It is on the epoch clock.
    usual_pause_s: float = 0  # This is the second longest time between two calls. Start-up has the longest.
    timeout_s: float | None = None


class Stack(msgspec.Struct):
    """A look at one process: the thread that does its work, the innermost frame first."""

    frames: list[Frame]
    process: str  # It tells the process from the others in its file.
    rank: int | None = None
    role: str = ""  # This is its Ray actor's class.
    is_running: bool | None = None
    line: int | None = None
    offset: int | None = None


@lru_cache(maxsize=4096)
def frame(function: str, path: str, line: int) -> Frame:
    wait: Wait = ""
    if _OF_PEERS.search(path) and _CALL.fullmatch(function):
        wait = "peers"
    elif _OF_DEVICE.search(path) and function.endswith("synchronize"):
        wait = "device"
    elif path.endswith("ray/_private/worker.py") and function.endswith(("get_objects", "wait")):
        wait = "task"
    elif _OF_HOST.search(path):
        wait = "host"
    # py-spy shortens a path to its package, so Python's own modules have no folder that tells.
    is_standard = path.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names
    is_library = bool(wait or is_standard or _OF_LIBRARY.search(path))
    name = path.replace("\\", "/").rpartition("/")[2]
    return Frame(code_name(function), code_name(name), min(max(line, 0), 10**9), wait, is_library)


def rank_in(text: str) -> int | None:
    found = _RANK.findall(text)
    return int(found[-1]) if found else None


def rank_of_file(path: PurePath, is_numbered: bool = False) -> int | None:
    """Returns the rank in a file's name or folder. torch numbers its dumps, but a stack's number may be a
    pid.
    """
    if (rank := rank_in(path.name)) is not None:
        return rank
    if is_numbered and (last := re.search(r"(?<![0-9])([0-9]{1,6})(?:\.[a-z]+)*$", path.name)):
        return int(last[1])
    return rank_in(path.parent.name) if _RANK.fullmatch(path.parent.name) else None
