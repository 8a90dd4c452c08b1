"""How each launch of a job ended."""

from rl_insight_tui.analysis.job import hang
from rl_insight_tui.analysis.job.model import Blame, Ending, State
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.store.job import Job, Launch
from rl_insight_tui.store.run import Run


def _blame(launch: Launch) -> Blame | None:
    """What the dumps and stacks among the launch's files say, if it has any."""
    return hang.blame(launch)


@once_each
def endings(job: Job) -> list[Ending]:
    """The ending of each launch. It needs no built run, so a list of runs can ask for each."""
    return [_ending_of(launch) for launch in job.launches]


def job_ending(job: Job) -> Ending:
    return endings(job)[-1] if job.launches else Ending()


def ending(run: Run) -> Ending:
    """The ending of a run's last launch. Traces alone leave it unknown."""
    return job_ending(run.job)


def _ending_of(launch: Launch) -> Ending:
    if not (blame := _blame(launch)) or not blame.is_stuck:
        return Ending()
    step = int(launch.steps[-1]) + 1 if len(launch.steps) else None
    message = f"It hung{'' if step is None else f' in step {step}'}. {blame.message}"
    return Ending(State.HUNG, "collective", step, None, blame.ranks, message, "hung", blame.evidence)
