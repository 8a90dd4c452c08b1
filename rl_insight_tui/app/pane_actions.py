"""What the keys do whose meaning depends on what is shown: open, go back, clear and replay."""

from rl_insight_tui.app import timeline_actions
from rl_insight_tui.app.controls import Controls
from rl_insight_tui.app.tables import details, why
from rl_insight_tui.render.timeline.rows import GroupRow, TrackRow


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
