"""The text of `whatif`: the prediction, and one step's swimlanes as recorded and as replayed."""

from collections.abc import Iterator
from textwrap import wrap

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.drawing import replayed_run
from rl_insight_tui.analysis.replay.result import Replay, can_replay
from rl_insight_tui.analysis.replay.thresholds import MAX_ERROR
from rl_insight_tui.base.text import duration, percent, plural, printable
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline import captions
from rl_insight_tui.render.timeline.crowds import some_lanes
from rl_insight_tui.render.timeline.lanes import LanePainter
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.store.run import Run

_LANES_SHOWN = 8
_NO_DIFFERENCE = 0.001  # of the step; less is below the replay's own error
_NO_CHANGE = "Name a change with --fix-rank, --balance, --scale, --free-comm or --overlap-rollout."
_BOUND = "This is only a bound: the real step would be at least as long."


def whatif_lines(run: Run, change: Change, result: Replay, width: int) -> Iterator[Text]:
    headline, *notes = _sentences(run, change, result)
    yield from (Text(line, "bold") for line in wrap(headline, width))
    yield from (Text(line, palette.DIM) for note in notes for line in wrap(note, width))
    if result.is_trusted and not change.is_empty and can_replay(run):
        yield from _pictures(run, change, result, width)


def _sentences(run: Run, change: Change, result: Replay) -> Iterator[str]:
    step = "the run" if result.steps["step"].null_count() else "a step"
    measured, replayed = duration(result.measured_ns), duration(result.replayed_ns)
    if not result.is_trusted:
        yield f"No prediction: the replay misses the measured time by more than {percent(MAX_ERROR)}."
    elif change.is_empty:
        yield f"{step.capitalize()} takes {measured}. {_NO_CHANGE}"
    else:
        saved_ns = result.replayed_ns - result.predicted_ns
        would = f"{step.capitalize()} would take {'at least ' * result.bound}{duration(result.predicted_ns)}"
        effect = f"{duration(abs(saved_ns))} ({percent(abs(saved_ns), result.replayed_ns)})"
        if abs(saved_ns) < _NO_DIFFERENCE * result.replayed_ns:
            yield f"{would}, as it does now."
        else:
            yield f"{would} instead of {replayed}, which is {effect} {'less' if saved_ns > 0 else 'more'}."
        yield printable(f"That is {change.describe()}.")
        yield from [_BOUND] * result.bound
    medians = f" Times are medians of {plural(len(result.steps), 'step')}." * (len(result.steps) > 1)
    if can_replay(run):
        yield f"Measured {measured}; replayed unchanged {replayed}, an error of {result.error:+.2%}.{medians}"
    else:
        yield f"This is worked out from the log's timers, which do not show single ranks.{medians}"


def _pictures(run: Run, change: Change, result: Replay, width: int) -> Iterator[Text]:
    """Both have one scale, so the saving shows as the space at the right."""
    typical = result.steps.sort("measured_ns").row(len(result.steps) // 2, named=True)
    named = sorted((label for fix in change.fixes for label in fix.lanes), key=run.lane_numbers.__getitem__)
    step, lanes = typical["step"], some_lanes(run, named[: _LANES_SHOWN // 2], _LANES_SHOWN)
    name = "" if step is None else f"step {step} "
    sides = {
        f"{name}as recorded: {duration(typical['measured_ns'])}": run,
        f"{name}as replayed, not measured: {duration(typical['predicted_ns'])}": replayed_run(run, change),
    }
    bounds_ns = [_bounds_ns(side, step) for side in sides.values()]
    length_ns = max(end_ns - start_ns for start_ns, end_ns in bounds_ns)
    for (title, side), (start_ns, end_ns) in zip(sides.items(), bounds_ns, strict=True):
        margin = (painter := LanePainter(side)).margin_cells
        view = Viewport(columns=max(10, width - margin)).fit(start_ns, start_ns + length_ns)
        shown = margin + round(view.columns * (end_ns - start_ns) / max(length_ns, 1))
        yield from (Text(), Text(title[0].upper() + title[1:], "bold"))
        yield from (line[:shown] for line in painter.printed([side.lane(each.label) for each in lanes], view))
    yield captions.printed_legend(painter, run, len(lanes), width)


def _bounds_ns(run: Run, step: int | None) -> tuple[int, int]:
    own = run.lane_steps.filter(pl.col("step").eq_missing(step))
    start_ns, end_ns = own.select(pl.min("start_ns"), pl.max("end_ns")).row(0)
    return (start_ns, end_ns) if len(own) else (run.start_ns, run.end_ns)
