"""How far each host's clock is off, from the fact that the ranks of a collective leave it together."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import median_high, median_low
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import astuple

from rl_insight_tui.analysis.collectives import thresholds
from rl_insight_tui.analysis.collectives.matches import match_communication
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.text import duration
from rl_insight_tui.loader.cache.shard import CollectiveColumns
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.run import Lane, Run


@dataclass(frozen=True)
class Clock:
    host: str | None  # None: the trace names no host, so the lane counts as one
    lanes: tuple[str, ...]
    reference: str  # the host or lane that it is compared with; only clocks that share one compare
    offset_ns: int  # positive: ahead of the reference
    error_ns: int
    corrected: bool = False  # the run's times no longer hold the offset
    # The least and the greatest offset of a clock that drifts or jumps between captures, or else None.
    range_ns: tuple[int, int] | None = None

    @property
    def is_off(self) -> bool:
        return bool(self.range_ns) or abs(self.offset_ns) >= max(thresholds.MIN_SKEW_NS, 2 * self.error_ns)

    @property
    def greatest_ns(self) -> int:
        return max(map(abs, self.range_ns or (self.offset_ns,)))

    def describe(self) -> str:
        if not self.range_ns:
            return f"{_relation(self.offset_ns)} {self.reference}"
        least, most = map(_relation, self.range_ns)
        return f"{least} {self.reference} in some captures and {most} it in others"


def _relation(offset_ns: int) -> str:
    if not offset_ns:
        return "level with"
    return f"{duration(abs(offset_ns))} {'ahead of' if offset_ns > 0 else 'behind'}"


class _Link(NamedTuple):
    """How far another clock is ahead of this one."""

    other: str
    ahead_ns: int
    error_ns: int
    # If that changes between captures: when it was measured, on the other clock, and what it was then.
    history: tuple[Ints, Ints] | None = None

    def ahead_at(self, time_ns: int) -> int:
        if self.history is None:
            return self.ahead_ns
        times_ns, leads_ns = self.history
        return int(leads_ns[np.abs(times_ns - time_ns).argmin()])


class _Measured(NamedTuple):
    clocks: list[Clock]
    offsets_ns: dict[Capture, int]  # of the captures whose clock changes


def clock_name(lane: Lane) -> str:
    return lane.host or lane.label


def estimate_clocks(run: Run) -> list[Clock]:
    """Returns one for each host that shares collectives with another. The commonest is the reference."""
    return _measured(run).clocks


def capture_offset_ns(run: Run, clock: Clock, capture: Capture) -> int:
    return _measured(run).offsets_ns.get(capture, clock.offset_ns)


@memoize
def _measured(run: Run) -> _Measured:
    lanes = grouped(run.lanes, clock_name)
    if any(lane.clock for lane in run.lanes):
        return _carried(lanes)
    links = _links(run) if len(lanes) > 1 else {}
    result, placed = _Measured([], {}), set[str]()
    for first in lanes:
        if first in placed or first not in links:
            continue
        paths, queue = {first: list[_Link]()}, [first]  # from each clock back to the first
        for name in queue:
            for link in links[name]:
                if link.other not in paths:
                    paths[link.other] = [link, *paths[name]]
                    queue.append(link.other)
        placed.update(paths)
        _measure(run, lanes, paths, result)
    result.clocks.sort(key=lambda clock: run.lane_numbers[clock.lanes[0]])
    return result


def _measure(
    run: Run, lanes: dict[str, list[Lane]], paths: dict[str, list[_Link]], result: _Measured
) -> None:
    """Adds a set of clocks that were compared with one another."""
    leads_ns = {name: sum(link.ahead_ns for link in path) for name, path in paths.items()}
    errors_ns = {name: sum(link.error_ns for link in path) for name, path in paths.items()}
    # The median lane's clock is the reference, unless the first host's is as central.
    of_lanes_ns = sorted(leads_ns[name] for name in paths for _ in lanes[name])
    middle_ns = min(median_low(of_lanes_ns), median_high(of_lanes_ns), key=abs)
    reference = next(name for name in paths if leads_ns[name] == middle_ns)
    for name, path in paths.items():
        error_ns = 0 if name == reference else errors_ns[name] + errors_ns[reference]
        labels = tuple(lane.label for lane in lanes[name])
        clock = Clock(lanes[name][0].host, labels, reference, leads_ns[name] - middle_ns, error_ns)
        if name != reference and any(link.history for link in (*path, *paths[reference])):
            offsets_ns = {}
            for capture in (capture for lane in lanes[name] for capture in lane.captures):
                time_ns = (capture.start_ns + capture.end_ns) // 2 - run.origin_ns
                ahead_ns = _ahead_ns(path, time_ns)
                offsets_ns[capture] = ahead_ns - _ahead_ns(paths[reference], time_ns - ahead_ns + middle_ns)
            if np.ptp(list(offsets_ns.values())) >= thresholds.MIN_SKEW_NS:  # or it moves with the reference
                clock = _changing(clock, offsets_ns.values())
                result.offsets_ns.update(offsets_ns)
        result.clocks.append(clock)


def _ahead_ns(path: list[_Link], time_ns: int) -> int:
    total_ns = 0
    for link in path:
        total_ns += link.ahead_at(time_ns - total_ns)
    return total_ns


def _changing(clock: Clock, offsets_ns: Collection[int]) -> Clock:
    return replace(clock, offset_ns=median_low(offsets_ns), range_ns=(min(offsets_ns), max(offsets_ns)))


def _carried(lanes: dict[str, list[Lane]]) -> _Measured:
    """Returns the clocks that captures carry.

    They do so once corrected, filtered or exported, when the run cannot tell.
    """
    result = _Measured([], {})
    for own in lanes.values():
        if own[0].clock:
            clock = Clock(own[0].host, tuple(lane.label for lane in own), *astuple(own[0].clock))
            offsets_ns = {c: c.clock.offset_ns for lane in own for c in lane.captures if c.clock}
            if len(set(offsets_ns.values())) > 1:
                clock = _changing(clock, offsets_ns.values())
                result.offsets_ns.update(offsets_ns)
            result.clocks.append(clock)
    return result


def may_be_off(run: Run) -> bool:
    """Whether a clock may be off.

    It is False only if two quick looks show the clocks of each pool to be level. Matching every collective
    would double the time to open a run.
    """
    if any(lane.clock for lane in run.lanes):
        return True
    sample = tuple(own[0] for own in grouped(run.lanes, clock_name).values())
    pools = grouped(sample, lambda lane: lane.pool)
    if all(_end_together(lanes) for lanes in pools.values()):
        return False
    if len(run.lanes) < thresholds.MIN_LANES_TO_SAMPLE * len(sample):
        return True
    clocks = estimate_clocks(replace(run, lanes=sample))
    level = {clock.lanes[0] for clock in clocks if not clock.is_off}
    return any(lane.label not in level for lanes in pools.values() if len(lanes) > 1 for lane in lanes)


def _end_together(lanes: list[Lane]) -> bool:
    """Whether the last collectives of their first and last captures end together, as under no offset."""
    if len(lanes) < 2:
        return True
    for newest in (True, False) if len(lanes[0].captures) > 1 else (True,):
        first_ns = _last_ends_ns(lanes[0], newest)
        for lane in lanes[1:]:
            ends_ns = _last_ends_ns(lane, newest)
            if len(ends_ns) != len(first_ns):
                return False
            if len(ends_ns) and np.median(np.abs(ends_ns - first_ns)) >= thresholds.MIN_SKEW_NS / 2:
                return False
    return True


def _last_ends_ns(lane: Lane, newest: bool) -> Ints:
    """Reads the newest or oldest capture that has any. An engine's come second: replicas do not meet."""
    captures = sorted(lane.captures, key=lambda capture: capture.start_ns, reverse=newest)
    for capture in sorted(captures, key=lambda capture: capture.facts.replica is not None):
        with capture.stored() as shard:
            ends_ns = shard.columns(capture.summary.collectives.columns, CollectiveColumns).end_ns
        if len(ends_ns):
            return ends_ns[-thresholds.MAX_CLOCK_SAMPLES :] + capture.offset_ns
    # A vendor's summary rows list no calls, and are matched all the same.
    ends_ns = lane.timeline.comm.ends
    return ends_ns[-thresholds.MAX_CLOCK_SAMPLES :] if newest else ends_ns[: thresholds.MAX_CLOCK_SAMPLES]


