"""How a run ended, as the first thing that its report says."""

from collections.abc import Iterator
from typing import Any

from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.job.model import Ending
from rl_insight_tui.report.document import Block, Sentence
from rl_insight_tui.report.hang import hang_json
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.store.run import Run


def lead(subject: Subject) -> Iterator[Block]:
    if (found := ending(subject.run)).state.is_bad:
        yield Sentence(found.message, "verdict")


def ending_json(found: Ending) -> dict[str, object]:
    keys = ("state", "cause", "step", "phase", "ranks", "message")
    evidence = [{"path": each.path, "line": each.line, "text": each.what} for each in found.evidence]
    return {key: getattr(found, key) for key in keys} | {"evidence": evidence}


def with_job(run: Run, verdict: dict[str, Any] | None) -> dict[str, Any]:
    """The JSON of the job, with the verdict on time, if there is one, behind a bad ending."""
    found = ending(run)
    if verdict is None:
        verdict = {"cause": found.cause, "share": None, "message": found.message, "pool": None}
    elif found.state.is_bad:
        verdict = verdict | {"message": f"{found.message} {verdict['message']}"}
    return {"verdict": verdict, "ending": ending_json(found), "stands": hang_json(run)}
