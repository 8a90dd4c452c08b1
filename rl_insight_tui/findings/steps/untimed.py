"""Time that passed by a log's clock, and that none of its timers covers."""

from collections.abc import Iterator

import numpy as np

from rl_insight_tui.base.stats import mean, median
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.steps.loss import Loss, in_rows
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.frameworks.timers import UNTIMED
from rl_insight_tui.store.log import Log

KIND = "untimed"


def losses(log: Log) -> Iterator[Loss]:
    """What is so in the usual step. A single long pause is a slow step."""
    timer, rows = log.timers.timer(UNTIMED), list(log.kept)
    if not timer or not (usual_ns := median(timer.spent[rows])):
        return
    step_ns = median(log.timers.whole.spent[rows])
    message = (
        f"the clock shows {duration(step_ns)} a step, and {duration(usual_ns)} of it "
        f"({percent(usual_ns, step_ns)}) is in no timer"
    )
    advice = hint(log.framework, "untimed")
    if (batches := mean(log.logged(Key.GEN_BATCHES)[rows])) > 1:
        message += f"; a step generates {batches:.2g} batches, and only the last is timed"
        advice = hint(log.framework, "gen_batches")
    lost_ns = in_rows(log, rows, np.minimum(timer.spent[rows], usual_ns))
    yield Loss(KIND, lost_ns, None, message, advice, is_ceiling=True)
