"""The `nn.Module` tree of a trace with stacks: calls, host time and device time."""

from collections import defaultdict
from typing import Any

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.analysis.events.nesting import NO_PARENT, Nest, depths, self_times
from rl_insight_tui.analysis.kernels.launches import launched_work
from rl_insight_tui.analysis.scope import OnProgress, Scope, captures_in, unwatched
from rl_insight_tui.base.intervals import Ints, ints, locate
from rl_insight_tui.formats.model import Numbering
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.workers.capture_writer import HAS_MODULES, MODULE_PREFIX, is_module
from rl_insight_tui.store.events import capture_columns
from rl_insight_tui.store.run import Lane, Run

MODULES = pl.Schema(
    {
        "name": pl.String(),  # the path from the root, joined by slashes
        "module": pl.String(),
        "depth": pl.Int64(),
        "calls": pl.Int64(),
        "host_ns": pl.Int64(),
        "self_host_ns": pl.Int64(),
        "device_ns": pl.Int64(),  # null if no capture with this module saw a device
        "self_device_ns": pl.Int64(),
        "lane": pl.String(),  # with the rest, the longest call
        "capture": pl.Int32(),
        "event": pl.Int64(),
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
    }
)
TOTALS = MODULES.names()[:8]
MAX_DEPTH = 100  # a row's name is its whole path, so a deeper tree would grow with the square of its depth


class _Node(msgspec.Struct):
    totals: Ints  # calls, host time, self host time, device time and self device time
    on_device: bool
    first_ns: int
    longest_ns: int
    longest: tuple[Any, ...]


def has_modules(run: Run) -> bool:
    return any(HAS_MODULES in capture.summary.attachments for capture in run.captures)


def module_tree(scope: Scope, report: OnProgress = unwatched) -> pl.DataFrame:
    """Returns MODULES rows, summed over lanes.

    Each module comes before its children, which are in order of first call.
    """
    paths: Numbering[tuple[int, str]] = Numbering()  # a parent's number and a name
    nodes: dict[int, _Node] = {}
    for lane, capture, _ in captures_in(scope, report):
        if HAS_MODULES in capture.summary.attachments:
            _add_capture(scope, lane, capture, paths, nodes)
    keys, children = list(paths), defaultdict(list)
    for number in sorted(nodes, key=lambda number: (nodes[number].first_ns, number), reverse=True):
        children[keys[number][0]].append(number)
    rows, pending = [], [(number, "", 0) for number in children[NO_PARENT]]
    while pending:
        number, above, depth = pending.pop()
        node, name = nodes[number], keys[number][1]
        totals = node.totals.tolist()
        on_device = totals[3:] if node.on_device else [None, None]
        rows.append((above + name, name, depth, *totals[:3], *on_device, *node.longest))
        pending += [(child, f"{above}{name}/", depth + 1) for child in children[number]]
    return pl.DataFrame(rows, MODULES, orient="row")


def _add_capture(
    scope: Scope, lane: Lane, capture: Capture, paths: Numbering[tuple[int, str]], nodes: dict[int, _Node]
) -> None:
    """Adds a capture's modules to the tree.

    A call counts where it starts. One that began earlier keeps its place in the tree, with no time.
    """
    nest = Nest(capture_columns(scope.run, capture, is_module))
    if (
        too_deep := depths(nest.parent) >= MAX_DEPTH
    ).any():  # they count as part of the last module that is listed
        nest = Nest(nest.events.where(~too_deep))
    calls, spans = nest.events, scope.in_range(scope.event_spans(lane))
    counted = locate(spans.starts, spans.ends, calls.start_ns) >= 0
    names = [label.name.removeprefix(MODULE_PREFIX) for label in calls.labels]
    path: list[int] = []
    for parent, label in zip(nest.parent.tolist(), calls.label.tolist(), strict=True):
        path.append(paths[NO_PARENT if parent == NO_PARENT else path[parent], names[label]])

    own_device_ns = _launched_ns(scope.run, capture, nest)
    device_ns, listed = own_device_ns.copy(), counted.copy()
    rows, above = np.arange(len(path)), nest.parent
    while (has_more := above != NO_PARENT).any():
        rows, above = rows[has_more], above[has_more]
        np.add.at(device_ns, above, own_device_ns[rows])
        listed[above[counted[rows]]] = True
        above = nest.parent[above]
    host_ns, own_host_ns = (
        calls.end_ns - calls.start_ns,
        self_times(calls.start_ns, calls.end_ns, nest.parent),
    )
    totals = np.array([np.ones_like(host_ns), host_ns, own_host_ns, device_ns, own_device_ns]) * counted

    rows = np.flatnonzero(listed)
    rows = rows[ints(path)[rows].argsort(kind="stable")]
    if not len(rows):
        return
    for own in np.split(rows, np.flatnonzero(np.diff(ints(path)[rows])) + 1):
        row = own[totals[1, own].argmax()]
        key = (int(column[row]) for column in (calls.event, calls.start_ns, calls.end_ns))
        longest, first_ns = (lane.label, scope.run.capture_numbers[capture], *key), calls.start_ns[own].min()
        node = nodes.setdefault(path[row], _Node(ints([0] * 5), False, int(first_ns), -1, longest))
        node.totals += totals[:, own].sum(axis=1)
        node.on_device |= not capture.summary.host_only
        node.first_ns = min(node.first_ns, int(first_ns))
        if totals[1, row] > node.longest_ns:
            node.longest_ns, node.longest = int(totals[1, row]), longest


def _launched_ns(run: Run, capture: Capture, nest: Nest) -> Ints:
    """Returns for each call the device work that it launched outside its children."""
    total_ns = np.zeros(len(nest.parent), np.int64)
    if not capture.summary.host_only:
        work, rows, launches = launched_work(run, capture)
        call = nest.innermost(launches.label, launches.start_ns)
        np.add.at(total_ns, call[call != NO_PARENT], (work.end_ns - work.start_ns)[rows[call != NO_PARENT]])
    return total_ns
