"""All that is known about the selected event, or else about the lane at the cursor."""

import time
from collections.abc import Iterator
from textwrap import wrap

import polars as pl
from rich.cells import cell_len, chop_cells

from rl_insight_tui.analysis.account.gaps import with_causes
from rl_insight_tui.analysis.events.tracks import Event
from rl_insight_tui.analysis.ranks.side_by_side import state_bounds
from rl_insight_tui.analysis.scope import OnProgress, Scope, gaps_in
from rl_insight_tui.app.tables.spec import Cursor, Request, TableSpec
from rl_insight_tui.base.text import duration, instant, printable
from rl_insight_tui.findings import glossary
from rl_insight_tui.render.table import GAP_CELLS
from rl_insight_tui.render.timeline.captions import step_and_phase
from rl_insight_tui.report.document import Column, Table
from rl_insight_tui.report.heading import state_shares
from rl_insight_tui.report.names import short_event_name
from rl_insight_tui.report.styled import DIM, Styled
from rl_insight_tui.store.events import event_arguments
from rl_insight_tui.store.run import Lane, Run

Field = tuple[str, str]
_NAME_CELLS, _MAX_CHARACTERS = 12, 20_000
REST_S = 0.15  # reading arguments competes with drawing, so it waits until the cursor rests
# Of the arguments, these come first, and bookkeeping last.
_TELLING = (
    "dims",
    "shape",
    "collective",
    "nelems",
    "group",
    "count",
    "type",
    "bytes",
    "stack",
    "grid",
    "block",
)


def _where(run: Run, lane: Lane, time_ns: int) -> str:
    index = lane.spans.index_at(time_ns)
    return " · ".join(
        [lane.label, *(["not captured"] if index is None else step_and_phase(run, lane, index))]
    )


def _times(start_ns: int, end_ns: int) -> str:
    return f"{instant(start_ns, 1, end_ns)} to {instant(end_ns, 1)}"


def _event_fields(run: Run, cursor: Cursor, event: Event) -> Iterator[Field]:
    took = f"{duration(event.end_ns - event.start_ns)} · self {duration(event.self_ns)}"
    yield "name", (short := short_event_name(event.name))
    yield "time", f"{took} · {_times(event.start_ns, event.end_ns)}"
    yield "where", f"{_where(run, cursor.lane, event.start_ns)} · {cursor.track} · {event.kind.name.lower()}"
    if short != event.name:
        yield "full name", event.name
    if cursor.lane.is_log:  # A timer has no file, and no arguments.
        return
    capture = run.captures[event.capture]
    arguments = event_arguments(capture, event.event)

    def rank(name: str) -> int:
        return next((at for at, word in enumerate(_TELLING) if word in name.lower()), len(_TELLING))

    for name in sorted(arguments, key=rank):
        text = str(arguments[name])
        frames = text.replace(";", "\n").splitlines() if "stack" in name.lower() else [text]
        yield from ((name if at == 0 else "", frame) for at, frame in enumerate(filter(None, frames)))
    yield "file", capture.path


def _lane_fields(run: Run, cursor: Cursor) -> Iterator[Field]:
    lane, time_ns = cursor.lane, cursor.time_ns
    yield "where", " · ".join(filter(None, (_where(run, lane, time_ns), lane.host, f"{lane.pool} pool")))
    if (index := lane.spans.index_at(time_ns)) is not None:
        start_ns, end_ns = int(lane.spans.starts[index]), int(lane.spans.ends[index])
        yield "phase", f"{duration(end_ns - start_ns)} · {_times(start_ns, end_ns)}"
        if lane.has_states:
            yield "", state_shares(lane.timeline.states_between(start_ns, end_ns))
    if held := state_bounds(lane, time_ns):
        state, start_ns, end_ns = held
        yield state, f"{duration(end_ns - start_ns)} · {_times(start_ns, end_ns)}"
        if state == "idle":
            gap = gaps_in(Scope(run, (lane,), (start_ns, end_ns)), 1, lambda done: None)
            # The time in which an actor starts up is no gap, and so has no cause.
            yield from (("cause", cause) for cause in with_causes(run, gap)["cause"].head(1))
    yield from (("file", c.path) for c in lane.captures if c.start_ns <= time_ns + run.origin_ns < c.end_ns)


def _meaning(run: Run, cursor: Cursor) -> Iterator[Field]:
    """Yields what `explain` says about the selected timer, or else the phase."""
    lane, name = cursor.lane, None
    if not cursor.event and (index := lane.spans.index_at(cursor.time_ns)) is not None:
        name = run.phase_name(int(lane.spans.phase[index]))
    if lane.is_log:
        name = cursor.event.name if cursor.event else name
        yield "clock", "none: reconstructed from a log's durations"
    if text := glossary.paragraph(str(name or "")):
        yield "meaning", text


def describe(run: Run, cursor: Cursor) -> list[Field]:
    own = _event_fields(run, cursor, cursor.event) if cursor.event else _lane_fields(run, cursor)
    return [
        (
            printable(name),
            printable(value if len(value) <= _MAX_CHARACTERS else f"{value[:_MAX_CHARACTERS]}…"),
        )
        for name, value in (*own, *_meaning(run, cursor))
    ]


def _build(request: Request, report: OnProgress) -> Table:
    assert request.cursor
    time.sleep(REST_S)
    report(0)
    fields = describe(request.run, request.cursor)
    cells = max(10, request.width - _NAME_CELLS - GAP_CELLS - 2)
    short = [
        (name, value) if cell_len(name) <= _NAME_CELLS else ("", f"{name}: {value}") for name, value in fields
    ]
    rows = [
        ("" if at else name, line)
        for name, value in short
        for at, line in enumerate(part for words in wrap(value, cells) for part in chop_cells(words, cells))
    ]
    columns = [
        Column("", lambda row: Styled(row["name"], DIM), is_text=True),
        Column("", lambda row: row["value"], is_text=True),
    ]
    return Table(pl.DataFrame(rows, {"name": pl.String, "value": pl.String}, orient="row"), columns)


TABLE = TableSpec("Details", _build, follows_cursor=True, fills_width=True)
