"""One summary for each run of a load. The cache keeps them, so that a long list reopens at once."""

import hashlib
import os
import pickle
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise, takewhile
from pathlib import Path
from statistics import median_high

import msgspec
import numpy as np

from rl_insight_tui.analysis.job.ending import ending, job_ending
from rl_insight_tui.analysis.job.goodput import goodput
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.analysis.job.progress import last_step
from rl_insight_tui.analysis.opening import RunFiles, Runs
from rl_insight_tui.analysis.series.account import whole_pace
from rl_insight_tui.analysis.series.costs import comparable_rows
from rl_insight_tui.analysis.series.steps import TRAINING, pooled_step_ns, step_times
from rl_insight_tui.analysis.series.trends import steady_stretch
from rl_insight_tui.assemble.logs.parts import folder_digest
from rl_insight_tui.base.machine import default_workers
from rl_insight_tui.base.problems import InputError, Severity
from rl_insight_tui.base.stats import median
from rl_insight_tui.base.text import printable
from rl_insight_tui.findings.headline import headline
from rl_insight_tui.formats.logs.folders import began_s, run_folder, run_name
from rl_insight_tui.formats.times import EARLIEST_EPOCH_NS
from rl_insight_tui.frameworks.registry import UNKNOWN
from rl_insight_tui.frameworks.settings import Meaning, Value
from rl_insight_tui.frameworks.timers import ENV_STEP, THROUGHPUT
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.workers.pool import keep_ready, run_jobs
from rl_insight_tui.loader.workers.worker import Call, Outcome
from rl_insight_tui.store.run import Run

UNREADABLE, EMPTY = "unreadable", "empty"  # They stand in the place of a state.
CHART_POINTS = 12
_FILES_PER_RUN = 3  # This is a guess, for as long as the runs are not known.
_RUNS_PER_WORKER = 200  # Fewer are judged sooner than a worker starts.
_GROUPING_S_PER_FILE = 0.0005  # It takes about so long to find the runs among the files.
_SHARES_AHEAD = 6  # In that time, a worker judges at most one such part of them.


class Summary(msgspec.Struct, frozen=True):
    """What a list says of a run, whatever wrote it. What is unknown is None."""

    state: str
    verdict: str  # It is a few words.
    cause: str | None = None  # of the ending
    framework: str | None = None
    launches: int = 0
    start_s: float | None = None  # It is on the epoch clock.
    duration_ns: int | None = None
    last_step: int | None = None
    step_ns: int | None = None  # This is the usual step.
    throughput: float | None = None  # It is the median of the same steps.
    throughput_unit: str | None = None
    gpus: int | None = None
    model: Value = None
    chart_ns: tuple[int, ...] = ()  # These are the median steps of equal parts of the run.
    settings: dict[str, Value] = {}
    has_zone: bool = True  # If not, `start_s` is a time as it was written, read as UTC.


@dataclass(frozen=True)
class Listed:
    """A row of the list."""

    number: int | None  # It is the one that `--run` takes. Files that could not be read have none.
    name: str
    path: str
    summary: Summary | None  # It is None until the run has been read.


def summary_of(run: Run, files: RunFiles) -> Summary:
    end, launches = ending(run), run.job.launches
    framework = run.log.framework if run.log else run.framework
    if framework is UNKNOWN and launches and not run.log:
        framework = launches[-1].likely_framework
    settings = run.job.settings
    start_s, duration_ns = _clock(run, files)
    written_s = files.logged.began_s if files.logged and start_s is None else None
    found = Summary(
        end.state.value,
        headline(run, end),
        end.cause,
        None if framework is UNKNOWN else framework.name,
        len(launches),
        start_s or written_s,
        duration_ns,
        has_zone=written_s is None,
        gpus=settings.gpus,
        model=settings.get(Meaning.MODEL),
        settings=dict(settings.values),
    )
    if not run.drawn_lanes or not len((times := step_times(run)).steps):
        return msgspec.structs.replace(found, last_step=last_step(launches[-1])) if launches else found
    took_ns, pooled_ns = times.parts[TRAINING], pooled_step_ns(run)
    throughput, unit = _throughput(run, steady_stretch(took_ns), pooled_ns)
    return msgspec.structs.replace(
        found,
        last_step=int(run.log.steps[-1] if run.log and run.log.kept else times.steps[-1]),
        step_ns=pooled_ns or times.usual_ns,
        throughput=throughput,
        throughput_unit=unit,
        chart_ns=_chart_ns(took_ns.tolist()),
    )


