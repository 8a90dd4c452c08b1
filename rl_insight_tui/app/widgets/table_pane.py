"""Lays the tables out: details beside the table where there is width, and under it where there is not."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.strip import Strip

from rl_insight_tui.app.about import about_row
from rl_insight_tui.app.opened import is_small
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables import details
from rl_insight_tui.app.tables.spec import TableSpec
from rl_insight_tui.app.widgets.tab_strip import Heading, add_tabs, add_titles, breadcrumb
from rl_insight_tui.app.widgets.table_view import TableView
from rl_insight_tui.app.widgets.tables import Tables
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render import palette
from rl_insight_tui.render.screen import WIDE_CELLS
from rl_insight_tui.render.timeline.rows import TrackRow

_WHEEL_ROWS = 3
_LEFT_SHARE, _LEAST_LEFT_CELLS, _LEAST_TABLE_CELLS = 0.62, 82, 58
_ROOMY_LINES = 11  # with fewer, a tab's tables are named on its own line
_LEAST_EXTRA_LINES = 5  # for a further table, in the lines that the overview leaves free
_MOST_CHARACTERS = 4000  # of a paragraph; C++ kernels have longer names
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


class TablePane(Tables):
    DEFAULT_CSS = "TablePane { height: 1fr; }"

    def __init__(self, session: Session, options: LoadOptions, keys: dict[str, str]) -> None:
        """`keys` has the first key of each action."""
        super().__init__(session, options)
        self.lines = 0  # that the pane has
        self._keys = keys
        self._drawn: list[list[_Line]] = []  # by line, its one or two sides
        self._on_screen: dict[TableView, int] = {}  # with their widths
        self._chosen_before: Hashable = None

    @property
    def _left_cells(self) -> int:
        width = self.session.panes.width
        is_split = width >= WIDE_CELLS and self.spec is not details.TABLE and self.spec.has_details
        if is_split and self.tab.overview_extras:
            return min(int(width * _LEFT_SHARE), width - _LEAST_TABLE_CELLS)
        return max(int(width * _LEFT_SHARE), _LEAST_LEFT_CELLS) if is_split else width

    @property
    def _follows_cursor(self) -> bool:
        """Whether the side describes the event under the cursor, and not the table's row."""
        session = self.session
        return bool(session.rows) and not session.panes.in_tables and isinstance(session.row, TrackRow)

    def depends_on(self) -> Hashable:
        session = self.session
        if not session.has_tables:
            return None
        self.keep_valid()
        chosen = (self.spec, session.panes.in_tables, self._follows_cursor, self.lines, session.scope)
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
        is_roomy = self.lines >= _ROOMY_LINES or left < width
        self._drawn = [[_Line(heading.text, heading)] for heading in self._headings(is_roomy)]
        height = self.lines - len(self._drawn)
        if left == width:
            lines = self._titled(self._siblings(), width) if is_roomy else []
            self._drawn += [[line] for line in lines + self._explained(self.spec, width, height - len(lines))]
        elif height > 1:
            sides = self._overview if self.tab.overview_extras else self._beside
            own, other = (side + [_Line(Text())] * height for side in sides(left, width - left - 1, height))
            self._drawn += [[own[y], other[y]] for y in range(height)]
        for parts in self._drawn[: self.lines]:
            segments = list(self.segments(parts[0].text))
            if len(parts) > 1:
                is_ruled = tuple(isinstance(part.target, Heading) for part in parts)
                joint = Segment(_JOINTS[is_ruled], palette.FAINT)
                segments = [*Segment.adjust_line_length(segments, left), joint, *self.segments(parts[1].text)]
            yield self.strip(segments)

    def _siblings(self) -> list[TableSpec]:
        return [details.TABLE] if self.spec is details.TABLE else self.specs_of(self.tab)

    def _headings(self, is_roomy: bool) -> list[Heading]:
        width, crumb = self.session.panes.width, breadcrumb(self.session, self._keys["back"])
        if crumb and self.spec.describes == "run":
            crumb = Text(" This table is of the whole run, whatever the scope. ", palette.DIM)
        first, second = Heading(), Heading()
        add_tabs(first, self, " " if is_roomy else "")
        if not is_roomy:
            first.add(" │", palette.FAINT)
            add_titles(first, self, self._siblings(), width - first.text.cell_len)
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
        lines = view.lines(height, spec is self.spec and self.session.panes.in_tables)
        return [_Line(line, view, y) for y, line in enumerate(lines)]

    def _paragraphs(
        self, texts: list[Text], width: int, height: int, margin: Text | None = None
    ) -> list[_Line]:
        """Later paragraphs are left out before one is cut short."""
        margin, lines = margin or Text(" "), list[Text]()
        for text in texts:
            own = self.wrapped(text[:_MOST_CHARACTERS], width - margin.cell_len - 1)
            if lines and len(lines) + len(own) > height:
                break
            lines += own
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
        texts = about_row(view.spec, row, view.hidden_columns)
        if view.spec.leads_to:
            texts.append(
                Text.assemble(
                    (self._keys["open_row"], palette.ink(0)), (f" {view.spec.leads_to}.", palette.DIM)
                )
            )
        return self._paragraphs(texts, width, height, margin)

    def _explained(self, spec: TableSpec, width: int, height: int) -> list[_Line]:
        """Details get the lines that the rows leave free, and up to half while the table has the keys."""
        view, margin = self._placed(spec, width), Text(" │ ", palette.ink(0))
        room = max(1, height - view.title_lines)
        has_keys = self.session.panes.in_tables and spec is self.spec
        share = room - max(2, room // 3) if spec.study else 0 if spec.rows_first else room // 2
        most = max(room - len(view.frame), share * has_keys)
        about = self._about(view, width, most, margin) if spec is not details.TABLE else []
        if spec.chart and (row := view.selected_row) and (free := room - len(view.frame) - len(about)) > 2:
            about += [_Line(Text.assemble(" ", line)) for line in spec.chart(row, width - 2, free)]
        # A study's length plays no part, so that the rows stay put while the selection moves.
        return self._table(spec, width, height - (most if spec.study else len(about))) + about

    def _side(self, width: int, height: int) -> list[_Line]:
        if self._follows_cursor:
            return self._titled([], width, "under the cursor") + self._table(details.TABLE, width, height - 1)
        return self._titled([], width, "this row") + self._about(self.state, width, height - 1)

    def _beside(self, left: int, right: int, height: int) -> tuple[list[_Line], list[_Line]]:
        table = self._table(self.spec, left, height - 1)
        return self._titled(self._siblings(), left) + table, self._side(right, height)

    def _overview(self, left: int, right: int, height: int) -> tuple[list[_Line], list[_Line]]:
        """Two tables at once, with the chosen row's details under the first, and more in any free lines."""
        first, *others = self._siblings()
        if self._follows_cursor or not others:
            return self._beside(left, right, height)
        second = self.spec if self.spec in others else others[0]
        other = self._table(second, right, height - 1)
        own = self._table(first, left, max(3, height - 1 - min(_LEAST_EXTRA_LINES, height // 2)))
        about = self._about(self.state, left, height - len(own) - 2)
        own += self._titled([], left, "this row") + about if about else []
        sides = self._titled([first], left) + own, self._titled(others, right) + other
        extras = self._extras()
        for side, width in zip(sides, (left, right), strict=True):
            if (free := height - len(side)) >= _LEAST_EXTRA_LINES and extras:
                spec = extras.pop(0)
                table = self._table(spec, width, free - 1)
                if all(line.text.cell_len <= width for line in table):
                    side.extend(self._titled([spec], width) + table)
        return sides

    def _extras(self) -> list[TableSpec]:
        """Those with something to say, that cost little."""
        run = self.session.run
        dull = {"Phases": not run.phases, "Steps": len(self.session.steps) < 2}
        titles = [title for title in self.tab.overview_extras if not dull.get(title)]
        return [
            spec
            for title in titles
            for spec in self.specs
            if spec.title == title and (is_small(run) or not spec.reads_events)
        ]

    def _under(self, event: events.MouseEvent) -> tuple[_Line, int]:
        parts = self._drawn[event.y] if 0 <= event.y < len(self._drawn) else [_Line(Text())]
        is_right = len(parts) > 1 and event.x > self._left_cells
        return parts[is_right], event.x - is_right * (self._left_cells + 1)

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
