"""`gaps`: the longest idle gaps."""

import argparse

from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths, count, time_ns


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--min", type=time_ns, default="1ms", metavar="TIME", help="shortest gap (default: 1ms)"
    )
    parser.add_argument("--top", type=count, default=20, metavar="N", help="how many to list (default: 20)")
    add_json_flag(parser)
    add_paths(parser)


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    run = loading.open_run(args)

    from rl_insight_tui.analysis.account.gaps import gap_histogram, longest_gaps, with_causes
    from rl_insight_tui.report.summaries import gaps_report

    frame, histogram = with_causes(run, longest_gaps(run, args.min, args.top)), gap_histogram(run)
    if args.json:
        output.print_json(run.origin_ns, rows=frame.to_dicts(), histogram=histogram.to_dicts())
    else:
        output.print_report(gaps_report(run, frame, histogram, args.min), cuts_for_pipes=False)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "gaps",
    "list the longest idle gaps, with their causes",
    "gaps outputs/profile --min 10ms --top 5",
    _add_arguments,
    _run,
)
