"""Events, read from the shards on demand for the lanes and the window that are asked for."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.formats import json_repair
from rl_insight_tui.formats.model import Collective, Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.digest import valid_rows
from rl_insight_tui.loader.shard import EventGroup
from rl_insight_tui.store.run import Lane, Run
from rl_insight_tui.store.schema import COLLECTIVES, EVENTS, KIND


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


def capture_collectives(run: Run, lane: Lane, capture: Capture) -> pl.DataFrame:
    """COLLECTIVES rows by start. They are stored apart, so this reads no other event."""
    shift_ns = capture.offset_ns - run.origin_ns
    with capture.stored() as shard:
        start_ns, end_ns, launch_ns, label, event, detail = shard.columns(
            capture.digest.collectives.columns, 6
        )
        if not len(event):
            return COLLECTIVES.to_frame()
        labels = shard.value(capture.digest.labels, list[Label])
        details = shard.value(capture.digest.collectives.details, list[Collective])
    schema = {name: COLLECTIVES[name] for name in Collective.__struct_fields__}
    described = pl.DataFrame([msgspec.structs.astuple(each) for each in details], schema, orient="row")
    return (
        described.gather(detail)
        .hstack(_labels_frame(labels).gather(label))
        .with_columns(
            event=event, start_ns=start_ns + shift_ns, end_ns=end_ns + shift_ns, launch_ns=launch_ns
        )
        .with_columns(
            pl.when(pl.col("launch_ns") >= 0).then(pl.col("launch_ns") + shift_ns),
            *_owner(run, lane, capture),
        )
        .select(COLLECTIVES.names())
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
