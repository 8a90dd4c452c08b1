"""Not read yet."""

from rl_insight_tui.formats.model import Format

FORMAT = Format("expert_dump", lambda path, head: False, lambda path, problems: iter(()))
