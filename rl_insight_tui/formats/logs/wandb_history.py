"""The numbers in wandb's history and samples. A long run has millions, so they are parsed as columns."""

import json
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.formats.logs.protobuf import DAMAGE, fields
from rl_insight_tui.formats.model import Numbering

BATCH_BYTES = 4_000_000  # of records, which are parsed together
_KEY_TAGS, _VALUE_TAG = (0x0A, 0x12), b"\x82\x01"
_LEAST_BYTES, _LEAST_RECORDS = 8000, 16  # Fewer are read sooner one by one.
_MAX_KEY_PARTS, _PADDING = 8, bytes(256)
_SLOT_BITS = 14
_CELL_BYTES = 32  # A double prints in 24.
# By a text's size, these keep its bytes of a cell, and fill the rest with a comma and blanks.
_SIZES = range(_CELL_BYTES + 1)
_MASKS = np.array([np.frombuffer((b"\xff" * n).ljust(_CELL_BYTES, b"\0"), "<u8") for n in _SIZES])
_FILLS = np.array([np.frombuffer((bytes(n) + b",").ljust(_CELL_BYTES), "<u8") for n in _SIZES[:-1]])
_ODD = np.uint64(0x9E3779B97F4A7C15)
_DECODE = msgspec.json.Decoder(list[float]).decode
Bytes: TypeAlias = NDArray[np.uint8]


class Numbers(NamedTuple):
    """The numbers of some records, in the order of the records."""

    record: Ints
    key: Ints  # its number in the reader's `Numbering`
    value: Floats
    damaged: Sequence[int] = ()  # the records that do not parse


_NONE = Numbers(ints([]), ints([]), np.zeros(0))


def _nested(key: str, value: object) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict) and "_type" not in value:  # that marks a table, an image or the like
        for inner, each in value.items():
            yield from _nested(f"{key}.{inner}", each)
    elif type(value) in (int, float):
        with suppress(OverflowError):
            yield key, float(value)  # type: ignore[arg-type]


def key_of(parts: Sequence[tuple[int, bytes]]) -> str:
    return ".".join(part.decode("utf-8", "replace") for number, part in parts if number in (1, 2))


@lru_cache(50_000)
def _key_before(lead: bytes) -> str:
    """The key of an item that begins so, if its value follows next."""
    with suppress(*DAMAGE):
        if (parts := list(fields(lead + b"\0")))[-1] == (16, b""):
            return key_of(parts)
    return ""


def _numbers_in(content: bytes, wanted: int) -> dict[str, float]:
    """The numbers in the items of one record, which are its fields of number `wanted`."""
    row, media = {}, list[str]()
    for item in (item for number, item in fields(content) if number == wanted):
        # An item that ends in a short value, under a key seen before, needs no parsing.
        at = item.rfind(_VALUE_TAG) + len(_VALUE_TAG)
        if (
            at < len(item) < 1000
            and item[at] == len(item) - at - 1 < 0x80
            and (key := _key_before(item[:at]))
        ):
            text = item[at + 1 :]
        else:
            parts = list(fields(item))
            key, text = key_of(parts), dict(parts).get(16, b"")
        try:
            row[key] = float(text)
        except ValueError:
            if key.endswith("._type"):
                media.append(key.removesuffix("_type"))
            elif text.startswith(b"{"):
                row.update(_nested(key, json.loads(text)))
    return {key: value for key, value in row.items() if not key.startswith(tuple(media))} if media else row


def note_unparsed(problems: ProblemLog, count: int) -> None:
    problems.add("bad_record", "records that do not parse were left out", Severity.LOSS, count)


