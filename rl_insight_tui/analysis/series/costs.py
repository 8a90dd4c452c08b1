"""Each logged step divided among phases and causes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.assemble.logs.nesting import profiled_rows
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats, mad, median
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.timers import Timer
from rl_insight_tui.frameworks.work import Work, work_of
from rl_insight_tui.store.log import Log, Placed, step_parts

_CAUSES = {Work.MODEL: causes.COMPUTE, Work.DRIVER: causes.DRIVER, Work.UNKNOWN: causes.UNEXPLAINED}


@memoize
def parts_of(log: Log) -> list[Placed]:
    return [part for part in step_parts(log.timers) if part.took_ns.any()]


@memoize
def profiled(log: Log) -> NDArray[np.bool_]:
    """By row: whether a profiler ran, so that its timers say little about the job."""
    found = profiled_rows(log.timers, log.framework.logs)
    if log.is_joined and log.framework.numbers_steps_alike:
        found[list(log.run_steps)] = True
    return found


def comparable_rows(log: Log, rows: Sequence[int]) -> Ints:
    """Without the profiled ones, unless all are."""
    was_profiled = profiled(log)[found := ints(rows)]
    return found if was_profiled.all() else found.compress(~was_profiled)


def own_steps_ns(log: Log) -> Floats:
    """By row: the step without its validation, checkpoints and profiler calls."""
    apart = (timer.spent for timer in log.timers.timers if timer.occasional and timer.stacked)
    return np.asarray(log.timers.whole.spent - sum(apart))


def is_model(log: Log, timer: Timer) -> bool:
    """Whether a model generates or learns in it, so that it grows with the tokens."""
    return work_of(log.framework.logs, timer) is Work.MODEL


def _cause(log: Log, part: Placed) -> str:
    if part.phase is None:
        return causes.UNEXPLAINED
    timer = next(t for t in (part.timer, *log.timers.timers) if t.phase == part.phase)
    if timer.name in (log.framework.logs.profiler or ()):
        return causes.PROFILER
    return causes.WAIT_POOL if timer.waits else _CAUSES[work_of(log.framework.logs, timer)]


@memoize
def step_costs(log: Log) -> dict[tuple[str | None, str], Ints]:
    """By phase and cause, the time in each row. They add up to every step."""
    costs: defaultdict[tuple[str | None, str], Ints] = defaultdict(lambda: np.zeros_like(log.steps))
    was_profiled = profiled(log)
    for part in parts_of(log):
        cause, took_ns = _cause(log, part), part.took_ns
        if was_profiled.any() and not was_profiled.all() and not part.timer.occasional:
            usual_ns = took_ns[~was_profiled].astype(np.float64)
            level_ns = median(usual_ns)
            is_raised = was_profiled & (took_ns > level_ns + thresholds.PROFILED_DEVIATIONS * mad(usual_ns))
            extra_ns = np.where(is_raised, took_ns - round(level_ns), 0)
            costs[part.phase, causes.PROFILER] += extra_ns
            took_ns = took_ns - extra_ns
        if part.phase == ROLLOUT and cause == causes.COMPUTE:
            # Trajectories run side by side, so only what every one of them spent in tools is no engine time.
            outside_s = np.nansum([log.logged(Key.TOOLS_MIN), log.logged(Key.ENGINE_SYNC)], axis=0)
            outside_ns = (outside_s * 1e9).clip(0, took_ns).astype(np.int64)
            costs[part.phase, causes.DRIVER] += outside_ns
            took_ns = took_ns - outside_ns
        costs[part.phase, cause] += took_ns
    return {key: times_ns for key, times_ns in costs.items() if times_ns.any()}
