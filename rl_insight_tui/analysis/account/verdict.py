"""The largest cause that belongs to the job, in one sentence."""

from collections import Counter
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account import causes, thresholds
from rl_insight_tui.analysis.account.breakdown import step_breakdown
from rl_insight_tui.analysis.account.driver_timers import timers_of_the_step
from rl_insight_tui.analysis.account.host_activity import host_activities
from rl_insight_tui.analysis.account.lane_causes import has_a_driver, recorded
from rl_insight_tui.analysis.account.totals import account, by_cause, evidence_at
from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns
from rl_insight_tui.analysis.kernels.classes import by_class
from rl_insight_tui.analysis.ray.actors import ray_facts
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.analysis.series.account import log_verdict
from rl_insight_tui.analysis.steps import mean_steps
from rl_insight_tui.analysis.waits.pools import lacks_ranks
from rl_insight_tui.analysis.waits.schema import CALLS, Kind
from rl_insight_tui.analysis.waits.table import suppliers_of, transferring, waiting
from rl_insight_tui.base.intervals import NO_TIME, Intervals
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.frameworks.rllib.actors import Role
from rl_insight_tui.store.run import NONE, Lane, Run

# For each cause: the sentence's title, and what a lane does. Causes with one title bind a step together.
_WORDS = {
    causes.COMPUTE: ("Compute-bound", "working"),
    causes.COPY: ("Copy-bound", "copying memory"),
    causes.TRANSFER: ("Communication-bound", "moving data that no compute hides"),
    causes.COMM: ("Communication-bound", "communicating (waiting or transfer)"),
    causes.WAIT_RANK: ("Uneven ranks", "waiting for a slower peer"),
    causes.PIPELINE: ("Pipeline-bound", "waiting for the pipeline to fill and drain"),
    causes.WAIT_POOL: ("Starved", "waiting for another pool"),
    causes.LAUNCH: ("Host-bound", "waiting for the next launch"),
    causes.HOST: ("Host-bound", "idle behind host work"),
    causes.DRIVER: ("Driver-bound", "waiting for the driver"),
}
_NOT_THE_JOB = {
    causes.PROFILER: "is the profiler's own cost",
    causes.NOT_CAPTURED: "was not recorded",
    causes.UNEXPLAINED: "is idle with no sign of why",
}
_CLASSES = {
    "gemm": "matrix products",
    "attention": "attention",
    "norm": "normalisation",
    "reduce": "reductions",
    "moe": "mixture-of-experts kernels",
    "optimizer": "the optimizer",
    "sampling": "sampling",
}
_NAME_CHARACTERS = 48


@dataclass(frozen=True)
class Verdict:
    cause: str
    share: float  # of the mean step of `pool`
    message: str
    pool: str | None = None


@memoize
def verdict(run: Run) -> Verdict:
    """Returns the verdict. Of several pools it describes the one whose largest cause costs most."""
    if run.log and run.is_log_only:
        return Verdict(*log_verdict(run, run.log), pool=run.drawn_lanes[0].pool)
    rows, sizes = by_cause(account(run)), Counter(lane.pool for lane in run.lanes)
    of_the_job = rows.filter(pl.col("cause").is_in(causes.OF_THE_JOB))
    if of_the_job.is_empty():
        return _without_work(run)
    top = max(of_the_job.to_dicts(), key=lambda row: row["share"] * sizes[row["pool"]])
    sentence = _Sentence(run, top["pool"], rows)
    return Verdict(top["cause"], top["share"], sentence.about(top["cause"]), top["pool"])


def _whole(run: Run) -> str:
    return "the step" if len(run.lane_steps) else "the time"


