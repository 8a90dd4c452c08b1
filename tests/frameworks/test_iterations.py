import pytest

from rl_insight_tui.frameworks.iterations import iteration_of
from tests import traces as t


@pytest.mark.parametrize(
    ("name", "iteration"),
    [
        ("execute_new_8_cached_3", (8, 3, None)),
        ("execute_new_0_cached_8", (0, 8, 0)),
        ("execute_new_8", None),
    ],
)
def test_an_earlier_vllm_counts_new_and_cached_requests(name, iteration):
    assert iteration_of(name) == iteration


def test_its_passes_are_one_rollout(tmp_path, cli):
    events = [t.annotation("execute_new_8_cached_0", 0, 40_000), t.kernel(50, 39_950)]
    for at in range(40_000, 190_000, 5000):
        events += [t.annotation("execute_new_0_cached_8", at, at + 5000), t.kernel(at + 50, at + 4950)]
    path = t.write_trace(tmp_path / "rank0.json", events)
    assert [each[1:] for each in t.phases_of(t.load(path))] == [("rollout_generate", 0, 190_000)]
    assert [row["iterations"] for row in cli.rows("summary", path, "--by", "rollout")] == [31]
