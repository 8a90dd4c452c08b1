"""What a page's timeline is drawn from: each lane's states, and the gaps and events that are evidence."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rl_insight_tui.analysis.account.gaps import longest_gaps, with_causes
from rl_insight_tui.analysis.kernels.launches import are
from rl_insight_tui.analysis.summary import step_bounds
from rl_insight_tui.base.intervals import Intervals, Ints, concat, distinct_ints, ints
from rl_insight_tui.base.privacy import public_text
from rl_insight_tui.base.text import plural
from rl_insight_tui.formats.model import ON_DEVICE, Kind, Numbering
from rl_insight_tui.render.timeline.axis import Axis
from rl_insight_tui.report.document import Entry
from rl_insight_tui.report.heading import worth_a_look
from rl_insight_tui.report.names import cut_short, short_event_name, short_name
from rl_insight_tui.report.styled import PhaseColours
from rl_insight_tui.store.events import NO_COLUMNS, Columns, capture_columns
from rl_insight_tui.store.run import Lane, Run

# These keep a usual page under 5 MB. A cut takes about 15 bytes, and an event or a gap about 20.
MOST_CUTS, MOST_EVENTS, MOST_GAPS = 100_000, 100_000, 15_000
_LEAST_CUTS_PER_LANE = 100
_EVIDENCE_SHARE, _LANES_PER_FINDING = 0.4, 4  # of the events and gaps, which go to the findings' places
_GAPS_WITH_A_CAUSE, _NAME_CHARACTERS = 200, 120
_NOT_SHOWN = (Kind.PROFILER, Kind.INSTANT, Kind.COUNTER, Kind.VENDOR_OTHER)


class _Quota(NamedTuple):
    """A lane's share of the page, and the places of its findings, each with a share of its own."""

    share: float
    windows: list[tuple[int, int]]
    window_share: float

    def pick(self, starts_ns: Ints, ends_ns: Ints, most: int) -> Ints:
        """Returns the sorted positions of the longest intervals in each place, and in the whole lane."""
        lengths_ns = ends_ns - starts_ns
        picked = [_longest(np.arange(len(lengths_ns)), lengths_ns, self.share * most)]
        for start_ns, end_ns in self.windows:
            inside = np.flatnonzero((starts_ns < end_ns) & (ends_ns > start_ns))
            picked.append(_longest(inside, lengths_ns, self.window_share * most))
        return distinct_ints(concat(picked))


def _longest(rows: Ints, lengths_ns: Ints, count: float) -> Ints:
    kept = max(1, int(count))
    return rows if len(rows) <= kept else rows[np.argpartition(lengths_ns[rows], -kept)[-kept:]]


def _quotas(run: Run, entries: Sequence[Entry]) -> dict[str, _Quota]:
    windows: dict[str, list[tuple[int, int]]] = {lane.label: [] for lane in run.drawn_lanes}
    for entry in entries:
        # A finding that names no lane is about all of them, and the first few stand for those.
        for label in [each for each in entry.lanes or windows if each in windows][:_LANES_PER_FINDING]:
            windows[label] += [entry.bounds_ns] if entry.bounds_ns else []
    places = sum(map(len, windows.values()))
    share = (1 - _EVIDENCE_SHARE if places else 1) / len(windows)
    return {label: _Quota(share, own, _EVIDENCE_SHARE / max(places, 1)) for label, own in windows.items()}


