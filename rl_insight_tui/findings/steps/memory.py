"""Memory that grows steadily. It costs no time until it ends the run."""

from collections.abc import Iterator

import numpy as np

from rl_insight_tui.analysis.job.ending import job_ending
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.analysis.memory.logged import FULL_SHARE, Growth, MemorySeries, growths
from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.trends import growth
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.text import percent, size_text
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.loss import Loss
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.store.log import Log

KIND = "memory_growth"
_HINTS = {
    "host": "Find the process that grows with `ps -eo rss,cmd --sort=-rss`, a few steps apart. Reward "
    "workers, data loaders and results kept in a list are the usual causes. Until then, save often.",
    "device": "Look for tensors that outlive their step, such as a loss that is logged with its graph. "
    "torch.cuda.memory._record_memory_history shows what holds them.",
}
_LONGER = "Cap the tokens of a micro-batch, so that longer responses cannot raise the peak."


def amount(series: MemorySeries, value: float) -> str:
    if series.is_share:
        return percent(value) if value >= 0.1 else f"{100 * value:.2g}%"
    return size_text(round(value))


def pace(log: Log, found: Growth) -> str:
    is_over = job_ending(log.job).state not in (State.RUNNING, State.UNKNOWN)
    return f"{'grew' if is_over else 'grows'} {amount(found.series, found.rate)} a step"


def outlook(log: Log, found: Growth) -> str:
    """Where the growth leads: the step at which memory is full, or else its size at the planned end."""
    series, end, last_step = found.series, job_ending(log.job), int(log.steps[found.rows[-1]])
    if end.cause == f"{series.place}_oom":
        return "until it ran out" + ("" if end.step is None else f" in step {end.step:,}")
    planned = "" if found.final_step is None else f" of {found.final_step:,}"
    if series.limit and found.full_step is not None and found.full_step <= (found.final_step or np.inf):
        size = "" if series.is_share else f" of {amount(series, series.limit)}"
        return f"and would pass {percent(FULL_SHARE)}{size} near step {found.full_step:,}{planned}"
    limit = f"the limit is {amount(series, series.limit)}" if series.limit else "the limit was not logged"
    if found.final_step is not None and found.final_step > last_step:
        then = amount(series, found.last + found.rate * (found.final_step - last_step))
        return f"and would reach {then} by the last step, {found.final_step:,}; {limit}"
    return f"and {limit}"


def _is_threat(log: Log, found: Growth) -> bool | None:
    """Whether memory runs out before the run ends. It is None if that cannot be told."""
    end = job_ending(log.job)
    if end.cause == f"{found.series.place}_oom":
        return True
    if end.state is State.FINISHED:
        return False
    if found.full_step is None:
        return None
    # With no planned end, a run is taken to go on for no more than ten times as long.
    final_step = found.final_step or 10 * int(log.steps[-1])
    return found.full_step <= final_step


def losses(log: Log) -> Iterator[Loss]:
    """One for the host and one for the device. Only what may end the run leads the verdict."""
    for place, own in grouped(growths(log), lambda each: each.series.place).items():
        found = min(own, key=lambda each: (not _is_threat(log, each), each.series.is_sampled))
        series, rows, is_threat = found.series, found.rows, _is_threat(log, found)
        if not is_threat and found.last < thresholds.DRIFT_FACTOR * found.first:
            continue
        name = "host memory" if place == "host" else "the peak of device memory"
        rate, ahead = f"{name} {pace(log, found)}", outlook(log, found)
        span = f"from {amount(series, found.first)} to {amount(series, found.last)}"
        steps = f"steps {log.steps[rows[0]]}-{log.steps[rows[-1]]}"
        message, hint = f"{rate}, {span} in {steps}, {ahead}", _HINTS[place]
        quarter = max(len(rows) // 4, 1)
        longer = growth([log.logged(Key.LENGTH_MEAN)[rows]], slice(quarter), slice(-quarter, None))
        if longer >= thresholds.DRIFT_FACTOR:
            message += f"; responses grew {longer:.1f} times as long meanwhile"
            hint = _LONGER if place == "device" else hint
        course = Course.STEADY if is_threat is False else Course.DRIFT
        no_time = np.zeros(len(log.steps))
        yield Loss(
            KIND, no_time, None, message, hint, course=course, short=f"{rate}, {span}, {ahead}", shown_in=rows
        )
