"""The waits at the end of a phase, when a lane has finished and its peers have not."""

import polars as pl

from rl_insight_tui.analysis.collectives.thresholds import MIN_SKEW_NS
from rl_insight_tui.analysis.ranks.phase_groups import noise_ns
from rl_insight_tui.analysis.waits import thresholds
from rl_insight_tui.analysis.waits.pace import pace_of
from rl_insight_tui.analysis.waits.schema import WAITS, Kind, completed, with_lanes
from rl_insight_tui.base.intervals import NEVER_NS
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.store.run import NONE, Run


@memoize
def worked(run: Run) -> pl.DataFrame:
    """Returns the spans that hold work, with `first_ns` and `finish_ns` on the common clock.

    Where only phases were recorded, a phase `is_bare`, and counts as work from end to end. Actors have none.
    """
    lanes = pl.DataFrame(
        [(lane.label, lane.pool, noise_ns(lane)) for lane in run.lanes if not lane.is_actor],
        {"lane": pl.String, "pool": pl.String, "noise_ns": pl.Int64},
        orient="row",
    )
    is_bare = pl.col("compute_ns").is_null() & pl.col("phase").is_not_null()
    spans = (
        run.spans.with_columns(
            pl.coalesce("first_work_ns", pl.when(is_bare).then("start_ns")),
            pl.coalesce("last_work_ns", pl.when(is_bare).then("end_ns")),
            is_bare=is_bare,
        )
        .drop_nulls("last_work_ns")
        .join(lanes, on="lane", maintain_order="left")
    )
    return with_lanes(run, spans).with_columns(
        pl.col("step").fill_null(NONE),
        first_ns=pl.col("first_work_ns") - pl.col("offset_ns"),
        finish_ns=pl.col("last_work_ns") - pl.col("offset_ns"),
    )


@memoize
def after_phases(run: Run) -> pl.DataFrame:
    """A lane waits from its last work in a phase for the last peer that finished before the lane went on."""
    slack_ns = (pl.col("next_ns") - pl.col("finish_ns")) // thresholds.LATE_SLACK_ONE_IN
    spans = (
        worked(run)
        .filter(~pl.col("is_bare"), pl.col("phase").is_not_null() | (not run.phases))
        .with_columns(
            pl.col("phase").fill_null(""),
            next_ns=pl.col("first_ns").shift(-1).over("number").fill_null(NEVER_NS),
        )
        .with_columns(by_ns=pl.col("next_ns") + pl.min_horizontal("noise_ns", slack_ns))
        .sort("by_ns")
    )
    peers = spans.sort("finish_ns", "lane").select(
        "pool",
        "step",
        "phase",
        peer="number",
        peer_phase="phase",
        peer_ns="last_work_ns",
        until_ns="finish_ns",
    )

    def last(*keys: str) -> pl.DataFrame:
        chosen = peers.select(*keys, "peer", "peer_phase", "peer_ns", "until_ns")
        return spans.join_asof(chosen, left_on="by_ns", right_on="until_ns", by=keys, check_sortedness=False)

    # A peer's other phase counts only if this lane has none: it may be the one who is late for it.
    own = spans.select("number", "step", peer_phase="phase")
    other = last("pool", "step").join(own, on=own.columns, how="anti")
    waits = (
        pl.concat([last("pool", "step", "phase"), other])
        .filter(pl.col("until_ns") > pl.col("finish_ns"), pl.col("peer") != pl.col("number"))
        .with_columns(
            start_ns="last_work_ns", end_ns=pl.min_horizontal("until_ns", "next_ns") + pl.col("offset_ns")
        )
    )
    return completed(waits, Kind.AFTER_PHASE)


def at_barriers(run: Run) -> pl.DataFrame:
    """A pool has a barrier after a phase if its lanes did not go on before the last had finished."""
    pace = pace_of(run)
    pools = {lane.pool for lane in pace.lanes} - pace.never_pausing
    spans, phase = worked(run).filter(pl.col("pool").is_in(pools)), pl.col("phase")
    if spans.is_empty():
        return WAITS.to_frame()
    quiet = spans.with_columns(
        resume_ns=pl.col("first_ns").shift(-1).over("number").fill_null(NEVER_NS),
        after=pl.struct(phase, before=phase.forward_fill().over("number", "step")).rank("dense"),
        before=phase.shift(-1).over("number", "step"),
    ).with_columns(nth=pl.int_range(pl.len()).over("number", "step", "after"))
    # Lanes that ran different phases side by side meet before the one that follows.
    apart = (
        quiet.drop_nulls("before")
        .with_columns(nth=pl.int_range(pl.len()).over("number", "step", "before"))
        .with_columns(sync=-pl.struct("pool", "step", "before", "nth").rank("dense").cast(pl.Int64))
        .filter(phase.n_unique().over("sync") > 1)
    )
    alike = quiet.with_columns(sync=pl.struct("pool", "step", "after", "nth").rank("dense").cast(pl.Int64))
    last_ns = pl.col("finish_ns").max().over("sync")
    stayed = pl.col("resume_ns") + MIN_SKEW_NS >= last_ns
    waited = last_ns - pl.col("finish_ns") >= pl.col("noise_ns")
    members = (
        pl.concat([alike, apart])
        .filter(pl.len().over("sync") > 1)
        .with_columns(
            stayed=stayed, waited=waited, until_ns=pl.min_horizontal(last_ns, pl.col("resume_ns") - 1)
        )
        .with_columns(waits=pl.col("stayed") & (pl.col("stayed").all().over("sync") | pl.col("waited")))
        .filter(pl.col("waits").any().over("sync"))
        .with_columns(
            start_ns="last_work_ns",
            end_ns=pl.max_horizontal("until_ns", "finish_ns") + pl.col("offset_ns"),
            arrives=True,
        )
    )
    return completed(members, Kind.BARRIER)
