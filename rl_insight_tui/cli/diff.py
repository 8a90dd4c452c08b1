"""`diff`: what changed between two runs, or two parts of one."""

import argparse
import re
import sys
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import printable
from rl_insight_tui.cli.arguments import (
    GATE_FAILED,
    Command,
    add_json_flag,
    add_load_flags,
    count,
    load_options,
    numbers,
)
from rl_insight_tui.loader.options import Numbers
from rl_insight_tui.report.views import STEP_DIFFS, VIEW_TABLES

if TYPE_CHECKING:
    from rl_insight_tui.analysis.compare.sides import Side
    from rl_insight_tui.report.diff import Comparison
    from rl_insight_tui.store.run import Run

_CHOICE = r"(steps?|ranks?|run)=([\d,-]*\d)"
_USAGE = (
    "give two paths, or one path and two parts of it, such as --before run=1 --after run=2, "
    "--before steps=1-5 --after steps=6-9, or --steps 1,3"
)


def _percentage(text: str) -> Fraction:
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?%", text.strip())):
        raise argparse.ArgumentTypeError(f"expected a percentage such as 5% or 2.5%, not {text!r}")
    return Fraction(match[1]) / 100


def _part(text: str) -> dict[str, Any]:
    """Gives the options that choose a side."""
    found = re.findall(_CHOICE, text)
    if not found or re.sub(rf"{_CHOICE}|[\s,;]", "", text):
        raise argparse.ArgumentTypeError(f"expected such as run=3, steps=15-50 or ranks=0-2, not {text!r}")
    return {
        name if name == "run" else name.removesuffix("s") + "s": (count if name == "run" else numbers)(value)
        for name, value in found
    }


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", type=Path, help="the run to compare against")
    parser.add_argument(
        "b", metavar="B", type=Path, nargs="?", help="the other run, or none to compare parts of A"
    )
    parser.add_argument(
        "--before", type=_part, metavar="PART", help="the part of A, such as run=3, steps=15-50 or ranks=0-2"
    )
    parser.add_argument("--after", type=_part, metavar="PART", help="the part of B, or of A if there is no B")
    parser.add_argument(
        "--by",
        choices=(*STEP_DIFFS, *VIEW_TABLES),
        help="default: phase, and as text the top rows of several",
    )
    parser.add_argument(
        "--fail-above",
        type=_percentage,
        metavar="PERCENT",
        help="exit with 3 if the step time grew by more, or cannot be shown not to have",
    )
    parser.add_argument("--output", "-o", type=Path, metavar="FILE", help="also write an HTML report")
    add_json_flag(parser)
    add_load_flags(parser)


def _sides(args: argparse.Namespace) -> "list[Side]":
    from rl_insight_tui.cli import loading

    parts = [args.before or {}, args.after or {}]
    if args.b is None and not any(parts):
        steps = list(islice(chain(*args.steps.ranges), 3)) if args.steps else []
        if len(steps) != 2:
            args.parser.error(_USAGE)
        parts = [{"steps": numbers(str(step))} for step in steps]
    elif args.b is None and not all(parts):
        args.parser.error(_USAGE)
    chosen = [part.pop("run", args.run_number) for part in parts]
    # Runs are numbered over all the files, so with a number the filters leave none unread.
    asked = argparse.Namespace(**vars(args) | {"run_number": chosen[0] or chosen[1]})
    loads = [(path, loading.load(asked, [path])) for path in (args.a, args.b) if path]

    from rl_insight_tui.analysis.compare.pairing import paired
    from rl_insight_tui.analysis.compare.sides import Side
    from rl_insight_tui.analysis.opening import build_run, require_data, run_name
    from rl_insight_tui.assemble.runs import UNRELATED

    wholes, sides = list["Run"](), []
    for at, part in enumerate(parts):
        (path, loaded), options = loads[-at], replace(load_options(args), run=chosen[at])
        if not at or args.b or chosen[0] != chosen[1]:
            wholes.append(build_run(run_name([path]), loaded, options))
            loading.report_problems(
                [p for p in wholes[-1].problems if not (chosen[at] and p.kind == UNRELATED)]
            )
            require_data(wholes[-1], options, loaded, needs_steps=True)
        whole = wholes[-1]
        run = build_run(run_name([path]), loaded, replace(options, **part)) if part else whole
        if not run.drawn_lanes:
            wanted = " and ".join(f"{name[:-1]} {_spelt(value)}" for name, value in part.items())
            raise InputError(
                "no_match", f"{whole.name} has no {wanted}; `summary --by span` lists what it holds"
            )
        sides.append(Side.of(run, whole))

    def narrow(number: int, steps: Numbers) -> "Run":
        path, loaded = loads[-number]
        return build_run(run_name([path]), loaded, replace(sides[number].run.options, steps=steps))

    return list(paired(sides, narrow, by_number=parts[0].get("steps") == parts[1].get("steps")))


