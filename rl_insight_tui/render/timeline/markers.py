"""The rows under a lane that hold no events of a duration: curves, instants, memory and sampled GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
import polars as pl
from rich.segment import Segment
from rich.text import Text

from rl_insight_tui.analysis.markers import Curve, counters, instants, requests
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.text import percent, plural, size_text
from rl_insight_tui.formats.memory import HOST, UNKNOWN
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.gpus import GpuRow, gpu_rows
from rl_insight_tui.render.clipping import clip, fitted
from rl_insight_tui.render.timeline.cells import HEIGHTS
from rl_insight_tui.render.timeline.rows import Canvas, Drawing, Row
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.charts import sampling
from rl_insight_tui.store.memory import NOTHING, Usage, read_usage
from rl_insight_tui.store.run import Run, Spans

INSTANT = "▲"
_CURVE = palette.bar(palette.INKS.index("#afd75f"))


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() and abs(value) < 1e9 else f"{value:.4g}"


@dataclass(frozen=True, eq=False)
class CurveRow(Row):
    curve: Curve

    @cached_property
    def _limits(self) -> tuple[float, float]:
        return min(0.0, float(np.nanmin(self.curve.values))), float(np.nanmax(self.curve.values))

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        low, high = self._limits
        shares = (self.curve.highest(canvas.view.edges_ns) - low) / (high - low or 1)
        levels = np.nan_to_num(np.maximum(np.rint(shares * 7), shares > 0), nan=-1).astype(int).tolist()
        line = [
            Segment("".join(f" {HEIGHTS} "[level] for level in own), _CURVE if is_known else palette.PLAIN)
            for is_known, own in groupby(levels, lambda level: level >= 0)
        ]
        return Drawing([line], f" {self.curve.name}", "", palette.DIM)

    def is_worth_a_line(self, start_ns: int, end_ns: int) -> bool:
        times_ns = self.curve.times_ns
        held, begun = times_ns.searchsorted([start_ns, end_ns], "right").tolist()
        return begun > held or (held > 0 and not np.isnan(self.curve.values[held - 1]))

    def at_cursor(self, view: Viewport) -> str:
        value = float(self.curve.highest(ints(view.cursor_cell_ns))[0])
        reading = "was not recorded here" if np.isnan(value) else f"{_amount(value)} {self.curve.unit}"
        return f"{self.curve.name} {reading}".rstrip()

    def legend(self) -> Text:
        low, high = map(_amount, self._limits)
        return Text.assemble(
            ("▃▇", _CURVE),
            f" {self.curve.name}, {low} to {high} {self.curve.unit}  ",
            ("each cell at its highest", palette.DIM),
        )


@dataclass(frozen=True, eq=False)
class InstantRow(Row):
    times_ns: Ints
    names: pl.Series

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        firsts, columns = self.times_ns.searchsorted(canvas.view.edges_ns), canvas.view.columns
        counts = np.diff(firsts)
        hit = [*np.flatnonzero(counts).tolist(), columns]
        text = " " * hit[0]
        for column, following in pairwise(hit):
            if room := following - column - 1:
                count = f"×{counts[column]:,}" if counts[column] > 1 else ""
                label = count or fitted(self.names[int(firsts[column])], room)
            text += INSTANT + (clip(label if len(label) <= room else "", room) if room else "")
        return Drawing([[Segment(text, palette.DIM)]], " instants", "", palette.DIM)

    def is_worth_a_line(self, start_ns: int, end_ns: int) -> bool:
        return bool(self.times_ns.searchsorted(start_ns) < self.times_ns.searchsorted(end_ns))

    def at_cursor(self, view: Viewport) -> str:
        first, last = self.times_ns.searchsorted(view.cursor_cell_ns).tolist()
        names = self.names[first:last].unique(maintain_order=True).head(3)
        return f"{plural(last - first, 'instant')}: {', '.join(names)}" if last > first else "no instant here"

    def legend(self) -> Text:
        return Text(f"{INSTANT} an event with no duration  {INSTANT}×9 nine in one cell")


@dataclass(frozen=True, eq=False)
class SampledRow(Row):
    """A GPU's use under the phases of a log."""

    gpu: GpuRow

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        line = list(map(Segment, *self.gpu.cells(canvas.view.edges_ns, canvas.painter.colours)))
        use = self._use(canvas.view.start_ns, canvas.view.end_ns)
        return Drawing([line], f" {self.gpu.label}", use, palette.PLAIN if self.gpu.is_ours else palette.DIM)

    def _use(self, *bounds_ns: int) -> str:
        use = float(self.gpu.use(ints(bounds_ns))[0])
        return "-" if np.isnan(use) else percent(use)

    def at_cursor(self, view: Viewport) -> str:
        return f"{self.gpu.label} in use: {self._use(*view.cursor_cell_ns)}, {sampling(self.gpu.log)}"


