"""The tables of a job's ending: the lines that show it, and where the ranks of a hang stand."""

from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.job.console_text import Place, consoles
from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.job.hang import named, place
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.tables.spec import Request, TableSpec
from rl_insight_tui.base.privacy import public_path
from rl_insight_tui.report import hang
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.store.run import Run

_STANDS_SHOWN = 6
_SCHEMA = {"at": pl.Int64, "what": pl.String, "file": pl.String, "line": pl.Int64, "advice": pl.String}


def _has_ending(run: Run) -> bool:
    return ending(run).state.is_bad or bool(run.job.launches and not run.drawn_lanes and consoles(run.job))


def _advice(run: Run) -> str:
    end = ending(run)
    return "\n".join(filter(None, (end.advice, *end.commands, *end.notes)))


def advice_of(run: Run) -> list[Text]:
    """Returns what must be read whole beside the tables of an ending, and a line for each row of a hang."""
    texts = [Text(_advice(run))] if _has_ending(run) else []
    if HANG.applies(run) and (stands := _stands(run)):
        texts += [Text(_about(run, stands[0])), Text("\n".join("." * (1 + min(len(stands), _STANDS_SHOWN))))]
    return texts


def _build_ending(request: Request, report: OnProgress) -> Table:
    run, end = request.run, ending(request.run)
    texts, advice = consoles(run.job), _advice(run)
    rows: list[tuple[int | None, str, str, int | None, str]] = [
        (at, each.what, public_path(run.paths, each.path), each.line, advice)
        for at, each in enumerate(end.evidence)
    ]
    if texts:
        rows.append((None, "the end of the log", public_path(run.paths, texts[0].shown_path), None, advice))

    def where(row: Row) -> str:
        return row["file"] if row["line"] is None else f"{row['file']}:{row['line']}"

    columns = [
        Column("evidence", lambda row: row["what"], is_text=True),
        Column("in", where, is_text=True, keeps_end=True, least_cells=14),
    ]
    return Table(pl.DataFrame(rows, _SCHEMA, orient="row"), columns, end.message)


def ending_place(run: Run, at: int | None = 0) -> Place | None:
    """Returns where a piece of the ending's evidence is, or the end of the log if it is in no text."""
    texts, evidence = consoles(run.job), ending(run).evidence
    if at is not None and at < len(evidence) and (own := evidence[at]).source in texts:
        return Place(own.source, own.offset, own.line)
    return Place(texts[0]) if texts else None


ENDING = TableSpec(
    "Ending",
    _build_ending,
    applies=_has_ending,
    console=lambda run, row: ending_place(run, row["at"]),
    explain=lambda row: Text(row["advice"]),
    leads_to="opens the log there",
    hints=(("log", "open_row"),),
    unscoped="the ending is the whole run's",
    needs_whole_run=True,
    narrow_cells=40,
)


def _stands(run: Run) -> list[hang.Stand]:
    return hang.stands(found) if (found := hang.run_hang(run)) else []


def _about(run: Run, stand: hang.Stand, is_first: bool = True) -> str:
    """Returns the frames of a row's ranks, after the advice if it is the first row."""
    first, found = stand.processes[0], hang.run_hang(run)
    advice = [ending(run).advice] if is_first and ending(run).advice else []
    if not (frames := hang.telling_frames(hang.frames_of(first))):
        return "\n".join(
            [*advice, f"No stack of {named(stand.processes)} was recorded; py-spy can print one."]
        )
    assert found
    title = [] if first.looks else [hang.frames_title(found, [first])]
    return "\n".join([*advice, *title, *map(place, frames)])


def _build_hang(request: Request, report: OnProgress) -> Table:
    stands = _stands(request.run)
    table, about = (
        hang.stands_table(stands, is_full=True),
        [_about(request.run, each, not at) for at, each in enumerate(stands)],
    )
    return replace(table, frame=table.frame.with_columns(about=pl.Series(about, dtype=pl.String)))


def _stack_place(run: Run, row: Row) -> Place | None:
    seen = (each for each in _stands(run)[row["at"]].processes if each.stack_source)
    if (process := next(seen, None)) and process.stack_source:
        return Place(process.stack_source, process.looks[-1].offset, process.looks[-1].line or 1)
    return ending_place(run)


HANG = TableSpec(
    "Hang",
    _build_hang,
    applies=lambda run: (
        (found := hang.run_hang(run)) is not None and (found.blame.is_stuck or not run.drawn_lanes)
    ),
    console=_stack_place,
    explain=lambda row: Text(row["about"]),
    hints=(("log", "open_row"),),
    unscoped="the dumps are of the whole run",
    needs_whole_run=True,
    narrow_cells=40,
    gives_way=("at",),
)
