"""The tables that say why time was lost: the findings, and the account of the mean step."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.account.causes import MEANINGS
from rl_insight_tui.analysis.account.totals import account, evidence_at
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.scope import OnProgress, Scope, steps_in
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.state import Focus
from rl_insight_tui.app.tables.spec import Request, TableSpec, drill_down
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.text import duration, numbered, percent, plural
from rl_insight_tui.findings.model import Finding, findings_frame
from rl_insight_tui.findings.triage import Triage
from rl_insight_tui.findings.verdict import leading_finding
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip_label
from rl_insight_tui.report import savings
from rl_insight_tui.report.account import account_table, verdicts_pool_first
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.report.names import short_name, with_short_names
from rl_insight_tui.report.styled import ALERT, DIM, PLAIN, STRONG, Styled
from rl_insight_tui.report.subject import triage_of
from rl_insight_tui.report.triage import NO_FINDINGS, finding_message, finding_title
from rl_insight_tui.store.run import Run

NOTE, TOGETHER = "note", "together"  # the kinds of the rows that follow the findings
_LEAST_CELLS_WITH_EVIDENCE, _LANES_CELLS = 60, 13


def _together(run: Run, result: Triage) -> Iterator[Row]:
    replay, count = result.together, sum(finding.change is not None for finding in result.findings)
    row = {"kind": NOTE, "steps": [], "message": savings.together(run, result)}
    if replay and replay.saves_ns is not None and count > 1:
        yield row | {"kind": TOGETHER, "saves_ns": replay.saves_ns, "is_ceiling": replay.bound}
    elif row["message"] and (replay is None or replay.saves_ns is None):
        yield row


def _notes(run: Run) -> list[str]:
    return [with_short_names(run, note) for note in triage_of(run).notes]


def _after_the_findings(run: Run) -> list[Row]:
    """Returns the row of all fixes together, and one row that holds every note."""
    rows = list(_together(run, triage_of(run)))
    notes = [row["message"] for row in rows if row["kind"] == NOTE] + _notes(run)
    rows = [row for row in rows if row["kind"] != NOTE]
    return [*rows, {"kind": NOTE, "steps": [], "message": " ".join(notes)}] if notes else rows


def _bounded(row: Row, saving: str) -> str:
    return f"≤{saving}" if row["is_ceiling"] and row["saves_ns"] and saving[0].isdigit() else saving


def _in_scope(findings: list[Finding], scope: Scope) -> list[bool]:
    """Returns which findings are in scope. One that names no lane, step or phase is about all of them."""
    labels, steps = {lane.label for lane in scope.lanes}, steps_in(scope)

    def touches(finding: Finding) -> bool:
        named = [label for label in finding.lanes if label in scope.run.lane_numbers]
        if named and labels.isdisjoint(named):
            return False
        if finding.phase and scope.phases is not None and finding.phase not in scope.phases:
            return False
        if finding.steps:
            return steps is None or not steps.isdisjoint(finding.steps)
        start_ns, end_ns = scope.bounds_ns
        return not scope.range_ns or (
            finding.start_ns < end_ns and start_ns < finding.start_ns + finding.duration_ns
        )

    return [touches(finding) for finding in findings]


def _build_findings(request: Request, report: OnProgress) -> Table:
    """Lists the findings, and then what `triage` is unsure of as rows that lead nowhere."""
    if request.run.spans.is_empty():
        return Table(findings_frame([]).with_row_index("number"), [], NO_FINDINGS)
    result, colours = triage_of(request.run), request.colours
    frame = findings_frame(result.findings).with_row_index("number")
    if not result.findings:
        return Table(frame, [], "\n".join([NO_FINDINGS, *_notes(request.run)]))
    worded = [savings.saving(request.run, finding, result.step_ns) for finding in result.findings]
    messages = [finding_message(request.run, finding) for finding in result.findings]
    frame = frame.with_columns(saving=pl.Series(worded), message=pl.Series(messages)).filter(
        _in_scope(list(result.findings), request.scope)
    )
    notes = _after_the_findings(request.run)
    if outside := len(result.findings) - len(frame):
        message = f"Outside this scope: {plural(outside, 'finding')}."
        notes = [{"kind": NOTE, "steps": [], "message": message}]
    notes = [row | {"number": len(result.findings)} if row["kind"] == TOGETHER else row for row in notes]

    def kind(row: Row) -> Styled:
        if row["kind"] == NOTE:
            return Styled("notes", DIM)
        return Styled(finding_title(row["kind"]), PLAIN if row["kind"] == TOGETHER else ALERT)

    def saves(row: Row) -> Styled:
        return Styled("" if row["kind"] == NOTE else _bounded(row, duration(row["saves_ns"])), STRONG)

    def share(row: Row) -> str:
        return "" if row["saves_ns"] is None else _bounded(row, percent(row["saves_ns"], result.step_ns))

    def lanes(row: Row) -> str:
        named = row["lanes"] or []
        text = " ".join(clip_label(label, _LANES_CELLS).rstrip() for label in named[:2])
        return plural(len(named), "lane") if len(named) > 2 or len(text) > _LANES_CELLS else text

    def phase(row: Row) -> Styled:
        return Styled(short_name(row["phase"] or ""), colours.ink(row["phase"]))

    def evidence(row: Row) -> str:
        return row["message"] or "as the verdict says"

    is_wide = request.width >= _LEAST_CELLS_WITH_EVIDENCE  # Otherwise the evidence stands beside the table.
    columns = [Column("finding", kind, "kind", is_text=True), Column("saves", saves, "saves_ns")]
    if is_wide:
        columns.append(Column("of step", share, spare=1))
    if any(finding.steps for finding in result.findings):
        columns.append(Column("steps", lambda row: numbered("", row["steps"]), is_text=True, spare=3))
    if any(finding.phase for finding in result.findings):
        columns.append(Column("phase", phase, "phase", is_text=True, spare=2))
    if is_wide:
        columns.append(Column("evidence", evidence, "message", is_text=True, least_cells=40))
    elif any(finding.lanes for finding in result.findings):
        columns.append(Column("lanes", lanes, is_text=True, keeps_end=True, least_cells=_LANES_CELLS))
    return Table(pl.concat([frame, pl.DataFrame(notes, frame.schema)]), columns)


def _open_findings(session: Session, row: Row) -> None:
    if row["start_ns"] is None:
        session.say("This row is about the whole run.")
        return
    lanes = tuple(label for label in row["lanes"] if label in session.run.lane_numbers)
    focus = Focus(lanes, tuple(row["steps"]), (row["phase"],) if row["phase"] else ())
    lane = lanes[0] if lanes else session.lane.label
    drill_down(session, focus, lane, row["start_ns"], row["start_ns"] + row["duration_ns"])


@memoize
def _all_changes(run: Run) -> Change:
    return Change.joined(finding.change for finding in triage_of(run).findings if finding.change)


def change_of(run: Run, number: Hashable) -> Change | None:
    """Returns what a replay would do to fix a row's finding.

    The number after the last stands for all together.
    """
    if not isinstance(number, int):
        return None
    found = triage_of(run).findings
    return found[number].change if number < len(found) else _all_changes(run)


def _advice(message: str, hint: str) -> Text:
    return Text.assemble(f"{message}. ", (hint, palette.DIM)) if message else Text(hint)


def advice_of(run: Run) -> list[Text]:
    """Returns the texts that must be read whole, on any screen."""
    found = triage_of(run).findings
    return [*(_advice(finding_message(run, each), each.hint) for each in found), *map(Text, _notes(run))]


def without_repeats(row: Row, hidden: Iterable[Column]) -> Row:
    """Returns a finding's row for its details, without the evidence if the table shows that whole."""
    return row if any(column.title == "evidence" for column in hidden) else row | {"message": ""}


