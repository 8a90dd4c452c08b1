"""The exports that people read, and rl-insight's command lines."""

import base64
import csv
import hashlib
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest

from rl_insight_tui.export import page
from tests import traces as t

GPU = t.SAMPLES / "verl_gpu" / "profile"
NAMES = ["</script><img src=x><!--", '=HYPERLINK("x") & $data', " @SUM(1)", "-1+1"]


@pytest.fixture
def odd_names(tmp_path):
    events = [t.annotation(name, 100 * n, 100 * n + 90) for n, name in enumerate(NAMES, 1)]
    return t.write_trace(tmp_path / "trace.json", [*events, t.kernel(100, 145, "+cmd")], host="<b id=host>")


def export(cli, source, output, *flags):
    assert cli("export", source, "-o", output, *flags).status == 0, cli.err
    return output


def page_data(file):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', file.read_text())[1])


def browse(file):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("no chromium on PATH")
    # The page runs only scripts whose hash it lists.
    driver = (Path(__file__).parents[1] / "exports" / "drive_page.js").read_text()
    digest = base64.b64encode(hashlib.sha256(driver.encode()).digest()).decode()
    text = file.read_text().replace("script-src ", f"script-src 'sha256-{digest}' ", 1)
    file.write_text(text.replace("</body>", f"<script>{driver}</script></body>"))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1300,900 --dump-dom"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    command = [browser, *flags.split(), f"--user-data-dir={file.parent / 'browser'}", file.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(unquote(re.search("<title>(.*?)</title>", dom)[1]))


def test_the_page_draws_zooms_and_jumps_to_a_finding(cli, tmp_path):
    seen = browse(export(cli, GPU, tmp_path / "page.html"))
    assert seen["verdict"] == cli.json("triage", GPU)["verdict"]["message"]
    assert {"Step time by phase", "Where the mean step goes", "Phases", "Classes"} <= set(seen["sections"])
    whole, zoomed, finding = (
        [float(time) for time in re.findall(r"([\d.]+) s", seen[key])]
        for key in ("whole", "zoomed", "finding")
    )
    assert seen["colours"] > 20 and seen["reset"] == seen["whole"]
    assert zoomed == pytest.approx([whole[1] / 4, whole[1] * 3 / 4], abs=1)
    assert 7 < finding[1] - finding[0] < 12  # the planted tail of 7 s, with its margins
    assert "r4, r5" in seen["findings"] and "rollout_generate, step 2" in seen["tip"]


def test_names_stay_text_in_a_browser(cli, odd_names, tmp_path):
    seen = browse(export(cli, odd_names, tmp_path / "page.html"))
    assert all(name in seen["legend"] for name in NAMES)
    assert "<b id=host>" in seen["tip"] and seen["elements"] == 0


def test_a_diff_page_stands_alone_and_keeps_names_as_text(cli, odd_names, tmp_path):
    page = tmp_path / "diff.html"
    assert cli("diff", odd_names, odd_names, "-o", page, "--fail-above", "1%").status == 0
    text = page.read_text()
    assert not re.search(r"https?:|<img|<link|<script", text) and str(tmp_path) not in text
    assert all(html.escape(name) in text for name in NAMES) and "The gate passed." in text
    assert cli("diff", odd_names, odd_names, "-o", odd_names).status == 1


def test_a_logs_page_has_its_charts(cli, tmp_path):
    text = export(cli, t.SAMPLES / "verl_log", tmp_path / "page.html").read_text()
    for row in cli.rows("summary", t.SAMPLES / "verl_log", "--by", "step"):
        assert f"<title>step {row['step']} (" in text
    assert "<h2>throughput" in text and "<polyline" in text


def test_the_page_stands_alone(cli, odd_names, tmp_path):
    file = export(cli, odd_names, tmp_path / "page.html")
    assert not re.search(r"https?:|<img|<link|<script src", file.read_text())
    assert [phase["name"] for phase in page_data(file)["phases"]] == [*NAMES, "no phase"]


