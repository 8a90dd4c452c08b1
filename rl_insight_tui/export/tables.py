"""The documented tables that SQL, CSV and the Python API share. Each is computed only when it is read."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account.gap_causes import with_causes
from rl_insight_tui.analysis.account.gaps import longest_gaps
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.kernels.details import detail_columns
from rl_insight_tui.analysis.kernels.launches import are
from rl_insight_tui.analysis.kernels.views import VIEWS
from rl_insight_tui.analysis.summary import DURATION_NS, by_lane, by_span
from rl_insight_tui.base.intervals import Ints, ints, locate
from rl_insight_tui.export.lazy import Lazy
from rl_insight_tui.export.window import is_whole, kept_time
from rl_insight_tui.findings.model import findings_frame
from rl_insight_tui.findings.rules import find
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns, capture_columns
from rl_insight_tui.store.run import NONE, Lane, Run

# polars runs one statement, and only COPY writes. A nested comment could hide the first word.
_READS_ONLY = re.compile(
    r"(?:[\s(;]|--[^\r\n]*+|/\*(?:(?!/\*|\*/).)*+\*/)*+"
    r"(?:select|with|from|values|show|describe|explain)\b",
    re.IGNORECASE | re.DOTALL,
)
_USES_CAUSES = re.compile(r"cause|(?<!\()\*|columns|describe", re.IGNORECASE)  # working them out reads events
_EVENTS_IN_A_FRAME = 100_000
_TEXT, _NUMBER = pl.String(), pl.Int64()
_EVENTS = pl.Schema(
    {"lane": _TEXT, "rank": _NUMBER, "step": _NUMBER}
    | dict.fromkeys(("phase", "track", "kind", "name"), _TEXT)
    | dict.fromkeys(("start_ns", "end_ns", "duration_ns", "capture", "link"), _NUMBER)
)
_KEYED_EVENTS = pl.Schema({**_EVENTS, "event": _NUMBER})


def event_frames(run: Run) -> Iterator[pl.DataFrame]:
    return (frame.drop("event") for frame in _keyed_event_frames(run))


def _keyed_event_frames(run: Run) -> Iterator[pl.DataFrame]:
    """A large capture, or many small ones, at a time."""
    yield _KEYED_EVENTS.to_frame()
    lanes = pl.DataFrame(
        [(lane.label, lane.rank) for lane in run.lanes for _ in lane.captures],
        {"lane": _TEXT, "rank": _NUMBER},
        orient="row",
    )
    labels: list[Label] = []
    parts, count = [], 0
    for number, (lane, capture) in enumerate((own, each) for own in run.lanes for each in own.captures):
        events, step, phase = _kept_events(run, lane, capture)
        events = events._replace(label=events.label + len(labels))
        parts.append(np.array([*events[1:], step, phase, np.full_like(step, number)]))
        labels += events.labels
        count += len(step) + len(events.labels)
        if count >= _EVENTS_IN_A_FRAME or number == len(lanes) - 1:
            yield _events_frame(run, lanes, labels, np.concatenate(parts, axis=1))
            labels, parts, count = [], [], 0


def _kept_events(run: Run, lane: Lane, capture: Capture) -> tuple[Columns, Ints, Ints]:
    """With the step and phase in which each starts. Filters go by those."""
    spans, kept = lane.spans, kept_time(run, lane, capture)
    whole = is_whole(capture, kept)
    window_ns = None if whole or not len(kept) else (int(kept.starts[0]), int(kept.ends[-1]))
    events = capture_columns(run, capture, lambda label: True, window_ns)
    # A phase's own range opens while the device is still busy with the one before.
    is_range = are(events, lambda label: label.kind is Kind.ANNOTATION)
    span = locate(
        spans.starts, spans.ends, events.start_ns + is_range * ((events.end_ns - events.start_ns) // 2)
    )
    if not whole:
        events, span = events.where(span >= 0), span[span >= 0]
    step, phase = (
        np.where(span >= 0, column[span], NONE) if len(spans) else span
        for column in (spans.step, spans.phase)
    )
    return events, step, phase


def _events_frame(run: Run, lanes: pl.DataFrame, labels: list[Label], columns: Ints) -> pl.DataFrame:
    numbers = pl.DataFrame(
        dict(zip((*Columns._fields[1:], "step", "phase", "capture"), columns, strict=True))
    )
    texts = {
        "name": [label.name for label in labels],
        "kind": [label.kind.name.lower() for label in labels],
        "track": [label.track for label in labels],
    }
    return (
        numbers.hstack(lanes[numbers["capture"]])
        .hstack(pl.DataFrame(texts, dict.fromkeys(texts, _TEXT))[numbers["label"]])
        .with_columns(
            pl.when(pl.col("step") != NONE).then("step"),
            pl.when(pl.col("link") >= 0).then("link"),
            phase=run.phase_names(ints(numbers["phase"])),
            duration_ns=DURATION_NS,
        )
        .select(_KEYED_EVENTS.names())
    )


def phases(run: Run) -> pl.DataFrame:
    rows = by_span(run.spans)
    return rows.insert_column(rows.columns.index("end_ns") + 1, DURATION_NS.alias("duration_ns"))


def gaps(run: Run, min_ns: int = 0, explained: bool = True) -> pl.DataFrame:
    rows = longest_gaps(run, min_ns)
    return with_causes(run, rows) if explained else rows


_VIEWS = {view.table: view for view in VIEWS.values()}
_OTHERS: dict[str, Callable[[Run], pl.DataFrame]] = {
    "phases": phases,
    "lanes": by_lane,
    "findings": lambda run: findings_frame(find(run)),
    "account": account,
}
TABLES = ("events", "gaps", *_OTHERS, *_VIEWS)


def query(run: Run, sql: str) -> pl.DataFrame:
    """Raises polars' own errors for a wrong query."""
    if not _READS_ONLY.match(sql):
        raise pl.exceptions.SQLInterfaceError(
            "a query only reads, so it begins with SELECT or WITH; `export` writes files"
        )
    with Lazy() as lazy:
        events = lazy.frame(_KEYED_EVENTS, lambda _: _keyed_event_frames(run))
        tables = {"events": events.with_columns(detail_columns(run)).drop("event")}
        for name in TABLES[1:]:
            is_used = re.search(rf"\b{name}\b", sql, re.IGNORECASE)
            tables[name] = _table(run, name, sql).lazy() if is_used else pl.LazyFrame()
        return pl.SQLContext(tables).execute(sql, eager=False).collect()


def _table(run: Run, name: str, sql: str) -> pl.DataFrame:
    if name == "gaps":
        return gaps(run, explained=bool(_USES_CAUSES.search(sql)))
    return _VIEWS[name].summary(run).rows if name in _VIEWS else _OTHERS[name](run)
