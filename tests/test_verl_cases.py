"""Simulated runs in verl's own shapes, each against its whole `truth.json`. See cases/README.md."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

CASES = sorted((Path(__file__).parent / "cases/verl").iterdir())
BLAMING = ("long_tail", "straggler", "stall", "slow_link")
TOLERANCE = 0.03


def truth_of(case):
    truth = json.loads((case / "truth.json").read_text())
    return truth, [case / path for path in truth["paths"]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_lanes_steps_and_phases(cli, case):
    truth, paths = truth_of(case)
    pools = Counter(lane["pool"] for lane in cli.json("info", *paths)["lanes"] if lane["pool"] != "driver")
    assert pools == truth.get("lanes", pools)
    if bounds := truth.get("step_ns"):
        steps = {str(row["step"]): row["duration_ns"] for row in cli.rows("summary", *paths, "--by", "step")}
        assert steps.keys() == bounds.keys()
        for step, (least_ns, most_ns) in bounds.items():
            assert least_ns * (1 - TOLERANCE) <= steps[step] <= most_ns * (1 + TOLERANCE)
    phases = {row["phase"]: row for row in cli.rows("summary", *paths)}
    for key, column in (("phase_ns", "median_ns"), ("comm_ns", "comm_ns"), ("phase_count", "count")):
        for phase, expected in truth.get(key, {}).items():
            assert phases[phase][column] == pytest.approx(expected, rel=TOLERANCE)
    assert sum(row["share"] for phase, row in phases.items() if phase) >= truth.get("accounted", 0)
    for phase, expected_ns in truth.get("logged_ns", {}).items():
        logged = {row["phase"]: row["median_ns"] for row in cli.rows("summary", case / "train.log")}
        assert logged[phase] == pytest.approx(expected_ns, rel=TOLERANCE)
    if phase := truth.get("joined"):
        (timer,) = [row for row in cli.json("triage", *paths)["timers"][0]["rows"] if row["phase"] == phase]
        assert timer["traced_ns"] == pytest.approx(timer["mean_ns"], rel=0.1)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_findings(cli, case):
    truth, paths = truth_of(case)
    findings = cli.json("triage", *paths)["findings"]
    assert not {each["kind"] for each in findings} & set(truth.get("absent", ()))
    if "culprits" in truth:
        blamed = {rank for each in findings if each["kind"] in BLAMING for rank in each["ranks"]}
        assert sorted(blamed) == truth["culprits"]
    if wanted := truth.get("finding"):
        texts = [
            f"{each['message']} {each['hint']}"
            for each in findings
            if each["ranks"]
            and set(each["ranks"]) <= set(wanted["ranks"])
            and each["phase"] in wanted["phases"]
        ]
        assert any(
            re.search(truth.get("says", ""), text) and not re.search(truth.get("says_not", "(?!)"), text)
            for text in texts
        )
    if count := truth.get("longest_gaps"):
        causes = " ".join(row["cause"] for row in cli.rows("gaps", *paths, "--top", count))
        assert {int(rank) for rank in re.findall(r"\br(\d+)\b", causes)} <= set(truth["culprits"])
    if pool := truth.get("starved"):
        waiting = {lane for each in findings if each["kind"] == "starved_pool" for lane in each["lanes"]}
        assert waiting == {lane["lane"] for lane in cli.json("info", *paths)["lanes"] if lane["pool"] == pool}
    if "slow_steps" in truth:
        slow = {step for each in findings if each["kind"] == "slow_step" for step in each["steps"]}
        assert sorted(slow) == truth["slow_steps"]
