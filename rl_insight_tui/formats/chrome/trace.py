"""The Chrome trace event format, which the torch and Ascend profilers both write."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import compress, islice
from operator import or_
from pathlib import Path
from typing import Annotated, Any, cast

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints, ints, packed_ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.chrome.pairs import AsyncHalves, Half, joined_record
from rl_insight_tui.formats.io.json_lines import as_event_list
from rl_insight_tui.formats.io.json_repair import Digits
from rl_insight_tui.formats.io.json_runs import EVENT_LIST, MAX_METADATA_BYTES, EventArray
from rl_insight_tui.formats.io.json_salvage import Incomplete, strict_object
from rl_insight_tui.formats.io.read_ahead import ReadAhead
from rl_insight_tui.formats.io.streams import contains, read_pieces
from rl_insight_tui.formats.model import NO_LINK
from rl_insight_tui.formats.times import BAD_TIME, as_array, loses_digits, micros_to_ns, texts_to_ns

Id = int | str | None
# numpy pads every text of an array to the longest.
_MAX_TIME_CHARS = 64
_PAIRS_AT_ONCE = 4096
_Time = int | float | Annotated[str, msgspec.Meta(max_length=_MAX_TIME_CHARS)] | None


class Args(msgspec.Struct, frozen=True, gc=False):
    """The few arguments needed while loading. The rest stay in the stored records."""

    correlation: Any = NO_LINK
    name: Any = None
    task_type: str = msgspec.field(default="", name="Task Type")
    event_type: Any = None
    count: Any = None
    collective: Any = msgspec.field(default=None, name="Collective name")
    elements: Any = msgspec.field(default=None, name="In msg nelems")
    group: Any = msgspec.field(default=None, name="Process Group Name")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")
    group_size: Any = msgspec.field(default=None, name="Group size")
    sequence: Any = msgspec.field(default=None, name="Seq")
    out_elements: Any = msgspec.field(default=None, name="Out msg nelems")
    dtype: Any = None
    source: Any = msgspec.field(default=None, name="Src Rank")
    destination: Any = msgspec.field(default=None, name="Dst Rank")
    data_type: Any = None
    domain: Any = None
    connection_id: Any = None


class Event(msgspec.Struct, gc=False):
    # In the order that kineto writes them, which is the order that msgspec tries.
    ph: str = ""
    cat: str | None = None
    name: str | None = None
    pid: Id = None
    tid: Id = None
    ts: _Time = None
    dur: _Time = 0
    args: Args = Args()
    id: Any = None
    id2: Any = None
    scope: Any = None


class _WrittenTime(msgspec.Struct, gc=False):
    ts: msgspec.Raw = msgspec.Raw(b"")


_DECODE = msgspec.json.Decoder(list[Event]).decode


def _narrowed(struct: type[msgspec.Struct], kept: dict[str, Any], tag: str | None = None) -> Any:
    """Returns the struct with only these fields, since each costs time. The rest are constants."""
    known = {field.name: field for field in msgspec.structs.fields(struct)}
    fields = [
        (
            name,
            kind or known[name].type,
            msgspec.field(default=known[name].default, name=known[name].encode_name),
        )
        for name, kind in kept.items()
    ]
    constants = {name: field.default for name, field in known.items() if name not in kept}
    return msgspec.defstruct(
        struct.__name__,
        fields,
        namespace=constants | ({"ph": tag} if tag else {}),
        tag=tag,
        tag_field=tag and "ph",
        frozen=struct is Args,
        gc=False,
    )


_ASCEND_ARGS = ("task_type", "event_type", "domain", "count", "data_type", "connection_id")
_TORCH_ARGS = [name for name in Args.__struct_fields__ if name not in (*_ASCEND_ARGS, "name")]
_SPAN = dict.fromkeys(("cat", "name", "pid", "tid", "ts", "dur"))
# A third of a GPU trace is flows, which we do not need. Told apart by type, they are skipped unbuilt.
_USUAL_TYPES = [
    *(_narrowed(Event, {}, ph) for ph in "sf"),
    *(_narrowed(Event, _SPAN | {"args": None}, ph) for ph in "iMC"),
    _narrowed(Event, _SPAN | {"args": _narrowed(Args, dict.fromkeys(_TORCH_ARGS))}, "X"),
]
_DECODE_USUAL = msgspec.json.Decoder(list[reduce(or_, _USUAL_TYPES)]).decode  # type: ignore[misc]
_ASCEND_EVENT = _narrowed(
    Event,
    dict.fromkeys(("name", "pid", "tid", "ts", "dur", "cat"))  # the order in which CANN writes them
    | {"args": _narrowed(Args, dict.fromkeys(("name", *_ASCEND_ARGS))), "ph": None, "id": None},
)
_DECODE_WITH_FLOWS = msgspec.json.Decoder(list[_ASCEND_EVENT]).decode  # type: ignore[valid-type]


def _decode_without_flows(text: bytes) -> list[Event]:
    try:
        return cast(list[Event], _DECODE_USUAL(text))
    except msgspec.ValidationError:
        return _DECODE(text)


_DECODE_TIMES = msgspec.json.Decoder(list[_WrittenTime]).decode
_IS_TIMED = bytes(code in b"XiICBE" for code in range(256))
_IS_TIMED_OR_ASYNC = bytes(code in b"XiICBEben" for code in range(256))
split_records = msgspec.json.Decoder(list[msgspec.Raw]).decode
_OBJECT = regex(rb'\s*\{\s*"')
_FIRST_KEY = regex(rb'\s*\[\s*\{\s*"')


def is_object(head: bytes) -> bool:
    return bool(_OBJECT.match(head))


def is_event_array(head: bytes) -> bool:
    return bool(_FIRST_KEY.match(head)) and b'"ph"' in head


def has_late_event_list(path: Path, head: bytes) -> bool:
    """Whether an object that outlasts `head` has its events further on."""
    try:
        if strict_object(head.decode("latin-1"), head.find(b"{")):
            return False  # a small file, or the first of many lines
    except Incomplete:
        pass
    return contains(path, EVENT_LIST, MAX_METADATA_BYTES)


def _decoder(with_flows: bool) -> Callable[[bytes], list[Event]]:
    return _DECODE_WITH_FLOWS if with_flows else _decode_without_flows


def event_array(
    pieces: Iterator[bytes],
    problems: ProblemLog,
    with_flows: bool = False,
    may_stay_open: bool = False,
    ahead: ReadAhead | None = None,
) -> EventArray[Event]:
    decode = _decoder(with_flows)
    if ahead:
        pieces, decode = ahead.pieces(pieces), ahead.decoder(decode, Event())
    return EventArray(pieces, decode, _coerce, problems, may_stay_open)


class EventRun(msgspec.Struct):
    """The spans, instants and counters of one run of the file."""

    events: list[Event]
    start_ns: Ints
    duration_ns: Ints
    record: Ints
    records: bytes
    ahead: ReadAhead | None = None  # has its batch, in place of the events and their columns


class ChromeTrace:
    """A Chrome trace, which yields its timed events.

    Process and thread names are complete only afterwards.
    """

    def __init__(
        self,
        path: Path,
        problems: ProblemLog,
        launch_flow: str | None = None,
        with_async: bool = False,
        may_stay_open: bool = False,
        ahead: ReadAhead | None = None,
    ) -> None:
        pieces, self._ahead = as_event_list(read_pieces(path)), ahead
        self.array = event_array(pieces, problems, bool(launch_flow), may_stay_open, ahead)
        self._is_timed = _IS_TIMED_OR_ASYNC if with_async else _IS_TIMED
        self.process_names: dict[Id, str] = {}
        self.thread_names: dict[tuple[Id, Id], str] = {}
        self._problems, self._launch_flow = problems, launch_flow
        self._begun: defaultdict[tuple[Id, Id], list[Half[Event]]] = defaultdict(list)
        self._async: AsyncHalves[Event] = AsyncHalves()

    def __iter__(self) -> Iterator[EventRun]:
        for records, events in self.array:
            if self._ahead and self._ahead.is_prepared:
                yield EventRun(events, ints([]), ints([]), ints([]), records, self._ahead)
            elif (run := self._timed_events(records, events)).events:
                events.clear()
                yield run
                run.events.clear()  # the next run's objects then reuse memory that is still in the cache
        pairs = self._async.pairs()
        while some := list(islice(pairs, _PAIRS_AT_ONCE)):
            start_ns, end_ns = ints([(begin.time_ns, end.time_ns) for begin, end in some]).T.copy()
            text = b"[" + b",".join(joined_record(begin.record, end.record) for begin, end in some) + b"]"
            yield EventRun(
                [begin.event for begin, _ in some], start_ns, end_ns - start_ns, np.arange(len(some)), text
            )
        self._unmatched(sum(map(len, self._begun.values())) + self._async.unmatched)
        self._begun.clear()
        self._async = AsyncHalves()

    def lone_run(self, records: bytes) -> EventRun | None:
        """Parses a run by itself. Returns None if the run bears on others, or has a problem."""
        run = self._timed_events(records, _decoder(bool(self._launch_flow))(records))
        has_state = self.process_names or self.thread_names or self._begun or any(self._problems)
        return run if run.events and not has_state else None

    def _timed_events(self, records: bytes, events: list[Event]) -> EventRun:
        types = "".join([event.ph for event in events]).encode()
        if len(types) != len(events) or not types.isalpha():
            types = "".join([event.ph[:1] or "?" for event in events]).encode("ascii", "replace")
        if b"M" in types:
            self._note_names([event for event in events if event.ph == "M"])
        has_pairs = b"B" in types or b"E" in types
        has_pairs |= self._is_timed is _IS_TIMED_OR_ASYNC and (b"b" in types or b"e" in types)
        keep = bytearray(types.translate(self._is_timed))
        if self._launch_flow:
            for index in np.flatnonzero(np.frombuffer(types, np.uint8) == ord("s")).tolist():
                keep[index] = events[index].cat == self._launch_flow
        self._problems.add(
            "untyped_event", 'events with no "ph" were left out', Severity.LOSS, types.count(b"?")
        )
        kept = list(compress(events, keep))
        record = np.flatnonzero(np.frombuffer(keep, np.uint8))
        times_us = [event.ts for event in kept]
        array_us = as_array(times_us)
        if loses_digits(array_us):
            written = compress(_DECODE_TIMES(records), keep)
            start_ns = texts_to_ns([bytes(time.ts).decode().strip('"') for time in written])
        else:
            start_ns = micros_to_ns(times_us, array_us)
        durations_us = [event.dur for event in kept]
        run = EventRun(kept, start_ns, micros_to_ns(durations_us, as_array(durations_us)), record, records)
        return self._pair(run) if has_pairs else run

    def _note_names(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event.args.name, str) and event.name == "process_name":
                self.process_names[event.pid] = event.args.name
            elif isinstance(event.args.name, str) and event.name == "thread_name":
                self.thread_names[event.pid, event.tid] = event.args.name

    def _pair(self, run: EventRun) -> EventRun:
        """Turns each end event into the span that it closes, and sets the asynchronous ones aside."""
        keep = np.ones(len(run.events), dtype=bool)
        records: list[bytes | msgspec.Raw] = list(split_records(run.records))
        for row, event in enumerate(run.events):
            if event.ph not in ("B", "E", "b", "e"):
                continue
            record, keep[row] = run.record[row], False
            half = Half(int(run.start_ns[row]), event, bytes(records[record]))
            if event.ph.islower():
                self._async.add(_async_key(event), event.ph == "e", half)
            elif event.ph == "B":
                self._begun[event.pid, event.tid].append(half)
            elif begun := self._begun[event.pid, event.tid]:
                begin, keep[row] = begun.pop(), True
                run.events[row] = msgspec.structs.replace(begin.event, ph="X")
                records[record] = joined_record(begin.record, half.record)
                run.duration_ns[row] = max(half.time_ns - begin.time_ns, BAD_TIME)
                run.start_ns[row] = begin.time_ns
            else:
                self._unmatched(1)
        events, text = list(compress(run.events, keep)), b"[" + b",".join(records) + b"]"
        return EventRun(events, run.start_ns[keep], run.duration_ns[keep], run.record[keep], text)

    def _unmatched(self, count: int) -> None:
        message = "begin or end events with no partner were left out"
        self._problems.add("unmatched_event", message, Severity.LOSS, count)


def _async_key(event: Event) -> tuple[Id, ...]:
    """Returns what pairs an asynchronous event's halves.

    An id counts within its process, unless it is a global `id2`.
    """
    ids = event.id2 if isinstance(event.id2, dict) else {}
    number = ids.get("global", ids.get("local", event.id))
    return None if "global" in ids else event.pid, event.cat, event.name, str(event.scope), str(number)


def links(values: list[Any]) -> Ints:
    try:
        return packed_ints(values)
    except struct.error:
        return ints([NO_LINK if (link := whole_number(value)) is None else link for value in values])


def _coerce(fields: dict[str, Any]) -> dict[str, Any]:
    """Gives a repaired event's fields the types of `Event`, so that none costs it its timing."""
    event = dict(fields)
    for key in ("cat", "name", "pid", "tid"):
        value = event.get(key)
        if isinstance(value, Digits):
            event[key] = value = Digits(value.removesuffix(".0"))
        is_id = key.endswith("id") and isinstance(value, Digits) and value.lstrip("-").isdigit()
        if value is not None and not is_id:
            event[key] = "".join(value) if isinstance(value, str) else str(value)
    for key in ("ts", "dur"):
        if not isinstance(time := event.get(key, ""), str) or len(time) > _MAX_TIME_CHARS:
            event[key] = None
    args = event.get("args")
    event["args"] = dict(args) if isinstance(args, dict) else {}
    if type(event["args"].get("Task Type", "")) is not str:
        del event["args"]["Task Type"]
    return event
