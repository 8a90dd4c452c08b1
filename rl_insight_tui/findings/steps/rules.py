"""Asks each rule on a log's steps for its losses, and prices them so that no time counts twice."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from statistics import median_low

import numpy as np
import polars as pl

from rl_insight_tui.analysis.series import thresholds as series_thresholds
from rl_insight_tui.analysis.series.usual import counted_rows
from rl_insight_tui.base.intervals import Intervals, Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Ledger
from rl_insight_tui.findings.model import Course, Finding
from rl_insight_tui.findings.steps import (
    changes,
    collapse,
    engines,
    inside,
    memory,
    occasional,
    one_step,
    pace,
    rollout,
    speed,
    untimed,
    waiting,
)
from rl_insight_tui.findings.steps.loss import SLOW_STEP, Loss, StepRule
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Lane, Run

# Time goes to the first rule that finds it lost, so what changed comes before what is so in every step.
STEP_RULES: tuple[StepRule, ...] = (
    collapse.losses,
    one_step.losses,
    changes.losses,
    memory.losses,
    speed.losses,
    occasional.losses,
    untimed.losses,
    waiting.starved_pool,
    inside.not_generating,
    inside.slow_update,
    rollout.pauses,
    engines.full_caches,
    rollout.long_tail,
    engines.tails,
    waiting.imbalance,
    waiting.bubbles,
    pace.losses,
    inside.at_cap,
    inside.settings,
)


@memoize
def losses(log: Log) -> list[Loss]:
    found: list[Loss] = []
    changed_ns: defaultdict[str | None, Floats] = defaultdict(lambda: np.zeros(len(log.steps)))
    for rule in STEP_RULES if log.kept else ():
        for loss in rule(log):
            if loss.course is not Course.STEADY:
                for phase, lost_ns in (loss.by_phase or {loss.phase: loss.lost_ns}).items():
                    changed_ns[phase] = changed_ns[phase] + lost_ns
            found.append(_shared(log, loss, changed_ns) if loss.within else loss)
    return found


def _shared(log: Log, loss: Loss, changed_ns: Mapping[str | None, Floats]) -> Loss:
    """A steady loss, less its share of what the changes took of the timers that it lies in."""
    taken_ns = sum(changed_ns[phase] for phase in {timer.phase for timer in loss.within})
    whole_ns = sum((timer.spent for timer in loss.within), np.ones(len(log.steps)))
    shared_ns, message = loss.lost_ns * (taken_ns / whole_ns).clip(0, 1), loss.message
    if shared_ns.sum() >= series_thresholds.SHARED_SHARE * loss.lost_ns.sum() > 0:
        each = duration(shared_ns.sum() / len(log.kept))
        message += f"; another {each} a step of this is counted under slow steps"
    return replace(loss, lost_ns=loss.lost_ns - shared_ns, message=message)


def has_findings(log: Log) -> bool:
    """Whether a log's losses are findings. Beside traces of a few steps, which say more, they are notes."""
    return log.lane is not None


def logged_slow_steps(run: Run) -> set[int]:
    """The traced steps that the run's log has found slow, and explains better than the timeline can."""
    if not run.log or not has_findings(run.log):
        return set()
    slow = [loss for loss in losses(run.log) if loss.kind == SLOW_STEP]
    return {step for row, step in run.log.run_steps.items() if any(loss.lost_ns[row] for loss in slow)}


def step_findings(
    run: Run, ledger: Ledger, charged: Mapping[Lane, Intervals], whole_ns: int
) -> list[Finding]:
    """The findings of a run's log. A timeline gives its claims, the time they took, and its lane-time."""
    if not (log := run.log):
        return []
    if not has_findings(log) or not log.run_steps:
        return [_unpriced(run, log, loss) for loss in losses(log) if loss.shown_in is not None]
    steps, hidden = _Steps(run, log), _filtered_out(run, log)
    found = [
        loss
        for loss in (*losses(log), *pace.after_iterations(log, steps.took_ns))
        if loss.phase not in hidden
    ]
    priced = steps.beside_timeline(found, ledger, charged) if log.is_joined else steps.alone(found)
    least_ns = thresholds.MIN_SHARE * sum(lane.timeline.captured.total_ns for lane in run.drawn_lanes)
    return [
        *(_unpriced(run, log, loss) for loss in found if loss.shown_in is not None),
        *(
            steps.finding(loss, delay_ns, lost_ns, whole_ns)
            for loss, delay_ns, lost_ns in priced
            if loss.matters and lost_ns.sum() >= max(least_ns, 1)
        ),
    ]


