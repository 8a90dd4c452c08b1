"""A finding's cost as people read it."""

from rl_insight_tui.base.text import duration
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.store.run import Run

_LEAST_SAVING = 0.002  # of a step
_ALL_STEPS_SHARE = 0.9  # with less of its saving left in the mean, a finding struck only some steps


def cost_in_words(run: Run, finding: Finding, mean_step_ns: int | None) -> str:
    """In wall time: what its fix would save, or else what it costs the average lane."""
    if not finding.lost_ns:
        return "no time lost"
    at_most = "at most " * finding.is_ceiling
    whole_ns, whole = (mean_step_ns, "step") if mean_step_ns else (run.end_ns - run.start_ns, "run")
    if finding.step_ns is None or finding.estimated_step_ns is None:
        if finding.saves_ns is None:
            lost_ns = finding.share * whole_ns
            if mean_step_ns and any(
                lane.is_actor for lane in run.drawn_lanes
            ):  # a share counts Ray's start-up too
                lost_ns = min(whole_ns, finding.lost_ns / len(run.lane_steps))
            return f"costs {duration(lost_ns)} of a {duration(whole_ns)} {whole} on average"
        return f"saves {at_most}{duration(finding.saves_ns)} of a {duration(whole_ns)} {whole}"
    saved_ns = finding.step_ns - finding.estimated_step_ns
    if saved_ns < _LEAST_SAVING * finding.step_ns:
        return "off the critical path: a fix saves next to nothing"
    text = f"a fix saves {at_most}{duration(saved_ns)} of a {duration(finding.step_ns)} {whole}"
    if finding.saves_ns is not None and finding.saves_ns < _ALL_STEPS_SHARE * saved_ns:
        text += f" ({duration(finding.saves_ns)} of the mean)"
    return text
