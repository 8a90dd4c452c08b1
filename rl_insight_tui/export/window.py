"""A run cut to a stretch of time."""

from dataclasses import replace

from rl_insight_tui.assemble.log_steps import with_narrowed_logs
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.run import Lane, Run


def kept_time(run: Run, lane: Lane, capture: Capture) -> Intervals:
    """What the filters and the window have left of a capture."""
    own = Intervals.between(capture.start_ns - run.origin_ns, capture.end_ns - run.origin_ns)
    return own & lane.timeline.captured


def is_whole(capture: Capture, kept: Intervals) -> bool:
    return kept.total_ns == capture.end_ns - capture.start_ns


def within(run: Run, start_ns: int, end_ns: int) -> Run:
    """As with a filter, the rest counts as not captured."""
    window, lanes = Intervals.between(start_ns, end_ns), []
    for lane in run.lanes:
        starts_ns, ends_ns = (times.clip(start_ns, end_ns) for times in (lane.spans.starts, lane.spans.ends))
        spans = replace(lane.spans, starts=starts_ns, ends=ends_ns).where(ends_ns > starts_ns)
        cut = replace(lane, timeline=lane.timeline.within(window), spans=spans)
        if captures := tuple(capture for capture in cut.captures if len(kept_time(run, cut, capture))):
            lanes.append(replace(cut, captures=captures))
    return with_narrowed_logs(replace(run, lanes=tuple(lanes)))
