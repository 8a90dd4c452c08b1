"""Where lanes depend on each other: in calls, at the barriers around phases, and between pools."""

from enum import IntEnum

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.analysis.collectives.host_ranges import IS_ROOTED
from rl_insight_tui.analysis.collectives.thresholds import WAKING_NS
from rl_insight_tui.analysis.ranks import pools
from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.ranks.phase_groups import ahead_of_ns, noise_ns
from rl_insight_tui.analysis.replay import thresholds
from rl_insight_tui.analysis.replay.pace import pace_of
from rl_insight_tui.base.grouping import runs_of
from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints


class Meeting(IntEnum):
    COLLECTIVE = 0
    MESSAGE = 1
    BARRIER = 2
    HANDOVER = 3


# A row for each lane in each meeting, on that lane's clock. A meeting ends `lag_ns` after its last arrival.
MEMBERS = pl.Schema(
    {
        "meeting": pl.Int64(),
        "kind": pl.Int64(),
        "number": pl.Int64(),  # of the lane
        "start_ns": pl.Int64(),  # when it arrived
        "end_ns": pl.Int64(),
        "need_ns": pl.Int64(),  # where its work cannot go on before the meeting has ended
        "lag_ns": pl.Int64(),
        "arrives": pl.Boolean(),  # the meeting waits for it
        "waits": pl.Boolean(),  # it waits for the meeting
        "is_blocked": pl.Boolean(),  # it does nothing else from start to end
        "is_hidden": pl.Boolean(),  # its work covers the call, so none of that time is waiting
        "behind": pl.Int64(),  # the meeting that it was queued behind, or -1
        "is_known": pl.Boolean(),  # False: `lag_ns` may hold a wait for a rank that was not recorded
    }
)
NEVER_NS = 2**62
_NUMBER = pl.col("number")
_ARRIVED_NS, _LEFT_NS = (pl.col(name) - pl.col("offset_ns") for name in ("start_ns", "end_ns"))
_HAS_LEFT_A_TREE = IS_ROOTED & (_ARRIVED_NS.max().over("match") > _LEFT_NS + WAKING_NS)


def members_of(evidence: Evidence) -> pl.DataFrame:
    parts, count = [], 0
    for part in (each(evidence) for each in (_calls, _relays, _barriers, _idle_waits, _handovers)):
        if len(part):
            meeting = pl.col("meeting").rank("dense").cast(pl.Int64) - 1 + count
            parts.append(
                part.with_columns(meeting if count else pl.col("meeting"))
                .select(MEMBERS.names())
                .cast(MEMBERS)
            )
            count = int(ints(parts[-1]["meeting"]).max()) + 1
    return pl.concat([MEMBERS.to_frame(), *parts]).sort("number", "start_ns", maintain_order=True)


def _with_lanes(evidence: Evidence, frame: pl.DataFrame) -> pl.DataFrame:
    """Adds the lane's `number`, and what its clock is ahead by."""
    number = frame["lane"].replace_strict(evidence.run.lane_numbers, return_dtype=pl.Int64)
    return frame.with_columns(number=number, offset_ns=evidence.offsets_ns[ints(number)])


def _calls(evidence: Evidence) -> pl.DataFrame:
    if evidence.matches.is_empty():
        return MEMBERS.to_frame()
    calls = _with_lanes(evidence, evidence.matches)
    starts_ns, match = ints(calls["start_ns"]), ints(calls["match"])
    ends_ns = np.maximum(ints(calls["end_ns"]), starts_ns + 1)
    direction = calls["direction"].fill_null("")
    is_send, is_receive = ((direction == each).to_numpy() for each in ("send", "recv"))
    need_ns, behind = ends_ns.copy(), np.full(len(calls), -1)
    is_blocked, is_hidden = np.zeros(len(calls), bool), np.zeros(len(calls), bool)
    for number, rows in runs_of(evidence.calls.lane):
        lane = evidence.run.lanes[number]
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
    ahead_ns = _ARRIVED_NS.max().over("match") - _LEFT_NS
    may_leave = (pl.col("point_to_point") & ~pl.Series(is_receive)) | pl.col("name").str.contains(
        "(?i)broadcast"
    )
    has_left = may_leave & (ahead_ns > pl.col("end_ns") - pl.col("start_ns") + thresholds.CLOCK_SLACK_NS)
    has_left |= _HAS_LEFT_A_TREE
    return calls.with_columns(end_ns=ends_ns).with_columns(
        meeting="match",
        kind=pl.col("point_to_point").cast(pl.Int64),
        need_ns=need_ns,
        lag_ns="transfer_ns",
        arrives=True,
        waits=~has_left & pl.Series(is_blocked | ~is_send) & pl.Series(need_ns < NEVER_NS),
        is_blocked=is_blocked,
        is_hidden=is_hidden,
        behind=behind,
        is_known="complete",
    )


