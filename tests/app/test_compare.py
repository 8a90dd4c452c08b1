"""Two runs side by side, the replay, the critical path, and colouring by class."""

import re

import numpy as np
import pytest

from rl_insight_tui.analysis.compare.aligned import align
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.cli.explore import _write_report
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline.lanes import CLASS_SLOTS
from tests import traces as t
from tests.screens import answer, compare, explore, hammer, in_ms, press, screen_text

GROUP = {"Process Group Name": "0", "Group size": 3}


def write_run(folder, slow_ms):
    """Three steps of three ranks. r1's `slow` kernel takes `slow_ms`, and the others' 200 ms."""
    length = slow_ms + 200
    for rank in range(3):
        events = []
        for step in range(3):
            start = 1000 + step * length
            middle = start + 100 + (slow_ms if rank == 1 else 200)
            events += [
                t.annotation(f"ProfilerStep#{step + 1}", start, start + length),
                t.annotation("forward", start, start + length),
                t.kernel(start, start + 100, "flash_fwd_kernel"),
                t.kernel(start + 100, middle, "slow_gemm"),
                t.nccl(middle, start + length, **GROUP),
            ]
        t.write_trace(folder / f"{rank}.json", in_ms(events), rank=rank, world=3)
    return folder


@pytest.fixture
def runs(tmp_path):
    return write_run(tmp_path / "a", 200), write_run(tmp_path / "b", 800)


def test_aligned_steps_begin_together_and_keep_their_times():
    sides = [Side.of(run, run) for run in (t.load(t.SAMPLES / "verl_faults"), t.load(t.SAMPLES / "verl_gpu"))]
    aligned = align(sides)
    columns = ["step", "phase", "compute_ns", "comm_ns", "idle_ns"]
    for label, (side, lane) in aligned.origins.items():
        recorded = sides[side].run.spans.filter(lane=lane.label).drop_nulls("step")
        assert aligned.run.spans.filter(lane=label)[columns].rows() == recorded[columns].rows()
    for letter in "AB":
        own = aligned.run.spans.filter(aligned.run.spans["lane"].str.starts_with(letter))
        starts_ns = [own.filter(step=step)["start_ns"].min() for step in (1, 2, 3)]
        assert starts_ns == [slot.start_ns for slot in aligned.slots]


async def test_a_comparison_ranks_the_changes_and_leads_into_each_run(runs):
    async with compare(*runs, size=(120, 36)) as pilot:
        app = pilot.app
        text = screen_text(app)
        assert "400 ms → 1.00 s" in text and text.index("A r1") < text.index("B r1") < text.index("A r2")
        await press(pilot, "4")
        changes = dict(app.tables.state.frame["name", "delta_ns"].rows())
        assert (changes["slow_gemm"], changes["flash_fwd_kernel"]) == (
            200_000_000,
            0,
        )  # 600 ms on one rank of three
        await press(pilot, "]", "]", "j", "j", "j", "enter")
        session = app.session
        assert (session.run, session.lane.label) == (
            app.comparing.current.sides[1].run,
            "r1",
        ) and "r1 ran" in screen_text(app)
        assert session.view.cursor_ns == 10**9  # where B's second step begins
        await press(pilot, "backspace")
        assert session.lane.label == "B r1" and "400 ms → 1.00 s" in screen_text(app)


@pytest.mark.parametrize("names", [("verl_faults", "verl_ascend"), ("verl_log", "ray_ppo")])
async def test_random_keys_in_a_comparison(names):
    async with compare(*(t.SAMPLES / name for name in names)) as pilot:
        await hammer(pilot, 0, 120)


def lane_bars(app, lane):
    session = app.session
    return session.painter.each([(session.painter.run.lane(lane), None)], session.view)[0].lines[0]


def cells_in(line, slot):
    return sum(len(segment.text) for segment in line if segment.style == palette.bar(slot))


async def test_the_replay_is_marked_and_shows_shorter_steps(runs):
    async with explore(runs[1], size=(180, 30)) as pilot:
        await press(pilot, "R")
        text = screen_text(pilot.app)
        assert "REPLAYED" in text and "400 ms instead of 1.00 s" in text and "step 1 · 400 ms" in text
        drawn = np.mean([glyph != " " for segment in lane_bars(pilot.app, "r1") for glyph in segment.text])
        assert drawn == pytest.approx(0.4, abs=0.06)
        await press(pilot, "backspace")
        assert "REPLAYED" not in screen_text(pilot.app) and "step 1 · 1.00 s" in screen_text(pilot.app)


async def test_the_critical_path_runs_through_the_slow_rank(runs):
    async with explore(runs[1]) as pilot:
        await press(pilot, "X")
        columns = pilot.app.session.view.columns
        faint = [
            cells_in(lane_bars(pilot.app, f"r{rank}"), palette.FAINT_SLOT) / columns for rank in range(3)
        ]
        assert (
            faint[1] < 0.15 and min(faint[0], faint[2]) > 0.85 and "CRITICAL PATH" in screen_text(pilot.app)
        )


async def test_lanes_can_be_coloured_by_class(runs):
    async with explore(runs[1]) as pilot:
        await press(pilot, "K")
        bars, columns = lane_bars(pilot.app, "r1"), pilot.app.session.view.columns
        shares = [cells_in(bars, CLASS_SLOTS[name]) / columns for name in ("attention", "gemm", "comm")]
        assert shares == pytest.approx([0.1, 0.8, 0.1], abs=0.04) and "■ attention" in screen_text(pilot.app)


async def test_the_steps_from_the_cursor_on_are_compared_with_those_before(tmp_path):
    log = tmp_path / "train.log"
    gen_s = {step: 50 + step % 2 + 30 * (step >= 20) for step in range(1, 41)}
    log.write_text(
        "".join(
            f"step:{n} - timing_s/gen:{s} - timing_s/update_actor:9 - timing_s/step:{s + 9}\n"
            for n, s in gen_s.items()
        )
    )
    async with explore(log) as pilot:
        await answer(pilot, "g", "20")
        await press(pilot, "B")
        assert "steps 1-19" in screen_text(pilot.app) and "steps 20-40" in screen_text(pilot.app)
        assert re.search(r"A  mean step +59.5 s.*B  mean step +89.5 s", screen_text(pilot.app), re.DOTALL)
        row = pilot.app.tables.selected_row
        assert (row["name"], row["delta_ns"]) == ("rollout_generate", pytest.approx(30e9, abs=0.1e9))
        await press(pilot, "v")
        assert "1/20" in screen_text(pilot.app) and "A ~train" in screen_text(pilot.app)
        await press(pilot, "backspace")
        assert pilot.app.charts.is_shown and "step 20 ·" in screen_text(pilot.app)


async def test_a_report_is_saved_of_what_is_shown(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with compare(*runs) as pilot:
        pilot.app.write_report = _write_report
        await press(pilot, "E", "tab", "j", "j", "j", "enter", "E")
    both, one = (path.read_text("utf-8") for path in sorted(tmp_path.glob("*.html")))
    assert "400 ms → 1.00 s" in both and "r1 ran" in one


async def test_captures_with_no_common_step_open_on_their_kernels(corpus):
    folder = corpus / "public" / "nsys-sqlite" / "nsys-ai"
    async with compare(folder / "mfu_2gpu_before.sqlite", folder / "mfu_2gpu_after.sqlite") as pilot:
        assert pilot.app.tables.spec.title == "Ops" and "number of calls" in screen_text(pilot.app)
