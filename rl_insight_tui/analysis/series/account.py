"""The account and the verdict of a run that has only logs.

A log shows how long a phase took, and not how busy the devices were in it. So `compute` is here the
whole time of the phases in which a model runs.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import own_steps_ns, step_costs
from rl_insight_tui.analysis.series.rollout import Rollout
from rl_insight_tui.analysis.series.usual import counted_rows, usual_rows
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import duration, percent, plural, rate
from rl_insight_tui.frameworks.evident import SUMMED
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT, START_UP
from rl_insight_tui.frameworks.timers import ENV_STEP, THROUGHPUT
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

_PHASES_NAMED = 3
_PLAIN_NAMES = {
    ROLLOUT: "generation",
    "actor_compute_log_prob": "the actor's log-probs",
    "ref_compute_log_prob": "the reference's log-probs",
    "actor_update": "the actor's update",
    "critic_update": "the critic's update",
    "update_weights": "weight sync",
    START_UP: "start-up",
    "checkpoint": "saving a checkpoint",
}


def shown_costs(run: Run, log: Log) -> dict[tuple[str | None, str], Ints]:
    """Without the phases that a filter took from the log's lane."""
    costs = step_costs(log)
    shown = {run.phase_name(phase) for phase in np.unique(run.lane(log.lane or "").spans.phase).tolist()}
    is_renamed = not any(phase in shown for phase, _ in costs if phase)  # by the user's rules
    return costs if is_renamed else {key: times_ns for key, times_ns in costs.items() if key[0] in shown}


