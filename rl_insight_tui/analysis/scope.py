"""The spans, gaps and events of some lanes in some stretch of time, in bounded memory."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account.gaps import longest_gaps
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.formats.model import Kind
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import capture_events
from rl_insight_tui.store.run import NONE, Lane, Run, Spans, spans_frame

# Told the share that is done. It raises once the result is no longer wanted.
OnProgress: TypeAlias = Callable[[float], None]

EVENTS_AT_ONCE = 400_000
EVENT_KEY = ("lane", "capture", "event", "start_ns", "end_ns")
# The kinds that have a duration of their own to show.
TIMED_KINDS = tuple(kind for kind in Kind if kind not in (Kind.PROFILER, Kind.INSTANT, Kind.COUNTER))


@dataclass(frozen=True)
class Scope:
    run: Run
    lanes: tuple[Lane, ...]
    range_ns: tuple[int, int] | None = None
    steps: frozenset[int] | None = None  # None: all of them, and time in no step
    phases: frozenset[str | None] | None = None  # None inside the set is the time in no phase

    @property
    def bounds_ns(self) -> tuple[int, int]:
        return self.range_ns or (self.run.start_ns, self.run.end_ns)

    @property
    def picks_lanes(self) -> bool:
        return len(self.lanes) < len(self.run.drawn_lanes)

    @property
    def picks_spans(self) -> bool:
        return self.steps is not None or self.phases is not None

    @property
    def is_whole(self) -> bool:
        return not (self.picks_lanes or self.picks_spans or self.range_ns)

    def _picked(self, spans: Spans) -> Spans:
        if self.steps is not None:
            spans = spans.where(np.isin(spans.step, list(self.steps)))
        if self.phases is not None:
            names = enumerate((None, *self.run.phases), NONE)
            spans = spans.where(np.isin(spans.phase, [at for at, name in names if name in self.phases]))
        return spans

    def event_spans(self, lane: Lane) -> Spans:
        """Returns where a lane's events count, whatever the range.

        They count where its state is unknown too.
        """
        spans, unknown = lane.spans, lane.unknown_spans
        if len(unknown):
            order = np.concatenate([spans.starts, unknown.starts]).argsort(kind="stable")
            columns = ([getattr(each, column.name) for each in (spans, unknown)] for column in fields(Spans))
            spans = Spans(*(np.concatenate(column)[order] for column in columns))
        return self._picked(spans)

    def spans_of(self, lane: Lane) -> Spans:
        return self.in_range(self._picked(lane.spans))

    def in_range(self, spans: Spans) -> Spans:
        return spans if self.range_ns is None else _cut(spans, *self.range_ns)

    def time_of(self, lane: Lane) -> Intervals:
        return self.spans_of(lane).time


def unwatched(done: float) -> None:
    """Does nothing, as the `OnProgress` of a caller that shows no progress."""


def spans_in(scope: Scope) -> pl.DataFrame:
    """Returns the SPANS rows, cut to the range."""
    if scope.range_ns is None and not scope.picks_spans:
        return scope.run.spans.filter(pl.col("lane").is_in([lane.label for lane in scope.lanes]))
    return spans_frame(scope.run, [(lane, scope.spans_of(lane)) for lane in scope.lanes])


def steps_in(scope: Scope) -> frozenset[int] | None:
    """Returns the scope's steps, or None for all. A mark chooses those that it touches."""
    return frozenset(spans_in(scope)["step"].drop_nulls()) if scope.range_ns else scope.steps


def _cut(spans: Spans, start_ns: int, end_ns: int) -> Spans:
    cut = replace(spans, starts=spans.starts.clip(start_ns, end_ns), ends=spans.ends.clip(start_ns, end_ns))
    return cut.where(cut.ends > cut.starts)


def gaps_in(scope: Scope, top: int, report: OnProgress) -> pl.DataFrame:
    """Returns the longest GAPS rows, cut to the range.

    It takes a lane at a time, so that only `top` are ever kept.
    """

    def longest(parts: list[pl.DataFrame]) -> pl.DataFrame:
        return (
            pl.concat(parts)
            .sort("duration_ns", "start_ns", descending=[True, False], maintain_order=True)
            .head(top)
        )

    parts, count, min_ns = [longest_gaps(scope.run, lanes=[])], 0, 0
    for number, lane in enumerate(scope.lanes):
        report(number / len(scope.lanes))
        cut = replace(lane, timeline=lane.timeline.within(scope.time_of(lane)))
        parts.append(longest_gaps(scope.run, min_ns, top, [cut]))
        count += len(parts[-1])
        if count > 2 * top:
            parts, count = [longest(parts)], top
            min_ns = parts[0]["duration_ns"][-1]
    return longest(parts)


def captures_in(scope: Scope, report: OnProgress) -> Iterator[tuple[Lane, Capture, Spans]]:
    """Yields the captures that reach into the scope, each with its lane's `event_spans`."""
    origin_ns, count, done = scope.run.origin_ns, sum(len(lane.captures) for lane in scope.lanes), 0
    for lane in scope.lanes:
        chosen = scope.event_spans(lane)
        kept = scope.in_range(chosen)
        for capture in lane.captures:
            report(done / count)
            done += 1
            first = kept.ends.searchsorted(capture.start_ns - origin_ns, "right")
            if first < len(kept) and kept.starts[first] <= capture.end_ns - origin_ns:
                yield lane, capture, chosen


def windows(run: Run, capture: Capture, bounds_ns: tuple[int, int] | None) -> list[tuple[int, int]]:
    """Stretches of a capture that each hold about EVENTS_AT_ONCE events."""
    # One past the end, for an event of no duration that closes the capture.
    first_ns, last_ns = capture.start_ns - run.origin_ns, capture.end_ns - run.origin_ns + 1
    low_ns, high_ns = bounds_ns or (first_ns, last_ns)
    count = 1 + capture.summary.events // EVENTS_AT_ONCE
    cuts_ns = (first_ns + (last_ns - first_ns) * part // count for part in range(count + 1))
    return list(pairwise(sorted({min(max(cut_ns, low_ns), high_ns) for cut_ns in cuts_ns})))


def pieces(
    scope: Scope, kinds: Collection[Kind], report: OnProgress
) -> Iterator[tuple[pl.DataFrame, tuple[int, int]]]:
    """Yields EVENTS rows, a window of a capture at a time.

    `is_new` is false for an event that came before.
    """
    captures = [(lane, capture) for lane in scope.lanes for capture in lane.captures]
    for number, (lane, capture) in enumerate(captures):
        parts = windows(scope.run, capture, scope.bounds_ns)
        for part, (start_ns, end_ns) in enumerate(parts):
            report((number + part / len(parts)) / len(captures))
            begins_here = pl.col("start_ns") >= start_ns
            events = capture_events(scope.run, lane, capture, (start_ns, end_ns), kinds).filter(
                pl.col("start_ns") < end_ns, begins_here | (pl.col("end_ns") > start_ns)
            )
            yield events.with_columns(is_new=begins_here | (part == 0)), (start_ns, end_ns)
