"""Stretches of time on any lanes, as three columns, so that thousands of lanes cost no loop."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints
from rl_insight_tui.store.run import Lane, Run


class LaneTime(NamedTuple):
    lane: Ints  # position in Run.lanes
    starts_ns: Ints
    ends_ns: Ints

    @staticmethod
    def of(run: Run, times: Mapping[Lane, Intervals]) -> "LaneTime":
        numbers = ints([run.lane_numbers[lane.label] for lane in times])
        return LaneTime(
            np.repeat(numbers, ints([len(time) for time in times.values()])),
            concat(time.starts for time in times.values()),
            concat(time.ends for time in times.values()),
        )

    @staticmethod
    def joined(parts: Sequence["LaneTime"]) -> "LaneTime":
        return LaneTime(*(concat(part[column] for part in parts) for column in range(3)))

    def split(self, keys: Ints, count: int) -> list["LaneTime"]:
        """Returns one part for each key below `count`."""
        order = keys.argsort(kind="stable")
        bounds = keys[order].searchsorted(np.arange(count + 1))
        parts = (order[bounds[key] : bounds[key + 1]] for key in range(count))
        return [LaneTime(self.lane[rows], self.starts_ns[rows], self.ends_ns[rows]) for rows in parts]

    def rows_by_lane(self) -> Iterator[tuple[int, Ints]]:
        order = self.lane.argsort(kind="stable")
        if not len(order):
            return
        for rows in np.split(order, np.flatnonzero(np.diff(self.lane[order])) + 1):
            yield int(self.lane[rows[0]]), rows


NO_LANE_TIME = LaneTime(ints([]), ints([]), ints([]))
