"""What a rollout engine did on each lane in each step."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import polars as pl

from rl_insight_tui.analysis.kernels import thresholds
from rl_insight_tui.analysis.kernels.iterations import (
    UNKNOWN,
    Iterations,
    find_iterations,
    is_iteration_range,
)
from rl_insight_tui.analysis.kernels.launches import thread_of
from rl_insight_tui.analysis.kernels.totals_by_key import Answer, span_of
from rl_insight_tui.analysis.scope import EVENT_KEY, OnProgress, Scope, captures_in, unwatched
from rl_insight_tui.base.intervals import Intervals, Ints, ints
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns, capture_columns
from rl_insight_tui.store.run import NONE, Lane, Run
from rl_insight_tui.store.schema import EVENTS

_COUNTS = (
    *("step", "prefill_ns", "decode_ns", "other_ns", "idle_ns", "iterations", "max_running", "tail_ns"),
    *("prefill_iterations", "mixed_iterations", "decode_iterations", "prefill_requests", "prefill_tokens"),
    *("median_decode_ns", "max_decode_ns", "graph_iterations", "gap_ns", "gap_activity_ns"),
)
_ROWS = pl.Schema(
    {"lane": pl.String(), **dict.fromkeys(_COUNTS, pl.Int64()), "gap_activity": pl.String()}
    | {name: EVENTS[name] for name in EVENT_KEY[1:]}
)
_HOST_KINDS = (Kind.OPERATOR, Kind.HOST_COMM, Kind.LAUNCH, Kind.PYTHON, Kind.ANNOTATION)
NO_ITERATIONS = (
    "No engine iterations were recorded here. They are the ranges that recent vLLM and SGLang write "
    "while their own profiler runs."
)
_Part = tuple[Capture, Iterations, Ints]  # some of a capture's iterations


def by_rollout(scope: Scope, report: OnProgress = unwatched) -> Answer:
    found: defaultdict[tuple[Lane, int], list[_Part]] = defaultdict(list)
    for lane, capture, spans in captures_in(scope, report):
        if iterations := find_iterations(scope.run, capture):
            span = span_of(scope, spans, iterations.start_ns, iterations.end_ns)
            rows = np.flatnonzero(span >= 0)
            steps = spans.step[span[rows]]
            rows, steps = rows[steps.argsort(kind="stable")], np.sort(steps)
            for step, first in zip(*np.unique(steps, return_index=True), strict=True):
                found[lane, int(step)].append(
                    (capture, iterations, rows[first : steps.searchsorted(step, "right")])
                )
    frame = pl.DataFrame([_row(scope, lane, step, parts) for (lane, step), parts in found.items()], _ROWS)
    return Answer(frame, [NO_ITERATIONS] if frame.is_empty() else [])


def _row(scope: Scope, lane: Lane, step: int, parts: list[_Part]) -> dict[str, Any]:
    columns = np.concatenate([[column[rows] for column in each[1:]] for _, each, rows in parts], axis=1)
    start_ns, end_ns, prefills, decodes, tokens, graphs = columns[:, columns[0].argsort(kind="stable")]
    if scope.range_ns:
        start_ns, end_ns = start_ns.clip(*scope.range_ns), end_ns.clip(*scope.range_ns)
    first_ns, last_ns, running = int(start_ns[0]), int(end_ns.max()), prefills + decodes
    timeline = lane.timeline.within(Intervals.between(first_ns, last_ns))
    busy_ns = timeline.states_within(start_ns, end_ns)[:3].sum(axis=0)
    *work_ns, idle_ns = timeline.states_between(first_ns, last_ns)
    is_prefill, is_decode = prefills > 0, (prefills == 0) & (decodes > 0)
    prefill_ns, decode_ns = int(busy_ns[is_prefill].sum()), int(busy_ns[is_decode].sum())
    known_ns = timeline.captured.time_within(start_ns, end_ns)
    decodes_ns = np.sort(known_ns[is_decode & (known_ns > 0)])
    crowded_until_ns = end_ns[running * thresholds.TAIL_ONE_IN >= running.max()].max()
    gaps = timeline.idle - Intervals.of(start_ns, end_ns)
    activity: Counter[str] = Counter()
    if len(gaps):
        for capture, iterations, _ in parts:
            activity += _gap_activity(scope.run, capture, iterations.ranges, gaps)
    main, main_ns = next(iter(activity.most_common(1)), (None, None))
    return {
        "lane": lane.label,
        "step": None if step == NONE else step,
        "prefill_ns": prefill_ns,
        "decode_ns": decode_ns,
        "other_ns": sum(work_ns) - prefill_ns - decode_ns,
        "idle_ns": idle_ns,
        "iterations": int(np.count_nonzero(running)),
        "max_running": int(running.max()),
        "tail_ns": last_ns - int(crowded_until_ns),
        "prefill_iterations": int(is_prefill.sum()),
        "mixed_iterations": int((is_prefill & (decodes > 0)).sum()),
        "decode_iterations": int(is_decode.sum()),
        "prefill_requests": int(prefills.sum()),
        "prefill_tokens": None if UNKNOWN in tokens else int(tokens.sum()),
        "median_decode_ns": int(decodes_ns[len(decodes_ns) // 2]) if len(decodes_ns) else None,
        "max_decode_ns": int(decodes_ns[-1]) if len(decodes_ns) else None,
        "graph_iterations": None if UNKNOWN in graphs else int(np.count_nonzero(graphs[running > 0])),
        "gap_ns": gaps.total_ns,
        "gap_activity": main,
        "gap_activity_ns": main_ns,
        "start_ns": first_ns,
        "end_ns": last_ns,
    }


def _gap_activity(run: Run, capture: Capture, ranges: Columns, gaps: Intervals) -> Counter[str]:
    """Returns how much of the gaps each activity of the engine's thread covers."""
    threads = {thread_of(ranges.labels[label].track) for label in np.unique(ranges.label).tolist()}

    def wants(label: Label) -> bool:
        return (
            label.kind in _HOST_KINDS and thread_of(label.track) in threads and not is_iteration_range(label)
        )

    def keeps(events: Columns) -> Any:
        # The engine's loop covers every gap and explains none.
        begun = ranges.start_ns.searchsorted(events.start_ns).clip(max=len(ranges.event) - 1)
        is_loop = (events.start_ns <= ranges.start_ns[begun]) & (events.end_ns >= ranges.end_ns[begun])
        return ~is_loop & (
            gaps.ends.searchsorted(events.start_ns, "right") < gaps.starts.searchsorted(events.end_ns)
        )

    events = capture_columns(run, capture, wants, (int(gaps.starts[0]), int(gaps.ends[-1])), keeps)
    covered_ns = np.bincount(events.label, gaps.time_within(events.start_ns, events.end_ns))
    found: Counter[str] = Counter()
    # A name that calls itself was counted twice, so the leading ones are measured again.
    for label in ints(covered_ns).argsort()[::-1][:10].tolist():
        own = events.label == label
        found[events.labels[label].name] += (
            Intervals.of(events.start_ns[own], events.end_ns[own]) & gaps
        ).total_ns
    return +found
