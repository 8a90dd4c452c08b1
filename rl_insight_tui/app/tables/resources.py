"""What the run had or asked for, how busy each pool was, and the model."""

from rich.text import Text

from rl_insight_tui.analysis.resources import has_resources
from rl_insight_tui.app.tables.spec import TableSpec
from rl_insight_tui.render.tables.resources import resource_lines, resources_table

TABLE = TableSpec(
    "Resources",
    lambda request, report: resources_table(resource_lines(request.run)),
    applies=has_resources,
    explain=lambda row: Text(row["text"]),
    needs_whole_run=True,
    has_details=False,
)
