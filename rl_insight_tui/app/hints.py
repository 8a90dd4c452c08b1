"""Which keys the bottom line names, by where the user is. The first that fit are shown."""

from rl_insight_tui.app.controls import Controls
from rl_insight_tui.app.tables import findings
from rl_insight_tui.render.timeline.rows import GroupRow, TrackRow

# What a hint says, and its actions.
_MOVING = {"zoom": "zoom_in zoom_out", "pan": "pan_left pan_right"}
_IN_TABLES = {
    "show": "open_row", "table": "previous_table next_table", "timeline": "switch_pane", **_MOVING,
    "sort": "sort_table", "size": "table_size", "report": "save_report", "copy": "copy",
    "all actions": "palette",
}  # fmt: skip
_WITHOUT_LANES = {"row": "row_up row_down", **{word: _IN_TABLES[word] for word in ("table", "sort", "copy")}}
_ON_LANE = {
    **_MOVING, "step": "previous_step next_step", "open": "open", "search": "search", "tables": "switch_pane",
    "slowest": "slowest", "gap": "next_gap", "mark": "mark", "whole run": "fit_run", "back": "back",
    "path": "critical_path", "dense": "dense", "go to": "go_to", "all actions": "palette",
}  # fmt: skip
_ON_GROUP = {"collapse or open": "open", "all": "collapse", "regroup": "group", **_MOVING}
_ON_TRACK = {
    "event": "previous_phase next_phase", "details": "open", "fit": "fit_selection", "call": "launch",
    "last rank": "last_arrival", "back": "back", **_MOVING, "search": "search", "copy": "copy",
}  # fmt: skip
_ON_CHARTS = {
    "step": "previous_step next_step", "zoom": "zoom_in zoom_out", "any key": "search", "lanes": "charts",
    "before/after": "compare_steps", "tables": "switch_pane", "open the step": "open",
    "outlier": "next_gap previous_gap", "mark steps": "mark", "go to": "go_to", "all actions": "palette",
}  # fmt: skip
_ON_BOTH = {**_MOVING, "step": "previous_step next_step", "tables": "switch_pane", "back": "back"}
_IN_DETAILS = {"scroll": "row_up row_down", "copy": "copy", "timeline": "switch_pane", "close": "back"}
_MATCHES = {"match": "next_match previous_match", "clear": "clear"}


def useful(app: Controls) -> dict[str, str]:
    """Of two hints for one key, the more particular stays."""
    chosen: dict[str, str] = {}
    for word, actions in (item for part in _parts(app) for item in part.items()):
        if actions not in chosen.values():
            chosen.setdefault(word, actions)
    return chosen


def _parts(app: Controls) -> list[dict[str, str]]:
    session, charts, tables = app.session, app.charts, app.tables
    if charts.is_shown and not (session.panes.in_tables or charts.compared):
        return [_MATCHES if charts.view.keys else {}, _ON_CHARTS]
    if not session.rows:
        return [_WITHOUT_LANES] * session.has_tables
    first = {"as recorded": "back"} if app.overlays.is_replay else {}
    if app.comparing.shows_both:
        first = {"report": "save_report"} if session.panes.in_tables else {"open its run": "open"}
        other = {"lanes" if charts.is_shown else "charts": "charts"} if charts.compared else {}
        return [first, other, _IN_TABLES if session.panes.in_tables else _ON_BOTH]
    if session.panes.in_tables and tables.shows_details:
        return [_IN_DETAILS]
    if session.panes.in_tables and charts.is_shown:
        return [
            {"show": "open_row", "charts": "switch_pane", "any key": "search", "lanes": "charts"},
            _IN_TABLES,
        ]
    if session.panes.in_tables:
        return [
            first,
            dict(tables.spec.hints if tables.state.has_rows and session.run.has_states else ()),
            _IN_TABLES,
        ]
    if session.anchor_ns is not None:
        first |= {"end the mark": "mark", "clear": "clear"}
    elif session.search.query:
        first |= _MATCHES
    elif len(session.focus.lanes) == 1 and tables.spec is findings.TABLE and session.run.has_states:
        first |= {"its kernels": "table_4", "replay": "replay"}
    elif session.focus.steps and len(session.focus.steps) < len(session.steps):
        first |= {"against the rest": "compare_steps"}
    elif charts.shown_log:
        first |= {"charts": "charts"}
    row = session.row
    return [
        first,
        _ON_TRACK if isinstance(row, TrackRow) else _ON_GROUP if isinstance(row, GroupRow) else _ON_LANE,
    ]
