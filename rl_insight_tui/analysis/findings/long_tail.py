"""Ranks that finished a phase sat waiting for the last ones."""

from collections.abc import Iterator, Sequence

from rl_insight_tui.analysis.findings.cohorts import Cohort, Turn
from rl_insight_tui.analysis.findings.model import Occurrence
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.analysis.lane_names import count_lanes, name_lanes
from rl_insight_tui.base.text import duration
from rl_insight_tui.formats.stages import ROLLOUT

KIND = "long_tail"
MIN_LEAD = 0.1  # over the median rank's own time
MIN_FACTOR_OF_MOST = 1.5  # over the quickest quarter, when most ranks are late


def detect(scene: Scene) -> Iterator[Occurrence]:
    for cohort in scene.cohorts:
        if cohort.phase is None:
            continue
        worst = max(cohort.turns, key=cohort.own_ns)
        early_ns = _early_own_ns(cohort, worst)
        usual_ns = cohort.usual_own_ns() if early_ns is None else early_ns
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
            (lead_ns, waiters, early_ns is not None),
        )


def _early_own_ns(cohort: Cohort, worst: Turn) -> int | None:
    """The own time of the quickest quarter, if the median rank is itself late for having more work."""
    by_time = sorted(cohort.turns, key=cohort.own_ns)
    early, median = by_time[(len(by_time) - 1) // 4], by_time[(len(by_time) - 1) // 2]
    early_ns, median_ns = cohort.own_ns(early), cohort.own_ns(median)
    is_late = median_ns >= max(MIN_FACTOR_OF_MOST * early_ns, (early_ns + cohort.own_ns(worst)) / 2)
    return early_ns if is_late and median.busy_ns > MIN_FACTOR_OF_MOST * early.busy_ns else None


def _explain(occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = occurrences[0]
    lead_ns, waiters, most_are_late = worst.counts
    usual = "the first to finish" if most_are_late else "the median"
    message = (
        f"{name_lanes(worst.lanes)} ran {duration(lead_ns)} past {usual} "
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
