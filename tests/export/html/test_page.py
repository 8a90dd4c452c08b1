"""What the page holds, without a browser."""

import html
import json
import re

import numpy as np
import pytest

from rl_insight_tui.export.html import timeline
from rl_insight_tui.export.html.charts import HEIGHT, line_figure, step_figure
from rl_insight_tui.report.document import LineChart, StepChart
from rl_insight_tui.report.styled import PhaseColours
from tests import traces as t
from tests.export.html.conftest import NAMES

GPU, LOG = t.SAMPLES / "verl_gpu" / "profile", t.SAMPLES / "verl_wandb"


def timeline_of(file):
    return json.loads(re.search(r'type="application/json">({.*?)</script>', file.read_text())[1])


def words(file, section=""):
    text = re.sub(r"<(script|style).*?</\1>", "", file.read_text(), flags=re.S)
    if section:
        text = re.search(rf'id="{section}">(.*?)</section>', text, re.S)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", re.sub("<t[dh]", r" \g<0>", text))).split())


def test_a_page_stands_alone_and_keeps_names_as_text(write_page, odd_names, tmp_path):
    for file in (write_page("export", odd_names), write_page("diff", odd_names, odd_names)):
        assert not re.search(r"https?:|<img|<link|<script src", file.read_text())
        assert str(tmp_path) not in file.read_text() and all(name.strip() in words(file) for name in NAMES)


def test_a_page_never_replaces_an_input(cli, odd_names):
    assert cli("diff", odd_names, odd_names, "-o", odd_names).status == 1


def test_a_thinned_page_keeps_the_totals_and_the_evidence(cli, write_page, monkeypatch):
    for name, most in (("MOST_CUTS", 0), ("MOST_EVENTS", 1000), ("MOST_GAPS", 100)):
        monkeypatch.setattr(timeline, name, most)
    data = timeline_of(write_page("export", GPU))
    for lane, row in zip(data["lanes"], cli.rows("summary", GPU, "--by", "lane"), strict=True):
        assert len(lane["cuts"]) < 200
        assert list(map(sum, lane["work"])) == [row["compute_ns"], row["comm_ns"], row["copy_ns"]]
    held = sum(len(lane["events"][0]) for lane in data["lanes"])
    assert 500 < held <= 1000 and f"holds {held:,} of" in data["note"] and "averaged" in data["note"]
    [stall] = [each for each in cli.json("triage", GPU)["findings"] if each["kind"] == "stall"]
    r7 = data["lanes"][7]
    assert "aten::_pin_memory" in {data["labels"][label][0] for label in r7["events"][2]}
    assert stall["duration_ns"] in r7["gaps"][1]


def test_a_usual_page_is_within_its_size(write_page):
    assert write_page("export", GPU).stat().st_size < 5e6


def test_a_window_has_its_own_figures(write_page):
    text = words(write_page("export", GPU, "--from", "30s", "--to", "40s"))
    # Nearly all of it is the planted tail of 7 s, in which 14 of 16 ranks wait.
    assert re.search(r"wait_rank 6\.\d+ s", text) and "works 73%" not in text and "30.0 s to 40.0 s" in text


def test_each_part_of_a_comparison_has_its_own_verdict(cli, write_page):
    file = write_page("diff", LOG, "--before", "steps=1-30", "--after", "steps=31-44")
    verdicts = [
        cli.json("triage", LOG, "--steps", steps)["verdict"]["message"] for steps in ("1-30", "31-44")
    ]
    assert verdicts[0] != verdicts[1]
    for verdict, section in zip(verdicts, ("a-alone", "b-alone"), strict=True):
        assert verdict.replace("Generation", "gen") in words(file, section)


def test_the_bars_of_two_pools_agree_with_the_table(cli, corpus, write_page):
    sides = [corpus / "captured/pairs/disaggregated" / name for name in ("fixed", "faulty")]
    file = write_page("diff", *sides)
    bars, _, table = words(file, "by-phase").partition("of A's step")
    assert all(f"{side} · {pool}" in bars for side in "AB" for pool in ("rollout", "train"))
    parts = re.findall(r"(\w+) ([\d.]+ m?s) \(", bars)
    assert len(parts) >= 6
    assert all(re.search(rf"{re.escape(time)} ([\d.]+ m?s )?{phase}", table) for phase, time in parts)


def test_two_windows_are_not_compared_by_their_lengths(corpus, write_page):
    sides = (corpus / f"public/nsys-sqlite/nsys-ai/mfu_2gpu_{n}.sqlite" for n in ("before", "after"))
    titles = re.findall("<h2>(.*?)</h2>", write_page("diff", *sides).read_text())
    assert "By op" in titles and "By phase" not in titles


def test_ops_of_the_device_and_of_the_host_are_apart(write_page):
    device, _, host = words(write_page("export", GPU), "ops").partition("On the host")
    assert "flash_fwd" in device and "aten::mm" in host and "aten::mm" not in device


def test_memory_and_gpu_use_are_on_the_page(cli, write_page):
    path = t.SAMPLES / "verl_stack_memory"
    found = cli.json("memory", path)
    text = words(write_page("export", path), "memory")
    assert found["peak"]["lane"] in text and found["holders"][0]["name"] in text
    assert "GPU use" in words(write_page("export", LOG), "logged-series")


def test_a_step_that_is_cut_off_keeps_the_size_of_its_other_parts():
    times_ns = np.array([[30e9] * 20, [10e9] * 19 + [900e9]])
    figure = step_figure(StepChart("step", np.arange(1, 21), ["a", "b"], times_ns, PhaseColours({})))
    lower, upper = (re.findall(r" (\d+)V(\d+)h", shape.path) for shape in figure.shapes)
    assert set(lower) == {(str(HEIGHT), str(HEIGHT // 4))} and set(upper) == {(str(HEIGHT // 4), "0")}
    assert figure.cut == [(19.5 / 20, "▲")] and "step 20 took 930 s" in figure.note


@pytest.mark.parametrize("values", [[0.0], [5.0] * 9, [-1, np.nan, 2e30], [np.inf, 1], np.arange(100_000)])
def test_any_series_has_ticks_and_a_bounded_size(values):
    figure = line_figure(LineChart("x", np.arange(len(values)), np.array(values, float)))
    assert len(figure.readings) <= 400 and "nan" not in figure.shapes[0].path
    assert figure.x_ticks and len(figure.y_ticks) >= 2 and all(0 <= at <= 1 for at, _ in figure.y_ticks)
