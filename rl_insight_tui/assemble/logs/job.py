"""A launch as its job holds it: its steps, its settings, and the trail that it left in each file."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rl_insight_tui.assemble.logs.nesting import has_times
from rl_insight_tui.assemble.logs.parts import LaunchFiles, Part
from rl_insight_tui.assemble.logs.trails import trail_of
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.formats.dumps.model import rank_of_file
from rl_insight_tui.formats.logs.settings import config_beside, read_yaml
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.places import PLACES, StepPlaces
from rl_insight_tui.frameworks.registry import FRAMEWORKS, UNKNOWN
from rl_insight_tui.frameworks.rllib.settings import CONFIG, TrialConfig, trial_settings
from rl_insight_tui.frameworks.series import ELAPSED
from rl_insight_tui.frameworks.settings import SETTINGS, Settings, Stated, Value, plain_key
from rl_insight_tui.frameworks.signs import SIGNS
from rl_insight_tui.frameworks.timers import TimerLog
from rl_insight_tui.store.job import Launch, Trail

_STEPS_AHEAD = 2  # An asynchronous rollout logs this many before the trainer has ended one.


def _stated(part: Part) -> list[Stated]:
    """What a file stated up to the end of a launch. A later launch in the same file may have changed it."""
    found, count = part.held.read(SETTINGS, Stated), len(part.rows.series.steps)
    if len(found) < 2 or not count or not (places := part.held.read(PLACES, StepPlaces)):
        return found
    lines = places[0].lines[part.first_row : part.first_row + count]
    return [each for each in found if not lines or each.line <= lines[-1]]


def _settings(launch: LaunchFiles) -> Settings:
    if trials := launch.main.held.read(CONFIG, TrialConfig):
        return trial_settings(trials[0].config)
    stated = [each for part in launch.every_part for each in _stated(part)]
    values: dict[str, Value] = {}
    problems = []
    try:
        if config := config_beside(launch.main.path):
            values = read_yaml(config)
    except (OSError, ValueError) as error:
        message = f"the config beside it was not read: {getattr(error, 'strerror', None) or error}"
        problems.append(Problem(launch.main.held.source.shown_path, "bad_config", 1, message, Severity.NOTE))
    for each in stated:
        values |= each.values
    framework = launch.framework
    if not framework.settings and values:  # A launch that logged no timer is known by its settings.
        framework = max(FRAMEWORKS, key=lambda own: sum(plain_key(key) in values for key in own.settings))
    host_gpus = next(filter(None, (each.host_gpus for each in stated)), None)
    return replace(framework.settings_in(values), host_gpus=host_gpus, problems=tuple(problems))


def _has_only_begun(launch: LaunchFiles) -> bool:
    """Where timers have several writers, one may log its part of the first steps, which then never end."""
    rules = launch.framework.logs
    names = set(map(rules.timer_name, launch.timer_keys))
    is_short = bool(names) and len(launch.pace.steps) <= _STEPS_AHEAD
    return bool(rules.groups) and is_short and names.isdisjoint((*rules.step, *rules.groups))


def has_steps(launch: LaunchFiles) -> bool:
    """Whether it logged any step whose length is known."""
    steps, times_s, _ = launch.pace
    rules = launch.framework.logs
    # An evaluation's length says nothing of a step's, and nor does a total whose steps are unknown.
    has_timers = any(not (launch.is_strided and rules.validation_key.match(key)) for key in launch.timer_keys)
    is_timed = has_timers or (has_times(rules, launch.merged[0]) and not launch.main.rows.is_unnumbered)
    return bool(len(steps) and (is_timed or np.ptp(times_s) > 0)) and not _has_only_begun(launch)


def _rank(part: Part, files: LaunchFiles) -> int | None:
    """The rank in a file's name. A job's only log, such as `grpo_rank32.log`, is named after a setting."""
    if part is files.main and not part.path.name.lower().startswith("rank"):
        ranks = {rank_of_file(each.path) for each in files.every_part} - {None}
        if len(ranks) < 2:
            return None
    return rank_of_file(part.path)


def _trail(part: Part, files: LaunchFiles, with_steps: bool) -> Trail:
    rows = part.timed_rows if with_steps else ints([])
    steps = part.rows.series.steps[rows]
    return trail_of(part.held, rows + part.first_row, steps, part.begin, part.end, _rank(part, files))


def _apart_s(files: LaunchFiles) -> Floats:
    """The time between rows that no timer covers, by their clock or else by the progress bar."""
    series, times_s = files.merged[0], files.pace.times_s
    if not np.isfinite(times_s).any() and (column := series.column(ELAPSED)):
        times_s = series.at(column, files.pace.steps)
    return np.diff(times_s, prepend=np.nan)


def launch_of(
    files: LaunchFiles, own_timers: TimerLog | None, timers: Callable[[], TimerLog | None]
) -> Launch:
    """`own_timers` are those that a trial of Tune or an export comes with."""
    told = (each for each in files.leftovers if PLACES in each.held.blocks or SIGNS in each.held.blocks)
    pace = files.pace
    if own_timers:
        steps, took_s = ints(own_timers.steps), own_timers.whole.spent / 1e9
        logged_s = np.array(own_timers.ends_s or [np.nan] * len(steps), np.float64)
    elif not has_steps(files):
        steps, took_s, logged_s = ints([]), np.zeros(0), np.zeros(0)
    else:
        steps, logged_s = pace.steps, pace.times_s
        took_s = pace.values if files.timer_keys and not files.is_strided else _apart_s(files)
    rules, series = files.framework.logs, files.merged[0]
    untimed = None if len(steps) else rules.pace_column(series) or rules.column(series, Key.REWARD)
    if not len(steps) and (files.framework is UNKNOWN or not untimed):
        trained = (each for each in series.columns if not rules.validation_key.match(each.name))
        untimed = max(trained, key=lambda each: len(each.rows), default=None)
    untimed = None if _has_only_begun(files) else untimed
    return Launch(
        tuple(dict.fromkeys(part.held for part in files.every_part)),
        files.merged[0],
        steps,
        _settings(files),
        files.framework,
        tuple(
            _trail(part, files, bool(len(steps)))
            for part in (*files.parts, *told)
            if not part.rows.is_excerpt
        ),
        took_s,
        np.where(logged_s > 0, logged_s, np.nan),
        timers,
        len(untimed.rows) if untimed else 0,
        int(pace.steps[-1]) if untimed and not files.main.rows.is_unnumbered else None,
    )
