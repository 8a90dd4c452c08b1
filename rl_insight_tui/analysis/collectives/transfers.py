"""Collectives by name, group and size: the time that moved data, the waiting, and links that are slow."""

from collections.abc import Hashable

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives import thresholds
from rl_insight_tui.analysis.collectives.matches import match_collectives
from rl_insight_tui.analysis.kernels.totals_by_key import Answer, span_of
from rl_insight_tui.analysis.ranks.phase_groups import noise_ns
from rl_insight_tui.analysis.scope import EVENT_KEY, OnProgress, Scope, unwatched
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.text import duration
from rl_insight_tui.formats.ascend.folder import HCCL_CALL
from rl_insight_tui.store.collectives import read_collectives
from rl_insight_tui.store.run import Lane, Run

KEYS = ("name", "group", "bytes")
_TOOK_NS = pl.col("end_ns") - pl.col("start_ns")
_BANDWIDTH = (
    "Bandwidth is the algorithm's: the bytes of a call over its transfer time. "
    "Bus bandwidth scales that by the group's size, to compare with a link's rate. A GB is 10^9 bytes."
)
_CALL = ("name", "bytes")


@memoize
def collective_calls(run: Run) -> pl.DataFrame:
    """Returns every communication event, by lane.

    What its peers would tell is null if they were not found.
    """
    waited_ns = pl.col("wait_ns").sum().over("match")
    matches = match_collectives(run).select(
        *("capture", "event", "match", "members", "complete"),
        shortest_ns="transfer_ns",
        last_lane=pl.when(waited_ns > 0).then(pl.col("lane").get(pl.col("wait_ns").arg_min()).over("match")),
    )
    transit_ns = pl.when(pl.col("transit_ns") > 0).then(pl.min_horizontal("transit_ns", _TOOK_NS))
    return (
        read_collectives(run)
        .join(matches, on=["capture", "event"], how="left", maintain_order="left")
        .with_columns(
            name=pl.coalesce("op", pl.col("name").str.replace(HCCL_CALL, "$1").str.replace(r"\(.*", "")),
            bytes=pl.max_horizontal("in_bytes", "out_bytes"),
            group_size=pl.coalesce("group_size", pl.when("complete").then("members")).cast(pl.Int64),
            transfer_ns=pl.coalesce(transit_ns, "shortest_ns"),
            # If the last of the recorded ranks mostly waited too, then it was for one that was not recorded.
            last_lane=pl.when(~(2 * transit_ns < pl.col("shortest_ns")).fill_null(False) | "complete").then(
                "last_lane"
            ),
            is_exact=transit_ns.is_not_null() | pl.col("complete").fill_null(False),
        )
    )


def _in_scope(scope: Scope) -> pl.DataFrame:
    run = scope.run
    calls = collective_calls(run)
    captures, start_ns, end_ns = (ints(calls[name]) for name in ("capture", "start_ns", "end_ns"))
    kept = np.zeros(len(calls), bool)
    for lane in (lane for lane in scope.lanes if lane.captures):
        first = run.capture_numbers[lane.captures[0]]
        own = slice(*captures.searchsorted([first, first + len(lane.captures)]))
        kept[own] = span_of(scope, scope.event_spans(lane), start_ns[own], end_ns[own]) >= 0
    return calls.filter(kept)


def _bus_factor() -> pl.Expr:
    """Returns how many times its bytes each rank must send, as nccl-tests counts it."""
    name, size = pl.col("name").str.to_lowercase().str.replace_all("_", ""), pl.col("group_size")
    return (
        pl.when(name.str.contains("allreduce"))
        .then(2 * (size - 1) / size)
        .when(name.str.contains("allgather|reducescatter|alltoall"))
        .then((size - 1) / size)
        .when(name.str.contains("broadcast|reduce|send|recv|receive"))
        .then(1.0)
    )


def _rate(calls: pl.Expr, time_ns: pl.Expr) -> pl.Expr:
    return pl.when(time_ns > 0).then(pl.col("bytes").cast(pl.Float64) * calls * 1e9 / time_ns)


