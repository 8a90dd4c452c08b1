"""Turns what was loaded into the run that every command shows: assembled, on one clock, with its logs."""

import heapq
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

from rl_insight_tui.analysis.collectives.clocks import capture_offset_ns, estimate_clocks, may_be_off
from rl_insight_tui.analysis.experts.dumps import dump_folders, has_experts
from rl_insight_tui.analysis.job.ending import job_ending
from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.build import assemble, with_filters
from rl_insight_tui.assemble.coverage import holes
from rl_insight_tui.assemble.duplicates import without_duplicates
from rl_insight_tui.assemble.experiments import experiments
from rl_insight_tui.assemble.homes import Homes, Nearness, common_path, logged_name, names_an_experiment
from rl_insight_tui.assemble.logs.joining import (
    NOT_JOINED,
    contradiction,
    matched,
    numbered_as_logged,
    update_times_ns,
    with_log,
)
from rl_insight_tui.assemble.logs.lane import with_log_alone
from rl_insight_tui.assemble.logs.runs import LoggedRun, logged_runs, oldest_first
from rl_insight_tui.assemble.missing import missing_data
from rl_insight_tui.assemble.reconcile import reconciled
from rl_insight_tui.assemble.runs import UNRELATED, TracedRun, traced_runs
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.problems import InputError, Problem, Severity
from rl_insight_tui.base.text import numbered, plural, printable
from rl_insight_tui.formats.model import MeasuredClock
from rl_insight_tui.formats.times import EARLIEST_EPOCH_NS
from rl_insight_tui.frameworks.timers import ATTACHMENT as TIMERS
from rl_insight_tui.loader.capture import Attachments, Capture
from rl_insight_tui.loader.discovery.walk import STDIN, natural_order
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.job import Job
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

_PIPE_FOLDERS = ("/dev/fd", "/proc/self/fd")  # where a shell puts `<(command)`
_RUNS_LISTED = 8
_Item = TypeVar("_Item")
_ENDED_S = attrgetter("ended_s")


def run_name(paths: Sequence[Path]) -> str:
    if not (paths := [path for path in paths if path != STDIN]):
        return "stdin"
    if not (paths := [path for path in paths if str(path.parent) not in _PIPE_FOLDERS]):
        return "pipe"
    path = Path(os.path.commonpath([os.path.abspath(path) for path in paths]))
    return printable(f"{path.parent.name}/{path.name}" if path.name == "profile" else path.name or str(path))


@dataclass(frozen=True, eq=False)
class RunFiles:
    """What one run left behind. Either part may be absent."""

    traced: TracedRun | None = None
    logged: LoggedRun | None = None
    log: Log | None = None  # Beside traces, this is its log as it was matched to them.
    ended_s: float = 0  # It is on the epoch clock.

    @property
    def paths(self) -> list[str]:
        traced = [capture.path for capture in self.traced.captures] if self.traced else []
        return traced + ([held.source.shown_path for held in self.logged.files] if self.logged else [])

    @property
    def says_something(self) -> bool:
        """Whether the files are worth a run.

        Those with no step are only if their job ended badly, so a stray log hides no run beside it.
        """
        logged = self.logged
        return bool(self.traced or (logged and (logged.has_steps or job_ending(logged.job).state.is_bad)))

    def describe(self) -> str:
        if self.traced:
            what, began_s = f"has {plural(len(self.traced.captures), 'capture')}", self.traced.bounds_s[0]
            what += f" and the log {self.logged.name}" if self.logged else ""
        elif self.logged and not self.logged.has_steps:
            return f"is {self.logged.name}, with no timed step"
        else:
            assert self.logged
            first, last = self.logged.steps
            what = f"is {self.logged.name}, with " + (
                f"steps {first}-{last}" if last > first else f"step {last}"
            )
            began_s = self.logged.clock_s[0] if self.logged.clock_s else 0
        if not EARLIEST_EPOCH_NS <= began_s * 1e9 < 2**62:
            return what
        return f"{what} from {datetime.fromtimestamp(began_s, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _traced_runs(captures: list[Capture], logged: Iterable[LoggedRun]) -> list[TracedRun]:
    resumed_s = [run.clock_s for run in logged if len(run.launches) > 1 and run.clock_s] if captures else []
    of_each = (traced_runs(own, resumed_s) for own in experiments(captures))
    return list(heapq.merge(*of_each, key=lambda traced: traced.captures[0].start_ns))


