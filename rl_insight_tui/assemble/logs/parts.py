"""The rows that a launch wrote to one file, and all such parts of a launch together."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from rl_insight_tui.assemble.logs.merge import merged
from rl_insight_tui.assemble.logs.trails import FILE_END, FILE_START, Border
from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import digest
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.logs import tables, tensorboard, wandb
from rl_insight_tui.formats.logs.folders import CONSOLE_COPY, SUMMARY, WANDB_FOLDER, is_daily, run_folder
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.registry import framework_named, framework_of_keys
from rl_insight_tui.frameworks.series import ELAPSED, Column, LoggedRows, Series
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.discovery.walk import absolute

_SUFFIXES = regex(r"(?:\.(?:log|out|txt|jsonl?|csv|gz|zst|wandb))+$")
# Such a folder only says when a process began, or saved.
_DATE = regex(r"\d{4}[\d_T:.-]{6,}|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*|checkpoint-\d+")


def stem(path: Path) -> str:
    return printable(_SUFFIXES.sub("", path.name) or path.name)


def folder_digest(path: Path) -> str | None:
    return digest(os.fsencode(folder.name)) if (folder := run_folder(path)) else None


@dataclass(frozen=True, eq=False)
class Part:
    """The rows that one launch wrote to one file."""

    held: Attachments
    rows: LoggedRows
    position: int = 0  # It counts the launches that wrote to the file before this one.
    first_row: int = 0  # It counts their rows.
    begin: Border = FILE_START
    end: Border = FILE_END

    @cached_property
    def path(self) -> Path:
        return absolute(self.held.source.path)

    @property
    def timed_rows(self) -> Ints:
        """The rows by which it counts its steps."""
        series = self.rows.series
        column = pace_column(series, *vocabulary(self.rows.framework, frozenset(series.names)))
        return ints(column.rows) if column else ints([])

    @property
    def trust(self) -> float:
        """The rank of its form, by how many digits that keeps."""
        if self.rows.format == wandb.NAME:
            return 2 if self.rows.is_excerpt else 4
        if self.rows.format == tensorboard.NAME:
            return 1
        if self.is_fallback:
            return -1 - self.rows.is_unnumbered
        if self.rows.format == tables.NAME:
            return 0.5
        return 3 if ".json" in self.path.name else 0

    @property
    def is_fallback(self) -> bool:
        """Whether any other form is used in its place. A checkpoint also repeats the earlier launches."""
        return self.rows.is_snapshot or self.rows.is_unnumbered

    @property
    def name(self) -> str:
        if self.rows.name:
            return printable(self.rows.name)
        is_wandbs = self.path.parent.name == "files" and self.path.name in (CONSOLE_COPY, SUMMARY)
        if is_wandbs or (self.path.parent.name == "console" and is_daily(self.path)):
            return printable(self.path.parent.parent.name)
        if self.rows.format != tensorboard.NAME and not self.rows.is_snapshot:
            return stem(self.path)
        folder = self.path.parent
        folder = folder.parent if _DATE.fullmatch(folder.name) else folder
        is_the_trainers = folder.name == "runs" and folder != self.path.parent
        return printable((folder.parent if is_the_trainers else folder).name or self.path.name)

    @property
    def place(self) -> Hashable:
        """What the files of one run share: wandb's id, TensorBoard's folder, or else the file itself."""
        return self.path.parent if self.rows.format == tensorboard.NAME else self.rows.run_id or self.path


class Pace(NamedTuple):
    """The column by which a log counts its steps: its step's timer, its largest, or its fullest key."""

    steps: Ints
    times_s: Floats
    values: Floats


@lru_cache(256)
def vocabulary(stated: str | None, keys: frozenset[str]) -> tuple[Framework, frozenset[str]]:
    """The framework of these keys, and those of them that are timers."""
    framework = framework_named(stated) if stated else framework_of_keys(keys)
    return framework, frozenset(filter(framework.logs.timer_name, keys))