@memoize
def offsets_ns(run: Run) -> dict[str, int]:
    """Returns what is still to subtract from the times of each lane whose clock is surely off."""
    clocks = estimate_clocks(run)
    return {lane: c.offset_ns for c in clocks if c.is_off and not c.corrected for lane in c.lanes}


def clock_offset_ns(run: Run, lane: Lane) -> int:
    return offsets_ns(run).get(lane.label, 0)


@memoize
def lane_offsets_ns(run: Run) -> Ints:
    """Returns `clock_offset_ns` for each lane, by its number."""
    return ints([clock_offset_ns(run, lane) for lane in run.lanes])


def on_common_clock(run: Run, *columns: str) -> pl.Expr:
    return pl.col(*columns) - pl.col("lane").replace_strict(offsets_ns(run), default=0, return_dtype=pl.Int64)


@memoize
def _references(run: Run) -> dict[str, str]:
    measured = {lane: clock.reference for clock in estimate_clocks(run) for lane in clock.lanes}
    return {lane.label: measured.get(lane.label, clock_name(lane)) for lane in run.lanes}


def clocks_compare(run: Run, one: Lane, other: Lane) -> bool:
    """Whether two lanes share a host, or collectives that measure the offset between their hosts."""
    return _references(run)[one.label] == _references(run)[other.label]


