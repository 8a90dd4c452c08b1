"""The actions as Textual bindings, the user's own keys for them, and the hints that name the useful ones."""

from collections.abc import Mapping
from dataclasses import replace

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.keys import Keys

from rl_insight_tui.app.actions import SECTIONS, Action, Pane
from rl_insight_tui.app.controls import Controls
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables import why
from rl_insight_tui.base.config import config_error
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline.rows import GroupRow, TrackRow

_NAMED_KEYS = {key.value for key in Keys}


def _key_list(keys: tuple[str, ...]) -> str:
    return ",".join("comma" if key == "," else key for key in keys)


def bindings(*panes: Pane) -> list[BindingType]:
    """Returns the bindings of the panes' actions.

    They have priority, so that keys act in the order in which they came, whatever has the focus.
    """
    return [
        Binding(
            _key_list(each.keys), f"app.perform({each.name!r})", each.description, priority=True, id=each.name
        )
        for actions in SECTIONS.values()
        for each in actions
        if each.pane in panes
    ]


class Keymap:
    def __init__(self, own_keys: Mapping[str, tuple[str, ...]]) -> None:
        """Lays the user's keys over the defaults.

        A key that the user gives to one action is taken from any other that would get it first.
        """
        defaults = {action.name: action for actions in SECTIONS.values() for action in actions}
        for name, keys in own_keys.items():
            if name not in defaults:
                raise config_error(f"[keys] has no action {name!r}; the explorer's palette, `:`, lists them")
            for key in keys:
                if len(base := key.rpartition("+")[2] or key) != 1 and base not in _NAMED_KEYS:
                    raise config_error(f"{key!r} is no key; write one character, or a name such as ctrl+f")

        def remapped(action: Action) -> Action:
            rivals = [name for name in own_keys if len({defaults[name].pane, action.pane} - {"any"}) < 2]
            free = tuple(key for key in action.keys if not any(key in own_keys[name] for name in rivals))
            return replace(action, keys=own_keys.get(action.name, free))

        self.actions = {name: remapped(action) for name, action in defaults.items()}
        # For Textual's keymap, which cannot say that an action has no key left.
        self.changes = {
            name: _key_list(action.keys or ("unbound",))
            for name, action in self.actions.items()
            if action.keys != defaults[name].keys
        }

    def hints(self, session: Session, useful: Mapping[str, str], width: int) -> Text:
        """Returns as many of the useful keys as fit. Help and quit always fit."""

        def hint(meaning: str, names: str) -> tuple[str, str]:
            keys = [key for name in names.split() for key in self.actions[name].key_names[:1]]
            return ("/" if all(map(str.isalpha, keys)) else " ").join(keys), f" {meaning}  "

        always, shown = [hint("help", "help"), hint("quit", "quit")], []
        room = width + 2 - sum(len(keys + meaning) for keys, meaning in always)
        badge = Text()
        if session.loading.following:
            badge = Text.assemble(
                (" newest " if session.loading.sticks else " following ", palette.MARKED), " "
            )
            useful = (
                {"let go" if session.loading.sticks else "newest": "newest_step", **useful} if useful else {}
            )
            room -= badge.cell_len
        for wanted in useful.items():
            keys, meaning = hint(*wanted)
            if (room := room - len(keys + meaning)) < 0:
                break
            shown.append((keys, meaning))
        line = Text.assemble(
            badge, *(part for keys, text in shown + always for part in ((keys, palette.STRONG), text))
        )
        line.rstrip()
        return line


