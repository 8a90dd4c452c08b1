"""One logged step against the usual one, which is the median of the steps around it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import comparable_rows, own_steps_ns
from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.base.stats import median
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.loss import SLOW_STEP, Loss, in_rows
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.thresholds import LEAST_RUN_NS
from rl_insight_tui.store.log import Log

_PARTS_NAMED = 3


class Comparison(NamedTuple):
    message: str
    extra_ns: float  # over the usual step. It is 0 unless the step was slow
    usual_step: int  # the one nearby that is most like the usual


def against_usual(log: Log, row: int) -> Comparison | None:
    """Compares a step with the whole log, whatever the filters. It is None if there are too few others."""
    reach = thresholds.NEIGHBOURS // 2
    others = comparable_rows(log, range(max(0, row - 4 * reach), min(len(log.steps), row + 4 * reach)))
    others = others[np.abs(others - row).argsort(kind="stable")]
    # The step counts among its neighbours, as it does where spikes are found.
    near, noun = (
        others[(np.abs(others - row) <= reach) | (np.arange(len(others)) <= reach)],
        log.timers.whole.name,
    )
    if len(near) < thresholds.MIN_STEPS:
        return None
    own_ns, timers = own_steps_ns(log), [t for t in log.timers.timers if t.phase and t.stacked]
    usual_ns, took_ns = median(own_ns[near]), own_ns[row]
    factor = took_ns / max(usual_ns, 1)
    message = f"{noun} {log.steps[row]} took {duration(took_ns)}, against the usual {duration(usual_ns)}"
    if not 1 / thresholds.RAISED_FACTOR < factor < thresholds.RAISED_FACTOR:
        pairs = [(t.name, t.spent[row], median(t.spent[near])) for t in timers if not t.occasional]
        rests_ns = (took_ns - sum(p[1] for p in pairs), usual_ns - sum(p[2] for p in pairs))
        pairs += [("time in no timer", rests_ns[0], max(rests_ns[1], 0))] if pairs else []
        shares = sorted(
            (((ns - base_ns) / (took_ns - usual_ns), at) for at, (_, ns, base_ns) in enumerate(pairs))
        )
        parts = [pairs[at] for share, at in shares[::-1][:_PARTS_NAMED] if share >= thresholds.NOTABLE_SHARE]
        listed = ", ".join(
            f"{name} {duration(ns)} against {duration(base_ns)}" for name, ns, base_ns in parts
        )
        message += f": {listed}" if listed else ""
        lengths = log.logged(Key.LENGTH_MEAN)
        if lengths[row] > 0 and (usual := median(lengths[near])):
            message += f"; responses had {amount(lengths[row])} tokens against {amount(usual)}"
    for timer in timers:
        if timer.occasional and timer.spent[row] >= LEAST_RUN_NS:
            message += f"; {timer.name} took another {duration(timer.spent[row])}"
    near = near[near != row]
    usual_step = int(log.steps[near[np.abs(log.timers.whole.spent[near] - usual_ns).argmin()]])
    return Comparison(message, took_ns - usual_ns if factor >= thresholds.SLOW_FACTOR else 0, usual_step)


def step_sentence(log: Log, step: int) -> str:
    """The comparison of a step, as a whole sentence. It is empty where there is none."""
    found = against_usual(log, int(log.steps.searchsorted(step)))
    return f"{found.message[0].upper()}{found.message[1:]}." if found else ""


def asked_step(log: Log) -> Comparison | None:
    """The comparison that `--steps N` asks for."""
    return against_usual(log, log.kept[0]) if len(log.kept) == 1 else None


def losses(log: Log) -> Iterator[Loss]:
    if (found := asked_step(log)) and found.extra_ns:
        hint = (
            f"Compare it with a usual one: `diff PATH --steps {found.usual_step},{log.steps[log.kept[0]]}`."
        )
        lost_ns = in_rows(log, log.kept, np.array([found.extra_ns]))
        yield Loss(SLOW_STEP, lost_ns, None, found.message, hint, course=Course.SPIKE)
