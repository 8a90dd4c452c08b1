"""The table of who waits for whom. Each kind of row is derived when it is first asked for."""

from collections.abc import Callable, Collection

import polars as pl

from rl_insight_tui.analysis.waits import actors, barriers, calls, pools
from rl_insight_tui.analysis.waits.inside_phases import inside_phases
from rl_insight_tui.analysis.waits.schema import CALLS, Kind
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.memo import memoize_by_key
from rl_insight_tui.store.lane_time import LaneTime
from rl_insight_tui.store.run import Lane, Run

_SOURCES: dict[tuple[Kind, ...], Callable[[Run], pl.DataFrame]] = {
    CALLS: calls.in_calls,
    (Kind.RELAY,): calls.in_relays,
    (Kind.BARRIER,): barriers.at_barriers,
    (Kind.HOST_BARRIER,): inside_phases,
    (Kind.HANDOVER,): pools.at_handovers,
    (Kind.AFTER_PHASE,): barriers.after_phases,
    (Kind.STARVED,): pools.starved,
    (Kind.TRANSIT,): calls.in_transit,
}
_WAIT_START_NS = pl.col("end_ns") - pl.col("wait_ns")


def waits_of(run: Run, kinds: Collection[Kind] = tuple(Kind)) -> pl.DataFrame:
    """Returns the WAITS rows of these kinds. Collectives and messages come together, as `CALLS`."""
    return pl.concat(source(run) for own, source in _SOURCES.items() if own[0] in kinds)


@memoize_by_key
def waiting(run: Run, kinds: tuple[Kind, ...]) -> dict[Lane, Intervals]:
    """Returns when each lane waited, whether or not its own work hid that. Others have no entry."""
    return by_lane(run, waits_of(run, kinds).filter(pl.col("wait_ns") > 0, "waits"), _WAIT_START_NS, "end_ns")


@memoize_by_key
def transferring(run: Run, kinds: tuple[Kind, ...]) -> dict[Lane, Intervals]:
    """Returns when each lane moved data. A call that lacks a member is left out, as a possible wait."""
    return by_lane(run, waits_of(run, kinds).filter("is_known"), "start_ns", _WAIT_START_NS)


@memoize_by_key
def waiting_for_pools(run: Run, kinds: tuple[Kind, ...]) -> dict[Lane, dict[str, Intervals]]:
    """Returns when each lane waited for each other pool."""
    found: dict[Lane, dict[str, Intervals]] = {}
    if len(run.pools) > 1:
        waits = waits_of(run, kinds).filter(pl.col("wait_ns") > 0, pl.col("supplier").is_not_null())
        for (pool,), rows in waits.group_by("supplier", maintain_order=True):
            for lane, time in by_lane(run, rows, _WAIT_START_NS, "end_ns").items():
                found.setdefault(lane, {})[pool] = time
    return found


def suppliers_of(run: Run, lane: Lane) -> dict[str, Intervals]:
    """Returns when each other pool was the one that the lane waited for, idle or in a call."""
    if lane.is_actor:
        return actors.meanwhile(run)[lane].other_pools
    return waiting_for_pools(run, (Kind.STARVED, *CALLS)).get(lane, {})


def by_lane(run: Run, rows: pl.DataFrame, start: str | pl.Expr, end: str | pl.Expr) -> dict[Lane, Intervals]:
    """Returns the rows' time on each lane, in one pass: a frame for each of a thousand lanes is slow."""
    numbers, starts_ns, ends_ns = map(ints, rows.select("number", start=start, end=end).iter_columns())
    time = LaneTime(numbers, starts_ns, ends_ns)
    return {
        run.lanes[number]: Intervals.of(starts_ns[own], ends_ns[own]) for number, own in time.rows_by_lane()
    }
