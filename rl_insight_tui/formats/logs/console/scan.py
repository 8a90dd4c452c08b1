"""The one pass over a console's bytes. It picks the lines that some patterns want, a chunk at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import concat
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console import clock
from rl_insight_tui.formats.logs.console.chunk import Chunk
from rl_insight_tui.formats.logs.growing import MAX_LINE_BYTES, note_long_line

CHUNK_BYTES = 7_000_000  # Smaller ones cost more calls, and larger ones fresh pages from the kernel.


@dataclass(frozen=True, kw_only=True)
class Wanted:
    # In Rust's syntax. It meets the raw line, with any prefix and colour codes, so it has no anchor.
    # It is ten times quicker if each of its branches begins with a literal word, and it has no `\b`.
    pattern: str
    before: int = 0  # how many lines around a match are picked too. Empty lines do not count
    after: int = 0
    timed: bool = False  # whether the clock must know the timestamps nearest to its lines
    is_raw: bool = False  # whether colour codes may stay in the text, which is quicker for a frequent kind


class Picked(NamedTuple):
    lines: list[pl.DataFrame | None]  # `chunk.LINES`, for each that is wanted. None in place of no rows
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
            data = b"".join([self._place.carried, memoryview(self._buffer)[: self._whole_bytes]])
            del self._buffer[: self._whole_bytes]
            self._whole_bytes = 0
            picked, self._place = self._pick(data)
            self._take(picked)

    def open_line(self) -> tuple[Picked, bool]:
        """After `flush`: the last line, which stays for the next time, and whether it lacks a line end."""
        if not self._buffer:
            return Picked([None] * len(self._wanted), None), False
        return self._pick(self._place.carried + self._buffer + b"\n")[0], not self._buffer.endswith(b"\r")

    def _pick(self, data: bytes) -> tuple[Picked, _Place]:
        """`data` begins with the carried lines."""
        place = self._place
        lines = Chunk(data, place.offset - len(place.carried))
        first_line = place.line - place.carried.count(b"\n")
        frames: list[pl.DataFrame | None] = [None] * len(self._wanted)
        picked_to, timed = dict(place.picked_to), []
        for at, matches in enumerate(lines.matches([each.pattern for each in self._wanted])):
            wanted = self._wanted[at]
            rows = lines.around(matches, wanted.before, wanted.after)
            rows = rows[lines.offsets[rows] > picked_to.get(at, -1)]
            if len(rows):
                frames[at] = lines.frame(rows, matches, first_line, wanted.is_raw)
                picked_to[at] = int(lines.offsets[rows[-1]])
                timed += [rows] if wanted.timed else []
        stamps, carried = clock.stamps_near(lines, np.sort(concat(timed))), lines.last(self._reach)
        after = _Place(
            place.offset + len(data) - len(place.carried),
            first_line + lines.newlines,
            carried if len(carried) < CHUNK_BYTES else b"",
            picked_to,
        )
        return Picked(frames, stamps), after
