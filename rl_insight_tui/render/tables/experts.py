"""The heat map of expert load, and its tables."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

import polars as pl
from rich.style import Style
from rich.text import Text

from rl_insight_tui.base.text import number_ranges, numbered, plural
from rl_insight_tui.render import palette
from rl_insight_tui.render.tables.common import name_column, number_column, step_column
from rl_insight_tui.render.tables.table import Column, Row, Table
from rl_insight_tui.render.timeline.cells import HEIGHTS

# An expert's load against its layer's mean. The glyph rises with the colour, so neither is needed alone.
_FROM_RATIOS = (0, 0.5, 1.5, 2, 4)
_HEAT = [
    (glyph, Style(color=colour))
    for glyph, colour in zip("▁▃▅▇█", ("#8a8a8a", "#5fafff", "#ffff5f", "#ffaf00", "#ff875f"), strict=True)
]
_UNUSED = ("·", palette.DIM)
_WIDEST_EXPERT_CELLS = 4
_UNEVEN = 2.0


def heat_strip(loads: Sequence[int], cells: int) -> Text:
    """Where experts share a cell, it shows the hottest, so that none is averaged away."""
    mean, strip, width = sum(loads) / len(loads), Text(), _expert_cells(len(loads), cells)
    for first, stop in pairwise(_bins(len(loads), cells)):
        load = max(loads[first:stop])
        glyph, style = _HEAT[bisect_right(_FROM_RATIOS, load / mean) - 1] if load else _UNUSED
        strip.append(glyph * (width - (width > 2)) + " " * (width > 2), style)
    return strip


def load_chart(loads: Sequence[int], width: int, height: int) -> list[Text]:
    """One layer's tokens as upright bars, with a line to spare above and the experts' numbers below."""
    scale = [f"{max(loads):,} tokens ┤", "│"]
    margin, lines = len(scale[0]), height - 2
    bins = _bins(len(loads), max(1, width - margin))
    hottest = [max(loads[first:stop]) for first, stop in pairwise(bins)]
    cells, mean = max(1, (width - margin) // len(hottest)), sum(loads) / len(loads) or 1
    chart = [Text()]
    for y in reversed(range(lines)):
        chart.append(line := Text.assemble((scale[y < lines - 1].rjust(margin), palette.DIM)))
        for load in hottest:
            eighths = max(0, min(8, math.ceil(8 * lines * load / max(*hottest, 1)) - 8 * y))
            bar = f" {HEIGHTS}"[eighths] * (cells - (cells > 1))
            line.append(bar.ljust(cells), _HEAT[bisect_right(_FROM_RATIOS, load / mean) - 1][1])
    every = -(-(len(str(len(loads))) + 1) // cells)
    numbers = "".join(str(first).ljust(every * cells) for first in bins[:-1:every])
    return [*chart, Text("expert ".rjust(margin) + numbers, palette.DIM)]


def _bins(experts: int, cells: int) -> list[int]:
    return [*range(0, experts, -(-experts // cells)), experts]


def _expert_cells(experts: int, cells: int) -> int:
    return max(1, min(_WIDEST_EXPERT_CELLS, cells // experts))


def _axis(experts: int, cells: int) -> str:
    firsts, width = _bins(experts, cells)[:-1], _expert_cells(experts, cells)
    every = next(count for count in (1, 2, 4, 8) if count * width > len(str(experts)) + (width < 4))
    axis = "".join(str(first).ljust(every * width) for first in firsts[::every]).rstrip()
    return axis if len(axis) <= cells else axis.rpartition(" ")[0].rstrip()


def heat_legend() -> Text:
    legend = Text.assemble(("of the layer's mean: ", palette.DIM), _UNUSED, " none")
    for (glyph, style), ratio in zip(_HEAT, _FROM_RATIOS, strict=True):
        legend += Text.assemble("  ", (glyph, style), f" {ratio:g}×" if ratio else " low")
    return legend.append(" or more")


def _ratio_column(title: str, key: str, spare: int = 0) -> Column:
    def text(row: Row) -> Text:
        if row[key] is None:
            return Text("-")
        return Text(f"{row[key]:.2f}×", palette.ALERT if row[key] >= _UNEVEN else "")

    return Column(title, text, key, spare=spare)


def _plain_column(title: str, key: str) -> Column:
    return Column(title, lambda row: "-" if row[key] is None else str(row[key]), key)


def heat_table(layers: pl.DataFrame, width: int, with_place: bool) -> Table:
    """A row per layer, and a cell per expert in all the width that the numbers leave."""
    role = Column("role", lambda row: palette.short_name(row["role"] or "-")[:12], "role", is_text=True)
    columns = [step_column(), role, _plain_column("rank", "rank")] if with_place else []
    columns += [_plain_column("layer", "layer"), _ratio_column("max/mean", "imbalance")]
    columns.append(_plain_column("hot", "hottest"))
    cells = max(8, width - sum(cells + 2 for cells in Table(layers, columns).natural_widths))
    experts = layers.select(pl.col("loads").list.len().max()).item() or 1
    strip = Column(_axis(experts, cells), lambda row: heat_strip(row["loads"], cells), is_text=True)
    return Table(layers, [*columns, strip], "No expert dump matches the scope or the filters.")


def ranks_table(frame: pl.DataFrame) -> Table:
    columns = [
        step_column(),
        name_column("role", "role"),
        _plain_column("rank", "rank"),
        number_column("layers", "layers", spare=1),
        number_column("tokens", "tokens", spare=2),
        _ratio_column("of peers", "rank_ratio"),
        _ratio_column("mean", "mean_imbalance"),
        _ratio_column("worst", "max_imbalance"),
        _plain_column("in layer", "worst_layer"),
    ]
    return Table(frame, columns)


def hottest_table(frame: pl.DataFrame) -> Table:
    columns = [
        _ratio_column("of mean", "ratio"),
        number_column("tokens", "tokens"),
        name_column("role", "role"),
    ]
    columns += [_plain_column(key, key) for key in ("rank", "layer", "expert")]
    return Table(frame, columns, "No expert got a token.")


def place_text(row: Row) -> str:
    parts = (
        f"{key} {row[key]}".removeprefix("role ") for key in ("step", "role", "rank") if row[key] is not None
    )
    return " · ".join(parts) or "all dumps"


def extent_text(layers: pl.DataFrame) -> str:
    steps, ranks = (layers[key].drop_nulls().unique().to_list() for key in ("step", "rank"))
    facts = [plural(len(ranks), "rank")] if ranks else []
    if steps:
        facts.append(numbered("step", steps))
    experts = layers["loads"].list.len().unique().to_list()
    return " · ".join([*facts, f"{number_ranges(experts)} experts a layer"])
