"""What a log's other keys show: a long tail, waits for tools, uneven load, and pools that stand still."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import by_row, comparable_rows, is_model, own_steps_ns
from rl_insight_tui.analysis.series.rollout import TOOLS, Rollout, mean
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.step_claims import StepClaim as Claim, logged_claim
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.frameworks.rllib.timers import WALL
from rl_insight_tui.frameworks.timers import Floats, Timer, typical
from rl_insight_tui.store.log import Log

LONG_TAIL, TOOL_WAIT, IMBALANCE, STARVED_POOL = "long_tail", "tool_wait", "imbalance", "starved_pool"
BUBBLE = "bubble"


class KeyLosses:
    """All are ceilings, since a log cannot tell how much of a wait a fix would leave."""

    def __init__(self, log: Log, changed_ns: Mapping[str | None, Floats]) -> None:
        """`changed_ns` is what slow steps have claimed of each phase, in the comparable rows."""
        self._log, self._framework, self._changed_ns = log, log.framework, changed_ns
        self._rows = comparable_rows(log, log.kept)
        self._rollout = Rollout(log, self._rows)
        self._step_ns = np.maximum(own_steps_ns(log), 1)[self._rows]

    def losses(self) -> Iterator[Claim]:
        if not len(self._rows) or self._log.timers.whole.key == WALL:
            return
        # Beside another pool a tail is hidden, and only the wait for that pool is lost.
        yield from self._starved() if self._rollout.is_async else (*self._pauses(), *self._tail())
        yield from self._imbalance()
        yield from self._bubbles()

    def _loss(self, kind: str, lost_ns: Floats, timers: list[Timer], message: str, advice: str) -> Claim:
        """It gets its share of what slow steps left of the timers that it lies in."""
        phases = {timer.phase for timer in timers}
        changed_ns = sum(self._changed_ns.get(phase, 0) for phase in phases)
        whole_ns = sum((timer.spent[self._rows] for timer in timers), np.ones(len(self._rows)))
        shared_ns = lost_ns * (changed_ns / whole_ns).clip(0, 1)
        if mean(shared_ns) >= thresholds.SHARED_SHARE * mean(lost_ns) > 0:
            message += f"; another {duration(mean(shared_ns))} a step of this is counted under slow steps"
        phase = phases.pop() if len(phases) == 1 else None
        loss = logged_claim(kind, phase, by_row(self._rows, lost_ns - shared_ns), phase, message, advice)
        return replace(loss, is_ceiling=True)

    def _of_a_step(self, times_ns: Floats) -> str:
        step = duration(mean(self._step_ns))
        is_whole = step == duration(mean(self._log.timers.whole.spent[self._rows]))
        return (
            f"{duration(mean(times_ns))} of each {step} step ({percent(times_ns.sum(), self._step_ns.sum())}"
            f"{'' if is_whole else ', without validation and checkpoints'})"
        )

    def _bubbles(self) -> Iterator[Claim]:
        for timer in self._log.timers.timers:
            if not timer.phase or timer.occasional or timer.waits or is_model(self._log, timer):
                continue
            spent_ns = timer.spent[self._rows]
            if typical(spent_ns / self._step_ns) >= thresholds.DRIVER_SHARE:
                message = f"training waits for {timer.name}, which takes {self._of_a_step(spent_ns)}"
                yield self._loss(
                    BUBBLE, spent_ns, [timer], message, "Shorten it, or run it beside other work."
                )

    def _lengths(self) -> str:
        longest, usual = mean(self._rollout.max_length), mean(self._rollout.mean_length)
        return f"the longest response has {longest:,.0f} tokens and the mean {usual:,.0f}" * (longest > usual)

    def _tail(self) -> Iterator[Claim]:
        rollout = self._rollout
        if (tail_ns := rollout.tail_ns()) is None:
            return
        facts = f"generation follows the longest response and not the mean one: {self._lengths()}"
        if rollout.has_tail:
            slowest, usual = duration(mean(rollout.engine_max_ns)), duration(mean(rollout.engine_mean_ns))
            facts = f"the slowest trajectory takes {slowest}, and the mean one is done in {usual}"
            facts += f" ({lengths})" if (lengths := self._lengths()) else ""
        advice = rollout.cap_advice() or hint(self._framework, "rollout_tail")
        yield self._loss(LONG_TAIL, tail_ns, rollout.generating, facts, advice)

    def _pauses(self) -> Iterator[Claim]:
        generation_ns = mean(self._rollout.generation_ns)
        for name, usual_ns, slowest_ns, gain_ns in self._rollout.pauses():
            if not np.fmax(usual_ns, slowest_ns) >= thresholds.TOOLS_SHARE * generation_ns > 0:
                continue
            within = f"for {name}, in a generation of {duration(generation_ns)}"
            message = f"the mean trajectory waits {duration(usual_ns)} {within}"
            if slowest_ns > thresholds.TAIL_FACTOR * np.nan_to_num(usual_ns):
                message = f"the slowest trajectory waits {duration(slowest_ns)} {within}"
                message += f"; the mean one waits {duration(usual_ns)}" if usual_ns >= 0 else ""
            what = "the tools" if name == TOOLS else "scoring"
            advice = f"Speed {what} up, serve more calls at once, or give them a time limit."
            yield replace(
                self._loss(TOOL_WAIT, gain_ns, self._rollout.generating, message, advice), cause=name
            )

    def _imbalance(self) -> Iterator[Claim]:
        factor = self._rollout.load_factor()
        if typical(factor) >= thresholds.IMBALANCE_FACTOR:
            lost_ns = self._rollout.training_ns * (1 - 1 / np.fmax(factor, 1))
            message = (
                f"the busiest training rank gets {percent(typical(factor) - 1)} more tokens than the mean, "
                "even after balancing, and the others wait for it"
            )
            advice = "Use a larger batch for each rank, or cap the longest sequences."
            yield self._loss(IMBALANCE, lost_ns, self._rollout.training, message, advice)

    def _starved(self) -> Iterator[Claim]:
        rollout, wait_ns = self._rollout, self._rollout.wait_ns
        idle = rollout.logged(Key.ROLLOUT_IDLE).clip(0, 1)
        share = wait_ns.sum() / self._step_ns.sum()
        if mean(idle) >= max(2 * thresholds.STARVED_SHARE, share):
            message = (
                f"the rollout pool is paused for {percent(mean(idle))} of its time, and the trainer waits "
                f"for only {percent(share)} of a step: training sets the pace"
            )
            advice = hint(self._framework, "starved_rollout")
            loss = self._loss(STARVED_POOL, np.nan_to_num(idle) * self._step_ns, [], message, advice)
            yield replace(loss, can_estimate=False)  # a step does not wait for an idle pool
        elif typical(wait_ns / self._step_ns) >= thresholds.STARVED_SHARE:
            message = f"the trainer waits for rollout for {self._of_a_step(wait_ns)}"
            message += (
                f"; rollout itself pauses for {percent(mean(idle))} of its time" if mean(idle) >= 0 else ""
            )
            if (tools_ns := mean(rollout.tools_mean_ns)) >= thresholds.TOOLS_SHARE * mean(self._step_ns):
                message += f"; the mean trajectory waits {duration(tools_ns)} for tools"
            if rollout.at_cap >= thresholds.MANY_AT_CAP:
                message += f"; {percent(rollout.at_cap)} of responses run to the length limit"
            advice = hint(self._framework, "starved_trainer")
            yield self._loss(STARVED_POOL, wait_ns, rollout.waiting, message, advice)
