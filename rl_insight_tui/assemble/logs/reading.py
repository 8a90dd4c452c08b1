"""The logs in a load: each run once, under a name of its own, with its timers and its series."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.assemble.logs.launches import LogFiles, Part, log_files, stem
from rl_insight_tui.assemble.logs.merge import merged, merged_samples
from rl_insight_tui.assemble.logs.nesting import timer_log
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import InputError, Problem, ProblemLog, Severity
from rl_insight_tui.base.text import number_ranges, printable
from rl_insight_tui.frameworks.log_rules import LogRules
from rl_insight_tui.frameworks.rllib.settings import TRIAL_FILES
from rl_insight_tui.frameworks.series import GPU_SAMPLES, ROWS, SERIES, Column, LoggedRows, Series
from rl_insight_tui.frameworks.timers import ATTACHMENT, TimerLog
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.discovery.walk import Source, natural_order
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.log import Log

_TRIAL_FOLDER = re.compile(r"(.+?_[0-9a-f]{5}_\d{5})_.*")
_STEPS_NAMED = 200


def _name(source: Source) -> str:
    path = source.path.absolute()
    if not path.name.startswith(TRIAL_FILES):
        return stem(path)
    trial = _TRIAL_FOLDER.fullmatch(path.parent.name)
    return printable(trial[1] if trial else path.parent.name or path.name)


def read_logs(loaded: Loaded, problems: list[Problem], options: LoadOptions | None = None) -> list[Log]:
    """Each log once, under a name of its own."""
    found = [log for each in loaded.attachments for log in _with_own_timers(each)]
    trials = {log.source.path.parent: log for log in found if log.source.path.name.startswith(TRIAL_FILES)}
    parts = []
    for each in loaded.attachments:
        if ATTACHMENT in each.blocks or ROWS not in each.blocks:
            continue
        if (trial := trials.get(each.source.path.parent)) and "tfevents" in each.source.path.name:
            problems.append(_duplicate(each.source, trial))
        else:
            parts += [Part(each, rows) for rows in each.read(ROWS, LoggedRows)]
    own_phases = dict(options.timer_phases) if options else {}
    for files in log_files(parts, problems):
        own = ProblemLog(files.main.held.source.shown_path)
        try:
            found.append(_from_files(files, own_phases, own))
        except InputError as error:
            own.add(error.kind, str(error), Severity.NOTE if error.kind == "no_steps" else Severity.LOSS)
        problems += [*own, *_cut_lines(files)]
    return _named(_distinct(found, problems))


def _with_own_timers(held: Attachments) -> Iterator[Log]:
    """A trial of Tune, whose reader knows its timers, or an export."""
    for timers in held.read(ATTACHMENT, TimerLog):
        rows = next(iter(held.read(ROWS, LoggedRows)), None)
        series = (
            merged([rows.series], [0], LogRules())[0] if rows else next(iter(held.read(SERIES, Series)), None)
        )
        yield Log(
            held.source,
            timers,
            timers.name or _name(held.source),
            series or _series_of_timers(timers),
            merged_samples(held.read(GPU_SAMPLES, Series)),
            rows.format if rows else "",
        )


def _series_of_timers(log: TimerLog) -> Series:
    """All that an export of an earlier release has."""
    values = {timer.key: timer.values / 1e9 for timer in log.timers if timer.basis == "exact"}
    values |= {each.name: np.array(each.values) for each in log.measures}
    columns = (Column.of(key, np.flatnonzero(~np.isnan(v)), v[~np.isnan(v)]) for key, v in values.items())
    return Series.of(ints(log.steps), np.full(len(log.steps), np.nan), columns)


def _from_files(files: LogFiles, own_phases: dict[str, str], problems: ProblemLog) -> Log:
    (series, again), main = files.merged, files.main
    if not (timers := timer_log(files.framework, series, own_phases, problems)):
        raise InputError("no_steps", "it has logged no step whose length is known")
    if len(again):
        message = f"step {again[0]} comes again, as after a restart; the last attempt of such steps is used"
        problems.add("repeated_step", message, Severity.WARNING, len(again))
    sampled = dict.fromkeys(part.held for part in files.parts)
    samples = merged_samples([each for held in sampled for each in held.read(GPU_SAMPLES, Series)])
    held = main.held
    return Log(held.source, timers, main.name, series, samples, main.rows.format)


def _cut_lines(files: LogFiles) -> Iterator[Problem]:
    """Those that no better form has whole."""
    for part in files.parts:
        if not part.rows.cut_steps:
            continue
        better = [other.rows.series.steps for other in files.parts if other.trust > part.trust]
        lost = np.setdiff1d(part.rows.cut_steps, np.concatenate([ints([]), *better])).tolist()
        if lost:
            named = number_ranges(lost[:_STEPS_NAMED]) + " and more" * (len(lost) > _STEPS_NAMED)
            message = (
                f"the line is cut short in step{'s' * (len(lost) > 1)} {named}, and what followed is lost. "
                "wandb cuts output.log at 4,096 characters; the run's .wandb file has whole lines"
            )
            yield Problem(part.held.source.shown_path, "cut_line", len(lost), message, Severity.LOSS)


def _duplicate(source: Source, original: Log) -> Problem:
    message = f"the same steps as {original.source.shown_path}, which is used instead"
    return Problem(source.shown_path, "duplicate", 1, message, Severity.NOTE)


def _distinct(logs: list[Log], problems: list[Problem]) -> list[Log]:
    # result.json has the timers that progress.csv lacks.
    logs.sort(key=lambda log: (".json" not in log.source.path.name, natural_order(log.source.shown_path)))
    trials, distinct = set(), defaultdict[bytes, list[Log]](list)
    for log in logs:
        path, whole_ns = log.source.path.absolute(), log.timers.whole.values
        if path.name.startswith(TRIAL_FILES):
            if path.parent in trials:
                continue
            trials.add(path.parent)
        alike, slack_ns = distinct[log.steps.tobytes()], log.framework.logs.precision_ns
        same = (other for other in alike if np.abs(other.timers.whole.values - whole_ns).max() <= slack_ns)
        if original := next(same, None):
            problems.append(_duplicate(log.source, original))
        else:
            alike.append(log)
    return sorted(
        (log for own in distinct.values() for log in own),
        key=lambda log: natural_order(log.source.shown_path),
    )


def _named(logs: list[Log]) -> list[Log]:
    counts, used = Counter(log.name for log in logs), Counter[str]()
    named = []
    for log in logs:
        name, folder = log.name, log.source.path.absolute().parent
        if counts[name] > 1:
            if folder.parent.name == name and "tfevents" in log.source.path.name:  # one launch of several
                name = f"{name}/{printable(folder.name)}"
            else:
                is_named_for_it = folder.name == name or log.source.path.name.startswith(TRIAL_FILES)
                name = f"{printable((folder.parent if is_named_for_it else folder).name)}/{name}"
        used[name] += 1
        named.append(replace(log, name=name if used[name] == 1 else f"{name}#{used[name]}"))
    return named


def timed_sources(loaded: Loaded) -> set[Source]:
    return {each.source for each in loaded.attachments if ATTACHMENT in each.blocks}


def without_timers(loaded: Loaded) -> list[Problem]:
    """The lane of an exported log whose timers were damaged has no place beside traces."""
    timed = timed_sources(loaded)
    paths = {c.path for c in loaded.captures if c.digest.reconstructed and c.source not in timed}
    message = "its timeline is reconstructed, so it cannot share the traces' clock; load the log itself"
    return [Problem(path, "log_not_joined", 1, message, Severity.LOSS) for path in sorted(paths)]
