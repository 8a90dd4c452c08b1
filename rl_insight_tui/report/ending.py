"""How a run ended, which its report says first, and where the job's hours went."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from rl_insight_tui.analysis.job import goodput as hours, thresholds
from rl_insight_tui.analysis.job.console_text import line_text
from rl_insight_tui.analysis.job.ending import ending, endings
from rl_insight_tui.analysis.job.goodput import Goodput, goodput
from rl_insight_tui.analysis.job.model import Ending, Evidence, State
from rl_insight_tui.analysis.job.progress import planned_steps, silence
from rl_insight_tui.analysis.series.engines import unplaced_samples
from rl_insight_tui.base.privacy import public_path
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.findings.steps.collapse import recorded
from rl_insight_tui.formats.logs.console.detection import NO_TIMES
from rl_insight_tui.frameworks.evident import why_untimed
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import START_UP, VALIDATION
from rl_insight_tui.frameworks.signs import CHECKPOINT
from rl_insight_tui.report import styled
from rl_insight_tui.report.document import Bar, Bars, Block, Code, Column, Part, Row, Sentence, Table
from rl_insight_tui.report.hang import hang_json
from rl_insight_tui.report.names import cut_short
from rl_insight_tui.report.styled import DIM
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.report.tables.common import time_column
from rl_insight_tui.store.run import Run

JOB_BAR = "job"  # This labels the bar of the job's hours.
_MARKS = {
    hours.TRAINING: ("█", styled.WORK),
    hours.REDONE: ("≡", styled.ORANGE),
    hours.UNSAVED: ("×", styled.RED),
    START_UP: ("›", styled.VIOLET),
    VALIDATION: ("▒", styled.BLUE),
    CHECKPOINT: ("+", styled.YELLOW),
    hours.HANG: ("≈", styled.PINK),
    hours.DOWN: ("↓", DIM),
    hours.UNTIMED: ("?", DIM),
}
_LAUNCHES_SHOWN, _PLACES_SHOWN, _QUOTED_CHARACTERS = 4, 4, 200
_LONG_AFTER_NS = 60e9  # Closing a logger takes less.
_LOSSES = (hours.REDONE, hours.UNSAVED, hours.HANG, hours.DOWN)


def lead(subject: Subject) -> Iterator[Block]:
    """Yields the ending if it leads the report.

    A bad or an odd one does, and so does any other where there is no time to judge.
    """
    run = subject.run
    found = ending(run)
    if not found.leads:
        if not subject.has_times and _has_errors_or_end(run):
            yield Sentence(found.message, "verdict")
        yield from (Sentence(each, "verdict") for each in _without_times(run))
        return
    yield Sentence(found.message, "verdict")
    lines = [each for each in found.evidence if each.line]
    if subject.is_full and lines:
        yield from (Sentence(_cited(subject, each), "note") for each in lines[:_PLACES_SHOWN])
    elif lines and subject.quotes:
        yield Sentence(_cited(subject, lines[0]), "note")
    elif lines:
        yield Sentence(f"See {_place(run, lines[0])}.", "note")
    if found.advice:
        yield Sentence(found.advice)
    if found.commands:
        yield Code(found.commands)
    yield from (Sentence(each, "verdict") for each in _without_times(run))


def _without_times(run: Run) -> Iterator[str]:
    """Yields what rows with no times do record, and where the times are."""
    if run.drawn_lanes or not run.job.launches or not (launch := run.job.launches[-1]).untimed_rows:
        return
    noun = "step" if launch.last_untimed else "logged line"
    if told := recorded(launch.framework.logs, launch.series, noun):
        yield f"{told[0].upper()}{told[1:]}."
    yield f"Nothing is known of its speed: {why_untimed(launch.series) or NO_TIMES}."


def _has_errors_or_end(run: Run) -> bool:
    """Whether the run has errors or an end to tell of.

    An engine's log and a healthy job's dumps have their own first words.
    """
    is_server = unplaced_samples(run) is not None
    trails = (trail for launch in run.job.launches for trail in launch.trails)
    is_told = any(trail.milestones or (trail.signs and not is_server) for trail in trails)
    is_told |= any(
        launch.untimed_rows or any(t.clock.is_epoch for t in launch.trails) for launch in run.job.launches
    )
    return is_told or ending(run).state is State.FINISHED


def _cited(subject: Subject, evidence: Evidence) -> str:
    """Cites a piece of evidence. A line's own text leaves the user's terminal only if they ask for it."""
    text = line_text(evidence) if subject.quotes else None
    return (
        f"{_place(subject.run, evidence)}: {cut_short(text, _QUOTED_CHARACTERS) if text else evidence.what}"
    )


def _place(run: Run, evidence: Evidence) -> str:
    return f"{public_path(run.paths, evidence.path)}:{evidence.line}"


def _is_notable(run: Run) -> bool:
    """Whether the job's hours say more than its steps do."""
    found = goodput(run.job)
    least_ns = thresholds.NOTABLE_SHARE * found.whole_ns
    if run.log and run.log.is_paced:  # A clock alone times neither the first step nor the last.
        return found.time_ns(*(_LOSSES if len(found.launches) > 1 else [hours.HANG])) > 0
    return len(found.rows) > 1 and (found.time_ns(*_LOSSES) > 0 or found.time_ns(START_UP) >= least_ns)


