"""Metrics as a table: the CSVs of wandb and TensorBoard, Stable-Baselines3's files, and any CSV or JSONL."""

import csv
import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.privacy import digest, plain_value
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.io.cells import cell_number, has_decimal_commas
from rl_insight_tui.formats.io.streams import HEAD_BYTES, read_head
from rl_insight_tui.formats.io.table_rows import column_name, named_csv_rows
from rl_insight_tui.formats.io.text import csv_reader, delimiter_of, lines
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks import classic
from rl_insight_tui.frameworks.counting import with_own_count
from rl_insight_tui.frameworks.evident import (
    UNITS,
    has_named_clock,
    has_step_timer,
    is_bare_time,
    is_clock,
    is_simulated,
    is_speed,
    may_be_time,
    names_a_rank,
    unit_counted,
    why_untimed,
)
from rl_insight_tui.frameworks.registry import FRAMEWORKS, UNKNOWN, framework_of_keys
from rl_insight_tui.frameworks.series import (
    ELAPSED,
    MAX_STEP,
    ROWS,
    Column,
    LoggedRows,
    Series,
    SeriesBuilder,
)
from rl_insight_tui.frameworks.trl.console import logged_key

NAME, MONITOR = "metrics-table", "sb3-monitor"
NO_TIMES = (
    "its steps have neither a timer nor a clock; export the timers or the wall time too, "
    "or give the run's wandb or TensorBoard folder"
)
Cells: TypeAlias = dict[str, Any]
# Columns go by `column_name`, and the first that a row has counts.
_STEPS = (
    *(key for each in FRAMEWORKS for key in each.logs.step_keys),
    *("step", "_step", "training/global_step", "current_steps", "iteration", "iter", "update"),
    *("total_timesteps", "timesteps", "timestep", "env_steps", "total_steps", "episode", "steps", "epoch"),
)
_CLOCKS = (
    *("_timestamp", "timestamp", "wall_time", "walltime", "datetime", "ts", "_runtime", "elapsed", "time"),
    *("relative_time_(process)", "relative_time_(wall)", "elapsed_time", "time_elapsed", "total_time"),
    *("elapsed_s", "elapsed_sec", "elapsed_seconds", "wall_time_s", "wall_clock", "time_s"),
)
_RUNS, _KEYS = ("run", "run_id", "run_name", "dir_name", "experiment", "seed"), ("tag", "key", "metric")
_OF_A_RUN = regex(r"(.+) - (.+)")  # This is how wandb heads a chart's columns.
_TAGGED = regex(r"run[-_](.*)[-_]tag[-_](.+)")  # This is how TensorBoard names a download.
_TRIPLES = regex(rb"\s*\[\s*\[\s*\d{10}[.\d]*\s*,\s*\d+\s*,\s*[^,\]]+\]")
_BLANKS, _DATES = ("", "null", "none", "n/a"), ("timestamp", "datetime", "ts", "date", "time_stamp")
# An array of rows is the whole file, or else has a key of its own beside the settings and the results.
_ARRAY = regex(
    rb"(?:\s*|\s*\{(?:[ \r]*\n[^\0]*?|\s*)"
    rb'"(?:\w*history|metrics|logs?|episodes|steps|iterations|records)"\s*:\s*)'
    rb"\[\s*(?=\{)"
)
_ALWAYS_CLOCKS = ("_runtime", "relative_time_(process)", "relative_time_(wall)")
_EPOCH_S, _HEADER_LINES, _MAX_DEPTH, _LAYOUTS = 1e9, 20, 4, 1000


def _flat(row: Cells, prefix: str = "", depth: int = 0) -> Cells:
    """A wrapper such as `metrics` adds nothing to the keys inside it."""
    found: Cells = {}
    for key, value in row.items():
        if not isinstance(value, dict):
            found[prefix + key] = value
        elif depth < _MAX_DEPTH and "_type" not in value and key not in ("config", "args"):
            is_wrapper = not depth and key in ("metrics", "data", "logs", "values", "stats")
            found |= _flat(value, "" if is_wrapper else f"{prefix}{key}/", depth + 1)
    return found


def _json_row(line: str) -> Cells | None:
    with suppress(ValueError, RecursionError):
        if isinstance(row := json.loads(line, parse_int=float), dict):
            return _flat(row)
    return None


def _array_rows(text: str) -> Iterator[Cells | None]:
    """The objects of an array, up to any damage, for which None stands."""
    start = _ARRAY.match(head := text[:HEAD_BYTES].encode())
    at, decoder = len(head[: start.end()].decode()) if start else -1, json.JSONDecoder(parse_int=float)
    while at >= 0:
        try:
            row, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            yield None
            return
        yield _flat(row)
        at = text.find("{", end)
        at = -1 if "]" in text[end:at] else at


