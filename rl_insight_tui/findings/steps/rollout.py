"""What a synchronous run loses inside generation: to its longest responses, to tools and to scoring.

These are ceilings, since a log cannot tell how much of a wait a fix would leave. Beside another pool they
are hidden, and only the wait for that pool is lost.
"""

from collections.abc import Callable, Iterator

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.account import of_usual
from rl_insight_tui.analysis.series.rollout import TOOLS, Rollout, rollout_of
from rl_insight_tui.analysis.series.usual import usual_rows
from rl_insight_tui.base.stats import Floats, mean, median
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings.steps.loss import Loss, ceiling, in_rows
from rl_insight_tui.store.log import Log

LONG_TAIL, TOOL_WAIT = "long_tail", "tool_wait"
OVERLAP = "`whatif PATH --overlap-rollout` says what an overlap with training would save."


def _tail(rollout: Rollout, part: Rollout, average: Callable[[Floats], float]) -> str:
    """Words the evidence of a run's tail, with the figures of a part of its steps."""
    if rollout.has_tail:
        slowest, done = (duration(average(each)) for each in (part.engine_max_ns, part.engine_mean_ns))
        return f"the slowest trajectory takes {slowest}, and the mean one is done in {done}"
    # A longest response that never changes cannot be seen to move the time.
    verb = "probably waits for" if rollout.is_pinned else "follows"
    longest, usual = average(part.max_length), average(part.mean_length)
    return f"{verb} the longest response ({longest:,.0f} tokens) and not the mean one ({usual:,.0f})"


def long_tail(log: Log) -> Iterator[Loss]:
    rollout = rollout_of(log)
    if rollout.is_async or (tail_ns := rollout.tail_ns()) is None:
        return
    # The verdict speaks of the usual step, and the finding of the mean one.
    message = _tail(rollout, rollout, mean)
    if not rollout.has_tail:
        message = f"generation {message}"
    elif (longest := mean(rollout.max_length)) > (usual := mean(rollout.mean_length)):
        message += f" (the longest response has {longest:,.0f} tokens and the mean {usual:,.0f})"
    tail = _tail(rollout, Rollout(log, usual_rows(log)), median)
    short = f"generation takes {of_usual(log, in_rows(log, rollout.rows, rollout.generation_ns))}: "
    short += tail if rollout.has_tail else f"it {tail}"
    advice = f"{rollout.tail_advice()} {OVERLAP}"
    yield ceiling(log, LONG_TAIL, rollout.rows, tail_ns, rollout.generating, message, advice, short)


def pauses(log: Log) -> Iterator[Loss]:
    rollout = rollout_of(log)
    if rollout.is_async or not rollout.has_pauses:
        return
    generation_ns = mean(rollout.generation_ns)
    for name, usual_ns, slowest_ns, gain_ns in rollout.pauses():
        if not np.fmax(usual_ns, slowest_ns) >= thresholds.TOOLS_SHARE * generation_ns > 0:
            continue
        within = f"for {name}, in a generation of {duration(generation_ns)}"
        message = f"the mean trajectory waits {duration(usual_ns)} {within}"
        if slowest_ns > thresholds.TAIL_FACTOR * np.nan_to_num(usual_ns):
            message = f"the slowest trajectory waits {duration(slowest_ns)} {within}"
            message += f"; the mean one waits {duration(usual_ns)}" if usual_ns >= 0 else ""
        what = "the tools" if name == TOOLS else "scoring"
        advice = f"Speed {what} up, serve more calls at once, or give them a time limit."
        short = (
            f"waiting for {name} holds generation up by {of_usual(log, in_rows(log, rollout.rows, gain_ns))}"
        )
        if name == TOOLS and (turns := rollout.about_turns()):
            message, short = f"{message}; {turns}", f"{short}; {turns}"
        yield ceiling(log, TOOL_WAIT, rollout.rows, gain_ns, rollout.generating, message, advice, short)