class _ByPath(Generic[_Item]):
    """Gives a run what is of its own files or of no run's, without a look at every other run's."""

    def __init__(self, items: Iterable[tuple[str | None, _Item]], of_runs: set[str]) -> None:
        self._items = grouped(enumerate(items), lambda each: each[1][0] if each[1][0] in of_runs else None)

    def of(self, paths: Iterable[str], with_others: bool = True) -> list[_Item]:
        keys = (None, *paths) if with_others else paths
        found = (each for path in keys for each in self._items.get(path, ()))
        return [item for _, (_, item) in sorted(found, key=itemgetter(0))]


class Runs:
    """The runs that a load holds, the oldest first. They are never mixed, and each is built on demand."""

    def __init__(self, name: str, loaded: Loaded, options: LoadOptions) -> None:
        self.name, self.loaded, self._options = name, loaded, options
        self._loaded = without_duplicates(reconciled(loaded), options)
        self._bare = replace(self._loaded, problems=[], attachments=[])  # `build` gives each run its own.
        self._problems: list[Problem] = []
        self._timelines: dict[TracedRun, tuple[Run, Run]] = {}
        logged = logged_runs(self._loaded.attachments, options.timer_phases, self._problems)
        self.found = self._paired(
            _traced_runs(self._traces(), logged), {run: at_s for at_s, run in oldest_first(logged)}
        )

    def _traces(self) -> list[Capture]:
        """Returns the captures, without an export's drawing of a log whose timers it also holds."""
        timed = {each.source for each in self._loaded.attachments if TIMERS in each.blocks}
        return [c for c in self._loaded.captures if not (c.summary.reconstructed and c.source in timed)]

    def _timeline(self, traced: TracedRun) -> tuple[Run, Run]:
        if traced not in self._timelines:
            self._timelines[traced] = _aligned(
                self.name, self._bare, self._options, traced.captures, traced.problems
            )
        return self._timelines[traced]

    def _paired(self, traced: list[TracedRun], ended_s: dict[LoggedRun, float]) -> list[RunFiles]:
        """Pairs each traced run with the log that fits it. A timeline of several trials is a run for each."""
        found: list[RunFiles] = []
        stepless = [run for run in ended_s if not run.has_steps]
        is_only_pair = len(traced) == len(ended_s) - len(stepless) == 1
        near = Nearness(traced, list(ended_s))
        for own in reversed(traced):
            logs = self._logs_of(own, ended_s, is_only_pair, near)
            found[:0] = [RunFiles(own, *pair, own.bounds_s[1]) for pair in logs] or [
                RunFiles(own, ended_s=own.bounds_s[1])
            ]
            for logged, _ in logs:
                del ended_s[logged]
        # A profile tells of steps that no line does. Of runs that share a folder, it is the newest one's.
        for at, files in reversed(list(enumerate(found))):
            if files.traced and not files.logged:
                beside = [run for run in stepless if run in ended_s and near.is_beside(files.traced, run)]
                if beside:
                    found[at] = replace(files, logged=beside[-1])
                    del ended_s[beside[-1]]
        # Traced runs keep their order, which rests on more than their clocks.
        alone = sorted((RunFiles(None, run, None, at_s) for run, at_s in ended_s.items()), key=_ENDED_S)
        return list(heapq.merge(alone, found, key=_ENDED_S))

    def _logs_of(
        self, traced: TracedRun, ended_s: dict[LoggedRun, float], is_only_pair: bool, near: Nearness
    ) -> Sequence[tuple[LoggedRun, Log]]:
        trials, fitting, beside = [], [], []
        began_s, until_s = traced.bounds_s
        for logged in ended_s:
            if not near.is_nearest(traced, logged):
                continue
            is_beside, clock_s = is_only_pair or near.is_beside(traced, logged), logged.clock_s
            is_meanwhile = clock_s is not None and clock_s[0] <= until_s and began_s <= clock_s[1]
            if not (is_beside or is_meanwhile) and near.has_own_folder(logged):
                continue
            if not (log := logged.read[0]):
                continue
            whole = self._timeline(traced)[1]
            log = matched(log, whole)
            if not log.run_steps:
                if is_only_pair or (is_beside and is_meanwhile):
                    beside.append((logged, log))
            elif not log.framework.numbers_steps_alike:
                trials.append((logged, log))
            elif reason := contradiction(log, whole, logged.written_s):
                if is_only_pair:
                    message = f"{reason}, so it is another run's"
                    self._problems.append(
                        Problem(log.source.shown_path, NOT_JOINED, 1, message, Severity.WARNING)
                    )
                if not clock_s and is_beside:
                    ended_s[logged] = min(ended_s[logged], began_s)
            else:
                logged_ns, traced_ns = update_times_ns(log, whole)
                error = abs(logged_ns - traced_ns) / max(traced_ns, 1)
                # A log from another folder needs more than that nothing contradicts it.
                if is_beside or (traced_ns and error < thresholds.SAME_TIMER_SHARE):
                    fitting.append(((not is_beside, error), logged, log))
        if fitting:
            return [min(reversed(fitting), key=lambda each: each[0])[1:]]
        return trials or beside[-1:]

    def build(self, files: RunFiles) -> Run:
        options, paths = self._options, set(files.paths)
        if files.traced:
            run, whole = self._timeline(files.traced)
            if files.log and (numbered := numbered_as_logged(whole, files.log)):
                run = with_filters(numbered[0], options) if options.filters else numbered[0]
                run = with_log(run, numbered[1])
            elif files.log:
                run = with_log(run, files.log)
        else:
            run = assemble(self.name, self._bare, options, [], [])
            if files.logged and (log := files.logged.read[0]):
                drawn = (each.ranges.recorded for each in self._drawings if each.source == log.source)
                run = with_log_alone(run, log, {span.name for own in drawn for span in own if span.name})
        own = [*run.problems, *(files.logged.read[1] if files.logged else ())]
        problems = [*self._problems_by_path.of(paths), *own]
        job = files.logged.job if files.logged else Job()
        run = run.noting(
            job=job,
            inferences=(*run.inferences, *_resumes(job)),
            attachments=tuple(self._attachments_by_path.of(paths)),
            is_one_run=not files.traced or files.traced.is_one_run,
        )
        return run.noting(problems=_in_order([*problems, *holes(run, options), *missing_data(run)]))

    def apart(self, files: RunFiles) -> "Runs":
        """Returns one run of logs, with only its own problems. It is small enough to send to a worker."""
        own, paths = object.__new__(Runs), set(files.paths)
        own.name, own._options, own._problems, own._timelines = self.name, self._options, [], {}
        own._bare = replace(self._bare, paths=(), captures=[])
        own.loaded = own._loaded = replace(
            own._bare,
            captures=[each for each in self._drawings if each.source.shown_path in paths],
            problems=self._problems_by_path.of(paths, with_others=False),
            attachments=self._attachments_by_path.of(paths, with_others=False),
        )
        own.found = [replace(files, logged=files.logged and replace(files.logged))]
        return own

    @cached_property
    def _drawings(self) -> list[Capture]:
        """Returns the captures that come from a file with a log in it, such as an export."""
        logs = {each.source for each in self._loaded.attachments}
        return [each for each in self._loaded.captures if each.source in logs]

    @cached_property
    def _all_paths(self) -> set[str]:
        return {path for files in self.found for path in files.paths}

    @cached_property
    def _problems_by_path(self) -> "_ByPath[Problem]":
        problems = [*self._loaded.problems, *self._problems]
        # That a log was not joined concerns the traces too.
        return _ByPath(((None if e.kind == NOT_JOINED else e.path, e) for e in problems), self._all_paths)

    @cached_property
    def _attachments_by_path(self) -> "_ByPath[Attachments]":
        return _ByPath(((each.source.shown_path, each) for each in self._loaded.attachments), self._all_paths)

    @cached_property
    def homes(self) -> Homes:
        return Homes([str(path) for path in self._loaded.paths], [files.paths for files in self.found])

    @property
    def problems_of_no_run(self) -> list[Problem]:
        return self._problems_by_path.of(())

    @property
    def losses_of_no_run(self) -> list[Problem]:
        lost = (each for each in self.problems_of_no_run if each.severity is Severity.LOSS)
        return [each for each in lost if not self.homes.is_in_a_home(each.path)]

    def shown(self, path: str) -> str:
        """Returns an absolute path as the user would type it."""
        is_absolute = any(each.is_absolute() for each in self._loaded.paths)
        return path if is_absolute else os.path.relpath(path)

    def name_and_path(self, files: RunFiles) -> tuple[str, str]:
        """Returns what tells a run from the others, and the folder or file that holds it."""
        main = files.logged.main.held.source.shown_path if files.logged else files.paths[0]
        home, common, logged = self.homes.of(main), common_path(files.paths), files.logged
        is_folder, name = home != os.path.abspath(main), os.path.basename(home)
        if not logged:
            name = name if is_folder else os.path.basename(common)
        elif not (is_folder and names_an_experiment(home)) or (
            logged.timers and name.startswith(logged.name)
        ):
            name = logged_name(logged)
        return name, self.shown(max(home, common, key=len) if logged else common)

    def _is_elsewhere(self, problem: Problem, files: RunFiles) -> bool:
        """Whether it is about a file in another experiment's folder."""
        if problem.path in self._all_paths:
            return False
        own = set(map(self.homes.of, files.paths))
        if self.homes.is_in_a_home(problem.path):
            return self.homes.of(problem.path) not in own
        # A folder of which nothing could be read is an experiment too, if this run has one like it.
        place = self.homes.of(problem.path, 0)
        has_folder = own.isdisjoint(map(os.path.abspath, files.paths)) and len(own) == 1
        return has_folder and place != os.path.abspath(problem.path) and names_an_experiment(place)

    def narrowed(self, **filters: Any) -> "Runs":
        """Returns the same runs under other filters."""
        return Runs(self.name, self.loaded, replace(self._options, **filters))

    def chosen(self, number: int | None = None) -> Run:
        """Returns the run that `--run` numbers, from 1, or else the newest."""
        number, count = number or self._options.run, len(self.found)
        if number is not None and number > max(count, 1):
            raise InputError("no_match", f"there is no run {number}: the paths hold {plural(count, 'run')}")
        newest = next((at for at in range(count, 0, -1) if self.found[at - 1].says_something), count)
        files = self.found[(number or newest) - 1] if self.found else RunFiles()
        run = self.build(files)
        if count < 2:
            return run
        if number:
            own = tuple(each for each in run.problems if not self._is_elsewhere(each, files))
            run = run.noting(name=self.name_and_path(files)[0], problems=own)
        first = max(0, count - _RUNS_LISTED)
        listed = [f"run {n} {each.describe()}" for n, each in enumerate(self.found[first:], first + 1)]
        listed = ["…", *listed] if first else listed
        traced = self.found[-1].traced
        evidence = f" ({traced.evidence})" if traced and traced.evidence else ""
        which = "the newest" if newest == count else "the newest with a timed step"
        message = (
            f"the paths hold {count:,} unrelated runs{evidence}: {'; '.join(listed)}. "
            f"Showing run {number or f'{newest}, {which}'}; --run N shows another, and `runs` lists them"
        )
        problem = Problem(
            files.paths[0], UNRELATED, 1, message, Severity.NOTE if number else Severity.WARNING
        )
        return run.noting(problems=_in_order([*run.problems, problem]))


