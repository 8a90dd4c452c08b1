"""Draws the lanes that are on screen, with the cursor and a scroll bar."""

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip

from rl_insight_tui.app.line_widget import LineWidget
from rl_insight_tui.app.session import Session
from rl_insight_tui.render import palette
from rl_insight_tui.render.lanes import Line
from rl_insight_tui.render.viewport import Viewport

MAX_LANE_ROWS = 5


def lane_rows(lanes: int, height: int) -> int:
    return max(1, min(MAX_LANE_ROWS, height // max(lanes, 1)))


def wanted_height(lanes: int, available: int) -> int:
    rows = lane_rows(lanes, available)
    return min(available, lanes * rows + (rows == 1))


class Swimlanes(LineWidget):
    """Tall lanes carry their own phase names. One-row lanes share a top row: the current lane's."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.top_lane = 0
        self._drawn: dict[int, list[Line]] = {}

    @property
    def rows_per_lane(self) -> int:
        return lane_rows(len(self.session.run.lanes), self.size.height)

    @property
    def _shared_rows(self) -> int:
        return int(self.rows_per_lane == 1 and self.size.height > 1)

    @property
    def lanes_on_screen(self) -> int:
        return max(1, (self.size.height - self._shared_rows) // self.rows_per_lane)

    def lane_at(self, y: int) -> int | None:
        lane = self.top_lane + (y - self._shared_rows) // self.rows_per_lane
        return lane if y >= self._shared_rows and lane < len(self.session.run.lanes) else None

    def on_resize(self) -> None:
        self.run_changed()

    def run_changed(self) -> None:
        self._drawn.clear()
        self._follow_cursor()
        self.refresh()

    def view_changed(self, previous: Viewport) -> None:
        view = self.session.view
        if previous.window != view.window:
            self.run_changed()
        elif self._follow_cursor():
            self.refresh()
        else:
            regions = []
            if previous.cursor_column != view.cursor_column:
                gutter = self.session.gutter_cells
                regions += [
                    Region(gutter + v.cursor_column, 0, 1, self.size.height) for v in (previous, view)
                ]
            if previous.lane != view.lane:
                regions += [self._region_of(v.lane) for v in (previous, view)]
                regions.append(Region(0, 0, self.size.width, self._shared_rows))
            if regions:
                self.refresh(*regions)

    def _region_of(self, lane: int) -> Region:
        y = self._shared_rows + (lane - self.top_lane) * self.rows_per_lane
        return Region(0, y, self.size.width, self.rows_per_lane)

    def _follow_cursor(self) -> bool:
        """Scroll the current lane into view, and say whether that took any scrolling."""
        lane, shown = self.session.view.lane, self.lanes_on_screen
        top = min(max(self.top_lane, lane - shown + 1), lane, max(0, len(self.session.run.lanes) - shown))
        moved, self.top_lane = top != self.top_lane, top
        if moved:
            self._drawn = {
                number: lines for number, lines in self._drawn.items() if top <= number < top + shown
            }
        return moved

    def render_line(self, y: int) -> Strip:
        session, view = self.session, self.session.view
        if y < self._shared_rows and session.run.lanes:
            names = session.painter.phase_names(session.lane, view)
            return self.strip([Segment(" " * session.gutter_cells), *names])
        number = self.lane_at(y)
        if number is None:
            return self.strip([])
        row = (y - self._shared_rows) % self.rows_per_lane
        label, *cells = self._lane_lines(number)[row]
        is_current, is_bar = number == view.lane, row > 0 or self.rows_per_lane == 1
        if is_bar:
            before, under, after = Segment.divide(
                cells, [view.cursor_column, view.cursor_column + 1, view.columns + 1]
            )
            cursor = palette.CURSOR if is_current else palette.CURSOR_COLUMN
            cells = [*before, *Segment.apply_style(under, post_style=cursor), *after]
        marker = "▶ " if is_current and label.text.strip() else "  "
        gutter = Segment(f"{marker}{label.text} ", palette.STRONG if is_current else palette.PLAIN)
        return self.strip([gutter, *cells, self._scroll_bar(y)])

    def _lane_lines(self, number: int) -> list[Line]:
        """Each line starts with its share of the gutter."""
        if number not in self._drawn:
            painter, view, rows = self.session.painter, self.session.view, self.rows_per_lane
            lane = self.session.run.lanes[number]
            lines = painter.bars(lane, view, max(1, rows - 1))
            if rows > 1:
                lines.insert(0, painter.phase_names(lane, view))
            label, blank = painter.label(lane, view), " " * (self.session.gutter_cells - 3)
            self._drawn[number] = [
                [Segment(label if row == rows - 1 else blank), *line] for row, line in enumerate(lines)
            ]
        return self._drawn[number]

    def _scroll_bar(self, y: int) -> Segment:
        lanes, shown = len(self.session.run.lanes), self.lanes_on_screen
        if lanes <= shown:
            return Segment(" ")
        length = max(1, shown * shown // lanes)
        first = round(self.top_lane * (shown - length) / (lanes - shown))
        return (
            Segment("┃", palette.PLAIN)
            if first <= y - self._shared_rows < first + length
            else Segment("│", palette.DIM)
        )
