"""The rows of an exported run, in Parquet and Perfetto files. docs/reference/export.md defines them.

Every later release must read these files. So the layout has its own types and words, and a change to
the meaning of any of them takes a new VERSION.
"""

import zlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.exported.extras import from_stored
from rl_insight_tui.formats.model import (
    EVERYTHING,
    NO_LINK,
    ON_DEVICE,
    Attachment,
    Batch,
    Collective,
    ExportOrigin,
    Identity,
    Kind,
    Label,
    MeasuredClock,
    Numbering,
    Reading,
    RecordedRange,
    Recording,
)

if TYPE_CHECKING:
    import polars as pl

KEY, VERSION = "rl_insight_tui", 1
CAPTURE, SPAN, PROBLEM, EXTRA = "capture", "span", "problem", "extra"  # the kinds that are not events
ASLEEP = "asleep"  # an attachment of a replica that is known to have been idle throughout
_TEXT_COLUMNS = ("kind", "lane", "track", "name", "args", "collective")

_KINDS = {kind.name.lower(): kind for kind in Kind}
_MAX_NS = 2**61
Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Epoch = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
_Time = Annotated[int, msgspec.Meta(ge=-_MAX_NS, le=_MAX_NS)]
_Args = TypeVar("_Args")

States = Literal["kernels", "vendor", "operators"]
_WORK_KINDS = {"kernels": Kind.COMPUTE, "vendor": Kind.VENDOR_COMPUTE, "operators": Kind.OPERATOR}


class Header(msgspec.Struct):
    version: int
    origin_ns: _Epoch = 0
    release: str = ""


class ClockArgs(msgspec.Struct):
    reference: str
    offset_ns: _Time
    error_ns: _Time
    corrected: bool


class CaptureArgs(msgspec.Struct):
    lane: str
    pool: str
    format: str
    states: States | None  # which events decide the states
    base_ns: _Epoch  # the epoch time from which its own file counted
    rank: Number | None = None
    host: str | None = None
    pid: Number | None = None
    device: str | None = None
    world_size: Number | None = None
    groups: dict[str, list[Number]] = {}
    replica: Number | None = None
    step: Number | None = None
    stage: str | None = None
    partial: bool = False
    reconstructed: bool = False
    origin: str = ""
    framework: str | None = None
    pipeline_stage: Number | None = None
    data_parallel_rank: Number | None = None
    states_lost: bool = False  # its events cannot tell any of its states. With `states`, it was idle
    # These two are starts and ends, from the run's origin. The lane's first capture has all its pauses.
    unknown: list[tuple[_Time, _Time]] = []
    profiler_time: list[tuple[_Time, _Time]] = []
    clock: ClockArgs | None = None


class SpanArgs(msgspec.Struct):
    phase: str | None
    step: Number | None
    step_inferred: bool


class ProblemArgs(msgspec.Struct):
    path: str
    kind: str
    count: Number
    message: str
    severity: Literal["note", "warning", "loss"]


class ExtraArgs(msgspec.Struct):
    data: bytes
    crc32: int
    origin: str = ""


class CollectiveArgs(msgspec.Struct):
    op: str | None = None
    group: str | None = None
    group_ranks: str | None = None
    group_size: Number | None = None
    sequence: Number | None = None
    elements: Number | None = None
    dtype: str | None = None
    in_bytes: Number | None = None
    out_bytes: Number | None = None
    direction: str | None = None
    peer: Number | None = None
    transit_ns: Number | None = None


def read_header(text: str | bytes) -> Header:
    header = decode(text, Header)
    if header.version != VERSION:
        message = f"an export of version {header.version}, and this release reads {VERSION}; upgrade it"
        raise InputError("newer_format", message)
    return header


