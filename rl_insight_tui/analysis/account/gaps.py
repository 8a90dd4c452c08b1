"""A run's idle gaps: the longest, a histogram of them all, and the cause of each, also in words."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account import causes, thresholds
from rl_insight_tui.analysis.account.driver_timers import listed, timers_at
from rl_insight_tui.analysis.account.host_activity import Activity, host_activities
from rl_insight_tui.analysis.account.lane_causes import recorded
from rl_insight_tui.analysis.ranks.own_time import clear_lead_ns
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup
from rl_insight_tui.analysis.ray.actors import steady_time
from rl_insight_tui.analysis.waits.inside_phases import groups_of
from rl_insight_tui.analysis.waits.schema import Kind
from rl_insight_tui.analysis.waits.table import suppliers_of, waits_of
from rl_insight_tui.base.intervals import Intervals, Ints, ints, locate
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.store.run import NONE, Lane, Run, known_step
from rl_insight_tui.store.schema import GAPS

BETWEEN_PHASES, UNKNOWN = "between phases", "unknown"
_BUCKET_EDGES_NS = ints([0, 10**4, 10**5, 10**6, 10**7, 10**8, 10**9])
_ON_THE_HOST = (causes.LAUNCH, causes.HOST, causes.DRIVER)
_PLAINLY = {
    causes.PIPELINE: "waiting while the pipeline fills and drains",
    causes.LAUNCH: "launch delay: the next kernel was launched only during the gap",
    causes.HOST: "host in short calls, or in a range that records none",
    causes.PROFILER: "held up by the profiler: its start, stop, buffers or export",
    causes.NOT_CAPTURED: "not recorded: the device or the host did work that the trace lacks",
    causes.UNEXPLAINED: UNKNOWN,
}
_QUEUED = "launch delay: the next kernel was queued, and the device took this long to start it"


def longest_gaps(
    run: Run, min_ns: int = 0, top: int | None = None, lanes: Sequence[Lane] | None = None
) -> pl.DataFrame:
    """Returns the longest gaps as GAPS rows.

    A gap that crosses phases is listed under the one at its middle. Ray's start-up has none.
    """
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
            phase=run.phase_names(phase),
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
    idle = lane.timeline.idle_in(steady_time(run, lane)) if lane.is_actor else lane.timeline.idle
    duration_ns = idle.lengths_ns
    if top and len(duration_ns) > top:
        min_ns = max(min_ns, int(np.partition(duration_ns, -top)[-top]))
    keep = duration_ns >= min_ns
    start_ns, duration_ns = idle.starts[keep], duration_ns[keep]
    span = locate(lane.spans.starts, lane.spans.ends, start_ns + duration_ns // 2)
    return np.array(
        [np.full_like(span, number), lane.spans.step[span], lane.spans.phase[span], start_ns, duration_ns]
    )


def gap_histogram(run: Run) -> pl.DataFrame:
    """Counts every gap, by powers of ten of its length. The totals add up to the run's idle time."""
    counts, totals_ns = np.zeros((2, len(_BUCKET_EDGES_NS)), np.int64)
    for lane in run.lanes:
        if lane.has_states:
            lengths_ns = lane.timeline.idle.lengths_ns
            bucket = _BUCKET_EDGES_NS.searchsorted(lengths_ns, "right") - 1
            counts += np.bincount(bucket, minlength=len(counts))
            np.add.at(totals_ns, bucket, lengths_ns)
    frame = pl.DataFrame({"from_ns": _BUCKET_EDGES_NS, "count": counts, "total_ns": totals_ns})
    return frame.select("from_ns", pl.col("from_ns").shift(-1).alias("below_ns"), "count", "total_ns")


def with_causes(run: Run, gaps: pl.DataFrame) -> pl.DataFrame:
    """Returns GAPS rows with `cause` in words, and as `cause_key` the cause of most of the gap."""
    words, keys = np.full((2, len(gaps)), None, object)
    by_lane = gaps.with_row_index("row").sort("start_ns").group_by("lane").agg("row")
    starts_ns, lengths_ns = ints(gaps["start_ns"]), ints(gaps["duration_ns"])
    for label, of_lane in by_lane.rows():
        rows = ints(of_lane)
        own = Intervals(starts_ns[rows], starts_ns[rows] + lengths_ns[rows])
        words[rows], keys[rows] = _on_lane(run, run.lane(label), own)
    return gaps.with_columns(
        cause=pl.Series(words.tolist(), dtype=pl.String), cause_key=pl.Series(keys.tolist(), dtype=pl.String)
    )


