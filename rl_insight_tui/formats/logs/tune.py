"""Ray Tune's files of one trial: result.json, progress.csv and params.json."""

import csv
import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.io.streams import DamagedStream, read_head
from rl_insight_tui.formats.io.text import csv_reader
from rl_insight_tui.formats.logs.growing import Lines, copy_problems, fed, note_open_line
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks import timers
from rl_insight_tui.frameworks.rllib.settings import CONFIG, TrialConfig, used_settings
from rl_insight_tui.frameworks.rllib.timers import WALL, WANTED, timer_log
from rl_insight_tui.frameworks.series import MAX_STEP, ROWS, LoggedRows, SeriesBuilder
from rl_insight_tui.frameworks.signs import MILESTONES, Milestone, Passed

NAME, CSV_NAME = "tune", "tune-csv"
_RESULT = regex(rb'\s*\{.*"time_this_iter_s" ?: ?"?\d')
_LONG_RESULT = regex(rb'\s*\{.*"(?:episode_reward_max|env_runners|custom_metrics)":')
_HEADER = regex(rb'(?:^|[,;\t])"? ?time_this_iter_s ?"?(?:[,;\t]|\r?$)', re.MULTILINE)
_PARAMS = regex(rb'"(?:rollout_fragment_length|num_env_runners|train_batch_size)" ?:')
_PARAMETERS = regex(r"learners/([^/]+)/num_trainable_parameters")
_ITERATION = "training_iteration"
_NO_SERIES = regex(r"config/|(?:pid|node_ip|hostname|trial_id|experiment_id|experiment_tag|date)$")
_GROUPED = regex(r"-?\d{1,3}(?:[,.'\s]\d{3}){1,6}(?:[.,]\d{1,20})?")
_TOTALS = regex(r"(?:grand |sub)?totals?:?|sum|average|mean", re.IGNORECASE)
_MAX_CONFIG_BYTES = 16_000_000


def _form(path: Path, head: bytes) -> str | None:
    if not head.lstrip().startswith(b"{"):
        first_lines = b"\n".join(head.splitlines()[:5])
        return "csv" if b"time_this_iter_s" in first_lines and _HEADER.search(first_lines) else None
    if path.name.startswith("experiment_state"):  # repeats the last result of each trial
        return None
    if _RESULT.match(head) or (path.name.startswith("result.json") and _LONG_RESULT.match(head)):
        return "json"
    return "params" if path.name.startswith("params") and _PARAMS.search(head) else None


