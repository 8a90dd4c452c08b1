"""The one pass over a console's bytes. It picks the lines that some patterns want, a chunk at a time."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, concat
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console import clock
from rl_insight_tui.formats.logs.console.chunk import Chunk
from rl_insight_tui.formats.logs.growing import MAX_LINE_BYTES, note_long_line

CHUNK_BYTES = 4_000_000  # Smaller ones cost more calls, and larger ones fresh pages from the kernel.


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
    # These are the `chunk.LINES` of each that is wanted, or None. Each frame is made when its turn comes.
    lines: Iterable[pl.DataFrame | None]
    stamps: pl.DataFrame | None  # for `clock.Clock`


class Scanner:
    def __init__(
        self, wanted: Sequence[Wanted], take: Callable[[Picked], None], problems: ProblemLog
    ) -> None:
        self._wanted, self._take, self._problems = wanted, take, problems
        self._reach = max(max(each.before, each.after) for each in wanted)
        self._patterns = tuple(each.pattern for each in wanted)
        self._buffer, self._offset, self._line = bytearray(), 0, 1  # The buffer begins there.
        self._carried = b""  # A chunk starts with the last few lines again, for the matches near its edge.
        self._picked_to: dict[int, int] = {}  # By pattern, it has the offset of the last line.
        self._searcher = ThreadPoolExecutor(1)
        self._ahead: tuple[Chunk, Future[dict[str, Ints]]] | None = None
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
        last = self._buffer.rfind(b"\n", searched_from)
        last = max(last, self._buffer.rfind(b"\r", max(last, searched_from), -1))
        self._whole_bytes = max(self._whole_bytes, last + 1)
        if self._whole_bytes >= CHUNK_BYTES:
            self._search_ahead()
        if len(self._buffer) - self._whole_bytes > MAX_LINE_BYTES:
            self.flush()
            note_long_line(self._problems)
            self._offset, self._carried = self._offset + len(self._buffer), b""
            self._buffer, self._is_skipping = bytearray(), True

    def drop(self, wanted: Wanted) -> None:
        """Hands on no more of these lines."""
        self._patterns = tuple(each for each in self._patterns if each != wanted.pattern)

    def _skip(self, data: bytes, count: int) -> bytes:
        self._offset, self._carried = self._offset + count, b""
        return data[count:]

    def _chunk(self, text: bytes | memoryview) -> Chunk:
        carried = self._carried
        return Chunk(
            b"".join([carried, text]), self._offset - len(carried), self._line - carried.count(b"\n")
        )

    def _next_chunk(self) -> Chunk:
        """Takes the whole lines out of the buffer."""
        chunk = self._chunk(memoryview(self._buffer)[: self._whole_bytes])
        del self._buffer[: self._whole_bytes]
        self._offset, self._line, self._whole_bytes = self._offset + self._whole_bytes, chunk.next_line, 0
        self._carried = carried if len(carried := chunk.last(self._reach)) < CHUNK_BYTES else b""
        return chunk

    def _search_ahead(self) -> None:
        """Other cores search a chunk while this thread parses the one before, and reads the next."""
        chunk = self._next_chunk()
        ahead = chunk, self._searcher.submit(chunk.matches, self._patterns, clock.HINT)
        self._catch_up()
        self._ahead = ahead

    def _catch_up(self) -> None:
        if self._ahead:
            (chunk, search), self._ahead = self._ahead, None
            self._take(self._pick(chunk, search.result(), self._picked_to))

    def flush(self) -> None:
        """Hands on every whole line."""
        self._catch_up()
        if self._whole_bytes:
            chunk = self._next_chunk()
            self._take(self._pick(chunk, chunk.matches(self._patterns, clock.HINT), self._picked_to))

    def open_line(self) -> tuple[Picked, bool]:
        """After `flush`: the last line, which stays for the next time, and whether it lacks a line end."""
        if not self._buffer:
            return Picked([None] * len(self._wanted), None), False
        chunk = self._chunk(bytes(self._buffer) + b"\n")
        picked = self._pick(chunk, chunk.matches(self._patterns, clock.HINT), dict(self._picked_to))
        return picked, not self._buffer.endswith(b"\r")

    def _pick(self, chunk: Chunk, found: dict[str, Ints], picked_to: dict[int, int]) -> Picked:
        """Leaves out the lines up to `picked_to`, and moves that on."""
        picked: dict[int, Ints] = {}
        for at, wanted in enumerate(self._wanted):
            if (matches := found.get(wanted.pattern)) is not None:
                rows = chunk.around(matches, wanted.before, wanted.after)
                if len(rows := rows[chunk.offsets[rows] > picked_to.get(at, -1)]):
                    picked[at], picked_to[at] = rows, int(chunk.offsets[rows[-1]])
        frames = (
            chunk.frame(picked[at], found[each.pattern], each.is_raw)
            if at in picked and each.pattern in self._patterns
            else None
            for at, each in enumerate(self._wanted)
        )
        timed = concat(rows for at, rows in picked.items() if self._wanted[at].timed)
        return Picked(frames, clock.stamps_near(chunk, np.sort(timed)))
