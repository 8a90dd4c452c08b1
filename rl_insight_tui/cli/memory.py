"""Not built yet."""

from rl_insight_tui.cli.arguments import FAILED, Command, add_paths

COMMAND = Command("memory", "not built yet", "memory", add_paths, lambda args: FAILED)
