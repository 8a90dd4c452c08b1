"""Some megabytes of a console, searched natively.

Making a string of every line costs several times the search itself. So the search runs over blocks of
lines, and only the blocks with a match are split.
"""

from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.formats.logs.console.steps import INVISIBLE, visible

_BLOCK_LINES = 32
_FEW_LINES = 4000  # Up to so many, each line is a block, since a call costs more than their strings do.
_FEW_ROWS = 100  # So many lines are cut out of the bytes sooner than polars finds them.
_NO_TEXT = pl.Series(dtype=pl.String)
_NEWLINE, _RETURN = b"\n\r"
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


class Chunk:
    """Bytes that end in a line end. A row is the position of a line among them, and rows always rise."""

    def __init__(self, data: bytes, offset: int, line: int) -> None:
        self._data, self._bytes = data, np.frombuffer(data, np.uint8)
        plain = data.replace(b"\r", b"\n") if b"\r" in data else data
        self._ends = np.flatnonzero(np.frombuffer(plain, np.uint8) == _NEWLINE)
        self._starts = np.concatenate([[0], self._ends[:-1] + 1])
        self.offsets = self._starts + offset
        self._plain, self._block_lines = plain, _BLOCK_LINES if len(self._ends) > _FEW_LINES else 1
        self._is_newline = (
            np.full(len(self._ends), True) if plain is data else self._bytes[self._ends] == _NEWLINE
        )
        self._line, self.next_line = line, line + int(np.count_nonzero(self._is_newline))
        self._split_rows, self._split_text = ints([]), _NO_TEXT
        self._hint, self._hinted = "", ints([])  # The second has the blocks that match the first.

    @cached_property
    def _blocks(self) -> pl.Series:
        bounds = pairwise([*self._starts[:: self._block_lines].tolist(), len(self._plain)])
        text = memoryview(self._plain)
        return pl.Series([str(text[a : b - 1], "utf-8", "replace") for a, b in bounds], dtype=pl.String)

    def _split(self, blocks: Ints) -> tuple[Ints, pl.Series]:
        """The rows of some blocks and their text. The largest answer is kept, since it often serves again."""
        rows = (blocks[:, None] * self._block_lines + np.arange(self._block_lines)).ravel()
        rows = rows[rows < len(self._ends)]
        if (text := self._known_text(rows)) is None:
            text = _taken(self._blocks, blocks).str.split("\n").explode(empty_as_null=False)
            if len(rows) > len(self._split_rows):
                self._split_rows, self._split_text = rows, text
        return rows, text

    def _known_text(self, rows: Ints) -> pl.Series | None:
        at = self._split_rows.searchsorted(rows)
        is_known = len(rows) and at[-1] < len(self._split_rows) and (self._split_rows[at] == rows).all()
        return _taken(self._split_text, at) if is_known else None

    def text(self, rows: Ints) -> pl.Series:
        if len(rows) <= _FEW_ROWS:
            return pl.Series(self._decoded(rows), dtype=pl.String)
        if self._block_lines == 1:
            return _taken(self._blocks, rows)
        if (known := self._known_text(rows)) is not None:
            return known
        split_rows, text = self._split(_distinct(rows // self._block_lines))
        return _taken(text, split_rows.searchsorted(rows))

    def _decoded(self, rows: Ints) -> list[str]:
        bounds = zip(self._starts[rows].tolist(), self._ends[rows].tolist(), strict=True)
        return [self._data[start:end].decode("utf-8", "replace") for start, end in bounds]

    def _visible_text(self, rows: Ints) -> pl.Series:
        if b"\x1b" not in self._data and b"\0" not in self._data:
            return self.text(rows)
        if len(rows) <= _FEW_ROWS:
            return pl.Series(list(map(visible, self._decoded(rows))), dtype=pl.String)
        return self.text(rows).str.replace_all(INVISIBLE.pattern, "")

    def matches(self, patterns: tuple[str, ...], hint: str) -> dict[str, Ints]:
        """Returns the rows of each pattern that matches any.

        Each is searched alone. One with a literal word then skips along at memory speed, which their union
        cannot do. The `hint` is for `nearest`.
        """
        select = pl.DataFrame.select if self._block_lines > 1 else pl.DataFrame.select_seq
        found = select(self._blocks.to_frame(), _tests((*patterns, hint))).to_numpy().T
        in_block, self._hint, self._hinted = found[:-1], hint, np.flatnonzero(found[-1])
        if self._block_lines > 1 and in_block.any():
            self._split(np.flatnonzero(in_block.any(axis=0)))
        matched = np.flatnonzero(in_block.any(axis=1)).tolist()
        return {patterns[at]: self._matches_in(np.flatnonzero(in_block[at]), patterns[at]) for at in matched}

    def _matches_in(self, blocks: Ints, pattern: str) -> Ints:
        if not len(blocks) or self._block_lines == 1:
            return blocks
        rows, text = self._split(blocks)
        return rows.compress(text.to_frame().select_seq(_tests((pattern,))).to_series().to_numpy())

    def nearest(self, rows: Ints) -> Ints:
        """Returns the first and last row that the hint matches, and those on or next to the given rows."""
        if not len(self._hinted):
            return self._hinted
        blocks = _next_to(self._hinted, _distinct(rows // self._block_lines))
        return _next_to(self._matches_in(blocks, self._hint), rows)

    @cached_property
    def _filled(self) -> Ints:
        return np.flatnonzero(self._ends > self._starts)

    def last(self, count: int) -> bytes:
        """The bytes from the last few lines that are not empty."""
        return self._data[self._starts[self._filled[-count:][0]] :] if count and len(self._filled) else b""

    def around(self, matches: Ints, before: int, after: int) -> Ints:
        if not (before or after) or not len(matches):
            return matches
        at, count = self._filled.searchsorted(matches), len(self._filled)
        opened = np.bincount((at - before).clip(0), minlength=count + 1)
        closed = np.bincount((at + after + 1).clip(max=count), minlength=count + 1)
        return self._filled[(opened - closed).cumsum()[:count] > 0]

    def frame(self, rows: Ints, matches: Ints, is_raw: bool) -> pl.DataFrame:
        """The LINES of some rows."""
        following = self._bytes[(self._ends[rows] + 1).clip(max=len(self._data) - 1)]
        is_last = self._ends[rows] == len(self._data) - 1
        columns = (
            self.offsets[rows],
            (self._is_newline.cumsum() - self._is_newline)[rows] + self._line,
            self.text(rows) if is_raw else self._visible_text(rows),
            matches.take(matches.searchsorted(rows), mode="clip") == rows,
            ~self._is_newline[rows] & (is_last | ((following != _NEWLINE) & (following != _RETURN))),
        )
        return pl.DataFrame([pl.Series(name, each) for name, each in zip(LINES, columns, strict=True)])


@cache
def _tests(patterns: tuple[str, ...]) -> list[pl.Expr]:
    return [pl.first().str.contains(f"(?m){each}").alias(str(at)) for at, each in enumerate(patterns)]


def _taken(series: pl.Series, positions: Ints) -> pl.Series:
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return series.slice(int(positions[0]), len(positions))
    return series[positions]


def _distinct(rising: Ints) -> Ints:
    return rising[np.diff(rising, prepend=-1) > 0]


def _next_to(found: Ints, places: Ints) -> Ints:
    """Of some rising numbers, the first, the last, and the nearest on each side of each place."""
    if not len(found):
        return found
    is_kept, at = np.zeros(len(found), bool), found.searchsorted(places)
    is_kept[concat([ints([0, len(found) - 1]), at - 1, at, at + 1]).clip(0, len(found) - 1)] = True
    return found[is_kept]
