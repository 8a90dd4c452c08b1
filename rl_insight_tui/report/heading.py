"""The line that names a run, and the shares of its time beside it."""

from collections.abc import Collection, Iterable

import numpy as np
import polars as pl

from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.analysis.summary import DURATION_NS, state_totals, step_bounds
from rl_insight_tui.base.text import duration, many, numbered, percent, plural, rate
from rl_insight_tui.frameworks.phases import SHUT_DOWN, START_UP
from rl_insight_tui.frameworks.timers import ENV_STEP
from rl_insight_tui.report.document import Heading
from rl_insight_tui.report.styled import STRONG, Styled
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import STATES

_MOSTLY_STEPS, _MOSTLY_CAPTURED = 0.9, 0.97
_STRETCHES_NAMED = 2
RAY_OVERHEAD = "Ray overhead"


def worth_a_look(run: Run) -> tuple[int, int]:
    """Returns the steps' bounds. A profiler's warm-up or Ray's start-up can fill half the screen."""
    if len(steps := step_bounds(run.step_spans)) and not run.is_log_only:
        start_ns, end_ns = steps.select(pl.min("start_ns"), pl.max("end_ns")).row(0)
        return max(start_ns, run.start_ns), min(end_ns, run.end_ns)
    return run.start_ns, run.end_ns


def run_line(run: Run, with_length: bool = True) -> Styled:
    if not (lanes := run.drawn_lanes):
        return Styled(run.name, STRONG)
    hosts = {lane.host for lane in lanes if lane.host}
    steps = run.spans["step"].drop_nulls().unique().to_list()
    are_ranks = all(lane.rank is not None for lane in lanes)
    facts = [plural(len(lanes), "rank" if are_ranks else "lane")] if are_ranks or len(lanes) > 1 else []
    if any(lane.host_only and lane.has_states and not lane.is_actor for lane in lanes):
        facts.append("host-only" if all(lane.host_only for lane in lanes) else "some host-only")
    if len(hosts) > 1:
        facts.append(plural(len(hosts), "host"))
    if (log := run.log) and run.is_log_only and (log.is_paced or (log.timers.covers != 1).any()):
        return Styled.joined(" · ", [Styled(run.name, STRONG), *_strided_facts(log, with_length)])
    if steps:
        facts.append(numbered("step", steps))
    if with_length and run.is_log_only:
        facts.append(_logged_length(run.end_ns - run.start_ns, len(steps)))
    elif with_length:
        length_ns, (start_ns, end_ns) = run.end_ns - run.start_ns, worth_a_look(run)
        is_mostly_steps = end_ns - start_ns >= _MOSTLY_STEPS * length_ns
        facts.append(duration(length_ns) if is_mostly_steps else f"{duration(length_ns)} in all")
    return Styled.joined(" · ", [Styled(run.name, STRONG), *facts])


def _logged_length(time_ns: int, steps: int) -> str:
    """Words the sum of a log's steps, which may be far less than its job's wall clock."""
    return f"{duration(time_ns)} of steps" if steps > 1 else duration(time_ns)


def named_steps(run: Run, steps: Collection[int]) -> str:
    """Names steps, as in `steps 6-10`. A log's row that stands for several steps is named by all of them."""
    if not run.is_log_only or not (log := run.log):
        return numbered("step", steps)
    noun = log.timers.whole.name if log.is_paced and log.timers.whole.name != ENV_STEP else "step"
    if (log.timers.covers == 1).all():
        return numbered(noun, steps)
    rows = np.flatnonzero(np.isin(log.steps, list(steps)))
    stretches = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else []
    ends = (dict.fromkeys([log.first_steps[each[0]], log.steps[each[-1]]]) for each in stretches)
    named = ["-".join(f"{step:,}" for step in each) for each in ends]
    more = " and more" if len(named) > _STRETCHES_NAMED else ""
    return f"{many(noun)} {', '.join(named[:_STRETCHES_NAMED])}{more}"


def _strided_facts(log: Log, with_length: bool) -> list[str]:
    """Returns the steps and the length of a log whose rows stand for several steps.

    Such a log's lane has one step for each row, and so is shorter than the run.
    """
    shown = log.timers.only(log.shown_rows)
    last, count = shown.steps[-1], round(shown.covers.sum())
    first = int(log.first_steps[log.shown_rows[0]])
    noun = log.timers.whole.name
    if log.is_quick:
        facts = [
            plural(count, noun) if first <= 1 else f"{many(noun)} {first:,}-{last:,}",
            f"{rate(1e9 * count / shown.total_ns)} a second",
        ]
    else:
        facts = [f"{many(noun)} {first}-{max(last, first + count - 1)}" if count > 1 else f"{noun} {last}"]
    return [*facts, _logged_length(shown.total_ns, count)] if with_length else facts


def _shares(times_ns: Iterable[int]) -> dict[str, str]:
    times_ns = list(times_ns)
    pairs = zip(STATES, times_ns, strict=True)
    return {state: percent(time_ns, sum(times_ns)) for state, time_ns in pairs if time_ns}


def worded(shares: dict[str, str], gap: str = "  ") -> str:
    return gap.join(f"{name} {share}" for name, share in shares.items())


def state_shares(times_ns: Iterable[int], gap: str = "  ") -> str:
    """Returns `compute 54%  comm 9%  idle 37%`, without the states that do not occur."""
    return worded(_shares(times_ns), gap)


def run_shares(run: Run) -> dict[str, str]:
    """Returns each state's share of the steps, if there are any. Ray's start-up and shut-down never count."""
    spans, cost = run.spans, ray.overhead(run)
    if len(in_steps := spans.filter(pl.col("step").is_not_null(), pl.col("idle_ns").is_not_null())):
        spans = in_steps
    if cost:
        spans = spans.filter(~pl.col("phase").is_in([START_UP, SHUT_DOWN]).fill_null(False))
    shares = _shares(state_totals(spans).values())
    return shares | {RAY_OVERHEAD: f"{cost.share:.1%}"} if cost else shares


def shares_are_of(run: Run) -> str:
    """Says what the run's shares are of, where they differ from those of one pool's whole step."""
    if len({lane.pool for lane in run.lanes if lane.has_states}) > 1:
        return "all pools: "
    step_ns, captured_ns = (
        each.drop_nulls("step").select(DURATION_NS.sum()).item() for each in (run.lane_steps, run.spans)
    )
    return "captured: " if run.has_states and captured_ns < _MOSTLY_CAPTURED * step_ns else ""


def ray_overhead(run: Run) -> str:
    """Returns the one share that the account's bar does not have."""
    return f"{RAY_OVERHEAD} {cost.share:.1%}" if (cost := ray.overhead(run)) else ""


def run_heading(run: Run) -> Heading:
    return Heading(run_line(run), shares_are_of(run) + worded(run_shares(run)) if run.has_states else "")
