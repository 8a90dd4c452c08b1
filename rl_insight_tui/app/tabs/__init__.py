"""The explorer's tables. A new one is a module with a `Tab`, listed here."""

from rl_insight_tui.app.tabs import details, findings, gaps, ops, phases, problems, ranks, steps

TABS = (findings.TAB, phases.TAB, steps.TAB, gaps.TAB, ops.TAB, ranks.TAB, details.TAB, problems.TAB)
