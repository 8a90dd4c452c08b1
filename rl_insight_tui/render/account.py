"""The account as a stacked bar and as a table. Each cause has a glyph, so neither needs colour."""

from collections.abc import Callable, Iterator, Mapping

import polars as pl
from rich.style import Style
from rich.text import Text

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.account.totals import by_cause
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.render.palette import INKS, PhaseColours
from rl_insight_tui.render.tables.common import name_column, phase_column, time_column
from rl_insight_tui.render.tables.table import Column, Row, Table

_LEAST_SHARE = 0.005  # of the step, for a row of the short table
_PHASE_SHARE, _PHASES_NAMED, _PHASE_CELLS = 0.1, 2, 20
# The glyphs stay apart in ASCII too. Work and communication have those of the timeline.
_MARKS = {
    causes.COMPUTE: ("█", Style(color=INKS[2])),
    causes.COPY: ("≡", Style(color=INKS[7])),
    causes.TRANSFER: ("▒", Style(color=INKS[0])),
    causes.COMM: ("░", Style(color=INKS[0])),
    causes.WAIT_RANK: ("×", Style(color=INKS[5])),
    causes.PIPELINE: ("›", Style(color=INKS[6])),
    causes.WAIT_POOL: ("≈", Style(color=INKS[3])),
    causes.LAUNCH: ("┊", Style(color=INKS[4])),
    causes.HOST: ("+", Style(color=INKS[1])),
    causes.DRIVER: ("─", Style(color=INKS[8])),
    causes.PROFILER: ("*", palette.DIM),
    causes.NOT_CAPTURED: ("_", palette.DIM),
    causes.UNEXPLAINED: ("?", palette.DIM),
}


def cause_text(cause: str) -> Text:
    glyph, style = _MARKS[cause]
    return Text(f"{glyph} {cause}", style)


def account_bar(rows: pl.DataFrame, cells: int) -> Text:
    """One pool's ACCOUNT rows. A part is named where that leaves room for its glyphs."""
    bar, done = Text(), 0.0
    for cause, share in by_cause(rows).select("cause", "share").rows():
        done += share
        (glyph, style), own = _MARKS[cause], round(done * cells) - bar.cell_len
        labels = (f" {cause} {percent(share)} ", f" {percent(share)} ")
        bar.append(next((text for text in labels if len(text) + 4 <= own), "").center(own, glyph), style)
    return bar


def account_bars(
    rows: pl.DataFrame, width: int, bar: Callable[[pl.DataFrame, int], Text] = account_bar
) -> Iterator[Text]:
    """A line for each pool, with its name if there are several, and the length of its step."""
    pools = rows.partition_by("pool")
    labels = [
        f"{own['pool'][0][:16] if len(pools) > 1 else ''} {duration(int(own['time_ns'].sum()))}".strip()
        for own in pools
    ]
    margin = max(map(len, labels), default=0) + 1
    for label, own in zip(labels, pools, strict=True):
        yield Text(label.ljust(margin)) + bar(own, max(10, width - margin))


def account_table(rows: pl.DataFrame, colours: PhaseColours, of_a_log: bool = False) -> Table:
    """ACCOUNT rows as they are, one for each phase and cause."""
    meanings = causes.LOG_MEANINGS if of_a_log else causes.MEANINGS
    columns = [
        *([name_column("pool", "pool")] if rows["pool"].n_unique() > 1 else []),
        phase_column(colours),
        Column("cause", _cause, "cause", is_text=True),
        time_column("per step", "time_ns"),
        Column("share", lambda row: percent(row["share"]), "share"),
        Column("meaning", lambda row: meanings[row["cause"]], is_text=True, spare=1),
    ]
    return Table(rows, columns, "This run has no step to account for.")


def causes_table(
    rows: pl.DataFrame, most: int, notes: Mapping[tuple[str, str], str], has_driver: bool
) -> Table:
    """Each pool's `most` largest causes. `notes` take the place of a pool's phases under some cause."""
    several_phases = rows["phase"].n_unique() > 1
    meanings = causes.MEANINGS | ({} if has_driver else {causes.DRIVER: "all idle, outside the named ranges"})

    def where(row: Row) -> str:
        if note := notes.get((row["pool"], row["cause"])):
            return note
        own = rows.filter(pool=row["pool"], cause=row["cause"]).sort(
            "time_ns", descending=True, maintain_order=True
        )
        own = own.filter(pl.col("time_ns") >= _PHASE_SHARE * row["time_ns"]).head(
            _PHASES_NAMED * several_phases
        )
        return ", ".join(
            f"{_short_phase(phase)} {duration(time_ns)}"
            for phase, time_ns in own.select("phase", "time_ns").rows()
        )

    place = pl.col("share").rank("ordinal", descending=True).over("pool")
    shown = by_cause(rows).filter(place <= most, pl.col("share") >= _LEAST_SHARE)
    columns = [
        *([name_column("pool", "pool")] if rows["pool"].n_unique() > 1 else []),
        Column("cause", _cause, is_text=True),
        time_column("time", "time_ns"),
        Column("share", lambda row: percent(row["share"])),
        Column("meaning", lambda row: meanings[row["cause"]], is_text=True, spare=1, least_cells=34),
        *([Column("mostly in", where, is_text=True, least_cells=16)] if several_phases or notes else []),
    ]
    return Table(shown, columns)


def _short_phase(phase: str | None) -> str:
    return clip(palette.short_name(phase or "between phases"), _PHASE_CELLS).rstrip()


def _cause(row: Row) -> Text:
    return cause_text(row["cause"])
