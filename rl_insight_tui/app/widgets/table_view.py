"""One table as lines of a given size. Only the rows on screen are ever formatted."""

from collections.abc import Hashable

import polars as pl
from rich.cells import cell_len
from rich.text import Text

from rl_insight_tui.app.widgets.table_state import TableState
from rl_insight_tui.render import palette
from rl_insight_tui.render.screen import scrolled
from rl_insight_tui.render.table import Layout, lay_out
from rl_insight_tui.report.document import Column, Row


class TableView(TableState):
    width = 80
    page_rows = 1
    layout: Layout | None = None  # as last drawn

    @property
    def has_rows(self) -> bool:
        return self.table is not None and not self.frame.is_empty()

    @property
    def note(self) -> str:
        """Returns the text that stands in the place of rows."""
        return self.waiting_note if self.table is None else self.table.empty_note

    @property
    def title_lines(self) -> int:
        return int(self.table is not None and any(column.title for column in self.table.columns))

    @property
    def selected_row(self) -> Row | None:
        """Returns the selected row, with the columns that are worked out only for rows on screen."""
        if not (self.is_current and self.has_rows):
            return None
        row = min(self.row, len(self.frame) - 1)
        if 0 <= row - self.top < self.page_rows:
            return self.page(self.page_rows).row(row - self.top, named=True)
        return self.frame.row(row, named=True)

    @property
    def shown_columns(self) -> list[Column]:
        return [column for column, _ in self.layout.fields] if self.layout else []

    @property
    def hidden_columns(self) -> list[Column]:
        """Returns the columns that found no room, or in which the selected row is cut short."""
        if self.table is None or self.layout is None:
            return []
        shown = {column.title: cells for column, cells in self.layout.fields}
        row = self.selected_row or {}
        return [
            column
            for column in self.table.columns
            if row and (column.title not in shown or cell_len(column.cell(row).plain) > shown[column.title])
        ]

    def picture(self) -> Hashable:
        """Returns all that the table's lines depend on."""
        jobs = (self._enriched, self._studied)
        return self.table, self.sort, self.row, self.note, *((id(job.latest), job.pending) for job in jobs)

    def fit(self, page: pl.DataFrame) -> Layout:
        """Chooses the columns that the width has room for."""
        self.layout = lay_out(self.page_table(page), self.width - 2).within(self.width - 1)
        return self.layout

    def lines(self, height: int, is_selected: bool) -> list[Text]:
        self.row = min(self.row, len(self.frame) - 1)
        self.page_rows = max(1, height - self.title_lines)
        self.top = scrolled(self.top, self.row, self.page_rows, len(self.frame))
        page = self.page(self.page_rows)
        layout = self.fit(page)
        lines = [Text(" ") + layout.header(self.sort)] if self.title_lines else []
        for index, row in enumerate(page.iter_rows(named=True), self.top):
            is_marked = is_selected and index == self.row
            lines.append(line := Text.assemble("▶" if is_marked else " ", layout.line(row)))
            if is_marked:
                line.truncate(self.width, pad=True)
                line.stylize(palette.SELECTED)
        return lines

    def move_rows(self, by: int) -> None:
        self.row = max(0, min(self.row + by, len(self.frame) - 1))

    def _sorts(self, column: Column) -> bool:
        return bool(column.sort_by) and not (self.spec.enrich and column.sort_by == "cause")

    def sort_next(self) -> None:
        """Sorts by each column in turn, and then returns to the first order."""
        columns = [column for column in self.shown_columns if self._sorts(column)]
        keys = [column.sort_by for column in columns]
        index = keys.index(self.sort[0]) + 1 if self.sort and self.sort[0] in keys else 0
        if index < len(columns):
            self.sort_by(columns[index])
        else:
            self.set_sort(None)

    def reverse(self) -> None:
        if self.sort:
            self.set_sort((self.sort[0], not self.sort[1]))
        else:
            self.sort_next()

    def click(self, x: int, y: int) -> bool:
        """Whether a row was hit. On a title, sorts by its column."""
        if y >= self.title_lines:
            self.move_rows(self.top + y - self.title_lines - self.row)
            return True
        if self.layout and (column := self.layout.column_at(x - 1)) and self._sorts(column):
            self.sort_by(column)
        return False

    def row_text(self) -> str:
        if (row := self.selected_row) is None or self.table is None:
            return ""
        cells = [(column.title, column.cell(row).plain.strip()) for column in self.table.columns]
        return "  ".join(f"{title}: {text}" if title else text for title, text in cells if text)
