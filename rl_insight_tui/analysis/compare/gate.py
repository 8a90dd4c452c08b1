"""Whether the second run can be shown not to be slower than the first."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account.breakdown import NOT_CAPTURED
from rl_insight_tui.analysis.compare import thresholds
from rl_insight_tui.analysis.compare.rows import is_by_call, missing_stages
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.compare.work import work_of
from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.analysis.series.steps import TRAINING, StepTimes
from rl_insight_tui.analysis.series.thresholds import STEPS_FOR_USUAL
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.frameworks.timers import UNTIMED
from rl_insight_tui.store.lane_names import name_lanes

# Problems that lose no file, and still leave a part of the step unseen.
_HOLES = ("missing_capture", "missing_rollout")
_BROKEN = (State.FAILED, State.HUNG)
_NO_COMMON_STEP = "the runs have no step in common; choose the steps to compare with --before and --after"


class Gate(NamedTuple):
    outcome: Literal["passed", "slower", "open"]
    reasons: list[str]


def gate(before: Side, after: Side, limit: Fraction) -> Gate:
    """Judges two sides that `pairing` has made alike."""
    doubts = [*_losses(before, after), *_bad_ending(before, after)]
    has_logs = bool(before.logged_step_ns and after.logged_step_ns)
    if before.logged and after.logged and has_logs:
        if slower := list(_slower_parts(before.logged, after.logged, limit)):
            return Gate("slower", slower)
        doubts += _new_parts(before.logged, after.logged, limit)
        doubts += _too_few_steps(before, after, limit)
        doubts += _only_one_clock(before, after, limit)
        doubts += _less_work(before, after, limit)
    if before.run.is_log_only or after.run.is_log_only or not after.shares_steps:
        if not has_logs:
            is_mixed = before.run.is_log_only != after.run.is_log_only and not (
                before.logged and after.logged
            )
            doubts.append("one run has only a log, and the other none" if is_mixed else _NO_COMMON_STEP)
        return Gate("open" if doubts else "passed", doubts)
    if is_by_call(before, after):
        return Gate("open", ["the captures have no steps and hold different work, so no step time compares"])
    whole = _grew("the step time", before.step_ns, after.step_ns, limit)
    captured = _grew("the captured part of the step", _captured_ns(before), _captured_ns(after), limit)
    if whole and captured and not missing_stages(before, after):
        return Gate("slower", whole)
    doubts += (f"{text}, though the whole step did not" for text in captured if not whole)
    if not has_logs:  # which would have timed all that the traces lack
        if not whole and (
            usual := _median_grew("the median step", before.step_times, after.step_times, limit)
        ):
            doubts += (f"{text}, though the mean step did not" for text in usual)
        doubts += _holes(Side.of(before.asked, before.whole), Side.of(after.asked, after.whole))
        one, other = _periods_ns(before, after)
        unseen = whole or _grew("the time from one step's start to the next", one, other, limit)
        doubts += [f"{text}, in time that one run did not capture; add both runs' logs" for text in unseen]
    return Gate("open" if doubts else "passed", doubts)


def _grew(what: str, before_ns: float | None, after_ns: float | None, limit: Fraction) -> list[str]:
    if not before_ns or not after_ns or round(after_ns) - round(before_ns) <= limit * round(before_ns):
        return []
    change = f"{after_ns / before_ns - 1:+.1%} ({duration(before_ns)} to {duration(after_ns)})"
    return [f"{what} changed by {change}, above {float(limit * 100):g}%"]


def _median_grew(what: str, before: StepTimes, after: StepTimes, limit: Fraction) -> list[str]:
    """Reports a median that grew.

    A few long steps in A raise its mean, and would hide that B is slower in all the others.
    """
    if min(len(before.steps), len(after.steps)) < STEPS_FOR_USUAL:
        return []
    one_ns, other_ns = (float(np.median(each.parts[TRAINING])) for each in (before, after))
    return _grew(what, one_ns, other_ns, limit)


def _slower_parts(before: StepTimes, after: StepTimes, limit: Fraction) -> Iterator[str]:
    """Reports the parts of a step that got slower.

    Training, validation and checkpoints are judged apart, so that none can hide another.
    """
    one_ns, other_ns = (each.usual_mean_ns(TRAINING) for each in (before, after))
    occasional = [part for part in after.parts if part != TRAINING]
    what = "the logged step time" if len(before.parts | after.parts) == 1 else "the logged time of training"
    slower = _grew(what, one_ns, other_ns, limit)
    slower = slower or _median_grew("the median logged step of training", before, after, limit)
    least_ns = min(float(limit), thresholds.LEAST_SHARE) * one_ns
    for part in occasional:
        one, other = before.usual(part), after.usual(part)
        if part not in before.parts or not before.parts[part].any() or not other.any():
            continue
        # What A did only once is all that is known of it, and B's several times are set against that.
        ran_ns = (one if one.any() else before.parts[part]), other
        one_ran, other_ran = (each[each > 0] for each in ran_ns)
        one_ns, other_ns = one_ns + before.mean_of(ran_ns[0]), other_ns + after.mean_of(other)
        added_ns = (other_ran.mean() - one_ran.mean()) * len(other_ran) / len(other)
        if other_ran.min() > one_ran.max() and added_ns > least_ns:
            slower += _grew(f"each {part}", one_ran.mean(), other_ran.mean(), limit)
    # More frequent checkpoints, or several parts that each grew a little, show only in the sum.
    yield from slower or _grew("the logged step time", one_ns, other_ns, limit)


def _new_parts(before: StepTimes, after: StepTimes, limit: Fraction) -> Iterator[str]:
    """Reports what B does again and again and A never does, which has nothing to be compared with."""
    new = [part for part in after.parts if after.usual(part).any() and not np.any(before.parts.get(part, 0))]
    new_ns = sum(after.usual_mean_ns(part) for part in new)
    if new and after.mean_ns > (1 + limit) * sum(before.usual_mean_ns(part) for part in after.parts):
        yield f"only B has {' and '.join(new)}, which adds {duration(new_ns)} to its mean step"


def _bad_ending(before: Side, after: Side) -> Iterator[str]:
    """Reports a bad ending of B.

    A step that never ended is slower than any. It is not judged if the user chose other steps.
    """
    ends = [ending(side.whole) for side in (before, after)]
    if ends[1].state not in _BROKEN or before.whole is after.whole or after.asked.options.steps:
        return
    if ends[0].state not in _BROKEN or (ends[0].step or 0) > (ends[1].step or 0):
        where = "" if ends[1].step is None else f" in step {ends[1].step}"
        yield f"B {ends[1].state}{where}; choose the steps to compare with --steps"


def _too_few_steps(before: Side, after: Side, limit: Fraction) -> Iterator[str]:
    """Reports that the sides share too few steps.

    Among a few shared steps, one warm-up sets the mean, and they do not speak for B's other steps.
    """
    if not before.logged or not after.logged:
        return
    if (count := min(len(before.logged.steps), len(after.logged.steps))) >= STEPS_FOR_USUAL:
        return
    every = [Side.of(side.asked, side.whole).logged for side in (before, after)]
    for what, pair in (("those", (before.logged, after.logged)), ("all steps", every)):
        one_ns, other_ns = (each and float(np.median(each.parts[TRAINING])) for each in pair)
        if grew := _grew(f"the median of {what}", one_ns or None, other_ns or None, limit):
            yield f"the runs share only {plural(count, 'step')}, and {grew[0]}"
            return


def _only_one_clock(before: Side, after: Side, limit: Fraction) -> Iterator[str]:
    """Reports growth that a missing clock would hide.

    A's clock adds what no timer covers. If B has no clock, that time is unknown there, and not gone.
    """
    one, other = before.run.log, after.run.log
    if not (one and other and before.logged and after.logged) or other.timers.has_clock:
        return
    if (untimed := one.timers.timer(UNTIMED)) and not other.timers.timer(UNTIMED):
        untimed_ns = untimed.spent[one.steps.searchsorted(before.logged.steps)]
        timed_ns = before.logged.mean_of((before.logged.usual(TRAINING) - untimed_ns).clip(0))
        grew = _grew("what the timers cover", timed_ns, after.logged.usual_mean_ns(TRAINING), limit)
        yield from (f"{text}, and only A has a clock for the rest" for text in grew)


def _less_work(before: Side, after: Side, limit: Fraction) -> Iterator[str]:
    """Reports that B is slower for each token.

    A run whose responses collapse has quick steps, however slowly it works.
    """
    one, other = work_of(before).tokens, work_of(after).tokens
    if (
        not (one and other and before.logged and after.logged)
        or other / one > 1 - thresholds.OTHER_WORK_SHARE
    ):
        return
    one_ns, other_ns = (each.usual_mean_ns(TRAINING) for each in (before.logged, after.logged))
    for text in _grew("its time for A's tokens", one_ns, other_ns * one / other, limit):
        yield f"B has {other / one:.2f} times the tokens a step, and {text}"


def _captured_ns(side: Side) -> int:
    unseen_ns = pl.col("time_ns").filter(pl.col("phase") == NOT_CAPTURED).sum().over("pool")
    return int(side.breakdown.select((pl.col("step_ns") - unseen_ns).max()).item())


def _periods_ns(*sides: Side) -> list[int | None]:
    """Returns each side's time from step to step.

    Weight sync and checkpoints often lie between the captures of two steps.
    """
    rest_ns = (pl.col("start_ns") - pl.col("end_ns").shift()).filter(pl.col("step").diff() == 1).mean()
    return [side.step_bounds.select(side.step_ns + rest_ns.round().cast(pl.Int64)).item() for side in sides]


def _losses(before: Side, after: Side) -> Iterator[str]:
    for letter, side in zip("AB", (before, after), strict=True):
        if lost := [problem for problem in side.asked.problems if problem.severity is Severity.LOSS]:
            yield f"{letter} lost data, first in {lost[0].path}"


def _uneven_captures(side: Side) -> set[tuple[str, int]]:
    """Returns the stages and steps that fewer lanes recorded than in the side's other steps."""
    spans = side.run.spans.drop_nulls("step")
    stages = [name for name in side.run.phases if known_stage(name)]
    counts = (
        spans.filter(pl.col("phase").is_in(stages)).group_by("phase", "step").agg(lanes=pl.n_unique("lane"))
    )
    every = counts.select("phase").unique().join(spans.select("step").unique(), how="cross")
    lanes = pl.col("lanes").fill_null(0)
    found = every.join(counts, on=["phase", "step"], how="left")
    is_usual = lanes.median().over("phase") > 0  # a stage may also run only now and then
    return set(found.filter(is_usual, lanes < lanes.max().over("phase")).select("phase", "step").rows())


