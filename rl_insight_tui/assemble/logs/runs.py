"""Which launches are one run. A launch that resumes continues its run; one that starts over does not."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate

import msgspec
import numpy as np

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.logs.clock import clocks_of
from rl_insight_tui.assemble.logs.companions import with_companions
from rl_insight_tui.assemble.logs.engine_steps import with_engine_columns
from rl_insight_tui.assemble.logs.job import has_steps, launch_of
from rl_insight_tui.assemble.logs.launches import launches_of
from rl_insight_tui.assemble.logs.leftovers import is_stray, tells_of_a_job, with_hosts_joined, with_leftovers
from rl_insight_tui.assemble.logs.merge import merged, merged_samples
from rl_insight_tui.assemble.logs.nesting import timer_log, why_no_times
from rl_insight_tui.assemble.logs.parts import LaunchFiles, Part, stem
from rl_insight_tui.assemble.logs.pieces import with_bars_joined, with_monitors_joined, with_summaries_joined
from rl_insight_tui.base.intervals import Ints, concat, distinct_ints, ints
from rl_insight_tui.base.problems import InputError, Problem, ProblemLog, Severity
from rl_insight_tui.base.text import number_ranges, printable
from rl_insight_tui.formats.logs import folders, tensorboard
from rl_insight_tui.formats.logs.folders import is_daily
from rl_insight_tui.frameworks.log_rules import Key, LogRules
from rl_insight_tui.frameworks.places import PLACES
from rl_insight_tui.frameworks.registry import framework_named
from rl_insight_tui.frameworks.rllib.settings import TRIAL_FILES, is_trials_error
from rl_insight_tui.frameworks.rllib.timers import logged_trial
from rl_insight_tui.frameworks.series import GPU_SAMPLES, ROWS, SERIES, Column, LoggedRows, Series
from rl_insight_tui.frameworks.signs import CLOCK_SPAN, MILESTONES, ClockSpan, Milestone, Passed
from rl_insight_tui.frameworks.timers import ATTACHMENT as TIMERS, RESPONSE_LENGTH, TimerLog
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.discovery.walk import Source, natural_order
from rl_insight_tui.store.job import Job
from rl_insight_tui.store.log import Log

_ROTATION = re.compile(r"[.-](\d[\d_-]*)(?:\.gz|\.zst)?$")  # logrotate and Python's logging add this.
_JOB_NUMBER = re.compile(r"[-_.]\d[\d_T:-]{2,}")  # A scheduler or a script adds its id or the date.
_ATTEMPT = re.compile(r"/attempt_\d+(?=/\d+$)")  # torchrun's --log-dir has a folder for each restart.
_WORD_END = re.compile(r"[-_. ]")
_TRIAL_FOLDER = re.compile(r"(.+?_[0-9a-f]{5}_\d{5})_.*")
_STEPS_NAMED, _RUNS_TRIED = 200, 16
_LONGEST_LAUNCH_S = 30 * 86_400
_WENT_ON_S = 10  # Tune flushes the results of a trial that fails within this time.


@dataclass(frozen=True, eq=False)
class LoggedRun:
    """The logged files of one run. Its timers are nested only once it is asked for its log."""

    launches: tuple[LaunchFiles, ...]  # The oldest comes first.
    own_phases: tuple[tuple[str, str], ...] = ()  # This is the user's map from timers to phases.
    timers: TimerLog | None = None  # A trial of Tune and an export come with these.

    @cached_property
    def main(self) -> Part:
        return self.launches[-1].main

    @cached_property
    def files(self) -> list[Attachments]:
        return list(dict.fromkeys(part.held for launch in self.launches for part in launch.every_part))

    @property
    def has_steps(self) -> bool:
        """A job that died first has none, and nor has a folder of dumps."""
        return bool(self.timers) or has_steps(self.launches[0])

    @property
    def name(self) -> str:
        path = self.main.path
        if self.timers and self.timers.name:
            return self.timers.name
        if not self.has_steps and len(self.files) > 1:
            return printable(
                os.path.basename(os.path.commonpath([p.path for p in self.launches[-1].every_part]))
            )
        if not path.name.startswith(TRIAL_FILES):
            return stem(path) if self.timers else self.main.name
        trial = _TRIAL_FOLDER.fullmatch(path.parent.name)
        return printable(trial[1] if trial else path.parent.name or path.name)

    @property
    def steps(self) -> tuple[int, int]:
        """Returns its first step and its last, if it `has_steps`."""
        if self.timers:
            return self.timers.steps[0], self.timers.steps[-1]
        return int(self.launches[0].pace.steps[0]), int(self.launches[-1].pace.steps[-1])

    @cached_property
    def clock_s(self) -> tuple[float, float] | None:
        """The epoch times of its first row and its last, if its files have a clock."""
        times_s = [time_s for launch in self.launches for time_s in launch.clock_s or ()]
        times_s += [time_s for time_s in self.timers.ends_s if time_s > 0] if self.timers else []
        return (min(times_s), max(times_s)) if times_s else None

    @property
    def began_s(self) -> float | None:
        """Its start as its folder's name or its console's first line gives it. It is read as UTC."""
        first = self.launches[0].main
        if first.position:
            return None
        if began_s := folders.began_s(first.path):
            return began_s
        for span in first.held.read(CLOCK_SPAN, ClockSpan):
            # A console may begin with some other date. A missing year is the file's, unless that is a copy.
            is_dated = span.has_year or abs(self.written_s - span.last_s) < thresholds.COPIED_AFTER_S
            if is_dated and not span.is_epoch and span.last_s - span.first_s < _LONGEST_LAUNCH_S:
                return span.first_s
        return None

    @cached_property
    def written_s(self) -> float:
        """When its newest file last changed."""
        with suppress(OSError):
            return os.stat(self.main.held.source.files[0]).st_mtime
        return 0

    @cached_property
    def job(self) -> Job:
        return Job(
            tuple(launch_of(each, self.timers, partial(self._timers_of, each)) for each in self.launches)
        )

    def _timers_of(self, launch: LaunchFiles) -> TimerLog | None:
        """The timers of one launch, with the steps that a later one ran again."""
        own = self if len(self.launches) == 1 else LoggedRun((launch,), self.own_phases)
        return log.timers if (log := own.read[0]) else None

    @cached_property
    def read(self) -> tuple[Log | None, list[Problem]]:
        """Returns its log, and what was wrong with it."""
        source, log = self.main.held.source, None
        own = ProblemLog(source.shown_path)
        if not self.has_steps and tells_of_a_job(self.launches[-1]):
            return None, []
        try:
            series = self._series(own)
            timers = self.timers or timer_log(
                *(self.launches[-1].framework, series, dict(self.own_phases), clocks_of(self.launches), own),
                self.job.settings,
                self.main.rows.unit,
            )
            if not timers:
                raise InputError("no_steps", why_no_times(series))
            if not self.timers and self.main.rows.note:
                timers.notes.append(self.main.rows.note)
            samples = merged_samples([each for held in self.files for each in held.read(GPU_SAMPLES, Series)])
            series = with_engine_columns(series, self.launches)
            log = Log(source, timers, self.name, series, samples, self.main.rows.format, self.job)
        except InputError as error:
            own.add(error.kind, str(error), Severity.NOTE if error.kind == "no_steps" else Severity.LOSS)
        cut = (problem for launch in self.launches for problem in _cut_lines(launch))
        return log, [*own, *cut, *self.job.settings.problems]

    def _series(self, problems: ProblemLog) -> Series:
        """One row for each step. A launch keeps only the steps before the one at which a later one began."""
        if self.timers:
            return merged([self.main.rows.series], [0], LogRules())[0]
        rules = self.launches[-1].framework.logs
        firsts = [float(_begins_at(launch)) for launch in self.launches[1:]]
        stops = [*accumulate([math.inf, *firsts[::-1]], min)][::-1]
        kept, again = list[Series](), list[Ints]()
        for launch, stop in zip(self.launches, stops, strict=True):
            series, twice = launch.merged
            redone = launch.pace.steps[launch.pace.steps >= stop]
            kept.append(_before(series, stop, rules) if len(redone) else series)
            again += [twice, redone]
        if len(steps := distinct_ints(concat(again))):
            message = (
                f"step {steps[0]} comes again, as after a restart; the last attempt of such steps is used"
            )
            problems.add("repeated_step", message, Severity.WARNING, len(steps))
        return merged(kept, [0] * len(kept), rules)[0]


def _begins_at(launch: LaunchFiles) -> int:
    """Returns a launch's first step, or the earlier one from which TensorBoard's `purge_step` voids rows."""
    purged = [part.rows.purge_step for part in launch.parts if part.rows.purge_step]
    return min([int(launch.pace.steps[0]), *purged])


def _before(series: Series, stop: float, rules: LogRules) -> Series:
    def cut(column: Column) -> Column:
        if rules.update_prefix and column.name.startswith(rules.update_prefix):
            return column
        keep = series.steps[column.rows] < stop
        return Column.of(column.name, column.rows[keep], column.values[keep])

    return Series.of(series.steps, series.times_s, map(cut, series.columns))


def _cut_lines(launch: LaunchFiles) -> Iterator[Problem]:
    """The cut lines that no better form has whole."""
    for part in launch.parts:
        if not part.rows.cut_steps:
            continue
        better = [other.rows.series.steps for other in launch.parts if other.trust > part.trust]
        lost = np.setdiff1d(part.rows.cut_steps, concat([ints([]), *better])).tolist()
        if lost:
            named = number_ranges(lost[:_STEPS_NAMED]) + (" and more" if len(lost) > _STEPS_NAMED else "")
            message = (
                f"the line is cut short in step{'s' if len(lost) > 1 else ''} {named}, and what followed is "
                "lost. wandb cuts output.log at 4,096 characters; the run's .wandb file has whole lines"
            )
            yield Problem(part.held.source.shown_path, "cut_line", len(lost), message, Severity.LOSS)


def logged_runs(
    attachments: Sequence[Attachments], own_phases: tuple[tuple[str, str], ...], problems: list[Problem]
) -> list[LoggedRun]:
    """The runs that these files logged, each once, in the order of their paths."""
    runs = _with_own_timers(attachments, problems)
    timed = (held.source.path for held in attachments if TIMERS in held.blocks)
    trials = {path.absolute().parent for path in timed if path.name.startswith(TRIAL_FILES)}
    files = []
    for held in attachments:
        if TIMERS in held.blocks or ROWS not in held.blocks:
            continue
        if "tfevents" in held.source.path.name and held.source.path.absolute().parent in trials:
            continue  # Tune always writes this copy of its results.
        for rows in held.read(ROWS, LoggedRows):
            if PLACES not in held.blocks and (copy := logged_trial(rows.series)):
                part = Part(held, msgspec.structs.replace(rows, series=copy[1]))
                runs.append(LoggedRun((LaunchFiles((part,)),), timers=copy[0]))
            else:
                files.append((held, rows))
    launches, leftovers = [], []
    for launch in launches_of(with_summaries_joined(with_bars_joined(with_monitors_joined(files))), problems):
        if has_steps(launch):
            launches.append(launch)
        elif tells_of_a_job(launch):
            leftovers.append(launch)
        else:
            problems += LoggedRun((launch,), own_phases).read[1]
    runs, leftovers = _with_trials_errors(runs, leftovers, problems)
    launches, without_steps = with_leftovers(
        with_companions(launches, problems), with_hosts_joined(leftovers)
    )
    if launches or runs:  # Any text may hold a traceback, as an installer's log does.
        problems += [_stray(each) for each in without_steps if is_stray(each)]
        without_steps = [each for each in without_steps if not is_stray(each)]
    runs += [LoggedRun(tuple(own), own_phases) for own in _chained(launches)]
    runs += [LoggedRun((launch,), own_phases) for launch in without_steps]
    return sorted(runs, key=lambda run: _name_order(run.launches[-1]))


def _with_trials_errors(
    runs: list[LoggedRun], leftovers: list[LaunchFiles], problems: list[Problem]
) -> tuple[list[LoggedRun], list[LaunchFiles]]:
    """Gives each trial of Tune the files that tell of its errors, and returns the other leftovers too."""
    runs, others = list(runs), []
    trials = {r.main.path.parent: at for at, r in enumerate(runs) if r.main.path.name.startswith(TRIAL_FILES)}
    for each in leftovers:
        if (at := trials.get(each.main.path.parent)) is None:
            others.append(each)
        elif LoggedRun((each,)).written_s < runs[at].written_s - _WENT_ON_S and is_trials_error(
            each.main.path
        ):
            message = "the trial was restarted after this error, and went on"
            problems.append(
                Problem(each.main.held.source.shown_path, "foreign_file", 1, message, Severity.NOTE)
            )
        else:
            runs[at] = replace(runs[at], launches=(runs[at].launches[0].beside(each),))
    return runs, others


def _stray(launch: LaunchFiles) -> Problem:
    message = "it has errors but no sign of a training job; give it alone to see them"
    return Problem(launch.main.held.source.shown_path, "foreign_file", 1, message, Severity.NOTE)


def _duplicate(source: Source, original: LoggedRun) -> Problem:
    message = f"the same steps as {original.main.held.source.shown_path}, which is used instead"
    return Problem(source.shown_path, "duplicate", 1, message, Severity.NOTE)


def _with_own_timers(attachments: Sequence[Attachments], problems: list[Problem]) -> list[LoggedRun]:
    """The trials of Tune, whose reader knows their timers, and the logs in exports."""
    runs: dict[bytes, LoggedRun] = {}
    trials = set()
    timed = (held for held in attachments if TIMERS in held.blocks)
    # result.json has the timers that progress.csv lacks.
    for held in sorted(
        timed, key=lambda h: (".json" not in h.source.path.name, natural_order(h.source.shown_path))
    ):
        path = held.source.path.absolute()
        if path.name.startswith(TRIAL_FILES):
            if path.parent in trials:
                continue
            trials.add(path.parent)
        for timers in held.read(TIMERS, TimerLog):
            if original := runs.get(key := ints(timers.steps).tobytes() + timers.whole.values.tobytes()):
                problems.append(_duplicate(held.source, original))
                continue
            rows = next(iter(held.read(ROWS, LoggedRows)), None)
            rows = rows or LoggedRows("", next(iter(held.read(SERIES, Series)), None) or _series_of(timers))
            runs[key] = LoggedRun((LaunchFiles((Part(held, rows),)),), timers=timers)
    return list(runs.values())


def _series_of(log: TimerLog) -> Series:
    """The series of an export that stored only timers."""
    values = {timer.key: timer.values / 1e9 for timer in log.timers if timer.basis == "exact"}
    values |= {each.name: np.array(each.values) for each in log.measures}
    # The rules look the length of responses up by the key under which its framework logs it.
    if RESPONSE_LENGTH in values and (keys := framework_named(log.framework).logs.keys.get(Key.LENGTH_MEAN)):
        values[keys[0]] = values.pop(RESPONSE_LENGTH)
    columns = (Column.of(key, np.flatnonzero(~np.isnan(v)), v[~np.isnan(v)]) for key, v in values.items())
    return Series.of(ints(log.steps), np.full(len(log.steps), np.nan), columns)


def _name_order(launch: LaunchFiles) -> tuple[object, ...]:
    """The order that names give. `train.log.2` is older than `train.log.1`, and both than `train.log`."""
    path, age = launch.main.path, (2, 0)
    if match := _ROTATION.search(path.name):
        number = int(re.sub(r"\D", "", match[1])[:18])
        age = (0, -number) if len(match[1]) < 4 else (1, number)
    return natural_order(str(path.parent / _ROTATION.sub("", path.name))), age, launch.main.position


def _names(launch: LaunchFiles, with_prefixes: bool) -> Iterator[Hashable]:
    """The names by which the launches of one run find each other. `exp-resume` also goes by `exp`."""
    for part in launch.parts:
        if part.rows.name:
            yield part.place
        elif part.rows.run_name:
            yield "wandb", part.rows.run_name
        elif part.rows.format == tensorboard.NAME:
            ends = [match.start() for match in _WORD_END.finditer(part.name)] if with_prefixes else []
            yield from (("folder", part.name[:end]) for end in (*ends, None))
        else:
            yield (
                _ATTEMPT.sub("", str(part.path.parent)),
                _JOB_NUMBER.sub("", _ROTATION.sub("", part.path.name)),
            )


def _stride(launch: LaunchFiles) -> int:
    return int(np.diff(launch.pace.steps[:10]).max(initial=1))


def _steps_redone(run: list[LaunchFiles], new: LaunchFiles, shares_place: bool) -> int | None:
    """How far a launch lies from the end of the run that it resumes. It is None if it cannot resume it."""
    old, first = run[-1], int(new.pace.steps[0])
    # An asynchronous trainer logs step 2 first, which does not make it go on from a trial run elsewhere.
    least = _stride(new) * (1 if shares_place else 2)
    if old.framework is not new.framework or first <= max(run[0].pace.steps[0], least):
        return None
    if old.clock_s and new.clock_s and new.clock_s[0] <= old.clock_s[1]:
        return None
    redone = int(old.pace.steps[-1]) + _stride(old) - first
    return abs(redone) if redone >= 0 or shares_place else None


def _is_rotation(old: LaunchFiles, new: LaunchFiles) -> bool:
    """Whether a launch only went on in another file."""
    one, other = old.parts[-1].path, new.parts[0].path
    if one.parent == other.parent and one != other and all(map(is_daily, (one, other))):
        passed = (each for own in new.parts[0].held.read(MILESTONES, list[Passed]) for each in own)
        has_start = any(
            each.milestone in (Milestone.START, Milestone.RESUMED, Milestone.LOOP) for each in passed
        )
        return new.pace.steps[0] == old.pace.steps[-1] + _stride(old) and not has_start
    is_next = new.pace.steps[0] > old.pace.steps[-1] and _ROTATION.search(one.name) is not None
    return is_next and one != other and len({_ROTATION.sub("", path.name) for path in (one, other)}) == 1


def _chained(launches: list[LaunchFiles]) -> list[list[LaunchFiles]]:
    """Each launch joins the run that it lies nearest to, among those of its place or its name."""
    runs: list[list[LaunchFiles]] = []
    known: defaultdict[Hashable, dict[int, None]] = defaultdict(dict)
    for launch in sorted(launches, key=lambda each: (each.clock_s or (math.inf,), _name_order(each))):
        places: set[Hashable] = {part.place for part in launch.parts}
        # A rotated file is one place with the files that it was cut from.
        places |= {
            part.path.parent / _ROTATION.sub("", part.path.name)
            for part in launch.parts
            if not part.rows.name
        }
        near = []
        for key in (*places, *_names(launch, with_prefixes=True)):
            # Within a place, only the latest run can go on.
            for at in list(known.get(key, ()))[-1 if key in places else -_RUNS_TRIED :]:
                if (redone := _steps_redone(runs[at], launch, key in places)) is not None:
                    near.append((key not in places, redone, -at))
        at = -min(near)[2] if near else len(runs)
        if not near:
            runs.append([launch])
        elif _is_rotation(runs[at][-1], launch):
            runs[at][-1] += launch
        else:
            runs[at].append(launch)
        for key in (*places, *_names(launch, with_prefixes=False)):
            known[key][at] = None
            if len(known[key]) > _RUNS_TRIED:
                del known[key][next(iter(known[key]))]
    return runs


def _dated_s(run: LoggedRun) -> float | None:
    """When a run whose rows have no clock ended, by its samples or its lines, or else when it began."""
    spans = [span for held in run.files for span in held.read(CLOCK_SPAN, ClockSpan)]
    dated = [span.last_s for span in spans if 0 < span.last_s <= run.written_s + thresholds.COPIED_AFTER_S]
    return max(dated, default=None) or folders.began_s(run.main.path)


def oldest_first(runs: list[LoggedRun]) -> list[tuple[float, LoggedRun]]:
    """Runs with the epoch time at which each ended, from their clock or else from their file."""
    ended_s = {run: run.clock_s[1] for run in runs if run.clock_s}
    for run in (run for run in runs if not run.clock_s and len(runs) > 1):
        # A date that names no zone says less than the file's own time, unless the file is a later copy.
        if (at_s := _dated_s(run)) and at_s < run.written_s - thresholds.COPIED_AFTER_S:
            ended_s[run] = at_s
    written_s = [run.written_s for run in runs if run not in ended_s]
    families = {next(_names(run.launches[-1], False)) for run in runs if run not in ended_s}
    # Files that were copied together have times that say nothing, and a job's number says more than they do.
    by_name = len(families) < 2 or max(written_s) - min(written_s) < thresholds.COPIED_WITHIN_S
    latest_s = max(written_s, default=0)
    ended = [(ended_s.get(run, latest_s if by_name else run.written_s), run) for run in runs]
    return sorted(ended, key=lambda pair: pair[0])
