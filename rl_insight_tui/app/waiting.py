"""The header of a run that is followed, and holds nothing yet."""

from rich.text import Text

from rl_insight_tui.app.bars import Header
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import plural
from rl_insight_tui.render import palette


class WaitingHeader(Header):
    def text(self, width: int) -> Text:
        run = self.session.run
        if run.lanes or run.attachments or self.session.progress is not None:
            return super().text(width)
        text = Text.assemble((run.name, palette.STRONG), " · waiting for profiles or logs…")
        if serious := sum(problem.severity is not Severity.NOTE for problem in run.problems):
            text.append(f"  {plural(serious, 'problem')}", palette.ALERT)
        return text
