"""Files with one JSON object to a line."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from rl_insight_tui.formats.json_runs import MAX_EVENT_BYTES
from rl_insight_tui.formats.json_salvage import EVENT_START
from rl_insight_tui.formats.streams import DamagedStream, read_pieces

_FIRST_LINE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*+(?=" + EVENT_START.encode() + rb")([^\n]{0,60000}\})[ \t\r,]*+(?:\n|\Z)"
)


def lines(path: Path, lose: Callable[[str, str], None]) -> Iterator[bytes]:
    """`lose` is given the kind and the message of any damage."""
    rest = b""
    try:
        for number, piece in enumerate(read_pieces(path)):
            *whole, rest = (rest + piece if number else piece.removeprefix(codecs.BOM_UTF8)).split(b"\n")
            yield from whole
            if len(rest) > MAX_EVENT_BYTES:
                raise DamagedStream(
                    f"a line is over the limit of {MAX_EVENT_BYTES // 10**6} MB", "over_limit"
                )
    except DamagedStream as error:
        lose(error.kind, f"{error}; kept the lines before")
    else:
        yield rest


def objects(path: Path, lose: Callable[[str, str], None]) -> Iterator[dict[Any, Any]]:
    for number, line in enumerate(lines(path, lose), 1):
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError:
            value = _second_try(line)
        if isinstance(value, dict):
            yield value
        elif line.strip(b"\x1a \t\r"):  # the message never quotes a line, which may hold a secret
            lose("lost_event", f"unreadable lines were left out, the first at line {number:,}")


def _second_try(line: bytes) -> Any:
    """Allows bad UTF-8, control bytes, NaN and a comma after the object."""
    import json

    try:
        return json.loads(line.decode("utf-8", "replace").rstrip(", \t\r"), strict=False)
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
    for piece in chain([b"[" + last.removeprefix(codecs.BOM_UTF8)], pieces):
        yield piece.replace(b"}\n{", b"},{").replace(b"}\r\n{", b"},\n{")
        last = piece.rstrip(b", \t\r\n") or last
    if last.endswith(b"}"):
        yield b"]"
