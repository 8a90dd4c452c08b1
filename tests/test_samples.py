"""The commands on the samples, against what was planted in them."""

import json
from collections import Counter

import pytest

from tests.traces import SAMPLES

FAULTS = SAMPLES / "verl_faults"
PHASES = ["rollout_generate", "actor_compute_log_prob", "ref_compute_log_prob", "actor_update"]


def test_the_real_capture_has_four_lanes_three_steps_and_four_phases(cli):
    assert [lane["lane"] for lane in cli.json("info", FAULTS)["lanes"]] == ["r0", "r1", "r2", "r3"]
    steps = cli.rows("summary", FAULTS, "--by", "step")
    assert [(row["step"], list(row["phases"])) for row in steps] == [(step, PHASES) for step in (1, 2, 3)]
    spans = cli.rows("summary", FAULTS, "--by", "span")
    assert Counter(row["phase"] for row in spans if row["phase"]) == dict.fromkeys(PHASES, 12)


def test_its_longest_gap_is_the_planted_sleep(cli):
    stall = next(f for f in json.loads((FAULTS / "truth.json").read_text())["faults"] if f["kind"] == "stall")
    document = cli.json("gaps", FAULTS)
    gap = document["rows"][0]
    assert (gap["rank"], gap["step"], gap["phase"]) == (stall["rank"], stall["step"], stall["phase"])
    assert abs(document["origin_ns"] + gap["start_ns"] - stall["start_ns"]) < 1e6
    assert gap["duration_ns"] == pytest.approx(stall["end_ns"] - stall["start_ns"], abs=1e6)


def test_its_slowest_ranks_are_the_planted_ones(cli):
    named = {
        row["phase"]: row["slowest_lane"] for row in cli.rows("summary", FAULTS) if row["slowest_stands_out"]
    }
    assert named == {"rollout_generate": "r2", "actor_compute_log_prob": "r3", "actor_update": "r1"}


@pytest.mark.parametrize("name", ["verl_gpu", "verl_ascend"])
def test_simulated_samples_match_their_truth(cli, name):
    keys = ("rank", "captured_ns", "compute_ns", "comm_ns", "copy_ns", "idle_ns")
    expected = json.loads((SAMPLES / name / "truth.json").read_text())["lanes"]
    found = cli.rows("summary", SAMPLES / name, "--by", "lane")
    assert [[row[key] for key in keys] for row in found] == [[lane[key] for key in keys] for lane in expected]
