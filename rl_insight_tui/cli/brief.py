"""`triage --brief`: the main things in a few kB of JSON, with the commands that dig further."""

import argparse
import shlex
from collections.abc import Iterator
from typing import Any

from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.series.steps import pooled_step_ns, step_times
from rl_insight_tui.assemble.runs import UNRELATED
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import number_ranges
from rl_insight_tui.cli.arguments import same_run_command
from rl_insight_tui.findings.model import Course
from rl_insight_tui.frameworks.registry import UNKNOWN
from rl_insight_tui.report.ending import ending_json
from rl_insight_tui.report.names import cut_short
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.store.run import Run

_MOST_FINDINGS, _MOST_EVIDENCE, _MOST_PROBLEMS, _MOST_RANKS = 5, 3, 3, 16
_MOST_CHARACTERS = 400  # of a message that may list files or ranks
_OF_A_FINDING = ("kind", "phase", "share", "saves_ns", "is_ceiling", "message", "hint")


def _with_few_ranks(found: dict[str, Any]) -> dict[str, Any]:
    return {"ranks": found["ranks"][:_MOST_RANKS], "rank_count": len(found["ranks"])}


def brief(args: argparse.Namespace, run: Run, full: dict[str, Any]) -> dict[str, Any]:
    """Takes from the full document, so the two never disagree."""
    # It is often passed on, so a log's own lines are in it only when asked for.
    end, findings = ending_json(ending(run), with_text=args.quote), full["findings"]
    problems = [each for each in run.problems if each.severity is not Severity.NOTE]
    framework = run.log.framework if run.log else run.framework
    return {
        "name": run.name,
        "framework": None if framework is UNKNOWN else framework.name,
        "usual_step_ns": (pooled_step_ns(run) or step_times(run).usual_ns) if run.drawn_lanes else None,
        "verdict": full["verdict"],
        "ending": end | _with_few_ranks(end) | {"evidence": end["evidence"][:_MOST_EVIDENCE]},
        "findings": [
            {key: each[key] for key in _OF_A_FINDING}
            | _with_few_ranks(each)
            | {"first_step": min(each["steps"], default=None), "last_step": max(each["steps"], default=None)}
            for each in findings[:_MOST_FINDINGS]
        ],
        "finding_count": len(findings),
        "problems": [
            {"path": each.path, "kind": each.kind, "message": cut_short(each.message, _MOST_CHARACTERS)}
            for each in problems[:_MOST_PROBLEMS]
        ],
        "problem_count": len(problems),
        "next": [{"command": shlex.join(words), "tells": tells} for words, tells in _next(args, run)],
    }


def _next(args: argparse.Namespace, run: Run) -> Iterator[tuple[list[str], str]]:
    program, *same = same_run_command(args)
    paths = [word for word in same if not word.startswith("--")]

    def command(name: str, *flags: str) -> list[str]:
        return [program, name, *same, *flags, "--json"]

    if "-" in paths:  # What was piped cannot be read again.
        return
    if any(problem.kind == UNRELATED for problem in run.problems):
        yield [program, "runs", *paths, "--json"], "the other runs under these paths"
    if any(problem.severity is not Severity.NOTE and problem.kind != UNRELATED for problem in run.problems):
        yield command("info"), "every problem with the files"
    steps = step_times(run).steps.tolist() if run.drawn_lanes else []
    findings = Subject(run).findings[:_MOST_FINDINGS]
    changed = next((each for each in findings if each.course is not Course.STEADY and each.steps), None)
    if changed and len(paths) == 1 and not args.steps:
        slow = range(min(changed.steps), max(changed.steps) + 1)
        slow = slow if changed.course is not Course.SPIKE else slow[:1]
        others = [step for step in steps if step < slow[0]] or [step for step in steps if step > slow[-1]]
        if others:
            parts = f"--before=steps={others[0]}-{others[-1]}", f"--after=steps={number_ranges(slow)}"
            yield command("diff", *parts), "what grew in the slow steps"
    if run.has_states:
        blamed = next((each for each in findings if each.kind == "straggler" and each.ranks), None)
        if blamed and not args.ranks:
            ranks = number_ranges(blamed.ranks[:_MOST_RANKS])
            yield command("whatif", f"--fix-rank={ranks}"), "the step if the slow ranks kept pace"
        yield command("summary", "--by=class"), "the device's time by class of kernel"
        yield command("gaps", "--top=10"), "the longest idle gaps, with their causes"
    if run.drawn_lanes:
        yield command("summary", "--by=phase"), "the time of each phase"
    if run.log and run.log.kept:
        yield [program, "metrics", *same], "every logged key, with its range and trend (as text)"
    yield command("triage"), "the full document, with the account and every finding"
