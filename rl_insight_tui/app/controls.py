"""What an action may ask of the explorer."""

from collections.abc import Callable
from typing import Any, BinaryIO, Protocol, TypeAlias

from rich.text import Text

from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.job.console_text import Place
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.comparison import Comparing
from rl_insight_tui.app.event_actions import LastArrival
from rl_insight_tui.app.jobs import Result
from rl_insight_tui.app.overlays import Overlays
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.widgets.charts import Charts
from rl_insight_tui.app.widgets.table_pane import TablePane
from rl_insight_tui.app.widgets.timeline import Timeline
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.store.run import Run

# Of one run or of two sides. The exports lie beyond this layer, so the command passes it in.
WriteReport: TypeAlias = Callable[[Run | tuple[Side, Side], BinaryIO], None]


class Controls(Protocol):
    session: Session
    timeline: Timeline
    charts: Charts
    comparing: Comparing
    tables: TablePane
    last_arrival: LastArrival
    overlays: Overlays
    command: list[str]  # opens the same run
    write_report: WriteReport | None
    is_from_list: bool  # Going back from its first view leads to the list of runs.
    goes_back: bool

    def ask(self, label: str, example: str, submit: Callable[[str], None]) -> None: ...
    def when_done(self, work: Callable[[OnProgress], Result], then: Callable[[Result], None]) -> None: ...
    def switch_theme(self) -> None: ...
    def show_help(self) -> None: ...
    def show_console(self, sources: list[Source], place: Place) -> None: ...
    def show_lines(self, title: str, lines: list[Text]) -> None: ...

    def show_shared(self, command: str) -> None: ...
    def action_command_palette(self) -> None: ...
    def copy_to_clipboard(self, text: str) -> None: ...
    def export_screenshot(self, *, title: str | None = None, simplify: bool = False) -> str: ...
    def exit(self) -> Any: ...
