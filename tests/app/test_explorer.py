import json

from textual import events

from tests import traces as t
from tests.screens import explore, open_table, press, screen_text, settle
from tests.traces import SAMPLES, write_trace

FAULTS, GPU = SAMPLES / "verl_faults", SAMPLES / "verl_gpu"


def lane_line(app, label):
    return next(line for line in screen_text(app).splitlines() if line[2:].startswith(f"{label} "))


async def test_the_first_screen_at_80x24():
    async with explore(FAULTS) as pilot:
        text = screen_text(pilot.app)
        for expected in ("4 ranks", "host-only", "step 1", "step 3", "│1.0 s", "■", "idle", "? help"):
            assert expected in text
        assert all(f" r{rank} " in text for rank in range(4))


async def test_idle_and_not_captured_look_different(tmp_path):
    write_trace(tmp_path / "a.json", [t.profiler(100, 200), t.kernel(100, 150)])
    write_trace(tmp_path / "b.json", [t.kernel(300, 400)])
    async with explore(tmp_path) as pilot:
        bars = lane_line(pilot.app, "r0")[pilot.app.session.gutter_cells :]
        assert "".join(bars[len(bars) * n // 12] for n in (1, 3, 6, 10)) == "█· █"


async def test_zoom_keeps_the_cursor_and_pan_moves_the_window():
    async with explore(GPU) as pilot:
        session = pilot.app.session
        whole = session.view
        await press(pilot, *"l" * 12)
        before = session.view
        assert before.cursor_column == 12
        await press(pilot, "w", "+")
        assert (session.view.cursor_ns, session.view.cursor_column) == (before.cursor_ns, 12)
        assert abs(session.view.cell_ns - whole.cell_ns / 4) <= 1
        zoomed = session.view
        await press(pilot, "d")
        assert session.view.start_ns > zoomed.start_ns
        await press(pilot, "a")
        assert session.view == zoomed
        await press(pilot, "s", "s", "s")
        assert session.view.window == whole.window


async def test_steps_are_fitted_and_going_back_undoes_a_jump():
    lanes = json.loads((GPU / "truth.json").read_text())["lanes"]
    captures = [capture for lane in lanes for capture in lane["captures"] if capture["step"] == 2]
    async with explore(GPU) as pilot:
        session = pilot.app.session
        whole = session.view
        await press(pilot, "]", "]")
        second, origin_ns = session.view, session.run.origin_ns
        assert origin_ns + second.start_ns == min(capture["start_ns"] for capture in captures)
        assert 0 <= origin_ns + second.end_ns - max(capture["end_ns"] for capture in captures) < 100
        await press(pilot, "]", "]")
        assert "No later step" in screen_text(pilot.app)
        await press(pilot, "[")
        assert session.view == second
        await press(pilot, "0")
        assert session.view.window == whole.window
        await press(pilot, "backspace")
        assert session.view == second


async def test_phase_and_gap_keys():
    async with explore(FAULTS) as pilot:
        await press(pilot, ".", ".")
        assert "step 1 · logp" in screen_text(pilot.app)
        await press(pilot, ",")
        assert "step 1 · gen" in screen_text(pilot.app)
        await press(pilot, "j", "j", "j", "end", "I")
        assert "step 3 · logp 406 ms · idle gap 400 ms" in screen_text(pilot.app)
        await press(pilot, "I", "i", "f")
        assert 400e6 < pilot.app.session.view.span_ns < 600e6


async def test_enter_on_a_row_jumps_the_timeline():
    async with explore(FAULTS, size=(120, 36)) as pilot:
        await open_table(pilot, "Phases")
        await press(pilot, "enter")
        assert pilot.app.session.lane.label == "r2"
        assert "step 2 · gen 519 ms" in screen_text(pilot.app)
        await open_table(pilot, "Gaps")
        await press(pilot, "enter")
        assert pilot.app.session.lane.label == "r3"
        assert "idle gap 400 ms" in screen_text(pilot.app)
        assert not pilot.app.session.panes.in_tables


async def test_lanes_scroll_with_the_cursor():
    async with explore(GPU) as pilot:
        assert " r15 " not in screen_text(pilot.app)
        await press(pilot, "tab", "pagedown", "pagedown", "pagedown")
        assert lane_line(pilot.app, "r15").startswith("▶")


async def test_help_and_quit():
    async with explore(FAULTS) as pilot:
        await press(pilot, "tab", "?")
        assert "not captured" in screen_text(pilot.app)
        await press(pilot, "q")
        assert pilot.app.return_code is None
        await press(pilot, "q")
    assert pilot.app.return_code == 0


async def test_a_ray_run_opens_on_its_steps_and_not_its_start_up():
    events = json.loads((SAMPLES / "ray_ppo/timeline.json").read_text())
    first_train_us = min(event["ts"] for event in events if event["cat"] == "task::PPO.train")
    async with explore(SAMPLES / "ray_ppo") as pilot:
        session = pilot.app.session
        assert abs((session.run.origin_ns + session.view.start_ns) / 1000 - first_train_us) < 200_000
        await pilot.press("0")
        assert session.view.start_ns == 0


async def test_keys_that_are_typed_ahead_keep_their_order():
    async with explore(t.SAMPLES / "verl_faults") as pilot:
        for key in ["g", "r", "1", "backspace", "2", "enter", "j"]:
            pilot.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await pilot.pause(0.1)
        await settle(pilot)
        assert pilot.app.session.lane.label == "r3"
