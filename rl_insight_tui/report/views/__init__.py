"""The views that look inside a phase. A new one is a module here with a `VIEW`, listed in `VIEW_TABLES`.

From that come `summary --by`, `diff --by`, a table for SQL, CSV and Python, a section of the HTML report and
a table of the explorer. `--help` reads this list, so a view's module is imported only when it is asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rl_insight_tui.report.views.view import View

# Each view's name after `--by`, and that of its table and its module.
VIEW_TABLES = {
    "op": "ops",
    "class": "classes",
    "gemm": "gemms",
    "collective": "collectives",
    "sync": "syncs",
    "rollout": "rollouts",
}

OVERVIEWS = ("phase", "span", "lane", "step", "module", "host", "pool")  # the other ways of `summary`
STEP_DIFFS = ("phase", "cause")  # and of `diff`
RUN_TABLES = ("events", "gaps", "phases", "lanes", "findings", "account", "metrics")  # and the other tables


def view_named(name: str) -> "View":
    view: View = import_module(f"{__name__}.{VIEW_TABLES[name]}").VIEW
    return view


def all_views() -> dict[str, "View"]:
    return {name: view_named(name) for name in VIEW_TABLES}
