"""A run's verdict in a few words, for a list. It goes in the verdict's order, and never cuts a sentence."""

import numpy as np

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.account.verdict import verdict
from rl_insight_tui.analysis.job.model import Ending
from rl_insight_tui.analysis.series.account import plain_name, whole_pace
from rl_insight_tui.analysis.series.costs import own_steps_ns, step_costs
from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.analysis.series.thresholds import MIN_STEPS, UNEVEN_FACTOR
from rl_insight_tui.analysis.series.usual import counted_rows, usual_rows
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import median
from rl_insight_tui.base.text import numbered, percent
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.leading import leading_change, leading_loss
from rl_insight_tui.findings.steps.loss import SLOW_STEP, Loss
from rl_insight_tui.findings.steps.waiting import STARVED_POOL
from rl_insight_tui.findings.verdict import has_culprit, main_finding
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import SHORT_NAMES
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

COLLAPSED = "the policy collapsed"
_LEAST_SHARE = 0.1  # A phase that takes less is not what a run is about.
# Other kinds of finding read well as they are spelt.
_KINDS = {
    "collapse": COLLAPSED,
    STARVED_POOL: "a pool is starved",
    "no_signal": "the reward teaches nothing",
    "at_cap": "responses hit the length cap",
    "untimed": "time outside the timers",
    "memory_growth": "memory keeps growing",
    "cache_full": "the KV cache is full",
    "setting": "a setting slows it",
    "slow_update": "slow update",
}
_RANKS_NAMED = 3
_CAUSES = {
    causes.COMPUTE: "compute",
    causes.COPY: "copies",
    causes.TRANSFER: "transfers",
    causes.COMM: "communication",
    causes.WAIT_RANK: "waits for ranks",
    causes.PIPELINE: "pipeline waits",
    causes.WAIT_POOL: "waits for a pool",
    causes.LAUNCH: "waits for launches",
    causes.HOST: "host work",
    causes.DRIVER: "waits for the driver",
}


def headline(run: Run, ending: Ending) -> str:
    if ending.state.is_bad:
        culprit = f", {_ranks(ending.ranks)}" if ending.ranks and "rank" not in ending.brief else ""
        return ending.brief + culprit
    if not run.drawn_lanes:
        return _of_no_steps(run)
    return _of_log(run.log) if run.log and run.is_log_only else _of_traces(run)


def _of_no_steps(run: Run) -> str:
    if not (launches := run.job.launches):
        return "no step logged"
    last = launches[-1]
    if last.settings.values.get(last.likely_framework.job.only_validates):
        return "only validated"
    return "steps with no times" if last.untimed_rows else "no step logged"


def _ranks(ranks: tuple[int, ...]) -> str:
    return numbered("rank", ranks) if len(ranks) <= _RANKS_NAMED else f"{len(ranks):,} ranks"


def _named(kind: str, phase: str | None) -> str:
    words, short = kind.replace("_", " "), SHORT_NAMES.get(phase or "", phase)
    return _KINDS.get(kind) or (f"{words} in {short}" if short and short not in kind else words)


def _of_traces(run: Run) -> str:
    if run.log and run.log.kept and (change := leading_change(run.log)):
        return _of_loss(run.log, change)
    if top := main_finding(run):
        is_culprit = top.ranks and has_culprit(run, top)
        return _named(top.kind, top.phase) + (f", {_ranks(top.ranks)}" if is_culprit else "")
    judged = verdict(run)
    words = _CAUSES.get(judged.cause)
    return f"{words} {percent(judged.share)}" if words else "no device work recorded"


def _of_log(log: Log) -> str:
    if loss := leading_loss(log):
        return _of_loss(log, loss)
    shares = _phase_shares(log)
    longest = max(shares, key=shares.__getitem__, default=None)
    if longest is None or shares[longest] < _LEAST_SHARE:
        return _of_undivided(log)
    return f"{_phase_name(log, longest)} takes {percent(shares[longest])}"


