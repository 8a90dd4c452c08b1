"""Which files are one run: its launches, its several writers, and its other forms."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.logs.merge import FLOAT32_ERROR, merged
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.logs import tensorboard, wandb
from rl_insight_tui.formats.logs.folders import CONSOLE_COPY
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.registry import framework_named, framework_of_keys
from rl_insight_tui.frameworks.series import LoggedRows, Series
from rl_insight_tui.frameworks.timers import Floats
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.discovery.walk import natural_order

_ROTATION = re.compile(r"[.-]\d[\d_-]*(?:\.gz|\.zst)?$")  # as logrotate and Python's logging name them
_SUFFIXES = re.compile(r"(?:\.(?:log|out|txt|jsonl?|csv|gz|zst|wandb))+$")
_DATE = re.compile(r"\d{4}[\d_T:.-]{6,}")  # a folder that only says when a process began


def stem(path: Path) -> str:
    return printable(_SUFFIXES.sub("", path.name) or path.name)


@dataclass(frozen=True, eq=False)
class Part:
    held: Attachments
    rows: LoggedRows

    @cached_property
    def path(self) -> Path:
        return Path(os.path.abspath(self.held.source.path))

    @property
    def trust(self) -> int:
        """By how many digits its form keeps."""
        if self.rows.format == wandb.NAME:
            return 2 if self.rows.is_excerpt else 4
        return 1 if self.rows.format == tensorboard.NAME else 3 if ".json" in self.path.name else 0

    @property
    def name(self) -> str:
        if self.rows.format != tensorboard.NAME:
            return stem(self.path)
        folder = self.path.parent
        return printable((folder.parent if _DATE.fullmatch(folder.name) else folder).name or self.path.name)


@dataclass(frozen=True, eq=False)
class LogFiles:
    parts: tuple[Part, ...]  # the earlier first

    @cached_property
    def main(self) -> Part:
        """The latest file of the best form."""
        whole = [part for part in self.parts if not part.rows.is_excerpt]
        return max(reversed(whole), key=lambda part: (len(part.rows.series.steps) > 0, part.trust))

    @cached_property
    def framework(self) -> Framework:
        if stated := next(filter(None, (part.rows.framework for part in self.parts)), None):
            return framework_named(stated)
        return framework_of_keys({name for part in self.parts for name in part.rows.series.names})

    @cached_property
    def merged(self) -> tuple[Series, Ints]:
        return merged([p.rows.series for p in self.parts], [p.trust for p in self.parts], self.framework.logs)

    @cached_property
    def timer_keys(self) -> set[str]:
        return set(filter(self.framework.logs.timer_name, self.merged[0].names))

    @cached_property
    def longest(self) -> tuple[Ints, Floats, Floats]:
        """The steps, times and values of its step's timer, or else of its largest."""
        series, rules = self.merged[0], self.framework.logs
        timers = [column for column in series.columns if column.name in self.timer_keys]
        if not timers:
            return ints([]), np.zeros(0), np.zeros(0)
        column = max(
            timers, key=lambda c: (rules.timer_name(c.name) in rules.step, np.nanmax([0, *c.values[:9]]))
        )
        return series.steps[column.rows], series.times_s[column.rows], column.values


def _shared(one: LogFiles, other: LogFiles) -> tuple[Ints, Ints]:
    _, here, there = np.intersect1d(one.longest[0], other.longest[0], True, True)
    return here, there


def _writers_apart_s(one: LogFiles, other: LogFiles) -> float | None:
    """Processes of one job write other timers of the same steps, within a step of each other."""
    if one.main.path.parent.parent != other.main.path.parent.parent or one.timer_keys & other.timer_keys:
        return None
    here, there = _shared(one, other)
    if not len(here):
        return None
    apart_s = np.median(np.abs(one.longest[1][here] - other.longest[1][there]))
    step_s = max(np.median(one.longest[2][here]), np.median(other.longest[2][there]))
    return (
        float(apart_s) if apart_s <= thresholds.WRITERS_STEPS * step_s + thresholds.WRITERS_SLACK_S else None
    )


