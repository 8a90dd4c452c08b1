"""The same ranks keep the others waiting, in collectives or in a pipeline, since their work takes longer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase, by_phase
from rl_insight_tui.analysis.replay.change import Change, Fix
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.analysis.series.thresholds import SLOW_FACTOR
from rl_insight_tui.analysis.waits.calls import CallIndex
from rl_insight_tui.analysis.waits.inside_phases import meets_only_in_calls, whole_step_groups
from rl_insight_tui.base.intervals import Intervals, Ints
from rl_insight_tui.base.stats import chance_of_at_least
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Claim, Ledger, Rule, lanes_of
from rl_insight_tui.findings.evidence import Evidence, Waits
from rl_insight_tui.findings.slow_ranks import Slow, SlowRanks
from rl_insight_tui.findings.tails import tail_claim, tails
from rl_insight_tui.frameworks.advice import advice
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import Lane

KIND = "straggler"
_MEANING = "The same rank is always the one that the others wait for."


class _Lead(NamedTuple):
    """The own time of slow ranks in one phase of one step, against the usual."""

    own_ns: int
    usual_ns: int
    last: int = 0  # the collectives at which they arrived last
    collectives: int = 0
    hidden_behind: Lane | None = None  # a slower rank, for which the others waited instead
    in_pipeline: bool = False
    is_stage: bool = False  # compared with the other stages, and not within their own


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Lead]]:
    pipelines = pipelines_of(evidence.run)
    for key, groups in by_phase(evidence.groups if len(evidence.matches) else ()).items():
        phase = _Phase(evidence, groups, pipelines.stages if key in pipelines.phases else {})
        for group in groups:
            yield from phase.in_pipeline(group) if phase.stages else phase.in_collectives(group)


def _in_whole_steps(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Lead]]:
    """Yields the ranks that are slow in every step, in several phases or in one that has no collective.

    With no driver, the others feel such a delay only at the next collective, in whatever phase that is.
    """
    if not meets_only_in_calls(evidence.run) or pipelines_of(evidence.run).stages:
        return
    known = {rank.lane for claim in earlier for rank in claim.own_ns}
    for groups in by_phase(
        each for each in whole_step_groups(evidence.run) if each.step is not None
    ).values():
        steps = _Phase(evidence, groups, {})
        for group in groups:
            habitual = {each.ranks[0].lane for each in steps.suspects[group] if steps.is_habit(each)} - known
            for claim in steps.in_collectives(group) if habitual else ():
                if not (leads_ns := _leads_by_phase(evidence, claim)):
                    continue  # Its capture cut every phase of this step short.
                most = max(leads_ns, key=leads_ns.__getitem__)
                is_one_phase = leads_ns[most] >= thresholds.ONE_PHASE_SHARE * sum(leads_ns.values())
                if habitual.issuperset(claim.lanes) and not (is_one_phase and most.comm_ns):
                    yield replace(claim, own_ns=leads_ns)


def _leads_by_phase(evidence: Evidence, claim: Claim[_Lead]) -> dict[RankPhase, int]:
    """Returns the lead in each phase of the step, in which the rank is then not slow a second time."""
    groups = (group for group in evidence.groups if group.step == claim.step)
    return {
        rank: max(0, group.own_ns(rank) - group.usual_own_ns())
        for group in groups
        for rank in group.ranks
        if rank.lane in claim.lanes
    }


class _Phase(SlowRanks):
    def __init__(self, evidence: Evidence, groups: list[PhaseGroup], stages: dict[str, int]) -> None:
        super().__init__(evidence, groups, stages)
        self.evidence, self.stages = evidence, stages
        self._chances: dict[Lane, float] = {}

    def in_collectives(self, group: PhaseGroup) -> Iterator[Claim[_Lead]]:
        suspects = self.suspects[group]
        worst = [each for each in suspects if 2 * each.lead_ns >= suspects[0].lead_ns]
        clear = [each for each in worst if each.is_clear]
        named = clear or worst[:1]
        if len(clear) > thresholds.STRAGGLERS_NAMED_APART or self.are_twins(clear):
            named = [clear[0]._replace(ranks=[each.ranks[0] for each in clear])]
        lesser = [each for each in suspects[len(worst) :] if each.is_clear and self.stands_out(group, each)]
        named = [each for each in named if self.is_no_accident(group, each, named + lesser)]
        all_slow = [rank for each in named for rank in each.ranks]
        claims = {each.ranks[0]: self._holding_up(group, each, all_slow) for each in named}
        if not any(claims.values()):
            return
        # These would be last if the slowest were not. They come first, so that some of the waiting is theirs.
        hidden = [each for each in named if not claims[each.ranks[0]] and each.is_clear]
        hidden += [each for each in lesser if self.is_no_accident(group, each, named + lesser)]
        left = self._waits(group, named + hidden) if hidden else {}
        slowest = next(rank.lane for rank, claim in claims.items() if claim)
        for each in hidden[: thresholds.STRAGGLERS_NAMED_APART]:
            waits = _take(left, each.lead_ns // (len(hidden) + 1))
            yield self._claim(group, each, waits, _Lead(each.own_ns, each.usual_ns, hidden_behind=slowest))
        yield from filter(None, claims.values())

    def _holding_up(self, group: PhaseGroup, slow: Slow, all_slow: list[RankPhase]) -> Claim[_Lead] | None:
        evidence, calls, ranks = self.evidence, self.evidence.calls, slow.ranks
        held_up = calls.not_of(calls.held_up_by(ranks), all_slow)
        delays_ns = calls.longest_waits_ns(held_up)[0]
        # One long wait and some jitter is a single late finish, which is a tail.
        is_one_wait = delays_ns.max(initial=0) > thresholds.ONE_WAIT_SHARE * delays_ns.sum()
        if len(delays_ns) < thresholds.MIN_LATE_ARRIVALS or is_one_wait:
            return None
        own = calls.of(ranks)
        last, count = int(calls.is_last[own].sum()), len(set(calls.match[own].tolist()))
        if not slow.is_clear and self._chance(group, slow, own) > thresholds.MAX_CHANCE:
            return None
        waits = evidence.waits_for(group, ranks, held_up, at_most_ns=slow.lead_ns)
        if (
            last < thresholds.MIN_LATE_ARRIVALS
            or 4 * len(all_slow) * delays_ns.sum() < slow.lead_ns
            or not waits
        ):
            return None
        return self._claim(group, slow, waits, _Lead(slow.own_ns, slow.usual_ns, last, count))

    def _chance(self, group: PhaseGroup, slow: Slow, own: Ints) -> float:
        lane, calls = slow.ranks[0].lane, self.evidence.calls
        if not self.is_always(slow):
            return _chance(calls, own, len(group.ranks))
        if lane not in self._chances:
            ranks = [rank for each in self.groups for rank in each.ranks if rank.lane is lane]
            self._chances[lane] = _chance(calls, calls.of(ranks), len(group.ranks))
        return self._chances[lane]

    def in_pipeline(self, group: PhaseGroup) -> Iterator[Claim[_Lead]]:
        """Yields the stragglers of a pipeline, by own time.

        No rank is last there, since each waits for both neighbours.
        """
        suspects, named = self.suspects[group], []
        plain = [each for each in suspects if self.stands_out(group, each)]
        for each in suspects:
            if not (each.is_clear or (len(self.groups) > 1 and each in plain)):
                continue
            if each.is_stage:
                if self._is_heavy(group, each):
                    named.append(each)
            elif self.is_no_accident(group, each, [each for each in plain if not each.is_stage]):
                named.append(each)
        named = [each for each in named if each.is_stage or not self._has_longer_sequences(each, suspects)]
        left = self._waits(group, named) if named else {}
        while named:
            each = named[-1]
            waits = _take(left, each.lead_ns, each.lead_ns / sum(slow.lead_ns for slow in named))
            lead = _Lead(each.own_ns, each.usual_ns, in_pipeline=True, is_stage=each.is_stage)
            yield self._claim(group, named.pop(), waits, lead)

    def _is_heavy(self, group: PhaseGroup, stage: Slow) -> bool:
        """Whether a stage has too many layers. They never change, so a rare, small lead is no sign."""
        if self.is_seldom(stage) and stage.own_ns < SLOW_FACTOR * stage.usual_ns:
            return False
        return stage.lead_ns >= group.noise_ns or self.is_habit(stage)

    def _has_longer_sequences(self, slow: Slow, suspects: list[Slow]) -> bool:
        """Whether long sequences explain the slowness.

        They slow every stage that they pass through, and a slow device only its own.
        """
        heads = pipelines_of(self.evidence.run).heads
        head = heads.get(slow.ranks[0].lane.label)
        as_slow = (
            s.ranks[0].lane.label for s in suspects if not s.is_stage and 2 * s.lead_ns >= slow.lead_ns
        )
        stages = {self.stages.get(label) for label in as_slow if heads.get(label) == head}
        return not self.is_habit(slow) and stages >= set(self.stages.values())

    def _waits(self, group: PhaseGroup, slow: list[Slow]) -> Waits:
        chosen = {rank for each in slow for rank in each.ranks}
        return self.evidence.avoidable_waits(group, [rank for rank in group.ranks if rank not in chosen])

    def _claim(self, group: PhaseGroup, slow: Slow, waits: Waits, lead: _Lead) -> Claim[_Lead]:
        lanes, worst = [rank.lane for rank in slow.ranks], max(slow.ranks, key=group.own_ns)
        return Claim(
            KIND,
            tuple(lanes) if len(lanes) == 1 or self.stages else group.pool,
            lead,
            lanes=lanes,
            step=group.step,
            phase=group.phase,
            start_ns=worst.start_ns,
            end_ns=worst.finish_ns,
            time=self.evidence.lane_time(waits),
            delay_ns=group.lead_ns(slow.ranks),
            repair=Change(fixes=(Fix(frozenset(lane.label for lane in lanes), group.phase, group.step),)),
            own_ns={rank: min(slow.lead_ns, group.own_ns(rank) - slow.usual_ns) for rank in slow.ranks},
        )


def _take(left: dict[Lane, Intervals], at_most_ns: int, share: float = 1) -> Waits:
    """Moves part of each lane's waiting out of `left`."""
    taken = {lane: time.last(min(at_most_ns, round(share * time.total_ns))) for lane, time in left.items()}
    left.update({lane: left[lane] - time for lane, time in taken.items()})
    return taken