def record_numbers(records: Sequence[bytes], keys: Numbering[str], field: int = 1) -> Numbers:
    """Returns the numbers in the items of some records, which are their fields of one number.

    Plain records are parsed together. Those with media, nested values or damage go one by one.
    """
    plain, others = _NONE, list(range(len(records)))
    if len(records) >= _LEAST_RECORDS and sum(map(len, records)) >= _LEAST_BYTES:
        plain, others = _together(records, keys, field)
    places, names, values, damaged = list[int](), list[str](), list[float](), list[int]()
    for at in others:
        try:
            row = _numbers_in(records[at], field)
        except DAMAGE:
            damaged.append(at)
            continue
        places += [at] * len(row)
        names += row
        values += row.values()
    if not places:
        return plain._replace(damaged=damaged)
    record, key = concat([plain.record, ints(places)]), concat([plain.key, keys.numbers(names, len(names))])
    order = _stable_order(record)
    return Numbers(record[order], key[order], np.append(plain.value, values)[order], damaged)


def by_key(key: Ints, rows: Ints, values: Floats) -> Iterator[tuple[int, Ints, Floats]]:
    """Each key with its rows and its values. Of two in one row, the later counts."""
    if not len(key):
        return
    order = _stable_order(key)
    key, rows, values = key[order], rows[order], values[order]
    if len(earlier := np.flatnonzero((key[1:] == key[:-1]) & (rows[1:] == rows[:-1]))):
        key, rows, values = np.delete(key, earlier), np.delete(rows, earlier), np.delete(values, earlier)
    for first, stop in pairwise([0, *(np.flatnonzero(key[1:] != key[:-1]) + 1).tolist(), len(key)]):
        yield int(key[first]), rows[first:stop], values[first:stop]


def _stable_order(numbers: Ints) -> Ints:
    """numpy sorts short integers in linear time."""
    return (numbers.astype(np.uint16) if numbers.max(initial=0) < 2**16 else numbers).argsort(kind="stable")


def _items(data: Bytes, ends: Ints, field: int) -> tuple[Ints, Ints, Ints, Ints]:
    """The record, start and end of each item, and where each record's items stop.

    All the records are walked side by side, an item at a time. wandb writes its keys in a new order in each.
    """
    stops = np.append(0, ends[:-1])
    live, found = np.flatnonzero(stops < ends), [(ints([]),) * 3]
    while len(live):
        at = stops[live]
        size, start = ints(data[at + 1]), at + 2
        if size.max() > 0x7F:
            is_long = size > 0x7F
            size[is_long] += (ints(data[start[is_long]]) - 1) << 7
            start += is_long
            size[size >= 1 << 14] = len(data)  # A length of three bytes is left to the other way.
        end = start + size
        is_item = (data[at] == field << 3 | 2) & (end <= ends[live])
        if is_item.all():
            stops[live] = end
            found.append((live, start, end))
            continue
        live = live[is_item]
        stops[live] = end[is_item]
        found.append((live, start[is_item], end[is_item]))
    record, start, end = map(concat, zip(*found, strict=True))
    order = _stable_order(record)
    return record[order], start[order], end[order], stops


def _together(records: Sequence[bytes], keys: Numbering[str], field: int) -> tuple[Numbers, list[int]]:
    """The numbers of the plain records, and which records are not."""
    joined = b"".join([*records, _PADDING])
    data, ends = np.frombuffer(joined, np.uint8), ints([len(each) for each in records]).cumsum()
    record, start, end, stops = _items(data, ends, field)
    is_other = np.array(
        [not _is_trailer(joined[a:b], field) for a, b in zip(stops.tolist(), ends.tolist(), strict=True)]
    )
    fours, key_end = np.ndarray(len(data) - 4, "<u4", data, strides=1), start
    for parts in range(_MAX_KEY_PARTS + 1):
        tag, second, size, opening = fours[key_end].view(np.uint8).reshape(-1, 4).T.copy()
        is_part = ((tag == _KEY_TAGS[0]) | (tag == _KEY_TAGS[1])) & (second < 0x80) & (key_end < end)
        if parts == _MAX_KEY_PARTS or not is_part.any():
            break
        key_end = key_end + (second + 2) * is_part
    is_plain = (tag == _VALUE_TAG[0]) & (second == _VALUE_TAG[1]) & (size < 0x80)
    is_plain &= (key_end + 3 + size == end) & (opening != ord("{"))
    is_other[record[~is_plain]] = True
    keep = ~is_other[record]
    if not keep.all():
        record, start, key_end, size = record[keep], start[keep], key_end[keep], size[keep]
    if not len(record):
        return _NONE, np.flatnonzero(is_other).tolist()
    first, spelling = _distinct(data, start, key_end - start)
    names = [key_of(list(fields(joined[a:b]))) for a, b in zip(start[first], key_end[first], strict=True)]
    is_other[record[np.array([name.endswith("._type") for name in names], bool)[spelling]]] = True
    values, is_number = _floats(data, key_end + 3, ints(size))
    keep = ~is_other[record] & is_number
    used = np.flatnonzero(np.bincount(spelling[keep], minlength=len(names)))
    numbers = np.zeros(len(names), np.int64)
    numbers[used] = keys.numbers((names[each] for each in used.tolist()), len(used))
    return Numbers(record[keep], numbers[spelling[keep]], values[keep]), np.flatnonzero(is_other).tolist()


