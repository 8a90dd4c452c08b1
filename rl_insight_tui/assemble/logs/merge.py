"""The rows of a run's files as one series, with one row for each step."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.frameworks.log_rules import LogRules
from rl_insight_tui.frameworks.series import Column, Series

FLOAT32_ERROR = 1e-6  # relative; TensorBoard keeps no more digits
_Entries = tuple[Ints, Floats]  # rows of all the parts laid end to end, and a key's values in them


def _entries_by_key(parts: Sequence[Series]) -> dict[str, Callable[[], _Entries]]:
    """Lazily, so that only one key at a time is copied."""
    found: defaultdict[str, list[tuple[int, Column]]] = defaultdict(list)
    first_row = 0
    for part in parts:
        for column in part.columns:
            found[column.name].append((first_row, column))
        first_row += len(part.steps)

    def entries(own: list[tuple[int, Column]]) -> Callable[[], _Entries]:
        return lambda: (
            concat(ints(c.rows) + first for first, c in own),
            np.concatenate([c.values for _, c in own]),
        )

    return {name: entries(own) for name, own in found.items()}


def _is_last(steps: Ints) -> NDArray[np.bool_]:
    return np.append(steps[1:] != steps[:-1], True)[: len(steps)]


def agree(one: Floats, other: Floats, rules: LogRules) -> NDArray[np.bool_]:
    """Whether values differ by no more than two forms of one log do."""
    return np.isclose(one, other, max(FLOAT32_ERROR, rules.printed_error), rules.precision_ns / 1e9, True)


def _whole_form(parts: Sequence[Series], trust: Sequence[float], rules: LogRules) -> Series | None:
    """The most trusted part, if it has each step once and the others add nothing to it."""
    best = parts[trust.index(max(trust))]
    if len(set(trust)) < len(parts) or not (best.steps[1:] > best.steps[:-1]).all():
        return None
    if len(parts) == 1:
        return best
    own = {column.name: column for column in best.columns}
    is_whole = not (rules.pace_keys and np.isnan(best.times_s).any()) and all(
        best.packed_steps.startswith(part.packed_steps)
        and all(c.name in own and own[c.name].packed_rows.startswith(c.packed_rows) for c in part.columns)
        for part in parts
    )
    names = dict.fromkeys(name for part in parts for name in part.names)
    return Series(best.packed_steps, best.packed_times, [own[name] for name in names]) if is_whole else None


def merged(parts: Sequence[Series], trust: Sequence[float], rules: LogRules) -> tuple[Series, Ints]:
    """The series, and the steps that were done again.

    Of two values, that of the more trusted part wins, and then the later. A row that loses a timer is
    an earlier attempt and goes whole, or its validation would pass for the later attempt's.
    """
    if best := _whole_form(parts, trust, rules):
        return best, ints([])
    steps, times_s = concat(part.steps for part in parts), np.concatenate([part.times_s for part in parts])
    tiers = np.repeat(trust, [len(part.steps) for part in parts])
    place = np.lexsort((np.nan_to_num(times_s), tiers, steps)).argsort()
    by_key, is_kept, again = _entries_by_key(parts), np.ones(len(steps), bool), list[Ints]()

    def in_order(name: str) -> _Entries:
        rows, values = by_key[name]()
        order = place[rows].argsort(kind="stable")
        return rows[order], values[order]

    for name in filter(rules.timer_name, by_key):
        rows, values = in_order(name)
        lost = np.flatnonzero(~_is_last(steps[rows]))
        is_kept[rows[lost]] = bool(rules.pace_keys)  # Its forms differ in what else such a row holds.
        is_echo = agree(values[lost], values[lost + 1], rules)
        is_echo |= bool(rules.pace_keys and rules.validation_key.match(name))  # A script may evaluate again.
        again.append(steps[rows[lost[~is_echo & (tiers[rows[lost]] == tiers[rows[lost + 1]])]]])

    def winners(name: str) -> _Entries:
        rows, values = in_order(name)
        rows, values = rows[is_kept[rows]], values[is_kept[rows]]
        return rows[_is_last(steps[rows])], values[_is_last(steps[rows])]

    rows = place.argsort()
    rows = rows[_is_last(steps[rows])]
    distinct, ends_s = steps[rows], times_s[rows]
    # A step ends when its timers are logged. Keys with a count of their own may share its number.
    for name in sorted(filter(rules.timer_name, by_key), key=lambda key: rules.timer_name(key) in rules.step):
        rows = winners(name)[0]
        ends_s[distinct.searchsorted(steps[rows])] = times_s[rows]
    # Where one key paces the rows, its time counts, from the best form that has a clock.
    for name in [key for key in rules.pace_keys if key in by_key][::-1]:
        rows = in_order(name)[0]
        rows = rows[~np.isnan(times_s[rows])]
        ends_s[distinct.searchsorted(steps[rows])] = times_s[rows]

    def columns() -> Iterator[Column]:
        for name in by_key:
            rows, values = winners(name)
            yield Column.of(name, distinct.searchsorted(steps[rows]), values)

    return Series.of(distinct, ends_s, columns()), np.unique(concat(again))


def merged_samples(parts: Sequence[Series]) -> Series:
    """Samples have times and no steps."""
    times_s = np.concatenate([np.zeros(0), *(part.times_s for part in parts)])
    columns = (Column.of(name, *entries()) for name, entries in _entries_by_key(parts).items())
    return Series.of(np.zeros(len(times_s), np.int64), times_s, columns)
