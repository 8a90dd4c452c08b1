"""A policy that collapsed: its responses or its reward fell away, and did not come back."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import own_steps_ns
from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import SIGMA, Floats, mad, mean, median, rolling_median
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.loss import Loss
from rl_insight_tui.frameworks.log_rules import Key, LogRules
from rl_insight_tui.frameworks.series import MAX_VALUE, Series
from rl_insight_tui.store.log import Log

COLLAPSE, NO_SIGNAL = "collapse", "no_signal"


class _Fall(NamedTuple):
    """Rows of the log: those at the level before, and those from halfway down."""

    before: Ints
    since: Ints
    late: Ints


def _fall(values: Floats, rows: Ints) -> _Fall | None:
    """How a series came down from its highest level to its last."""
    rows, least = rows[~np.isnan(values[rows])], thresholds.MIN_LEVEL_STEPS
    if len(rows) < least + thresholds.MIN_STEPS:
        return None
    level = rolling_median(values[rows], 5)
    peak, last = int(level.argmax()), median(values[rows[-thresholds.MIN_STEPS :]])
    first = int(np.flatnonzero(level >= (level[peak] + last) / 2)[-1]) + 1
    if first < least or first > len(rows) - thresholds.MIN_STEPS:
        return None
    before = rows[max(0, peak - least) : min(first, peak + least + 1)]
    return _Fall(before, rows[first:], rows[first:][-2 * least :])


def _change(values: Floats, fall: _Fall) -> float:
    """From before a fall to its end, in units of a single step's noise."""
    known = values[~np.isnan(values)]
    if np.isnan(values[fall.before]).all() or np.isnan(values[fall.late]).all():
        return np.nan
    before, after = median(values[fall.before]), median(values[fall.late])
    noise = max(mad(np.diff(known)) / np.sqrt(2), mad(values[fall.before])) * SIGMA
    return float((after - before) / max(noise, thresholds.LEAST_NOISE * abs(before), 1e-9))


def _run_away(lengths: Floats, fall: _Fall) -> bool:
    """Whether responses grew far longer, as those of a policy that no longer stops do."""
    is_longer = median(lengths[fall.late]) >= thresholds.RUNAWAY_FACTOR * median(lengths[fall.before])
    return is_longer and _change(lengths, fall) >= thresholds.COLLAPSE_DEVIATIONS


def _is_large(rewards: Floats, fall: _Fall) -> bool:
    before, after = median(rewards[fall.before]), median(rewards[fall.late])
    return before - after >= thresholds.COLLAPSED_REWARD_SHARE * max(abs(before), abs(after))


def _collapse(lengths: Floats, rewards: Floats, rows: Ints) -> _Fall | None:
    may_have_halved = 2 * np.fmin.reduce(lengths) <= max(np.fmax.reduce(lengths), 1)
    if (
        may_have_halved
        and (fall := _fall(lengths, rows))
        and _change(lengths, fall) <= -thresholds.COLLAPSE_DEVIATIONS
    ):
        left, moved = (
            median(lengths[fall.late]) / max(median(lengths[fall.before]), 1),
            _change(rewards, fall),
        )
        # Shorter responses that earn as much are what a length penalty is for.
        if left <= thresholds.COLLAPSED_LENGTH_SHARE and moved <= -thresholds.COLLAPSE_DEVIATIONS:
            return fall
        if left <= thresholds.VANISHED_LENGTH_SHARE and not moved > 0:
            return fall
        # The longest responses may have come early, before the policy earned much.
        last = fall._replace(before=rows[rows < fall.since[0]][-len(fall.late) :])
        is_halved = 2 * median(lengths[last.late]) <= median(lengths[last.before])
        if (
            is_halved
            and _is_large(rewards, last)
            and _change(rewards, last) <= -thresholds.COLLAPSE_DEVIATIONS
        ):
            return last
    if not (fall := _fall(rewards, rows)) or not (moved := _change(rewards, fall)) < 0:
        return None
    before, after = median(rewards[fall.before]), median(rewards[fall.late])
    if _is_large(rewards, fall) and moved <= -thresholds.REWARD_ALONE_DEVIATIONS:
        return fall
    is_gone = abs(after) <= thresholds.VANISHED_LENGTH_SHARE * before and len(fall.since) > len(fall.before)
    is_clear = moved <= -thresholds.COLLAPSE_DEVIATIONS
    return fall if is_clear and (is_gone or _run_away(lengths, fall)) else None


