"""Draws a lane's bars and phase names as runs of styled text."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.text import Text

from rl_insight_tui.analysis.kernels.classes import CLASSES
from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints, ints, locate
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip, clip_label, fitted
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
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import PhaseColours
from rl_insight_tui.store.run import NONE, Lane, Run

Line = list[Segment]
# Copies have a glyph of their own, and share the grey of the rest.
CLASS_SLOTS = {name: min(slot, palette.NO_PHASE_SLOT) for slot, name in enumerate(CLASSES)}
_MAX_LABEL_CELLS, _MOST_SPILLING_CELLS = 18, 10


class Bars(NamedTuple):
    lines: list[Line]
    compute_share: str


class LanePainter(msgspec.Struct, frozen=True, eq=False, dict=True):
    run: Run
    path: Mapping[str, Intervals] | None = None  # by lane; all else is drawn faint
    classes: Mapping[str, Mapping[str, Intervals]] | None = None  # by lane; they take the phases' colours

    @cached_property
    def colours(self) -> PhaseColours:
        return PhaseColours.of(self.run.phases)

    @cached_property
    def _slot_of_phase(self) -> Ints:
        return ints([self.colours.slot(name) for name in (*self.run.phases, None)])

    @cached_property
    def label_cells(self) -> int:
        return min(_MAX_LABEL_CELLS, max((cell_len(lane.label) for lane in self.run.drawn_lanes), default=2))

    def cells(self, lanes: Iterable[Lane], view: Viewport, phase: int | None = None) -> Cells:
        """Returns the cells summed over the lanes."""
        return summed_cells([(lane, phase) for lane in lanes], view.edges_ns, self._slot_of_phase)

    def each(self, parts: Sequence[Part], view: Viewport, rows: int = 1) -> list[Bars]:
        cells = joined_cells(parts, view.edges_ns, self._slot_of_phase)
        if self.path is not None or self.classes is not None:
            for (lane, _), slots in zip(parts, cells.slot.reshape(len(parts), -1), strict=True):
                self._recolour(slots, lane, view.edges_ns)
        return self.paint(cells, rows, len(parts))

    def _recolour(self, slots: Ints, lane: Lane, edges_ns: Ints) -> None:
        is_captured = slots != NOT_CAPTURED
        if self.classes is not None:
            times_ns = np.zeros((palette.SLOT_COUNT, len(slots)))
            times_ns[palette.NO_PHASE_SLOT] = 0.5  # where no kernel ran
            for name, time in self.classes.get(lane.label, {}).items():
                times_ns[CLASS_SLOTS[name]] += np.diff(time.time_before(edges_ns))
            slots[is_captured] = times_ns.argmax(axis=0)[is_captured]
        if self.path is not None:
            own = self.path.get(lane.label, NO_TIME)
            # A path may visit many lanes inside one cell. The lane that has it midway stands for them.
            is_on = locate(own.starts, own.ends, edges_ns[:-1] + np.diff(edges_ns) // 2) >= 0
            is_on |= 2 * np.diff(own.time_before(edges_ns)) >= np.diff(edges_ns)
            slots[is_captured & ~is_on] = palette.FAINT_SLOT

    def paint(self, cells: Cells, rows: int = 1, lanes: int = 1) -> list[Bars]:
        """Draws one segment for each stretch of a phase, since each change of style costs bytes."""
        columns = len(cells.slot) // lanes
        texts = glyph_rows(cells.states_ns, rows)
        totals_ns = cells.states_ns.reshape(4, lanes, columns).sum(axis=2).T.tolist()
        begins = np.ones(len(cells.slot) + 1, bool)
        begins[1:-1], begins[::columns] = cells.slot[1:] != cells.slot[:-1], True
        cuts = np.flatnonzero(begins).tolist()
        # Beside a lane's name, `>99%` would read as a comparison, so that share is rounded down.
        shares = (percent(each[0], sum(each)).removeprefix(">") for each in totals_ns)
        painted = [Bars([[] for _ in texts], share) for share in shares]
        for first, last, slot in zip(cuts, cuts[1:], cells.slot[cuts[:-1]].tolist(), strict=False):
            style = palette.PLAIN if slot == NOT_CAPTURED else palette.bar(slot)
            has_no_states = slot != NOT_CAPTURED and not any(totals_ns[first // columns])
            for line, text in zip(painted[first // columns].lines, texts, strict=True):
                line.append(Segment(NO_STATES * (last - first) if has_no_states else text[first:last], style))
        return painted

    def phase_names(self, lane: Lane, view: Viewport) -> Line:
        """Draws a lane's phase names on a row of their own, so that they never hide a cell."""
        spans = lane.spans
        shown = visible(spans, view.start_ns, view.end_ns)
        starts_ns, ends_ns, phases = spans.starts[shown], spans.ends[shown], spans.phase[shown]
        firsts, lasts = view.nearest_edges(starts_ns), view.nearest_edges(ends_ns)
        named = np.flatnonzero((lasts > firsts) & (phases != NONE))
        # A name may run on over time in no phase, up to where the next phase shows.
        limits = [*firsts[named[1:]].tolist(), view.columns + 1]
        line: Line = []
        column = 0
        for index, limit in zip(named.tolist(), limits, strict=False):
            name, first = self.run.phases[phases[index]], int(firsts[index])
            own, most = min(int(lasts[index]) - first, limit - first - 1), limit - first - 1
            if lasts[index] - first > 1 and (
                text := _best_fit(name, int(ends_ns[index] - starts_ns[index]), own, most)
            ):
                line += [
                    Segment(" " * (first - column), palette.PLAIN),
                    Segment(text, palette.ink(self.colours.slot(name))),
                ]
                column = first + cell_len(text)
        return [*line, Segment(" " * (view.columns - column), palette.PLAIN)]

    def printed(self, lanes: Sequence[Lane], view: Viewport) -> list[Text]:
        """Draws lanes with their names and compute shares.

        Pasted text has no colours, so the phases are named last.
        """
        rows = [("", self.phase_names(lanes[-1], view))]
        for lane, (lines, share) in zip(
            lanes, self.each([(lane, None) for lane in lanes], view), strict=True
        ):
            label = f"{clip_label(lane.label, self.label_cells)} {share if lane.has_states else '':>4}"
            rows.insert(-1, (label, lines[0]))
        return [
            Text.assemble(clip(label, self.margin_cells), *((cell.text, cell.style or "") for cell in line))
            for label, line in rows
        ]

    @property
    def margin_cells(self) -> int:
        """Returns the width left of printed bars."""
        return self.label_cells + 6


def _best_fit(phase: str, took_ns: int, own_cells: int, most_cells: int) -> str:
    short, took = short_name(phase), duration(took_ns)
    if cell_len(text := f"{short} {took}") <= own_cells:
        return text
    return fitted(short, min(most_cells, max(own_cells, _MOST_SPILLING_CELLS)), _MAX_LABEL_CELLS)
