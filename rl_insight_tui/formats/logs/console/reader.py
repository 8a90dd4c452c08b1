"""Hands the picked lines of one console to its readers, and puts their results together."""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.logs.console import fields, kinds, steps
from rl_insight_tui.formats.logs.console.bars import BARS
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.clocked import Stepped, clocked, last_training
from rl_insight_tui.formats.logs.console.detection import (
    NAME,
    NO_STEP_YET,
    NO_TIMES,
    is_wandb_copy,
    why_no_log,
)
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.logs.console.milestones import opened_again
from rl_insight_tui.formats.logs.console.rows import StepRows, step_places
from rl_insight_tui.formats.logs.console.scan import Picked, Scanner, Wanted
from rl_insight_tui.formats.logs.folders import CONSOLE_COPY, SUMMARY
from rl_insight_tui.formats.logs.growing import copy_problems
from rl_insight_tui.formats.logs.settings import read_yaml
from rl_insight_tui.formats.model import Attachment, Reading
from rl_insight_tui.frameworks.engines import SAMPLES
from rl_insight_tui.frameworks.evident import why_untimed
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.places import PLACES, PROGRESS, Progress
from rl_insight_tui.frameworks.series import MAX_STEP, ROWS, LoggedRows
from rl_insight_tui.frameworks.settings import Meaning, Stated
from rl_insight_tui.frameworks.signs import CLOCK_SPAN, MILESTONES, ClockSpan, Milestone, Passed, Signs

_TAIL_BYTES = 250_000  # A launch that finishes no step seldom prints more.
_PARSED_TOGETHER = 100  # To parse fewer lines costs as much.


def may_be_log(text: bytes) -> bool:
    """Whether the whole text of a small file has any line that a reader wants."""
    patterns = "|".join(
        f"(?:{each})" for each in (steps.PATTERN, *(kind.pattern for kind in (*kinds.KINDS, fields.WANTED)))
    )
    return bool(pl.Series([text.decode("utf-8", "replace")]).str.contains(patterns).item())


