"""Where each instant lies along the screen, once long stretches that no lane captured are folded."""

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints
from rl_insight_tui.store.run import Run

_BREAK_SHARE = 24  # a break is at most this part of the captured time wide
_MIN_RATIO = 2


class Axis(msgspec.Struct, frozen=True, eq=False):
    """An axis of straight pieces and folds, by turns. Before the first fold, a place is a time."""

    times_ns: Ints  # where each piece begins
    places: Ints
    ratios: Ints  # nanoseconds to one unit of place

    @staticmethod
    def folding(run: Run) -> "Axis":
        captured = Intervals.union(lane.timeline.captured for lane in run.drawn_lanes)
        starts_ns, lengths_ns = captured.ends[:-1], captured.starts[1:] - captured.ends[:-1]
        breaks = np.count_nonzero(lengths_ns * _BREAK_SHARE >= _MIN_RATIO * captured.total_ns)
        ratios = lengths_ns // max(1, captured.total_ns // max(_BREAK_SHARE, 4 * int(breaks)))
        starts_ns, lengths_ns, ratios = (
            each[ratios >= _MIN_RATIO] for each in (starts_ns, lengths_ns, ratios)
        )
        if not len(ratios):
            return STRAIGHT
        ends_ns = starts_ns + lengths_ns // ratios * ratios
        times_ns = concat([starts_ns[:1] - 1, np.stack([starts_ns, ends_ns], axis=1).ravel()])
        ratios = concat([ints([1]), np.stack([ratios, np.ones_like(ratios)], axis=1).ravel()])
        return Axis(times_ns, concat([times_ns[:1], np.diff(times_ns) // ratios[:-1]]).cumsum(), ratios)

    def halves(self, run: Run) -> bool:
        return 2 * (self.place(run.end_ns) - run.start_ns) < run.end_ns - run.start_ns

    @property
    def folds(self) -> list[tuple[int, int]]:
        return list(zip(self.times_ns[1::2].tolist(), self.times_ns[2::2].tolist(), strict=True))

    def places_of(self, times_ns: Ints) -> Ints:
        if self is STRAIGHT:
            return times_ns
        piece = self.times_ns[1:].searchsorted(times_ns, "right")
        return self.places[piece] + (times_ns - self.times_ns[piece]) // self.ratios[piece]

    def times_of(self, places: Ints) -> Ints:
        if self is STRAIGHT:
            return places
        piece = self.places[1:].searchsorted(places, "right")
        # Far beyond the run, the ratio is 1, so nothing overflows.
        return self.times_ns[piece] + (places - self.places[piece]) * self.ratios[piece]

    def place(self, time_ns: int) -> int:
        return time_ns if self is STRAIGHT else int(self.places_of(ints([time_ns]))[0])

    def time(self, place: int) -> int:
        return place if self is STRAIGHT else int(self.times_of(ints([place]))[0])


STRAIGHT = Axis(ints([0]), ints([0]), ints([1]))
