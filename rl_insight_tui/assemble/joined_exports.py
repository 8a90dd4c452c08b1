"""Joins an export's lanes to those of the traces that its run wrote before or after it."""

from dataclasses import fields, replace

import numpy as np

from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.store.run import Lane, Spans
from rl_insight_tui.store.timeline import Timeline


def with_exports_joined(lanes: list[Lane]) -> list[Lane]:
    joined = {lane.label: lane for lane in lanes}
    for lane in lanes:
        identity = lane.captures[0].summary.identity
        traced = joined.get(identity.lane or "") if identity.export_origin else None
        if traced and traced is not lane and _is_same_device(traced, lane):
            joined[traced.label] = _joined(traced, joined.pop(lane.label))
    return list(joined.values())


def _is_same_device(one: Lane, other: Lane) -> bool:
    is_alike = (one.pool, one.rank, one.host) == (other.pool, other.rank, other.host)
    return is_alike and not len(one.timeline.captured & other.timeline.captured)


def _joined(traced: Lane, exported: Lane) -> Lane:
    both = traced, exported
    states = (
        Intervals.union(getattr(lane.timeline, each.name) for lane in both) for each in fields(Timeline)
    )
    return replace(
        traced,
        captures=tuple(sorted(traced.captures + exported.captures, key=lambda capture: capture.start_ns)),
        timeline=Timeline(*states),
        spans=_in_order(traced.spans, exported.spans),
        unknown_spans=_in_order(traced.unknown_spans, exported.unknown_spans),
        profiler_time=Intervals.union(lane.profiler_time for lane in both),
    )


def _in_order(*parts: Spans) -> Spans:
    columns = [np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Spans)]
    order = columns[0].argsort()
    return Spans(*(column[order] for column in columns))