# What a hint says, and its actions.
_MOVING = {"zoom": "zoom_in zoom_out", "pan": "pan_left pan_right"}
_ANYWHERE = {"go to": "go_to", "save report": "save_report"}
_IN_TABLES = {
    "show": "open_row", "table": "previous_table next_table", **_ANYWHERE, "timeline": "switch_pane",
    "sort": "sort_table", "size": "table_size", "all actions": "palette",
}  # fmt: skip
_WITHOUT_LANES = {
    "row": "row_up row_down",
    **{word: _IN_TABLES[word] for word in ("table", "save report", "sort")},
}
_ON_LANE = {
    **_MOVING, "open": "open", **_ANYWHERE, "step": "previous_step next_step", "search": "search",
    "tables": "switch_pane", "slowest": "slowest", "gap": "next_gap", "mark": "mark", "whole run": "fit_run",
    "back": "back", "path": "critical_path", "dense": "dense", "all actions": "palette",
}  # fmt: skip
_ON_GROUP = {"collapse or open": "open", "all": "collapse", "regroup": "group", **_MOVING}
_ON_TRACK = {
    "event": "previous_phase next_phase", "details": "open", "fit": "fit_selection", "call": "launch",
    "last rank": "last_arrival", "back": "back", **_MOVING, "search": "search", "copy": "copy",
}  # fmt: skip
_ON_CHARTS = {
    "step": "previous_step next_step", "zoom": "zoom_in zoom_out", "any key": "search", **_ANYWHERE,
    "tables": "switch_pane", "before/after": "compare_steps", "open the step": "open",
    "outlier": "next_gap previous_gap", "mark steps": "mark", "all actions": "palette",
}  # fmt: skip
_ON_BOTH = {**_MOVING, "step": "previous_step next_step", "tables": "switch_pane", "back": "back"}
_IN_DETAILS = {"scroll": "row_up row_down", "copy": "copy", "timeline": "switch_pane", "close": "back"}
_MATCHES = {"match": "next_match previous_match", "clear": "clear"}


def useful(app: Controls) -> dict[str, str]:
    """Returns the hints that apply now. Of two hints for one key, the more particular stays."""
    is_at_top = app.is_from_list and not app.session.can_go_back and app.charts.is_wanted is None
    is_at_top &= app.comparing.current is None or app.comparing.shows_both
    chosen = {"runs": "back"} if is_at_top else {}
    for word, actions in (item for part in _parts(app) for item in part.items()):
        if actions not in chosen.values():
            chosen.setdefault(word, actions)
    return chosen


def _parts(app: Controls) -> list[dict[str, str]]:
    session, charts, tables = app.session, app.charts, app.tables
    lanes = {} if session.run.is_log_only else {"lanes": "charts"}
    if charts.is_shown and not (session.panes.in_tables or charts.compared):
        return [_MATCHES if charts.keys else {}, lanes, _ON_CHARTS]
    if not session.rows:
        return [dict(tables.spec.hints), _WITHOUT_LANES] if session.has_tables else []
    first = {"as recorded": "back"} if app.overlays.is_replay else {}
    if app.comparing.shows_both:
        first = {"save report": "save_report"} if session.panes.in_tables else {"open its run": "open"}
        other = {"lanes" if charts.is_shown else "charts": "charts"} if charts.compared else {}
        return [first, other, _IN_TABLES if session.panes.in_tables else _ON_BOTH]
    if session.panes.in_tables and tables.shows_details:
        return [_IN_DETAILS]
    if session.panes.in_tables and charts.is_shown:
        own = dict(tables.spec.hints) if tables.spec.console else {}
        first = {"show": "open_row", "charts": "switch_pane", "table": "previous_table next_table"}
        return [own, first, _ANYWHERE, {"any key": "search"}, lanes, _IN_TABLES]
    if session.panes.in_tables:
        own = dict(tables.spec.hints if tables.state.has_rows and session.run.has_states else ())
        leading = (
            dict([*own.items()][:1]) | {"charts": "charts"} if charts.shown_log else dict([*own.items()][:2])
        )
        return [first, leading, dict([*_IN_TABLES.items()][:4]), own, _IN_TABLES]
    if session.anchor_ns is not None:
        first |= {"end the mark": "mark", "clear": "clear"}
    elif session.search.query:
        first |= _MATCHES
    elif len(session.focus.lanes) == 1 and tables.spec is why.FINDINGS and session.run.has_states:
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
