"""A word that has two meanings gets the one of its table."""

from rl_insight_tui.app.about import meanings
from rl_insight_tui.app.tables.views import TABLES


def test_the_table_of_blocking_calls_does_not_explain_weight_sync():
    [text] = meanings(TABLES["sync"].terms({}))
    assert "blocks the host" in text.plain
