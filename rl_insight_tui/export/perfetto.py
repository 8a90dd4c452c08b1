"""The whole run as one Chrome trace: a process for each lane, with its steps and phases on top."""

import gzip
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
import polars as pl

from rl_insight_tui.export import rows
from rl_insight_tui.formats import exported
from rl_insight_tui.formats.exported_perfetto import STEP_BAR
from rl_insight_tui.formats.model import Numbering
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run

_STEPS_THREAD = 1
_OWN_THREADS = {"steps": _STEPS_THREAD, "phases": 2, "captures": 3}
_THREAD_OF_KIND = {exported.SPAN: 2, exported.CAPTURE: 3}
_PHASE_OF_KIND = {"instant": "i", "counter": "C", exported.EXTRA: "M", exported.PROBLEM: "M"}
_THREADS_PER_LANE = 100_000  # Perfetto takes a thread id to be unique across processes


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
        _metadata("thread_name", pid, tid, name=name),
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
    label, pid = None, 0
    tracks: Numbering[str] = Numbering()
    for frame in rows.run_rows(run, options):
        if len(frame) and frame["lane"][0] not in (None, label):
            label, tracks = frame["lane"][0], Numbering()
            pid = run.lane_numbers[label] + 1
            host = run.lanes[pid - 1].host
            yield [
                _metadata("process_name", pid, 0, name=f"{label} ({host})" if host else label),
                _metadata("process_sort_index", pid, 0, sort_index=pid),
                *(text for name, thread in _OWN_THREADS.items() for text in _thread(pid, thread, name)),
            ]
            if (label,) in steps:
                bars = pl.concat([rows.SCHEMA.to_frame(), steps[label,]], how="diagonal")
                yield _texts(bars, pid, pl.lit(_STEPS_THREAD))
        threads = {}
        for track in frame["track"].drop_nulls().unique(maintain_order=True):
            is_new = track not in tracks
            threads[track] = tracks[track] + len(_OWN_THREADS) + 1
            if is_new:
                yield _thread(pid, threads[track], track)
        of_track = pl.col("track").replace_strict(threads, default=None, return_dtype=pl.Int64)
        of_kind = pl.col("kind").replace_strict(_THREAD_OF_KIND, default=0, return_dtype=pl.Int64)
        yield _texts(frame, pid, pl.coalesce(of_track, of_kind))


def _micros(time_ns: pl.Expr) -> pl.Expr:
    """Exact, where a float would round."""
    sign = pl.when(time_ns < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    return pl.format(
        "{}{}.{}", sign, time_ns.abs() // 1000, (time_ns.abs() % 1000).cast(pl.String).str.zfill(3)
    )


def _texts(frame: pl.DataFrame, pid: int, thread: pl.Expr) -> list[str]:
    opening = pl.struct(
        ph=pl.col("kind").replace_strict(_PHASE_OF_KIND, default="X"),
        cat="kind",
        name=pl.col("name").fill_null("(no phase)"),
        pid=pl.lit(pid),
        tid=thread.cast(pl.Int64) + pid * _THREADS_PER_LANE,
    )
    rest = {
        "ts": _micros(pl.col("start_ns")),
        "dur": _micros(pl.col("end_ns") - pl.col("start_ns")),
        **{name: pl.col(name).cast(pl.String) for name in ("capture", "link", "collective", "args")},
    }
    parts = [
        opening.struct.json_encode().str.head(-1),
        *(f',"{key}":' + value for key, value in rest.items()),
    ]
    return frame.select(pl.concat_str(*parts, pl.lit("}"), ignore_nulls=True)).to_series().to_list()
