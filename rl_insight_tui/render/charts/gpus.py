"""A row for each sampled GPU."""

from functools import cached_property

import msgspec
import numpy as np
from rich.style import Style

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import parts_of
from rl_insight_tui.analysis.series.gpus import Gpu, gpus_of, part_at, run_gpus
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.columns import EIGHTHS, running
from rl_insight_tui.report.styled import PhaseColours
from rl_insight_tui.store.log import Log

_UNUSED = "·"


class GpuRow(msgspec.Struct, frozen=True, eq=False, dict=True):
    log: Log
    gpu: Gpu
    is_ours: bool  # by its use. The log does not say which GPUs the run had

    @property
    def label(self) -> str:
        return self.gpu.label

    @cached_property
    def _running(self) -> Floats:
        return running(self.gpu.use)

    def use(self, edges_ns: Ints) -> Floats:
        """Returns the mean of the samples between each two edges, or else the nearest one.

        It is NaN if none is near.
        """
        times_ns, found = self.gpu.times_ns, self.gpu.times_ns.searchsorted(edges_ns)
        counts, middles_ns = np.diff(found), (edges_ns[1:] + edges_ns[:-1]) // 2
        before, after = (found[:-1] - 1).clip(0), found[:-1].clip(max=len(times_ns) - 1)
        nearest = np.where(middles_ns - times_ns[before] < times_ns[after] - middles_ns, before, after)
        is_near = np.abs(times_ns[nearest] - middles_ns) <= thresholds.GPU_SAMPLE_REACH * self.gpu.interval_ns
        held = np.where(is_near, self.gpu.use[nearest], np.nan)
        return np.where(counts > 0, np.diff(self._running[found]) / np.maximum(counts, 1), held)

    def cells(self, edges_ns: Ints, colours: PhaseColours) -> tuple[list[str], list[Style]]:
        """Returns the row's glyphs and styles.

        A cell has its phase's colour where it is short enough to lie in one.
        """
        use, log = self.use(edges_ns), self.log
        middles_ns, (ends_ns, lengths_ns) = (edges_ns[1:] + edges_ns[:-1]) // 2, _step_ends(log)
        rows = ends_ns.searchsorted(middles_ns, "right").clip(max=len(ends_ns) - 1)
        inks = [palette.ink(colours.slot(part.phase)) for part in parts_of(log)]
        # For the row as a whole, or one column in a phase's colour would look like an event.
        is_close = np.median(lengths_ns[rows] / np.maximum(1, np.diff(edges_ns))) >= 4
        styles = [
            palette.DIM if not self.is_ours else inks[part] if is_close else palette.PLAIN
            for part in part_at(log, rows, middles_ns).tolist()
        ]
        use[(middles_ns < 0) | (middles_ns > ends_ns[-1])] = np.nan
        glyphs = [
            " " if n != n else EIGHTHS[max(1, round(n * 7))] if n >= 0.02 else _UNUSED for n in use.tolist()
        ]
        return glyphs, styles


@memoize
def _step_ends(log: Log) -> tuple[Ints, Ints]:
    return log.timers.lengths_ns.cumsum(), log.timers.lengths_ns


@memoize
def gpu_rows(log: Log) -> list[GpuRow]:
    ours = run_gpus(log)
    return [GpuRow(log, gpu, gpu in ours) for gpu in gpus_of(log)]
