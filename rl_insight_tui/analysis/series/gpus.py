"""Samples of a host's GPUs, laid under the logged phases.

They cover every GPU of the host, other jobs' too. So they describe, and no finding rests on them.
"""

from functools import cached_property

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import parts_of
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats, group_contrast, median
from rl_insight_tui.frameworks.series import GPU_MEMORY, GPU_POWER, GPU_USE
from rl_insight_tui.store.log import Log

GPU_USE_ROWS = pl.Schema(
    {
        "gpu": pl.String(),
        "follows_run": pl.Boolean(),  # its use rises and falls with the logged phases
        "phase": pl.String(),
        "samples": pl.Int64(),
        "use": pl.Float64(),  # these two are shares
        "memory": pl.Float64(),
        "power_watts": pl.Float64(),
    }
)


class Gpu(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Its samples that fall inside a step, in order."""

    label: str
    times_ns: Ints  # on the log's reconstructed lane
    rows: Ints  # of the log
    parts: Ints  # positions in `parts_of(log)`
    use: Floats  # shares
    memory: Floats
    power_watts: Floats
    interval_ns: float  # between two samples

    @cached_property
    def is_in_use(self) -> bool:
        return bool(self.use.mean() >= thresholds.GPU_IN_USE_SHARE)

    @cached_property
    def follows_run(self) -> bool:
        """Whether the phase explains more of its use or its memory than chance would (an F-test)."""
        contrasts = (group_contrast(self.parts, values) for values in (self.use, np.nan_to_num(self.memory)))
        return self.is_in_use and any(
            between > max(thresholds.GPU_PHASE_CONTRAST * within, 1e-6) for between, within in contrasts
        )


@memoize
def gpus_of(log: Log) -> list[Gpu]:
    """A step's time is that of its end, so its phases are laid backwards from there."""
    ends_s, samples, lengths_ns = np.array(log.timers.ends_s), log.samples, log.timers.lengths_ns
    timed = np.flatnonzero(np.isfinite(ends_s))
    if not len(timed) or not samples.columns:
        return []
    timed = timed[ends_s[timed].argsort()]
    rows = timed[ends_s[timed].searchsorted(samples.times_s, "right").clip(max=len(timed) - 1)]
    before_end_ns = (ends_s[rows] - samples.times_s) * 1e9
    is_inside = (before_end_ns > 0) & (before_end_ns <= lengths_ns[rows])
    times_ns = lengths_ns.cumsum()[rows] - ints(np.where(is_inside, before_end_ns, 0).round())
    parts = part_at(log, rows, times_ns)
    names = [name.rpartition("/")[0] for name in samples.names if name.endswith(f"/{GPU_USE}")]
    hosts, gpus = list(dict.fromkeys(name.partition(":")[0] for name in names)), []

    def values(name: str, measure: str) -> Floats:
        found = np.full(len(rows), np.nan)
        if column := samples.column(f"{name}/{measure}"):
            found[column.rows] = column.values
        return np.where(np.isfinite(found), found, np.nan)

    for name in sorted(names, key=lambda name: (hosts.index(name.partition(":")[0]), len(name), name)):
        host, _, number = name.partition(":")
        use = (values(name, GPU_USE) / 100).clip(0, 1)
        if len(own := np.flatnonzero(is_inside & ~np.isnan(use))):
            own = own[times_ns[own].argsort()]
            label = f"gpu{number}" if len(hosts) == 1 else f"host{hosts.index(host) + 1}-gpu{number}"
            interval_ns = median(np.diff(np.sort(samples.times_s[~np.isnan(use)]))) * 1e9
            measured = use[own], values(name, GPU_MEMORY)[own] / 100, values(name, GPU_POWER)[own]
            gpus.append(Gpu(label, times_ns[own], rows[own], parts[own], *measured, interval_ns))
    return gpus


def part_at(log: Log, rows: Ints, times_ns: Ints) -> Ints:
    """The position in `parts_of(log)` of what ran at each time, given the row that holds it."""
    return ints(np.sum([part.starts_ns[rows] <= times_ns for part in parts_of(log)], axis=0) - 1).clip(0)


def gpu_use(log: Log) -> pl.DataFrame:
    """GPU_USE_ROWS: the mean of each GPU's samples in each phase of the steps that pass the filters."""
    phases, frames = pl.Series([part.phase for part in parts_of(log)], dtype=pl.String), []
    for gpu in gpus_of(log):
        measured = {"use": gpu.use, "memory": gpu.memory, "power_watts": gpu.power_watts}
        frames.append(
            pl.DataFrame({"part": gpu.parts, "phase": phases.gather(gpu.parts), **measured}, nan_to_null=True)
            .filter(np.isin(gpu.rows, log.kept))
            .group_by("phase")
            .agg(pl.min("part"), pl.mean(*measured), samples=pl.len())
            .sort("part")
            .with_columns(gpu=pl.lit(gpu.label), follows_run=gpu.follows_run)
            .select(GPU_USE_ROWS.names())
            .cast(GPU_USE_ROWS)
        )
    return pl.concat([GPU_USE_ROWS.to_frame(), *frames])


def run_gpus(log: Log) -> list[Gpu]:
    """Those that seem to be the run's. Where the phases tell none apart, all that were in use."""
    gpus = gpus_of(log)
    return [gpu for gpu in gpus if gpu.follows_run] or [gpu for gpu in gpus if gpu.is_in_use]


def use_by_phase(log: Log) -> list[tuple[str, float]]:
    """Of the run's GPUs together. A phase with few samples gets no figure."""
    # A row of several steps does not say when each phase ran, and a trainer's evaluation follows its row.
    has_later = log.framework.logs.outside_step and any(timer.occasional for timer in log.timers.timers)
    if has_later or (log.timers.covers != 1).any():
        return []
    own = gpu_use(log).filter(pl.col("gpu").is_in([gpu.label for gpu in run_gpus(log)])).drop_nulls("phase")
    use = (pl.col("use") * pl.col("samples")).sum() / pl.sum("samples")
    by_phase = own.group_by("phase", maintain_order=True).agg(use, pl.max("samples"))
    return by_phase.filter(pl.col("samples") >= thresholds.GPU_PHASE_SAMPLES).select("phase", "use").rows()