def _without_work(run: Run) -> Verdict:
    """Returns the verdict on a source with ranges only, or one whose records were all lost."""
    rows = account(run)
    if rows.is_empty():
        return Verdict(causes.NOT_CAPTURED, 1.0, "Nothing was recorded that lasts any time.")
    top = by_cause(rows).sort("share", descending=True, maintain_order=True).row(0, named=True)
    message = f"{percent(top['share'])} of {_whole(run)} {_NOT_THE_JOB[top['cause']]}"
    if top["share"] == 1 and top["cause"] == causes.NOT_CAPTURED:
        message = f"what the device did in these {duration(top['time_ns'])} is unknown"
    phases = step_breakdown(run).filter(pl.col("phase").is_in(run.phases)).select("pool", "phase", "share")
    if len(phases) and top["cause"] == causes.NOT_CAPTURED:
        _, phase, share = phases.sort("share", "phase", "pool").row(-1)
        message = f"the longest phase is {_short(phase)}, at {percent(share)} of {_whole(run)}"
    return Verdict(top["cause"], top["share"], f"No device work was recorded: {message}.", top["pool"])


def _short(name: str) -> str:
    name = name.removeprefix("## ").removesuffix(" ##")
    return name if len(name) <= _NAME_CHARACTERS else f"{name[: _NAME_CHARACTERS - 1]}…"