def test_a_thinned_page_keeps_the_totals(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_MAX_CUTS", 0)
    data = page_data(export(cli, GPU, tmp_path / "page.html"))
    assert "averaged" in data["notes"][0]
    for lane, row in zip(data["lanes"], cli.rows("summary", GPU, "--by", "lane"), strict=True):
        assert len(lane["cuts"]) < 500
        assert list(map(sum, lane["work"])) == [row["compute_ns"], row["comm_ns"], row["copy_ns"]]


def test_names_stay_text_in_svg(cli, odd_names, tmp_path):
    root = ElementTree.parse(export(cli, odd_names, tmp_path / "run.svg")).getroot()
    assert {child.tag.partition("}")[2] for child in root} == {"rect", "path", "text"}
    assert set(NAMES) <= {child.text for child in root}


def test_a_png_shows_how_busy_a_lane_is(cli, tmp_path):
    image = pytest.importorskip("PIL.Image")
    amber = []
    for busy in (1000, 250):
        events = [t.annotation("update_actor", 100, 1100), t.kernel(100, 100 + busy)]
        file = export(cli, t.write_trace(tmp_path / f"{busy}.json", events), tmp_path / "run.png")
        amber.append((np.array(image.open(file)) == (0xFF, 0xAF, 0)).all(axis=2).sum())
    assert amber[1] / amber[0] == pytest.approx(0.25, abs=0.01)


def test_csv_holds_no_formula(cli, odd_names, tmp_path):
    def column(name, *flags):
        lines = export(cli, odd_names, tmp_path / "run.csv", *flags).read_text().splitlines()
        return [row[name] for row in csv.DictReader(lines) if row[name]]

    safe = [NAMES[0], *(f"'{name}" for name in NAMES[1:])]
    assert column("phase") == column("role", "--format", "rl-insight") == safe
    assert column("name", "--table", "events") == [*safe, "'+cmd"]
    assert column("compute_ns", "--table", "lanes") == ["45000"]
    assert column("duration_ns", "--table", "gaps") == ["345000"]


def test_a_window_keeps_the_findings_that_touch_it(cli, tmp_path):
    file = export(cli, GPU, tmp_path / "run.csv", "--table", "findings", "--from", "30s", "--to", "45s")
    found = {row["kind"]: row["ranks"] for row in csv.DictReader(file.read_text().splitlines())}
    assert found == {"long_tail": "4 5", "straggler": "11"}


def test_the_summary_table(cli, tmp_path):
    trace = t.write_trace(tmp_path / "trace.json", [t.annotation("update_actor", 1000, 3500)], rank=3)
    [row] = json.loads(export(cli, trace, tmp_path / "table.json", "--format", "rl-insight").read_text())
    assert (row["name"], row["role"], row["rank_id"], row["duration_ms"]) == (
        "actor_update",
        "actor_update",
        3,
        2.5,
    )
    assert (row["start_time_ms"], row["end_time_ms"]) == (t.BASE_NS // 10**6 + 1, t.BASE_NS // 10**6 + 3.5)


@pytest.mark.parametrize(
    ("line", "folder", "lanes"),
    [
        (
            "--input-path GPU --profiler-type torch --output-path a/b --vis-type html --rank-list 0,5",
            "a/b",
            2,
        ),
        ("--rank-list=all --input-path=GPU", "output", 16),
        (
            "preset=timeline input.path=GPU output.path=o timeline.parser.type=torch input.rank_list='1,2,3'",
            "o",
            3,
        ),
    ],
)
def test_rl_insight_command_lines(cli, tmp_path, monkeypatch, line, folder, lanes):
    monkeypatch.chdir(tmp_path)
    assert cli(*(word.replace("GPU", str(GPU)) for word in line.split())).status == 0
    assert len(page_data(tmp_path / folder / "rl_timeline.html")["lanes"]) == lanes


def test_rl_insight_png(cli, odd_names, tmp_path):
    image = pytest.importorskip("PIL.Image")
    keys = "timeline.visualizer.type=png", "timeline.visualizer.width=800", "timeline.visualizer.scale=1"
    assert cli(f"input.path={odd_names}", f"output.path={tmp_path}", *keys).status == 0
    assert image.open(tmp_path / "rl_timeline.png").width == 800


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("preset=heatmap", "experts PATH"),
        ("memory.parser.type=memory", "memory PATH"),
        ("config_path=x.yaml", "not supported"),
        ("--vis-type=pdf", "html or png"),
        ("--rank-list=a", "0,4-7"),
    ],
)
def test_what_rl_insight_alone_does_is_refused(cli, word, message):
    assert cli(f"input.path={GPU}", word).status == 2
    assert message in cli.err
