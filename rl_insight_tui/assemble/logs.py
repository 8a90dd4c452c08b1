"""The logs of timers in a load: each once, under a name of its own, and with a lane if it needs one."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import msgspec
import numpy as np

from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.model import Identity
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.registry import framework_named
from rl_insight_tui.frameworks.timers import ATTACHMENT, TimerLog
from rl_insight_tui.loader.capture import Attachments, Capture
from rl_insight_tui.loader.discovery.walk import Source, natural_order
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run

RECONSTRUCTED_MARK = "~"  # begins the label of such a lane
_TRIAL_FOLDER = re.compile(r"(.+?_[0-9a-f]{5}_\d{5})_.*")
_ROTATION = re.compile(r"[.-]\d[\d_-]*(?:\.gz|\.zst)?$")  # as logrotate and Python's logging name them
_TUNE_FILES = ("result.json", "progress.csv")


@dataclass(frozen=True, eq=False)
class Log(Attachments):
    """A source's timers, and where they belong. It replaces the source's entry in `Run.attachments`."""

    timers: TimerLog
    name: str
    earlier: tuple[tuple[Source, int], ...] = ()  # the files that it was rotated into, and their lengths
    lane: str | None = None  # its reconstructed lane, or the traced one whose steps it times
    is_joined: bool = False
    run_steps: dict[int, int] = field(default_factory=dict)  # by row: the step of the run that it describes
    # By row: all the traced steps that it sums, where they are several.
    covered_steps: dict[int, tuple[int, ...]] = field(default_factory=dict)
    kept: tuple[int, ...] = ()  # the rows that pass the filters

    @property
    def framework(self) -> Framework:
        return framework_named(self.timers.framework)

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


def read_logs(loaded: Loaded, problems: list[Problem], options: LoadOptions | None = None) -> list[Log]:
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
        slack_ns = log.framework.log_precision_ns
        same = (other for other in alike if np.abs(other.timers.whole.values - whole_ns).max() <= slack_ns)
        if original := next(same, None):
            message = f"the same steps as {original.source.shown_path}, which is used instead"
            problems.append(Problem(log.source.shown_path, "duplicate", 1, message, Severity.NOTE))
        else:
            alike.append(log)
    logs = _with_rotations([log for own in distinct.values() for log in own])
    logs.sort(key=lambda log: natural_order(log.source.shown_path))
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


def _with_rotations(logs: list[Log]) -> list[Log]:
    """`train.log` goes on from `train.log.1`, unless it does the same steps again."""
    joined: list[Log] = []
    latest: dict[tuple[Path, str], int] = {}
    for log in sorted(logs, key=lambda log: log.timers.steps[0]):
        key = log.source.path.parent, _ROTATION.sub("", log.source.path.name)
        old = joined[latest[key]] if key in latest else None
        if old and log.framework.numbers_steps_alike and old.timers.steps[-1] < log.timers.steps[0]:
            length_ns = int(old.timers.lengths_ns.sum()) - sum(ns for _, ns in old.earlier)
            earlier = (*old.earlier, (old.source, length_ns))
            joined[latest[key]] = replace(log, timers=old.timers.followed_by(log.timers), earlier=earlier)
        else:
            latest[key] = len(joined)
            joined.append(log)
    return joined


def _timed_sources(loaded: Loaded) -> set[Source]:
    return {each.source for each in loaded.attachments if ATTACHMENT in each.blocks}


def without_timers(loaded: Loaded) -> list[Problem]:
    """The lane of an exported log whose timers were damaged has no place beside traces."""
    timed = _timed_sources(loaded)
    paths = {c.path for c in loaded.captures if c.digest.reconstructed and c.source not in timed}
    message = "its timeline is reconstructed, so it cannot share the traces' clock; load the log itself"
    return [Problem(path, "log_not_joined", 1, message, Severity.LOSS) for path in sorted(paths)]


def reconstructed_captures(loaded: Loaded, logs: list[Log]) -> list[Capture]:
    """A lane and a pool for each log, since two logs share nothing."""
    places = {
        source: (log.name, shift_ns)
        for log in logs
        for source, shift_ns in zip(
            [*(source for source, _ in log.earlier), log.source],
            accumulate((length_ns for _, length_ns in log.earlier), initial=0),
            strict=True,
        )
    }
    passed_over = _timed_sources(loaded)
    captures = []
    for capture in loaded.captures:
        if capture.source in places:
            name, shift_ns = places[capture.source]
            identity = Identity(lane=RECONSTRUCTED_MARK + name, pool=name)
            digest = msgspec.structs.replace(capture.digest, identity=identity)
            captures.append(replace(capture, digest=digest, offset_ns=capture.offset_ns + shift_ns))
        elif capture.source not in passed_over:  # exported, and its timers were damaged
            captures.append(capture)
    return sorted(captures, key=lambda capture: capture.start_ns)