def _in_steps(rules: LogRules, series: Series, key: Key) -> Floats:
    column = rules.column(series, key)
    values = series.at(column, series.steps) if column else np.full(len(series.steps), np.nan)
    return np.where(np.abs(values) < MAX_VALUE, values, np.nan)


def losses(log: Log) -> Iterator[Loss]:
    rules, series, nothing_ns = log.framework.logs, log.series, np.zeros(len(log.steps))
    lengths, rewards, rows = log.logged(Key.LENGTH_MEAN), log.logged(Key.REWARD), ints(log.kept)
    steps, times_ns, noun = log.steps, own_steps_ns(log), log.timers.whole.name
    if is_whole_run := len(rows) == len(steps) == 1:  # Only its total was timed, but each step was logged.
        steps = series.steps
        lengths, rewards = (_in_steps(rules, series, key) for key in (Key.LENGTH_MEAN, Key.REWARD))
        rows, times_ns = np.arange(len(steps)), np.full(len(steps), times_ns[0])
    kept = ints(log.kept)
    shown = series.where((series.steps >= log.first_steps[kept[0]]) & (series.steps <= log.steps[kept[-1]]))
    found = _diverged(rules, shown, noun) or _collapsed(steps, lengths, rewards, times_ns, rows, noun)
    found = found or (None if is_whole_run else _never_stopping(log, rewards))
    if found:
        message, step = found
        advice = (
            f"Read some responses from after {noun} {step}, and go back to a checkpoint from well before it."
        )
        since = kept if is_whole_run else kept[log.steps[kept] >= step]
        yield Loss(COLLAPSE, nothing_ns, None, message, advice, course=Course.SHIFT, shown_in=since)
    elif message := _without_signal(rules, shown):
        advice = (
            "Check the reward functions on some responses, and whether the prompts are too hard or too easy."
        )
        yield Loss(NO_SIGNAL, nothing_ns, None, message, advice, shown_in=kept)


def recorded(rules: LogRules, series: Series, noun: str) -> str:
    """What rows that have no times say of the policy, as a clause. It is empty if they say nothing."""
    lengths, rewards, at_cap = (
        _in_steps(rules, series, k) for k in (Key.LENGTH_MEAN, Key.REWARD, Key.AT_CAP)
    )
    rows = np.arange(len(lengths))
    found = _diverged(rules, series, noun) or _collapsed(
        series.steps, lengths, rewards, np.zeros(len(rows)), rows, noun
    )
    if told := found[0] if found else _without_signal(rules, series):
        return told
    text, capped = course(rules, series), mean(at_cap)
    return (
        f"{text}; {percent(capped)} of responses run to the length cap"
        if text and capped >= thresholds.MANY_AT_CAP
        else text
    )


def course(rules: LogRules, series: Series) -> str:
    """How reward and length moved, as a clause. It is empty for too few rows."""
    facts, (lengths, rewards) = [], (_in_steps(rules, series, key) for key in (Key.LENGTH_MEAN, Key.REWARD))
    for name, values, unit in (("the reward", rewards, ""), ("responses", lengths, " tokens")):
        if count := len(known := values[~np.isnan(values)]) // 4:
            facts.append(
                f"{name} went from {amount(mean(known[:count]))} to {amount(mean(known[-count:]))}{unit}"
            )
    return f"from its first quarter to its last, {' and '.join(facts)}" if facts else ""


def _diverged(rules: LogRules, series: Series, noun: str) -> tuple[str, int] | None:
    """A gradient that was a number and then never again. Half precision overflows now and then by design."""
    column = rules.column(series, Key.GRADIENT)
    if not column or (rules.update_prefix and column.name.startswith(rules.update_prefix)):
        return None  # An update's number would be taken for a step's.
    if not len(numbers := np.flatnonzero(np.isfinite(column.values))):
        return None
    if len(column.rows) - numbers[-1] <= thresholds.LEAST_ROWS_WITHOUT_GRADIENT:
        return None
    # An overflow is certain only where there were numbers in nearly all rows before.
    if len(numbers) < thresholds.NO_SIGNAL_SHARE * (numbers[-1] + 1):
        return None
    step = int(series.steps[column.rows[numbers[-1] + 1]])
    return f"training diverged near {noun} {step}: the gradient's norm has been NaN or infinite since", step


