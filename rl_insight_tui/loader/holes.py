"""Bounds how finely lost records cut a run up. Each hole is a span, and most analyses go by spans."""

from dataclasses import replace

from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.loader.capture import Capture

MAX_HOLES = 10_000  # in a run
MIN_HOLES = 4  # that a capture keeps, however many captures have some


def with_few_holes(captures: list[Capture]) -> tuple[list[Capture], list[Problem]]:
    """Captures with fewer holes than their even share of the limit keep them all."""
    counts = sorted(capture.digest.holes for capture in captures)
    left = MAX_HOLES
    for position, count in enumerate(counts):
        if count > (share := left // (len(counts) - position)):
            break
        left -= count
    else:
        return captures, []
    limit = max(share, MIN_HOLES)
    # An export holds only the holes that its run kept.
    over = [c for c in captures if c.digest.holes > limit and not c.digest.identity.export_origin]
    message = (
        f"lost records leave more than the limit of {MAX_HOLES:,} holes in the run, so each such capture "
        f"keeps {limit:,}; the shortest stretches between them count as not captured too"
    )
    problems = [Problem(first.path, "many_holes", len(over), message, Severity.WARNING) for first in over[:1]]
    limited = {capture: replace(capture, max_holes=limit) for capture in over}
    return [limited.get(capture, capture) for capture in captures], problems
