"""What the host was doing while its device was idle. These read events, so ask for a few windows only."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.formats.model import DEVICE_WORK, Kind
from rl_insight_tui.store.events import read_events
from rl_insight_tui.store.run import Lane, Run

_CALLS = (Kind.OPERATOR, Kind.PYTHON, Kind.LAUNCH, Kind.HOST_COMM)
_LOOK_BACK_NS = 1_000_000_000  # for the launch of a kernel that sat in the queue
_LAUNCH_LATENCY_NS = 5_000


class Activity(NamedTuple):
    name: str
    share: float  # of the gap
    is_work: bool  # an operator, and not a runtime call, a collective or a frame that may be waiting


def host_activity(run: Run, lane: Lane, start_ns: int, end_ns: int) -> Activity | None:
    """The deepest operator or Python frame that covers most of a gap, on a thread that drives the device."""
    events = read_events(run, [lane], (start_ns, end_ns), _CALLS)
    covered_ns = pl.col("end_ns").clip(upper_bound=end_ns) - pl.col("start_ns").clip(lower_bound=start_ns)
    # With stacks, every helper thread is asleep in some frame that covers every gap.
    works = (pl.col("kind") != "python").any().over("capture", "track")
    covering = (
        events.with_columns(covered_ns=covered_ns, works=works)
        .filter(2 * pl.col("covered_ns") > end_ns - start_ns, pl.col("works") | ~pl.col("works").any())
        .sort(pl.col("end_ns") - pl.col("start_ns"), "event", descending=[False, True])
    )
    if covering.is_empty():
        return None
    deepest = covering.row(0, named=True)
    callers = covering.filter(pl.col("kind") != "launch", pl.col("track") == deepest["track"])
    name = deepest["name"]
    if deepest["kind"] == "launch" and len(callers):  # a runtime call says little without its caller
        name = f"{callers['name'][0]} > {name}"
    return Activity(name, deepest["covered_ns"] / (end_ns - start_ns), deepest["kind"] == "operator")


def launched_late(run: Run, lane: Lane, gaps: Intervals) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each gap: whether the work that ended it was launched only after it began, and if that is known."""
    first_ns, last_ns = int(gaps.starts[0]), int(gaps.ends[-1])
    events = read_events(run, [lane], (first_ns - _LOOK_BACK_NS, last_ns), (*DEVICE_WORK, Kind.LAUNCH))
    is_launch = pl.col("kind") == "launch"
    launches = events.filter(is_launch).group_by("capture", "link").agg(launched_ns=pl.col("end_ns").max())
    work = events.filter(~is_launch).join(launches, on=["capture", "link"]).sort("start_ns")
    if work.is_empty():
        return np.zeros(len(gaps), dtype=bool), np.zeros(len(gaps), dtype=bool)
    starts_ns, launched_ns = ints(work["start_ns"]), ints(work["launched_ns"])
    index = starts_ns.searchsorted(gaps.ends - _LAUNCH_LATENCY_NS).clip(max=len(work) - 1)
    exact = starts_ns.searchsorted(gaps.ends).clip(max=len(work) - 1)
    index = np.where(starts_ns[exact] == gaps.ends, exact, index)  # a vendor's summary rounds its times
    known = np.abs(starts_ns[index] - gaps.ends) <= _LAUNCH_LATENCY_NS
    return known & (launched_ns[index] + _LAUNCH_LATENCY_NS >= gaps.starts), known
