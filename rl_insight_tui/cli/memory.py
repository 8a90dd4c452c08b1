"""`memory`: the peak of each rank and phase with what held the highest, and a log's memory by step."""

import argparse

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths, count


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top", type=count, default=10, metavar="N", help="how many operators to list (default: 10)"
    )
    add_json_flag(parser)
    add_paths(parser)


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    run = loading.open_run(args)

    from rl_insight_tui.analysis.memory.allocations import live_allocations
    from rl_insight_tui.analysis.memory.peaks import PEAK_KEY, peaks
    from rl_insight_tui.analysis.scope import Scope
    from rl_insight_tui.frameworks.registry import hint
    from rl_insight_tui.report import logged_memory
    from rl_insight_tui.report.memory import memory_report

    found = peaks(Scope(run, run.drawn_lanes))
    log = run.log if logged_memory.shown_series(run.log) else None
    if found.rows.is_empty() and not log:
        if run.is_log_only:
            cause = "logged no memory. wandb's system samples have it, so give the run's wandb folder too."
        else:
            cause = f"has no readable memory records in its captured time. {hint(run.framework, 'no_memory')}"
        raise InputError("no_memory", f"{run.name} {cause}")
    held = None if found.rows.is_empty() else live_allocations(run, found.highest)
    if args.json:
        output.print_json(
            run.origin_ns,
            rows=[] if held is None else found.rows.drop(PEAK_KEY).to_dicts(),
            peak=None if held is None else {k: v for k, v in found.highest.items() if k not in PEAK_KEY},
            holders=[] if held is None else held.head(args.top).to_dicts(),
            records_outside=found.outside,
            logged=logged_memory.series_json(log) if log else [],
        )
    else:
        output.print_report(memory_report(run, found, held, args.top), cuts_for_pipes=False)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "memory",
    "show memory by step from logs, and by rank and phase from profiles",
    "memory outputs/profile --ranks 0 --phases actor_update",
    _add_arguments,
    _run,
)
