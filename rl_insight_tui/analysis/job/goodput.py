"""Divides a job's whole wall clock, across its launches, among causes. The rows add up to it exactly."""

import math
from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np

from rl_insight_tui.analysis.job import progress, thresholds
from rl_insight_tui.analysis.job.ending import endings
from rl_insight_tui.analysis.job.model import Ending, State
from rl_insight_tui.analysis.job.stored import stored_job
from rl_insight_tui.analysis.series.trends import steady_stretch
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.frameworks.phases import EVALUATION, START_UP, VALIDATION
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.frameworks.signs import CHECKPOINT, Milestone
from rl_insight_tui.frameworks.timers import UNTIMED as UNTIMED_TIMER
from rl_insight_tui.store.job import Job, Launch, Trail

TRAINING, REDONE, UNSAVED, HANG, DOWN, UNTIMED = "training", "redone", "unsaved", "hang", "down", "untimed"
CAUSES = (TRAINING, REDONE, UNSAVED, START_UP, VALIDATION, CHECKPOINT, HANG, DOWN, UNTIMED)
_OCCASIONS = {START_UP: START_UP, VALIDATION: VALIDATION, EVALUATION: VALIDATION, CHECKPOINT: CHECKPOINT}


class Hours(NamedTuple):
    cause: str
    time_ns: int
    steps: int | None = None  # Only the causes that run steps count them.


class Lifetime(NamedTuple):
    """A launch's steps, and the time from its first line to its last."""

    first_step: int | None
    last_step: int | None
    duration_ns: int | None


class Goodput(msgspec.Struct, frozen=True):
    rows: tuple[Hours, ...] = ()  # They are in the order of `CAUSES`, and none is empty.
    launches: tuple[Lifetime, ...] = ()
    has_clock: bool = False  # If not, some launch counts only with its timed steps.
    planned_steps: int | None = None
    steps_left: int | None = None
    left_ns: int | None = None  # The rest of the planned steps would take this long.
    interval_advice: str = ""

    @property
    def whole_ns(self) -> int:
        return sum(row.time_ns for row in self.rows)

    def time_ns(self, *causes: str) -> int:
        return sum(row.time_ns for row in self.rows if row.cause in causes)


class _Steps(NamedTuple):
    steps: Ints
    covers: Floats  # A row may stand for several steps.
    parts_ns: dict[str, Floats]  # By cause, each has the time of every row.

    @property
    def whole_ns(self) -> Floats:
        return sum(self.parts_ns.values(), np.zeros(len(self.steps)))


def _steps_of(launch: Launch) -> _Steps:
    if not len(launch.steps) or not (timers := launch.timers()):
        return _Steps(ints([]), np.zeros(0), {TRAINING: np.zeros(0)})
    rules, parts_ns = launch.framework.logs, {TRAINING: timers.whole.spent}
    for timer in timers.timers:
        cause = _OCCASIONS.get(rules.occasion(timer)) if timer.occasional else None
        if timer.stacked and (cause := UNTIMED if timer.key == UNTIMED_TIMER else cause):
            spent_ns = np.minimum(timer.spent, parts_ns[TRAINING])
            parts_ns[TRAINING] = parts_ns[TRAINING] - spent_ns
            parts_ns[cause] = parts_ns.get(cause, 0) + spent_ns
    return _Steps(ints(timers.steps), timers.covers, {k: ns * timers.covers for k, ns in parts_ns.items()})


class _Wall(NamedTuple):
    """The times of a launch's first line, of the start and the end of its steps, and of its last line."""

    begin_s: float
    loop_s: float
    done_s: float
    end_s: float
    is_epoch: bool


def _loops_s(trail: Trail) -> list[float]:
    return [each.before_s for each in trail.milestones if each.milestone is Milestone.LOOP][-1:]


