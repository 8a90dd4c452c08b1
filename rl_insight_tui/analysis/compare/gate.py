"""Whether the second run can be shown not to be slower than the first."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import Literal, NamedTuple

import polars as pl

from rl_insight_tui.analysis.account.breakdown import NOT_CAPTURED
from rl_insight_tui.analysis.compare.rows import is_by_call, missing_stages
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import duration
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.store.lane_names import name_lanes

# Problems that lose no file, and still leave a part of the step unseen.
_HOLES = ("missing_capture", "missing_rollout")


class Gate(NamedTuple):
    outcome: Literal["passed", "slower", "open"]
    reasons: list[str]


def gate(before: Side, after: Side, limit: Fraction) -> Gate:
    def grew(what: str, before_ns: int | None, after_ns: int | None) -> list[str]:
        if not before_ns or not after_ns or after_ns - before_ns <= limit * before_ns:
            return []
        change = f"{after_ns / before_ns - 1:+.1%} ({duration(before_ns)} to {duration(after_ns)})"
        return [f"{what} changed by {change}, above {float(limit * 100):g}%"]

    has_logs = bool(before.logs and after.logs)
    if logged := grew("the logged step time", before.logged_step_ns, after.logged_step_ns):
        return Gate("slower", logged)
    if before.run.is_log_only != after.run.is_log_only:
        doubts = list(_losses(before, after)) if has_logs else ["one run has only a log, and the other none"]
        return Gate("open" if doubts else "passed", doubts)
    if is_by_call(before, after):
        return Gate("open", ["the captures have no steps and hold different work, so no step time compares"])
    whole = grew("the step time", before.step_ns, after.step_ns)
    captured = grew("the captured part of the step", _captured_ns(before), _captured_ns(after))
    if whole and captured and not missing_stages(before, after):
        return Gate("slower", whole)
    doubts = [
        *_losses(before, after),
        *(f"{text}, though the whole step did not" for text in captured if not whole),
    ]
    if not has_logs:  # which would have timed all that the traces lack
        doubts += _holes(before, after)
        unseen = whole or grew("the time from one step's start to the next", *_periods_ns(before, after))
        doubts += [f"{text}, in time that one run did not capture; add both runs' logs" for text in unseen]
    return Gate("open" if doubts else "passed", doubts)


def _captured_ns(side: Side) -> int:
    unseen_ns = pl.col("time_ns").filter(pl.col("phase") == NOT_CAPTURED).sum().over("pool")
    return int(side.breakdown.select((pl.col("step_ns") - unseen_ns).max()).item())


def _periods_ns(*sides: Side) -> list[int | None]:
    """Weight sync and checkpoints often lie between the captures of two steps."""
    rest_ns = (pl.col("start_ns") - pl.col("end_ns").shift()).filter(pl.col("step").diff() == 1).mean()
    return [side.step_bounds.select(side.step_ns + rest_ns.round().cast(pl.Int64)).item() for side in sides]


def _losses(before: Side, after: Side) -> Iterator[str]:
    for letter, side in zip("AB", (before, after), strict=True):
        if lost := [problem for problem in side.run.problems if problem.severity is Severity.LOSS]:
            yield f"{letter} lost data, first in {lost[0].path}"


def _uneven_captures(side: Side) -> set[tuple[str, int]]:
    """The stages and steps that fewer lanes recorded than in the side's other steps."""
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
    """What B lacks, and A does not lack as well."""
    if stages := missing_stages(after, before):
        yield f"B has no capture of {', '.join(stages)}"
    is_traced = not any(lane.is_log or lane.is_actor for lane in after.lanes)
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
