"""The sync points of the table of waits, with what the replay must know of each member: was it blocked?"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.analysis.collectives.clocks import lane_offsets_ns
from rl_insight_tui.analysis.collectives.matches import match_communication
from rl_insight_tui.analysis.collectives.thresholds import MIN_SKEW_NS, WAKING_NS
from rl_insight_tui.analysis.replay import thresholds
from rl_insight_tui.analysis.waits.calls import HAS_LEFT_A_TREE, LEFT_EARLY_NS
from rl_insight_tui.analysis.waits.schema import CALLS, WAITS, Kind
from rl_insight_tui.analysis.waits.table import waits_of
from rl_insight_tui.base.grouping import runs_of
from rl_insight_tui.base.intervals import NEVER_NS, Intervals, Ints, concat, ints
from rl_insight_tui.store.run import Run

# The WAITS rows of the sync points, numbered across kinds, and with these further columns.
MEMBERS = pl.Schema(
    {
        **{name: WAITS[name] for name in WAITS if name not in ("wait_ns", "peer", "peer_ns", "supplier")},
        "need_ns": pl.Int64(),  # where its work cannot go on before the sync point has ended
        "is_blocked": pl.Boolean(),  # it does nothing else from start to end
        "is_hidden": pl.Boolean(),  # its work covers the call, so none of that time is waiting
        "behind": pl.Int64(),  # the sync point that it was queued behind, or -1
    }
)


def members_of(run: Run) -> pl.DataFrame:
    frames = [_calls(run)]
    count = int(ints(frames[0]["sync"]).max(initial=-1)) + 1
    for kind in (Kind.RELAY, Kind.BARRIER, Kind.HOST_BARRIER, Kind.HANDOVER):
        if len(rows := waits_of(run, [kind])):
            numbers = rows["sync"].rank("dense").cast(pl.Int64)
            frames.append(_without_transfer(rows).with_columns(sync=numbers - 1 + count))
            count += int(ints(numbers).max())
    members = pl.concat(frame.select(MEMBERS.names()).cast(MEMBERS) for frame in frames)
    return members.sort("number", "start_ns", maintain_order=True)


def _without_transfer(rows: pl.DataFrame) -> pl.DataFrame:
    """Makes sync points that move no data.

    They last a nanosecond, so that even the last lane arrives before it waits.
    """
    # Work goes on at the very instant at which a barrier on the host ends, so there it is the one before.
    end_ns = pl.col("end_ns") + (pl.col("kind") != Kind.HOST_BARRIER)
    start_ns = pl.min_horizontal("start_ns", end_ns - 1)
    return rows.with_columns(
        start_ns=start_ns,
        end_ns=end_ns,
        need_ns=end_ns,
        lag_ns=1,
        is_blocked="waits",
        is_hidden=False,
        behind=-1,
    )


def _calls(run: Run) -> pl.DataFrame:
    if (calls := waits_of(run, CALLS)).is_empty():
        return MEMBERS.to_frame()
    matches = match_communication(run).with_columns(offset_ns=lane_offsets_ns(run)[ints(calls["number"])])
    starts_ns, match = ints(calls["start_ns"]), ints(calls["sync"])
    ends_ns = np.maximum(ints(calls["end_ns"]), starts_ns + 1)
    direction = matches["direction"].fill_null("")
    is_send, is_receive = ((direction == each).to_numpy() for each in ("send", "recv"))
    need_ns, behind = ends_ns.copy(), np.full(len(calls), -1)
    is_blocked, is_hidden = np.zeros(len(calls), bool), np.zeros(len(calls), bool)
    for number, rows in runs_of(ints(calls["number"])):
        lane = run.lanes[number]
        starts, ends, compute = starts_ns[rows], ends_ns[rows], lane.timeline.compute
        under_ns, took_ns = compute.time_within(starts, ends), ends - starts
        blocked = under_ns <= thresholds.BLOCKING_SHARE * took_ns
        if lane.host_only and len(compute):
            blocked |= _only_posted(compute, starts, ends, under_ns)
        is_blocked[rows] = blocked
        if blocked.all():
            continue
        at_the_end = compute.time_within(ends - thresholds.QUEUED_NS, ends) > 0
        if lane.host_only:  # the thread that waited may wake before the range is closed
            since = np.clip(ends - thresholds.HOST_POSTING_NS, np.minimum(starts + took_ns // 2, ends), ends)
            at_the_end &= (took_ns < thresholds.HOST_POSTING_NS) | (
                ends - since - compute.time_within(since, ends) < WAKING_NS
            )
        is_hidden[rows] = hidden = ~blocked & at_the_end & (2 * under_ns >= took_ns)
        # Nothing shows where a hidden call's result is used. It is taken to be after the next call begins.
        after_ns = np.where(is_receive[rows], ends, _next(starts, ends))
        need_ns[rows] = np.where(hidden, _next(compute.starts, after_ns), ends)
        pause_ns = starts[1:] - ends[:-1]
        queued = (pause_ns >= 0) & (pause_ns <= thresholds.QUEUED_NS)
        # A queue that began under compute says nothing of when its later calls were ready.
        heads = np.maximum.accumulate(
            np.where(np.append(True, ~queued) | ~blocked, np.arange(len(starts)), 0)
        )
        behind[rows][1:] = np.where(queued & ~blocked[heads[:-1]], match[rows][:-1], -1)
    # The root of a broadcast, or a send that fits a buffer, leaves before the others have come.
    may_leave = (pl.col("point_to_point") & ~pl.Series(is_receive)) | pl.col("name").str.contains(
        "(?i)broadcast"
    )
    has_left = may_leave & (pl.col("end_ns") - pl.col("start_ns") + MIN_SKEW_NS < LEFT_EARLY_NS)
    stays = matches.with_columns(end_ns=ends_ns).select(~(has_left | HAS_LEFT_A_TREE)).to_series()
    return calls.with_columns(
        end_ns=ends_ns,
        need_ns=need_ns,
        waits=stays & pl.Series(is_blocked | ~is_send) & pl.Series(need_ns < NEVER_NS),
        is_blocked=is_blocked,
        is_hidden=is_hidden,
        behind=behind,
    )


def _only_posted(compute: Intervals, starts_ns: Ints, ends_ns: Ints, under_ns: Ints) -> NDArray[np.bool_]:
    """Whether the operators that overlap each call are as brief as those that post one."""
    last = (compute.starts.searchsorted(ends_ns) - 1).clip(0)
    after_ns = (compute.ends[last] - ends_ns).clip(0)
    return np.asarray(under_ns + after_ns <= thresholds.HOST_POSTING_NS)


def _next(times_ns: Ints, after_ns: Ints) -> Ints:
    return concat([times_ns, ints([NEVER_NS])])[times_ns.searchsorted(after_ns)]
