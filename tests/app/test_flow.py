"""From the verdict to the evidence: the first screen, the tabs, the scope, and errors in a pane."""

import json
import os
import re
import sys
import time
from itertools import groupby

import pytest

from rl_insight_tui.analysis.account.causes import CAUSES
from rl_insight_tui.analysis.kernels.classes import CLASSES
from rl_insight_tui.app import timeline_actions
from rl_insight_tui.app.state import Focus
from rl_insight_tui.app.tables import time as time_tables
from rl_insight_tui.app.widgets.ruler import Ruler
from rl_insight_tui.base.bookmark import Bookmark
from rl_insight_tui.findings import glossary
from rl_insight_tui.findings.rules import RULES
from rl_insight_tui.render import palette
from rl_insight_tui.report.names import with_short_names
from rl_insight_tui.report.subject import triage_of
from rl_insight_tui.report.triage import finding_message
from tests import traces as t
from tests.screens import EVERY_SAMPLE, answer, explore, in_ms, open_table, press, screen_text, settle

FAULTS, GPU = t.SAMPLES / "verl_faults", t.SAMPLES / "verl_gpu"


async def choose_finding(pilot, kind):
    await press(pilot, *["down"] * pilot.app.tables.state.frame["kind"].to_list().index(kind))


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("path", EVERY_SAMPLE, ids=lambda path: path.name)
async def test_a_first_screen_is_full_and_begins_with_the_verdict(path):
    await check_first_screens(path)


@pytest.mark.parametrize(
    "folder", ["nsys-jsonl", "ascend-text/rl-insight-memory-sample", "kineto/hta-trace_filter", "verl-log"]
)
async def test_a_real_first_screen_is_full_and_whole(corpus, folder):
    await check_first_screens(corpus / "public" / folder)


def details_text(app):
    """What stands beside the table."""
    return words(
        " ".join(line.rpartition("│")[2] for line in screen_text(app).splitlines()[-app.tables.lines : -1])
    )


async def check_first_screens(path):
    async with explore(path, size=(160, 45)) as pilot:
        app, run, lines = pilot.app, pilot.app.session.run, screen_text(pilot.app).splitlines()
        blank = [
            len(list(own)) for is_blank, own in groupby(not line.strip(" │") for line in lines) if is_blank
        ]
        assert max(blank, default=0) <= 45 // 5
    async with explore(path) as pilot:
        app, lines = pilot.app, screen_text(pilot.app).splitlines()
        assert lines[-1].rstrip().endswith("? help  q quit")
        if run.drawn_lanes:
            result = triage_of(app.session.run)
            assert words(with_short_names(run, result.verdict.message)) in words(" ".join(lines[1:6]))
            assert not any("…" in line or " more" in line for line in lines if line.startswith(" ■"))
            await press(pilot, *["up"] * app.tables.state.row)
            for finding in result.findings:
                advice = f"{finding_message(run, finding)}. {finding.hint}".lstrip(". ")
                assert "".join(advice.split()) in details_text(app).replace(" ", "")  # A long key may wrap.
                await press(pilot, "down")


async def test_a_phase_has_one_share_on_the_screen(tmp_path):
    """Only half of the step was captured, and the phase fills all of that."""
    for start in (1000, 4000):
        events = [t.annotation("actor_update" if start > 1000 else "generate_sequences", start, start + 1000)]
        t.write_trace(tmp_path / f"{start}.json", in_ms([*events, t.kernel(start, start + 1000)]))
    async with explore(tmp_path) as pilot:
        await open_table(pilot, "Phases")
        assert pilot.app.tables.state.frame["share"].to_list() == [0.25, 0.25]


async def test_details_stand_beside_the_table_that_was_chosen():
    async with explore(FAULTS) as pilot:
        app = pilot.app
        await press(pilot, "2")
        assert "gen usually takes" in details_text(app)
        await press(pilot, "8")
        assert "where r0 · step 1" in details_text(app) and re.search(r"\n gen +\d.*│", screen_text(app))
        await press(pilot, "down", "backspace", "tab")
        assert (app.tables.state.spec.title, app.tables.state.row) == ("Phases", 0)


