"""A log's account as a bar. Timers cannot tell work from waiting, so it is divided by phase."""

from collections.abc import Iterator

import polars as pl
from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.base.text import percent
from rl_insight_tui.render import palette
from rl_insight_tui.render.account import account_bars
from rl_insight_tui.render.palette import PhaseColours


def phase_parts(rows: pl.DataFrame) -> list[tuple[str | None, str, int]]:
    """One pool's ACCOUNT rows as phase, name and time, the longest first."""
    waits = (pl.col("cause") == causes.WAIT_POOL).all()
    parts = rows.group_by("phase", maintain_order=True).agg(pl.sum("time_ns"), waits)
    return [
        (phase, "waiting for " * bool(phase and is_wait) + palette.short_name(phase or "untimed"), time_ns)
        for phase, time_ns, is_wait in parts.sort("time_ns", descending=True, maintain_order=True).rows()
    ]


def _bar(rows: pl.DataFrame, colours: PhaseColours, cells: int) -> Text:
    bar, done_ns, whole_ns = Text(), 0, max(1, int(rows["time_ns"].sum()))
    for phase, name, time_ns in phase_parts(rows):
        done_ns += time_ns
        own, share = round(done_ns / whole_ns * cells) - bar.cell_len, percent(time_ns, whole_ns)
        label = next((text for text in (f"{name} {share}", name, share) if cell_len(text) + 2 <= own), "")
        # The edge parts it from its neighbour where there is no colour.
        part = Text(f"▏{label}" if own else "", colours.ink(phase) + Style(reverse=True))
        part.align("left", own)
        bar.append_text(part)
    return bar


def phase_bars(rows: pl.DataFrame, colours: PhaseColours, width: int) -> Iterator[Text]:
    return account_bars(rows, width, lambda own, cells: _bar(own, colours, cells))
