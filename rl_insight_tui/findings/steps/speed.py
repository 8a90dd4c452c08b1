"""Changes in the speed of a run that counts environment steps, said in such steps a second."""

from collections.abc import Iterator

import numpy as np

from rl_insight_tui.analysis.series import thresholds as series_thresholds
from rl_insight_tui.analysis.series.costs import own_steps_ns
from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.analysis.series.trends import drift, is_gradual, outliers, shifts
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import duration, plural, rate
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.loss import SLOW_STEP, Loss, in_rows
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.store.log import Log

_PAUSE_FACTOR = 1.5  # The length of episodes alone moves the speed of a row by a third.
_ELSEWHERE = "Look at the environment's `step`, at the callbacks, and at what else runs on the host."


def losses(log: Log) -> Iterator[Loss]:
    if log.framework.logs.counts_env_steps:
        yield from _Speed(log).losses()


class _Speed:
    """Arrays have a value for each row that passes the filters, from the first in which the agent learns."""

    def __init__(self, log: Log) -> None:
        self._log, rows = log, ints(log.kept)
        self._rows = rows[log.steps[rows] - log.timers.covers[rows] >= _learns_from(log) - 1]
        self._times_ns, self._covers = own_steps_ns(log)[self._rows], log.timers.covers[self._rows]
        self._steps = log.steps[self._rows]

    def losses(self) -> Iterator[Loss]:
        if not len(self._rows):
            return
        noise_ns = thresholds.LOG_NOISE_NS / median(self._covers)
        spiked_ns = outliers(self._times_ns, noise_ns, _PAUSE_FACTOR).extra_ns
        # Slow rows that last to the end are a change that has only just begun.
        begun = len(spiked_ns) - int((spiked_ns[::-1] == 0).argmax())
        late_ns = np.where((np.arange(len(spiked_ns)) >= begun) & (begun < len(spiked_ns) - 1), spiked_ns, 0)
        times_ns, lost_ns, spiked_ns = self._times_ns - spiked_ns, late_ns.copy(), spiked_ns - late_ns
        found = [each for each in shifts(times_ns, []) if not self._explores_less(*each)]
        for base, raised in found:
            lost_ns[raised] += (times_ns[raised] - times_ns[base].mean()).clip(0)
        if found:
            worst = max(found, key=lambda shift: lost_ns[shift.raised] @ self._covers[shift.raised])
            if not is_gradual(times_ns, worst):
                yield self._change(lost_ns, *worst, Course.SHIFT)
        rise = drift(times_ns, noise_ns) if not found or is_gradual(times_ns, worst) else None
        if rise and not self._explores_less(rise.early, rise.late):
            yield self._change(rise.extra_ns + late_ns, rise.early, rise.late, Course.DRIFT)
        elif not found and late_ns.any():
            yield self._change(late_ns, slice(0, begun), slice(begun, None), Course.SHIFT)
        if spiked_ns.any():
            yield self._pauses(spiked_ns)

    def _explores_less(self, base: slice, raised: slice) -> bool:
        """Whether fewer random actions explain a slowdown. That is the plan, and nothing to fix."""
        shares = self._log.logged(Key.EXPLORATION)[self._rows]
        fall = median(shares[base]) - median(shares[raised])
        # A pass through the network for one action costs no more than the rest of its step.
        return fall > 0 and median(self._times_ns[raised]) <= (1 + fall) * median(self._times_ns[base])

    def _span(self, part: slice) -> str:
        first = self._log.first_steps[self._rows[part][0]]
        return f"{first:,}-{self._steps[part][-1]:,}"

    def _speed(self, part: slice) -> str:
        return rate(1e9 / max(median(self._times_ns[part]), 1))

    def _change(self, lost_ns: Floats, base: slice, raised: slice, course: Course) -> Loss:
        fell = "fell steadily" if course is Course.DRIFT else "fell"
        message = (
            f"the speed {fell} from {self._speed(base)} env steps a second in steps {self._span(base)} "
            f"to {self._speed(raised)} in {self._span(raised)}"
        )
        if raised.start == 0:
            message = (
                f"the speed was {self._speed(raised)} env steps a second in steps {self._span(raised)}, "
                f"against {self._speed(base)} in {self._span(base)}"
            )
        advice = (
            "Look for state that piles up, in the environment or a callback, and at the host's memory."
            if course is Course.DRIFT
            else _ELSEWHERE
        )
        before, after = (self._episode_length(part) for part in (base, raised))
        if max(before / after, after / before) >= series_thresholds.DRIFT_FACTOR:
            first, then = (after, before) if raised.start < base.start else (before, after)
            message += f"; with it episodes went from {amount(first)} to {amount(then)} steps"
            advice = (
                "Shorter episodes reset more often. Time the environment's `reset`."
                if after < before
                else advice
            )
        return Loss(SLOW_STEP, in_rows(self._log, self._rows, lost_ns), None, message, advice, course=course)

    def _episode_length(self, part: slice) -> float:
        length = median(self._log.logged(Key.EPISODE_LENGTH)[self._rows][part])
        return length if length > 0 else np.nan

    def _pauses(self, extra_ns: Floats) -> Loss:
        at = int((extra_ns * self._covers).argmax())
        here, usual_ns = slice(at, at + 1), self._times_ns[at] - extra_ns[at]
        message = (
            f"steps {self._span(here)} ran at {self._speed(here)} env steps a second against the usual "
            f"{rate(1e9 / max(usual_ns, 1))}, and so lost {duration(extra_ns[at] * self._covers[at])}"
        )
        if more := int(np.count_nonzero(extra_ns)) - 1:
            message += (
                f"; {plural(more, 'other row')} lost {duration(np.delete(extra_ns * self._covers, at).sum())}"
            )
        advice = "Look for an evaluation, a video or a checkpoint there, or for a pause of the host."
        lost_ns = in_rows(self._log, self._rows, extra_ns)
        return Loss(SLOW_STEP, lost_ns, None, message, advice, course=Course.SPIKE)


def _learns_from(log: Log) -> int:
    """The last row's step before a loss is logged. Until then an agent only collects, which is quicker."""
    series, loss = log.series, log.framework.logs.column(log.series, Key.LOSS)
    return int(series.steps[loss.rows[0] - 1]) if loss and loss.rows[0] else 0
