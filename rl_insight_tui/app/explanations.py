"""What a row of a table means, in words: for the pane beside it, and for the help."""

from collections.abc import Iterable
from functools import partial

from rich.text import Text

from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import TableSpec
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.findings import glossary
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline.rows import TrackRow
from rl_insight_tui.report.document import Column, Row
from rl_insight_tui.report.names import short_name


def _with_short_name(term: str) -> str:
    return term if short_name(term) == term else f"{short_name(term)} ({term})"


def meanings(terms: Iterable[str | None]) -> list[Text]:
    """Returns a paragraph for each term. Terms that share a text share a paragraph."""
    known = grouped(dict.fromkeys(filter(None, terms)), partial(glossary.paragraph, is_timer=False))
    return [
        Text.assemble((f"{', '.join(map(_with_short_name, own))}: ", palette.STRONG), (text, palette.DIM))
        for text, own in known.items()
        if text
    ]


def about_row(spec: TableSpec, row: Row, hidden: Iterable[Column], terms: Iterable[str | None]) -> list[Text]:
    """Returns paragraphs about a row, the most telling first.

    `hidden` are the columns that found no room in the table.
    """
    explained = spec.explain(row) if spec.explain else Text()
    own, *general = explained.split(allow_blank=True)
    values = [(column.title, column.cell(row).plain.strip()) for column in hidden]
    rest = Text(" · ").join(
        Text.assemble((f"{title} ", palette.DIM), value)
        for title, value in values
        if title and value not in ("", "-") and value.rstrip("…") not in explained.plain
    )
    return [*filter(None, (own, rest, *general)), *meanings(terms)]


def about_cursor(session: Session) -> list[Text]:
    lane, time_ns = session.lane, session.time_ns
    if isinstance(session.row, TrackRow):
        return meanings(["track", "kernel", "op", "range", "self"])
    if own := meanings([session.row_key.partition(":")[0]]):  # a counter's row, say
        return own
    if (index := lane.spans.index_at(time_ns)) is None:
        return meanings(["not captured"])
    phase = session.run.phase_name(int(lane.spans.phase[index])) or "no phase"
    return meanings([phase, lane.timeline.state_at(time_ns) if lane.has_states else "phase only"])
