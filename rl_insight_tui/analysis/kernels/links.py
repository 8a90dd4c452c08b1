"""Groups that move the same bytes far slower than the groups that are like them."""

from collections.abc import Hashable

import polars as pl

from rl_insight_tui.analysis.kernels import thresholds
from rl_insight_tui.analysis.kernels.transfers import collective_calls
from rl_insight_tui.analysis.ranks.phase_groups import noise_ns
from rl_insight_tui.store.run import Lane, Run

_CALL = ("name", "bytes")


def _layout(lanes: list[Lane]) -> Hashable:
    """Groups compare only if they span as many hosts, or with hosts unknown, if their ranks lie alike."""
    hosts = {lane.host for lane in lanes}
    if None not in hosts:
        return lanes[0].pool, len(lanes), len(hosts)
    ranks = sorted(-1 if lane.rank is None else lane.rank for lane in lanes)
    return lanes[0].pool, tuple(rank - ranks[0] for rank in ranks)


def slow_transfers(run: Run) -> pl.DataFrame:
    """The slow groups' rows of `collective_calls`, with their `team` of lanes and the `usual_ns` of a call.

    Only a call's shortest member is judged, and only if all were recorded: waiting never makes a link slow.
    """
    calls = collective_calls(run).filter("complete", pl.col("bytes") > 0, pl.col("direction").is_null())
    matches = calls.group_by("match").agg(
        pl.first("name"), pl.max("bytes"), pl.min("shortest_ns"), team=pl.col("lane").sort()
    )
    teams = [[run.lane(label) for label in team] for team in matches["team"].unique(maintain_order=True)]
    if len(teams) < 2:
        return calls.clear()
    layouts: dict[Hashable, int] = {}
    described = (
        matches.select("team")
        .unique(maintain_order=True)
        .with_columns(
            layout=pl.Series([layouts.setdefault(_layout(team), len(layouts)) for team in teams]),
            floor_ns=pl.Series(
                [noise_ns(team[0]) if team[0].host_only else thresholds.MIN_EXCESS_NS for team in teams]
            ),
        )
    )
    took_ns = pl.col("shortest_ns")
    slow = (
        matches.group_by("team", *_CALL)
        .agg("match", calls=pl.len(), median_ns=took_ns.median(), quick_ns=took_ns.quantile(0.25, "higher"))
        .filter(pl.col("calls") >= thresholds.MIN_CALLS)
        .join(described, on="team")
        .with_columns(
            usual_ns=pl.col("median_ns").quantile(0.5, "lower").over("layout", *_CALL).cast(pl.Int64)
        )
        # Even its quick calls are slow, so it is the link and not a passing disturbance.
        .filter(
            pl.col("quick_ns") >= thresholds.SLOW_RATIO * pl.col("usual_ns"),
            pl.col("quick_ns") - pl.col("usual_ns") >= pl.col("floor_ns"),
        )
    )
    return calls.join(
        slow.select("match", "team", "usual_ns").explode("match"), on="match", maintain_order="left"
    )


def common_host(run: Run, slow: list[list[Lane]]) -> str | None:
    """The one host that several slow groups share, if every one of its lanes is in such a group."""
    shared = set.intersection(*({lane.host for lane in team} for team in slow))
    if len(slow) < 2 or len(shared) != 1 or (host := shared.pop()) is None:
        return None
    named = {lane for team in slow for lane in team}
    on_host = [lane for lane in run.lanes if lane.host == host and lane.pool == slow[0][0].pool]
    return host if named.issuperset(on_host) else None