async def test_resources_problems_and_experts_follow_the_scope(tmp_path):
    for rank, busy_until in enumerate((1200, 1900)):
        events = [t.annotation("generate_sequences", 1000, 2000), t.kernel(1000, busy_until)]
        events += [t.annotation("actor_update", 2000, 3000), t.kernel(2000, 3000), t.kernel(2000, 2001)]
        path = t.write_trace(tmp_path / f"{rank}.json", in_ms(events), rank=rank)
        path.write_text(path.read_text()[: path.read_text().rindex("]") - 5])
    async with explore(tmp_path, t.SAMPLES / "moe_experts") as pilot:
        session, tables = pilot.app.session, pilot.app.tables

        async def rows(title, focus):
            session.set_focus(focus)
            await open_table(pilot, title)
            await settle(pilot)
            return tables.state.frame

        narrow = Focus(("r1",), (1,), ("rollout_generate",))
        assert (await rows("Resources", Focus()))["text"][0].startswith("2 lanes")
        assert (await rows("Resources", narrow))["text"][0] == "1 lane, busy 90%"
        for focus, expected in ((Focus(), {"0.json", "1.json"}), (narrow, {"1.json"})):
            named = {os.path.basename(path) for path in (await rows("Problems", focus))["path"]}
            assert named & {"0.json", "1.json"} == expected
        assert "Outside this scope" in tables.state.frame["message"][-1]
        places = (await rows("Experts", Focus()))["rank", "step", "role"].unique().rows()
        narrowed = await rows("Experts", Focus(("r1",), (1,), ("actor_update",)))
        assert len(places) > 1 and set(narrowed["rank", "step", "role"].rows()) == {(1, 1, "actor_update")}


async def test_it_opens_on_the_steps_and_gives_their_shares(tmp_path):
    step = t.annotation("ProfilerStep#5", 9000, 10_000)
    t.write_trace(tmp_path / "a.json", [t.profiler(10, 10_000), step, t.kernel(9000, 9750)])
    async with explore(tmp_path) as pilot:
        assert pilot.app.session.view.start_ns >= 8_980_000
        assert "compute 75%" in screen_text(pilot.app)


async def test_a_finding_narrows_every_table_and_going_back_widens():
    async with explore(FAULTS) as pilot:
        tables = pilot.app.tables
        await choose_finding(pilot, "long_tail")
        await press(pilot, "enter")
        assert "run › r2 › step 2 › gen" in screen_text(pilot.app)
        await open_table(pilot, "Phases")
        assert tables.state.frame["phase", "count"].rows() == [("rollout_generate", 1)]
        assert tables.state.frame["total_ns"][0] == pytest.approx(519e6, abs=1e6)
        for title, column, expected in (("Steps", "step", 2), ("Gaps", "lane", "r2"), ("Ops", "lane", "r2")):
            await open_table(pilot, title)
            assert set(tables.state.frame[column]) == {expected}
        await open_table(pilot, "Account")
        assert tables.state.frame["time_ns"].sum() == pytest.approx(519e6, abs=1e6)
        await press(pilot, "backspace")
        assert "run ›" not in screen_text(pilot.app) and tables.state.frame["share"].sum() == pytest.approx(1)


async def test_a_row_of_the_account_leads_to_its_time():
    async with explore(FAULTS) as pilot:
        await open_table(pilot, "Account")
        rows = pilot.app.tables.state.frame["phase", "cause"].rows()
        await press(pilot, *["down"] * rows.index(("actor_update", "compute")), "enter")
        assert pilot.app.session.lane.label == "r1"  # the planted straggler
        assert "run › update" in screen_text(pilot.app)
        await press(pilot, "backspace")
        assert [pilot.app.tables.selected_row[key] for key in ("phase", "cause")] == [
            "actor_update",
            "compute",
        ]


async def test_the_slow_ranks_kernels_are_two_keys_away(tmp_path):
    for rank in range(4):
        events = []
        for start in range(1000, 7000, 1000):
            middle = start + (700 if rank == 2 else 300)
            events += [
                t.annotation("actor_update", start, start + 1000),
                t.kernel(start, start + 100, "same"),
                t.kernel(start + 100, middle, "slow"),
                t.nccl(middle, start + 1000, **{"Process Group Name": "0", "Group size": 4}),
            ]
        t.write_trace(tmp_path / f"{rank}.json", in_ms(events), rank=rank, world=4)
    for keys in (["enter", "4"], ["P"]):
        async with explore(tmp_path) as pilot:
            await press(pilot, *keys)
            rows = pilot.app.tables.state.frame["name", "self_ns", "typical_ns"].rows()
            assert rows[:2] == [("slow", 3600e6, 1200e6), ("same", 600e6, 600e6)]
            assert re.search(r"r2 +typical r[013]", screen_text(pilot.app))