def by_collective(scope: Scope, report: OnProgress = unwatched) -> Answer:
    """Totals the collectives. A call counts once on each lane that made it, and counts whole."""
    calls = _in_scope(scope).with_columns(wait_ns=_TOOK_NS - pl.col("transfer_ns"))
    last = (
        calls.drop_nulls("last_lane")
        .group_by(*KEYS, "last_lane")
        .agg(pl.sum("wait_ns"), last_calls=pl.len())
        .sort("wait_ns", "last_lane", descending=[True, False])
        .unique(KEYS, keep="first")
        .drop("wait_ns")
    )
    is_split, split = pl.col("transfer_ns").is_not_null(), pl.col("split_calls")
    rows = (
        calls.group_by(KEYS)
        .agg(
            pl.max("group_size"),
            pl.when(is_split.any()).then(pl.col("transfer_ns", "wait_ns").sum()),
            pl.col(EVENT_KEY).get(_TOOK_NS.arg_max()),
            count=pl.len().cast(pl.Int64),
            total_ns=_TOOK_NS.sum(),
            unsplit_ns=_TOOK_NS.filter(~is_split).sum(),
            split_calls=is_split.sum(),
            complete=pl.col("is_exact").all(),
        )
        .join(last, on=KEYS, how="left", nulls_equal=True)
        .with_columns(
            bytes_per_s=_rate(split, pl.col("transfer_ns")), last_share=pl.col("last_calls") / split
        )
        .with_columns(
            bus_bytes_per_s=pl.col("bytes_per_s") * _bus_factor(),
            min_bytes_per_s=pl.when(split == 0).then(_rate(pl.col("count"), pl.col("total_ns"))),
        )
        .sort(-pl.col("total_ns"), *KEYS)
        .select(
            *(
                "name",
                "group",
                "group_size",
                "count",
                "bytes",
                "total_ns",
                "transfer_ns",
                "wait_ns",
                "unsplit_ns",
            ),
            *(
                "bytes_per_s",
                "bus_bytes_per_s",
                "min_bytes_per_s",
                "complete",
                "last_lane",
                "last_share",
                *EVENT_KEY,
            ),
        )
    )
    return Answer(rows, _notes(rows))


def _notes(rows: pl.DataFrame) -> list[str]:
    if rows.is_empty():
        return ["No collective was recorded here."]
    notes = [
        _BANDWIDTH if rows["bytes"].count() else "These traces do not state the sizes of their collectives."
    ]
    if unsplit_ns := rows["unsplit_ns"].sum():
        notes.append(
            f"Calls that took {duration(float(unsplit_ns))} have no recorded peer, "
            "so their waiting cannot be told from transfer."
        )
    if not rows.filter(pl.col("unsplit_ns") == 0)["complete"].all():
        notes.append(
            "Where a group's ranks were not all recorded, transfer may include waiting for the others, "
            "and `last` is only the last of those that were."
        )
    return notes


def _layout(lanes: list[Lane]) -> Hashable:
    """Groups compare only if they span as many hosts, or with hosts unknown, if their ranks lie alike."""
    hosts = {lane.host for lane in lanes}
    if None not in hosts:
        return lanes[0].pool, len(lanes), len(hosts)
    ranks = sorted(-1 if lane.rank is None else lane.rank for lane in lanes)
    return lanes[0].pool, tuple(rank - ranks[0] for rank in ranks)


def slow_transfers(run: Run) -> pl.DataFrame:
    """Returns the slow groups' rows of `collective_calls`, with their `team` of lanes and the `usual_ns` of a
    call.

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
    """Returns the one host that several slow groups share, if every one of its lanes is in such a group."""
    shared = set.intersection(*({lane.host for lane in team} for team in slow))
    if len(slow) < 2 or len(shared) != 1 or (host := shared.pop()) is None:
        return None
    named = {lane for team in slow for lane in team}
    on_host = [lane for lane in run.lanes if lane.host == host and lane.pool == slow[0][0].pool]
    return host if named.issuperset(on_host) else None
