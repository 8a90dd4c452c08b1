"""Across ranks: findings, groups, dense mode, tables and the mouse."""

import threading

from textual import events

from rl_insight_tui.analysis.live import LiveLoad, LoadState
from rl_insight_tui.app.explorer import Explorer
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.report.views import ops
from tests import traces as t
from tests.screens import answer, explore, open_table, press, screen_text, settle

FAULTS, GPU = t.SAMPLES / "verl_faults", t.SAMPLES / "verl_gpu"


def labels(app):
    return [app.session.run.lanes[row.lanes[0]].label for row in app.session.rows]


async def test_enter_on_a_finding_zooms_to_it_and_flags_its_rank():
    async with explore(FAULTS) as pilot:
        session = pilot.app.session
        stall = pilot.app.tables.state.frame["kind"].to_list().index("stall")
        await press(pilot, *["down"] * stall, "enter")
        text = screen_text(pilot.app)
        assert "▶●r3" in text and text.count("●") == 1 and "idle gap 400 ms" in text
        assert session.view.span_ns < 600e6 and not session.panes.in_tables


async def test_findings_wait_for_the_whole_run():
    with LiveLoad([FAULTS], LoadOptions()) as load:
        load.wait()
        finished = load.state
        load.state = LoadState(finished.loaded, finished.run, finished=False)
        async with Explorer(load).run_test() as pilot:
            await settle(pilot)
            assert "once every file has loaded" in screen_text(pilot.app)
            load.state = finished
            load.on_change()
            await settle(pilot)
            assert "straggler" in screen_text(pilot.app)


async def test_x_goes_to_the_planted_slow_rank_of_each_phase():
    async with explore(FAULTS) as pilot:
        await answer(pilot, "g", "step 2")
        await press(pilot, ".", "x")
        assert "r2 is slowest in gen" in screen_text(pilot.app)
        await press(pilot, ".", ".", ".", "x")
        assert "r1 is slowest in update" in screen_text(pilot.app)
        assert pilot.app.session.lane.label == "r1"


async def test_gaps_show_their_causes():
    async with explore(GPU, size=(140, 40)) as pilot:
        await open_table(pilot, "Gaps")
        assert "waiting for r" in screen_text(pilot.app)


async def test_groups_collapse_and_a_jump_opens_them():
    async with explore(GPU, size=(120, 40)) as pilot:
        await press(pilot, "C")
        text = screen_text(pilot.app)
        assert "▸ node-a ×8" in text and "▸ node-b ×8" in text and " r3 " not in text
        await answer(pilot, "g", "rank 11")
        assert "▶ r11" in screen_text(pilot.app) and "▸ node-a" in screen_text(pilot.app)
        await press(pilot, "G")
        assert "▾ train" in screen_text(pilot.app)
        await press(pilot, "G")
        assert len(pilot.app.session.rows) == 4 * 17


async def test_sort_filter_and_pin(tmp_path):
    for rank, (start, end) in enumerate([(30, 90), (20, 30), (10, 50)]):
        t.write_trace(tmp_path / f"{rank}.json", [t.profiler(5, 100), t.kernel(start, end)], rank=rank)
    async with explore(tmp_path) as pilot:
        await press(pilot, "0", "o")
        assert labels(pilot.app) == ["r2", "r1", "r0"]
        await press(pilot, "o")
        assert labels(pilot.app) == ["r1", "r2", "r0"]
        await press(pilot, "j", "j", "p")
        await answer(pilot, "F", "2")
        assert labels(pilot.app) == ["r0", "r2"]
        await answer(pilot, "g", "20us")
        await press(pilot, "r")
        assert pilot.app.tables.state.frame["lane", "state", "until_ns"].rows() == [
            ("r0", "idle", 5_000),
            ("r2", "compute", 25_000),
        ]


