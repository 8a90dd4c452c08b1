"""A phase is idle in many tiny gaps, because the host launches too slowly."""

from collections.abc import Iterator, Sequence
from functools import partial

from rl_insight_tui.analysis.account.host_activity import launched_late
from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.ranks.phase_groups import RankPhase, lower_median
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Claim, lanes_of, summed_counts
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.lane_time import LaneTime

KIND = "launch_bound"
_GAPS_CHECKED = 200


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    confirmed: dict[tuple[str, str | None], bool] = {}
    for group in evidence.groups:
        gaps = {part: tiny for part in group.parts if (tiny := _tiny_gaps(part))}
        if not gaps:
            continue
        worst, cause = max(gaps, key=lambda part: gaps[part].total_ns), (group.pool, group.phase)
        if cause not in confirmed:  # once, since it reads events
            confirmed[cause] = _host_is_late(evidence, worst, gaps[worst])
        if not confirmed[cause]:
            continue
        slow = list(gaps)
        time = evidence.lane_time({part.lane: tiny for part, tiny in gaps.items()})
        usual_ns = group.usual_own_ns()
        if (
            group.own_ns(worst) - usual_ns >= gaps[worst].total_ns // 2
            or group.lead_ns(slow) > group.noise_ns
        ):
            idle_ns = gaps[worst].total_ns
            waits = evidence.waits_for(group, slow, evidence.held_up_by(slow), idle_ns)
            time = LaneTime.joined([time, evidence.lane_time(waits)])
        counts = (
            sum(map(len, gaps.values())),
            sum(tiny.total_ns for tiny in gaps.values()),
            sum(part.took_ns for part in slow),
        )
        yield Claim(
            KIND,
            cause,
            [part.lane for part in slow],
            group.step,
            group.phase,
            worst.start_ns,
            worst.finish_ns,
            time,
            lower_median([tiny.total_ns for tiny in gaps.values()]),
            partial(_explain, evidence.run.framework),
            counts,
            own_ns={part: tiny.total_ns for part, tiny in gaps.items()},
        )


def _tiny_gaps(part: RankPhase) -> Intervals | None:
    min_ns = thresholds.LAUNCH_SHARE_OF_PHASE * part.took_ns
    if part.lane.host_only or not part.idle_ns or part.idle_ns < min_ns:
        return None
    gaps = part.gaps()
    tiny = gaps.where(gaps.lengths_ns < thresholds.TINY_GAP_NS)
    return tiny if len(tiny) >= thresholds.LAUNCH_MIN_GAPS and tiny.total_ns >= min_ns else None


def _host_is_late(evidence: Evidence, part: RankPhase, gaps: Intervals) -> bool:
    """False if the kernels were queued in time. A trace with no launches cannot clear the host."""
    first = max(0, (len(gaps) - _GAPS_CHECKED) // 2)
    sample = gaps.where(slice(first, first + _GAPS_CHECKED))
    late, known = launched_late(evidence.run, part.lane, sample)
    lengths_ns = sample.lengths_ns
    return bool(2 * lengths_ns[late].sum() >= lengths_ns[known].sum())


def _explain(framework: Framework, claims: Sequence[Claim]) -> tuple[str, str]:
    count, idle_ns, took_ns = summed_counts(claims)
    message = (
        f"{name_lanes(lanes_of(claims))} idled {percent(idle_ns, took_ns)} of the time, "
        f"in {count:,} gaps of {duration(idle_ns / count)} on average"
    )
    if claims[0].phase == ROLLOUT:
        return message, hint(framework, "rollout_launches")
    return (
        message,
        "Launch fewer kernels: bigger batches, torch.compile, graphs. Profiling adds to this.",
    )
