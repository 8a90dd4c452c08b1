"""A log's host and device memory, as charts and as a table with each trend."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rl_insight_tui.analysis.memory.logged import GIB, MemorySeries, growths, memory_series
from rl_insight_tui.analysis.series.metrics import Plot
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.findings.steps.memory import amount, outlook, pace
from rl_insight_tui.report.charts import line_chart
from rl_insight_tui.report.document import Block, Column, Row, Sentence, Table
from rl_insight_tui.report.styled import ALERT, Styled
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.store.log import Log

_SAMPLED_NOTE = "Sampled is the highest system sample in each step, of the logging host and all its jobs."
SERIES_ROWS = pl.Schema(
    {
        "name": pl.String(),
        "place": pl.String(),
        "unit": pl.String(),  # It is "bytes" or "share", for the five figures that follow.
        **dict.fromkeys(("first", "last", "highest", "limit", "growth"), pl.Float64()),  # Growth is a step's.
        "full_step": pl.Int64(),
    }
)


def shown_series(log: Log | None) -> list[MemorySeries]:
    """Returns the series of memory that have a value in the steps that pass the filters."""
    return [each for each in memory_series(log) if (each.values[ints(log.kept)] > 0).any()] if log else []


def _plot(series: MemorySeries) -> Plot:
    if series.is_share:
        return Plot(series.name, series.values, "%")
    return Plot(series.name, series.values / GIB, "GiB")


def memory_plots(log: Log) -> tuple[list[Plot], list[Plot]]:
    """Returns a chart for the host and one for the device, split into those that grow and
    those that do not.
    """
    growing = [each.series for each in growths(log)]
    chosen = {each.place: each for each in reversed([*growing, *shown_series(log)])}
    ordered = [chosen[place] for place in ("host", "device") if place in chosen]
    return [_plot(e) for e in ordered if e in growing], [_plot(e) for e in ordered if e not in growing]


def series_rows(log: Log) -> pl.DataFrame:
    rows, growing = [], {each.series: each for each in growths(log)}
    for series in shown_series(log):
        values, found = series.values[ints(log.kept)], growing.get(series)
        values = values[~np.isnan(values)]
        figures = (values[0], values[-1], values.max(), series.limit, found and found.rate)
        unit = "share" if series.is_share else "bytes"
        rows.append((series.name, series.place, unit, *figures, found and found.full_step))
    return pl.DataFrame(rows, SERIES_ROWS, orient="row")


def series_json(log: Log) -> list[Row]:
    steps, rows = log.steps[ints(log.kept)].tolist(), series_rows(log).to_dicts()
    return [
        row | {"steps": steps, "values": series.values[ints(log.kept)].tolist()}
        for row, series in zip(rows, shown_series(log), strict=True)
    ]


def series_table(log: Log) -> Table:
    series = shown_series(log)

    def size(key: str, spare: int = 0) -> Column:
        return Column(key, lambda r: "-" if r[key] is None else amount(series[r["at"]], r[key]), spare=spare)

    def trend(row: Row) -> str | Styled:
        if row["growth"] is None:
            return "no steady growth"
        full = "" if row["full_step"] is None else f", full near step {row['full_step']:,}"
        return Styled(f"+{amount(series[row['at']], row['growth'])} a step{full}", ALERT)

    columns = [
        Column("memory", lambda row: row["name"], is_text=True),
        *(size("first", 2), size("last"), size("highest", 1), size("limit")),
        Column("trend", trend, is_text=True, least_cells=36),
    ]
    notes = [Sentence(_SAMPLED_NOTE, "note")] if any(each.is_sampled for each in series) else []
    return Table(series_rows(log).with_row_index("at"), columns, notes=notes)


def blocks(log: Log) -> Iterator[Block]:
    for found in growths(log):
        yield Sentence(f"{found.series.name.capitalize()} {pace(log, found)}, {outlook(log, found)}.")
    yield series_table(log)
    if len(log.kept) > 1:
        yield from (line_chart(log, _plot(each)) for each in shown_series(log))


def section(subject: Subject) -> Iterator[Block]:
    if (log := subject.log) and shown_series(log):
        yield from blocks(log)
