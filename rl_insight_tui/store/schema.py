"""The columns of every frame. Times are Int64 nanoseconds from the run's origin."""

import polars as pl

from rl_insight_tui.formats.model import DEVICE_WORK, Kind

STATES = ("compute", "comm", "copy", "idle")
STATE_COLUMNS = tuple(f"{state}_ns" for state in STATES)

KIND = pl.Enum([kind.name.lower() for kind in Kind])
WORK_KINDS = tuple(kind.name.lower() for kind in DEVICE_WORK)

EVENTS = pl.Schema(
    {
        "lane": pl.String(),
        "capture": pl.Int32(),  # position in Run.captures
        "event": pl.Int64(),  # position in the capture; with `capture`, the key of its arguments
        "track": pl.String(),
        "kind": KIND,
        "name": pl.String(),
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
        "link": pl.Int64(),  # shared, within a capture, by a launch and its device events
    }
)

COLLECTIVES = pl.Schema(
    {
        "lane": pl.String(),
        "capture": pl.Int32(),
        "event": pl.Int64(),
        "track": pl.String(),
        "name": pl.String(),
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
        "launch_ns": pl.Int64(),
        "op": pl.String(),
        "group": pl.String(),
        "group_ranks": pl.String(),
        "group_size": pl.Int64(),
        "sequence": pl.Int64(),
        "elements": pl.Int64(),
        "dtype": pl.String(),
        "in_bytes": pl.Int64(),
        "out_bytes": pl.Int64(),
        "direction": pl.String(),  # "send" or "recv"
        "peer": pl.Int64(),
        "transit_ns": pl.Int64(),
    }
)

# One row per stretch of a phase, or of no phase. A lane's rows tile its captured time.
SPANS = pl.Schema(
    {
        "lane": pl.String(),
        "rank": pl.Int64(),
        "step": pl.Int64(),
        "phase": pl.String(),
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
        **dict.fromkeys(STATE_COLUMNS, pl.Int64()),  # null if the lane has no states
        "overlap_ns": pl.Int64(),
        "first_work_ns": pl.Int64(),  # null if the span holds no work
        "last_work_ns": pl.Int64(),
        "step_inferred": pl.Boolean(),
    }
)

GAPS = pl.Schema(
    {
        "lane": pl.String(),
        "rank": pl.Int64(),
        "step": pl.Int64(),
        "phase": pl.String(),
        "start_ns": pl.Int64(),
        "duration_ns": pl.Int64(),
        "cause": pl.String(),
    }
)


DURATION_NS = pl.col("end_ns") - pl.col("start_ns")


def totals(*columns: str) -> list[pl.Expr]:
    """Returns sums that stay null where nothing is known, as for a source with no states."""
    return [pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()) for name in columns]
