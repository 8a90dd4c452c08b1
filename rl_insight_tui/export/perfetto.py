"""The whole run as one Chrome trace: a process for each lane, with its steps and phases on top."""

import gzip
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.export import rows
from rl_insight_tui.export.frames import SCHEMA, frames
from rl_insight_tui.export.threads import Threads
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.formats.exported.perfetto import STEP_BAR
from rl_insight_tui.formats.model import DEVICE_WORK, Kind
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
    """From a launch to its work on the device."""
    kind = ints([label.kind for label in events.labels])[events.label]
    arrow = np.where(kind <= max(DEVICE_WORK), _ARROW_IN, _NO_ARROW)
    launches = np.flatnonzero(kind == Kind.LAUNCH)
    arrow[launches[np.unique(events.link[launches], return_index=True)[1]]] = _ARROW_OUT
    return arrow


def _micros(time_ns: pl.Expr) -> pl.Expr:
    """Exact, where a float would round."""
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
