"""What the keys do that move through time and between ranks, and that open, group, sort and pin lanes."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, get_args

from rl_insight_tui.analysis.ranks.own_time import clear_lead_ns
from rl_insight_tui.analysis.ranks.side_by_side import phase_by_lane
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.state import Focus
from rl_insight_tui.base.bookmark import Grouping, Order
from rl_insight_tui.base.text import duration, parse_time_ns, plural
from rl_insight_tui.render.screen import TableSize
from rl_insight_tui.render.timeline import navigation
from rl_insight_tui.render.timeline.arrangement import filtered, toggled
from rl_insight_tui.render.timeline.rows import GroupRow, TrackRow
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.names import short_name
from rl_insight_tui.store.run import NONE

_PAN_SHARE = 8
_STEP = re.compile(r"(?:step|s) *~?(\d{1,18})")
_RANK = re.compile(r"(?:rank|r) *(\d{1,18})")


# These moves are the same on the timeline and on a log's charts.
VIEW_MOVES: dict[str, Callable[[Viewport], Viewport]] = {
    "zoom_in": lambda view: view.zoom(0.5),
    "zoom_out": lambda view: view.zoom(2),
    "pan_left": lambda view: view.pan(-max(1, view.columns // _PAN_SHARE)),
    "pan_right": lambda view: view.pan(max(1, view.columns // _PAN_SHARE)),
    "cursor_left": lambda view: view.next_column(-1),
    "cursor_right": lambda view: view.next_column(1),
}


def move_view(session: Session, name: str) -> None:
    session.move(VIEW_MOVES[name](session.view))


def edge(session: Session, direction: int) -> None:
    session.jump(session.view.move_cursor(session.run.start_ns if direction < 0 else session.run.end_ns - 1))


def step(session: Session, direction: int) -> None:
    session.jump(navigation.to_step(session.view, session.steps, direction), _no_more("step", direction))


def newest_step(session: Session) -> None:
    if session.loading.sticks:
        session.loading.sticks = False
    elif session.steps or session.loading.following:
        session.remember()
        session.stick()
        session.loading.sticks = session.loading.following
    else:
        session.say("This run has no steps.")


def phase_or_event(session: Session, direction: int) -> None:
    row, selected = session.row, session.selected
    if not isinstance(row, TrackRow):
        session.jump(
            navigation.to_phase(session.view, session.drawn_lane, direction), _no_more("phase", direction)
        )
        return
    index = None if selected is None else selected - row.level.first
    if view := navigation.to_event(session.view, row.level.starts, index, direction):
        session.move(view)
    else:
        session.say(_no_more("event on this row", direction))


def gap(session: Session, direction: int) -> None:
    what = "gap this wide on this lane; zoom in for shorter ones"
    session.jump(navigation.to_gap(session.view, session.drawn_lane, direction), _no_more(what, direction))


def selection_ns(session: Session) -> tuple[int, int] | None:
    event = session.event
    return (event.start_ns, event.end_ns) if event else navigation.selection(session.view, session.drawn_lane)


def fit_selection(session: Session) -> None:
    """Fits the view to the selection. That is the mark, if the cursor is in it and on no event."""
    mark_ns = session.mark_ns
    in_mark = mark_ns and mark_ns[0] <= session.view.cursor_ns <= mark_ns[1] and not session.event
    bounds_ns = mark_ns if in_mark else selection_ns(session)
    fitted = bounds_ns and session.view.fit(*bounds_ns, navigation.SELECTION_MARGIN)
    session.jump(fitted, "Nothing was captured here.")


def fit_run(session: Session) -> None:
    session.jump(session.whole_run())


def fold(session: Session) -> None:
    folds = session.folded_axis.folds
    session.set_fold(session.view.axis is not session.folded_axis or not folds)
    if not folds:
        session.say("Nothing to fold: no long stretch lies outside every capture.")
    elif session.fold:
        session.say(f"Folded {duration(sum(end - start for start, end in folds))} that no lane captured.")


def slowest_rank(session: Session) -> None:
    spans = session.lane.spans
    index = navigation.phase_near(session.lane, session.view.cursor_ns)
    if index is None:
        session.say(f"{session.lane.label} has no phases to compare.")
        return
    phase = session.run.phases[spans.phase[index]]
    times = phase_by_lane(session.run, phase, None if spans.step[index] == NONE else int(spans.step[index]))
    if len(times) < 2:
        session.say(f"Only {session.lane.label} has {short_name(phase)} here.")
        return
    slowest = times.row(0, named=True)
    lead_ns = slowest["own_ns"] - times["own_ns"][len(times) // 2]
    view = replace(session.view, lane=session.run.lane_numbers[slowest["lane"]])
    if not slowest["start_ns"] <= view.cursor_ns < slowest["end_ns"]:
        view = view.move_cursor((slowest["start_ns"] + slowest["end_ns"]) // 2)
    session.jump(view, row_key="")
    name = short_name(phase)
    if lead_ns >= clear_lead_ns(slowest["duration_ns"]):
        session.say(
            f"{slowest['lane']} is slowest in {name}: {duration(lead_ns)} over the median, waits left out."
        )
    else:
        session.say(f"{name} is even here: {slowest['lane']} is only {duration(lead_ns)} over the median.")


def mark(session: Session) -> None:
    """Begins a mark, then ends it, then clears it."""
    mark_ns, was_open = session.mark_ns, session.anchor_ns is not None
    session.anchor_ns = None if mark_ns else session.view.cursor_ns
    session.set_mark(mark_ns if was_open and mark_ns and mark_ns[0] < mark_ns[1] else None)


def mark_selection(session: Session) -> None:
    bounds_ns = selection_ns(session)
    if bounds_ns and bounds_ns[0] < bounds_ns[1]:
        session.anchor_ns = None
        session.set_mark(bounds_ns)
    else:
        session.say("Nothing to mark here.")


def clear(session: Session) -> None:
    session.search.query, session.flagged, session.anchor_ns = "", (), None
    session.search.job.cancel()
    session.set_focus(Focus())
    session.set_mark(None)


def go_to(session: Session, text: str) -> None:
    run, view, wanted = session.run, session.view, text.strip().lower()
    if (lane := run.lane_numbers.get(text.strip())) is not None:
        session.jump(replace(view, lane=lane), row_key="")
    elif match := _RANK.fullmatch(wanted):
        lanes = [number for number, each in enumerate(run.drawn_lanes) if each.rank == int(match[1])]
        session.jump(replace(view, lane=lanes[0]) if lanes else None, f"This run has no rank {match[1]}.", "")
    elif match := _STEP.fullmatch(wanted):
        found = next((each for each in session.steps if each.step == int(match[1])), None)
        fitted = found and replace(view.fit(found.start_ns, found.end_ns), cursor_ns=found.start_ns)
        session.jump(fitted, f"This run has no step {match[1]}.")
    elif (time_ns := parse_time_ns(wanted, "s")) is not None:
        inside = run.start_ns <= time_ns <= run.end_ns
        extent = f"The run goes from {duration(run.start_ns)} to {duration(run.end_ns)}."
        session.jump(view.move_cursor(time_ns) if inside else None, extent)
    elif wanted:
        session.say("Give a time, a step or a rank, such as 1.5s, 200ms, step 2 or r3.")


def _no_more(what: str, direction: int) -> str:
    return f"No {'later' if direction > 0 else 'earlier'} {what}."


Choice = TypeVar("Choice")
_ORDERS = {"rank": "rank", "start": "first work, earliest first", "idle": "idle share, idlest first"}


def following(choices: tuple[Choice, ...], current: Choice) -> Choice:
    return choices[(choices.index(current) + 1) % len(choices)]


def open_row(session: Session) -> None:
    """Opens or closes a group, or a lane's tracks."""
    session.remember()
    row, arrangement = session.row, session.arrangement
    if isinstance(row, GroupRow):
        session.arrange(replace(arrangement, collapsed=toggled(arrangement.collapsed, row.group.name)))
    else:
        opened = toggled(() if arrangement.dense else arrangement.opened, session.lane.label)
        session.arrange(replace(arrangement, opened=opened, dense=False))


