"""Writes wandb's and TensorBoard's files, for the simulated samples and the tests."""

import json
import struct
import zlib
from collections.abc import Iterable, Mapping
from functools import cache

BLOCK_BYTES = 32_768


def varint(number: int) -> bytes:
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


@cache
def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


def _masked_crc(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _crc_of_byte((crc ^ byte) & 255) ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def event(time_s: float, step: int, content: bytes) -> bytes:
    data = b"\x09" + struct.pack("<d", time_s) + (field(2, step) if step else b"") + content
    length = struct.pack("<Q", len(data))
    return length + _masked_crc(length) + data + _masked_crc(data)


def scalar_events(time_s: float, step: int, values: Mapping[str, float]) -> bytes:
    summaries = (field(1, field(1, tag) + b"\x15" + struct.pack("<f", v)) for tag, v in values.items())
    return b"".join(event(time_s, step, field(5, summary)) for summary in summaries)


def event_file(rows: Iterable[tuple[float, int, Mapping[str, float]]]) -> bytes:
    return event(0, 0, field(3, "brain.Event:2")) + b"".join(scalar_events(*row) for row in rows)


def _timestamp(time_s: float) -> bytes:
    return field(1, int(time_s)) + field(2, int(time_s % 1 * 1e9))


def _items(number: int, values: Mapping[str, object], key_number: int = 1) -> bytes:
    return b"".join(field(number, field(key_number, k) + field(16, json.dumps(v))) for k, v in values.items())


def history(time_s: float, step: int | None, values: Mapping[str, object]) -> bytes:
    own = {"_timestamp": time_s} | ({} if step is None else {"_step": step})
    return field(2, _items(1, {**values, **own}, key_number=2))


def stats(time_s: float, values: Mapping[str, float]) -> bytes:
    return field(7, field(2, _timestamp(time_s)) + _items(3, values))


def printed(time_s: float, text: str) -> bytes:
    return field(13, field(1, 1) + field(2, _timestamp(time_s)) + field(3, text))


def run(run_id: str, name: str = "", config: Mapping[str, object] | None = None) -> bytes:
    return field(17, field(1, run_id) + field(4, _items(1, config or {})) + field(8, name))


def wandb_file(records: Iterable[bytes]) -> bytes:
    data = bytearray(b":W&B\xe1\xbe\0")
    for record in records:
        is_first = True
        while is_first or record:
            if (left := -len(data) % BLOCK_BYTES or BLOCK_BYTES) < 7:
                data += bytes(left)
                continue
            piece, record = record[: left - 7], record[left - 7 :]
            kind = bytes([(2 if record else 1) if is_first else (3 if record else 4)])
            data += struct.pack("<IH", zlib.crc32(kind + piece), len(piece)) + kind + piece
            is_first = False
    return bytes(data)


def verl_line(step: int, values: Mapping[str, object]) -> str:
    return " - ".join([f"step:{step}", *(f"{key}:{value}" for key, value in values.items())]) + "\n"
