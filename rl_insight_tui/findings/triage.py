"""Everything that the triage report says: findings, the mean step by phase, and what stays unsure."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from rl_insight_tui.analysis.account.breakdown import mean_step_notes, step_breakdown, step_time_ns
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.account.verdict import Verdict, verdict
from rl_insight_tui.analysis.collectives.waits import match_communication
from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.analysis.timers.tree import timer_tree, untraced
from rl_insight_tui.assemble.coverage import cut_short, unrecorded_rollouts
from rl_insight_tui.assemble.logs import logs_of
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration, numbered, percent, plural
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.logs import has_findings, losses
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.findings.rules import examine
from rl_insight_tui.findings.thresholds import MIN_SHARE
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import Run

_LOSSES_NOTED, _PHASES_NOTED = 3, 5


@dataclass(frozen=True, eq=False)
class Triage:
    findings: list[Finding]
    breakdown: pl.DataFrame
    step_ns: int | None
    notes: list[str]
    account: pl.DataFrame
    verdict: Verdict


def triage(run: Run) -> Triage:
    breakdown = step_breakdown(run)
    has_steps = run.spans["step"].count() > 0
    findings, unexplained_ns = examine(run)
    return Triage(
        findings,
        breakdown,
        step_time_ns(breakdown) if has_steps else None,
        _notes(run, unexplained_ns),
        account(run),
        verdict(run),
    )


def _notes(run: Run, unexplained_ns: int) -> list[str]:
    notes = []
    captured_ns = sum(lane.timeline.captured.total_ns for lane in run.lanes)
    if (unsure_ns := _unsure_comm_ns(run)) >= MIN_SHARE * captured_ns:
        notes.append(
            f"Unsure: {duration(unsure_ns)} of exposed communication ({percent(unsure_ns, captured_ns)}) "
            "may be waiting or transfer, since its peers are not all known to be recorded and matched."
        )
    actors = [lane.label for lane in ray.ray_lanes(run)]  # their start-up has a note of its own
    if unexplained_ns >= max(1, thresholds.MUCH_WAITING * captured_ns):
        notes.append(
            f"Unsure: {duration(unexplained_ns)} of waiting ({percent(unexplained_ns, captured_ns)}), "
            "in collectives or in gaps inside phases, has no one cause that the captures show."
        )
    outside = (
        run.spans.filter(pl.col("step").is_null(), ~pl.col("lane").is_in(actors))
        .select(pl.sum("idle_ns"))
        .item()
    )
    if run.spans["step"].count() and outside >= MIN_SHARE * captured_ns:
        notes.append(
            f"Not judged: {duration(outside)} of idle time ({percent(outside, captured_ns)}) "
            "outside the steps, as when a profiler warms up."
        )
    if partial := sum(capture.digest.partial for capture in run.captures):
        cut = [lane for lane in run.lanes if lane.partial]
        idle_ns = sum(a.timeline.idle_in(cut_short(run, a)).total_ns for a in cut if a.has_states)
        doubt = f" Of the idle time, {duration(idle_ns)} lies there and may be lost work." * (idle_ns > 0)
        which = f"{plural(partial, 'partial capture')} of {name_lanes(cut)}"
        notes.append(f"Left out of the comparison between ranks: {which}.{doubt}")
    if unrecorded := unrecorded_rollouts(run):
        steps = numbered("step", {step for _, step in unrecorded})
        lanes = list(dict.fromkeys(lane for own in unrecorded.values() for lane in own))
        notes.append(f"Not judged: {name_lanes(lanes)} in the rollout of {steps}, for want of a capture.")
    return [*notes, *mean_step_notes(run), *ray.notes(run), *log_notes(run)]


def log_notes(run: Run) -> Iterator[str]:
    """What logs add that has no place on the timeline."""
    logs = logs_of(run)
    for log in logs:
        yield from (f"{log.name}: {note}" if len(logs) > 1 else note for note in log.timers.notes)
        if has_findings(log) or not log.kept:
            continue
        tree = timer_tree(run, log)
        if len(unseen := untraced(log, tree).sort("mean_ns", descending=True, maintain_order=True)):
            named = [f"{name} {duration(ns)}" for name, ns in unseen.select("name", "mean_ns").rows()]
            listed = ", ".join(named[:_PHASES_NOTED]) + " and more" * (len(named) > _PHASES_NOTED)
            share = percent(unseen.select(pl.sum("share")).item())
            yield f"In {log.name} but in no trace: {listed} a step, or {share} of it."
        if tree["traced_ns"].sum() > thresholds.MAX_TRACED_FACTOR * tree["mean_ns"][0]:
            yield f"The traced phases far outlast the steps of {log.name}: it may be another run's log."
        least_ns = MIN_SHARE * log.timers.whole.spent[list(log.kept)].sum()
        for loss in sorted(losses(log), key=lambda each: -sum(each.logged_ns.values()))[:_LOSSES_NOTED]:
            if sum(loss.logged_ns.values()) >= least_ns:
                yield f"From {log.name}: {loss.explain([loss])[0]}."


def _unsure_comm_ns(run: Run) -> int:
    matches = match_communication(run).with_columns(
        from_ns=pl.when("complete").then("start_ns").otherwise(pl.col("end_ns") - pl.col("wait_ns"))
    )
    unsure_ns = sum(lane.timeline.comm.total_ns for lane in run.lanes)
    for (label,), rows in matches.partition_by("lane", as_dict=True).items():
        known = Intervals.of(rows["from_ns"], rows["end_ns"])
        comm = run.lanes[run.lane_numbers[label]].timeline.comm
        unsure_ns -= int(comm.time_within(known.starts, known.ends).sum())
    return unsure_ns
