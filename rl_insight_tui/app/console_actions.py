"""The keys that open a job's console, at its ending or at a step."""

from rl_insight_tui.analysis.job.console_text import Place, consoles, step_place
from rl_insight_tui.app.controls import Controls
from rl_insight_tui.app.tables.ending import ending_place
from rl_insight_tui.store.run import known_step


def _row_place(app: Controls) -> Place | None:
    row, place_of = app.tables.selected_row, app.tables.state.spec.console
    return place_of(app.session.run, row) if row and place_of else None


def _step_at_cursor(app: Controls) -> int | None:
    session = app.session
    if app.charts.is_shown and (dashboard := app.charts.dashboard):
        return dashboard.step(app.charts.view)
    index = session.lane.spans.index_at(session.time_ns) if session.rows else None
    return None if index is None else known_step(session.lane.spans.step[index])


def show(app: Controls, place: Place | None) -> None:
    if place:
        app.show_console(consoles(app.session.run.job), place)
    else:
        app.session.say("This run has no console. Give the file that its output was saved to as well.")


def open_here(app: Controls) -> None:
    """Opens the selected row's line, or else that of the step under the cursor, or else the ending."""
    run = app.session.run
    if app.session.panes.in_tables:
        place = _row_place(app)
    else:
        place = None if (step := _step_at_cursor(app)) is None else step_place(run.job, step)
    show(app, place or ending_place(run))


def open_row(app: Controls) -> None:
    """A row goes to the timeline where it has traces to show, and else to its line in the console."""
    spec, run = app.tables.state.spec, app.session.run
    if spec.console and app.tables.selected_row and not spec.open:
        show(app, _row_place(app))
    elif run.is_log_only and (place := _row_place(app)):
        show(app, place)
    else:
        app.tables.open_row()
