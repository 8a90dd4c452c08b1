"""The lines that head the tables: the numbered tabs, their tables, and the breadcrumb."""

from collections.abc import Callable
from functools import partial

from rich.style import Style
from rich.text import Text

from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import TableSpec
from rl_insight_tui.app.widgets.tables import Tables
from rl_insight_tui.base.text import duration, numbered, plural
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import fitted
from rl_insight_tui.render.screen import shown_titles
from rl_insight_tui.report.names import short_name
from rl_insight_tui.store.lane_names import name_lanes

_CRUMB_CELLS = 24


class Heading:
    """A line of text, with what a click on each part does."""

    def __init__(self) -> None:
        self.text = Text()
        self._links: list[tuple[range, Callable[[], object]]] = []

    def add(
        self, text: str | Text, style: Style | None = None, link: Callable[[], object] | None = None
    ) -> None:
        first = self.text.cell_len
        self.text.append(text, style)
        if link:
            self._links.append((range(first, self.text.cell_len), link))

    def rule(self, width: int, right: Text | None = None) -> None:
        """Fills the line. What is at its right is left out unless it fits."""
        right = right if right and self.text.cell_len + right.cell_len < width else Text()
        self.add(" " + "─" * (width - self.text.cell_len - right.cell_len - 1), palette.FAINT)
        self.add(right)

    def click(self, x: int) -> None:
        for columns, link in self._links:
            if x in columns:
                link()


def add_tabs(heading: Heading, tables: Tables, gap: str) -> None:
    for index, tab in enumerate(tables.tabs):
        if not tables.specs_of(tab):
            continue
        is_chosen = tab is tables.tab
        style = palette.CHOSEN if is_chosen else palette.PLAIN
        title = Text.assemble(
            (f"{gap}{index + 1} ", style if is_chosen else palette.DIM), (f"{tab.title}{gap}", style)
        )
        if not gap or not heading.text:
            heading.add(" ")
        heading.add(title, link=partial(tables.go_to, index))


def add_titles(heading: Heading, tables: Tables, specs: list[TableSpec], cells: int) -> None:
    in_tables, current = (
        tables.session.panes.in_tables,
        specs.index(tables.spec) if tables.spec in specs else 0,
    )
    chosen = palette.STRONG + Style(reverse=in_tables, underline=not in_tables)
    gap = "  " if sum(len(spec.title) + 2 for spec in specs) <= cells else " "
    for place, (index, title) in enumerate(shown_titles([spec.title for spec in specs], current, cells)):
        heading.add(gap if place else " ")
        style = chosen if specs[index] is tables.spec else palette.PLAIN
        heading.add(title, style, partial(tables.enter, specs[index].title))


def breadcrumb(session: Session, back_key: str) -> Text:
    """Returns the line that says what the tables are narrowed to."""
    scope, crumbs = session.scope, []
    if scope.picks_lanes:
        named = name_lanes(scope.lanes)
        crumbs.append(named if len(named) <= _CRUMB_CELLS else plural(len(scope.lanes), "lane"))
    if scope.steps:
        crumbs.append(numbered("step", scope.steps))
    crumbs += sorted(fitted(short_name(phase or "no phase"), _CRUMB_CELLS) for phase in scope.phases or ())
    if scope.range_ns:
        crumbs.append(f"marked {duration(scope.range_ns[1] - scope.range_ns[0])}")
    if not crumbs:
        return Text()
    widens = f" {back_key} widens " if any(session.focus) and back_key else ""
    return Text.assemble((f" {' › '.join(['run', *crumbs])} ", palette.MARKED), (widens, palette.DIM))
