"""The report of `whatif`: the prediction, and one step as recorded and as replayed."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.drawing import replayed_run
from rl_insight_tui.analysis.replay.result import Replay, can_replay
from rl_insight_tui.analysis.series.split import Split
from rl_insight_tui.base.text import duration, plural, printable
from rl_insight_tui.report import savings
from rl_insight_tui.report.document import Block, Place, Report, SectionSpec, Sentence, Swimlanes, compose
from rl_insight_tui.report.names import with_short_names
from rl_insight_tui.store.run import Run

_NO_CHANGE = "Name a change with --fix-rank, --balance, --scale, --free-comm, --overlap-rollout or --split."
_LANES_NAMED = 4


class WhatIf(NamedTuple):
    run: Run
    change: Change
    result: Replay
    splits: tuple[Split, Split] | None = None  # the present one, and the one that is tried
    best: Split | None = None

    @property
    def is_empty(self) -> bool:
        return self.change.is_empty and not self.splits

    def describe(self) -> str:
        if not self.splits:
            return self.change.describe()
        split = f"the GPUs split {self.splits[1]} between rollout and training, instead of {self.splits[0]}"
        return f"with {split}" if self.change.is_empty else f"{self.change.describe()} and {split}"


def assumptions(subject: WhatIf) -> Iterator[str]:
    run, change = subject.run, subject.change
    if change.overlap_rollout:
        yield (
            "Rollout gets GPUs of its own and is as quick there as now, so the job needs more GPUs. "
            "Training learns from samples that are one step old, and weight sync takes no longer."
        )
    if subject.splits:
        yield (
            "Each pool's time is inverse to its GPUs, and the model and the batch still fit. "
            "A rollout that waits for its longest responses gains less."
        )
    if change.balance and run.is_log_only:
        yield "Every trajectory, or every rank, takes the mean time."


def _outcome(subject: WhatIf) -> Iterator[Block]:
    run, result = subject.run, subject.result
    measured, replayed = (duration(result.mean_ns(key)) for key in ("measured_ns", "replayed_ns"))
    if subject.is_empty and result.is_trusted:
        yield Sentence(f"{savings.replayed_noun(result)} takes {measured}. {_NO_CHANGE}", "verdict")
    else:
        yield Sentence(savings.prediction(result), "verdict")
    if result.is_trusted and not subject.is_empty:
        yield Sentence(printable(f"That is {with_short_names(None, subject.describe())}."), "note")
        if run.is_log_only and (log := run.log) and log.is_quick and result.saves_ns:
            step_ns = result.mean_ns("replayed_ns")
            paces = f"{log.pace(step_ns, is_bare=True)} to {log.pace(step_ns - result.saves_ns)}"
            yield Sentence(f"The run would go from {paces}.")
        if subject.splits and subject.best:
            yield Sentence(f"The best split of the {sum(subject.best):,} GPUs is {subject.best}.")
        yield from (
            Sentence(f"Assumed: {text[0].lower()}{text[1:]}", "caveat") for text in assumptions(subject)
        )
        if result.bound:
            yield Sentence("This is only a bound: the real step would be at least as long.", "caveat")
        if len(result.steps) > 1:
            medians = f"{duration(result.replayed_ns)} to {duration(result.predicted_ns)}"
            yield Sentence(
                f"The median of the {plural(len(result.steps), 'step')} goes from {medians}.", "note"
            )
    if subject.splits and not run.is_log_only:
        yield Sentence("This is worked out from how long each pool works in the mean step.", "note")
    elif can_replay(run):
        yield Sentence(
            f"Measured {measured}; replayed unchanged {replayed}, an error of {result.error:+.2%}.", "note"
        )
    else:
        yield Sentence("This is worked out from the log's timers, which do not show single ranks.", "note")


def _pictures(subject: WhatIf) -> Iterator[Block]:
    """Yields a typical step twice on one scale, so that the saving shows as the space at the right."""
    run, change, result = subject[:3]
    if change.is_empty or not (result.is_trusted and can_replay(run)):
        return
    # A change that touches few steps is shown on one of them.
    changed = result.steps.filter((pl.col("replayed_ns") - pl.col("predicted_ns")).abs().pipe(_is_large))
    typical = changed.sort("measured_ns").row(len(changed) // 2, named=True)
    named = sorted((label for fix in change.fixes for label in fix.lanes), key=run.lane_numbers.__getitem__)
    step = typical["step"]
    lead = "As" if step is None else f"Step {step} as"
    sides = {
        f"{lead} recorded: {duration(typical['measured_ns'])}": run,
        f"{lead} replayed, not measured: {duration(typical['predicted_ns'])}": replayed_run(run, change),
    }
    bounds_ns = [_bounds_ns(side, step) for side in sides.values()]
    scale_ns = max(end_ns - start_ns for start_ns, end_ns in bounds_ns)
    for (title, side), own_ns in zip(sides.items(), bounds_ns, strict=True):
        yield Swimlanes(side, named[:_LANES_NAMED], title, own_ns, scale_ns, has_legend=side is not run)


def _is_large(differences_ns: pl.Expr) -> pl.Expr:
    return 2 * differences_ns >= differences_ns.mean()


def _bounds_ns(run: Run, step: int | None) -> tuple[int, int]:
    own = run.lane_steps.filter(pl.col("step").eq_missing(step))
    start_ns, end_ns = own.select(pl.min("start_ns"), pl.max("end_ns")).row(0)
    return (start_ns, end_ns) if len(own) else (run.start_ns, run.end_ns)


SECTIONS: tuple[SectionSpec[WhatIf], ...] = (
    SectionSpec("", _outcome, Place.TOP),
    SectionSpec("A typical step", _pictures, Place.MAIN),
)


def whatif_report(subject: WhatIf) -> Report:
    return compose(subject.run.name, SECTIONS, subject)
