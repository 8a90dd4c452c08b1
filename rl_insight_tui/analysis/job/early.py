"""How a long console ends, from its last lines alone, to be shown while the rest is read."""

from contextlib import suppress

from rl_insight_tui.analysis.job.ending import job_ending
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.assemble.logs.runs import logged_runs
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import printable
from rl_insight_tui.loader.discovery.survey import SourceVersion
from rl_insight_tui.loader.tails import last_lines


def early_ending(found: SourceVersion) -> str | None:
    """It names no rank and no line, since an earlier error may yet turn out to be the cause."""
    with suppress(InputError, OSError):
        for run in logged_runs(last_lines(found), (), [])[-1:]:
            ending = job_ending(run.job)
            if ending.state is not State.UNKNOWN:
                step = "" if ending.step is None or not run.has_steps else f" in step {ending.step}"
                why = (
                    f" ({ending.brief})" if ending.state.is_bad and ending.brief and not ending.ranks else ""
                )
                name = printable(found.source.path.name)
                return f"By the last lines of {name}: {ending.state.value}{step}{why}. Reading the rest…"
    return None
