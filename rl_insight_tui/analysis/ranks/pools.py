"""When a whole pool stood still, and whether it was waiting for another pool."""

from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives.clocks import on_common_clock
from rl_insight_tui.analysis.ranks import thresholds
from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.ranks.phase_groups import long_gaps, noise_ns
from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints, locate
from rl_insight_tui.store.run import NONE, Lane, known_step


class Handover(NamedTuple):
    """A stretch in which no lane of `pool` worked, until `supplier` had finished a step's work."""

    pool: str
    supplier: str
    step: int | None  # the supplier's
    start_ns: int
    end_ns: int


def min_standstill_ns(evidence: Evidence, lanes: Sequence[Lane]) -> int:
    return max(int(thresholds.STANDSTILL_SHARE_OF_STEP * evidence.usual_step_ns), *map(noise_ns, lanes))


def anyone_active(evidence: Evidence, lanes: Sequence[Lane]) -> Intervals:
    """On the common clock. Gaps too short to matter count as activity, which keeps the sets small."""
    min_ns = min_standstill_ns(evidence, lanes)
    return Intervals.union(
        (evidence.whole_captures(lane) - long_gaps(lane).at_least(min_ns)).shifted(-evidence.offset_ns(lane))
        for lane in lanes
    )


def mostly_captured(evidence: Evidence, lanes: Sequence[Lane]) -> Intervals:
    """When more than half of the lanes were being recorded, on the common clock."""
    parts = [evidence.whole_captures(lane).shifted(-evidence.offset_ns(lane)) for lane in lanes]
    starts_ns, ends_ns = (
        np.sort(concat(bounds)) for bounds in zip(*((p.starts, p.ends) for p in parts), strict=True)
    )
    cuts_ns = np.unique(concat([starts_ns, ends_ns]))
    keep = 2 * (starts_ns.searchsorted(cuts_ns[:-1], "right") - ends_ns.searchsorted(cuts_ns[:-1], "right"))
    return Intervals.of(cuts_ns[:-1][keep > len(lanes)], cuts_ns[1:][keep > len(lanes)])


class _Schedule(NamedTuple):
    """A pool's steps, on the common clock."""

    steps: Ints
    begins_ns: Ints  # of the first work in a phase
    ends_ns: Ints  # of the last work in a phase
    finishes_ns: Ints  # of the last work of all
    active: Intervals
    in_steps: Intervals  # active, or between two pieces of one step's work
    recorded: Intervals  # from its first capture to its last


def _schedule(evidence: Evidence, lanes: list[Lane]) -> _Schedule:
    first_ns, last_ns = pl.col("first_work_ns"), pl.col("last_work_ns")
    in_phase = pl.col("phase").is_not_null()
    steps = (
        evidence.run.spans.filter(pl.col("lane").is_in([lane.label for lane in lanes]), last_ns.is_not_null())
        .with_columns(
            on_common_clock(evidence.run, "first_work_ns", "last_work_ns"), pl.col("step").fill_null(NONE)
        )
        .group_by("step")
        .agg(
            begins_ns=pl.coalesce(first_ns.filter(in_phase).min(), first_ns.min()),
            ends_ns=pl.coalesce(last_ns.filter(in_phase).max(), last_ns.max()),
            finishes_ns=last_ns.max(),
        )
        .sort("begins_ns")
    )
    captured = mostly_captured(evidence, lanes)
    step, begins_ns, ends_ns, finishes_ns = map(ints, steps.iter_columns())
    recorded = Intervals.of(captured.starts[:1], captured.ends[-1:])
    active = anyone_active(evidence, lanes)
    in_steps = Intervals.union([active, Intervals.of(begins_ns, ends_ns)])
    return _Schedule(step, begins_ns, ends_ns, finishes_ns, active, in_steps, recorded)


def handovers(evidence: Evidence) -> Iterator[Handover]:
    if len(evidence.pools) < 2:
        return
    schedules = {pool: _schedule(evidence, lanes) for pool, lanes in evidence.pools.items()}
    for pool, own in schedules.items():
        still = (own.recorded - own.active).at_least(min_standstill_ns(evidence, evidence.pools[pool]))
        # Inputs are handed over between steps, so a standstill inside one has another cause.
        inside = locate(own.begins_ns, own.ends_ns, still.middles_ns) >= 0
        found: list[Handover] = []
        unseen: list[Handover] = []
        for start_ns, end_ns in still.where(~inside).pairs():
            for supplier, other in schedules.items():
                if supplier == pool:
                    continue
                if handover := _handover(own, other, Handover(pool, supplier, None, start_ns, end_ns)):
                    found.append(handover)
                    break
                if len(other.recorded) and (start_ns + end_ns) // 2 < other.recorded.starts[0]:
                    unseen.append(Handover(pool, supplier, None, start_ns, end_ns))
        # Before the supplier's profiler starts, a wait counts only if the same is seen later.
        suppliers = {handover.supplier for handover in found}
        yield from found + [handover for handover in unseen if handover.supplier in suppliers]


def _handover(own: _Schedule, other: _Schedule, wait: Handover) -> Handover | None:
    slack_ns = thresholds.HANDOVER_SLACK * (wait.end_ns - wait.start_ns)
    fits = (other.finishes_ns > wait.start_ns) & (other.finishes_ns <= wait.end_ns + slack_ns)
    if len(following := own.steps[own.ends_ns > wait.end_ns]):
        fits &= other.steps <= following[0]  # a step does not wait for a later one
    if not fits.any():
        return None
    index = np.flatnonzero(fits)[-1]
    finish_ns, step = int(other.finishes_ns[index]), int(other.steps[index])
    until_ns = wait.end_ns if wait.end_ns - finish_ns <= slack_ns else finish_ns
    if 2 * other.in_steps.time_between(wait.start_ns, until_ns) < until_ns - wait.start_ns:
        return None
    return wait._replace(step=known_step(step), end_ns=until_ns)


def usual_pause_ns(lane: Lane) -> int:
    """The time between two of a lane's captures that the profiler itself needs, to write its file."""
    captured = lane.timeline.captured
    return int(median_low((captured.starts[1:] - captured.ends[:-1]).tolist() or [0]))
