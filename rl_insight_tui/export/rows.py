"""A run as the rows of `formats.exported`, a stretch of a capture at a time."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import msgspec

from rl_insight_tui import __version__
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.privacy import public_problem
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.export.extras import loose_attachments, origins, stored
from rl_insight_tui.export.window import is_whole, kept_time
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.formats.exported.extras import to_stored
from rl_insight_tui.formats.model import Attachment, Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.events import NO_COLUMNS, Columns, capture_columns, timer_columns
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import NONE, Lane, Run

NO_NS = -(2**63)  # in place of a null time
_FOUND_AGAIN = ("cache_unwritable", "missing_rollout")  # on reopening, if they still hold


class Row(NamedTuple):
    """A row of an export that is not an event."""

    kind: str
    name: str | None
    args: str
    start_ns: int = NO_NS
    end_ns: int = NO_NS


class Stretch(NamedTuple):
    """What the filters leave of a capture in one piece. Rows of no capture come with the rest empty."""

    rows: list[Row]
    events: Columns = NO_COLUMNS
    lane: Lane | None = None
    capture: Capture | None = None
    number: int = NONE


def header(run: Run) -> str:
    return as_json(exported.Header(exported.VERSION, run.origin_ns, __version__))


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def stretches(run: Run, options: LoadOptions) -> Iterator[Stretch]:
    """Yields the run's stretches, each of which becomes a capture of its own."""
    yield Stretch(
        [
            Row(exported.PROBLEM, problem.kind, as_json(public_problem(run.paths, problem)))
            for problem in run.problems
            if problem.severity is not Severity.NOTE and problem.kind not in _FOUND_AGAIN
        ]
    )
    numbers, origin_of = count(), origins(run)
    if run.log and run.log_lane:
        yield _log_stretch(run, run.log, run.log_lane, origin_of[run.log.source])
    for lane in run.lanes:
        pauses = _pairs(lane.profiler_time)
        for capture, spans in zip(lane.captures, _spans_by_capture(run, lane), strict=True):
            kept = kept_time(run, lane, capture)
            whole = is_whole(capture, kept)
            bounds = [(capture.start_ns - run.origin_ns, capture.end_ns - run.origin_ns)]
            extras = [_extra_row(each) for each in stored(capture.attachments)]
            for bounds_ns in bounds if whole else _pairs(kept):
                events = _events(run, capture, None if whole else bounds_ns)
                args = _capture_args(lane, capture, events.labels)
                args.profiler_time = pauses
                args.unknown = _pairs(lane.timeline.unknown & Intervals.between(*bounds_ns))
                opening = Row(exported.CAPTURE, capture.path.rpartition("/")[2], as_json(args), *bounds_ns)
                yield Stretch([opening, *spans, *extras], events, lane, capture, next(numbers))
                spans, extras, pauses = [], [], []
    yield from (Stretch([_extra_row(each)]) for each in loose_attachments(run, options))


def _spans_by_capture(run: Run, lane: Lane) -> list[list[Row]]:
    """Returns a lane's spans for each of its captures.

    All go with the first capture, unless `--no-align` moves the captures apart.
    """
    found: list[list[Row]] = [[] for _ in lane.captures]
    move_apart = len({capture.clock for capture in lane.captures}) > 1
    starts_ns = [capture.start_ns - run.origin_ns for capture in lane.captures]
    for row in _span_rows(run, lane):
        found[max(0, bisect_right(starts_ns, row.start_ns) - 1) if move_apart else 0].append(row)
    return found


def _log_stretch(run: Run, log: Log, lane: Lane, origin: str) -> Stretch:
    """Returns a log's steps end to end, for other programs to draw. Reopening goes by its timers."""
    args = exported.CaptureArgs(lane.label, lane.pool, log.format, None, 0, reconstructed=True, origin=origin)
    opening = Row(exported.CAPTURE, log.source.shown_path.rpartition("/")[2], as_json(args), *lane.bounds_ns)
    events = timer_columns(log, lane.timeline.captured)
    events = events._replace(
        start_ns=events.start_ns.clip(run.start_ns, run.end_ns),
        end_ns=events.end_ns.clip(run.start_ns, run.end_ns),
    )
    return Stretch([opening, *_span_rows(run, lane)], events, lane, None, 0)


def _pairs(time: Intervals) -> list[tuple[int, int]]:
    return list(zip(time.starts.tolist(), time.ends.tolist(), strict=True))


def _capture_args(lane: Lane, capture: Capture, labels: list[Label]) -> exported.CaptureArgs:
    summary, identity, clock = capture.summary, capture.summary.identity, capture.clock
    states: exported.States | None = "operators" if summary.has_states else None
    if not summary.host_only:
        by_vendor = any(label.kind in (Kind.VENDOR_COMPUTE, Kind.VENDOR_COMM) for label in labels)
        states = "vendor" if by_vendor else "kernels"
    return exported.CaptureArgs(
        lane=lane.label,
        pool=lane.pool,
        format=summary.format,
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
        partial=summary.partial,
        reconstructed=summary.reconstructed,
        framework=capture.facts.framework,
        pipeline_stage=capture.facts.pipeline_stage,
        data_parallel_rank=capture.facts.data_parallel_rank,
        states_lost=summary.states_lost,
        clock=exported.ClockArgs(**msgspec.structs.asdict(clock)) if clock else None,
    )


def _span_rows(run: Run, lane: Lane) -> list[Row]:
    rows = []
    for spans in (lane.spans, lane.unknown_spans):
        columns = spans.phase, spans.step, spans.step_inferred, spans.starts, spans.ends
        for phase, step, inferred, *bounds_ns in zip(*(each.tolist() for each in columns), strict=True):
            args = exported.SpanArgs(run.phase_name(phase), None if step == NONE else step, inferred)
            rows.append(Row(exported.SPAN, args.phase, as_json(args), *bounds_ns))
    return _rejoined(rows, lane.timeline.unknown) if len(lane.unknown_spans) else rows


def _rejoined(rows: list[Row], unknown: Intervals) -> list[Row]:
    """Joins the spans that unknown time has cut, so that a reader of the rows sees each phase whole."""
    cuts_ns = {*unknown.starts.tolist(), *unknown.ends.tolist()}
    joined: list[Row] = []
    for row in sorted(rows, key=lambda row: row.start_ns):
        if joined and joined[-1].end_ns == row.start_ns in cuts_ns and joined[-1].args == row.args:
            joined[-1] = joined[-1]._replace(end_ns=row.end_ns)
        else:
            joined.append(row)
    return joined


def _extra_row(attachment: Attachment) -> Row:
    data = to_stored(attachment.kind, attachment.value)
    args = exported.ExtraArgs(data, zlib.crc32(data), attachment.origin)
    return Row(exported.EXTRA, attachment.kind, as_json(args))


def _events(run: Run, capture: Capture, window_ns: tuple[int, int] | None) -> Columns:
    events = capture_columns(run, capture, lambda label: True, window_ns)
    if not window_ns:
        return events
    start_ns, end_ns = events.start_ns, events.end_ns
    events = events.where((start_ns == end_ns) | ((end_ns > window_ns[0]) & (start_ns < window_ns[1])))
    return events._replace(start_ns=events.start_ns.clip(*window_ns), end_ns=events.end_ns.clip(*window_ns))
