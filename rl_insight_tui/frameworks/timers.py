"""Nested timers for each step, as training logs hold them."""

from collections.abc import Sequence
from itertools import combinations
from typing import Literal, TypeAlias

import msgspec
import numpy as np
from msgspec.structs import replace

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.frameworks import thresholds

# exact: as logged. recovered: a running average, undone. smoothed: a running average, as logged.
# estimated: the mean of a call, times the number of calls.
Basis: TypeAlias = Literal["exact", "recovered", "smoothed", "estimated"]

ATTACHMENT = "timers"
UNTIMED = "(untimed)"  # the key of what a log's clock shows and none of its timers covers
THROUGHPUT, RESPONSE_LENGTH = "throughput", "response length"
COVERS = "steps in a row"  # A log has this measure where its rows stand for several steps.
MAX_TIME_NS = 3 * 24 * 3600 * 10**9  # of one timer, and about that of one capture
MAX_TIMERS = 200
# What a step may be called, besides "step" and "iteration". Episodes differ in length, and the others do not.
ENV_STEP, EPISODE, EPISODES = "env step", "episode", ("episode", "game")


class Timer(msgspec.Struct, dict=True):
    key: str  # as the log spells it
    name: str
    times_ns: list[float]  # for each step; NaN where it did not run
    parent: str | None = None  # a key; None is the whole step
    phase: str | None = None  # makes it a phase of the timeline
    basis: Basis = "exact"
    stacked: bool = True  # False: it may overlap the others, so it is added to nothing
    occasional: bool = False  # validation or a checkpoint, which makes no step slow
    call_ns: float | None = None  # the logged mean of one call, if a step has many
    waits: bool = False  # it times the trainer's wait for another pool

    @property
    def values(self) -> Floats:
        """Made once for each list, which is replaced and never edited."""
        known = vars(self)
        if known.get("listed") is not self.times_ns:
            known["array"] = np.array(self.times_ns, np.float64)
            known["array"].flags.writeable = False
            known["listed"] = self.times_ns
        return np.asarray(known["array"])

    @property
    def spent(self) -> Floats:
        values, known = self.values, vars(self)
        if known.get("spent_of") is not known["array"]:
            known["spent_ns"], known["spent_of"] = (
                values if np.isfinite(values).all() else np.nan_to_num(values),
                known["array"],
            )
        return np.array(known["spent_ns"])


class Measure(msgspec.Struct):
    """A number for each step that is not a time."""

    name: str
    unit: str
    values: list[float]


class Pairing(msgspec.Struct):
    """How a trial lay against its timeline when it was exported. A filter may leave too little to tell."""

    lane: str
    steps: list[int | None]  # the timeline's, for each of the log's


class TimerLog(msgspec.Struct):
    framework: str  # its name in the registry
    steps: list[int]  # rising
    whole: Timer
    timers: list[Timer]  # a parent comes before its children, and those in the order in which they run
    measures: list[Measure] = []
    notes: list[str] = []
    ends_s: list[float] = []  # the epoch time at which each step ended, if logged
    callbacks: str | None = None  # names the user's own
    runners: int | None = None
    pairing: Pairing | None = None
    global_steps: list[int | None] = []  # by row, the count of updates, if the log has one beside its step
    name: str = ""  # in an export, whose paths no longer tell it
    has_clock: bool = False  # The timers were checked against the log's clock, so no time is missing.

    def only(self, rows: Sequence[int]) -> "TimerLog":
        """The log of some of its steps."""

        def cut(timer: Timer) -> Timer:
            return replace(timer, times_ns=[timer.times_ns[row] for row in rows])

        return replace(
            self,
            steps=[self.steps[row] for row in rows],
            whole=cut(self.whole),
            timers=list(map(cut, self.timers)),
            measures=[replace(each, values=[each.values[row] for row in rows]) for each in self.measures],
            ends_s=self.ends_s and [self.ends_s[row] for row in rows],
            pairing=None,
            global_steps=self.global_steps and [self.global_steps[row] for row in rows],
        )

    @property
    def lengths_ns(self) -> Ints:
        """Of the steps on the reconstructed timeline."""
        return np.maximum(self.whole.spent.round().astype(np.int64), 1)

    @property
    def covers(self) -> Floats:
        """How many of the run's steps each row stands for. Its timers are the mean for one of them."""
        measure = self.measure(COVERS)
        return np.array(measure.values) if measure else np.ones(len(self.steps))

    @property
    def total_ns(self) -> int:
        return round(float(self.whole.spent @ self.covers))

    def children(self, parent: str | None) -> list[Timer]:
        return [timer for timer in self.timers if timer.parent == parent]

    def timer(self, *keys: str) -> Timer | None:
        return next((timer for timer in self.timers if timer.key in keys), None)

    def measure(self, name: str) -> Measure | None:
        return next((measure for measure in self.measures if measure.name == name), None)


