"""The explorer's tables. A new one is a module with a `Tab`, listed here."""

from rl_insight_tui.app.tabs import (
    details,
    experts,
    findings,
    gaps,
    memory,
    modules,
    ops,
    phases,
    problems,
    ranks,
    resources,
    steps,
    timers,
)

TABS = (
    findings.TAB,
    phases.TAB,
    steps.TAB,
    timers.TAB,
    gaps.TAB,
    ops.TAB,
    memory.TAB,
    experts.TAB,
    modules.TAB,
    resources.TAB,
    ranks.TAB,
    details.TAB,
    problems.TAB,
)
