"""verl's training log: the console's `step:N - key:value - …` lines, or the file logger's JSON Lines."""

import codecs
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats import timers
from rl_insight_tui.formats.log_lines import latest_attempts, lines_of
from rl_insight_tui.formats.model import Format, Reading, whole_number
from rl_insight_tui.formats.stages import TIMER_PHASES
from rl_insight_tui.formats.streams import contains
from rl_insight_tui.formats.timers import Floats, Measure, Timer, TimerLog, fits, stack, typical

NAME = "verl-log"
OPEN_LINE = "open_line"  # a kind of problem
_PREFIX = "timing_s/"
_SEARCHED_BYTES = 16_000_000  # start-up messages come first
_CONSOLE_MARK = re.compile(rb" - timing(?:_s)?/[\w/]{1,80}: ?(?:np\.float\d\d\()?\d")
_JSON_MARK = re.compile(rb'"timing(?:_s)?\\?/')
_JSON_START = re.compile(rb'(?:.*\n){0,5}?\s*\{\s*(?:"step"\s*:\s*"?\d[^{]*)?"data"\s*:\s*\{')
_BINARY = re.compile(rb"[\x00-\x07\x0e-\x1a]")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_STEP = re.compile(r"(?<![\w/])step: ?(\d{1,15})(?= - )")
_VALUE = re.compile(r"\s*(?:(?:np\.\w+|tensor)\()?([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![\d.]|,\d)")
_TIMER_KEY = re.compile(r"timing(?:_s)?/(.+)")
_STATISTIC = re.compile(
    r"(?:^|/)(?:agent_loop|generation_timing)/|[/_](?:min|max|mean|avg|std|median|p\d\d|ratio|count)$|(?:^|/)num_"
)

_MEASURES = {
    "perf/throughput": (timers.THROUGHPUT, "tokens/s/GPU"),
    "response_length/mean": (timers.RESPONSE_LENGTH, "tokens"),
}
_TOKENS = "perf/total_num_tokens"
_IN_GEN = ("generate_sequences", "reshard")
_OCCASIONAL = ("testing", "save_checkpoint")  # inside `step` or outside, by verl's version
_BEFORE, _AFTER = "start_profile", "stop_profile"
_ASYNC = (
    "switch_wait", "switch_to_rollout", "switch_to_trainer",
    "wait_for_enough_samples", "generate_async", "sync_rollout_weights",
)  # fmt: skip


def _matches(path: Path, head: bytes) -> bool:
    if _JSON_START.match(head.removeprefix(codecs.BOM_UTF8)):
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
        if b"timing" not in raw:
            continue
        line = raw.decode("utf-8-sig", "replace").replace("\0", "").strip()
        try:
            found = list(_fields(line))
        except (ValueError, RecursionError):
            if _CONSOLE_MARK.search(raw) or _JSON_MARK.search(raw):
                problems.add("bad_line", f"line {number} has timers but is cut or damaged", Severity.LOSS)
            continue
        for step, fields in found:
            is_open = not raw.endswith((b"\n", b"\r")) and not line.startswith("{")
            if is_open and last_key is not None and last_key not in fields:
                problems.add("truncated", f"the last line, of step {step}, is cut short", Severity.LOSS)
                continue
            row = _row(fields, number, problems)
            if is_open and _is_read(next(reversed(fields))):
                message = f"the last line has no line end, so the last value of step {step} may lack digits"
                problems.add(OPEN_LINE, message, Severity.NOTE)
            if any(key.startswith(_PREFIX) for key in row):
                last_key = next(reversed(fields))
                yield step, row


def _is_read(key: str) -> bool:
    return key in _MEASURES or key == _TOKENS or bool(_TIMER_KEY.fullmatch(key))


def _row(fields: dict[str, object], line_number: int, problems: ProblemLog) -> dict[str, float]:
    row = {}
    for key, value in fields.items():
        if key in _MEASURES or key == _TOKENS:
            if 0 <= (number := _number(value)) < math.inf:
                row[key] = number
        elif (match := _TIMER_KEY.fullmatch(key)) and not _STATISTIC.search(match[1]):
            if 0 <= (time_ns := _number(value) * 1e9) <= timers.MAX_TIME_NS:
                row[_PREFIX + printable(match[1][:80])] = round(time_ns)
            else:
                message = f"line {line_number}: {key[:80]} is {str(value)[:20]!r}, which is no usable time"
                problems.add("bad_time", message, Severity.LOSS)
    return row