def _as_logged(keys: list[str]) -> dict[str, str]:
    """Each key in lower case, where only that makes them a framework's."""
    lower = {
        key: (m[1] + " - " + m[2].lower() if (m := _OF_A_RUN.fullmatch(key)) else key.lower()) for key in keys
    }
    before, after = (
        framework_of_keys([k.rpartition(" - ")[2] for k in own]) for own in (keys, lower.values())
    )
    return lower if before is UNKNOWN and after is not UNKNOWN else {}


def _step_column(keys: list[str]) -> str | None:
    """The column that marks a table of metrics, if its header is that of one."""
    names = [column_name(key) for key in keys]
    if {"r", "l", "t"} <= set(names):
        return "l"
    if len(names) < 2 or {"name", "state"} <= set(names):  # wandb's list of runs has a row for each run.
        return None
    if any(name.endswith("__step") for name in names):  # It is a chart over time.
        return names[0]
    return next(iter(_step_columns(keys)), None)


def _step_columns(keys: Iterable[str]) -> list[str]:
    """The names of the columns that may number the rows, the best first."""
    names = {column_name(key): unit_counted(key) for key in keys}
    others = sorted((UNITS.index(unit), name) for name, unit in names.items() if unit and name not in _STEPS)
    return [name for name in _STEPS if name in names] + [name for _, name in others]


def _says_time(keys: list[str]) -> bool:
    names = set(map(column_name, keys))
    is_chart = any(map(_OF_A_RUN.fullmatch, keys))
    is_known = is_chart or framework_of_keys([*keys, *names]) is not UNKNOWN or {"r", "l", "t"} <= names
    return (
        is_known or not names.isdisjoint(_CLOCKS) or any(map(may_be_time, keys)) or any(map(is_speed, keys))
    )


def _header(head: bytes) -> tuple[list[str], str] | None:
    """The keys of a table of steps, and its delimiter, which is empty in JSON."""
    first = head.decode("utf-8", "replace").splitlines()[:_HEADER_LINES]
    if head.lstrip().startswith(b"{") or _ARRAY.match(head):
        rows = _array_rows(head.decode("utf-8", "replace")) if _ARRAY.match(head) else map(_json_row, first)
        keys = list(dict.fromkeys(key for row in islice(rows, _HEADER_LINES) for key in row or ()))
        return (keys, "") if _step_column(keys) else None
    for line in first:
        with suppress(csv.Error):
            if line.strip() and _step_column(keys := next(csv_reader(line))):
                return keys, delimiter_of(line)
    return None


def _is_table(path: Path, head: bytes) -> bool:
    """A console may print a table too, so a CSV under a console's name must begin with its header."""
    is_named = re.search(r"\.(?:[ct]sv|jsonl?|ndjson)(?:\.gz|\.zst)?$", path.name, re.I) is not None
    return _header(head if is_named else head.lstrip().partition(b"\n")[0]) is not None and b"\0" not in head


def _matches(path: Path, head: bytes) -> bool:
    if _TRIPLES.match(head):
        return True
    return _is_table(path, head) and (header := _header(head)) is not None and _says_time(header[0])


def lacks_times(path: Path, head: bytes) -> bool:
    """Whether a file that no format takes is a table of steps all the same."""
    return _is_table(path, head)


def _cells(path: Path, keys: list[str], delimiter: str, problems: ProblemLog) -> Iterator[Cells]:
    def lose(kind: str, message: str) -> None:
        problems.add(kind, message, Severity.LOSS)

    def warn(kind: str, message: str) -> None:
        problems.add(kind, message, Severity.WARNING)

    if delimiter:
        yield from named_csv_rows(path, _step_column(keys) or "", lose, warn)
        return
    if _ARRAY.match(read_head(path)):
        for each in _array_rows("".join(lines(path, lose))):
            if each is None:
                lose("truncated", "the array is cut or damaged; kept the rows before")
            yield each or {}
        return
    for number, line in enumerate(lines(path, lose), 1):
        if row := _json_row(line):
            yield row
        elif line.strip():
            lose("bad_line", f"lines that are no JSON object were left out, first line {number:,}")


