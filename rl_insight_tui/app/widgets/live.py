"""With `--follow`: the newest step against the usual, and whether the job still moves."""

import time
from statistics import median_high
from typing import NamedTuple

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.analysis.job.watch import ago
from rl_insight_tui.app.widgets.bars import Bar
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.text import duration
from rl_insight_tui.render import palette
from rl_insight_tui.store.run import Run

_USUAL_OF_STEPS = 50  # the latest, so that a lasting change soon becomes the usual
_MUCH_SLOWER = 0.2


class Pace(NamedTuple):
    step: int
    took_ns: int
    usual_ns: int | None
    is_whole: bool  # else some of its files may be still to come


@memoize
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


class Live(Bar):
    def text(self, width: int) -> Text:
        run, watch, now_s = self.session.run, self.session.loading.watch, time.time()
        if (quiet_s := watch.quiet_s(now_s)) is None:
            return Text("Nothing has arrived yet.", palette.DIM)
        parts, found = [], ending(run)
        if newest := pace(run):
            took = f" {duration(newest.took_ns)}{'' if newest.is_whole else ' so far'}"
            parts.append(Text.assemble((f"step {newest.step}", palette.STRONG), took))
        if newest and newest.usual_ns:
            more = newest.took_ns / newest.usual_ns - 1
            usual = f"{f'{more:+.0%} on ' if newest.is_whole else ''}the usual {duration(newest.usual_ns)}"
            parts.append(Text(usual, palette.ALERT if more > _MUCH_SLOWER else ""))
        if found.state is State.FINISHED:
            parts.append(Text(found.state))
        elif found.state.is_bad:
            parts.append(Text(f"{found.state}: {found.brief}", palette.ALERT))
        elif watch.is_stalled(now_s):
            parts.append(Text(f"stalled: no step for {ago(quiet_s)}", palette.ALERT))
        else:
            parts.append(Text(f"{'last step' if newest else 'first data'} {ago(quiet_s)} ago", palette.DIM))
        return Text(" · ").join(parts)
