"""What the readers of training logs share: their lines, and one row for each step."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.io.text import lines


def lines_of(path: Path, problems: ProblemLog) -> Iterator[str]:
    return lines(path, lambda kind, message: problems.add(kind, message, Severity.LOSS))


def latest_attempts(
    rows: Sequence[tuple[int, dict[str, float]]], problems: ProblemLog
) -> dict[int, dict[str, float]]:
    """One row for each step, in order. A run that resumes from a checkpoint does some steps again."""
    by_step: dict[int, dict[str, float]] = {}
    for step, row in rows:
        if step in by_step and by_step[step].keys().isdisjoint(row):  # one step on two lines
            row = by_step[step] | row
        elif by_step.get(step, row) != row:
            message = f"step {step} comes again, as after a restart; the last attempt of such steps is used"
            problems.add("repeated_step", message, Severity.WARNING)
        by_step[step] = row
    return dict(sorted(by_step.items()))