def _phase_shares(log: Log) -> dict[str, float]:
    """Returns the shares that the verdict gives: those of a usual step, or of all the time of a paced log."""
    by_phase: dict[str, Ints] = {}
    apart = () if log.is_paced else {timer.phase for timer in log.timers.timers if timer.occasional}
    for (phase, _), times_ns in step_costs(log).items():
        if phase and phase not in apart:
            by_phase[phase] = by_phase[phase] + times_ns if phase in by_phase else times_ns
    if not log.is_paced:
        rows = usual_rows(log)
        step_ns = max(median(own_steps_ns(log)[rows]), 1)
        return {phase: median(times_ns[rows]) / step_ns for phase, times_ns in by_phase.items()}
    rows = ints(log.kept)
    covers = log.timers.covers[rows]
    whole_ns = max(float(log.timers.whole.spent[rows] @ covers), 1)
    return {phase: float(times_ns[rows] @ covers) / whole_ns for phase, times_ns in by_phase.items()}


def _phase_name(log: Log, phase: str) -> str:
    is_occasional = any(timer.occasional and timer.phase == phase for timer in log.timers.timers)
    return plain_name(log, phase) if is_occasional else SHORT_NAMES.get(phase, phase)


def _of_undivided(log: Log) -> str:
    """Where no timer divides a step, what tells runs apart is how the reward went, or else the pace."""
    rewards = log.logged(Key.REWARD)[list(log.kept)]
    if count := len(known := rewards[np.isfinite(rewards)]) // 4:
        return f"reward {amount(known[:count].mean())} to {amount(known[-count:].mean())}"
    if len(log.kept) < MIN_STEPS:
        return "only a total is timed" if len(log.kept) == 1 < log.timers.covers[0] else "too short to judge"
    if log.is_paced:
        return "steady pace" if whole_pace(log).is_steady else "uneven pace"
    times_ns = np.sort(own_steps_ns(log)[usual_rows(log)])
    is_uneven = times_ns[-1 - len(times_ns) // 10] > UNEVEN_FACTOR * times_ns[len(times_ns) // 10]
    return "uneven pace" if is_uneven else "steady pace"


def _of_loss(log: Log, loss: Loss) -> str:
    if loss.kind == STARVED_POOL:  # Only the trainer's wait makes a step longer.
        return "waits for rollout" if loss.can_estimate else "the rollout pool idles"
    if loss.kind != SLOW_STEP:
        if loss.phase and any(t.occasional and t.phase == loss.phase for t in log.timers.timers):
            rows = counted_rows(log)
            covers = log.timers.covers[rows]
            share = percent(float(loss.lost_ns[rows] @ covers), float(log.timers.whole.spent[rows] @ covers))
            return f"{loss.kind} takes {share}"
        return _named(loss.kind, loss.phase)
    if not loss.lost_ns.any():
        return _named(loss.kind, loss.phase)
    what, steps = SHORT_NAMES.get(loss.phase or "", loss.phase), log.steps[np.flatnonzero(loss.lost_ns)]
    if loss.course is Course.DRIFT:
        return f"{what or 'the step'} keeps growing"
    slow = f"slow {what}" if what else "slow"
    if loss.course is Course.SHIFT:
        if steps[-1] == log.steps[log.kept[-1]]:
            return f"{slow} since step {log.first_steps[loss.lost_ns > 0][0]:,}"
        return f"{slow} in steps {steps[0]}-{steps[-1]}"
    if log.timers.covers[loss.lost_ns > 0].max() > 1:  # Its rows do not say which of their steps was slow.
        return f"{slow} near step {steps[0]:,}" if len(steps) == 1 else f"{slow} {len(steps):,} times"
    return f"{slow} in step {steps[0]}" if len(steps) == 1 else f"{slow} in {len(steps):,} steps"
