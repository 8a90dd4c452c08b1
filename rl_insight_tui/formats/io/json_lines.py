"""Files with one JSON object to a line."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.io.json_salvage import EVENT_START
from rl_insight_tui.formats.io.text import lines

_FIRST_LINE = regex(rb"\s*+(?=" + EVENT_START.encode() + rb")([^\n]{0,60000}\})[ \t\r,]*+(?:\n|\Z)")


def objects(path: Path, lose: Callable[[str, str], None]) -> Iterator[dict[Any, Any]]:
    for number, line in enumerate(lines(path, lose), 1):
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError:
            value = _second_try(line)
        if isinstance(value, dict):
            yield value
        elif line.strip("\x1a \t\r\n"):  # the message never quotes a line, which may hold a secret
            lose("lost_event", f"unreadable lines were left out, the first at line {number:,}")


def _second_try(line: str) -> Any:
    """Allows control bytes, NaN and a comma after the object."""
    import json

    try:
        return json.loads(line.rstrip(", \t\r\n"), strict=False)
    except (ValueError, RecursionError):
        return None


def is_event_lines(head: bytes) -> bool:
    """Whether the first line is a whole Chrome trace event."""
    line = _FIRST_LINE.match(head)
    return bool(line and b'"ph"' in line[1] and b'"traceEvents"' not in line[1])


def as_event_list(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Rewrites Chrome events that come one to a line as a list. Anything else passes through."""
    last = next(pieces, b"")
    if not is_event_lines(last):
        yield last
        yield from pieces
        return
    for piece in chain([b"[" + last], pieces):
        yield piece.replace(b"}\n{", b"},{").replace(b"}\r\n{", b"},\n{")
        last = piece.rstrip(b", \t\r\n") or last
    if last.endswith(b"}"):
        yield b"]"
