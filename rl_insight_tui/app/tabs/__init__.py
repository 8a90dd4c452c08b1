"""The explorer's tables. A new one is a module with a `Tab`, listed under its question here."""

from rl_insight_tui.app.tabs import (
    account,
    experts,
    findings,
    gaps,
    memory,
    modules,
    peers,
    phases,
    problems,
    ranks,
    resources,
    steps,
    timers,
    views,
)
from rl_insight_tui.app.tabs.tab import Question

_AMONG_RANKS = [tab for name, tab in views.TABS.items() if name == "collective"]
_OPS, *_INSIDE = (tab for tab in views.TABS.values() if tab not in _AMONG_RANKS)
QUESTIONS = (
    Question(
        "Why",
        (findings.TAB, account.TAB),
        "This run has no times to account for.",
        ("Phases", "Steps", "Ops", "Classes"),
    ),
    Question("Time", (phases.TAB, steps.TAB, timers.TAB, gaps.TAB), "This run has no times."),
    Question("Ranks", (ranks.TOTALS, *_AMONG_RANKS, ranks.NOW), "This run has no lanes."),
    Question(
        "Kernels", (_OPS, peers.TAB, *_INSIDE), "Kernels come from a profiler's trace, and this run has none."
    ),
    Question(
        "Model",
        (memory.TAB, modules.TAB, experts.TAB),
        "This run recorded no memory (profile_memory), no modules (with_stack) and no expert loads.",
    ),
    Question("Run", (resources.TAB, problems.TAB), ""),
)
FORMER_TITLES = {"Ranks": "Now"}  # as views that were shared by earlier releases name them
