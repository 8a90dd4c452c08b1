"""How far a launch came, what it saved, and when it last moved."""

import math
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.job import thresholds
from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.frameworks.evident import is_saving
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.registry import UNKNOWN
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.frameworks.signs import CHECKPOINT, Milestone, Passed
from rl_insight_tui.frameworks.thresholds import LEAST_RUN_NS
from rl_insight_tui.store.job import LATE_STEPS, Launch, Trail

_MAX_SAVES = 100_000


def passed(launch: Launch, milestone: Milestone) -> list[tuple[Trail, Passed]]:
    return [
        (trail, each) for trail in launch.trails for each in trail.milestones if each.milestone is milestone
    ]


def stride(launch: Launch) -> int:
    """How many steps lie between two that are logged."""
    return int(np.median(np.diff(launch.steps))) if len(launch.steps) > 1 else 1


def counts_steps(launch: Launch, trail: Trail) -> bool:
    """Whether a file's progress bar is the job's, and not that of loading a model or of one rollout."""
    if not trail.bar:
        return False
    if not len(launch.steps):
        return trail.bar[0] == 0 and bool(passed(launch, Milestone.LOOP))
    done = int(launch.steps[-1]) + 1 - launch.framework.job.first_step
    if (style := launch.framework.logs.console) and style.numbers:
        # Its series goes on with the bar's counts, and wandb's copy of the bar may have stopped early.
        done = int(launch.series.steps[-1])
        return trail.bar[0] <= done + stride(launch) and trail.bar[1] >= done
    if (
        any(each.value == trail.bar[1] for _, each in passed(launch, Milestone.PLANNED))
        and trail.bar[0] > done
    ):
        return True  # It counts to the stated plan, and the steps' own lines are still in a buffer.
    done -= launch.framework.logs.is_async(launch.series.names)  # Such a trainer logs under the next number.
    return abs(trail.bar[0] - done) <= max(stride(launch), LATE_STEPS) and trail.bar[1] >= done


def planned_steps(launch: Launch) -> int | None:
    """What the job says of itself comes before its settings, which epochs may override."""
    stated = [int(each.value) for _, each in passed(launch, Milestone.PLANNED) if each.value]
    totals = [trail.bar[1] for trail in launch.trails if trail.bar and counts_steps(launch, trail)]
    if totals and launch.framework.logs.is_async(launch.series.names):  # Its rollouter states its prompts.
        return totals[0]
    return next(iter(stated[-1:] + totals), None) or launch.settings.count(Meaning.PLANNED_STEPS)


def last_step(launch: Launch) -> int | None:
    """The last finished step. The bar may be ahead of the lines, which are logged less often or buffered."""
    if not len(launch.steps):
        saved = [int(each.value or 0) for _, each in passed(launch, Milestone.SAVED) if not each.line]
        return max([*saved, *([] if launch.last_untimed is None else [launch.last_untimed])], default=None)
    first = launch.framework.job.first_step
    counts = [
        trail.bar[0] - 1 + first for trail in launch.trails if trail.bar and counts_steps(launch, trail)
    ]
    closing = launch.framework.logs.column(launch.series, Key.RUNTIME)  # It comes with the last step.
    return max(
        [
            int(launch.steps[-1]),
            *counts,
            *(launch.series.steps[closing.rows[-1:]].tolist() if closing else ()),
        ]
    )


def steps_left(launch: Launch) -> int | None:
    planned, last = planned_steps(launch), last_step(launch)
    if planned is None or last is None:
        return None
    left = max(planned - 1 + launch.framework.job.first_step - last, 0)
    if not launch.framework.logs.counts_env_steps:
        return left
    # Env steps are logged at the end of an episode or a rollout, so the very last seldom are.
    return 0 if left <= np.diff(launch.steps[-thresholds.RECENT_STEPS :]).max(initial=0) else left


def resumed_from(launch: Launch) -> int | None:
    values = [int(each.value) for _, each in passed(launch, Milestone.RESUMED) if each.value]
    return values[-1] if values else None


def checkpoints(launch: Launch) -> Ints | None:
    """The steps that it saved. It is None if its framework logs no saves."""
    rules, series = launch.framework.logs, launch.series
    names = {name for name, kind in rules.occasional.items() if kind == CHECKPOINT}
    columns = [each for each in series.columns if rules.timer_name(each.name) in names]
    if interval_of := launch.framework.job.save_interval:
        return _untimed_saves(launch, interval_of(launch.settings, series))
    if not columns:
        # A fork may save without timing it.
        if any(is_saving(name) for name in map(rules.timer_name, series.names) if name):
            return None  # It may also time it under a name of its own.
        interval = launch.settings.count(Meaning.CHECKPOINT_INTERVAL)
        is_due = interval and len(launch.steps) and np.ptp(launch.steps) >= interval
        return ints([]) if names and not is_due and any(map(rules.timer_name, series.names)) else None
    # Some frameworks also time the check whether a save is due.
    steps = concat(series.steps[each.rows[each.values >= LEAST_RUN_NS / 1e9]] for each in columns)
    return np.unique(steps) - launch.framework.job.saves_after_logging


