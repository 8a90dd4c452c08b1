"""What a run's HTML page says around its timeline: the verdict, the account, charts and the main tables."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.account.verdict import verdict
from rl_insight_tui.analysis.kernels.views import VIEWS
from rl_insight_tui.analysis.series.metrics import usual_plots
from rl_insight_tui.analysis.series.tree import timer_tree
from rl_insight_tui.export import markup
from rl_insight_tui.export.picture import phase_inks
from rl_insight_tui.render.account import account_table, cause_text
from rl_insight_tui.render.charts.phase_bar import phase_parts
from rl_insight_tui.render.charts.plots import unit_text, value_text
from rl_insight_tui.render.palette import PhaseColours
from rl_insight_tui.render.tables import common, timers
from rl_insight_tui.render.tables.table import Column
from rl_insight_tui.render.tables.views import view_table
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

_TIMERS_SHOWN, _LANES_SHOWN, _PHASES_IN_KEY = 30, 32, 12
_LEAST_SEEN = 0.005  # of the step chart's height, which is one pixel


def opening(whole: Run) -> str:
    """Judged on the whole run, as the findings are."""
    pools = account(whole).partition_by("pool")
    full_ns = max((int(rows["time_ns"].sum()) for rows in pools), default=0)
    inks: dict[str | None, str] = dict(zip(whole.phases, phase_inks(whole), strict=False))

    def parts(rows: pl.DataFrame) -> list[markup.Part]:
        if whole.is_log_only:
            return [
                (name, time_ns, inks.get(phase, markup.GREY)) for phase, name, time_ns in phase_parts(rows)
            ]
        return markup.cause_parts(rows)

    bars = (
        markup.stacked_bar(rows["pool"][0][:16] if len(pools) > 1 else "", parts(rows), full_ns)
        for rows in pools
    )
    return markup.paragraph(verdict(whole).message, "verdict") + "".join(bars)


def details(whole: Run, shown: Run) -> str:
    return markup.side_by_side([*_charts(shown), *_tables(whole, shown)])


def _charts(run: Run) -> Iterator[str]:
    if len(steps := summary.by_step(run.step_spans)) > 1:
        inks = dict(zip(run.phases, phase_inks(run), strict=False))
        longest = summary.by_phase(run.spans).drop_nulls("phase").sort("share", descending=True)
        seen = longest.filter(pl.col("max_ns") >= _LEAST_SEEN * markup.chart_top_ns(steps))["phase"]
        key = markup.key({name: inks[name] for name in seen[:_PHASES_IN_KEY]})
        yield markup.section(
            "Step time by phase", markup.step_chart(steps, inks, markup.chart_top_ns(steps)), key
        )
    if run.log and (small := list(_small_charts(run.log))):
        yield markup.side_by_side(small, "small")


def _small_charts(log: Log) -> Iterator[str]:
    steps = [log.timers.steps[row] for row in log.kept]
    for plot in usual_plots(log):
        if chart := markup.line_chart(steps, plot.values[list(log.kept)].tolist(), partial(value_text, plot)):
            yield markup.section(", ".join(filter(None, (plot.title, unit_text(plot)))), chart)


def _tables(whole: Run, run: Run) -> Iterator[str]:
    colours = PhaseColours.of(run.phases)
    causes = account(whole).sort("time_ns", descending=True, maintain_order=True)
    table = account_table(causes, colours, whole.is_log_only)
    # The terminal's glyphs stand for nothing here, where the bar is told apart by colour.
    named = Column("cause", lambda row: Text(row["cause"], cause_text(row["cause"]).style), is_text=True)
    table = replace(table, columns=[named if each.title == "cause" else each for each in table.columns])
    yield markup.section("Where the mean step goes", markup.table(table))
    yield markup.section(
        "Phases",
        markup.table(
            common.phases_table(
                summary.by_phase(run.spans), colours, account(whole) if run is whole else None
            )
        ),
    )
    if (log := run.log) and log.shown_rows:
        tree = timers.tree_table(timer_tree(run, log), colours, False)
        yield markup.section(timers.heading(log).plain, markup.table(tree, _TIMERS_SHOWN))
    if run.has_states:
        yield markup.section(
            "Lanes, over all that was captured",
            markup.table(common.lanes_table(summary.by_lane(run)), _LANES_SHOWN),
        )
    for view in VIEWS.values():
        if view.applies(run) and len((answer := view.summary(run)).rows):
            notes = map(markup.paragraph, answer.notes)
            yield markup.section(view.title, markup.table(view_table(view.name, answer)), *notes)
