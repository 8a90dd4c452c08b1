"""A run's idle gaps: the longest, why each happened, and a histogram of them all."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from rl_insight_tui.analysis.clocks import corrections_ns, estimate_clocks
from rl_insight_tui.analysis.findings.cohorts import noise_ns
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.analysis.host_activity import host_activity, launched_late
from rl_insight_tui.analysis.ray import is_ray, steady_time
from rl_insight_tui.base.intervals import Intervals, Ints, ints, locate
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.store.run import NONE, Lane, Run
from rl_insight_tui.store.schema import GAPS

BETWEEN_PHASES, UNKNOWN = "between phases", "unknown"
_BUCKET_EDGES_NS = ints([0, 10**4, 10**5, 10**6, 10**7, 10**8, 10**9])
_MAX_LAUNCH_DELAY_NS = 1_000_000  # in a longer gap, what kept the host matters more than the late launch
_IdleWaits = dict[str, list[tuple[Intervals, str]]]  # by lane: when it waited, and for whom
_known_waits: WeakKeyDictionary[Run, _IdleWaits] = WeakKeyDictionary()


def longest_gaps(
    run: Run, min_ns: int = 0, top: int | None = None, lanes: Sequence[Lane] | None = None
) -> pl.DataFrame:
    """GAPS rows. A gap that crosses phases is listed under the one at its middle. Ray's start-up has none."""
    lanes = [lane for lane in (run.lanes if lanes is None else lanes) if lane.has_states]
    if not lanes:
        return GAPS.to_frame()
    parts: list[Ints] = []
    held = 0
    for place, lane in enumerate(lanes):
        parts.append(_lane_gaps(run, lane, place, min_ns, top))
        held += parts[-1].shape[1]
        if top and held >= 2 * top:  # so that memory follows `top`, and not the number of lanes
            parts, held = [_longest(parts, top)], top
            min_ns = int(parts[0][4, -1])
    number, step, phase, start_ns, duration_ns = _longest(parts, top)
    names = pl.DataFrame(
        [(lane.label, lane.rank) for lane in lanes], {"lane": pl.String, "rank": pl.Int64}, orient="row"
    )
    between = pl.col("phase").is_null() & bool(run.phases)
    return (
        names.gather(number)
        .with_columns(
            step=step,
            phase=pl.Series([None, *run.phases], dtype=pl.String).gather(phase + 1),
            start_ns=start_ns,
            duration_ns=duration_ns,
        )
        .with_columns(
            pl.when(pl.col("step") != NONE).then("step"),
            cause=pl.when(between).then(pl.lit(BETWEEN_PHASES)).otherwise(pl.lit(UNKNOWN)),
        )
    )


def _longest(parts: list[Ints], top: int | None) -> Ints:
    columns = np.concatenate(parts, axis=1)
    return columns[:, np.lexsort((columns[3], -columns[4]))[:top]]


