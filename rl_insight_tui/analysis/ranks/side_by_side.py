"""The ranks side by side at one instant, or in one phase."""

from collections.abc import Sequence

import polars as pl

from rl_insight_tui.analysis.summary import phase_times
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.store.run import NONE, Lane, Run

_AT_INSTANT = pl.Schema(
    {
        "lane": pl.String(),
        "rank": pl.Int64(),
        "host": pl.String(),
        "step": pl.Int64(),
        "phase": pl.String(),
        "state": pl.String(),
        "since_ns": pl.Int64(),  # how long the state has lasted
        "until_ns": pl.Int64(),  # how long it goes on
        "phase_left_ns": pl.Int64(),
    }
)
NOT_CAPTURED = "not captured"


def state_bounds(lane: Lane, time_ns: int) -> tuple[str, int, int] | None:
    """Returns the state at an instant, and from when to when it holds, without listing the lane's gaps."""
    timeline = lane.timeline
    state = timeline.state_at(time_ns) if lane.has_states else None
    if state is None:
        return None
    own = timeline.captured if state == "idle" else getattr(timeline, state)
    index = own.ends.searchsorted(time_ns, "right")
    start_ns, end_ns = int(own.starts[index]), int(own.ends[index])
    if state == "idle":
        for work in (timeline.compute, timeline.comm, timeline.copy):
            after = int(work.starts.searchsorted(time_ns, "right"))
            start_ns = max(start_ns, int(work.ends[after - 1])) if after else start_ns
            end_ns = min(end_ns, int(work.starts[after])) if after < len(work) else end_ns
    return state, start_ns, end_ns


def lanes_at(run: Run, lanes: Sequence[Lane], time_ns: int) -> pl.DataFrame:
    def row(lane: Lane) -> tuple[object, ...]:
        who, spans = (lane.label, lane.rank, lane.host), lane.spans
        index = spans.index_at(time_ns)
        if index is None:
            return (*who, None, None, NOT_CAPTURED, None, None, None)
        step, phase, end_ns = ints([spans.step[index], spans.phase[index], spans.ends[index]]).tolist()
        held = state_bounds(lane, time_ns)
        state = (held[0], time_ns - held[1], held[2] - time_ns) if held else (None, None, None)
        return (*who, None if step == NONE else step, run.phase_name(phase), *state, end_ns - time_ns)

    return pl.DataFrame([row(lane) for lane in lanes], _AT_INSTANT, orient="row")


def phase_by_lane(run: Run, phase: str, step: int | None) -> pl.DataFrame:
    """Returns each lane's times in one phase of one step, the most own time first."""
    spans = run.spans.filter(pl.col("phase") == phase, pl.col("step").eq_missing(step))
    return phase_times(spans).sort("own_ns", descending=True, maintain_order=True)
