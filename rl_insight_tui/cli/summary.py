"""`summary`: a run's time by phase, lane or step, or by what ran inside them."""

import argparse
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
    from rl_insight_tui.render.palette import PhaseColours
    from rl_insight_tui.render.tables import timers

    if (log := run.log) and log.shown_rows:
        tree, in_traces = (
            timer_tree(run, log),
            log.is_joined and log.framework.numbers_steps_alike,
        )
        output.print_lines(["", timers.heading(log)])
        output.print_table(timers.tree_table(tree, PhaseColours.of(run.phases), in_traces))
        output.print_lines([*timers.measure_lines(log), *filter(None, [timers.key_line(tree)])])


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    run = loading.open_run(args)

    from rl_insight_tui.analysis.groupings import summarise
    from rl_insight_tui.render.palette import PhaseColours
    from rl_insight_tui.render.tables import common as tables
    from rl_insight_tui.render.tables.modules import modules_table
    from rl_insight_tui.render.tables.views import view_table
    from rl_insight_tui.render.timeline import captions

    answer = summarise(run, args.by)
    frame, colours = answer.rows, PhaseColours.of(run.phases)
    table = {
        "phase": lambda: tables.phases_table(frame, colours),
        "span": lambda: tables.spans_table(frame, colours),
        "lane": lambda: tables.lanes_table(frame),
        "step": lambda: tables.steps_table(frame, colours),
        "module": lambda: modules_table(frame),
        "host": lambda: tables.groups_table(frame, "host"),
        "pool": lambda: tables.groups_table(frame, "pool"),
    }.get(args.by, lambda: view_table(args.by, answer))()
    if args.json:
        rows = table.frame.to_dicts()
        for row in rows if args.by == "step" else ():
            row["phases"] = {each["phase"]: each["duration_ns"] for each in row["phases"] or ()}
        output.print_json(run.origin_ns, by=args.by, rows=rows, notes=list(answer.notes))
    else:
        output.print_lines([captions.run_line(run), *filter(None, [captions.run_shares(run)]), ""])
        output.print_table(table, None if args.by in (*_OVERVIEWS, "rollout") else _ROWS_SHOWN)
        if answer.notes and len(table):
            output.print_lines(["", *answer.notes])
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
