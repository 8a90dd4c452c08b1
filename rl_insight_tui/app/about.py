"""What a row of a table means, in words: for the pane beside it, and for the help."""

from collections.abc import Iterable

from rich.text import Text

from rl_insight_tui.analysis import glossary
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import TableSpec
from rl_insight_tui.render import palette
from rl_insight_tui.render.tables.table import Column, Row


def meanings(terms: Iterable[str | None]) -> list[Text]:
    known = {term: glossary.paragraph(term, is_timer=False) for term in terms if term}
    return [
        Text.assemble((f"{term}: ", palette.STRONG), (text, palette.DIM))
        for term, text in known.items()
        if text
    ]


def about_row(spec: TableSpec, row: Row, hidden: Iterable[Column] = ()) -> list[Text]:
    """Paragraphs, the most telling first. `hidden` are the columns that found no room in the table."""
    own = spec.explain(row) if spec.explain else Text()
    values = [(column.title, column.cell(row).plain.strip()) for column in hidden]
    rest = Text(" · ").join(
        Text.assemble((f"{title} ", palette.DIM), value)
        for title, value in values
        if title and value not in ("", "-") and value.rstrip("…") not in own.plain
    )
    return [*filter(None, (own, rest)), *meanings(spec.terms(row))]


def about_cursor(session: Session) -> list[Text]:
    lane, time_ns = session.lane, session.time_ns
    if (index := lane.spans.index_at(time_ns)) is None:
        return meanings(["not captured"])
    phase = session.run.phase_name(int(lane.spans.phase[index])) or "no phase"
    return meanings([phase, lane.timeline.state_at(time_ns) if lane.has_states else "phase only"])