def _lane_gaps(run: Run, lane: Lane, number: int, min_ns: int, top: int | None) -> Ints:
    idle = lane.timeline.idle & steady_time(run, lane) if is_ray(lane) else lane.timeline.idle
    duration_ns = idle.ends - idle.starts
    if top and len(duration_ns) > top:
        min_ns = max(min_ns, int(np.partition(duration_ns, -top)[-top]))
    keep = duration_ns >= min_ns
    start_ns, duration_ns = idle.starts[keep], duration_ns[keep]
    span = locate(lane.spans.starts, lane.spans.ends, start_ns + duration_ns // 2)
    return np.array(
        [np.full_like(span, number), lane.spans.step[span], lane.spans.phase[span], start_ns, duration_ns]
    )


def gap_histogram(run: Run) -> pl.DataFrame:
    """Every gap, by powers of ten of its length. The totals add up to the run's idle time."""
    counts, totals_ns = np.zeros((2, len(_BUCKET_EDGES_NS)), np.int64)
    for lane in run.lanes:
        if lane.has_states:
            lengths_ns = lane.timeline.idle.ends - lane.timeline.idle.starts
            bucket = _BUCKET_EDGES_NS.searchsorted(lengths_ns, "right") - 1
            counts += np.bincount(bucket, minlength=len(counts))
            np.add.at(totals_ns, bucket, lengths_ns)
    frame = pl.DataFrame({"from_ns": _BUCKET_EDGES_NS, "count": counts, "total_ns": totals_ns})
    return frame.select("from_ns", pl.col("from_ns").shift(-1).alias("below_ns"), "count", "total_ns")


def with_causes(run: Run, gaps: pl.DataFrame) -> pl.DataFrame:
    """The same rows, with each `cause` worked out. This reads events, so pass only the rows on show."""
    if gaps.is_empty():
        return gaps
    peers = _Peers(run)
    causes = [
        _cause(run, peers, run.lanes[run.lane_numbers[label]], start_ns, start_ns + duration_ns)
        for label, start_ns, duration_ns in gaps.select("lane", "start_ns", "duration_ns").rows()
    ]
    return gaps.with_columns(cause=pl.Series(causes, dtype=pl.String))


def _cause(run: Run, peers: "_Peers", lane: Lane, start_ns: int, end_ns: int) -> str:
    if is_ray(lane):
        return _actor_cause(run, lane, start_ns, end_ns)
    if waiting := peers.waited_for(lane, start_ns, end_ns):
        return waiting
    is_short = end_ns - start_ns < _MAX_LAUNCH_DELAY_NS and not lane.host_only
    activity = host_activity(run, lane, start_ns, end_ns)
    host = f"host in {activity.name} ({percent(activity.share)} of the gap)" if activity else ""
    if is_short and launched_late(run, lane, Intervals.of([start_ns], [end_ns]))[0][0]:
        return f"launch delay: {host or 'the next kernel was launched only during the gap'}"
    index = lane.spans.index_at((start_ns + end_ns) // 2)
    if index is not None and run.phases and lane.spans.phase[index] == NONE:
        return f"{BETWEEN_PHASES}: {host}" if host else BETWEEN_PHASES
    return host or UNKNOWN


def _actor_cause(run: Run, lane: Lane, start_ns: int, end_ns: int) -> str:
    """An actor is idle inside a wait, or for want of a call. The timeline does not say whose."""
    activity = host_activity(run, lane, start_ns, end_ns)
    cause = f"blocked in {activity.name}" if activity else "no call to run"
    bounds_ns = ints([start_ns]), ints([end_ns])
    others = (each for each in run.lanes if each is not lane)
    busy_ns, label = max(
        ((int(each.timeline.compute.time_within(*bounds_ns)[0]), each.label) for each in others),
        default=(0, ""),
    )
    return f"{cause}, while {label} worked" if 2 * busy_ns > end_ns - start_ns else cause


def _idle_waits(run: Run) -> _IdleWaits:
    if run not in _known_waits:
        found: _IdleWaits = {}
        for turn in (turn for cohort in Scene(run).cohorts for turn in cohort.turns):
            if turn.waited_for:
                found.setdefault(turn.lane.label, []).append((turn.idle_waits, turn.waited_for.lane.label))
        _known_waits[run] = found
    return _known_waits[run]


class _Peers:
    """Who finished each phase last, and when."""

    def __init__(self, run: Run) -> None:
        self._run = run
        pools = {lane.label: lane.pool for lane in run.lanes}
        offsets_ns = corrections_ns(estimate_clocks(run))
        self._offsets_ns = offsets_ns
        self._finishes = (
            run.spans.filter(pl.col("phase").is_not_null(), pl.col("last_work_ns").is_not_null())
            .group_by("lane", "step", "phase")
            .agg(
                finish_ns=pl.col("last_work_ns").max(),
                took_ns=(pl.col("last_work_ns") - pl.col("start_ns")).sum(),
                comm_ns=pl.col("comm_ns").sum(),
            )
            .with_columns(
                pool=pl.col("lane").replace_strict(pools, return_dtype=pl.String),
                offset_ns=pl.col("lane").replace_strict(offsets_ns, default=0, return_dtype=pl.Int64),
            )
            .sort("lane")
        )

    def waited_for(self, lane: Lane, start_ns: int, end_ns: int) -> str | None:
        return (
            self._own_pool(lane, start_ns, end_ns)
            or self._other_pool(lane, start_ns, end_ns)
            or self._busier_peer(lane, start_ns, end_ns)
        )

    def _busier_peer(self, lane: Lane, start_ns: int, end_ns: int) -> str | None:
        """The lane had some work left, but not before a peer was done with its own."""
        label = end_ns - start_ns >= noise_ns(lane) and self._idled_for(lane.label, start_ns, end_ns)
        return f"waiting for {label}, which had more work and was still at it" if label else None

    def _idled_for(self, label: str, start_ns: int, end_ns: int) -> str | None:
        known = _idle_waits(self._run).get(label, ())
        return next((peer for waits, peer in known if waits.contains((start_ns + end_ns) // 2)), None)

    def _own_pool(self, lane: Lane, start_ns: int, end_ns: int) -> str | None:
        """The gap opens as the lane finishes a phase that took a peer longer by most of the gap."""
        gap_ns = end_ns - start_ns
        own = self._finishes.filter(
            pl.col("lane") == lane.label, pl.col("finish_ns").is_between(start_ns - gap_ns // 10, start_ns)
        )
        for turn in own.sort("took_ns", descending=True).iter_rows(named=True):
            early_ns = pl.min_horizontal(
                pl.col("took_ns") - turn["took_ns"],
                pl.col("finish_ns") - pl.col("offset_ns") - turn["finish_ns"] + turn["offset_ns"],
            )
            later = self._finishes.with_columns(early_ns=early_ns).filter(
                pl.col("step").eq_missing(turn["step"]),
                pl.col("phase") == turn["phase"],
                pl.col("pool") == lane.pool,
                2 * pl.col("early_ns") >= gap_ns,
                10 * pl.col("early_ns") >= 9 * pl.col("early_ns").max().over("step", "phase", "pool"),
            )
            if len(later):  # of those who finished last together, the one that waited least
                last = later.sort("comm_ns", maintain_order=True).row(0, named=True)
                when = f"{turn['phase']} {duration(last['early_ns'])} later"
                first_ns = last["finish_ns"] - last["early_ns"]
                label = self._idled_for(last["lane"], first_ns, last["finish_ns"]) or last["lane"]
                return f"waiting for {label}, which finished {when}"
        return None

    def _other_pool(self, lane: Lane, start_ns: int, end_ns: int) -> str | None:
        """The gap closes as another pool finishes a phase that it ran meanwhile."""
        offset_ns, slack_ns = self._offsets_ns.get(lane.label, 0), (end_ns - start_ns) // 10
        finish_ns = pl.col("finish_ns") - pl.col("offset_ns") + offset_ns
        ending = self._finishes.filter(
            pl.col("pool") != lane.pool,
            finish_ns == finish_ns.max().over("pool", "step"),
            finish_ns.is_between(end_ns - slack_ns, end_ns + slack_ns),
        )
        if ending.is_empty():
            return None
        last = ending.row(0, named=True)
        return (
            f"waiting for the {last['pool']} pool: {last['lane']} finished {last['phase']} as the gap ended"
        )
