"""The colours of a step chart, against the shares that each cell really holds."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.columns import EIGHTHS, Columns
from rl_insight_tui.render.charts.steps import SCALE_CELLS, StepColumns
from rl_insight_tui.report.charts import logged_step_chart
from rl_insight_tui.report.document import Mark, StepChart
from rl_insight_tui.report.styled import PhaseColours
from tests.traces import load

PHASES = ["a", "b", "c", "d"]


def painted(chart, lines, in_colour=True):
    """By step and then by line from the bottom, the part of the cell that each phase's colour fills."""
    count, console = len(chart.steps), Console()
    names = {palette.style(chart.colours.ink(phase)).color: phase for phase in chart.phases}
    width = count + SCALE_CELLS + (25 if count + SCALE_CELLS >= 64 else 0)
    _, *drawn = StepColumns(chart).lines(Columns(0, count, count), width, lines + 1, in_colour)

    def cell(line, x):
        style, glyph = line.get_style_at_offset(console, x), line.plain[x]
        filled = EIGHTHS.index(glyph) / 8 if glyph in EIGHTHS else 1
        parts = Counter({names.get(style.color): filled})
        return parts + Counter({names.get(style.bgcolor): 1 - filled} if style.bgcolor else {})

    return [[cell(line, x) for line in reversed(drawn)] for x in range(width - count, width)]


def chart_of(times):
    times_ns = np.array(times, np.float64).T * 1e9
    return StepChart("step", np.arange(len(times)), PHASES, times_ns, PhaseColours.of(PHASES))


def shares_of(cells):
    total = sum(cells, Counter())
    return {phase: part / total.total() for phase, part in total.items()}


@pytest.mark.parametrize("lines", [4, 6, 9, 14, 20])
def test_a_cell_has_the_colours_of_its_largest_phases_in_their_proportion(lines):
    rng = random.Random(lines)
    # No bar is under two lines high, and the phases are alike in size, so they lie in their own order.
    times = [[100] * 4] + [[rng.uniform(55, 100) for _ in PHASES] for _ in range(39)]
    for own, cells in zip(times, painted(chart_of(times), lines), strict=True):
        tops = np.cumsum(own) * lines / 400
        for floor, cell in enumerate(cells):
            points = floor + (np.arange(400) + 0.5) / 400
            true = Counter(PHASES[at] for at in tops.searchsorted(points) if at < len(PHASES))
            ranked = [*sorted(true.values(), reverse=True), 0, 0]
            assert cell.total() == pytest.approx(true.total() / 400, abs=0.07)
            for phase, part in cell.items():
                assert true[phase] >= ranked[len(cell) - 1] - 2
                expected = true[phase] / max(1, sum(true[each] for each in cell))
                assert part / cell.total() == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("in_colour", [True, False])
@pytest.mark.parametrize("lines", [1, 2, 4, 8])
def test_bars_of_one_cell_have_their_phases_shares_between_them(lines, in_colour):
    times = [[100, 100, 50, 50]] * 15 + [[4, 15, 11, 3]] * 30
    low = [cell for cells in painted(chart_of(times), lines, in_colour)[15:] for cell in cells]
    expected = {phase: time / 33 for phase, time in zip(PHASES, times[-1], strict=True)}
    assert shares_of(low) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("lines", [3, 4, 7, 11, 20, 40])
def test_the_short_steps_of_a_real_run_keep_their_shares_at_every_size(corpus, lines):
    run = load(corpus / "public/runs/verl-wandb-agent")
    columns = painted(logged_step_chart(run.log, PhaseColours.of(run.phases)), lines)
    shares = shares_of(cell for cells in columns[50:] for cell in cells)
    logged = {"ref_compute_log_prob": 0.45, "actor_update": 0.32, "rollout_generate": 0.12}  # in step 59
    assert {phase: shares.get(phase, 0) for phase in logged} == pytest.approx(logged, abs=0.08)


def test_a_lone_low_bar_has_the_colour_of_its_largest_phase():
    steps = painted(chart_of([[40, 30, 20, 10], [2, 4.5, 2, 1.5]] * 10), 6)
    assert all(set(shares_of(cells)) == {"b"} for cells in steps[1::2])


@pytest.mark.parametrize("resume", [22, 24, 26, 27, 28, 35])
def test_the_label_of_an_outlier_touches_no_other_mark(resume):
    times = [[1002, 0, 0, 0] if step == 20 else [40, 30, 20, 10] for step in range(50)]
    chart = replace(chart_of(times), marks=[Mark(resume, "^", "new launch")])
    marks = StepColumns(chart).lines(Columns(0, 50, 50), 50 + SCALE_CELLS, 6)[0].plain
    assert "1002 s" in marks and " ^ new launch" in marks