def job_bar(subject: Subject) -> Iterator[Block]:
    found = goodput(subject.run.job)
    if not subject.whole and (_is_notable(subject.run) or (subject.is_full and len(found.rows) > 1)):
        yield Sentence(_goodput_sentence(subject.run, found))
        parts = [Part(row.cause, row.time_ns, *_MARKS[row.cause][::-1]) for row in found.rows]
        yield Bars([Bar(JOB_BAR, parts)])
    elif not subject.whole and subject.log and subject.log.is_paced and subject.run.job.launches:
        quiet = silence(subject.run.job.launches[-1])
        if quiet and quiet.time_s * 1e9 > max(subject.log.timers.total_ns, _LONG_AFTER_NS):
            yield Sentence(
                f"The process went on for {duration(quiet.time_s * 1e9)} after its last logged step."
            )


def _gpu_hours(run: Run, time_ns: int) -> float | None:
    gpus = run.job.settings.gpus
    return gpus * time_ns / 3.6e12 if gpus else None


def _goodput_sentence(run: Run, found: Goodput) -> str:
    launches = f" in {len(found.launches):,} launches" if len(found.launches) > 1 else ""
    covers = "" if found.has_clock else ", counting only what is timed"
    text = (
        f"Goodput is {percent(found.time_ns(hours.TRAINING), found.whole_ns)} of {duration(found.whole_ns)}"
    )
    text += f"{launches}{covers}."
    held_ns = found.whole_ns - found.time_ns(hours.DOWN)
    if held := _gpu_hours(run, held_ns):
        lost = _gpu_hours(run, held_ns - found.time_ns(hours.TRAINING)) or 0
        digits = 0 if held >= 100 else 1 if held >= 1 else 2
        text += f" Of {held:,.{digits}f} GPU hours, {lost:,.{digits}f} made no step that was kept."
    return f"{text} {found.interval_advice}".rstrip()


def launches(subject: Subject) -> Iterator[Block]:
    """Yields how each launch ended, how long the rest would take, and what else the console showed."""
    run = subject.run
    found, last = goodput(run.job), ending(run)
    if subject.whole:
        return
    if len(found.launches) > 1:
        yield _launch_table(run, None if subject.is_full else _LAUNCHES_SHOWN)
    said = list(last.notes)
    if found.steps_left and found.left_ns and found.planned_steps:
        rest = f"The other {plural(found.steps_left, 'step')}"
        if found.steps_left == 1:
            rest = "The last step"
        elif found.steps_left == found.planned_steps:
            rest = f"All {found.planned_steps:,} planned steps"
        said.insert(0, f"{rest} would take {duration(found.left_ns)} at the latest pace.")
    if subject.has_times and not last.leads and (last.state is State.FINISHED or _could_show_end(run)):
        said.insert(0, last.message)
    if said:
        yield Sentence(" ".join(said), "note")


def _could_show_end(run: Run) -> bool:
    """Whether it means anything that the files show no ending. A table of numbers never has one."""
    return any(
        planned_steps(launch)
        or launch.framework.logs.keys.get(Key.RUNTIME)
        or (launch.framework.job.calls and any(len(t.steps) or t.clock.is_epoch for t in launch.trails))
        for launch in run.job.launches[-1:]
    )


def _launch_table(run: Run, most: int | None) -> Table:
    rows = [
        (number, *life, f"{found.state}{f': {found.brief}' if found.state.is_bad and found.brief else ''}")
        for number, (life, found) in enumerate(
            zip(goodput(run.job).launches, endings(run.job), strict=True), 1
        )
    ]
    names = {
        "launch": pl.Int64,
        "first": pl.Int64,
        "last": pl.Int64,
        "time_ns": pl.Int64,
        "ending": pl.String,
    }

    def steps(row: Row) -> str:
        return "-" if row["first"] is None else f"{row['first']}-{row['last']}"

    columns = [
        Column("launch", lambda row: str(row["launch"])),
        Column("steps", steps),
        time_column("time", "time_ns"),
        Column("ending", lambda row: row["ending"], is_text=True),
    ]
    return Table(pl.DataFrame(rows[-(most or len(rows)) :], names, orient="row"), columns)


def ending_json(found: Ending, with_text: bool = True) -> dict[str, Any]:
    keys = (
        "state",
        "cause",
        "step",
        "phase",
        "ranks",
        "message",
        "checkpoint",
        "advice",
        "commands",
        "notes",
    )
    evidence = [
        {
            "path": each.path,
            "line": each.line,
            "text": (line_text(each) if with_text else None) or each.what,
            "what": each.what,
            "rank": each.rank,
        }
        for each in found.evidence
    ]
    return {key: getattr(found, key) for key in keys} | {"evidence": evidence}


def launch_rows(run: Run, with_text: bool = True) -> list[dict[str, Any]]:
    pairs = zip(goodput(run.job).launches, endings(run.job), strict=True)
    return [life._asdict() | {"ending": ending_json(found, with_text)} for life, found in pairs]


def hour_rows(run: Run) -> list[dict[str, Any]]:
    found = goodput(run.job)
    return [
        row._asdict()
        | {"share": row.time_ns / found.whole_ns}
        | {"gpu_hours": None if row.cause == hours.DOWN else _gpu_hours(run, row.time_ns)}
        for row in found.rows
    ]


def with_job(run: Run, verdict: dict[str, Any] | None) -> dict[str, Any]:
    """Returns the JSON of the job, with the verdict on time, if there is one, behind a bad ending."""
    found, spent = ending(run), goodput(run.job)
    if verdict is None:
        message = " ".join([found.message, *_without_times(run)])
        verdict = {"cause": found.cause, "share": None, "message": message, "pool": None}
    elif found.leads:
        verdict = verdict | {"message": f"{found.message} {verdict['message']}"}
    return {
        "verdict": verdict,
        "ending": ending_json(found),
        "stands": hang_json(run),
        "launches": launch_rows(run),
        "job": hour_rows(run),
        "job_has_clock": spent.has_clock,
        "planned": {"steps": spent.planned_steps, "steps_left": spent.steps_left, "left_ns": spent.left_ns},
    }