def _chance(calls: CallIndex, own: Ints, lanes: int) -> float:
    """Returns Chernoff's upper bound on the chance that any of so many equal lanes is last this often."""
    count, last, expected = len(own), int(calls.is_last[own].sum()), float((1 / calls.members[own]).sum())
    return lanes * chance_of_at_least(last, count, expected) if 2 * last >= count else 1.0


def _in_other_phases(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Lead]]:
    """Yields a known straggler's time in phases with no collectives.

    A slow device is as slow there, and that is no second cause.
    """
    known = {
        (claim.step, frozenset(claim.lanes)): (claim, claim.facts)
        for claim in earlier
        if isinstance(claim.facts, _Lead)
    }
    if not known:
        return
    for tail in tails(evidence):
        if not (found := known.get((tail.group.step, frozenset(rank.lane for rank in tail.late)))):
            continue
        claim, lead = found
        shares = tail.lead_ns * lead.usual_ns, (lead.own_ns - lead.usual_ns) * tail.usual_ns
        if claim.phase != tail.group.phase and max(shares) <= thresholds.SAME_SLOWNESS * min(shares):
            own_ns = tail.usual_ns + tail.lead_ns
            here = lead._replace(own_ns=own_ns, usual_ns=tail.usual_ns, last=0, collectives=0)
            yield tail_claim(evidence, tail, KIND, claim.cause, here)


