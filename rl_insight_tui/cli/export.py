"""`export`: a run as a file for another program, or for a report."""

import argparse
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import byte_size, duration, printable
from rl_insight_tui.cli.arguments import Command, add_paths, add_quote_flag, load_options, time_ns
from rl_insight_tui.report.views import RUN_TABLES, VIEW_TABLES

if TYPE_CHECKING:
    import polars as pl

    from rl_insight_tui.report.subject import Subject
    from rl_insight_tui.store.run import Run

FORMATS = ("parquet", "perfetto", "csv", "rl-insight", "html", "svg", "png")
_WHOLE_RUN = ("parquet", "perfetto")
_FORMAT_OF_SUFFIX = {f".{name}": name for name in ("parquet", "csv", "html", "svg", "png")} | {
    ".json": "perfetto",
    ".json.gz": "perfetto",
}


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", "-o", type=Path, required=True, metavar="FILE", help="the file, or - for stdout"
    )
    parser.add_argument("--format", choices=FORMATS, help="default: by the suffix of FILE")
    parser.add_argument(
        "--table", choices=(*RUN_TABLES, *VIEW_TABLES.values()), help="what a csv holds (default: phases)"
    )
    parser.add_argument(
        "--from",
        dest="from_ns",
        type=time_ns,
        metavar="TIME",
        help="keep from this time of the run, such as 30s",
    )
    parser.add_argument("--to", dest="to_ns", type=time_ns, metavar="TIME", help="keep up to this time")
    parser.set_defaults(width_px=1400, scale=2)
    add_quote_flag(parser)
    add_paths(parser)


def _settle_usage(args: argparse.Namespace) -> None:
    name = args.output.name.lower()
    args.format = args.format or next(
        (to for end, to in _FORMAT_OF_SUFFIX.items() if name.endswith(end)), None
    )
    if not args.format:
        args.parser.error(f"the output's name gives no format; add --format, one of {', '.join(FORMATS)}")
    if args.table and args.format != "csv":
        args.parser.error("--table goes with --format csv")
    if args.to_ns is not None and args.to_ns <= (args.from_ns or 0):
        args.parser.error("--to must be later than --from")
    if str(args.output) == "-" and args.format in ("parquet", "png") and sys.stdout.isatty():
        args.parser.error(f"{args.format} is binary; name a file, or redirect the output")
    if args.format == "png" and not find_spec("PIL"):
        raise InputError("missing_extra", "png needs Pillow (pip install pillow); svg needs nothing")


def _run(args: argparse.Namespace) -> int:
    _settle_usage(args)
    from rl_insight_tui.cli import loading
    from rl_insight_tui.export import target

    if not (to_stdout := str(args.output) == "-"):
        target.check_output(args.output, args.paths)
    run = shown = loading.open_run(
        args, takes_dumps=args.format in _WHOLE_RUN, needs_steps=args.format != "html"
    )
    if args.from_ns is not None or args.to_ns is not None:
        from rl_insight_tui.export.window import within

        shown = within(run, args.from_ns or 0, args.to_ns or max(run.end_ns, args.from_ns))
    if run.drawn_lanes and shown.spans.is_empty():
        extent = f"{duration(run.start_ns)} to {duration(run.end_ns)}"
        raise InputError("no_match", f"no captured time is left to export; the run lasts from {extent}")
    if to_stdout:
        _write(args, run, shown, sys.stdout.buffer)
        return loading.exit_status(args, run.problems)
    target.check_unused(args.output, run)
    with target.written_whole(args.output) as file:
        _write(args, run, shown, file)
    print(f"wrote {printable(str(args.output))} ({byte_size(args.output.stat().st_size)})")
    return loading.exit_status(args, run.problems)


def _write(args: argparse.Namespace, run: "Run", shown: "Run", file: BinaryIO) -> None:
    from rl_insight_tui.export import frames, perfetto, picture, sheets
    from rl_insight_tui.report.subject import Subject
    from rl_insight_tui.report.triage import run_report

    subject = Subject(
        shown, None if shown is run else run, is_shared=True, is_full=args.format == "html", quotes=args.quote
    )
    suffix = args.output.suffix.lower()
    match args.format:
        case "parquet":
            frames.write_parquet(shown, load_options(args), file)
        case "perfetto":
            perfetto.write_perfetto(shown, load_options(args), file, compressed=suffix == ".gz")
        case "rl-insight":
            sheets.write_summary_table(shown, file, suffix)
        case "html":
            from rl_insight_tui.export.html.page import write_page

            write_page(run_report(subject), file)
        case "svg":
            picture.write_svg(picture.draw(run_report(subject), shown, args.width_px), file)
        case "png":
            picture.write_png(picture.draw(run_report(subject), shown, args.width_px), file, args.scale)
        case "csv":
            sheets.write_csv(_table(args.table or "phases", subject), file)


def _table(name: str, subject: "Subject") -> Iterable["pl.DataFrame"]:
    from rl_insight_tui.export import tables
    from rl_insight_tui.findings.model import findings_frame

    if name == "events":
        return tables.event_frames(subject.run)
    if name == "findings":
        return [findings_frame(subject.findings)]
    return [tables.table(subject.run, name)]


COMMAND = Command(
    "export",
    "write a run as parquet, perfetto, csv, rl-insight, html, svg or png",
    "export outputs/profile --steps 2 --format html --output step2.html",
    _add_arguments,
    _run,
)
