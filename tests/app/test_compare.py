"""Two runs side by side, the replay, the critical path, and colouring by class."""

import numpy as np
import pytest

from rl_insight_tui.analysis.aligned import align
from rl_insight_tui.analysis.diff.sides import Side
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline.lanes import CLASS_SLOTS
from tests import traces as t
from tests.screens import compare, explore, hammer, press, screen_text

GROUP = {"Process Group Name": "0", "Group size": 3}


def write_run(folder, slow_us, pause_us=0):
    """Three steps of three ranks. r1's `slow` kernel takes `slow_us`, and the others' 200 µs."""
    length = slow_us + 200
    for rank in range(3):
        events = []
        for step in range(3):
            start = 1000 + step * (length + pause_us)
            middle = start + 100 + (slow_us if rank == 1 else 200)
            events += [
                t.annotation(f"ProfilerStep#{step + 1}", start, start + length),
                t.annotation("forward", start, start + length),
                t.kernel(start, start + 100, "flash_fwd_kernel"),
                t.kernel(start + 100, middle, "slow_gemm"),
                t.nccl(middle, start + length, **GROUP),
            ]
        t.write_trace(folder / f"{rank}.json", events, rank=rank, world=3)
    return folder


@pytest.fixture
def runs(tmp_path):
    return write_run(tmp_path / "a", 200), write_run(tmp_path / "b", 800)


def test_aligned_steps_begin_together_and_keep_their_times():
    sides = [Side(run, run) for run in (t.load(t.SAMPLES / "verl_faults"), t.load(t.SAMPLES / "verl_gpu"))]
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
        assert "400 µs → 1.00 ms" in text and text.index("A r1") < text.index("B r1") < text.index("A r2")
        await press(pilot, "4")
        changes = dict(app.tables.state.frame["name", "delta_ns"].rows())
        assert (changes["slow_gemm"], changes["flash_fwd_kernel"]) == (
            200_000,
            0,
        )  # 600 µs on one rank of three
        await press(pilot, "]", "]", "j", "j", "j", "enter")
        session = app.session
        assert (session.run, session.lane.label) == (app.sides[1].run, "r1") and "straggler" in screen_text(
            app
        )
        assert session.view.cursor_ns == 1_000_000  # where B's second step begins
        await press(pilot, "backspace")
        assert session.lane.label == "B r1" and "400 µs → 1.00 ms" in screen_text(app)


@pytest.mark.parametrize("names", [("verl_faults", "verl_ascend"), ("verl_log", "ray_ppo")])
async def test_random_keys_in_a_comparison(names):
    async with compare(*(t.SAMPLES / name for name in names)) as pilot:
        await hammer(pilot, 0, 120)


def lane_bars(app, lane):
    session = app.session
    return session.painter.bars(session.painter.run.lane(lane), session.view)[0]


def cells_in(line, slot):
    return sum(len(segment.text) for segment in line if segment.style == palette.bar(slot))


async def test_the_replay_is_marked_and_shows_shorter_steps(runs):
    async with explore(runs[1]) as pilot:
        await press(pilot, "R")
        text = screen_text(pilot.app)
        assert "REPLAYED" in text and "1.00 ms → 400 µs" in text and "step 1 · 400 µs" in text
        drawn = np.mean([glyph != " " for segment in lane_bars(pilot.app, "r1") for glyph in segment.text])
        assert drawn == pytest.approx(0.4, abs=0.06)
        await press(pilot, "backspace")
        assert "REPLAYED" not in screen_text(pilot.app) and "step 1 · 1.00 ms" in screen_text(pilot.app)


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
