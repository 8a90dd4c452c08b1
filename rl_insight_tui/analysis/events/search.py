"""Finds events by name on every lane."""

from collections.abc import Iterator

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.analysis.scope import TIMED_KINDS, OnProgress, Scope, pieces
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.store.events import timer_events
from rl_insight_tui.store.run import Lane, Run

REGEX_PREFIX = "re:"
KEPT_MATCHES = 2_000_000  # shared out among the lanes; the rest are only counted
_COLUMNS = ("start_ns", "end_ns", "capture", "event")


def matching(names: pl.Series, query: str) -> pl.Series:
    """Returns which names match a text in any case, or a regular expression after `re:`.

    Polars' engine takes linear time on any.
    """
    if query.startswith(REGEX_PREFIX):
        return names.str.contains(query.removeprefix(REGEX_PREFIX))
    return names.str.to_lowercase().str.contains(query.lower(), literal=True)


def query_error(query: str) -> str | None:
    try:
        matching(pl.Series([""]), query)
    except pl.exceptions.PolarsError as error:
        causes = [
            line.removeprefix("error: ") for line in str(error).splitlines() if line.startswith("error:")
        ]
        return f"Not a regular expression: {causes[0] if causes else query}."
    return None


class Matches(msgspec.Struct, frozen=True, eq=False):
    """The events that were found, in order of lane and then of start."""

    count: int
    lane_firsts: Ints  # where each lane's matches begin, and then their number
    start_ns: Ints
    end_ns: Ints
    capture: Ints
    event: Ints

    def __len__(self) -> int:
        return len(self.start_ns)

    @property
    def lanes(self) -> int:
        return int(np.count_nonzero(np.diff(self.lane_firsts)))

    def lane_of(self, index: int) -> int:
        return int(self.lane_firsts.searchsorted(index, "right")) - 1

    def starts_on(self, lane: int) -> Ints:
        return self.start_ns[self.lane_firsts[lane] : self.lane_firsts[lane + 1]]

    def first_from(self, lane: int, time_ns: int) -> int:
        return int(self.lane_firsts[lane] + self.starts_on(lane).searchsorted(time_ns))


def _events(run: Run, lane: Lane, report: OnProgress) -> Iterator[pl.DataFrame]:
    if lane.is_log and run.log:
        yield timer_events(run.log, lane).with_columns(is_new=True)
    yield from (events for events, _ in pieces(Scope(run, (lane,)), TIMED_KINDS, report))


def search(run: Run, query: str, report: OnProgress) -> Matches:
    share, count, found = KEPT_MATCHES // len(run.drawn_lanes), 0, []
    for number, lane in enumerate(run.drawn_lanes):

        def report_lane(done: float, number: int = number) -> None:
            report((number + done) / len(run.drawn_lanes))

        kept = np.empty((len(_COLUMNS), 0), np.int64)
        for events in _events(run, lane, report_lane):
            names = events["name"].unique()
            hits = events.filter(
                "is_new", pl.col("name").is_in(names.filter(matching(names, query)).implode())
            )
            count += len(hits)
            kept = np.concatenate([kept, ints(hits.select(_COLUMNS).to_numpy().T)], axis=1)
            kept = kept[:, kept[0].argsort(kind="stable")[:share]]
        found.append(kept)
    firsts = ints([0, *(kept.shape[1] for kept in found)]).cumsum()
    return Matches(count, firsts, *np.ascontiguousarray(np.concatenate(found, axis=1)))
