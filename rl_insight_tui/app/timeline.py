"""The keys and the mouse of the swimlanes. Handlers only move the viewport, so held keys never queue."""

from dataclasses import replace
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType

from rl_insight_tui.app.swimlanes import Swimlanes
from rl_insight_tui.render import navigation

_PAN_SHARE = 8


class Timeline(Swimlanes, can_focus=True):
    HINTS = (("w/s", "zoom"), ("a/d", "pan"), ("[ ]", "step"), (", .", "phase"), ("i", "gap"),
             ("tab", "tables"), ("0", "whole run"), ("f", "fit"), ("←→↑↓", "cursor"),
             ("⌫", "back"))  # fmt: skip
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("w,plus,equals_sign", "zoom(0.5)", "Zoom in at the cursor", id="zoom_in"),
        Binding("s,minus", "zoom(2)", "Zoom out", id="zoom_out"),
        Binding("a,shift+left", "pan(-1)", "Pan left", id="pan_left"),
        Binding("d,shift+right", "pan(1)", "Pan right", id="pan_right"),
        Binding("h,left", "cursor(-1)", "Cursor left", id="cursor_left"),
        Binding("l,right", "cursor(1)", "Cursor right", id="cursor_right"),
        Binding("k,up", "lane(-1)", "Lane above", id="lane_up"),
        Binding("j,down", "lane(1)", "Lane below", id="lane_down"),
        Binding("pageup", "page(-1)", "A screen of lanes up", id="page_up"),
        Binding("pagedown", "page(1)", "A screen of lanes down", id="page_down"),
        Binding("home", "edge(-1)", "Start of the run", id="run_start"),
        Binding("end", "edge(1)", "End of the run", id="run_end"),
        Binding("left_square_bracket", "step(-1)", "Previous step, fitted", id="previous_step"),
        Binding("right_square_bracket", "step(1)", "Next step, fitted", id="next_step"),
        Binding("comma", "phase(-1)", "Previous phase", id="previous_phase"),
        Binding("full_stop", "phase(1)", "Next phase", id="next_phase"),
        Binding("I", "gap(-1)", "Previous idle gap", id="previous_gap"),
        Binding("i", "gap(1)", "Next idle gap", id="next_gap"),
        Binding("f", "fit_selection", "Fit the gap or phase", id="fit_selection"),
        Binding("0", "fit_run", "Fit the whole run", id="fit_run"),
    ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self.session.run.lanes)

    def action_zoom(self, factor: float) -> None:
        self.session.move(self.session.view.zoom(factor))

    def action_pan(self, direction: int) -> None:
        view = self.session.view
        self.session.move(view.pan(direction * max(1, view.columns // _PAN_SHARE)))

    def action_cursor(self, direction: int) -> None:
        view = self.session.view
        self.session.move(view.move_cursor(view.time_of(view.cursor_column + direction)))

    def action_lane(self, by: int) -> None:
        self.session.move(replace(self.session.view, lane=self.session.view.lane + by))

    def action_page(self, direction: int) -> None:
        self.action_lane(direction * self.lanes_on_screen)

    def action_edge(self, direction: int) -> None:
        run = self.session.run
        self.session.jump(self.session.view.move_cursor(run.start_ns if direction < 0 else run.end_ns - 1))

    def action_step(self, direction: int) -> None:
        session = self.session
        session.jump(navigation.to_step(session.view, session.steps, direction), _no_more("step", direction))

    def action_phase(self, direction: int) -> None:
        session = self.session
        session.jump(navigation.to_phase(session.view, session.lane, direction), _no_more("phase", direction))

    def action_gap(self, direction: int) -> None:
        session = self.session
        what = "gap this wide on this lane; zoom in for shorter ones"
        session.jump(navigation.to_gap(session.view, session.lane, direction), _no_more(what, direction))

    def action_fit_selection(self) -> None:
        session = self.session
        bounds_ns = navigation.selection(session.view, session.lane)
        fitted = bounds_ns and session.view.fit(*bounds_ns, navigation.SELECTION_MARGIN)
        session.jump(fitted, "Nothing was captured here.")

    def action_fit_run(self) -> None:
        self.session.jump(self.session.whole_run())

    def on_click(self, event: events.Click) -> None:
        view, lane = self.session.view, self.lane_at(event.y)
        column = event.x - self.session.gutter_cells
        cursor_ns = view.time_of(column) if column >= 0 else view.cursor_ns
        self.session.move(replace(view, cursor_ns=cursor_ns, lane=view.lane if lane is None else lane))

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -1)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1)

    def _wheel(self, event: events.MouseEvent, direction: int) -> None:
        if event.ctrl:
            self.action_zoom(2.0**direction)
        else:
            self.action_lane(direction)


def _no_more(what: str, direction: int) -> str:
    return f"No {'later' if direction > 0 else 'earlier'} {what}."
