"""The totals of each kernel, operator and runtime call."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.events.nesting import Nest, self_times
from rl_insight_tui.analysis.kernels.launches import are
from rl_insight_tui.analysis.kernels.totals_by_key import PLACES, EventTotals, share_of
from rl_insight_tui.analysis.scope import OnProgress, Scope, captures_in, unwatched, windows
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.ascend.folder import HCCL_CALL
from rl_insight_tui.formats.model import DEVICE_WORK, Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns, capture_columns
from rl_insight_tui.store.run import Run, Spans
from rl_insight_tui.store.schema import KIND, WORK_KINDS

_OP_KINDS = {kind: kind.name.lower() for kind in (*DEVICE_WORK, Kind.OPERATOR, Kind.HOST_COMM, Kind.LAUNCH)}
_KEYS = pl.Schema({"name": pl.String(), "kind": KIND})
_HCCL_CALL = regex(HCCL_CALL)
_ROWS_TOGETHER = 20_000


def _key(label: Label) -> tuple[str, str]:
    name = _HCCL_CALL.sub(r"\1", label.name) if label.kind is Kind.COMM else label.name
    return name, _OP_KINDS[label.kind]


class _Window(NamedTuple):
    capture: Capture
    bounds_ns: tuple[int, int]
    is_first: bool
    events: Columns


def _windows(scope: Scope, report: OnProgress) -> Iterator[tuple[Spans, list[_Window]]]:
    """Yields the windows to read.

    A lane's small captures come together, since nesting each alone costs more than reading it.
    """
    for spans, captures in groupby(captures_in(scope, report), itemgetter(2)):
        some, rows = [], 0
        for _, capture, _ in captures:
            for part, bounds_ns in enumerate(windows(scope.run, capture, scope.range_ns)):
                events = capture_columns(scope.run, capture, lambda label: label.kind in _OP_KINDS, bounds_ns)
                some.append(_Window(capture, bounds_ns, part == 0, events))
                if (rows := rows + len(events.event) + len(events.labels)) >= _ROWS_TOGETHER:
                    yield spans, some
                    some, rows = [], 0
        if some:
            yield spans, some


def _totals(scope: Scope, report: OnProgress, by_place: bool) -> pl.DataFrame:
    """Totals the events a window at a time.

    An event that crosses a cut is added in parts and counted in the first.
    """
    event_totals, numbers = EventTotals(scope, _KEYS, ["self_ns"], by_place), scope.run.capture_numbers
    for spans, some in _windows(scope, report):
        window_of_label = np.arange(len(some)).repeat([len(each.events.labels) for each in some])
        nest = Nest(Columns.join([each.events for each in some]), parts=window_of_label.tolist())
        events = nest.events
        facts = ints([(numbers[each.capture], *each.bounds_ns, each.is_first) for each in some])
        number, low_ns, high_ns, is_first = facts[window_of_label[events.label] if len(some) > 1 else 0].T
        start_ns, end_ns = events.start_ns.clip(low_ns, high_ns), events.end_ns.clip(low_ns, high_ns)
        # Kernels that overlap on a stream run side by side: one is never a part of the other.
        is_work = are(events, lambda label: label.kind in DEVICE_WORK)
        key = ints(
            [event_totals.keys[_key(label)] if label.kind in _OP_KINDS else -1 for label in events.labels]
        )
        event_totals.add(
            some[0].capture,
            spans,
            events,
            key[events.label],
            capture=np.broadcast_to(number, len(start_ns)),
            count=ints((events.start_ns < high_ns) & ((events.start_ns >= low_ns) | (is_first > 0))),
            total_ns=end_ns - start_ns,
            self_ns=np.where(is_work, end_ns - start_ns, self_times(start_ns, end_ns, nest.parent)),
        )
    return event_totals.frame()


def ops_in(scope: Scope, report: OnProgress = unwatched) -> pl.DataFrame:
    """Returns the totals by falling self time. `share` is of the row's own side, device or host."""
    # Some vendors mark a launch with a row of no duration, which is no call.
    rows = _totals(scope, report, by_place=False).filter(
        (pl.col("kind") != "launch") | (pl.col("total_ns") > 0)
    )
    return (
        rows.insert_column(5, (pl.col("total_ns") // pl.col("count")).alias("mean_ns"))
        .insert_column(6, share_of("self_ns").over(pl.col("kind").is_in(WORK_KINDS)).alias("share"))
        .sort("self_ns", "name", "kind", descending=[True, False, False])
    )


def op_times(run: Run) -> pl.DataFrame:
    """Returns the totals of kernels and operators in each pool, step and phase."""
    rows = _totals(Scope(run, run.lanes), unwatched, by_place=True).filter(pl.col("kind") != "launch")
    return rows.select(*PLACES, *_KEYS, "count", "total_ns", "self_ns")
