"""Events, read from the shards on demand for the lanes and the window that are asked for."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.formats.io import json_repair
from rl_insight_tui.formats.model import NO_LINK, Kind, Label
from rl_insight_tui.loader.cache.shard import Block, EventColumns, EventGroup, ShardReader
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.workers.capture_writer import valid_rows
from rl_insight_tui.store.log import Log, placed_timers
from rl_insight_tui.store.run import NONE, Lane, Run
from rl_insight_tui.store.schema import EVENTS, KIND

_ROWS_AT_ONCE = 200_000
_NUMBER_COLUMNS = ("event", "start_ns", "end_ns", "link")


def read_events(
    run: Run,
    lanes: Iterable[Lane] | None = None,
    window_ns: tuple[int, int] | None = None,
    kinds: Collection[Kind] | None = None,
) -> pl.DataFrame:
    """Returns the EVENTS rows that touch the window, in the order of the files."""
    captures = (capture for lane in (run.lanes if lanes is None else lanes) for capture in lane.captures)
    return pl.concat([EVENTS.to_frame(), *event_frames(run, captures, window_ns, kinds)])


def capture_events(
    run: Run,
    lane: Lane,
    capture: Capture,
    window_ns: tuple[int, int] | None = None,
    kinds: Collection[Kind] | None = None,
) -> pl.DataFrame:
    return next(event_frames(run, [capture], window_ns, kinds), EVENTS.to_frame())


def event_frames(
    run: Run,
    captures: Iterable[Capture],
    window_ns: tuple[int, int] | None = None,
    kinds: Collection[Kind] | None = None,
) -> Iterator[pl.DataFrame]:
    """Yields EVENTS rows in frames of whole captures.

    Small ones share a frame, which costs more than they do.
    """
    parts: list[tuple[int, Columns]] = []
    rows = 0
    for capture in captures:
        found = capture_columns(run, capture, lambda label: kinds is None or label.kind in kinds, window_ns)
        if len(found.event):
            parts.append((run.capture_numbers[capture], found))
            rows += len(found.event) + len(found.labels)
        if rows >= _ROWS_AT_ONCE:
            yield _frame(run, parts)
            parts, rows = [], 0
    if parts:
        yield _frame(run, parts)


class Columns(NamedTuple):
    """Events as numbers alone, which take far less memory than EVENTS rows."""

    labels: list[Label]
    start_ns: Ints
    end_ns: Ints
    label: Ints
    link: Ints
    event: Ints

    def where(self, rows: NDArray[np.bool_] | Ints) -> "Columns":
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        return Columns(self.labels, *[column[rows] for column in self[1:]])

    @staticmethod
    def join(parts: Sequence["Columns"]) -> "Columns":
        """Joins parts, with the labels of one after those of the other."""
        if len(parts) == 1:
            return parts[0]
        joined = Columns(
            [label for part in parts for label in part.labels],
            *map(concat, zip(*(part[1:] for part in parts), strict=True)),
        )
        counts = ints([(len(part.labels), len(part.event)) for part in parts])
        firsts = counts[:, 0].cumsum() - counts[:, 0]
        return joined._replace(label=joined.label + firsts.repeat(counts[:, 1]))


NO_COLUMNS = Columns([], *np.empty((5, 0), np.int64))


def timer_columns(log: Log, shown: Intervals) -> Columns:
    """Returns a log's timers as ranges on the lane that draws it, for exports and SQL."""
    placed = placed_timers(log.timers)
    starts_ns, took_ns = ints([[each.starts_ns for each in placed], [each.took_ns for each in placed]])
    is_shown = (took_ns > 0) & (
        shown.time_within(starts_ns.ravel(), (starts_ns + took_ns).ravel()) > 0
    ).reshape(took_ns.shape)
    labels, number = (
        [Label(each.timer.name, Kind.ANNOTATION, "timers") for each in placed],
        np.nonzero(is_shown)[0],
    )
    ends_ns = starts_ns[is_shown] + took_ns[is_shown]
    return Columns(
        labels, starts_ns[is_shown], ends_ns, number, np.full_like(number, NO_LINK), np.arange(len(number))
    )


# A view reads each capture two or three times in a row, for its kernels and for the calls around them.
@lru_cache(maxsize=1)
def _contents(capture: Capture) -> tuple[list[Label], list[EventGroup]]:
    with capture.stored() as shard:
        labels = shard.value(capture.summary.labels, list[Label])
        return labels, shard.value(capture.summary.groups, list[EventGroup])


@lru_cache(maxsize=1)
def _stored_columns(capture: Capture, block: Block) -> EventColumns:
    with capture.stored() as shard:
        return shard.columns(block, EventColumns)


