"""The report of one run. A new section is a function from a `Subject` to blocks, listed in `SECTIONS`."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rl_insight_tui.analysis.account.breakdown import NOT_CAPTURED, UNACCOUNTED
from rl_insight_tui.analysis.account.causes import CAUSES, COMM, DRIVER, UNEXPLAINED, WAIT_RANK
from rl_insight_tui.analysis.account.driver_timers import timers_of_the_step
from rl_insight_tui.analysis.account.lane_causes import has_a_driver
from rl_insight_tui.analysis.job.ending import job_ending
from rl_insight_tui.analysis.series.tree import timer_tree
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.privacy import public_problem
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import duration, instant, plural
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.report import account, charts, ending, engines, hang, savings
from rl_insight_tui.report.document import (
    Bars,
    Block,
    Column,
    Entry,
    Findings,
    Heading,
    Place,
    Report,
    SectionSpec,
    Sentence,
    Swimlanes,
    compose,
)
from rl_insight_tui.report.heading import named_steps, run_line
from rl_insight_tui.report.names import cut_short, short_name, with_short_names
from rl_insight_tui.report.styled import Styled
from rl_insight_tui.report.subject import Subject, triage_of
from rl_insight_tui.report.tables import timers
from rl_insight_tui.store.run import Run

NO_FINDINGS = "No findings, and no rank is blamed."
_BALANCED = "No findings: as far as these captures show, the run is balanced, and no rank is to blame."
_BALANCED_SHARE = 0.1  # of the step in waits that may be for a rank; jitter alone costs a few percent
# These keep the text to one screenful.
_FINDINGS_SHOWN, _PHASES_SHOWN, _POOLS_SHOWN, _CAUSES_SHOWN, _TIMERS_SHOWN = 5, 6, 4, 7, 14
_PROBLEMS_SHOWN = 20
_OF_OTHER_FILES = (
    "foreign_file",
    "empty_file",
    "skipped_file",
    "skipped_member",
)  # These notes limit no figure.
_PHASE_CHARACTERS, _LISTED_CHARACTERS = 24, 48


def _verdict(subject: Subject) -> Iterator[Block]:
    if subject.has_times:
        yield Sentence(with_short_names(subject.run, subject.triage.verdict.message), "verdict")


def _heading(subject: Subject) -> Iterator[Block]:
    line = run_line(subject.run)
    yield Heading(line if subject.run.drawn_lanes else Styled.joined(" · ", [line, "no timed step"]))


def _picture(subject: Subject) -> Iterator[Block]:
    if subject.run.is_log_only and subject.log:
        yield charts.logged_step_chart(subject.log, subject.colours)
        yield from charts.gpu_sentences(subject.log, subject.colours)
    elif subject.has_times:
        shown = subject.findings[:_FINDINGS_SHOWN]
        blamed = (label for each in shown for label in each.lanes[: 2 if len(each.lanes) <= 2 else 1])
        yield Swimlanes(subject.run, list(dict.fromkeys(blamed)))


def _pools(subject: Subject) -> list[str]:
    """Returns the pools whose account says more than their phases do, the verdict's first."""
    pools = dict.fromkeys(lane.pool for lane in subject.run.lanes if lane.has_states)
    return sorted(pools, key=lambda pool: pool != subject.triage.verdict.pool)


def _account(subject: Subject) -> pl.DataFrame:
    pools = _pools(subject)[: None if subject.is_full else _POOLS_SHOWN]
    rows = subject.triage.account.filter(pl.col("pool").is_in(pools))
    return rows.sort(pl.col("pool").cast(pl.Enum(pools)), maintain_order=True)


def _step_bars(subject: Subject) -> Iterator[Block]:
    if not subject.has_times:
        return
    if subject.run.has_states:
        yield Bars(account.account_bars(_account(subject)))
    elif subject.run.is_log_only and subject.log and not subject.is_full:
        if bars := account.usual_step_bars(subject.run, subject.log, subject.colours):
            yield Bars(bars)
    else:
        yield Bars(account.account_bars(subject.triage.account, subject.colours))


