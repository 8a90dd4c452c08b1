"""Lays the tables out: the chosen one, and beside it the details of its row or of the cursor."""

import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.strip import Strip

from rl_insight_tui.app.explanations import about_row
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables import details, why
from rl_insight_tui.app.tables.spec import TableSpec
from rl_insight_tui.app.widgets.tab_strip import Heading, add_tabs, add_titles, breadcrumb
from rl_insight_tui.app.widgets.table_view import TableView
from rl_insight_tui.app.widgets.tables import Tables
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render import palette
from rl_insight_tui.render.screen import WIDE_CELLS
from rl_insight_tui.render.timeline.rows import TrackRow

_WHEEL_ROWS = 3
_LEFT_SHARE, _LEAST_LEFT_CELLS = 0.62, 82
_DETAILS_LEFT_SHARE = 0.33
_LEAST_SPLIT_CELLS = 64
_LINES_FOR_DETAILS_UNDER = 40  # of the screen
_ROOMY_LINES = 11  # with fewer, a tab's tables are named on its own line
_MOST_CHARACTERS = 4000  # of a paragraph; C++ kernels have longer names
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z`])")
_JOINTS: dict[tuple[bool, ...], str] = {
    (False, False): "│",
    (True, False): "┤",
    (False, True): "├",
    (True, True): "┬",
}


class _Line(NamedTuple):
    text: Text
    target: Heading | TableView | None = None  # of a click
    y: int = 0  # within the target


_Sides = tuple[list[_Line], list[_Line]]


class TablePane(Tables):
    DEFAULT_CSS = "TablePane { height: 1fr; }"

    def __init__(self, session: Session, options: LoadOptions, keys: dict[str, str]) -> None:
        """Builds the pane. `keys` has the first key of each action."""
        super().__init__(session, options)
        self.lines = 0  # that the pane has
        self._keys = keys
        self._drawn: list[list[_Line]] = []  # by line, its one or two sides
        self._on_screen: dict[TableView, int] = {}  # with their widths
        self._chosen_before: Hashable = None

    @property
    def _is_wide(self) -> bool:
        return self.session.panes.width >= WIDE_CELLS

    @property
    def _has_room_under(self) -> bool:
        """Whether a table of sentences can have the whole width, with its details under it."""
        return (
            self._is_wide
            and self.session.panes.height >= _LINES_FOR_DETAILS_UNDER
            and not self._follows_cursor
        )

    @property
    def _left_cells(self) -> int:
        """Returns the width of the table.

        On a narrow screen, large tables keep all their columns, and have their details under them.
        """
        width = self.session.panes.width
        if self.has_wide_details:
            return int(width * _DETAILS_LEFT_SHARE)
        if not self.spec.narrow_cells or width < _LEAST_SPLIT_CELLS:
            return width
        if not self._is_wide:
            return width if self.session.panes.table_size == "large" else self.spec.cells_of(width)
        if self.spec.is_terse:
            return width if self._has_room_under else width // 2
        return max(int(width * _LEFT_SHARE), _LEAST_LEFT_CELLS)

    @property
    def _follows_cursor(self) -> bool:
        """Whether the side describes what is under the cursor, and not the table's row."""
        session = self.session
        is_on_track = bool(session.rows) and not session.panes.in_tables and isinstance(session.row, TrackRow)
        return is_on_track or self.shows_details

    @property
    def has_wide_details(self) -> bool:
        return self.shows_details or (self._follows_cursor and not self._is_wide)

    @property
    def is_past_first_finding(self) -> bool:
        """Whether a finding is chosen that is not the row on which the explorer opens."""
        if self.spec is not why.FINDINGS or self.state.table is None:
            return False
        has_moved = self.state.row != self.state.opened_on  # A finding's identity is its place in the list.
        return has_moved or any(self.session.focus) or self.specs[:1] != [why.FINDINGS]

    @property
    def note_lines(self) -> int:
        """Returns the lines that the pane needs if it only says that there are no findings, or else 0."""
        view = self.state
        if view.spec is not why.FINDINGS or view.table is None or view.has_rows:
            return 0
        return (2 if self._is_wide else 1) + len(self.wrapped(Text(view.note), self.session.panes.width - 2))

    def depends_on(self) -> Hashable:
        session = self.session
        if not session.has_tables:
            return None
        self.keep_valid()
        sides = self._left_cells, self._follows_cursor, self.lines
        chosen = self.spec, self.state, session.panes.in_tables, sides, session.scope
        if self._drawn_from and chosen == self._chosen_before:
            for view, width in self._on_screen.items():
                view.update(width)
        self._chosen_before = chosen
        return chosen, *(view.picture() for view in self._on_screen)

    def draw(self) -> Iterator[Strip]:
        self._on_screen, self._drawn = {}, []
        if not self.session.has_tables or self.lines < 1 or not self.specs:
            return
        width, left = self.session.panes.width, self._left_cells
        # Lines that were added for a long piece of advice must not go to a second heading.
        is_roomy = self._is_wide or self.lines >= max(_ROOMY_LINES, self.session.panes.least_table_lines + 1)
        self._drawn = [[_Line(heading.text, heading)] for heading in self._headings(is_roomy)]
        height = self.lines - len(self._drawn)
        if left == width:
            lines = self._titled(self.specs_of(self.tab), width) if is_roomy else []
            self._drawn += [[line] for line in lines + self._explained(width, height - len(lines))]
        elif not (self._follows_cursor or self._placed(self.spec, left).has_rows):
            lines = self._titled(self.specs_of(self.tab), width) if is_roomy else []
            self._drawn += [
                [line] for line in lines + self._paragraphs([Text(self.state.note)], width, height)
            ]
        elif height > 1:
            sides = self._beside(left, width - left - 1, height, is_roomy)
            own, other = (side + [_Line(Text())] * height for side in sides)
            self._drawn += [[own[y], other[y]] for y in range(height)]
        for parts in self._drawn[: self.lines]:
            segments = list(self.segments(parts[0].text))
            if len(parts) > 1:
                is_ruled = tuple(isinstance(part.target, Heading) for part in parts)
                joint = Segment(_JOINTS[is_ruled], palette.FAINT)
                segments = [*Segment.adjust_line_length(segments, left), joint, *self.segments(parts[1].text)]
            yield self.strip(segments)

    def _headings(self, is_roomy: bool) -> list[Heading]:
        width, crumb = self.session.panes.width, breadcrumb(self.session, self._keys["back"])
        if crumb and (note := self.spec.unscoped):
            crumb = crumb if crumb.cell_len + len(note) + 3 <= width else breadcrumb(self.session, "")
            crumb.append(f" {note} ", palette.DIM)
        first, second = Heading(), Heading()
        add_tabs(first, self, " " if is_roomy else "")
        if not is_roomy and len(self.specs_of(self.tab)) > 1:
            first.add(" │", palette.FAINT)
            add_titles(first, self, self.specs_of(self.tab), width - first.text.cell_len)
        if crumb and first.text.cell_len + crumb.cell_len + 2 <= width:
            first.add(" " * (width - first.text.cell_len - crumb.cell_len))
            first.add(crumb)
        elif crumb:
            second.add(" ")
            second.add(crumb)
        if not is_roomy:
            (second if second.text else first).rule(width, self._count(self.state))
        return [first, second] if second.text else [first]

    def _count(self, view: TableView) -> Text:
        rows = len(view.frame)
        return Text(f" {view.row + 1:,}/{rows:,} " if rows > 1 else "", palette.DIM)

    def _titled(self, specs: list[TableSpec], width: int, title: str = "") -> list[_Line]:
        heading = Heading()
        heading.add("─", palette.FAINT)
        if specs:
            add_titles(heading, self, specs, width - 1)
        else:
            heading.add(f" {title}", palette.DIM)
        shown = self.spec if self.spec in specs else next(iter(specs), None)
        heading.rule(width, self._count(self.view_of(shown)) if shown else None)
        return [_Line(heading.text, heading)]

    def _placed(self, spec: TableSpec, width: int) -> TableView:
        view = self.view_of(spec)
        view.width = self._on_screen[view] = width
        view.update(width)
        return view

    def _table(self, spec: TableSpec, width: int, height: int) -> list[_Line]:
        view = self._placed(spec, width)
        if not view.has_rows:
            return self._paragraphs([Text(view.note)], width, height)
        lines = view.lines(height, view is self.state and self.session.panes.in_tables)
        return [_Line(line, view, y) for y, line in enumerate(lines)]

    def _paragraphs(
        self, texts: list[Text], width: int, height: int, margin: Text | None = None
    ) -> list[_Line]:
        """Wraps paragraphs into a box. Later sentences are left out before one is cut short."""
        margin, lines = margin or Text(" "), list[Text]()
        for text in texts:
            text, cells = text[:_MOST_CHARACTERS], width - margin.cell_len - 1
            ends = [len(text), *reversed([end.start() for end in _SENTENCE_END.finditer(text.plain)])]
            forms = (self.wrapped(text[:end], cells) for end in ends)
            fitting = next((own for own in forms if len(lines) + len(own) <= height), [])
            lines += fitting if fitting or lines else self.wrapped(text, cells)
        if len(lines) > height > 0:
            lines[height - 1].rstrip()
            lines[height - 1].append("…")
        return [_Line(Text.assemble(margin, line)) for line in lines[: max(0, height)]]

    def _about(self, view: TableView, width: int, height: int, margin: Text | None = None) -> list[_Line]:
        if height < 1 or (row := view.selected_row) is None:
            return []
        if view.spec.study:
            margin = margin or Text(" ")
            return [
                _Line(Text.assemble(margin, line))
                for line in view.study(max(8, width - margin.cell_len - 1))[:height]
            ]
        hidden, is_terse = view.hidden_columns, view.spec.is_terse and not self._has_room_under
        if view.spec is why.FINDINGS and self._has_room_under:
            row = why.without_repeats(row, hidden)
        terms = list(view.spec.terms(row))[: 0 if is_terse else 1 if view.spec.is_terse else None]
        texts = about_row(view.spec, row, hidden, terms)
        if view.spec.leads_to and not is_terse:
            texts.append(
                Text.assemble(
                    (self._keys["open_row"], palette.ink(0)), (f" {view.spec.leads_to}.", palette.DIM)
                )
            )
        return self._paragraphs(texts, width, height, margin)

    def _explained(self, width: int, height: int) -> list[_Line]:
        """Returns the table with its details under it.

        Details get the lines that the rows leave free, and up to half while the table has the keys.
        """
        spec, margin = self.spec, Text(" │ ", palette.ink(0))
        view = self._placed(spec, width)
        if view.has_rows:  # The details have the columns that find no room.
            view.fit(view.page(view.page_rows))
        room = max(1, height - view.title_lines)
        most = max(room - len(view.frame), room // 3 * self.session.panes.in_tables)
        about = self._about(view, width, most, margin)
        if spec.chart and (row := view.selected_row) and (free := room - len(view.frame) - len(about)) > 2:
            about += [_Line(Text.assemble(" ", line)) for line in spec.chart(row, width - 2, free)]
        # A study's length plays no part, so that the rows stay put while the selection moves.
        return self._table(spec, width, height - (most if spec.study else len(about))) + about

    def _beside(self, left: int, right: int, height: int, is_roomy: bool) -> _Sides:
        title = "under the cursor" if self._follows_cursor else "this row"
        own, other = list[_Line](), list[_Line]()
        if is_roomy:
            own, other = self._titled(self.specs_of(self.tab), left), self._titled([], right, title)
            height -= 1
        own += self._table(self.spec, left, height)
        if self._follows_cursor:
            return own, other + self._table(details.TABLE, right, height)
        return own, other + self._about(self.state, right, height)

    def _under(self, event: events.MouseEvent) -> tuple[_Line, int]:
        parts = self._drawn[event.y] if 0 <= event.y < len(self._drawn) else [_Line(Text())]
        if len(parts) > 1 and event.x > self._left_cells:
            return parts[1], event.x - self._left_cells - 1
        return parts[0], event.x

    def on_click(self, event: events.Click) -> None:
        (_, target, y), x = self._under(event)
        if isinstance(target, Heading):
            target.click(x)
        elif target:
            self.enter(target.spec.title)
            if target.click(x, y) and event.chain == 2:
                self.open_row()
        self.session.changed()

    def on_mouse_scroll_up(self, event: events.MouseEvent) -> None:
        self._wheel(event, -1)

    def on_mouse_scroll_down(self, event: events.MouseEvent) -> None:
        self._wheel(event, 1)

    def _wheel(self, event: events.MouseEvent, direction: int) -> None:
        if isinstance(target := self._under(event)[0].target, TableView):
            self.enter(target.spec.title)
            self.move_rows(direction * _WHEEL_ROWS)
            self.session.changed()
