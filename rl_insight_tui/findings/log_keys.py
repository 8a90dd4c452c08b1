"""What a log's other keys show: a long tail, waits for tools, uneven load, and a pool that starves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.timers import thresholds
from rl_insight_tui.analysis.timers.costs import comparable_rows
from rl_insight_tui.analysis.timers.rollout import Rollout, mean
from rl_insight_tui.assemble.logs import Log
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.model import Claim, logged_claim
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.frameworks.timers import Floats, typical

LONG_TAIL, TOOL_WAIT, IMBALANCE, STARVED_POOL = "long_tail", "tool_wait", "imbalance", "starved_pool"


class KeyLosses:
    def __init__(self, log: Log) -> None:
        self._log, self._framework = log, log.framework
        self._rows = comparable_rows(log, log.kept)
        self._rollout = Rollout(log, self._rows)
        apart_ns = sum(timer.spent for timer in log.timers.timers if timer.occasional and timer.stacked)
        self._step_ns = np.maximum(log.timers.whole.spent - apart_ns, 1)[self._rows]

    def losses(self) -> Iterator[Claim]:
        if not len(self._rows):
            return
        # Beside another pool a tail is hidden, and only the wait for that pool is lost.
        yield from self._starved() if self._rollout.is_async else (*self._tools(), *self._tail())
        yield from self._imbalance()

    def _loss(self, kind: str, lost_ns: Floats, phase: str | None, message: str, advice: str) -> Claim:
        by_row = {row: ns for row, ns in zip(self._rows.tolist(), lost_ns.tolist(), strict=True) if ns > 0}
        return logged_claim(kind, None, by_row, phase, message, advice)

    def _lengths(self) -> str:
        longest, usual = mean(self._rollout.max_length), mean(self._rollout.mean_length)
        return f"the longest response has {longest:,.0f} tokens and the mean {usual:,.0f}" * (longest > usual)

    def _tail(self) -> Iterator[Claim]:
        rollout = self._rollout
        if (tail_ns := rollout.tail_ns()) is None:
            return
        facts = f"generation follows the longest response; {self._lengths()}"
        if rollout.has_tail:
            slowest, usual = duration(mean(rollout.engine_max_ns)), duration(mean(rollout.engine_mean_ns))
            facts = f"the slowest trajectory takes {slowest}, and the mean one is done in {usual}"
            facts += f" ({lengths})" if (lengths := self._lengths()) else ""
        advice = hint(self._framework, "rollout_tail")
        if rollout.at_cap >= thresholds.MANY_AT_CAP:
            advice = (
                f"{percent(rollout.at_cap)} of responses already run to the length limit. "
                "Overlap rollout with training, or give it more GPUs."
            )
        yield self._loss(
            LONG_TAIL, tail_ns, ROLLOUT, f"{facts}: at most {duration(mean(tail_ns))} a step", advice
        )

    def _tools(self) -> Iterator[Claim]:
        rollout = self._rollout
        usual_ns, slowest_ns = mean(rollout.tools_mean_ns), mean(rollout.slowest_tools_ns)
        generation_ns = mean(rollout.generation_ns)
        if not np.fmax(usual_ns, slowest_ns) >= thresholds.TOOLS_SHARE * generation_ns > 0:
            return
        within = f"in a generation of {duration(generation_ns)}"
        message = f"the mean trajectory waits {duration(usual_ns)} for tools, {within}"
        if slowest_ns > thresholds.TAIL_FACTOR * np.nan_to_num(usual_ns):
            message = f"the slowest trajectory waits {duration(slowest_ns)} for tools, {within}"
            message += f"; the mean one waits {duration(usual_ns)}" if usual_ns >= 0 else ""
        advice = "Speed the tools up, serve more calls at once, or give them a time limit."
        yield self._loss(TOOL_WAIT, rollout.tools_ns(), ROLLOUT, message, advice)

    def _imbalance(self) -> Iterator[Claim]:
        factor = self._rollout.load_factor()
        if typical(factor) >= thresholds.IMBALANCE_FACTOR:
            lost_ns = self._rollout.training_ns * (1 - 1 / np.fmax(factor, 1))
            message = (
                f"the busiest training rank gets {percent(typical(factor) - 1)} more tokens than the mean, "
                "even after balancing, and the others wait for it"
            )
            advice = "Use a larger batch for each rank, or cap the longest sequences."
            yield self._loss(IMBALANCE, lost_ns, None, message, advice)

    def _starved(self) -> Iterator[Claim]:
        rollout, wait_ns = self._rollout, self._rollout.wait_ns
        idle = rollout.logged(Key.ROLLOUT_IDLE).clip(0, 1)
        share = wait_ns.sum() / self._step_ns.sum()
        if mean(idle) >= max(2 * thresholds.STARVED_SHARE, share):
            message = (
                f"the rollout pool is paused for {percent(mean(idle))} of its time, and the trainer waits "
                f"for only {percent(share)} of a step: training sets the pace"
            )
            loss = self._loss(
                STARVED_POOL,
                np.nan_to_num(idle) * self._step_ns,
                None,
                message,
                hint(self._framework, "starved_rollout"),
            )
            yield replace(loss, can_estimate=False)  # a step does not wait for an idle pool
        elif typical(wait_ns / self._step_ns) >= thresholds.STARVED_SHARE:
            message = (
                f"the trainer waits {duration(mean(wait_ns))} of each {duration(mean(self._step_ns))} step "
                f"({percent(share)}) for rollout"
            )
            message += (
                f", which itself pauses for {percent(mean(idle))} of its time" if mean(idle) >= 0 else ""
            )
            if (tools_ns := mean(rollout.tools_mean_ns)) >= thresholds.TOOLS_SHARE * mean(self._step_ns):
                message += f"; the mean trajectory waits {duration(tools_ns)} for tools"
            if rollout.at_cap >= thresholds.MANY_AT_CAP:
                message += f"; {percent(rollout.at_cap)} of responses run to the length limit"
            advice = f"{hint(self._framework, 'starved_trainer')} The whole wait is a ceiling on the gain."
            yield self._loss(STARVED_POOL, wait_ns, ROLLOUT, message, advice)
