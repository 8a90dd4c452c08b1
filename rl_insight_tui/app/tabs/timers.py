"""Not built yet."""

import polars as pl

from rl_insight_tui.app.tabs.tab import Tab
from rl_insight_tui.render.table import Table

TAB = Tab("Timers", lambda request, report: Table(pl.DataFrame(), []), applies=lambda run: False)
