"""Makes two sides alike before they are compared: the steps that both have, and no rare event."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.opening import Runs
from rl_insight_tui.analysis.series.steps import StepTimes
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.text import numbered
from rl_insight_tui.loader.options import Numbers
from rl_insight_tui.store.run import Run

Narrow = Callable[[int, Numbers], Run]  # gives the run of side 0 or 1 again, with only these steps


def sides_of_runs(runs: Runs, *numbers: int) -> tuple[Side, Side]:
    """Returns two whole runs of one load, by the numbers that `--run` takes."""
    sides = [Side.of(run := runs.chosen(number), run) for number in numbers]
    return paired(sides, lambda at, steps: runs.narrowed(steps=steps).chosen(numbers[at]), by_number=True)


def paired(sides: Sequence[Side], narrow: Narrow, by_number: bool) -> tuple[Side, Side]:
    """Makes two sides comparable.

    `by_number` sets each step against the same step. Without it, the user chose each side's steps.
    """
    times = [side.step_times for side in sides]
    logs = [side.logged for side in sides]
    if by_number and logs[0] and logs[1]:
        logs = list(_shared(logs[0], logs[1]))
    shared, share_steps = times, True
    if by_number and all(side.steps for side in sides) and sides[0].is_numbered == sides[1].is_numbered:
        found = _shared(*times)
        if share_steps := all(len(each.steps) for each in found):
            shared = list(found)
    outliers = [each.outliers() for each in shared]
    made = []
    for at, side in enumerate(sides):
        remarks = [f"Left out as a rare event: {event}." for event in outliers[at]]
        if unshared := np.setdiff1d(times[at].steps, shared[at].steps).tolist():
            remarks.append(f"Left out, as only this side has it to compare: {numbered('step', unshared)}.")
        if not share_steps and at:
            remarks.append("The runs have no step in common, so different steps are compared.")
        if log := logs[at]:
            named = {event.step for event in outliers[at]}
            others = (event for event in log.rare_events() if event.step not in named)
            remarks += [f"A rare event, which decides nothing: {event}." for event in others]
        rare = {event.step for own in (outliers if by_number else [outliers[at]]) for event in own}
        kept = set(shared[at].steps.tolist()) - rare
        is_narrowed = bool(kept and (unshared or rare & set(side.steps)))
        made.append(
            replace(
                side,
                run=narrow(at, _as_ranges(kept, side.steps)) if is_narrowed else side.run,
                asked=side.run,
                logged=logs[at],
                shares_steps=share_steps,
                remarks=tuple(remarks),
            )
        )
    return made[0], made[1]


def _shared(one: StepTimes, other: StepTimes) -> tuple[StepTimes, StepTimes]:
    """Runs that log at different intervals share the stretch of steps that both cover."""
    if one.stride == other.stride == 1 or not (len(one.steps) and len(other.steps)):
        return one.among(other.steps), other.among(one.steps)
    after = max(each.steps[0] - each.stride for each in (one, other))
    last = min(one.steps[-1], other.steps[-1])

    def within(times: StepTimes) -> StepTimes:
        return times.where((times.steps - times.stride >= after) & (times.steps <= last))

    return within(one), within(other)


def _as_ranges(kept: Collection[int], steps: Sequence[int]) -> Numbers:
    """Returns steps as ranges.

    A range runs on over the numbers that the side lacks, so that a sparse log needs few.
    """
    every: Ints = np.array(steps)
    edges = np.flatnonzero(np.diff(np.isin(every, list(kept)), prepend=False, append=False)).reshape(-1, 2)
    return Numbers(tuple(range(steps[first], steps[stop - 1] + 1) for first, stop in edges.tolist()))
