"""Draws a lane's bars and phase names as runs of styled text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip, clip_label
from rl_insight_tui.render.palette import PhaseColours
from rl_insight_tui.render.timeline.cells import (
    NO_STATES,
    NOT_CAPTURED,
    Cells,
    Part,
    glyph_rows,
    joined_cells,
    summed_cells,
    visible,
)
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.store.run import NONE, Lane, Run

Line = list[Segment]
_MAX_LABEL_CELLS = 18


class Bars(NamedTuple):
    lines: list[Line]
    compute_share: str


@dataclass(frozen=True, eq=False)
class LanePainter:
    run: Run

    @cached_property
    def colours(self) -> PhaseColours:
        return PhaseColours.of(self.run.phases)

    @cached_property
    def _slot_of_phase(self) -> Ints:
        return ints([self.colours.slot(name) for name in (*self.run.phases, None)])

    @cached_property
    def label_cells(self) -> int:
        return min(_MAX_LABEL_CELLS, max((cell_len(lane.label) for lane in self.run.lanes), default=2))

    def cells(self, lanes: Iterable[Lane], view: Viewport, phase: int | None = None) -> Cells:
        """Summed over the lanes."""
        return summed_cells([(lane, phase) for lane in lanes], view.edges_ns, self._slot_of_phase)

    def bars(self, lane: Lane, view: Viewport, rows: int = 1) -> list[Line]:
        return self.each([(lane, None)], view, rows)[0].lines

    def each(self, parts: Sequence[Part], view: Viewport, rows: int = 1) -> list[Bars]:
        return self.paint(joined_cells(parts, view.edges_ns, self._slot_of_phase), rows, len(parts))

    def paint(self, cells: Cells, rows: int = 1, lanes: int = 1) -> list[Bars]:
        """One segment per stretch of a phase, since each change of style costs bytes on the wire."""
        columns = len(cells.slot) // lanes
        texts = glyph_rows(cells.states_ns, rows)
        totals_ns = cells.states_ns.reshape(4, lanes, columns).sum(axis=2).T.tolist()
        begins = np.ones(len(cells.slot) + 1, bool)
        begins[1:-1], begins[::columns] = cells.slot[1:] != cells.slot[:-1], True
        cuts = np.flatnonzero(begins).tolist()
        painted = [Bars([[] for _ in texts], percent(each[0], sum(each))) for each in totals_ns]
        for first, last, slot in zip(cuts, cuts[1:], cells.slot[cuts[:-1]].tolist(), strict=False):
            style = palette.PLAIN if slot == NOT_CAPTURED else palette.bar(slot)
            has_no_states = slot != NOT_CAPTURED and not any(totals_ns[first // columns])
            for line, text in zip(painted[first // columns].lines, texts, strict=True):
                line.append(Segment(NO_STATES * (last - first) if has_no_states else text[first:last], style))
        return painted

    def phase_names(self, lane: Lane, view: Viewport) -> Line:
        """Names go on a row of their own, so that they never hide a cell."""
        spans = lane.spans
        shown = visible(spans, view.start_ns, view.end_ns)
        starts_ns, ends_ns, phases = spans.starts[shown], spans.ends[shown], spans.phase[shown]
        firsts, lasts = view.nearest_edges(starts_ns), view.nearest_edges(ends_ns)
        line: Line = []
        column = 0
        for index in np.flatnonzero((lasts - firsts > 1) & (phases != NONE)).tolist():
            name = self.run.phases[phases[index]]
            first, last = int(firsts[index]), int(lasts[index])
            text = _best_fit(name, duration(int(ends_ns[index] - starts_ns[index])), last - first - 1)
            line += [
                Segment(" " * (first - column), palette.PLAIN),
                Segment(f"{text} ", self.colours.ink(name)),
            ]
            column = last
        return [*line, Segment(" " * (view.columns - column), palette.PLAIN)]

    def label(self, lane: Lane, view: Viewport) -> str:
        """The lane's name, and the share of its captured time on screen that is compute."""
        states_ns = lane.timeline.states_between(view.start_ns, view.end_ns)
        share = percent(states_ns[0], sum(states_ns)) if lane.has_states else ""
        return f"{clip_label(lane.label, self.label_cells)} {share:>4}"


def _best_fit(phase: str, took: str, cells: int) -> str:
    short = palette.short_name(phase)
    options = (f"{phase} {took}", f"{short} {took}", short)
    text = next((text for text in options if cell_len(text) <= cells), short)
    return clip(text, cells) if cells > 3 else set_cell_size(text, cells)
