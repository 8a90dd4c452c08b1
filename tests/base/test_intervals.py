"""Interval arithmetic and cell values, against sets of single nanoseconds."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
from hypothesis import given, strategies as st

from rl_insight_tui.base.intervals import Intervals, distinct_ints, ints
from rl_insight_tui.render.timeline.cells import NOT_CAPTURED, busy_levels, glyph_rows, joined_cells
from rl_insight_tui.store.run import Spans
from rl_insight_tui.store.timeline import Timeline

END = 120
spans = st.lists(st.tuples(st.integers(0, END - 30), st.integers(0, 30)), max_size=10)


def build(pairs):
    return Intervals.of([start for start, _ in pairs], [start + length for start, length in pairs])


def instants(pairs):
    return {time for start, length in pairs for time in range(start, start + length)}


def covered(intervals):
    assert (intervals.starts < intervals.ends).all()
    assert (intervals.ends[:-1] < intervals.starts[1:]).all()
    return instants(zip(intervals.starts.tolist(), (intervals.ends - intervals.starts).tolist(), strict=True))


@given(spans, spans)
def test_set_operations(a, b):
    assert covered(build(a)) == instants(a)
    assert covered(Intervals.union([build(a), build(b)])) == instants(a) | instants(b)
    assert covered(build(a) & build(b)) == instants(a) & instants(b)
    assert covered(build(a) - build(b)) == instants(a) - instants(b)


@given(spans)
def test_running_totals(a):
    times, present = range(-2, END + 2), instants(a)
    assert build(a).time_before(ints(times)).tolist() == [sum(t < time for t in present) for time in times]
    assert [build(a).contains(time) for time in times] == [time in present for time in times]


def timeline_and_states(captured, compute, comm, copy):
    inside = build(captured)
    timeline = Timeline.from_work(inside, *(build(work) & inside for work in (compute, comm, copy)))
    sets = [instants(pairs) for pairs in (compute, comm, copy, captured)]
    return timeline, {t: next(i for i, each in enumerate(sets) if t in each) for t in sets[3]}


@given(spans, spans, spans, spans, st.integers(-10, END), st.integers(1, 17), st.randoms())
def test_cells_hold_the_exact_state_mix_and_the_dominant_phase(
    captured, compute, comm, copy, first, width, rng
):
    timeline, state_at = timeline_and_states(captured, compute, comm, copy)
    times = ints(sorted(state_at))
    phase_at = {time: rng.randrange(-1, 2) for time in times.tolist()}
    phases = ints(list(phase_at.values()))
    spans = Spans(times, times + 1, phases, phases, phases > 0)
    lane = SimpleNamespace(timeline=timeline, spans=spans, has_states=True)
    slots = ints([4, 2, 9])
    cells = joined_cells([(lane, None)], first + width * np.arange(9), slots)
    for column in range(8):
        inside = [t for t in range(first + column * width, first + (column + 1) * width) if t in state_at]
        assert cells.states_ns[:, column].tolist() == [
            sum(state_at[t] == s for t in inside) for s in range(4)
        ]
        by_slot = Counter(int(slots[phase_at[time]]) for time in inside)
        if inside:
            assert by_slot[int(cells.slot[column])] == max(by_slot.values())
        else:
            assert cells.slot[column] == NOT_CAPTURED
        in_role = joined_cells([(lane, 1)], first + width * np.arange(9), slots).states_ns[:, column]
        assert in_role.tolist() == [
            sum((state_at[t], phase_at[t]) == (s, 1) for t in inside) for s in range(4)
        ]


@given(spans, spans, spans, spans, st.integers(0, END), st.integers(1, 50))
def test_gaps_overlap_and_work_bounds(captured, compute, comm, copy, start, length):
    timeline, state_at = timeline_and_states(captured, compute, comm, copy)
    assert covered(timeline.idle) == {time for time, state in state_at.items() if state == 3}
    assert covered(timeline.overlap) == instants(compute) & instants(comm) & instants(captured)
    work = [time for time in range(start, start + length) if state_at.get(time, 3) < 3]
    first, last = timeline.work_bounds(ints([start]), ints([start + length]))
    assert (first[0], last[0]) == (work[0], work[-1] + 1) if work else first[0] >= last[0]


@given(st.integers(0, 10**9), st.integers(0, 10**9), st.sampled_from([7, 15, 31]))
def test_height_is_the_busy_share(busy, idle, levels):
    level = busy_levels(ints([[busy], [0], [0], [idle]]), levels)[0]
    assert (level == 0) == (busy == 0)
    exact = busy / max(busy + idle, 1) * levels
    assert abs(level - exact) <= 0.5 + 1e-9 or (level == 1 and exact < 1)


def test_glyphs():
    cells = {
        " ": (0, 0, 0, 0),
        "·": (0, 0, 0, 5),
        "▁": (1, 0, 0, 10**9),
        "▃": (37, 0, 0, 63),
        "▇": (60, 40, 0, 0),
        "▒": (10, 90, 0, 0),
        "░": (0, 50, 0, 50),
        "≡": (0, 0, 9, 1),
    }
    assert glyph_rows(ints(list(cells.values())).T, 1) == ["".join(cells)]
    assert glyph_rows(ints([(1, 0, 0, 0), (8, 0, 0, 7), (0, 0, 0, 1)]).T, 2) == ["▇  ", "██·"]


def test_distinct_ints_are_those_of_a_set():
    chance = np.random.default_rng(0)
    for count in (0, 1, 2, 500):
        values = chance.integers(-50, 50, count)
        assert distinct_ints(values).tolist() == sorted(set(values.tolist()))
