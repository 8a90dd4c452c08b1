"""One report in every medium: none may leave out or change what another says."""

import html
import io
import re
import shutil

import numpy as np
import polars as pl
import pytest

from rl_insight_tui.base.text import duration
from rl_insight_tui.export.html.page import write_page
from rl_insight_tui.render.markdown import markdown_lines
from rl_insight_tui.render.terminal import report_lines
from rl_insight_tui.report import document as d, triage
from rl_insight_tui.report.names import with_short_names
from rl_insight_tui.report.styled import RED, PhaseColours
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.store.run import Run
from tests import traces as t
from tests.screens import explore, press, screen_text

FAULTS = t.SAMPLES / "verl_faults"


def squeezed(text):
    """The words alone, without a medium's markup, spacing and line breaks."""
    return re.sub(r"[\s\\*]", "", text)


def page_text(page):
    return html.unescape(re.sub(r"<(script|style).*?</\1>|<[^>]*>", "", page, flags=re.S))


def in_every_medium(cli, tmp_path, path):
    texts = [cli("triage", path).out, cli("triage", path, "--markdown").out]
    for name in ("page.html", "picture.svg"):
        assert cli("export", path, "-o", tmp_path / name).status == 0
        texts.append(page_text((tmp_path / name).read_text()))
    return list(map(squeezed, texts))


@pytest.mark.parametrize("sample", ["verl_faults", "verl_wandb", "ray_ppo", "phase_table"])
def test_every_medium_has_the_verdict_the_caveats_and_the_mean_savings(cli, tmp_path, sample):
    found = cli.json("triage", t.SAMPLES / sample)
    wanted = [found["verdict"]["message"], *found["notes"]]
    for finding in found["findings"][:5]:
        wanted.append(finding["message"])
        if finding["saves_ns"]:
            wanted.append(f"saves {'at most ' * finding['is_ceiling']}{duration(finding['saves_ns'])}")
    run = t.load(t.SAMPLES / sample)
    for text in in_every_medium(cli, tmp_path, t.SAMPLES / sample):
        assert [each for each in wanted if squeezed(with_short_names(run, each)) not in text] == []


@pytest.fixture
def emptied(tmp_path):
    """A run in which one rank's files are empty."""
    shutil.copytree(FAULTS, tmp_path / "emptied")
    files = list((tmp_path / "emptied").rglob("*rank1-of*"))
    for file in files:
        file.write_bytes(b"")
    return tmp_path / "emptied", files


def test_lost_data_is_named_wherever_stderr_is_not_seen(cli, tmp_path, emptied):
    terminal, *shared = in_every_medium(cli, tmp_path, emptied[0])
    assert squeezed("Data is missing") in terminal
    assert emptied[1] and all(file.name in text for file in emptied[1] for text in shared)
    assert not any(str(tmp_path) in text for text in shared)


def test_notes_that_limit_the_figures_leave_with_the_report(cli, tmp_path):
    for rank in (0, 1):
        t.write_trace(tmp_path / "run" / f"rank{rank}.json", [t.kernel(0, 100)], rank=rank, world=128)
    t.write(tmp_path / "run" / "README.md", "Not a profile.")
    _, *shared = in_every_medium(cli, tmp_path, tmp_path / "run")
    assert all("of128" in text and "README" not in text for text in shared)


def test_a_rank_whose_profiler_began_late_is_not_called_slowest(cli, corpus, tmp_path):
    run = corpus / "public/kineto/param-dlrm"
    assert cli("export", run, "-o", tmp_path / "page.html").status == 0
    page = page_text((tmp_path / "page.html").read_text())
    assert "no proof of a slow rank" in page and "r7 +" not in page + cli("summary", run).out


def test_a_failed_gate_gives_its_limit_and_its_reason_beside_the_headline(cli, tmp_path, emptied):
    assert cli("diff", FAULTS, emptied[0], "--fail-above", "7%", "-o", tmp_path / "diff.html").status == 3
    page = page_text((tmp_path / "diff.html").read_text())
    for text in (cli.out, page):
        top = text.partition("of A's step")[0]
        assert "7%" in top and "B lost data" in top
    assert str(tmp_path) not in page


def test_whatif_gives_the_saving_off_the_mean_step(cli):
    # The planted stall of 400 ms is in one step of three.
    command = ("whatif", FAULTS, "--fix-rank", "3")
    saves_ns = cli.json(*command)["saves_ns"]
    assert saves_ns == pytest.approx(400e6 / 3, rel=0.1) and f"is {duration(saves_ns)} (" in cli(*command).out


def new_section(subject):
    steps = np.arange(1, 4)
    yield d.Sentence("The job died.", "verdict")
    yield d.Heading("Its ranks")
    yield d.Code(["train.py:12 in step"])
    yield d.Bars([d.Bar("job", [d.Part("hang", 10**9, RED, "×")])])
    yield d.Table(pl.DataFrame({"rank": [14]}), [d.Column("waits for", lambda row: f"rank {row['rank']}")])
    yield d.LineChart("host memory", steps, steps * 2.0**30, "bytes")
    yield d.StepChart("step", steps, ["thinking"], np.ones((1, 3)) * 1e9, PhaseColours({}))
    yield d.Findings([d.Entry("collapse", ["step 2"], "the reward fell", "Look at the data.")])


@pytest.fixture
def with_new_section(monkeypatch):
    spec = d.SectionSpec("The ending", new_section, d.Place.TOP)
    monkeypatch.setattr(triage, "SECTIONS", (spec, *triage.SECTIONS))


def test_a_new_section_is_drawn_everywhere_even_with_no_lanes_and_no_steps(with_new_section):
    report = triage.run_report(Subject(Run("job", 0, (), (), (), ()), is_shared=True, is_full=True))
    write_page(report, page := io.BytesIO())
    terminal = "\n".join(line.plain for line in report_lines(report, 80))
    for text in (terminal, "\n".join(markdown_lines(report)), page_text(page.getvalue().decode())):
        wanted = ("job died", "Its ranks", "train.py:12", "hang", "rank 14", "host memory", "GiB", "thinking")
        assert [each for each in (*wanted, "the reward fell") if each not in text] == []


async def test_the_explorer_shows_a_new_section(with_new_section):
    async with explore(FAULTS, size=(120, 45)) as pilot:
        assert "The job died." in screen_text(pilot.app) and "hang 100%" in screen_text(pilot.app)
        await press(pilot, "e")
        assert "train.py:12" in screen_text(pilot.app) and "rank 14" in screen_text(pilot.app)


@pytest.mark.parametrize(
    "command",
    ["summary", "summary --by span", "gaps", "diff --steps 1,2 --by phase", "whatif --balance actor_update"],
)
def test_text_has_the_short_name_of_a_phase_and_json_the_long_one(cli, command):
    text = cli(*command.split(), FAULTS).out
    assert "update" in text and not re.search("actor_update|rollout_generate", text)
    assert "actor_update" in cli(*command.split(), FAULTS, "--json").out
