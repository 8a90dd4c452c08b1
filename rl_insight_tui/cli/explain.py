"""Not built yet."""

from rl_insight_tui.cli.arguments import FAILED, Command, add_paths

COMMAND = Command("explain", "not built yet", "explain", add_paths, lambda args: FAILED)
