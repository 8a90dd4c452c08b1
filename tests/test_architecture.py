"""The examples in the architecture's page work as it says."""

import re

from rl_insight_tui.findings.rules import find
from rl_insight_tui.findings.steps import rules
from rl_insight_tui.frameworks import registry
from sample_traces.log_writers import event_file
from tests.traces import SAMPLES, load


def test_a_framework_and_a_finding_each_take_one_module_and_one_registration(tmp_path, monkeypatch):
    names = {}
    for code in re.findall(
        r"```python\n(.*?)```", (SAMPLES.parent / "docs/architecture.md").read_text(), re.S
    ):
        exec(code, names)
    monkeypatch.setattr(registry, "FRAMEWORKS", (*registry.FRAMEWORKS, names["EXAMPLE"]))
    monkeypatch.setitem(registry._BY_NAME, "example", names["EXAMPLE"])
    monkeypatch.setattr(rules, "STEP_RULES", (names["losses"], *rules.STEP_RULES))
    row = {"clock/sample": 10, "clock/grade": 25, "clock/learn": 5, "clock/iteration": 40}
    rows = [(1_800_000_000 + 40 * step, step, row) for step in range(1, 9)]
    (tmp_path / "events.out.tfevents.1.host").write_bytes(event_file(rows))
    run = load(tmp_path)
    assert run.framework.name == "example" and run.phases == ("rollout_generate", "reward", "actor_update")
    assert (find(run)[0].kind, find(run)[0].saves_ns) == ("slow_reward", 15 * 10**9)
