"""The first screen says each thing once, and shows only what the run has."""

import re

import pytest

from rl_insight_tui.base.bookmark import Bookmark
from rl_insight_tui.report.names import with_short_names
from tests import traces as t
from tests.screens import explore, press, screen_text

LOG, GPU = t.SAMPLES / "verl_log", t.SAMPLES / "verl_gpu"
OTHER_NAMES = r"rollout_generate|actor_update|update_actor|log_prob|[Gg]eneration|actor's update"


@pytest.mark.parametrize("size", [(80, 24), (160, 45)])
@pytest.mark.parametrize("path", [LOG, GPU], ids=lambda path: path.name)
async def test_a_phase_has_one_name_and_the_keys_to_go_and_to_send_are_shown(path, size):
    async with explore(path, size=size) as pilot:
        above, _, below = screen_text(pilot.app).partition(" 1 Why")
        assert "%" not in above.splitlines()[0] and re.search(r"\bgen\b", above)
        assert not re.search(OTHER_NAMES, above + below)
        assert "g go to" in below and "E save report" in below


async def test_a_log_shows_no_lane_no_rank_and_no_cause():
    async with explore(LOG) as pilot:
        app, seen = pilot.app, screen_text(pilot.app)
        assert [spec.title for spec in app.tables.specs][:3] == ["Findings", "Timers", "Steps"]
        for key in ("3", "2", "2", "tab", "x", "D", "G"):
            await press(pilot, key)
            assert app.charts.is_shown
            seen += screen_text(app) if key != "3" else ""
        assert not re.search(r"\blanes?\b|3 Ranks|4 Kernels|\bcompute\b", seen)


async def test_a_shared_view_of_a_logs_account_opens_on_its_timers():
    view = Bookmark(v=1, start=0, end=10**9, at=0, lane="", table="Account", charts=True)
    async with explore(LOG, app={"bookmark": view}) as pilot:
        assert pilot.app.tables.spec.title == "Timers"


async def test_the_verdict_and_the_bar_of_a_log_have_the_same_shares(tmp_path):
    """With its odd first step, the mean step is 50% gen."""
    steps = [(10, 70), *[(60, 40)] * 3]
    (tmp_path / "train.log").write_text(
        "".join(
            f"step:{n} - timing_s/start_profile:0.00001 - timing_s/gen:{gen} - timing_s/update_actor:{update}"
            f" - timing_s/step:{gen + update}\n"
            for n, (gen, update) in enumerate(steps, 1)
        )
    )
    async with explore(tmp_path) as pilot:
        assert set(re.findall(r"gen (\d+)%", screen_text(pilot.app))) == {"60"}
        await press(pilot, "2")
        assert pilot.app.tables.state.frame["name"].to_list()[:3] == ["step", "gen", "update"]


def test_only_a_phases_own_names_are_shortened():
    run = t.load(LOG)
    kept = "timing_s/update_actor, update_actor=3, `whatif --scale update_actor`, in a generation of 3 s"
    assert with_short_names(run, kept) == kept
    said = "Generation, update_actor and the actor's update grew in actor_update."
    assert with_short_names(run, said) == "gen, update and update grew in update."
