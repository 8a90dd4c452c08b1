"""The resumes and checkpoints at which a change may begin."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.base.stats import SIGMA, Floats, mad, median
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.thresholds import LEAST_RUN_NS
from rl_insight_tui.store.log import Log

_SETTINGS_NAMED = 3
_NEAR_ROWS = 1  # A change shows in the step of its cause or the next, and noise moves its edge by one.


class Event(NamedTuple):
    words: str  # as in "the resume in step 100"
    hint: str


def resumes(log: Log) -> dict[int, Event]:
    """By the row at which each later launch began."""
    found, launches = {}, [each for each in log.job.launches if len(each.steps)]
    for old, new in pairwise(launches):
        before, after = old.settings.values, new.settings.values
        changed = [
            f"{k} from {before[k]} to {after[k]}" for k in after if before.get(k, after[k]) != after[k]
        ]
        hint = "Compare the two launches: their hosts, their settings and their software."
        if changed:
            hint = f"That launch changed {', '.join(changed[:_SETTINGS_NAMED])}."
        elif before and after:
            hint = "No listed setting changed, so compare the two launches' hosts and software."
        words = f"the resume in {log.timers.whole.name} {new.steps[0]}"
        found[int(log.steps.searchsorted(new.steps[0]))] = Event(words, hint)
    return found


def event_at(log: Log, row: int) -> Event | None:
    """The resume at this row, or else the checkpoint, if it is the first or too few are there by chance."""
    if near := [event for at, event in resumes(log).items() if abs(at - row) <= _NEAR_ROWS]:
        return near[0]
    lengths, reach = log.logged(Key.LENGTH_MEAN), thresholds.MIN_LEVEL_STEPS
    shorter, longer = sorted((median(lengths[max(row - reach, 0) : row]), median(lengths[row : row + reach])))
    capped = log.logged(Key.AT_CAP)
    newly_capped = median(capped[row : row + reach]) - median(capped[max(row - reach, 0) : row])
    if longer > thresholds.TAIL_FACTOR * shorter > 0 or newly_capped >= thresholds.MANY_AT_CAP:
        return None  # The policy changed there, which no save does.
    saves = (t for t in log.timers.timers if t.occasional and log.framework.logs.occasion(t) == "checkpoint")
    saving_ns = sum((timer.spent for timer in saves), np.zeros(1))
    saved = np.flatnonzero(saving_ns >= LEAST_RUN_NS)
    own = saved[(saved >= row - _NEAR_ROWS - 1) & (saved <= row)]
    is_first = len(own) > 0 and own[0] == saved[0]
    if not len(own) or (
        not is_first and len(saved) * (_NEAR_ROWS + 2) > thresholds.CHANCE_SHARE * len(log.steps)
    ):
        return None
    which = (
        "the only checkpoint,"
        if len(saved) == 1
        else "the first checkpoint,"
        if is_first
        else "the checkpoint"
    )
    hint = "Look for what saving leaves behind, such as host memory, a background upload or offloaded state."
    return Event(f"{which} in {log.timers.whole.name} {log.steps[own[0]]}", hint)


def jumps_at(costs: Floats, at: int) -> bool:
    """Whether a series rises at a known place. That takes less evidence than a search for the place."""
    reach, logged = thresholds.MOVED_WINDOW, np.log(np.maximum(costs, 1e-9))
    before, after = logged[max(0, at - reach) : at], logged[at : at + reach]
    noise = max(SIGMA * mad(np.diff(logged)) / np.sqrt(2), thresholds.LEAST_NOISE)
    error = noise * np.sqrt(1 / len(before) + 1 / len(after))
    jump, near = median(after) - median(before), reach // 3
    # A steady climb makes only a third of that jump between the nearest steps.
    is_sudden = median(after[:near]) - median(before[-near:]) >= jump / 2
    return bool(is_sudden and jump >= max(np.log(thresholds.RAISED_FACTOR), thresholds.JUMP_ERRORS * error))
