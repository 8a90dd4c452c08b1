"""A pool of Ray actors is idle nearly all the time. No lane is to blame for that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import percent, plural
from rl_insight_tui.findings import starved_pool, thresholds
from rl_insight_tui.findings.claim import Claim, Ledger, Repair, Rule
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.formats.ray.processes import Facts
from rl_insight_tui.frameworks.rllib.actors import Role
from rl_insight_tui.store.run import Lane

_HINTS = {
    Role.RUNNER: "Fewer runners would do. To go faster, speed up learning or overlap it with sampling.",
    Role.LEARNER: "Sampling sets the pace: add runners or speed up the environment before adding learners.",
}


class _IdlePool(NamedTuple):
    pool: str
    role: Role
    actors: int
    idle_share: float
    supplier: str | None  # the pool that worked for most of that time


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_IdlePool]]:
    for trial in ray.trials(evidence.run):
        if all(lane.has_states for lane in trial):
            yield from _idle_pools(evidence, trial)


def _idle_pools(evidence: Evidence, trial: dict[Lane, Facts]) -> Iterator[Claim[_IdlePool]]:
    pools = grouped(trial, lambda lane: lane.pool)
    steady = {lane: ray.steady_time(evidence.run, lane) for lane in trial}
    busy = {pool: Intervals.union(steady[a] & a.timeline.compute for a in own) for pool, own in pools.items()}
    for pool, lanes in pools.items():
        role = trial[lanes[0]].role
        # A lone actor, such as a replay buffer, is often idle by design.
        is_a_set = role is Role.OTHER and len(lanes) > 1 and trial[lanes[0]].class_name != "worker"
        if not (role in _HINTS or is_a_set) or len(pools) < 2 or any(lane.partial for lane in lanes):
            continue
        left = {lane: steady[lane] - evidence.charged[lane] for lane in lanes}
        waits = {lane: lane.timeline.idle_in(time) for lane, time in left.items()}
        idle_ns, left_ns = (sum(time.total_ns for time in each.values()) for each in (waits, left))
        still = Intervals.union(waits.values()) - busy[pool]
        if not len(still) or idle_ns < thresholds.ACTORS_IDLE_SHARE * left_ns:
            continue
        meanwhile_ns, other = max(
            ((still & time).total_ns, name) for name, time in busy.items() if name != pool
        )
        idle_share = 1 - sum((steady[a] & a.timeline.compute).total_ns for a in lanes) / sum(
            steady[lane].total_ns for lane in lanes
        )
        supplier = other if 2 * meanwhile_ns >= still.total_ns else None
        longest = int(still.lengths_ns.argmax())
        start_ns, end_ns = int(still.starts[longest]), int(still.ends[longest])
        yield Claim(
            starved_pool.KIND,
            pool,
            _IdlePool(pool, role, len(lanes), idle_share, supplier),
            start_ns=start_ns,
            end_ns=end_ns,
            time=evidence.lane_time(waits),
            repair=Repair.REMOVE_DELAY,
        )


def _explain(evidence: Evidence, claims: Sequence[Claim[_IdlePool]]) -> tuple[str, str]:
    pool, role, actors, idle_share, supplier = claims[0].facts
    message = f"the {pool} pool ({plural(actors, 'actor')}) was idle {percent(idle_share)} of the time"
    if supplier:
        message += f", mostly while {supplier} worked"
    return message, _HINTS.get(role, "Fewer of these actors would do, unless they can be sent work sooner.")


RULE = Rule(_claims_of, _explain, is_ceiling=True)