def log_account(run: Run, log: Log, steps: Collection[int] | None = None) -> pl.DataFrame:
    """ACCOUNT rows that add up to the log's mean step."""
    rows = np.array(log.shown_rows, np.int64)
    rows = counted_rows(log) if steps is None else rows[np.isin(log.steps[rows], list(steps))]
    weights = log.timers.covers[rows] / log.timers.covers[rows].mean() if len(rows) else np.zeros(0)
    sums_ns = {key: round(float(times_ns[rows] @ weights)) for key, times_ns in shown_costs(run, log).items()}
    # Rounding the running total keeps the sum whole.
    means_ns = np.diff(np.cumsum([0, *sums_ns.values()]) // max(1, len(rows))).tolist()
    found = [
        (log.name, *key, ns, ns / sum(means_ns)) for key, ns in zip(sums_ns, means_ns, strict=True) if ns
    ]
    return pl.DataFrame(found, causes.ACCOUNT, orient="row")


def usual_share(log: Log, times_ns: Floats) -> float:
    """The share of the usual step that some time takes, which has a value for each row of the log."""
    rows = usual_rows(log)
    return median(times_ns[rows]) / max(median(own_steps_ns(log)[rows]), 1)


def of_usual(log: Log, times_ns: Floats) -> str:
    """The same in words, such as "60 s of the usual 90 s step (67%)"."""
    rows = usual_rows(log)
    own, step = (duration(median(each[rows])) for each in (times_ns, own_steps_ns(log)))
    step = f"usual {step}" if len(rows) > 1 else step
    return f"{own} of the {step} {log.timers.whole.name} ({percent(usual_share(log, times_ns))})"


def log_verdict(run: Run, log: Log) -> tuple[str, float, str]:
    """The largest cause of the mean step, its share, and a sentence on how a usual step divides."""
    totals = log_account(run, log).group_by("cause", maintain_order=True).agg(pl.sum("share"))
    shares: dict[str, float] = dict(totals.rows())
    cause = max(
        (c for c in shares if c in causes.OF_THE_JOB), key=shares.__getitem__, default=causes.UNEXPLAINED
    )
    return cause, shares.get(cause, 0), _usual_step(run, log)


class UsualPart(NamedTuple):
    name: str
    phase: str | None
    cause: str
    time_ns: float


def usual_parts(run: Run, log: Log) -> tuple[float, list[UsualPart]]:
    """The usual step and its parts, the longest first. Each is a median, so they need not add up."""
    rows, costs = usual_rows(log), shown_costs(run, log)
    apart = {timer.phase for timer in log.timers.timers if timer.occasional and timer.phase}
    costs = {key: times_ns for key, times_ns in costs.items() if key[0] not in apart} or costs
    parts = [UsualPart(_name(log, *key), *key, median(times_ns[rows])) for key, times_ns in costs.items()]
    step_ns = median(np.sum([times_ns[rows] for times_ns in costs.values()], axis=0))
    return step_ns, sorted(parts, key=lambda part: -part.time_ns)


def _usual_step(run: Run, log: Log) -> str:
    noun, (step_ns, parts) = log.timers.whole.name, usual_parts(run, log)
    lead = f"A usual {noun} takes {duration(step_ns)}"
    if run.options.phases:
        lead = f"These phases take {duration(step_ns)} of a usual {noun}"
    elif not log.is_paced and len(log.steps) == 1 < log.timers.covers[0] and not log.timers.timers:
        first = "first " if log.steps[0] < log.series.steps.max(initial=0) else ""
        lead = (
            f"Its {first}{plural(round(log.timers.covers[0]), noun)} took {duration(step_ns)} each on average"
        )
    elif log.is_paced:
        return f"{_whole_pace(log)}{_whole_shares(log)}."
    if not any(part.phase for part in parts):
        return f"{lead}{_about_rollout(Rollout(log, usual_rows(log)))}; the log has no known timer inside it."
    step_ns = max(step_ns, 1)
    named = [p for p in parts[:_PHASES_NAMED] if p.time_ns / step_ns >= thresholds.NOTABLE_SHARE] or parts[:1]
    listed = ", ".join(f"{part.name} {percent(part.time_ns / step_ns)}" for part in named)
    generates = any((part.phase, part.cause) == (ROLLOUT, causes.COMPUTE) for part in named)
    detail = _about_rollout(Rollout(log, usual_rows(log))) if generates else ""
    return f"{lead}: {listed}{detail}."


class WholePace(NamedTuple):
    """The mean over the whole run is certain, however its rows scatter, so a paced log is told by it."""

    step_ns: float
    throughput: float | None  # It is in the unit of the log's measure.
    is_steady: bool  # No part of the run is much slower than another.
    spread_ns: tuple[float, float] | None  # Most steps lie between these, if they differ widely all along.


@memoize
def whole_pace(log: Log) -> WholePace:
    rows, throughput = list(log.kept), None
    times_ns, covers = log.timers.whole.spent[rows], log.timers.covers[rows]
    step_ns, count = float(times_ns @ covers / covers.sum()), min(thresholds.STEADY_PARTS, len(rows))
    means_ns = [
        times_ns[e] @ covers[e] / covers[e].sum() for e in np.array_split(np.arange(len(rows)), count)
    ]
    is_steady = bool(
        count >= thresholds.MIN_STEPS and max(means_ns) < thresholds.STEADY_FACTOR * min(means_ns)
    )
    if speed := log.timers.measure(THROUGHPUT):
        speeds, weights = np.array(speed.values)[rows], times_ns * covers
        if log.timers.whole.name == ENV_STEP:
            throughput = 1e9 / max(step_ns, 1)
        elif (is_known := (speeds > 0) & (weights > 0)).any():
            throughput = float(np.average(speeds[is_known], weights=weights[is_known]))
    if is_steady and not log.is_quick and (covers == 1).all() and len(rows) >= thresholds.NEIGHBOURS:
        short_ns, long_ns = np.quantile(own_steps_ns(log)[rows], [0.1, 0.9])
        if long_ns > thresholds.UNEVEN_FACTOR * short_ns:
            return WholePace(step_ns, throughput, False, (short_ns, long_ns))
    return WholePace(step_ns, throughput, is_steady, None)


def _whole_pace(log: Log) -> str:
    found = whole_pace(log)
    pace, took = log.pace(found.step_ns), duration(found.step_ns * log.timers.covers[list(log.kept)].sum())
    if found.throughput and not log.is_quick and (speed := log.timers.measure(THROUGHPUT)):
        pace += f" ({rate(found.throughput)} {speed.unit})"
    if found.spread_ns:
        took += f", with no trend, and mostly between {' and '.join(map(duration, found.spread_ns))}"
    if log.timers.whole.key == SUMMED:
        return f"It has no clock, and what it timed averaged {pace} over {took}"
    return f"It ran at a steady {pace} for {took}" if found.is_steady else f"It averaged {pace} over {took}"


def _whole_shares(log: Log) -> str:
    """How all of that time divides, if a timer has a notable share of it."""
    rows, spent_ns = list(log.kept), Counter[str | None]()
    for (phase, _), times_ns in step_costs(log).items():
        spent_ns[phase] += round(float(times_ns[rows] @ log.timers.covers[rows]))
    least_ns = thresholds.NOTABLE_SHARE * spent_ns.total()
    named = [(phase, ns) for phase, ns in spent_ns.most_common(_PHASES_NAMED) if ns >= least_ns]
    if not any(phase for phase, _ in named):
        return ""
    return ": " + ", ".join(f"{_name(log, phase, '')} {percent(ns, spent_ns.total())}" for phase, ns in named)


def plain_name(log: Log, phase: str) -> str:
    """A phase, or a kind of occasional work, as a sentence names it."""
    timer = next((timer.name for timer in log.timers.timers if timer.phase == phase), phase)
    kind = log.framework.logs.occasional.get(timer, phase)
    return _PLAIN_NAMES.get(kind, kind)


def _name(log: Log, phase: str | None, cause: str) -> str:
    if cause in (causes.PROFILER, causes.WAIT_POOL):
        return "the profiler" if cause == causes.PROFILER else "waiting for rollout"
    if phase == ROLLOUT and cause == causes.DRIVER:
        return "weight sync" if median(log.logged(Key.ENGINE_SYNC)) else "waiting for tools"
    return plain_name(log, phase) if phase else "time in no timer"


def _about_rollout(rollout: Rollout) -> str:
    if rollout.at_cap >= thresholds.MANY_AT_CAP:
        return f"; {percent(rollout.at_cap)} of responses run to the length cap"
    return f"; {turns}" if (turns := rollout.about_turns()) else ""
