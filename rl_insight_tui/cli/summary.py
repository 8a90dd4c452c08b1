"""`summary`: a run's time by phase, lane or step, or by what ran inside them."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths

if TYPE_CHECKING:
    from rl_insight_tui.store.run import Run

_ROWS_SHOWN = 30  # of a view whose rows are ranked
_OVERVIEWS = ("phase", "span", "lane", "step", "module", "host", "pool")
_VIEWS = ("op", "class", "gemm", "collective", "sync", "rollout")


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        choices=(*_OVERVIEWS, *_VIEWS),
        default="phase",
        help="default: phase",
    )
    add_json_flag(parser)
    add_paths(parser)


def _print_timers(run: "Run") -> None:
    """Phases are flat, so a log's nested timers follow them."""
    from rl_insight_tui.analysis.series.tree import timer_tree
    from rl_insight_tui.cli import output
    from rl_insight_tui.report.styled import PhaseColours
    from rl_insight_tui.report.tables import timers

    if (log := run.log) and log.shown_rows:
        output.print_lines([""])
        output.print_table(timers.timers_table(log, timer_tree(run, log), PhaseColours.of(run.phases)))


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    run = loading.open_run(args)

    from rl_insight_tui.analysis.groupings import summarise
    from rl_insight_tui.report import heading
    from rl_insight_tui.report.document import Sentence
    from rl_insight_tui.report.styled import PhaseColours
    from rl_insight_tui.report.tables import common as tables
    from rl_insight_tui.report.tables.modules import modules_table
    from rl_insight_tui.report.tables.views import view_table

    answer = summarise(run, args.by)
    frame, colours = answer.rows, PhaseColours.of(run.phases)
    table = {
        "phase": lambda: tables.phases_table(frame, colours),
        "span": lambda: tables.spans_table(frame, colours),
        "lane": lambda: tables.lanes_table(frame),
        "step": lambda: tables.steps_table(frame, colours),
        "module": lambda: replace(
            modules_table(frame), notes=[Sentence(each, "note") for each in answer.notes]
        ),
        "host": lambda: tables.groups_table(frame, "host"),
        "pool": lambda: tables.groups_table(frame, "pool"),
    }.get(args.by, lambda: view_table(args.by, answer))()
    if args.json:
        rows = table.frame.to_dicts()
        for row in rows if args.by == "step" else ():
            row["phases"] = {each["phase"]: each["duration_ns"] for each in row["phases"] or ()}
        output.print_json(run.origin_ns, by=args.by, rows=rows, notes=list(answer.notes))
    else:
        output.print_blocks(heading.run_heading(run))
        output.print_lines([""])
        output.print_table(table, None if args.by in (*_OVERVIEWS, "rollout") else _ROWS_SHOWN)
        if args.by == "phase":
            _print_timers(run)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "summary",
    "total a run's time by phase, lane or step, or by what ran inside them",
    "summary outputs/profile --by lane",
    _add_arguments,
    _run,
)
