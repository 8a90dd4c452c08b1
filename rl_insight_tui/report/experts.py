"""The heat map of expert load, and its tables, and the report of `experts`."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import polars as pl

from rl_insight_tui.analysis.experts.load import GROUP, ExpertLoad, by_rank, hottest
from rl_insight_tui.base.text import number_ranges, numbered, plural
from rl_insight_tui.report.document import Block, Column, Heading, Report, Row, Section, Sentence, Table
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import ALERT, BLUE, DIM, ORANGE, PLAIN, RED, STRONG, YELLOW, Span, Styled
from rl_insight_tui.report.tables.common import name_column, number_column, step_column

# An expert's load against its layer's mean. The glyph rises with the colour, so neither is needed alone.
_FROM_RATIOS = (0, 0.5, 1.5, 2, 4)
_HEAT = list(map(Span, "▁▃▅▇█", (DIM, BLUE, YELLOW, ORANGE, RED)))
_UNUSED = Span("·", DIM)
_WIDEST_EXPERT_CELLS = 4
_UNEVEN = 2.0
_MAPS_SHOWN, _LAYERS_SHOWN = 3, 128
_PIPED_CELLS, _NUMBERS_CELLS = 80, 26


def heat(ratio: float) -> Span:
    return _HEAT[bisect_right(_FROM_RATIOS, ratio) - 1]


def heat_strip(loads: Sequence[int], cells: int) -> Styled:
    """Returns a layer's loads as glyphs. A cell of several experts shows the hottest, so none is lost."""
    mean, strip, width = sum(loads) / len(loads), [], _expert_cells(len(loads), cells)
    gap = " " if width > 2 else ""
    for first, stop in pairwise(expert_bins(len(loads), cells)):
        load = max(loads[first:stop])
        mark = heat(load / mean) if load else _UNUSED
        strip.append(Span(mark.text * (width - len(gap)) + gap, mark.ink))
    return Styled.of(*strip)


def expert_bins(experts: int, cells: int) -> list[int]:
    return [*range(0, experts, -(-experts // cells)), experts]


def _expert_cells(experts: int, cells: int) -> int:
    return max(1, min(_WIDEST_EXPERT_CELLS, cells // experts))


def _axis(experts: int, cells: int) -> str:
    firsts, width = expert_bins(experts, cells)[:-1], _expert_cells(experts, cells)
    every = next(count for count in (1, 2, 4, 8) if count * width > len(str(experts)) + (width < 4))
    axis = "".join(str(first).ljust(every * width) for first in firsts[::every]).rstrip()
    return axis if len(axis) <= cells else axis.rpartition(" ")[0].rstrip()


def heat_legend() -> Styled:
    keys = (
        Styled.of("  ", mark, f" {ratio:g}×" if ratio else " low")
        for mark, ratio in zip(_HEAT, _FROM_RATIOS, strict=True)
    )
    return Styled.of(Styled("of the layer's mean: ", DIM), _UNUSED, " none", *keys, " or more")


def _ratio_column(title: str, key: str, spare: int = 0) -> Column:
    def text(row: Row) -> Styled:
        if row[key] is None:
            return Styled("-")
        return Styled(f"{row[key]:.2f}×", ALERT if row[key] >= _UNEVEN else PLAIN)

    return Column(title, text, key, spare=spare)


def _plain_column(title: str, key: str) -> Column:
    return Column(title, lambda row: "-" if row[key] is None else str(row[key]), key)


def heat_table(layers: pl.DataFrame, width: int, with_place: bool) -> Table:
    """Returns a row per layer, and a cell per expert in all the width that the numbers leave."""
    role = Column("role", lambda row: short_name(row["role"] or "-")[:12], "role", is_text=True)
    columns = [step_column(), role, _plain_column("rank", "rank")] if with_place else []
    columns += [_plain_column("layer", "layer"), _ratio_column("max/mean", "imbalance")]
    columns.append(_plain_column("hot", "hottest"))
    keys = [column.sort_by or "" for column in columns]
    widest = layers.filter(pl.any_horizontal(pl.col(keys).is_first_distinct())).to_dicts()
    taken = (max([len(each.title), *(len(each.cell(row).plain) for row in widest)]) for each in columns)
    cells = max(8, width - sum(cells + 2 for cells in taken))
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


def experts_report(name: str, load: ExpertLoad, top: int, width: int | None) -> Report:
    """Composes the report of the experts' load.

    With no `width`, as for a pipe, every expert gets a cell of its own.
    """

    def section(title: str, *blocks: Block) -> Section:
        return Section(title, [Heading(Styled(title, STRONG)), *blocks])

    heading = Styled.joined(
        " · ", [Styled(name, STRONG), plural(load.dumps, "dump"), extent_text(load.layers)]
    )
    ranks = by_rank(load.layers)
    sections = [
        Section("", [Heading(heading), *(Sentence(note, "note") for note in load.inferences)]),
        section(
            "Imbalance: a layer's hottest expert against its mean",
            replace(ranks_table(ranks), brief_rows=top),
        ),
    ]
    maps = ranks if len(ranks) <= _MAPS_SHOWN else ranks.head(1)
    for place in maps.iter_rows(named=True):
        layers = load.layers.filter(pl.col(key).eq_missing(place[key]) for key in GROUP)
        cells = width or max(_PIPED_CELLS, _NUMBERS_CELLS + max(layers["loads"].list.len()))
        table = heat_table(layers, cells, with_place=False)
        sections.append(section(place_text(place), replace(table, brief_rows=_LAYERS_SHOWN)))
    notes = [Sentence(heat_legend())]
    if len(maps) < len(ranks):
        notes.append(
            Sentence(f"The most uneven of {len(ranks):,} maps; --steps, --phases and --ranks choose another.")
        )
    sections.append(Section("", notes, is_joined=True))
    sections.append(section("Hottest experts, over all steps", hottest_table(hottest(load.layers, top))))
    return Report(name, sections)
