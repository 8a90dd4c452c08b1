"""Draws a report as lines of a terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from textwrap import wrap

from rich.style import Style
from rich.text import Text

from rl_insight_tui.render import palette
from rl_insight_tui.render.bars import bar_lines
from rl_insight_tui.render.charts.plots import printed_line_chart
from rl_insight_tui.render.charts.steps import printed_step_chart
from rl_insight_tui.render.table import lay_out
from rl_insight_tui.render.timeline import captions, ruler
from rl_insight_tui.render.timeline.arrangement import some_lanes
from rl_insight_tui.render.timeline.axis import STRAIGHT, Axis
from rl_insight_tui.render.timeline.lanes import LanePainter
from rl_insight_tui.render.timeline.navigation import step_marks
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.document import (
    Bars,
    Block,
    Code,
    Findings,
    Heading,
    LineChart,
    Report,
    Sentence,
    StepChart,
    Swimlanes,
    Table,
)
from rl_insight_tui.report.heading import worth_a_look
from rl_insight_tui.report.styled import ALERT, Styled

_LANES_SHOWN, _CHART_LINES, _LINE_CHART_LINES = 8, 7, 3
_BOLD = Style(bold=True)
_STYLE_OF_ROLE = {"verdict": _BOLD, "plain": Style(), "caveat": palette.DIM, "note": palette.DIM}


def report_lines(report: Report, width: int | None) -> Iterator[Text]:
    for number, section in enumerate(report.sections):
        if number and not section.is_joined:
            yield Text()
        yield from blocks_lines(section.blocks, width)


def blocks_lines(blocks: Iterable[Block], width: int | None) -> Iterator[Text]:
    """Yields the lines of blocks. With no width, as for a pipe, nothing is wrapped or cut."""
    for number, block in enumerate(blocks):
        if number and isinstance(block, Table | Swimlanes | StepChart) and block.title:
            yield Text()
        yield from block_lines(block, width)


def block_lines(block: Block, width: int | None) -> Iterator[Text]:
    cells = width or 100
    match block:
        case Sentence():
            yield from wrapped(block.text, width, _STYLE_OF_ROLE[block.role])
        case Heading():
            text = palette.as_text(block.text)
            is_beside = not block.aside or text.cell_len + len(block.aside) + 3 <= (width or 0)
            yield from (
                [Text.assemble(text, f"   {block.aside}".rstrip())]
                if is_beside
                else [text, Text(block.aside)]
            )
        case Code():
            yield from (Text.assemble("  ", palette.as_text(line)) for line in block.lines)
        case Table():
            yield from _table(block, width)
        case Bars():
            yield from bar_lines(block, cells)
        case StepChart():
            yield from wrapped(block.title, width, _BOLD)
            yield from printed_step_chart(block, cells, _CHART_LINES)
        case LineChart():
            yield from printed_line_chart(block, cells, _LINE_CHART_LINES)
        case Swimlanes():
            yield from _swimlanes(block, cells)
        case Findings():
            yield from _findings(block, width)


def wrapped(
    text: str | Styled, width: int | None, style: Style | str = "", first: str = "", rest: str = "  "
) -> Iterator[Text]:
    whole, at = palette.as_text(text), 0
    lines = wrap(
        whole.plain, width or 10**9, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
    for number, line in enumerate(lines):
        indent = rest if number else first
        at = whole.plain.find(words := line[len(indent) :], at)
        yield Text.assemble(indent, whole[at : (at := at + len(words))], style=style)


def _table(table: Table, width: int | None) -> Iterator[Text]:
    yield from wrapped(table.title, width)
    if not len(table):
        yield Text(table.empty_note)
        return
    shown = table.brief()
    yield from lay_out(shown, width).lines()
    if len(shown) < len(table):
        yield Text(f"and {len(table) - len(shown):,} more; --json has them all")
    yield from blocks_lines(table.notes, width)


def _findings(block: Findings, width: int | None) -> Iterator[Text]:
    for number, entry in enumerate(block.entries, 1):
        yield from wrapped(
            Styled.joined(" · ", [Styled(f"{number} {entry.title}", ALERT), *entry.facts]), width
        )
        yield from wrapped(entry.message, width, first="  ")
        yield from wrapped(entry.hint, width, palette.DIM, "  hint: ", "        ")


def _swimlanes(block: Swimlanes, width: int) -> Iterator[Text]:
    run, painter = block.run, LanePainter(block.run)
    lanes, margin = some_lanes(run, block.named[: _LANES_SHOWN - 2], _LANES_SHOWN), painter.margin_cells
    view, shown_cells = Viewport(columns=max(10, width - margin)), None
    yield from wrapped(block.title, width, _BOLD)
    if block.bounds_ns:
        start_ns, end_ns = block.bounds_ns
        scale_ns = max(block.scale_ns, end_ns - start_ns, 1)
        view = view.fit(start_ns, start_ns + scale_ns)
        shown_cells = margin + round(view.columns * (end_ns - start_ns) / scale_ns)
    else:
        axis, steps = Axis.folding(run), step_marks(run)
        view = replace(view, axis=axis if axis.halves(run) else STRAIGHT).fit(*worth_a_look(run))
        if steps:
            yield Text(" " * margin + ruler.step_row(steps, view), palette.DIM)
        if not steps or view.axis.folds:
            yield Text(" " * margin + ruler.time_row(view), palette.DIM)
    yield from (line[:shown_cells] for line in painter.printed(lanes, view) if line.plain.strip())
    if block.has_legend:
        yield captions.printed_legend(painter, run, len(lanes), width)
