"""`summary`: a run's time by phase, lane or step, or by what ran inside them."""

import argparse

from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths
from rl_insight_tui.report.views import OVERVIEWS, VIEW_TABLES


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", choices=(*OVERVIEWS, *VIEW_TABLES), default="phase", help="default: phase")
    add_json_flag(parser)
    add_paths(parser)


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    run = loading.open_run(args)

    from rl_insight_tui.report.summaries import summary_report, summary_table

    table = summary_table(run, args.by)
    if args.json:
        rows = table.frame.to_dicts()
        if args.by == "step":
            for row in rows:
                row["phases"] = {each["phase"]: each["duration_ns"] for each in row["phases"] or ()}
        output.print_json(run.origin_ns, by=args.by, rows=rows, notes=[note.plain for note in table.notes])
    else:
        output.print_report(summary_report(run, args.by, table), cuts_for_pipes=False)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "summary",
    "total a run's time by phase, lane or step, or by what ran inside them",
    "summary outputs/profile --by lane",
    _add_arguments,
    _run,
)
