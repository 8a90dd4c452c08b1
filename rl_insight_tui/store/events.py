"""Events, read from the shards on demand for the lanes and the window that are asked for."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.formats import json_repair
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.digest import valid_rows
from rl_insight_tui.loader.shard import EventGroup
from rl_insight_tui.store.run import Lane, Run
from rl_insight_tui.store.schema import EVENTS, KIND


def read_events(
    run: Run,
    lanes: Iterable[Lane] | None = None,
    window_ns: tuple[int, int] | None = None,
    kinds: Collection[Kind] | None = None,
) -> pl.DataFrame:
    """EVENTS rows that touch the window, in the order of the files."""
    frames = [
        capture_events(run, lane, capture, window_ns, kinds)
        for lane in (run.lanes if lanes is None else lanes)
        for capture in lane.captures
    ]
    return pl.concat([EVENTS.to_frame(), *frames])


def capture_events(
    run: Run,
    lane: Lane,
    capture: Capture,
    window_ns: tuple[int, int] | None = None,
    kinds: Collection[Kind] | None = None,
) -> pl.DataFrame:
    shift_ns = capture.offset_ns - run.origin_ns
    digest = capture.digest
    low_ns, high_ns = digest.valid_ns if window_ns is None else (bound - shift_ns for bound in window_ns)
    if low_ns > digest.end_ns or high_ns < digest.start_ns:
        return EVENTS.to_frame()
    parts, first_row = [np.empty((5, 0), np.int64)], 0
    with capture.stored() as shard:
        labels = shard.value(digest.labels, list[Label])
        wanted = np.array([kinds is None or label.kind in kinds for label in labels])
        for group in shard.value(digest.groups, list[EventGroup]):
            if group.start_ns <= high_ns and group.end_ns >= low_ns:
                start_ns, duration_ns, label, link, _ = shard.columns(group.columns, 5)
                end_ns = start_ns + duration_ns
                keep = (
                    valid_rows(start_ns, end_ns, digest.valid_ns) & (start_ns <= high_ns) & (end_ns >= low_ns)
                )
                rows = np.flatnonzero(keep & wanted[label])
                parts.append(
                    np.array([start_ns[rows], end_ns[rows], label[rows], link[rows], first_row + rows])
                )
            first_row += group.rows
    start_ns, end_ns, label, link, event = np.concatenate(parts, axis=1)
    return (
        _labels_frame(labels)
        .gather(label)
        .with_columns(event=event, start_ns=start_ns + shift_ns, end_ns=end_ns + shift_ns, link=link)
        .with_columns(pl.when(pl.col("link") >= 0).then("link"), *_owner(run, lane, capture))
        .select(EVENTS.names())
    )


def event_arguments(capture: Capture, event: int) -> dict[str, Any]:
    """An event's arguments as the trace has them. Their text is not yet safe for a terminal."""
    with capture.stored() as shard:
        groups = shard.value(capture.digest.groups, list[EventGroup])
        ends = ints([group.rows for group in groups]).cumsum()
        index = int(ends.searchsorted(event, "right"))
        group = groups[index]
        record = shard.columns(group.columns, 5)[4, event - ends[index] + group.rows]
        text = bytes(msgspec.json.decode(shard.bytes(group.records), type=list[msgspec.Raw])[record])
    try:
        fields = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # loading never looked this deep
        fields, _ = json_repair.parse_object(text.decode("utf-8", "replace"))
    args = fields.get("args")
    return args if isinstance(args, dict) else {}


def _labels_frame(labels: list[Label]) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "name": pl.Series([label.name for label in labels], dtype=pl.String),
            "kind": pl.Series([int(label.kind) for label in labels], dtype=pl.UInt8).cat.to(KIND),
            "track": pl.Series([label.track for label in labels], dtype=pl.String),
        }
    )


def _owner(run: Run, lane: Lane, capture: Capture) -> list[pl.Expr]:
    return [pl.lit(lane.label).alias("lane"), pl.lit(run.capture_numbers[capture], pl.Int32).alias("capture")]
