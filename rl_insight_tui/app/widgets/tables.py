"""Which table is chosen, and what the keys do to it."""

from collections.abc import Sequence

from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tabs import FORMER_TITLES, QUESTIONS, details, peers
from rl_insight_tui.app.tabs.tab import Question, Tab
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.app.widgets.table_view import TableView
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render.tables.table import Row

_WITHOUT_LANES = ("Experts", "Timers", "Resources", "Problems")


class Tables(LineWidget):
    def __init__(self, session: Session, options: LoadOptions) -> None:
        super().__init__(session)
        self.questions: Sequence[Question] = QUESTIONS
        self.question = QUESTIONS[0]
        self.tab = self.question.tabs[0]
        self._options = options
        self._views: dict[Tab, TableView] = {}
        self._chosen: dict[Question, Tab] = {}  # the table that each was left on
        self._applying: tuple[object, list[Tab]] = (None, [])

    @property
    def tabs(self) -> list[Tab]:
        """Those of all questions that the run has data for."""
        run = self.session.run
        if self._applying[0] != (run, self.questions):
            every = [tab for question in self.questions for tab in question.tabs]
            own = [tab for tab in every if (run.lanes or tab.title in _WITHOUT_LANES) and tab.applies(run)]
            self._applying = (run, self.questions), own
        return self._applying[1]

    def tabs_of(self, question: Question) -> list[Tab]:
        return [tab for tab in self.tabs if tab in question.tabs]

    def view_of(self, tab: Tab) -> TableView:
        if tab not in self._views:
            self._views[tab] = TableView(self.session, tab, self._options)
        return self._views[tab]

    @property
    def state(self) -> TableView:
        return self.view_of(self.tab)

    @property
    def selected_row(self) -> Row | None:
        self.state.update(self.state.width)
        return self.state.selected_row

    def set_questions(self, questions: Sequence[Question]) -> None:
        self.questions = questions
        self._choose(questions[0].tabs[0])

    def keep_valid(self) -> None:
        """Another run may not have the table that was chosen."""
        if self.tabs and self.tab not in self.tabs and not (self.tab is details.TAB and self.session.rows):
            # Two captures with no common step have no phases to compare, and their kernels say the most.
            first = self.tabs[0]
            kernels = [tab for tab in self.tabs if tab.title == "Ops" and first.title == "Collectives"]
            self._choose(kernels[0] if kernels else first)

    def _choose(self, tab: Tab) -> None:
        self.tab = tab
        if tab is not details.TAB:
            self.question = next(each for each in self.questions if tab in each.tabs)
            self._chosen[self.question] = tab

    def show(self, title: str) -> bool:
        title, panes = FORMER_TITLES.get(title, title), self.session.panes
        offered = (
            [*self.tabs, details.TAB] if self.session.rows and self.questions is QUESTIONS else self.tabs
        )
        if tab := next((tab for tab in offered if tab.title == title), None):
            self._choose(tab)
        if panes.table_size == "hidden":
            panes.table_size = "normal"
            self.session.set_size(panes.width, panes.height)
        return tab is not None

    def enter(self, title: str) -> None:
        """Shows a table, and gives it the keys."""
        if self.show(title):
            self.session.panes.in_tables = True
        else:
            self.session.say(f"This run has nothing for the {title} table.")

    def go_to(self, index: int) -> None:
        """A question's digit leads to the table that it was left on, and pressed again to its next one."""
        question = self.questions[index]
        if not (tabs := self.tabs_of(question)):
            self.session.say(question.absent)
            return
        tab = self._chosen.get(question)
        if self.tab in tabs and self.session.panes.in_tables:
            tab = tabs[(tabs.index(self.tab) + 1) % len(tabs)]
        elif peers.TAB in tabs and self.tab not in tabs and len(self.session.focus.lanes) == 1:
            tab = peers.TAB  # whoever has narrowed to one rank asks what is different about it
        self.enter((tab if tab and tab in tabs else tabs[0]).title)

    def turn(self, direction: int) -> None:
        tabs, left = self.tabs, self._chosen.get(self.question, self.question.tabs[0])
        at = tabs.index(left) + direction * (self.tab is left) if left in tabs else 0
        self.enter(tabs[at % len(tabs)].title)

    def leave_details(self) -> None:
        if self.tab is details.TAB:
            self._choose(self._chosen.get(self.question, self.question.tabs[0]))

    def move_rows(self, by: int) -> None:
        self.state.move_rows(by)

    def move_pages(self, by: int) -> None:
        self.state.move_rows(by * self.state.page_rows)

    def open_row(self) -> None:
        row = self.selected_row
        if row is None:
            self.session.say(self.state.waiting_note or "This table has no row to show.")
        elif self.tab.open and self.session.rows:
            self.session.panes.in_tables = False
            self.tab.open(self.session, row)
