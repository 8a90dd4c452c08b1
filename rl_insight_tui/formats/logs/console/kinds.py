"""The kinds of console line that are read, besides the steps. A new one is a module and an entry here."""

from rl_insight_tui.formats.logs.console.bars import BARS
from rl_insight_tui.formats.logs.console.engines import ENGINES
from rl_insight_tui.formats.logs.console.errors import ERRORS
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.logs.console.milestones import MILESTONE_LINES, WANDB_LINES
from rl_insight_tui.formats.logs.console.settings import SETTING_LINES
from rl_insight_tui.formats.logs.console.stacks import PRINTED_STACKS

KINDS: tuple[LineKind, ...] = (
    BARS,
    ERRORS,
    MILESTONE_LINES,
    WANDB_LINES,
    ENGINES,
    SETTING_LINES,
    PRINTED_STACKS,
)