def pools_compare(run: Run, one: str, other: str) -> bool:
    """Whether the clocks show if an instant in one pool came before or after an instant in the other."""
    return len({_references(run)[lane.label] for lane in run.lanes if lane.pool in (one, other)}) == 1


def _links(run: Run) -> dict[str, list[_Link]]:
    """Returns for each clock the others that it met, the surest first."""
    names = {lane.label: clock_name(lane) for lane in run.lanes}
    samples = (
        match_communication(run)
        .filter("shows_clock")
        .with_columns(clock=pl.col("lane").replace_strict(names, return_dtype=pl.String))
        .unique(["match", "clock"], keep="first", maintain_order=True)
        .select(
            *("clock", "capture", "transfer_ns", "end_ns"),
            base=pl.col("clock").first().over("match"),
            ahead_ns=pl.col("end_ns") - pl.col("end_ns").first().over("match"),
        )
        .filter(pl.col("clock") != pl.col("base"))
        # Ranks leave a call at most its transfer time apart, so the shortest calls say the most.
        .sort("transfer_ns", maintain_order=True)
    )
    # A profiler's times run evenly inside a capture, so a clock shows its drift or jump only between two.
    ahead_ns, error_ns, pair = pl.col("ahead_ns"), pl.col("error_ns"), ("base", "clock")
    apart_ns = (ahead_ns - 2 * error_ns).max() - (ahead_ns + 2 * error_ns).min()
    changing = _leads(samples, "capture").filter((apart_ns >= thresholds.MIN_SKEW_NS).over(pair))
    histories = changing.partition_by(pair, as_dict=True)
    found = []
    for base, clock, lead_ns, within_ns in _leads(samples).select(*pair, ahead_ns, error_ns).rows():
        there, back = _Link(clock, lead_ns, within_ns), _Link(base, -lead_ns, within_ns)
        if (rows := histories.get((base, clock))) is not None:
            times_ns, leads_ns, errors_ns = (ints(rows[name]) for name in ("at_ns", "ahead_ns", "error_ns"))
            lead_ns, within_ns = median_low(leads_ns.tolist()), median_low(errors_ns.tolist())
            there = _Link(clock, lead_ns, within_ns, (times_ns, leads_ns))
            back = _Link(base, -lead_ns, within_ns, (times_ns - leads_ns, -leads_ns))
        found += [(base, there), (clock, back)]
    links = defaultdict(list)
    for name, link in sorted(found, key=lambda each: each[1].error_ns):
        links[name].append(link)
    return dict(links)


def _leads(samples: pl.DataFrame, *keys: str) -> pl.DataFrame:
    ahead_ns, end_ns = pl.col("ahead_ns"), pl.col("end_ns")
    return (
        samples.group_by("base", "clock", *keys, maintain_order=True)
        .head(thresholds.MAX_CLOCK_SAMPLES)
        .group_by("base", "clock", *keys, maintain_order=True)
        .agg(
            ahead_ns.median().cast(pl.Int64),
            error_ns=pl.max_horizontal(
                pl.col("transfer_ns").min(), 3 * (ahead_ns - ahead_ns.median()).abs().median()
            ).cast(pl.Int64),
            at_ns=(end_ns.min() + end_ns.max()) // 2,
            samples=pl.len(),
        )
        .filter(pl.col("samples") >= thresholds.CALLS_TO_FIT_A_CLOCK)
    )
