"""The `nn.Module` tree. A row leads to its longest call."""

from rich.text import Text

from rl_insight_tui.analysis.modules import has_modules, module_tree
from rl_insight_tui.analysis.scope import EVENT_KEY, Report
from rl_insight_tui.app.session import EventKey, Session
from rl_insight_tui.app.tabs.tab import Request, Tab
from rl_insight_tui.render.modules import modules_table
from rl_insight_tui.render.table import Row, Table


def _build(request: Request, report: Report) -> Table:
    return modules_table(module_tree(request.scope, report))


def _open(session: Session, row: Row) -> None:
    session.show_event(EventKey(session.run.lane_numbers[row["lane"]], *(row[key] for key in EVENT_KEY[1:])))


TAB = Tab("Modules", _build, "scope", _open, has_modules, lambda row: Text(row["name"].replace("/", " › ")))
