"""Gathers a console's step lines into rows, and judges which of the lines are cut."""

import copy
import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.steps import Cut, Printed, StepReader, has_timers, without_stump
from rl_insight_tui.formats.logs.growing import note_open_line
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.places import Progress, StepPlaces
from rl_insight_tui.frameworks.registry import framework_named
from rl_insight_tui.frameworks.series import ELAPSED, Column, Series, SeriesBuilder

CUT_CHARACTERS = 4096  # wandb keeps no more of a line
_NUMBER = r":-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?"
_LEAST_ALIKE = 32  # Fewer lines are parsed sooner one by one.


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
        done = 0
        for first, stop in _alike(lines):
            self._add_each(lines[done:first])
            done = first + 1
            if (model := self._add_each(lines[first:done])) and self._add_columns(model, lines[first:stop]):
                done = stop
        self._add_each(lines[done:] if done else lines)

    def _add_columns(self, model: Printed, lines: pl.DataFrame) -> bool:
        """Adds all lines but the first, if its last numbers are just the step and the values of `model`."""
        found, width = lines["text"].str.extract_all(_NUMBER), len(model.values) + 1
        if found.list.len().n_unique() > 1 or len(found[0]) < width or not self._reader.is_stateless(model):
            return False
        texts = found.list.tail(width).explode().str.slice(1)
        numbers = texts.cast(pl.Float64).to_numpy().reshape(-1, width)
        has_steps = texts.gather_every(width).str.contains(r"^[0-9]{1,15}$").all()
        if not has_steps or numbers[0].tolist() != [model.step, *model.values.values()]:
            return False
        rows = np.arange(len(lines) - 1)
        columns = ((key, rows, numbers[1:, at]) for at, key in enumerate(model.values, 1))
        self._rows.add_many(ints(numbers[1:, 0]), np.full(len(rows), np.nan), columns)
        self._places += zip(lines["line"][1:].to_list(), lines["offset"][1:].to_list(), strict=True)
        self._owners += [model.framework.name] * len(rows)
        self._longest = max(self._longest, int(ints(lines["text"].str.len_chars()).max()))
        return True

    def _add_each(self, lines: pl.DataFrame) -> Printed | None:
        """Returns the step of the last line, if that line is whole and has no other."""
        whole = None
        for offset, line, text, _, is_redrawn in lines.iter_rows():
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
            whole = printed if len(found) == 1 and not (printed.cut or printed.is_interrupted) else None
        return whole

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


def _alike(lines: pl.DataFrame) -> list[tuple[int, int]]:
    """The long stretches of lines that differ only in their numbers, and of which none may be cut."""
    if len(lines) < _LEAST_ALIKE:
        return []
    text = pl.col("text")
    may_be_cut = (
        pl.col("is_redrawn")
        | (text.str.len_chars() == CUT_CHARACTERS)
        | (text.str.len_bytes() == CUT_CHARACTERS)
    )
    form = pl.when(~may_be_cut).then(text.str.replace_all(_NUMBER, ":0"))
    firsts = np.flatnonzero(lines.select((form != form.shift()).fill_null(True)).to_series().to_numpy())
    return [(a, b) for a, b in pairwise([*firsts.tolist(), len(lines)]) if b - a >= _LEAST_ALIKE]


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
    elapsed_s = _elapsed_s(steps, offsets, progress) if progress else np.full(len(steps), np.nan)
    columns = lines, offsets, clock.before_s(offsets), clock.after_s(offsets), elapsed_s
    return StepPlaces(*(each.tolist() for each in columns))


def with_bar_clock(series: Series, places: Ints, progress: Progress | None) -> Series:
    """The rows with the time at which the progress bar counted each."""
    if not progress:
        return series
    elapsed_s = _elapsed_s(series.steps, places[:, 1], progress)
    rows = np.flatnonzero(~np.isnan(elapsed_s))
    return Series.of(
        series.steps, series.times_s, [*series.columns, Column.of(ELAPSED, rows, elapsed_s[rows])]
    )


def _elapsed_s(steps: Ints, offsets: Ints, progress: Progress) -> Floats:
    """Two launches may count the same step, so each row takes the bar that is nearest in the text."""
    rows = pl.DataFrame({"done": steps, "offset": offsets})
    bars = pl.DataFrame({"done": progress.done, "offset": progress.offsets, "elapsed_s": progress.elapsed_s})
    found = rows.join_asof(bars, on="offset", by="done", strategy="nearest", check_sortedness=False)
    return found["elapsed_s"].cast(pl.Float64).to_numpy()
