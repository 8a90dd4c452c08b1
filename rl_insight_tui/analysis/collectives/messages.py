"""Pairs each send with its receive: by order where the trace names the peer, and otherwise by timing.

Every function takes the frame of all communication events, with `row`, `number` (of the lane) and `round`.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives import thresholds
from rl_insight_tui.analysis.collectives.gloo import IS_GLOO
from rl_insight_tui.base.intervals import Ints, concat, ints, locate
from rl_insight_tui.formats.event_names import MESSAGE_NAME, SENDRECV_NAME
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.store.run import NONE, Lane, Run

IS_MESSAGE = pl.coalesce("op", "name").str.contains(MESSAGE_NAME)
MAY_BE_MESSAGE = pl.col("name").str.contains(SENDRECV_NAME) & (
    pl.col("op").is_null() | (pl.col("op") == "coalesced")
)
PAIRS = pl.Schema({"source": pl.Int64(), "target": pl.Int64()})  # rows; the sender or earlier stage is first


def pair_messages(run: Run, events: pl.DataFrame) -> pl.DataFrame:
    events = events.filter(IS_MESSAGE | MAY_BE_MESSAGE)
    if events.is_empty():
        return PAIRS.to_frame()
    named = _by_peer(run, events)
    left = events.filter(~pl.col("row").is_in(pl.concat([named["source"], named["target"]]).implode()))
    pools: defaultdict[str, dict[int, _LaneMessages]] = defaultdict(dict)
    for (number,), rows in left.sort("number", "end_ns").partition_by("number", as_dict=True).items():
        lane = run.lanes[number]
        if lane.rank is not None and len(lane.spans):
            pools[lane.pool][lane.rank] = _LaneMessages.of(lane, rows)
    return pl.concat([named, *(_by_timing(run, calls) for calls in pools.values())])


def _by_peer(run: Run, events: pl.DataFrame) -> pl.DataFrame:
    """Pairs the nth send with the nth receive.

    If records were lost, the counts differ and order says nothing.
    """
    sends = pl.col("direction") == "send"
    ranks = pl.Series([capture.summary.identity.rank for capture in run.captures], dtype=pl.Int64)
    lanes = pl.DataFrame(
        [(a.rank, a.host) for a in run.lanes], {"rank": pl.Int64, "host": pl.String}, orient="row"
    )
    rank = pl.coalesce(ranks.gather(events["capture"]), lanes["rank"].gather(events["number"]))
    edge = ("round", "group", "sender", "receiver")
    events = (
        events.with_columns(rank=rank, host=lanes["host"].gather(events["number"]))
        .drop_nulls(["peer", "direction"])
        .with_columns(
            sender=pl.when(sends).then("rank").otherwise("peer"),
            receiver=pl.when(sends).then("peer").otherwise("rank"),
        )
        .sort("start_ns", maintain_order=True)
        .with_columns(
            nth=pl.int_range(pl.len()).over(*edge, "direction"), count=pl.len().over(*edge, "direction")
        )
    )
    slack_ns = pl.when(IS_GLOO).then(thresholds.HELD_UP_NS).otherwise(thresholds.LOOSE_NS)
    is_causal = (pl.col("end_ns_right") + slack_ns >= pl.col("start_ns")) | (
        pl.col("host") != pl.col("host_right")
    ).fill_null(True)
    return (
        events.filter(sends)
        .join(events.filter(~sends), on=[*edge, "nth", "count"], nulls_equal=True)
        .filter(
            pl.col("number") != pl.col("number_right"), is_causal.mean().over(edge) >= thresholds.CAUSAL_SHARE
        )
        .select(source="row", target="row_right")
        .sort("source")
    )


class _LaneMessages(NamedTuple):
    """The possible sends and receives of one lane, in the order of their ends."""

    lane: Lane
    rows: Ints
    ends_ns: Ints
    took_ns: Ints
    phases: Ints
    worked_ns: Ints  # before the call, since its span began
    firsts: Ints  # the first call of each span

    @staticmethod
    def of(lane: Lane, rows: pl.DataFrame) -> "_LaneMessages":
        starts_ns, ends_ns = ints(rows["start_ns"]), ints(rows["end_ns"])
        span = locate(lane.spans.starts, lane.spans.ends, starts_ns).clip(0)
        worked_ns = lane.timeline.compute.time_within(lane.spans.starts[span], starts_ns)
        firsts = ints(np.unique(span, return_index=True)[1])
        phases = lane.spans.phase[span]
        return _LaneMessages(lane, ints(rows["row"]), ends_ns, ends_ns - starts_ns, phases, worked_ns, firsts)

    def nearest(self, times_ns: Ints) -> Ints:
        return ints(((self.ends_ns[1:] + self.ends_ns[:-1]) // 2).searchsorted(times_ns))


def _by_timing(run: Run, calls: dict[int, _LaneMessages]) -> pl.DataFrame:
    """Pairs messages by their timing.

    Neighbouring stages are a fixed number of ranks apart: the number at which most pipelines fill.
    """
    stated = (capture.world_size or 0 for own in calls.values() for capture in own.lane.captures)
    world = max(max(calls) + 1, *stated)
    strides = {rank - min(calls) for rank in calls} - {0}
    # A stage that fills has waited longer than it has worked, which rules most all-to-alls out at once.
    waiting = [rank for rank, own in calls.items() if (own.took_ns > own.worked_ns)[own.firsts].any()]

    def fills(stride: int, ranks: list[int]) -> dict[int, Ints]:
        return {r - stride: _filled(calls[r - stride], calls[r]) for r in ranks if r - stride in calls}

    tried = waiting[:: 1 + len(waiting) // thresholds.RANKS_TRIED]
    votes = {
        each: sum(map(len, fills(each, tried).values())) for each in sorted(strides) if world % each == 0
    }
    stride = max(votes, key=votes.__getitem__, default=0)
    best = fills(stride, waiting) if votes.get(stride) else {}
    filling = {rank for rank, phases in best.items() if len(phases)}
    if not filling:
        return PAIRS.to_frame()
    # A stage that is still in the last phase hides the next one's filling. An engine has its own layout.
    trained = [number for number in range(NONE, len(run.phases)) if run.phase_name(number) != ROLLOUT]
    phases, taken = np.unique(concat([ints(trained), *best.values()])), set[int]()
    found = [_ending_together(calls[rank], calls[rank + stride], phases) for rank in sorted(filling)]
    pairs = list(_each_once(taken, *(concat(column) for column in zip(*found, strict=True))))
    # An interleaved pipeline goes on from its last stage to its first.
    for rank in sorted(filling):
        if rank < stride < world - stride and (last := calls.get(rank + world - stride)):
            back = list(_each_once(taken, *_ending_together(last, calls[rank], phases)))
            if len(back) >= thresholds.INTERLEAVED_SHARE * len(last.rows):
                pairs += back
    return pl.DataFrame(pairs, PAIRS, orient="row")


def _filled(before: _LaneMessages, after: _LaneMessages) -> Ints:
    """Returns the phases in which `after` began by waiting for work that `before` did.

    All-to-alls never do.
    """
    first = after.firsts
    near = before.nearest(after.ends_ns[first])
    apart_ns = np.abs(before.ends_ns[near] - after.ends_ns[first])
    fills = (
        (apart_ns <= np.minimum(thresholds.LOOSE_NS, thresholds.FILLING_SHARE * after.took_ns[first]))
        & (after.worked_ns[first] < thresholds.FILLING_SHARE * before.worked_ns[near])
        & (after.took_ns[first] > thresholds.FILLING_SHARE * before.worked_ns[near])
    )
    return ints(after.phases[first][fills])


def _ending_together(one: _LaneMessages, other: _LaneMessages, phases: Ints) -> tuple[Ints, Ints, Ints]:
    """Returns the rows of calls that end closest to each other, and how far apart."""
    offset_ns = 0 if one.lane.host and one.lane.host == other.lane.host else _commonest_lead_ns(one, other)
    near = other.nearest(one.ends_ns + offset_ns)
    apart_ns = np.abs(other.ends_ns[near] - one.ends_ns - offset_ns)
    slack_ns = thresholds.LOOSE_NS if one.lane.host_only else thresholds.SLACK_NS
    keep = (
        (one.nearest(other.ends_ns[near] - offset_ns) == np.arange(len(near)))
        & (apart_ns <= np.minimum(one.took_ns, other.took_ns[near]) + slack_ns)
        & np.isin(one.phases, phases)
    )
    return one.rows[keep], other.rows[near][keep], apart_ns[keep]


def _commonest_lead_ns(one: _LaneMessages, other: _LaneMessages) -> int:
    """Returns what is left of the difference between two clocks, which is more than a short call takes."""
    near = other.nearest(one.ends_ns)
    here, there = np.tile(np.arange(len(near)), 3), concat([near - 1, near, near + 1])
    here, there = (each[(there >= 0) & (there < len(other.rows))] for each in (here, there))
    leads_ns = other.ends_ns[there] - one.ends_ns[here]
    order = leads_ns.argsort()
    order = order[np.abs(leads_ns[order]) <= thresholds.LOOSE_NS]
    if not len(order):
        return 0
    # A wait ends with the call that it waited for, so a lead counts by the waiting that it explains.
    values_ns, waits_ns = leads_ns[order], np.abs(other.took_ns[there] - one.took_ns[here])[order]
    before = concat([ints([0]), waits_ns.cumsum()])
    votes = before[values_ns.searchsorted(values_ns + thresholds.SLACK_NS // 5, "right")] - before[:-1]
    likely_ns = values_ns[votes >= thresholds.NEARLY_AS_MANY * votes.max()]
    return int(likely_ns[np.abs(likely_ns).argmin()])


def _each_once(taken: set[int], source: Ints, target: Ints, apart_ns: Ints) -> Iterator[tuple[int, int]]:
    order = apart_ns.argsort(kind="stable")
    for pair in zip(source[order].tolist(), target[order].tolist(), strict=True):
        if taken.isdisjoint(pair):
            taken.update(pair)
            yield pair
