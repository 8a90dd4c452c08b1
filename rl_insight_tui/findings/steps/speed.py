"""Changes in the pace of a run of which little more is known than its clock and its count of steps."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.series import thresholds as series_thresholds
from rl_insight_tui.analysis.series.costs import own_steps_ns
from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.analysis.series.trends import Shift, drift, is_gradual, outliers, shifts
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import duration, many, percent, plural
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.events import event_at, resumes
from rl_insight_tui.findings.steps.loss import SLOW_STEP, Loss, in_rows
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.timers import ENV_STEP, EPISODES
from rl_insight_tui.store.log import Log

_PAUSE_FACTOR, _QUICK_FACTOR = 1.5, 2  # The length of episodes alone moves a row of quick steps by a half.
_EPISODE_FACTOR = 10  # Where their lengths are unknown, only this much more is a pause.
_LEAST_SHARE = 0.05  # A loss of less of the run is what any shared host does.
_WARM_UP_SHARE = 0.1  # An agent that only collects, to fill its buffer, does so for less of its steps.
_LEAST_BASE_SHARE = 0.02  # A pace that held for less of the run says nothing of what the rest should do.
_HABIT_COUNT, _ON_TIME_SHARE = 4, 0.85  # So many pauses, of which so many keep an interval, are a habit.
_INTERVAL_SLACK, _LONG_INTERVAL_ROWS = 0.1, 8  # In a shorter interval, any row lies near some multiple of it.
_SCATTER_COUNT = 8  # So many slow rows with no interval are only how much the steps differ.
_ODD_FACTOR = 3  # A pause that is this much longer than the habit's is something else.


class _Pace(NamedTuple):
    losses: list[Loss]
    remark: str  # It tells of a change that is no fault.


@memoize
def _pace(log: Log) -> _Pace:
    return _Speed(log).judged() if log.is_paced and len(log.kept) > 1 else _Pace([], "")


def losses(log: Log) -> list[Loss]:
    return _pace(log).losses


def harmless_change(log: Log) -> str:
    return _pace(log).remark


class _Speed:
    """Arrays have a value for each row that passes the filters, from the first in which the agent learns."""

    def __init__(self, log: Log) -> None:
        self._log, self._noun, rows = log, log.timers.whole.name, ints(log.kept)
        self._total_ns = float(log.timers.whole.spent[rows] @ log.timers.covers[rows])
        learning = rows[log.steps[rows] - log.timers.covers[rows] >= _learns_from(log) - 1]
        self._keep(learning if len(learning) else rows)

    def _keep(self, rows: Ints) -> None:
        self._rows, self._covers = rows, self._log.timers.covers[rows]
        self._noise_ns = thresholds.LOG_NOISE_NS / median(self._covers)
        self._times_ns = own_steps_ns(self._log)[rows]
        factor = (
            _EPISODE_FACTOR
            if self._noun in EPISODES
            else _QUICK_FACTOR
            if self._log.is_quick
            else _PAUSE_FACTOR
        )
        factor = max(factor, _ODD_FACTOR) if len(rows) < series_thresholds.STEPS_OF_MEDIANS else factor
        spiked_ns = outliers(self._times_ns, self._noise_ns, factor).extra_ns
        # Slow rows that last to the end are a change that has only just begun.
        self._begun = len(rows) - int((spiked_ns[::-1] == 0).argmax())
        is_late = (np.arange(len(rows)) >= self._begun) & (self._begun < len(rows) - 1)
        self._late_ns, self._spiked_ns = spiked_ns * is_late, spiked_ns * ~is_late
        self._habit_ns = self._habit()
        others_ns = self._spiked_ns - self._habit_ns
        if len(_stretches(others_ns)) >= _SCATTER_COUNT:
            is_modest = self._times_ns < _ODD_FACTOR * (self._times_ns - others_ns)
            self._spiked_ns = self._spiked_ns - others_ns * is_modest
        self._level_ns = self._times_ns - self._spiked_ns - self._late_ns

    def judged(self) -> _Pace:
        found, remark = shifts(self._level_ns, []), ""
        if count := self._warm_up_rows(found):
            remark = f"{self._named(slice(0, count))} were quicker, at {self._pace(slice(0, count))}"
            self._keep(self._rows[count:])
            found = shifts(self._level_ns, [])
        slow_start = next((each for each in found if each.raised.start == 0), None)
        found = [own for each in found if each.raised.start and (own := self._against_the_past(each))]
        lost = [*(() if self._noun in EPISODES else self._slowdown(found)), *self._pauses()]
        least_ns = _LEAST_SHARE * self._total_ns
        kept = [each for each in lost if each.lost_ns @ self._log.timers.covers >= least_ns]
        return _Pace(kept, self._other_change(slow_start) or remark)

    def _warm_up_rows(self, found: list[Shift]) -> int:
        """The rows of a quick start. It may fill a buffer, where no key says when learning began."""
        shares = np.append(0, self._covers.cumsum()) / self._covers.sum()
        spent_ns = np.append(0, (self._level_ns * self._covers).cumsum())
        is_early = (shares <= _WARM_UP_SHARE) | (spent_ns <= _LEAST_SHARE * spent_ns[-1])
        starts = [each.raised.start for each in found if is_early[each.raised.start]]
        count = 0 if _learns_from(self._log) else max(starts, default=0)
        rest_ns = self._mean_ns(slice(count, None))
        return (
            count
            if count and rest_ns >= series_thresholds.SHIFT_FACTOR * self._mean_ns(slice(0, count))
            else 0
        )

    def _against_the_past(self, shift: Shift) -> Shift | None:
        """A short stretch that happened to be quick sets no standard."""
        base, raised = shift
        if self._covers[base].sum() < self._covers[: raised.start].sum() / 2:
            base = slice(0, raised.start)
        has_held = self._covers[base].sum() >= _LEAST_BASE_SHARE * self._covers.sum()
        return Shift(base, raised) if has_held and self._is_slower(base, raised) else None

    def _is_slower(self, base: slice, raised: slice) -> bool:
        """The detectors compare medians, so the means that we print must bear them out."""
        is_clear = self._mean_ns(raised) >= series_thresholds.SHIFT_FACTOR * self._mean_ns(base)
        return is_clear and not self._explores_less(base, raised)

    def _slowdown(self, found: list[Shift]) -> Iterator[Loss]:
        times_ns, lost_ns = self._level_ns, self._late_ns.copy()
        for base, raised in found:
            lost_ns[raised] += (
                times_ns[raised] - np.average(times_ns[base], weights=self._covers[base])
            ).clip(0)
        worst = max(found, key=lambda shift: lost_ns[shift.raised] @ self._covers[shift.raised], default=None)
        is_jump = worst is not None and not is_gradual(times_ns, worst)
        rise = None if is_jump else drift(times_ns, self._noise_ns)
        if rise and self._is_slower(rise.early, rise.late):
            yield self._change(rise.extra_ns + self._late_ns, rise.early, rise.late, Course.DRIFT)
        elif worst:
            yield self._change(lost_ns, *worst, Course.SHIFT)
        elif self._late_ns.any() and self._is_slower(slice(0, self._begun), slice(self._begun, None)):
            yield self._change(self._late_ns, slice(0, self._begun), slice(self._begun, None), Course.SHIFT)

    def _explores_less(self, base: slice, raised: slice) -> bool:
        """Whether fewer random actions explain a slowdown. That is the plan, and nothing to fix."""
        shares = self._log.logged(Key.EXPLORATION)[self._rows]
        fall = median(shares[base]) - median(shares[raised])
        # A pass through the network for one action costs no more than the rest of its step.
        return fall > 0 and median(self._times_ns[raised]) <= (1 + fall) * median(self._times_ns[base])

    def _named(self, part: slice) -> str:
        first, last = self._log.first_steps[self._rows[part][0]], self._log.steps[self._rows[part][-1]]
        noun = "step" if self._noun == ENV_STEP else self._noun
        return f"{noun} {last:,}" if first == last else f"{many(noun)} {first:,}-{last:,}"

    def _mean_ns(self, part: slice) -> float:
        """The mean step of some rows, without the pauses that are no habit."""
        times_ns = self._level_ns + self._late_ns + self._habit_ns
        return float(np.average(times_ns[part], weights=self._covers[part]))

    def _pace(self, part: slice) -> str:
        return self._log.pace(self._mean_ns(part))

    def _from_to(self, before: slice, after: slice) -> str:
        text = f"from {self._pace(before)} in {self._named(before)} to "
        text += f"{self._log.pace(self._mean_ns(after), is_bare=True)} in {self._named(after)}"
        first, then = self._episode_length(before), self._episode_length(after)
        # Shorter episodes reset more often, which slows a run. A change the other way explains nothing.
        is_slower = self._mean_ns(after) > self._mean_ns(before)
        if (first / then if is_slower else then / first) >= series_thresholds.DRIFT_FACTOR:
            text += f"; with it episodes went from {amount(first)} to {amount(then)} steps"
        return text + self._grown(self._rows[before], self._rows[after])[1]

    def _grown(self, usual: Ints, changed: Ints) -> tuple[str | None, str]:
        """The phase that has most of the change between some rows of the log, and that in words."""
        covers, own_ns = self._log.timers.covers, own_steps_ns(self._log)

        def levels(times_ns: Floats) -> list[float]:
            return [float(np.average(times_ns[rows], weights=covers[rows])) for rows in (usual, changed)]

        whole_ns = np.diff(levels(own_ns))[0]
        for timer in (each for each in self._log.timers.timers if each.phase and not each.occasional):
            before_ns, after_ns = levels(timer.spent)
            if whole_ns and (after_ns - before_ns) / whole_ns >= thresholds.MAIN_CAUSE_SHARE:
                return timer.phase, f"; {timer.name} went from {duration(before_ns)} to {duration(after_ns)}"
        return None, ""

    def _other_change(self, slow_start: Shift | None) -> str:
        """A run that got quicker has no fault to mend. Nor have episodes, which may only have grown."""
        if len(self._rows) < series_thresholds.STEPS_OF_MEDIANS:
            return ""
        early, late = slice(0, len(self._rows) // 4), slice(-(len(self._rows) // 4), None)
        by_median = median(self._level_ns[early]) / max(median(self._level_ns[late]), 1)
        factor = sorted([by_median, 1, self._mean_ns(early) / max(self._mean_ns(late), 1)])[1]
        if factor >= series_thresholds.SHIFT_FACTOR:
            is_jump = slow_start and slow_start.raised.stop >= early.stop and self._noun not in EPISODES
            if slow_start and is_jump:
                early, late = slow_start.raised, slice(slow_start.raised.stop, None)
        elif self._noun not in EPISODES or factor * series_thresholds.SHIFT_FACTOR > 1:
            return ""
        if self._noun in EPISODES:
            return f"it went {self._from_to(early, late)}, which may only be how long they were"
        return f"it sped up {self._from_to(early, late)}"

    def _change(self, lost_ns: Floats, base: slice, raised: slice, course: Course) -> Loss:
        message = f"it slowed {'steadily ' if course is Course.DRIFT else ''}{self._from_to(base, raised)}"
        rest = slice(raised.stop, None)
        if course is Course.SHIFT and raised.stop and len(self._rows[rest]) >= series_thresholds.MIN_STEPS:
            message += f"; after that it ran at {self._pace(rest)}"
        if self._episode_length(base) >= series_thresholds.DRIFT_FACTOR * self._episode_length(raised):
            advice = "Shorter episodes reset more often. Time the environment's `reset`."
        elif course is Course.DRIFT:
            advice = "Look for state that piles up, in a buffer or a callback, and at the host's memory."
        elif self._noun == ENV_STEP:
            advice = "Look at the environment's `step`, at the callbacks, and at what else runs on the host."
        else:
            advice = "Look at what the program began to do there, and at what else runs on the host."
        if self._noun == "step" and not self._log.is_quick and not self._log.timers.timers:
            advice += " If a step is an episode or a batch of responses, those may only have grown longer."
        if course is Course.SHIFT and not base.start and self._log.is_quick and not _learns_from(self._log):
            advice += " If it only began to learn there, that is to be expected."
        if course is Course.SHIFT and (event := event_at(self._log, self._rows[raised.start])):
            message, advice = f"{message}; it began at {event.words}", event.hint
        lost_ns = in_rows(self._log, self._rows, lost_ns)
        # Nothing says that the later steps did no more work, unless they are steps of an environment.
        is_ceiling = self._noun != ENV_STEP
        phase = self._grown(self._rows[base], self._rows[raised])[0]
        return Loss(SLOW_STEP, lost_ns, phase, message, advice, course=course, is_ceiling=is_ceiling)

    def _episode_length(self, part: slice) -> float:
        length = median(self._log.logged(Key.EPISODE_LENGTH)[self._rows][part])
        return length if length > 0 else np.nan

    def _habit(self) -> Floats:
        """What the pauses that come at intervals add to each row's step."""
        found, took_ns = np.zeros(len(self._rows)), self._spiked_ns * self._covers
        if len(pauses := _stretches(took_ns)) < _HABIT_COUNT:
            return found
        sums_ns = np.array([took_ns[rows].sum() for rows in pauses])
        is_alike = (sums_ns >= median(sums_ns) / 2) & (sums_ns <= _ODD_FACTOR * np.quantile(sums_ns, 0.75))
        if len(pauses := list(compress(pauses, is_alike))) < _HABIT_COUNT:
            return found
        apart = self._apart(pauses)
        pauses = pauses[int((apart <= _ODD_FACTOR * median(apart)).argmax()) :]  # It may have begun late.
        if len(pauses) >= _HABIT_COUNT and self._interval(pauses):
            found[np.concatenate(pauses)] = self._spiked_ns[np.concatenate(pauses)]
        return found

    def _interval(self, pauses: list[Ints]) -> float | None:
        """The steps from one pause to the next, if they keep that. A few may have been too short to see."""
        apart, row = self._apart(pauses), median(self._covers)
        slack = max(_INTERVAL_SLACK * median(apart), 1.1 * row if row > 1 else 0)
        may_skip = slack < row or median(apart) >= _LONG_INTERVAL_ROWS * row
        turns = (apart / median(apart)).round().clip(1, _ODD_FACTOR if may_skip else 1)
        is_on_time = np.abs(apart - turns * median(apart)) <= slack
        if is_on_time.mean() < _ON_TIME_SHARE or np.mean(turns == 1) < 1 / 2:
            return None
        return float(apart[is_on_time].sum() / turns[is_on_time].sum())

    def _apart(self, pauses: list[Ints]) -> Floats:
        return np.diff(self._log.steps[self._rows[[rows[0] for rows in pauses]]]).astype(np.float64)

    def _pauses(self) -> Iterator[Loss]:
        habit_ns = self._habit_ns
        # The first step of a launch warms up.
        is_first = np.isin(self._rows, [0, *resumes(self._log)])
        if (extra_ns := (self._spiked_ns - habit_ns) * ~is_first).any():
            yield self._pause(extra_ns)
        if pauses := _stretches(habit_ns):
            took_ns, every = float(habit_ns @ self._covers), self._interval(pauses) or 0
            steps = self._log.steps[self._rows]
            first, last = steps[pauses[0][0]], steps[pauses[-1][-1]]
            when = f" from {first:,} on" if first - steps[0] > _ODD_FACTOR * every else ""
            when = f" from {first:,} to {last:,}" if steps[-1] - last > _ODD_FACTOR * every else when
            message = (
                f"about every {plural(round(every), self._noun)}{when} "
                f"it spends another {duration(took_ns / len(pauses))}, "
                f"which is {percent(took_ns, self._total_ns)} of its time"
            )
            slow = np.flatnonzero(habit_ns)
            message += self._grown(self._usual_rows(slow), self._rows[slow])[1]
            advice = "See what the program does at that interval: an update, an evaluation or a checkpoint."
            lost_ns = in_rows(self._log, self._rows, habit_ns)
            yield Loss(SLOW_STEP, lost_ns, None, message, advice, course=Course.SPIKE, is_ceiling=True)

    def _usual_rows(self, slow: Ints) -> Ints:
        """The rows of the log that lie around some slow ones, and have no pause."""
        reach = series_thresholds.NEIGHBOURS // 2
        around = slice(max(slow[0] - reach, 0), slow[-1] + reach + 1)
        usual = self._rows[around][self._spiked_ns[around] == 0]
        return usual if len(usual) else self._rows[around]

    def _pause(self, extra_ns: Floats) -> Loss:
        took_ns = extra_ns * self._covers
        pauses = _stretches(took_ns)
        own = max(pauses, key=lambda rows: took_ns[rows].sum())
        took, usual = (
            duration(float(each[own] @ self._covers[own])) for each in (self._times_ns, self._level_ns)
        )
        message = (
            f"{self._named(slice(own[0], own[-1] + 1))} took {took}, against {usual} at the pace around there"
        )
        message += self._grown(self._usual_rows(own), self._rows[own])[1]
        if more := len(pauses) - 1:
            message += f"; {plural(more, 'other pause')} lost {duration(took_ns.sum() - took_ns[own].sum())}"
        is_many = len(pauses) >= _SCATTER_COUNT and 2 * took_ns[own].sum() < took_ns.sum()
        if is_many:  # They may be its updates, at an interval that its rows do not show.
            message = (
                f"it paused {len(pauses):,} times, for {duration(took_ns.sum() / len(pauses))} on average, "
                f"which is {percent(took_ns.sum(), self._total_ns)} of its time; "
                f"the longest was in {self._named(slice(own[0], own[-1] + 1))}"
            )
        advice = "Look for an evaluation, an update or a checkpoint there, or for a pause of the host."
        lost_ns = in_rows(self._log, self._rows, extra_ns)
        return Loss(SLOW_STEP, lost_ns, None, message, advice, course=Course.SPIKE, is_ceiling=is_many)


def _stretches(values: Floats) -> list[Ints]:
    """The rows that have a value, with neighbours together."""
    rows = np.flatnonzero(values)
    return np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else []


def _learns_from(log: Log) -> int:
    """The last row's step before a loss is logged. Until then an agent only collects, which is quicker."""
    series, loss = log.series, log.framework.logs.column(log.series, Key.LOSS)
    return int(series.steps[loss.rows[0] - 1]) if loss and loss.rows[0] else 0
