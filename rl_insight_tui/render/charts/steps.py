"""Step time over steps, stacked by phase."""

from functools import cache

import numpy as np
from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import duration
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.columns import ABOVE, EIGHTHS, Columns, eighths, running
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.report.document import StepChart
from rl_insight_tui.report.names import short_name

SCALE_CELLS, _VALUE_CELLS = 9, 8
_FILLS, _SMALL_FILL, _NO_PHASE_FILL = "█▓▒", "▇", "░"  # so that the stack can be read without colour
_LEAST_NAMED_SHARE = 0.005
# A phase that is thinner than this many lines would come and go with rounding, so it joins a grey band.
_LEAST_LINES, _LEAST_LINES_IN_COLOUR = 0.5, 0.3
_OCCASIONAL_SHARE = 0.5  # of the steps, at most, in which an occasional phase runs
_SPIKE_FACTOR = 2  # unless it is this many times as thick in some step
_LOW_EIGHTHS = 16
_LEAST_BAND_SHARE = 0.1  # of the usual column. A phase this large keeps its colour however low the bars are


def gutter_cells(width: int) -> int:
    """Returns the width of the names and values, left of the scale."""
    return 25 if width >= 64 else 0


def chart_cells(width: int) -> int:
    return max(1, width - gutter_cells(width) - SCALE_CELLS)


def scaled(scale: str, chart: Text) -> Text:
    return Text.assemble((clip(scale, SCALE_CELLS - 1, align_right=True) + " ", palette.DIM), chart)


def labelled(width: int, name: Text, value: str, scale: str, chart: Text) -> Text:
    """Returns a line of any chart, after its name, its value and its scale."""
    line = Text()
    if cells := gutter_cells(width):
        room = cells - (max(cell_len(value), _VALUE_CELLS - 2) + 1 if value else 0)
        name = name.copy()
        name.truncate(room, overflow="ellipsis", pad=True)
        line.append_text(name).append(value.rjust(cells - room), palette.PLAIN)
    line.append_text(scaled(scale, chart))
    line.truncate(width, pad=True)
    return line


def _bands(thickness: Floats, is_occasional: list[bool], least: float) -> list[int]:
    """Returns the phases that get a band, from the bottom up, given their lines in each column.

    Thin ones lie low, since the top cell of a bar has room for only one colour. Occasional ones lie on top
    whatever their size, or each would lift all the borders above it.
    """
    usual = {at: np.median(lines[lines > 0]) for at, lines in enumerate(thickness) if lines.any()}
    shares = (thickness / np.maximum(thickness.sum(axis=0), 1e-12)).mean(axis=1)
    is_kept = (shares >= _LEAST_BAND_SHARE) | (thickness.max(axis=1) >= _SPIKE_FACTOR * least)
    found = [at for at in usual if usual[at] >= least or is_kept[at]]
    steady = sorted((at for at in found if not is_occasional[at]), key=lambda at: bool(usual[at] >= 1))
    return steady + [at for at in usual if is_occasional[at]] or [int(thickness.sum(axis=1).argmax())]


@cache
def _border(lower: Style, upper: Style) -> Style:
    return Style(color=lower.color, bgcolor=upper.color)


def _cell(
    shares: list[float], filled: int, fills: list[str], inks: list[Style], in_colour: bool
) -> tuple[str, Style]:
    """Returns a cell's glyph and style.

    `shares` are the parts of the cell that each band takes, and `filled` the eighths of all of them.
    A full cell has room for the two largest bands, and any other for the largest.
    """
    if not filled:
        return " ", palette.PLAIN
    most, second, *_ = sorted(range(len(shares)), key=lambda at: -shares[at])
    if filled < 8:
        return EIGHTHS[filled], inks[most]
    lower, upper = sorted((most, second))
    below = round(8 * shares[lower] / (shares[lower] + shares[upper]))
    if not in_colour or below in (0, 8):
        return fills[most], inks[most]
    return EIGHTHS[below], _border(inks[lower], inks[upper])


