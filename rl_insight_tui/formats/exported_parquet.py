"""Not read yet."""

from rl_insight_tui.formats.model import Format

FORMAT = Format("exported_parquet", lambda path, head: False, lambda path, problems: iter(()))
