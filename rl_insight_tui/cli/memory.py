"""`memory`: the peak of each rank and phase with what held the highest, and a log's memory by step."""

import argparse
from itertools import islice
from typing import TYPE_CHECKING

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import plural, size_text
from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths, count

if TYPE_CHECKING:
    import polars as pl

    from rl_insight_tui.analysis.memory.peaks import Peaks
    from rl_insight_tui.store.run import Run

_LANES_SHOWN, _FRAMES_SHOWN, _STACKS_SHOWN = 8, 6, 3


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
    from rl_insight_tui.report import heading, logged_memory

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
        return loading.exit_status(args, run.problems)
    if held is not None:
        _print_peaks(run, found)
        _print_allocations(found, held, args.top)
    if log:
        output.print_lines([heading.run_line(run), ""] if held is None else [""])
        output.print_blocks(*logged_memory.blocks(log))
    return loading.exit_status(args, run.problems)


def _print_peaks(run: "Run", found: "Peaks") -> None:
    import polars as pl

    from rl_insight_tui.cli import output
    from rl_insight_tui.report import heading
    from rl_insight_tui.report.styled import PhaseColours
    from rl_insight_tui.report.tables import memory

    lanes = found.rows.sort("allocated_bytes", descending=True, maintain_order=True)["lane"]
    lanes = lanes.unique(maintain_order=True)
    shown = found.rows.filter(pl.col("lane").is_in(lanes.head(_LANES_SHOWN).to_list()))
    output.print_lines([heading.run_line(run), ""])
    output.print_table(memory.peaks_table(shown, PhaseColours.of(run.phases)))
    notes = [memory.RELATIVE_NOTE] if shown["relative"].any() else []
    if len(lanes) > _LANES_SHOWN:
        notes.append(f"and {plural(len(lanes) - _LANES_SHOWN, 'lane')} no higher; --json has them all")
    if len(lanes) < len(run.drawn_lanes):
        notes.append(f"{plural(len(run.drawn_lanes) - len(lanes), 'lane')} recorded no memory.")
    if found.outside:
        highest = size_text(found.outside_bytes)
        notes.append(
            f"Left out: {plural(found.outside, 'record')} outside the captured time, up to {highest}."
        )
    output.print_lines(notes)


def _print_allocations(found: "Peaks", held: "pl.DataFrame", top: int) -> None:
    from rich.text import Text

    from rl_insight_tui.analysis.memory.allocations import own_frames
    from rl_insight_tui.cli import output
    from rl_insight_tui.render import palette
    from rl_insight_tui.render.table import lay_out
    from rl_insight_tui.report.tables import memory

    peak, table = found.highest, memory.allocations_table(held)
    output.print_lines(["", memory.peak_title(peak)])
    lines: list[Text | str] = [*islice(lay_out(table, output.terminal_width()).lines(), top + 1)]
    if len(held) > top:
        rest = size_text(int(held["bytes"][top:].sum()))
        lines.append(f"and {len(held) - top:,} more, with {rest}; --top lists more")
    if held["estimated"].any():
        lines.append(memory.ESTIMATED_NOTE)
    for row in held.head(top).drop_nulls("site").head(_STACKS_SHOWN).iter_rows(named=True):
        lines += ["", Text(f"{row['name']}, {size_text(row['bytes'])}", palette.STRONG)]
        lines += [f"  {frame}" for frame in own_frames(row["stack"])[:_FRAMES_SHOWN]]
    output.print_lines(lines if len(held) else [table.empty_note])


COMMAND = Command(
    "memory",
    "show memory by step from logs, and by rank and phase from profiles",
    "memory outputs/profile --ranks 0 --phases actor_update",
    _add_arguments,
    _run,
)
