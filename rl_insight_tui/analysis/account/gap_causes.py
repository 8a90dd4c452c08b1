"""Why a gap happened. docs/reference/findings.md lists the causes."""

import polars as pl

from rl_insight_tui.analysis.account.gaps import BETWEEN_PHASES, UNKNOWN
from rl_insight_tui.analysis.account.host_activity import host_activity, launched_late
from rl_insight_tui.analysis.collectives.clocks import corrections_ns, estimate_clocks
from rl_insight_tui.analysis.ranks.evidence import evidence_of
from rl_insight_tui.analysis.ranks.phase_groups import noise_ns
from rl_insight_tui.assemble.coverage import cut_short, maybe_generating
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.store.run import NONE, Lane, Run

_MAX_LAUNCH_DELAY_NS = 1_000_000  # in a longer gap, what kept the host matters more than the late launch
_IdleWaits = dict[str, list[tuple[Intervals, str]]]  # by lane: when it waited, and for whom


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
    middle_ns = (start_ns + end_ns) // 2
    if lane.partial and cut_short(run, lane).contains(end_ns - 1):
        return "unsure: the capture is cut short or damaged, so its work here may be lost"
    if lane.is_actor:
        return _actor_cause(run, lane, start_ns, end_ns)
    index = lane.spans.index_at(middle_ns)
    if lane in peers.unseen and peers.unseen[lane].contains(middle_ns):
        return "unsure: no rollout capture shows what this rank's engine did"
    if waiting := peers.waited_for(lane, start_ns, end_ns):
        return waiting
    is_short = end_ns - start_ns < _MAX_LAUNCH_DELAY_NS and not lane.host_only
    activity = host_activity(run, lane, start_ns, end_ns)
    host = f"host in {activity.name} ({percent(activity.share)} of the gap)" if activity else ""
    if is_short and launched_late(run, lane, Intervals.between(start_ns, end_ns))[0][0]:
        return f"launch delay: {host or 'the next kernel was launched only during the gap'}"
    if index is not None and run.phases and lane.spans.phase[index] == NONE:
        return f"{BETWEEN_PHASES}: {host}" if host else BETWEEN_PHASES
    return host or UNKNOWN


def _actor_cause(run: Run, lane: Lane, start_ns: int, end_ns: int) -> str:
    """An actor is idle inside a wait, or for want of a call. The timeline does not say whose."""
    activity = host_activity(run, lane, start_ns, end_ns)
    cause = f"blocked in {activity.name}" if activity else "no call to run"
    others = (each for each in run.lanes if each is not lane)
    busy_ns, label = max(
        ((each.timeline.compute.time_between(start_ns, end_ns), each.label) for each in others),
        default=(0, ""),
    )
    return f"{cause}, while {label} worked" if 2 * busy_ns > end_ns - start_ns else cause


@once_each
def _idle_waits(run: Run) -> _IdleWaits:
    found: _IdleWaits = {}
    for part in (part for group in evidence_of(run).groups for part in group.parts):
        if part.waited_for:
            found.setdefault(part.lane.label, []).append((part.idle_waits, part.waited_for.label))
    return found


class _Peers:
    """Who finished each phase last, and when."""

    def __init__(self, run: Run) -> None:
        self._run, self.unseen = run, maybe_generating(run)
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
        for part in own.sort("took_ns", descending=True).iter_rows(named=True):
            early_ns = pl.min_horizontal(
                pl.col("took_ns") - part["took_ns"],
                pl.col("finish_ns") - pl.col("offset_ns") - part["finish_ns"] + part["offset_ns"],
            )
            later = self._finishes.with_columns(early_ns=early_ns).filter(
                pl.col("step").eq_missing(part["step"]),
                pl.col("phase") == part["phase"],
                pl.col("pool") == lane.pool,
                2 * pl.col("early_ns") >= gap_ns,
                10 * pl.col("early_ns") >= 9 * pl.col("early_ns").max().over("step", "phase", "pool"),
            )
            if len(later):  # of those who finished last together, the one that waited least
                last = later.sort("comm_ns", maintain_order=True).row(0, named=True)
                when = f"{part['phase']} {duration(last['early_ns'])} later"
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
