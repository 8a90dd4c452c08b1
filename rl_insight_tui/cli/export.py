"""Not built yet."""

from rl_insight_tui.cli.arguments import FAILED, Command, add_paths

COMMAND = Command("export", "not built yet", "export", add_paths, lambda args: FAILED)
