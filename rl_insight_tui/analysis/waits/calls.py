"""The waits inside collectives and messages."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives.gloo import IS_ROOTED
from rl_insight_tui.analysis.collectives.matches import match_communication
from rl_insight_tui.analysis.collectives.thresholds import WAKING_NS
from rl_insight_tui.analysis.ranks.phase_groups import RankPhase
from rl_insight_tui.analysis.waits.schema import WAITS, Kind, Member, completed, members_frame, with_lanes
from rl_insight_tui.base.intervals import Ints, concat, ints, locate
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.store.collectives import read_collectives
from rl_insight_tui.store.run import Run

_ARRIVED_NS, _LEFT_NS = (pl.col(name) - pl.col("offset_ns") for name in ("start_ns", "end_ns"))
# Of MATCHES rows with `offset_ns`: how long before the last arrival a member left.
LEFT_EARLY_NS = _ARRIVED_NS.max().over("match") - _LEFT_NS
HAS_LEFT_A_TREE = IS_ROOTED & (LEFT_EARLY_NS > WAKING_NS)


@memoize
def in_calls(run: Run) -> pl.DataFrame:
    """Returns a WAITS row for each row of MATCHES, in the same order."""
    calls = match_communication(run)
    number, peer = (
        calls[name].replace_strict(run.lane_numbers, return_dtype=pl.Int64) for name in ("lane", "root")
    )
    calls = calls.with_columns(
        sync="match",
        number=number,
        lag_ns="transfer_ns",
        arrives=True,
        peer=peer,
        peer_ns="root_ns",
        is_known="complete",
    )
    if len(run.pools) > 1:
        calls = calls.with_columns(
            supplier=pl.when(run.pool_of("root") != run.pool_of()).then(run.pool_of("root"))
        )
    return completed(calls, pl.col("point_to_point").cast(pl.Int64))


def in_relays(run: Run) -> pl.DataFrame:
    """A member that left a tree before the last had come waited only for the latest to come until then."""
    calls = with_lanes(run, match_communication(run).filter(IS_ROOTED)).with_columns(at_ns=_ARRIVED_NS)
    pairs = (
        calls.filter(HAS_LEFT_A_TREE)
        .with_columns(left_ns=_LEFT_NS + WAKING_NS)
        .sort("left_ns")
        .join_asof(
            calls.sort("at_ns"), left_on="left_ns", right_on="at_ns", by="match", check_sortedness=False
        )
        .filter(pl.col("at_ns_right") > pl.col("at_ns"))
        .with_columns(until_ns=pl.min_horizontal("end_ns", pl.col("at_ns_right") + pl.col("offset_ns")))
        .select("number", "start_ns", "until_ns", "number_right", "start_ns_right")
    )
    rows = []
    for sync, (waiter, start_ns, until_ns, other, came_ns) in enumerate(pairs.rows()):
        rows += [Member(sync, waiter, start_ns, until_ns, True), Member.arriving(sync, other, came_ns)]
    return members_frame(rows, Kind.RELAY)


@memoize
def in_transit(run: Run) -> pl.DataFrame:
    """Where the vendor timed a call's transit, the rest of it was a wait, even for a peer not recorded."""
    samples = {
        (lane.pool, lane.captures[0].summary.format): lane for lane in run.lanes if len(lane.timeline.comm)
    }
    if not read_collectives(replace(run, lanes=tuple(samples.values())))["transit_ns"].sum():
        return WAITS.to_frame()
    timed = with_lanes(run, read_collectives(run).filter(pl.col("transit_ns") > 0))
    wait_ns = (pl.col("end_ns") - pl.col("start_ns") - pl.col("transit_ns")).clip(0)
    return completed(
        timed.select("number", "start_ns", "end_ns", wait_ns=wait_ns, lag_ns="transit_ns"), Kind.TRANSIT
    )


class CallIndex:
    """The table's calls as arrays, indexed by lane and by the peer waited for. Methods give and take rows.

    A query of a frame for each rank, phase and step would take too long.
    """

    def __init__(self, run: Run) -> None:
        self._numbers, calls, matches = run.lane_numbers, in_calls(run), match_communication(run)
        self.lane, self.root, self.root_ns, self.match, self.start_ns, self.end_ns, self.wait_ns = (
            ints(calls[name])
            for name in ("number", "peer", "peer_ns", "sync", "start_ns", "end_ns", "wait_ns")
        )
        self.members, self.lost_ns = ints(matches["members"]), ints(matches["lost_ns"])
        self.is_last = matches["is_last"].to_numpy()
        waits = np.flatnonzero(self.wait_ns > 0)
        self._by_root = waits[np.lexsort((self.root_ns[waits], self.root[waits]))]
        self._roots_ns, lanes = self.root_ns[self._by_root], np.arange(len(run.lanes) + 1)
        self._lane_firsts = self.lane.searchsorted(lanes).tolist()
        self._root_firsts = self.root[self._by_root].searchsorted(lanes).tolist()

    def numbers(self, ranks: Sequence[RankPhase]) -> list[int]:
        return [self._numbers[rank.lane.label] for rank in ranks]

    def of(self, ranks: Sequence[RankPhase]) -> Ints:
        return concat(self._within(self._lane_firsts, self.start_ns, rank) for rank in ranks)

    def held_up_by(self, ranks: Sequence[RankPhase]) -> Ints:
        """The other lanes' waits that go back to these parts, by lane and start."""
        rows = self._by_root[concat(self._within(self._root_firsts, self._roots_ns, rank) for rank in ranks)]
        return np.sort(self.not_of(rows, ranks))

    def not_of(self, rows: Ints, ranks: Sequence[RankPhase]) -> Ints:
        is_chosen = np.zeros(len(self._numbers), bool)
        is_chosen[self.numbers(ranks)] = True
        return rows[~is_chosen[self.lane[rows]]]

    def longest_waits_ns(self, rows: Ints) -> tuple[Ints, Ints]:
        """Returns the longest wait of each call among these rows, and each row's call."""
        matches, call = np.unique(self.match[rows], return_inverse=True)
        longest_ns = np.zeros_like(matches)
        np.maximum.at(longest_ns, call, self.wait_ns[rows])
        return longest_ns, call

    def _within(self, firsts: list[int], times_ns: Ints, rank: RankPhase) -> Ints:
        number = self._numbers[rank.lane.label]
        own_ns = times_ns[firsts[number] : firsts[number + 1]]
        rows = firsts[number] + np.arange(*own_ns.searchsorted([rank.start_ns, rank.finish_ns]))
        if len(rank.spans_ns) > 1:
            rows = rows[locate(rank.working.starts, rank.working.ends, times_ns[rows]) >= 0]
        return ints(rows)


call_index = memoize(CallIndex)
