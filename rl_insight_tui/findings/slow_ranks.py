"""Ranks whose own work takes longer than their peers', and whether that could be chance."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.ranks.own_time import clear_lead_ns
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase
from rl_insight_tui.analysis.replay.rounds import Place, works_of
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.stats import low_mad
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.store.run import NONE, Lane


class Slow(NamedTuple):
    """A group of ranks that are slow for one reason, in one phase of one step."""

    ranks: list[RankPhase]
    own_ns: int
    usual_ns: int
    is_stage: bool = False  # compared with the other stages, and not within its own

    @property
    def lead_ns(self) -> int:
        return self.own_ns - self.usual_ns

    @property
    def is_clear(self) -> bool:
        return self.lead_ns >= clear_lead_ns(self.usual_ns)


class SlowRanks:
    """The suspects in one phase of one pool, in all steps. `stages` is empty unless it is a pipeline."""

    def __init__(self, evidence: Evidence, groups: list[PhaseGroup], stages: dict[str, int]) -> None:
        self._evidence, self.groups = evidence, groups
        self.suspects: dict[PhaseGroup, list[Slow]] = {}  # the slowest first
        ranks: list[Slow] = []
        for group in groups:
            compared = _compared(group, stages)
            ranks += [each for each in compared if not each.is_stage and each.lead_ns]
            # A small delay that comes in every step is no noise.
            noise_ns = group.noise_ns / (len(groups) if len(groups) >= thresholds.HABIT_STEPS else 1)
            slow = (s for s in compared if s.lead_ns >= max(noise_ns, thresholds.SLIGHT_LEAD * s.usual_ns))
            self.suspects[group] = sorted(slow, key=lambda each: -each.lead_ns)
        found = [slow for own in self.suspects.values() for slow in own]
        self._times_slow = Counter((rank.lane, slow.is_stage) for slow in found for rank in slow.ranks)
        self._leads_ns: Counter[Lane] = Counter()
        for each in found:
            self._leads_ns[each.ranks[0].lane] += 0 if each.is_stage else each.lead_ns
        alone = ([each for each in own if not each.is_stage] for own in self.suspects.values())
        uneven = [own for own in alone if own and own[0].is_clear]
        self._times_slowest = Counter(own[0].ranks[0].lane for own in uneven)
        # Within one step, several slow ranks may be one host. Others in the next step are taking turns.
        self._slowest = {
            each.ranks[0].lane
            for own in (uneven if len(uneven) > 1 else ())
            for each in own
            if each.lead_ns >= thresholds.TWIN_LEAD * own[0].lead_ns
            and self._times_slow[each.ranks[0].lane, False] == 1
        } | {own[0].ranks[0].lane for own in uneven}
        self._lanes = ints(evidence.calls.numbers([each.ranks[0] for each in ranks]))
        self._deviations_ns = np.abs(ints([each.lead_ns for each in ranks]))
        self._scatters_ns: dict[frozenset[int], float] = {}

    def is_always(self, slow: Slow) -> bool:
        return all(self._times_slow[rank.lane, slow.is_stage] >= len(self.groups) for rank in slow.ranks)

    def is_seldom(self, slow: Slow) -> bool:
        return all(2 * self._times_slow[rank.lane, slow.is_stage] < len(self.groups) for rank in slow.ranks)

    def is_habit(self, slow: Slow) -> bool:
        return len(self.groups) >= thresholds.HABIT_STEPS and self.is_always(slow)

    def are_twins(self, slow: Sequence[Slow]) -> bool:
        """Whether ranks are always about as slow as each other, so that fixing one saves next to nothing."""
        leads_ns = [self._leads_ns[each.ranks[0].lane] for each in slow]
        is_lasting = len(slow) > 1 and all(map(self.is_always, slow))
        return is_lasting and min(leads_ns) >= thresholds.TWIN_LEAD * max(leads_ns)

    def stands_out(self, group: PhaseGroup, slow: Slow) -> bool:
        """Whether the ranks are far beyond the spread of all ranks, in every step."""
        if not self.is_always(slow):
            return False
        scatter_ns = low_mad([group.own_ns(rank) for rank in group.ranks])
        return slow.lead_ns >= thresholds.STANDS_OUT_DEVIATIONS * scatter_ns

    def is_no_accident(self, group: PhaseGroup, slow: Slow, beside: Sequence[Slow]) -> bool:
        """Whether the ranks are slow by more than chance.

        Uneven batches also leave some rank with the most work, but another in each round or step. `beside`
        are the other suspects, which set no norm.
        """
        numbers = self._evidence.calls.numbers
        lanes = frozenset(numbers([rank for each in (slow, *beside) for rank in each.ranks]))
        if lanes not in self._scatters_ns:
            others_ns = self._deviations_ns[~np.isin(self._lanes, list(lanes))]
            self._scatters_ns[lanes] = float(np.median(others_ns)) if len(others_ns) else 0
        repeats = len(self.groups) if self.is_always(slow) else 1
        if slow.lead_ns * repeats**0.5 < thresholds.ACCIDENT_DEVIATIONS * self._scatters_ns[lanes]:
            return False
        if self.is_habit(slow):
            return True
        # Half of the ranks are above the median in any step, so only being the slowest counts.
        times = sum(self._times_slowest[rank.lane] for rank in slow.ranks)
        is_rare = not self.is_always(slow) and 2 * times <= len(self.groups)
        are_many = len(self._slowest) > thresholds.STRAGGLERS_NAMED_APART
        if slow.lead_ns < group.noise_ns or (is_rare and are_many):
            return False
        works, place = works_of(self._evidence.run), Place(group.pool, group.step, group.phase)
        if place not in works.places:
            return True
        work, lane = works[place], numbers(slow.ranks)[-1]
        return work.sets_the_pace(lane, lanes) and not (are_many and work.take_turns(lane, lanes))


def _compared(group: PhaseGroup, stages: dict[str, int]) -> list[Slow]:
    """Compares each rank with those of its stage, and each stage with the others."""
    by_stage = grouped(group.ranks, lambda rank: stages.get(rank.lane.label, NONE))
    own_ns = {rank: group.own_ns(rank) for rank in group.ranks}
    usual_ns = {stage: median_low([own_ns[rank] for rank in ranks]) for stage, ranks in by_stage.items()}
    usual_stage_ns = median_low(list(usual_ns.values()))
    return [
        *(Slow([rank], own_ns[rank], usual_ns[stage]) for stage, ranks in by_stage.items() for rank in ranks),
        *(Slow(ranks, usual_ns[stage], usual_stage_ns, True) for stage, ranks in by_stage.items()),
    ]