def sampled_rows(run: Run) -> dict[int, list[Row]]:
    if not (run.log and run.is_log_only):
        return {}
    rows = sorted(gpu_rows(run.log), key=lambda row: not row.is_ours)
    return {0: [SampledRow((0,), f"gpu:{row.label}", row) for row in rows]}


def request_rows(run: Run, number: int) -> list[Row]:
    curve = requests(run, run.drawn_lanes[number])
    return [CurveRow((number,), "requests", curve)] if curve else []


def marker_rows(run: Run, number: int, window_ns: tuple[int, int] | None) -> list[Row]:
    lane = run.drawn_lanes[number]
    rows: list[Row] = [
        CurveRow((number,), f"counter:{curve.name}", curve) for curve in counters(run, lane, window_ns)
    ]
    if len(found := instants(run, lane, window_ns)):
        rows.append(InstantRow((number,), "instants", ints(found["start_ns"]), found["name"]))
    return rows


ALLOCATED_ROW_KEY = "memory:1"
_RESERVED_LINE, _TRACK_LINES = 0, 3
_ALLOCATED, _RESERVED = palette.bar(palette.INKS.index("#af87ff")), palette.bar(palette.NO_PHASE_SLOT)


@dataclass(frozen=True, eq=False)
class MemoryRow(Row):
    """A line of the memory track. The first charts reserved memory, and two more chart allocated memory."""

    usages: Sequence[Usage]
    spans: Spans
    line: int  # from the top
    top_bytes: int

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        allocated, reserved = self.highest(canvas.view.edges_ns)
        if self.line == _RESERVED_LINE:
            sizes, style, levels = reserved, _RESERVED, self._levels(reserved, 7)
        else:
            sizes, style, levels = allocated, _ALLOCATED, self._levels(allocated, 15)
            if self.line == 1:  # This is the upper of the chart's two lines.
                levels = levels - 8
        glyphs = " " + HEIGHTS
        cells = zip((sizes > UNKNOWN).tolist(), levels.clip(0, 8).tolist(), strict=True)
        line = [
            Segment("".join(glyphs[level] for _, level in same), style if is_known else palette.PLAIN)
            for is_known, same in groupby(cells, lambda cell: cell[0])
        ]
        label = ("reserved", "allocated", f"0-{size_text(self.top_bytes)}")[self.line]
        return Drawing([line], f" {label}", "", palette.DIM)

    def highest(self, edges_ns: Ints) -> tuple[Ints, Ints]:
        """Returns the most allocated and reserved bytes in each cell, or NOTHING."""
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
        """Returns each size's height. A chart's top eighth stays empty, to part it from the line above."""
        return ints(np.maximum(np.rint(size_bytes.clip(0) / self.top_bytes * most), size_bytes > 0))

    def legend(self) -> Text:
        keys = (("▃▇", _RESERVED), " reserved  ", ("▃▇", _ALLOCATED), " allocated  ")
        return Text.assemble(*keys, ("on one scale, each cell at its highest", palette.DIM))


def memory_rows(run: Run, lane: int) -> list[Row]:
    spans, captures = run.drawn_lanes[lane].spans, run.drawn_lanes[lane].captures
    usages = [usage for capture in captures for usage in read_usage(run, capture)]
    usages = [usage for usage in usages if usage.device != HOST] or usages
    top_bytes = max([1, *(int(max(each.allocated.max(), each.reserved.max())) for each in usages)])
    has_reserved = any(usage.reserved.max() > UNKNOWN for usage in usages)
    lines = range(0 if has_reserved else 1, _TRACK_LINES if usages else 0)
    return [MemoryRow((lane,), f"memory:{line}", usages, spans, line, top_bytes) for line in lines]