def _is_inside(timer: Timer, room_ns: Floats, step_ns: Floats) -> bool:
    """An occasional timer is inside `step` if it fits, and the steps that have it are longer by it."""
    ran = ~np.isnan(timer.values)
    grew_ns = typical(room_ns[ran]) - typical(room_ns[~ran])
    return fits(timer.values, room_ns, step_ns) and grew_ns >= typical(timer.values) / 2


def _nest(found: dict[str, Timer], count: int, notes: list[str]) -> tuple[Timer, list[Timer]]:
    """The whole step and the timers in it."""
    step = found.pop("step", None)
    inner = []
    for name in list(found):
        parent = "gen" if name in _IN_GEN else name.partition("/")[0]
        if parent != name and parent in found:
            inner.append(found.pop(name))
            inner[-1].parent = _PREFIX + parent
    before, after = ([found.pop(name)] if name in found else [] for name in (_BEFORE, _AFTER))
    occasional = [found.pop(name) for name in _OCCASIONAL if name in found]
    known = [found.pop(name) for name in TIMER_PHASES if name in found]
    own = list(found.values())
    for timer in own:
        timer.stacked = timer.name not in _ASYNC
    summed_ns = sum((t.spent for t in known or own if t.stacked), np.zeros(count))
    step_ns = summed_ns if step is None else np.where(np.isnan(step.values), summed_ns, step.values)
    if step is None or np.isnan(step.values).any():
        notes.append("Where no `step` timer was logged, a step is the sum of its phases.")
    # If the phases overfill the step, generation is the one that ran in the background.
    room_ns = stack(sorted(known, key=lambda timer: timer.name == "gen"), step_ns)
    outside = [*before, *after]
    for timer in sorted(occasional, key=lambda timer: -np.count_nonzero(timer.spent)):
        if _is_inside(timer, room_ns, step_ns):
            room_ns -= timer.spent
        else:
            outside.append(timer)
    stack(sorted(own, key=lambda timer: -timer.spent.sum()), np.maximum(room_ns, 0))
    top = [*before, *known, *own, *occasional, *after]
    for timer in top:
        timer.phase = TIMER_PHASES.get(timer.name, timer.name) if timer.stacked else None
        timer.occasional = timer.name in (*_OCCASIONAL, _BEFORE, _AFTER)
        stack([child for child in inner if child.parent == timer.key], timer.spent)
    if names := ", ".join(timer.name for timer in outside if timer.spent.sum() >= 0.001 * step_ns.sum()):
        notes.append(f"Added to each step, since `timing_s/step` leaves them out: {names}.")
    whole_ns = step_ns + sum(timer.spent for timer in outside)
    return Timer(_PREFIX + "step", "step", whole_ns.tolist()), [*top, *inner]


def _read(path: Path, problems: ProblemLog) -> Reading:
    rows = latest_attempts(list(_rows(path, problems)), problems)
    if not rows:
        raise InputError("no_events", "the log holds no step with a usable timer")

    def column(key: str) -> list[float]:
        return [row.get(key, math.nan) for row in rows.values()]

    keys = dict.fromkeys(key for row in rows.values() for key in row)
    names = [key.removeprefix(_PREFIX) for key in keys if key.startswith(_PREFIX)]
    if len(names) > timers.MAX_TIMERS:
        raise InputError("over_limit", f"the log has more than the limit of {timers.MAX_TIMERS} timers")
    notes: list[str] = []
    found = {name: Timer(_PREFIX + name, name, column(_PREFIX + name)) for name in names}
    whole, nested = _nest(found, len(rows), notes)
    measures = [Measure(name, unit, column(key)) for key, (name, unit) in _MEASURES.items() if key in keys]
    if _TOKENS in keys and "perf/throughput" not in keys:
        rates = np.array(column(_TOKENS)) * 1e9 / np.maximum(whole.spent, 1)
        measures.insert(0, Measure(timers.THROUGHPUT, "tokens/s", rates.tolist()))
    yield from timers.reconstruct(TimerLog("verl", list(rows), whole, nested, measures, notes), NAME)


FORMAT = Format(NAME, _matches, _read)
