"""Device time by class of kernel."""

from collections import defaultdict

import numpy as np
import polars as pl

from rl_insight_tui.analysis.kernels import thresholds
from rl_insight_tui.analysis.kernels.class_rules import OTHER, claimed_class, kernel_class
from rl_insight_tui.analysis.kernels.launches import are, distinct, enclosing, labels_of, launched_work
from rl_insight_tui.analysis.kernels.tally import PLACES, Answer, Tally, share_of
from rl_insight_tui.analysis.scope import EVENT_KEY, Report, Scope, captures_in, unwatched
from rl_insight_tui.base.intervals import Intervals, Ints
from rl_insight_tui.base.text import percent
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns
from rl_insight_tui.store.run import Lane, Run

NO_DEVICE = "No device work was recorded here."
_NOTED = 4
_WHOLE_GRAPHS = (
    "Graphs were traced whole, so their kernels count as other. nsys lists them with --cuda-graph-trace=node."
)
_OWN_RULES = "`summary --by op` names the kernels, and [[classes]] in the config can give them a class."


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


def _totals(scope: Scope, report: Report) -> pl.DataFrame:
    tally = Tally(scope, pl.Schema({"name": pl.String()}), by_place=True)
    for _, capture, spans in captures_in(scope, report):
        if not capture.summary.host_only:
            work, classes, position = classed_work(scope.run, capture, scope.range_ns)
            tally.add(capture, spans, work, tally.keys.numbers(zip(classes), len(classes))[position])
    return tally.frame()


def by_class(scope: Scope, report: Report = unwatched) -> Answer:
    placed = _totals(scope, report)
    rows = (
        placed.group_by("name")
        .agg(pl.sum("count", "total_ns"), pl.col("max_ns", *EVENT_KEY).get(pl.col("max_ns").arg_max()))
        .sort(-pl.col("total_ns"), "name")
        .insert_column(3, share_of("total_ns").alias("share"))
    )
    if rows.is_empty():
        return Answer(rows, [NO_DEVICE])
    notes = _phase_notes(placed)
    if rows.filter(name=OTHER)["share"].sum() >= thresholds.MUCH_OTHER_SHARE:
        has_whole_graphs = any(problem.kind == "whole_graphs" for problem in scope.run.problems)
        notes.append(_WHOLE_GRAPHS if has_whole_graphs else _OWN_RULES)
    return Answer(rows, notes)


def _phase_notes(placed: pl.DataFrame) -> list[str]:
    """The leading classes of the phases with the most device time."""
    shares = (
        placed.drop_nulls("phase")
        .group_by("phase", "name")
        .agg(pl.sum("total_ns"))
        .with_columns(share=share_of("total_ns").over("phase"))
        .sort(-pl.col("total_ns").sum().over("phase"), "phase", -pl.col("total_ns"), "name")
    )
    phases = shares.partition_by("phase")
    return [
        f"In {own['phase'][0]}: "
        + ", ".join(
            f"{name} {percent(share)}" for name, share in own.select("name", "share").head(_NOTED).rows()
        )
        + "."
        for own in (phases[:_NOTED] if len(phases) > 1 else ())
    ]


def class_times(run: Run) -> pl.DataFrame:
    """The totals of each pool, step and phase."""
    return _totals(Scope(run, run.lanes), unwatched).select(*PLACES, "name", "count", "total_ns")


def class_intervals(run: Run, lane: Lane) -> dict[str, Intervals]:
    """When a kernel of each class ran. Classes overlap where streams do."""
    found = defaultdict(list)
    for capture in (capture for capture in lane.captures if not capture.summary.host_only):
        work, classes, position = classed_work(run, capture)
        for name in dict.fromkeys(classes):
            own = np.array([each == name for each in classes])[position]
            found[name].append(Intervals.of(work.start_ns[own], work.end_ns[own]))
    return {name: Intervals.union(parts) & lane.timeline.captured for name, parts in found.items()}
