"""The one stacked bar, in cells."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from rich.cells import cell_len
from rich.text import Text

from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.report.document import Bars, Part
from rl_insight_tui.report.styled import ALERT, Span, Styled

_LEAST_CELLS = 10


def stacked_bar(
    parts: Sequence[Part], cell_ns: float, most_cells: int, figure: Callable[[int], str]
) -> Styled:
    """Draws parts end to end, each named where that fits. A bar that is cut off ends in ▶."""
    is_cut = round(sum(part.time_ns for part in parts) / cell_ns) > most_cells
    spans, done_ns, done_cells = [], 0, 0
    for part in parts:
        done_ns += part.time_ns
        if cells := min(round(done_ns / cell_ns), most_cells - is_cut) - done_cells:
            spans.append(_span(part, cells, figure(part.time_ns)))
            done_cells += cells
    return Styled.of(*spans, Span("▶" if is_cut else "", ALERT))


def _span(part: Part, cells: int, figure: str) -> Span:
    if part.glyph:
        labels = (f" {part.name} {figure} ", f" {figure} ") if part.name else ()
        label = next((text for text in labels if len(text) + 4 <= cells), "")
        return Span(label.center(cells, part.glyph), part.ink)
    label = next(
        (text for text in (f"{part.name} {figure}", part.name, figure) if cell_len(text) < cells), ""
    )
    # The edge parts it from its neighbour where there is no colour.
    return Span(clip(f"▏{label}", cells), part.ink, is_filled=True)


def bar_lines(block: Bars, width: int) -> Iterator[Text]:
    """Yields a line for each bar, after its label and its whole time."""
    labels = [f"{bar.label} {duration(bar.median_ns or bar.whole_ns)}".strip() for bar in block.bars]
    margin = max(map(cell_len, labels), default=0) + 1
    cells, longest_ns = (
        max(_LEAST_CELLS, width - margin),
        max((bar.whole_ns for bar in block.bars), default=0),
    )
    for label, bar in zip(labels, block.bars, strict=True):
        cell_ns = max(1, longest_ns if block.has_one_scale else bar.whole_ns) / cells
        drawn = stacked_bar(bar.parts, cell_ns, cells, partial(percent, whole=bar.median_ns or bar.whole_ns))
        yield palette.as_text(Styled.of(clip(label, margin), drawn))
