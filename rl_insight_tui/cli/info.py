"""`info`: what was loaded, what was inferred, and what was wrong."""

import argparse
import sys

from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_flag(parser)
    add_paths(parser)


def _run(args: argparse.Namespace) -> int:
    import msgspec

    from rl_insight_tui.cli import loading, output

    # On a terminal the text already lists the problems, and stderr would repeat them.
    run = loading.open_run(args, report=args.json or not sys.stdout.isatty(), needs_steps=False)

    from rl_insight_tui.report.info import capture_rows, info_report

    if args.json:
        from rl_insight_tui.analysis.collectives.clocks import estimate_clocks
        from rl_insight_tui.analysis.ray import actors as ray
        from rl_insight_tui.analysis.resources import resources
        from rl_insight_tui.analysis.summary import lanes_frame

        output.print_json(
            run.origin_ns,
            lanes=lanes_frame(run).to_dicts(),
            captures=capture_rows(run),
            phases=run.phases,
            inferences=[*run.inferences, *ray.inferences(run)],
            resources=resources(run),
            ray_overhead=ray.overhead(run),
            clocks=msgspec.to_builtins(estimate_clocks(run)),
            problems=msgspec.to_builtins(run.problems),
        )
    else:
        output.print_report(info_report(run), cuts_for_pipes=False)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "info", "show what was loaded, inferred and skipped", "info outputs/profile", _add_arguments, _run
)