def build_run(name: str, loaded: Loaded, options: LoadOptions) -> Run:
    return Runs(name, loaded, options).chosen()


def _resumes(job: Job) -> list[str]:
    steps = [int(launch.steps[0]) for launch in job.launches[1:]]
    if not steps:
        return []
    return [f"The logs are {len(job.launches):,} launches of one run, resumed at {numbered('step', steps)}."]


def _in_order(problems: list[Problem]) -> tuple[Problem, ...]:
    """Sorts problems, the gravest first."""
    ranks = {severity: -rank for rank, severity in enumerate(Severity)}
    return tuple(
        sorted(problems, key=lambda each: (ranks[each.severity], natural_order(each.path), each.kind))
    )


def require_data(
    run: Run, options: LoadOptions, loaded: Loaded, takes_dumps: bool = False, needs_steps: bool = False
) -> None:
    """Says why a run has nothing to show. Only some commands take expert dumps, or a job with no step."""
    if run.drawn_lanes or (takes_dumps and any(folder.passes(options) for folder in dump_folders(run))):
        return
    if run.job.launches and not any(len(launch.steps) for launch in run.job.launches):
        if not needs_steps:
            return
        message = f"{run.name} holds no timed step and no profile; `triage` says how the job ended"
        raise InputError("no_steps", message)
    if has_experts(run) and not takes_dumps:
        message = f"{run.name} holds only expert dumps, which have no times; `experts` shows them"
        raise InputError("only_experts", message)
    if options.filters and (loaded.captures or loaded.attachments or loaded.filtered_out):
        raise InputError("no_match", f"nothing in {run.name} matches the filters; `info` lists what it holds")
    raise InputError("nothing_readable", f"no readable profile or log was found in {run.name}")