def _holes(before: Side, after: Side) -> Iterator[str]:
    """Yields what makes the traced steps unlike, which is mostly what B lacks and A has."""
    for letter, side in zip("AB", (before, after), strict=True):
        if any(problem.kind == "partial_update" for problem in side.run.problems):
            yield f"{letter} recorded only a part of its update, so its traced step is too short"
    if stages := missing_stages(after, before):
        yield f"B has no capture of {', '.join(stages)}"
    is_traced = not after.run.is_log_only and not any(lane.is_actor for lane in after.lanes)
    counts = [Counter(problem.kind for problem in side.run.problems) for side in (before, after)]
    for problem in after.run.problems:
        if problem.kind in _HOLES and counts[1][problem.kind] > counts[0][problem.kind] and not stages:
            yield f"in B, {problem.message}"
    if not stages and is_traced and (uneven := _uneven_captures(after) - _uneven_captures(before)):
        yield "B lacks captures of {} in step {}".format(*min(uneven))
    # The lane that is gone may have been the slowest. A job that states a smaller size lacks none.
    sizes = [
        max((capture.world_size or 0 for capture in side.run.captures), default=0) for side in (before, after)
    ]
    ranks = {(lane.pool, lane.rank) for lane in after.whole.lanes}
    gone = [a for a in before.whole.lanes if a.rank is not None and (a.pool, a.rank) not in ranks]
    if gone and len(after.whole.lanes) < len(before.whole.lanes) and not 0 < sizes[1] < sizes[0]:
        yield f"B has no capture of {name_lanes(gone)}"
