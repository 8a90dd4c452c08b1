"""`--follow` without a terminal: a line for each new step and finding, and when the job stalls or ends."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import closing

from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.job.model import Ending, State
from rl_insight_tui.analysis.job.watch import Watch, ago
from rl_insight_tui.analysis.opening import build_run, run_name
from rl_insight_tui.analysis.summary import by_step
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.cli.arguments import DONE, JOB_FAILED, JOB_STALLED, JOB_STOPPED, load_options
from rl_insight_tui.cli.loading import report_problems
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.findings.rules import find
from rl_insight_tui.loader.follow import Follower
from rl_insight_tui.store.run import Run

_PHASES_NAMED, _SETTLING_S = 3, 2
_STATUSES = {
    State.FINISHED: DONE,
    State.FAILED: JOB_FAILED,
    State.HUNG: JOB_STALLED,
    State.STOPPED: JOB_STOPPED,
}


class News:
    def __init__(self) -> None:
        self._steps: dict[int, str] = {}
        self._findings: dict[tuple[str, tuple[str, ...], str | None], Finding] = {}
        self._problems: set[Problem] = set()

    def problems(self, run: Run) -> list[Problem]:
        new = [p for p in run.problems if p.severity is not Severity.NOTE and p not in self._problems]
        self._problems = set(run.problems)
        return new

    def lines(self, run: Run) -> Iterator[str]:
        """A step comes again if its numbers change, and a finding that no longer holds is taken back."""
        steps = dict(_step_lines(run)) if run.drawn_lanes else {}
        yield from (line for step, line in steps.items() if self._steps.get(step) != line)
        findings = {(f.kind, f.lanes, f.phase): f for f in (find(run) if run.drawn_lanes else [])}
        for key, finding in self._findings.items():
            if key not in findings:
                yield f"withdrawn: {finding.kind.replace('_', ' ')}: {finding.message}"
        for key, finding in findings.items():
            if key not in self._findings or self._findings[key].steps != finding.steps:
                yield f"finding: {finding.kind.replace('_', ' ')}: {finding.message}"
        if run.drawn_lanes and not steps:
            yield f"{plural(len(run.captures), 'capture')} on {plural(len(run.lanes), 'lane')}, no steps"
        self._steps, self._findings = steps, findings


def _step_lines(run: Run) -> Iterator[tuple[int, str]]:
    lanes = dict(run.spans.select("step", "lane").unique().group_by("step").len().iter_rows())
    for row in by_step(run.step_spans).iter_rows(named=True):
        longest = sorted(row["phases"] or [], key=lambda phase: -phase["duration_ns"])[:_PHASES_NAMED]
        phases = "".join(f", {phase['phase']} {duration(phase['duration_ns'])}" for phase in longest)
        took = f"{duration(row['duration_ns'])} on {plural(lanes[row['step']], 'lane')}"
        yield row["step"], f"step {'~' * row['inferred']}{row['step']}: {took}{phases}"


class Fate:
    """Says when the job stalls, goes on or ends, each once."""

    def __init__(self) -> None:
        self._watch, self._ending = Watch(), Ending()
        self._told: object = None
        self._is_stalled, self._changed_s = False, 0.0

    def update(self, run: Run, now_s: float) -> None:
        self._watch.update(run, now_s)
        if (found := ending(run)).message != self._ending.message:
            self._changed_s = now_s
        self._ending = found

    def lines(self, now_s: float) -> Iterator[str]:
        found, was_stalled = self._ending, self._is_stalled
        has_ended = found.state.is_bad or found.state is State.FINISHED
        self._is_stalled = not has_ended and self._watch.is_stalled(now_s)
        # The length of a silent hang grows with each line, and is no news.
        told = (found.state, found.cause, found.step, found.ranks) if has_ended else None
        if told and told != self._told and self._has_settled(now_s):
            self._told = told
            yield f"{found.state}: {found.message}"
        elif self._is_stalled and not was_stalled:
            yield f"stalled: no step for {ago(self._watch.quiet_s(now_s) or 0)}"
        elif not (told or self._is_stalled) and (was_stalled or self._told):
            self._told = None
            yield "running: the job goes on"

    def _has_settled(self, now_s: float) -> bool:
        """A dying job prints its errors over a few seconds, and the first may be an echo."""
        return now_s - self._changed_s >= _SETTLING_S

    def status(self, now_s: float) -> int | None:
        """The exit status, once the job has ended or stalled. A launcher may yet restart a failed rank."""
        if (
            self._told
            and self._has_settled(now_s)
            and (self._ending.is_sure or self._watch.is_stalled(now_s))
        ):
            return _STATUSES.get(self._ending.state)
        return JOB_STALLED if self._is_stalled else None


def follow(args: argparse.Namespace) -> int:
    """Runs until it is interrupted or nobody reads its output, or with --exit-at-end until the job ends."""
    options, name, news, fate = load_options(args), run_name(args.paths), News(), Fate()
    with closing(Follower(args.paths, options)) as follower:
        print(f"Following {name}; Ctrl-C ends.", file=sys.stderr)
        while True:
            lines: list[str] = []
            if loaded := follower.poll():
                run = build_run(name, loaded, options)
                report_problems(news.problems(run))
                fate.update(run, time.time())
                lines += news.lines(run)
            for line in (*lines, *fate.lines(now_s := time.time())):
                print(line, flush=True)
            if args.exit_at_end and (status := fate.status(now_s)) is not None:
                return status
            time.sleep(follower.pause_s)
