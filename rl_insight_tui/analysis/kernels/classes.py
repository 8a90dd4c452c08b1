"""Device time by class of kernel."""

from collections import defaultdict

import numpy as np
import polars as pl

from rl_insight_tui.analysis.kernels.class_rules import claimed_class, kernel_class
from rl_insight_tui.analysis.kernels.launches import are, distinct, enclosing, labels_of, launched_work
from rl_insight_tui.analysis.kernels.tally import PLACES, Answer, Tally, share_of
from rl_insight_tui.analysis.scope import Report, Scope, captures_in, unwatched
from rl_insight_tui.base.intervals import Intervals, Ints
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns
from rl_insight_tui.store.run import Lane, Run

NO_DEVICE = "No device work was recorded here."


def _may_tell(label: Label) -> bool:
    return label.kind is Kind.OPERATOR or (label.kind is Kind.ANNOTATION and bool(claimed_class(label.name)))


def classed_work(
    run: Run, capture: Capture, window_ns: tuple[int, int] | None = None
) -> tuple[Columns, list[str], Ints]:
    """A capture's device work, some classes, and each event's position among those."""
    work, rows, calls = launched_work(run, capture, window_ns)
    operator, claimant = np.full((2, len(work.label)), -1)
    for part, nest, innermost in enclosing(run, capture, calls, _may_tell):
        claims = are(nest.events, lambda label: _may_tell(label) and claimed_class(label.name))
        operator[rows[part]] = labels_of(nest, innermost)
        claimant[rows[part]] = labels_of(nest, nest.nearest(claims, innermost))
    labels, rules = [*work.labels, Label("", Kind.OTHER, "")], run.options.kernel_classes
    cases, position = distinct(work.label, operator, claimant)
    classes = [
        kernel_class(
            labels[own].name, labels[own].kind, rules, labels[inner].name, claimed_class(labels[outer].name)
        )
        for own, inner, outer in cases
    ]
    return work, classes, position


def _totals(scope: Scope, report: Report, by_place: bool) -> pl.DataFrame:
    tally = Tally(scope, pl.Schema({"name": pl.String()}), by_place=by_place)
    for _, capture, spans in captures_in(scope, report):
        if not capture.digest.host_only:
            work, classes, position = classed_work(scope.run, capture, scope.range_ns)
            tally.add(capture, spans, work, tally.keys.numbers(zip(classes), len(classes))[position])
    return tally.frame()


def by_class(scope: Scope, report: Report = unwatched) -> Answer:
    rows = _totals(scope, report, by_place=False)
    return Answer(rows.insert_column(3, share_of("total_ns").alias("share")), [NO_DEVICE] * rows.is_empty())


def class_times(run: Run) -> pl.DataFrame:
    """The totals of each pool, step and phase."""
    return _totals(Scope(run, run.lanes), unwatched, by_place=True).select(
        *PLACES, "name", "count", "total_ns"
    )


def class_intervals(run: Run, lane: Lane) -> dict[str, Intervals]:
    """When a kernel of each class ran. Classes overlap where streams do."""
    found = defaultdict(list)
    for capture in (capture for capture in lane.captures if not capture.digest.host_only):
        work, classes, position = classed_work(run, capture)
        for name in dict.fromkeys(classes):
            own = np.array([each == name for each in classes])[position]
            found[name].append(Intervals.of(work.start_ns[own], work.end_ns[own]))
    return {name: Intervals.union(parts) & lane.timeline.captured for name, parts in found.items()}
