"""What a view consists of, and the columns that several views share."""

from collections.abc import Callable, Iterable

import msgspec
import polars as pl

from rl_insight_tui.analysis.compare.rows import diff_totals
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.kernels.totals_by_key import Answer
from rl_insight_tui.analysis.scope import EVENT_KEY, OnProgress, Scope, unwatched
from rl_insight_tui.base.text import percent
from rl_insight_tui.report.document import Column, Row, Sentence, Table
from rl_insight_tui.report.names import cut_short, short_event_name, with_short_names
from rl_insight_tui.store.run import Run

_MAX_NAME_CHARACTERS = 80


def has_device(run: Run) -> bool:
    return any(lane.has_states and not lane.host_only for lane in run.lanes)


def full_name(row: Row) -> str:
    return "" if short_event_name(row["name"]) == row["name"] else str(row["name"])


class View(msgspec.Struct, frozen=True):
    """A table of what ran inside the phases. Each row ends in EVENT_KEY, which finds its longest event."""

    title: str
    answer: Callable[[Scope, OnProgress], Answer]
    columns: Callable[[pl.DataFrame], list[Column]]
    keys: tuple[str, ...]  # They tell its rows apart. With "lane", a row is a stretch, and has no event.
    applies: Callable[[Run], bool] = has_device  # It reads no events.
    # By default, a comparison is of `total_ns` and `count` for each key.
    own_diff: Callable[[Side, Side], pl.DataFrame] | None = None
    # Rows whose shares are of different wholes, under a title each. The explorer lists them in this order.
    parts: tuple[tuple[str, pl.Expr], ...] = ()
    # The rest is for the explorer.
    tab: str = "Kernels"
    explain: Callable[[Row], str] = full_name  # what the columns have no room for
    terms: Callable[[Row], Iterable[str]] = lambda row: ()  # for the glossary to explain
    gives_way: tuple[str, ...] = ()  # the columns that it can do without, in turn
    hints: tuple[tuple[str, str], ...] = ()  # the words and actions of keys that matter on it

    @property
    def is_of_stretches(self) -> bool:
        return "lane" in self.keys

    def summary(self, run: Run) -> Answer:
        """Returns the whole run's rows, without the event that each leads to."""
        rows, notes = self.answer(Scope(run, run.lanes), unwatched)
        return Answer(rows.drop(("capture", "event") if self.is_of_stretches else EVENT_KEY), notes)

    def table(self, answer: Answer) -> Table:
        if_empty = " ".join(answer.notes) or "No kernel or operator ran here."
        notes = [Sentence(with_short_names(None, note), "note") for note in answer.notes]
        return Table(answer.rows, self.columns(answer.rows), if_empty, notes=notes)

    def diff(self, before: Side, after: Side) -> pl.DataFrame:
        if self.own_diff:
            return self.own_diff(before, after)
        return diff_totals(before, after, lambda scope: self.answer(scope, unwatched).rows, list(self.keys))


def share_column(title: str, key: str, spare: int = 0) -> Column:
    return Column(title, lambda row: percent(row[key]), key, spare=spare)


def short_column(title: str, key: str, spare: int = 0) -> Column:
    return Column(title, lambda row: short_event_name(row[key] or "-"), key, True, spare)


def event_name(row: Row) -> str:
    return cut_short(short_event_name(row["name"]), _MAX_NAME_CHARACTERS)


def known(frame: pl.DataFrame, *columns: Column) -> list[Column]:
    """Returns the columns that have anything to show."""
    return [column for column in columns if frame.is_empty() or frame[column.sort_by or ""].count()]


def rate(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
