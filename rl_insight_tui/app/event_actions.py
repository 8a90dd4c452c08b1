"""The keys that lead from one event to another: search matches, launches and collectives."""

from functools import partial

import polars as pl

from rl_insight_tui.analysis.collectives.matches import match_collectives
from rl_insight_tui.analysis.events.search import query_error
from rl_insight_tui.analysis.events.tracks import Event
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.state import EventKey
from rl_insight_tui.base.text import duration
from rl_insight_tui.formats.model import ON_DEVICE, Kind
from rl_insight_tui.render.timeline.rows import TrackRow
from rl_insight_tui.store.run import Run


def find(session: Session, query: str) -> None:
    if query and (error := query_error(query)):
        session.say(error)
        return
    asked_at = session.view
    session.search.job.cancel()
    session.search.query, session.search.index = query, -1

    def on_found() -> None:
        # Whoever has moved on meanwhile is not pulled away.
        if session.view == asked_at and session.search.index < 0:
            next_match(session, 1)

    session.search.on_found = on_found
    _ = session.matches  # starts the search


def next_match(session: Session, direction: int) -> None:
    matches, view, index = session.matches, session.view, session.search.index
    if not matches:
        missing = (
            "Still searching."
            if session.search.job.pending
            else f"No event's name matches {session.search.query}."
        )
        session.say(missing if session.search.query else "Search with / first.")
        return
    if 0 <= index < len(matches) and (matches.lane_of(index), matches.start_ns[index]) == (
        view.lane,
        view.cursor_ns,
    ):
        index += direction
    else:
        index = matches.first_from(view.lane, view.cursor_ns) - (direction < 0)
    session.search.index = index = index % len(matches)
    columns = (matches.capture, matches.event, matches.start_ns, matches.end_ns)
    session.show_event(EventKey(matches.lane_of(index), *(int(column[index]) for column in columns)))


def _key(lane: int, event: Event) -> EventKey:
    return EventKey(lane, event.capture, event.event, event.start_ns, event.end_ns)


def launch(session: Session) -> None:
    """Jumps from a device event to the call that launched it, or back."""
    row, selected, lane = session.row, session.selected, session.view.lane
    if not isinstance(row, TrackRow) or selected is None:
        session.say("Select a kernel or a call first: Enter opens a lane, and ↓ goes into its tracks.")
        return
    tracks, event, left = row.tracks, row.tracks.event(selected), session.launched
    index = tracks.counterpart(selected)
    # One call, such as a graph's, may launch many kernels.
    if left and (kernel := tracks.find(left.capture, left.event)) is not None:
        index = kernel if tracks.counterpart(kernel) == selected else index
    if index is None:
        on_device = event.kind in ON_DEVICE
        session.say(
            "The trace does not say what launched this." if on_device else "This launched no device work."
        )
        return
    session.launched = _key(lane, event) if event.kind in ON_DEVICE else None
    session.show_event(_key(lane, tracks.event(index)))


def _matched(run: Run, report: OnProgress) -> pl.DataFrame:
    return match_collectives(run)


class LastArrival:
    """The jump from a collective to the same one on the rank that arrived last."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._job: Job[pl.DataFrame] = Job(session.jobs, self._on_matched)
        self._asked_at: object = None

    def go(self) -> None:
        session = self._session
        if session.loading.progress is not None:
            session.say("Collectives are matched once every file has loaded.")
            return
        self._asked_at = (session.view, session.row_key)
        matched = self._job.get(session.run, partial(_matched, session.run))
        if matched is None:
            session.say(self._job.error or "Matching collectives across ranks…")
        else:
            self._follow(matched)

    def _on_matched(self) -> None:
        if self._asked_at == (self._session.view, self._session.row_key):
            self._session.notice = ""
            self.go()

    def _follow(self, matched: pl.DataFrame) -> None:
        session, event, time_ns = self._session, self._session.event, self._session.view.cursor_ns
        if event and event.kind in (Kind.COMM, Kind.HOST_COMM):
            here = matched.filter(pl.col("capture") == event.capture, pl.col("event") == event.event)
        else:
            holds = (pl.col("start_ns") <= time_ns) & (pl.col("end_ns") > time_ns)
            here = matched.filter(holds, pl.col("lane") == session.lane.label)
            if here.is_empty():
                session.say("No matched collective is under the cursor. In a lane, they look like ▒.")
                return
        own = here.row(-1, named=True) if len(here) else {"match": None}
        last = (
            matched.clear()
            if own["match"] is None
            else matched.filter("is_last", pl.col("match") == own["match"])
        )
        if last.is_empty():
            session.say("This collective could not be matched across ranks with certainty.")
            return
        row = last.row(0, named=True)
        lane = session.run.lane_numbers[row["lane"]]
        session.show_event(EventKey(lane, row["capture"], row["event"], row["start_ns"], row["end_ns"]))
        waited = "" if own["is_last"] else f"; {own['lane']} waited {duration(own['wait_ns'])} for it"
        session.say(f"{row['lane']} arrived last of the profiled ranks{waited}.")
