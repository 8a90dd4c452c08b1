"""The peaks of traced memory and their holders, as tables and as the report of `memory`."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rl_insight_tui.analysis.memory.allocations import own_frames
from rl_insight_tui.analysis.memory.peaks import Peaks
from rl_insight_tui.base.text import instant, percent, plural, size_text
from rl_insight_tui.report import logged_memory
from rl_insight_tui.report.document import Block, Code, Column, Heading, Report, Row, Section, Sentence, Table
from rl_insight_tui.report.heading import run_line
from rl_insight_tui.report.names import short_event_name, short_name
from rl_insight_tui.report.styled import DIM, STRONG, PhaseColours, Styled
from rl_insight_tui.report.tables.common import name_column, number_column, phase_column, step_column
from rl_insight_tui.store.run import Run

RELATIVE_NOTE = "~ counts from the start of profiling: the trace does not say what was allocated before."
ESTIMATED_NOTE = "The trace has no addresses, so each free was matched to the newest block of its size."
_BAR_CELLS = 12
_LANES_SHOWN, _FRAMES_SHOWN, _STACKS_SHOWN = 8, 6, 3


def allocated_text(peak: Row) -> str:
    return ("~" if peak["relative"] else "") + size_text(peak["allocated_bytes"])


def peaks_table(frame: pl.DataFrame, colours: PhaseColours) -> Table:
    most, last_ns = frame.select(pl.col("allocated_bytes", "time_ns").max().fill_null(0)).row(0)

    def bar(row: Row) -> Styled:
        return Styled(
            "■" * round(_BAR_CELLS * row["allocated_bytes"] / max(most, 1)), colours.ink(row["phase"])
        )

    columns = [
        name_column("lane", "lane"),
        phase_column(colours),
        Column("allocated", allocated_text, "allocated_bytes"),
        Column("", bar, is_text=True, spare=3),
        Column("reserved", lambda row: size_text(row["reserved_bytes"]), "reserved_bytes"),
        Column("growth", lambda row: size_text(row["growth_bytes"], "+"), "growth_bytes"),
        step_column(),
        Column("at", lambda row: instant(row["time_ns"], last_ns // 10**4, last_ns), "time_ns", spare=1),
        name_column("device", "device", spare=2),
    ]
    return Table(frame, columns, "No memory was recorded here.")


def allocations_table(frame: pl.DataFrame, frames_shown: int = 1) -> Table:
    total = int(frame["bytes"].sum())

    def callers(row: Row) -> Styled:
        return Styled(" ← ".join(map(short_frame, own_frames(row["stack"])[:frames_shown])), DIM)

    columns = [
        Column("held", lambda row: size_text(row["bytes"]), "bytes"),
        Column("share", lambda row: percent(row["bytes"], total), spare=1),
        number_column("blocks", "blocks", spare=2),
        name_column("operator", "name"),
    ]
    if frame["site"].count():
        columns.append(Column("called from", callers, is_text=True))
    return Table(frame, columns, "Nothing was allocated then.")


def short_frame(frame: str) -> str:
    """Returns a frame without its folders: `models/llama.py(12): forward` becomes `llama.py(12): forward`."""
    return frame.rpartition("/")[2] if "): " in frame else short_event_name(frame)


def peak_title(peak: Row) -> Styled:
    step = None if peak["step"] is None else f"step {peak['step']}"
    when = instant(peak["time_ns"], peak["time_ns"] // 10**4)
    where = " · ".join(filter(None, (peak["lane"], step, short_name(peak["phase"] or ""), when)))
    return Styled.of(Styled(f"Held at the peak of {allocated_text(peak)}", STRONG), f" · {where}")


def _peaks(run: Run, found: Peaks) -> Iterator[Block]:
    lanes = found.rows.sort("allocated_bytes", descending=True, maintain_order=True)["lane"]
    lanes = lanes.unique(maintain_order=True)
    shown = found.rows.filter(pl.col("lane").is_in(lanes.head(_LANES_SHOWN).to_list()))
    yield peaks_table(shown, PhaseColours.of(run.phases))
    if shown["relative"].any():
        yield Sentence(RELATIVE_NOTE)
    if len(lanes) > _LANES_SHOWN:
        yield Sentence(f"and {plural(len(lanes) - _LANES_SHOWN, 'lane')} no higher; --json has them all")
    if len(lanes) < len(run.drawn_lanes):
        yield Sentence(f"{plural(len(run.drawn_lanes) - len(lanes), 'lane')} recorded no memory.")
    if found.outside:
        records, highest = plural(found.outside, "record"), size_text(found.outside_bytes)
        yield Sentence(f"Left out: {records} outside the captured time, up to {highest}.")


def _holders(found: Peaks, held: pl.DataFrame, top: int) -> Iterator[Block]:
    yield Heading(peak_title(found.highest))
    yield replace(allocations_table(held), frame=held.head(top))
    if len(held) > top:
        rest = size_text(int(held["bytes"][top:].sum()))
        yield Sentence(f"and {len(held) - top:,} more, with {rest}; --top lists more")
    if held["estimated"].any():
        yield Sentence(ESTIMATED_NOTE)


def memory_report(run: Run, found: Peaks, held: pl.DataFrame | None, top: int) -> Report:
    """Composes the report of memory.

    `held` are the allocations that were live at the highest peak, if the traces have one.
    """
    sections = [Section("", [Heading(run_line(run))])]
    if held is not None:
        sections.append(Section("Peaks", list(_peaks(run, found))))
        sections.append(Section("Holders", list(_holders(found, held, top))))
        for row in held.head(top).drop_nulls("site").head(_STACKS_SHOWN).iter_rows(named=True):
            title = Heading(Styled(f"{row['name']}, {size_text(row['bytes'])}", STRONG))
            sections.append(Section("", [title, Code(own_frames(row["stack"])[:_FRAMES_SHOWN])]))
    if run.log and logged_memory.shown_series(run.log):
        sections.append(Section("Logged memory", list(logged_memory.blocks(run.log))))
    return Report(run.name, sections)