def _wall(launch: Launch, own: _Steps) -> _Wall | None:
    ends_s = own.whole_ns.cumsum() / 1e9
    timed_s = float(ends_s[-1]) if len(ends_s) else 0

    def since_loop_s(steps: Ints) -> Floats:
        at = own.steps.searchsorted(steps).clip(max=len(own.steps) - 1)
        return np.where(own.steps[at] == steps, ends_s[at], np.nan)

    if len(own.steps) and np.isfinite(starts_s := launch.logged_s - since_loop_s(launch.steps)).any():
        loop_s = float(starts_s[np.isfinite(starts_s)][0])
        spans = [trail.clock for trail in launch.trails if trail.clock.is_epoch]
        times_s = launch.series.times_s[launch.series.times_s > 0]
        begin_s = np.fmin.reduce([loop_s, *times_s[:1], *(each.first_s for each in spans)])
        done_s = max(loop_s + timed_s, float(np.nanmax(launch.logged_s)))
        end_s = np.fmax.reduce([done_s, *times_s[-1:], *(each.last_s for each in spans)])
        return _Wall(float(begin_s), loop_s, done_s, float(end_s), True)
    trails = [each for each in launch.trails if each.clock.back_s < thresholds.CLOCK_BACK_S]
    trails = [each for each in trails if each.clock.last_s <= each.written_s + thresholds.WIDEST_ZONE_S]
    trails = [each for each in trails if each.clock.first_s < each.clock.last_s]
    if not len(own.steps):
        if not (trail := max(trails, key=lambda each: each.clock.last_s - each.clock.first_s, default=None)):
            return None
        loop_s = float(np.fmin.reduce([trail.clock.last_s, *_loops_s(trail)]))
        return _Wall(trail.clock.first_s, loop_s, loop_s, trail.clock.last_s, trail.clock.is_epoch)
    if not (trail := max(trails, key=lambda each: len(each.steps), default=None)) or not len(trail.steps):
        return None
    # A step's line has no stamp of its own, but it lies between two lines that have.
    first_s, last_s = trail.clock.first_s, trail.clock.last_s
    if not first_s <= trail.before_s[-1]:
        return None
    earliest_s = np.fmax.reduce([*(trail.before_s - since_loop_s(trail.steps))[:3], *_loops_s(trail)])
    latest_s = np.fmin.reduce(trail.after_s - since_loop_s(trail.steps))
    loop_s = float(np.fmin(np.fmax(earliest_s, first_s), latest_s))
    done_s = max(loop_s + timed_s, float(trail.before_s[-1]))
    return _Wall(min(first_s, loop_s), loop_s, done_s, max(done_s, last_s), False)


def _after_last_step(found: Ending, is_last: bool) -> str:
    """The cause of the time between a launch's last step and its last line."""
    if found.state is State.HUNG:
        return HANG
    if found.phase in (VALIDATION, CHECKPOINT):
        return found.phase
    if found.state.is_bad:
        return UNSAVED if is_last else REDONE
    return UNTIMED


@memoize
def goodput(job: Job) -> Goodput:
    if stored := stored_job(job):
        own = stored[1]
        rows = tuple(
            Hours(row.cause, row.time_ns, row.steps)
            for row in own.hours
            if row.cause in CAUSES and row.time_ns > 0
        )
        lives = tuple(Lifetime(each.first_step, each.last_step, each.duration_ns) for each in own.launches)
        return Goodput(
            rows, lives, own.has_clock, own.planned_steps, own.steps_left, own.left_ns, own.interval_advice
        )
    if not job.launches:
        return Goodput()
    all_steps = [_steps_of(launch) for launch in job.launches]
    walls = [_wall(launch, own) for launch, own in zip(job.launches, all_steps, strict=True)]
    times_ns, counts, lifetimes = Counter[str](), Counter[str](), []
    for number, (launch, steps, wall) in enumerate(zip(job.launches, all_steps, walls, strict=True)):
        found, later = endings(job)[number], job.launches[number + 1 :]
        fate, first_lost = _lost_steps(launch, steps.steps, found, later)
        spent_ns = Counter(
            {cause: round(ns.sum()) for cause, ns in steps.parts_ns.items() if cause != TRAINING}
        )
        for cause, part in ((TRAINING, slice(first_lost)), (fate, slice(first_lost, None))):
            spent_ns[cause] += round(steps.parts_ns[TRAINING][part].sum())
            counts[cause] += round(steps.covers[part].sum())
        if wall:
            over_ns = round((wall.done_s - wall.loop_s) * 1e9) - spent_ns.total()
            spent_ns[UNTIMED] += over_ns if over_ns >= thresholds.CLOCK_ERROR_NS else 0
            after_ns, before_ns = (
                round((wall.end_s - wall.done_s) * 1e9),
                round((wall.loop_s - wall.begin_s) * 1e9),
            )
            is_job = len(steps.steps) or found.state.is_bad  # An engine's own log has no start-up to tell.
            waited_ns = min(round(found.waited_s * 1e9), before_ns) if not len(steps.steps) else 0
            spent_ns[START_UP] += before_ns - waited_ns if is_job else 0
            if (
                len(steps.steps) and not found.state.is_bad
            ):  # The bar may count steps whose lines are missing.
                ahead = (progress.last_step(launch) or 0) - int(launch.steps[-1])
                usual_ns = median(steps.parts_ns[TRAINING] / steps.covers)
                trained_ns = min(after_ns, round(ahead * usual_ns))
                spent_ns[TRAINING], after_ns = spent_ns[TRAINING] + trained_ns, after_ns - trained_ns
            spent_ns[_after_last_step(found, not later)] += after_ns + waited_ns if is_job else 0
        elif len(steps.steps):
            spent_ns[HANG] += round(found.waited_s * 1e9)
        if number and wall and (before := walls[number - 1]) and before.is_epoch == wall.is_epoch:
            times_ns[DOWN] += max(round((wall.begin_s - before.end_s) * 1e9), 0)
        times_ns.update(spent_ns)
        ends = (int(launch.steps[0]), int(launch.steps[-1])) if len(launch.steps) else (None, None)
        lifetimes.append(Lifetime(ends[0], ends[1], spent_ns.total() or None))
    hours = tuple(
        Hours(cause, times_ns[cause], counts[cause] if cause in (TRAINING, REDONE, UNSAVED) else None)
        for cause in CAUSES
        if times_ns[cause]
    )
    last = job.launches[-1]
    return Goodput(
        hours,
        tuple(lifetimes),
        all(walls),
        progress.planned_steps(last),
        *_rest(last, all_steps[-1], endings(job)[-1]),
        _interval_advice(job, all_steps, times_ns),
    )


