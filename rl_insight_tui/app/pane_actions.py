"""What the keys do whose meaning depends on what is shown: open, go back, clear, replay and console."""

from rl_insight_tui.analysis.job.console_text import Place, consoles, step_place
from rl_insight_tui.app import timeline_actions
from rl_insight_tui.app.controls import Controls
from rl_insight_tui.app.tables import details, why
from rl_insight_tui.app.tables.ending import ending_place
from rl_insight_tui.render.timeline.rows import GroupRow, TrackRow
from rl_insight_tui.store.run import known_step


def open_selection(app: Controls) -> None:
    if isinstance(app.session.row, TrackRow):
        app.session.panes.in_tables = app.tables.has_wide_details  # a second Enter scrolls them
        app.tables.show(details.TABLE.title)
    elif app.comparing.shows_both and not isinstance(app.session.row, GroupRow):
        app.comparing.open_side()
    else:
        timeline_actions.open_row(app.session)


def go_back(app: Controls) -> None:
    session = app.session
    if app.overlays.is_replay:
        app.overlays.end_replay()
    elif app.tables.shows_details and session.panes.in_tables:
        session.panes.in_tables = False
    elif session.can_go_back or not app.comparing.go_back():
        if app.is_from_list and not session.can_go_back and app.charts.is_wanted is None:
            app.goes_back = True
            app.exit()
        session.go_back()
        if app.charts.is_wanted is False and not session.can_go_back:
            app.charts.is_wanted = None  # as the explorer opened
    app.tables.shows_details = False


def clear(app: Controls) -> None:
    app.overlays.end_replay()
    app.tables.shows_details = False
    app.charts.keys, app.charts.marked_from = (), None
    timeline_actions.clear(app.session)


def switch_pane(app: Controls) -> None:
    panes = app.session.panes
    panes.in_tables = not (panes.in_tables and (app.session.rows or app.charts.is_shown))
    app.tables.unhide()


def replay_finding(app: Controls) -> None:
    view = app.tables.view_of(why.FINDINGS)
    view.update(view.width)
    # Just after Enter the narrowed table is still being built, and will keep the same row.
    number = row["number"] if (row := view.selected_row) else view.identity
    app.overlays.toggle_replay(why.change_of(app.session.run, number))


def _row_place(app: Controls) -> Place | None:
    row, place_of = app.tables.selected_row, app.tables.state.spec.console
    return place_of(app.session.run, row) if row and place_of else None


def _step_at_cursor(app: Controls) -> int | None:
    session = app.session
    if app.charts.is_shown and (dashboard := app.charts.dashboard):
        return dashboard.step(app.charts.view)
    index = session.lane.spans.index_at(session.time_ns) if session.rows else None
    return None if index is None else known_step(session.lane.spans.step[index])


def show_console(app: Controls, place: Place | None) -> None:
    if place:
        app.show_console(consoles(app.session.run.job), place)
    else:
        app.session.say("This run has no console. Give the file that its output was saved to as well.")


def open_console(app: Controls) -> None:
    """Opens the selected row's line, or else that of the step under the cursor, or else the ending."""
    run = app.session.run
    if app.session.panes.in_tables:
        place = _row_place(app)
    else:
        place = None if (step := _step_at_cursor(app)) is None else step_place(run.job, step)
    show_console(app, place or ending_place(run))


def open_row(app: Controls) -> None:
    """Opens a row in the timeline if it has traces to show, and else at its line in the console."""
    spec, run = app.tables.state.spec, app.session.run
    if spec.console and app.tables.selected_row and not spec.open:
        show_console(app, _row_place(app))
    elif run.is_log_only and (place := _row_place(app)):
        show_console(app, place)
    else:
        app.tables.open_row()
