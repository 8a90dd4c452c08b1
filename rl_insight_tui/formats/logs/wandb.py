"""wandb's `run-ID.wandb`: its history, its GPU samples, its listed settings, and its printed steps.

The file also holds the environment and the account. Of those, only the count of GPUs is read.
"""

import json
import math
import struct
from collections import deque
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32
from msgspec.structs import replace

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import digest
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.formats.logs.console.steps import StepReader, visible
from rl_insight_tui.formats.logs.folders import CONSOLE_COPY
from rl_insight_tui.formats.logs.growing import Lines, copy_problems, fed
from rl_insight_tui.formats.logs.protobuf import DAMAGE, fields, seconds, varint
from rl_insight_tui.formats.logs.settings import listed
from rl_insight_tui.formats.logs.wandb_history import (
    BATCH_BYTES,
    by_key,
    key_of,
    note_unparsed,
    record_numbers,
)
from rl_insight_tui.formats.logs.wandb_samples import Samples
from rl_insight_tui.formats.model import Attachment, Format, Numbering, Reading
from rl_insight_tui.frameworks import series
from rl_insight_tui.frameworks.counting import is_only_numbered, under_count, with_own_count
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.places import PROGRESS, Progress
from rl_insight_tui.frameworks.registry import FRAMEWORKS, UNKNOWN, framework_of_keys
from rl_insight_tui.frameworks.series import MAX_STEP, LoggedRows, Row, SeriesBuilder
from rl_insight_tui.frameworks.settings import SETTINGS, Stated
from rl_insight_tui.frameworks.signs import (
    CLOCK_SPAN,
    MILESTONES,
    SIGNS,
    Kind,
    Milestone,
    Passed,
    Sign,
    Signs,
)

NAME = "wandb"
MAGIC = b":W&B\xe1\xbe"  # and a version
BLOCK_BYTES, MAX_RECORD_BYTES = 32_768, 64_000_000
_FRAGMENT = struct.Struct("<IHB")  # checksum, length, type
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_HISTORY, _OUTPUT, _STATS, _RAW_OUTPUT, _RUN, _EXIT, _PREEMPTING = 2, 4, 7, 13, 17, 18, 23
_INTERRUPTED = 255  # wandb gives this exit code for Ctrl-C.
_CONFIG, _ENVIRONMENT, _GPU_COUNT = 5, 26, 19
_STEP_KEYS = (*(key for each in FRAMEWORKS for key in each.logs.step_keys), "_step")
_MAX_BAR_LINES, _LINES_OF_ERRORS, _LINE_CHARACTERS = 50_000, 1000, 1000
_MAX_COUNTED_LINES, _COUNTED_CHARACTERS = 200_000, 200
_FEW_ROWS = 10  # A history with fewer says little of a run's pace.


def _exit(content: bytes) -> Sign:
    code = varint(dict(fields(content)).get(1, b"\0"))[0]
    code = (code + 2**31) % 2**32 - 2**31
    if code == _INTERRUPTED:
        return Sign(Kind.CANCELLED, "interrupt", is_fatal=True)
    return Sign(Kind.EXIT, "exit", figures={"code": code}, is_fatal=code != 0)


def _last_count(title: str | None, lines: list[str]) -> Progress | None:
    """The last state of a framework's own bar, which tells how many steps were planned."""
    if not title:
        return None
    bar = regex(title + r"[ 0-9]*: *\d+%\|[^|]*\| *(\d{1,15})/(\d{1,15}) \[")
    found = next(filter(None, map(bar.findall, reversed(lines))), None)
    return Progress(int(found[-1][1]), [0], [0], [int(found[-1][0])], [0]) if found else None


