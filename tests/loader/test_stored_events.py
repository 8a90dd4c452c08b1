"""What is read back from a shard is what the trace said."""

from rl_insight_tui.store.events import each_event_arguments
from tests import traces as t


def test_each_event_keeps_its_own_arguments_across_runs_and_stored_groups(tmp_path):
    events = [t.operator(10 * n, 10 * n + 5, number=n, pad="x" * (n % 200)) for n in range(12_000)]
    [capture] = t.load(t.write_trace(tmp_path / "a.json", events)).captures
    wanted = [11_999, *range(0, 12_000, 7)]
    found = {event: args["number"] for event, args in each_event_arguments(capture, wanted)}
    assert found == {event: event for event in wanted}