def _on_lane(run: Run, lane: Lane, gaps: Intervals) -> tuple[list[str], list[str]]:
    times, own = recorded(run, lane)
    idle_causes = [cause for cause in causes.CAUSES if cause not in (causes.COMPUTE, causes.COPY)]
    most = np.argmax([times[cause].time_within(gaps.starts, gaps.ends) for cause in idle_causes], axis=0)
    keys = np.array(idle_causes)[most]
    was_queued = (keys == causes.LAUNCH) & (own.queued.time_within(gaps.starts, gaps.ends) > 0)
    asked = np.isin(keys, _ON_THE_HOST) & ~was_queued | lane.is_actor
    activities = iter(host_activities(run, lane, gaps.where(asked)))
    phases = np.append(lane.spans.phase, NONE)[locate(lane.spans.starts, lane.spans.ends, gaps.middles_ns)]
    columns = keys, gaps.starts, gaps.ends, asked, was_queued, phases
    words = []
    for cause, start_ns, end_ns, is_asked, is_queued, phase in zip(
        *(c.tolist() for c in columns), strict=True
    ):
        activity = next(activities) if is_asked else None
        if lane.is_actor:
            words.append(_of_an_actor(run, lane, cause, start_ns, end_ns, activity))
        elif cause == causes.WAIT_RANK:
            words.append(_for_a_rank(run, lane, start_ns, end_ns))
        elif cause == causes.WAIT_POOL:
            words.append(f"waiting for the {_supplier(run, lane, start_ns, end_ns)} pool")
        elif cause == causes.DRIVER:
            place = BETWEEN_PHASES if phase == NONE else "the whole pool waited for the driver"
            timers = timers_at(run, lane, start_ns, end_ns)
            detail = f"the log times {listed(timers)}" if timers else activity and _host_in(activity)
            words.append(f"{place}: {detail}" if detail else place)
        elif activity:
            prefix = "launch delay: " if cause == causes.LAUNCH else ""
            words.append(prefix + _host_in(activity))
        else:
            words.append(_QUEUED if is_queued else _PLAINLY.get(cause, UNKNOWN))
    return words, keys.tolist()


def _host_in(activity: Activity) -> str:
    return f"host in {activity.name} ({percent(activity.share)} of the gap)"


def _of_an_actor(run: Run, lane: Lane, cause: str, start_ns: int, end_ns: int, call: Activity | None) -> str:
    text = f"blocked in {call.name}" if call else "no call to run"
    if cause == causes.WAIT_POOL:
        pool = _supplier(run, lane, start_ns, end_ns)
        busy_ns = {a.label: a.timeline.compute.time_between(start_ns, end_ns) for a in run.pools[pool]}
        most = max(busy_ns, key=busy_ns.__getitem__)
        stands_out = len(busy_ns) > 1 and busy_ns[most] >= thresholds.MOSTLY_SHARE * sum(busy_ns.values())
        return f"{text}, while {most if stands_out else pool} worked"
    return f"{text}, while the rest of {lane.pool} worked" if cause == causes.WAIT_RANK else text


def _supplier(run: Run, lane: Lane, start_ns: int, end_ns: int) -> str:
    times = suppliers_of(run, lane)
    return max(times, key=lambda pool: times[pool].time_between(start_ns, end_ns))


class _Peers:
    """The ranks that had more work than the others, in each phase of each step."""

    def __init__(self, run: Run) -> None:
        self.groups = {(group.pool, group.step, group.phase): group for group in groups_of(run)}
        self.after_phases: defaultdict[Lane, list[tuple[int, int, int, int]]] = defaultdict(list)
        rows = waits_of(run, [Kind.AFTER_PHASE]).sort("start_ns", "end_ns")
        for number, *row in rows.select("number", "start_ns", "end_ns", "peer", "peer_ns").rows():
            self.after_phases[run.lanes[number]].append(tuple(row))
        self._own_ns: dict[PhaseGroup, tuple[dict[str, int], str, int]] = {}

    def culprit(self, lane: Lane, step: int, phase: str | None, last: str | None) -> str | None:
        """Names the lane that another waited for.

        The last to finish may only have waited itself, as a pipeline's last stage does.
        """
        group = self.groups.get((lane.pool, known_step(step), phase))
        if group is None:
            return None
        if group not in self._own_ns:
            times_ns = {rank.lane.label: group.own_ns(rank) for rank in group.ranks}
            least_ns = clear_lead_ns(group.usual_own_ns())
            self._own_ns[group] = times_ns, max(times_ns, key=times_ns.__getitem__), int(least_ns)
        times_ns, busiest, least_ns = self._own_ns[group]
        if times_ns[busiest] - times_ns.get(lane.label, 0) < max(least_ns, group.noise_ns):
            return None
        return last if times_ns.get(last or "", 0) >= thresholds.ALIKE_SHARE * times_ns[busiest] else busiest


_peers = memoize(_Peers)


def _for_a_rank(run: Run, lane: Lane, start_ns: int, end_ns: int) -> str:
    peers = _peers(run)
    own = peers.after_phases[lane]
    index = bisect_left(own, (end_ns,)) - 1
    if index >= 0 and own[index][1] > start_ns:
        first_ns, until_ns, number, finish_ns = own[index]
        last, spans = run.lanes[number].label, run.lanes[number].spans
        span = spans.index_at(finish_ns - 1) or 0
        step, phase = int(spans.step[span]), run.phase_name(int(spans.phase[span]))
        when = f"finished {phase or 'its work'} {duration(until_ns - first_ns)} later"
        if not (culprit := peers.culprit(lane, step, phase, last)):
            return f"waiting for the other ranks: the last {when}"
        if culprit == last:
            return f"waiting for {culprit}, which {when}"
        return f"waiting for {culprit}, which had the most work; the last rank {when}"
    span = lane.spans.index_at((start_ns + end_ns) // 2) or 0
    culprit = peers.culprit(
        lane, int(lane.spans.step[span]), run.phase_name(int(lane.spans.phase[span])), None
    )
    return (
        f"waiting for {culprit}, which had more work and was still at it" if culprit else "waiting for a peer"
    )
