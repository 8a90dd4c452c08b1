"""A log's tree of timers, with trends as small plots. The commands and the explorer share it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.series.metrics import amount as amount
from rl_insight_tui.analysis.series.tree import measures
from rl_insight_tui.base.text import change, duration, numbered, percent, plural
from rl_insight_tui.frameworks.timers import Floats
from rl_insight_tui.render import palette
from rl_insight_tui.render.palette import PhaseColours
from rl_insight_tui.render.tables import common as tables
from rl_insight_tui.render.tables.table import Column, Row, Table
from rl_insight_tui.render.timeline.cells import HEIGHTS
from rl_insight_tui.store.log import Log

TREND_CELLS, _OTHER_CELLS = 14, 112
_HEIGHTS = HEIGHTS[:-1]
_MIN_SHOWN_SHARE = 0.01
_BASES = {
    "recovered": "a running average, undone",
    "smoothed": "RLlib's running average, which lags",
    "estimated": "the mean call × the number of calls",
}
_MARKS = {"smoothed": "~", "estimated": "≈"}


def sparkline(values: Sequence[float | None] | Floats, cells: int = TREND_CELLS) -> str:
    """Heights start at zero or below, so noise looks flat. A cell has the mean of its steps, or is blank."""
    numbers = np.array(values, np.float64)
    if len(numbers) < 2 or np.isnan(numbers).all():
        return ""
    numbers -= min(0, np.nanmin(numbers))
    parts = [part[~np.isnan(part)] for part in np.array_split(numbers, min(cells, len(numbers)))]
    means = [float(part.mean()) if len(part) else None for part in parts]
    known = [mean for mean in means if mean is not None]
    # One vast value would flatten all the others, so it is cut off and marked.
    usual = float(np.median(known))
    top = max(mean for mean in known if mean <= 5 * usual or usual <= 0) or 1
    return "".join(
        " "
        if mean is None
        else "↑"
        if mean > top
        else _HEIGHTS[max(0, round(mean / top * len(_HEIGHTS)) - 1)]
        for mean in means
    )


def marked(row: Row, time_ns: float | None) -> str:
    return f"{_MARKS.get(row['basis'], '') if time_ns else ''}{duration(time_ns)}"


def pruned(tree: pl.DataFrame, most_rows: int) -> pl.DataFrame:
    """For one screenful: without small rows, and without timers that only wrap others."""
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


def tree_table(
    tree: pl.DataFrame, colours: PhaseColours, is_joined: bool, extra: Sequence[Column] = (), width: int = 0
) -> Table:
    def name(row: Row) -> Text:
        style = colours.ink(row["phase"]) if row["phase"] else "" if row["timer"] else palette.DIM
        return Text("  " * row["depth"]) + Text(row["name"], style)

    def traced(row: Row) -> Text | str:
        if row["phase"] and row["traced_ns"] is None:
            return Text("not seen", palette.ALERT)
        return duration(row["traced_ns"]) if row["phase"] else ""

    def trend(row: Row) -> Text:
        return Text(
            sparkline(row["times_ns"], max(TREND_CELLS, width - _OTHER_CELLS)), colours.ink(row["phase"])
        )

    has_calls = tree["call_ns"].count() > 0
    columns = [
        Column("timer", name, is_text=True),
        Column("mean", lambda row: marked(row, row["mean_ns"])),
        Column("share", lambda row: percent(row["share"]) if row["stacked"] else "apart"),
        *extra,
        Column("median", lambda row: marked(row, row["median_ns"]), spare=4),
        Column("max", lambda row: marked(row, row["max_ns"]), spare=1),
        *(
            [Column("a call", lambda row: duration(row["call_ns"]) if row["call_ns"] else "", spare=5)]
            * has_calls
        ),
        *([Column("in traces", traced, spare=2)] * is_joined),
        Column("trend", trend, is_text=True, spare=3),
    ]
    return Table(tree, columns, "No logged step is in this range.")


def heading(log: Log) -> Text:
    steps, noun = log.timers.steps, log.timers.whole.name
    shown = [steps[row] for row in log.shown_rows]
    text = f" · {numbered(noun, shown)}"
    if len(shown) < len(log.kept):
        text += f" · trends over {plural(len(log.kept), noun)}"
    return Text.assemble("Timers of ", (log.name, palette.STRONG), text)


def measure_lines(log: Log) -> Iterator[Text]:
    for each in measures(log):
        trend = f" {plot} median" if (plot := sparkline(each["values"])) else ""
        yield Text(f"{each['name']}{trend} {amount(each['median'])} {each['unit']}")


def key_line(tree: pl.DataFrame) -> str:
    """What the marks in a table mean."""
    bases = set(tree["basis"])
    parts = [f"{mark} {basis}: {_BASES[basis]}" for basis, mark in _MARKS.items() if basis in bases]
    parts += ["apart: may overlap the others, so adds to nothing"] * (not tree["stacked"].all())
    parts += ["RLlib's smoothing is undone in unmarked rows"] * ("recovered" in bases)
    return " · ".join(parts)


def describe_row(row: dict[str, Any]) -> str:
    facts = [f"{row['basis']}: {_BASES[row['basis']]}"] if row["basis"] in _BASES else []
    facts += [] if row["stacked"] else ["may overlap the others"]
    return "; ".join([*facts, f"longest in step {row['max_step']}"])


def diff_table(frame: pl.DataFrame, step_ns: int) -> Table:
    def name(row: Row) -> str:
        notes = [basis for basis in _MARKS if basis in (row["before_basis"], row["after_basis"])]
        notes += [] if row["stacked"] else ["apart"]
        return f"{'  ' * row['depth']}{row['name']}" + (f" ({', '.join(notes)})" if notes else "")

    columns = [
        Column("change", lambda row: change(row["delta_ns"]), "delta_ns"),
        Column("of A's step", lambda row: tables.change_share(row, step_ns), "delta_ns"),
        tables.time_column("A", "before_ns"),
        tables.time_column("B", "after_ns"),
    ]
    return Table(frame, [*columns, Column("timer", name, "name", is_text=True)])