def _untimed_saves(launch: Launch, interval: int | None) -> Ints | None:
    """A save follows its step, so the next step shows that it was completed."""
    last = last_step(launch) or 0
    told = [e.value for _, e in passed(launch, Milestone.SAVED) if e.value and (e.value < last or not e.line)]
    due = range(interval, last, interval)[-_MAX_SAVES:] if interval else ()
    return np.unique(ints([*told, *due])) if told or due else None


def never_saved(launch: Launch) -> bool:
    """Whether a launch that began at the first step is known to have saved nothing."""
    saves = checkpoints(launch)
    is_first = len(launch.steps) and launch.steps[0] <= launch.framework.job.first_step + stride(launch)
    return bool(is_first and saves is not None and not len(saves) and not resumed_from(launch))


def usual_s(launch: Launch) -> float | None:
    """The time between two logged steps."""
    recent_s = launch.took_s[launch.took_s > 0][-thresholds.RECENT_STEPS :]
    return float(np.median(recent_s)) if len(recent_s) else None


def _longest_s(launch: Launch) -> float:
    """The longest that the launch went without a step and then went on, validation and saves included."""
    rules = launch.framework.logs
    rare = (each.values for each in launch.series.columns if rules.timer_name(each.name) in rules.occasional)
    apart = [np.diff(launch.logged_s), *(each.before_s[1:] - each.after_s[:-1] for each in launch.trails)]
    return float(np.nanmax(np.concatenate([[0], launch.took_s, *rare, *apart])))


def stall_s(launch: Launch) -> float:
    """How long a live job may go without a step before somebody should look."""
    if (step_s := usual_s(launch)) is None:
        return thresholds.START_UP_S
    longest_s = thresholds.STALL_LONGEST_STEPS * _longest_s(launch)
    return max(thresholds.STALL_STEPS * step_s, longest_s, thresholds.STALL_LEAST_S)


def hang_s(launch: Launch) -> float:
    if (step_s := usual_s(launch)) is None:
        return math.inf
    longest_s = thresholds.HANG_LONGEST_STEPS * _longest_s(launch)
    return max(thresholds.HANG_STEPS * step_s, longest_s, thresholds.HANG_LEAST_S)


def unexplained_s(launch: Launch) -> float:
    """How long a console's clock ran beyond its steps, from the last stamp before them, if that was long."""
    trail = max(launch.trails, key=lambda each: len(each.steps), default=None)
    if not trail or not len(trail.steps) or trail.clock.back_s >= thresholds.CLOCK_BACK_S:
        return 0
    timers = launch.timers()
    steps_s = timers.total_ns / 1e9 if timers else math.inf
    over_s = float(trail.clock.last_s - trail.before_s[0] - steps_s)
    return over_s if over_s > max(hang_s(launch), steps_s) else 0


class Silence(NamedTuple):
    """How long a file's own clock went on after the last step, at least."""

    time_s: float
    trail: Trail


def silence(launch: Launch) -> Silence | None:
    if (step_s := usual_s(launch)) is None:
        return None
    found = [Silence(each, trail) for trail in launch.trails if (each := _quiet_s(launch, trail, step_s)) > 0]
    return max(found, key=lambda each: each.time_s, default=None)


def _quiet_s(launch: Launch, trail: Trail, step_s: float) -> float:
    last_s = trail.clock.last_s
    if trail.clock.is_epoch:
        return float(last_s - np.fmax.reduce(launch.logged_s))
    if not len(trail.steps) or trail.steps[-1] < launch.steps[-1]:
        return 0
    # An unknown program may have finished, and a later start may have added to its log.
    if launch.framework is UNKNOWN and not (counts_steps(launch, trail) and steps_left(launch)):
        return 0
    if last_s > trail.written_s + thresholds.WIDEST_ZONE_S:  # That date is not a clock's.
        return 0
    moved_s = trail.after_s[-1]
    if len(trail.steps) > 1 and trail.before_s[-1] > trail.before_s[-2]:  # A stamp lies in the last step.
        moved_s = np.fmin(moved_s, trail.before_s[-1] + _longest_s(launch))
    quiet_s = float(last_s - moved_s)
    # A scheduler stamps its own line, perhaps in another time zone.
    if any(each.kind.is_stop and each.time_s == last_s for each in trail.signs):
        past_zone_s = (quiet_s + step_s) % thresholds.ZONE_S
        if quiet_s < thresholds.WIDEST_ZONE_S and past_zone_s < stall_s(launch) + step_s:
            return 0
    return quiet_s - trail.clock.back_s


def moved_at_s(launch: Launch) -> float:
    """The epoch time of its last progress, at the latest."""
    if np.isfinite(launch.logged_s).any() and not any(len(trail.steps) for trail in launch.trails):
        return float(np.nanmax(launch.logged_s))
    own = [trail for trail in launch.trails if len(trail.steps)] or list(launch.trails)
    quiet = silence(launch)
    written_s = max((trail.written_s for trail in own), default=0) - (quiet.time_s if quiet else 0)
    # A copy of an old log is a new file, but its lines still have their dates.
    clocks = (trail.clock for trail in launch.trails if trail in own or trail.clock.is_epoch)
    dated_s = np.fmax.reduce([math.nan, *(clock.last_s for clock in clocks), *launch.logged_s[-LATE_STEPS:]])
    return float(np.fmin(written_s, dated_s + thresholds.WIDEST_ZONE_S + stall_s(launch)))
