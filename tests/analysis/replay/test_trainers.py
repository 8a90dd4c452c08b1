"""Simulated runs of verl's trainers, against the same run without the fault."""

import pytest
from simulator import Scenario, Straggler, simulate

from rl_insight_tui.findings.rules import find
from tests.traces import load

SLOW = Straggler(rank=1, factor=1.8, phase="actor_update")


@pytest.mark.parametrize(
    "options",
    [
        dict(discrete=True),
        dict(ranks=8, tensor_parallel=2, nccl_metadata="old"),
        dict(trainer="separate_async", placement="separate", rounds=2),
        dict(trainer="one_step_off", placement="separate"),
        dict(trainer="fully_async", placement="separate"),
    ],
    ids=str,
)
def test_a_straggler_costs_what_the_healthy_run_saves(tmp_path, cli, options):
    simulate(Scenario(steps=3, **options, faults=(SLOW,)), tmp_path / "faulty")
    simulate(Scenario(steps=3, **options), tmp_path / "healthy")
    faulty_ns, healthy_ns = (
        sum(row["duration_ns"] for row in cli.rows("summary", tmp_path / name, "--by", "step")) / 3
        for name in ("faulty", "healthy")
    )
    (finding,) = find(load(tmp_path / "faulty"))
    assert finding.saves_ns == pytest.approx(faulty_ns - healthy_ns, rel=0.03)
