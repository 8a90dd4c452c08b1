"""From a lane down to its events: tracks, details, links, search and marks."""

import json

import pytest
from rich.cells import cell_len

from rl_insight_tui.analysis import scope
from rl_insight_tui.analysis.events import search, tracks
from rl_insight_tui.analysis.kernels.ops import ops_in
from rl_insight_tui.app import open_lanes
from tests import traces as t
from tests.screens import answer, explore, open_table, press, screen_text

FAULTS = t.SAMPLES / "verl_faults"
LONG_NAME = "void at::native::fill_kernel<float, 4>(int)"


@pytest.fixture
def folder(tmp_path):
    for rank, arrives in enumerate((400, 900, 500)):
        events = [
            t.annotation("actor_update", 100, 1100),
            t.operator(110, 310, "aten::linear"),
            t.operator(120, 170, **{"Input Dims": [[8, 64]], "Call stack": "a.py(1): f;b.py(2): g"}),
            t.launch(130, 1),
            t.kernel(200, 300, LONG_NAME, correlation=1),
            t.kernel(250, 350, "overlapping"),
            *(t.kernel(360 + index / 10, 360.05 + index / 10, "tiny") for index in range(100)),
            t.nccl(arrives, 1000, **{"Process Group Name": "0", "Group size": 3}),
        ]
        t.write_trace(tmp_path / f"rank{rank}.json", events, rank=rank, world=3)
    return tmp_path


async def test_a_lane_opens_into_tracks_with_every_event_visible(folder):
    async with explore(folder, size=(200, 40)) as pilot:
        await press(pilot, "0", "enter")
        text = screen_text(pilot.app)
        for expected in ("stream 7", "▏fill_kernel", "▏overlapping", "┊┊", "thread 7", "▏aten::mm"):
            assert expected in text
        names = ("▏fill_kernel", "▏overlapping", "▏actor_update", "▏aten::linear", "▏aten::mm")
        lines = [text[: text.index(name)].count("\n") for name in names]
        assert lines == sorted(set(lines))
        await answer(pilot, "g", "265us")
        await press(pilot, "w", "w", "w")
        assert "×100" in screen_text(pilot.app)
        await press(pilot, "enter")
        assert "stream 7" not in screen_text(pilot.app)


async def test_details_and_the_way_between_a_kernel_and_its_launch(folder):
    async with explore(folder, size=(120, 50)) as pilot:
        session = pilot.app.session
        await press(pilot, "0", "enter", "j", ".", "enter")
        text = screen_text(pilot.app)
        for expected in (LONG_NAME, "100 µs · self 100 µs", "r0 · step ~1 · update", "rank0.json"):
            assert expected in text
        await press(pilot, "c")
        assert session.event.name == "cudaLaunchKernel"
        await press(pilot, "k")
        text = screen_text(pilot.app)
        for expected in ("50.0 µs · self 49.0 µs", "[[8, 64]]", "a.py(1): f", "b.py(2): g"):
            assert expected in text
        await press(pilot, "c")
        assert session.event.name == LONG_NAME
        await press(pilot, "y")
        assert LONG_NAME in pilot.app.clipboard


async def test_a_collective_leads_to_the_rank_that_arrived_last(folder):
    async with explore(folder) as pilot:
        await answer(pilot, "/", "allreduce")
        assert pilot.app.session.lane.label == "r0"
        await press(pilot, "b")
        assert (pilot.app.session.lane.label, pilot.app.session.event.start_ns) == ("r1", 800_000)
        assert "r0 waited 500 µs" in screen_text(pilot.app)
        await press(pilot, "backspace")
        assert (pilot.app.session.lane.label, pilot.app.session.event.start_ns) == ("r0", 300_000)


async def test_search_counts_and_steps_through_all_ranks(folder):
    async with explore(folder) as pilot:
        session = pilot.app.session
        await press(pilot, "/", *"ATEN", "enter")
        assert "1 of 6 on 3 lanes" in screen_text(pilot.app)
        seen = []
        for key in "nnnNNNN":
            await press(pilot, key)
            seen.append(f"{session.lane.label} {session.event.name[6:]}")
        assert seen == ["r0 mm", "r1 linear", "r1 mm", "r1 linear", "r0 mm", "r0 linear", "r2 mm"]
        for query, expected in (
            ("re:^(tiny|over)", "of 303 on"),
            ("re:(", "Not a regular"),
            ("(x", "no match"),
        ):
            await answer(pilot, "/", query)
            assert expected in screen_text(pilot.app)


def test_search_still_counts_what_it_cannot_keep(folder, monkeypatch):
    monkeypatch.setattr(search, "KEPT_MATCHES", 30)
    matches = search.search(t.load(folder), "tiny", lambda done: None)
    assert (matches.count, len(matches), matches.lanes) == (300, 30, 3)


