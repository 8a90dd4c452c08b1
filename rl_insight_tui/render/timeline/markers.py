"""The rows under a lane that hold no events of a duration: curves, instants and sampled GPUs."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
import polars as pl
from rich.segment import Segment
from rich.text import Text

from rl_insight_tui.analysis.markers import Curve, counters, instants, requests
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.text import percent, plural
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.gpus import GpuRow, gpu_rows
from rl_insight_tui.render.clipping import clip, fitted
from rl_insight_tui.render.timeline.cells import HEIGHTS
from rl_insight_tui.render.timeline.rows import Canvas, Drawing, Row
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.charts import sampling
from rl_insight_tui.store.run import Run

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
