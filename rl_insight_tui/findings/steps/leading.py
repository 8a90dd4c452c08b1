"""Which of a log's losses its verdict leads with. It needs no built run, so a list of runs can ask too."""

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.account import plain_name
from rl_insight_tui.analysis.series.costs import own_steps_ns, parts_of
from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.analysis.series.usual import counted_rows, usual_rows
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import median
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.collapse import COLLAPSE, course
from rl_insight_tui.findings.steps.loss import Loss
from rl_insight_tui.findings.steps.rules import losses
from rl_insight_tui.findings.steps.speed import harmless_change
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.store.log import Log


def _share(log: Log, loss: Loss, rows: Ints) -> float:
    covers = log.timers.covers[rows]
    return float(loss.lost_ns[rows] @ covers) / max(float(log.timers.whole.spent[rows] @ covers), 1)


def leading_change(log: Log) -> Loss | None:
    """A collapse; else the largest slowdown that lasts or that cost much; else what grows, such as memory."""
    changes = [each for each in losses(log) if each.course in (Course.SHIFT, Course.DRIFT) and each.matters]
    changes = [each for each in changes if each.may_lead]
    rows, last = counted_rows(log), usual_rows(log)[-thresholds.MIN_LEVEL_STEPS :]

    def weight(loss: Loss) -> tuple[bool, float]:
        now = median(loss.lost_ns[last] / np.maximum(own_steps_ns(log)[last], 1))
        return loss.kind == COLLAPSE, max(now, _share(log, loss, rows))

    large = [e for e in changes if e.shown_in is not None or weight(e)[1] >= thresholds.LEADING_SHARE]
    return max(large, key=weight, default=None)


def largest_loss(log: Log) -> Loss | None:
    """The largest avoidable loss that is no lasting change. A steady one is judged in the usual steps."""
    rows = counted_rows(log)
    shares = {
        loss: _share(
            log, loss, np.intersect1d(rows, usual_rows(log)) if loss.course is Course.STEADY else rows
        )
        for loss in losses(log)
        if loss.matters and loss.course in (Course.STEADY, Course.SPIKE)
    }
    largest = max(shares, key=shares.__getitem__, default=None)
    return largest if largest and shares[largest] >= thresholds.LEADING_SHARE else None


def leading_loss(log: Log) -> Loss | None:
    """It is None where the main thing to say is how a usual step divides."""
    return (leading_change(log) or largest_loss(log)) if log.kept else None


def pace_change(log: Log) -> str:
    """Says that the usual step is well apart from the early ones, which is no loss but is a change."""
    rows, usual = counted_rows(log), usual_rows(log)
    if log.is_paced:
        return harmless_change(log)
    if len(rows) < 2 * thresholds.MIN_LEVEL_STEPS or not len(usual):
        return ""
    early, times_ns = rows[: len(rows) // 4], own_steps_ns(log)
    early_ns, usual_ns = median(times_ns[early]), median(times_ns[usual])
    if early[-1] >= usual[0] or max(early_ns, usual_ns) <= thresholds.SPED_UP_FACTOR * min(
        early_ns, usual_ns
    ):
        return ""
    is_quicker = usual_ns < early_ns
    if not is_quicker and largest_loss(log):  # The verdict then names no usual step.
        return ""
    text = f"steps {log.first_steps[early[0]]}-{log.steps[early[-1]]} took {duration(early_ns)}"
    for part in parts_of(log):
        before_ns, after_ns = median(part.took_ns[early]), median(part.took_ns[usual])
        if part.phase and (before_ns - after_ns) / (early_ns - usual_ns) > 1 / 2:
            moved = f"{'fell' if is_quicker else 'rose'} from {duration(before_ns)} to {duration(after_ns)}"
            text += f"; {plain_name(log, part.phase)} {moved}"
            break
    before, after = (median(log.logged(Key.LENGTH_MEAN)[each]) for each in (early, usual))
    longer, shorter = (before, after) if is_quicker else (after, before)
    if longer >= thresholds.SPED_UP_FACTOR * shorter > 0:
        text += f"; responses went from {amount(before)} to {amount(after)} tokens"
    return f"it has {'sped up' if is_quicker else 'slowed'}: {text}"


def length_change(log: Log) -> str:
    """Says how responses moved, where the whole run is one row or they shrank too early to show a fall."""
    if not log.has(Key.LENGTH_MEAN):
        return ""
    if len(log.steps) == 1:
        return course(log.framework.logs, log.series)
    rows, lengths = counted_rows(log), log.logged(Key.LENGTH_MEAN)
    if len(rows) < 2 * thresholds.MIN_LEVEL_STEPS:
        return ""
    first, later = lengths[rows[0]], lengths[rows[thresholds.MIN_LEVEL_STEPS :]]
    if not 0 < thresholds.EARLY_FALL_FACTOR * median(later) <= first or (later > first / 2).any():
        return ""
    step, now = log.steps[rows[0]], amount(median(later))
    return f"responses fell from {amount(first)} tokens to {now} soon after step {step}"
