"""What the run had or asked for, how busy each pool was, and the model."""

from rl_insight_tui.analysis.resources import has_resources
from rl_insight_tui.app.tables.spec import TableSpec
from rl_insight_tui.report.tables.resources import resource_lines, resources_table

TABLE = TableSpec(
    "Resources",
    lambda request, report: resources_table(resource_lines(request.run, scope=request.scope)),
    applies=has_resources,
    unscoped="settings are of the whole run",
    needs_whole_run=True,
    narrow_cells=0,
)
