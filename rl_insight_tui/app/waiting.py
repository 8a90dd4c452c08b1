"""The header of a run that has loaded and has no lanes: it is awaited, or it holds only tables."""

from rich.text import Text

from rl_insight_tui.app.bars import Header
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import plural
from rl_insight_tui.render import palette


class WaitingHeader(Header):
    def text(self, width: int) -> Text:
        run = self.session.run
        if run.lanes or self.session.progress is not None:
            return super().text(width)
        state = "no timeline in these files" if run.attachments else "waiting for profiles or logs…"
        text = Text.assemble((run.name, palette.STRONG), f" · {state}")
        if serious := sum(problem.severity is not Severity.NOTE for problem in run.problems):
            text.append(f"  {plural(serious, 'problem')}", palette.ALERT)
        return text
