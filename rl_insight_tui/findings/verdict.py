"""The verdict of a run, which leads with the main thing: a change, then a loss, then how a step divides."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from rl_insight_tui.analysis.account.verdict import Verdict, verdict
from rl_insight_tui.analysis.series.account import plain_name
from rl_insight_tui.analysis.series.usual import set_apart
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.findings.rules import find
from rl_insight_tui.findings.steps.collapse import COLLAPSE, NO_SIGNAL
from rl_insight_tui.findings.steps.leading import (
    largest_loss,
    leading_change,
    leading_loss,
    length_change,
    pace_change,
)
from rl_insight_tui.findings.steps.one_step import asked_step
from rl_insight_tui.findings.steps.rules import losses
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

_SENTENCES = 2  # The findings below say the rest.
# What the ranks that a finding blames do, as one and as several.
_CULPRITS = {
    "straggler": ("holds the others up", "hold the others up"),
    "slow_runner": ("holds the others up", "hold the others up"),
    "long_tail": ("finishes last", "finish last"),
    "stall": ("stalls", "stall"),
    "slow_link": ("has a slow link", "have a slow link"),
}


def run_verdict(run: Run) -> Verdict:
    """Returns the run's verdict.

    Its `cause` and `share` are the account's largest, whatever its message leads with.
    """
    of_a_step, log = verdict(run), run.log if run.log and run.log.kept else None
    if log and run.is_log_only and not run.options.phases:
        return replace(of_a_step, message=" ".join(islice(_of_a_log(log, of_a_step.message), _SENTENCES)))
    if log and not run.is_log_only and (asked := asked_step(log)):
        sentences = [_sentence(log, asked.message), _culprit(run) or of_a_step.message]
    elif log and not run.is_log_only and (change := leading_change(log)):
        sentences = [_sentence(log, change.brief), _culprit(run) or of_a_step.message]
    else:
        sentences = [_culprit(run), of_a_step.message]
    return replace(of_a_step, message=" ".join(filter(None, sentences)))


def leading_finding(run: Run) -> int:
    """Returns the position of the finding that a log's verdict leads with, which need not save the most."""
    lead = leading_loss(run.log) if run.log and run.is_log_only else None
    return next((at for at, each in enumerate(find(run)) if lead and each.message == lead.message), 0)


def _sentence(log: Log, text: str) -> str:
    """Makes a sentence of a text. A timer's name keeps its letter case."""
    is_name = text.split()[0] in {timer.name for timer in log.timers.timers}
    return f"{text if is_name else text[0].upper() + text[1:]}."


def _of_a_log(log: Log, usual_step: str) -> Iterator[str]:
    """Yields sentences in order of importance."""
    if asked := asked_step(log):
        yield _sentence(log, asked.message)
        return
    change, loss = leading_change(log), largest_loss(log)
    lead = change or loss
    yield _sentence(log, lead.brief) if lead else usual_step
    if change and change.kind == COLLAPSE:  # How quickly it runs no longer matters.
        return
    if not change and (harmless := pace_change(log) or length_change(log)):
        yield _sentence(log, harmless)
    yield from (_sentence(log, each.brief) for each in losses(log) if each.kind == NO_SIGNAL)
    if rare := max(set_apart(log), key=lambda event: event.time_ns, default=None):
        name = plain_name(log, rare.part)
        yield f"Apart from that, {name} took {duration(rare.time_ns)} in step {rare.step}."
    elif change and loss and loss.lost_ns.sum() > change.lost_ns.sum():
        yield _sentence(log, loss.brief)
    elif change and not change.lost_ns.any():  # Growing memory says nothing of the time.
        yield usual_step
    elif not change and loss and loss.within:
        phases = (timer for timer in log.timers.timers if timer.phase and not timer.occasional)
        if max(phases, key=lambda timer: timer.spent.sum()).phase not in {each.phase for each in loss.within}:
            yield usual_step  # The loss does not lie in the largest phase.


def _saved_share(finding: Finding) -> float | None:
    """Returns the share of the steps that it struck which a fix would save, if the replay can tell."""
    if not finding.step_ns or finding.estimated_step_ns is None:
        return None
    return 1 - finding.estimated_step_ns / finding.step_ns


def has_culprit(run: Run, finding: Finding) -> bool:
    """Whether a finding blames some ranks of a pool, and not the others."""
    if finding.kind not in _CULPRITS or not finding.lanes:
        return False
    peers = len(run.pools[run.lane(finding.lanes[0]).pool])
    # A tail that falls on other ranks in each step has no culprit.
    return 2 * len(finding.lanes) <= peers if finding.kind == "long_tail" else len(finding.lanes) < peers


def main_finding(run: Run) -> Finding | None:
    """Returns the costliest finding with a culprit, or else the costliest, of those that are news."""
    shares = ((each, each.share if (saved := _saved_share(each)) is None else saved) for each in find(run))
    large = [each for each, share in shares if share >= thresholds.CULPRIT_SHARE]
    return next((each for each in large if has_culprit(run, each)), large[0] if large else None)


def _culprit(run: Run) -> str:
    """Names the ranks that the main finding blames, if it blames any."""
    if not (finding := main_finding(run)) or not has_culprit(run, finding):
        return ""
    lanes = [run.lane(label) for label in finding.lanes]
    where = f" in {finding.phase}" if finding.phase else ""
    adds = finding.saves_ns and _saved_share(finding)
    cost = f", which adds {duration(finding.saves_ns)} to the mean step" if adds else ""
    return f"{name_lanes(lanes)} {_CULPRITS[finding.kind][len(lanes) > 1]}{where}{cost}."
