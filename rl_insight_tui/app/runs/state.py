"""How the list of runs stands. It outlasts the screen, which closes while a run is open."""

from dataclasses import dataclass, field

import polars as pl

from rl_insight_tui.findings.listing import Listed, Listing
from rl_insight_tui.report.runs import RunList

_FALLING = ("run", "start_s", "last_step", "throughput")  # The newest, longest and quickest come first.


@dataclass
class ListState:
    listing: Listing
    name: str
    shown: RunList = field(init=False)
    frame: pl.DataFrame = field(init=False)  # It is filtered and sorted.
    sort: tuple[str, bool] | None = None  # a column of the frame, and whether it falls
    words: tuple[str, ...] = ()  # of the filter
    marked: list[Listed] = field(default_factory=list)  # in the order of marking
    row: int = 0
    top: int = 0

    def __post_init__(self) -> None:
        self.shown = RunList(self.name, [])
        self.frame = self.shown.frame

    @property
    def selected(self) -> Listed | None:
        return self.shown.rows[self.frame[self.row, "at"]] if len(self.frame) else None

    def _now(self, old: Listed) -> Listed | None:
        """Returns the row that stands for the same run. Numbers change while runs are still being found."""
        alike = [row for row in self.shown.rows if (row.path, row.name) == (old.path, old.name)]
        return next((row for row in alike if row.number == old.number), alike[0] if alike else None)

    def take_rows(self) -> None:
        """Takes the listing's newest rows. The selection stays on its run, unless it never left the top."""
        if self.shown.rows == self.listing.rows:
            return
        before = self.selected if self.row else None
        self.shown = RunList(self.name, list(self.listing.rows))
        self.marked = list(filter(None, map(self._now, self.marked)))
        self._arrange()
        if now := before and self._now(before):
            self.row = self.frame["at"].index_of(self.shown.rows.index(now)) or 0

    def _arrange(self) -> None:
        frame, self.row = self.shown.frame, 0
        if self.words:
            is_kept = [self.shown.matches(row, self.words) for row in self.shown.rows]
            frame = frame.filter(pl.Series(is_kept, dtype=pl.Boolean))
        if self.sort:
            key, falls = self.sort
            # Throughputs in different units are never ranked against each other. The commonest comes first.
            units = [-pl.col("unit").count().over("unit").cast(pl.Int64), pl.col("unit")]
            keys = [*units, pl.col(key)] if key == "throughput" else [pl.col(key)]
            descending = [False] * (len(keys) - 1) + [falls]
            frame = frame.sort(keys, descending=descending, nulls_last=True, maintain_order=True)
        self.frame = frame

    def move(self, by: int) -> None:
        self.row = max(0, min(self.row + by, len(self.frame) - 1))

    def filter(self, text: str) -> None:
        self.words = tuple(text.split())
        self._arrange()

    def sort_by(self, key: str | None) -> None:
        """Sorts by a column. Choosing it again reverses the order."""
        is_again = self.sort is not None and self.sort[0] == key
        self.sort = (key, not self.sort[1] if self.sort and is_again else key in _FALLING) if key else None
        self._arrange()

    def toggle_mark(self) -> None:
        if (row := self.selected) in self.marked:
            self.marked.remove(row)
        elif row and row.number:
            self.marked.append(row)
