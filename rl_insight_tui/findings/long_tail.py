"""Ranks that finished a phase sat waiting for the last ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase
from rl_insight_tui.analysis.replay.change import Change, Fix
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.analysis.series.rollout import Rollout
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import imbalance, straggler, thresholds
from rl_insight_tui.findings.model import Claim
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.store.lane_names import count_lanes, name_lanes
from rl_insight_tui.store.run import Run

KIND = "long_tail"
_HINT = "Spread this phase's work more evenly over the ranks."


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    # Stages finish one after another by design, and uneven batches leave some rank last by chance.
    explained = pipelines_of(evidence.run).phases | {
        each.cause for each in earlier if each.kind == imbalance.KIND
    }
    stragglers = {(c.step, frozenset(c.lanes)): c for c in earlier if c.kind == straggler.KIND}
    for group in evidence.groups:
        if group.phase is None or (group.pool, group.phase) in explained:
            continue
        worst = max(group.parts, key=group.own_ns)
        early_ns = _early_own_ns(group, worst)
        usual_ns = group.usual_own_ns() if early_ns is None else early_ns
        lead_ns = group.own_ns(worst) - usual_ns
        min_ns = max(group.noise_ns, thresholds.TAIL_LEAD * usual_ns, lead_ns / 2)
        late = [part for part in group.parts if group.own_ns(part) - usual_ns >= min_ns]
        if not late:
            continue
        waits = evidence.waits_for(group, late, evidence.calls.held_up_by(late))
        waiters = sum(time.total_ns >= min_ns for time in waits.values())
        if not waiters or 2 * waiters < len(group.parts) - len(late):  # they went on to other work
            continue
        claim = Claim(
            KIND,
            (group.pool, group.phase),
            lanes=[part.lane for part in late],
            step=group.step,
            phase=group.phase,
            start_ns=max(worst.start_ns, worst.finish_ns - lead_ns),
            end_ns=worst.finish_ns,
            time=evidence.lane_time(waits),
            delay_ns=group.lead_ns(late),
            explain=partial(_explain, evidence.run),
            counts=(lead_ns, waiters, early_ns is not None),
            change=Change(fixes=(Fix(frozenset(part.lane.label for part in late), group.phase, group.step),)),
        )
        slow = stragglers.get((group.step, frozenset(claim.lanes)))
        if slow and slow.phase != group.phase and _is_as_slow(slow, lead_ns, usual_ns):
            counts = (usual_ns + lead_ns, usual_ns, 0, 0)
            claim = replace(claim, kind=slow.kind, cause=slow.cause, explain=slow.explain, counts=counts)
        yield claim


def _is_as_slow(slow: Claim, lead_ns: int, usual_ns: int) -> bool:
    """A slow device is as slow in a phase with no collectives, and that is no second cause."""
    own_there_ns, usual_there_ns = slow.counts[:2]
    shares = lead_ns * usual_there_ns, (own_there_ns - usual_there_ns) * usual_ns
    return max(shares) <= thresholds.SAME_SLOWNESS * min(shares)


def _early_own_ns(group: PhaseGroup, worst: RankPhase) -> int | None:
    """The own time of the quickest quarter, if the median rank is itself late for having more work."""
    by_time = sorted(group.parts, key=group.own_ns)
    early, median = by_time[(len(by_time) - 1) // 4], by_time[(len(by_time) - 1) // 2]
    early_ns, median_ns = group.own_ns(early), group.own_ns(median)
    is_late = median_ns >= max(
        thresholds.TAIL_FACTOR_OF_MOST * early_ns, (early_ns + group.own_ns(worst)) / 2
    )
    return early_ns if is_late and median.busy_ns > thresholds.TAIL_FACTOR_OF_MOST * early.busy_ns else None


def _explain(run: Run, claims: Sequence[Claim]) -> tuple[str, str]:
    worst = claims[0]
    lead_ns, waiters, most_are_late = worst.counts
    usual = "the first to finish" if most_are_late else "the median"
    message = (
        f"{name_lanes(worst.lanes)} ran {duration(lead_ns)} past {usual} "
        f"while {count_lanes(waiters, worst.lanes[0])} waited"
    )
    if len(claims) > 1:
        message += f" in step {worst.step}, the worst of {len(claims)}"
    return message, _rollout_hint(run) if worst.phase == ROLLOUT else _HINT


def _rollout_hint(run: Run) -> str:
    advice = Rollout(run.log, run.log.kept).cap_advice() if run.log and run.log.kept else None
    return advice or hint(run.framework, "rollout_tail")
