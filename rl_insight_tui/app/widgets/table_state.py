"""One table's rows as they stand: built, sorted, scrolled and selected."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.scope import OnProgress, Scope
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec
from rl_insight_tui.base.text import percent
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render.table import natural_widths
from rl_insight_tui.report.document import Column, Table
from rl_insight_tui.store.schema import STATE_COLUMNS


def _build(spec: TableSpec, request: Request, report: OnProgress) -> tuple[Request, Table]:
    table = spec.build(request, report)
    ranks = {title: -place for place, own in enumerate(spec.gives_way, 1) for title in own.split("|")}
    table = replace(table, columns=[replace(c, spare=ranks.get(c.title, c.spare)) for c in table.columns])
    natural_widths(table)  # measured here, where keys do not wait for it
    return request, table


def _sort_keys(name: str, columns: list[str]) -> list[pl.Expr]:
    """Returns the keys that sort a column as it reads: lanes by rank, and states by their share."""
    if name == "lane" and "rank" in columns:
        return [pl.col("rank"), pl.col("lane")]
    if name in STATE_COLUMNS and set(STATE_COLUMNS) <= set(columns):
        return [pl.col(name) / pl.sum_horizontal(STATE_COLUMNS)]
    return [pl.col(name)]


class TableState:
    def __init__(self, session: Session, spec: TableSpec, options: LoadOptions) -> None:
        self.session, self.spec, self._options = session, spec, options
        self.table: Table | None = None  # as built
        self.frame = pl.DataFrame()  # as sorted
        self.sort: tuple[str, bool] | None = None  # a column of the frame, and whether it falls
        self.row = self.top = 0
        self._built: Job[tuple[Request, Table]] = Job(session.jobs)
        self._enriched: Job[pl.DataFrame] = Job(session.jobs)
        self._studied: Job[list[Text]] = Job(session.jobs)
        self._version = 0
        self._scope_key: Hashable = None
        self._rows_left: dict[Hashable, int] = {}
        self.identity: Hashable = None  # of the row that was selected before the last rebuild
        self.opened_on: object = 0  # This is the identity of the row that was chosen at first.

    @property
    def waiting_note(self) -> str:
        if self.spec.needs_whole_run and self.session.loading.progress is not None:
            return "This appears once every file has loaded."
        if not self._built.pending:
            return self._built.error
        return f"Working… {percent(self._built.progress) if self._built.progress else ''}"

    def update(self, width: int) -> None:
        """Asks for the rows of the present scope.

        Meanwhile, those for the cursor of a moment ago stay. Those for an older mark or filter would mislead,
        and do not.
        """
        session, spec = self.session, self.spec
        if spec.needs_whole_run and session.loading.progress is not None:
            return
        request = spec.request(session, self._options, width)
        built = self._built.get(request, partial(_build, spec, request))
        if built is None and (old := self._built.latest):
            built = old if old[0].scope == request.scope or session.loading.progress is not None else None
        if (table := built and built[1]) is not self.table:
            if spec.identity and self.row < len(self.frame):
                self.identity = self.frame[self.row, spec.identity]
            elif built and spec.first_identity and self.identity is None:
                self.identity = self.opened_on = spec.first_identity(built[0].run)
            self.table = table
            self._sort_rows()
            if built:
                self._keep_row(built[0].scope)

    def _keep_row(self, scope: Scope) -> None:
        """Selects a row after the scope has changed.

        A narrower scope begins at the top, and a wider one where it was left.
        """
        key = len(scope.lanes), scope.range_ns, scope.steps, scope.phases
        if key != self._scope_key:
            self._rows_left[self._scope_key] = self.row
            self._scope_key, self.row = key, self._rows_left.pop(key, 0)
            own = self.frame[self.spec.identity].to_list() if self.spec.identity else []
            if self.identity is not None and self.identity in own:
                self.row = own.index(self.identity)
        self.row = max(0, min(self.row, len(self.frame) - 1))

    @property
    def is_current(self) -> bool:
        """Whether the rows' lanes and times are those of the run on screen."""
        built = self._built.latest
        return built is not None and self.table is built[1] and built[0].run is self.session.run

    def sort_by(self, column: Column) -> None:
        """Sorts by a column, with the largest number first. Choosing it again reverses the order."""
        if column.sort_by:
            again = self.sort and self.sort[0] == column.sort_by
            self.set_sort((column.sort_by, not self.sort[1] if self.sort and again else not column.is_text))

    def set_sort(self, sort: tuple[str, bool] | None) -> None:
        self.sort, self.row = sort, 0
        self._sort_rows()

    def _sort_rows(self) -> None:
        self._version += 1
        self._enriched.cancel()
        self.frame = pl.DataFrame() if self.table is None else self.table.frame
        if self.sort and self.sort[0] in self.frame.columns:
            keys = _sort_keys(self.sort[0], self.frame.columns)
            self.frame = self.frame.sort(keys, descending=self.sort[1], nulls_last=True, maintain_order=True)

    def page(self, rows: int) -> pl.DataFrame:
        """Returns the rows on screen, from `top`."""
        plain, enrich, run = self.frame.slice(self.top, rows), self.spec.enrich, self.session.run
        if (
            enrich is None
            or plain.is_empty()
            or not self.is_current
            or self.session.loading.progress is not None
        ):
            return plain
        enriched = self._enriched.get((self._version, self.top, rows), lambda report: enrich(run, plain))
        return plain if enriched is None else enriched

    def study(self, width: int) -> list[Text]:
        """Returns the lines about the selected row.

        Until they are ready it says so, as another row's would mislead.
        """
        study, run = self.spec.study, self.session.run
        if study is None or not self.is_current:
            return []
        row = self.frame.row(self.row, named=True)
        lines = self._studied.get((self._version, self.row, width), lambda report: study(run, row, width))
        return [Text(self._studied.error or "Working…")] if lines is None else lines

    def page_table(self, page: pl.DataFrame) -> Table:
        """Returns the table that the columns' widths are measured on."""
        assert self.table is not None
        return replace(self.table, frame=page) if self.spec.enrich else self.table
