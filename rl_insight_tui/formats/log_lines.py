"""What the readers of training logs share: their lines, and one row for each step."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.streams import DamagedStream, read_pieces

_MAX_LINE_BYTES = 64_000_000


def lines_of(path: Path, problems: ProblemLog) -> Iterator[bytes]:
    """Each with its line end, so that a last one that was cut shows."""
    rest = b""
    try:
        for piece in read_pieces(path):
            *lines, rest = (rest + piece).splitlines(keepends=True)
            yield from lines
            if len(rest) > _MAX_LINE_BYTES:
                problems.add("over_limit", "a line of over 64 MB was left out", Severity.LOSS)
                rest = b""
    except DamagedStream as error:
        problems.add(error.kind, f"{error}; what comes before was read", Severity.LOSS)
    if rest:
        yield rest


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
