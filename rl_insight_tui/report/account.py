"""The account of the mean step, as bars and as tables."""

from collections.abc import Mapping

import polars as pl

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.account.breakdown import NOT_CAPTURED, UNACCOUNTED
from rl_insight_tui.analysis.account.totals import by_cause
from rl_insight_tui.analysis.series.account import usual_parts
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.triage import Triage
from rl_insight_tui.report.document import Bar, Column, Part, Row, Sentence, Table
from rl_insight_tui.report.names import cut_short, short_name, with_short_names
from rl_insight_tui.report.styled import CAUSE_MARKS, PhaseColours, Styled, keyed
from rl_insight_tui.report.tables.common import name_column, phase_column, state_columns, time_column
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import STATE_COLUMNS

_LEAST_SHARE = 0.005  # of the step, for a row of the short table
_LEAST_TOLD_SHARE = 0.01  # of the step; a smaller row matters less than another pool
_PHASE_SHARE, _PHASES_NAMED, _PHASE_CELLS, _POOL_CELLS, _BAR_CELLS = 0.1, 2, 20, 16, 20
_OVERFULL = "Each phase has its time on the lane where it took longest, so the rows exceed the step."


def verdicts_pool_first(rows: pl.DataFrame, result: Triage) -> pl.DataFrame:
    """Puts first the ACCOUNT rows that the verdict speaks of, for where only some are on screen."""
    is_told = pl.col("pool").eq_missing(result.verdict.pool) & (pl.col("share") >= _LEAST_TOLD_SHARE)
    return rows.sort(~is_told, maintain_order=True)


def cause_parts(rows: pl.DataFrame) -> list[Part]:
    """Returns one pool's ACCOUNT rows by cause."""
    return [
        Part(cause, time_ns, CAUSE_MARKS[cause][1], CAUSE_MARKS[cause][0])
        for cause, time_ns in by_cause(rows).select("cause", "time_ns").rows()
    ]


def phase_parts(rows: pl.DataFrame, colours: PhaseColours) -> list[Part]:
    """Returns one pool's ACCOUNT rows by phase, the longest first. Timers cannot tell work from waiting."""
    waits = (pl.col("cause") == causes.WAIT_POOL).all()
    totals = rows.group_by("phase", maintain_order=True).agg(pl.sum("time_ns"), waits)
    parts = []
    for phase, time_ns, is_wait in totals.sort("time_ns", descending=True, maintain_order=True).rows():
        name = short_name(phase or "untimed")
        parts.append(Part(f"waiting for {name}" if phase and is_wait else name, time_ns, colours.ink(phase)))
    return parts


def account_bars(rows: pl.DataFrame, by_phase: PhaseColours | None = None) -> list[Bar]:
    """Returns a bar for each pool, which is named if there are several."""
    pools = rows.partition_by("pool")
    return [
        Bar(
            cut_short(own["pool"][0], _POOL_CELLS) if len(pools) > 1 else "",
            phase_parts(own, by_phase) if by_phase else cause_parts(own),
        )
        for own in pools
    ]


def usual_step_bars(run: Run, log: Log, colours: PhaseColours) -> list[Bar]:
    """Returns the step of which a log's verdict speaks, unless the log times nothing inside it."""
    step_ns, usual = usual_parts(run, log)
    parts = [
        Part(with_short_names(run, each.name), round(each.time_ns), colours.ink(each.phase))
        for each in usual
        if each.time_ns >= 1
    ]
    is_divided = parts and any(each.phase for each in usual)
    return [Bar(f"usual {log.timers.whole.name}", parts, round(step_ns))] if is_divided else []


def _cause(row: Row) -> Styled:
    glyph, ink = CAUSE_MARKS[row["cause"]]
    return keyed(glyph, row["cause"], ink)


def _pool_column(rows: pl.DataFrame) -> list[Column]:
    return [name_column("pool", "pool")] if rows["pool"].n_unique() > 1 else []


def account_table(rows: pl.DataFrame, colours: PhaseColours, of_a_log: bool = False) -> Table:
    """Returns ACCOUNT rows as they are, one for each phase and cause."""
    meanings = causes.LOG_MEANINGS if of_a_log else causes.MEANINGS
    columns = [
        *_pool_column(rows),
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
    """Returns each pool's `most` largest causes. `notes` take the place of a pool's phases under a cause."""
    has_phases = rows["phase"].n_unique() > 1
    meanings = causes.MEANINGS | ({} if has_driver else {causes.DRIVER: "all idle, outside the named ranges"})

    def where(row: Row) -> str:
        if (note := notes.get((row["pool"], row["cause"]), "")) or not has_phases:
            return note
        own = rows.filter(
            pl.col("time_ns") >= _PHASE_SHARE * row["time_ns"], pool=row["pool"], cause=row["cause"]
        )
        longest = own.sort("time_ns", descending=True, maintain_order=True).head(_PHASES_NAMED)
        return ", ".join(
            f"{cut_short(short_name(phase or 'between phases'), _PHASE_CELLS)} {duration(time_ns)}"
            for phase, time_ns in longest.select("phase", "time_ns").rows()
        )

    place = pl.col("share").rank("ordinal", descending=True).over("pool")
    columns = [
        *_pool_column(rows),
        Column("cause", _cause, is_text=True),
        time_column("time", "time_ns"),
        Column("share", lambda row: percent(row["share"])),
        Column("meaning", lambda row: meanings[row["cause"]], is_text=True, spare=1, least_cells=34),
    ]
    if has_phases or notes:
        columns.append(Column("mostly in", where, is_text=True, least_cells=16))
    return Table(by_cause(rows).filter(place <= most, pl.col("share") >= _LEAST_SHARE), columns)


def breakdown_table(result: Triage, colours: PhaseColours, most: int) -> Table:
    """Returns each pool's step by phase, for a run that has phases and no states."""
    frame = result.breakdown.filter((pl.col("phase") != NOT_CAPTURED) | (pl.col("share") >= 0.01))
    pools = frame.partition_by("pool")
    frame = pl.concat(_largest(own, max(3, most // len(pools))) for own in pools)

    def bar(row: Row) -> Styled:
        return Styled("■" * round(row["share"] * _BAR_CELLS), colours.ink(row["phase"]))

    columns = [
        *_pool_column(frame),
        phase_column(colours),
        time_column("per step" if result.step_ns else "time", "time_ns"),
        Column("of step" if result.step_ns else "share", lambda row: percent(row["share"])),
        Column("", bar, is_text=True, spare=4),
        *(column for column in state_columns(frame) if column.title != "copy"),
    ]
    is_overfull = (result.breakdown.group_by("pool").agg(pl.sum("share"))["share"] > 1.01).any()
    return Table(frame, columns, notes=[Sentence(_OVERFULL, "note")] if is_overfull else [])


def _largest(breakdown: pl.DataFrame, count: int) -> pl.DataFrame:
    """Returns a pool's rows, with its small phases as one."""
    is_rest = pl.col("phase").is_in([UNACCOUNTED, NOT_CAPTURED])
    named, rest = breakdown.filter(~is_rest), breakdown.filter(is_rest)
    if len(named) > count:
        small = named.sort("time_ns", descending=True, maintain_order=True).slice(count - 1)
        others = small.select(
            pl.exclude("pool", "phase").sum(), pl.first("pool"), phase=pl.lit(f"{len(small)} others")
        )
        named = pl.concat(
            [named.join(small, on="phase", how="anti", maintain_order="left"), others], how="diagonal"
        )
    return pl.concat([named, rest.with_columns(pl.when(pl.col("time_ns") > 0).then(pl.col(STATE_COLUMNS)))])
