"""Not built yet."""

from rl_insight_tui.cli.arguments import FAILED, Command, add_paths

COMMAND = Command("query", "not built yet", "query", add_paths, lambda args: FAILED)
