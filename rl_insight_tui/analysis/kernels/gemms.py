"""Matrix products by shape, and the rate at which they ran."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.events.nesting import NO_PARENT
from rl_insight_tui.analysis.kernels.classes import GEMM, kernel_class
from rl_insight_tui.analysis.kernels.launches import are, enclosing, launched_work
from rl_insight_tui.analysis.kernels.totals_by_key import Answer, EventTotals, span_of
from rl_insight_tui.analysis.scope import EVENT_KEY, OnProgress, Scope, captures_in, unwatched
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.text import duration
from rl_insight_tui.formats.ascend.device import operator_type
from rl_insight_tui.formats.device_peaks import peak_tflops
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.formats.tensors import input_shapes, input_types, stated_inputs
from rl_insight_tui.formats.torch.operators import (
    TYPED_PRODUCT,
    is_product,
    left_input,
    product_of,
    wraps_a_product,
)
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns, capture_columns, each_event_arguments
from rl_insight_tui.store.run import Run

_SIZES = ("batch", "m", "n", "k")
_KEYS = pl.Schema(
    {"name": pl.String(), **dict.fromkeys(("m", "n", "k", "batch"), pl.Int64())}
    | {"dtype": pl.String(), "peak_tflops": pl.Float64()}
)


def _is_product(label: Label) -> bool:
    return label.kind is Kind.OPERATOR and is_product(label.name)


def _is_wrapper(label: Label) -> bool:
    return wraps_a_product(label.name)


class _ProductCalls(NamedTuple):
    longest: Columns  # each call's longest kernel
    total_ns: Ints
    described: Columns  # the event whose arguments hold its shapes


def _device_calls(scope: Scope, capture: Capture) -> Iterator[_ProductCalls]:
    """Yields the calls of operators, and then the products that were launched by none."""
    work, rows, launches = launched_work(scope.run, capture, scope.range_ns)
    took_ns = work.end_ns - work.start_ns
    is_gemm = are(
        work, lambda label: label.kind is Kind.COMPUTE and kernel_class(label.name, label.kind) == GEMM
    )
    if not is_gemm.any() and not any(map(_is_product, work.labels)):
        return
    owner = np.full((5, len(took_ns)), -1)
    for part, nest, call in enclosing(scope.run, capture, launches, _is_product):
        own, call = rows[part][call != NO_PARENT], call[call != NO_PARENT]
        counts = is_gemm[own] | ~are(nest.events, _is_wrapper)[call]  # a wrapper also copies its inputs
        owner[:, own[counts]] = nest.events.where(call[counts])[1:]
    operators = Columns(work.labels, *owner)
    owned = np.flatnonzero(operators.event >= 0)
    owned = owned[np.lexsort((-took_ns[owned], operators.event[owned]))]
    firsts = np.flatnonzero(np.diff(operators.event[owned], prepend=-1))
    longest = owned[firsts]
    yield _ProductCalls(
        work.where(longest), np.add.reduceat(took_ns[owned], firsts), operators.where(longest)
    )
    loose = np.flatnonzero(is_gemm & (operators.event < 0))
    yield _ProductCalls(work.where(loose), took_ns[loose], work.where(loose))


def _host_calls(scope: Scope, capture: Capture) -> Iterator[_ProductCalls]:
    calls = capture_columns(
        scope.run, capture, lambda label: _is_product(label) and not _is_wrapper(label), scope.range_ns
    )
    yield _ProductCalls(calls, calls.end_ns - calls.start_ns, calls)


def _may_have_shapes(label: Label) -> bool:
    return _is_product(label) or bool(TYPED_PRODUCT.fullmatch(operator_type(label.name) or ""))


def _keys(event_totals: EventTotals, capture: Capture, events: Columns, device_name: str | None) -> Ints:
    """Returns each event's key, or -1 if its arguments give no product. Only these are decoded."""
    key = np.full(len(events.event), -1)
    rows = np.flatnonzero(are(events, _may_have_shapes))
    rows = rows[events.event[rows].argsort()]  # the order in which arguments come
    known: dict[tuple[int, str], int] = {}
    described = each_event_arguments(capture, events.event[rows].tolist()) if len(rows) else ()
    for row, label, (_, args) in zip(rows.tolist(), events.label[rows].tolist(), described, strict=True):
        if (stated := (label, stated_inputs(args))) not in known:
            name = events.labels[label].name
            product = product_of(name, input_shapes(args))
            dtype = next(iter(input_types(args)[left_input(name) :]), None)
            known[stated] = (
                event_totals.keys[name, *product, dtype, peak_tflops(device_name, dtype)] if product else -1
            )
        key[row] = known[stated]
    return key


def by_gemm(scope: Scope, report: OnProgress = unwatched) -> Answer:
    """Totals the matrix products.

    A call counts whole, with all that it launched. With no device, the host's time counts.
    """
    event_totals, unshaped_ns, unowned_ns = EventTotals(scope, _KEYS), 0, 0
    for _, capture, spans in captures_in(scope, report):
        on_host = capture.summary.host_only
        device_name = None if on_host else capture.summary.identity.device_name
        for calls in (_host_calls if on_host else _device_calls)(scope, capture):
            kept = span_of(scope, spans, calls.longest.start_ns, calls.longest.end_ns) >= 0
            if not kept.any():
                continue
            longest, total_ns, described = (
                calls.longest.where(kept),
                calls.total_ns[kept],
                calls.described.where(kept),
            )
            key = _keys(event_totals, capture, described, device_name)
            if (key < 0).all():  # on Ascend a kernel may state the shapes that its operator lacks
                key = _keys(event_totals, capture, longest, device_name)
            has_operator = are(described, _is_product)
            unshaped_ns += int(total_ns[(key < 0) & has_operator].sum())
            unowned_ns += int(total_ns[(key < 0) & ~has_operator].sum())
            event_totals.add(
                capture, spans, longest.where(key >= 0), key[key >= 0], total_ns=ints(total_ns[key >= 0])
            )
    flops = 2 * pl.fold(pl.col("count").cast(pl.Float64), lambda a, b: a * b, pl.col(_SIZES))
    rows = (
        event_totals.frame()
        .with_columns(tflops=pl.when(pl.col("total_ns") > 0).then(flops / pl.col("total_ns") / 1e3))
        .with_columns(peak_share=pl.col("tflops") / pl.col("peak_tflops"))
        .select(*list(_KEYS)[:-1], "count", "total_ns", "tflops", "peak_tflops", "peak_share", *EVENT_KEY)
    )
    return Answer(rows, _notes(scope.run, rows, unshaped_ns, unowned_ns))


def _notes(run: Run, rows: pl.DataFrame, unshaped_ns: int, unowned_ns: int) -> list[str]:
    notes = []
    if unshaped_ns:
        setting = hint(run.framework, "no_shapes")
        notes.append(f"Matrix products that took {duration(unshaped_ns)} have no shapes. {setting}")
    if unowned_ns:
        notes.append(
            f"GEMM kernels that took {duration(unowned_ns)} were launched by no recorded matrix product, "
            "so they have no shapes. A graph, a convolution or a library ran them, "
            "or they were queued before the capture."
        )
        if rows.is_empty() and not unshaped_ns:
            notes.append("Shapes need operators, recorded with record_shapes=True.")
    if rows.is_empty() and not notes:
        notes.append("No matrix product was recorded here.")
    return notes
