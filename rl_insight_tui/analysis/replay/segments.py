"""Cuts each lane's steps into segments, at every sync point and every change of phase."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.analysis.waits.pace import pace_of
from rl_insight_tui.analysis.waits.schema import Kind
from rl_insight_tui.base.grouping import runs_of
from rl_insight_tui.base.intervals import Intervals, Ints, concat, distinct_ints, ints, locate
from rl_insight_tui.store.run import NONE, Lane, Run


class Segments(NamedTuple):
    """The lanes' segments, by lane and time. Each runs to the next point, so a lane's last is empty."""

    lane: Ints
    at_ns: Ints
    lane_step: Ints  # the lane's step that it lies in, or NONE
    phase: Ints
    own_ns: Ints  # what is not spent in a sync point
    work_ns: Ints  # the part of that which a quicker or slower rank would take less or more time for
    comm_ns: Ints  # the part in communication that is in no sync point, or hidden


class LaneSteps(NamedTuple):
    """The bounds of each step on each lane, by lane and time."""

    lane: Ints
    step: Ints
    from_ns: Ints  # its start, or that of a wait for another pool just before it
    start_ns: Ints
    end_ns: Ints


def lane_steps_of(run: Run, members: pl.DataFrame) -> LaneSteps:
    labels = [lane.label for lane in pace_of(run).lanes]
    bounds = run.lane_steps
    if bounds.filter(pl.col("lane").is_in(labels)).is_empty():
        bounds = run.spans.group_by("lane").agg(pl.min("start_ns"), pl.max("end_ns"), step=NONE)
    ended_ns = pl.col("end_ns").cum_max().shift().over("number")
    waits = members.filter(pl.col("kind") == Kind.HANDOVER, "waits")
    lane_steps = (
        bounds.filter(pl.col("lane").is_in(labels))
        .with_columns(number=pl.col("lane").replace_strict(run.lane_numbers, return_dtype=pl.Int64))
        .sort("number", "start_ns")
        .with_columns(ended_ns=ended_ns, start_ns=pl.max_horizontal("start_ns", ended_ns))
        .filter(pl.col("end_ns") > pl.col("start_ns"))
        .join_asof(
            waits.select("number", wait_ns="start_ns", until_ns="end_ns"),
            left_on="start_ns",
            right_on="wait_ns",
            by="number",
            check_sortedness=False,
        )
        .with_columns(
            from_ns=pl.when(pl.col("until_ns") > pl.col("ended_ns").fill_null(pl.col("wait_ns")))
            .then(pl.max_horizontal("wait_ns", "ended_ns"))
            .otherwise("start_ns")
        )
    )
    return LaneSteps(
        *(ints(lane_steps[name]) for name in ("number", "step", "from_ns", "start_ns", "end_ns"))
    )


def inside_lane_steps(members: pl.DataFrame, lane_steps: LaneSteps) -> pl.DataFrame:
    """Keeps the waits that lie inside steps.

    A wait for a lane that is in no step cannot be replayed, so it stays as the waiter's own time.
    """
    starts_ns, need_ns, ends_ns = (ints(members[name]).copy() for name in ("start_ns", "need_ns", "end_ns"))
    is_call = ints(members["kind"]) <= Kind.MESSAGE
    arrives = members["arrives"].to_numpy()
    is_inside, is_needed = np.zeros(len(members), bool), np.zeros(len(members), bool)
    of_lane = dict(runs_of(lane_steps.lane))
    for number, rows in runs_of(ints(members["number"])):
        if (own := of_lane.get(number)) is not None:
            # A call begins at its start, while work that has finished ends there.
            at_ns = np.where(arrives[rows], starts_ns[rows] - ~is_call[rows], ends_ns[rows] - 1)
            lane_step = locate(lane_steps.from_ns[own], lane_steps.end_ns[own], at_ns)
            is_inside[rows] = lane_step >= 0
            limit_ns = lane_steps.end_ns[own][lane_step]
            is_needed[rows] = (need_ns[rows] <= limit_ns) | ~is_call[rows]
            need_ns[rows] = np.minimum(need_ns[rows], limit_ns)
            ends_ns[rows] = np.minimum(ends_ns[rows], limit_ns)
    return (
        members.with_columns(is_inside=is_inside, need_ns=need_ns, end_ns=ends_ns)
        .with_columns(waits=pl.col("waits") & pl.Series(is_needed) & (pl.col("need_ns") > pl.col("start_ns")))
        .filter("is_inside", (pl.col("is_inside") | ~pl.col("arrives")).all().over("sync"))
        .drop("is_inside")
    )


def cut(
    lane: Lane, number: int, lane_steps: LaneSteps, own: slice, members: dict[str, NDArray[np.generic]]
) -> Segments:
    starts_ns, ends_ns, need_ns = (ints(members[name]) for name in ("start_ns", "end_ns", "need_ns"))
    timeline, spans, unknown = lane.timeline, lane.spans, lane.unknown_spans
    _, finishes_ns = timeline.work_bounds(spans.starts, spans.ends)
    finishes_ns = finishes_ns if lane.has_states else spans.ends
    edges_ns = (
        lane_steps.from_ns[own],
        lane_steps.start_ns[own],
        lane_steps.end_ns[own],
        spans.starts,
        spans.ends,
        finishes_ns,
    )
    at_ns = distinct_ints(concat([*edges_ns, unknown.starts, unknown.ends, starts_ns, ends_ns, need_ns]))

    def within(time: Intervals) -> Ints:
        before_ns = time.time_before(at_ns)
        return ints(np.diff(before_ns, append=before_ns[-1]))

    def is_in(keep: NDArray[np.bool_]) -> NDArray[np.bool_]:
        time = Intervals.of(starts_ns[keep], ends_ns[keep])
        return locate(time.starts, time.ends, at_ns) >= 0

    waits, blocked, hidden = (members[name].astype(bool) for name in ("waits", "is_blocked", "is_hidden"))
    lane_step = locate(lane_steps.from_ns[own], lane_steps.end_ns[own], at_ns)
    is_free = (lane_step >= 0) & ~is_in(waits & blocked)
    comm_ns = within(timeline.comm) * is_free
    met_ns = comm_ns * is_in(waits & ~blocked & ~hidden)
    own_ns = np.diff(at_ns, append=at_ns[-1]) * is_free - met_ns
    span, other = locate(spans.starts, spans.ends, at_ns), locate(unknown.starts, unknown.ends, at_ns)
    phase = np.where(span >= 0, np.append(spans.phase, NONE)[span], np.append(unknown.phase, NONE)[other])
    # In a phase a lane's gaps are its own too, until it has finished. Between phases they are not.
    is_at_work = at_ns < np.append(finishes_ns, at_ns[0])[span]
    work_ns = np.where(
        (phase == NONE) & (spans.phase != NONE).any(),
        (within(timeline.compute) + within(timeline.copy)) * is_free,
        own_ns - (comm_ns - met_ns),
    )
    lane_step = np.where(lane_step >= 0, lane_step + own.start, NONE)
    return Segments(
        np.full_like(at_ns, number), at_ns, lane_step, phase, own_ns, work_ns * is_at_work, comm_ns - met_ns
    )
