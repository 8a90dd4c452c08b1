"""What else is known of an event: its class, operator, shapes, size, group and stack."""

from collections.abc import Iterator
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
import orjson
import polars as pl

from rl_insight_tui.analysis.collectives.transfers import collective_calls
from rl_insight_tui.analysis.events.nesting import NO_PARENT, Nest
from rl_insight_tui.analysis.kernels.classes import classed_work
from rl_insight_tui.analysis.kernels.launches import Launched, are, enclosing, launched_work
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.model import ON_DEVICE, Kind
from rl_insight_tui.formats.tensors import input_shapes
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns, capture_columns, each_event_arguments
from rl_insight_tui.store.run import NONE, Run

MAX_FRAMES = 64
DETAILS = pl.Schema(
    dict.fromkeys(("class", "operator", "shapes"), pl.String())
    | {"bytes": pl.Int64(), "group": pl.String(), "stack": pl.String()}
)
_Values = dict[int, Any]  # by event


class _Capture:
    """polars asks about a capture in batches, so what they share is read once."""

    def __init__(self, run: Run, capture: Capture) -> None:
        self._run, self._capture = run, capture

    @cached_property
    def _all(self) -> Columns:
        return capture_columns(self._run, self._capture, lambda label: True)

    @cached_property
    def _launched(self) -> Launched:
        return launched_work(self._run, self._capture)

    @cached_property
    def _classed(self) -> tuple[Columns, list[str], Ints]:
        return classed_work(self._run, self._capture)

    def _of_kinds(self, events: Ints, *kinds: Kind) -> Columns:
        own = self._all.where(self._all.event.searchsorted(events))
        return own.where(are(own, lambda label: label.kind in kinds))

    def _around(self, events: Ints, kind: Kind) -> Iterator[tuple[Nest, list[tuple[int, int]]]]:
        """Pairs of an event and the row of the innermost of a kind around it, or around its launch."""
        work, rows, launches = self._launched
        launches = launches._replace(event=work.event[rows]).where(np.isin(work.event[rows], events))
        own = self._of_kinds(events, *set(Kind).difference(ON_DEVICE))
        calls = Columns(own.labels, *np.concatenate([own[1:], launches[1:]], axis=1))
        calls = calls.where(calls.start_ns.argsort(kind="stable"))
        for part, nest, found in enclosing(self._run, self._capture, calls, lambda label: label.kind is kind):
            pairs = zip(calls.event[part].tolist(), found.tolist(), strict=True)
            yield nest, [(event, row) for event, row in pairs if row != NO_PARENT]

    def _operators(self, events: Ints) -> dict[int, tuple[int, str]]:
        """Returns the number and name of the operator that each event is, or that made it."""
        found = {
            event: (int(nest.events.event[row]), nest.name(row))
            for nest, pairs in self._around(events, Kind.OPERATOR)
            for event, row in pairs
        }
        own = self._of_kinds(events, Kind.OPERATOR)
        labelled = zip(own.event.tolist(), own.label.tolist(), strict=True)
        return found | {event: (event, own.labels[label].name) for event, label in labelled}

    def _of_collectives(self, column: str) -> _Values:
        calls, number = collective_calls(self._run), self._run.capture_numbers[self._capture]
        first, stop = calls["capture"].to_numpy().searchsorted([number, number + 1]).tolist()
        return dict(calls[first:stop].select("event", column).rows())

    def class_of(self, events: Ints) -> _Values:
        work, classes, position = self._classed
        own = np.isin(work.event, events)
        return dict(
            zip(work.event[own].tolist(), (classes[at] for at in position[own].tolist()), strict=True)
        )

    def operator_of(self, events: Ints) -> _Values:
        return {event: name for event, (_, name) in self._operators(events).items()}

    def shapes_of(self, events: Ints) -> _Values:
        operators = {event: number for event, (number, _) in self._operators(events).items()}
        kernels = self._of_kinds(events, Kind.COMPUTE).event.tolist()
        stated = {
            event: orjson.dumps(shapes).decode()
            for event, args in each_event_arguments(self._capture, [*kernels, *operators.values()])
            if (shapes := input_shapes(args))
        }
        return {event: stated.get(operator) for event, operator in operators.items()} | stated

    def bytes_of(self, events: Ints) -> _Values:
        copies = each_event_arguments(self._capture, self._of_kinds(events, Kind.COPY).event.tolist())
        return {event: whole_number(args.get("bytes")) for event, args in copies} | self._of_collectives(
            "bytes"
        )

    def group_of(self, events: Ints) -> _Values:
        return self._of_collectives("group")

    def stack_of(self, events: Ints) -> _Values:
        """Returns the Python frames around each event, innermost first, or else its operator's stack."""
        found: _Values = {}
        for nest, pairs in self._around(events, Kind.PYTHON):
            text = cache(partial(_frames, nest))
            found |= {event: text(row) for event, row in pairs}
        operators = self._operators(np.setdiff1d(events, ints(list(found))))
        stated = {
            event: printable(";".join([frame.strip() for frame in stack.split(";")][:MAX_FRAMES]))
            for event, args in each_event_arguments(self._capture, [each for each, _ in operators.values()])
            if isinstance(stack := args.get("Call stack"), str)
        }
        return {event: stated.get(number) for event, (number, _) in operators.items()} | found


def _frames(nest: Nest, row: int) -> str:
    return ";".join(map(nest.name, nest.outwards(row, MAX_FRAMES)))


def detail_columns(run: Run) -> list[pl.Expr]:
    """Returns the DETAILS columns for a lazy frame with `capture` and `event`.

    Polars drops those that nothing uses and applies other conditions first, so few arguments are decoded.
    """
    opened = lru_cache(2)(lambda number: _Capture(run, run.captures[number]))

    def read(name: str, keys: pl.Series) -> pl.Series:
        captures, events = (ints(keys.struct.field(field).fill_null(NONE)) for field in ("capture", "event"))
        values = np.full(len(keys), None, object)
        order = captures.argsort(kind="stable")
        order = order[captures[order] != NONE]  # A log's timers belong to no capture, and have no details.
        if len(order):
            for rows in np.split(order, np.flatnonzero(np.diff(captures[order])) + 1):
                found = getattr(opened(int(captures[rows[0]])), f"{name}_of")(events[rows])
                values[rows] = [found.get(event) for event in events[rows].tolist()]
        return pl.Series(name, values.tolist(), DETAILS[name])

    keys = pl.struct("capture", "event")
    return [
        keys.map_batches(partial(read, name), dtype, is_elementwise=True).alias(name)
        for name, dtype in DETAILS.items()
    ]
