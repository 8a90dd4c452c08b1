"""Names, times and step numbers in the room that a screen leaves them."""

import random

import numpy as np
import pytest

from rl_insight_tui.analysis.markers import Curve
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.text import instant, parse_time_ns
from rl_insight_tui.render.clipping import clip_label, fitted
from rl_insight_tui.render.timeline import ruler
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.names import short_event_name

S = 10**9


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("## forward ##", 20, "forward"),
        ("## forward ##", 2, ""),
        ("**loss**", 9, "loss"),
        ("reward", 2, ""),
        ("Optimizer.step#SGD.step", 15, "Optimizer.step"),
        ("aten::addmm", 5, "addmm"),
        ("SingleAgentEnvRunner.sample", 9, "sample"),
        ("recmetrics_update", 12, "recmetrics_…"),
        ("-1 layer", 9, "-1 layer"),
    ],
)
def test_a_label_means_something_or_is_left_out(name, cells, expected):
    assert fitted(name, cells) == expected


def test_a_learner_goes_by_that_name():
    assert short_event_name("_WrappedExecutable.apply") == "Learner.apply"


def test_a_mangled_kernel_goes_by_its_own_name():
    assert short_event_name("_ZN5outer14scaled_add_f16ILi4EEEvPf") == "scaled_add_f16"


def test_a_narrow_label_keeps_the_words_that_tell_an_actor():
    assert clip_label("SingleAgentEnvRunner-1c177b", 18) == "EnvRunner-1c177b  "


def test_a_long_axis_counts_in_minutes_and_hours():
    day = [label for _, label in ruler.ticks(Viewport(cell_ns=1000 * S, columns=80))]
    assert day == ["0h", "2h", "4h", "6h", "8h", "10h", "12h", "14h", "16h", "18h", "20h", "22h"]
    assert [label for _, label in ruler.ticks(Viewport(cell_ns=30 * S, columns=40))] == [
        "0m",
        "5m",
        "10m",
        "15m",
    ]
    assert instant(80_000 * S + S // 4, S // 100) == "22h13m20.25s"


def test_every_time_on_screen_can_be_typed_back():
    rng = random.Random(0)
    for _ in range(500):
        time_ns = rng.randrange(10 ** rng.randrange(1, 16))
        assert parse_time_ns(instant(time_ns, 1)) == time_ns
    assert [parse_time_ns(text) for text in ("5ms", "5m", "1.5h", "5", "m", "")] == [
        5 * 10**6,
        300 * S,
        5400 * S,
        None,
        None,
        None,
    ]


def test_a_step_that_hung_has_its_own_number_over_it():
    lengths = [3000 if step == 45 else 10 for step in range(1, 201)]
    ends = np.cumsum(lengths).tolist()
    steps = [ruler.StepMark(at + 1, end - lengths[at], end, False) for at, end in enumerate(ends)]
    view = Viewport(cell_ns=50, columns=100)
    over_it = ruler.step_row(steps, view)[
        view.column_of(steps[44].start_ns) : view.column_of(steps[44].end_ns)
    ]
    assert over_it.count("step") == 1 and "step 45 " in over_it


def test_a_curve_gives_each_cell_its_highest_value():
    rng = np.random.default_rng(0)
    times, values = np.sort(rng.choice(300, 40, replace=False)) + 50, rng.random(40)
    each_ns = np.array([values[times <= time][-1] if time >= times[0] else np.nan for time in range(450)])
    for first, width in ((0, 1), (0, 9), (120, 4), (400, 2), (3, 1)):
        edges = ints(range(first, first + 20 * width + 1, width))
        expected = np.fmax.reduce(each_ns[first : edges[-1]].reshape(20, width), axis=1)
        np.testing.assert_array_equal(Curve("", ints(times), values).highest(edges), expected)
