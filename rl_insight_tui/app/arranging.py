"""What the keys that open, group, sort, filter and pin lanes do."""

from dataclasses import replace
from typing import TypeVar, get_args

from rl_insight_tui.app.session import Session
from rl_insight_tui.base.bookmark import Grouping, Order
from rl_insight_tui.base.text import plural
from rl_insight_tui.render.screen import TableSize
from rl_insight_tui.render.timeline.arrangement import filtered, toggled
from rl_insight_tui.render.timeline.rows import GroupRow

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
