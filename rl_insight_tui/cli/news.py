"""`--follow` without a terminal: a line for each new step and finding, as `tail -f` would give."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import closing

from rl_insight_tui.analysis.opening import build_run, run_name
from rl_insight_tui.analysis.summary import by_step
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.cli.arguments import load_options
from rl_insight_tui.cli.loading import report_problems
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.findings.rules import find
from rl_insight_tui.loader.follow import Follower
from rl_insight_tui.store.run import Run

_PHASES_NAMED = 3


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


def follow(args: argparse.Namespace) -> int:
    """Runs until it is interrupted, or nobody reads its output."""
    options, name, news = load_options(args), run_name(args.paths), News()
    with closing(Follower(args.paths, options)) as follower:
        print(f"Following {name}; Ctrl-C ends.", file=sys.stderr)
        while True:
            if loaded := follower.poll():
                run = build_run(name, loaded, options)
                report_problems(news.problems(run))
                for line in news.lines(run):
                    print(line, flush=True)
            time.sleep(follower.pause_s)
