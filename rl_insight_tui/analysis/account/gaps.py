"""A run's idle gaps: the longest, and a histogram of them all."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rl_insight_tui.analysis.ray.actors import steady_time
from rl_insight_tui.base.intervals import Ints, ints, locate
from rl_insight_tui.store.run import NONE, Lane, Run
from rl_insight_tui.store.schema import GAPS

BETWEEN_PHASES, UNKNOWN = "between phases", "unknown"
_BUCKET_EDGES_NS = ints([0, 10**4, 10**5, 10**6, 10**7, 10**8, 10**9])


def longest_gaps(
    run: Run, min_ns: int = 0, top: int | None = None, lanes: Sequence[Lane] | None = None
) -> pl.DataFrame:
    """GAPS rows. A gap that crosses phases is listed under the one at its middle. Ray's start-up has none."""
    lanes = [lane for lane in (run.lanes if lanes is None else lanes) if lane.has_states]
    if not lanes:
        return GAPS.to_frame()
    parts: list[Ints] = []
    held = 0
    for place, lane in enumerate(lanes):
        parts.append(_lane_gaps(run, lane, place, min_ns, top))
        held += parts[-1].shape[1]
        if top and held >= 2 * top:  # so that memory follows `top`, and not the number of lanes
            parts, held = [_longest(parts, top)], top
            min_ns = int(parts[0][4, -1])
    number, step, phase, start_ns, duration_ns = _longest(parts, top)
    names = pl.DataFrame(
        [(lane.label, lane.rank) for lane in lanes], {"lane": pl.String, "rank": pl.Int64}, orient="row"
    )
    between = pl.col("phase").is_null() & bool(run.phases)
    return (
        names.gather(number)
        .with_columns(
            step=step,
            phase=run.phase_names(phase),
            start_ns=start_ns,
            duration_ns=duration_ns,
        )
        .with_columns(
            pl.when(pl.col("step") != NONE).then("step"),
            cause=pl.when(between).then(pl.lit(BETWEEN_PHASES)).otherwise(pl.lit(UNKNOWN)),
        )
    )


def _longest(parts: list[Ints], top: int | None) -> Ints:
    columns = np.concatenate(parts, axis=1)
    return columns[:, np.lexsort((columns[3], -columns[4]))[:top]]


def _lane_gaps(run: Run, lane: Lane, number: int, min_ns: int, top: int | None) -> Ints:
    idle = lane.timeline.idle_in(steady_time(run, lane)) if lane.is_actor else lane.timeline.idle
    duration_ns = idle.lengths_ns
    if top and len(duration_ns) > top:
        min_ns = max(min_ns, int(np.partition(duration_ns, -top)[-top]))
    keep = duration_ns >= min_ns
    start_ns, duration_ns = idle.starts[keep], duration_ns[keep]
    span = locate(lane.spans.starts, lane.spans.ends, start_ns + duration_ns // 2)
    return np.array(
        [np.full_like(span, number), lane.spans.step[span], lane.spans.phase[span], start_ns, duration_ns]
    )


def gap_histogram(run: Run) -> pl.DataFrame:
    """Every gap, by powers of ten of its length. The totals add up to the run's idle time."""
    counts, totals_ns = np.zeros((2, len(_BUCKET_EDGES_NS)), np.int64)
    for lane in run.lanes:
        if lane.has_states:
            lengths_ns = lane.timeline.idle.lengths_ns
            bucket = _BUCKET_EDGES_NS.searchsorted(lengths_ns, "right") - 1
            counts += np.bincount(bucket, minlength=len(counts))
            np.add.at(totals_ns, bucket, lengths_ns)
    frame = pl.DataFrame({"from_ns": _BUCKET_EDGES_NS, "count": counts, "total_ns": totals_ns})
    return frame.select("from_ns", pl.col("from_ns").shift(-1).alias("below_ns"), "count", "total_ns")
