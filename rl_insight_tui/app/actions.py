"""Every action, with its keys. Help, the hints, the command palette and the config all read this list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from rl_insight_tui.app import chart_actions, event_actions, pane_actions, sharing, timeline_actions
from rl_insight_tui.app.controls import Controls
from rl_insight_tui.app.session import Session

# A timeline key that the tables do not use works there too, and hands the keys back to the timeline.
Pane: TypeAlias = Literal["timeline", "tables", "any"]
Perform: TypeAlias = Callable[[Controls], object]
_KEY_NAMES = {"left": "←", "right": "→", "up": "↑", "down": "↓", "backspace": "⌫", "escape": "esc"}
WHILE_EMPTY = ("help", "quit", "theme", "palette")  # the actions that need no run
WITHOUT_LANES = (
    "copy",
    "save_svg",
    "read_report",
    "console",
    "save_report",
    "back",
    "clear",
    "switch_pane",
    *(f"table_{number}" for number in range(1, 10)),
)  # and the tables' own


@dataclass(frozen=True)
class Action:
    name: str
    keys: tuple[str, ...]
    description: str
    perform: Perform
    pane: Pane

    @property
    def key_names(self) -> list[str]:
        return [_KEY_NAMES.get(key, key) for key in self.keys]


def _with(function: Callable[..., object], *arguments: Any) -> Perform:
    return lambda app: function(app.session, *arguments)


def _asking(label: str, example: str, function: Callable[[Session, str], None]) -> Perform:
    return lambda app: app.ask(label, example, lambda text: function(app.session, text))


def _table(index: int) -> Perform:
    return lambda app: app.tables.go_to(index)


def _named_table(title: str) -> Perform:
    return lambda app: app.tables.enter(title)


def _section(pane: Pane, *rows: tuple[str, str, str, Perform]) -> list[Action]:
    return [Action(name, tuple(keys.split()), text, perform, pane) for name, keys, text, perform in rows]


_ASK_PLACE = _asking("Go to", "1.5s, 200ms, step 2 or r3", timeline_actions.go_to)
_ASK_NAME = _asking("/", "text, or re: and a regular expression", event_actions.find)
_ASK_LANES = _asking("Show", "0,4-7, or a host or pool; nothing for all", timeline_actions.filter_lanes)

SECTIONS = {
    "Through time": _section(
        "timeline",
        ("zoom_in", "w + =", "Zoom in at the cursor", _with(timeline_actions.move_view, "zoom_in")),
        ("zoom_out", "s -", "Zoom out", _with(timeline_actions.move_view, "zoom_out")),
        ("pan_left", "a shift+left", "Pan left", _with(timeline_actions.move_view, "pan_left")),
        ("pan_right", "d shift+right", "Pan right", _with(timeline_actions.move_view, "pan_right")),
        ("cursor_left", "h left", "Cursor left", _with(timeline_actions.move_view, "cursor_left")),
        ("cursor_right", "l right", "Cursor right", _with(timeline_actions.move_view, "cursor_right")),
        ("run_start", "home", "Start of the run", _with(timeline_actions.edge, -1)),
        ("run_end", "end", "End of the run", _with(timeline_actions.edge, 1)),
        ("previous_step", "[", "Previous step, fitted", _with(timeline_actions.step, -1)),
        ("next_step", "]", "Next step, fitted", _with(timeline_actions.step, 1)),
        ("previous_phase", ",", "Previous phase or event", _with(timeline_actions.phase_or_event, -1)),
        ("next_phase", ".", "Next phase or event", _with(timeline_actions.phase_or_event, 1)),
        ("previous_gap", "I", "Previous idle gap", _with(timeline_actions.gap, -1)),
        ("next_gap", "i", "Next idle gap", _with(timeline_actions.gap, 1)),
        ("fit_selection", "f", "Fit the selection", _with(timeline_actions.fit_selection)),
        ("fit_run", "0", "Fit the whole run", _with(timeline_actions.fit_run)),
        ("go_to", "g", "Go to a time, step or rank", _ASK_PLACE),
        ("fold", "z", "Fold what was not captured", _with(timeline_actions.fold)),
        ("mark", "m", "Begin, end or clear a mark", _with(timeline_actions.mark)),
        ("mark_selection", "M", "Mark the selection", _with(timeline_actions.mark_selection)),
        ("newest_step", "L", "Stay on the newest step", _with(timeline_actions.newest_step)),
    ),
    "Down to events": _section(
        "timeline",
        ("open", "enter", "Open a lane, group or event", pane_actions.open_selection),
        ("search", "/", "Search names on all ranks", _ASK_NAME),
        ("previous_match", "N", "Previous match", _with(event_actions.next_match, -1)),
        ("next_match", "n", "Next match", _with(event_actions.next_match, 1)),
        ("launch", "c", "Kernel to its call, and back", _with(event_actions.launch)),
        ("last_arrival", "b", "Collective's last rank", lambda app: app.last_arrival.go()),
    ),
    "Across ranks": _section(
        "timeline",
        ("lane_up", "k up", "Lane or track above", lambda app: app.timeline.move_rows(-1)),
        ("lane_down", "j down", "Lane or track below", lambda app: app.timeline.move_rows(1)),
        ("page_up", "pageup", "A screen of lanes up", lambda app: app.timeline.move_pages(-1)),
        ("page_down", "pagedown", "A screen of lanes down", lambda app: app.timeline.move_pages(1)),
        ("slowest", "x", "Slowest rank of this phase", _with(timeline_actions.slowest_rank)),
        ("ranks_now", "r", "All ranks at the cursor", lambda app: app.tables.show("Now")),
        ("group", "G", "Group by host, pool or role", _with(timeline_actions.group)),
        ("collapse", "C", "Collapse or open all groups", _with(timeline_actions.collapse_all)),
        ("sort_lanes", "o", "Sort by rank, start or idle", _with(timeline_actions.sort)),
        ("filter", "F", "Filter lanes", _ASK_LANES),
        ("pin", "p", "Pin the lane to the top", _with(timeline_actions.pin)),
        ("dense", "D", "Dense: all lanes on one screen", _with(timeline_actions.dense)),
    ),
    "In a table": _section(
        "tables",
        ("row_up", "up k", "Row above", lambda app: app.tables.move_rows(-1)),
        ("row_down", "down j", "Row below", lambda app: app.tables.move_rows(1)),
        ("rows_up", "pageup", "A page up", lambda app: app.tables.move_pages(-1)),
        ("rows_down", "pagedown", "A page down", lambda app: app.tables.move_pages(1)),
        ("first_row", "home", "First row", lambda app: app.tables.move_rows(-(10**9))),
        ("last_row", "end", "Last row", lambda app: app.tables.move_rows(10**9)),
        ("previous_table", "left", "Previous table", lambda app: app.tables.turn(-1)),
        ("next_table", "right", "Next table", lambda app: app.tables.turn(1)),
        ("sort_table", "o", "Sort by the next column", lambda app: app.tables.state.sort_next()),
        ("reverse_table", "O", "Reverse the sort", lambda app: app.tables.state.reverse()),
        ("open_row", "enter", "Show the row on the timeline", pane_actions.open_row),
    ),
    "Other ways to draw": _section(
        "any",
        ("replay", "R", "Replay without the finding", pane_actions.replay_finding),
        ("critical_path", "X", "Critical path", lambda app: app.overlays.toggle_path()),
        ("compare_steps", "B", "These steps against the rest", lambda app: app.comparing.compare_steps()),
        ("charts", "v", "A log's charts, or its lanes", chart_actions.toggle),
        ("console", "V", "The job's log, at this step", pane_actions.open_console),
        ("classes", "K", "Colour by class of kernel", lambda app: app.overlays.toggle_classes()),
    ),
    "Anywhere": _section(
        "any",
        ("switch_pane", "tab shift+tab", "Timeline or tables", pane_actions.switch_pane),
        ("table_size", "t", "Larger, hidden or usual tables", _with(timeline_actions.resize_tables)),
        ("back", "backspace", "Go back, or widen the scope", pane_actions.go_back),
        ("clear", "escape", "Clear mark, search and scope", pane_actions.clear),
        ("copy", "y", "Copy the selection", sharing.copy_selection),
        ("share", "Y", "Command that reopens this view", sharing.share_view),
        ("save_svg", "S", "Save the screen as SVG", sharing.save_svg),
        ("read_report", "e", "Read the whole report", sharing.read_report),
        ("save_report", "E", "Save an HTML report to send", sharing.save_report),
        ("theme", "T", "Light or dark theme", lambda app: app.switch_theme()),
        ("palette", ": ctrl+p", "Command palette", lambda app: app.action_command_palette()),
        ("help", "?", "Explain this, and all keys", lambda app: app.show_help()),
        ("quit", "q", "Quit", lambda app: app.exit()),
    ),
    "Tabs": _section(
        "any",
        ("table_1", "1", "Why: findings and account", _table(0)),
        ("table_2", "2", "Time: phases, steps, gaps", _table(1)),
        ("table_3", "3", "Ranks and collectives", _table(2)),
        ("table_4", "4", "Kernels and their classes", _table(3)),
        ("table_5", "5", "Model: memory, modules", _table(4)),
        ("table_6", "6", "Run: resources, problems", _table(5)),
        ("table_7", "7", "Ranks at the cursor", _named_table("Now")),
        ("table_8", "8", "Details of the cursor", _named_table("Details")),
        ("table_9", "9", "Problems with the input", _named_table("Problems")),
        ("peers", "P", "Slow rank against a typical", _named_table("Peers")),
    ),
}
