"""Ray Tune's files of one trial: result.json, progress.csv and params.json."""

import csv
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.io.streams import DamagedStream, read_head
from rl_insight_tui.formats.io.text import csv_reader
from rl_insight_tui.formats.logs.steps import latest_attempts, lines_of
from rl_insight_tui.formats.logs.timeline import reconstruct
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks import timers
from rl_insight_tui.frameworks.rllib.settings import CONFIG, TrialConfig, used_settings
from rl_insight_tui.frameworks.rllib.timers import WALL, WANTED, timer_log

NAME, CSV_NAME = "tune", "tune-csv"
_RESULT = re.compile(rb'\s*\{.*"time_this_iter_s" ?: ?"?\d')
_LONG_RESULT = re.compile(rb'\s*\{.*"(?:episode_reward_max|env_runners|custom_metrics)":')
_HEADER = re.compile(rb'(?:^|[,;\t])"? ?time_this_iter_s ?"?(?:[,;\t]|\r?$)', re.MULTILINE)
_PARAMS = re.compile(rb'"(?:rollout_fragment_length|num_env_runners|train_batch_size)" ?:')
_PARAMETERS = re.compile(r"learners/([^/]+)/num_trainable_parameters")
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


def _json_rows(path: Path, problems: ProblemLog, config: dict[str, Any]) -> Iterator[dict[str, object]]:
    for number, line in enumerate(lines_of(path, problems), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)  # the only parser that takes a bare NaN
            flat = dict(_flat(row))
        except (ValueError, AttributeError, RecursionError):
            problems.add("bad_line", f"line {number} is cut or damaged", Severity.LOSS)
            continue
        if not config and isinstance(row.get("config"), dict):
            config.update(row["config"])
        yield flat


def _csv_rows(path: Path, problems: ProblemLog) -> Iterator[dict[str, object]]:
    lines = lines_of(path, problems)
    reader = csv_reader(next((line for line in lines if _HEADER.search(line.encode())), ""), lines)
    try:
        header = [name.strip() for name in next(reader, [])]
        for cells in reader:
            if not any(cell.strip() for cell in cells) or WALL in cells:  # a resumed trial may repeat it
                continue
            if len(cells) < len(header) or any(cells[len(header) :]):
                message = f"line {reader.line_num} has {len(cells)} cells, not {len(header)}"
                problems.add("bad_line", message, Severity.LOSS)
                continue
            cells = cells if reader.dialect.delimiter == "," else [cell.replace(",", ".") for cell in cells]
            yield dict(zip(header, cells, strict=False))
    except csv.Error as error:
        problems.add("bad_line", f"unreadable from line {reader.line_num} on ({error})", Severity.LOSS)


def _numbers(row: dict[str, object], problems: ProblemLog) -> dict[str, float]:
    numbers = {}
    for key, value in row.items():
        if isinstance(value, str | int | float) and (WANTED.fullmatch(key) or _PARAMETERS.fullmatch(key)):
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
    beside = path.with_name("params.json")
    return [beside] if ".json" not in path.name and beside.is_file() else []


def _read(path: Path, problems: ProblemLog) -> Reading:
    form, config = _form(path, read_head(path)), dict[str, Any]()
    if form == "params":
        yield _config_attachment(_config(path), {})
        return
    for beside in side_files(path) if form == "csv" else ():
        with suppress(InputError, OSError):  # reported when that file is loaded
            config = _config(beside)
    rows: list[tuple[int, dict[str, float]]] = []
    parameters: dict[str, int] = {}
    for fields in _csv_rows(path, problems) if form == "csv" else _json_rows(path, problems, config):
        row = _numbers(fields, problems)
        parameters |= {m[1]: int(row.pop(m[0])) for m in map(_PARAMETERS.fullmatch, list(row)) if m}
        step = whole_number(row.get("training_iteration", rows[-1][0] + 1 if rows else 1))
        if step is not None and 0 < row.get(WALL, 0) * 1e9 <= timers.MAX_TIME_NS:
            rows.append((step, row))
        else:
            problems.add("bad_time", f"results with no usable {WALL} were left out", Severity.LOSS)
    if not rows:
        raise InputError("no_events", "the trial holds no whole iteration")
    log = timer_log(latest_attempts(rows, problems), config)
    yield from reconstruct(log, CSV_NAME if form == "csv" else NAME)
    if form == "json" or parameters:
        yield _config_attachment(config, parameters)


FORMAT = Format(NAME, lambda path, head: _form(path, head) is not None, _read)
