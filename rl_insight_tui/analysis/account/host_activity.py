"""What the host was doing in a lane's gaps. This reads events, once for any number of gaps."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.analysis.account import thresholds
from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints
from rl_insight_tui.formats.event_names import is_data_loader
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns, capture_columns
from rl_insight_tui.store.run import Lane, Run

_CALLS = (Kind.OPERATOR, Kind.PYTHON, Kind.LAUNCH, Kind.HOST_COMM)


class Activity(NamedTuple):
    name: str
    share: float  # of the gap
    is_work: bool  # an operator, and not a runtime call, a collective or a frame that may be waiting


def host_activity(run: Run, lane: Lane, start_ns: int, end_ns: int) -> Activity | None:
    found = host_activities(run, lane, Intervals.between(start_ns, end_ns))
    return found[0] if found else None


def host_activities(run: Run, lane: Lane, gaps: Intervals) -> list[Activity | None]:
    """Returns for each gap the deepest call or inner range that covers most of it."""
    found: list[Activity | None] = [None] * len(gaps)
    middles_ns = gaps.middles_ns
    for capture in lane.captures:
        bounds_ns = capture.start_ns - run.origin_ns, capture.end_ns - run.origin_ns
        first, stop = middles_ns.searchsorted(bounds_ns).tolist()
        for rows in _stretches(gaps, first, stop, capture):
            for row, activity in enumerate(_in_capture(run, capture, gaps.where(rows)), rows.start):
                found[row] = found[row] or activity
    return found


def _stretches(gaps: Intervals, first: int, stop: int, capture: Capture) -> list[slice]:
    """Returns the gaps from `first` to `stop`, parted where they lie far apart."""
    apart_ns = np.diff(gaps.starts[first:stop])
    is_far = apart_ns * thresholds.WINDOWS_READ > capture.end_ns - capture.start_ns
    cuts = [first, *(first + 1 + np.flatnonzero(is_far)).tolist(), stop]
    return [slice(low, high) for low, high in pairwise(cuts) if high > low]


def _in_capture(run: Run, capture: Capture, gaps: Intervals) -> list[Activity | None]:
    counts: list[Ints] = []

    def wants(label: Label) -> bool:
        # A phase covers any gap in it, which says nothing, unless it only loads data.
        if label.kind is Kind.ANNOTATION:
            return is_data_loader(label.name) or not (label.name in run.phases or known_stage(label.name))
        return label.kind in _CALLS

    def covers_any(events: Columns) -> NDArray[np.bool_]:
        counts.append(np.bincount(events.label, minlength=len(events.labels)))
        low, high = _covered(events, gaps)
        return high > low

    events = capture_columns(run, capture, wants, (int(gaps.starts[0]), int(gaps.ends[-1])), covers_any)
    if not len(events.label):
        return [None] * len(gaps)
    events = events.where(_drives(events.labels, sum(counts, ints(0)))[events.label])
    events = events.where(np.lexsort((-events.event, events.end_ns - events.start_ns)))
    labels = [events.labels[each] for each in events.label.tolist()]
    low, high = _covered(events, gaps)
    deepest = _first_covering(low, high, len(gaps))
    is_launch = np.array([label.kind is Kind.LAUNCH for label in labels], bool)
    callers = _first_covering(low, np.where(is_launch, low, high), len(gaps))
    starts_ns, ends_ns = (np.append(column, 0)[deepest] for column in (events.start_ns, events.end_ns))
    shares = (np.minimum(ends_ns, gaps.ends) - np.maximum(starts_ns, gaps.starts)) / gaps.lengths_ns

    def activity(row: int, caller: int, share: float) -> Activity | None:
        if row == len(labels):
            return None
        label, name = labels[row], labels[row].name
        if caller not in (row, len(labels)) and labels[caller].track == label.track:
            name = f"{labels[caller].name} > {name}"  # a runtime call says little without its caller
        return Activity(name, share, label.kind is Kind.OPERATOR)

    return list(map(activity, deepest.tolist(), callers.tolist(), shares.tolist()))


def _drives(labels: list[Label], counts: Ints) -> NDArray[np.bool_]:
    """Tells the labels of driving threads. With stacks, a helper thread's frame covers every gap."""
    calls = Counter[str]()
    for index in np.flatnonzero(counts).tolist():
        calls[labels[index].track] += 0 if labels[index].kind is Kind.PYTHON else int(counts[index])
    least = thresholds.DRIVING_SHARE * max(calls.values())
    return np.array([label.kind is not Kind.PYTHON or calls[label.track] >= least for label in labels])


def _covered(events: Columns, gaps: Intervals) -> tuple[Ints, Ints]:
    """Returns for each event the first gap that it mostly covers, and the one after the last."""
    low, high = gaps.ends.searchsorted(events.start_ns, "right"), gaps.starts.searchsorted(events.end_ns)

    def falls_short(row: Ints) -> NDArray[np.bool_]:
        starts_ns, ends_ns = gaps.starts[row % len(gaps)], gaps.ends[row % len(gaps)]
        covered_ns = np.minimum(events.end_ns, ends_ns) - np.maximum(events.start_ns, starts_ns)
        return np.asarray(2 * covered_ns <= ends_ns - starts_ns)

    return low + falls_short(low), high - falls_short(high - 1)


def _first_covering(low: Ints, high: Ints, count: int) -> Ints:
    """Returns for each of `count` places the first range that holds it, or else the number of ranges.

    Any range is two overlapping blocks of a power of two, and each size of block is handed down to the next.
    """
    rows = np.flatnonzero(high > low)
    levels = np.log2(high[rows] - low[rows]).astype(np.int64)
    first = np.full(count, len(low))
    for level in range(int(levels.max(initial=0)), -1, -1):
        size, own = 1 << level, rows[levels == level]
        first[size:] = np.minimum(first[size:], first[:-size])
        np.minimum.at(first, concat([low[own], high[own] - size]), concat([own, own]))
    return first
