"""`experts`: how evenly tokens went to the experts of each MoE layer."""

import argparse
from typing import TYPE_CHECKING

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import plural
from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths, count, load_options

if TYPE_CHECKING:
    from rl_insight_tui.analysis.experts.load import ExpertLoad

_MAPS_SHOWN, _LAYERS_SHOWN = 3, 128
_PIPED_CELLS, _NUMBERS_CELLS = 80, 26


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
        _print(run.name, load, args.top)
    return loading.exit_status(args, run.problems)


def _print(name: str, load: "ExpertLoad", top: int) -> None:
    import polars as pl
    from rich.text import Text

    from rl_insight_tui.analysis.experts.load import GROUP, by_rank, hottest
    from rl_insight_tui.cli import output
    from rl_insight_tui.render import palette
    from rl_insight_tui.report.tables import experts

    def title(text: str) -> None:
        output.print_lines(["", Text(text, palette.STRONG)])

    extent = f" · {plural(load.dumps, 'dump')} · {experts.extent_text(load.layers)}"
    notes = [Text(note, palette.DIM) for note in load.inferences]
    output.print_lines([Text.assemble((name, palette.STRONG), extent), *notes])
    ranks = by_rank(load.layers)
    title("Imbalance: a layer's hottest expert against its mean")
    output.print_table(experts.ranks_table(ranks), top)
    maps = ranks if len(ranks) <= _MAPS_SHOWN else ranks.head(1)
    for place in maps.iter_rows(named=True):
        layers = load.layers.filter(pl.col(key).eq_missing(place[key]) for key in GROUP)
        title(experts.place_text(place))
        whole = max(_PIPED_CELLS, _NUMBERS_CELLS + max(layers["loads"].list.len()))  # a pipe needs no binning
        table = experts.heat_table(layers, output.terminal_width() or whole, with_place=False)
        output.print_table(table, _LAYERS_SHOWN)
    output.print_lines([experts.heat_legend()])
    if len(maps) < len(ranks):
        print(f"The most uneven of {len(ranks):,} maps; --steps, --phases and --ranks choose another.")
    title("Hottest experts, over all steps")
    output.print_table(experts.hottest_table(hottest(load.layers, top)))


COMMAND = Command(
    "experts",
    "show MoE expert load as a heat map, with its imbalance",
    "experts outputs/gmm_dump --steps 2 --ranks 0",
    _add_arguments,
    _run,
)
