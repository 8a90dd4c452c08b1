"""A log's validation and checkpoints: those that were slow, and what the usual ones cost."""

from collections.abc import Iterator

import numpy as np

from rl_insight_tui.analysis.series.account import plain_name
from rl_insight_tui.analysis.series.thresholds import MIN_STEPS
from rl_insight_tui.analysis.series.usual import set_apart
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.stats import median
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.loss import SLOW_STEP, Loss, in_rows
from rl_insight_tui.frameworks.advice import advice
from rl_insight_tui.frameworks.phases import VALIDATION
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.frameworks.signs import CHECKPOINT
from rl_insight_tui.frameworks.thresholds import LEAST_RUN_NS
from rl_insight_tui.frameworks.timers import Timer
from rl_insight_tui.store.log import Log

_INTERVALS = {VALIDATION: Meaning.VALIDATION_INTERVAL, "checkpoint": Meaning.CHECKPOINT_INTERVAL}


def losses(log: Log) -> Iterator[Loss]:
    for timer in log.timers.timers:
        if timer.occasional and timer.stacked and timer.name not in (log.framework.logs.profiler or ()):
            yield from _losses(log, timer)


def _losses(log: Log, timer: Timer) -> Iterator[Loss]:
    """A row may stand for several steps, so the timer's own lengths are its times in all of them."""
    rows, noun = ints(log.kept), log.timers.whole.name
    ran, covers = timer.spent * log.timers.covers >= LEAST_RUN_NS, log.timers.covers[rows]
    times_ns = np.where(ran, timer.spent, 0)[rows] * covers
    if not (count := int(np.count_nonzero(times_ns))):
        return
    usual_ns, has_usual = median(times_ns[times_ns > 0]), count >= MIN_STEPS
    is_slow = has_usual & (times_ns >= thresholds.OCCASIONAL_FACTOR * usual_ns)
    extra_ns = np.where(is_slow, times_ns - usual_ns, 0)
    if is_slow.any():
        step = f"{noun} {log.steps[rows[times_ns.argmax()]]}"
        message = (
            f"{timer.name} took {duration(times_ns.max())} in {step}, against the usual {duration(usual_ns)}"
        )
        hint, lost_ns = f"Check the storage and the job's messages around {step}.", extra_ns / covers
        yield Loss(SLOW_STEP, in_rows(log, rows, lost_ns), timer.phase, message, hint, course=Course.SPIKE)
    spent_ns, whole_ns = times_ns - extra_ns, float(log.timers.whole.spent[rows] @ covers)
    # A rare event is no part of what the usual ones are measured against.
    whole_ns -= sum(event.time_ns for event in set_apart(log)) if has_usual else 0
    kind = log.framework.logs.occasional.get(
        timer.name, timer.phase if timer.phase in (VALIDATION, CHECKPOINT) else None
    )
    if kind and spent_ns.sum() >= thresholds.OCCASIONAL_SHARE * whole_ns:
        took = f"usually for {duration(usual_ns)}" if has_usual else f"for {duration(times_ns.sum())}"
        when = (
            plural(count, "time") if log.is_quick else f"in {count:,} of {plural(round(covers.sum()), noun)}"
        )
        how, share = f"{when}, {took}", percent(spent_ns.sum(), whole_ns)
        message, hint = (
            f"{timer.name} ran {how}: {share} of the logged time",
            advice(log.framework, kind, log.settings),
        )
        is_always = kind in _INTERVALS and log.settings.count(_INTERVALS[kind]) == 1
        yield Loss(
            *(kind, in_rows(log, rows, spent_ns / covers), timer.phase, message, hint),
            is_ceiling=True,
            short=f"{plain_name(log, kind)} takes {share} of the time: it ran {how}",
            # A run begins or ends with it only once, unless it is due in every step.
            matters=is_always or not (ran.sum() == 1 and (ran[0] or ran[-1])),
        )