def _cells(data: Bytes, start: Ints, size: Ints) -> NDArray[np.uint64]:
    """A cell of bytes from each start, as a row of words, with zeros beyond its size."""
    every = np.ndarray(len(data) - _CELL_BYTES, f"V{_CELL_BYTES}", data, strides=1)
    cells = every[start].view("<u8").reshape(-1, _CELL_BYTES // 8)
    cells &= _MASKS.take(size, axis=0, mode="clip")
    return cells


def _distinct(data: Bytes, start: Ints, size: Ints) -> tuple[Ints, Ints]:
    """The first of each distinct text, in order, and for each text its position among those."""
    hashes = size.astype(np.uint64)
    for offset in range(0, int(size.max()), _CELL_BYTES):
        own = np.flatnonzero(size > offset) if offset else slice(None)
        mixed = hashes[own]
        for word in _cells(data, start[own] + offset, size[own] - offset).T:
            mixed = (mixed ^ word) * _ODD
            mixed ^= mixed >> 29
        hashes[own] = mixed
    # The first text in each slot of a table is the first of its kind. Others that fell there try again.
    leader, left, slots = np.zeros(len(start), np.int64), np.arange(len(start)), hashes
    while len(left):
        slot, table = (slots >> (64 - _SLOT_BITS)).view(np.int64), np.full(1 << _SLOT_BITS, len(start))
        np.minimum.at(table, slot, left)
        leader[left] = found = table[slot]
        is_left = hashes[found] != hashes[left]
        left, slots = left[is_left], slots[is_left] * _ODD
    first = np.flatnonzero(leader == np.arange(len(start)))
    position = np.zeros(len(start), np.int64)
    position[first] = np.arange(len(first))
    return first, position[leader]


def _floats(data: Bytes, start: Ints, size: Ints) -> tuple[Floats, NDArray[np.bool_]]:
    """The value of each text, and whether it is a number. The usual ones are parsed as one JSON list."""
    values, digit = np.full(len(start), np.nan), data[start + (data[start] == ord("-"))]
    is_number = (digit >= ord("0")) & (digit <= ord("9")) & (size > 0) & (size < _CELL_BYTES)
    cells = _cells(data, start[is_number], size[is_number])
    cells |= _FILLS.take(size[is_number], axis=0)
    try:
        found = _DECODE(b"".join([b"[", cells.data, b"0]"]))
        values[is_number] = np.frombuffer(struct.pack(f"{len(found)}d", *found))[:-1]
    except (msgspec.DecodeError, ValueError):
        is_number[:] = False
    for at in np.flatnonzero(~is_number & (data[start] != ord('"'))).tolist():
        with suppress(ValueError):
            values[at], is_number[at] = float(data[start[at] : start[at] + size[at]].tobytes()), True
    return values, is_number


def _is_trailer(rest: bytes, field: int) -> bool:
    """Whether what follows a record's items is whole, and holds no more of them."""
    try:
        return not rest or all(number != field for number, _ in fields(rest))
    except DAMAGE:
        return False
