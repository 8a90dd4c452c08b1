"""Gathers a console's step lines into rows, and judges which of the lines are cut."""

import copy
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.logs.console.bars import elapsed_at
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.steps import Cut, Printed, StepReader, has_timers, without_stump
from rl_insight_tui.formats.logs.growing import note_open_line
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.places import Progress, StepPlaces
from rl_insight_tui.frameworks.registry import framework_named
from rl_insight_tui.frameworks.series import ELAPSED, Column, Series, SeriesBuilder

CUT_CHARACTERS = 4096  # wandb keeps no more of a line
_NUMBER = re.compile(r":(-?[0-9]++(?:\.[0-9]++)?+(?:e[-+]?[0-9]++)?+)")
_STEP = re.compile(r"[0-9]{1,15}")
_LEAST_ALIKE = 4  # Fewer lines are parsed sooner one by one.
_Line: TypeAlias = tuple[int, int, str, bool, bool]  # It is a row of `chunk.LINES`.


class StepRows:
    def __init__(self, is_named_as_copy: bool, problems: ProblemLog) -> None:
        self._is_named_as_copy, self._problems = is_named_as_copy, problems
        self._reader, self._rows = StepReader(), SeriesBuilder(problems)
        self._places: list[tuple[int, int]] = []  # the line and the offset of each row
        self._owners: list[str] = []  # It has the framework of each row.
        self._longest = 0
        self._last_key: str | None = None  # of the latest line with timers
        # The first line with timers has none to be checked against, so if it is in doubt it waits for them.
        self._doubted: tuple[int, Printed] | None = None
        self.framework: Framework | None = None  # whose timers the text has
        self.cut_steps: list[int] = []

    def add(self, lines: pl.DataFrame) -> None:
        """A stretch of lines that differ only in their numbers is parsed as columns, by its first line."""
        rows, done = lines.rows(), 0
        while done < len(rows):
            model, done = self._add_line(rows[done]), done + 1
            if model and len(rows) - done >= _LEAST_ALIKE and self._reader.is_stateless(model):
                done = self._add_alike(model, rows, done)

    def _add_alike(self, model: Printed, rows: list[_Line], first: int) -> int:
        """Adds the lines that are like the one before `first`, and returns where they stop."""
        pieces, width = _NUMBER.split(rows[first - 1][2]), len(model.values) + 1
        words, last_numbers = pieces[::2], slice(-2 * width, None, 2)
        if len(words) <= width or [*map(float, pieces[last_numbers])] != [model.step, *model.values.values()]:
            return first
        numbers, stop = list[str](), first
        while stop < len(rows) and not _may_be_cut(rows[stop]):
            pieces = _NUMBER.split(rows[stop][2])
            if pieces[::2] != words or not _STEP.fullmatch(pieces[-2 * width]):
                break
            numbers += pieces[last_numbers]
            stop += 1
        if stop - first < _LEAST_ALIKE:
            for row in rows[first:stop]:
                self._add_line(row)
            return stop
        steps, *values = np.fromiter(map(float, numbers), float, len(numbers)).reshape(-1, width).T
        at = np.arange(stop - first)
        columns = ((key, at, own) for key, own in zip(model.values, values, strict=True))
        self._rows.add_many(ints(steps), np.full(len(at), np.nan), columns)
        self._places += [(line, offset) for offset, line, *_ in rows[first:stop]]
        self._owners += [model.framework.name] * len(at)
        self._longest = max(self._longest, *(len(row[2]) for row in rows[first:stop]))
        return stop

    def _add_line(self, row: _Line) -> Printed | None:
        """Returns its step, if the line is surely whole and has no other."""
        offset, line, text, _, is_redrawn = row
        found = _read(self._reader, text, is_redrawn, line, self._problems)
        for printed in found:
            if printed is found[-1] and not printed.cut and self._is_cut(text, printed):
                self.cut_steps.append(printed.step)
                printed = without_stump(printed, Cut.SHORT)
            elif printed.has_timers and not printed.cut:
                if printed.is_interrupted and not self._reader.last_keys and not self._doubted:
                    self._doubted = len(self._places), printed
                else:
                    self._reader.last_keys.add(printed.last_key)
                self.framework, self._last_key = printed.framework, printed.last_key
            if printed.values:
                self._rows.add(printed.step, math.nan, printed.values)
                self._places.append((line, offset))
                self._owners.append(printed.framework.name)
        self._longest = max(self._longest, len(text))
        is_whole = len(found) == 1 and not (printed.cut or printed.is_interrupted or _may_be_cut(row))
        return printed if is_whole else None

    def _is_cut(self, text: str, printed: Printed) -> bool:
        """A whole line may happen to have wandb's length, but then it ends as the others do."""
        if not printed.last_key:
            return printed.has_timers or bool(printed.values)
        is_suspect = self._longest <= CUT_CHARACTERS and CUT_CHARACTERS in (len(text), len(text.encode()))
        return is_suspect and (self._is_named_as_copy or printed.last_key != self._last_key)

    def _open_steps(self, text: str, line: int, lacks_end: bool, problems: ProblemLog) -> Iterator[Printed]:
        """Those of the last line, which its writer may be in the middle of."""
        for printed in _read(copy.deepcopy(self._reader), text, False, line, problems):
            if lacks_end and not text.rstrip().endswith("}"):
                is_short = self._last_key is not None and self._last_key not in printed.values
                if not (is_short or self._is_cut(text, printed)):
                    note_open_line(printed.step, problems)
                elif has_timers(text) or not printed.last_key:
                    message = f"the last line, of step {printed.step}, is cut short"
                    problems.add("truncated", message, Severity.LOSS)
                    continue
                else:
                    printed = without_stump(printed, Cut.SHORT)
            if printed.values:
                yield printed

    def finished(
        self, last: pl.DataFrame | None, lacks_end: bool, problems: ProblemLog
    ) -> tuple[Series, Ints, Framework | None]:
        """The rows with those of the `last` line, the line and offset of each, and whose they are."""
        rows, places, framework = [], list(self._places), self.framework
        owners = list(self._owners)
        for offset, line, text, *_ in () if last is None else last.iter_rows():
            for printed in self._open_steps(text, line, lacks_end, problems):
                rows.append((printed.step, math.nan, printed.values))
                places.append((line, offset))
                owners.append(printed.framework.name)
                framework = framework or (printed.framework if printed.has_timers else None)
        # Another library may print its own steps into a console, so only one framework's rows are kept.
        if not framework and owners:
            framework = framework_named(Counter(owners).most_common(1)[0][0])
        is_kept = np.array([framework and name == framework.name for name in owners], bool)
        if self._doubted and self._reader.ends_early(self._doubted[1]):
            row, printed = self._doubted
            is_kept[row] = False
            _note_broken(printed, places[row][0], problems)
        return self._rows.series(rows).where(is_kept), ints(places).reshape(-1, 2)[is_kept], framework


