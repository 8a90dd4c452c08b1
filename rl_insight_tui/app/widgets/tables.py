"""Which table is chosen, and what the keys do to it."""

from collections.abc import Sequence

from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables import FORMER_TITLES, OF_A_LOG, TABS, details, kernels
from rl_insight_tui.app.tables.run import NO_PROBLEMS, PROBLEMS
from rl_insight_tui.app.tables.spec import Tab, TableSpec
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.app.widgets.table_view import TableView
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.report.document import Row

_WITHOUT_LANES = ("Hang", "Ending", "Experts", "Timers", "Resources", "Problems")


class Tables(LineWidget):
    def __init__(self, session: Session, options: LoadOptions) -> None:
        super().__init__(session)
        self.tabs: Sequence[Tab] = TABS
        self.tab = TABS[0]
        self.spec = self.tab.specs[0]
        self.shows_details = False  # of what is under the cursor, in most of the width beside the table
        self._options = options
        self._views: dict[TableSpec, TableView] = {}
        self._chosen: dict[Tab, TableSpec] = {}  # the table that each was left on
        self._applying: tuple[object, list[TableSpec]] = (None, [])

    @property
    def specs(self) -> list[TableSpec]:
        """Returns the tables of all tabs that the run has data for."""
        run = self.session.run
        if self._applying[0] != (run, self.tabs):
            every = [spec for tab in self.tabs for spec in tab.specs]
            own = [
                spec
                for spec in every
                if (run.drawn_lanes or spec.title in _WITHOUT_LANES) and spec.applies(run)
            ]
            self._applying = (run, self.tabs), own
        return self._applying[1]

    def specs_of(self, tab: Tab) -> list[TableSpec]:
        return [spec for spec in self.specs if spec in tab.specs]

    def view_of(self, spec: TableSpec) -> TableView:
        if spec not in self._views:
            self._views[spec] = TableView(self.session, spec, self._options)
        return self._views[spec]

    @property
    def state(self) -> TableView:
        """Returns the view that the keys go to."""
        return self.view_of(details.TABLE if self.shows_details else self.spec)

    @property
    def selected_row(self) -> Row | None:
        self.state.update(self.state.width)
        return self.state.selected_row

    def set_tabs(self, tabs: Sequence[Tab]) -> None:
        self.tabs = tabs
        self._choose(tabs[0].specs[0])

    def keep_valid(self) -> None:
        """Chooses another table if the run does not have the chosen one."""
        self.shows_details &= bool(self.session.rows) and self.tabs is TABS
        if self.specs and self.spec not in self.specs:
            # Two captures with no common step have no phases to compare, and their kernels say the most.
            first = self.specs[0]
            kernels = [spec for spec in self.specs if spec.title == "Ops" and first.title == "Collectives"]
            self._choose(kernels[0] if kernels else first)

    def _choose(self, spec: TableSpec) -> None:
        self.spec, self.tab = spec, next(each for each in self.tabs if spec in each.specs)
        self._chosen[self.tab] = spec

    def show(self, title: str) -> bool:
        title = FORMER_TITLES.get(title, title)
        if self.session.run.is_log_only and self.tabs is TABS:
            title = OF_A_LOG.get(title, title)
        self.shows_details = title == details.TABLE.title and bool(self.session.rows)
        if spec := next((spec for spec in self.specs if spec.title == title), None):
            self._choose(spec)
        self.unhide()
        return spec is not None or self.shows_details

    def unhide(self) -> None:
        if (panes := self.session.panes).table_size == "hidden":
            panes.table_size = "normal"
            self.session.set_size(panes.width, panes.height)

    def enter(self, title: str) -> None:
        """Shows a table, and gives it the keys."""
        if self.show(title):
            self.session.panes.in_tables = True
        elif title == PROBLEMS.title and self.tabs is TABS:
            self.session.say(NO_PROBLEMS)
        else:
            self.session.say(f"This run has nothing for the {title} table.")

    def go_to(self, index: int) -> None:
        """Goes to the table that a tab was left on, or to its next one if the tab is already chosen."""
        tab = self.tabs[index]
        if not (specs := self.specs_of(tab)):
            self.session.say(tab.absent)
            return
        spec = self._chosen.get(tab)
        if self.spec in specs and self.session.panes.in_tables and not self.shows_details:
            spec = specs[(specs.index(self.spec) + 1) % len(specs)]
        elif kernels.PEERS in specs and self.spec not in specs and len(self.session.focus.lanes) == 1:
            spec = kernels.PEERS  # whoever has narrowed to one rank asks what is different about it
        self.enter((spec if spec and spec in specs else specs[0]).title)

    def turn(self, direction: int) -> None:
        self.keep_valid()
        at = self.specs.index(self.spec) + (0 if self.shows_details else direction)
        self.enter(self.specs[at % len(self.specs)].title)

    def move_rows(self, by: int) -> None:
        self.state.move_rows(by)

    def move_pages(self, by: int) -> None:
        self.state.move_rows(by * self.state.page_rows)

    def open_row(self) -> None:
        row = self.selected_row
        if row is None:
            self.session.say(self.state.waiting_note or "This table has no row to show.")
        elif (show := self.state.spec.open) and self.session.rows:
            self.session.panes.in_tables = False
            show(self.session, row)
