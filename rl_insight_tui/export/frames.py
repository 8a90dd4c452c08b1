"""The rows of an export as frames of even size, however large its captures are, and as one Parquet file."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.export import rows
from rl_insight_tui.export.lazy import Lazy
from rl_insight_tui.export.rows import NO_NS, Stretch, as_json
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.formats.exported.parquet import ROWS_AT_ONCE
from rl_insight_tui.formats.model import NO_LINK, Collective, Numbering
from rl_insight_tui.loader.cache.shard import CollectiveColumns, ShardReader
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.events import stored_records
from rl_insight_tui.store.run import Run

SCHEMA = exported.row_schema()
_DESCRIPTION = ("kind", "track", "name")
_Columns = dict[str, Ints]


class _Record(msgspec.Struct, gc=False):
    args: msgspec.Raw = msgspec.Raw(b"")


_DECODE_RECORDS = msgspec.json.Decoder(list[_Record]).decode


def frames(
    stretches: Iterable[Stretch], added: Callable[[Stretch], _Columns] = lambda stretch: {}
) -> Iterator[pl.DataFrame]:
    """Yields the stretches' rows as frames.

    `added` gives further columns for a stretch's rows and then its events.
    """
    pending = _Pending()
    for stretch in stretches:
        rows, events, more = stretch.rows, stretch.events, added(stretch)
        own = {
            "description": ints([pending.descriptions[row.kind, None, row.name] for row in rows]),
            "start_ns": ints([row.start_ns for row in rows]),
            "end_ns": ints([row.end_ns for row in rows]),
            "link": np.full(len(rows), NO_LINK),
            "collective": np.zeros(len(rows), np.int64),
        }
        pending.add(stretch, own | _cut(more, slice(len(rows))), [row.args for row in rows])
        if not len(events.event):
            continue
        described = [(label.kind.name.lower(), label.track, label.name) for label in events.labels]
        columns = _cut(more, slice(len(rows), None)) | {
            "description": pending.descriptions.numbers(described, len(described))[events.label],
            "start_ns": events.start_ns,
            "end_ns": events.end_ns,
            "link": events.link,
            "collective": np.zeros_like(events.link),
        }
        if not stretch.capture:  # These are a log's timers.
            pending.add(stretch, columns, [""] * len(events.event))
            continue
        with stretch.capture.stored() as shard:
            columns["collective"] = _collectives(stretch.capture, shard, events.event, pending.collectives)
            for part, args in _arguments(stretch.capture, shard, events.event):
                pending.add(stretch, _cut(columns, part), args)
                if len(pending.args) >= ROWS_AT_ONCE:
                    yield pending.take()
        # Only between captures can the numberings start again.
        if len(pending.descriptions) + len(pending.collectives) >= ROWS_AT_ONCE:
            yield from [pending.take()] if pending.args else []
            pending = _Pending()
    if pending.args:
        yield pending.take()


def _cut(columns: _Columns, rows: slice) -> _Columns:
    return {name: column[rows] for name, column in columns.items()}


class _Pending:
    """The rows that await a frame, as numbers. A frame for each capture would cost more than reading it."""

    def __init__(self) -> None:
        self.descriptions: Numbering[tuple[str, str | None, str | None]] = Numbering()
        self.collectives: Numbering[Collective] = Numbering()
        self.collectives[Collective()]  # number 0: the trace says nothing
        self.args: list[str] = []
        self._columns: defaultdict[str, list[Ints]] = defaultdict(list)
        self._owners: list[tuple[str | None, int | None, int]] = []

    def add(self, stretch: Stretch, columns: _Columns, args: list[str]) -> None:
        for name, column in columns.items():
            self._columns[name].append(column)
        self.args += args
        lane = stretch.lane
        self._owners.append((lane.label, stretch.number, len(args)) if lane else (None, None, len(args)))

    def take(self) -> pl.DataFrame:
        columns = {name: concat(parts) for name, parts in self._columns.items()}
        used, description = np.unique(columns.pop("description"), return_inverse=True)
        descriptions = list(self.descriptions)
        described = pl.DataFrame(
            [descriptions[each] for each in used.tolist()],
            dict.fromkeys(_DESCRIPTION, pl.String),
            orient="row",
        )
        used, collective = np.unique(columns.pop("collective"), return_inverse=True)
        collectives = list(self.collectives)
        details = [_collective_text(collectives[each]) if each else None for each in used.tolist()]
        lanes, numbers, counts = zip(*self._owners, strict=True)
        owner = np.repeat(np.arange(len(counts)), counts)
        frame = described.gather(description).with_columns(
            **columns,
            lane=pl.Series(lanes, dtype=pl.String).gather(owner),
            capture=pl.Series(numbers, dtype=pl.Int64).gather(owner),
            collective=pl.Series(details, dtype=pl.String).gather(collective),
            # JSON allows a line break only between its tokens.
            args=pl.Series(self.args, dtype=pl.String)
            .replace(["", "null"], None)
            .str.replace_all(r"[\r\n]\s*", ""),
        )
        self.args, self._columns, self._owners = [], defaultdict(list), []
        return frame.with_columns(
            *(pl.when(pl.col(name) != NO_NS).then(name) for name in ("start_ns", "end_ns")),
            pl.when(pl.col("link") >= 0).then("link"),
        ).select(*SCHEMA, pl.exclude(*SCHEMA))


def _collective_text(details: Collective) -> str:
    fields = exported.CollectiveArgs.__struct_fields__
    return as_json({name: getattr(details, name) for name in fields})


def _collectives(capture: Capture, shard: ShardReader, events: Ints, known: Numbering[Collective]) -> Ints:
    """Returns, for each event, the number in `known` of what the trace says about it."""
    stored, found = capture.summary.collectives, np.zeros_like(events)
    columns = shard.columns(stored.columns, CollectiveColumns)
    if columns.detail.any():
        details = shard.value(stored.details, list[Collective])
        rows = events.searchsorted(columns.event).clip(max=len(events) - 1)
        is_kept = events[rows] == columns.event
        found[rows[is_kept]] = known.numbers(details, len(details))[columns.detail[is_kept]]
    return found


def _arguments(capture: Capture, shard: ShardReader, events: Ints) -> Iterator[tuple[slice, list[str]]]:
    """Yields the events' arguments a stored batch at a time, since they are far larger than the rest."""
    for part, text, positions in stored_records(capture, shard, events):
        records = _DECODE_RECORDS(text)
        yield part, [str(memoryview(records[i].args), "utf-8", "replace") for i in positions]


def write_parquet(run: Run, options: LoadOptions, file: BinaryIO) -> None:
    with Lazy() as lazy:
        lazy.frame(SCHEMA, lambda _: frames(rows.stretches(run, options))).sink_parquet(
            lazy.output(file),
            row_group_size=ROWS_AT_ONCE,
            statistics=False,
            metadata={exported.KEY: rows.header(run)},
        )