def _causes(subject: Subject) -> Iterator[Block]:
    if not subject.has_times or (rows := _account(subject)).is_empty():
        return
    run, pools = subject.run, rows["pool"].n_unique()
    # A log's timers give the phases, and beside several pools' causes they would fill the screen.
    if subject.is_full or subject.is_shared or not subject.log or pools == 1:
        driven = rows.filter(cause=DRIVER).group_by("pool").agg(pl.sum("time_ns"))
        notes = {(pool, DRIVER): text for pool, ns in driven.rows() if (text := timers_of_the_step(run, ns))}
        has_driver = has_a_driver(run) or any(lane.is_actor for lane in run.lanes)
        most = len(CAUSES) if subject.is_full else max(2, _CAUSES_SHOWN // pools)
        yield account.causes_table(rows, most, notes, has_driver)
    if not subject.log:
        yield from _listed_phases(subject.triage.breakdown)


def _listed_phases(breakdown: pl.DataFrame) -> Iterator[Sentence]:
    rows = breakdown.filter(~pl.col("phase").is_in([UNACCOUNTED, NOT_CAPTURED]))
    rows = rows.group_by("phase", maintain_order=True).agg(pl.max("time_ns"))
    shown = rows.filter(pl.col("time_ns").rank("ordinal", descending=True) <= _PHASES_SHOWN)
    listed = ", ".join(
        f"{cut_short(short_name(phase), _LISTED_CHARACTERS)} {duration(ns)}" for phase, ns in shown.rows()
    )
    more = f" and {len(rows) - len(shown):,} more" if len(rows) > len(shown) else ""
    if listed:
        yield Sentence(f"Phases: {listed}{more}.", "note")


def _times_iterations(subject: Subject) -> bool:
    """Whether the log times iterations, each of which may hold several traced steps."""
    return bool(subject.log and subject.log.is_joined and not subject.log.framework.numbers_steps_alike)


def _phases(subject: Subject) -> Iterator[Block]:
    run = subject.run
    # With states there is an account, and a tree of timers says all that the phases would.
    if (
        subject.has_times
        and run.phases
        and not (run.has_states or run.is_log_only or _times_iterations(subject))
    ):
        yield account.breakdown_table(subject.triage, subject.colours, _PHASES_SHOWN)


def _timers(subject: Subject) -> Iterator[Block]:
    """Yields the table of a log's timers.

    A screenful has it only if it says more than the bar, and without the bar's shares.
    """
    if not (log := subject.log):
        return
    tree = timer_tree(subject.run, log)
    if subject.is_full:
        yield timers.timers_table(log, timers.named_as_phases(tree), subject.colours)
        return
    tree = timers.pruned(tree, _TIMERS_SHOWN)
    # A trainer's step may have no part but the little that lies between two.
    is_bare = bool(log.framework.logs.outside_step) and not any(
        t.phase and not t.occasional for t in log.timers.timers
    )
    has_bar = log.is_paced or tree["phase"].count() or not log.timers.timers
    if subject.run.is_log_only and (is_bare or (has_bar and not timers.says_more_than_phases(tree))):
        yield from map(Sentence, timers.measure_lines(log))
    else:
        table = timers.timers_table(log, timers.named_as_phases(tree), subject.colours)
        apart = Column("", lambda row: "" if row["stacked"] else "apart")
        columns = [apart if column.title == "share" else column for column in table.columns]
        yield replace(table, columns=[c for c in columns if c is not apart or not tree["stacked"].all()])


def finding_message(run: Run, finding: Finding) -> str:
    """Returns a finding's evidence, or nothing where the verdict has said it word for word."""
    is_said = finding.message.lower() in triage_of(run).verdict.message.lower()
    return "" if is_said else with_short_names(run, finding.message)


def finding_title(kind: str) -> str:
    return kind.replace("_", " ")


def finding_entry(run: Run, finding: Finding) -> Entry:
    """Words a finding of `run`."""
    steps = named_steps(run, finding.steps) if finding.steps else ""
    where = f"{steps} {cut_short(short_name(finding.phase or ''), _PHASE_CHARACTERS)}".strip()
    return Entry(
        finding_title(finding.kind),
        list(filter(None, (where, savings.saving(run, finding, triage_of(run).step_ns)))),
        with_short_names(run, finding.message),
        finding.hint,
        finding.lanes,
        (finding.start_ns, finding.start_ns + finding.duration_ns),
        finding.steps,
    )


def findings(subject: Subject) -> Iterator[Block]:
    if not subject.has_times:
        return
    judged, found = subject.whole or subject.run, subject.findings
    shown = found if subject.is_full else found[:_FINDINGS_SHOWN]
    if not shown:
        if job_ending(subject.run.job).ranks:
            yield Sentence("The finished steps have no findings.")
        elif subject.run.is_log_only:
            yield Sentence("No findings.")
        else:
            yield Sentence(_BALANCED if _is_balanced(subject) else NO_FINDINGS)
        return
    entries = [finding_entry(judged, finding) for finding in shown]
    if not (subject.is_full or subject.is_shared or subject.whole):
        entries = [
            entry._replace(message=finding_message(judged, finding))
            for entry, finding in zip(entries, shown, strict=True)
        ]
    yield Findings(entries)
    if subject.whole:
        yield Sentence(
            "These findings touch this part of the run. Their figures are of the whole run.", "caveat"
        )
    elif text := savings.together(judged, subject.triage):
        yield Sentence(text)
    if hidden := len(found) - len(shown):
        yield Sentence(f"{plural(hidden, 'smaller finding')}: see --json or the explorer.", "note")


def _is_balanced(subject: Subject) -> bool:
    run, result = subject.run, subject.triage
    doubtful = result.account.filter(pl.col("cause").is_in([WAIT_RANK, COMM, UNEXPLAINED]))
    is_whole = not (subject.whole or result.notes or any(p.severity is Severity.LOSS for p in run.problems))
    return len(run.lanes) > 1 and is_whole and bool(doubtful["share"].sum() < _BALANCED_SHARE)


def _caveats(subject: Subject) -> Iterator[Block]:
    """Yields what was not judged, and what was wrong with the input."""
    if subject.whole and subject.has_times:
        run = subject.run
        bounds = " to ".join(
            instant(ns, (run.end_ns - run.start_ns) // 100, run.end_ns) for ns in (run.start_ns, run.end_ns)
        )
        yield Sentence(
            f"This is the run from {bounds}. A step or phase counts only with its part in that.", "caveat"
        )
    if subject.has_times:
        if not subject.is_full and (hidden := len(_pools(subject)) - _POOLS_SHOWN) > 0:
            yield Sentence(f"{plural(hidden, 'further pool')}: see --json or the explorer.", "caveat")
        yield from (Sentence(with_short_names(subject.run, note), "caveat") for note in subject.triage.notes)
    yield from problems(subject.run, subject.is_shared)


def problems(run: Run, is_shared: bool) -> Iterator[Sentence]:
    """Yields the problems with the input. On a terminal stderr lists them, so losses are only counted."""
    losses = [problem for problem in run.problems if problem.severity is Severity.LOSS]
    if not is_shared:
        if losses:
            yield Sentence(
                f"Data is missing: {plural(len(losses), 'problem')}, which `info` lists.", "caveat"
            )
        return
    serious = losses + [problem for problem in run.problems if problem.severity is Severity.WARNING]
    yield from (
        Sentence(public_problem(run.paths, each).line(), "caveat") for each in serious[:_PROBLEMS_SHOWN]
    )
    if (hidden := len(serious) - _PROBLEMS_SHOWN) > 0:
        yield Sentence(f"And {plural(hidden, 'more problem')}, which `info` lists.", "caveat")
    notes = (
        each for each in run.problems if each.severity is Severity.NOTE and each.kind not in _OF_OTHER_FILES
    )
    for first, *alike in grouped(notes, lambda problem: problem.kind).values():
        more = f" (and {len(alike):,} more like it)" if alike else ""
        yield Sentence(public_problem(run.paths, first).line() + more, "caveat")


SECTIONS: tuple[SectionSpec[Subject], ...] = (
    SectionSpec("", ending.lead, Place.TOP),
    SectionSpec("", _verdict, Place.TOP),
    SectionSpec("", engines.lead, Place.TOP),
    SectionSpec("", _heading, Place.TOP, is_joined=True),
    SectionSpec("Where the ranks stand", hang.picture, Place.MAIN),
    SectionSpec("The job", ending.job_bar, Place.TOP),
    SectionSpec("Launches", ending.launches, is_joined=True),
    SectionSpec("The steps", _picture, Place.MAIN),
    SectionSpec("The mean step", _step_bars, Place.TOP),
    SectionSpec("Where the mean step goes", _causes, is_joined=True),
    SectionSpec("The mean step by phase", _phases),
    SectionSpec("Timers", _timers),
    SectionSpec("The engines", engines.details),
    SectionSpec("Findings", findings, Place.MAIN),
    SectionSpec("Caveats", _caveats, Place.TOP, is_joined=True),
)


def run_report(subject: Subject) -> Report:
    if not subject.is_full:
        return compose(subject.run.name, SECTIONS, subject)
    from rl_insight_tui.report import details  # It brings every view, which a screenful needs none of.

    return compose(subject.run.name, (*SECTIONS, *details.SECTIONS), subject, Place.DETAIL)


def top_of_report(run: Run) -> Report:
    """Returns only what the explorer shows above the lanes."""
    return compose(run.name, SECTIONS, Subject(run), Place.TOP)
