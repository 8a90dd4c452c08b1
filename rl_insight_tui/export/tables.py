"""The documented tables that SQL, CSV and the Python API share. Each is computed only when it is read."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account.gaps import longest_gaps, with_causes
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.events.details import detail_columns
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.analysis.series.metrics import metric_rows
from rl_insight_tui.analysis.summary import DURATION_NS, by_lane, by_span
from rl_insight_tui.base.intervals import ints, locate
from rl_insight_tui.export.lazy import Lazy
from rl_insight_tui.export.window import is_whole, kept_time
from rl_insight_tui.findings.model import findings_frame
from rl_insight_tui.findings.rules import find
from rl_insight_tui.report.views import RUN_TABLES, VIEW_TABLES, view_named
from rl_insight_tui.store.events import event_frames as stored_frames, timer_columns
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import NONE, Lane, Run

# polars runs one statement, and only COPY writes. A nested comment could hide the first word.
_READS_ONLY = re.compile(
    r"(?:[\s(;]|--[^\r\n]*+|/\*(?:(?!/\*|\*/).)*+\*/)*+"
    r"(?:select|with|from|values|show|describe|explain)\b",
    re.IGNORECASE | re.DOTALL,
)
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
    """Yields the events with their keys.

    An event has the step and phase in which it starts, and filters go by those.
    """
    yield _KEYED_EVENTS.to_frame()
    if run.log and run.log_lane:
        yield _timer_events(run, run.log, run.log_lane)
    scope = Scope(run, run.drawn_lanes)
    owners = [
        (lane, spans) for lane in run.drawn_lanes for spans in [scope.event_spans(lane)] * len(lane.captures)
    ]
    ranks = pl.Series([lane.rank for lane, _ in owners], dtype=_NUMBER)
    for events in stored_frames(run, run.captures):
        # A phase's own range opens while the device is still busy with the one before.
        middle_ns = pl.when(pl.col("kind") == "annotation").then(DURATION_NS // 2).otherwise(0)
        at_ns, captures = (
            ints(events.select(pl.col("start_ns") + middle_ns).to_series()),
            ints(events["capture"]),
        )
        step, phase = np.full((2, len(events)), NONE)
        kept = np.ones(len(events), bool)
        for number in np.unique(captures).tolist():
            own = slice(*captures.searchsorted([number, number + 1]))
            (lane, spans), capture = owners[number], run.captures[number]
            span = locate(spans.starts, spans.ends, at_ns[own])
            step[own], phase[own] = np.append(spans.step, NONE)[span], np.append(spans.phase, NONE)[span]
            kept[own] = (span >= 0) | is_whole(capture, kept_time(run, lane, capture))
        yield (
            events.with_columns(
                rank=ranks.gather(captures),
                step=pl.Series(step).replace(NONE, None),
                phase=run.phase_names(phase),
                duration_ns=DURATION_NS,
            )
            .filter(kept)
            .select(_KEYED_EVENTS.names())
            .cast(_KEYED_EVENTS)
        )


def _timer_events(run: Run, log: Log, lane: Lane) -> pl.DataFrame:
    """Returns a log's timers, each with the step and the phase in which its middle lies."""
    events, spans = timer_columns(log, lane.timeline.captured), lane.spans
    span = locate(spans.starts, spans.ends, (events.start_ns + events.end_ns) // 2)
    columns = {
        "start_ns": events.start_ns,
        "end_ns": events.end_ns,
        "event": events.event,
        "step": spans.step[span],
    }
    frame = pl.DataFrame(columns).with_columns(
        *(
            pl.lit(value).alias(name)
            for name, value in (("lane", lane.label), ("track", "timers"), ("kind", "annotation"))
        ),
        name=pl.Series([label.name for label in events.labels]).gather(events.label),
        phase=run.phase_names(spans.phase[span]),
        duration_ns=DURATION_NS,
    )
    return pl.concat([_KEYED_EVENTS.to_frame(), frame.filter(span >= 0)], how="diagonal")


def phases(run: Run) -> pl.DataFrame:
    rows = by_span(run.spans)
    return rows.insert_column(rows.columns.index("end_ns") + 1, DURATION_NS.alias("duration_ns"))


def gaps(run: Run, min_ns: int = 0) -> pl.DataFrame:
    return with_causes(run, longest_gaps(run, min_ns))


_VIEWS = {table: name for name, table in VIEW_TABLES.items()}
_OTHERS: dict[str, Callable[[Run], pl.DataFrame]] = {
    "phases": phases,
    "gaps": gaps,
    "lanes": by_lane,
    "findings": lambda run: findings_frame(find(run)),
    "account": account,
    "metrics": metric_rows,
}
TABLES = (*RUN_TABLES, *_VIEWS)


def query(run: Run, sql: str) -> pl.DataFrame:
    """Runs a query that only reads. A wrong one raises polars' own errors."""
    if not _READS_ONLY.match(sql):
        raise pl.exceptions.SQLInterfaceError(
            "a query only reads, so it begins with SELECT or WITH; `export` writes files"
        )
    with Lazy() as lazy:
        events = lazy.frame(_KEYED_EVENTS, lambda _: _keyed_event_frames(run))
        tables = {name: lazy.deferred(partial(table, run, name)) for name in TABLES[1:]}
        tables["events"] = events.with_columns(detail_columns(run)).drop("event")
        tables["gaps"] = _lazy_gaps(run, lazy)
        return pl.SQLContext(tables).execute(sql, eager=False).collect()


def _lazy_gaps(run: Run, lazy: Lazy) -> pl.LazyFrame:
    """Returns the gaps, with their causes only if the query reads those, since that takes the events."""
    plain = cache(lambda: longest_gaps(run, 0))

    def parts(columns: list[str]) -> list[pl.DataFrame]:
        return [plain() if set(columns) <= set(plain().columns) else with_causes(run, plain())]

    return lazy.frame(lambda: with_causes(run, plain().clear()).schema, parts)


def table(run: Run, name: str) -> pl.DataFrame:
    """Returns any table but `events`."""
    return view_named(_VIEWS[name]).summary(run).rows if name in _VIEWS else _OTHERS[name](run)
