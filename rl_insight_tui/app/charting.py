"""What the timeline's keys do while a log's charts are shown. Any other turns to the lanes first."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from rl_insight_tui.app.controls import Controls
from rl_insight_tui.base.text import plural
from rl_insight_tui.render.charts.board import Board, ChartView

_Perform: TypeAlias = Callable[[Controls, Board], object]
_PAN_SHARE = 8
_STEP = re.compile(r"(?:step|s)? *~?(\d{1,18})")


def toggle(app: Controls) -> None:
    if not (app.charts.shown_log or app.charts.compared):
        app.session.say("Charts are of a log, a wandb folder or TensorBoard events, and this run has none.")
    elif app.session.rows:
        app.charts.is_wanted = not app.charts.is_shown
        app.session.panes.in_tables = False


def _moving(move: Callable[[Board, ChartView], ChartView]) -> _Perform:
    return lambda app, board: app.charts.show(move(board, app.charts.view))


def _panned(board: Board, view: ChartView, direction: int) -> ChartView:
    by = direction * max(1, view.count // _PAN_SHARE)
    return board.moved(replace(view, first=view.first + by), by)


def _column(direction: int) -> _Perform:
    def perform(app: Controls, board: Board) -> None:
        panes = app.session.panes
        app.charts.show(
            board.moved_columns(app.charts.view, direction, panes.width - 2, panes.timeline_lines)
        )

    return perform


def _outlier(direction: int) -> _Perform:
    def perform(app: Controls, board: Board) -> None:
        if (view := board.next_outlier(app.charts.view, direction)) == app.charts.view:
            app.session.say(f"No {'later' if direction > 0 else 'earlier'} step is far above the others.")
        app.charts.show(view)

    return perform


def _go_to(app: Controls, board: Board) -> None:
    def go(text: str) -> None:
        if match := _STEP.fullmatch(text.strip().lower()):
            app.charts.show(board.at_step(app.charts.view, int(match[1])))
        elif text.strip():
            app.session.say("Give a step, such as 50.")

    app.ask("Go to step", "50", go)


def _search(app: Controls, board: Board) -> None:
    def find(text: str) -> None:
        charts = app.charts
        charts.found = board.search(text)
        if not charts.found:
            app.session.say(f"No logged key matches {text}.")
        elif charts.view.keys[:1] != (charts.found[0],):
            others = tuple(key for key in charts.view.keys if key != charts.found[0])
            charts.show(board.showing(replace(charts.view, keys=others), charts.found[0]))

    app.ask("Chart", "words of a logged key, such as: response max", find)


def _match(direction: int) -> _Perform:
    def perform(app: Controls, board: Board) -> None:
        found, view = app.charts.found, app.charts.view
        if not (view.keys and view.keys[0] in found):
            app.session.say("Search with / first.")
            return
        key = found[(found.index(view.keys[0]) + direction) % len(found)]
        app.charts.show(replace(view, keys=(key, *(each for each in view.keys[1:] if each != key))))

    return perform


def _open(app: Controls, board: Board) -> None:
    session = app.session
    if (bounds_ns := app.charts.step_ns()) is None:
        session.say("This step is on no lane.")
        return
    session.remember()
    session.set_focus(session.focus._replace(steps=(board.step(app.charts.view),)))
    session.move(session.view.fit(*bounds_ns))
    app.charts.is_wanted = False


def _mark(app: Controls, board: Board) -> None:
    charts, session, step = app.charts, app.session, board.step(app.charts.view)
    if charts.marked_from is None:
        charts.marked_from = step
        session.say(f"Marking from step {step}. Move, and mark again to narrow the tables.")
        return
    (low, high), charts.marked_from = sorted((charts.marked_from, step)), None
    steps = tuple(board.steps[(board.steps >= low) & (board.steps <= high)].tolist())
    session.remember()
    session.set_focus(session.focus._replace(steps=steps))
    session.say(f"The tables describe these {plural(len(steps), 'step')}.")


def _log(direction: int) -> _Perform:
    def perform(app: Controls, board: Board) -> None:
        session = app.session
        if session.rows:
            session.move(replace(session.view, lane=session.view.lane + direction), "")

    return perform


ON_CHARTS: dict[str, _Perform] = {
    "zoom_in": _moving(lambda board, view: board.zoomed(view, 0.5)),
    "zoom_out": _moving(lambda board, view: board.zoomed(view, 2)),
    "pan_left": _moving(lambda board, view: _panned(board, view, -1)),
    "pan_right": _moving(lambda board, view: _panned(board, view, 1)),
    "cursor_left": _column(-1),
    "cursor_right": _column(1),
    "previous_step": _moving(lambda board, view: board.moved(view, -1)),
    "next_step": _moving(lambda board, view: board.moved(view, 1)),
    "run_start": _moving(lambda board, view: board.moved(view, -len(board.steps))),
    "run_end": _moving(lambda board, view: board.moved(view, len(board.steps))),
    "newest_step": _moving(lambda board, view: board.moved(view, len(board.steps))),
    "fit_run": _moving(lambda board, view: replace(view, first=0, count=len(board.steps))),
    "previous_gap": _outlier(-1),
    "next_gap": _outlier(1),
    "go_to": _go_to,
    "search": _search,
    "previous_match": _match(-1),
    "next_match": _match(1),
    "open": _open,
    "mark": _mark,
    "lane_up": _log(-1),
    "lane_down": _log(1),
}
