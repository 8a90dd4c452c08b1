"""Streams the event array of a JSON trace as runs of whole events.

A run is cut where the text looks like the boundary of two events, and the cut is proven by
parsing: a run that starts at a true boundary is valid JSON only if it also ends at one. Only a
run that fails takes the slow path, event by event, so damage costs little and stays local.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats import json_repair
from rl_insight_tui.formats.streams import DamagedStream

MAX_EVENT_BYTES = 64_000_000
MAX_METADATA_BYTES = 64_000_000

Event = TypeVar("Event")

_BOM = b"\xef\xbb\xbf"
_BARE_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[")
_EVENT_ARRAY = re.compile(rb'"traceEvents"\s*:\s*\[')
_NEXT_EVENT = r'\{\s*"(?:ph|name|cat|pid|tid|ts|dur|id|args|bp|s|cname)"\s*:'
_BOUNDARY = re.compile(rb"\}\s*,\s*(?=" + _NEXT_EVENT.encode() + rb")")
# Not after a colon, where it would be the "args" of the same event.
_RESUME = re.compile(r"[^:\s]\s*(?=" + _NEXT_EVENT + ")")
_SEPARATORS = re.compile(r"[\s,]*", re.ASCII)
_AFTER_EVENTS = re.compile(r'\]\s*(?:,\s*"[^"\n]*"\s*:|,?\s*\}?\s*$)')
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SCAN = json.JSONDecoder(strict=False, parse_int=str, parse_float=str).scan_once  # type: ignore[attr-defined]


class EventArray(Generic[Event]):
    """Iterate for (valid JSON array, its events). Afterwards, read `metadata` and `partial`."""

    def __init__(
        self,
        pieces: Iterator[bytes],
        decode: Callable[[bytes], list[Event]],
        coerce: Callable[[dict[str, Any]], dict[str, Any]],
        problems: ProblemLog,
    ) -> None:
        self._pieces, self._decode, self._coerce, self._problems = pieces, decode, coerce, problems
        self._buffer = b""
        self._read_bytes = 0
        self._head = self._tail = b""
        self._at_end = self._closed = False
        self._damage: str | None = None

    @property
    def partial(self) -> bool:
        return self._damage is not None

    def __iter__(self) -> Iterator[tuple[bytes, list[Event]]]:
        self._skip_head()
        while not self._closed:
            size_before = len(self._buffer)
            run = self._whole_run() or self._forgiving_run()
            if run[1]:
                yield run
            if self._at_end:
                if len(self._buffer) == size_before or not self._buffer:
                    break
            elif len(self._buffer) > MAX_EVENT_BYTES:
                self._damage = f"an event is larger than {MAX_EVENT_BYTES // 10**6} MB"
                break
            else:
                # Doubling keeps one huge event from being scanned once per piece.
                self._read(len(self._buffer) if len(self._buffer) == size_before else 1)
        self._finish()

    def metadata(self) -> dict[str, Any]:
        """The keys around the event array, which may lead or trail it."""
        found: dict[str, Any] = {}
        for text in (self._head + b"]}", b"{" + self._tail.lstrip(b", \t\r\n")):
            try:
                found.update(msgspec.json.decode(text, type=dict[str, Any]))
            except _DECODE_ERRORS:
                repaired, _ = json_repair.parse_object(text.decode("utf-8", "replace"))
                found.update(json.loads(json_repair.dump(repaired)))
        return found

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
            self._at_end, self._damage = True, str(error)
        self._buffer = b"".join(parts)

    def _skip_head(self) -> None:
        while not (start := _BARE_ARRAY.match(self._buffer) or _EVENT_ARRAY.search(self._buffer)):
            if self._at_end or len(self._buffer) > MAX_METADATA_BYTES:
                raise InputError("no_events", self._damage or 'no "traceEvents" list was found')
            self._read(len(self._buffer))
        self._head = self._buffer[: start.end()].removeprefix(_BOM).lstrip()
        self._buffer = self._buffer[start.end() :]

    def _finish(self) -> None:
        if self._closed:
            if not self._at_end:
                self._read(MAX_METADATA_BYTES)
            self._tail = self._buffer
        else:
            self._damage = self._damage or "the event list is never closed"
        if self._damage:
            offset = self._read_bytes - (0 if self._closed else len(self._buffer))
            message = f"{self._damage}; kept the events before byte {offset:,} of the JSON"
            self._problems.add("truncated", message, Severity.LOSS)

    def _whole_run(self) -> tuple[bytes, list[Event]] | None:
        buffer = self._buffer
        for reach_bytes in (1 << 11, 1 << 15, len(buffer)):
            cuts = list(_BOUNDARY.finditer(buffer, max(0, len(buffer) - reach_bytes)))
            if cuts:
                text = b"".join((b"[", memoryview(buffer)[: cuts[-1].start() + 1], b"]"))
                try:
                    events = self._decode(text)
                except _DECODE_ERRORS:
                    return None
                self._buffer = buffer[cuts[-1].end() :]
                return text, events
        return None

    def _forgiving_run(self) -> tuple[bytes, list[Event]]:
        text = self._buffer.decode("latin-1")  # one character per byte keeps the offsets
        events: list[bytes] = []
        at = 0
        while (at := _SEPARATORS.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == "]" and (self._at_end or text[at + 1 :].strip()) and _AFTER_EVENTS.match(text, at):
                self._closed, at = True, at + 1
                break
            end = self._take_event(text, at, events)
            if end is None:
                break
            at = end
        self._buffer = self._buffer[at:]
        run = b"[" + b",".join(events) + b"]"
        return run, self._decode(run)

    def _take_event(self, text: str, at: int, events: list[bytes]) -> int | None:
        """Append the event at `at` and return its end, or None if more text is needed."""
        end = _strict_end(text, at)
        if end is not None:
            event = self._buffer[at:end]
            if self._is_valid(event):
                events.append(event)
            else:
                self._keep_repaired(json_repair.parse_object(event.decode("utf-8", "replace"))[0], at, events)
            return end
        return self._take_damaged(text, at, events)

    def _take_damaged(self, text: str, at: int, events: list[bytes]) -> int | None:
        # The next event that parses bounds the damage. Look-alikes inside a name do not parse.
        resume = at
        while match := _RESUME.search(text, resume):
            resume = match.end()
            if _strict_end(text, resume) or _closes_event(text, match.start()):
                break
        if not match and not self._at_end:
            return None
        limit = resume if match else len(text)
        piece = self._buffer[at:limit].decode("utf-8", "surrogateescape")
        fields, end = json_repair.parse_object(piece) if piece.startswith("{") else ({}, None)
        if end is None and not match:
            closer = _AFTER_EVENTS.search(text, at) if self._damage is None else None
            if not closer or ("}" not in text[closer.start() :] and self._head != b"["):
                return None  # the file stops inside this event
            limit = max(closer.start(), at + 1)
        elif end is not None:
            limit = at + len(piece[:end].encode("utf-8", "surrogateescape"))
            fields, _ = json_repair.parse_object(self._buffer[at:limit].decode("utf-8", "replace"))
        # An event that never closes may have lost digits, unless it got as far as its arguments.
        self._keep_repaired(fields if end is not None or "dur" in list(fields)[:-1] else {}, at, events)
        return limit

    def _keep_repaired(self, fields: dict[str, Any], at: int, events: list[bytes]) -> None:
        where = f"the first at byte {self._read_bytes - len(self._buffer) + at:,} of the JSON"
        event = json_repair.dump(self._coerce(fields)).encode()
        if "ph" in fields and self._is_valid(event):
            events.append(event)
            self._problems.add("repaired_event", f"malformed events were repaired, {where}", Severity.WARNING)
        else:
            self._problems.add("lost_event", f"unreadable events were left out, {where}", Severity.LOSS)

    def _is_valid(self, event: bytes) -> bool:
        try:
            self._decode(b"[" + event + b"]")
        except _DECODE_ERRORS:
            return False
        return True


def _strict_end(text: str, at: int) -> int | None:
    if text[at] != "{":
        return None
    # A failure costs the scanner time in proportion to its offset, so give it a short text first.
    for size in (1 << 12, len(text)):
        try:
            return at + int(_SCAN(text[at : at + size], 0)[1])
        except json.JSONDecodeError as error:
            if error.pos < size - 16 and not error.msg.startswith("Unterminated"):
                break
        except StopIteration as error:
            if error.value < size - 16:
                break
        except RecursionError:
            break
    return None


def _closes_event(text: str, comma_at: int) -> bool:
    """Whether a whole event, if a damaged one, ends before a comma here."""
    if text[comma_at] != ",":
        return False
    return text[max(0, comma_at - 64) : comma_at].rstrip().endswith("}") and text[comma_at + 1] in "\r\n "
