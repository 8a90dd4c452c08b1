"""The operators whose blocks were alive at a peak of memory, and where they were called from."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.events.nesting import Nest
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.memory import BLOCKS, UNKNOWN, Blocks, unpacked
from rl_insight_tui.formats.model import Kind
from rl_insight_tui.formats.torch.operators import ALLOCATES, LIBRARY_FRAME
from rl_insight_tui.store.events import Columns, capture_columns, each_event_arguments
from rl_insight_tui.store.memory import Usage, read_usage
from rl_insight_tui.store.run import Run

EARLIER, NO_OPERATOR = "(allocated before the capture)", "(outside any operator)"
ALLOCATIONS = pl.Schema(
    {
        "name": pl.String(),
        "site": pl.String(),  # the innermost frame outside torch
        "bytes": pl.Int64(),
        "blocks": pl.Int64(),
        "estimated": pl.Boolean(),  # the trace has no addresses, so frees were matched by size
        "stack": pl.List(pl.String),  # of the largest block, innermost first
    }
)
_OPERATORS = (Kind.OPERATOR, Kind.HOST_COMM, Kind.COMM_ANNOTATION)
_NAMED_WITHIN_NS = 10**6  # Ascend's queue allocates for an operator shortly after its call has returned


class _Block(NamedTuple):
    size: int
    name: str
    operator: int | None  # its event
    frames: tuple[str, ...] = ()


def live_allocations(run: Run, peak: Mapping[str, Any]) -> pl.DataFrame:
    """Returns the ALLOCATIONS rows for a row of PEAKS, largest first."""
    capture = run.captures[peak["capture"]]
    usage = next(each for each in read_usage(run, capture) if each.device == peak["device"])
    has_changes = bool(usage.change.any())
    estimated = has_changes and bool((usage.address == UNKNOWN).all())
    if has_changes:
        blocks = _traced_blocks(run, usage, _live_rows(usage, peak["sample"], estimated))
    else:
        blocks = _named_blocks(run, usage, int(usage.time_ns[peak["sample"]]))
    operators = (block.operator for block in blocks if block.operator is not None and not block.frames)
    parse = cache(_frames)
    stacks: dict[int | None, tuple[str, ...]] = {
        event: parse(text)
        for event, args in each_event_arguments(capture, operators)
        if isinstance(text := args.get("Call stack"), str)
    }
    site_of = cache(lambda stack: next(iter(own_frames(stack)), None))
    groups: dict[tuple[str, str | None], list[Any]] = {}
    for block in sorted(blocks, key=lambda block: -block.size):
        stack = block.frames or stacks.get(block.operator, ())
        group = groups.setdefault((block.name, site_of(stack)), [0, 0, estimated, list(stack)])
        group[0] += block.size
        group[1] += 1
    rows = [(*key, *group) for key, group in groups.items()]
    if (rest := peak["allocated_bytes"] - sum(block.size for block in blocks)) > 0:
        rows.append((EARLIER, None, rest, None, estimated, []))
    return pl.DataFrame(rows, ALLOCATIONS, orient="row").sort("bytes", descending=True, maintain_order=True)


def own_frames(stack: tuple[str, ...] | list[str]) -> list[str]:
    """Returns the frames outside torch, or all of them if there is none."""
    return [frame for frame in stack if not LIBRARY_FRAME.match(frame)] or list(stack)


def _frames(call_stack: str) -> tuple[str, ...]:
    return tuple(printable(frame) for frame in map(str.strip, call_stack.split(";")) if frame)


def _live_rows(usage: Usage, sample: int, by_size: bool) -> Ints:
    """Returns the allocations up to a sample that had not been freed by then."""
    change = pl.col("change")
    if by_size:  # a free takes the newest block of its size
        depth = change.sign().cum_sum()
        is_live = (depth <= depth.cum_min(reverse=True)).over(change.abs())
    else:
        is_live = pl.col("address").is_last_distinct()
    so_far = pl.DataFrame({"change": usage.change[: sample + 1], "address": usage.address[: sample + 1]})
    return ints(so_far.select(pl.arg_where(is_live & (change > 0))).to_series().to_numpy())


def _open_at(run: Run, usage: Usage, kinds: tuple[Kind, ...], time_ns: Ints, slack_ns: int = 0) -> Columns:
    """Returns the events that hold one of these sorted instants, which are few among a trace's."""

    def keeps(events: Columns) -> np.typing.NDArray[np.bool_]:
        return time_ns.searchsorted(events.start_ns) < time_ns.searchsorted(events.end_ns + slack_ns, "right")

    return capture_columns(run, usage.capture, lambda label: label.kind in kinds, keeps=keeps)


def _traced_blocks(run: Run, usage: Usage, rows: Ints) -> list[_Block]:
    time_ns, label = usage.time_ns[rows], usage.label[rows]
    operators, frames = (Nest(_open_at(run, usage, kinds, time_ns)) for kinds in (_OPERATORS, (Kind.PYTHON,)))

    @cache
    def operator(row: int) -> tuple[str, int | None]:
        around = operators.outwards(row)
        telling = [each for each in around if not ALLOCATES.fullmatch(operators.name(each))] or around[-1:]
        if not telling:
            return NO_OPERATOR, None
        return operators.name(telling[0]), int(operators.events.event[telling[0]])

    @cache
    def stack(row: int) -> tuple[str, ...]:
        return tuple(map(frames.name, frames.outwards(row)))

    columns = (usage.change[rows], operators.innermost(label, time_ns), frames.innermost(label, time_ns))
    return [
        _Block(size, *operator(inside), stack(frame))
        for size, inside, frame in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _named_blocks(run: Run, usage: Usage, at_ns: int) -> list[_Block]:
    """Returns the live blocks whose operators the profiler has named.

    A block's stack is that of the last call of that name.
    """
    shift_ns, live = usage.capture.offset_ns - run.origin_ns, []
    for blocks in usage.capture.attachments.read(BLOCKS, Blocks):
        from_ns, to_ns, size = unpacked(blocks.columns, 3)
        is_live = (from_ns >= 0) & (from_ns <= at_ns - shift_ns) & (to_ns > at_ns - shift_ns) & (size > 0)
        for row in np.flatnonzero(is_live & (blocks.device == usage.device)).tolist():
            live.append((int(from_ns[row]) + shift_ns, int(size[row]), blocks.operators[row] or NO_OPERATOR))
    schema = {"time_ns": pl.Int64, "size": pl.Int64, "name": pl.String}
    frame = pl.DataFrame(live, schema, orient="row").sort("time_ns")
    events = _open_at(run, usage, _OPERATORS, ints(frame["time_ns"].to_numpy()), _NAMED_WITHIN_NS)
    names = pl.Series([label.name for label in events.labels], dtype=pl.String).gather(events.label)
    calls = pl.DataFrame(
        {"time_ns": events.start_ns, "end_ns": events.end_ns, "name": names, "event": events.event}
    )
    joined = frame.join_asof(calls.sort("time_ns"), on="time_ns", by="name", check_sortedness=False)
    event = pl.when(pl.col("time_ns") <= pl.col("end_ns") + _NAMED_WITHIN_NS).then("event")
    return [_Block(*row) for row in joined.select("size", "name", event).rows()]