def _explain_findings(row: Row) -> Text:
    if row["start_ns"] is None:
        return Text(row["message"])
    text, saving = _advice(row["message"], row["hint"]), row["saving"]
    return text.append(f" {saving[0].upper()}{saving[1:]}.") if saving else text


FINDINGS = TableSpec(
    "Findings",
    _build_findings,
    _open_findings,
    explain=_explain_findings,
    terms=lambda row: (row["kind"], row["phase"]),
    identity="number",
    first_identity=leading_finding,
    leads_to="shows the evidence, and narrows every table to it",
    hints=(("evidence", "open_row"), ("replay", "replay"), ("path", "critical_path"), ("peers", "peers")),
    unscoped="savings are of the whole run",
    needs_whole_run=True,
    is_terse=True,
    fills_width=True,
    narrow_cells=35,
)


_PHASE_CELLS = 14  # a phase takes its short name before a column gives way


def account_in(scope: Scope) -> tuple[pl.DataFrame, frozenset[int] | None]:
    """Returns the account of the scope, and the steps that it covers.

    Those are None for a mark that lies in no step.
    """
    steps = steps_in(scope) or scope.steps
    if steps is not None or scope.picks_lanes:
        return account(scope.run, steps, scope.lanes), steps
    return triage_of(scope.run).account, steps


def _build_account(request: Request, report: OnProgress) -> Table:
    run, scope = request.run, request.scope
    rows, steps = account_in(scope)
    if scope.phases is not None:
        rows = rows.filter(
            pl.col("phase").is_in(pl.Series(list(scope.phases), dtype=pl.String).implode(), nulls_equal=True)
        )
    rows = verdicts_pool_first(rows.sort("share", descending=True, maintain_order=True), triage_of(run))
    listed = pl.lit(None if steps is None else sorted(steps), pl.List(pl.Int64))
    table = account_table(rows, request.colours)
    columns = [
        replace(column, least_cells=_PHASE_CELLS) if column.title == "phase" else column
        for column in table.columns
    ]
    return replace(table, frame=table.frame.with_columns(steps=listed), columns=columns)


def _open_account(session: Session, row: Row) -> None:
    run = session.run
    found = evidence_at(run, row["pool"], row["cause"], [row["phase"]], row["steps"])
    if found is None:
        session.say("This time has no one place on the timeline.")
        return
    lane, start_ns, end_ns = found
    in_pool = tuple(each.label for each in session.scope.lanes if each.pool == row["pool"])
    lanes = in_pool if len(in_pool) < len(session.scope.lanes) else session.focus.lanes
    drill_down(
        session, session.focus._replace(lanes=lanes, phases=(row["phase"],)), lane.label, start_ns, end_ns
    )


def _explain_account(row: Row) -> Text:
    where = f"in {short_name(row['phase'])}" if row["phase"] else "outside all phases"
    took = f"{duration(row['time_ns'])} of the mean step ({percent(row['share'])})"
    return Text(f"{took}, {where}: {MEANINGS[row['cause']]}.")


ACCOUNT = TableSpec(
    "Account",
    _build_account,
    _open_account,
    lambda run: not run.is_log_only,  # A log cannot tell work from waiting.
    explain=_explain_account,
    terms=lambda row: (row["cause"], row["phase"]),
    leads_to="shows where most of it lies, and narrows every table to the phase",
    gives_way=("per step",),
    needs_whole_run=True,
)
