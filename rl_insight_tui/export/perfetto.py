"""The whole run as one Chrome trace: a process for each lane, with its steps and phases on top.

Perfetto drops a slice that partly overlaps another on its thread. Kernels on one stream do that, as do
annotations and Python frames, and two captures of a lane. So a track gets as many threads as it needs.
"""

import gzip
from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import BinaryIO

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.export import rows
from rl_insight_tui.export.frames import SCHEMA, frames
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.formats.exported.perfetto import STEP_BAR
from rl_insight_tui.formats.model import DEVICE_WORK, Kind, Numbering
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.events import Columns
from rl_insight_tui.store.run import Run

_OWN_THREADS = ("", "steps", "phases")  # the first holds what is not drawn
_NO_ARROW, _ARROW_OUT, _ARROW_IN = range(3)
_PHASE_OF_KIND = {"instant": "i", "counter": "C", exported.EXTRA: "M", exported.PROBLEM: "M"}
_THREADS_PER_LANE = 100_000  # Perfetto takes a thread id to be unique across processes
_LINKS_PER_CAPTURE = 2**32


def write_perfetto(run: Run, options: LoadOptions, file: BinaryIO, compressed: bool) -> None:
    if compressed:
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
            packed.writelines(_pieces(run, options))
    else:
        file.writelines(_pieces(run, options))


def _pieces(run: Run, options: LoadOptions) -> Iterator[bytes]:
    yield (f'{{"{exported.KEY}":{rows.header(run)},"displayTimeUnit":"ms","traceEvents":['.encode())
    separator = b"\n"
    for events in _event_texts(run, options):
        if events:
            yield separator + ",\n".join(events).encode()
            separator = b",\n"
    yield b"\n]}\n"


