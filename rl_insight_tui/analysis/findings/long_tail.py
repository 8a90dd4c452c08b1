"""Ranks that finished a phase sat waiting for the last ones."""

from collections.abc import Iterator, Sequence

from rl_insight_tui.analysis.findings.model import Occurrence, count_lanes, name_lanes
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.base.text import duration
from rl_insight_tui.formats.stages import ROLLOUT

KIND = "long_tail"
MIN_LEAD = 0.1  # over the median rank's own time


def detect(scene: Scene) -> Iterator[Occurrence]:
    for cohort in scene.cohorts:
        if cohort.phase is None:
            continue
        usual_ns = cohort.usual_own_ns()
        worst = max(cohort.turns, key=cohort.own_ns)
        lead_ns = cohort.own_ns(worst) - usual_ns
        min_ns = max(cohort.noise_ns, MIN_LEAD * usual_ns, lead_ns / 2)
        late = [turn for turn in cohort.turns if cohort.own_ns(turn) - usual_ns >= min_ns]
        if not late:
            continue
        waits = scene.waits_for(cohort, late, scene.held_up_by(late))
        waiters = sum(time.total_ns >= min_ns for time in waits.values())
        if not waiters or 2 * waiters < len(cohort.turns) - len(late):  # they went on to other work
            continue
        yield Occurrence(
            KIND,
            (cohort.pool, cohort.phase),
            [turn.lane for turn in late],
            cohort.step,
            cohort.phase,
            max(worst.start_ns, worst.finish_ns - lead_ns),
            worst.finish_ns,
            scene.charge(waits),
            cohort.lead_ns(late),
            _explain,
            (lead_ns, waiters),
        )


def _explain(occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = occurrences[0]
    lead_ns, waiters = worst.counts
    message = (
        f"{name_lanes(worst.lanes)} ran {duration(lead_ns)} past the median "
        f"while {count_lanes(waiters, worst.lanes[0])} waited"
    )
    if len(occurrences) > 1:
        message += f" in step {worst.step}, the worst of {len(occurrences)}"
    if worst.phase == ROLLOUT:
        return (
            message,
            "Cap the longest responses (data.max_response_length), or overlap rollout with training.",
        )
    return message, "Spread this phase's work more evenly over the ranks."