def _flat(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in row.items():
        if not isinstance(value, dict):
            yield prefix + key, value
        elif key != "config":
            yield from _flat(value, f"{prefix}{key}/")


@lru_cache(4096)  # Every row has the same keys.
def _is_wanted(key: str) -> bool:
    return bool(WANTED.fullmatch(key) or _PARAMETERS.fullmatch(key))


@lru_cache(4096)
def _is_series(key: str) -> bool:
    return not _NO_SERIES.match(key)


def _numbers(row: dict[str, object], problems: ProblemLog) -> dict[str, float]:
    numbers = {}
    for key, value in row.items():
        if _is_wanted(key) and isinstance(value, str | int | float):
            try:
                number = math.nan if value == "" else float(value)
            except (ValueError, OverflowError):
                problems.add("bad_time", f"{key} is {str(value)[:20]!r}, which is no number", Severity.LOSS)
                continue
            if math.isfinite(number):
                numbers[key] = number
    return numbers


def _config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(read_head(path, _MAX_CONFIG_BYTES).decode("utf-8", "replace"))
    except (ValueError, RecursionError, DamagedStream) as error:
        raise InputError("bad_json", f"the trial's config is not valid JSON ({error})") from error
    return config if isinstance(config, dict) else {}


def _config_attachment(config: dict[str, Any], parameters: dict[str, int]) -> Attachment:
    counts = {printable(name): count for name, count in parameters.items() if abs(count) < 2**63}
    return Attachment(CONFIG, TrialConfig(used_settings(config), counts))


def side_files(path: Path) -> list[Path]:
    """progress.csv has no config, and is read with the one beside it. It may go by any name."""
    beside = str(path).removesuffix(path.name) + "params.json"  # A Path costs more than the look does.
    return [Path(beside)] if ".json" not in path.name and os.path.isfile(beside) else []


def _series_row(fields: dict[str, object]) -> dict[str, float]:
    row = {}
    for key, value in fields.items():
        if type(value) in (str, int, float) and value != "" and _is_series(key):
            try:  # `suppress` would cost more than the rest of the loop.
                row[key] = float(value)  # type: ignore[arg-type]
            except (ValueError, OverflowError):
                continue
    return row


class TrialReader:
    def __init__(self, path: Path) -> None:
        self._path, self._form = path, _form(path, read_head(path))
        self._problems = ProblemLog("")
        self._lines = Lines(self._line, self._problems)
        self._number, self._config = 0, dict[str, Any]()
        self._header: list[str] = []
        self._is_done = False  # Tune marks the result at which a trial met its stopping rule.
        self._dialect: Any = None
        self._quoted: list[str] = []  # the lines of a row whose quote is still open
        self._rows: list[tuple[int, dict[str, float]]] = []
        self._series, self._parameters = SeriesBuilder(self._problems), dict[str, int]()

    def feed(self, data: bytes) -> None:
        if self._form != "params":
            self._lines.feed(data)

    def _line(self, line: str) -> None:
        self._number += 1
        if self._form == "csv" and (self._quoted or line.count('"') % 2):
            self._quoted.append(line)
            if len(self._quoted) == 1 or not line.count('"') % 2:
                return
            line, self._quoted = " ".join(self._quoted), []
        if (fields := self._fields(line, self._problems)) and (found := self._row(fields, self._problems)):
            self._rows.append(found)
            self._is_done = str(fields.get("done")).lower() == "true"
            row = _series_row(fields)
            self._series.add(found[0], found[1].get("timestamp", math.nan), row)
            for key in fields.keys() - row.keys() if self._form == "csv" else ():
                if _is_series(key) and _GROUPED.fullmatch(text := str(fields[key])):
                    message = f"line {self._number}: {key[:80]} is {text!r}; save numbers with no grouping"
                    self._problems.add("bad_value", message, Severity.LOSS)

    def _fields(self, line: str, problems: ProblemLog) -> dict[str, object]:
        try:
            return {} if not line.strip() else self._cells(line) if self._form == "csv" else self._json(line)
        except (ValueError, csv.Error) as error:
            problems.add("bad_line", f"line {self._number} {error}", Severity.LOSS)
            return {}

    def _json(self, line: str) -> dict[str, object]:
        try:
            row = json.loads(line)  # the only parser that takes a bare NaN
            flat = dict(_flat(row))
        except (ValueError, AttributeError, RecursionError):
            raise ValueError("is cut or damaged") from None
        if not self._config and isinstance(row.get("config"), dict):
            self._config = row["config"]
        return flat

    def _cells(self, line: str) -> dict[str, object]:
        if not self._header:
            if _HEADER.search(line.encode()):
                reader = csv_reader(line)
                self._header, self._dialect = [name.strip() for name in next(reader)], reader.dialect
            return {}
        cells = next(csv.reader([line], self._dialect))
        if not any(cell.strip() for cell in cells) or WALL in cells:  # a resumed trial may repeat it
            return {}
        if len(cells) < len(self._header) or any(cells[len(self._header) :]):
            raise ValueError(f"has {len(cells)} cells, not {len(self._header)}")
        if self._dialect.delimiter != ",":
            cells = [cell.replace(",", ".") for cell in cells]
        return dict(zip(self._header, cells, strict=False))

    def _row(self, fields: dict[str, object], problems: ProblemLog) -> tuple[int, dict[str, float]] | None:
        if self._is_totals(fields):
            problems.add(
                "totals_row", f"line {self._number} sums the others, and was left out", Severity.NOTE
            )
            return None
        row = _numbers(fields, problems)
        self._parameters |= {m[1]: int(row.pop(m[0])) for m in map(_PARAMETERS.fullmatch, list(row)) if m}
        step = whole_number(row.get(_ITERATION, self._rows[-1][0] + 1 if self._rows else 1))
        if step is not None and step <= MAX_STEP and 0 < row.get(WALL, 0) * 1e9 <= timers.MAX_TIME_NS:
            return step, row
        problems.add("bad_time", f"results with no usable {WALL} were left out", Severity.LOSS)
        return None

    def _is_totals(self, fields: dict[str, object]) -> bool:
        """As a spreadsheet adds: it has a label, or it sums the times and is not the next iteration."""
        if self._form != "csv" or not self._rows:
            return False
        if _TOTALS.fullmatch(str(next(iter(fields.values()))).strip()):
            return True
        row = _series_row({key: fields.get(key) for key in (WALL, _ITERATION)})
        if _ITERATION not in fields or row.get(_ITERATION) == self._rows[-1][0] + 1 or len(self._rows) < 2:
            return False
        wall_s = row.get(WALL, 0)
        may_be_sum = wall_s > self._rows[-1][1][WALL]
        return may_be_sum and math.isclose(wall_s, sum(each[WALL] for _, each in self._rows), rel_tol=1e-3)

    def reading(self, problems: ProblemLog) -> Reading:
        if self._form == "params":
            yield _config_attachment(_config(self._path), {})
            return
        copy_problems(self._problems, problems)
        config, rows, last = self._config, self._rows, []
        self._number += 1
        fields = self._fields(" ".join([*self._quoted, self._lines.open_line]), problems)
        if fields and (found := self._row(fields, problems)):
            config, rows, last = self._config, [*rows, found], [(found[0], math.nan, _series_row(fields))]
            if self._form == "csv":
                note_open_line(found[0], problems)
        self._number -= 1
        if not rows:
            raise InputError("no_events", "the trial holds no whole iteration")
        for beside in side_files(self._path) if self._form == "csv" else ():
            with suppress(InputError, OSError):  # reported when that file is loaded
                config = _config(beside)
        yield Attachment(timers.ATTACHMENT, timer_log(_latest_attempts(rows, problems), config))
        yield Attachment(
            ROWS, LoggedRows(CSV_NAME if self._form == "csv" else NAME, self._series.series(last))
        )
        if self._is_done and not last:
            yield Attachment(MILESTONES, [Passed(Milestone.PLANNED, 0, 0, math.nan, math.nan, rows[-1][0])])
        if self._form == "json" or config or self._parameters:
            yield _config_attachment(config, self._parameters)


def _latest_attempts(
    rows: list[tuple[int, dict[str, float]]], problems: ProblemLog
) -> dict[int, dict[str, float]]:
    """One row for each step, in order. A trial that resumes from a checkpoint does some steps again."""
    by_step: dict[int, dict[str, float]] = {}
    for step, row in rows:
        if by_step.get(step, row) != row:
            message = f"step {step} comes again, as after a restart; the last attempt of such steps is used"
            problems.add("repeated_step", message, Severity.WARNING)
        by_step[step] = row
    return dict(sorted(by_step.items()))


FORMAT = Format(
    NAME,
    lambda path, head: _form(path, head) is not None,
    lambda path, problems: fed(TrialReader(path), path, problems),
)
