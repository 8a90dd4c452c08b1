"""A capture's memory over time, read from its shard on demand."""

from collections import defaultdict

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.formats.memory import HOST, SAMPLES, UNKNOWN, Samples, unpacked
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.run import Lane, Run

NOTHING = -(2**62)  # below every size, even one that counts from the capture's start


class Usage(msgspec.Struct, frozen=True, eq=False):
    """The memory use of one allocator in one capture.

    Each sample holds until the next, and the last until `end_ns`.
    """

    capture: Capture
    device: str
    relative: bool  # counted from the start of profiling, so what was allocated before is missing
    end_ns: int
    time_ns: Ints
    allocated: Ints
    reserved: Ints  # UNKNOWN where it was not recorded
    change: Ints
    address: Ints
    label: Ints
    outside: Ints  # allocated, in the samples that lie outside the capture

    def rows_in(self, start_ns: Ints, end_ns: Ints) -> tuple[Ints, Ints]:
        """Returns the first and one past the last sample in force in each interval.

        They are equal if there is none.
        """
        begun = self.time_ns.searchsorted(start_ns)
        first = np.minimum(begun, self.time_ns.searchsorted(start_ns, "right") - 1).clip(0)
        stop = self.time_ns.searchsorted(end_ns)
        return first, np.where((start_ns < self.end_ns) & (start_ns < end_ns), stop, first)

    def highest(self, values: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
        """Returns the most of `allocated` or `reserved` in each of some sorted intervals, or NOTHING."""
        first, stop = self.rows_in(start_ns, end_ns)
        found = np.full(len(first), NOTHING)
        if len(rows := np.flatnonzero(stop > first)):
            bounds = np.stack([first[rows], stop[rows]], axis=1).ravel()
            # reduceat takes no index past the end, so each stretch's last sample is added apart.
            bounds[1::2] -= 1
            found[rows] = np.maximum(
                np.maximum.reduceat(values[: bounds[-1] + 1], bounds)[::2], values[bounds[1::2]]
            )
        return found


def lane_has_memory(lane: Lane) -> bool:
    return any(SAMPLES in capture.summary.attachments for capture in lane.captures)


def has_memory(run: Run) -> bool:
    return any(map(lane_has_memory, run.lanes))


def read_usage(run: Run, capture: Capture) -> list[Usage]:
    """Returns each device's memory use. The host counts only in a capture that has no other."""
    accounts: defaultdict[str, defaultdict[int, list[Ints]]] = defaultdict(lambda: defaultdict(list))
    for samples in capture.attachments.read(SAMPLES, Samples):
        accounts[samples.device][samples.precedence].append(unpacked(samples.columns, 6))
    devices = sorted(set(accounts) - {HOST}) or list(accounts)
    found = (_usage(run, capture, device, accounts[device][min(accounts[device])]) for device in devices)
    return [usage for usage in found if usage]


def _usage(run: Run, capture: Capture, device: str, parts: list[Ints]) -> Usage | None:
    columns, summary = np.concatenate(parts, axis=1), capture.summary
    columns = columns[:, columns[0].argsort(kind="stable")]
    has_totals = bool((columns[1] != UNKNOWN).any())
    if has_totals:
        columns = columns[:, columns[1] != UNKNOWN]
    else:  # traces of 2021
        columns[1] = columns[3].cumsum()
    inside = (columns[0] >= summary.start_ns) & (columns[0] <= summary.end_ns)
    outside, columns = columns[1, ~inside], columns[:, inside]
    if not inside.any():
        return None
    if columns[3, 0] and columns[0, 0] > summary.start_ns:  # the first change tells what was there before it
        before = [summary.start_ns, columns[1, 0] - columns[3, 0], UNKNOWN, 0, UNKNOWN, UNKNOWN]
        columns = np.insert(columns, 0, before, axis=1)
    # A sample that closes the capture would belong to no span.
    columns[0] = np.minimum(columns[0], summary.end_ns - 1) + (capture.offset_ns - run.origin_ns)
    time_ns, allocated, reserved, change, address, label = np.ascontiguousarray(columns)
    relative, end_ns = device == HOST or not has_totals, capture.end_ns - run.origin_ns
    return Usage(
        capture, device, relative, end_ns, time_ns, allocated, reserved, change, address, label, outside
    )