def _relays(evidence: Evidence) -> pl.DataFrame:
    """A member that left a tree before the last had come waited only for the latest to come until then."""
    calls = _with_lanes(evidence, evidence.matches.filter(IS_ROOTED)).with_columns(at_ns=_ARRIVED_NS)
    pairs = (
        calls.filter(_HAS_LEFT_A_TREE)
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
    for meeting, (waiter, start_ns, until_ns, other, came_ns) in enumerate(pairs.rows()):
        rows += [(meeting, waiter, start_ns, until_ns, True), (meeting, other, came_ns, came_ns, False)]
    return _frame(rows, Meeting.BARRIER)


def _only_posted(compute: Intervals, starts_ns: Ints, ends_ns: Ints, under_ns: Ints) -> NDArray[np.bool_]:
    """Whether the operators that overlap each call are as brief as those that post one."""
    last = (compute.starts.searchsorted(ends_ns) - 1).clip(0)
    after_ns = (compute.ends[last] - ends_ns).clip(0)
    return np.asarray(under_ns + after_ns <= thresholds.HOST_POSTING_NS)


def _next(times_ns: Ints, after_ns: Ints) -> Ints:
    return concat([times_ns, ints([NEVER_NS])])[times_ns.searchsorted(after_ns)]


def _standing(frame: pl.DataFrame, kind: Meeting) -> pl.DataFrame:
    """Meetings with no transfer last a nanosecond, so that even the last lane arrives before it waits."""
    return frame.with_columns(
        kind=int(kind),
        end_ns=pl.col("end_ns") + 1,
        need_ns=pl.col("end_ns") + 1,
        lag_ns=1,
        is_blocked="waits",
        is_hidden=False,
        behind=-1,
        is_known=True,
    )


def _barriers(evidence: Evidence) -> pl.DataFrame:
    """A pool meets after a phase if none of its lanes went on before the last had finished."""
    run = evidence.run
    lanes = [lane for lane in pace_of(run).lanes if lane.pool not in pace_of(run).never_pausing]
    known = pl.DataFrame(
        [(lane.label, lane.pool, noise_ns(lane)) for lane in lanes],
        {"lane": pl.String, "pool": pl.String, "noise_ns": pl.Int64},
        orient="row",
    )
    # Where only phases were recorded, a phase is work from end to end.
    is_bare = pl.col("compute_ns").is_null() & pl.col("phase").is_not_null()
    spans = run.spans.with_columns(
        pl.coalesce("first_work_ns", pl.when(is_bare).then("start_ns")),
        pl.coalesce("last_work_ns", pl.when(is_bare).then("end_ns")),
    )
    worked = spans.drop_nulls("last_work_ns").join(known, on="lane", maintain_order="left")
    if worked.is_empty():
        return MEMBERS.to_frame()
    phase = pl.col("phase")
    quiet = (
        _with_lanes(evidence, worked)
        .with_columns(
            finish_ns=pl.col("last_work_ns") - pl.col("offset_ns"),
            resume_ns=(pl.col("first_work_ns").shift(-1).over(_NUMBER) - pl.col("offset_ns")).fill_null(
                NEVER_NS
            ),
            after=pl.struct(phase, before=phase.forward_fill().over(_NUMBER, "step")).rank("dense"),
            before=phase.shift(-1).over(_NUMBER, "step"),
        )
        .with_columns(nth=pl.int_range(pl.len()).over(_NUMBER, "step", "after"))
    )
    # Lanes that ran different phases side by side meet before the one that follows.
    apart = (
        quiet.drop_nulls("before")
        .with_columns(nth=pl.int_range(pl.len()).over(_NUMBER, "step", "before"))
        .with_columns(meeting=-pl.struct("pool", "step", "before", "nth").rank("dense").cast(pl.Int64))
        .filter(phase.n_unique().over("meeting") > 1)
    )
    alike = quiet.with_columns(meeting=pl.struct("pool", "step", "after", "nth").rank("dense").cast(pl.Int64))
    last_ns = pl.col("finish_ns").max().over("meeting")
    stayed = pl.col("resume_ns") + thresholds.CLOCK_SLACK_NS >= last_ns
    waited = last_ns - pl.col("finish_ns") >= pl.col("noise_ns")
    members = (
        pl.concat([alike, apart])
        .filter(pl.len().over("meeting") > 1)
        .with_columns(
            stayed=stayed, waited=waited, until_ns=pl.min_horizontal(last_ns, pl.col("resume_ns") - 1)
        )
        .with_columns(waits=pl.col("stayed") & (pl.col("stayed").all().over("meeting") | pl.col("waited")))
        .filter(pl.col("waits").any().over("meeting"))
        .with_columns(
            start_ns="last_work_ns",
            end_ns=pl.max_horizontal("until_ns", "finish_ns") + pl.col("offset_ns"),
            arrives=True,
        )
    )
    return _standing(members, Meeting.BARRIER)


def _frame(rows: list[tuple[int, int, int, int, bool]], kind: Meeting) -> pl.DataFrame:
    names = {**dict.fromkeys(("meeting", "number", "start_ns", "end_ns"), pl.Int64), "waits": pl.Boolean}
    return _standing(pl.DataFrame(rows, names, orient="row").with_columns(arrives=~pl.col("waits")), kind)


def _idle_waits(evidence: Evidence) -> pl.DataFrame:
    """Inside a phase, a lane idled on the host until busier ones had caught up."""
    rows: list[tuple[int, int, int, int, bool]] = []
    numbers = evidence.run.lane_numbers
    for group in evidence.groups:
        for arrivals_ns, waiting in group.barriers:
            meeting, until_ns = len(rows), max(arrivals_ns.values())
            for lane, at_ns in arrivals_ns.items():
                number, offset_ns = numbers[lane.label], evidence.offset_ns(lane)
                rows.append((meeting, number, at_ns + offset_ns, at_ns + offset_ns, False))
                rows += [(meeting, number, at_ns + offset_ns, until_ns + offset_ns, True)] * (lane in waiting)
        for part, gaps, busiest in group.catching_up:
            ahead_ns = ahead_of_ns(evidence.run, part, busiest)
            for start_ns, end_ns in gaps.pairs():
                there_ns = end_ns - 1 - ahead_ns
                rows += [
                    (len(rows), numbers[part.lane.label], start_ns, end_ns - 1, True),
                    (len(rows), numbers[busiest.lane.label], there_ns, there_ns, False),
                ]
    return _frame(rows, Meeting.BARRIER)


def _handovers(evidence: Evidence) -> pl.DataFrame:
    rows: list[tuple[int, int, int, int, bool]] = []
    numbers = evidence.run.lane_numbers
    for meeting, handover in enumerate(pools.handovers(evidence)):
        if handover.supplier in pace_of(evidence.run).never_pausing:
            continue
        finishes = []
        for lane in evidence.pools[handover.supplier]:
            offset_ns, spans = evidence.offset_ns(lane), lane.spans
            own = spans.starts[spans.step == handover.step][:1]
            first_ns, last_ns = lane.timeline.work_bounds(own, np.full_like(own, handover.end_ns + offset_ns))
            if (first_ns < last_ns).any():
                finishes.append((int(last_ns[0]) - offset_ns, lane))
        until_ns = max((finish_ns for finish_ns, _ in finishes), default=handover.start_ns)
        if until_ns <= handover.start_ns:
            continue
        stays = [(lane, at_ns, at_ns, False) for at_ns, lane in finishes]
        stays += [(lane, handover.start_ns, until_ns, True) for lane in evidence.pools[handover.pool]]
        for lane, start_ns, end_ns, waits in stays:
            offset_ns = evidence.offset_ns(lane)
            rows.append((meeting, numbers[lane.label], start_ns + offset_ns, end_ns + offset_ns, waits))
    return _frame(rows, Meeting.HANDOVER)