def fits(part_ns: Floats, room_ns: Floats, whole_ns: Floats) -> bool:
    """Whether a timer finds room in nearly all the steps in which it ran."""
    ran = ~np.isnan(part_ns)
    inside = (part_ns <= room_ns + thresholds.SLACK_SHARE * whole_ns + thresholds.SLACK_NS)[ran]
    odd_steps = max(
        (1 - thresholds.MIN_FITTING_SHARE) * len(inside), len(inside) >= thresholds.STEPS_FOR_AN_ODD_ONE
    )
    return bool(len(inside) - inside.sum() <= odd_steps + 1e-9)


def take_out_nested(known: Sequence[Timer], others: Sequence[Timer], catch_all: str, whole_ns: Floats) -> str:
    """Finds phases that a fork runs inside another timer, and takes their time out of it.

    That is believed only where the timers then add up to the step, as they otherwise do not. It returns
    a note on what it did. Of the known timers, only the `catch_all` is taken to hold any.
    """
    step_ns, over_ns = median(whole_ns), sum((timer.spent for timer in known), -whole_ns)
    slack_ns = thresholds.NESTED_SLACK_SHARE * step_ns
    parts = [timer for timer in known if median(timer.spent) > slack_ns]
    loose = [timer for timer in parts if timer.name == catch_all]
    if median(over_ns) > slack_ns:
        holders = [(timer, over_ns) for timer in loose]
    else:  # A timer of the fork's own may hold phases and all that they leave of the step.
        left_ns = -median(over_ns)
        large = (timer for timer in others if slack_ns < left_ns < median(timer.spent) - slack_ns)
        holders = [(holder, over_ns + timer.spent) for timer in large for holder in (timer, *loose)]
    fitting = []
    for holder, twice_ns in holders:
        for count in (1, 2, 3):
            for inner in combinations((timer for timer in parts if timer is not holder), count):
                inner_ns = np.sum([timer.spent for timer in inner], axis=0)
                if (
                    abs(median(twice_ns - inner_ns)) < slack_ns
                    and (inner_ns <= holder.spent + thresholds.SLACK_NS).all()
                ):
                    # Of several timers that could hold them, the one that they fill best does.
                    fitting.append((median(holder.spent - inner_ns), holder, inner, inner_ns))
    if not fitting:
        return ""
    _, holder, inner, inner_ns = min(fitting, key=lambda each: each[0])
    holder.times_ns = (holder.values - inner_ns).clip(0).tolist()
    return (
        f"`{holder.name}` holds {' and '.join(f'`{t.name}`' for t in inner)}, whose time is taken out of it."
    )


def stack(timers: Sequence[Timer], whole_ns: Floats) -> Floats:
    """Unstacks each timer that those before it leave no room for. Returns the room that remains."""
    room_ns = whole_ns.copy()
    for timer in timers:
        if timer.basis in ("smoothed", "estimated"):  # these lag, so only their level can be judged
            has_room = median(timer.values - room_ns) <= thresholds.LAGGING_SLACK_SHARE * median(whole_ns)
        else:
            has_room = fits(timer.values, room_ns, whole_ns)
        timer.stacked = timer.stacked and has_room
        if timer.stacked:
            room_ns -= timer.spent
    return room_ns
