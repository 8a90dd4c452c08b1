"""A run as the rows of `formats.exported`, a capture at a time."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import msgspec
import polars as pl

from rl_insight_tui import __version__
from rl_insight_tui.assemble.logs import logs_of
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.export.extras import loose_attachments, stored
from rl_insight_tui.export.paths import origins, shared_problem
from rl_insight_tui.export.window import is_whole, kept_time
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.formats.exported.extras import to_stored
from rl_insight_tui.formats.model import Attachment, Kind, Label
from rl_insight_tui.loader.cache.shard import EventColumns, EventGroup
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.collectives import read_collectives
from rl_insight_tui.store.events import capture_events
from rl_insight_tui.store.run import NONE, Lane, Run

SCHEMA = exported.row_schema()
_FOUND_AGAIN = ("cache_unwritable", "missing_rollout")  # on reopening, if they still hold
_DETAILS = exported.CollectiveArgs.__struct_fields__


class _Record(msgspec.Struct, gc=False):
    args: msgspec.Raw = msgspec.Raw(b"")


def header(run: Run) -> str:
    return _json(exported.Header(exported.VERSION, run.origin_ns, __version__))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _frame(rows: Sequence[dict[str, object]]) -> pl.DataFrame:
    return pl.DataFrame(rows, SCHEMA)


def run_rows(
    run: Run, options: LoadOptions, prepare: Callable[[pl.DataFrame], pl.DataFrame] = lambda events: events
) -> Iterator[pl.DataFrame]:
    """Each stretch that the filters leave of a capture becomes a capture of its own.

    `prepare` sees all its events at once, after its opening rows, and may add columns to them.
    """
    yield _frame(
        [
            {"kind": exported.PROBLEM, "name": problem.kind, "args": _json(shared_problem(run, problem))}
            for problem in run.problems
            if problem.severity is not Severity.NOTE and problem.kind not in _FOUND_AGAIN
        ]
    )
    collectives = read_collectives(run).filter(pl.any_horizontal(pl.col(_DETAILS).is_not_null()))
    numbers, origin_of = count(), origins(run)
    origin_of_lane = {log.lane: origin_of[log.source] for log in logs_of(run) if not log.is_joined}
    for lane in run.lanes:
        spans = _span_rows(run, lane)
        for capture in lane.captures:
            own = run.capture_numbers[capture]
            first, last = ints(collectives["capture"].search_sorted(pl.Series([own, own + 1]), "left"))
            details = collectives[int(first) : int(last)].select(
                "event", collective=pl.struct(_DETAILS).struct.json_encode()
            )
            kept = kept_time(run, lane, capture)
            whole = is_whole(capture, kept)
            bounds = [(capture.start_ns - run.origin_ns, capture.end_ns - run.origin_ns)]
            extras = [_extra_row(each) for each in stored(capture.attachments)]
            described = _capture_row(lane, capture, origin_of_lane.get(lane.label, ""))
            for start_ns, end_ns in (
                bounds if whole else zip(kept.starts.tolist(), kept.ends.tolist(), strict=True)
            ):
                owner = pl.lit(lane.label).alias("lane"), pl.lit(next(numbers), pl.Int64).alias("capture")
                opening = described | {"start_ns": start_ns, "end_ns": end_ns}
                yield _frame([opening, *spans, *extras]).with_columns(owner)
                spans, extras = [], []
                events = prepare(_events(run, lane, capture, None if whole else (start_ns, end_ns)))
                for batch in _with_args(capture, events):
                    batch = batch.join(details, on="event", how="left", maintain_order="left")
                    added = pl.exclude(*SCHEMA, "event")
                    yield batch.with_columns(owner).select(*SCHEMA, added).cast(SCHEMA)
    yield from (_frame([_extra_row(each)]) for each in loose_attachments(run, options))


def _capture_row(lane: Lane, capture: Capture, origin: str) -> dict[str, object]:
    digest, identity = capture.digest, capture.digest.identity
    states: exported.States | None = "operators" if digest.has_states else None
    if not digest.host_only:
        with capture.stored() as shard:
            kinds = {label.kind for label in shard.value(digest.labels, list[Label])}
        states = "vendor" if kinds & {Kind.VENDOR_COMPUTE, Kind.VENDOR_COMM} else "kernels"
    args = exported.CaptureArgs(
        lane=lane.label,
        pool=lane.pool,
        format=digest.format,
        states=states,
        base_ns=capture.offset_ns,
        rank=lane.rank,
        host=lane.host,
        pid=capture.pid,
        device=identity.device_name,
        world_size=capture.world_size,
        groups=identity.groups,
        replica=capture.facts.replica,
        step=capture.facts.step,
        stage=capture.facts.stage,
        partial=digest.partial,
        reconstructed=digest.reconstructed,
        origin=origin,
        framework=capture.facts.framework,
    )
    return {"kind": exported.CAPTURE, "name": capture.path.rpartition("/")[2], "args": _json(args)}


def _span_rows(run: Run, lane: Lane) -> list[dict[str, object]]:
    spans = lane.spans
    columns = spans.starts, spans.ends, spans.phase, spans.step, spans.step_inferred
    return [
        {
            "kind": exported.SPAN,
            "name": run.phase_name(phase),
            "start_ns": start_ns,
            "end_ns": end_ns,
            "args": _json(exported.SpanArgs(run.phase_name(phase), None if step == NONE else step, inferred)),
        }
        for start_ns, end_ns, phase, step, inferred in zip(*(each.tolist() for each in columns), strict=True)
    ]


def _extra_row(attachment: Attachment) -> dict[str, object]:
    data = to_stored(attachment.kind, attachment.value)
    args = exported.ExtraArgs(data, zlib.crc32(data), attachment.origin)
    return {"kind": exported.EXTRA, "name": attachment.kind, "args": _json(args)}


def _events(run: Run, lane: Lane, capture: Capture, window_ns: tuple[int, int] | None) -> pl.DataFrame:
    events = capture_events(run, lane, capture, window_ns)
    if window_ns:
        start_ns, end_ns = pl.col("start_ns"), pl.col("end_ns")
        inside = (start_ns == end_ns) | ((end_ns > window_ns[0]) & (start_ns < window_ns[1]))
        events = events.filter(inside).with_columns(pl.col("start_ns", "end_ns").clip(*window_ns))
    return events


def _with_args(capture: Capture, events: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Arguments are far larger than the rest, and so come a stored batch at a time."""
    positions, first = ints(events["event"]), 0
    with capture.stored() as shard:
        for group in shard.value(capture.digest.groups, list[EventGroup]):
            low, high = positions.searchsorted([first, first + group.rows]).tolist()
            if high > low:
                records = msgspec.json.decode(shard.bytes(group.records), type=list[_Record])
                wanted = (
                    shard.columns(group.columns, EventColumns).record[positions[low:high] - first].tolist()
                )
                args = [str(memoryview(records[index].args), "utf-8", "replace") for index in wanted]
                texts = pl.Series("args", args, pl.String).replace(["", "null"], None)
                # JSON allows a line break only between its tokens.
                yield events[low:high].with_columns(texts.str.replace_all(r"[\r\n]\s*", ""))
            first += group.rows