def _aligned(
    name: str, loaded: Loaded, options: LoadOptions, captures: list[Capture], problems: list[Problem]
) -> tuple[Run, Run]:
    """Returns the run on the clocks that the options ask for, and the same without its filters."""
    # Filters would leave fewer collectives to measure by.
    unfiltered = replace(options, ranks=None, steps=None, phases=None)
    whole = assemble(name, loaded, unfiltered, captures, problems)
    clocks = estimate_clocks(whole) if may_be_off(whole) else []
    timed: dict[Capture, Capture] = {}
    for clock in clocks:
        corrects = options.align and clock.is_off
        for capture in (capture for label in clock.lanes for capture in whole.lane(label).captures):
            offset_ns = capture_offset_ns(whole, clock, capture)
            was_corrected = bool(capture.clock and capture.clock.corrected)  # before it was exported
            timed[capture] = replace(
                capture,
                offset_ns=capture.offset_ns + (was_corrected - corrects) * offset_ns,
                clock=MeasuredClock(clock.reference, offset_ns, clock.error_ns, corrects),
            )
    if any(new.offset_ns != old.offset_ns for old, new in timed.items()):
        captures = sorted((timed.get(each, each) for each in captures), key=lambda capture: capture.start_ns)
        whole = assemble(name, loaded, unfiltered, captures, problems)
    elif options.filters and timed:
        lanes = (
            replace(lane, captures=tuple(timed.get(c, c) for c in lane.captures)) for lane in whole.lanes
        )
        whole = replace(whole, lanes=tuple(lanes))
    corrected = [
        f"The clock of {clock.host or clock.lanes[0]} was {clock.describe()}, and was corrected. "
        "--no-align shows it as recorded."
        for clock in clocks
        if options.align and clock.is_off
    ]
    whole = whole.noting(inferences=(*whole.inferences, *corrected))
    return (with_filters(whole, options) if options.filters else whole), whole
