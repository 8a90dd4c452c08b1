"""With `--follow`: the newest step against the usual, and how long ago anything arrived."""

import os
import time
from contextlib import suppress
from statistics import median_high
from typing import NamedTuple

import polars as pl
from rich.text import Text

from rl_insight_tui.app.widgets.bars import Bar
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.base.text import duration
from rl_insight_tui.render import palette
from rl_insight_tui.store.run import Run

_USUAL_OF_STEPS = 50  # the latest, so that a lasting change soon becomes the usual
_QUIET_STEPS, _LEAST_QUIET_S = 3, 60  # a checkpoint or a validation may take a step or two
_QUIET_WITHOUT_STEPS_S = 600
_MUCH_SLOWER = 0.2


class Pace(NamedTuple):
    step: int
    took_ns: int
    usual_ns: int | None
    is_whole: bool  # else some of its files may be still to come


@once_each
def pace(run: Run) -> Pace | None:
    steps = (
        run.lane_steps.group_by("step")
        .agg(
            took_ns=pl.max("end_ns") - pl.min("start_ns"),
            longest_ns=(pl.col("end_ns") - pl.col("start_ns")).max(),
        )
        .sort("step")
        .tail(_USUAL_OF_STEPS + 1)
    )
    if steps.is_empty():
        return None
    is_log = run.is_log_only
    *earlier_ns, took_ns = steps["longest_ns" if is_log else "took_ns"].to_list()  # two logs share no clock
    parts = [run.spans.filter(step=step).select("lane", "phase").n_unique() for step in steps["step"].tail(3)]
    is_whole = is_log or parts[-1] >= min(parts[:-1], default=0)
    return Pace(steps["step"][-1], took_ns, median_high(earlier_ns) if earlier_ns else None, is_whole)


def last_written_s(run: Run) -> float:
    """So that a run that ended long before the explorer began is quiet at once."""
    times_s = []
    for path in {each.source.path for each in run.captures} | {each.source.path for each in run.attachments}:
        with suppress(OSError):
            times_s.append(os.stat(path).st_mtime)
    return min(max(times_s, default=time.time()), time.time())


def _ago(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds // 60:.0f} min" if seconds < 7200 else f"{seconds // 3600:.0f} h"


class Live(Bar):
    def text(self, width: int) -> Text:
        arrived_s, newest = self.session.loading.arrived_s, pace(self.session.run)
        if arrived_s is None:
            return Text("Nothing has arrived yet.", palette.DIM)
        parts, quiet_s = [], float(_QUIET_WITHOUT_STEPS_S)
        if newest:
            took = f" {duration(newest.took_ns)}{'' if newest.is_whole else ' so far'}"
            parts.append(Text.assemble((f"step {newest.step}", palette.STRONG), took))
            quiet_s = max(_LEAST_QUIET_S, _QUIET_STEPS * (newest.usual_ns or newest.took_ns) / 1e9)
        if newest and newest.usual_ns:
            more = newest.took_ns / newest.usual_ns - 1
            usual = f"{f'{more:+.0%} on ' * newest.is_whole}the usual {duration(newest.usual_ns)}"
            parts.append(Text(usual, palette.ALERT if more > _MUCH_SLOWER else ""))
        since_s = max(0.0, time.time() - arrived_s)
        if since_s > quiet_s:
            parts.append(Text(f"quiet: no data for {_ago(since_s)}", palette.ALERT))
        else:
            parts.append(Text(f"last data {_ago(since_s)} ago", palette.DIM))
        return Text(" · ").join(parts)
