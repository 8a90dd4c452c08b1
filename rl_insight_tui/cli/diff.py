"""`diff`: what changed between two runs, or two steps of one."""

import argparse
import re
import sys
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import duration, numbered, plural
from rl_insight_tui.cli.arguments import GATE_FAILED, WRONG_USAGE, Command, add_json_flag, add_load_flags

if TYPE_CHECKING:
    from rl_insight_tui.analysis.diff import Side

_OPS_AFTER_PHASES, _OPS_ALONE = 8, 30


def _percentage(text: str) -> Fraction:
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?%", text.strip())):
        raise argparse.ArgumentTypeError(f"expected a percentage such as 5% or 2.5%, not {text!r}")
    return Fraction(match[1]) / 100


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", type=Path, help="the run to compare against")
    parser.add_argument(
        "after",
        metavar="B",
        type=Path,
        nargs="?",
        help="the other run; without it, --steps 1,3 compares those",
    )
    parser.add_argument("--by", choices=("phase", "op"), help="default: phase, and as text the top operators")
    parser.add_argument(
        "--fail-above", type=_percentage, metavar="PERCENT", help="exit with 3 if the step time grew by more"
    )
    add_json_flag(parser)
    add_load_flags(parser)


def _sides(args: argparse.Namespace) -> "tuple[Side, Side] | None":
    from rl_insight_tui.cli import loading

    steps = list(islice(chain(*args.steps.ranges), 3)) if args.steps else []
    if args.after is None and len(steps) != 2:
        return None
    runs = [loading.open_run(args, [path]) for path in (args.before, args.after) if path]

    from rl_insight_tui.analysis.diff import Side

    if args.after:
        return Side(runs[0]), Side(runs[1])
    for step in set(steps) - set(runs[0].spans["step"]):
        raise InputError(
            "no_match", f"{runs[0].name} has no step {step}; `summary --by step` lists its steps"
        )
    return Side(runs[0], steps[0]), Side(runs[0], steps[1])


def _describe(side: "Side") -> str:
    from rl_insight_tui.analysis.account.breakdown import chosen_spans

    steps = chosen_spans(side.run, side.step)["step"].drop_nulls().unique().to_list()
    which = "mean of " * (len(steps) > 1) + numbered("step", steps) if steps else "no steps"
    return f"{side.run.name} · {plural(len(side.run.lanes), 'lane')} · {which}"


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    sides = _sides(args)
    if sides is None:
        print("diff: give two runs, or one run and two steps, such as --steps 1,3", file=sys.stderr)
        return WRONG_USAGE

    from rl_insight_tui.analysis.diff import diff_measures, diff_ops, diff_phases, diff_timers
    from rl_insight_tui.render.tables import common as tables, timers

    before, after = sides
    for letter, side in zip("AB", sides, strict=True):
        for note in side.notes:
            print(f"note: {letter}: {note}", file=sys.stderr)
    delta_ns = after.step_ns - before.step_ns
    change = f"{delta_ns / before.step_ns:+.1%}"
    tree, rates = diff_timers(before, after), diff_measures(before, after)
    if args.json:
        output.print_json(
            before.run.origin_ns,
            by=args.by or "phase",
            step={"before_ns": before.step_ns, "after_ns": after.step_ns, "delta_ns": delta_ns},
            rows=(diff_ops if args.by == "op" else diff_phases)(before, after).to_dicts(),
            timers=[] if tree is None else tree.to_dicts(),
            measures=rates,
        )
    else:
        took = f"{duration(before.step_ns)} → {duration(after.step_ns)}"
        output.print_lines(
            [f"A: {_describe(before)}", f"B: {_describe(after)}", f"step time {took} ({change})"]
        )
        output.print_lines(
            f"{each['name']} {timers.amount(each['before'])} → {timers.amount(each['after'])} {each['unit']}"
            for each in rates
        )
        if args.by != "op":
            output.print_lines([""])
            output.print_table(tables.diff_table(diff_phases(before, after), "phase", before.step_ns))
        if tree is not None and not args.by:
            output.print_lines([""])
            output.print_table(timers.diff_table(tree, before.step_ns))
        if args.by != "phase" and (len(ops := diff_ops(before, after)) or args.by):
            output.print_lines([""])
            table = tables.diff_table(ops, "operator, self time per lane", before.step_ns)
            output.print_table(table, _OPS_ALONE if args.by else _OPS_AFTER_PHASES)
    if args.fail_above is not None and delta_ns > args.fail_above * before.step_ns:
        print(f"The step time changed by {change}, above {float(args.fail_above * 100):g}%.", file=sys.stderr)
        return GATE_FAILED
    return loading.exit_status(args, [*before.run.problems, *after.run.problems])


COMMAND = Command(
    "diff",
    "compare two runs, or two steps of one, by phase and operator",
    "diff before/profile after/profile --fail-above 5%",
    _add_arguments,
    _run,
)
