"""What a joined log timed that no trace shows. It names what the driver did between two phases."""

from collections.abc import Iterable
from typing import NamedTuple

from rl_insight_tui.analysis.account import thresholds
from rl_insight_tui.analysis.series.costs import is_model
from rl_insight_tui.analysis.series.tree import timer_tree
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.text import duration
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.store.run import NONE, Lane, Run

_TIMERS_NAMED = 3


class DriverTimer(NamedTuple):
    name: str
    mean_ns: int


@memoize
def _timers_before(run: Run) -> dict[str | None, list[DriverTimer]]:
    """Returns the untraced timers, by the traced phase that follows them in the step."""
    found: dict[str | None, list[DriverTimer]] = {}
    if (log := run.log) and log.is_joined and log.shown_rows:
        waiting: list[DriverTimer] = []
        of_a_model = {timer.name for timer in log.timers.timers if is_model(log, timer)}
        timers = timer_tree(run, log).drop_nulls("phase").filter("stacked")
        for name, phase, mean_ns in timers.select("name", "phase", "mean_ns").rows():
            if phase in run.phases:
                found.setdefault(phase, []).extend(waiting)
                waiting = []
            elif phase != ROLLOUT and name not in of_a_model:  # That is a model's work, recorded or not.
                waiting.append(DriverTimer(name, mean_ns))
        found.setdefault(None, []).extend(waiting)
    return found


def _fitting(timers: Iterable[DriverTimer], idle_ns: int) -> list[DriverTimer]:
    """Returns the longest of the timers that make a fair part of the idle time, and fit in it."""
    least_ns, most_ns = thresholds.WORTH_SAYING * idle_ns, thresholds.TIMER_FACTOR * idle_ns
    fitting = [timer for timer in timers if least_ns <= timer.mean_ns <= most_ns]
    return sorted(fitting, key=lambda timer: -timer.mean_ns)[:_TIMERS_NAMED]


def listed(timers: Iterable[DriverTimer]) -> str:
    return ", ".join(f"{name} {duration(mean_ns)}" for name, mean_ns in timers)


def timers_of_the_step(run: Run, driver_ns: int) -> str:
    """Lists the driver's timers, as in `reward 2.00 s, adv 310 ms`. It is empty without a log."""
    return listed(_fitting((timer for own in _timers_before(run).values() for timer in own), driver_ns))


def timers_at(run: Run, lane: Lane, start_ns: int, end_ns: int) -> list[DriverTimer]:
    """Returns the timers that fit one stretch between phases, the longest first."""
    spans, known = lane.spans, _timers_before(run)
    index = spans.index_at((start_ns + end_ns) // 2) if known else None
    if index is None or spans.phase[index] != NONE:
        return []
    following = index + 1
    while following < len(spans) and spans.phase[following] == NONE:
        following += 1
    in_step = following < len(spans) and spans.step[following] == spans.step[index]
    phase = run.phase_name(int(spans.phase[following])) if in_step else None
    # A phase that the log does not time, such as the optimizer's, has no place in its order.
    return _fitting(known.get(phase, known.get(None, ())), end_ns - start_ns)
