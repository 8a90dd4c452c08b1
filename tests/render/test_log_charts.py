"""The charts of a log, and `metrics`."""

import random
from collections import Counter

import pytest
from rich.console import Console

from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.columns import EIGHTHS, Columns
from rl_insight_tui.render.charts.dashboard import Dashboard
from rl_insight_tui.render.charts.steps import StepColumns, chart_cells, printed_step_chart
from rl_insight_tui.render.theme import to_ascii
from rl_insight_tui.report.charts import logged_step_chart
from rl_insight_tui.report.styled import PhaseColours
from sample_traces.log_writers import verl_line
from tests.traces import SAMPLES, load

WANDB = SAMPLES / "verl_wandb"


def opened(path):
    run = load(path)
    return run.log, PhaseColours.of(run.phases)


def plain(lines):
    return [line.plain for line in lines]


@pytest.mark.parametrize("steps", [30, 3000])
def test_phases_stack_to_scale_and_an_outlier_flattens_nothing(tmp_path, steps):
    def row(step):
        own = {"gen": 60, "update_actor": 20} | ({"save_checkpoint": 21_520} if step == 20 else {})
        return {f"timing_s/{name}": s for name, s in (own | {"step": sum(own.values())}).items()}

    (tmp_path / "train.log").write_text("".join(verl_line(step, row(step)) for step in range(steps)))
    marks, *bars, axis = plain(printed_step_chart(logged_step_chart(*opened(tmp_path)), 100, 6))
    assert [line[-1] for line in bars] == ["▓", "█", "█", "█"] and "80.0 s" in bars[0]
    assert "▲6.00 h" in marks and marks.count("▲") == 1
    assert marks.index("▲") - axis.index("│") == pytest.approx(20 / steps * chart_cells(100), abs=1)


def test_the_cursor_shows_one_steps_values_in_every_chart(cli):
    board = Dashboard(*opened(WANDB))
    view, keys = board.at_step(board.whole(), 40), tuple(board.search("ROLL*preempted*"))
    logged = {row["name"]: row["value"] for row in cli.rows("metrics", WANDB, "--steps", "40")}
    words = " ".join(
        word for line in plain(board.lines(view, 120, 40, keys=keys)) for word in line[:25].split()
    )
    assert (
        f"step 40 {logged['timing_s/step']:.1f} s" in words and f"gen {logged['timing_s/gen']:.1f} s" in words
    )
    assert f"response max {logged['response_length/max']:,.0f}" in words
    assert f" {logged['rollout/preempted_requests']:.0f} GPU use" in words
    assert "gpu2 other job?" in words and "gpu3" not in words
    assert board.step(board.next_outlier(view, 1)) == 45


@pytest.mark.parametrize("sample", ["verl_wandb", "slime_tensorboard", "verl_log"])
def test_any_moves_at_any_size_fill_the_space_exactly(sample):
    board, rng = Dashboard(*opened(SAMPLES / sample)), random.Random(3)
    view = board.whole()
    for _ in range(60):
        width, height = rng.choice([1, 12, 40, 80, 200]), rng.choice([1, 2, 5, 14, 50])
        view = rng.choice(
            [
                board.moved(view, rng.randint(-70, 70)),
                view.zoom(rng.choice([0.1, 0.5, 2])),
                board.clicked(view, rng.randrange(width), width, height),
                view.pan(rng.randint(-30, 30)),
                view.next_column(rng.choice([-1, 1])),
            ]
        )
        view, keys = board.clamp(view, width, height), tuple(rng.sample(board.search(""), rng.randrange(3)))
        shown = board.columns(view)
        assert 0 <= shown.first <= shown.cursor < shown.first + shown.count <= len(board.steps)
        assert [line.cell_len for line in board.lines(view, width, height, keys=keys)] == [width] * height


def test_the_step_chart_has_an_ascii_form():
    assert "?" not in to_ascii("".join(plain(printed_step_chart(logged_step_chart(*opened(WANDB)), 100))))


def test_metrics_lists_keys_and_prints_values(cli, tmp_path):
    rows = {n: {"loss": "nan" if n == 2 else n / 4, "note": "text", "timing_s/step": 10} for n in (1, 2, 3)}
    (tmp_path / "train.log").write_text("".join(verl_line(*row) for row in rows.items()))
    assert [line.split()[:3] for line in cli("metrics", tmp_path).out.splitlines()[1:]] == [
        ["loss", "1-3", "3"],
        ["timing_s/step", "1-3", "3"],
    ]
    found = cli.rows("metrics", tmp_path, "--name", "lo*")
    assert [(row["step"], row["name"], row["value"]) for row in found] == [
        (1, "loss", 0.25),
        (2, "loss", None),
        (3, "loss", 0.75),
    ]
    assert "No logged key fits" in cli("metrics", tmp_path, "--name", "x").out


def eighths_by_ink(lines, cell):
    """How much of one column each colour covers."""
    found = Counter()
    for line in lines:
        style, glyph = line.get_style_at_offset(Console(), cell), line.plain[cell]
        found[style.color] += EIGHTHS.index(glyph)
        found[style.bgcolor] += 8 - EIGHTHS.index(glyph)
    return found


def test_a_steady_phase_keeps_its_thickness_while_the_one_below_it_varies(tmp_path):
    def row(step):
        own = {"gen": 30 + step, "old_log_prob": 7, "adv": 0.3, "update_actor": 20, "update_weights": 0.6}
        return {f"timing_s/{name}": s for name, s in (own | {"step": sum(own.values())}).items()}

    (tmp_path / "train.log").write_text("".join(verl_line(step, row(step)) for step in range(40)))
    log, colours = opened(tmp_path)
    _, *bars = StepColumns(logged_step_chart(log, colours)).lines(Columns(0, 40, 40), 49, 17, in_colour=True)
    eighth_s = (69 + 27.9) / (16 * 8)
    for step in range(40):
        found = eighths_by_ink(bars, 9 + step)
        for phase, took_s in (("rollout_generate", 30 + step), ("actor_compute_log_prob", 7)):
            assert found[palette.style(colours.ink(phase)).color] == pytest.approx(
                took_s / eighth_s, abs=1.01
            )
        assert not found[palette.style(colours.ink("update_weights")).color]  # It is in the grey band.


def test_small_charts_stand_beside_the_step_chart_where_there_is_room():
    board = Dashboard(*opened(WANDB))
    view = board.at_step(board.whole(), 40)
    narrow, wide = (plain(board.lines(view, width, 26)) for width in (120, 158))
    assert any(line.startswith("throughput") for line in narrow)
    assert wide[0].startswith("step 40") and (left := wide[0].index("throughput")) > 100
    assert board.step(board.clicked(view, left, 158, 26)) == 1
    assert board.step(board.clicked(view, 157, 158, 26)) >= 59
