"""A step's phases end to end, as one bar."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from rl_insight_tui.base.text import duration
from rl_insight_tui.render import palette
from rl_insight_tui.render.palette import PhaseColours


def stacked_bar(
    parts: Sequence[tuple[str, int]], whole_ns: int, cell_ns: float, most_cells: int, colours: PhaseColours
) -> Text:
    """Each part is named where that fits. What the parts leave of the whole is dotted; ▶ is more."""
    bar, done_ns = Text(), 0
    for phase, took_ns in parts:
        done_ns += took_ns
        cells, name = min(round(done_ns / cell_ns), most_cells) - bar.cell_len, palette.short_name(phase)
        label = next((text for text in (f"{name} {duration(took_ns)}", name) if cell_len(text) < cells), "")
        bar.append(label, colours.ink(phase) + Style(reverse=True))
        bar.append("█" * (cells - cell_len(label)), colours.ink(phase))
    whole_cells = round(whole_ns / cell_ns)
    bar.append("·" * (min(whole_cells, most_cells) - bar.cell_len), palette.DIM)
    return bar if whole_cells <= most_cells else bar[:-1].append("▶", palette.ALERT)
