"""Where rollout runs beside training, the slower pool sets the step. Here it works 578 ms."""

import pytest
from simulator import Scenario, StarvedPool, simulate

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.result import replay
from rl_insight_tui.findings.triage import triage
from tests.traces import load


@pytest.mark.parametrize(
    ("waiting", "savings_ms"),
    [
        ("train", {"rollout_generate": 289, "actor_update": 0}),
        ("rollout", {"rollout_generate": 0, "actor_update": 172}),
    ],
)
def test_only_a_quicker_slow_pool_saves_time(tmp_path, waiting, savings_ms):
    fault = StarvedPool(waiting=waiting, extra_share=1)
    simulate(Scenario(placement="separate", steps=4, ranks=2, faults=(fault,)), tmp_path)
    run = load(tmp_path)
    assert replay(run).measured_ns == pytest.approx(triage(run).step_ns, rel=0.01)
    for phase, saves_ms in savings_ms.items():
        assert replay(run, Change(scale=((phase, 0.5),))).saves_ns / 1e6 == pytest.approx(saves_ms, abs=5)