def _may_be_cut(row: _Line) -> bool:
    _, _, text, _, is_redrawn = row
    return is_redrawn or CUT_CHARACTERS in (len(text), len(text.encode()))


def _read(reader: StepReader, text: str, is_redrawn: bool, line: int, problems: ProblemLog) -> list[Printed]:
    found = reader.read(text, is_redrawn)
    if not found and has_timers(text):
        problems.add("bad_line", f"line {line} has timers but is cut or damaged", Severity.LOSS)
    for printed in found:
        if printed.cut is Cut.BROKEN:
            _note_broken(printed, line, problems)
    return found


def _note_broken(printed: Printed, line: int, problems: ProblemLog) -> None:
    message = f"line {line}: another writer cut into step {printed.step}, so a part of that step is lost"
    problems.add("bad_line", message, Severity.LOSS)


def step_places(steps: Ints, places: Ints, clock: Clock, progress: Progress | None) -> StepPlaces:
    lines, offsets = places.T
    elapsed_s = elapsed_at(steps, offsets, progress) if progress else np.full(len(steps), np.nan)
    columns = lines, offsets, clock.before_s(offsets), clock.after_s(offsets), elapsed_s
    return StepPlaces(*(each.tolist() for each in columns))


def with_bar_clock(series: Series, places: Ints, progress: Progress | None) -> Series:
    """The rows with the time at which the progress bar counted each."""
    if not progress:
        return series
    elapsed_s = elapsed_at(series.steps, places[:, 1], progress)
    rows = np.flatnonzero(~np.isnan(elapsed_s))
    return Series.of(
        series.steps, series.times_s, [*series.columns, Column.of(ELAPSED, rows, elapsed_s[rows])]
    )
