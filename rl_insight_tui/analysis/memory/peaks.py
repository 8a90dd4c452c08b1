"""The most memory that each lane held in each phase."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.analysis.scope import OnProgress, Scope
from rl_insight_tui.formats.memory import HOST
from rl_insight_tui.store.memory import NOTHING, Usage, read_usage
from rl_insight_tui.store.run import Lane, known_step

PEAKS = pl.Schema(
    {
        "lane": pl.String(),
        "rank": pl.Int64(),
        "phase": pl.String(),
        "step": pl.Int64(),
        "time_ns": pl.Int64(),
        "device": pl.String(),
        "allocated_bytes": pl.Int64(),
        "reserved_bytes": pl.Int64(),  # its own peak, which may come at another time
        "growth_bytes": pl.Int64(),  # from the start of the span that holds the peak
        "relative": pl.Boolean(),
        "capture": pl.Int32(),
        "sample": pl.Int64(),  # position in the capture's `Usage` of that device
    }
)
PEAK_KEY = ("capture", "sample")


class Peaks(msgspec.Struct, frozen=True, eq=False):
    rows: pl.DataFrame  # PEAKS, by lane, and in each the phases in the run's order
    outside: int  # samples that lie outside their capture
    outside_bytes: int  # the most that one of them had allocated

    @property
    def highest(self) -> dict[str, Any]:
        return self.rows.row(self.rows["allocated_bytes"].arg_max() or 0, named=True)


def peaks(scope: Scope, report: OnProgress = lambda done: None) -> Peaks:
    """Finds the peaks a capture at a time, so that memory does not grow with the run."""
    rows, outside, outside_bytes = list[tuple[object, ...]](), 0, 0
    for number, lane in enumerate(scope.lanes):
        for capture in lane.captures:
            report(number / len(scope.lanes))
            for usage in read_usage(scope.run, capture):
                rows += _phase_peaks(scope, lane, usage)
                outside += len(usage.outside)
                outside_bytes = max(outside_bytes, int(usage.outside.max(initial=0)))
    on_host, order = pl.col("device") == HOST, {name: index for index, name in enumerate(scope.run.phases)}
    frame = (
        pl.DataFrame(rows, PEAKS, orient="row")
        .filter(~on_host | on_host.all().over("lane"))
        .with_columns(pl.col("reserved_bytes").max().over("lane", "phase"))
        .sort("allocated_bytes", "time_ns", descending=[True, False])
        .unique(["lane", "phase"], keep="first")
        .sort(
            pl.col("lane").replace_strict(scope.run.lane_numbers, return_dtype=pl.Int64),
            pl.col("phase").replace_strict(order, default=len(order), return_dtype=pl.Int64),
        )
    )
    return Peaks(frame, outside, outside_bytes)


def _phase_peaks(scope: Scope, lane: Lane, usage: Usage) -> Iterator[tuple[object, ...]]:
    run, spans = scope.run, scope.in_range(scope.event_spans(lane))
    starts_ns, ends_ns = spans.starts, spans.ends
    allocated, reserved = (
        usage.highest(each, starts_ns, ends_ns) for each in (usage.allocated, usage.reserved)
    )
    first, stop = usage.rows_in(starts_ns, ends_ns)
    for phase in set(spans.phase[allocated > NOTHING].tolist()):
        own = spans.phase == phase
        span = int(np.where(own, allocated, NOTHING).argmax())
        sample = int(first[span] + usage.allocated[first[span] : stop[span]].argmax())
        before = usage.allocated[first[span]]
        if usage.time_ns[first[span]] >= starts_ns[span]:
            before -= usage.change[first[span]]
        step, most_reserved = int(spans.step[span]), int(reserved[own].max())
        yield (
            lane.label,
            lane.rank,
            run.phase_name(phase),
            known_step(step),
            int(max(usage.time_ns[sample], starts_ns[span])),
            usage.device,
            int(allocated[span]),
            most_reserved if most_reserved >= 0 else None,
            int(allocated[span] - before),
            usage.relative,
            run.capture_numbers[usage.capture],
            sample,
        )