def decode(text: str | bytes | None, args_type: type[_Args]) -> _Args:
    try:
        return msgspec.json.decode(text or "", type=args_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError("damaged_export", f"the export is damaged ({error})") from error


def _safe(text: str | None) -> str | None:
    return printable(text) if text else None


def _relative(origin: str) -> str:
    """Returns an origin as a relative path.

    It only ever names things, but must still stay under the export's own path.
    """
    return "/".join(part for part in printable(origin).split("/") if part not in ("", ".", ".."))


def read_rows(
    header: Header, frames: Iterable["pl.DataFrame"], problems: ProblemLog, is_cut: Callable[[], bool]
) -> Reading:
    """Reads an export's rows. `is_cut` says whether rows have been lost so far."""
    import polars as pl

    capture: _Capture | None = None
    is_event = pl.col("kind").is_in(list(_KINDS)).fill_null(False)
    times = pl.col("start_ns", "end_ns").fill_null(-_MAX_NS).clip(-_MAX_NS, _MAX_NS)
    for frame in frames:
        for rows in frame.with_columns(times, part=pl.col("capture").rle_id()).partition_by("part"):
            number, events = rows["capture"][0], rows.filter(is_event)
            if capture and capture.number != number:
                yield from capture.close(is_cut())
                capture = None
            for row in rows.filter(~is_event).iter_rows(named=True):
                if row["kind"] == CAPTURE and not capture:
                    capture = _Capture(row, header.origin_ns)
                elif row["kind"] == SPAN and capture:
                    capture.add_span(row)
                elif row["kind"] == EXTRA and (capture or number is None):
                    yield from _extra(row, problems)
                elif row["kind"] == PROBLEM:
                    old = decode(row["args"], ProblemArgs)
                    message = f"before the export, {old.path}: {old.message}"
                    problems.add(
                        printable(old.kind), message, Severity(old.severity), old.count, is_inherited=True
                    )
                else:
                    problems.add("unknown_row", "rows that fit nowhere were left out", Severity.LOSS)
            if capture and len(events):
                yield capture.batch(events)
            else:
                problems.add("lost_event", "events of no capture were left out", Severity.LOSS, len(events))
    if capture:
        yield from capture.close(is_cut())


def _extra(row: dict[str, Any], problems: ProblemLog) -> Reading:
    args, kind = decode(row["args"], ExtraArgs), str(row["name"])
    try:
        value = from_stored(kind, args.data) if zlib.crc32(args.data) == args.crc32 else None
    except msgspec.DecodeError:
        value = None
    if value is None:
        problems.add("damaged_export", f"its {kind} data is damaged", Severity.LOSS)
    else:
        yield Attachment(kind, value, _relative(args.origin))


class _Capture:
    def __init__(self, row: dict[str, Any], origin_ns: int) -> None:
        self.number = row["capture"]
        self._args = decode(row["args"], CaptureArgs)
        self._shift_ns = max(-_MAX_NS, min(origin_ns - self._args.base_ns, 2 * _MAX_NS))
        self._bounds_ns = self._own_times(row)
        self._seen_ns: list[int] = []
        self._labels: Numbering[tuple[str, str, str]] = Numbering()
        self._recorded: list[RecordedRange] = []

    def _own_times(self, row: dict[str, Any]) -> tuple[int, int]:
        return row["start_ns"] + self._shift_ns, row["end_ns"] + self._shift_ns

    def _own_stretches(self, stretches: list[tuple[int, int]]) -> list[tuple[int, int]]:
        return [(start_ns + self._shift_ns, end_ns + self._shift_ns) for start_ns, end_ns in stretches]

    def add_span(self, row: dict[str, Any]) -> None:
        args = decode(row["args"], SpanArgs)
        # The nameless twin gives the step, so that none is inferred where the run had none.
        for name in {None, _safe(args.phase)}:
            self._recorded.append(RecordedRange(name, *self._own_times(row), args.step, args.step_inferred))

    def batch(self, events: "pl.DataFrame") -> Batch:
        import polars as pl

        keys = events.select(pl.col("name", "kind", "track").fill_null(""))
        start_ns, end_ns = (ints(events[name]) + self._shift_ns for name in ("start_ns", "end_ns"))
        if (timed := (events["kind"] != "counter").to_numpy()).any():
            self._seen_ns += [int(start_ns[timed].min()), int(end_ns[timed].max())]
        records = events.select(pl.format('{{"args":{}}}', pl.col("args").fill_null("null")).str.join(","))
        text = f"[{records.item()}]".encode()
        if len(decode(text, list[msgspec.Raw])) != len(events):
            raise InputError("damaged_export", "the export is damaged (an event's args are not one value)")
        described = events.select("collective").with_row_index().drop_nulls().rows()
        return Batch(
            start_ns,
            end_ns - start_ns,
            self._labels.numbers(keys.iter_rows(), len(keys)),
            ints(events["link"].fill_null(NO_LINK)),
            np.arange(len(events)),
            text,
            {row: _collective(details) for row, details in described},
        )

    def close(self, is_cut: bool) -> Reading:
        args, (start_ns, end_ns) = self._args, self._bounds_ns
        seen_ns = self._seen_ns
        # A filter may have cut where nothing ran. That time was captured, unless its events were lost.
        if not is_cut and (not seen_ns or min(seen_ns) > start_ns or max(seen_ns) < end_ns):
            label = self._labels["exported range", "profiler" if args.states else "other", "export"]
            columns = ints([[start_ns], [end_ns - start_ns], [label], [NO_LINK], [0]])
            yield Batch(columns[0], columns[1], columns[2], columns[3], columns[4], b"[{}]")
        labels = [
            Label(printable(name), _KINDS[kind], printable(track)) for name, kind, track in self._labels
        ]
        if args.states:  # loading goes by the labels, and a filter may have left no work of this kind
            track = next((label.track for label in labels if label.kind in ON_DEVICE), "export")
            if not any(label.kind == _WORK_KINDS[args.states] for label in labels):
                labels.append(Label("", _WORK_KINDS[args.states], track))
        if args.states and args.states_lost:
            yield Attachment(ASLEEP, True)
        identity = Identity(
            rank=args.rank,
            world_size=args.world_size,
            host=_safe(args.host),
            pid=args.pid,
            device_name=_safe(args.device),
            groups={printable(name): ranks for name, ranks in args.groups.items()},
            lane=printable(args.lane),
            pool=printable(args.pool),
            export_origin=ExportOrigin(
                self.number or 0,
                args.replica,
                args.step,
                _safe(args.stage),
                _relative(args.origin),
                args.framework,
                args.pipeline_stage,
                args.data_parallel_rank,
                _clock(args.clock) if args.clock else None,
                self._own_stretches(args.profiler_time),
                end_ns,
            ),
        )
        yield Recording(
            printable(args.format),
            labels,
            identity,
            args.base_ns,
            partial=args.partial or is_cut,
            recorded=self._recorded,
            reconstructed=args.reconstructed,
            unknown=[EVERYTHING] if args.states_lost else self._own_stretches(args.unknown),
        )


def _clock(args: ClockArgs) -> MeasuredClock:
    return MeasuredClock(printable(args.reference), args.offset_ns, args.error_ns, args.corrected)


def _collective(text: str) -> Collective:
    args = decode(text, CollectiveArgs)
    fields: dict[str, Any] = msgspec.structs.asdict(args)
    fields |= {key: _safe(value) for key, value in fields.items() if isinstance(value, str)}
    return Collective(**fields)


def row_schema() -> "pl.Schema":
    import polars as pl

    names = ("kind", "lane", "capture", "track", "name", "start_ns", "end_ns", "link", "args", "collective")
    return pl.Schema({name: pl.String() if name in _TEXT_COLUMNS else pl.Int64() for name in names})
