"""The memory track under an opened lane."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from rich.segment import Segment
from rich.text import Text

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.formats.memory import HOST, UNKNOWN
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline import rows
from rl_insight_tui.render.timeline.cells import HEIGHTS
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.tables.memory import size_text
from rl_insight_tui.store.memory import NOTHING, Usage, read_usage
from rl_insight_tui.store.run import Run, Spans

ALLOCATED_ROW_KEY = "memory:1"
_RESERVED_LINE, _TRACK_LINES = 0, 3
_ALLOCATED, _RESERVED = palette.bar(palette.INKS.index("#af87ff")), palette.bar(palette.NO_PHASE_SLOT)


@dataclass(frozen=True, eq=False)
class MemoryRow(rows.Row):
    """One line of the track: the first charts reserved memory, and two more allocated."""

    usages: Sequence[Usage]
    spans: Spans
    line: int  # from the top
    top_bytes: int

    def draw(self, canvas: rows.Canvas, height: int, selected: int | None) -> rows.Drawing:
        allocated, reserved = self.highest(canvas.view.edges_ns)
        if self.line == _RESERVED_LINE:
            sizes, style, levels = reserved, _RESERVED, self._levels(reserved, 7)
        else:
            sizes, style, levels = allocated, _ALLOCATED, self._levels(allocated, 15) - 8 * (self.line == 1)
        glyphs = " " + HEIGHTS
        cells = zip((sizes > UNKNOWN).tolist(), levels.clip(0, 8).tolist(), strict=True)
        line = [
            Segment("".join(glyphs[level] for _, level in same), style if is_known else palette.PLAIN)
            for is_known, same in groupby(cells, lambda cell: cell[0])
        ]
        label = ("reserved", "allocated", f"0-{size_text(self.top_bytes)}")[self.line]
        return rows.Drawing([line], f" {label}", "", palette.DIM)

    def highest(self, edges_ns: Ints) -> tuple[Ints, Ints]:
        """Allocated and reserved bytes in each cell, or NOTHING."""
        starts_ns, ends_ns = edges_ns[:-1], edges_ns[1:]
        found = np.full((2, len(starts_ns)), NOTHING)
        for usage in self.usages:
            if usage.time_ns[0] < edges_ns[-1] and usage.end_ns > edges_ns[0]:
                own = [usage.highest(each, starts_ns, ends_ns) for each in (usage.allocated, usage.reserved)]
                found = np.maximum(found, own)
        captured = self.spans.starts.searchsorted(ends_ns) > self.spans.ends.searchsorted(starts_ns, "right")
        allocated, reserved = np.where(captured, found, NOTHING)
        return allocated, reserved

    def at_cursor(self, view: Viewport) -> str:
        allocated, reserved = (int(each[0]) for each in self.highest(ints(view.cursor_cell_ns)))
        if allocated == NOTHING:
            return "no memory was recorded here"
        text = (
            f"{'~' if any(usage.relative for usage in self.usages) else ''}{size_text(allocated)} allocated"
        )
        return f"{text} · {size_text(reserved)} reserved" if reserved >= 0 else text

    def _levels(self, size_bytes: Ints, most: int) -> Ints:
        """A chart's top eighth stays empty, to part it from the line above."""
        return ints(np.maximum(np.rint(size_bytes.clip(0) / self.top_bytes * most), size_bytes > 0))

    def legend(self) -> Text:
        keys = (("▃▇", _RESERVED), " reserved  ", ("▃▇", _ALLOCATED), " allocated  ")
        return Text.assemble(*keys, ("on one scale, each cell at its highest", palette.DIM))


def memory_rows(run: Run, lane: int) -> list[rows.Row]:
    spans, captures = run.drawn_lanes[lane].spans, run.drawn_lanes[lane].captures
    usages = [usage for capture in captures for usage in read_usage(run, capture)]
    usages = [usage for usage in usages if usage.device != HOST] or usages
    top_bytes = max([1, *(int(max(each.allocated.max(), each.reserved.max())) for each in usages)])
    has_reserved = any(usage.reserved.max() > UNKNOWN for usage in usages)
    lines = range(0 if has_reserved else 1, _TRACK_LINES if usages else 0)
    return [MemoryRow((lane,), f"memory:{line}", usages, spans, line, top_bytes) for line in lines]
