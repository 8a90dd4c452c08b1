"""A phase is idle in many small gaps, because the host launches too slowly."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.account.totals import without_queued
from rl_insight_tui.analysis.kernels.iterations import replays_graphs
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase
from rl_insight_tui.analysis.waits.pools import pool_waits
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import (
    Claim,
    Ledger,
    PhaseLoss,
    Rule,
    lanes_of,
    phase_claim,
    with_waits,
    worst_of,
)
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.frameworks.advice import advice
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import Lane

KIND = "launch_bound"
_MEANING = "A phase is idle in many tiny gaps, because the host launches work too slowly."


class _Gaps(NamedTuple):
    loss: PhaseLoss
    gaps: int


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Gaps]]:

    @cache
    def behind_the_host(lane: Lane) -> Intervals:
        """Returns a lane's short waits for the host. Longer stops are bubbles or stalls."""
        times, own = without_queued(evidence.run, lane)
        host = times[causes.HOST].where(
            times[causes.HOST].lengths_ns < pool_waits(evidence.run)[lane.pool].shortest_stop_ns
        )
        late = times[causes.LAUNCH] - own.unlaunched
        return Intervals.union([late, host - own.graph_capture]) - evidence.charged[lane]

    claims, gap_counts = [], Counter[tuple[Hashable, Lane]]()
    for group in evidence.groups:
        gaps = {}
        for rank in group.ranks:
            min_ns = max(1, thresholds.LAUNCH_SHARE_OF_PHASE * rank.took_ns)
            if rank.idle_ns >= min_ns and not rank.lane.host_only:
                own = rank.working & behind_the_host(rank.lane)
                if own.total_ns >= min_ns:
                    gaps[rank] = own
        if gaps:
            claims.append(_claim(evidence, group, gaps))
            gap_counts.update({(claims[-1].cause, rank.lane): len(own) for rank, own in gaps.items()})
    patterns = {cause for (cause, _), count in gap_counts.items() if count >= thresholds.LAUNCH_MIN_GAPS}
    return (claim for claim in claims if claim.cause in patterns)


def _claim(evidence: Evidence, group: PhaseGroup, gaps: dict[RankPhase, Intervals]) -> Claim[_Gaps]:
    claim = phase_claim(
        KIND, evidence.run, group, gaps, _Gaps(PhaseLoss.of(gaps), sum(map(len, gaps.values())))
    )
    idle_ns, worst, slow = {rank: own.total_ns for rank, own in gaps.items()}, worst_of(gaps), list(gaps)
    is_late = group.own_ns(worst) - group.usual_own_ns() >= idle_ns[worst] // 2
    if is_late or group.lead_ns(slow) > group.noise_ns:
        claim = with_waits(claim, evidence, group, slow, idle_ns[worst])
    # Each RL stage has its own cure. One program's ranges, such as forward and backward, share theirs.
    cause = group.pool, known_stage(group.phase or "")
    return replace(claim, cause=cause, own_ns=idle_ns)


def _explain(evidence: Evidence, claims: Sequence[Claim[_Gaps]]) -> tuple[str, str]:
    run, count = evidence.run, sum(claim.facts.gaps for claim in claims)
    loss = PhaseLoss.summed(claim.facts.loss for claim in claims)
    phases = {claim.phase for claim in claims}
    message = (
        f"{name_lanes(lanes_of(claims))} idled {loss.percent} of "
        f"{f'{len(phases)} phases' if len(phases) > 1 else 'the time'}, "
        f"in {count:,} gaps of {duration(loss.lost_ns / count)} on average"
    )
    worst = claims[0]
    if worst.phase == ROLLOUT and replays_graphs(run, worst.lanes[0], (worst.start_ns, worst.end_ns)):
        return (
            message,
            "Graphs are replayed already; `summary --by rollout` shows the time between iterations.",
        )
    if worst.phase == ROLLOUT:
        return (
            message,
            f"No graph was replayed. {advice(run.framework, 'rollout_launches', run.job.settings)}".rstrip(),
        )
    return (
        message,
        "In each gap the device had run out of launched work. Launch fewer kernels: "
        "bigger batches, torch.compile, graphs. Profiling adds to this.",
    )


RULE = Rule(_claims_of, _explain, {KIND: _MEANING})
