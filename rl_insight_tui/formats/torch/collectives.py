"""What a torch trace says about its collectives, sends and receives."""

import math
from typing import Any

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.chrome.trace import Args, EventRun, split_records
from rl_insight_tui.formats.model import Collective, Kind
from rl_insight_tui.formats.tensors import element_type, message_bytes

_KERNEL, _GLOO, _CALL = 1, 2, 3  # what a label has to say
_CALLS = {"c10d::send": "send", "c10d::recv_": "recv"}
_GLOO_DIRECTIONS = {"send": "send", "recv": "recv", "recvAnySource": "recv"}
_PEER_INPUT = 2  # after the tensors and the process group
_MAX_DIMENSIONS = 64


class _Inputs(msgspec.Struct, frozen=True, gc=False):
    values: Any = msgspec.field(default=None, name="Concrete Inputs")
    types: Any = msgspec.field(default=None, name="Input type")
    shapes: Any = msgspec.field(default=None, name="Input Dims")


class _Record(msgspec.Struct, gc=False):
    args: _Inputs = _Inputs()


_DECODE = msgspec.json.Decoder(_Record).decode


class Collectives:
    """Describes the communication events of one trace, run by run."""

    def __init__(self) -> None:
        self._roles = bytearray()
        self._calls: dict[tuple[str, str | None], tuple[int, int, int | None]] = {}  # each thread's latest

    def add_label(self, name: str, kind: Kind) -> None:
        self._roles.append(
            {Kind.COMM: _KERNEL, Kind.HOST_COMM: _GLOO}.get(kind, _CALL if name in _CALLS else 0)
        )

    def of(self, run: EventRun, label: Ints) -> dict[int, Collective]:
        role = np.frombuffer(self._roles, np.uint8)[label]
        found = {row: _of_kernel(run.events[row].args) for row in np.flatnonzero(role == _KERNEL).tolist()}
        if len(on_host := np.flatnonzero(role >= _GLOO)):
            records = split_records(run.records)
            for row in on_host[np.lexsort((-role[on_host].astype(int), run.start_ns[on_host]))].tolist():
                inputs = _inputs(records[run.record[row]])
                if role[row] == _GLOO:
                    found[row] = self._of_gloo(run, row, inputs)
                else:
                    self._note_call(run, row, inputs)
        return dict(sorted(found.items()))

    def _note_call(self, run: EventRun, row: int, inputs: _Inputs) -> None:
        event, start_ns = run.events[row], int(run.start_ns[row])
        values = inputs.values if isinstance(inputs.values, list) else []
        peer = whole_number(values[_PEER_INPUT]) if len(values) > _PEER_INPUT else None
        end_ns = start_ns + int(run.duration_ns[row])
        self._calls[str(event.tid), _CALLS[event.name or ""]] = start_ns, end_ns, peer

    def _of_gloo(self, run: EventRun, row: int, inputs: _Inputs) -> Collective:
        """Describes a gloo range.

        The range of a send or receive opens inside the c10d call that names the peer.
        """
        event = run.events[row]
        op = (event.name or "").removeprefix("gloo:")
        direction = _GLOO_DIRECTIONS.get(op)
        start_ns, end_ns, peer = self._calls.get((str(event.tid), direction), (0, 0, None))
        elements = _elements(inputs.shapes)
        dtype, size_bytes = element_type(
            inputs.types[0] if isinstance(inputs.types, list) and inputs.types else ""
        )
        return Collective(
            printable(op) or None,
            elements=elements,
            dtype=dtype,
            in_bytes=message_bytes(elements, size_bytes),
            direction=direction,
            peer=peer if start_ns <= run.start_ns[row] <= end_ns else None,
        )


def _inputs(record: msgspec.Raw) -> _Inputs:
    try:
        return _DECODE(bytes(record).decode("utf-8", "replace")).args
    except (msgspec.DecodeError, RecursionError):
        return _Inputs()


def _elements(shapes: Any) -> int | None:
    """Counts the elements of all the input tensors together."""
    if not isinstance(shapes, list) or not shapes:
        return None
    for shape in shapes:
        if not isinstance(shape, list) or len(shape) > _MAX_DIMENSIONS:
            return None
        if not all(type(size) is int and size >= 0 for size in shape):
            return None
    return whole_number(sum(map(math.prod, shapes)))


def _of_kernel(args: Args) -> Collective:
    op, group, ranks = (
        None if value in (None, "") else printable(str(value))
        for value in (args.collective, args.group, args.group_ranks)
    )
    elements, (dtype, size_bytes) = whole_number(args.elements), element_type(args.dtype)
    direction = op if op in ("send", "recv") else None
    return Collective(
        op,
        group,
        ranks,
        whole_number(args.group_size),
        whole_number(args.sequence),
        elements,
        dtype,
        message_bytes(elements, size_bytes),
        message_bytes(whole_number(args.out_elements), size_bytes),
        direction,
        whole_number(args.destination if direction == "send" else args.source) if direction else None,
    )