class _Parsed:
    """The rows of one kind so far."""

    def __init__(self, kind: LineKind) -> None:
        self.kind, self._frames, self._count, self._left_out = kind, list[pl.DataFrame](), 0, 0
        self._waiting: list[pl.DataFrame] = []

    def add(self, lines: pl.DataFrame) -> None:
        self._waiting.append(lines)
        if sum(map(len, self._waiting)) >= _PARSED_TOGETHER:
            self._parse()

    def _parse(self) -> None:
        if not self._waiting:
            return
        self._frames.append(rows := self.kind.parse(pl.concat(self._waiting)))
        self._waiting = []
        self._count += len(rows)
        if (most := self.kind.max_rows) and self._count > most:
            rows = pl.concat(self._frames)
            self._frames = [rows.head(most // 2), rows.tail(most - most // 2)]
            self._count, self._left_out = most, self._left_out + self._count - most

    def rows(self, last: pl.DataFrame | None) -> pl.DataFrame | None:
        self._parse()
        frames = self._frames if last is None else [*self._frames, self.kind.parse(last)]
        return pl.concat(frames) if any(map(len, frames)) else None

    def attachments(self, last: pl.DataFrame | None, clock: Clock, problems: ProblemLog) -> list[Attachment]:
        message = f"only the first and last {self._count // 2:,} lines of one kind, such as errors, were read"
        problems.add("many_lines", message, Severity.NOTE, self._left_out)
        return [] if (rows := self.rows(last)) is None else list(self.kind.finish(rows, clock, problems))


class ConsoleReader:
    def __init__(self, path: Path) -> None:
        self._path, self._problems, self._head = path, ProblemLog(""), b""
        self._tail, self._size = b"", 0
        self._steps = StepRows(path.name.startswith(CONSOLE_COPY), self._problems)
        self._kinds = [_Parsed(kind) for kind in kinds.KINDS]
        self._counted: list[pl.DataFrame] = []
        self._stamps: list[pl.DataFrame] = []
        wanted = [Wanted(pattern=steps.PATTERN, timed=True), *kinds.KINDS, fields.WANTED]
        self._scanner = Scanner(wanted, self._take, self._problems)

    def feed(self, data: bytes) -> None:
        self._head = self._head or data[:4096]
        self._tail, self._size = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:], self._size + len(data)
        self._scanner.feed(data)

    def _take(self, picked: Picked) -> None:
        for add, lines in zip(
            [self._add_steps, *(each.add for each in self._kinds), self._count], picked.lines, strict=True
        ):
            if lines is not None:
                add(lines)
        if picked.stamps is not None:
            self._stamps.append(picked.stamps)

    def _add_steps(self, lines: pl.DataFrame) -> None:
        self._steps.add(lines)
        if self._steps.framework:  # Its own timers say more.
            self._scanner.drop(fields.WANTED)

    def _count(self, lines: pl.DataFrame) -> None:
        self._counted.append(fields.parse(lines))

    def _written_s(self) -> float:
        with suppress(OSError):
            return self._path.stat().st_mtime
        return time.time()

    def _stride(self, framework: Framework | None, found: list[Attachment]) -> int | None:
        """The steps between two lines, by the printed settings or by the config beside wandb's copy."""
        if not framework or Meaning.LOG_INTERVAL not in framework.settings.values():
            return None
        stated = (each.value for each in found if isinstance(each.value, Stated))
        values = {key: value for each in stated for key, value in each.values.items()}
        if self._path.name == CONSOLE_COPY:
            with suppress(OSError, ValueError):
                values |= read_yaml(self._path.with_name("config.yaml"))
        return framework.settings_in(values).count(Meaning.LOG_INTERVAL)

    def _later_start(self, stepped: Stepped, found: list[Attachment]) -> list[Passed]:
        """Where an error follows the last step, the opening of a later launch may lie between the two."""
        signs = [sign for each in found if isinstance(each.value, Signs) for sign in each.value.signs[-1:]]
        if not signs or not len(stepped.places):
            return []
        offsets, begin = stepped.places[:, 1], self._size - len(self._tail)
        line, last = stepped.places[offsets.argmax()].tolist()
        if not begin <= last < signs[0].offset:
            return []
        first = offsets[np.flatnonzero(np.diff(stepped.series.steps, prepend=MAX_STEP) < 0).max(initial=0)]
        during, after = self._tail[max(first - begin, 0) : last - begin], self._tail[last - begin :]
        return list(opened_again(self._head[: offsets.min() + 1], during, after, line, last))

    def reading(self, problems: ProblemLog) -> Reading:
        self._scanner.flush()
        (last, lacks_end), own = self._scanner.open_line(), ProblemLog("")
        copy_problems(self._problems, own)
        last_lines = list(last.lines)
        clock = Clock([*self._stamps, *([] if last.stamps is None else [last.stamps])], self._written_s())
        series, places, framework = self._steps.finished(last_lines[0], lacks_end, own)
        found, is_log = list[Attachment](), is_wandb_copy(self._path)
        for parsed, lines in zip(self._kinds, last_lines[1:-1], strict=True):
            if parsed.kind is BARS and framework and framework.logs.outside_step:
                stepped, bar = last_training(Stepped(series, places, framework), parsed.rows(lines), own)
                series, places = stepped[:2]
                found += [Attachment(PROGRESS, bar)] if bar else []
                continue
            found += (attachments := parsed.attachments(lines, clock, own))
            is_log |= parsed.kind.makes_log and bool(attachments)
        passed = (each for own in found if isinstance(own.value, list) for each in own.value)
        is_a_job = any(isinstance(each, Passed) and each.milestone is not Milestone.START for each in passed)
        if not (framework or is_a_job) and any(each.kind == SAMPLES for each in found):
            found = [each for each in found if each.kind != PROGRESS]  # A server's bar counts requests.
        progress = next((each.value for each in found if isinstance(each.value, Progress)), None)
        counted = [*self._counted, *([] if last_lines[-1] is None else [fields.parse(last_lines[-1])])]
        stepped = clocked(
            *(Stepped(series, places, framework), progress, pl.concat(counted) if counted else None),
            *(clock, own, self._stride(framework, found)),
        )
        series, places, framework, is_unnumbered, unit, counted_milestones, note = stepped
        is_log |= stepped.is_timed or bool(framework and framework.logs.pace_column(series))
        is_log |= bool(framework and framework.logs.column(series, Key.REWARD))
        is_log |= is_a_job and not stepped.has_steps  # It has said what it plans, although no step has ended.
        if stepped.has_steps and self._path.name == CONSOLE_COPY:  # wandb's summary has the run's length.
            is_log |= self._path.with_name(SUMMARY).is_file()
        is_damaged = self._steps.cut_steps or any(each.kind in ("bad_line", "truncated") for each in own)
        if not is_log and not is_damaged:
            if stepped.has_steps:
                raise InputError("foreign_file", why_untimed(series) or NO_TIMES)
            if series.columns or (progress and not any(progress.done)):
                raise InputError("no_step_yet", NO_STEP_YET)
            raise InputError("foreign_file", why_no_log(self._head))
        copy_problems(own, problems)
        if not is_log:
            cut = f"; {len(self._steps.cut_steps):,} of its lines are cut" if self._steps.cut_steps else ""
            raise InputError("no_events", f"the log holds no step with a usable timer{cut}")
        style = framework.logs.console if framework else None
        rows = LoggedRows(style.format if style else NAME, series, framework.name if framework else None)
        rows.cut_steps, rows.unit = list(self._steps.cut_steps), unit
        rows.is_unnumbered, rows.note = is_unnumbered, note
        yield Attachment(ROWS, rows)
        yield Attachment(PLACES, step_places(series.steps, places, clock, progress))
        yield Attachment(
            CLOCK_SPAN, ClockSpan(clock.first_s, clock.last_s, clock.back_s, has_year=clock.has_year)
        )
        yield from found
        # The history beside wandb's copy may count other steps, and it is of one launch.
        if not is_wandb_copy(self._path) and (
            told := [*counted_milestones, *self._later_start(stepped, found)]
        ):
            yield Attachment(MILESTONES, told)
