"""`metrics`: the series that a run logged."""

import argparse

from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths

_MAX_ROWS = 10_000  # as text


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--name",
        action="append",
        default=[],
        metavar="GLOB",
        help="print each value of the keys that fit, such as 'timing_s/*' (default: list the keys)",
    )
    add_json_flag(parser)
    add_paths(parser)


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    run = loading.open_run(args, needs_steps=False)

    from rl_insight_tui.analysis.series.metrics import metric_frames, metric_rows
    from rl_insight_tui.report.tables.metrics import keys_table, values_table

    if_none = "No logged key fits. `metrics PATH` lists them."
    if not run.log and next(metric_frames(run), None) is None:
        if_none = "This run has no log. Add its wandb folder, TensorBoard folder or console log to the paths."
    if args.json:
        output.print_json(run.origin_ns, rows=metric_rows(run, args.name).to_dicts())
    elif args.name:
        output.print_table(values_table(metric_rows(run, args.name), if_none), _MAX_ROWS)
    else:
        output.print_table(keys_table(metric_frames(run), if_none))
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "metrics",
    "list the series that a run logged, or print their values",
    "metrics wandb/latest-run --name 'response_length/*'",
    _add_arguments,
    _run,
)
