"""Real runs that were recorded with a fault and again without it. Only the faulty run is replayed."""

import json

import pytest

from rl_insight_tui.analysis.collectives.matches import match_collectives
from rl_insight_tui.findings.rules import find, together
from tests.traces import SAMPLES, load

SCENARIOS = (
    "data-parallel",
    "two-slow",
    "pipeline",
    "pipeline-by-data",
    "slack",
    "hidden-comm",
    "disaggregated",
    "moving",
    "long-tail",
)


@pytest.fixture(params=SCENARIOS)
def pair(request):
    folder = SAMPLES / "pairs" / request.param
    if not folder.exists():
        folder = request.getfixturevalue("corpus") / "captured/pairs" / request.param
    return folder, json.loads((folder / "truth.json").read_text())["runs"]


def flags(change):
    ((name, value),) = change.items()
    words = [] if value is True else [",".join(map(str, value)) if isinstance(value, list) else value]
    return [f"--{name.replace('_', '-')}", *words]


def test_the_prediction_is_the_repaired_runs_step(cli, pair):
    folder, runs = pair
    measured_ns = runs.pop("faulty")["median_step_ns"]
    for repaired in runs.values():
        result = cli.json("whatif", folder / "faulty", *flags(repaired["change"]))
        assert result["measured_ns"] == pytest.approx(measured_ns, rel=0.002)
        assert result["replayed_ns"] == pytest.approx(measured_ns, rel=0.02)
        assert result["predicted_ns"] == pytest.approx(repaired["median_step_ns"], rel=0.05)
        assert len(result["steps"]) == 3
        assert result["bound"] is False


def test_the_culprits_come_first_and_nobody_else_is_named(pair):
    folder, runs = pair
    for name, truth in runs.items():
        named = [each.ranks for each in find(load(folder / name))]
        count = len(truth["culprits"])
        assert named[:count] == [(rank,) for rank in truth["culprits"]]
        assert not any(named[count:])


def test_the_first_finding_saves_what_its_repair_saved(pair):
    folder, runs = pair
    faulty, repaired, *_ = runs.values()
    findings = find(load(folder / "faulty"))
    saves_ns = findings[0].saves_ns if findings else 0
    assert faulty["median_step_ns"] - saves_ns == pytest.approx(repaired["median_step_ns"], rel=0.05)


def test_two_faults_together_save_more_than_their_sum():
    runs = json.loads((SAMPLES / "pairs/two-slow/truth.json").read_text())["runs"]
    run = load(SAMPLES / "pairs/two-slow/faulty")
    assert find(run)[1].saves_ns < 0.01 * runs["faulty"]["median_step_ns"]
    assert together(run).predicted_ns == pytest.approx(runs["fixed-both"]["median_step_ns"], rel=0.05)


@pytest.mark.parametrize("name", ["faulty", "fixed"])
def test_gloos_unnamed_groups_are_told_apart(name):
    calls = match_collectives(load(SAMPLES / "pairs/pipeline-by-data" / name)).filter(name="gloo:all_reduce")
    groups = sorted("".join(sorted(lanes)) for lanes in calls.group_by("match").agg("lane")["lane"])
    assert groups == sorted(6 * ["r0r1", "r2r3", "r0r2", "r1r3"])
