"""The console in the explorer, and the reading of its text."""

import gzip
import random
import tarfile

import pytest

from rl_insight_tui.analysis.job.console_text import ConsoleText, consoles, folded, step_place
from sample_traces.log_writers import verl_line
from tests import traces as t
from tests.screens import explore, press, screen_text


def log_text():
    lines = []
    for step in range(1, 31):
        lines += [
            f"[rank{rank}]: batch {chr(96 + step % 26 + 1)} of {'abcd'[rank % 4]}\n" for rank in (0, 1, 12)
        ]
        lines += [f"health check {port} ok\n" for port in range(200)]
        lines.append(verl_line(step, {"timing_s/gen": 6, "timing_s/step": 10}))
    return "".join(lines) + "[bold]odd[/] \x1b[31mred\x1b]0;title\x07 needle\n"


async def type_in(pilot, key, text):
    await pilot.press(key, *text)
    await press(pilot, "enter")


def at_cursor(pilot):
    view = pilot.app.screen.view
    return view.lines[view.cursor]


@pytest.mark.parametrize(
    "encode", [str.encode, lambda s: s.encode("utf-8-sig"), lambda s: gzip.compress(s.encode())]
)
def test_a_step_leads_to_its_line(tmp_path, encode):
    job = t.load(t.write(tmp_path / "train.log", encode(log_text()))).job
    text = ConsoleText((place := step_place(job, 17)).source)
    line = next(text.lines(*text.start_of(place), False))
    assert line.text == log_text().split("\n")[line.number - 1] and line.text.startswith("step:17 ")
    text.close()


def test_both_directions_give_every_line_with_its_number(tmp_path):
    chance = random.Random(1)
    pieces = ["x" * chance.choice([1, 80, 50_000]) + chance.choice(["\n", "\r\n", "\r"]) for _ in range(150)]
    whole = "".join(pieces) + log_text()
    text = ConsoleText(consoles(t.load(t.write(tmp_path / "train.log", whole.encode())).job)[0])
    forward = list(text.lines(0, 1, False))
    assert [line.raw for line in forward] == whole.encode().splitlines(keepends=True)
    assert all(line.number == whole.count("\n", 0, line.offset) + 1 for line in forward[::97])
    assert list(text.lines(len(whole), whole.count("\n") + 1, True)) == forward[::-1]
    assert sum(line.count for line in folded(iter(forward))) == len(forward)
    text.close()


async def test_enter_on_a_step_opens_its_line_with_search_filter_and_folding(tmp_path):
    async with explore(t.write(tmp_path / "train.log", log_text())) as pilot:
        pilot.app.session.panes.in_tables = False
        await press(pilot, "[", "enter")
        assert at_cursor(pilot).text.startswith("step:29 ") and at_cursor(pilot).number == 29 * 204
        assert "×200 health check 0 ok" in screen_text(pilot.app)
        await press(pilot, "z")
        assert "health check 199 ok" in screen_text(pilot.app)
        await type_in(pilot, "slash", "NEEDLE")
        assert at_cursor(pilot).text == "[bold]odd[/] red\ufffd]0;title\ufffd needle"
        assert "[bold]odd[/]" in screen_text(pilot.app)
        await type_in(pilot, "r", "1")
        await press(pilot, "g", "pagedown", "pagedown")
        assert {line.text[:8] for line in pilot.app.screen.view.lines} == {"[rank1]:"}
        assert at_cursor(pilot).number == 29 * 204 + 2
        await press(pilot, "escape")
        assert len(pilot.app.screen_stack) == 1


async def test_dumps_alone_open_on_the_culprit_and_lead_to_its_stack(tmp_path):
    with tarfile.open(t.SAMPLES.parent / "tests/cases/hangs.tar.gz") as archive:
        wanted = [
            each for each in archive if each.name.startswith(("stuck-host/flight", "stuck-host/stacks"))
        ]
        archive.extractall(tmp_path, wanted, filter="data")
    async with explore(tmp_path / "stuck-host") as pilot:
        assert "Rank 3 is stuck in score_in_sandbox" in screen_text(pilot.app)
        assert pilot.app.tables.spec.title == "Hang"
        await press(pilot, "enter")
        assert pilot.app.screen.view.source.path.name == "rank3.txt"


async def test_a_row_of_the_details_is_not_taken_for_one_of_the_table_behind_it(tmp_path):
    async with explore(t.write(tmp_path / "train.log", log_text())) as pilot:
        tables, screen = pilot.app.tables, pilot.app.screen
        tables.enter("Steps")
        tables.enter("Details")
        await press(pilot, "down")
        assert tables.shows_details and tables.selected_row
        await press(pilot, "enter")
        assert pilot.app.screen is screen
