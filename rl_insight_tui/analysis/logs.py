"""Gives each log of timers its place in a run: a reconstructed lane, or a join with the traces by step."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import number_ranges, plural, printable
from rl_insight_tui.formats.model import Identity
from rl_insight_tui.formats.timers import ATTACHMENT, TimerLog
from rl_insight_tui.loader.capture import Attachments, Capture
from rl_insight_tui.loader.discover import Source, natural_order
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run

RECONSTRUCTED_MARK = "~"  # begins the label of such a lane
_CLOCK_SLACK_S = 3  # Tune cuts its timestamps to seconds
_TRIAL_FOLDER = re.compile(r"(.+?_[0-9a-f]{5}_\d{5})_.*")
_TUNE_FILES = ("result.json", "progress.csv")


@dataclass(frozen=True, eq=False)
class Log(Attachments):
    """A source's timers, and where they belong. It replaces the source's entry in `Run.attachments`."""

    timers: TimerLog
    name: str
    lane: str | None = None  # its reconstructed lane, or the traced one whose steps it times
    is_joined: bool = False
    run_steps: dict[int, int] = field(default_factory=dict)  # by row: the step of the run that it describes
    kept: tuple[int, ...] = ()  # the rows that pass the filters

    @cached_property
    def shown_rows(self) -> list[int]:
        """The rows that describe the run on screen."""
        return list(self.run_steps or self.kept)


def logs_of(run: Run) -> list[Log]:
    return [each for each in run.attachments if isinstance(each, Log)]


def is_reconstructed(run: Run) -> bool:
    return bool(run.lanes) and all(lane.reconstructed for lane in run.lanes)


def _name(source: Source) -> str:
    path = source.path.absolute()
    if not path.name.startswith(_TUNE_FILES):
        return printable(re.sub(r"(?:\.(?:log|out|txt|jsonl?|csv|gz|zst))+$", "", path.name) or path.name)
    trial = _TRIAL_FOLDER.fullmatch(path.parent.name)
    return printable(trial[1] if trial else path.parent.name or path.name)


def read_logs(loaded: Loaded, problems: list[Problem]) -> list[Log]:
    """Each log once, under a name of its own."""
    found = [
        Log(each.source, each.shard, each.blocks, timers, _name(each.source))
        for each in loaded.attachments
        for timers in each.read(ATTACHMENT, TimerLog)
    ]
    # result.json has the timers that progress.csv lacks, and JSON Lines has more digits than a console.
    found.sort(key=lambda log: (".json" not in log.source.path.name, natural_order(log.source.shown_path)))
    trials, distinct = set(), defaultdict[tuple[int, ...], list[Log]](list)
    for log in found:
        path, whole_ns = log.source.path.absolute(), log.timers.whole.values
        if path.name.startswith(_TUNE_FILES):
            if path.parent in trials:
                continue
            trials.add(path.parent)
        alike = distinct[tuple(log.timers.steps)]
        slack_ns = 2e6 if log.timers.framework == "verl" else 0
        same = (other for other in alike if np.abs(other.timers.whole.values - whole_ns).max() <= slack_ns)
        if original := next(same, None):
            message = f"the same steps as {original.source.shown_path}, which is used instead"
            problems.append(Problem(log.source.shown_path, "duplicate", 1, message, Severity.NOTE))
        else:
            alike.append(log)
    logs = sorted(
        (log for own in distinct.values() for log in own), key=lambda g: natural_order(g.source.shown_path)
    )
    counts, used = Counter(log.name for log in logs), Counter[str]()
    named = []
    for log in logs:
        name = log.name
        if counts[name] > 1:
            folders = log.source.path.absolute().parent
            folder = folders.parent if log.source.path.name.startswith(_TUNE_FILES) else folders
            name = f"{printable(folder.name)}/{name}"
        used[name] += 1
        named.append(replace(log, name=name if used[name] == 1 else f"{name}#{used[name]}"))
    return named


def _timed_sources(loaded: Loaded) -> set[Source]:
    return {each.source for each in loaded.attachments if ATTACHMENT in each.blocks}


def without_timers(loaded: Loaded) -> list[Problem]:
    """An export of a log holds only its lane, which has no place beside traces."""
    timed = _timed_sources(loaded)
    paths = {c.path for c in loaded.captures if c.digest.reconstructed and c.source not in timed}
    message = "its timeline is reconstructed, so it cannot share the traces' clock; load the log itself"
    return [Problem(path, "log_not_joined", 1, message, Severity.LOSS) for path in sorted(paths)]


def reconstructed_captures(loaded: Loaded, logs: list[Log]) -> list[Capture]:
    """A lane and a pool for each log, since two logs share nothing."""
    names = {log.source: log.name for log in logs}
    passed_over = _timed_sources(loaded)
    captures = []
    for capture in loaded.captures:
        if name := names.get(capture.source):
            identity = Identity(lane=RECONSTRUCTED_MARK + name, pool=name)
            captures.append(
                replace(capture, digest=msgspec.structs.replace(capture.digest, identity=identity))
            )
        elif capture.source not in passed_over:  # exported from a log, and so without its timers
            captures.append(capture)
    return sorted(captures, key=lambda capture: capture.start_ns)


def _steps_by_lane(run: Run) -> dict[str, pl.DataFrame]:
    bounds = (
        run.spans.drop_nulls("step")
        .group_by("lane", "step")
        .agg(pl.max("end_ns"), took_ns=pl.max("end_ns") - pl.min("start_ns"))
        .sort("lane", "step")
    )
    return {str(label): own for (label,), own in bounds.partition_by("lane", as_dict=True).items()}


def with_logs(run: Run, whole: Run, logs: list[Log], options: LoadOptions) -> Run:
    """`whole` is the run without its filters."""
    if not logs:
        return replace(run, name=f"{run.name} (reconstructed)") if is_reconstructed(run) else run
    name, inferences, problems = run.name, list(run.inferences), list(run.problems)
    by_lane = _steps_by_lane(run)
    unfiltered = by_lane if whole is run else _steps_by_lane(whole)
    numbered = set(run.spans.filter(~pl.col("step_inferred"))["step"])
    placed = []
    for log in logs:
        steps = log.timers.steps
        log = replace(
            log, kept=tuple(r for r, s in enumerate(steps) if not options.steps or s in options.steps)
        )
        if is_reconstructed(run):
            label = RECONSTRUCTED_MARK + log.name
            if label in by_lane:
                placed.append(
                    replace(log, lane=label, run_steps=_by_number(steps, set(by_lane[label]["step"])))
                )
            continue
        if log.timers.framework == "verl":
            log = replace(log, run_steps=_by_number(steps, numbered))
        else:
            log = _paired(log, unfiltered, whole.origin_ns)
            if whole is not run and log.run_steps:
                log = _narrowed(log, by_lane)
        placed.append(replace(log, is_joined=bool(log.run_steps)))
        if log.run_steps:
            shared = number_ranges(log.run_steps.values())
            inferences.append(f"The timers of {log.name} were joined to the traces in steps {shared}.")
        elif run.lanes:
            message = (
                "it shares no numbered step with the traces, so its timers stand apart from the timeline"
            )
            problems.append(Problem(log.source.shown_path, "log_not_joined", 1, message, Severity.NOTE))
    if is_reconstructed(run):
        name = f"{name} (reconstructed)"
        inferences.append(
            f"The timeline is reconstructed from the timers of {plural(len(placed), 'log')}: steps and their "
            "phases lie end to end, on no real clock."
        )
    sources = {log.source for log in placed}
    attachments = (*(each for each in run.attachments if each.source not in sources), *placed)
    return replace(
        run, name=name, inferences=tuple(inferences), problems=tuple(problems), attachments=attachments
    )


def _by_number(steps: list[int], shared: set[int]) -> dict[int, int]:
    return {row: step for row, step in enumerate(steps) if step in shared}


def _narrowed(log: Log, by_lane: dict[str, pl.DataFrame]) -> Log:
    """To what the filters have kept of the timeline, since they count steps as that does."""
    lane = log.lane if log.lane in by_lane else next(iter(by_lane), None)
    steps = set(by_lane[lane]["step"]) if lane else set()
    run_steps = {row: step for row, step in log.run_steps.items() if step in steps}
    return replace(log, lane=lane if run_steps else None, run_steps=run_steps, kept=tuple(run_steps))


def _paired(log: Log, by_lane: dict[str, pl.DataFrame], origin_ns: int) -> Log:
    """A timeline counts `train` calls from 1, even in a resumed trial. So clocks and durations decide."""
    steps, wall_ns, ends_s = np.array(log.timers.steps), log.timers.whole.values, np.array(log.timers.ends_s)
    best, best_error = log, np.inf
    for label, own in by_lane.items():
        traced, took_ns = own["step"].to_numpy(), own["took_ns"].to_numpy()
        until_s = (own["end_ns"].to_numpy() + origin_ns) / 1e9 + _CLOCK_SLACK_S
        from_s = until_s - took_ns / 1e9 - 2 * _CLOCK_SLACK_S
        shifts = steps[(ends_s >= from_s[0]) & (ends_s <= until_s[0])] - traced[0]
        for shift in sorted({0, *shifts.tolist()}, key=abs):
            _, rows, found = np.intersect1d(steps, traced + shift, return_indices=True)
            if not len(rows) or 2 * len(rows) < min(len(steps), len(traced)):
                continue
            # A `train` call holds its iteration, and may outlast it by a callback.
            over = (took_ns[found] - wall_ns[rows]) / wall_ns[rows]
            error = float(np.abs(over).mean())
            on_time = ((ends_s[rows] >= from_s[found]) & (ends_s[rows] <= until_s[found])).all()
            agrees = np.quantile(over, 0.25) >= -0.02 and (
                on_time or (error <= 0.01 and np.isnan(ends_s).all())
            )
            if agrees and error < best_error:
                pairs = dict(zip(rows.tolist(), traced[found].tolist(), strict=True))
                best, best_error = replace(log, lane=label, run_steps=pairs), error
    return best
