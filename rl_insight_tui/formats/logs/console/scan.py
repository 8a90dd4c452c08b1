"""The one pass over a console's bytes. It picks the lines that some patterns want, a chunk at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console import clock
from rl_insight_tui.formats.logs.growing import MAX_LINE_BYTES, note_long_line

CHUNK_BYTES = 4 << 20
_NEWLINE, _RETURN = b"\n\r"
_INVISIBLE = r"\x1b\[[0-9;?]*[A-Za-z]|\x00"
# The columns of the picked lines. What `\r` ends counts as a line too, as each state of a progress bar does.
LINES = pl.Schema(
    {
        "offset": pl.Int64(),  # of its first byte, in the decompressed text. It orders the lines
        "line": pl.Int64(),  # from 1, as `grep -n` counts
        "text": pl.String(),  # without its line end and colour codes
        "is_match": pl.Boolean(),  # or it only lies around one
        "is_redrawn": pl.Boolean(),  # `\r` ends it, so that what follows was written over it
    }
)


@dataclass(frozen=True, kw_only=True)
class Wanted:
    # In Rust's syntax. It meets the raw line, with any prefix and colour codes, so it has no anchor.
    # It is quickest with a literal word in it, and with no `\b`.
    pattern: str
    before: int = 0  # how many lines around a match are picked too. Empty lines do not count
    after: int = 0
    timed: bool = False  # whether the clock must know the timestamps nearest to its lines


class Picked(NamedTuple):
    lines: list[pl.DataFrame | None]  # LINES, for each that is wanted. None in place of no rows
    stamps: pl.DataFrame | None  # for `clock.Clock`


@dataclass(frozen=True)
class _Place:
    """Where the next chunk begins. It starts with the last few lines again, for the matches near its edge."""

    offset: int = 0
    line: int = 1
    carried: bytes = b""  # which lie before `offset` and `line`
    picked_to: dict[int, int] = field(default_factory=dict)  # by pattern: the offset of its last line


class Scanner:
    def __init__(
        self, wanted: Sequence[Wanted], take: Callable[[Picked], None], problems: ProblemLog
    ) -> None:
        self._wanted, self._take, self._problems = wanted, take, problems
        self._any = "|".join(f"(?:{each.pattern})" for each in wanted)
        self._reach = max(max(each.before, each.after) for each in wanted)
        self._place, self._buffer = _Place(), bytearray()
        self._whole_bytes = 0  # of the buffer, up to its last line end
        self._is_skipping = False  # the rest of a line that is over the limit

    def feed(self, data: bytes) -> None:
        if self._is_skipping:
            ends = [at for at in (data.find(b"\n"), data.find(b"\r")) if at >= 0]
            data, self._is_skipping = self._skip(data, min(ends, default=len(data))), not ends
        if (
            data.startswith(b"\0") and not self._buffer
        ):  # A log that was truncated under its writer starts so.
            data = self._skip(data, len(data) - len(data.lstrip(b"\0")))
        searched_from = max(len(self._buffer) - 1, 0)
        self._buffer += data
        # A last `\r` may be the first half of `\r\n`.
        last = max(self._buffer.rfind(b"\n", searched_from), self._buffer.rfind(b"\r", searched_from, -1))
        self._whole_bytes = max(self._whole_bytes, last + 1)
        if self._whole_bytes >= CHUNK_BYTES:
            self.flush()
        if len(self._buffer) - self._whole_bytes > MAX_LINE_BYTES:
            self.flush()
            note_long_line(self._problems)
            self._place = replace(self._place, offset=self._place.offset + len(self._buffer), carried=b"")
            self._buffer, self._is_skipping = bytearray(), True

    def _skip(self, data: bytes, count: int) -> bytes:
        self._place = replace(self._place, offset=self._place.offset + count, carried=b"")
        return data[count:]

    def flush(self) -> None:
        """Hands on every whole line."""
        if self._whole_bytes:
            chunk = bytes(memoryview(self._buffer)[: self._whole_bytes])
            del self._buffer[: self._whole_bytes]
            self._whole_bytes = 0
            picked, self._place = self._pick(chunk)
            self._take(picked)

    def open_line(self) -> tuple[Picked, bool]:
        """After `flush`: the last line, which stays for the next time, and whether it lacks a line end."""
        if not self._buffer:
            return Picked([None] * len(self._wanted), None), False
        return self._pick(bytes(self._buffer) + b"\n")[0], not self._buffer.endswith(b"\r")

    def _pick(self, chunk: bytes) -> tuple[Picked, _Place]:
        place = self._place
        lines = _Lines(place.carried + chunk, place.offset - len(place.carried))
        first_line = place.line - place.carried.count(b"\n")
        found = np.flatnonzero(lines.text.str.contains(self._any).to_numpy())
        frames: list[pl.DataFrame | None] = [None] * len(self._wanted)
        picked_to, timed = dict(place.picked_to), []
        if len(found):
            some = (lines.text if len(found) == len(lines.text) else lines.text.gather(found)).to_frame(
                "text"
            )
            tests = (
                pl.col("text").str.contains(w.pattern).alias(str(at)) for at, w in enumerate(self._wanted)
            )
            for at, is_match in enumerate(some.select(tests).to_numpy().T):
                wanted, matches = self._wanted[at], found[is_match]
                rows = lines.around(matches, wanted.before, wanted.after)
                rows = rows[lines.offsets[rows] > picked_to.get(at, -1)]
                if len(rows):
                    frames[at] = lines.frame(rows, matches, first_line)
                    picked_to[at] = int(lines.offsets[rows[-1]])
                    timed += [rows] if wanted.timed else []
        stamps = clock.stamps_near(lines.text, lines.offsets, timed)
        filled = lines.filled
        carried = (
            lines.data[lines.starts[filled[-self._reach :][0]] :] if self._reach and len(filled) else b""
        )
        after = _Place(
            place.offset + len(chunk),
            first_line + int(lines.is_newline.sum()),
            carried if len(carried) < CHUNK_BYTES else b"",
            picked_to,
        )
        return Picked(frames, stamps), after


class _Lines:
    """Some bytes that end in a line end, as a column of lines."""

    def __init__(self, data: bytes, offset: int) -> None:
        self.data, self._bytes = data, np.frombuffer(data, np.uint8)
        plain = data.replace(b"\r", b"\n") if b"\r" in data else data
        self._ends = np.flatnonzero(np.frombuffer(plain, np.uint8) == _NEWLINE)
        self.starts = np.concatenate([[0], self._ends[:-1] + 1])
        self.offsets = self.starts + offset
        self.is_newline = self._bytes[self._ends] == _NEWLINE
        self.filled = np.flatnonzero(self._ends > self.starts)
        self.text = pl.Series([plain[:-1].decode("utf-8", "replace")]).str.split("\n")[0]

    def around(self, matches: Ints, before: int, after: int) -> Ints:
        if not (before or after) or not len(matches):
            return matches
        at, count = self.filled.searchsorted(matches), len(self.filled)
        opened = np.bincount((at - before).clip(0), minlength=count + 1)
        closed = np.bincount((at + after + 1).clip(max=count), minlength=count + 1)
        return self.filled[(opened - closed).cumsum()[:count] > 0]

    def frame(self, rows: Ints, matches: Ints, first_line: int) -> pl.DataFrame:
        following = self._bytes[(self._ends[rows] + 1).clip(max=len(self.data) - 1)]
        is_last = self._ends[rows] == len(self.data) - 1
        text = self.text if len(rows) == len(self.text) else self.text.gather(rows)
        if b"\x1b" in self.data or b"\0" in self.data:
            text = text.str.replace_all(_INVISIBLE, "")
        columns = (
            self.offsets[rows],
            (self.is_newline.cumsum() - self.is_newline)[rows] + first_line,
            text,
            np.isin(rows, matches, kind="table"),
            ~self.is_newline[rows] & (is_last | ((following != _NEWLINE) & (following != _RETURN))),
        )
        return pl.DataFrame(dict(zip(LINES, columns, strict=True)))