def _totals_ns(claims: Sequence[Claim[_Lead]]) -> tuple[int, int]:
    return sum(claim.facts.own_ns for claim in claims), sum(claim.facts.usual_ns for claim in claims)


def _own_work(claims: Sequence[Claim[_Lead]]) -> tuple[str, str]:
    steps = len({claim.step for claim in claims})
    own_ns, usual_ns = _totals_ns(claims)
    return duration(own_ns / steps), duration(usual_ns / steps)


def _hint(evidence: Evidence, claims: Sequence[Claim[_Lead]]) -> str:
    own_ns, usual_ns = _totals_ns(claims)
    fact = (
        f"The same work takes {own_ns / usual_ns:.2f} times as long there, or there is more of it. "
        if usual_ns
        else ""
    )
    return fact + advice(evidence.run.framework, "straggler", evidence.run.job.settings)


def _explain(evidence: Evidence, claims: Sequence[Claim[_Lead]]) -> tuple[str, str]:
    worst = claims[0].facts
    if worst.hidden_behind:
        return _explain_hidden(worst.hidden_behind, claims)
    if worst.in_pipeline:
        return _explain_stage(evidence, worst.is_stage, claims)
    own, usual = _own_work(claims)
    last, calls = sum(claim.facts.last for claim in claims), sum(claim.facts.collectives for claim in claims)
    message = (
        f"{name_lanes(lanes_of(claims))} arrived last at {last:,} of {calls:,} collectives, "
        f"after {own} of own work against the usual {usual}"
    )
    return message, _hint(evidence, claims)


def _explain_hidden(slowest: Lane, claims: Sequence[Claim[_Lead]]) -> tuple[str, str]:
    own, usual = _own_work(claims)
    message = (
        f"{name_lanes(lanes_of(claims))} needed {own} for its own work against the usual {usual}, "
        f"hidden behind the slower {slowest.label}"
    )
    return message, f"Fix both: once {slowest.label} is quick, the others wait for this rank."


def _explain_stage(evidence: Evidence, is_stage: bool, claims: Sequence[Claim[_Lead]]) -> tuple[str, str]:
    (own, usual), lanes = _own_work(claims), lanes_of(claims)
    stages = pipelines_of(evidence.run).stages
    stage, last = stages.get(lanes[0].label), max(stages.values())
    where = "the last stage" if stage == last else "no known stage" if stage is None else f"stage {stage}"
    if not is_stage:
        message = f"{name_lanes(lanes)} held up the pipeline with {own} of own work a step"
        return f"{message}, against {usual} on the other ranks of {where}", _hint(evidence, claims)
    message = f"{where} ({name_lanes(lanes)}) held up the pipeline with {own} of own work a step"
    advice = "Give that stage fewer layers" + (
        ": it also has the output layer and the loss" if stage == last else ""
    )
    alone = " It has one rank, so its device may be slow instead." if len(lanes) == 1 else ""
    return f"{message}, against {usual} in the other stages", f"{advice}.{alone}"


RULE = Rule(_claims_of, _explain, {KIND: _MEANING})
IN_WHOLE_STEPS = Rule(_in_whole_steps, _explain)
IN_OTHER_PHASES = Rule(_in_other_phases, _explain)
