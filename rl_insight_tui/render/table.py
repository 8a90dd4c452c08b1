"""Lays a table out in cells, a row at a time, so that its length costs nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import polars as pl
from rich.cells import cell_len
from rich.text import Text

from rl_insight_tui.base.memo import memoize
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip, clip_label, clip_middle
from rl_insight_tui.report.document import Column, Row, Table

GAP_CELLS = 2
_CUT_NUMBER = re.compile(r" [\d.,]+ ?[mµn]?$")  # at the end of what fits, where it would mislead
_MEASURED_ROWS = 100


@memoize
def natural_widths(table: Table) -> list[int]:
    """Measures rows spread over the table, and those that hold a column's longest text or extreme."""
    sample = set(range(0, len(table), max(1, len(table) // _MEASURED_ROWS)))
    if len(sample) < len(table):
        text, numbers = pl.selectors.string().str.len_chars(), pl.selectors.numeric()
        sample.update(table.frame.select(text.arg_max(), numbers.arg_max()).row(0))
    rows = [table.row(index) for index in sample if index is not None]
    return [
        max([len(column.title), *(cell_len(column.cell(row).plain) for row in rows)])
        for column in table.columns
    ]


def lay_out(table: Table, width: int | None) -> "Layout":
    """Drops spare columns, and then narrows those of text, until the table fits."""
    fields = list(zip(table.columns, natural_widths(table), strict=True))

    def fitted(text_cells: int, keeps_least: bool = True) -> list[tuple[Column, int]]:
        return [
            (c, min(w, max(text_cells, c.least_cells if keeps_least else 0)) if c.is_text else w)
            for c, w in fields
        ]

    def total(text_cells: int, keeps_least: bool = True) -> int:
        return sum(cells for _, cells in fitted(text_cells, keeps_least)) + GAP_CELLS * (len(fields) - 1)

    if width is None:
        return Layout(table, fields)
    while total(0) > width and any(column.spare for column, _ in fields):
        most = max(column.spare for column, _ in fields if column.spare)
        fields = [(column, cells) for column, cells in fields if column.spare != most]
    text_cells, keeps_least = min(max(natural_widths(table), default=0), width), total(0) <= width
    while total(text_cells, keeps_least) > width and text_cells > 6:
        text_cells -= 1
    return Layout(table, fitted(text_cells, keeps_least))


@dataclass(frozen=True, eq=False)
class Layout:
    table: Table
    fields: list[tuple[Column, int]]

    def within(self, width: int) -> "Layout":
        """Returns the layout without the columns that would be cut off, since part of a number misleads."""
        ends = accumulate(cells + GAP_CELLS for _, cells in self.fields)
        return replace(self, fields=self.fields[: max(1, sum(end - GAP_CELLS <= width for end in ends))])

    def header(self, sort: tuple[str, bool] | None = None) -> Text:
        """Returns the line of titles.

        `sort` is a key and whether it falls, and its arrow stands in the gap after its column's title.
        """
        titles, x = self._line([Text(column.title, palette.DIM) for column, _ in self.fields]), 0
        for column, cells in self.fields:
            if sort and column.sort_by == sort[0]:
                at = x + (min(len(column.title), cells) if column.is_text else cells)
                return Text.assemble(titles[:at], ("▼" if sort[1] else "▲", palette.STRONG), titles[at + 1 :])
            x += cells + GAP_CELLS
        return titles

    def column_at(self, x: int) -> Column | None:
        ends = accumulate(cells + GAP_CELLS for _, cells in self.fields)
        return next(
            (column for (column, _), end in zip(self.fields, ends, strict=True) if 0 <= x < end), None
        )

    def line(self, row: Row) -> Text:
        return self._line([palette.as_text(column.cell(row)) for column, _ in self.fields])

    def lines(self) -> Iterator[Text]:
        yield self.header()
        yield from map(self.line, self.table.frame.iter_rows(named=True))

    def _line(self, cells: list[Text]) -> Text:
        for at, (cell, (column, width)) in enumerate(zip(cells, self.fields, strict=True)):
            if column.keeps_end and cell.cell_len > width:
                cells[at] = Text(
                    clip_middle(cell.plain, width) if "…" in (end := clip_label(cell.plain, width)) else end,
                    cell.style,
                )
            elif (
                column.is_text
                and cell.cell_len > width
                and (number := _CUT_NUMBER.search(cell.plain[: width - 1]))
            ):
                cells[at] = Text(clip(f"{cell.plain[: number.start()]} …", width), cell.style)
            elif column.is_text:
                cell.truncate(width, overflow="ellipsis", pad=True)
            else:
                cell.pad_left(max(0, width - cell.cell_len))
        return Text(" " * GAP_CELLS, no_wrap=True).join(cells)
