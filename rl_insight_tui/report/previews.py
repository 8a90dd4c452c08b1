"""What the list of runs shows of chosen runs: one's verdict and chart, or the charts of several."""

from collections.abc import Iterator, Sequence

from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.series.metrics import Plot, usual_plots
from rl_insight_tui.analysis.series.steps import TRAINING, step_times
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, ROLLOUT
from rl_insight_tui.report.charts import logged_step_chart
from rl_insight_tui.report.document import Block, LineChart, Place, Sentence, compose
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.report.triage import SECTIONS
from rl_insight_tui.store.run import Run


def preview(run: Run) -> list[Block]:
    """Returns the sentences that a run's own report opens with, and the chart of its logged steps."""
    subject = Subject(run)
    top = compose("", SECTIONS, subject, Place.TOP).blocks
    said: list[Block] = [each for each in top if isinstance(each, Sentence) and each.role == "verdict"]
    chart = [logged_step_chart(subject.log, subject.colours)] if run.is_log_only and subject.log else []
    return [*(said or [Sentence(ending(run).message)]), *chart]


def _line_charts(run: Run) -> Iterator[LineChart]:
    if run.drawn_lanes and len((times := step_times(run)).steps):
        yield LineChart("step time", times.steps, times.parts[TRAINING], "ns")
    if (log := run.log) and (rows := list(log.kept)):
        timers = (timer for timer in log.timers.timers if timer.stacked and not timer.occasional)
        phases = [
            Plot(short_name(t.phase), t.values, "ns") for t in timers if t.phase in (ROLLOUT, ACTOR_UPDATE)
        ]
        plots = usual_plots(log)
        for plot in (*plots[:1], *phases, *plots[:0:-1]):
            yield LineChart(plot.title, log.steps[rows], plot.values[rows], plot.unit)


def overlaid_charts(runs: Sequence[Run]) -> list[list[LineChart | None]]:
    """Returns each run's chart of every series that any of them has. Series in other units are kept apart."""
    charts = [{(chart.title, chart.unit): chart for chart in _line_charts(run)} for run in runs]
    return [[own.get(key) for own in charts] for key in dict.fromkeys(key for own in charts for key in own)]