class _Table:
    """The rows of each run in one file."""

    def __init__(self, keys: list[str], has_commas: bool, problems: ProblemLog) -> None:
        self._has_commas, self._problems = has_commas, problems
        self._spelt = spelt = {column_name(key): key for key in keys}
        self._run, self._key = (next((spelt[n] for n in own if n in spelt), None) for own in (_RUNS, _KEYS))
        self._is_chart = any(map(_OF_A_RUN.fullmatch, keys))
        self._is_trainers = {"grad_norm", "learning_rate", "epoch"} <= spelt.keys()
        self._ranks: dict[str, dict[str, int]] = {key: {} for key in keys if names_a_rank(key)}
        self._layout = lru_cache(_LAYOUTS)(self._layout_of)
        self._steps = list(dict.fromkeys([*_STEPS, *_step_columns(keys)]))
        self.numeric: set[str] = set()
        self.texts = Counter[str]()  # It counts each column's cells that are no number.
        self.runs: defaultdict[str, SeriesBuilder] = defaultdict(lambda: SeriesBuilder(problems))

    def add(self, cells: Cells) -> None:
        run = str(cells.pop(self._run, "")).removesuffix(".0") if self._run else ""
        if self._key and "value" in self._spelt:
            cells[str(cells.pop(self._key, ""))] = cells.pop(self._spelt["value"], None)
        values = {}
        for key, cell in cells.items():
            if key and (value := cell_number(cell, self._has_commas)) is not None:
                values[key] = value
                self.numeric.add(key)
            elif isinstance(cell, str) and cell.strip(" -").lower() not in _BLANKS:
                if (names := self._ranks.get(key)) is not None and key not in self.numeric:
                    values[key] = names.setdefault(cell, len(names))  # Such a name as `cuda:0` is not kept.
                else:
                    self.texts[key] += 1
        if not self._is_chart:
            self._add_row(run, values)
            return
        shared, by_run = {}, defaultdict[str, dict[str, float]](dict)
        for key, value in values.items():
            if not (match := _OF_A_RUN.fullmatch(key)):
                shared[key] = value
            elif not key.upper().endswith(("__MIN", "__MAX")):
                by_run[match[1]][match[2]] = value
        for name, own in by_run.items():
            self._add_row(name, own | shared)

    def _layout_of(self, keys: tuple[str, ...]) -> tuple[str, list[str], dict[str, str]]:
        """Of a row's keys: its step, those that may be its clock, and the names under which they are kept."""
        names = {key: column_name(key) for key in keys}
        spelt = {name: key for key, name in names.items()}
        kept = {
            key: logged_key(key) if self._is_trainers and name not in _CLOCKS else key
            for key, name in names.items()
            if name not in ("step", "_step")
        }
        step_key = next((spelt[name] for name in self._steps if name in spelt), "")
        return step_key, [spelt[name] for name in (*_CLOCKS, *_DATES) if name in spelt], kept

    def _add_row(self, run: str, values: dict[str, float]) -> None:
        step_key, clock_keys, kept = self._layout(tuple(values))
        step = whole_number(values.get(step_key))
        if step is None or step > MAX_STEP:
            self._problems.add("bad_step", "rows with no step were left out", Severity.LOSS, bool(values))
            return
        time_s = math.nan
        for key in clock_keys:
            if _EPOCH_S <= values.get(key, 0) < math.inf:
                at = values.pop(key)  # It may count milliseconds, or less.
                time_s = at / 1e3 ** (math.log10(at / _EPOCH_S) // 3) if math.isnan(time_s) else time_s
        own = {kept[key]: value for key, value in values.items() if key in kept}
        self.runs[run].add(step, time_s, own or {"step": step})


def _with_elapsed(series: Series) -> Series:
    """The rows in the order of their steps if they were sorted backwards, with a column that is a clock."""
    if len(series.steps) > 1 and (np.diff(series.steps) <= 0).all() and np.ptp(series.steps):
        last = len(series.steps) - 1
        columns = (Column.of(c.name, last - c.rows[::-1], c.values[::-1]) for c in series.columns)
        series = Series.of(series.steps[::-1], series.times_s[::-1], columns)
    for column in series.columns:
        name = column_name(column.name)
        # A bare `time` may be the environment's, so a named clock comes first.
        if is_bare_time(column.name) and (is_simulated(column, series) or has_named_clock(series.columns)):
            continue
        # Under a date's name, only seconds from the start or a time of day are plain. A spreadsheet has days.
        is_seconds = (
            name in _DATES
            and np.isfinite(column.values).all()
            and (column.values[0] < np.ptp(column.values) or not (column.values % 1).any())
        )
        if (name in _CLOCKS and (is_clock(column) or name in _ALWAYS_CLOCKS)) or (
            is_seconds and name != "date"
        ):
            others = [each for each in series.columns if each is not column]
            is_finite = np.isfinite(column.values)
            clock = Column.of(ELAPSED, column.rows[is_finite], column.values[is_finite])
            return Series.of(series.steps, series.times_s, [*others, clock])
    return series


def _episodes(head: str, cells: Iterable[Cells], has_commas: bool, problems: ProblemLog) -> Series:
    """A monitor has each episode's reward, length and end, in seconds from the `t_start` above its header."""
    start = re.search(r'"t_start"+: *([0-9]+(?:\.[0-9]+)?)', head)
    rows, step = SeriesBuilder(problems), 0
    for row in cells:
        named = {column_name(key): cell for key, cell in row.items()}
        reward, length, at_s = (cell_number(named[key], has_commas) for key in "rlt")
        if reward is None or at_s is None or not (count := whole_number(length)) or step + count > MAX_STEP:
            problems.add("bad_row", "rows that are no whole episode were left out", Severity.LOSS)
            continue
        values = {classic.EPISODE_REWARD: reward, classic.EPISODE_LENGTH: count, ELAPSED: at_s}
        rows.add(step := step + count, float(start[1]) + at_s if start else math.nan, values)
    return rows.series()


def _tag(name: str) -> str:
    """A download's name has `_` for each `/` of its tag. A framework that knows the tag tells where."""
    places = [match.start() for match in re.finditer("_", name)][:8]
    for first in places:
        for cuts in ([first], *([first, second] for second in places if second > first)):
            key = "".join("/" if at in cuts else each for at, each in enumerate(name))
            for rules in (each.logs for each in FRAMEWORKS):
                known = (*rules.pace_keys, *(each for own in rules.keys.values() for each in own))
                if rules.known_timers([key]) or key in known or rules.timer_name(key) in rules.occasional:
                    return key
    return name


def _read(path: Path, problems: ProblemLog) -> Reading:
    head = read_head(path)
    keys, delimiter = _header(head) or (["Wall time", "Step", "Value"], "")
    cells, has_commas = _cells(path, keys, delimiter, problems), has_decimal_commas(head, delimiter)
    if _TRIPLES.match(head):
        text = "".join(lines(path, lambda kind, message: problems.add(kind, message, Severity.LOSS)))
        triples = re.findall(r"\[([^\[\],]+),([^\[\],]+),([^\[\],]+)\]", text)
        cells = (dict(zip(keys, each, strict=True)) for each in triples)
    if _step_column(keys) == "l":
        series = _episodes(head[:4096].decode("utf-8", "replace"), cells, has_commas, problems)
        yield Attachment(ROWS, LoggedRows(MONITOR, series, classic.SB3.name))
        return
    table = _Table(keys, has_commas, problems)
    tagged = _TAGGED.fullmatch(path.name.partition(".csv")[0].partition(".json")[0])
    spelt = _as_logged(keys) | {
        key: _tag(tagged[2]) for key in keys if tagged and column_name(key) == "value"
    }
    for row in cells:
        table.add({spelt.get(key, key): cell for key, cell in row.items()})
    for key in table.numeric & table.texts.keys():
        problems.add("bad_value", "cells with no number were left out", Severity.LOSS, table.texts[key])
    counter, found = _step_column(keys), []
    unit = next((unit_counted(key) for key in keys if column_name(key) == counter), None)
    for run, builder in table.runs.items():
        run = run or (tagged[1] if tagged else "")
        run_id = run and digest(os.fsencode(path.absolute().parent) + f"/{printable(run)}".encode())
        rows = LoggedRows(
            NAME, _with_elapsed(builder.series()), run_id=run_id, name=plain_value(run).strip(".")
        )
        is_numbered = counter == "_step" and bool((np.diff(rows.series.steps) == 1).all())
        found.append(with_own_count(rows, "" if counter == "_step" else unit or "", is_numbered))
    if not any(_has_times(rows.series) for rows in found):
        cause = NO_TIMES if found else "a table of metrics in which no row has a whole number as its step"
        if found and any(column_name(key) in _DATES for key in keys):
            cause = "its timestamps are neither seconds since 1970 nor dates such as 2026-01-31 09:00:00"
        raise InputError("foreign_file", (why_untimed(found[-1].series) if found else None) or cause)
    yield from (Attachment(ROWS, rows) for rows in found)


def _has_times(series: Series) -> bool:
    is_known = framework_of_keys(series.names) is not UNKNOWN
    return is_known or has_step_timer(series) or bool(series.column(ELAPSED) or (series.times_s > 0).any())


FORMAT = Format(NAME, _matches, _read)