def timeline_data(run: Run, entries: Sequence[Entry]) -> dict[str, Any]:
    axis, colours, quotas = Axis.folding(run), PhaseColours.of(run.phases), _quotas(run, entries)
    labels: Numbering[tuple[str, str, bool]] = Numbering()
    most_cuts = max(_LEAST_CUTS_PER_LANE, MOST_CUTS // len(run.drawn_lanes))
    lanes, recorded = [], 0
    worded = cache(lambda name: cut_short(public_text(run.paths, short_event_name(name)), _NAME_CHARACTERS))
    for lane in run.drawn_lanes:
        events, count = _events(run, lane, quotas[lane.label])
        recorded += count
        used, label = np.unique(events.label, return_inverse=True)
        own = (events.labels[at] for at in used.tolist())
        numbers = ints([labels[worded(each.name), each.track, each.kind in ON_DEVICE] for each in own])
        packed = [*_packed(events.start_ns, events.end_ns), numbers[label].tolist()]
        lanes.append(_states(lane, most_cuts) | {"gaps": _gaps(lane, quotas[lane.label]), "events": packed})
    gaps = with_causes(run, longest_gaps(run, top=_GAPS_WITH_A_CAUSE)) if run.has_states else None
    return {
        "bounds": (run.start_ns, run.end_ns),
        "opening": worth_a_look(run),
        "axis": {
            "times": axis.times_ns.tolist(),
            "places": axis.places.tolist(),
            "ratios": axis.ratios.tolist(),
        },
        "phases": [
            {"name": short_name(name or "no phase"), "ink": colours.ink(name), "isShown": name in shown}
            for shown in [set(run.spans["phase"].unique())]
            for name in (*run.phases, None)
        ],
        "steps": step_bounds(run.step_spans).sort("start_ns").select("start_ns", "step").rows(),
        "lanes": lanes,
        "labels": list(labels),
        "causes": [] if gaps is None else gaps.select("lane", "start_ns", "cause").rows(),
        "note": _left_out(lanes, recorded),
    }


def _left_out(lanes: list[dict[str, Any]], recorded: int) -> str:
    held, notes = sum(len(lane["events"][0]) for lane in lanes), []
    if held < recorded:
        notes.append(
            f"This page holds {held:,} of {recorded:,} events: the longest where findings point, "
            "and the longest of the rest. The explorer and `export --format perfetto` have them all."
        )
    elif held:
        notes.append(f"This page holds all {plural(held, 'event')}.")
    if not all(lane["isExact"] for lane in lanes):
        notes.append("Short bursts of work are averaged, but each phase's totals are exact.")
    return " ".join(notes)


def _packed(starts_ns: Ints, ends_ns: Ints) -> list[list[int]]:
    """Returns each start's distance from the one before, and each length. Both take few digits."""
    return [np.diff(starts_ns, prepend=0).tolist(), (ends_ns - starts_ns).tolist()]


def _events(run: Run, lane: Lane, quota: _Quota) -> tuple[Columns, int]:
    """Returns a lane's share of the events by their start, and how many it recorded."""

    def longest(events: Columns) -> Columns:
        # The host's calls are far longer than kernels, and would crowd them out.
        on_device = are(events, lambda label: label.kind in ON_DEVICE)
        sides = [rows for rows in map(np.flatnonzero, (on_device, ~on_device)) if len(rows)]
        most = MOST_EVENTS // max(len(sides), 1)
        return events.where(
            concat(rows[quota.pick(events.start_ns[rows], events.end_ns[rows], most)] for rows in sides)
        )

    parts, count = [NO_COLUMNS], 0
    for capture in () if lane.is_log else lane.captures:
        events = capture_columns(run, capture, lambda label: label.kind not in _NOT_SHOWN)
        events = events.where(
            _touches(Intervals.union([lane.timeline.captured, lane.timeline.unknown]), events)
        )
        parts.append(longest(events))
        count += len(events.event)
        if sum(len(part.event) for part in parts) > 2 * MOST_EVENTS:
            parts = [longest(Columns.join(parts))]
    events = longest(Columns.join(parts))
    return events.where(np.lexsort((-events.end_ns, events.start_ns))), count


def _touches(shown: Intervals, events: Columns) -> np.ndarray:
    """Returns which events lie in time that the filters have left."""
    return np.asarray(shown.time_within(events.start_ns, events.end_ns) > 0)


def _gaps(lane: Lane, quota: _Quota) -> list[list[int]]:
    idle = lane.timeline.idle
    rows = quota.pick(idle.starts, idle.ends, MOST_GAPS) if lane.has_states else ints([])
    return _packed(idle.starts[rows], idle.ends[rows])


def _states(lane: Lane, most_cuts: int) -> dict[str, Any]:
    """Returns the lane as stretches that follow each other, each with its time in every state."""
    timeline, spans = lane.timeline, lane.spans
    work = (timeline.compute, timeline.comm, timeline.copy)
    changes_ns = distinct_ints(concat(bounds for part in work for bounds in (part.starts, part.ends)))
    is_exact = len(changes_ns) <= most_cuts
    kept_ns = changes_ns if is_exact else _thinned(changes_ns, most_cuts)
    cuts_ns = distinct_ints(concat([spans.starts, spans.ends, kept_ns]))
    compute, comm, copy, _ = np.diff(timeline.states_before(cuts_ns)).tolist()
    return {
        "label": lane.label,
        "host": lane.host,
        "hasStates": lane.has_states,
        "isExact": is_exact,
        "spans": np.stack([spans.starts, spans.ends, spans.phase, spans.step], axis=1).tolist(),
        "cuts": np.diff(cuts_ns, prepend=0).tolist(),
        "work": (compute, comm, copy),
    }


def _thinned(changes_ns: Ints, count: int) -> Ints:
    """Returns the bounds of the longest stretches, such as the gaps that matter, and a sample of the rest."""
    longest = np.argpartition(np.diff(changes_ns), -count // 4)[-count // 4 :]
    even = ints(np.linspace(0, len(changes_ns) - 1, count // 2))
    return changes_ns[concat([longest, longest + 1, even])]
