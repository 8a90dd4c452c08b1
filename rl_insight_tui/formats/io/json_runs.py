"""Streams the event list of a JSON trace as runs of whole events.

A run is cut where the text looks like the boundary of two events, and the cut is proven by
parsing: a run that starts at a true boundary is valid JSON only if it also ends at one. Only a
run that fails takes the slow path, event by event, so damage costs little and stays local.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.io import json_repair
from rl_insight_tui.formats.io.json_salvage import (
    EVENT_START,
    Found,
    Incomplete,
    Piece,
    Salvage,
    strict_object,
)
from rl_insight_tui.formats.io.streams import DamagedStream

MAX_EVENT_BYTES = 64_000_000
MAX_METADATA_BYTES = 64_000_000
MAX_LIST_ENDS = 100  # in one file, where each writer leaves one

Event = TypeVar("Event")

EVENT_LIST = regex(rb'"traceEvents"\s*:\s*\[')
_BARE_LIST = regex(rb"\s*\[")
_BOUNDARY = regex(rb"\}\s*+,\s*+(?=" + EVENT_START.encode() + rb")")
_EVENT_TYPE = regex(rb'"ph"\s*:')
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_DAMAGED_TAIL_BYTES = 1 << 20


def last_run(buffer: bytes) -> tuple[bytes, bytes] | None:
    """Returns the text up to what looks like the last boundary of two events, as an array, and the rest."""
    for reach_bytes in (1 << 11, 1 << 15, len(buffer)):
        if cuts := list(_BOUNDARY.finditer(buffer, max(0, len(buffer) - reach_bytes))):
            return b"".join((b"[", memoryview(buffer)[: cuts[-1].start() + 1], b"]")), buffer[
                cuts[-1].end() :
            ]
    return None


class EventArray(Generic[Event]):
    """The event list of a trace, which yields runs of events, each with its valid JSON array.

    Afterwards, read `metadata` and `partial`. A second writer may have put another trace in the file. While
    `has_more`, iterate again for it.
    """

    def __init__(
        self,
        pieces: Iterator[bytes],
        decode: Callable[[bytes], list[Event]],
        coerce: Callable[[dict[str, Any]], dict[str, Any]],
        problems: ProblemLog,
        may_stay_open: bool = False,
    ) -> None:
        self._may_stay_open = may_stay_open  # the format lets a bare array end after any event
        self._pieces, self._decode, self._coerce, self._problems = pieces, decode, coerce, problems
        self._buffer = b""
        self._read_bytes = self._list_ends = 0
        self._at_end = self._closed = self._is_bare = False
        self._damage: DamagedStream | None = None
        self._metadata: dict[str, Any] = {}
        self.has_more = self.partial = False
        self.lost_metadata = False  # keys around the list may be missing

    def metadata(self) -> dict[str, Any]:
        """Returns the keys around the event list, which may lead or trail it."""
        return self._metadata

    def __iter__(self) -> Iterator[tuple[bytes, list[Event]]]:
        is_first = not self.has_more
        self._metadata = {}
        self.has_more = self._closed = self.lost_metadata = False
        if not self._read_head():
            if is_first:
                raise InputError("no_events", str(self._damage or 'no "traceEvents" list was found'))
            return
        while not self.has_more:
            offset_before, was_at_end = self._offset, self._at_end
            run = (not self._closed and self._whole_run()) or self._forgiving_run()
            if run[1]:
                yield run
            if self._list_ends > MAX_LIST_ENDS:
                message = f"event lists begin or end more than the limit of {MAX_LIST_ENDS} times"
                self._damage, self.has_more = DamagedStream(message, "over_limit"), False
                break
            stuck = self._offset == offset_before
            if was_at_end and (stuck or not self._buffer):
                break
            if stuck and len(self._buffer) > MAX_EVENT_BYTES:
                message = f"an event is larger than the limit of {MAX_EVENT_BYTES // 10**6} MB"
                self._damage = DamagedStream(message, "over_limit")
                break
            # Doubling keeps one huge event from being scanned once per piece.
            self._read(len(self._buffer) if stuck else 1)
        self._finish()

    @property
    def _offset(self) -> int:
        return self._read_bytes - len(self._buffer)

    def _read(self, at_least_bytes: int) -> None:
        parts = [self._buffer]
        goal_bytes = self._read_bytes + max(at_least_bytes, 1)
        try:
            while self._read_bytes < goal_bytes:
                parts.append(next(self._pieces))
                self._read_bytes += len(parts[-1])
        except StopIteration:
            self._at_end = True
        except DamagedStream as error:
            self._at_end, self._damage = True, error
        self._buffer = b"".join(parts)

    def _lose(self, kind: str, message: str, count: int = 1) -> None:
        self.partial = True
        self._problems.add(kind, message, Severity.LOSS, count)

    def _read_head(self) -> bool:
        while not (start := _BARE_LIST.match(self._buffer) or EVENT_LIST.search(self._buffer)):
            if len(self._buffer) > MAX_METADATA_BYTES:
                message = f"no event list starts within the limit of {MAX_METADATA_BYTES // 10**6} MB"
                raise InputError("over_limit", message)
            if self._at_end:
                return False
            self._read(len(self._buffer))
        self._is_bare = start.re.pattern == _BARE_LIST.pattern
        if not self._is_bare and self._take_keys(self._buffer[: start.end()] + b"]}") is None:
            self.lost_metadata = True
            self._lose("lost_metadata", "some of the keys before the event list are unreadable")
        self._buffer = self._buffer[start.end() :]
        return True

    def _take_keys(self, text: bytes) -> int | None:
        """Adds an object's keys to the metadata. Returns its length, or None if it never closes."""
        try:
            found, length = msgspec.json.decode(text, type=dict[str, Any]), len(text)
        except _DECODE_ERRORS:
            start = text.find(b"{")
            end = json_repair.parse_object(text.decode("latin-1"), start)[1]
            repaired, _ = json_repair.parse_object(text[start:end].decode("utf-8", "replace"))
            self._metadata = json.loads(json_repair.dump(repaired)) | self._metadata
            return end
        self._metadata = found | self._metadata
        return length

    def _read_tail(self) -> None:
        """Takes the keys after the list, and leaves in the buffer whatever follows the trace."""
        while True:
            keys = self._buffer.lstrip(b", \t\r\n")
            try:
                strict = strict_object("{" + keys.decode("latin-1"), 0)
                if strict or len(keys) > _DAMAGED_TAIL_BYTES:
                    break
            except Incomplete:
                strict = None
            if self._at_end or len(keys) > MAX_METADATA_BYTES:
                break
            self._read(len(self._buffer))
        length = self._take_keys((b"{" + keys)[: strict[1] if strict else None])
        self.lost_metadata |= length is None
        if length is None and not self._damage:  # which is reported at the end
            self._lose(
                "truncated", f"the keys after the event list, from byte {self._offset:,}, are cut short"
            )
        self._buffer = keys[length - 1 :] if length else keys

    def _finish(self) -> None:
        self.lost_metadata |= not (self._closed or self._is_bare)
        is_whole = self._closed or (self._may_stay_open and self._is_bare and not self._buffer)
        if not self.has_more and (self._damage or not is_whole):
            cause = self._damage or DamagedStream("the event list is never closed")
            self._lose(cause.kind, f"{cause}; kept the events before byte {self._offset:,} of the JSON")

    def _whole_run(self) -> tuple[bytes, list[Event]] | None:
        if not (run := last_run(self._buffer)):
            return None
        try:
            events = self._decode(run[0])
        except _DECODE_ERRORS:
            return None
        self._buffer = run[1]
        return run[0], events

    def _forgiving_run(self) -> tuple[bytes, list[Event]]:
        salvage = Salvage(self._buffer.decode("latin-1"), self._at_end)
        events: list[bytes] = []
        found = None
        for piece in salvage:
            found = piece.found
            if found is Found.NEW_TRACE or (self._closed and found in (Found.VALID, Found.REPAIRED)):
                self._second_writer(piece)
            if found in (Found.VALID, Found.REPAIRED):
                self._keep(piece, salvage, events)
            elif found is Found.STRAY:
                self._count_repair(piece)
            elif found is Found.RUBBLE or (found is Found.CUT and self._closed):
                self._skip(piece)
            elif found is Found.CUT:
                salvage.at = piece.start
                break
        self._buffer = self._buffer[salvage.at :]
        self._list_ends += found in (Found.LIST_END, Found.NEW_TRACE)
        if found is Found.LIST_END and not self._closed:
            self._closed = True
            if not self._is_bare:
                self._read_tail()
        run = b"[" + b",".join(events) + b"]"
        return run, self._decode(run)

    def _second_writer(self, piece: Piece) -> None:
        self.has_more = piece.found is Found.NEW_TRACE
        self._closed &= self.has_more
        what = "another trace begins" if self.has_more else "events follow the end of the list"
        where = f"byte {self._offset + piece.start:,} of the JSON"
        self._lose("two_writers", f"{what} at {where}, as if two processes wrote the file")

    def _keep(self, piece: Piece, salvage: Salvage, events: list[bytes]) -> None:
        event = self._buffer[piece.start : piece.end]
        if piece.found is Found.VALID and self._is_valid(event):
            events.append(event)
            return
        event = json_repair.dump(
            self._coerce(piece.fields or salvage.fields(piece.start, piece.end))
        ).encode()
        if _EVENT_TYPE.search(event) and self._is_valid(event):
            events.append(event)
            self._count_repair(piece)
        else:
            self._skip(piece)

    def _count_repair(self, piece: Piece) -> None:
        message = f"malformed events were repaired, {self._first_at(piece)}"
        self._problems.add("repaired_event", message, Severity.WARNING)

    def _skip(self, piece: Piece) -> None:
        text = self._buffer[piece.start : piece.end]
        count = len(_EVENT_TYPE.findall(text))
        if count or not self._closed:
            self._lose("lost_event", f"unreadable events were left out, {self._first_at(piece)}", count or 1)
        elif text.strip(b"\0\x1a \t\r\n") and not self.lost_metadata:
            message = f"text after the end of the trace was passed over, {self._first_at(piece)}"
            self._problems.add("trailing_text", message, Severity.WARNING)

    def _first_at(self, piece: Piece) -> str:
        return f"the first at byte {self._offset + piece.start:,} of the JSON"

    def _is_valid(self, event: bytes) -> bool:
        try:
            self._decode(b"[" + event + b"]")
        except _DECODE_ERRORS:
            return False
        return True
