"""The explorer's geometry, as numbers, against plain loops."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from rich.cells import cell_len
from rich.segment import Segment

from rl_insight_tui.analysis.events.tracks import spread
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.text import duration
from rl_insight_tui.render import palette, screen, theme
from rl_insight_tui.render.bars import stacked_bar
from rl_insight_tui.render.screen import same_end_cells
from rl_insight_tui.render.timeline import ruler
from rl_insight_tui.render.timeline.axis import STRAIGHT, Axis
from rl_insight_tui.render.timeline.flame import pieces
from rl_insight_tui.render.timeline.ruler import time_row
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.document import Part
from rl_insight_tui.report.names import short_event_name
from rl_insight_tui.report.styled import BLUE, DIM

S = 10**9


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 15)), max_size=20))
def test_overlapping_events_get_rows_of_their_own_and_no_more_than_needed(drawn):
    events = sorted((start, start + length) for start, length in drawn)
    rows = spread(ints([start for start, _ in events]), ints([end for _, end in events])).tolist()
    instants = [set(range(start, max(end, start + 1))) for start, end in events]
    for row in set(rows):
        own = [each for each, at in zip(instants, rows, strict=True) if at == row]
        assert sum(map(len, own)) == len(set().union(*own))
    assert len(set(rows)) == max(sum(time in each for each in instants) for time in range(60))


@given(
    st.lists(st.tuples(st.integers(1, 25), st.integers(0, 40)), min_size=1, max_size=30),
    st.integers(0, 200),
    st.integers(1, 30),
)
def test_every_event_on_screen_is_a_bar_or_counted_in_a_run(drawn, first, width):
    starts, ends = ints(drawn).ravel().cumsum().reshape(-1, 2).T
    edges = first + width * np.arange(21)
    _, found = pieces([(starts + 3, ends + 3), (starts, ends)], edges)
    columns, widths, *_ = zip(*found, strict=True)
    assert list(columns) == [0, *np.cumsum(widths)[:-1]] and sum(widths) == 20
    shown = [index for _, _, first, events in found for index in range(first, first + events)]
    assert shown == sorted(set(shown))
    assert set(np.flatnonzero((starts >= edges[0]) & (ends < edges[-1]))) <= set(shown)
    for column, cells, index, events in found:
        for own in range(index, index + events):
            assert starts[own] < edges[column + cells] and ends[own] >= edges[column]
            assert events == 1 or ends[own] - starts[own] < 2 * width


def folded(*captured):
    intervals = Intervals.of(*zip(*captured, strict=True))
    return Axis.folding(
        SimpleNamespace(drawn_lanes=[SimpleNamespace(timeline=SimpleNamespace(captured=intervals))])
    )


def test_steps_ten_minutes_apart_sit_side_by_side():
    view = Viewport(columns=100, axis=folded((0, 10 * S), (610 * S, 620 * S))).fit(0, 620 * S)
    assert [view.column_of(time * S) for time in (0, 10, 610)] == [0, 47, 52]
    ruler = time_row(view)
    assert ruler[48:52] == "≈≈≈≈" and "│10m15s" in ruler and "│0m05s" in ruler
    assert folded((0, 10 * S), (10 * S + 5, 20 * S)) is STRAIGHT


@given(st.lists(st.integers(1, 10**12), min_size=2, max_size=12), st.integers(0, 10**12))
def test_folding_keeps_order_and_the_length_of_captured_time(lengths, place):
    captured = list(pairwise(np.cumsum([0, *lengths]).tolist()))[::2]
    axis = folded(*captured)
    assert axis.place(axis.time(place)) == place
    assert all(axis.place(end) - axis.place(start) == end - start for start, end in captured)
    assert all(axis.place(a[1]) < axis.place(b[0]) for a, b in pairwise(captured))


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void cutlass::gemm::run<cutlass::half_t, 128>(Params const&)", "run"),
        ("ncclDevKernel_AllReduce_Sum(ncclDevComm*, unsigned long)", "ncclDevKernel_AllReduce_Sum"),
        ("void (anonymous namespace)::softmax_warp<float, 3>(float*)", "softmax_warp"),
        (
            "void at::elementwise_kernel<4, at::BinaryFunctor<at::native::MulFunctor<float>>>(int)",
            "MulFunctor (elementwise_kernel)",
        ),
        ("torch/nn/modules/linear.py(116): forward", "forward (linear.py)"),
        ("void cut_off<float, at::", "cut_off"),
        *((name, name) for name in ("aten::mm", "Memcpy HtoD (Pageable -> Device)", "[/x]", "")),
    ],
)
def test_short_names(name, short):
    assert short_event_name(name) == short


def test_a_stacked_bar_is_in_proportion():
    parts = [Part("gen", 20 * S, BLUE), Part("update", 3 * S, BLUE), Part("", 2 * S, DIM, "·")]
    assert stacked_bar(parts, S, 25, duration).plain == "▏gen 20.0 s".ljust(20) + "▏  ··"
    assert stacked_bar(parts, S, 13, duration).plain == "▏gen 20.0 s ▶"


def test_only_the_cells_of_a_moved_cursor_count_as_changed():
    def line(column):
        return [
            Segment("漢" + "x" * (column - 2)),
            Segment("x", palette.CURSOR),
            Segment("x" * (49 - column)),
        ]

    assert same_end_cells(line(20), line(21)) == 50 - 22


def test_ascii_keeps_every_width():
    text = "▁▇▒≡· 漢字 3 µs…"
    assert theme.to_ascii(text) == "_#%c. ???? 3 us~"
    assert len(theme.to_ascii(text)) == cell_len(text)


@pytest.mark.parametrize(
    "look", [theme.Appearance(), theme.Appearance("light"), theme.Appearance(colours="sixteen")]
)
def test_phases_keep_their_own_colours(look):
    inks = {theme.restyled(palette.bar(slot), look).color for slot in range(palette.SLOT_COUNT)}
    assert len(inks) == palette.SLOT_COUNT


def test_text_has_contrast_in_both_themes():
    def luminance(colour):
        channels = (np.array(colour.get_truecolor()) / 255) ** 2.2
        return channels @ (0.2126, 0.7152, 0.0722) + 0.05

    named = [style for name, style in vars(palette).items() if name.isupper() and hasattr(style, "bgcolor")]
    for style in (*named, *palette.EVENT_STYLES.values(), *map(palette.bar, range(palette.SLOT_COUNT))):
        for name in ("dark", "light"):
            shown = theme.restyled(palette.PAGE + style, theme.Appearance(name))
            low, high = sorted(map(luminance, (shown.color, shown.bgcolor)))
            assert high / low >= 3 or style is palette.MATCH_CELL, (style, name)


def test_crowded_steps_are_marked_at_round_numbers():
    steps = [ruler.StepMark(step, 10 * (step - 1), 10 * step, False) for step in range(1, 61)]
    row = ruler.step_row(steps, Viewport(cell_ns=10, columns=60))
    assert row == "─" * 9 + "├ step 10 ├ step 20 ├ step 30 ├ step 40 ├ step 50 ─"


@pytest.mark.parametrize("cells", range(16, 110, 7))
def test_tab_titles_are_never_cut_and_hold_the_current_one(cells):
    titles = [
        "Findings",
        "Phases",
        "Steps",
        "Timers",
        "Gaps",
        "Ops",
        "Resources",
        "Ranks",
        "Details",
        "Problems",
    ]
    for current, title in enumerate(titles):
        tabs = screen.shown_titles(titles, current, cells)
        assert sum(len(text) + 1 for _, text in tabs) <= cells
        assert (current, title) in tabs
        assert all(text in (titles[index], "‹", "›") for index, text in tabs)
