"""The one series of a run's steps, from its log or its traces: training, validation and checkpoints."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import comparable_rows
from rl_insight_tui.analysis.series.trends import steady_stretch
from rl_insight_tui.analysis.steps import steps_ns
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import duration
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

TRAINING = "training"


class RareEvent(NamedTuple):
    step: int
    part: str
    time_ns: float

    def __str__(self) -> str:
        return f"{self.part} took {duration(self.time_ns)} in step {self.step}"


class StepTimes(NamedTuple):
    steps: Ints
    parts: dict[str, Floats]  # by part, its time in each step: 0 where it did not run
    covers: Floats  # how many of the run's steps each stands for. The times are for one of those

    @property
    def stride(self) -> float:
        return float(self.covers.mean()) if len(self.covers) else 1.0

    def where(self, keep: NDArray[np.bool_]) -> "StepTimes":
        return StepTimes(
            self.steps[keep], {name: ns[keep] for name, ns in self.parts.items()}, self.covers[keep]
        )

    def among(self, steps: Collection[int] | Ints) -> "StepTimes":
        return self.where(np.isin(self.steps, list(steps)))

    def is_rare(self, part: str) -> NDArray[np.bool_]:
        """Where a part ran for the only time, or far longer than at all its other times."""
        times_ns = self.parts[part]
        ran_ns = np.sort(times_ns[times_ns > 0])
        if part != TRAINING and len(ran_ns) == 1 < len(times_ns):
            return times_ns > 0
        if len(ran_ns) < (thresholds.STEPS_FOR_USUAL if part == TRAINING else 2):
            return np.zeros(len(times_ns), bool)
        longest_usual_ns = ran_ns[-1 - max(1, len(ran_ns) // thresholds.STEPS_PER_RARE_EVENT)]
        factor = thresholds.RARE_FACTOR if part == TRAINING else thresholds.RARE_OCCASIONAL_FACTOR
        return np.asarray(times_ns > factor * longest_usual_ns)

    def usual(self, part: str) -> Floats:
        """A part's time in each step, with its median in place of each rare event."""
        if part not in self.parts:
            return np.zeros(len(self.steps))
        times_ns, is_rare = self.parts[part], self.is_rare(part)
        others_ns = times_ns[~is_rare & (times_ns > 0)]
        return np.where(is_rare, median(others_ns), times_ns)

    def mean_of(self, times_ns: Floats) -> float:
        """Returns the mean over the run's steps of a time that each row has."""
        return float(np.average(times_ns, weights=self.covers)) if len(times_ns) else np.nan

    def usual_mean_ns(self, part: str) -> float:
        return self.mean_of(self.usual(part))

    @property
    def mean_ns(self) -> int:
        """The mean step, with no rare event in it."""
        return round(sum(map(self.usual_mean_ns, self.parts)))

    @property
    def usual_ns(self) -> int | None:
        """The usual step: the median training time of the latest steady stretch."""
        times_ns = self.parts[TRAINING]
        return round(median(times_ns[steady_stretch(times_ns)])) if len(times_ns) else None

    @property
    def pooled_ns(self) -> int | None:
        """The usual step where updates come only in every few rows, so that the median row lacks them.

        It is then the median of a few parts of that stretch, and otherwise None.
        """
        stretch = steady_stretch(self.parts[TRAINING])
        times_ns, covers = self.parts[TRAINING][stretch], self.covers[stretch]
        if len(times_ns) < thresholds.STEADY_PARTS * thresholds.MIN_STEPS:
            return None
        parts = np.array_split(np.arange(len(times_ns)), thresholds.STEADY_PARTS)
        found_ns = median([times_ns[rows] @ covers[rows] / covers[rows].sum() for rows in parts])
        return round(found_ns) if found_ns >= thresholds.RAISED_FACTOR * median(times_ns) else None

    def rare_events(self) -> list[RareEvent]:
        return sorted(
            RareEvent(int(self.steps[row]), part, float(times_ns[row]))
            for part, times_ns in self.parts.items()
            for row in np.flatnonzero(self.is_rare(part))
        )

    def outliers(self) -> list[RareEvent]:
        """The rare events that are long enough to bend a mean."""
        least_ns = (thresholds.RARE_FACTOR - 1) * median(self.parts[TRAINING])
        return [event for event in self.rare_events() if event.time_ns > least_ns]


@memoize
def logged_times(log: Log) -> StepTimes:
    """The steps of a log that pass the filters, without those in which a profiler ran."""
    rows, timers, rules = comparable_rows(log, log.kept), log.timers, log.framework.logs
    parts = {TRAINING: timers.whole.spent[rows]}
    for timer in timers.timers:
        if timer.occasional and timer.stacked:
            parts[TRAINING] = parts[TRAINING] - timer.spent[rows]
            if timer.name not in (rules.profiler or ()):
                kind = rules.occasion(timer)
                parts[kind] = parts.get(kind, 0) + timer.spent[rows]
    return StepTimes(log.steps[rows], parts, timers.covers[rows])


def traced_times(took_ns: Mapping[int, int]) -> StepTimes:
    """Traced steps, by their number. A trace has no timer that sets validation apart."""
    times_ns = np.array(list(took_ns.values()), np.float64)
    return StepTimes(ints(list(took_ns)), {TRAINING: times_ns}, np.ones(len(times_ns)))


@memoize
def step_times(run: Run) -> StepTimes:
    """A log has every step and traces only a few, so the log's are taken where there is one."""
    return logged_times(run.log) if run.log and run.log.kept else traced_times(steps_ns(run))


def pooled_step_ns(run: Run) -> int | None:
    """Returns `StepTimes.pooled_ns` for a log that is judged by its pace."""
    return step_times(run).pooled_ns if run.is_log_only and run.log and run.log.is_paced else None