def _metadata(what: str, pid: int, tid: int, **args: object) -> str:
    return msgspec.json.encode({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": args}).decode()


def _thread(pid: int, thread: int, name: str) -> list[str]:
    tid = pid * _THREADS_PER_LANE + thread
    return [
        *([_metadata("thread_name", pid, tid, name=name)] if name else []),  # Perfetto takes no empty name
        _metadata("thread_sort_index", pid, tid, sort_index=thread),
    ]


def _event_texts(run: Run, options: LoadOptions) -> Iterator[list[str]]:
    processes = _Processes(run)
    for frame in frames(rows.stretches(run, options), processes.places):
        yield processes.names  # before the events of their threads
        processes.names = []
        yield _texts(frame)
    yield _texts(_step_bars(run))


def _step_bars(run: Run) -> pl.DataFrame:
    bars = (
        run.step_spans.sort("lane", "start_ns")
        .with_columns(bar=pl.struct("lane", "step").rle_id())
        .drop_nulls("step")
        .group_by("bar", maintain_order=True)
        .agg(pl.col("lane", "step", "start_ns").first(), pl.col("end_ns").last())
        .select(
            "start_ns",
            "end_ns",
            kind=pl.lit(STEP_BAR),
            name=pl.format("step {}", "step"),
            pid=pl.col("lane").cast(pl.Enum(list(run.lane_numbers))).to_physical().cast(pl.Int64) + 1,
            thread=_OWN_THREADS.index("steps"),
            arrow=_NO_ARROW,
        )
    )
    return pl.concat([SCHEMA.to_frame(), bars], how="diagonal")


class _Processes:
    """Gives each row its process and thread, and collects the records that name them."""

    def __init__(self, run: Run) -> None:
        self.names: list[str] = []
        self._run, self._pid, self._named = run, 0, 0
        self._threads = Threads(*_OWN_THREADS)

    def places(self, stretch: rows.Stretch) -> dict[str, Ints]:
        lane, events = stretch.lane, stretch.events
        if not lane:
            return dict.fromkeys(("pid", "thread", "arrow"), np.zeros(len(stretch.rows), np.int64))
        if (pid := self._run.lane_numbers[lane.label] + 1) != self._pid:
            self._pid, self._named, self._threads = pid, 1, Threads(*_OWN_THREADS)
            title = f"{lane.label} ({lane.host})" if lane.host else lane.label
            self.names.append(_metadata("process_name", pid, 0, name=title))
            self.names.append(_metadata("process_sort_index", pid, 0, sort_index=pid))
        opening, *others = stretch.rows
        own = [self._threads.take("captures", opening.start_ns, opening.end_ns)]
        own += [_OWN_THREADS.index("phases") if row.kind == exported.SPAN else 0 for row in others]
        thread = concat([ints(own), self._threads.of_events(events)])
        for number, name in enumerate(self._threads.names[self._named :], self._named):
            self.names += _thread(pid, number, name)
        self._named = len(self._threads.names)
        arrow = concat([np.full(len(own), _NO_ARROW), _arrows(events)])
        return {"pid": np.full_like(thread, pid), "thread": thread, "arrow": arrow}


def _arrows(events: Columns) -> Ints:
    """Returns which end of an arrow each event is, from a launch to its work on the device."""
    kind = ints([label.kind for label in events.labels])[events.label]
    arrow = np.where(kind <= max(DEVICE_WORK), _ARROW_IN, _NO_ARROW)
    launches = np.flatnonzero(kind == Kind.LAUNCH)
    arrow[launches[np.unique(events.link[launches], return_index=True)[1]]] = _ARROW_OUT
    return arrow


def _micros(time_ns: pl.Expr) -> pl.Expr:
    """Returns nanoseconds as microseconds in text, which is exact where a float would round."""
    sign = pl.when(time_ns < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    return pl.format(
        "{}{}.{}", sign, time_ns.abs() // 1000, (time_ns.abs() % 1000).cast(pl.String).str.zfill(3)
    )


def _arrow() -> pl.Expr:
    end = pl.col("arrow").replace_strict({_ARROW_OUT: "flow_out", _ARROW_IN: "flow_in"}, default=None)
    number = pl.col("capture") * _LINKS_PER_CAPTURE + pl.col("link") % _LINKS_PER_CAPTURE
    return pl.format(',"bind_id":{},"{}":true', number, end)


def _texts(frame: pl.DataFrame) -> list[str]:
    # Perfetto reports an error for a counter that has no value, or that precedes the run.
    is_counter, start = pl.col("kind") == "counter", _micros(pl.col("start_ns"))
    is_early = is_counter & (pl.col("start_ns") < 0)
    is_odd = is_early | (is_counter & pl.col("args").is_null())
    phase = pl.col("kind").replace_strict(_PHASE_OF_KIND, default="X")
    opening = pl.struct(
        ph=pl.when(is_odd).then(pl.lit("M")).otherwise(phase),
        cat="kind",
        name=pl.col("name").fill_null("(no phase)"),
        pid="pid",
        tid=pl.col("thread") + pl.col("pid") * _THREADS_PER_LANE,
    )
    rest = {
        "ts": pl.when(~is_early).then(start),
        "early_ts": pl.when(is_early).then(start),
        "dur": _micros(pl.col("end_ns") - pl.col("start_ns")),
        **{name: pl.col(name).cast(pl.String) for name in ("capture", "link", "collective", "args")},
    }
    parts = [
        opening.struct.json_encode().str.head(-1),
        _arrow(),
        *(f',"{key}":' + value for key, value in rest.items()),
    ]
    return frame.select(pl.concat_str(*parts, pl.lit("}"), ignore_nulls=True)).to_series().to_list()


_NESTING_LAYERS = 8  # tried for each event, which then takes any thread that is wholly free


class _Pool:
    """A pool of numbers, each lent until some time. The lowest free one goes first."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._lent: list[tuple[int, int]] = []

    def take(self, start_ns: int, end_ns: int, new: int) -> int:
        while self._lent and self._lent[0][0] <= start_ns:
            heappush(self._free, heappop(self._lent)[1])
        number = heappop(self._free) if self._free else new
        heappush(self._lent, (end_ns, number))
        return number

    def __len__(self) -> int:
        return len(self._free) + len(self._lent)


class Threads:
    def __init__(self, *own: str) -> None:
        self.names = list(own)  # by number
        self._by_end: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)

    def take(self, track: str, start_ns: int, end_ns: int) -> int:
        """Returns a thread of the track that has nothing from `start_ns` on. Calls may come in any order."""
        by_end = self._by_end[track]
        if by_end and by_end[0][0] <= start_ns:
            number = heappop(by_end)[1]
        else:
            number = len(self.names)
            self.names.append(track)
        heappush(by_end, (end_ns, number))
        return number

    def of_events(self, events: Columns) -> Ints:
        """Returns the thread of each event of one capture."""
        tracks: Numbering[str] = Numbering()
        track = tracks.numbers((label.track for label in events.labels), len(events.labels))[events.label]
        order = np.lexsort((-events.end_ns, events.start_ns, track))
        thread, names = np.empty_like(order), list(tracks)
        parts = np.split(order, np.flatnonzero(np.diff(track[order])) + 1) if len(order) else []
        for own in sorted(parts, key=lambda own: events.start_ns[own[0]]):
            starts_ns, ends_ns = events.start_ns[own], events.end_ns[own]
            _, first, layer = np.unique(_layers(starts_ns, ends_ns), return_index=True, return_inverse=True)
            last_ns = ends_ns[first]
            np.maximum.at(last_ns, layer, ends_ns)
            bounds = zip(starts_ns[first].tolist(), last_ns.tolist(), strict=True)
            thread[own] = np.array([self.take(names[track[own[0]]], *each) for each in bounds])[layer]
        return thread


def _layers(starts_ns: Ints, ends_ns: Ints) -> list[int]:
    """Returns, for each event of a track in order of start, the first layer in which it nests."""
    stacks: list[list[int]] = [[] for _ in range(_NESTING_LAYERS)]  # of the ends of open events
    further, layers = _Pool(), []
    for start_ns, end_ns in zip(starts_ns.tolist(), ends_ns.tolist(), strict=True):
        for layer, stack in enumerate(stacks):
            while stack and stack[-1] <= start_ns:
                stack.pop()
            if not stack or end_ns <= stack[-1]:
                stack.append(end_ns)
                layers.append(layer)
                break
        else:
            layers.append(_NESTING_LAYERS + further.take(start_ns, end_ns, len(further)))
    return layers
