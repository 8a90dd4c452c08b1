"""What the timeline's keys do while a log's charts are shown. Any other turns to the lanes first."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from rl_insight_tui.analysis.job.console_text import step_place
from rl_insight_tui.app import pane_actions
from rl_insight_tui.app.controls import Controls
from rl_insight_tui.app.timeline_actions import VIEW_MOVES
from rl_insight_tui.base.text import plural
from rl_insight_tui.render.charts.dashboard import Dashboard
from rl_insight_tui.render.timeline.viewport import Viewport

_Perform: TypeAlias = Callable[[Controls, Dashboard], object]
_MOST_KEYS = 4
_STEP = re.compile(r"(?:step|s)? *~?(\d{1,18})")


def toggle(app: Controls) -> None:
    if not (app.charts.shown_log or app.charts.compared):
        app.session.say("Charts are of a log, a wandb folder or TensorBoard events, and this run has none.")
    elif app.session.rows:
        app.charts.is_wanted = not app.charts.is_shown
        app.session.panes.in_tables = False


def _moving(move: Callable[[Dashboard, Viewport], Viewport]) -> _Perform:
    return lambda app, dashboard: app.charts.show(move(dashboard, app.charts.view))


def _on_charts(move: Callable[[Viewport], Viewport]) -> _Perform:
    return lambda app, dashboard: app.charts.show(move(app.charts.view))


def _outlier(direction: int) -> _Perform:
    def perform(app: Controls, dashboard: Dashboard) -> None:
        if view := dashboard.next_outlier(app.charts.view, direction):
            app.charts.show(view)
        else:
            app.session.say(f"No {'later' if direction > 0 else 'earlier'} step is far above the others.")

    return perform


def _go_to(app: Controls, dashboard: Dashboard) -> None:
    def go(text: str) -> None:
        if match := _STEP.fullmatch(text.strip().lower()):
            app.charts.show(dashboard.at_step(app.charts.view, int(match[1])))
        elif text.strip():
            app.session.say("Give a step, such as 50.")

    app.ask("Go to step", "50", go)


def _search(app: Controls, dashboard: Dashboard) -> None:
    def find(text: str) -> None:
        charts = app.charts
        charts.found = dashboard.search(text)
        if not charts.found:
            app.session.say(f"No logged key matches {text}.")
        else:
            charts.keys = tuple(dict.fromkeys((charts.found[0], *charts.keys)))[:_MOST_KEYS]
            app.session.changed()

    app.ask("Chart", "words of a logged key, such as: response max", find)


def _match(direction: int) -> _Perform:
    def perform(app: Controls, dashboard: Dashboard) -> None:
        found, keys = app.charts.found, app.charts.keys
        if not (keys and keys[0] in found):
            app.session.say("Search with / first.")
            return
        key = found[(found.index(keys[0]) + direction) % len(found)]
        app.charts.keys = tuple(dict.fromkeys((key, *keys[1:])))

    return perform


def _open(app: Controls, dashboard: Dashboard) -> None:
    """Opens the step's traces, or with none its line in the console, or else its timers."""
    session = app.session
    if session.run.is_log_only and (place := step_place(session.run.job, dashboard.step(app.charts.view))):
        pane_actions.show_console(app, place)
        return
    if (bounds_ns := app.charts.step_ns()) is None:
        session.say("This step is on no lane.")
        return
    session.remember()
    session.set_focus(session.focus._replace(steps=(dashboard.step(app.charts.view),)))
    if session.run.is_log_only:
        app.tables.enter("Timers")
    else:
        session.move(session.view.fit(*bounds_ns))
        app.charts.is_wanted = False


def _mark(app: Controls, dashboard: Dashboard) -> None:
    charts, session, step = app.charts, app.session, dashboard.step(app.charts.view)
    if charts.marked_from is None:
        charts.marked_from = step
        session.say(f"Marking from step {step}. Move, and mark again to narrow the tables.")
        return
    (low, high), charts.marked_from = sorted((charts.marked_from, step)), None
    steps = tuple(dashboard.steps[(dashboard.steps >= low) & (dashboard.steps <= high)].tolist())
    session.remember()
    session.set_focus(session.focus._replace(steps=steps))
    session.say(f"The tables describe these {plural(len(steps), 'step')}.")


def _log(direction: int) -> _Perform:
    def perform(app: Controls, dashboard: Dashboard) -> None:
        session = app.session
        if session.rows:
            session.move(replace(session.view, lane=session.view.lane + direction), "")

    return perform


# These have nothing to show of a log.
OF_TRACES = (
    "launch", "last_arrival", "slowest", "ranks_now", "group", "collapse", "sort_lanes", "filter",
    "pin", "dense", "page_up", "page_down",
)  # fmt: skip
ON_CHARTS: dict[str, _Perform] = {
    **{name: _on_charts(move) for name, move in VIEW_MOVES.items()},
    "previous_step": _moving(lambda dashboard, view: dashboard.moved(view, -1)),
    "next_step": _moving(lambda dashboard, view: dashboard.moved(view, 1)),
    "run_start": _moving(lambda dashboard, view: dashboard.moved(view, -len(dashboard.steps))),
    "run_end": _moving(lambda dashboard, view: dashboard.moved(view, len(dashboard.steps))),
    "newest_step": _moving(lambda dashboard, view: dashboard.moved(view, len(dashboard.steps))),
    "fit_run": _moving(lambda dashboard, view: dashboard.at_step(dashboard.whole(), dashboard.step(view))),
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
