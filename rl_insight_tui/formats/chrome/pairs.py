"""Joins begin and end events into spans."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

import msgspec

Event = TypeVar("Event")


class Half(NamedTuple, Generic[Event]):
    """A begin or an end."""

    time_ns: int
    event: Event
    record: bytes


class _Arguments(msgspec.Struct, gc=False):
    args: dict[str, msgspec.Raw] = {}


_DECODE_ARGUMENTS = msgspec.json.Decoder(_Arguments).decode


class AsyncHalves(Generic[Event]):
    """The halves of asynchronous events.

    Any thread may end what another began, so these pair by time, once the whole file has been read.
    """

    def __init__(self) -> None:
        self._by_key: defaultdict[Hashable, tuple[list[Half[Event]], list[Half[Event]]]] = defaultdict(
            lambda: ([], [])
        )
        self.unmatched = 0

    def add(self, key: Hashable, is_end: bool, half: Half[Event]) -> None:
        self._by_key[key][is_end].append(half)
        self.unmatched += 1

    def pairs(self) -> Iterator[tuple[Half[Event], Half[Event]]]:
        for begins, ends in self._by_key.values():
            waiting, begun = sorted(begins, key=_time_ns)[::-1], list[Half[Event]]()
            for end in sorted(ends, key=_time_ns):
                # At one instant, an end closes what was open before the next begins.
                while waiting and waiting[-1].time_ns < end.time_ns + (not begun):
                    begun.append(waiting.pop())
                if begun:
                    self.unmatched -= 2
                    yield begun.pop(), end


def _time_ns(half: Half[Event]) -> int:
    return half.time_ns


def joined_record(begin: bytes, end: bytes) -> bytes:
    """Returns the record of a begin event, with the arguments that its end adds."""
    if b'"args"' not in end:
        return begin
    try:
        first, last = (_DECODE_ARGUMENTS(text.decode("utf-8", "replace")).args for text in (begin, end))
    except (msgspec.DecodeError, RecursionError):
        return begin
    return msgspec.json.encode({"args": first | last})
