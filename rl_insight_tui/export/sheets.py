"""Flat tables: CSV for a spreadsheet, and rl-insight's summary table."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import polars as pl

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.store.run import Run

_FORMULA = r"^(\s*[=+\-@＝＋－＠])"
# rl-insight fixes the summary table's columns, so ours is told from the user's own by its framing.
_PARQUET_MARK, _JSON_MARK = "rl-insight-tui summary table", b" \t \n"
_CSV_MARK = b'"name","role","domain","start_time_ms","end_time_ms","duration_ms","rank_id","tid"\n'
_MARK_BYTES = 1 << 14


def is_own_table(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(len(_CSV_MARK))
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MARK_BYTES))
        tail = file.read()
    if head.startswith(b"PAR1"):
        return _PARQUET_MARK.encode() in tail
    return head == _CSV_MARK or (head.startswith(b'[{"name":') and tail.endswith(b"]" + _JSON_MARK))


def write_csv(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Writes frames as one CSV file.

    A spreadsheet runs what looks like a formula, even in quotes, unless an apostrophe leads.
    """
    for number, frame in enumerate(frames):
        flat = frame.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join(" "))
        safe = flat.with_columns(pl.selectors.string().str.replace(_FORMULA, "'$1"))
        file.write(safe.write_csv(include_header=not number, quote_style="non_numeric").encode())


def write_summary_table(run: Run, file: BinaryIO, suffix: str) -> None:
    """Writes a row for each stretch of a phase.

    Lanes with no rank are numbered after the last that has one.
    """
    if not run.spans["phase"].count():
        raise InputError("no_match", f"rl-insight's table lists phases, and {run.name} has none here")
    spare = max((lane.rank for lane in run.drawn_lanes if lane.rank is not None), default=-1) + 1
    unranked = [lane.label for lane in run.drawn_lanes if lane.rank is None]
    ranks = {lane.label: lane.rank for lane in run.drawn_lanes} | {
        label: n for n, label in enumerate(unranked, spare)
    }
    pids = {lane.label: next((c.pid or 0 for c in lane.captures), 0) for lane in run.drawn_lanes}
    start_ms, end_ms = ((pl.col(name) + run.origin_ns) // 1000 / 1000 for name in ("start_ns", "end_ns"))
    table = (
        run.spans.drop_nulls("phase")
        .sort("start_ns", maintain_order=True)
        .select(
            name="phase",
            role="phase",
            domain=pl.lit("default"),
            start_time_ms=start_ms,
            end_time_ms=end_ms,
            duration_ms=(end_ms - start_ms).round(3),
            rank_id=pl.col("lane").replace_strict(ranks, return_dtype=pl.Int64),
            tid=pl.col("lane").replace_strict(pids, return_dtype=pl.Int64),
        )
    )
    if suffix == ".csv":
        write_csv([table], file)
    elif suffix == ".parquet":
        packed = io.BytesIO()  # polars would hide the file's own error behind one of its own
        table.write_parquet(packed, metadata={"written_by": _PARQUET_MARK})
        file.write(packed.getvalue())
    else:
        file.write(table.write_json().encode() + _JSON_MARK)
