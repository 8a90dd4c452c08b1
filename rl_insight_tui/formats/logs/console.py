"""A training job's console text, or the JSON Lines of a file logger."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.io.streams import contains
from rl_insight_tui.formats.logs.folders import CONSOLE_COPY, wandb_beside
from rl_insight_tui.formats.logs.growing import Lines, copy_problems, fed, note_open_line
from rl_insight_tui.formats.logs.printed import CONSOLES, has_timers, numbers, steps_on
from rl_insight_tui.formats.logs.wandb import WandbReader
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Fields
from rl_insight_tui.frameworks.series import MAX_STEP, ROWS, LoggedRows, Row, SeriesBuilder

NAME = "verl-log"  # of the reader. A capture's format is that of its framework's lines
CUT_CHARACTERS = 4096  # wandb keeps no more of a line
_SEARCHED_BYTES = 16_000_000  # start-up messages come first
_CONSOLE_MARK = re.compile(b"|".join(style.mark.pattern for _, style in CONSOLES))
_JSON_MARK = re.compile(b"|".join(style.json_mark.pattern for _, style in CONSOLES if style.json_mark))
_JSON_START = re.compile(rb'(?:.*\n){0,5}?\s*\{\s*(?:"step"\s*:\s*"?\d[^{]*)?"data"\s*:\s*\{')
_BINARY = re.compile(rb"[\x00-\x07\x0e-\x1a]")


def _is_copy(path: Path) -> bool:
    return path.name == CONSOLE_COPY and wandb_beside(path) is not None


def _matches(path: Path, head: bytes) -> bool:
    if _is_copy(path):  # even with no step, since it is part of a run
        return True
    if _JSON_START.match(head):
        return contains(path, _JSON_MARK, _SEARCHED_BYTES)
    is_text = len(_BINARY.findall(head[:1024])) < 10
    return is_text and contains(path, _CONSOLE_MARK, _SEARCHED_BYTES)


def _without_stump(framework: Framework, fields: Fields, known: set[str]) -> dict[str, float]:
    """The last value of a cut line may lack digits. Its timers would pass for a whole step's."""
    row, rules = numbers(framework, dict(list(fields.items())[:-1]), known), framework.logs
    if any(rules.timer_name(key) in rules.step for key in row):
        return row
    return {key: value for key, value in row.items() if not rules.timer_name(key)}


class ConsoleReader:
    def __init__(self, path: Path) -> None:
        self._is_copy, self._is_named_as_copy = _is_copy(path), path.name.startswith(CONSOLE_COPY)
        self._rows, self._problems = SeriesBuilder(), ProblemLog("")
        self._lines = Lines(self._line, self._problems)
        self._number = self._longest = 0
        self._framework: Framework | None = None  # whose timers the text has
        self._last_key: str | None = None  # of the latest line with timers
        self._keys: set[str] = set()
        self.cut_steps: list[int] = []

    def feed(self, data: bytes) -> None:
        self._lines.feed(data)

    def _steps(self, line: str, problems: ProblemLog) -> list[tuple[Framework, int, Fields]]:
        found = [each for each in steps_on(line) if each[1] <= MAX_STEP and each[2]]
        if not found and has_timers(line):
            message = f"line {self._number + 1} has timers but is cut or damaged"
            problems.add("bad_line", message, Severity.LOSS)
        return found

    def _is_cut(self, line: str, fields: Fields) -> bool:
        """A whole line may happen to have that length, but then it ends as the others do."""
        if (last_key := next(reversed(fields))) == "":
            return True
        is_suspect = self._longest <= CUT_CHARACTERS and CUT_CHARACTERS in (len(line), len(line.encode()))
        return is_suspect and (self._is_named_as_copy or last_key != self._last_key)

    def _line(self, line: str) -> None:
        found = self._steps(line, self._problems)
        for framework, step, fields in found:
            if fields is found[-1][2] and self._is_cut(line, fields):
                self.cut_steps.append(step)
                row = _without_stump(framework, fields, self._keys)
            elif any(map(framework.logs.timer_name, reversed(row := numbers(framework, fields, self._keys)))):
                self._framework, self._last_key = framework, next(reversed(fields))
            if row:
                self._rows.add(step, math.nan, row)
        self._number, self._longest = self._number + 1, max(self._longest, len(line))

    def _open_rows(self, problems: ProblemLog) -> Iterator[tuple[Framework, Row]]:
        """Of a last line with no line end, which its writer may be in the middle of."""
        line = self._lines.open_line
        for framework, step, fields in self._steps(line, problems):
            is_closed = line.rstrip().endswith("}")
            lacks_end = self._last_key is not None and self._last_key not in fields
            if not is_closed and (lacks_end or self._is_cut(line, fields)):
                if has_timers(line) or "" in fields:
                    problems.add("truncated", f"the last line, of step {step}, is cut short", Severity.LOSS)
                    continue
                fields = dict(list(fields.items())[:-1])
            elif not is_closed:
                note_open_line(step, problems)
            yield framework, (step, math.nan, numbers(framework, fields, self._keys))

    def reading(self, problems: ProblemLog) -> Reading:
        copy_problems(self._problems, problems)
        last = list(self._open_rows(problems))
        series = self._rows.series([row for _, row in last])
        framework = self._framework or next((framework for framework, _ in last), None)
        if not (framework and any(map(framework.logs.timer_name, series.names))) and not self._is_copy:
            cut = f"; {len(self.cut_steps):,} of its lines are cut" * bool(self.cut_steps)
            raise InputError("no_events", f"the log holds no step with a usable timer{cut}")
        style = framework and framework.logs.console
        rows = LoggedRows(style.format if style else NAME, series, framework.name if framework else None)
        rows.cut_steps = list(self.cut_steps)
        yield Attachment(ROWS, rows)


def _read(path: Path, problems: ProblemLog) -> Reading:
    reader = ConsoleReader(path)
    yield from fed(reader, path, problems)
    if reader.cut_steps and path.name == CONSOLE_COPY and (whole := wandb_beside(path)):
        for each in fed(WandbReader(), whole, ProblemLog("")):  # its problems are its own, if it is loaded
            if isinstance(each, Attachment) and isinstance(rows := each.value, LoggedRows):
                rows.series = rows.series.where(np.isin(rows.series.steps, reader.cut_steps))
                rows.is_excerpt = True
                yield each


FORMAT = Format(NAME, _matches, _read)
