"""Files that time a run's steps but say less than its main log: a monitor, a table, or stderr with a bar."""

import os
from collections.abc import Sequence

import numpy as np

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.logs.clock import clocks_of
from rl_insight_tui.assemble.logs.leftovers import by_wandb_folder, job_name
from rl_insight_tui.assemble.logs.parts import LaunchFiles
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.formats.logs import tables, tensorboard, wandb
from rl_insight_tui.frameworks.evident import is_evaluation
from rl_insight_tui.frameworks.registry import UNKNOWN
from rl_insight_tui.frameworks.series import ELAPSED

_EVENTS_PER_STEP = 100
_NEAREST = 16  # A file is tried against this many launches, which keeps the search linear.


def _says_less(launch: LaunchFiles) -> bool:
    rows = launch.main.rows
    is_bare = launch.framework is UNKNOWN or launch.merged[0].names == [ELAPSED]
    return rows.format == tables.MONITOR or (is_bare and rows.format not in (wandb.NAME, tensorboard.NAME))


def _is_of_events(launch: LaunchFiles) -> bool:
    """Whether a table has a row for each of many things in a step, such as requests or forward passes."""
    rows = max((len(each.rows) for each in launch.main.rows.series.columns), default=0)
    return rows > _EVENTS_PER_STEP * len(launch.pace.steps)


def _keep_time(one: LaunchFiles, other: LaunchFiles) -> bool:
    """Whether two clocks show the same time between the steps that both have."""
    clocks = [clocks_of([each]) for each in (one, other)]
    if (
        one.clock_s
        and other.clock_s
        and (one.clock_s[0] > other.clock_s[1] or other.clock_s[0] > one.clock_s[1])
    ):
        return False
    known = [(each.steps[~np.isnan(each.times_s)], each.times_s[~np.isnan(each.times_s)]) for each in clocks]
    (steps, times_s), (other_steps, other_s) = known
    if not len(other_steps):
        return False
    inside = (steps >= other_steps[0]) & (steps <= other_steps[-1])
    if inside.sum() < max(thresholds.MIN_CLOCKED_STEPS, len(steps) / 2):
        return False
    apart_s = times_s[inside] - np.interp(steps[inside], other_steps, other_s)
    is_monitor = other.main.rows.format == tables.MONITOR  # It counts an episode's steps only at its end.
    share = thresholds.SAME_MONITOR_SHARE if is_monitor else thresholds.SAME_CLOCK_SHARE
    slack_s = max(thresholds.STAMP_REACH_S, share * np.ptp(times_s[inside]))
    return bool(np.ptp(np.quantile(apart_s, thresholds.USUAL_RANGE)) <= slack_s)


def _last_as_long(one: LaunchFiles, other: LaunchFiles) -> bool:
    """An unknown program may count episodes in one file and steps in another, so only lengths agree."""
    if one.framework is not UNKNOWN or (one.clock_s and other.clock_s):
        return False
    clocks_s = [each.times_s[np.isfinite(each.times_s)] for each in (clocks_of([one]), clocks_of([other]))]
    if min(map(len, clocks_s)) < thresholds.MIN_CLOCKED_STEPS:
        return False
    own_s, other_s = map(np.ptp, clocks_s)
    slack_s = sum(np.median(np.diff(each)) for each in clocks_s) + thresholds.STAMP_REACH_S
    return bool(abs(own_s - other_s) <= min(slack_s, thresholds.SAME_MONITOR_SHARE * own_s))


def _without_evaluations(launches: Sequence[LaunchFiles], problems: list[Problem]) -> list[LaunchFiles]:
    """An evaluation may have a monitor, a table or a folder of its own. Beside the training, it is no run."""

    def may_evaluate(launch: LaunchFiles) -> bool:
        main, form = launch.main, launch.main.rows.format
        is_bare = form == tables.MONITOR or (
            launch.framework is UNKNOWN and form in (tables.NAME, tensorboard.NAME)
        )
        is_named = is_evaluation(f"{main.path.parent.name}/{main.path.name}")
        return is_bare and is_named and not main.held.source.named_by_user

    def evaluates(own: LaunchFiles, other: LaunchFiles) -> bool:
        paths = own.main.path, other.main.path
        is_own, is_other = (is_evaluation(os.path.relpath(each, os.path.commonpath(paths))) for each in paths)
        if is_own and not is_other and own.clock_s and other.clock_s:
            return own.clock_s[0] <= other.clock_s[1] and other.clock_s[0] <= own.clock_s[1]
        return is_own and not is_other and paths[0].parent == paths[1].parent

    kept = []
    for at, launch in enumerate(launches):
        near = launches[max(at - _NEAREST, 0) : at + _NEAREST]
        if may_evaluate(launch) and any(evaluates(launch, other) for other in near):
            message = "it logs only the evaluations of the run beside it; name it to read it as a run"
            problems.append(
                Problem(launch.main.held.source.shown_path, "foreign_file", 1, message, Severity.NOTE)
            )
        else:
            kept.append(launch)
    return kept


def with_companions(launches: Sequence[LaunchFiles], problems: list[Problem]) -> list[LaunchFiles]:
    """Each such file joins the launch whose name or whose clock it shares."""
    launches = _without_evaluations(launches, problems)
    main, others = [each for each in launches if not _says_less(each)], list[LaunchFiles]()
    named = {job_name(part.path)[:2]: at for at, each in enumerate(main) for part in each.parts}
    of_wandb = by_wandb_folder(main) if len(main) < len(launches) else {}
    for launch in filter(_says_less, launches):
        path = launch.main.path
        near = [at for at, each in enumerate(main) if each.main.path.is_relative_to(path.parent.parent)]
        near.sort(key=lambda at: not main[at].main.path.is_relative_to(path.parent))
        at = named.get(job_name(path)[:2], of_wandb.get(launch.wandb_folder or ""))
        if at is None or any(part.path == path for part in main[at].parts):
            at = next((at for at in near[:_NEAREST] if _keep_time(main[at], launch)), None)
        if at is None and len(near) == 1 and _last_as_long(main[near[0]], launch):
            at = near[0]
        source = launch.main.held.source
        if at is not None:
            main[at] = main[at].beside(launch)
        elif (
            launch.main.rows.format == tables.NAME
            and not source.named_by_user
            and (near or (main and _is_of_events(launch)))
        ):
            message = "a table of steps that fits no log beside it; name it to read it as a run"
            problems.append(Problem(source.shown_path, "foreign_file", 1, message, Severity.NOTE))
        else:
            others.append(launch)
    return main + others
