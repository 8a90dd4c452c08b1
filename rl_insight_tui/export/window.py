"""A run cut to a stretch of time."""

from dataclasses import replace

from rl_insight_tui.assemble.logs.joining import with_narrowed_logs
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.run import Lane, Run


def kept_time(run: Run, lane: Lane, capture: Capture) -> Intervals:
    """Returns what the filters and the window have left of a capture."""
    own = Intervals.between(capture.start_ns - run.origin_ns, capture.end_ns - run.origin_ns)
    return Intervals.union([own & lane.timeline.captured, own & lane.timeline.unknown])


def is_whole(capture: Capture, kept: Intervals) -> bool:
    return kept.total_ns == capture.end_ns - capture.start_ns


def within(run: Run, start_ns: int, end_ns: int) -> Run:
    """Returns the run inside a window. As with a filter, the rest counts as not captured."""
    window, lanes = Intervals.between(start_ns, end_ns), []
    if run.log_lane:
        return with_narrowed_logs(replace(run, log_lane=run.log_lane.within(window)))
    for lane in run.lanes:
        cut = lane.within(window)
        if captures := tuple(capture for capture in cut.captures if len(kept_time(run, cut, capture))):
            lanes.append(replace(cut, captures=captures))
    return with_narrowed_logs(replace(run, lanes=tuple(lanes)))
