"""The triage of a run, which several panes ask for at once from their own threads."""

import threading

from rl_insight_tui.base.memo import once_each
from rl_insight_tui.findings.triage import Triage, triage
from rl_insight_tui.store.run import Run

_once = once_each(triage)
_one_at_a_time = threading.Lock()


def triage_of(run: Run) -> Triage:
    with _one_at_a_time:
        return _once(run)
