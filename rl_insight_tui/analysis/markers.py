"""What a lane has besides events with a duration: counters, running requests and instants."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.analysis.kernels.iterations import running_requests
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.model import Kind
from rl_insight_tui.store.events import each_event_arguments, read_events
from rl_insight_tui.store.run import Lane, Run


class Curve(NamedTuple):
    """A value that holds from each time to the next. NaN is unknown, as after the end of a capture."""

    name: str
    times_ns: Ints
    values: NDArray[np.float64]
    unit: str = ""

    def highest(self, edges_ns: Ints) -> NDArray[np.float64]:
        """Returns the highest value in each cell."""
        held, begun = (
            self.times_ns.searchsorted(edges_ns[:-1], "right"),
            self.times_ns.searchsorted(edges_ns[1:]),
        )
        values = np.concatenate([[np.nan], self.values[max(0, held[0] - 1) : begun[-1]], [np.nan]])
        bounds = np.stack([held, np.maximum(begun, held) + 1], axis=1).ravel() - max(0, held[0] - 1)
        return np.asarray(np.fmax.reduceat(values, bounds)[::2])


def _number(value: object) -> float:
    try:
        number = float(value) if isinstance(value, int | float | str) else math.nan
    except (ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def counters(run: Run, lane: Lane, window_ns: tuple[int, int] | None = None) -> list[Curve]:
    """Returns one curve for each numeric argument of each counter."""
    points: dict[str, list[tuple[int, float]]] = {}
    units: dict[str, str] = {}  # a lone argument is usually named for its unit
    events = read_events(run, [lane], window_ns, [Kind.COUNTER])
    for (number,), own in events.partition_by("capture", as_dict=True).items():
        capture, seen = run.captures[number], set()
        where = {event: rest for event, *rest in own.select("event", "name", "start_ns").rows()}
        for event, arguments in each_event_arguments(capture, where):
            name, time_ns = where[event]
            for key, value in arguments.items():
                if not math.isnan(amount := _number(value)):
                    seen.add(title := name if len(arguments) == 1 else f"{name} {printable(key)}")
                    points.setdefault(title, []).append((time_ns, amount))
                    units[title] = (
                        printable(key) if len(arguments) == 1 and key not in (name, "value") else ""
                    )
        for title in seen:
            points[title].append((max(capture.end_ns - run.origin_ns, points[title][-1][0] + 1), math.nan))
    ordered = {name: sorted(own, key=lambda point: point[0]) for name, own in points.items()}
    return [
        Curve(name, ints([time_ns for time_ns, _ in own]), np.array([value for _, value in own]), units[name])
        for name, own in ordered.items()
    ]


def requests(run: Run, lane: Lane) -> Curve | None:
    """Returns the requests that a rollout engine runs in each iteration.

    Between two, their number is not known.
    """
    running = running_requests(run, lane)
    if not len(running.start_ns):
        return None
    counts = np.stack([running.requests, np.full(len(running.requests), np.nan)], axis=1)
    return Curve(
        "running requests", np.stack([running.start_ns, running.end_ns], axis=1).ravel(), counts.ravel()
    )


def instants(run: Run, lane: Lane, window_ns: tuple[int, int] | None = None) -> pl.DataFrame:
    """Returns the `name` and `start_ns` of a lane's instants, by time."""
    return read_events(run, [lane], window_ns, [Kind.INSTANT]).select("name", "start_ns").sort("start_ns")
