"""`runs`: a row for each run under the paths, or under the current folder."""

import argparse
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

from rl_insight_tui.base.problems import InputError, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths, load_options

if TYPE_CHECKING:
    from rl_insight_tui.analysis.opening import Runs


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_flag(parser)
    parser.add_argument("--ascii", action="store_true", help="draw in ASCII (the default outside UTF-8)")
    add_paths(parser)


def no_runs(args: argparse.Namespace, runs: "Runs") -> InputError:
    from rl_insight_tui.cli import loading

    loading.report_problems([p for p in runs.loaded.problems if p.severity is not Severity.NOTE])
    if args.searches:
        message = "no run was found under the current folder; name a log, or a folder of logs or profiles"
        return InputError("nothing_readable", f"{message}, or see --help")
    return InputError("nothing_readable", f"no run was found in {runs.name}")


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    # Runs are numbered over all the files, as for `--run`, whatever the filters say.
    loaded = loading.load(
        argparse.Namespace(**vars(args) | {"run_number": 1}),
        needed_next=["rl_insight_tui.report.runs"],
        is_list=True,
    )

    from rl_insight_tui.analysis.opening import Runs, run_name
    from rl_insight_tui.findings.listing import Listing
    from rl_insight_tui.render.terminal import blocks_lines
    from rl_insight_tui.report.document import Sentence
    from rl_insight_tui.report.runs import RunList

    options = replace(load_options(args), run=None)
    name, listing = run_name(args.paths), Listing(args.paths, options)
    if not listing.is_current(loaded):
        listing.expect(loaded)
        if not (runs := Runs(name, loaded, options)).found:
            raise no_runs(args, runs)
        for _ in listing.read(runs):
            pass
    loading.report_problems([each for each in loaded.problems if each.severity is not Severity.NOTE])
    rows = [row for row in listing.rows if args.run_number in (None, row.number)]
    shown = RunList(name, rows, listing.rows)
    if args.json:
        output.print_json(shown.origin_ns, rows=shown.as_json(shown.origin_ns))
    else:
        paths = "" if args.searches else f" {printable(shlex.join(map(str, args.paths)))}"
        paths = paths if len(paths) < 50 else " PATH"
        hint = Sentence(f"To see one: rl-insight-tui triage{paths} --run N", "note")
        output.print_lines(blocks_lines([*shown.blocks(), hint], output.terminal_width()), args.ascii)
    return loading.exit_status(args, loaded.problems)


COMMAND = Command(
    "runs",
    "list the runs in a folder, with how each ended and the settings that differ",
    "runs sweeps/ --json",
    _add_arguments,
    _run,
)
