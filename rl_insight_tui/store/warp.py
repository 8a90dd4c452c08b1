"""A lane with its times moved, to draw a replay or to set two runs side by side."""

from collections.abc import Callable
from dataclasses import fields, replace

from rl_insight_tui.base.intervals import Intervals, Ints
from rl_insight_tui.store.run import Lane, Spans
from rl_insight_tui.store.timeline import Timeline


def warped(lane: Lane, kept: Intervals, move: Callable[[Ints, Ints], tuple[Ints, Ints]]) -> Lane:
    """Cuts the lane to `kept`, and moves each interval's start and end. Its events stay where they were."""

    def moved(time: Intervals) -> Intervals:
        return Intervals.of(*move(time.starts, time.ends))

    def moved_spans(spans: Spans) -> Spans:
        starts_ns, ends_ns = move(spans.starts, spans.ends)
        order = starts_ns.argsort(kind="stable")
        order = order[(ends_ns > starts_ns)[order]]
        return Spans(
            starts_ns[order],
            ends_ns[order],
            spans.phase[order],
            spans.step[order],
            spans.step_inferred[order],
        )

    lane = lane.within(kept)
    return replace(
        lane,
        timeline=Timeline(*(moved(getattr(lane.timeline, each.name)) for each in fields(Timeline))),
        spans=moved_spans(lane.spans),
        unknown_spans=moved_spans(lane.unknown_spans),
        profiler_time=moved(lane.profiler_time),
    )