def _taking_turns(shares: Floats, heights: list[int], in_colour: bool) -> Floats:
    """Returns the bottom cells' shares, with the bands of low bars taking turns for the last colour there.

    Such a bar has room for too few colours, and its largest bands would pass for the whole step. This way a
    row of them has the true shares. `shares` has a row for each column, and `heights` are in eighths.
    """
    turns, owed = shares.copy(), np.zeros(shares.shape[1])
    for column, height in reversed(list(enumerate(heights))):  # The newest step gets its largest bands.
        own = shares[column].copy()
        if in_colour and height >= 8:  # A full cell has another colour, for its largest band.
            own[own.argmax()] = 0
        if 0 < height <= _LOW_EIGHTHS and own.any():
            owed += own
            chosen = np.where(own > 0, owed, -np.inf).argmax()
            owed[chosen] -= own.sum()
            turns[column] -= own
            turns[column, chosen] = own.sum()
        elif height > _LOW_EIGHTHS:  # A low bar among tall ones has nobody to take turns with.
            owed[:] = 0
    return turns


class StepColumns:
    """Draws a step chart. It keeps running totals, so a frame costs the same for any number of steps."""

    def __init__(self, chart: StepChart) -> None:
        self.steps, self.noun, self.phases = chart.steps, chart.noun, chart.phases
        self.times_ns, self.whole_ns, self.is_outlier = chart.times_ns, chart.whole_ns, chart.is_outlier
        self.longest_usual_ns = chart.longest_usual_ns
        self._marked = chart.marked()
        self._is_counted = ~np.isin(chart.steps, chart.left_out)
        self._covers = np.ones(len(chart.steps)) if chart.covers is None else chart.covers
        self._is_occasional: list[bool] = ((self.times_ns > 0).mean(axis=1) <= _OCCASIONAL_SHARE).tolist()
        self._running_ns, self._running_usual = (
            running(self.times_ns * ~self.is_outlier),
            running(~self.is_outlier),
        )
        self._by_size: list[int] = (-self._running_ns[:, -1]).argsort(kind="stable").tolist()
        fills = dict(zip((at for at in self._by_size if self.phases[at]), _FILLS, strict=False))
        rest = _NO_PHASE_FILL if any(self.phases) else _FILLS[0]
        self._fills = [fills.get(at, _SMALL_FILL) if phase else rest for at, phase in enumerate(self.phases)]
        self._inks = [palette.style(chart.colours.ink(phase)) for phase in self.phases]

    def lines(
        self, columns: Columns, width: int, height: int, in_colour: bool = False, top_ns: float = 0
    ) -> list[Text]:
        """Draws a line for the marks of outliers, and the bars.

        A column of many steps shows their mean. `in_colour` trades the textures for borders that are exact to
        an eighth of a line. `top_ns` sets the scale, which otherwise ends at the highest column.
        """
        height, usual = max(1, height - 1), columns.sums(self._running_usual)
        times_ns = columns.sums(self._running_ns) / np.maximum(usual, 1)
        times_ns = np.where(usual > 0, times_ns, self.times_ns[:, columns.starts])
        whole_ns = times_ns.sum(axis=0)
        top_ns = top_ns or max(whole_ns[usual > 0] if usual.any() else whole_ns) or 1
        thickness = times_ns * height / top_ns
        own = _bands(thickness, self._is_occasional, _LEAST_LINES_IN_COLOUR if in_colour else _LEAST_LINES)
        rest = np.delete(thickness, own, axis=0).sum(axis=0)
        tops = np.vstack([rest, thickness[own]]).cumsum(axis=0)
        inks = [palette.FAINT, *(self._inks[at] for at in own)]
        fills = [EIGHTHS[-1]] * len(inks) if in_colour else [_NO_PHASE_FILL, *(self._fills[at] for at in own)]
        filled = eighths(np.where(columns.is_gap, np.nan, whole_ns / top_ns), height)
        swatches = {at: (fills[band], inks[band]) for band, at in enumerate(own, 1)}
        lines, legend = [], self._legend(columns, height, swatches, (fills[0], inks[0]))
        for line, heights in enumerate(filled.tolist()):
            floor = height - line - 1
            parts = np.diff(tops.clip(floor, floor + 1), axis=0, prepend=floor).T
            if not floor:
                parts = _taking_turns(parts, filled.sum(axis=0).tolist(), in_colour)
            shares = parts.tolist()
            cells = [_cell(each, n, fills, inks, in_colour) for each, n in zip(shares, heights, strict=True)]
            is_marked = line == 0 or (line == height // 2 and height >= 4)
            scale = duration(top_ns * (floor + 1) / height) if is_marked else ""
            lines.append(labelled(width, *legend[line], scale, columns.line(*zip(*cells, strict=True))))
        title, took_ns = f"mean {self.noun}", self._means_ns(columns).sum()
        if columns.cursor is not None:
            title, took_ns = f"{self.noun} {self.steps[columns.cursor]}", self.whole_ns[columns.cursor]
        return [
            labelled(width, Text(title, palette.STRONG), duration(took_ns), "", self._marks(columns)),
            *lines,
        ]

    def axis(self, columns: Columns, width: int) -> Text:
        return labelled(
            width, Text(), "", self.noun.split()[0].replace("iteration", "iter")[:7], columns.axis(self.steps)
        )

    def _means_ns(self, columns: Columns) -> Floats:
        window = slice(columns.first, columns.first + columns.count)
        is_counted = self._is_counted[window]
        weights = self._covers[window] * (is_counted | ~is_counted.any())
        return np.asarray(self.times_ns[:, window] @ weights / weights.sum())

    def _legend(
        self, columns: Columns, height: int, swatches: dict[int, tuple[str, Style]], thin: tuple[str, Style]
    ) -> list[tuple[Text, str]]:
        """Returns the largest phases in the order of the stack, with their times at the cursor or means."""
        means_ns = self._means_ns(columns)
        times_ns = means_ns if columns.cursor is None else self.times_ns[:, columns.cursor]
        sizes = np.maximum(means_ns / means_ns.sum(), times_ns / times_ns.sum())
        named = [at for at in (-sizes).argsort(kind="stable").tolist() if sizes[at] >= _LEAST_NAMED_SHARE][
            :height
        ]
        entries, places = [], {at: place for place, at in enumerate(swatches)}
        for at in sorted(named, key=lambda at: places.get(at, -1), reverse=True):
            name = f" {short_name(self.phases[at] or 'untimed')}"
            ink = self._inks[at] if at in swatches else palette.DIM
            entries.append((Text.assemble(swatches.get(at, thin), (name, ink)), duration(times_ns[at])))
        return [(Text(), "")] * (height - len(entries)) + entries

    def _marks(self, columns: Columns) -> Text:
        """Marks each outlier, launch and error, in words where they fit.

        The longest outliers are named first, and each kind of event once.
        """
        text, window = [" "] * columns.cells, slice(columns.first, columns.first + columns.count)
        outliers: dict[int, float] = {}
        if self.is_outlier[window].any():
            longest_ns = np.maximum.reduceat(
                (self.whole_ns * self.is_outlier)[window], columns.starts - columns.first
            )
            marked = np.flatnonzero((longest_ns > 0) & (np.diff(columns.starts, prepend=-1) > 0))
            outliers = {cell: longest_ns[cell] for cell in marked[(-longest_ns[marked]).argsort()].tolist()}
        events = {cell: mark for at, mark in self._marked if (cell := columns.cell_of(at)) is not None}
        for cell in (*outliers, *events):
            text[cell] = events[cell].glyph if cell in events else ABOVE
        for cell, time_ns in outliers.items():
            _write_beside(text, cell, duration(time_ns), 0)
        named = set[str]()
        for cell, mark in events.items():
            if mark.label not in named and _write_beside(text, cell, mark.label, 1):
                named.add(mark.label)
        return columns.line(text, [palette.ALERT] * columns.cells)


def _write_beside(text: list[str], cell: int, label: str, gap: int) -> bool:
    """Writes a label to the right of a mark, or else to its left, where it touches nothing else."""
    for at in (cell + 1 + gap, cell - gap - len(label)):
        around = range(max(0, at - 1), min(len(text), at + len(label) + 1))
        if 0 <= at <= len(text) - len(label) and all(text[x] == " " or x == cell for x in around):
            text[at : at + len(label)] = label
            return True
    return False


def printed_step_chart(chart: StepChart, width: int, height: int = 8, in_colour: bool = False) -> list[Text]:
    """Draws all the steps, with each phase's mean."""
    if not len(chart.steps):
        return []
    drawn, columns = StepColumns(chart), printed_columns(len(chart.steps), width)
    return [*drawn.lines(columns, width, height - 1, in_colour, chart.top_ns), drawn.axis(columns, width)]


def printed_columns(steps: int, width: int) -> Columns:
    return Columns(0, steps, min(chart_cells(width), 8 * steps))