def _lost_steps(launch: Launch, steps: Ints, found: Ending, later: tuple[Launch, ...]) -> tuple[str, int]:
    """Whether the steps that were not kept were run again or lost, and the position of the first."""
    if firsts := [each.steps[0] for each in later if len(each.steps)]:
        return REDONE, int(steps.searchsorted(min(firsts)))
    if not later and found.state.is_bad and (found.checkpoint is not None or progress.never_saved(launch)):
        return UNSAVED, int(steps.searchsorted(-1 if found.checkpoint is None else found.checkpoint, "right"))
    return UNSAVED, len(steps)


def _rest(launch: Launch, own: _Steps, found: Ending) -> tuple[int | None, int | None]:
    """The planned steps still to run, and their time at the latest pace, with saves and validation."""
    left = progress.steps_left(launch)
    if found.state is State.FINISHED:
        return (None if left is None else 0), None
    if not left or not len(own.steps):
        return left, None
    if found.state.is_bad and found.checkpoint is not None:
        left += max((progress.last_step(launch) or 0) - found.checkpoint, 0)
    elif found.state.is_bad and progress.never_saved(launch):
        left = progress.planned_steps(launch) or left
    every_ns = (own.parts_ns[TRAINING] + own.parts_ns.get(UNTIMED, 0)) / own.covers
    rare_ns = sum(own.parts_ns[cause].sum() for cause in (VALIDATION, CHECKPOINT) if cause in own.parts_ns)
    # Slow steps that keep coming will come again, and a single one will not.
    rows = np.arange(len(every_ns))[steady_stretch(every_ns)]
    rows = rows[-max(thresholds.FORECAST_ROWS, len(every_ns) // 4) :]
    most_ns = np.quantile(every_ns[rows], thresholds.RECURRING_QUANTILE, method="lower")
    if len(rows) < thresholds.FEW_FORECAST_ROWS and own.covers[-1] > 1:
        most_ns = max(most_ns, every_ns[-1])
    each_ns = np.average(every_ns[rows].clip(max=most_ns), weights=own.covers[rows])
    return left, round(left * (each_ns + rare_ns / own.covers.sum()))


def _interval_advice(job: Job, all_steps: list[_Steps], times_ns: Counter[str]) -> str:
    """By Young's rule, which takes a failure to be as likely in one step as in another."""
    costs_ns = np.concatenate([own.parts_ns.get(CHECKPOINT, np.zeros(0)) for own in all_steps])
    lost_ns = times_ns[REDONE] + times_ns[UNSAVED]
    failures = len(job.launches) - 1 + endings(job)[-1].state.is_bad
    if not failures or not (costs_ns > 0).any():
        return ""
    count = sum(own.covers.sum() for own in all_steps)
    save_ns = float(np.median(costs_ns[costs_ns > 0]))
    step_ns = sum(own.parts_ns[TRAINING].sum() for own in all_steps) / count
    best = max(round(math.sqrt(2 * count * save_ns / max(failures * step_ns, 1))), 1)
    saves = [each for launch in job.launches if (each := progress.checkpoints(launch)) is not None]
    strides = np.diff(np.unique(np.concatenate([[job.launches[0].steps[0] - 1], *saves])))
    used = job.settings.count(Meaning.CHECKPOINT_INTERVAL) or (np.median(strides) if len(strides) else best)
    expected_ns = count / best * save_ns + failures * best / 2 * step_ns
    actual_ns = lost_ns + times_ns[CHECKPOINT]
    is_other = max(best / used, used / best) >= thresholds.OTHER_INTERVAL_FACTOR
    if not is_other or actual_ns - expected_ns < thresholds.NOTABLE_SHARE * times_ns.total():
        return ""
    key = job.settings.key(Meaning.CHECKPOINT_INTERVAL)
    every = "every step" if best == 1 else f"every {plural(best, 'step')}"
    return (
        f"Saves and lost steps cost {duration(actual_ns)}. A checkpoint {every}{f' ({key})' if key else ''} "
        f"would have cost about {duration(expected_ns)}."
    )
