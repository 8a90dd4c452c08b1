"""Reads a pickle of plain data. It resolves no global, so nothing in the file can be imported or called.

That is not enough for a hostile one: a large memo index fills gigabytes, and a key of nested tuples takes for
ever to hash or overflows the stack. So memory and time are capped, and the loader gives pickles to a worker
process, which may die of them. Checking every opcode first would take three times as long as reading.
"""

import io
import pickle
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

_FREE_BYTES, _BYTES_PER_BYTE = 300_000_000, 30  # A dump's objects take about 12 times its size.
_FREE_S, _BYTES_PER_S = 2, 5_000_000  # A real one is read ten times as fast.
_SIZES = Path("/proc/self/statm")


class NotPlain(ValueError):
    """The pickle names a global."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise NotPlain


@contextmanager
def _capped(size_bytes: int) -> Iterator[None]:
    limits = resource.getrlimit(resource.RLIMIT_AS)
    if _SIZES.exists():  # Only Linux enforces this limit.
        used_bytes = int(_SIZES.read_text().split()[0]) * resource.getpagesize()
        wanted = used_bytes + _FREE_BYTES + _BYTES_PER_BYTE * size_bytes
        cap = min(each for each in (wanted, *limits) if each != resource.RLIM_INFINITY)
        resource.setrlimit(resource.RLIMIT_AS, (cap, limits[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, _FREE_S + size_bytes / _BYTES_PER_S)  # It ends the process.
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def loads(data: bytes) -> Any:
    """Raises NotPlain, MemoryError, or any of pickle's errors."""
    with _capped(len(data)):
        return _Unpickler(io.BufferedReader(io.BytesIO(data), len(data) + 1)).load()
