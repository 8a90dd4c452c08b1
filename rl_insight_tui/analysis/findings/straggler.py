"""The same rank keeps arriving last at collectives, because its own work takes longer."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from rl_insight_tui.analysis.findings.cohorts import Cohort, Turn
from rl_insight_tui.analysis.findings.model import Occurrence, lanes_of, summed_counts
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.analysis.lane_names import name_lanes
from rl_insight_tui.base.text import duration

KIND = "straggler"
CLEAR_LEAD, SLIGHT_LEAD = 0.1, 0.03  # over the median rank's own time
MIN_LATE_ARRIVALS = 2
MAX_CHANCE = 1e-6  # that some rank with a slight lead would be last so often by luck
_NAMED_APART = 2  # more slow ranks than this share a cause, such as their host


def detect(scene: Scene) -> Iterator[Occurrence]:
    for cohort in scene.cohorts if len(scene.matches) else ():
        usual_ns = cohort.usual_own_ns()
        leads_ns = {turn: cohort.own_ns(turn) - usual_ns for turn in cohort.turns}
        min_ns = max(cohort.noise_ns, SLIGHT_LEAD * usual_ns, max(leads_ns.values()) / 2)
        slow = [turn for turn, lead_ns in leads_ns.items() if lead_ns >= min_ns]
        clear = [turn for turn in slow if leads_ns[turn] >= CLEAR_LEAD * usual_ns]
        if len(clear) > _NAMED_APART:
            suspects = [clear]
        else:
            suspects = [[turn] for turn in clear or sorted(slow, key=lambda turn: -leads_ns[turn])[:1]]
        for turns in suspects:
            yield from _straggler(scene, cohort, turns, clear or turns, usual_ns)


def _straggler(
    scene: Scene, cohort: Cohort, turns: list[Turn], all_slow: list[Turn], usual_ns: int
) -> Iterator[Occurrence]:
    worst = max(turns, key=cohort.own_ns)
    lead_ns = cohort.own_ns(worst) - usual_ns
    held_up = scene.held_up_by(turns).filter(~pl.col("lane").is_in([turn.lane.label for turn in all_slow]))
    delays_ns = held_up.group_by("match").agg(pl.max("wait_ns"))["wait_ns"]
    # One long wait and some jitter is a single late finish, which is a tail.
    if len(delays_ns) < MIN_LATE_ARRIVALS or 10 * delays_ns.sort()[-1] > 9 * delays_ns.sum():
        return
    own = pl.concat([scene.collectives_of(turn) for turn in turns])
    last = own.filter(pl.col("is_last"))["match"].n_unique()
    calls = own["match"].n_unique()
    if lead_ns < CLEAR_LEAD * usual_ns and _chance(own, len(cohort.turns)) > MAX_CHANCE:
        return
    waits = scene.waits_for(cohort, turns, held_up, at_most_ns=lead_ns)
    if last < MIN_LATE_ARRIVALS or 4 * len(all_slow) * delays_ns.sum() < lead_ns or not waits:
        return
    delay_ns, lost_ns = cohort.lead_ns(turns), scene.charge(waits)
    counts = last, calls, cohort.own_ns(worst), usual_ns
    for turn in turns:
        turn.explained_ns += cohort.own_ns(turn) - usual_ns
    yield Occurrence(
        KIND,
        worst.lane if len(turns) == 1 else cohort.pool,
        [turn.lane for turn in turns],
        cohort.step,
        cohort.phase,
        worst.start_ns,
        worst.finish_ns,
        lost_ns,
        delay_ns,
        partial(_explain, scene),
        counts,
    )


def _chance(own: pl.DataFrame, lanes: int) -> float:
    """An upper bound on the chance that any of so many equal lanes is last this often (Chernoff)."""
    expected, last = float((1 / own["members"]).sum()), int(own["is_last"].sum())
    if last <= expected or 2 * last < len(own):
        return 1.0
    return lanes * math.exp(last - expected - last * math.log(last / expected))


def _explain(scene: Scene, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    last, calls, own_ns, usual_ns = summed_counts(occurrences)
    lanes = lanes_of(occurrences)
    steps = len({occurrence.step for occurrence in occurrences})
    message = (
        f"{name_lanes(lanes)} arrived last at {last:,} of {calls:,} collectives, "
        f"after {duration(own_ns / steps)} of own work against the usual {duration(usual_ns / steps)}"
    )
    hint = "Check that device for throttling, or for more work"
    return message, f"{hint} (is trainer.balance_batch on?)." if scene.is_verl else f"{hint}."
