"""The lines that tell how far a job has come: that it starts, resumes, enters a phase or closes."""

import math
from collections.abc import Iterator

import polars as pl

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import digest
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.logs.folders import RUN_PREFIX, WANDB_FOLDER
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.frameworks.registry import FRAMEWORKS
from rl_insight_tui.frameworks.signs import MILESTONES, Milestone, Passed

_OF_LAUNCHERS = {
    Milestone.START: "Started a local Ray instance|Connecting to existing Ray cluster|Ray runtime started"
    "|Setting OMP_NUM_THREADS environment variable for each process",
    Milestone.CLOSING: r"Job '[\w-]+' succeeded",
}
_PATTERNS = [*_OF_LAUNCHERS.items(), *(pair for each in FRAMEWORKS for pair in each.job.milestones.items())]
_TIMER = "|".join(each.job.timer_line for each in FRAMEWORKS if each.job.timer_line)
_RUN_FOLDER = regex(RUN_PREFIX + r"[\w.-]+")
_MAX_KEPT = 2000
_OPENING_LINES, _OPENING_LETTERS = 3, 12  # Less text than this may come again by chance.
# Two launches differ in their dates, their times and their process ids.
_OF_ONE_LAUNCH = regex(rb"[0-9]+(?:[-/:][0-9]+){2}(?:[.,][0-9]+)?|[0-9]{4,}")


def _parse(lines: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    # A Ray worker that joins the cluster starts nothing.
    is_worker = text.str.contains(r"^\([^)]*pid=")
    tests = [
        (text.str.contains(pattern) & (~is_worker if milestone is Milestone.START else True), milestone.value)
        for milestone, pattern in _PATTERNS
    ]
    values = (text.str.extract(pattern) for _, pattern in _PATTERNS if "([0-9]" in pattern)
    return lines.select(
        "offset",
        "line",
        milestone=pl.coalesce(pl.when(test).then(pl.lit(name)) for test, name in tests),
        value=pl.coalesce(values).cast(pl.Float64, strict=False),
        groups=text.str.extract_groups(_TIMER),
    ).unnest("groups")


def _open_timers(rows: pl.DataFrame) -> pl.DataFrame:
    """The timers whose last line begins them, each with the time that it usually takes."""
    return (
        rows.drop_nulls("timer")
        .group_by("timer")
        .agg(
            pl.last("offset", "line", "ends"),
            value=pl.col("took_s").cast(pl.Float64, strict=False).median(),
        )
        .filter(pl.col("ends").is_null())
        .with_columns(milestone=pl.lit(Milestone.IN_PHASE.value))
    )


def _finish(rows: pl.DataFrame, clock: Clock, problems: ProblemLog) -> Iterator[Attachment]:
    columns = "milestone", "line", "offset", "value", pl.col("timer").fill_null("")
    found = pl.concat([rows.drop_nulls("milestone").select(columns), _open_timers(rows).select(columns)])
    # Of those that come with each step only the last matters, and the others would crowd the rest out.
    own = pl.col("milestone")
    is_repeated = own.is_in([Milestone.IN_STEP.value, Milestone.PLANNED.value]) & own.eq_missing(
        own.shift(-1)
    )
    found = found.sort("offset").filter(~is_repeated).tail(_MAX_KEPT)
    offsets = ints(found["offset"])
    times_s = zip(clock.before_s(offsets - 1).tolist(), clock.after_s(offsets).tolist(), strict=True)
    passed = [
        Passed(Milestone(name), line, offset, *both_s, value, timer)
        for (name, line, offset, value, timer), both_s in zip(found.iter_rows(), times_s, strict=True)
    ]
    if passed:
        yield Attachment(MILESTONES, passed)


def opened_again(opening: bytes, during: bytes, after: bytes, line: int, offset: int) -> Iterator[Passed]:
    """A program that prints no start shows one by printing its `opening` lines again `after` its last step.

    Lines that it also printed `during` its steps show nothing. `after` begins at this line and offset.
    """
    first = [each for each in _OF_ONE_LAUNCH.sub(b"", opening).splitlines()[:-1] if each.strip()]
    first, earlier = first[:_OPENING_LINES], _OF_ONE_LAUNCH.sub(b"", during)
    if len(regex(rb"[^\W\d]|[\x80-\xff]").findall(b"".join(first))) < _OPENING_LETTERS:
        return
    lines = after.splitlines(keepends=True)
    later = [_OF_ONE_LAUNCH.sub(b"", each).rstrip(b"\r\n") for each in lines]
    if set(first) <= set(later) and not all(each in earlier for each in first):
        before = b"".join(lines[: later.index(first[0])])
        yield Passed(Milestone.AGAIN, line + before.count(b"\n"), offset + len(before), math.nan, math.nan)


MILESTONE_LINES = LineKind(
    pattern="|".join([*(pattern for _, pattern in _PATTERNS), _TIMER]),
    timed=True,
    parse=_parse,
    finish=_finish,
)


def _wandb_folder(rows: pl.DataFrame, clock: Clock, problems: ProblemLog) -> Iterator[Attachment]:
    """A console that names several is of a script that ran several jobs, and so is none's alone."""
    names = {match[0] for text in rows["text"] if (match := _RUN_FOLDER.search(text))}
    if len(names) == 1:
        yield Attachment(WANDB_FOLDER, digest(names.pop().encode()))


WANDB_LINES = LineKind(pattern="Run data is saved locally in", finish=_wandb_folder, max_rows=_MAX_KEPT)