def group(session: Session) -> None:
    grouping = following(get_args(Grouping), session.arrangement.grouping)
    session.arrange(replace(session.arrangement, grouping=grouping, collapsed=(), dense=False))
    session.say("Lanes are not grouped." if grouping == "none" else f"Lanes are grouped by {grouping}.")


def collapse_all(session: Session) -> None:
    if session.arrangement.grouping == "none" or session.arrangement.dense:
        session.arrange(replace(session.arrangement, grouping="host", collapsed=(), dense=False))
    groups = [row for row in session.rows if isinstance(row, GroupRow)]
    collapsed = () if all(row.collapsed for row in groups) else tuple(row.group.name for row in groups)
    session.arrange(replace(session.arrangement, collapsed=collapsed))


def sort(session: Session) -> None:
    order = following(get_args(Order), session.arrangement.order)
    session.arrange(replace(session.arrangement, order=order))
    session.go_to_row(0, session.rows[0].lanes[0])
    where = ", in the marked range" if session.scope.range_ns and order != "rank" else ""
    session.say(f"Lanes are sorted by {_ORDERS[order]}{where}.")


def filter_lanes(session: Session, text: str) -> None:
    if not filtered(session.run, text.strip()):
        session.say(f"No lane matches {text}. Give ranks such as 0,4-7, or a part of a lane, host or pool.")
        return
    session.remember()
    session.set_focus(session.focus._replace(lanes=()))  # the filter takes their place
    session.arrange(replace(session.arrangement, filter=text.strip()))
    session.say(f"Showing {len(session.scope.lanes):,} of {plural(len(session.run.drawn_lanes), 'lane')}.")


def pin(session: Session) -> None:
    session.row_key = ""
    session.arrange(
        replace(session.arrangement, pinned=toggled(session.arrangement.pinned, session.lane.label))
    )


def dense(session: Session) -> None:
    session.row_key = ""
    session.arrange(replace(session.arrangement, dense=not session.arrangement.dense))
    if session.arrangement.dense:
        session.say("Dense: each row shows the most unusual of its lanes. ! marks an outlier.")


def resize_tables(session: Session) -> None:
    session.panes.table_size = following(get_args(TableSize), session.panes.table_size)
    session.panes.in_tables &= session.panes.table_size != "hidden"
    session.set_size(session.panes.width, session.panes.height)
