"""A log's tree of timers, with trends as small plots. The commands and the explorer share it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rl_insight_tui.analysis.series.metrics import amount as amount
from rl_insight_tui.analysis.series.tree import measures
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import duration, many, numbered, percent, plural
from rl_insight_tui.report.document import Column, Row, Sentence, Table, off_scale
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import ALERT, DIM, PLAIN, STRONG, PhaseColours, Styled
from rl_insight_tui.store.log import Log

TREND_CELLS, _OTHER_CELLS = 14, 112
_HEIGHTS = "▁▂▃▄▅▆▇"
_MIN_SHOWN_SHARE = 0.01
_BASES = {
    "recovered": "a running average, undone",
    "smoothed": "the logged running average, which lags",
    "estimated": "the mean call × the number of calls",
}
BASIS_MARKS = {"smoothed": "~", "estimated": "≈"}


def sparkline(values: Sequence[float | None] | Floats, cells: int = TREND_CELLS) -> str:
    """Draws a series as one line of glyphs.

    Heights start at zero or below, so noise looks flat. A cell has the mean of its steps, or is blank.
    """
    numbers = np.array(values, np.float64)
    if len(numbers) < 2 or np.isnan(numbers).all():
        return ""
    numbers -= min(0, np.nanmin(numbers))
    parts = [part[~np.isnan(part)] for part in np.array_split(numbers, min(cells, len(numbers)))]
    means = np.array([part.mean() if len(part) else np.nan for part in parts])
    is_cut = off_scale(means)
    top = np.nanmax(means[~is_cut]) or 1

    def glyph(mean: float) -> str:
        return " " if np.isnan(mean) else _HEIGHTS[max(0, round(mean / top * len(_HEIGHTS)) - 1)]

    return "".join("↑" if cut else glyph(mean) for mean, cut in zip(means.tolist(), is_cut, strict=True))


def marked(row: Row, time_ns: float | None) -> str:
    return f"{BASIS_MARKS.get(row['basis'], '') if time_ns else ''}{duration(time_ns)}"


def pruned(tree: pl.DataFrame, most_rows: int) -> pl.DataFrame:
    """Returns a tree for one screenful, without small rows and without timers that only wrap others."""
    sizes_ns, whole_ns = tree["mean_ns"].sort(descending=True), max(tree["mean_ns"][0], 1)
    least_ns = max(_MIN_SHOWN_SHARE * whole_ns, sizes_ns[most_rows + 1] if len(tree) > most_rows + 1 else 0)
    large = tree.filter(pl.col("mean_ns") >= least_ns)
    parents = set(large.drop_nulls("timer")["parent"])
    with_rest = set(large.filter(pl.col("timer").is_null())["parent"])
    rows, depths = [], dict[str | None, int]({None: -1})
    for row in tree.iter_rows(named=True):
        key, parent = row["timer"], row["parent"]
        if parent not in depths:
            continue
        if (
            parent
            and key in parents - with_rest
            and row["name"].startswith("training_")
            and row["mean_ns"] >= 0.9 * whole_ns
        ):
            depths[key] = depths[parent]
        elif (row["mean_ns"] >= least_ns and parent in parents) or (row["depth"] == 1 and key is None):
            rows.append(row | {"depth": depths[parent] + 1})
            depths |= {key: depths[parent] + 1} if key else {}
    return pl.DataFrame(rows, tree.schema)


def named_as_phases(tree: pl.DataFrame) -> pl.DataFrame:
    """Returns a tree in which a timer that is a whole phase has that phase's name."""
    names = {phase: short_name(phase) for phase in tree["phase"].drop_nulls()}
    is_whole = pl.col("phase").is_not_null() & pl.col("phase").is_unique()
    short = pl.col("phase").replace(names)
    return tree.with_columns(name=pl.when(is_whole).then(short).otherwise("name"))


def minor_last(tree: pl.DataFrame) -> pl.DataFrame:
    """Returns a tree in which timers of under 1% of the step follow their larger siblings."""
    keys, path = [], list[tuple[bool, int]]()
    for at, (depth, share) in enumerate(tree.select("depth", "share").rows()):
        path[depth:] = [(bool(depth) and (share or 0) < _MIN_SHOWN_SHARE, at)]
        keys.append(tuple(path))
    return tree[sorted(range(len(tree)), key=keys.__getitem__)]


