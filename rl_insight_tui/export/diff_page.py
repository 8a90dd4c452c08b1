"""A comparison as one self-contained HTML page."""

from collections.abc import Iterator
from html import escape
from typing import BinaryIO

import polars as pl

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.account.verdict import verdict
from rl_insight_tui.analysis.compare.gate import Gate
from rl_insight_tui.analysis.compare.rows import DIFFS, is_by_call
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.compare.timers import diff_timers
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.export import markup
from rl_insight_tui.export.paths import shared_problem
from rl_insight_tui.export.picture import finding_title
from rl_insight_tui.findings.rules import find
from rl_insight_tui.render.palette import INKS, PhaseColours
from rl_insight_tui.render.tables import timers
from rl_insight_tui.render.tables.diff import diff_table, headline

_OUTCOMES = {
    "passed": "The gate passed.",
    "slower": "The gate failed: B is slower.",
    "open": "The gate failed: B cannot be shown not to be slower.",
}
_SHOWN = 8  # findings and problems of each side


def write_diff_page(before: Side, after: Side, gate: Gate | None, file: BinaryIO) -> None:
    sides = {"A": before, "B": after}
    first, *rest = headline(before, after)
    body = [
        *(f"<h1>{letter}: {escape(side.title)}</h1>" for letter, side in sides.items()),
        markup.paragraph(first, "verdict"),
        *map(markup.paragraph, [*rest, *([_OUTCOMES[gate.outcome]] if gate else [])]),
        *([] if is_by_call(before, after) else _pictures(sides)),
        markup.side_by_side(_tables(before, after)),
        markup.side_by_side(
            markup.section(f"{letter}: {side.whole.name}", *_about(side)) for letter, side in sides.items()
        ),
    ]
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{escape(f"{before.run.name} against {after.run.name}")}</title>
<style>{markup.resource("page.css")}</style>
</head>
<body>{"".join(body)}</body>
</html>
"""
    file.write(page.encode())


def _pictures(sides: dict[str, Side]) -> Iterator[str]:
    phases = tuple(dict.fromkeys(name for side in sides.values() for name in side.run.phases))
    colours = PhaseColours.of(phases)
    inks = {name: INKS[colours.slot(name)] for name in phases}
    full_ns = max(side.step_ns for side in sides.values())
    by_phase, by_cause, charts = [], [], []
    steps = {letter: summary.by_step(side.run.step_spans) for letter, side in sides.items()}
    top_ns = max(map(markup.chart_top_ns, steps.values()))
    for letter, side in sides.items():
        own = side.breakdown.filter(pl.col("pool") == side.pacing_pool).select("phase", "time_ns").rows()
        by_phase.append(
            markup.stacked_bar(letter, [(n, ns, inks.get(n, markup.GREY)) for n, ns in own], full_ns)
        )
        by_cause.append(markup.stacked_bar(letter, markup.cause_parts(side.account(side.steps)), full_ns))
        if len(steps[letter]) > 1:
            charts.append(
                markup.section(
                    f"{letter}: step time by phase", markup.step_chart(steps[letter], inks, top_ns)
                )
            )
    yield markup.section("The mean step by phase", *by_phase, markup.key(dict(list(inks.items())[:12])))
    yield markup.section("The mean step by cause", *by_cause)
    yield markup.side_by_side(charts)


def _tables(before: Side, after: Side) -> Iterator[str]:
    # With neither, the one row would only compare the lengths of two windows.
    has_phases = bool(before.run.phases and after.run.phases) or not is_by_call(before, after)
    for way in DIFFS:
        if (has_phases or way != "phase") and len(table := diff_table(way, before, after)):
            yield markup.section(f"By {way}", markup.table(table, 10))
    if (tree := diff_timers(before, after)) is not None:
        yield markup.section("Timers", markup.table(timers.diff_table(tree, before.step_ns), 30))


def _about(side: Side) -> Iterator[str]:
    run = side.whole
    yield markup.paragraph(verdict(run).message, "")
    for finding in find(run)[:_SHOWN]:
        yield markup.paragraph(f"{finding_title(finding)}: {finding.message}", "")
    serious = [problem for problem in run.problems if problem.severity is not Severity.NOTE]
    yield from (markup.paragraph(shared_problem(run, problem).line()) for problem in serious[:_SHOWN])
    if len(serious) > _SHOWN:
        yield markup.paragraph(f"and {len(serious) - _SHOWN:,} more problems")
