"""How far each host's clock is off, from the fact that the ranks of a collective leave it together."""

from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import median_high, median_low

import numpy as np
import polars as pl
from msgspec.structs import astuple

from rl_insight_tui.analysis.collectives import thresholds
from rl_insight_tui.analysis.collectives.matches import match_communication
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.base.text import duration
from rl_insight_tui.loader.cache.shard import CollectiveColumns
from rl_insight_tui.store.run import Lane, Run


@dataclass(frozen=True)
class Clock:
    host: str | None  # None: the trace names no host, so the lane counts as one
    lanes: tuple[str, ...]
    reference: str  # the host or lane that it is compared with; only clocks that share one compare
    offset_ns: int  # positive: ahead of the reference
    error_ns: int
    corrected: bool = False  # the run's times no longer hold the offset

    @property
    def is_off(self) -> bool:
        return abs(self.offset_ns) >= max(thresholds.MIN_SKEW_NS, 2 * self.error_ns)

    def describe(self) -> str:
        if not self.offset_ns:
            return f"level with {self.reference}"
        side = "ahead of" if self.offset_ns > 0 else "behind"
        return f"{duration(abs(self.offset_ns))} {side} {self.reference}"


def clock_name(lane: Lane) -> str:
    return lane.host or lane.label


@once_each
def estimate_clocks(run: Run) -> list[Clock]:
    """One for each host that shares collectives with another. The commonest clock is the reference.

    Lanes carry theirs where the run alone could not tell: once corrected, filtered or exported.
    """
    lanes = grouped(run.lanes, clock_name)
    if any(lane.clock for lane in run.lanes):
        return [
            Clock(own[0].host, tuple(lane.label for lane in own), *astuple(own[0].clock))
            for own in lanes.values()
            if own[0].clock
        ]
    if len(lanes) < 2:
        return []
    links = _links(run)
    clocks: list[Clock] = []
    placed: set[str] = set()
    for first in lanes:
        if first in placed or first not in links:
            continue
        found, queue = {first: (0, 0)}, [first]
        for name in queue:
            for other, ahead_ns, error_ns in links[name]:
                if other not in found:
                    found[other] = found[name][0] + ahead_ns, found[name][1] + error_ns
                    queue.append(other)
        placed.update(found)
        # The median lane's clock, unless the first host's is as central.
        leads_ns = sorted(found[name][0] for name in found for _ in lanes[name])
        middle_ns = min(median_low(leads_ns), median_high(leads_ns), key=abs)
        reference = next(name for name in found if found[name][0] == middle_ns)
        clocks += [
            Clock(
                lanes[name][0].host,
                tuple(lane.label for lane in lanes[name]),
                reference,
                offset_ns - middle_ns,
                0 if name == reference else error_ns + found[reference][1],
            )
            for name, (offset_ns, error_ns) in found.items()
        ]
    return sorted(clocks, key=lambda clock: run.lane_numbers[clock.lanes[0]])


def may_be_off(run: Run) -> bool:
    """Matching every collective would double the time to open a run, so two quick looks come first.

    False only if they show the clocks of each pool to be level.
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
    """Whether their last collectives end at the same times, which no offset would allow."""
    if len(lanes) < 2:
        return True
    first_ns = _last_ends_ns(lanes[0])
    return all(
        len(ends_ns) == len(first_ns)
        and (not len(ends_ns) or np.median(np.abs(ends_ns - first_ns)) < thresholds.MIN_SKEW_NS / 2)
        for ends_ns in map(_last_ends_ns, lanes[1:])
    )


def _last_ends_ns(lane: Lane) -> Ints:
    """Of the last capture that has any. An engine's come second, since replicas do not meet."""
    for capture in sorted(lane.captures, key=lambda each: (each.facts.replica is not None, -each.start_ns)):
        with capture.stored() as shard:
            ends_ns = shard.columns(capture.summary.collectives.columns, CollectiveColumns).end_ns
        if len(ends_ns):
            return ends_ns[-thresholds.MAX_CLOCK_SAMPLES :] + capture.offset_ns
    # A vendor's summary rows list no calls, and are matched all the same.
    return lane.timeline.comm.ends[-thresholds.MAX_CLOCK_SAMPLES :]


@once_each
def offsets_ns(run: Run) -> dict[str, int]:
    """What is still to subtract from the times of each lane whose clock is surely off."""
    clocks = estimate_clocks(run)
    return {lane: c.offset_ns for c in clocks if c.is_off and not c.corrected for lane in c.lanes}


def clock_offset_ns(run: Run, lane: Lane) -> int:
    return offsets_ns(run).get(lane.label, 0)


@once_each
def lane_offsets_ns(run: Run) -> Ints:
    """Returns `clock_offset_ns` for each lane, by its number."""
    return ints([clock_offset_ns(run, lane) for lane in run.lanes])


def on_common_clock(run: Run, *columns: str) -> pl.Expr:
    return pl.col(*columns) - pl.col("lane").replace_strict(offsets_ns(run), default=0, return_dtype=pl.Int64)


@once_each
def _references(run: Run) -> dict[str, str]:
    measured = {lane: clock.reference for clock in estimate_clocks(run) for lane in clock.lanes}
    return {lane.label: measured.get(lane.label, clock_name(lane)) for lane in run.lanes}


def clocks_compare(run: Run, one: Lane, other: Lane) -> bool:
    """Whether two lanes share a host, or collectives that measure the offset between their hosts."""
    return _references(run)[one.label] == _references(run)[other.label]


def pools_compare(run: Run, one: str, other: str) -> bool:
    """If not, nothing shows whether an instant in one pool came before or after an instant in the other."""
    return len({_references(run)[lane.label] for lane in run.lanes if lane.pool in (one, other)}) == 1


def _links(run: Run) -> dict[str, list[tuple[str, int, int]]]:
    """For each clock, the others that it met: their lead and its error, the surest first."""
    names = {lane.label: clock_name(lane) for lane in run.lanes}
    ahead_ns = pl.col("ahead_ns")
    pairs = (
        match_communication(run)
        .filter("shows_clock")
        .with_columns(clock=pl.col("lane").replace_strict(names, return_dtype=pl.String))
        .unique(["match", "clock"], keep="first", maintain_order=True)
        .with_columns(
            base=pl.col("clock").first().over("match"),
            ahead_ns=pl.col("end_ns") - pl.col("end_ns").first().over("match"),
        )
        .filter(pl.col("clock") != pl.col("base"))
        # Ranks leave a call at most its transfer time apart, so the shortest calls say the most.
        .sort("transfer_ns", maintain_order=True)
        .group_by("base", "clock", maintain_order=True)
        .head(thresholds.MAX_CLOCK_SAMPLES)
        .group_by("base", "clock", maintain_order=True)
        .agg(
            ahead_ns.median().cast(pl.Int64),
            error_ns=pl.max_horizontal(
                pl.col("transfer_ns").min(), 3 * (ahead_ns - ahead_ns.median()).abs().median()
            ).cast(pl.Int64),
            samples=pl.len(),
        )
        .filter(pl.col("samples") >= thresholds.CALLS_TO_FIT_A_CLOCK)
        .sort("error_ns", maintain_order=True)
    )
    links = defaultdict(list)
    for base, clock, lead_ns, error_ns, _ in pairs.rows():
        links[base].append((clock, lead_ns, error_ns))
        links[clock].append((base, -lead_ns, error_ns))
    return dict(links)
