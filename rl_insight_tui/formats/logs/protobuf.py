"""Protobuf's wire format, which is all that we need of it."""

import struct
from collections.abc import Iterator

_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
DAMAGE = (ValueError, IndexError, struct.error, RecursionError)  # what reading a bad message raises


def varint(data: bytes, at: int = 0) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("an endless number")


def fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and bytes. Those of a number are its varint."""
    at, size = 0, len(data)
    while at < size:
        tag, at = (data[at], at + 1) if data[at] < 0x80 else varint(data, at)
        if (wire := tag & 7) == 2:
            length, at = (data[at], at + 1) if data[at] < 0x80 else varint(data, at)
            end = at + length
        else:
            end = varint(data, at)[1] if wire == 0 else at + _FIXED_BYTES.get(wire, size + 1)
        if end > size:
            raise ValueError("a field outlasts its message")
        yield tag >> 3, data[at:end]
        at = end


def seconds(timestamp: bytes) -> float:
    parts = dict(fields(timestamp))
    return varint(parts.get(1, b"\0"))[0] + varint(parts.get(2, b"\0"))[0] / 1e9
