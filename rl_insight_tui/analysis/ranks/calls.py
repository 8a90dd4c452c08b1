"""Matched calls as plain arrays. A query of a frame for each rank, phase and step would take too long."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rl_insight_tui.analysis.ranks.phase_groups import RankPhase
from rl_insight_tui.base.intervals import Ints, concat, ints, locate
from rl_insight_tui.store.run import Run


class Calls:
    """The columns of MATCHES, with lanes as their numbers. Its methods give and take rows."""

    def __init__(self, run: Run, matches: pl.DataFrame) -> None:
        self._numbers = run.lane_numbers
        self.lane, self.root = (
            ints(matches[name].replace_strict(self._numbers, return_dtype=pl.Int64))
            for name in ("lane", "root")
        )
        self.match, self.members, self.start_ns, self.end_ns, self.wait_ns, self.lost_ns, self.root_ns = (
            ints(matches[name])
            for name in ("match", "members", "start_ns", "end_ns", "wait_ns", "lost_ns", "root_ns")
        )
        self.is_last = matches["is_last"].to_numpy()
        waits = np.flatnonzero(self.wait_ns > 0)
        self._by_root = waits[np.lexsort((self.root_ns[waits], self.root[waits]))]
        self._roots_ns, lanes = self.root_ns[self._by_root], np.arange(len(run.lanes) + 1)
        self._lane_firsts = self.lane.searchsorted(lanes).tolist()
        self._root_firsts = self.root[self._by_root].searchsorted(lanes).tolist()

    def numbers(self, parts: Sequence[RankPhase]) -> list[int]:
        return [self._numbers[part.lane.label] for part in parts]

    def of(self, parts: Sequence[RankPhase]) -> Ints:
        return concat(self._within(self._lane_firsts, self.start_ns, part) for part in parts)

    def held_up_by(self, parts: Sequence[RankPhase]) -> Ints:
        """The other lanes' waits that go back to these parts, by lane and start."""
        rows = self._by_root[concat(self._within(self._root_firsts, self._roots_ns, part) for part in parts)]
        return np.sort(self.not_of(rows, parts))

    def not_of(self, rows: Ints, parts: Sequence[RankPhase]) -> Ints:
        is_chosen = np.zeros(len(self._numbers), bool)
        is_chosen[self.numbers(parts)] = True
        return rows[~is_chosen[self.lane[rows]]]

    def longest_waits_ns(self, rows: Ints) -> tuple[Ints, Ints]:
        """For each call among these rows its longest wait, and for each row its call."""
        matches, call = np.unique(self.match[rows], return_inverse=True)
        longest_ns = np.zeros_like(matches)
        np.maximum.at(longest_ns, call, self.wait_ns[rows])
        return longest_ns, call

    def _within(self, firsts: list[int], times_ns: Ints, part: RankPhase) -> Ints:
        number = self._numbers[part.lane.label]
        own_ns = times_ns[firsts[number] : firsts[number + 1]]
        rows = firsts[number] + np.arange(*own_ns.searchsorted([part.start_ns, part.finish_ns]))
        if len(part.spans_ns) > 1:
            rows = rows[locate(part.working.starts, part.working.ends, times_ns[rows]) >= 0]
        return ints(rows)