class _Sentence:
    def __init__(self, run: Run, pool: str, rows: pl.DataFrame) -> None:
        self.run, self.pool, self.all_rows = run, pool, rows
        self.lanes = [lane for lane in run.lanes if lane.pool == pool and lane.has_states]
        self.rows = {row["cause"]: row for row in rows.filter(pool=pool).to_dicts()}
        self.shares: Counter[str] = Counter({cause: row["share"] for cause, row in self.rows.items()})

    def about(self, cause: str) -> str:
        share, doing = percent(self.shares[cause]), self._doing(cause)
        others = [
            f"{percent(own)} {self._doing(other)}"
            for other, own in self.shares.most_common()
            if other != cause and other in _WORDS and own >= thresholds.WORTH_SAYING
        ]
        title, is_bound = self._title(cause)
        share += f" of {_whole(self.run)}"
        known = 1 - self.shares[causes.NOT_CAPTURED] - self.shares[causes.PROFILER]
        if known < thresholds.BOUND_SHARE:
            share += f" ({percent(min(1, self.shares[cause] / known))} of what can be judged)"
        if cause == causes.COMPUTE:
            main = f"works {share}" + (f" and spends {' and '.join(others[:2])}" if others else "")
            detail = "" if others or not is_bound else self._main_work()
        else:
            main = f"spends {share} {doing}{self._where(cause)}"
            main += f", and {others[0]}" if others else ""
            detail = ""
        clauses = [f"{title}: {self._subject()} {main}", detail, self._other_pool(), self._not_the_job()]
        return "; ".join(filter(None, clauses)) + "."

    def _title(self, cause: str) -> tuple[str, bool]:
        title = _WORDS[cause][0]
        together = sum(self.shares[other] for other, words in _WORDS.items() if words[0] == title)
        of_the_job = sum(self.shares[other] for other in _WORDS)
        if of_the_job < thresholds.BOUND_SHARE * (1 - self.shares[causes.PROFILER]):
            return "Mostly unknown", False
        if together < thresholds.BOUND_SHARE * of_the_job:
            return "No one cause dominates", False
        if cause == causes.COMPUTE and of_the_job - together >= thresholds.ROOM_SHARE * of_the_job:
            return "Mostly compute", True
        if cause == causes.LAUNCH and self._is_mostly_queued():
            return "Too many small kernels", True
        if cause == causes.WAIT_RANK and self._waits_for_absent_ranks():
            return "Held up by ranks that are not loaded", True
        is_unsure = not has_a_driver(self.run) or lacks_ranks(self.run, self.lanes[0])
        if cause == causes.DRIVER and is_unsure and not self.lanes[0].is_actor:
            return "Idle between phases", True
        return title, True

    def _subject(self) -> str:
        lane, is_one_of_several = self.lanes[0], self.all_rows["pool"].n_unique() > 1
        is_on_host = all(each.host_only for each in self.lanes)
        noun = "actor" if lane.is_actor else "process" if is_on_host else "device"
        pool = f"{self.pool} " if is_one_of_several or lane.is_actor else ""
        return f"the average {pool}{noun}" if len(self.lanes) > 1 else f"the {pool}{noun}"

    def _doing(self, cause: str) -> str:
        if cause == causes.WAIT_POOL:
            return f"waiting for {self._supplier(self.pool)}"
        if cause == causes.LAUNCH and self._is_mostly_queued():
            return "between kernels that were already queued"
        if cause == causes.WAIT_RANK and self._waits_for_absent_ranks():
            return "waiting in collectives"
        if cause == causes.DRIVER and not has_a_driver(self.run):
            return "with no call to run" if self.lanes[0].is_actor else "idle outside the named ranges"
        if cause == causes.DRIVER and lacks_ranks(self.run, self.lanes[0]):
            return "waiting for the driver or for ranks that are not loaded"
        return _WORDS[cause][1]

    def _waits_for_absent_ranks(self) -> bool:
        """Whether the vendor's timing shows waits that no loaded rank explains, as they
        all waited at once.
        """
        if not (timed := waiting(self.run, (Kind.TRANSIT,))):
            return False
        moving = transferring(self.run, CALLS)
        own = ((lane, timed.get(lane, NO_TIME) - moving.get(lane, NO_TIME)) for lane in self.lanes)
        waits = (time.shifted(-clock_offset_ns(self.run, lane)) for lane, time in own)
        steps = len(mean_steps(self.run)[self.pool].steps)
        return bool(2 * reduce(and_, waits).total_ns > steps * self.rows[causes.WAIT_RANK]["time_ns"])

    def _is_mostly_queued(self) -> bool:
        found = evidence_at(self.run, self.pool, causes.LAUNCH)
        times, own = recorded(self.run, found[0] if found else self.lanes[0])
        return 2 * own.queued.total_ns > times[causes.LAUNCH].total_ns

    def _supplier(self, pool: str) -> str:
        lane = (evidence_at(self.run, pool, causes.WAIT_POOL) or self.lanes)[0]
        steps = Intervals.of(*mean_steps(self.run)[pool][1:])
        waits = recorded(self.run, lane).times[causes.WAIT_POOL] & steps
        times_ns = {name: (time & waits).total_ns for name, time in suppliers_of(self.run, lane).items()}
        most = max(times_ns, key=times_ns.__getitem__)
        stands_out = times_ns[most] >= thresholds.MOSTLY_SHARE * waits.total_ns
        return f"the {most} pool" if stands_out else "other pools"

    def _where(self, cause: str) -> str:
        """Names the call, the timers or the phase that holds most of a cause."""
        row = self.rows[cause]
        if cause == causes.DRIVER and (timers := timers_of_the_step(self.run, row["time_ns"])):
            return f" ({timers})"
        if cause == causes.HOST and (call := self._main_call()):
            return (
                f", mostly in {_short(call.rpartition(' > ')[2] if len(call) > _NAME_CHARACTERS else call)}"
            )
        return f", mostly in {phase}" if (phase := self._main_phase(cause)) else ""

    def _main_call(self) -> str | None:
        """Names the call that holds most of the time behind host work, by instants spread over that time."""
        if not (found := evidence_at(self.run, self.pool, causes.HOST)):
            return None
        lane, count = found[0], thresholds.SAMPLED_GAPS
        steps = Intervals.of(*mean_steps(self.run)[self.pool][1:]).shifted(clock_offset_ns(self.run, lane))
        time = recorded(self.run, lane).times[causes.HOST] & steps
        instants_ns = (np.arange(count) + 0.5) * time.total_ns / count
        rows, hits = np.unique(time.lengths_ns.cumsum().searchsorted(instants_ns), return_counts=True)
        gaps, names = Intervals(time.starts[rows], time.ends[rows]), Counter[str]()
        for call, own in zip(host_activities(self.run, lane, gaps), hits.tolist(), strict=True):
            names.update({call.name: own} if call else {})
        return next((name for name, own in names.items() if own >= thresholds.MOSTLY_SHARE * count), None)

    def _main_phase(self, cause: str) -> str | None:
        row = self.rows[cause]
        holds_most = row["phase"] and len(self.run.phases) > 1 and 2 * row["phase_ns"] > row["time_ns"]
        return _short(row["phase"]) if holds_most else None

    def _main_work(self) -> str:
        if self.lanes[0].is_actor or all(lane.host_only for lane in self.lanes):
            return ""
        shares, is_sampled = class_shares(self.run, self.lanes)
        largest = next((name for name in shares if name != "other"), None)
        parts = [
            (percent(shares[name]), _CLASSES.get(name, f"{name} kernels"))
            for name in dict.fromkeys([largest, "gemm"])
            if name and shares.get(name, 0) >= thresholds.WORTH_SAYING
        ]
        if not parts:
            return ""
        second = "".join(f" and {share} {words}" for share, words in parts[1:])
        is_rough = is_sampled and shares[largest or "gemm"] < 1
        return f"{'about ' if is_rough else ''}{parts[0][0]} of that is {parts[0][1]}{second}"

    def _other_pool(self) -> str:
        """Names the pool that waits longest, summed over its lanes.

        An actor that only coordinates always waits.
        """
        roles = {lane: facts.role for lane in self.run.lanes if lane.is_actor and (facts := ray_facts(lane))}
        sizes = Counter(a.pool for a in self.run.lanes if roles.get(a) not in (Role.ALGORITHM, Role.DRIVER))
        rows = self.all_rows.filter(
            pl.col("pool").is_in(list(sizes.keys() - {self.pool})),
            pl.col("share") >= thresholds.WORTH_SAYING,
            cause=causes.WAIT_POOL,
        )
        row = max(rows.to_dicts(), key=lambda each: each["share"] * sizes[each["pool"]], default=None)
        return f"{row['pool']} waits {percent(row['share'])} for {self._supplier(row['pool'])}" if row else ""

    def _not_the_job(self) -> str:
        cause = max(_NOT_THE_JOB, key=self.shares.__getitem__)
        if self.shares[cause] < thresholds.WORTH_SAYING:
            return ""
        row = self.rows[cause]
        if cause == causes.NOT_CAPTURED and (found := evidence_at(self.run, self.pool, cause)):
            held = recorded(self.run, found[0]).times[cause]
            if 2 * held.time_between(*found[1:]) > row["time_ns"]:
                return f"{percent(row['share'])} is drawn as idle, but " + (
                    "no operator at all was recorded"
                    if found[0].host_only
                    else "launched kernels waited then, behind work that the trace lacks"
                )
        phase = self._main_phase(cause)
        return f"{percent(row['share'])} {_NOT_THE_JOB[cause]}{f' (mostly {phase})' if phase else ''}"


