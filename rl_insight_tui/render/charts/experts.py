"""The tokens of one MoE layer's experts, as upright bars."""

import math
from collections.abc import Sequence
from itertools import pairwise

from rich.text import Text

from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline.cells import HEIGHTS
from rl_insight_tui.report.experts import expert_bins, heat


def load_chart(loads: Sequence[int], width: int, height: int) -> list[Text]:
    """Draws one layer's tokens as upright bars, with a line to spare above and the experts' numbers below."""
    scale = [f"{max(loads):,} tokens ┤", "│"]
    margin, lines = len(scale[0]), height - 2
    bins = expert_bins(len(loads), max(1, width - margin))
    hottest = [max(loads[first:stop]) for first, stop in pairwise(bins)]
    cells, mean = max(1, (width - margin) // len(hottest)), sum(loads) / len(loads) or 1
    chart = [Text()]
    for y in reversed(range(lines)):
        chart.append(line := Text.assemble((scale[y < lines - 1].rjust(margin), palette.DIM)))
        for load in hottest:
            eighths = max(0, min(8, math.ceil(8 * lines * load / max(*hottest, 1)) - 8 * y))
            bar = f" {HEIGHTS}"[eighths] * (cells - (cells > 1))
            line.append(bar.ljust(cells), palette.style(heat(load / mean).ink))
    every = -(-(len(str(len(loads))) + 1) // cells)
    numbers = "".join(str(first).ljust(every * cells) for first in bins[:-1:every])
    return [*chart, Text("expert ".rjust(margin) + numbers, palette.DIM)]
