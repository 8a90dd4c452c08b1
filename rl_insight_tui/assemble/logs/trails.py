"""What each launch left in a file besides its steps, and where one launch gives way to the next."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.frameworks.places import PLACES, PROGRESS, Progress, StepPlaces
from rl_insight_tui.frameworks.rllib.settings import is_trials_error
from rl_insight_tui.frameworks.signs import (
    CLOCK_SPAN,
    MILESTONES,
    SIGNS,
    ClockSpan,
    Milestone,
    Passed,
    Sign,
    Signs,
)
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.store.job import LATE_STEPS, Trail


class Border(NamedTuple):
    """Where a launch begins in a file, with the last time before that and the first after it."""

    offset: float
    before_s: float = math.nan
    after_s: float = math.nan


FILE_START, FILE_END = Border(-1), Border(math.inf)


def _signs(held: Attachments) -> list[Sign]:
    signs = [sign for each in held.read(SIGNS, Signs) for sign in each.signs]
    if signs and is_trials_error(held.source.path):  # Tune caught it, and ended the trial for it.
        signs[-1] = msgspec.structs.replace(signs[-1], is_fatal=True, is_final=True)
    return signs


def _milestones(held: Attachments) -> list[Passed]:
    return [passed for each in held.read(MILESTONES, list[Passed]) for passed in each]


def _places(held: Attachments, rows: Ints) -> StepPlaces | None:
    places = next(iter(held.read(PLACES, StepPlaces)), None)
    return places if places and len(rows) and rows[-1] < len(places.offsets) else None


def told_restarts(held: Attachments, rows: Ints) -> Ints:
    """The positions among a console's timed rows at which its other lines show a new launch.

    A job that was requeued just after it saved goes on at the next step, so its steps alone do not show it.
    """
    if not (SIGNS in held.blocks or MILESTONES in held.blocks) or not (places := _places(held, rows)):
        return ints([])
    offsets, passed, signs = ints(places.offsets)[rows], _milestones(held), _signs(held)

    def gaps(found: Iterator[Sign | Passed]) -> set[int]:
        return set(offsets.searchsorted([each.offset for each in found]).tolist())

    resumes = gaps(each for each in passed if each.milestone is Milestone.RESUMED)
    starts = gaps(each for each in passed if each.milestone is Milestone.START)
    deaths = gaps(each for each in signs if each.is_final or each.form == "exit")
    found = resumes | {at for at in starts if not deaths.isdisjoint(range(at - LATE_STEPS, at + 1))}
    # Nothing outlives the scheduler's last word for long.
    for at in gaps(each for each in signs if each.form in ("time_limit", "preempted", "node_failure")):
        if at + LATE_STEPS < len(offsets) and found.isdisjoint(range(at, at + LATE_STEPS + 1)):
            found.add(at)
    return ints(sorted(at for at in found if 0 < at < len(offsets)))


def borders(held: Attachments, rows: Ints, restarts: Ints) -> list[Border]:
    """The borders of the launches in a file, and its two ends. `restarts` are positions in `rows`."""
    if not len(restarts) or not (places := _places(held, rows)):
        return [FILE_START, *(Border(-1) for _ in restarts), FILE_END]
    found, passed, signs = [FILE_START], _milestones(held), _signs(held)
    for last, first in zip(rows[restarts - 1].tolist(), rows[restarts].tolist(), strict=True):
        low, high = places.offsets[last], places.offsets[first]
        between = [each for each in passed if low < each.offset < high]
        starts = [each for each in between if each.milestone is Milestone.START]
        resumes = [each for each in between if each.milestone in (Milestone.RESUMED, Milestone.LOOP)]
        if starts:
            found.append(Border(starts[0].offset, starts[0].before_s, starts[0].after_s))
            continue
        offset = resumes[0].offset if resumes else high
        # Which of the lines between are the new launch's is unknown, so each launch keeps only what is sure.
        times_s = [places.before_s[last], *(each.time_s for each in signs if low < each.offset < offset)]
        found.append(
            Border(offset, float(np.fmax.reduce(times_s)), resumes[0].after_s if resumes else math.nan)
        )
    return [*found, FILE_END]


def trail_of(
    held: Attachments, rows: Ints, steps: Ints, begin: Border, end: Border, rank: int | None
) -> Trail:
    """`rows` are those of the launch's timed `steps`, counted from the start of the file."""
    places, span = _places(held, rows), next(iter(held.read(CLOCK_SPAN, ClockSpan)), None)
    span = span or ClockSpan(math.nan, math.nan)
    columns = (places.lines, places.offsets, places.before_s, places.after_s) if places else ([], [], [], [])
    lines, offsets, before_s, after_s = (np.array(each)[rows if places else ints([])] for each in columns)
    bar = None
    for progress in held.read(PROGRESS, Progress):
        own = [at for at, offset in enumerate(progress.offsets) if begin.offset <= offset < end.offset]
        earlier, total = progress.epochs_done * progress.total, progress.epochs * progress.total
        bar = (earlier + progress.done[own[-1]], total, progress.offsets[own[-1]]) if own else None
    written_s = 0.0
    with suppress(OSError):
        written_s = os.stat(held.source.archive or held.source.files[0]).st_mtime
    return Trail(
        held.source,
        [each for each in _signs(held) if begin.offset <= each.offset < end.offset],
        [each for each in _milestones(held) if begin.offset <= each.offset < end.offset],
        steps if places else ints([]),
        ints(lines),
        ints(offsets),
        before_s,
        after_s,
        ClockSpan(
            span.first_s if begin is FILE_START else begin.after_s,
            span.last_s if end is FILE_END else end.before_s,
            span.back_s,
            span.is_epoch,
        ),
        bar,
        rank,
        written_s,
    )
