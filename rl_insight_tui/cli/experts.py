"""Not built yet."""

from rl_insight_tui.cli.arguments import FAILED, Command, add_paths

COMMAND = Command("experts", "not built yet", "experts", add_paths, lambda args: FAILED)
