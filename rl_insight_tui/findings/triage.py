"""Everything that the triage report says: the verdict, the account, the findings and what was left out."""

from collections.abc import Iterator

import msgspec
import polars as pl

from rl_insight_tui.analysis.account.breakdown import mean_step_notes, step_breakdown, step_time_ns
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.account.verdict import Verdict
from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.analysis.replay.result import Replay
from rl_insight_tui.analysis.series.tree import timer_tree, untraced
from rl_insight_tui.analysis.series.usual import set_apart
from rl_insight_tui.assemble.coverage import unrecorded_rollouts
from rl_insight_tui.base.text import duration, numbered, percent, plural
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.findings.rules import find, together
from rl_insight_tui.findings.steps.rules import has_findings, losses
from rl_insight_tui.findings.thresholds import MIN_SHARE
from rl_insight_tui.findings.verdict import run_verdict
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import Run

_LOSSES_NOTED, _PHASES_NOTED = 3, 5


class Triage(msgspec.Struct, frozen=True, eq=False):
    findings: list[Finding]
    breakdown: pl.DataFrame
    step_ns: int | None
    notes: list[str]
    account: pl.DataFrame
    verdict: Verdict
    together: Replay | None  # with every finding repaired. None: such a run has no replay


def triage(run: Run) -> Triage:
    breakdown = step_breakdown(run)
    has_steps = len(run.lane_steps) > 0
    step_ns = step_time_ns(breakdown) if has_steps else None
    return Triage(find(run), breakdown, step_ns, _notes(run), account(run), run_verdict(run), together(run))


def _notes(run: Run) -> list[str]:
    notes = []
    captured_ns = sum(lane.timeline.captured.total_ns for lane in run.lanes)
    actors = [lane.label for lane in ray.ray_lanes(run)]  # their start-up has a note of its own
    outside = (
        run.spans.filter(pl.col("step").is_null(), ~pl.col("lane").is_in(actors))
        .select(pl.sum("idle_ns"))
        .item()
    )
    if captured_ns and run.spans["step"].count() and outside >= MIN_SHARE * captured_ns:
        notes.append(
            f"Not judged: {percent(outside, captured_ns)} of the recorded time is idle "
            "outside the steps, as when a profiler warms up."
        )
    if partial := sum(capture.summary.partial for capture in run.captures):
        cut = [lane for lane in run.lanes if lane.partial]
        which = f"{plural(partial, 'partial capture')} of {name_lanes(cut)}"
        notes.append(f"Left out of the comparison between ranks: {which}.")
    if unrecorded := unrecorded_rollouts(run):
        steps = numbered("step", {step for _, step in unrecorded})
        lanes = list(dict.fromkeys(lane for own in unrecorded.values() for lane in own))
        notes.append(f"Not judged: {name_lanes(lanes)} in the rollout of {steps}, for want of a capture.")
    return [*notes, *mean_step_notes(run), *ray.notes(run), *log_notes(run)]


def log_notes(run: Run) -> Iterator[str]:
    """Yields what logs add that has no place on the timeline."""
    if not (log := run.log):
        return
    yield from log.timers.notes
    for launch in log.job.launches[-1:]:
        if (likely := launch.likely_framework) is not launch.framework and not likely.logs.pace_keys:
            yield f"Its settings are {likely.name}'s, whose wandb or TensorBoard folder may have timers."
    if run.is_log_only and (rare := set_apart(log)):
        steps = numbered(log.timers.whole.name, {event.step for event in rare})
        yield f"The mean step leaves out {steps}, for a rare {' and '.join(sorted({e.part for e in rare}))}."
    if has_findings(log) or not log.kept:
        return
    if run.phases and len(
        unseen := untraced(log, timer_tree(run, log)).sort("mean_ns", descending=True, maintain_order=True)
    ):
        named = [f"{name} {duration(ns)}" for name, ns in unseen.select("name", "mean_ns").rows()]
        listed = ", ".join(named[:_PHASES_NOTED]) + (" and more" if len(named) > _PHASES_NOTED else "")
        share = percent(unseen.select(pl.sum("share")).item())
        yield f"In {log.name} but in no trace: {listed} a step, or {share} of it."
    least_ns = MIN_SHARE * log.timers.whole.spent[list(log.kept)].sum()
    for loss in sorted(losses(log), key=lambda each: -each.lost_ns.sum())[:_LOSSES_NOTED]:
        if loss.matters and loss.lost_ns.sum() >= least_ns:
            yield f"From {log.name}: {loss.message}."
