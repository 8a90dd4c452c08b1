"""What a run's HTML page says around its timeline: the verdict, the account, charts and the main tables."""

from collections.abc import Iterator

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.account.verdict import verdict
from rl_insight_tui.analysis.kernels.views import VIEWS
from rl_insight_tui.analysis.timers.tree import measures, timer_tree
from rl_insight_tui.assemble.logs import logs_of
from rl_insight_tui.export import markup
from rl_insight_tui.export.picture import phase_inks
from rl_insight_tui.render.account import account_table
from rl_insight_tui.render.palette import PhaseColours
from rl_insight_tui.render.tables import common, timers
from rl_insight_tui.render.tables.views import view_table
from rl_insight_tui.store.run import Run

_LOGS_SHOWN, _TIMERS_SHOWN, _LANES_SHOWN, _PHASES_IN_KEY = 4, 30, 32, 12


def opening(whole: Run) -> str:
    """Judged on the whole run, as the findings are."""
    pools = account(whole).partition_by("pool")
    full_ns = max((int(rows["time_ns"].sum()) for rows in pools), default=0)
    bars = (
        markup.stacked_bar(rows["pool"][0][:16] if len(pools) > 1 else "", markup.cause_parts(rows), full_ns)
        for rows in pools
    )
    return markup.paragraph(verdict(whole).message, "verdict") + "".join(bars)


def details(whole: Run, shown: Run) -> str:
    return markup.side_by_side([*_charts(shown), *_tables(whole, shown)])


def _charts(run: Run) -> Iterator[str]:
    if len(steps := summary.by_step(run.step_spans)) > 1:
        inks = dict(zip(run.phases, phase_inks(run), strict=False))
        key = markup.key(dict(list(inks.items())[:_PHASES_IN_KEY]))
        yield markup.section(
            "Step time by phase", markup.step_chart(steps, inks, markup.chart_top_ns(steps)), key
        )
    for log in logs_of(run)[:1]:
        for each in measures(log):
            if chart := markup.line_chart([log.timers.steps[row] for row in log.kept], each["values"]):
                yield markup.section(", ".join(filter(None, (each["name"], each["unit"]))), chart)


def _tables(whole: Run, run: Run) -> Iterator[str]:
    colours = PhaseColours.of(run.phases)
    causes = account(whole).sort("time_ns", descending=True, maintain_order=True)
    yield markup.section("Where the mean step goes", markup.table(account_table(causes, colours)))
    yield markup.section("Phases", markup.table(common.phases_table(summary.by_phase(run.spans), colours)))
    for log in [log for log in logs_of(run) if log.shown_rows][:_LOGS_SHOWN]:
        tree = timers.tree_table(timer_tree(run, log), colours, False)
        yield markup.section(timers.heading(log).plain, markup.table(tree, _TIMERS_SHOWN))
    if run.has_states:
        yield markup.section("Lanes", markup.table(common.lanes_table(summary.by_lane(run)), _LANES_SHOWN))
    for view in VIEWS.values():
        if view.applies(run) and len((answer := view.summary(run)).rows):
            notes = map(markup.paragraph, answer.notes)
            yield markup.section(view.title, markup.table(view_table(view.name, answer)), *notes)