def _never_stopping(log: Log, rewards: Floats) -> tuple[str, int] | None:
    """Since some step nearly every response runs to the cap, as few did before, and earns less for it."""
    rows, least = ints(log.kept), thresholds.MIN_LEVEL_STEPS
    capped = log.logged(Key.AT_CAP)[rows]
    at = int(np.flatnonzero(~(capped >= thresholds.ALL_AT_CAP)).max(initial=-1)) + 1
    if min(at, len(rows) - at) < least or not median(capped[:at]) < thresholds.MANY_AT_CAP:
        return None
    early, since, own_ns = (
        rows[:at][capped[:at] < thresholds.MANY_AT_CAP][-2 * least :],
        rows[at:],
        own_steps_ns(log),
    )
    high, low, step = median(rewards[early]), median(rewards[since]), int(log.steps[rows[at]])
    if not high - low > thresholds.COLLAPSED_REWARD_SHARE * abs(high):
        return None
    message = (
        f"the policy collapsed near step {step}: since then nearly every response runs to the length cap, "
        f"and the reward fell from {amount(high)} to {amount(low)}"
    )
    if (after_ns := median(own_ns[since])) > thresholds.SHIFT_FACTOR * (before_ns := median(own_ns[early])):
        message += f"; a step went from {duration(before_ns)} to {duration(after_ns)}"
    return message, step


def _without_signal(rules: LogRules, series: Series) -> str:
    """Responses that all earn the same have no advantage over each other."""
    equal, spread = (rules.column(series, key) for key in (Key.EQUAL_REWARDS, Key.REWARD_SPREAD))
    if not (equal or spread):
        return _without_reward(rules, series)
    shares = equal.values if equal else 1.0 * (spread.values == 0) if spread else np.zeros(0)
    if (
        len(shares) < thresholds.LEAST_ROWS_WITHOUT_GRADIENT
        or not thresholds.NO_SIGNAL_SHARE <= shares.mean() <= 1
    ):
        return ""
    where = (
        f"for {percent(shares.mean())} of the prompts"
        if equal
        else f"in {percent(shares.mean())} of the steps"
    )
    reward = median(_in_steps(rules, series, Key.REWARD))
    usually = "" if np.isnan(reward) else f" (the usual mean is {amount(reward)})"
    return f"{where}, all responses got the same reward{usually}, which teaches nothing"


def _without_reward(rules: LogRules, series: Series) -> str:
    """Where no spread is logged, a mean of exactly 0 in most steps says as much of a policy that writes."""
    reward, gradient, loss = (rules.column(series, key) for key in (Key.REWARD, Key.GRADIENT, Key.LOSS))
    if not reward or not (learnt := gradient or loss) or not rules.column(series, Key.LENGTH_MEAN):
        return ""
    # Distillation has no reward, and centred rewards have that mean, and both learn all the same.
    if len(reward.rows) < thresholds.MIN_LEVEL_STEPS or median(learnt.values) != 0:
        return ""
    if (share := (reward.values == 0).mean()) < thresholds.NO_SIGNAL_SHARE:
        return ""
    return f"in {percent(share)} of the steps the mean reward was exactly 0, so it teaches nothing"


def _collapsed(
    steps: Ints, lengths: Floats, rewards: Floats, times_ns: Floats, rows: Ints, noun: str
) -> tuple[str, int] | None:
    # Where no length is logged the policy writes no responses, and such a reward rises and falls by nature.
    if np.isnan(lengths).all() or not (fall := _collapse(lengths, rewards, rows)):
        return None
    (tokens, now), (high, low), (before_ns, after_ns) = (
        (median(each[fall.before]), median(each[fall.late])) for each in (lengths, rewards, times_ns)
    )
    facts, step = [], int(steps[fall.since[0]])
    if is_shorter := now < tokens / thresholds.SHIFT_FACTOR:
        facts.append(f"responses fell from {tokens:,.0f} tokens to {now:,.0f}")
    if _change(rewards, fall) <= -thresholds.COLLAPSE_DEVIATIONS:
        facts.append(f"the reward {'' if facts else 'fell '}from {amount(high)} to {amount(low)}")
    if is_longer := _run_away(lengths, fall):
        facts.append(f"responses grew from {tokens:,.0f} tokens to {now:,.0f}")
    message = f"the policy collapsed near {noun} {step}: {' and '.join(facts)}"
    is_slower = is_longer and after_ns > before_ns * thresholds.SHIFT_FACTOR
    if is_slower or (is_shorter and after_ns < before_ns / thresholds.SHIFT_FACTOR):
        message += f", which is why a {noun} went from {duration(before_ns)} to {duration(after_ns)}"
    return message, step
