"""The explorer's tables. A new one is a module with a `TableSpec`, listed under its tab here."""

from rl_insight_tui.app.tables import (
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
from rl_insight_tui.app.tables.spec import Tab

_AMONG_RANKS = [spec for name, spec in views.TABLES.items() if name == "collective"]
_OPS, *_INSIDE = (spec for spec in views.TABLES.values() if spec not in _AMONG_RANKS)
TABS = (
    Tab(
        "Why",
        (findings.TABLE, account.TABLE),
        "This run has no times to account for.",
        ("Phases", "Steps", "Ops", "Classes", "Memory", "Problems", "Resources"),
    ),
    Tab("Time", (phases.TABLE, steps.TABLE, timers.TABLE, gaps.TABLE), "This run has no times."),
    Tab("Ranks", (ranks.TOTALS, *_AMONG_RANKS, ranks.NOW), "This run has no lanes."),
    Tab(
        "Kernels",
        (_OPS, peers.TABLE, *_INSIDE),
        "Kernels come from a profiler's trace, and this run has none.",
    ),
    Tab(
        "Model",
        (memory.TABLE, modules.TABLE, experts.TABLE),
        "This run recorded no memory (profile_memory), no modules (with_stack) and no expert loads.",
    ),
    Tab("Run", (resources.TABLE, problems.TABLE), ""),
)
FORMER_TITLES = {"Ranks": "Now"}  # as views that were shared by earlier releases name them
