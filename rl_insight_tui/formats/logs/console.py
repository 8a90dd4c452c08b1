"""verl's training log: the console's `step:N - key:value - …` lines, or the file logger's JSON Lines."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.io.streams import contains
from rl_insight_tui.formats.logs.steps import latest_attempts, lines_of
from rl_insight_tui.formats.logs.timeline import reconstruct
from rl_insight_tui.formats.model import Format, Reading
from rl_insight_tui.frameworks import timers
from rl_insight_tui.frameworks.verl.timers import MEASURES, PREFIX, STATISTIC, TIMER_KEY, TOKENS, timer_log

NAME = "verl-log"
OPEN_LINE = "open_line"  # a kind of problem
_SEARCHED_BYTES = 16_000_000  # start-up messages come first
_CONSOLE_MARK = re.compile(rb" - timing(?:_s)?/[\w/]{1,80}: ?(?:np\.float\d\d\()?\d")
_JSON_MARK = re.compile(rb'"timing(?:_s)?\\?/')
_JSON_START = re.compile(rb'(?:.*\n){0,5}?\s*\{\s*(?:"step"\s*:\s*"?\d[^{]*)?"data"\s*:\s*\{')
_BINARY = re.compile(rb"[\x00-\x07\x0e-\x1a]")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_STEP = re.compile(r"(?<![\w/])step: ?(\d{1,15})(?= - )")
_VALUE = re.compile(r"\s*(?:(?:np\.\w+|tensor)\()?([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![\d.]|,\d)")


def _matches(path: Path, head: bytes) -> bool:
    if _JSON_START.match(head):
        return contains(path, _JSON_MARK, _SEARCHED_BYTES)
    is_text = len(_BINARY.findall(head[:1024])) < 10
    return is_text and contains(path, _CONSOLE_MARK, _SEARCHED_BYTES)


def _fields(line: str) -> Iterator[tuple[int, dict[str, object]]]:
    """Processes that share a console may put two steps on a line. Raises ValueError for broken JSON."""
    if line.startswith("{") and not _STEP.search(line):
        row = json.loads(line)
        step, data = whole_number(row.get("step")), row.get("data")
        if step is None or not isinstance(data, dict):
            raise ValueError
        yield step, data
        return
    _, *pieces = _STEP.split(_ESCAPE.sub("", line))
    if not pieces and _CONSOLE_MARK.search(line.encode()):
        raise ValueError
    for number, text in zip(pieces[::2], pieces[1::2], strict=True):
        yield (
            int(number),
            {key.strip(): value for key, _, value in (f.partition(":") for f in text.split(" - "))},
        )


def _number(value: object) -> float:
    match = _VALUE.match(str(value))
    return float(match[1]) if match else math.nan


def _rows(path: Path, problems: ProblemLog) -> Iterator[tuple[int, dict[str, float]]]:
    last_key = None
    for number, raw in enumerate(lines_of(path, problems), 1):
        if "timing" not in raw:
            continue
        line = raw.replace("\0", "").strip()
        try:
            found = list(_fields(line))
        except (ValueError, RecursionError):
            if _CONSOLE_MARK.search(raw.encode()) or _JSON_MARK.search(raw.encode()):
                problems.add("bad_line", f"line {number} has timers but is cut or damaged", Severity.LOSS)
            continue
        for step, fields in found:
            is_open = not raw.endswith(("\n", "\r")) and not line.startswith("{")
            if is_open and last_key is not None and last_key not in fields:
                problems.add("truncated", f"the last line, of step {step}, is cut short", Severity.LOSS)
                continue
            row = _row(fields, number, problems)
            if is_open and _is_read(next(reversed(fields))):
                message = f"the last line has no line end, so the last value of step {step} may lack digits"
                problems.add(OPEN_LINE, message, Severity.NOTE)
            if any(key.startswith(PREFIX) for key in row):
                last_key = next(reversed(fields))
                yield step, row


def _is_read(key: str) -> bool:
    return key in MEASURES or key == TOKENS or bool(TIMER_KEY.fullmatch(key))


def _row(fields: dict[str, object], line_number: int, problems: ProblemLog) -> dict[str, float]:
    row = {}
    for key, value in fields.items():
        if key in MEASURES or key in (TOKENS, "training/global_step"):
            if 0 <= (number := _number(value)) < math.inf:
                row[key] = number
        elif (match := TIMER_KEY.fullmatch(key)) and not STATISTIC.search(match[1]):
            if 0 <= (time_ns := _number(value) * 1e9) <= timers.MAX_TIME_NS:
                row[PREFIX + printable(match[1][:80])] = round(time_ns)
            else:
                message = f"line {line_number}: {key[:80]} is {str(value)[:20]!r}, which is no usable time"
                problems.add("bad_time", message, Severity.LOSS)
    return row


def _read(path: Path, problems: ProblemLog) -> Reading:
    rows = latest_attempts(list(_rows(path, problems)), problems)
    if not rows:
        raise InputError("no_events", "the log holds no step with a usable timer")

    yield from reconstruct(timer_log(rows), NAME)


FORMAT = Format(NAME, _matches, _read)
