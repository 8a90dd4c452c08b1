"""The host keeps waiting for the device, whose queue then runs empty."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.kernels.syncs import Syncs, callers, find_syncs
from rl_insight_tui.analysis.ranks.phase_groups import RankPhase
from rl_insight_tui.base.intervals import Intervals, locate
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Claim, Ledger, PhaseLoss, Rule, lanes_of, phase_claim, worst_of
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import Run

KIND = "host_sync"
_MEANING = "The device idles after calls that made the host wait for it, since the host has nothing queued."


class _SyncLoss(NamedTuple):
    loss: PhaseLoss
    worst: RankPhase


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_SyncLoss]]:
    run = evidence.run
    lost_in = cache(lambda lane, capture: _lost(find_syncs(run, lane, capture)))

    def losses(rank: RankPhase) -> Intervals | None:
        lost = Intervals.union(lost_in(rank.lane, each) for each in _captures(run, rank))
        lost = rank.lane.timeline.idle_in(lost & rank.working) - evidence.charged[rank.lane]
        is_large = lost.total_ns >= thresholds.SYNC_SHARE_OF_PHASE * rank.took_ns
        return lost if is_large and len(lost) >= thresholds.SYNC_MIN_CALLS else None

    # Events are read only where a phase idles enough, and on the other lanes only if the idlest confirms it.
    confirmed: dict[tuple[str, str | None], bool] = {}
    for group in evidence.groups:
        # An engine must read each iteration's tokens back. The rollout view says what it does meanwhile.
        if group.is_between_phases or group.phase == ROLLOUT:
            continue
        idle = [rank for rank in group.ranks if not rank.lane.host_only and _idles(evidence, rank)]
        cause = group.pool, group.phase
        if idle and cause not in confirmed:
            confirmed[cause] = losses(max(idle, key=lambda rank: rank.idle_ns)) is not None
        times = {rank: lost for rank in idle if confirmed[cause] and (lost := losses(rank))}
        if times:
            claim = phase_claim(KIND, run, group, times, _SyncLoss(PhaseLoss.of(times), worst_of(times)))
            yield replace(claim, own_ns={rank: lost.total_ns for rank, lost in times.items()})


def _idles(evidence: Evidence, rank: RankPhase) -> bool:
    least_ns = thresholds.SYNC_SHARE_OF_PHASE * rank.took_ns
    return rank.idle_ns >= least_ns > 0 and (rank.gaps() - evidence.charged[rank.lane]).total_ns >= least_ns


def _captures(run: Run, rank: RankPhase) -> list[Capture]:
    start_ns, end_ns = rank.start_ns + run.origin_ns, rank.finish_ns + run.origin_ns
    return [each for each in rank.lane.captures if each.start_ns < end_ns and each.end_ns > start_ns]


def _lost(syncs: Syncs) -> Intervals:
    return Intervals.of(syncs.calls.end_ns, syncs.calls.end_ns + syncs.lost_ns)


def _dearest(run: Run, rank: RankPhase) -> tuple[str | None, ...]:
    lost_ns: Counter[tuple[str | None, ...]] = Counter()
    for capture in _captures(run, rank):
        syncs = find_syncs(run, rank.lane, capture)
        own = (syncs.lost_ns > 0) & (locate(rank.working.starts, rank.working.ends, syncs.calls.end_ns) >= 0)
        cases, position = callers(run, capture, syncs.calls.where(own))
        for case, time_ns in zip(cases, np.bincount(position, syncs.lost_ns[own]).tolist(), strict=True):
            lost_ns[case] += time_ns
    return max(lost_ns, key=lost_ns.__getitem__, default=("a blocking call", None, None))


def _explain(evidence: Evidence, claims: Sequence[Claim[_SyncLoss]]) -> tuple[str, str]:
    loss = PhaseLoss.summed(claim.facts.loss for claim in claims)
    call, operator, frame = _dearest(evidence.run, claims[0].facts.worst)
    site = " in ".join(filter(None, (operator or call, frame)))
    message = (
        f"{name_lanes(lanes_of(claims))} idled {loss.percent} of the time just after "
        f"the host had waited for the device, most of all in {site}"
    )
    return message, (
        f"Each wait empties the device's queue, which cost {duration(loss.lost_ns)} in all. "
        "Keep such values on the device, or read them back once a step. `summary --by sync` lists the calls."
    )


RULE = Rule(_claims_of, _explain, {KIND: _MEANING})