def _chart_ns(took_ns: list[float]) -> tuple[int, ...]:
    points = min(CHART_POINTS, len(took_ns))
    bounds = pairwise(len(took_ns) * at // points for at in range(points + 1))
    return tuple(round(median_high(took_ns[first:stop])) for first, stop in bounds)


def _throughput(run: Run, stretch: slice, pooled_ns: int | None) -> tuple[float | None, str | None]:
    if not (log := run.log) or not log.kept or not (measure := log.timers.measure(THROUGHPUT)):
        return None, None
    if pooled_ns:
        throughput = 1e9 / pooled_ns if log.timers.whole.name == ENV_STEP else whole_pace(log).throughput
        return throughput, measure.unit if throughput else None
    values = np.array(measure.values)[comparable_rows(log, log.kept)][stretch]
    values = values[np.isfinite(values)]
    return (median(values), measure.unit) if len(values) else (None, None)


def _clock(run: Run, files: RunFiles) -> tuple[float | None, int | None]:
    """Returns when a run began and how long it lasted, by its job's account or else by its traces."""
    times_s = list(files.traced.bounds_s) if files.traced else []
    duration_ns = goodput(run.job).whole_ns or (run.end_ns - run.start_ns)
    if files.logged and (clock_s := files.logged.clock_s):
        times_s += clock_s
        if run.log and run.log.timers.ends_s and run.log.timers.ends_s[0] > 0:
            times_s.append(run.log.timers.ends_s[0] - run.log.timers.whole.spent[0] / 1e9)
    is_dated = times_s and EARLIEST_EPOCH_NS <= min(times_s) * 1e9 < 2**62
    return float(min(times_s)) if is_dated else None, min(duration_ns, 2**62) or None


class _Stored(msgspec.Struct):
    """The list as it last stood."""

    load: str = ""  # It changes whenever any file of the load does.
    rows: list[Listed] = []
    keys: list[str] = []  # They are those of the rows that are runs, in their order.


class Listing:
    """The rows of the runs under some paths, the newest first. They are filled in as `read` goes on."""

    def __init__(self, paths: Sequence[Path], options: LoadOptions) -> None:
        self._options = options
        self._file = cache.listing_file(paths, options) if options.use_cache else None
        self._stored = _Stored()
        with suppress(OSError, msgspec.DecodeError):
            if self._file:
                self._stored = msgspec.msgpack.decode(self._file.read_bytes(), type=_Stored)
        self._known = {
            key: row.summary
            for key, row in zip(self._stored.keys, self._stored.rows, strict=False)
            if row.summary and row.summary.state != UNREADABLE
        }
        self.rows = self._stored.rows  # Until `read`, they are those of the last time.
        self.runs: Runs | None = None  # The rows are of these.
        self._ahead: Iterator[tuple[int, Outcome]] = iter(())  # These are the answers to `expect`.
        self._is_indexed = False  # It is set once a load has read all its files.

    @property
    def count(self) -> int:
        """Counts the rows that there is something to say of."""
        return sum(not row.summary or row.summary.state != EMPTY for row in self.rows)

    def expect(self, loaded: Loaded) -> None:
        """Gives the workers some of a new load's files to judge, while this process finds the runs in all."""
        self._is_indexed, runs = True, 0 if loaded.captures else loaded.indexed // _FILES_PER_RUN
        keep_ready(workers := _workers(runs, self._options), self._options.niceness)
        if not workers:
            return
        newest, count = loaded.attachments[::-1], loaded.indexed // max(workers, _SHARES_AHEAD)
        budget_s = _GROUPING_S_PER_FILE * len(newest)
        calls: list[Call] = [
            partial(_packed_summaries, _only(loaded, newest[at * count :][:count]), self._options, budget_s)
            for at in range(workers)
        ]
        self._ahead = run_jobs([*calls, bytes], workers, lambda: None, self._options.niceness, 1, True)
        next(self._ahead)  # The calls are sent before this process does its own job, which is empty.

    def is_current(self, loaded: Loaded) -> bool:
        """Whether the rows of the last time still hold, which spares finding the runs again."""
        lasting = sum(summary.state != State.RUNNING for summary in self._known.values())
        return 0 < lasting == len(self._stored.keys) and self._stored.load == _load_key(loaded)

    def _still_true(self, key: str, files: RunFiles) -> Summary | None:
        """Returns a stored summary if it still holds.

        A run that was running may be found silent now, with its files unchanged.
        """
        summary = self._known.get(key)
        if summary and summary.state == State.RUNNING and files.logged:
            return summary if job_ending(files.logged.job).state is State.RUNNING else None
        return summary

    def read(self, runs: Runs, is_whole: bool = True) -> Iterator[None]:
        """Yields whenever `rows` has changed. Traces wait until the load `is_whole`, with all their ranks."""
        found, keys = runs.found[::-1], [_key(files) for files in reversed(runs.found)]
        numbers = range(len(found), 0, -1)
        rows = [
            Listed(number, *runs.name_and_path(files), self._still_true(key, files))
            for number, files, key in zip(numbers, found, keys, strict=True)
        ]
        rows += [*_unreadable(runs), *_empty(runs)] if is_whole else []
        self.rows, self.runs = rows, runs
        yield
        ahead = (pickle.loads(each.result) for _, each in (self._ahead if is_whole else ()) if each.result)
        judged: dict[str, Summary] = {key: summary for own in ahead for key, summary in own.items()}
        unread = [at for at, row in enumerate(rows[: len(found)]) if row.summary is None]
        early = [(at, judged[keys[at]]) for at in unread if keys[at] in judged]
        # A log is summarised in milliseconds, and a large profile in seconds.
        logs = {at: found[at] for at in unread if not found[at].traced and keys[at] not in judged}
        traced = (
            (at, _summary_or_why_not(runs, found[at])) for at in unread if is_whole and found[at].traced
        )
        for at, summary in chain(early, _of_logs(runs, logs, self._options, is_whole), traced):
            self._known[keys[at]] = summary
            rows[at] = replace(rows[at], summary=summary)
            yield
            if self._is_indexed and not is_whole:
                return  # The workers wait for all the runs to be found, and this would only slow that.
        if (
            is_whole
            and self._file
            and (stored := _Stored(_load_key(runs.loaded), rows, keys)) != self._stored
        ):
            cache.store(self._file, msgspec.msgpack.encode(stored))
            self._stored = stored


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def _load_key(loaded: Loaded) -> str:
    files = [(each.path, each.shard.name) for each in loaded.captures]
    files += [(each.source.shown_path, each.shard.name) for each in loaded.attachments]
    return _digest(sorted(files), sorted((each.path, each.kind) for each in loaded.problems))


def _key(files: RunFiles) -> str:
    """Returns a key that changes whenever one of the run's files does."""
    shards = [capture.shard.name for capture in files.traced.captures] if files.traced else []
    shards += [held.shard.name for held in files.logged.files] if files.logged else []
    # Several runs may have been written to one file.
    main = files.logged.main if files.logged else None
    part = (main.position, main.held.source.shown_path) if main else None
    return _digest(shards, part, sorted(files.paths))


def _workers(runs: int, options: LoadOptions) -> int:
    return min((options.jobs or default_workers()) - 1, runs // _RUNS_PER_WORKER)


def _of_logs(
    runs: Runs, logs: dict[int, RunFiles], options: LoadOptions, is_whole: bool
) -> Iterator[tuple[int, Summary]]:
    """Yields the summaries of some runs that have no traces.

    Workers help once they have nothing left to index.
    """
    workers = _workers(len(logs), options) if is_whole else 0
    if is_whole:
        keep_ready(workers, options.niceness)
    if not workers:
        for at, files in logs.items():
            alone = runs.apart(files)
            yield at, _summary_or_why_not(alone, alone.found[0])
        return
    places = list(reversed(logs))  # This process takes the last jobs, and they are the rows on screen.
    calls = [partial(_packed_summary, runs.apart(logs[at])) for at in places]
    with closing(run_jobs(calls, workers, lambda: None, options.niceness, own=len(calls))) as outcomes:
        for index, outcome in outcomes:
            yield places[index], pickle.loads(outcome.result or calls[index]())


def _only(loaded: Loaded, attachments: list[Attachments]) -> Loaded:
    paths = {each.source.shown_path for each in attachments}
    return Loaded(attachments=attachments, problems=[each for each in loaded.problems if each.path in paths])


def _packed_summaries(loaded: Loaded, options: LoadOptions, budget_s: float) -> bytes:
    """Judges the runs of some files for a while. A run that lacks one of its files has another key."""
    until_s, runs = time.monotonic() + budget_s, Runs("", loaded, options)
    in_time = takewhile(lambda _: time.monotonic() < until_s, runs.found)
    return pickle.dumps({_key(files): _summary_or_why_not(runs, files) for files in in_time})


def _packed_summary(runs: Runs) -> bytes:
    return pickle.dumps(_summary_or_why_not(runs, runs.found[0]))


def _summary_or_why_not(runs: Runs, files: RunFiles) -> Summary:
    try:
        run = runs.build(files)
        if not run.drawn_lanes and (not files.logged or files.logged.has_steps):
            lost = (problem for problem in run.problems if problem.severity is Severity.LOSS)
            if problem := next((each for each in lost if each.path in files.paths), None):
                return Summary(UNREADABLE, problem.message)
        return summary_of(run, files)
    except InputError as error:
        return Summary(UNREADABLE, printable(str(error)))
    except Exception as error:  # A fault of ours on one run must not cost the user the others.
        return Summary(UNREADABLE, printable(f"a fault of the program: {type(error).__name__}: {error}"))


def _unreadable(runs: Runs) -> list[Listed]:
    """Returns a row for each place at which files were lost, and no run was found."""
    rows: dict[str, Listed] = {}
    for problem in sorted(runs.losses_of_no_run, key=lambda each: each.path):  # Workers end in any order.
        home = runs.homes.of(problem.path, 0)
        name = printable(os.path.basename(home))
        rows.setdefault(home, Listed(None, name, runs.shown(home), Summary(UNREADABLE, problem.message)))
    return list(rows.values())


def _empty(runs: Runs) -> list[Listed]:
    """Returns a row for each folder of wandb in which nothing was logged, as after an early kill."""
    unused = {run_folder(Path(each.path)): each.path for each in runs.problems_of_no_run}
    if unused.keys() - {None}:
        paths = (path for files in runs.found for path in files.paths)
        for path in chain(paths, (each.path for each in runs.losses_of_no_run)):
            unused.pop(run_folder(Path(path)), None)
        named = {each.wandb_folder for files in runs.found if files.logged for each in files.logged.launches}
        unused = {folder: path for folder, path in unused.items() if folder_digest(Path(path)) not in named}
    found = Summary(EMPTY, "no timed step, no error", has_zone=False)
    return [
        Listed(
            None,
            run_name(folder),
            runs.shown(str(folder)),
            msgspec.structs.replace(found, start_s=began_s(Path(unused[folder]))),
        )
        for folder in sorted(filter(None, unused), reverse=True)
    ]