class WandbReader:
    def __init__(self, with_errors: bool = False) -> None:
        """`with_errors` is for a run whose errors are in no copy of its console."""
        self._problems = ProblemLog("")
        self._last_lines = deque[str](maxlen=_LINES_OF_ERRORS if with_errors else 0)
        self._history, self._samples = SeriesBuilder(self._problems), Samples(self._problems)
        self._rest, self._place = b"", 0  # in the file, of what is not yet used
        self._next = _FRAGMENT.size  # the file's header is as long as a fragment's
        self._record: bytearray | None = None
        self._is_lost = False
        self._keys = Numbering[str]()
        # The history that is not yet parsed, and the printed rows, each with the count of records before it.
        self._batch, self._batch_bytes, self._among = list[bytes](), 0, list[tuple[int, Row]]()
        self._streams: dict[bytes, Lines] = {}
        self._printed_s = math.nan
        self._signs: list[Sign] = []
        # History holds a step back until the next is logged, so a printed one waits here for it.
        self._printed: dict[int, list[Row]] = {}
        self._latest_step, self._latest = -1, list[Ints]()  # with the keys of its records
        self._console = StepReader(with_strided=False)
        self._has_steps = False
        self._bars = deque[str](maxlen=_MAX_BAR_LINES)  # They time the steps that history does not.
        self._lines = deque[tuple[float, str]](maxlen=_MAX_COUNTED_LINES)  # They may count what it does not.
        self._run_id = self._run_name = ""
        self._stated = Stated({})

    def feed(self, data: bytes) -> None:
        data = self._rest + data
        while (at := self._next - self._place) + _FRAGMENT.size <= len(data):
            room = BLOCK_BYTES - self._next % BLOCK_BYTES - _FRAGMENT.size
            crc, length, kind = _FRAGMENT.unpack_from(data, at)
            end = at + _FRAGMENT.size + length
            if length <= room and end > len(data):
                break
            if length > room or crc32(data[at + _FRAGMENT.size - 1 : end]) != crc:
                if room >= 0 and (crc or length or kind or self._record is not None):  # or it is padding
                    self._note_damage()
                self._next += room + _FRAGMENT.size
                continue
            self._next = self._place + end
            self._fragment(kind, data[end - length : end])
        used_bytes = min(self._next - self._place, len(data))
        self._rest, self._place = data[used_bytes:], self._place + used_bytes

    def _note_damage(self) -> None:
        if not self._is_lost:
            message = f"damaged near byte {self._next:,}; the rest of that 32 kB block was left out"
            self._problems.add("bad_record", message, Severity.LOSS)
        self._record, self._is_lost = None, True
        self._streams = {}  # or the halves of two lines would be joined

    def _fragment(self, kind: int, data: bytes) -> None:
        if (kind in (_WHOLE, _FIRST)) != (self._record is None):
            self._note_damage()
        if kind == _WHOLE:
            self._is_lost = False
            self._parse(data)
        elif kind == _FIRST:
            self._record, self._is_lost = bytearray(), False
        if self._record is None:
            return
        self._record += data
        if len(self._record) > MAX_RECORD_BYTES:
            message = f"a record over the limit of {MAX_RECORD_BYTES // 10**6} MB was left out"
            self._problems.add("over_limit", message, Severity.LOSS)
            self._record, self._is_lost = None, True
        elif kind == _LAST:
            record, self._record = bytes(self._record), None
            self._parse(record)

    def _parse(self, record: bytes) -> None:
        try:
            for number, content in fields(record):
                self._content(number, content)
        except DAMAGE:
            note_unparsed(self._problems, 1)

    def _content(self, number: int, content: bytes) -> None:
        if number == _HISTORY:
            self._batch.append(content)
            self._batch_bytes += len(content)
            if self._batch_bytes >= BATCH_BYTES:
                self._add_batch()
        elif number == _STATS:
            self._samples.add(content)
        elif number == _EXIT:
            self._signs.append(_exit(content))
        elif number == _PREEMPTING:
            self._signs.append(Sign(Kind.PREEMPTED, "preempted", is_fatal=True, is_final=True))
        elif number in (_OUTPUT, _RAW_OUTPUT):
            parts = dict(fields(content))
            self._printed_s = seconds(parts[2]) if 2 in parts else math.nan
            if (stream := parts.get(1, b"")) not in self._streams:
                self._streams[stream] = Lines(self._line, self._problems)
            self._streams[stream].feed(parts.get(3, b""))
        elif number == _RUN:
            parts = dict(fields(content))
            self._run_id = digest(parts.get(1, b"")) or self._run_id
            self._run_name = digest(parts.get(8, b"")) or self._run_name
            self._config(parts.get(4, b""))
        elif number == _CONFIG:
            self._config(content)
        elif number == _ENVIRONMENT and (count := dict(fields(content)).get(_GPU_COUNT)):
            self._stated.host_gpus = min(varint(count)[0], 2**31) or None

    def _config(self, content: bytes) -> None:
        for parts in (list(fields(item)) for number, item in fields(content) if number == 1):
            self._stated.values |= listed([(key_of(parts), json.loads(dict(parts).get(16, b"[]")))])

    def _add_batch(self) -> None:
        found, count = record_numbers(self._batch, self._keys), len(self._batch)
        note_unparsed(self._problems, len(found.damaged))
        names = list(self._keys)

        def own(key: str) -> Floats:
            values, is_own = np.full(count, np.nan), found.key == self._keys.get(key, -1)
            values[found.record[is_own]] = found.value[is_own]
            return values

        stated = np.full(count, np.nan)
        for key in (key for key in reversed(_STEP_KEYS) if key in self._keys):
            stated = np.where(np.isnan(values := own(key)), stated, values)
        is_logged = np.array([bool(name) and not name.startswith("_") for name in names], bool)[found.key]
        record, key, value = found.record[is_logged], found.key[is_logged], found.value[is_logged]
        bounds = record.searchsorted(np.arange(count + 1)).tolist()
        steps = self._steps_of(stated, [key[a:b] for a, b in pairwise(bounds)], set(found.damaged))
        has_step = steps >= 0
        if not has_step.all():
            is_kept = has_step[record]
            key, value, record = key[is_kept], value[is_kept], (has_step.cumsum() - 1)[record[is_kept]]
        columns = by_key(key, record, value)
        named = ((names[number], own_rows, values) for number, own_rows, values in columns)
        self._history.add_many(steps[has_step], own("_timestamp")[has_step], named)
        self._batch, self._batch_bytes, self._among = [], 0, []

    def _steps_of(self, stated: Floats, keys: list[Ints], damaged: set[int]) -> Ints:
        """The step of each record of the batch, or -1. It also settles which printed rows history has."""
        steps, among = np.full(len(keys), -1), deque(self._among)
        for at, number in enumerate([*stated.tolist(), math.nan]):
            while among and among[0][0] == at:
                row = among.popleft()[1]
                if row[0] != self._latest_step or not self._has_any(self._latest, row):
                    self._printed.setdefault(row[0], []).append(row)
            if at == len(keys) or at in damaged:
                continue
            step = int(number) if number >= 0 and number.is_integer() else None
            self._has_steps |= step is not None
            if not self._has_steps:  # a run that several processes share leaves the numbering to the server
                step = self._latest_step + 1
            if step is None or step > MAX_STEP:
                self._problems.add(
                    "bad_step", "rows with no step were left out", Severity.LOSS, bool(len(keys[at]))
                )
                continue
            if step != self._latest_step:
                self._latest_step, self._latest = step, []
            steps[at] = step
            self._latest.append(keys[at])
            if waiting := [row for row in self._printed.pop(step, ()) if not self._has_any([keys[at]], row)]:
                self._printed[step] = waiting
        return steps

    def _has_any(self, logged: list[Ints], printed: Row) -> bool:
        return not set(concat(logged).tolist()).isdisjoint(map(self._keys.get, printed[2]))

    def _line(self, line: str) -> None:
        self._last_lines.append(line[:_LINE_CHARACTERS])
        if "%|" in line:
            self._bars.append(line[:_LINE_CHARACTERS])
        elif self._printed_s > 0 and not self._console.last_keys:
            self._lines.append((self._printed_s, line[:_COUNTED_CHARACTERS]))
        for printed in self._console.read(visible(line)):
            step, row = printed.step, printed.values
            if printed.has_timers and printed.last_key and not printed.is_interrupted:
                self._console.last_keys.add(printed.last_key)
                self._last_lines.clear()  # The job outlived whatever it had printed before.
            if row and printed.last_key and not printed.cut:
                self._among.append((len(self._batch), (step, self._printed_s, row)))

    def _printed_ending(self) -> tuple[list[Sign], list[Passed]]:
        """The errors and the closing line that a job printed last. They have no place here to point at."""
        if not self._last_lines or not (
            self._signs or any("Traceback (" in each for each in self._last_lines)
        ):
            return [], []
        from rl_insight_tui.formats.logs.console.reader import ConsoleReader

        console, found = ConsoleReader(Path()), list[object]()
        console.feed("".join(f"{line}\n" for line in self._last_lines).encode())
        with suppress(InputError):
            found = [each.value for each in console.reading(ProblemLog("")) if isinstance(each, Attachment)]
        has_failed = any(each.figures.get("code") for each in self._signs)
        signs = (s for own in found if isinstance(own, Signs) for s in own.signs if has_failed or s.is_fatal)
        passed = (
            p for own in found if isinstance(own, list) for p in own if p.milestone is Milestone.CLOSING
        )
        return [replace(s, line=None, offset=0) for s in signs], [
            replace(p, line=0, offset=0) for p in passed
        ]

    def _bar(self, rows: LoggedRows, framework: Framework) -> Progress | None:
        """Adds the bar's times to rows that are logged only now and then, or that are missing."""
        rules, open_lines = framework.logs, [each.open_line for each in self._streams.values()]
        lines = [*self._bars, *(each[:_LINE_CHARACTERS] for each in open_lines if "%|" in each)]
        is_sparse = framework is UNKNOWN and 0 < len(rows.series.steps) < _FEW_ROWS
        if not lines or (
            rows.series.columns and not (is_sparse or (rules.console and rules.console.numbers))
        ):
            return _last_count(framework.job.bar, lines)
        from rl_insight_tui.formats.logs.console import bars  # Traces load without polars.

        pace = rules.pace_column(rows.series)
        paced = ints(pace.rows if pace else [])
        if not (bar := bars.bar_of_lines(visible("\n".join(lines)).split("\n"), rows.series.steps[paced])):
            return None
        if is_sparse:  # Its bar says more if it counts far more often, and for as long.
            span_s = np.ptp(rows.series.times_s[rows.series.times_s > 0].tolist() or [0])
            if len(bar.done) < _FEW_ROWS * len(rows.series.steps) or bar.elapsed_s[-1] < span_s:
                return None
            rows.unit, rows.note = (
                "step",
                "Its few logged rows are left out for its progress bar, which times it better.",
            )
        if len(paced):
            rows.series = bars.with_bar_rows(rows.series, paced, 0 * paced, bar)[0]
        else:
            rows.series = bars.bar_rows(bar)[0]
            rows.framework = None if framework is UNKNOWN else framework.name
        return bar

    def _count_as_printed(self, rows: LoggedRows) -> list[Passed]:
        """A program may log many times in a step, so the count that it prints beats wandb's own."""
        if not self._lines or not is_only_numbered(rows):
            return []
        from rl_insight_tui.formats.logs.console.counters import printed_rows  # Traces load without polars.

        times_s, lines = zip(*self._lines, strict=True)
        found = printed_rows(list(map(visible, lines)), np.array(times_s))
        if not found or not (own := under_count(rows.series, found.rows.series)):
            return []
        rows.series, rows.unit = own, found.rows.unit
        rows.note = "Its logged rows count no steps, so the lines that it printed do."
        return [replace(each, line=0, offset=0) for each in found.milestones if each.value]

    def reading(self, problems: ProblemLog) -> Reading:
        self._add_batch()
        samples = self._samples.series()
        copy_problems(self._problems, problems)
        if self._record is not None or len(self._rest.strip(b"\0")):
            message = "it ends inside a record, as while a run goes on or after it was killed"
            problems.add("open_record", message, Severity.NOTE)
        printed = [row for rows in self._printed.values() for row in rows]
        rows = LoggedRows(NAME, self._history.series(printed), run_id=self._run_id, run_name=self._run_name)
        rows = with_own_count(rows, is_numbered=bool((np.diff(rows.series.steps) == 1).all()))
        plans = self._count_as_printed(rows)
        if bar := self._bar(rows, framework_of_keys(rows.series.names)):
            yield Attachment(PROGRESS, bar)
        yield Attachment(series.ROWS, rows)
        yield Attachment(CLOCK_SPAN, self._samples.span)
        errors, passed = self._printed_ending()
        if errors or self._signs:
            yield Attachment(SIGNS, Signs([*errors, *self._signs[-2:]]))
        if bar and not any(bar.done) and any(_last_count(e.job.bar, [*self._bars]) for e in FRAMEWORKS):
            passed.append(Passed(Milestone.LOOP, 0, 0, math.nan, math.nan))
        if plans or passed:
            yield Attachment(MILESTONES, plans + passed)
        if self._stated != Stated({}):
            yield Attachment(SETTINGS, self._stated)
        if samples.columns:
            yield Attachment(series.GPU_SAMPLES, samples)


def _matches(path: Path, head: bytes) -> bool:
    return head.startswith(MAGIC)


def _has_an_error(copy: Path) -> bool:
    """The copy of the console is written late, so a job that dies may leave its error out of it."""
    if copy.is_file():
        with suppress(OSError), copy.open("rb") as file:
            file.seek(max(copy.stat().st_size - _LINES_OF_ERRORS * _LINE_CHARACTERS, 0))
            return b"Traceback (" in file.read()
    return False


def _read(path: Path, problems: ProblemLog) -> Reading:
    return fed(WandbReader(not _has_an_error(path.parent / "files" / CONSOLE_COPY)), path, problems)


FORMAT = Format(NAME, _matches, _read)
