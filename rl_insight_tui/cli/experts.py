"""`experts`: how evenly tokens went to the experts of each MoE layer."""

import argparse

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths, count, load_options


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top", type=count, default=10, metavar="N", help="how many ranks and experts to list (default: 10)"
    )
    parser.add_argument(
        "--layers", type=count, metavar="N", help="the MoE layers on a rank, to add up its micro-batches"
    )
    add_json_flag(parser)
    add_paths(parser)


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    run = loading.open_run(args, takes_dumps=True)

    from rl_insight_tui.analysis.experts import load as experts
    from rl_insight_tui.analysis.experts.dumps import has_experts
    from rl_insight_tui.report.experts import experts_report

    if not has_experts(run):
        raise InputError("no_experts", f"no readable expert dump (*group_list.pt) was found in {run.name}")
    load = experts.expert_load(run, load_options(args), args.layers)
    if load.layers.is_empty():
        raise InputError("no_match", f"no forward call's expert dump in {run.name} matches the filters")
    if args.json:
        output.print_json(
            run.origin_ns if run.lanes else None,
            rows=load.layers.to_dicts(),
            ranks=experts.by_rank(load.layers).to_dicts(),
            hottest=experts.hottest(load.layers, args.top).to_dicts(),
            inferences=load.inferences,
        )
    else:
        report = experts_report(run.name, load, args.top, output.terminal_width())
        output.print_report(report, cuts_for_pipes=False)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "experts",
    "show MoE expert load as a heat map, with its imbalance",
    "experts outputs/gmm_dump --steps 2 --ranks 0",
    _add_arguments,
    _run,
)
