"""What a table of the explorer consists of, and the tabs under which tables are grouped."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.events.tracks import Event
from rl_insight_tui.analysis.job.console_text import Place
from rl_insight_tui.analysis.scope import EVENT_KEY, OnProgress, Scope
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.state import EventKey, Focus
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render.timeline import navigation
from rl_insight_tui.render.timeline.rows import TrackRow
from rl_insight_tui.report.document import Row, Table
from rl_insight_tui.report.styled import PhaseColours
from rl_insight_tui.store.run import Lane, Run


class Cursor(NamedTuple):
    lane: Lane
    time_ns: int
    track: str
    event: Event | None

    @staticmethod
    def of(session: Session) -> "Cursor":
        track = session.row.level.track if isinstance(session.row, TrackRow) else ""
        return Cursor(session.lane, session.time_ns, track, session.event)


class Request(NamedTuple):
    """What a table is built from. It never changes, so another thread may read it."""

    scope: Scope
    cursor: Cursor | None = None
    width: int = 0  # only for a table that fills it
    options: LoadOptions = LoadOptions()  # for data that is not on lanes, which loading has not filtered

    @property
    def run(self) -> Run:
        return self.scope.run

    @property
    def colours(self) -> PhaseColours:
        return PhaseColours.of(self.run.phases)


@dataclass(frozen=True)
class TableSpec:
    title: str
    # Called off the UI thread, and again whenever its request has changed.
    build: Callable[[Request, OnProgress], Table]
    open: Callable[[Session, Row], None] | None = None  # shows a row on the timeline
    applies: Callable[[Run], bool] = lambda run: True
    explain: Callable[[Row], Text] | None = None  # the details of the selected row
    console: Callable[[Run, Row], Place | None] | None = None  # It finds a row's line in the job's log.
    enrich: Callable[[Run, pl.DataFrame], pl.DataFrame] | None = None  # off the UI thread, for rows on screen
    terms: Callable[[Row], Iterable[str | None]] = lambda row: ()  # of a row, for the glossary to explain
    identity: str | None = None  # a column by which the selection stays on its row when the scope changes
    first_identity: Callable[[Run], int] | None = None  # that column's value in the row selected at first
    leads_to: str = ""  # what Enter does, after "enter "
    hints: tuple[tuple[str, str], ...] = ()  # the words and actions of keys that matter on this table
    unscoped: str = ""  # what the scope cannot narrow, said after the breadcrumb
    is_terse: bool = False  # Its details explain only a row's first term, and on a small screen none.
    follows_cursor: bool = False
    needs_whole_run: bool = False
    reads_events: bool = False  # and so is built unasked only for a small run
    fills_width: bool = False
    narrow_cells: int = 52  # its part of 80 columns, with its details beside it; 0 if it needs them all
    gives_way: tuple[str, ...] = ()  # the columns that it can do without, in turn; "A|B" go together
    # Like `explain`, but off the UI thread, and as lines of the given width.
    study: Callable[[Run, Row, int], list[Text]] | None = None
    chart: Callable[[Row, int, int], list[Text]] | None = None  # of a row, in the free cells and lines

    def cells_of(self, width: int) -> int:
        """Returns the cells that the table takes on a narrow screen of this width."""
        return self.narrow_cells * width // 80

    def request(self, session: Session, options: LoadOptions, width: int) -> Request:
        cursor = Cursor.of(session) if self.follows_cursor else None
        return Request(session.scope, cursor, width if self.fills_width else 0, options)


@dataclass(frozen=True)
class Tab:
    """A numbered tab. One that the run has no table for is not shown, and the others keep their numbers."""

    title: str
    specs: tuple[TableSpec, ...]
    absent: str  # why a run may have none of them


def drill_down(session: Session, focus: Focus, lane: str, start_ns: int, end_ns: int) -> None:
    """Narrows every table and shows the evidence, as one move that going back undoes."""
    session.remember()
    session.set_focus(focus)
    session.arrange(replace(session.arrangement, dense=False))
    view = replace(navigation.show(session.view, start_ns, end_ns), lane=session.run.lane_numbers[lane])
    session.move(view, "")


def show_on_lane(session: Session, lane: str, start_ns: int, end_ns: int) -> None:
    view = replace(navigation.show(session.view, start_ns, end_ns), lane=session.run.lane_numbers[lane])
    session.jump(view, row_key="")


def show_longest_event(session: Session, row: Row) -> None:
    session.show_event(EventKey(session.run.lane_numbers[row["lane"]], *(row[key] for key in EVENT_KEY[1:])))
