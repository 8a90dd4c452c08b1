"""The calls that make the host wait for the device, and the idle time that follows them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.kernels.launches import (
    Launched,
    are,
    distinct,
    enclosing,
    labels_of,
    launched_work,
    thread_of,
)
from rl_insight_tui.analysis.kernels.totals_by_key import Answer, EventTotals
from rl_insight_tui.analysis.scope import OnProgress, Scope, captures_in, unwatched
from rl_insight_tui.base.intervals import NEVER_NS, Intervals, Ints, locate
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import percent
from rl_insight_tui.formats.event_names import always_blocks, is_async_copy, is_pageable
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.formats.torch.operators import OPERATOR_PREFIX
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns, capture_columns
from rl_insight_tui.store.run import Lane, Run

_KEYS = pl.Schema(dict.fromkeys(("name", "operator", "frame"), pl.String()))
# Frames that only pass a call on: the one to change is further out.
_PLUMBING = regex(r"<built-in|nn\.Module: |(?:.*/)?torch(?:_npu)?/")


class Syncs(NamedTuple):
    calls: Columns  # by start
    idle_ns: Ints  # from each call's end to the next kernel
    lost_ns: Ints  # the same, but no more than the lead that the host gave up by waiting


def _may_block(label: Label) -> bool:
    return label.kind is Kind.LAUNCH and (always_blocks(label.name) or is_async_copy(label.name))


def _blocking_calls(
    run: Run, capture: Capture, window_ns: tuple[int, int] | None
) -> tuple[Columns, Launched | None]:
    calls = capture_columns(run, capture, _may_block, window_ns)
    if not len(calls.event):
        return calls, None
    launched = launched_work(run, capture, window_ns)
    work = launched.work
    pageable = work.link[are(work, lambda label: label.kind is Kind.COPY and is_pageable(label.name))]
    blocks = are(calls, lambda label: always_blocks(label.name)) | np.isin(
        calls.link, pageable[pageable >= 0]
    )
    calls = calls.where(blocks)
    return calls.where(calls.start_ns.argsort(kind="stable")), launched


def find_syncs(run: Run, lane: Lane, capture: Capture, window_ns: tuple[int, int] | None = None) -> Syncs:
    calls, launched = _blocking_calls(run, capture, window_ns)
    if launched is None or not len(calls.event):
        return Syncs(calls, calls.event, calls.event)
    timeline, spans = lane.timeline, lane.spans
    # Copies do not end the wait: a blocking call is often followed by another's small copy.
    kernels = (timeline.compute, timeline.comm)
    resumed_ns = np.minimum(*(_next_busy_ns(busy, calls.end_ns) for busy in kernels))
    waited_ns = np.add(*(busy.time_within(calls.start_ns, calls.end_ns) for busy in kernels))
    until_ns = np.minimum(resumed_ns, run.end_ns).clip(min=calls.end_ns)
    idle_ns = timeline.states_within(calls.end_ns, until_ns)[3]

    # Between two phases the device would have had nothing to do anyway.
    drained_ns = np.maximum(*(_last_busy_ns(busy, calls.end_ns) for busy in kernels))
    before, after = (locate(spans.starts, spans.ends, times_ns) for times_ns in (drained_ns - 1, resumed_ns))
    counts = (before == after) & (after >= 0)
    # A watchdog or an output thread may wait all it likes.
    launchers = {thread_of(calls.labels[label].track) for label in np.unique(launched.calls.label).tolist()}
    counts &= are(calls, lambda label: not launchers or thread_of(label.track) in launchers)
    # Of the calls before one kernel, the one that waited longest emptied the queue.
    order = np.lexsort((calls.end_ns, -waited_ns, ~counts, resumed_ns))
    counts[order[1:][np.diff(resumed_ns[order]) == 0]] = False
    idle_ns = np.where(counts, idle_ns, 0)
    return Syncs(calls, idle_ns, np.minimum(idle_ns, waited_ns))


def _next_busy_ns(busy: Intervals, times_ns: Ints) -> Ints:
    index = busy.ends.searchsorted(times_ns, "right")
    starts_ns = busy.starts[index.clip(max=len(busy) - 1)] if len(busy) else times_ns
    return np.where(index < len(busy), np.maximum(starts_ns, times_ns), NEVER_NS)


def _last_busy_ns(busy: Intervals, times_ns: Ints) -> Ints:
    index = busy.starts.searchsorted(times_ns) - 1
    return np.where(index >= 0, busy.ends[index] if len(busy) else times_ns, -NEVER_NS)


def _is_caller(label: Label) -> bool:
    return label.kind is Kind.OPERATOR or (label.kind is Kind.PYTHON and not _PLUMBING.match(label.name))


def _is_aten(label: Label) -> bool:
    return label.kind is Kind.OPERATOR and label.name.startswith(OPERATOR_PREFIX)


def callers(run: Run, capture: Capture, calls: Columns) -> tuple[list[tuple[str | None, ...]], Ints]:
    """Returns the distinct rows of call, operator and frame, and which of them each call is."""
    operator, frame = np.full((2, len(calls.event)), -1)
    for part, nest, innermost in enclosing(run, capture, calls, _is_caller):
        # The user wrote the outermost of aten::item and aten::_local_scalar_dense.
        is_aten = are(nest.events, _is_aten)
        is_inner = np.append(is_aten, False)[nest.parent]
        is_operator = are(nest.events, lambda label: label.kind is Kind.OPERATOR)
        operator[part] = labels_of(nest, nest.nearest(is_operator & ~is_inner, innermost))
        frame[part] = labels_of(nest, nest.nearest(~is_operator, innermost))
    cases, position = distinct(calls.label, operator, frame)
    return [tuple(None if at < 0 else calls.labels[at].name for at in case) for case in cases], position


def by_sync(scope: Scope, report: OnProgress = unwatched) -> Answer:
    """Returns the blocking calls, the costliest first."""
    event_totals = EventTotals(scope, _KEYS, ["idle_ns", "lost_ns"])
    waits: defaultdict[Lane, list[Intervals]] = defaultdict(list)
    for lane, capture, spans in captures_in(scope, report):
        if capture.summary.host_only:
            continue
        calls, idle_ns, lost_ns = find_syncs(scope.run, lane, capture, scope.range_ns)
        if len(calls.event):
            if scope.range_ns:
                idle_ns = np.minimum(idle_ns, (scope.range_ns[1] - calls.end_ns).clip(min=0))
            waits[lane].append(Intervals.of(calls.start_ns, calls.end_ns))
            cases, position = callers(scope.run, capture, calls)
            key = event_totals.keys.numbers(cases, len(cases))[position]
            event_totals.add(
                capture, spans, calls, key, idle_ns=idle_ns, lost_ns=np.minimum(lost_ns, idle_ns)
            )
    rows = event_totals.frame().sort("lost_ns", descending=True, maintain_order=True)
    if rows.is_empty():
        return Answer(rows, ["No call that blocks the host was recorded here."])
    times = {lane: scope.time_of(lane) for lane in scope.lanes if lane.has_states and not lane.host_only}
    waited_ns = sum((Intervals.union(waits[lane]) & time).total_ns for lane, time in times.items())
    share = waited_ns / max(1, sum(time.total_ns for time in times.values()))
    note = (
        f"A thread of the host waits in these calls for {percent(share)} of the captured time, "
        "which is no loss while the device works. Only the idle time after it can be."
    )
    return Answer(rows, [note])
