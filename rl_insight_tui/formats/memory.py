"""What an allocator reported, as the attachments that readers yield a few thousand rows at a time."""

from collections.abc import Sequence

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints

SAMPLES, BLOCKS = "memory", "memory_blocks"
HOST = "cpu"
UNKNOWN = -1
NEVER_FREED_NS = 2**62
MAX_BYTES = 2**48  # no real size comes near, and sums of these stay within 64 bits


class Samples(msgspec.Struct, array_like=True, gc=False):
    """An allocator's rows of time, allocated, reserved, change, address and label.

    The last three name one block.
    """

    device: str
    columns: bytes
    precedence: int = 0  # of several accounts of one device, only the lowest is used


class Blocks(msgspec.Struct, array_like=True, gc=False):
    """The rows of allocation time, release time and size, where the profiler has named their operators."""

    device: str
    columns: bytes
    operators: list[str]


def packed(columns: Sequence[Ints] | Ints) -> bytes:
    return np.asarray(columns, "<i8").tobytes()


def unpacked(columns: bytes, count: int) -> Ints:
    return np.frombuffer(columns, "<i8").reshape(count, -1)