async def test_dense_mode_keeps_one_outlier_of_1024_in_sight(tmp_path):
    for rank in range(1024):
        events = [t.profiler(10, 1000), t.kernel(10, 560 if rank == 777 else 500 + rank % 3)]
        t.write_trace(tmp_path / f"{rank}.json", events, rank=rank, world=1024)
    async with explore(tmp_path) as pilot:
        await press(pilot, "D")
        session, lines = pilot.app.session, screen_text(pilot.app).splitlines()
        assert sum(len(session.rows[at].lanes) for at in pilot.app.timeline.row_at[1:]) == 1024
        flagged = [line for line in lines[4:13] if "!" in line]
        assert len(flagged) == 1 and "r777" in flagged[0]
        await press(pilot, *"j" * (777 // len(session.rows[0].lanes)), "enter")
        assert session.arrangement.opened == ("r777",)
        await press(pilot, "backspace")
        await answer(pilot, "g", "r700")
        assert "▶ r700" in screen_text(pilot.app)


async def test_distant_steps_are_folded_at_first(tmp_path):
    for step, start in enumerate((10, 600_000_000)):
        t.write_trace(tmp_path / f"{step}.json", [t.kernel(start, start + 1_000_000)])
    async with explore(tmp_path) as pilot:
        assert "≈≈" in screen_text(pilot.app) and "█" * 30 in screen_text(pilot.app)
        await press(pilot, "z")
        lanes = screen_text(pilot.app).partition("↔")[2].partition("1 Why")[0]
        assert "≈" not in lanes and "███" not in lanes


async def test_a_table_of_100_000_rows_sorts(tmp_path):
    t.write_trace(tmp_path / "a.json", [t.kernel(10 + 9 * n, 11 + 9 * n + n % 7) for n in range(100_001)])
    async with explore(tmp_path) as pilot:
        await open_table(pilot, "Gaps")
        await press(pilot, "end")
        assert "100,000/100,000" in screen_text(pilot.app)
        await press(pilot, "o")
        assert "idle▼" in screen_text(pilot.app) and pilot.app.tables.selected_row["duration_ns"] == 8000
        await press(pilot, "O")
        assert "idle▲" in screen_text(pilot.app) and pilot.app.tables.selected_row["duration_ns"] == 2000


async def test_keys_work_while_a_table_is_being_built_and_stale_results_are_dropped(monkeypatch):
    gate, real = threading.Event(), ops.ops_in
    monkeypatch.setattr(ops, "ops_in", lambda scope, report: gate.wait() and real(scope, lambda done: None))
    async with explore(FAULTS) as pilot:
        await pilot.press("4", "]", "F", "3", "enter")
        assert "Working" in screen_text(pilot.app) and "step 1 ·" in screen_text(pilot.app)
        gate.set()
        await settle(pilot)
        assert set(pilot.app.tables.state.frame["lane"]) == {"r3"}


async def drag(pilot, start, end):
    await pilot.mouse_down(offset=start)
    await pilot.hover(offset=end)
    await pilot.mouse_up(offset=end)
    await settle(pilot)


async def test_the_mouse_selects_pans_marks_and_opens():
    async with explore(GPU, size=(120, 40)) as pilot:
        session = pilot.app.session
        top = pilot.app.timeline.region.y  # the minimap and the ruler are the three lines above
        await pilot.click(offset=(session.gutter_cells + 50, top + 4))
        assert (session.lane.label, session.view.cursor_column) == ("r3", 50)
        await press(pilot, "w", "w")
        before = session.view
        await drag(pilot, (70, top + 4), (60, top + 4))
        assert session.view.start_ns == before.start_ns + 10 * before.cell_ns
        await drag(pilot, (40, top - 1), (60, top - 1))
        assert session.mark_ns[1] - session.mark_ns[0] == 20 * before.cell_ns
        await pilot.click(offset=(session.gutter_cells, top - 3))
        assert session.view.start_ns == 0
        await pilot.double_click(offset=(40, top + 2))
        await settle(pilot)
        assert session.arrangement.opened == ("r1",)
        await press(pilot, "escape")
        for word in ("2 Time", "Steps", "duration"):
            lines = screen_text(pilot.app).splitlines()
            y = next(y for y, line in enumerate(lines) if word in line)
            await pilot.click(offset=(lines[y].index(word), y))
            await settle(pilot)
        assert pilot.app.tables.selected_row["step"] == 2  # the longest


async def test_the_wheel_changes_lane_zooms_and_pans():
    async with explore(GPU, size=(120, 40)) as pilot:
        session, whole = pilot.app.session, pilot.app.session.view

        async def wheel(kind, shift=False, ctrl=False):
            pilot.app.post_message(kind(None, 60, 8, 0, 0, 0, shift, False, ctrl))
            await settle(pilot)
            return session.view

        assert (await wheel(events.MouseScrollDown)).lane == 1
        zoomed = await wheel(events.MouseScrollUp, ctrl=True)
        assert zoomed.cursor_column == 60 - session.gutter_cells
        assert round(whole.cell_ns / zoomed.cell_ns) == 2
        assert (await wheel(events.MouseScrollDown, shift=True)).start_ns > zoomed.start_ns
