"""A log's validation and checkpoints: those that were slow, and what the usual ones cost."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.series.costs import by_row
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.slow_step import KIND as SLOW_STEP
from rl_insight_tui.findings.step_claims import StepClaim as Claim, logged_claim
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.frameworks.thresholds import LEAST_RUN_NS
from rl_insight_tui.frameworks.timers import Timer, typical
from rl_insight_tui.store.log import Log


def losses(log: Log) -> Iterator[Claim]:
    for timer in log.timers.timers:
        if timer.occasional and timer.stacked and timer.name not in (log.framework.logs.profiler or ()):
            yield from _losses(log, timer)


def _losses(log: Log, timer: Timer) -> Iterator[Claim]:
    rows, noun = ints(log.kept), log.timers.whole.name
    ran = timer.spent >= LEAST_RUN_NS
    times_ns = np.where(ran, timer.spent, 0)[rows]
    if not (count := int(np.count_nonzero(times_ns))):
        return
    usual_ns, has_usual = typical(times_ns[times_ns > 0]), count >= thresholds.MIN_STEPS
    is_slow = has_usual & (times_ns >= thresholds.OCCASIONAL_FACTOR * usual_ns)
    extra_ns = np.where(is_slow, times_ns - usual_ns, 0)
    if is_slow.any():
        step = f"{noun} {log.steps[rows[times_ns.argmax()]]}"
        message = (
            f"{timer.name} took {duration(times_ns.max())} in {step}, against the usual {duration(usual_ns)}"
        )
        advice = f"Check the storage and the job's messages around {step}."
        yield logged_claim(SLOW_STEP, timer.key, by_row(rows, extra_ns), timer.phase, message, advice)
    spent_ns, whole_ns = times_ns - extra_ns, log.timers.whole.spent[rows].sum()
    kind = log.framework.logs.occasional.get(timer.name)
    if kind and spent_ns.sum() >= thresholds.OCCASIONAL_SHARE * whole_ns:
        took = f"usually for {duration(usual_ns)}" if has_usual else f"for {duration(times_ns.sum())}"
        message = (
            f"{timer.name} ran in {count:,} of {plural(len(rows), noun)}, {took}: "
            f"{percent(spent_ns.sum(), whole_ns)} of the logged time"
        )
        advice = hint(log.framework, kind)
        if ran.sum() == 1 and (ran[0] or ran[-1]):
            which = "last" if ran[-1] else "first"
            advice = (
                f"It ran only in the {which} {noun}. Unless it comes again, it matters only in a short run."
            )
        loss = logged_claim(kind, timer.key, by_row(rows, spent_ns), timer.phase, message, advice)
        yield replace(loss, is_ceiling=True)
