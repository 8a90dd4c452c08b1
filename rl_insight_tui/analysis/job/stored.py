"""The job of a reopened export, which comes already judged."""

from dataclasses import replace
from pathlib import Path

from rl_insight_tui.analysis.job.model import Ending, Evidence, State
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.formats.exported.job import JOB, StoredJob, StoredLaunch
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.store.job import Job


@memoize
def stored_job(job: Job) -> tuple[Source, StoredJob] | None:
    files = (held for launch in job.launches for held in launch.files)
    return next(
        ((held.source, each) for held in files for each in held.read(JOB, StoredJob) if each.launches), None
    )


def stored_endings(job: Job) -> list[Ending]:
    found = stored_job(job)
    return [_ending(found[0], each) for each in found[1].launches] if found else []


def _ending(source: Source, stored: StoredLaunch) -> Ending:
    evidence = tuple(
        Evidence(replace(source, path=Path(each.file), files=()), each.what, each.line, rank=each.rank)
        for each in stored.evidence
    )
    return Ending(
        next((each for each in State if each == stored.state), State.UNKNOWN),
        stored.cause,
        stored.step,
        stored.phase,
        tuple(stored.ranks),
        stored.message,
        stored.brief,
        evidence,
        stored.checkpoint,
        stored.advice,
        tuple(stored.commands),
        tuple(stored.notes),
        tuple(stored.survived),
        stored.memory_limit_bytes,
    )
