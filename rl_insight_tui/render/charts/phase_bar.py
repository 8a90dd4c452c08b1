"""A log's account as a bar. Timers cannot tell work from waiting, so it is divided by phase."""

from collections.abc import Iterator

import polars as pl
from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.render import palette
from rl_insight_tui.render.palette import PhaseColours

_LEAST_CELLS, _POOL_CELLS = 10, 16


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
    """A line for each pool, with its name if there are several, and the length of its step."""
    pools = rows.partition_by("pool")
    names = [f"{own['pool'][0][:_POOL_CELLS]} " * (len(pools) > 1) for own in pools]
    labels = [name + duration(int(own["time_ns"].sum())) for name, own in zip(names, pools, strict=True)]
    margin = max(map(len, labels), default=0) + 1
    for label, own in zip(labels, pools, strict=True):
        yield Text(label.ljust(margin)) + _bar(own, colours, max(_LEAST_CELLS, width - margin))
