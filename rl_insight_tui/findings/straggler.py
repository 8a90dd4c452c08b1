"""The same rank keeps arriving last at collectives, because its own work takes longer."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Claim, lanes_of, summed_counts
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.store.lane_names import name_lanes

KIND = "straggler"


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    for group in evidence.groups if len(evidence.matches) else ():
        usual_ns = group.usual_own_ns()
        leads_ns = {part: group.own_ns(part) - usual_ns for part in group.parts}
        min_ns = max(group.noise_ns, thresholds.SLIGHT_LEAD * usual_ns, max(leads_ns.values()) / 2)
        slow = [part for part, lead_ns in leads_ns.items() if lead_ns >= min_ns]
        clear = [part for part in slow if leads_ns[part] >= thresholds.CLEAR_LEAD * usual_ns]
        if len(clear) > thresholds.STRAGGLERS_NAMED_APART:
            suspects = [clear]
        else:
            suspects = [[part] for part in clear or sorted(slow, key=lambda part: -leads_ns[part])[:1]]
        for parts in suspects:
            yield from _straggler(evidence, group, parts, clear or parts, usual_ns)


def _straggler(
    evidence: Evidence, group: PhaseGroup, parts: list[RankPhase], all_slow: list[RankPhase], usual_ns: int
) -> Iterator[Claim]:
    worst = max(parts, key=group.own_ns)
    lead_ns = group.own_ns(worst) - usual_ns
    held_up = evidence.held_up_by(parts).filter(~pl.col("lane").is_in([part.lane.label for part in all_slow]))
    delays_ns = held_up.group_by("match").agg(pl.max("wait_ns"))["wait_ns"]
    # One long wait and some jitter is a single late finish, which is a tail.
    if len(delays_ns) < thresholds.MIN_LATE_ARRIVALS or 10 * delays_ns.sort()[-1] > 9 * delays_ns.sum():
        return
    own = pl.concat([evidence.collectives_of(part) for part in parts])
    last = own.filter(pl.col("is_last"))["match"].n_unique()
    calls = own["match"].n_unique()
    if lead_ns < thresholds.CLEAR_LEAD * usual_ns and _chance(own, len(group.parts)) > thresholds.MAX_CHANCE:
        return
    waits = evidence.waits_for(group, parts, held_up, at_most_ns=lead_ns)
    if last < thresholds.MIN_LATE_ARRIVALS or 4 * len(all_slow) * delays_ns.sum() < lead_ns or not waits:
        return
    counts = last, calls, group.own_ns(worst), usual_ns
    yield Claim(
        KIND,
        worst.lane if len(parts) == 1 else group.pool,
        [part.lane for part in parts],
        group.step,
        group.phase,
        worst.start_ns,
        worst.finish_ns,
        evidence.lane_time(waits),
        group.lead_ns(parts),
        partial(_explain, evidence),
        counts,
        own_ns={part: group.own_ns(part) - usual_ns for part in parts},
    )


def _chance(own: pl.DataFrame, lanes: int) -> float:
    """An upper bound on the chance that any of so many equal lanes is last this often (Chernoff)."""
    expected, last = float((1 / own["members"]).sum()), int(own["is_last"].sum())
    if last <= expected or 2 * last < len(own):
        return 1.0
    return lanes * math.exp(last - expected - last * math.log(last / expected))


def _explain(evidence: Evidence, claims: Sequence[Claim]) -> tuple[str, str]:
    last, calls, own_ns, usual_ns = summed_counts(claims)
    lanes = lanes_of(claims)
    steps = len({claim.step for claim in claims})
    message = (
        f"{name_lanes(lanes)} arrived last at {last:,} of {calls:,} collectives, "
        f"after {duration(own_ns / steps)} of own work against the usual {duration(usual_ns / steps)}"
    )
    return message, hint(evidence.run.framework, "straggler")