async def test_tables_describe_the_mark_and_the_lanes_that_pass_the_filter(folder):
    async with explore(folder) as pilot:
        await answer(pilot, "F", "0-1")
        await answer(pilot, "g", "50us")
        await press(pilot, "m")
        await answer(pilot, "g", "170us")
        assert "marking 120 µs" in screen_text(pilot.app)
        await press(pilot, "m")
        await open_table(pilot, "Ops")
        ops = {
            name: rest
            for name, *rest in pilot.app.tables.state.frame["name", "count", "total_ns", "self_ns"].rows()
        }
        assert ops == {
            LONG_NAME: [2, 140_000, 140_000],
            "overlapping": [2, 40_000, 40_000],
            "aten::linear": [2, 240_000, 200_000],
            "aten::mm": [2, 40_000, 40_000],
        }
        await open_table(pilot, "Gaps")
        assert pilot.app.tables.state.frame["lane", "duration_ns"].rows() == [("r0", 50_000), ("r1", 50_000)]
        await open_table(pilot, "Phases")
        assert pilot.app.tables.state.frame["total_ns", "compute_ns"].rows() == [(240_000, 140_000)]
        assert "marked 120 µs" in screen_text(pilot.app)
        await press(pilot, "escape")
        assert pilot.app.tables.state.frame["total_ns"].to_list() == [2_000_000]


def test_reading_in_pieces_changes_no_total(monkeypatch):
    run = t.load(FAULTS)
    whole = scope.Scope(run, run.lanes[:1])

    def totals():
        return ops_in(whole, lambda done: None).drop(*scope.EVENT_KEY).rows()

    at_once = totals()
    monkeypatch.setattr(scope, "EVENTS_AT_ONCE", 500)
    assert totals() == at_once


async def test_a_long_lane_is_read_around_the_cursor_and_open_lanes_are_bounded(monkeypatch):
    monkeypatch.setattr(tracks, "MAX_LANE_EVENTS", 2000)
    monkeypatch.setattr(open_lanes, "MAX_OPEN_EVENTS", 1)
    async with explore(FAULTS) as pilot:
        monkeypatch.setattr(open_lanes, "MAX_OPEN_EVENTS", 1 + tracks.lane_events(pilot.app.session.lane))
        session = pilot.app.session
        await press(pilot, "0", "enter")
        assert "read when the cursor comes here" in screen_text(pilot.app)
        await press(pilot, "end")
        start_ns, end_ns = session.opened.tracks(0).window_ns
        assert 0 < start_ns < session.view.cursor_ns and end_ns >= session.lane.spans.ends[-1] - 1
        await answer(pilot, "g", "r3")
        await press(pilot, "enter")
        assert session.arrangement.opened == ("r3",) and session.opened.tracks(0) is None


async def test_a_lost_cache_is_a_notice(folder, cache_folder):
    async with explore(folder) as pilot:
        await press(pilot, "0")
        for capture in pilot.app.session.run.captures:
            capture.shard.unlink()
        for path in folder.iterdir():
            path.unlink()
        await press(pilot, "enter")
        assert "cached events are lost" in pilot.app.session.notice
        await open_table(pilot, "Ops")
        assert pilot.app.is_running and pilot.app.tables.state.table is None


@pytest.mark.parametrize("name", ["[CUDA memcpy HtoD]", "[/x]", ":fire: \x1b]0;t\x07", "矩阵乘法算子"])
async def test_names_are_literal_text_everywhere(tmp_path, name):
    events = [t.annotation(name, 10, 900), t.kernel(10, 800, name, **{name[:3]: name})]
    for rank in (0, 1):
        t.write_trace(tmp_path / f"{rank}.json", events, rank=rank, host=name)
    (tmp_path / "[b].json").write_text(json.dumps({"traceEvents": []})[:-2])
    shown = name.replace("\x1b", "\ufffd").replace("\x07", "\ufffd")
    async with explore(tmp_path, size=(120, 30)) as pilot:
        await press(pilot, "0", "enter", "j", "l")
        assert f"▏{shown}" in screen_text(pilot.app)
        for title in ("Phases", "Gaps", "Ops", "Now", "Peers", "Details"):
            await open_table(pilot, title)
            lines = screen_text(pilot.app).splitlines()
            assert any(shown in line for line in lines[-pilot.app.tables.lines :]), "\n".join(lines)
            assert {cell_len(line) for line in lines} == {120} and "\x1b" not in "".join(lines)
        await open_table(pilot, "Problems")
        assert "[b].json" in screen_text(pilot.app) and "problem" in screen_text(pilot.app).splitlines()[0]


@pytest.mark.parametrize("folder", ["ascend-text/msinsight-level1", "ascend-db/msinsight-level1"])
def test_real_ascend_kernels_lead_to_calls_that_began_before_them(corpus, folder):
    run = t.load(corpus / "public" / folder)
    read = tracks.read_tracks(run, run.lanes[0])
    for index in (read.kinds == 0).nonzero()[0][::10].tolist():
        kernel, call = read.event(index), read.event(read.counterpart(index))
        assert call.start_ns < min(call.end_ns, kernel.start_ns)
        assert read.counterpart(read.counterpart(index)) is not None
