"""Walks a stretch of an event list one event at a time, repairing what it can and skipping the rest.

Each attempt looks only a few events ahead, so the cost stays linear however dense the damage is.
"""

import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.io import json_repair

EVENT_START = r'\{\s*"(?:ph|name|cat|pid|tid|ts|dur|id|args|bp|s|cname)"\s*:'
_TRACE_START = (
    r'\{\s*"(?:schemaVersion|deviceProperties|distributedInfo|baseTimeNanoseconds|traceEvents)"\s*:'
)
_EVENT = regex(EVENT_START)
_RESUME = regex(f"(?P<trace>{_TRACE_START})|{EVENT_START}")
_TRACE = regex(_TRACE_START)
_SEPARATORS = regex(r"[\s,]*+", re.ASCII)
_LIST_END = regex(r'\}\s*+,?\s*+(?=\]\s*+(?:,\s*+"\w+"\s*:|\}?\s*+$))')
_EVENT_TYPE = regex(r'"ph"\s*:\s*"(\w)"')
_NEXT_ITEM = regex(r'[\s,]*+\{\s*+["}]')
_HOLE = "\0" * 32  # what a crash or a second writer leaves where blocks were never written
_LOOK_AHEAD_EVENTS = 6
_PATIENCE = 100
_SCAN = json.JSONDecoder(parse_int=str, parse_float=str).scan_once  # type: ignore[attr-defined]


class Found(Enum):
    VALID = auto()
    REPAIRED = auto()
    STRAY = auto()  # a closing brace too many
    RUBBLE = auto()  # unreadable text between two events
    CUT = auto()  # unreadable text that runs to the end of the file
    LIST_END = auto()
    NEW_TRACE = auto()


class Piece(NamedTuple):
    found: Found
    start: int
    end: int
    fields: dict[str, Any] | None = None  # of a repaired event


class Incomplete(Exception):
    """The text is valid as far as it goes."""


def strict_object(text: str, at: int) -> tuple[dict[str, Any], int] | None:
    """Returns the valid object at `at`, with numbers as text, and its end."""
    if text[at : at + 1] != "{":
        return None
    # A failure costs the scanner time in proportion to its offset, so it gets a slice.
    size = 1 << 11
    while True:
        part = text[at : at + size]
        try:
            fields, length = _SCAN(part, 0)
        except json.JSONDecodeError as error:
            failed_at = len(part) if error.msg.startswith("Unterminated") else error.pos
        except StopIteration as error:
            failed_at = error.value
        except RecursionError:
            return None
        else:
            return fields, at + length
        if failed_at < len(part) - 16:
            return None
        if at + size >= len(text):
            raise Incomplete
        size *= 8


class Salvage:
    """A walk through damaged JSON that keeps what it can.

    `text` has one character per byte. Unless it is `final`, the walk stops where it needs more.
    """

    def __init__(self, text: str, final: bool) -> None:
        self._text, self._final = text, final
        self.at = 0

    def __iter__(self) -> Iterator[Piece]:
        text = self._text
        while True:
            self.at = at = _SEPARATORS.match(text, self.at).end()  # type: ignore[union-attr]
            if at == len(text):
                return
            try:
                if text[at] == "]":
                    piece = Piece(Found.LIST_END, at, at + 1)
                elif _TRACE.match(text, at):
                    piece = Piece(Found.NEW_TRACE, at, at)
                else:
                    piece = self._event(at) or self._rubble(at)
            except Incomplete:
                return
            self.at = piece.end
            yield piece
            if piece.found in (Found.LIST_END, Found.NEW_TRACE):
                return

    def _strict(self, at: int) -> tuple[dict[str, Any], int] | None:
        try:
            return strict_object(self._text, at)
        except Incomplete:
            if self._final:
                return None
            raise

    def _event(self, at: int) -> Piece | None:
        text = self._text
        if text[at] != "{":
            return None
        strict = self._strict(at)
        # With no time, it may be only the part of an event up to a quote and a brace in its name.
        if strict and "ph" in strict[0] and ("ts" in strict[0] or strict[0]["ph"] == "M"):
            return Piece(Found.VALID, at, strict[1])
        if strict and _NEXT_ITEM.match(text, strict[1]):
            return Piece(Found.VALID, at, strict[1]) if "ph" in strict[0] else None
        starts = [match.start() for match in islice(_EVENT.finditer(text, at + 1), _LOOK_AHEAD_EVENTS)]
        if len(starts) == _LOOK_AHEAD_EVENTS:
            limit = starts[-1]
        elif self._final:
            limit = len(text)
        else:
            raise Incomplete
        fields, length = json_repair.parse_object(text[at:limit])
        if length is None or len(str(fields.get("ph"))) != 1 or text.find(_HOLE, at, at + length) >= 0:
            return None
        end = at + length
        if strict and strict[1] == end:
            return Piece(Found.VALID, at, end)
        # A string that never closes runs on into the next event, and would take that one's timing.
        if any((inner := self._strict(start)) and inner[1] == end for start in starts if start < end):
            return None
        return Piece(Found.REPAIRED, at, end, fields if text[at:end].isascii() else self.fields(at, end))

    def fields(self, start: int, end: int) -> dict[str, Any]:
        text = self._text[start:end].encode("latin-1").decode("utf-8", "replace")
        return json_repair.parse_object(text)[0]

    def _rubble(self, at: int) -> Piece:
        text = self._text
        if strict := self._strict(at):
            return Piece(Found.RUBBLE, at, strict[1])
        end = self._resume(at + 1)
        if end is None:
            if not self._final:
                raise Incomplete
            if not (closer := _LIST_END.search(text, at)):
                return Piece(Found.CUT, at, len(text))
            end = closer.end()
        rubble = text[at:end].rstrip(", \t\r\n")
        if not rubble.strip("} \t\r\n"):
            return Piece(Found.STRAY, at, end)
        # One event whose arguments are beyond repair still has its timing.
        if rubble.count('"ts"') == 1 and rubble.endswith("}") and _HOLE not in rubble:
            fields, event_type = self._before_args(at), _EVENT_TYPE.search(rubble)
            if fields and event_type:  # Ascend writes the type last
                return Piece(Found.REPAIRED, at, end, fields | {"ph": event_type[1]})
        return Piece(Found.RUBBLE, at, end)

    def _resume(self, at: int) -> int | None:
        """Returns where the next event or trace begins."""
        for tries, match in enumerate(_RESUME.finditer(self._text, at)):
            start = match.start()
            # So many false starts are one deep nest, and only a sibling can end it.
            if tries > _PATIENCE and "}" not in self._text[max(start - 32, 0) : start]:
                continue
            if match["trace"] or self._event(start) or self._before_args(start):
                return start
        return None

    def _before_args(self, at: int) -> dict[str, Any] | None:
        """Returns the fields that precede an event's arguments, if they hold its timing."""
        following = _EVENT.search(self._text, at + 1)
        args_at = self._text.find('"args"', at, following.start() if following else None)
        fields = self.fields(at, args_at) if args_at > at and self._text[at] == "{" else {}
        return fields if {"ts", "dur"} <= fields.keys() else None
