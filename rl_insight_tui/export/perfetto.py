"""The whole run as one Chrome trace: a process for each lane, with its steps and phases on top."""

import gzip
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
import polars as pl

from rl_insight_tui.export import rows
from rl_insight_tui.export.threads import Threads
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.formats.exported.perfetto import STEP_BAR
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import WORK_KINDS

_OWN_THREADS = ("", "steps", "phases")  # the first holds what is not drawn
_THREAD_OF_KIND = {STEP_BAR: 1, exported.SPAN: 2}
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
            yield (separator + ",\n".join(events).encode())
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
    steps = (
        run.spans.with_columns(bar=pl.struct("lane", "step").rle_id())
        .drop_nulls("step")
        .group_by("bar", maintain_order=True)
        .agg(pl.col("lane", "step", "start_ns").first(), pl.col("end_ns").last())
        .select("lane", "start_ns", "end_ns", kind=pl.lit(STEP_BAR), name=pl.format("step {}", "step"))
        .partition_by("lane", as_dict=True)
    )
    label, pid, named = None, 0, 0
    threads = Threads(*_OWN_THREADS)

    def prepare(events: pl.DataFrame) -> pl.DataFrame:
        return threads.with_thread(events).with_columns(arrow=_arrow())

    for frame in rows.run_rows(run, options, prepare):
        if len(frame) and frame["lane"][0] not in (None, label):
            label, threads, named = frame["lane"][0], Threads(*_OWN_THREADS), 1
            pid = run.lane_numbers[label] + 1
            host = run.lanes[pid - 1].host
            yield [
                _metadata("process_name", pid, 0, name=f"{label} ({host})" if host else label),
                _metadata("process_sort_index", pid, 0, sort_index=pid),
            ]
            if (label,) in steps:
                bars = pl.concat([rows.SCHEMA.to_frame(), steps[label,]], how="diagonal")
                yield _texts(_on_own_threads(bars, threads), pid)
        if "thread" not in frame:
            frame = _on_own_threads(frame, threads)
        if label:
            for number, name in enumerate(threads.names[named:], named):
                yield _thread(pid, number, name)
            named = len(threads.names)
        yield _texts(frame, pid)


def _on_own_threads(frame: pl.DataFrame, threads: Threads) -> pl.DataFrame:
    """Rows that are not events. That of a capture comes first."""
    thread_of_kind = dict(_THREAD_OF_KIND)
    if len(frame) and frame["kind"][0] == exported.CAPTURE:
        thread_of_kind[exported.CAPTURE] = threads.take("captures", frame["start_ns"][0], frame["end_ns"][0])
    thread = pl.col("kind").replace_strict(thread_of_kind, default=0, return_dtype=pl.Int64)
    return frame.with_columns(thread=thread, arrow=pl.lit(None, pl.String))


def _micros(time_ns: pl.Expr) -> pl.Expr:
    """Exact, where a float would round."""
    sign = pl.when(time_ns < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    return pl.format(
        "{}{}.{}", sign, time_ns.abs() // 1000, (time_ns.abs() % 1000).cast(pl.String).str.zfill(3)
    )


def _arrow() -> pl.Expr:
    """From a launch to its work on the device."""
    is_launch = (pl.col("kind") == "launch") & pl.struct("kind", "link").is_first_distinct()
    is_work = pl.col("kind").is_in(WORK_KINDS)
    end = pl.when(is_launch).then(pl.lit("flow_out")).when(is_work).then(pl.lit("flow_in"))
    number = pl.col("capture").cast(pl.Int64) * _LINKS_PER_CAPTURE + pl.col("link") % _LINKS_PER_CAPTURE
    return pl.format(',"bind_id":{},"{}":true', number, end)


def _texts(frame: pl.DataFrame, pid: int) -> list[str]:
    # Perfetto reports an error for a counter that has no value, or that precedes the run.
    is_counter, start = pl.col("kind") == "counter", _micros(pl.col("start_ns"))
    is_early = is_counter & (pl.col("start_ns") < 0)
    is_odd = is_early | (is_counter & pl.col("args").is_null())
    phase = pl.col("kind").replace_strict(_PHASE_OF_KIND, default="X")
    opening = pl.struct(
        ph=pl.when(is_odd).then(pl.lit("M")).otherwise(phase),
        cat="kind",
        name=pl.col("name").fill_null("(no phase)"),
        pid=pl.lit(pid),
        tid=pl.col("thread") + pid * _THREADS_PER_LANE,
    )
    rest = {
        "ts": pl.when(~is_early).then(start),
        "early_ts": pl.when(is_early).then(start),
        "dur": _micros(pl.col("end_ns") - pl.col("start_ns")),
        **{name: pl.col(name).cast(pl.String) for name in ("capture", "link", "collective", "args")},
    }
    parts = [
        opening.struct.json_encode().str.head(-1),
        pl.col("arrow"),
        *(f',"{key}":' + value for key, value in rest.items()),
    ]
    return frame.select(pl.concat_str(*parts, pl.lit("}"), ignore_nulls=True)).to_series().to_list()
