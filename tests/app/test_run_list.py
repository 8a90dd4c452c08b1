"""The list of runs in the explorer."""

from contextlib import asynccontextmanager

import pytest

from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.app.explorer import Explorer
from rl_insight_tui.app.runs.screen import RunsApp
from rl_insight_tui.app.runs.state import ListState
from rl_insight_tui.base.config import Config
from rl_insight_tui.findings.listing import Listing
from rl_insight_tui.loader.options import LoadOptions
from sample_traces import make_sweep as sweep
from tests import traces as t
from tests.screens import answer, explore, press, running, screen_text


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sweep.write_sweep(root := tmp_path_factory.mktemp("sweep"))
    t.write(root / "[bold]broken\x1b/rank0.pt.trace.json", b"\1\2\3" * 99)
    return root


@asynccontextmanager
async def listed(folder, size=(80, 24), **options):
    with LiveLoad([folder], LoadOptions(), lists=True) as load:
        load.wait()
        state = ListState(Listing([folder], load.options), "sweep")
        async with running(RunsApp(load, state, Config(), **options), size) as pilot:
            yield pilot


def names(app):
    return app.state.frame["name"].to_list()


@pytest.mark.parametrize("size", [(80, 24), (160, 45)])
async def test_the_first_screen_names_the_run_that_died_and_the_quickest(folder, size):
    async with listed(folder, size) as pilot:
        top = " ".join(screen_text(pilot.app).splitlines()[:5])
        assert all(words in top for words in ("bigger-batch", "memory", "cuda-graphs", "enforce_eager=False"))
        await press(pilot, "end", "enter")
        assert "[bold]broken\ufffd cannot be read" in screen_text(pilot.app)


async def test_rows_sort_and_filter_and_enter_chooses_the_run_by_its_number(folder):
    async with listed(folder) as pilot:
        app = pilot.app
        await press(pilot, "o", "o")
        assert names(app)[0] == "bigger-batch"
        await press(pilot, "o")
        assert names(app)[0] == "half-batch"
        await press(pilot, "o")
        assert names(app)[0] == "cuda-graphs"
        await answer(pilot, "/", "nnodes=2")
        assert names(app) == ["two-nodes"]
        await pilot.press("enter")
        while app.return_value is None:
            await pilot.pause(0.01)
    assert (app.return_value.number, app.return_value.shown.job.settings.gpus) == (7, 16)


@pytest.mark.parametrize("only_ascii", [False, True])
async def test_marked_runs_are_drawn_together_and_two_are_compared(folder, only_ascii):
    async with listed(folder, only_ascii=only_ascii) as pilot:
        app = pilot.app
        await press(pilot, "d", "v", "space", "space", "v")
        lines = screen_text(app).splitlines()
        steady, growing = (
            next(y for y, line in enumerate(lines[4:]) if line.rstrip().endswith(x)) for x in "AB"
        )
        assert "step time" in lines[3] and growing < steady
        await pilot.press("d")
        while app.return_value is None:
            await pilot.pause(0.01)
    assert [side.run.name for side in app.return_value.shown] == ["baseline-again", "lr-5e-6"]


@pytest.mark.parametrize("size", [(20, 5), (40, 10)])
async def test_a_tiny_screen_survives_every_key(folder, size):
    async with listed(folder, size) as pilot:
        await press(pilot, "space", "space", "v", "j", "k", "escape", "O", "pagedown", "T", "?", "escape")
        assert "fault" not in screen_text(pilot.app)


async def test_backspace_leads_back_to_the_list_only_from_a_runs_first_view():
    async with explore(t.SAMPLES / "verl_faults") as pilot:
        pilot.app.is_from_list = True
        await press(pilot, "enter", "backspace")
        assert not pilot.app.goes_back
        await pilot.press("backspace")
        assert pilot.app.goes_back


async def test_backspace_leads_back_from_a_run_that_died_before_its_first_step(tmp_path):
    async with explore(t.write(tmp_path / "train.log", sweep.OUT_OF_MEMORY)) as pilot:
        pilot.app.is_from_list = True
        await pilot.press("backspace")
        assert pilot.app.goes_back


async def test_the_explorer_gives_way_to_the_list_and_one_run_needs_none(folder):
    with LiveLoad([folder], LoadOptions(), lists=True) as load:
        load.wait()
    async with (app := Explorer(load)).run_test():
        assert app.return_code == 0 and len(load.state.runs.found) == len(sweep.SWEEP)
    with LiveLoad([folder / "baseline"], LoadOptions(), lists=True) as load:
        load.wait()
    assert load.state.run.log and not load.state.runs
