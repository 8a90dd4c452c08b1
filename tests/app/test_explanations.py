"""A word that has two meanings gets the one of its table."""

from rl_insight_tui.app.explanations import meanings
from rl_insight_tui.report.views import view_named


def test_the_table_of_blocking_calls_does_not_explain_weight_sync():
    [text] = meanings(view_named("sync").terms({}))
    assert "blocks the host" in text.plain
