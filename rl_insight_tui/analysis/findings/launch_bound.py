"""A phase is idle in many tiny gaps, because the host launches too slowly."""

from collections.abc import Iterator, Sequence

from rl_insight_tui.analysis.findings.cohorts import Turn, lower_median
from rl_insight_tui.analysis.findings.model import Occurrence, lanes_of, summed_counts
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.analysis.host_activity import launched_late
from rl_insight_tui.analysis.lane_names import name_lanes
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.formats.stages import ROLLOUT

KIND = "launch_bound"
TINY_GAP_NS = 1_000_000
MIN_GAPS = 100
MIN_SHARE_OF_PHASE = 0.2
_GAPS_CHECKED = 200


def detect(scene: Scene) -> Iterator[Occurrence]:
    confirmed: dict[tuple[str, str | None], bool] = {}
    for cohort in scene.cohorts:
        gaps = {turn: tiny for turn in cohort.turns if (tiny := _tiny_gaps(turn))}
        if not gaps:
            continue
        worst, cause = max(gaps, key=lambda turn: gaps[turn].total_ns), (cohort.pool, cohort.phase)
        if cause not in confirmed:  # once, since it reads events
            confirmed[cause] = _host_is_late(scene, worst, gaps[worst])
        if not confirmed[cause]:
            continue
        slow = list(gaps)
        lost_ns = scene.charge({turn.lane: tiny for turn, tiny in gaps.items()})
        usual_ns = cohort.usual_own_ns()
        if (
            cohort.own_ns(worst) - usual_ns >= gaps[worst].total_ns // 2
            or cohort.lead_ns(slow) > cohort.noise_ns
        ):
            idle_ns = gaps[worst].total_ns
            lost_ns += scene.charge(scene.waits_for(cohort, slow, scene.held_up_by(slow), idle_ns))
        for turn, tiny in gaps.items():
            turn.explained_ns += tiny.total_ns
        counts = (
            sum(map(len, gaps.values())),
            sum(tiny.total_ns for tiny in gaps.values()),
            sum(turn.took_ns for turn in slow),
        )
        yield Occurrence(
            KIND,
            cause,
            [turn.lane for turn in slow],
            cohort.step,
            cohort.phase,
            worst.start_ns,
            worst.finish_ns,
            lost_ns,
            lower_median([tiny.total_ns for tiny in gaps.values()]),
            _explain,
            counts,
        )


def _tiny_gaps(turn: Turn) -> Intervals | None:
    min_ns = MIN_SHARE_OF_PHASE * turn.took_ns
    if turn.lane.host_only or not turn.idle_ns or turn.idle_ns < min_ns:
        return None
    gaps = turn.gaps()
    tiny = gaps.where(gaps.lengths_ns < TINY_GAP_NS)
    return tiny if len(tiny) >= MIN_GAPS and tiny.total_ns >= min_ns else None


def _host_is_late(scene: Scene, turn: Turn, gaps: Intervals) -> bool:
    """False if the kernels were queued in time. A trace with no launches cannot clear the host."""
    first = max(0, (len(gaps) - _GAPS_CHECKED) // 2)
    sample = gaps.where(slice(first, first + _GAPS_CHECKED))
    late, known = launched_late(scene.run, turn.lane, sample)
    lengths_ns = sample.lengths_ns
    return bool(2 * lengths_ns[late].sum() >= lengths_ns[known].sum())


def _explain(occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    count, idle_ns, took_ns = summed_counts(occurrences)
    message = (
        f"{name_lanes(lanes_of(occurrences))} idled {percent(idle_ns, took_ns)} of the time, "
        f"in {count:,} gaps of {duration(idle_ns / count)} on average"
    )
    if occurrences[0].phase == ROLLOUT:
        return message, "Let the engine replay graphs: actor_rollout_ref.rollout.enforce_eager=False."
    return (
        message,
        "Launch fewer kernels: bigger batches, torch.compile, graphs. Profiling adds to this.",
    )