def pace_column(series: Series, framework: Framework, timer_keys: frozenset[str]) -> Column | None:
    rules, timers = framework.logs, [column for column in series.columns if column.name in timer_keys]
    if rules.pace_keys or not timers:
        return rules.pace_column(series) or series.fullest_column
    of_a_step = [column for column in timers if rules.timer_name(column.name) in rules.step]
    return of_a_step[0] if of_a_step else max(timers, key=lambda column: np.nanmax([0, *column.values[:9]]))


def _beyond(worse: Series, best: Series) -> Series:
    """What the best form lacks. Lines that were numbered by inference may put a value a row off."""

    def cut(column: Column) -> Column:
        own = best.column(column.name) if column.name != ELAPSED else None
        keep = worse.steps[column.rows] > (best.steps.max() if own else -1)
        return Column.of(column.name, column.rows[keep], column.values[keep])

    found = Series.of(worse.steps, worse.times_s, map(cut, worse.columns))
    return found.where(np.isin(np.arange(len(found.steps)), concat(ints(c.rows) for c in found.columns)))


class LaunchFiles(msgspec.Struct, frozen=True, eq=False, dict=True):
    """The parts that one launch wrote, the earlier first."""

    parts: tuple[Part, ...]
    leftovers: tuple[Part, ...] = ()  # These hold none of its steps, as a rank's log or a dump does not.

    def __add__(self, other: "LaunchFiles") -> "LaunchFiles":
        return LaunchFiles(self.parts + other.parts, self.leftovers + other.leftovers)

    def beside(self, other: "LaunchFiles") -> "LaunchFiles":
        return LaunchFiles(self.parts, self.leftovers + other.every_part)

    @property
    def every_part(self) -> tuple[Part, ...]:
        return self.parts + self.leftovers

    @cached_property
    def main(self) -> Part:
        """The latest file of the best form."""
        whole = [part for part in self.parts if not part.rows.is_excerpt] or list(self.parts)
        return max(reversed(whole), key=lambda part: (len(part.rows.series.steps) > 0, part.trust))

    @cached_property
    def wandb_folder(self) -> str | None:
        """The digest of the name of its folder of wandb, which a console prints as the job begins."""
        for part in self.parts:
            if found := folder_digest(part.path):
                return found
            if part.begin is FILE_START and part.end is FILE_END and WANDB_FOLDER in part.held.blocks:
                return part.held.read(WANDB_FOLDER, str)[0]
        return None

    @cached_property
    def _words(self) -> tuple[Framework, frozenset[str]]:
        stated = next(filter(None, (part.rows.framework for part in self.parts)), None)
        return vocabulary(stated, frozenset(name for part in self.parts for name in part.rows.series.names))

    @property
    def framework(self) -> Framework:
        return self._words[0]

    @property
    def timer_keys(self) -> frozenset[str]:
        return self._words[1]

    @property
    def is_strided(self) -> bool:
        """Whether its framework marks each row with a key that need be no timer, and it has such rows."""
        return bool(self.framework.logs.pace_keys and len(self.pace.steps))

    @cached_property
    def merged(self) -> tuple[Series, Ints]:
        """Returns its series, with one row for each step, and the steps that it logged twice."""
        parts = [part for part in self.parts if not part.is_fallback] or [self.main]
        found = [part.rows.series for part in parts]
        if (style := self.framework.logs.console) and style.numbers and len(parts) > 1:
            found = [
                _beyond(p.rows.series, self.main.rows.series) if p.trust < self.main.trust else p.rows.series
                for p in parts
            ]
        return merged(found, [part.trust for part in parts], self.framework.logs)

    @cached_property
    def pace(self) -> Pace:
        series = self.merged[0]
        if not (column := pace_column(series, *self._words)):
            return Pace(ints([]), np.zeros(0), np.zeros(0))
        return Pace(series.steps[column.rows], series.times_s[column.rows], column.values)

    @cached_property
    def clock_s(self) -> tuple[float, float] | None:
        """The epoch times of its first row and its last, if its files have a clock."""
        times_s = np.concatenate([part.rows.series.times_s for part in self.parts])
        times_s = times_s[times_s > 0]
        return (float(times_s.min()), float(times_s.max())) if len(times_s) else None