def _spelt(chosen: Numbers) -> str:
    return ",".join(str(each[0]) if len(each) == 1 else f"{each[0]}-{each[-1]}" for each in chosen.ranges)


def _print_json(compared: "Comparison") -> None:
    from rl_insight_tui.analysis.compare.rows import is_by_call
    from rl_insight_tui.analysis.compare.timers import diff_measures, diff_parts, diff_timers
    from rl_insight_tui.analysis.compare.work import work_of
    from rl_insight_tui.cli import output
    from rl_insight_tui.report.diff_verdict import changed_settings, is_step_noise

    before, after, by, gate = compared.before, compared.after, compared.by or "phase", compared.gate

    def change(before_ns: int, after_ns: int) -> dict[str, object]:
        return {"before_ns": before_ns, "after_ns": after_ns, "delta_ns": after_ns - before_ns}

    tree, (logged_a_ns, logged_b_ns) = (
        diff_timers(before, after),
        (before.logged_step_ns, after.logged_step_ns),
    )
    output.print_json(
        before.run.origin_ns,
        verdict=compared.verdict,
        settings=changed_settings(before, after),
        work={"before": work_of(before)._asdict(), "after": work_of(after)._asdict()},
        by=by,
        unit="call" if is_by_call(before, after) else "step",
        step=change(before.step_ns, after.step_ns) | {"noise": is_step_noise(before, after)},
        logged_step=change(logged_a_ns, logged_b_ns) if logged_a_ns and logged_b_ns else None,
        parts=diff_parts(before, after),
        notes={"before": before.notes, "after": after.notes},
        gate=gate and gate._asdict(),
        rows=compared.table(by).frame.to_dicts(),
        timers=[] if tree is None else tree.to_dicts(),
        measures=diff_measures(before, after),
    )


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    if args.output:
        from rl_insight_tui.export import target

        target.check_output(args.output, [path for path in (args.a, args.b) if path])
    before, after = sides = _sides(args)

    from rl_insight_tui.analysis.compare.gate import gate
    from rl_insight_tui.report.diff import Comparison, diff_report, gate_failure

    prints = args.json or args.by or args.output or args.fail_above is not None
    if not prints and sys.stdout.isatty() and sys.stdin is not None and sys.stdin.isatty():
        from rl_insight_tui.cli.explore import explore_diff

        return explore_diff(args, before, after)
    outcome = None if args.fail_above is None else gate(before, after, args.fail_above)
    compared = Comparison(before, after, args.by, outcome, args.fail_above)
    if args.output:
        from rl_insight_tui.export.html.page import write_page

        for side in sides:
            target.check_unused(args.output, side.whole)
        with target.written_whole(args.output) as file:
            write_page(diff_report(replace(compared, is_shared=True, is_full=True)), file)
        print(f"wrote {printable(str(args.output))}", file=sys.stderr)
    if args.json:
        for letter, side in compared.sides.items():
            for note in side.notes:
                print(f"note: {letter}: {note}", file=sys.stderr)
        _print_json(compared)
    else:
        output.print_report(diff_report(compared), cuts_for_pipes=False)
    if outcome and outcome.outcome != "passed":
        if args.json or not sys.stdout.isatty():  # On a terminal, the report has just said it.
            print(gate_failure(outcome), file=sys.stderr)
        return GATE_FAILED
    return loading.exit_status(args, [*before.whole.problems, *after.whole.problems])


COMMAND = Command(
    "diff",
    "compare two runs, or two parts of one",
    "diff before/profile after/profile --fail-above 5%",
    _add_arguments,
    _run,
)