def capture_columns(
    run: Run,
    capture: Capture,
    wants: Callable[[Label], bool],
    window_ns: tuple[int, int] | None = None,
    keeps: Callable[[Columns], NDArray[np.bool_]] | None = None,
) -> Columns:
    """Returns a capture's wanted events.

    `keeps` picks among those of each stored batch, so the rest are never held.
    """
    shift_ns = capture.offset_ns - run.origin_ns
    summary = capture.summary
    low_ns, high_ns = summary.valid_ns if window_ns is None else (bound - shift_ns for bound in window_ns)
    parts, first_row = [np.empty((5, 0), np.int64)], 0
    if low_ns > summary.end_ns or high_ns < summary.start_ns:
        return NO_COLUMNS
    labels, groups = _contents(capture)
    wanted = np.array([wants(label) for label in labels])
    is_sound = summary.events == sum(group.rows for group in groups)
    for group in groups:
        if group.start_ns <= high_ns and group.end_ns >= low_ns:
            start_ns, duration_ns, label, link, _ = _stored_columns(capture, group.columns)
            end_ns, keep = start_ns + duration_ns, wanted[label]
            if group.start_ns < low_ns or group.end_ns > high_ns:
                keep &= (start_ns <= high_ns) & (end_ns >= low_ns)
            if not is_sound:
                keep &= valid_rows(start_ns, end_ns, summary.valid_ns)
            rows = keep.nonzero()[0]
            if summary.left_out:
                rows = rows[~np.isin(first_row + rows, summary.left_out)]
            times_ns = start_ns[rows] + shift_ns, end_ns[rows] + shift_ns
            part = np.array([*times_ns, label[rows], link[rows], first_row + rows])
            parts.append(part[:, keeps(Columns(labels, *part))] if keeps else part)
        first_row += group.rows
    return Columns(labels, *(parts[1] if len(parts) == 2 else np.concatenate(parts, axis=1)))


def event_arguments(capture: Capture, event: int) -> dict[str, Any]:
    """Returns an event's arguments as the trace has them. Their text is not yet safe for a terminal."""
    return dict(each_event_arguments(capture, [event]))[event]


def each_event_arguments(capture: Capture, events: Iterable[int]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields events' arguments in the order of the file, so that each stored batch is unpacked once."""
    wanted = np.unique(ints(list(events)))
    with capture.stored() as shard:
        for part, records, positions in stored_records(capture, shard, wanted):
            texts = msgspec.json.decode(records, type=list[msgspec.Raw])
            for event, position in zip(wanted[part].tolist(), positions, strict=True):
                yield event, _arguments(bytes(texts[position]))


def stored_records(
    capture: Capture, shard: ShardReader, events: Ints
) -> Iterator[tuple[slice, bytes, list[int]]]:
    """Yields the records of rising event numbers in batches: the JSON array that has
    them, and where in it.
    """
    first = 0
    for group in shard.value(capture.summary.groups, list[EventGroup]):
        cuts = events.searchsorted(
            list(accumulate((rows for _, rows in group.records), initial=first))
        ).tolist()
        if cuts[-1] > cuts[0]:
            record = shard.columns(group.columns, EventColumns).record
            for (block, _), (low, high) in zip(group.records, pairwise(cuts), strict=True):
                if high > low:
                    yield slice(low, high), shard.bytes(block), record[events[low:high] - first].tolist()
        first += group.rows


def _arguments(text: bytes) -> dict[str, Any]:
    try:
        fields = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # loading never looked this deep
        fields, _ = json_repair.parse_object(text.decode("utf-8", "replace"))
    args = fields.get("args")
    return args if isinstance(args, dict) else {}


def timer_events(log: Log, lane: Lane) -> pl.DataFrame:
    """Returns a log's timers as EVENTS rows of the lane that draws it. They belong to no capture."""
    events = timer_columns(log, lane.timeline.captured)
    return _described(
        events, pl.repeat(lane.label, len(events.event), eager=True), np.full_like(events.event, NONE)
    )


def _frame(run: Run, parts: list[tuple[int, Columns]]) -> pl.DataFrame:
    events = Columns.join([part for _, part in parts])
    owner = np.repeat([number for number, _ in parts], [len(part.event) for _, part in parts])
    return _described(events, lane_of_capture(run).gather(owner), owner)


def _described(events: Columns, lanes: pl.Series, captures: Ints) -> pl.DataFrame:
    labels = events.labels
    columns = {name: getattr(events, name) for name in _NUMBER_COLUMNS}
    described = {
        "name": pl.Series([label.name for label in labels], dtype=pl.String),
        "kind": pl.Series([int(label.kind) for label in labels], dtype=pl.UInt8).cat.to(KIND),
        "track": pl.Series([label.track for label in labels], dtype=pl.String),
    }
    return (
        pl.DataFrame(described)
        .gather(events.label)
        .with_columns(**columns, lane=lanes, capture=captures.astype(np.int32))
        .with_columns(pl.when(pl.col("link") >= 0).then("link"))
        .select(EVENTS.names())
    )


@memoize
def lane_of_capture(run: Run) -> pl.Series:
    return pl.Series([lane.label for lane in run.lanes for _ in lane.captures], dtype=pl.String)
