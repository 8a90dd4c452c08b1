"""The one wording of what a fix saves. The figure that leads is always `saves_ns`, off the mean step."""

from rl_insight_tui.analysis.replay.result import Replay
from rl_insight_tui.analysis.replay.thresholds import MAX_ERROR
from rl_insight_tui.analysis.series.usual import counted_rows
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.findings.triage import Triage
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

_LEAST_SAVING = 0.002  # of a step
_UNSEEN_WAITS = "ranks may wait for one another in calls that could not be matched"
_NO_DIFFERENCE = 0.001  # of the step; less is below the replay's own error
_ALL_STEPS_SHARE = 0.9  # with less of its saving left in the mean, a finding struck only some steps


def _saves(saves_ns: int, is_bound: bool, whole: str) -> str:
    return f"{'at most ' if is_bound else ''}{duration(saves_ns)} of the {whole}"


def _whole(run: Run, step_ns: int | None) -> str:
    return f"{duration(step_ns)} mean step" if step_ns else f"{duration(run.end_ns - run.start_ns)} run"


def _speeds_up(log: Log, saves_ns: int, is_bound: bool) -> str:
    """Words a saving as the run's time and speed, since an environment step is too short to speak of."""
    rows = counted_rows(log)
    count = float(log.timers.covers[rows].sum())
    step_ns = max(float(log.timers.whole.spent[rows] @ log.timers.covers[rows]) / count, 1)
    speeds = f"{log.pace(step_ns, is_bare=True)} to {log.pace(step_ns - saves_ns)}"
    return f"{_saves(round(saves_ns * count), is_bound, 'run')}, from {speeds}"


def saving(run: Run, finding: Finding, step_ns: int | None) -> str:
    """Says in wall time what a fix would save, or else what the finding costs the average lane."""
    if not finding.lost_ns and not finding.saves_ns:
        return "no time lost" if finding.lanes else ""  # A log cannot tell what such a one costs.
    if finding.is_rare:
        log = run.log if run.is_log_only else None
        covers = log.timers.covers[log.steps.searchsorted(finding.steps)].mean() if log else 1
        return f"a rare event, which cost {duration(finding.lost_ns * covers)} in all"
    if finding.saves_ns is None:
        lost_ns = finding.share * (step_ns or run.end_ns - run.start_ns)
        if step_ns and any(lane.is_actor for lane in run.lanes):  # There, a share counts Ray's start-up too.
            lost_ns = min(step_ns, finding.lost_ns / len(run.lane_steps))
        return f"costs {duration(lost_ns)} of the {_whole(run, step_ns)} on average"
    if run.is_log_only and run.log and run.log.is_paced and step_ns:
        return f"a fix saves {_speeds_up(run.log, finding.saves_ns, finding.is_ceiling)}"
    text = f"a fix saves {_saves(finding.saves_ns, finding.is_ceiling, _whole(run, step_ns))}"
    if finding.step_ns is None or finding.estimated_step_ns is None:
        return text
    struck_ns = finding.step_ns - finding.estimated_step_ns
    if struck_ns < _LEAST_SAVING * finding.step_ns:
        return "off the critical path: a fix saves next to nothing"
    if finding.saves_ns < _ALL_STEPS_SHARE * struck_ns:
        text += (
            f" ({duration(struck_ns)} in {'that step' if len(finding.steps) == 1 else 'those, on average'})"
        )
    return text


def together(run: Run, result: Triage) -> str:
    """Says what all the fixes would save at once, and how far the replay can be trusted."""
    replay, whole = result.together, _whole(run, result.step_ns)
    savings_ns = [finding.saves_ns for finding in result.findings if finding.saves_ns is not None]
    every = "Both" if len(savings_ns) == 2 else f"All {len(savings_ns)}"
    if run.is_log_only and len(savings_ns) > 1 and run.log and run.log.is_paced:
        return f"{every} fixes together save {_speeds_up(run.log, sum(savings_ns), True)}."
    if run.is_log_only and len(savings_ns) > 1:  # No two findings share a timer's time.
        return f"{every} fixes together save {_saves(sum(savings_ns), True, whole)}."
    if replay is None or not any(finding.lost_ns for finding in result.findings):
        return ""
    noun, error = "step" if result.step_ns else "run", f"{abs(replay.error):.1%}"
    if replay.has_unseen_waits:
        return f"No joint saving is given: {_UNSEEN_WAITS}."
    if replay.saves_ns is None:
        return f"No savings are given: replayed unchanged, the {noun} is {error} off."
    if len(savings_ns) > 1:
        saved = _saves(replay.saves_ns, replay.bound, whole)
        return f"{every} fixes together save {saved} (replay error {error})."
    return f"Savings come from a replay, which is {error} off the measured {noun}." if savings_ns else ""


def replayed_noun(result: Replay) -> str:
    if result.steps["step"].null_count():
        return "The run"
    return "The mean step" if len(result.steps) > 1 else "The step"


def prediction(result: Replay) -> str:
    """Says how long the steps would take with a change."""
    if result.has_unseen_waits:
        return f"No prediction: {_UNSEEN_WAITS}."
    if result.saves_ns is None:
        return f"No prediction: the replay misses the measured time by more than {percent(MAX_ERROR)}."
    before_ns, saves_ns = result.mean_ns("replayed_ns"), result.saves_ns
    at_least = "at least " if result.bound else ""
    would = f"{replayed_noun(result)} would take {at_least}{duration(before_ns - saves_ns)}"
    if abs(saves_ns) < _NO_DIFFERENCE * before_ns:
        return f"{would}, as it does now."
    effect = f"{duration(abs(saves_ns))} ({percent(abs(saves_ns), before_ns)})"
    return (
        f"{would} instead of {duration(before_ns)}, which is {effect} {'less' if saves_ns > 0 else 'more'}."
    )
