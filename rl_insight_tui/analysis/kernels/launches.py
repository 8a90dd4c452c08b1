"""Device work, the host calls that launched it, and the host events around those calls."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.analysis import scope as scopes
from rl_insight_tui.analysis.events.nesting import NO_PARENT, Nest
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.model import DEVICE_WORK, Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns, capture_columns
from rl_insight_tui.store.run import Run

_LINKED = frozenset((*DEVICE_WORK, Kind.LAUNCH, Kind.OPERATOR))
_THREAD_ID = regex(r"\d+")


@lru_cache(maxsize=4096)
def thread_of(track: str) -> str:
    """Returns a track's thread. A vendor's runtime may list the calls of a thread on a track of its own."""
    return match[0] if (match := _THREAD_ID.search(track)) else track


def are(events: Columns, test: Callable[[Label], object]) -> NDArray[np.bool_]:
    """Returns which events pass. Only their own labels are tested, which are few of the capture's."""
    passes = np.zeros(len(events.labels), bool)
    passes[events.label] = True
    used = passes.nonzero()[0]
    passes[used] = [bool(test(events.labels[number])) for number in used.tolist()]
    return passes[events.label]


class Launched(NamedTuple):
    work: Columns
    rows: Ints  # those of `work` whose launch was recorded, in order of launch
    calls: Columns  # the launch of each of `rows`


def launched_work(run: Run, capture: Capture, window_ns: tuple[int, int] | None = None) -> Launched:
    """Returns the work that touches the window, however long before it was launched."""
    until_ns = window_ns and (capture.start_ns - run.origin_ns, window_ns[1])
    is_work_label: list[NDArray[np.bool_]] = []

    def is_work(events: Columns) -> NDArray[np.bool_]:
        if not is_work_label:
            is_work_label.append(np.array([label.kind in DEVICE_WORK for label in events.labels], bool))
        return is_work_label[0][events.label]

    def keeps(events: Columns) -> NDArray[np.bool_]:
        return np.where(
            is_work(events), events.end_ns >= window_ns[0] if window_ns else True, events.link >= 0
        )

    events = capture_columns(run, capture, lambda label: label.kind in _LINKED, until_ns, keeps)
    on_device = is_work(events)
    work, calls = events.where(on_device), (~on_device).nonzero()[0]
    if not len(calls):
        return Launched(work, calls, events.where(calls))
    # Several host events may share a link, and the first one launched the work.
    calls = calls[np.lexsort((events.start_ns[calls], events.link[calls]))]
    call = calls[events.link[calls[:-1]].searchsorted(work.link)]
    rows = (events.link[call] == work.link).nonzero()[0]
    rows = rows[events.start_ns[call[rows]].argsort(kind="stable")]
    return Launched(work, rows, events.where(call[rows]))


def enclosing(
    run: Run, capture: Capture, calls: Columns, wants: Callable[[Label], bool]
) -> Iterator[tuple[slice, Nest, Ints]]:
    """Yields some calls at a time, with the wanted events around them and the innermost for each."""
    at_once = max(1, scopes.EVENTS_AT_ONCE // 4)
    wanted = {label: wants(label) for label in calls.labels}
    if not any(wanted.values()):
        return
    for first in range(0, len(calls.start_ns), at_once):
        part = slice(first, first + at_once)
        times_ns = calls.start_ns[part]
        window_ns = int(times_ns[0]), int(times_ns[-1])
        nest = Nest(
            capture_columns(run, capture, wanted.__getitem__, window_ns, partial(_hold_any, times_ns)),
            thread_of,
        )
        yield (
            part,
            nest,
            nest.innermost(calls.label[part], times_ns)
            if nest.events.labels
            else np.full_like(times_ns, NO_PARENT),
        )


def _hold_any(times_ns: Ints, events: Columns) -> NDArray[np.bool_]:
    return times_ns.searchsorted(events.end_ns, "right") > times_ns.searchsorted(events.start_ns)


def labels_of(nest: Nest, rows: Ints) -> Ints:
    """Returns the label of each of a nest's rows, and -1 for NO_PARENT."""
    return np.append(nest.events.label, -1)[rows]


def distinct(*columns: Ints) -> tuple[list[tuple[int, ...]], Ints]:
    """Returns the distinct rows of columns of small numbers from -1 up, and which of them each row is."""
    sizes = [int(column.max(initial=0)) + 2 for column in columns]
    found, position = np.unique(
        np.ravel_multi_index([column + 1 for column in columns], sizes), return_inverse=True
    )
    values = ((ints(column) - 1).tolist() for column in np.unravel_index(found, sizes))
    return list(zip(*values, strict=True)), position