def says_more_than_phases(tree: pl.DataFrame) -> bool:
    """Whether a timer lies inside a phase or beside the step, where a bar of phases does not show it."""
    inner = tree.filter(pl.col("depth") > 0, pl.col("timer").is_not_null())
    wrappers = set(inner["parent"])
    return any(not (phase or key in wrappers) for key, phase in inner.select("timer", "phase").rows())


def tree_table(
    tree: pl.DataFrame, colours: PhaseColours, is_joined: bool, extra: Sequence[Column] = (), width: int = 0
) -> Table:
    def name(row: Row) -> Styled:
        style = colours.ink(row["phase"]) if row["phase"] else PLAIN if row["timer"] else DIM
        return Styled("  " * row["depth"] + row["name"], style)

    def traced(row: Row) -> Styled | str:
        if row["phase"] and row["traced_ns"] is None:
            return Styled("not seen", ALERT)
        return duration(row["traced_ns"]) if row["phase"] else ""

    def trend(row: Row) -> Styled:
        return Styled(
            sparkline(row["times_ns"], max(TREND_CELLS, width - _OTHER_CELLS)), colours.ink(row["phase"])
        )

    a_call = Column("a call", lambda row: duration(row["call_ns"]) if row["call_ns"] else "", spare=5)
    columns = [
        Column("timer", name, is_text=True),
        Column("mean", lambda row: marked(row, row["mean_ns"])),
        Column("share", lambda row: percent(row["share"]) if row["stacked"] else "apart"),
        *extra,
        Column("median", lambda row: marked(row, row["median_ns"]), spare=4),
        Column("max", lambda row: marked(row, row["max_ns"]), spare=1),
        *([a_call] if tree["call_ns"].count() else []),
        *([Column("in traces", traced, spare=2)] if is_joined else []),
        Column("trend", trend, is_text=True, spare=3),
    ]
    return Table(tree, columns, "No logged step is in this range.")


def _heading(log: Log) -> Styled:
    steps, noun = log.timers.steps, log.timers.whole.name
    shown = [steps[row] for row in log.shown_rows]
    text = f" · {numbered(noun, shown)}"
    if shown and (log.timers.covers != 1).any():
        text = f" · {many(noun)} {log.first_steps[log.shown_rows[0]]:,}-{shown[-1]:,}"
    if len(shown) < len(log.kept):
        text += f" · trends over {plural(len(log.kept), noun)}"
    return Styled.of("Timers of ", Styled(log.name, STRONG), text)


def measure_lines(log: Log) -> Iterator[str]:
    for each in measures(log):
        trend = f" {plot} median" if (plot := sparkline(each["values"])) else ""
        yield f"{each['name']}{trend} {amount(each['median'])} {each['unit']}"


def _key_line(tree: pl.DataFrame) -> str:
    """Says what the marks in a table mean."""
    bases = set(tree["basis"])
    parts = [f"{mark} {basis}: {_BASES[basis]}" for basis, mark in BASIS_MARKS.items() if basis in bases]
    if not tree["stacked"].all():
        parts.append("apart: may overlap the others, so adds to nothing")
    if "recovered" in bases:
        parts.append("the log's smoothing is undone in unmarked rows")
    return " · ".join(parts)


def describe_row(row: dict[str, Any]) -> str:
    facts = [f"{row['basis']}: {_BASES[row['basis']]}"] if row["basis"] in _BASES else []
    facts += [] if row["stacked"] else ["may overlap the others"]
    return "; ".join([*facts, f"longest in step {row['max_step']}"])


def timers_table(log: Log, tree: pl.DataFrame, colours: PhaseColours) -> Table:
    """Returns a log's tree with its heading, its measures and the key to its marks."""
    table = tree_table(tree, colours, log.is_joined and log.framework.numbers_steps_alike)
    notes = [
        *map(Sentence, measure_lines(log)),
        *(Sentence(key, "note") for key in [_key_line(tree)] if key),
    ]
    return replace(table, title=_heading(log), notes=notes)
