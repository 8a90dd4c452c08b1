"""The logged keys of a run, and their values."""

from collections.abc import Iterable

import polars as pl

from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.report.document import Column, Table
from rl_insight_tui.report.tables.timers import sparkline


def _number(key: str, spare: int = 0) -> Column:
    return Column(key, lambda row: "-" if row[key] is None else amount(row[key]), spare=spare)


def _log_column(frame: pl.DataFrame) -> list[Column]:
    is_needed = len(frame) and frame["log"].n_unique() > 1
    return [Column("log", lambda row: row["log"], is_text=True)] if is_needed else []


def keys_table(frames: Iterable[pl.DataFrame], if_none: str) -> Table:
    rows = []
    for frame in frames:
        values, steps = frame["value"], frame["step"]
        rows.append(
            frame.select("log", "name").row(0, named=True)
            | {"steps": f"{steps[0]}-{steps[-1]}" if len(steps) > 1 else str(steps[0]), "count": len(steps)}
            | {"min": values.min(), "median": values.median(), "max": values.max(), "last": values[-1]}
            | {"trend": sparkline(values.to_numpy())}
        )
    keys = pl.DataFrame(rows, infer_schema_length=None)
    columns = [
        *_log_column(keys),
        Column("key", lambda row: row["name"], is_text=True),
        Column("steps", lambda row: row["steps"], spare=4),
        Column("count", lambda row: f"{row['count']:,}", spare=5),
        *(_number("min", 2), _number("median"), _number("max", 1), _number("last")),
        Column("trend", lambda row: row["trend"], is_text=True, spare=3),
    ]
    return Table(keys, columns, if_none)


def values_table(frame: pl.DataFrame, if_none: str) -> Table:
    columns = [
        *_log_column(frame),
        Column("key", lambda row: row["name"], is_text=True),
        Column("step", lambda row: str(row["step"])),
        Column("value", lambda row: "-" if row["value"] is None else f"{row['value']:.7g}"),
    ]
    return Table(frame, columns, if_none)
