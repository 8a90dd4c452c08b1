"""A run's idle gaps, longest first."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, locate
from rl_insight_tui.store.run import NONE, Lane, Run
from rl_insight_tui.store.schema import GAPS


def longest_gaps(
    run: Run, min_ns: int = 0, top: int | None = None, lanes: Sequence[Lane] | None = None
) -> pl.DataFrame:
    """GAPS rows. A gap that crosses phases is listed under the one at its middle."""
    lanes = [lane for lane in (run.lanes if lanes is None else lanes) if lane.has_states]
    parts = [_lane_gaps(lane, number, min_ns, top) for number, lane in enumerate(lanes)]
    if not parts:
        return GAPS.to_frame()
    columns = np.concatenate(parts, axis=1)
    number, step, phase, start_ns, duration_ns = columns[:, np.lexsort((columns[3], -columns[4]))[:top]]
    names = pl.DataFrame(
        [(lane.label, lane.rank) for lane in lanes], {"lane": pl.String, "rank": pl.Int64}, orient="row"
    )
    between = pl.col("phase").is_null() & bool(run.phases)
    return (
        names.gather(number)
        .with_columns(
            step=step,
            phase=pl.Series([None, *run.phases], dtype=pl.String).gather(phase + 1),
            start_ns=start_ns,
            duration_ns=duration_ns,
        )
        .with_columns(
            pl.when(pl.col("step") != NONE).then("step"),
            cause=pl.when(between).then(pl.lit("between phases")).otherwise(pl.lit("unknown")),
        )
    )


def _lane_gaps(lane: Lane, number: int, min_ns: int, top: int | None) -> Ints:
    idle = lane.timeline.idle
    duration_ns = idle.ends - idle.starts
    if top and len(duration_ns) > top:
        min_ns = max(min_ns, int(np.partition(duration_ns, -top)[-top]))
    keep = duration_ns >= min_ns
    start_ns, duration_ns = idle.starts[keep], duration_ns[keep]
    span = locate(lane.spans.starts, lane.spans.ends, start_ns + duration_ns // 2)
    return np.array(
        [np.full_like(span, number), lane.spans.step[span], lane.spans.phase[span], start_ns, duration_ns]
    )
