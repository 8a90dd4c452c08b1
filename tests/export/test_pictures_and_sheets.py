"""The pictures and the flat tables, and rl-insight's command lines."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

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
    return json.loads(re.search(r'type="application/json">({.*?)</script>', file.read_text())[1])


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
