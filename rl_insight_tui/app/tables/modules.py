"""The `nn.Module` tree. A row leads to its longest call."""

from rich.text import Text

from rl_insight_tui.analysis.kernels.modules import has_modules, module_tree
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.tables.spec import Request, TableSpec, show_longest_event
from rl_insight_tui.report.document import Table
from rl_insight_tui.report.tables.modules import modules_table


def _build(request: Request, report: Report) -> Table:
    return modules_table(module_tree(request.scope, report))


TABLE = TableSpec(
    "Modules",
    _build,
    show_longest_event,
    has_modules,
    lambda row: Text(row["name"].replace("/", " › ")),
    gives_way=("calls", "self", "host"),
)
