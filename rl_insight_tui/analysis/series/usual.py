"""The rows of a log that make its usual step and its mean step, and the rare events that neither holds."""

import numpy as np

from rl_insight_tui.analysis.series.steps import TRAINING, RareEvent, logged_times
from rl_insight_tui.analysis.series.trends import steady_stretch
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.store.log import Log


@memoize
def usual_rows(log: Log) -> Ints:
    """The latest steady stretch, whose median is the usual step."""
    times = logged_times(log)
    return log.steps.searchsorted(times.steps[steady_stretch(times.parts[TRAINING])])


@memoize
def set_apart(log: Log) -> list[RareEvent]:
    """The rare checkpoints and validations that are long enough to bend the mean step."""
    covers = log.timers.covers
    events = [
        event._replace(time_ns=event.time_ns * covers[log.steps.searchsorted(event.step)])
        for event in logged_times(log).outliers()
        if event.part != TRAINING
    ]
    return events if not log.is_joined and 2 * len({event.step for event in events}) < len(log.kept) else []


@memoize
def counted_rows(log: Log) -> Ints:
    """The rows of the mean step: those on screen, but for the steps with such an event."""
    rows = ints(log.shown_rows)
    apart = [event.step for event in set_apart(log)]
    counted = rows[~np.isin(log.steps[rows], apart)] if apart else rows
    return counted if len(counted) else rows
