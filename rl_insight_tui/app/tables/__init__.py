"""The explorer's tables. A new one is a `TableSpec` in its tab's module, listed under that tab here."""

from rl_insight_tui.app.tables import ending, kernels, model, ranks, run, time, why
from rl_insight_tui.app.tables.spec import Tab

_OPS, *_INSIDE = kernels.view_tables("Kernels")

TABS = (
    Tab(
        "Why",
        (ending.HANG, ending.ENDING, why.FINDINGS, why.ACCOUNT),
        "This run has no times to account for.",
    ),
    Tab("Time", (time.PHASES, time.TIMERS, time.STEPS, time.GAPS), "This run has no times."),
    Tab(
        "Ranks",
        (ranks.TOTALS, *kernels.view_tables("Ranks"), ranks.NOW),
        "Ranks come from a profiler's traces, and this run has none.",
    ),
    Tab(
        "Kernels",
        (_OPS, kernels.PEERS, *_INSIDE),
        "Kernels come from a profiler's trace, and this run has none.",
    ),
    Tab(
        "Model",
        (model.MEMORY, model.LOGGED_MEMORY, model.MODULES, model.EXPERTS),
        "This run recorded no memory (profile_memory), no modules (with_stack) and no expert loads.",
    ),
    Tab("Run", (run.RESOURCES, run.PROBLEMS), run.NO_PROBLEMS),
)
OF_A_LOG = {"Account": "Timers", "Phases": "Timers"}  # The timers say all that those would.
FORMER_TITLES = {"Ranks": "Now"}  # as views that were shared by earlier releases name them
