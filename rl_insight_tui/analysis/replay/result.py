"""A run's steps as measured, as replayed unchanged, and as predicted with a change."""

from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.analysis.replay import thresholds
from rl_insight_tui.analysis.replay.apply_change import times_with
from rl_insight_tui.analysis.replay.change import NO_CHANGE, Change
from rl_insight_tui.analysis.replay.graph import Graph, Times, can_replay as can_replay, graph_of
from rl_insight_tui.analysis.waits.pace import pace_of
from rl_insight_tui.analysis.waits.pools import lacks_ranks
from rl_insight_tui.assemble.coverage import incomplete_steps
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.store.run import NONE, Run


class Replay(msgspec.Struct, frozen=True, eq=False):
    steps: pl.DataFrame  # step, measured_ns, replayed_ns, predicted_ns. A run with no steps has one null
    bound: bool = False  # the real step would be this long at least
    has_unseen_waits: bool = False  # the change would move waits that the graph does not hold
    covers: Floats | None = None  # how many steps each row stands for, where a log's rows have several

    def _mean_ns(self, times_ns: pl.Series) -> int:
        if self.covers is None:
            return round(int(times_ns.sum()) / len(times_ns))
        return round(float(np.average(ints(times_ns), weights=self.covers)))

    def mean_ns(self, column: str) -> int:
        return self._mean_ns(self.steps[column])

    def _median_ns(self, column: str) -> int:
        return round(float(np.median(ints(self.steps[column]))))

    @property
    def measured_ns(self) -> int:
        return self._median_ns("measured_ns")

    @property
    def replayed_ns(self) -> int:
        return self._median_ns("replayed_ns")

    @property
    def predicted_ns(self) -> int:
        return self._median_ns("predicted_ns")

    @property
    def error(self) -> float:
        """Returns how much longer the unchanged replay takes than the run did, as a share."""
        measured_ns, replayed_ns = (int(self.steps[name].sum()) for name in ("measured_ns", "replayed_ns"))
        return (replayed_ns - measured_ns) / max(measured_ns, 1)

    @property
    def is_trusted(self) -> bool:
        return abs(self.error) <= thresholds.MAX_ERROR and not self.has_unseen_waits

    @property
    def saves_ns(self) -> int | None:
        """Returns the saving on the mean step.

        Two replays are compared, so that their common error is no saving.
        """
        saved_ns = self.steps["replayed_ns"] - self.steps["predicted_ns"]
        return self._mean_ns(saved_ns) if self.is_trusted else None


def replay(run: Run, change: Change = NO_CHANGE) -> Replay:
    """Replays a run with a change.

    The run must pass `can_replay`, and hold the lanes and phases that the change names.
    """
    graph = graph_of(run)
    if change.overlap_rollout:
        whole_ns, rest_ns = _with_and_without_rollout(graph, change)
        predicted_ns = np.maximum(rest_ns, whole_ns - rest_ns)
    else:
        predicted_ns = times_of(graph, change).steps_ns
    steps = pl.DataFrame(
        {
            "step": pl.Series(graph.steps).replace(NONE, None),
            "measured_ns": graph.measured_ns,
            "replayed_ns": graph.unchanged.steps_ns,
            "predicted_ns": predicted_ns,
        }
    )
    steps = steps.filter(~pl.Series(np.isin(graph.steps, _incomplete(graph))))
    is_bound = (
        change.is_bound or (change.free_comm and _may_hold_waits(graph)) or _may_hide_slower(graph, change)
    )
    return Replay(steps, is_bound, _has_unseen_waits(graph, change))


def _may_hide_slower(graph: Graph, change: Change) -> bool:
    """Whether a rank that was not recorded may be the slowest, once the recorded ones are even."""
    return change.evens_ranks and lacks_ranks(graph.run, pace_of(graph.run).lanes[0])


def _has_unseen_waits(graph: Graph, change: Change) -> bool:
    """Whether the saving depends on waits that cannot be seen.

    Unmatched calls keep their length. If some lanes spend longer in them than others, that may be waiting. No
    prediction is given if it depends on which of the two it is.
    """
    if not change.evens_ranks:
        return False
    lane_steps = graph.lane_steps
    if (
        graph.segments.comm_ns.sum()
        <= thresholds.UNKNOWN_COMM_SHARE * (lane_steps.end_ns - lane_steps.start_ns).sum()
    ):
        return False
    change = replace(change, overlap_rollout=False)
    savings_ns = [
        times_with(graph, NO_CHANGE, as_waits).steps_ns.sum()
        - times_with(graph, change, as_waits).steps_ns.sum()
        for as_waits in (False, True)
    ]
    return bool(savings_ns[1] - savings_ns[0] > thresholds.MAX_ERROR * graph.measured_ns.sum())


def _incomplete(graph: Graph) -> list[int]:
    """Returns the steps that the mean step leaves out, unless they are all that there is."""
    pools = {lane.pool for lane in pace_of(graph.run).lanes}
    steps = {step for pool, step in incomplete_steps(graph.run) if pool in pools}
    return [] if steps.issuperset(graph.steps.tolist()) else list(steps)


def times_of(graph: Graph, change: Change) -> Times:
    """Returns the times under a change.

    An overlapped rollout keeps only the part that the rest of the step cannot hide.
    """
    if change.overlap_rollout:
        whole_ns, rest_ns = (int(each.sum()) for each in _with_and_without_rollout(graph, change))
        change = _with_rollout_scaled(graph, change, max(0, 1 - rest_ns / max(whole_ns - rest_ns, 1)))
    return graph.unchanged if change.is_empty else times_with(graph, change)


def _with_rollout_scaled(graph: Graph, change: Change, factor: float) -> Change:
    scale = ((ROLLOUT, factor),) if ROLLOUT in graph.run.phases else ()
    return replace(change, scale=change.scale + scale, overlap_rollout=False)


def _with_and_without_rollout(graph: Graph, change: Change) -> tuple[Ints, Ints]:
    whole, rest = (times_with(graph, _with_rollout_scaled(graph, change, factor)) for factor in (1, 0))
    return whole.steps_ns, rest.steps_ns


def _may_hold_waits(graph: Graph) -> bool:
    """Whether communication with ranks that were not recorded may be waiting, which no
    faster link removes.
    """
    unknown_ns = graph.segments.comm_ns.sum() + graph.members.filter(~pl.col("is_known"))["lag_ns"].sum()
    return bool(
        unknown_ns
        > thresholds.UNKNOWN_COMM_SHARE * (graph.lane_steps.end_ns - graph.lane_steps.start_ns).sum()
    )
