"""A job as an export stores it. Its endings are in our own words, so no console text leaves with them."""

from rl_insight_tui.analysis.job.ending import endings
from rl_insight_tui.analysis.job.goodput import goodput
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.base.privacy import public_path, public_text
from rl_insight_tui.formats.exported.job import StoredEvidence, StoredHours, StoredJob, StoredLaunch
from rl_insight_tui.store.run import Run


def job_to_store(run: Run) -> StoredJob:
    spent = goodput(run.job)
    launches = [
        StoredLaunch(
            *life,
            # Whoever opens it later cannot know whether the job still runs.
            (State.UNKNOWN if each.state is State.RUNNING else each.state).value,
            each.cause,
            each.step,
            each.phase,
            list(each.ranks),
            public_text(run.paths, each.message),
            each.brief,
            [
                StoredEvidence(public_path(run.paths, e.path), public_text(run.paths, e.what), e.line, e.rank)
                for e in each.evidence
            ],
            each.checkpoint,
            each.advice,
            list(each.commands),
            list(each.notes),
            list(each.survived),
            each.memory_limit_bytes,
        )
        for life, each in zip(spent.launches, endings(run.job), strict=True)
    ]
    hours = [StoredHours(*row) for row in spent.rows]
    rest = spent.planned_steps, spent.steps_left, spent.left_ns
    return StoredJob(launches, hours, spent.has_clock, *rest, spent.interval_advice)