def _steps_redone(old: LogFiles, new: LogFiles) -> float | None:
    """A resumed run begins later, under a like name, at a step that the earlier one reached."""
    (before, before_s, _), (after, after_s, _) = old.longest, new.longest
    one, other = old.main, new.main
    if one.trust != other.trust or after[0] <= max(before[0], 1):
        return None
    if np.isnan(after_s).all():
        names = {(part.path.parent, _ROTATION.sub("", part.path.name)) for part in (one, other)}
        return abs(float(before[-1] + 1 - after[0])) if len(names) == 1 else None
    if one.rows.format == wandb.NAME:
        is_named_alike = one.rows.run_name == other.rows.run_name != ""
    else:
        is_named_alike = other.name.startswith(old.parts[0].name)
    goes_on = after[0] <= before[-1] + 1 and np.nanmin(after_s) > np.nan_to_num(before_s).max()
    return float(before[-1] + 1 - after[0]) if is_named_alike and goes_on else None


def _steps_not_shared(one: LogFiles, other: LogFiles) -> float | None:
    """Two forms of one run agree on the length of every step that both have."""
    if {part.trust for part in one.parts} >= {part.trust for part in other.parts}:
        return None
    here, there = _shared(one, other)
    slack_s = one.framework.logs.precision_ns / 1e9
    agree = len(here) and np.allclose(one.longest[2][here], other.longest[2][there], FLOAT32_ERROR, slack_s)
    return float(len(other.longest[0]) - len(here)) if agree else None


def _joined(
    logs: Sequence[LogFiles], distance: Callable[[LogFiles, LogFiles], float | None]
) -> list[LogFiles]:
    """Each joins the nearest of those before it, if it has a distance to any."""
    joined: list[LogFiles] = []
    for log in logs:
        alike = (at for at, old in enumerate(joined) if old.framework is log.framework)
        near = [(far, -at) for at in alike if (far := distance(joined[at], log)) is not None]
        if near:
            at = -min(near)[1]
            joined[at] = LogFiles(joined[at].parts + log.parts)
        else:
            joined.append(log)
    return joined


def _by_place(parts: Sequence[Part]) -> list[LogFiles]:
    """wandb's files belong together by their id, and TensorBoard's by their folder."""

    def run_of(part: Part) -> Hashable:
        return part.rows.run_id or part.path

    runs = {p.path.parent: run_of(p) for p in parts if p.rows.format == wandb.NAME and not p.rows.is_excerpt}
    found: defaultdict[Hashable, list[Part]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: natural_order(str(part.path))):
        if part.path.name == CONSOLE_COPY and part.path.parent.name == "files":
            found[runs.get(part.path.parent.parent, part.path)].append(part)
        else:
            found[part.path.parent if part.rows.format == tensorboard.NAME else run_of(part)].append(part)
    return [LogFiles(tuple(own)) for own in found.values()]


def log_files(parts: Sequence[Part], problems: list[Problem]) -> list[LogFiles]:
    logs = _by_place(parts)
    untimed = [log for log in logs if not log.timer_keys]
    logs = _joined([log for log in logs if log.timer_keys], _writers_apart_s)
    logs.sort(key=lambda log: (np.nan_to_num(log.longest[1]).max(), log.longest[0][0]))
    launches = _joined(logs, _steps_redone)
    forms = _joined(sorted(launches, key=lambda log: -log.main.trust), _steps_not_shared)
    holder = {part: log for log in forms for part in log.parts}
    for log in launches:
        if (main := holder[log.main].main) not in log.parts:
            message = f"the same steps as {main.held.source.shown_path}, which is used where it has them"
            problems.append(Problem(log.main.held.source.shown_path, "duplicate", 1, message, Severity.NOTE))
    return forms + untimed
