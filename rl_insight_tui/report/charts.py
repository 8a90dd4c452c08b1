"""The data of a run's charts: step time by phase, logged series, and sampled GPU use."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from rl_insight_tui.analysis.job.ending import endings, job_ending
from rl_insight_tui.analysis.job.goodput import goodput
from rl_insight_tui.analysis.series.costs import parts_of
from rl_insight_tui.analysis.series.gpus import gpus_of, run_gpus, use_by_phase
from rl_insight_tui.analysis.series.metrics import Plot, amount
from rl_insight_tui.analysis.series.usual import set_apart
from rl_insight_tui.analysis.summary import DURATION_NS
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import duration, percent, size_text
from rl_insight_tui.report.document import LineChart, Mark, Sentence, StepChart
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import PhaseColours, Styled
from rl_insight_tui.store.job import Job
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

_PHASES_NAMED, _GPUS_NAMED = 5, 4
_WORDED_UNITS: dict[str, Callable[[float], str]] = {
    "ns": duration,
    "%": percent,
    "bytes": lambda size: size_text(int(size)),
}


def _job_marks(job: Job) -> list[Mark]:
    """Returns the steps at which a launch began, an error was survived, or the job ended badly."""
    found = [Mark(step, "!", "error") for each in endings(job) for step in each.survived]
    lives = goodput(job).launches
    found += [Mark(life.first_step, "^", "new launch") for life in lives[1:] if life.first_step is not None]
    if (last := job_ending(job)).state.is_bad and lives and lives[-1].last_step is not None:
        found.append(Mark(lives[-1].last_step, "×", f"then {last.state}"))
    return found


def logged_step_chart(log: Log, colours: PhaseColours) -> StepChart:
    """Returns the logged steps that pass the filters."""
    rows, by_phase = ints(log.kept), dict[str | None, Floats]()
    for part in sorted(parts_of(log), key=lambda part: (part.phase is None, part.timer.occasional)):
        by_phase[part.phase] = by_phase.get(part.phase, 0) + part.took_ns[rows].astype(np.float64)
    times_ns, rare = np.array(list(by_phase.values())), [event.step for event in set_apart(log)]
    return StepChart(
        log.timers.whole.name,
        log.steps[rows],
        list(by_phase),
        times_ns,
        colours,
        left_out=rare,
        marks=_job_marks(log.job),
        covers=log.timers.covers[rows],
    )


def traced_step_charts(run: Run, colours: PhaseColours) -> Iterator[StepChart]:
    """Yields each pool's steps. As in the account, a phase has its mean time over the pool's lanes."""
    spans = run.step_spans.drop_nulls("step").with_columns(pool=run.pool_of())
    for (pool,), own in spans.partition_by("pool", as_dict=True).items():
        bounds = own.group_by("step").agg(pl.min("start_ns"), pl.max("end_ns")).sort("step")
        steps, present = ints(bounds["step"]), set(own["phase"].unique())
        phases = [phase for phase in run.phases if phase in present]
        times_ns = np.zeros((len(phases) + 1, len(steps)))
        sums = own.drop_nulls("phase").group_by("phase", "step").agg(time_ns=DURATION_NS.sum())
        rows = ints(sums["phase"].cast(pl.Enum(phases)).to_physical())
        times_ns[rows, steps.searchsorted(ints(sums["step"]))] = ints(sums["time_ns"]) / len(run.pools[pool])
        times_ns[-1] = (ints(bounds["end_ns"] - bounds["start_ns"]) - times_ns.sum(axis=0)).clip(0)
        is_alone = len(run.pools) == 1
        title = "the mean lane" if is_alone else f"the mean lane of {pool}"
        rest = "no phase" if is_alone else "no phase, or waiting for another pool"
        yield StepChart("step", steps, [*phases, None], times_ns, colours, title, rest)


def line_chart(log: Log, plot: Plot) -> LineChart:
    rows = ints(log.kept)
    return LineChart(plot.title, log.steps[rows], plot.values[rows], plot.unit)


def value_text(chart: LineChart, value: float) -> str:
    return "-" if np.isnan(value) else _WORDED_UNITS.get(chart.unit, amount)(value)


def unit_text(chart: LineChart) -> str:
    """Returns the unit to name beside a chart, or nothing where each value carries its own."""
    return "" if chart.unit in _WORDED_UNITS else chart.unit


def sampling(log: Log) -> str:
    return f"sampled every {duration(gpus_of(log)[0].interval_ns)}"


def gpu_use_by_phase(log: Log, colours: PhaseColours) -> Styled:
    """Lists the sampled use of the run's GPUs in its longest phases."""
    spent_ns = Counter[str | None]()
    for part in parts_of(log):
        spent_ns[part.phase] += int(part.took_ns.sum())
    by_phase = use_by_phase(log)
    longest = sorted(by_phase, key=lambda each: -spent_ns[each[0]])[:_PHASES_NAMED]
    figures = (
        Styled.of(Styled(short_name(phase), colours.ink(phase)), f" {percent(use)}")
        for phase, use in by_phase
        if (phase, use) in longest
    )
    return Styled.joined(", ", figures)


def gpu_chart(log: Log) -> LineChart:
    """Returns the mean of the samples that the run's GPUs have in each step."""
    gpus, rows = run_gpus(log), ints(log.kept)
    sums = sum((np.bincount(gpu.rows, gpu.use, len(log.steps)) for gpu in gpus), np.zeros(len(log.steps)))
    counts = sum((np.bincount(gpu.rows, None, len(log.steps)) for gpu in gpus), np.zeros(len(log.steps)))
    use = sums / np.where(counts > 0, counts, np.nan)
    return LineChart(f"GPU use, {sampling(log)}", log.steps[rows], use[rows], "%")


def gpu_sentences(log: Log, colours: PhaseColours) -> Iterator[Sentence]:
    if (log.timers.covers != 1).any() or not (gpus := gpus_of(log)):  # Such a row has only some samples.
        return
    lead = f"GPU use, {sampling(log)}: "
    if not (ours := [gpu.label for gpu in run_gpus(log)]):
        yield Sentence(f"{lead}none of the {len(gpus)} GPUs of the logging host was in use.")
        return
    if not use_by_phase(log):
        return
    named = ", ".join(ours) if len(ours) <= _GPUS_NAMED else f"{len(ours)} GPUs"
    host = f" The host has {len(gpus)} GPUs." if len(gpus) > len(ours) else ""
    follows = any(gpu.follows_run for gpu in gpus)
    doubt = "whose use follows the run's phases" if follows else "which were in use, perhaps by other jobs"
    yield Sentence(Styled.of(lead, gpu_use_by_phase(log, colours)))
    yield Sentence(f"Those figures are for {named}, {doubt}.{host}", "note")
