"""The torch profiler's `[memory]` events: one for each block that is allocated or freed."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.chrome.trace import split_records
from rl_insight_tui.formats.memory import HOST, MAX_BYTES, SAMPLES, UNKNOWN, Samples, packed
from rl_insight_tui.formats.model import Attachment, Batch

EVENT_NAME = "[memory]"
_DEVICE_TYPES = {1: "cuda", 6: "hip", 12: "xpu", 13: "mps", 15: "hpu", 19: "mtia"}  # c10::DeviceType
_UNREADABLE = -(2**62)


class _Args(msgspec.Struct, frozen=True, gc=False):
    allocated: Any = msgspec.field(default=UNKNOWN, name="Total Allocated")
    reserved: Any = msgspec.field(default=UNKNOWN, name="Total Reserved")
    change: Any = msgspec.field(default=None, name="Bytes")
    address: Any = msgspec.field(default=UNKNOWN, name="Addr")
    device_type: Any = msgspec.field(default=0, name="Device Type")
    device_id: Any = msgspec.field(default=UNKNOWN, name="Device Id")


class _Event(msgspec.Struct, gc=False):
    args: _Args = _Args()


_DECODE = msgspec.json.Decoder(list[_Event]).decode


def memory_samples(batch: Batch, rows: Ints, problems: ProblemLog) -> Iterator[Attachment]:
    """Parses the batch again, so that a trace without these events pays nothing for them."""
    values = list(map(msgspec.structs.astuple, _arguments(batch.records, batch.record[rows].tolist())))
    allocated, reserved, change, address, types, ids = map(_integers, zip(*values, strict=True))
    sizes = np.array([allocated, reserved, change])
    usable = ((sizes > -MAX_BYTES) & (sizes < MAX_BYTES)).all(axis=0) & (types >= 0) & (ids >= UNKNOWN)
    message = "memory records with a missing or absurd size or time were left out"
    problems.add("bad_memory_record", message, Severity.LOSS, int((~usable).sum()))
    reserved = np.where(types == 0, UNKNOWN, reserved)  # the host's allocator keeps no reserve, and says 0
    columns = np.array([batch.start_ns[rows], allocated, reserved, change, address, batch.label[rows]])
    for kind, number in sorted(set(zip(types[usable].tolist(), ids[usable].tolist(), strict=True))):
        device = f"{_DEVICE_TYPES.get(kind, 'device')}:{number}" if kind else HOST
        own = usable & (types == kind) & (ids == number)
        yield Attachment(SAMPLES, Samples(device, packed(columns[:, own])))


def _arguments(records: bytes, wanted: list[int]) -> list[_Args]:
    try:
        events = _DECODE(records)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # some event's, perhaps not ours
        texts = split_records(records)
        return [_lone_arguments(texts[index]) for index in wanted]
    return [events[index].args for index in wanted]


def _lone_arguments(text: msgspec.Raw) -> _Args:
    try:
        return msgspec.json.decode(text, type=_Event).args
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _Args()


def _integers(values: tuple[Any, ...]) -> Ints:
    if set(map(type, values)) == {int} and max(values) < 2**63 and min(values) > _UNREADABLE:
        return ints(values)
    return ints([_integer(value) for value in values])


def _integer(value: object) -> int:
    text = str(value)
    size = whole_number(text.removeprefix("-").removesuffix(".0"))
    return _UNREADABLE if size is None else -size if text.startswith("-") else size