@pytest.mark.parametrize(
    ("name", "tabs", "of_time"),
    [
        ("verl_faults", "1 Why 2 Time 3 Ranks 4 Kernels", ("Phases", "Steps")),
        ("verl_log", "1 Why 2 Time 6 Run", ("Timers", "Steps")),
    ],
)
async def test_a_digit_always_means_the_same_tab(name, tabs, of_time):
    async with explore(t.SAMPLES / name) as pilot:
        assert tabs in words(screen_text(pilot.app))
        absent = "4" if name == "verl_log" else "5"
        for key, title in zip(
            ("2", "2", absent, "1", "2"), (*of_time, "Steps", "Findings", "Steps"), strict=True
        ):
            await press(pilot, key)
            assert pilot.app.tables.spec.title == title
            assert bool(pilot.app.session.notice) == (key == absent)


@pytest.mark.parametrize(
    ("old", "new"), [("Ranks", "Now"), ("Ops", "Ops"), ("Details", "Details"), ("Gaps", "Gaps")]
)
async def test_a_released_view_opens_its_table(old, new):
    view = Bookmark.parse(f"v=1&start=0&end=1000000000&at=5000000&lane=r1&flag=r1&table={old}")
    async with explore(FAULTS, app={"bookmark": view}) as pilot:
        assert pilot.app.tables.state.spec.title == new and "▶●r1" in screen_text(pilot.app)


async def test_a_shared_view_keeps_its_scope():
    async with explore(FAULTS) as pilot:
        await press(pilot, "enter", "4", "tab")
        expected = screen_text(pilot.app)
        await press(pilot, "Y")
        view = Bookmark.parse(pilot.app.clipboard.rpartition(" ")[2].strip("'"))
    async with explore(FAULTS, app={"bookmark": view}) as pilot:
        assert screen_text(pilot.app) == expected
        await press(pilot, "backspace")
        assert "run ›" not in screen_text(pilot.app)


async def test_help_explains_the_chosen_row():
    async with explore(FAULTS) as pilot:
        await choose_finding(pilot, "stall")
        await press(pilot, "?")
        assert words(glossary.paragraph("stall")) in words(screen_text(pilot.app).replace("│", " "))


async def test_explain_knows_the_words_of_every_table():
    plain = {"", "name", "file", "meaning"}
    wanted = {*CAUSES, *(f"class {name}" for name in CLASSES), "exposed communication", *palette.EVENT_STYLES}
    wanted |= {getattr(sys.modules[rule.claims.__module__], "KIND", "") for rule in RULES}
    for name in ("verl_gpu", "verl_stack_memory", "verl_log"):
        async with explore(t.SAMPLES / name) as pilot:
            wanted |= {each.title for each in (*pilot.app.tables.tabs, *pilot.app.tables.specs)}
            wanted |= set(board.terms) if (board := pilot.app.charts.dashboard) else set()
            for spec in pilot.app.tables.specs:
                await open_table(pilot, spec.title)
                table = pilot.app.tables.state.table
                wanted |= {column.title for column in table.columns if not re.search(r"[\d,]", column.title)}
                wanted |= set(table.frame["kind"]) if spec.title == "Findings" else set()
    assert [word for word in wanted - plain if not glossary.look_up(word)] == []


async def test_an_actor_that_idles_in_start_up_has_details():
    async with explore(t.SAMPLES / "ray_ppo") as pilot:
        await press(pilot, "0", "8", "a", "a", "y")
        assert "start_up" in pilot.app.clipboard


@pytest.mark.parametrize(
    ("owner", "name", "key"),
    [(time_tables, "gaps_in", "2 2 2"), (Ruler, "draw", "w"), (timeline_actions.navigation, "to_gap", "i")],
)
async def test_an_error_shows_where_it_happened_and_the_rest_goes_on(monkeypatch, owner, name, key):
    with pytest.raises(ZeroDivisionError):  # as any test does in which a pane fails
        async with explore(FAULTS, size=(120, 24)) as pilot:
            monkeypatch.setattr(owner, name, lambda *arguments: 1 / 0)
            await press(pilot, *key.split())
            assert "ZeroDivisionError" in screen_text(pilot.app)
            await answer(pilot, "g", "r2")
            assert pilot.app.is_running and "▶ r2" in screen_text(pilot.app)


async def test_an_error_under_the_mouse_leaves_the_explorer_running(monkeypatch):
    with pytest.raises(ZeroDivisionError):
        async with explore(FAULTS) as pilot:
            monkeypatch.setattr(Ruler, "_point", lambda *arguments: 1 / 0)
            await pilot.mouse_down(Ruler)
            await settle(pilot)
            assert pilot.app.is_running and "ZeroDivisionError" in screen_text(pilot.app)


