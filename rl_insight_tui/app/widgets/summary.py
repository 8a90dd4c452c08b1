"""The answer, above the lanes: the verdict, and the account of each pool as a bar."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from rich.text import Text
from textual.strip import Strip

from rl_insight_tui.analysis.job.ending import job_ending
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables import ending, why
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.findings import glossary
from rl_insight_tui.findings.steps.one_step import step_sentence
from rl_insight_tui.findings.verdict import leading_finding
from rl_insight_tui.render import palette
from rl_insight_tui.render.bars import bar_lines
from rl_insight_tui.render.screen import TALL_LINES, WIDE_CELLS
from rl_insight_tui.report.document import Bars, Sentence
from rl_insight_tui.report.names import with_short_names
from rl_insight_tui.report.subject import triage_of
from rl_insight_tui.report.triage import top_of_report
from rl_insight_tui.store.run import Run

_LINES_FOR_A_BAR = 12  # of the screen
_OTHER_LINES = 10  # for the header, the smallest picture, and what frames it and the tables
_LEAD_CHARACTERS = 40


def with_lead(sentence: str) -> Text:
    """Returns a sentence in which what comes before the colon stands out."""
    text = Text(sentence)
    text.stylize(palette.STRONG, 0, sentence.find(":", 0, _LEAD_CHARACTERS) + 1)
    return text


class _Top(NamedTuple):
    first_advice: list[Text]  # of the row that the explorer opens on
    advice: list[Text]
    verdicts: list[str]
    bars: list[Bars]


def _top(run: Run) -> _Top:
    glossary.look_up("")  # Its files are read here, and not in the frame that shows the first finding.
    of_ending, of_findings = ending.advice_of(run), why.advice_of(run) if run.drawn_lanes else []
    blocks = top_of_report(run).blocks
    verdicts = [each.plain for each in blocks if isinstance(each, Sentence) and each.role == "verdict"]
    bars = [each for each in blocks if isinstance(each, Bars)]
    if job_ending(run.job).state.is_bad and run.is_log_only and not triage_of(run).findings:
        verdicts = verdicts[:1]  # The other would only say how a step divides, as the bar does.
    return _Top(
        of_ending or of_findings[leading_finding(run) if run.drawn_lanes else 0 :][:1],
        of_ending + of_findings,
        verdicts,
        bars,
    )


class Summary(LineWidget):
    DEFAULT_CSS = "Summary { height: 0; }"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._job: Job[_Top] = Job(session.jobs)
        self.reads_on = False  # once the user has left the first row, the tables make room for any advice
        self.advice_lines = 0  # that the longest finding takes beside its table, on a narrow screen

    @property
    def gives_way(self) -> bool:
        """Whether the summary gives up its lines.

        On a low screen it does so to an opened lane or to large tables.
        """
        panes = self.session.panes
        needs_room = bool(self.session.arrangement.opened) or panes.table_size != "normal"
        return panes.height < TALL_LINES and (needs_room or panes.height < _LINES_FOR_A_BAR)

    @property
    def _is_stepless(self) -> bool:
        """Whether the job left only an error or dumps. It has a verdict all the same."""
        return bool(self.session.run.job.launches and not self.session.run.drawn_lanes)

    @property
    def _step_asked_about(self) -> int | None:
        """Returns the logged step under the cursor, unless that is the newest, where the explorer opens."""
        session, log = self.session, self.session.run.log
        if not (log and log.kept and session.run.is_log_only and session.rows):
            return None
        index = session.lane.spans.index_at(session.view.cursor_ns)
        if index is None or session.view.cursor_ns == session.run.start_ns:
            return None
        step = int(session.lane.spans.step[index])
        return None if step == log.steps[log.kept[-1]] else step

    def depends_on(self) -> Hashable:
        session = self.session
        run = session.run
        is_judged = self._is_stepless or (session.rows and not run.spans.is_empty())
        if is_judged and not session.banner and session.loading.progress is None:
            self._job.get(run, lambda report: _top(run))
        return (
            bool(session.rows),
            id(self._job.latest),
            self._job.error,
            self.gives_way,
            self.reads_on,
            self._step_asked_about,
            session.panes.height,
            id(session.banner),
        )

    def draw(self) -> Iterator[Strip]:
        banner, width, lines = self.session.banner, self.session.panes.width - 2, []
        self.advice_lines = 0
        if banner:
            titles = banner.titles[1:] if Text("  ").join(banner.titles).cell_len > width else []
            lines = [*titles, *(line for text in banner.lines for line in self.wrapped(text, width))]
        elif (self.session.rows or self._is_stepless) and not self.gives_way:
            lines = self._lines(width)
        yield from (self.strip(Text.assemble(" ", line)) for line in lines)

    def _lines(self, width: int) -> list[Text]:
        """Returns the verdict and the bars. While a followed run is judged anew, the last verdict stays."""
        if self._job.latest is None:
            return [Text(self._job.error or "Working out where the time goes…", palette.DIM), Text()]
        first_advice, advice, verdicts, blocks = self._job.latest
        advice = advice if self.reads_on else first_advice
        if width + 2 < WIDE_CELLS:
            cells = width - 1 - why.FINDINGS.cells_of(width + 2)
            self.advice_lines = max((len(self.wrapped(text, cells)) for text in advice), default=0)
        lines = [line for verdict in verdicts for line in self.wrapped(with_lead(verdict), width)]
        step, log = self._step_asked_about, self.session.run.log
        if log and step is not None and (sentence := step_sentence(log, step)):
            own = self.wrapped(Text(with_short_names(self.session.run, sentence)), width)
            # It is padded, so that the chart below keeps its place.
            lines = [*own, *[Text()] * (len(lines) - len(own))]
        bars, height = [line for each in blocks for line in bar_lines(each, width)], self.session.panes.height
        room = (
            height - _OTHER_LINES - len(lines) - self.advice_lines
        )  # The advice matters more than the bars.
        return [*lines, *bars[: max(0, min(height // _LINES_FOR_A_BAR, room))]]