class ClassShares(NamedTuple):
    shares: dict[str, float]  # of compute, the largest first
    is_sampled: bool


def class_shares(run: Run, lanes: list[Lane]) -> ClassShares:
    lane = sorted(lanes, key=lambda each: each.timeline.compute.total_ns)[len(lanes) // 2]
    steps, starts_ns, ends_ns = mean_steps(run)[lane.pool]
    events = sum(capture.summary.events for capture in lane.captures)
    scopes = [Scope(run, (lane,), steps=None if NONE in steps else frozenset(steps.tolist()))]
    if is_large := events > thresholds.EVENTS_SAMPLED:
        start_ns, end_ns = int(starts_ns[len(steps) // 2]), int(ends_ns[len(steps) // 2])
        affordable_ns = lane.timeline.captured.total_ns * thresholds.EVENTS_SAMPLED // events
        count = 1 if affordable_ns >= end_ns - start_ns else thresholds.SAMPLED_WINDOWS
        every_ns = (end_ns - start_ns) // count
        width_ns = min(every_ns, affordable_ns // count)
        firsts_ns = (start_ns + number * every_ns + (every_ns - width_ns) // 2 for number in range(count))
        scopes = [Scope(run, (lane,), (first_ns, first_ns + width_ns)) for first_ns in firsts_ns]
    times_ns = Counter[str]()
    for scope in scopes:
        times_ns.update(dict(by_class(scope).rows.select("name", "total_ns").rows()))
    del times_ns["comm"], times_ns["copy"]
    shares = {name: time_ns / times_ns.total() for name, time_ns in times_ns.most_common() if time_ns}
    return ClassShares(shares, is_large or len(lanes) > 1)