async def test_counters_and_instants_are_drawn(tmp_path):
    events = [
        {"ph": "X", "name": "work", "pid": 1, "tid": 1, "ts": 1000, "dur": 1000},
        {"ph": "i", "name": "checkpoint", "pid": 1, "tid": 1, "ts": 1500},
        *(
            {"ph": "C", "name": "queue", "pid": 1, "ts": ts, "args": {"n": n}}
            for ts, n in ((1000, 2), (1500, 14))
        ),
    ]
    (tmp_path / "a.json").write_text(json.dumps({"traceEvents": events}))
    async with explore(tmp_path, size=(100, 30)) as pilot:
        await press(pilot, "0", "enter", "j", "j")
        text = screen_text(pilot.app)
        assert re.search("queue +▁{30,}▇{30,}", text) and "▲checkpoint" in text and "queue 2" in text


@pytest.mark.parametrize(("age_s", "expected"), [(0, "last step"), (1500, "stalled: no step for 25 min")])
async def test_a_followed_run_gives_its_newest_step_and_says_when_it_is_quiet(tmp_path, age_s, expected):
    log = tmp_path / "train.log"
    log.write_text(
        "".join(f"step:{n} - timing_s/gen:5 - timing_s/step:{s}\n" for n, s in enumerate((10, 10, 10, 15), 1))
    )
    os.utime(log, (time.time() - age_s,) * 2)
    async with explore(log, follow=True) as pilot:
        assert f"step 4 15.0 s · +50% on the usual 10.0 s · {expected}" in screen_text(pilot.app)


async def test_findings_and_now_follow_the_scope_and_keep_the_chosen_finding():
    async with explore(GPU, size=(160, 45)) as pilot:
        app, tables = pilot.app, pilot.app.tables
        found, every = triage_of(app.session.run).findings, tables.state.frame["message"].to_list()
        await choose_finding(pilot, "straggler")
        chosen = tables.selected_row
        await press(pilot, "enter")
        rows = tables.state.frame.filter(tables.state.frame["kind"] != "note")
        assert set(rows["phase"]) <= {chosen["phase"], None} and len(rows) < len(found)
        assert f"Outside this scope: {len(found) - len(rows)} finding" in tables.state.frame["message"][-1]
        assert tables.selected_row == chosen
        await press(pilot, "R")
        assert app.overlays.change is found[chosen["number"]].change
        await press(pilot, "backspace", "7")
        assert tables.state.frame["lane"].to_list() == chosen["lanes"]
        await press(pilot, "6")
        assert "settings are of the whole run" in screen_text(app)
        await press(pilot, "backspace")
        await open_table(pilot, "Findings")
        assert tables.state.frame["message"].to_list() == every and tables.selected_row == chosen


async def test_timers_and_steps_follow_the_steps_and_phase_of_a_finding():
    async with explore(t.SAMPLES / "verl_wandb", size=(160, 45)) as pilot:
        tables = pilot.app.tables
        row = tables.state.frame["phase"].to_list().index("save_checkpoint")
        await press(pilot, *["up"] * tables.state.row, *["down"] * row, "enter")
        await open_table(pilot, "Timers")
        means_ns = {row["name"]: row["mean_ns"] for row in tables.state.frame.to_dicts() if not row["unit"]}
        assert list(means_ns) == ["step", "save_checkpoint"]
        assert means_ns["save_checkpoint"] == pytest.approx(900e9, rel=0.01)  # as planted in step 45
        await open_table(pilot, "Steps")
        (row,) = tables.state.frame.to_dicts()
        assert (row["step"], [each["phase"] for each in row["phases"]]) == (45, ["save_checkpoint"])
        assert row["duration_ns"] == pytest.approx(means_ns["step"])


async def test_a_logs_bar_is_by_phase_and_a_ceiling_says_so():
    async with explore(t.SAMPLES / "verl_wandb", size=(160, 45)) as pilot:
        assert pilot.app.tables.selected_row["kind"] == "slow_step"  # The verdict leads with it.
        await press(pilot, "up")
        text = words(screen_text(pilot.app))
        assert re.search(r"usual step [\d.]+ s ▏gen \d+% ▏update \d+% ▏logp", text)
        assert re.search(r"long tail ≤[\d.]+ s ≤\d+%", text) and re.search(r"at most.*17.0 s", text)
        assert re.search(r"slow step [\d.]+ s \d+%", text)
