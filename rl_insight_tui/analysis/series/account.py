"""The account and the verdict of a run that has only logs.

A log shows how long a phase took, and not how busy the devices were in it. So `compute` is here the
whole time of the phases in which a model runs.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import comparable_rows, step_costs
from rl_insight_tui.analysis.series.rollout import Rollout
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import mean
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT, SAMPLING
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

_PLAIN_NAMES = {
    ROLLOUT: "generation",
    "actor_compute_log_prob": "the actor's log-probs",
    "ref_compute_log_prob": "the reference's log-probs",
    "actor_update": "the actor's update",
    "critic_update": "the critic's update",
    "update_weights": "weight sync",
    "checkpoint": "saving checkpoints",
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
    rows = rows if steps is None else rows[np.isin(log.steps[rows], list(steps))]
    sums_ns = {key: int(times_ns[rows].sum()) for key, times_ns in shown_costs(run, log).items()}
    # Rounding the running total keeps the sum whole.
    means_ns = np.diff(np.cumsum([0, *sums_ns.values()]) // max(1, len(rows))).tolist()
    found = [
        (log.name, *key, ns, ns / sum(means_ns)) for key, ns in zip(sums_ns, means_ns, strict=True) if ns
    ]
    return pl.DataFrame(found, causes.ACCOUNT, orient="row")


def log_verdict(run: Run, log: Log) -> tuple[str, float, str]:
    """The largest cause, its share and a sentence."""
    rows = log_account(run, log).sort("time_ns", descending=True, maintain_order=True)
    step = f"the {duration(sum(rows['time_ns']))} {log.timers.whole.name}"
    totals = rows.group_by("cause", maintain_order=True).agg(pl.sum("share")).sort("share", descending=True)
    shares: dict[str, float] = dict(totals.rows())
    of_the_job = [cause for cause in shares if cause in causes.OF_THE_JOB]
    if not of_the_job:
        return causes.UNEXPLAINED, shares.get(causes.UNEXPLAINED, 0), f"No known timer divides {step}."
    cause, rollout = of_the_job[0], Rollout(log, comparable_rows(log, log.shown_rows))
    own = rows.filter(cause=cause).select("phase", "share").rows()
    named = [
        f"{_name(log, phase, cause)} {percent(share)}"
        for phase, share in own[:3]
        if share >= thresholds.NOTABLE_SHARE
    ]
    share, listed = percent(shares[cause]), ", ".join(named or [_name(log, own[0][0], cause)])
    work = "Sampling and learning" if SAMPLING in run.phases else "Generation and training"
    if cause == causes.WAIT_POOL:
        message = f"The trainer waits for rollout in {share} of {step}{_about_pools(rollout)}"
    elif cause == causes.DRIVER and percent(own[0][1]) != share:
        message = f"Work outside {work.lower()} takes {share} of {step}: {listed}"
    else:
        message = f"{work} take {share} of {step}: {listed}"
        if percent(own[0][1]) == share:
            message = f"{share} of {step} goes to {_name(log, own[0][0], cause)}"
        message += (
            _about_rollout(rollout)
            if any(p == ROLLOUT and s >= 2 * thresholds.NOTABLE_SHARE for p, s in own)
            else ""
        )
    for phase, other, part in (
        rows.filter(pl.col("cause") != cause).select("phase", "cause", "share")[:1].rows()
    ):
        if part >= thresholds.NOTABLE_SHARE:
            message += f"; {_name(log, phase, other)} takes {percent(part)}"
    return cause, shares[cause], message + "."


def _name(log: Log, phase: str | None, cause: str) -> str:
    if cause in (causes.PROFILER, causes.WAIT_POOL):
        return "the profiler" if cause == causes.PROFILER else "waiting for rollout"
    if phase == ROLLOUT and cause == causes.DRIVER:
        return "waiting for tools"
    if phase is None:
        return "what no timer covers"
    timer = next((timer.name for timer in log.timers.timers if timer.phase == phase), phase)
    kind = log.framework.logs.occasional.get(timer, phase)
    return _PLAIN_NAMES.get(kind, kind)


def _about_rollout(rollout: Rollout) -> str:
    if rollout.at_cap >= thresholds.MANY_AT_CAP:
        return f"; {percent(rollout.at_cap)} of responses run to the length cap"
    if rollout.has_tail:
        slowest, usual = (duration(mean(each)) for each in (rollout.engine_max_ns, rollout.engine_mean_ns))
        return f"; the slowest trajectory takes {slowest} and the mean one {usual}"
    return ""


def _about_pools(rollout: Rollout) -> str:
    idle = mean(rollout.logged(Key.ROLLOUT_IDLE))
    return f", while the rollout pool pauses for {percent(idle)} of its time" if idle >= 0 else ""
