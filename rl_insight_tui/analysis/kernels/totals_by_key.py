"""Adds up events by key. Captures come as plain columns, and polars is asked once for many of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis import scope as scopes
from rl_insight_tui.analysis.scope import EVENT_KEY, Scope
from rl_insight_tui.base.intervals import Ints, ints, locate
from rl_insight_tui.formats.model import Numbering
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns
from rl_insight_tui.store.run import NONE, Spans

PLACES = ("pool", "step", "phase")
_LONGEST = (*EVENT_KEY[1:], "max_ns")


class Answer(NamedTuple):
    rows: pl.DataFrame
    notes: Sequence[str] = ()  # what the rows leave out, or what to record in order to get some


def span_of(scope: Scope, spans: Spans, start_ns: Ints, end_ns: Ints) -> Ints:
    """Returns the span in which each event starts or enters the range, or -1 if it is out of scope."""
    if scope.range_ns is None:
        return locate(spans.starts, spans.ends, start_ns)
    low_ns, high_ns = scope.range_ns
    inside = (start_ns < high_ns) & ((start_ns >= low_ns) | (end_ns > low_ns))
    return np.where(inside, locate(spans.starts, spans.ends, np.maximum(start_ns, low_ns)), -1)


def durations_ns(scope: Scope, start_ns: Ints, end_ns: Ints) -> Ints:
    """Returns the events' lengths. A marked range cuts an event. Steps and phases take it whole."""
    if scope.range_ns is None:
        return end_ns - start_ns
    return ints(end_ns.clip(*scope.range_ns) - start_ns.clip(*scope.range_ns))


class EventTotals:
    """Totals by key: `count`, `total_ns`, further sums, `max_ns`, and the longest event's EVENT_KEY."""

    def __init__(
        self, scope: Scope, keys: pl.Schema, sums: Sequence[str] = (), by_place: bool = False
    ) -> None:
        self.keys: Numbering[tuple[Any, ...]] = Numbering()
        self._scope, self._schema, self._sums = scope, keys, ("count", "total_ns", *sums)
        self._groups = ("key", *PLACES) if by_place else ("key",)
        self._names = ("key", *PLACES, *_LONGEST, *self._sums)
        self._pools: Numbering[str] = Numbering()
        self._pool_of = {lane.label: self._pools[lane.pool] for lane in scope.run.lanes}
        self._lanes = [lane.label for lane in scope.run.lanes for _ in lane.captures]
        self._parts: list[Ints] = [np.empty((len(self._names), 0), np.int64)]
        self._waiting = 0
        self._totals: list[pl.DataFrame] = []

    def add(self, capture: Capture, spans: Spans, events: Columns, key: Ints, /, **sums: Ints) -> None:
        """Adds events to the totals.

        `key` numbers each event in `keys`. `sums` may replace the count of 1, or another column.
        """
        span = span_of(self._scope, spans, events.start_ns, events.end_ns)
        number = self._scope.run.capture_numbers[capture]
        took_ns = durations_ns(self._scope, events.start_ns, events.end_ns)
        columns: dict[str, Ints | int] = {
            "key": key,
            "pool": self._pool_of[self._lanes[number]],
            "step": spans.step[span],
            "phase": spans.phase[span],
            "capture": number,
            "event": events.event,
            "start_ns": events.start_ns,
            "end_ns": events.end_ns,
            "max_ns": took_ns,
            "count": 1,
            "total_ns": took_ns,
            **sums,
        }
        part = np.empty((len(self._names), len(key)), np.int64)
        for row, name in enumerate(self._names):
            part[row] = columns[name]
        self._parts.append(part if span.min(initial=0) >= 0 else part[:, span >= 0])
        self._waiting += len(key)
        if self._waiting >= scopes.EVENTS_AT_ONCE // 4:
            self._total_parts()

    def _total_parts(self) -> None:
        columns = np.concatenate(self._parts, axis=1)
        self._totals.append(self._merged(pl.DataFrame(dict(zip(self._names, columns, strict=True)))))
        self._parts, self._waiting = self._parts[:1], 0

    def _merged(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by(self._groups).agg(
            pl.col(self._sums).sum(), pl.col(_LONGEST).get(pl.col("max_ns").arg_max())
        )

    def frame(self) -> pl.DataFrame:
        """Returns the totals, by falling `total_ns`."""
        self._total_parts()
        totals = self._merged(pl.concat(self._totals))
        rows = pl.DataFrame(list(self.keys), self._schema, orient="row")[totals["key"]].hstack(totals)
        if "phase" in self._groups:
            rows = rows.with_columns(
                pool=pl.Series(list(self._pools), dtype=pl.String).gather(rows["pool"]),
                step=pl.when(pl.col("step") != NONE).then("step"),
                phase=self._scope.run.phase_names(rows["phase"].to_numpy()),
            )
        keys = (*self._schema, *self._groups[1:])
        return (
            rows.with_columns(lane=pl.Series(self._lanes, dtype=pl.String).gather(rows["capture"]))
            .sort(-pl.col("total_ns"), *keys)
            .select(*keys, *self._sums, "max_ns", *EVENT_KEY)
        )


def share_of(column: str) -> pl.Expr:
    return (pl.col(column) / pl.col(column).sum()).fill_nan(None)
