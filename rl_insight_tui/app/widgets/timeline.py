"""Moving between the swimlanes' rows, and their mouse."""

from bisect import bisect_left
from dataclasses import replace

from textual import events
from textual.message import Message

from rl_insight_tui.app.session import Session
from rl_insight_tui.app.widgets.swimlanes import Swimlanes
from rl_insight_tui.render.timeline.viewport import Viewport

_WHEEL_COLUMNS = 4


class Timeline(Swimlanes):
    class DoubleClicked(Message):
        pass

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._grabbed: tuple[int, Viewport] | None = None

    def move_rows(self, by: int) -> None:
        session = self.session
        listed = self.listed_rows()
        self._go_to(listed[max(0, min(bisect_left(listed, session.row_number) + by, len(listed) - 1))])

    def _go_to(self, number: int) -> None:
        session = self.session
        session.go_to_row(number, session.rows[number].lane(replace(self.canvas, view=session.view)))

    def move_pages(self, by: int) -> None:
        self.move_rows(by * self.page_rows)

    def _point_at(self, event: events.MouseEvent) -> None:
        session = self.session
        if (column := event.x - session.gutter_cells) >= 0:
            session.move(replace(session.view, cursor_ns=session.view.time_of(column)))

    def on_mouse_down(self, event: events.MouseDown) -> None:
        session = self.session
        if not session.rows:
            return
        session.panes.in_tables, session.notice = False, ""
        if 0 <= event.y < len(self.row_at) and (number := self.row_at[event.y]) is not None:
            self._go_to(min(number, len(session.rows) - 1))
        self._point_at(event)
        self._grabbed = event.x, session.view
        self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._grabbed:
            x, view = self._grabbed
            self.session.move(replace(self.session.view, start_ns=view.edge_of(x - event.x)))

    def on_mouse_up(self) -> None:
        self._grabbed = None
        self.release_mouse()

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2 and self.session.rows:
            self.post_message(self.DoubleClicked())

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -1, event.shift)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1, event.shift)

    def on_mouse_scroll_left(self, event: events.MouseScrollLeft) -> None:
        self._wheel(event, -1, True)

    def on_mouse_scroll_right(self, event: events.MouseScrollRight) -> None:
        self._wheel(event, 1, True)

    def _wheel(self, event: events.MouseEvent, direction: int, sideways: bool) -> None:
        session = self.session
        if not session.rows:
            return
        if event.ctrl:
            self._point_at(event)
            session.move(session.view.zoom(2.0**direction))
        elif sideways:
            session.move(session.view.pan(direction * _WHEEL_COLUMNS))
        else:
            self.move_rows(direction)
