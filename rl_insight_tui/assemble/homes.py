"""Where each of several runs lives, and what its owner would call it."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from rl_insight_tui.assemble.logs.runs import LoggedRun
from rl_insight_tui.assemble.runs import TracedRun
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.logs.folders import RUN_PREFIX, WANDB_FOLDER, run_folder, run_name

# These say what a folder holds or when it began, and so name no experiment.
_SAYS_NOTHING = regex(
    rf"{RUN_PREFIX}.+|wandb|files|logs?|outputs?|prof(?:ile[rs]?|iling)?|traces?|tensorboard(?:_log)?|tb"
    r"|checkpoint[-_]\d+"
)


def folders_above(path: str) -> Iterator[str]:
    """Yields the folders that hold an absolute path, the nearest first."""
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def common_path(paths: Sequence[str]) -> str:
    return os.path.abspath(paths[0]) if len(paths) == 1 else os.path.commonpath(map(os.path.abspath, paths))


class Homes:
    """A run's home is the highest folder that holds no other run, or else its own file."""

    def __init__(self, given: Sequence[str], places: Sequence[Sequence[str]]) -> None:
        """Takes the paths of each run's files as `places`. No home lies above the paths that were `given`."""
        self._above = {folder for path in given for folder in folders_above(os.path.abspath(path))}
        self._runs_under = Counter(
            folder
            for own in places
            for folder in {f for path in own for f in folders_above(os.path.abspath(path))}
        )

    def of(self, path: str, runs: int = 1) -> str:
        """Returns the home of the run that has this file. `runs` is 0 for a file that is no run's."""
        home = os.path.abspath(path)
        for folder in folders_above(home):
            if self._runs_under[folder] > runs or folder in self._above:
                break
            home = folder
        return home

    def is_in_a_home(self, path: str) -> bool:
        folder = os.path.dirname(self.of(path, 0))
        return self._runs_under[folder] == 1 and folder not in self._above


def names_an_experiment(folder: str) -> bool:
    return not _SAYS_NOTHING.fullmatch(os.path.basename(folder))


def logged_name(logged: LoggedRun) -> str:
    """Returns the name that a run's owner gave to one of its files. wandb's id serves where there is none."""
    parts = logged.launches[-1].every_part
    if not (folder := next(filter(None, (run_folder(part.path) for part in parts)), None)):
        return logged.name
    for part in parts:
        is_whole_job = part in logged.launches[-1].parts or WANDB_FOLDER in part.held.blocks
        if is_whole_job and not run_folder(part.path) and names_an_experiment(part.name):
            return part.name
    return run_name(folder)


def told_apart(places: Sequence[tuple[str, str]]) -> list[str]:
    """Takes names with their paths, and puts before each name that repeats the folder that differs."""
    names = [name for name, _ in places]
    for name, own in grouped(range(len(places)), names.__getitem__).items():
        if len(own) > 1:
            folders = {at: _folders_around(*places[at]) for at in own}
            shared = set.intersection(*map(set, folders.values()))
            for at in own:
                if folder := next((each for each in reversed(folders[at]) if each not in shared), None):
                    names[at] = f"{folder}/{name}"
    return names


def _folders_around(name: str, path: str) -> list[str]:
    """Returns the folders of a path that come before a run's name, or before its file."""
    parts = path.split(os.sep)
    return parts[: max((at for at, each in enumerate(parts) if each == name), default=-1)]


def _below(folder: str, path: str) -> str:
    """Returns the name in a folder that leads to a path."""
    return path.removeprefix(folder).lstrip(os.sep).partition(os.sep)[0]


class Nearness:
    """How near the logs lie to the traces, since the experiments of a sweep have the same steps and times."""

    def __init__(self, traced: Sequence[TracedRun], logged: Sequence[LoggedRun]) -> None:
        self._places = {
            run: common_path([os.path.dirname(os.path.abspath(c.path)) for c in run.captures])
            for run in traced
        }
        self._holders = {run: {place, *folders_above(place)} for run, place in self._places.items()}
        holders = self._traces_under = Counter(folder for own in self._holders.values() for folder in own)
        self._meetings: dict[LoggedRun, str] = {}  # This is the nearest folder above a log that has traces.
        self._is_at_meeting: set[LoggedRun] = set()
        self._in_own_folder: set[LoggedRun] = set()
        if traced:
            for run in logged:
                paths = [os.path.abspath(held.source.shown_path) for held in run.files]
                met = (next((f for f in (path, *folders_above(path)) if f in holders), "") for path in paths)
                self._meetings[run] = meeting = max(met, key=len)
                if any(meeting in (path, os.path.dirname(path)) for path in paths):
                    self._is_at_meeting.add(run)
                elif all(names_an_experiment(_below(meeting, path)) for path in paths):
                    self._in_own_folder.add(run)
        self._logs_at = Counter(self._meetings.values())

    def is_nearest(self, traced: TracedRun, logged: LoggedRun) -> bool:
        """Whether no other traces lie nearer to a log."""
        return self._meetings[logged] in self._holders[traced]

    def has_own_folder(self, logged: LoggedRun) -> bool:
        """Whether a log lies in the folder of an experiment that has no traces."""
        return logged in self._in_own_folder

    def is_beside(self, traced: TracedRun, logged: LoggedRun) -> bool:
        """Whether their places suggest one run. They do not where each is one of many folders."""
        meeting = self._meetings[logged]
        if not self.is_nearest(traced, logged):
            return False
        if meeting == self._places[traced] or self._logs_at[meeting] == self._traces_under[meeting] == 1:
            return True
        below = _below(meeting, self._places[traced])
        is_namesake = below == logged.name
        return is_namesake or (logged in self._is_at_meeting and not names_an_experiment(below))
