"""Which class a kernel is of, by classes.toml and the user's config, and the device time of each class."""

import re
import tomllib
from collections import defaultdict
from functools import cache, lru_cache
from importlib.resources import files

import numpy as np
import polars as pl

from rl_insight_tui.analysis.kernels import thresholds
from rl_insight_tui.analysis.kernels.launches import are, distinct, enclosing, labels_of, launched_work
from rl_insight_tui.analysis.kernels.totals_by_key import PLACES, Answer, EventTotals, share_of
from rl_insight_tui.analysis.scope import EVENT_KEY, OnProgress, Scope, captures_in, unwatched
from rl_insight_tui.base.config import PhaseRules
from rl_insight_tui.base.intervals import Intervals, Ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import percent
from rl_insight_tui.formats.ascend.device import operator_type
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns
from rl_insight_tui.store.run import Lane, Run

GEMM, OTHER = "gemm", "other"
CLASSES = (
    GEMM,
    "attention",
    "norm",
    "elementwise",
    "reduce",
    "moe",
    "optimizer",
    "sampling",
    "comm",
    "copy",
    OTHER,
)
_CLASS_OF_KIND = {Kind.COMM: "comm", Kind.COPY: "copy"}
_READ_CHARACTERS = 600  # templates run to thousands, and the telling words come first
_FUNCTION = regex(r"[^<(]*")
NO_DEVICE = "No device work was recorded here."
_NOTED = 4
_WHOLE_GRAPHS = (
    "Graphs were traced whole, so their kernels count as other. nsys lists them with --cuda-graph-trace=node."
)
_OWN_RULES = "`summary --by op` names the kernels, and [[classes]] in the config can give them a class."


@cache
def _rules(part: str) -> PhaseRules:
    rules = tomllib.loads(files(__package__).joinpath("classes.toml").read_text("utf-8"))["rule"]
    return tuple((re.compile("|".join(rule[part])), rule["class"]) for rule in rules if part in rule)


def _first_match(rules: PhaseRules, name: str) -> str | None:
    return next((kernel_class for pattern, kernel_class in rules if pattern.search(name)), None)


@lru_cache(maxsize=2**16)
def _listed(part: str, name: str) -> str | None:
    return _first_match(_rules(part), name[:_READ_CHARACTERS].lower())


def claimed_class(name: str) -> str | None:
    """Returns the class of everything that is launched inside this operator or range."""
    return _listed("around", name)


@lru_cache(maxsize=2**16)
def kernel_class(
    name: str, kind: Kind, own_rules: PhaseRules = (), operator: str = "", claimed: str | None = None
) -> str:
    """Returns a kernel's class.

    `operator` is the innermost that launched it, and `claimed` the `claimed_class` of any around that.
    """
    if found := _first_match(own_rules, name) or _CLASS_OF_KIND.get(kind) or claimed:
        return found
    name = name[:_READ_CHARACTERS].replace("(anonymous namespace)::", "").removeprefix("void ")
    return (
        _listed("kernels", operator_type(name) or "")
        or _listed("operators", operator)
        or _listed("kernels", _FUNCTION.findall(name)[0])
        or _listed("kernels", name)
        or OTHER
    )


def _may_tell(label: Label) -> bool:
    return label.kind is Kind.OPERATOR or (label.kind is Kind.ANNOTATION and bool(claimed_class(label.name)))


def classed_work(
    run: Run, capture: Capture, window_ns: tuple[int, int] | None = None
) -> tuple[Columns, list[str], Ints]:
    """Returns a capture's device work, some classes, and each event's position among those."""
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


def _totals(scope: Scope, report: OnProgress) -> pl.DataFrame:
    event_totals = EventTotals(scope, pl.Schema({"name": pl.String()}), by_place=True)
    for _, capture, spans in captures_in(scope, report):
        if not capture.summary.host_only:
            work, classes, position = classed_work(scope.run, capture, scope.range_ns)
            event_totals.add(
                capture, spans, work, event_totals.keys.numbers(zip(classes), len(classes))[position]
            )
    return event_totals.frame()


def by_class(scope: Scope, report: OnProgress = unwatched) -> Answer:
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
    """Words the leading classes of the phases with the most device time."""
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
    """Returns the totals of each pool, step and phase."""
    return _totals(Scope(run, run.lanes), unwatched).select(*PLACES, "name", "count", "total_ns")


def class_intervals(run: Run, lane: Lane) -> dict[str, Intervals]:
    """Returns when a kernel of each class ran. Classes overlap where streams do."""
    found = defaultdict(list)
    for capture in (capture for capture in lane.captures if not capture.summary.host_only):
        work, classes, position = classed_work(run, capture)
        for name in dict.fromkeys(classes):
            own = np.array([each == name for each in classes])[position]
            found[name].append(Intervals.of(work.start_ns[own], work.end_ns[own]))
    return {name: Intervals.union(parts) & lane.timeline.captured for name, parts in found.items()}