def _unpriced(run: Run, log: Log, loss: Loss) -> Finding:
    """A finding that loses no known time. It points at its first step, where that is on screen."""
    steps = log.steps[loss.shown_in].tolist()
    own = run.lane_steps.filter(pl.col("step").is_in(steps)).select("start_ns", "end_ns")
    start_ns, end_ns = own.row(0) if len(own) else (run.start_ns, run.end_ns)
    where = (tuple(steps), loss.phase, start_ns, end_ns - start_ns)
    return Finding(loss.kind, (), (), *where, 0, 0, loss.message, loss.hint, course=loss.course)


class _Steps:
    """The steps on screen that the log timed. Every array has a value for each of them."""

    def __init__(self, run: Run, log: Log) -> None:
        self._run, self._log = run, log
        bounds = run.lane_steps.filter(pl.col("lane") == log.lane)
        rows = pl.DataFrame({"row": list(log.run_steps), "step": list(log.run_steps.values())})
        own = bounds.join(rows, on="step", maintain_order="left")
        self._rows, self._steps, self._starts_ns, self._ends_ns = (
            ints(own[name]) for name in ("row", "step", "start_ns", "end_ns")
        )
        self._is_counted = np.isin(self._rows, counted_rows(log))  # in the mean step
        self._count = len(bounds) - int((~self._is_counted).sum())
        self.took_ns = dict(zip(self._rows.tolist(), (self._ends_ns - self._starts_ns).tolist(), strict=True))

    def _wanted_ns(self, loss: Loss) -> Ints:
        return ints(loss.lost_ns[self._rows].round())

    def _in_phase(self, lane: Lane, phase: str | None) -> Intervals:
        names = (*self._run.phases, None)
        return lane.spans.where(np.array([name == phase for name in names])[lane.spans.phase]).time

    def alone(self, found: list[Loss]) -> Iterator[tuple[Loss, Ints, Ints]]:
        """Each loss with its delays and its lane-time, which are equal. It gets what is left of a phase."""
        lane = self._run.drawn_lanes[0]
        left_ns = {
            phase: self._in_phase(lane, phase).time_within(self._starts_ns, self._ends_ns).astype(np.float64)
            for phase in (*self._run.phases, None)
        }
        apart = {timer.phase for timer in self._log.timers.timers if timer.occasional and timer.phase}
        for loss in found:
            # A loss of no phase in particular may lie in all but those that are set apart.
            phases = (
                [loss.phase] if loss.phase in self._run.phases else [p for p in left_ns if p not in apart]
            )
            room_ns = np.sum([left_ns[phase] for phase in phases], axis=0)
            lost_ns = np.minimum(self._wanted_ns(loss), ints(room_ns.round()))
            shares = {phase: loss.by_phase[phase][self._rows] for phase in phases if phase in loss.by_phase}
            shares = shares or {phase: left_ns[phase] for phase in phases}
            taken = lost_ns / np.maximum(np.sum(list(shares.values()), axis=0), 1)
            for phase, share_ns in shares.items():
                left_ns[phase] = (left_ns[phase] - taken * share_ns).clip(0)
            yield loss, lost_ns, lost_ns

    def beside_timeline(
        self, found: list[Loss], ledger: Ledger, charged: Mapping[Lane, Intervals]
    ) -> Iterator[tuple[Loss, Ints, Ints]]:
        """Each loss with its delays and its lane-time. Work costs the lanes that did it; a delay, one."""
        run, bounds_ns = self._run, (self._starts_ns, self._ends_ns)
        used_ns: defaultdict[tuple[Lane, str | None], Ints] = defaultdict(lambda: np.zeros_like(self._rows))
        for loss in (loss for loss in found if not loss.needs_no_timeline):
            delay_ns = wanted_ns = self._wanted_ns(loss)
            places: dict[tuple[Lane, str | None], Intervals]
            if loss.kind == SLOW_STEP:
                struck = Intervals.of(self._starts_ns[wanted_ns > 0], self._ends_ns[wanted_ns > 0])
                free = (
                    ((lane, None), (struck & lane.timeline.captured) - charged[lane]) for lane in run.lanes
                )
                places = dict([max(free, key=lambda pair: pair[1].total_ns)])
            elif loss.phase is None:  # It is the trainer's own time, after its iteration.
                lane = run.lane(self._log.lane or "")
                places = {(lane, None): lane.timeline.captured - charged[lane]}
            else:
                work = {lane: self._in_phase(lane, loss.phase) & lane.timeline.compute for lane in run.lanes}
                most_ns = max(time.total_ns for time in work.values())
                busy = (lane for lane, time in work.items() if 2 * time.total_ns >= most_ns)
                places = {(lane, loss.phase): work[lane] - charged[lane] for lane in busy}
            lost_ns = np.zeros_like(wanted_ns)
            for place, time in places.items():
                own_ns = np.minimum(wanted_ns, (time.time_within(*bounds_ns) - used_ns[place]).clip(0))
                used_ns[place], lost_ns = used_ns[place] + own_ns, lost_ns + own_ns
            if (
                loss.kind == SLOW_STEP
                and (blamed_ns := self._unusual_delays_ns(ledger) * (wanted_ns > 0)).any()
            ):
                also = f"; {duration(int(blamed_ns.sum()))} of that is counted under another finding"
                loss, delay_ns = replace(loss, message=loss.message + also), (wanted_ns - blamed_ns).clip(0)
            yield loss, delay_ns * (lost_ns > 0), lost_ns

    def _unusual_delays_ns(self, ledger: Ledger) -> Ints:
        """By how much more than usual the timeline's findings delayed each step. They keep that time."""
        at_step = {step: at for at, step in enumerate(self._steps.tolist())}
        delays_ns: defaultdict[Hashable, Counter[int]] = defaultdict(Counter)
        for claim in ledger:
            at = None if claim.step is None else at_step.get(claim.step)
            # Step numbers repeat across trials, so the claim must also lie in this trial's step.
            if (
                at is not None
                and self._starts_ns[at] <= (claim.start_ns + claim.end_ns) // 2 < self._ends_ns[at]
            ):
                delays_ns[claim.kind, claim.cause][at] += claim.delay_ns
        found = np.zeros_like(self._rows)
        for own in delays_ns.values():
            own_ns = [own[at] for at in range(len(found))]
            found += (ints(own_ns) - median_low(own_ns)).clip(0)
        return found

    def finding(self, loss: Loss, delay_ns: Ints, lost_ns: Ints, whole_ns: int) -> Finding:
        struck, worst, took_ns = lost_ns > 0, int(lost_ns.argmax()), self._ends_ns - self._starts_ns
        found = Finding(
            *(loss.kind, (), (), tuple(self._steps[struck].tolist()), loss.phase),
            *(int(self._starts_ns[worst]), int(took_ns[worst]), int(lost_ns.sum())),
            *(int(lost_ns.sum()) / max(whole_ns, 1), loss.message, loss.hint),
            course=loss.course,
        )
        if not (struck := struck & self._is_counted).any():
            return replace(found, is_rare=True)
        if not loss.can_estimate or not self._run.is_one_run:
            return found
        # The timers of a log run one after another, so a delay is a saving.
        step_ns, spared_ns = (int(each[struck].sum()) // int(struck.sum()) for each in (took_ns, delay_ns))
        covers = self._log.timers.covers[self._rows[self._is_counted]]
        weights = covers / covers.mean()
        return replace(
            found,
            step_ns=step_ns,
            estimated_step_ns=max(0, step_ns - spared_ns),
            saves_ns=int(delay_ns[self._is_counted] @ weights) // self._count,
            is_ceiling=loss.is_ceiling,
        )


def _filtered_out(run: Run, log: Log) -> set[str | None]:
    """The phases that a filter took. An export no longer lists them, but its log still has their timers."""
    shown, timed = set(run.spans["phase"].unique()), {t.phase for t in log.timers.timers if t.phase}
    gone: set[str | None] = {*run.phases, *(timed if timed & shown else ())} - shown
    kept = list(log.kept)
    usual = {t.phase for t in log.timers.timers if not t.occasional and t.spent[kept].any()}
    # What is true of whole steps cannot be charged to some of their phases.
    is_narrowed = not gone.isdisjoint(usual & set(run.phases) if log.is_joined else usual)
    return gone | {None} if is_narrowed else gone
