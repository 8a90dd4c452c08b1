"""`info`: what was loaded, what was inferred, and what was wrong."""

import argparse
from typing import TYPE_CHECKING, Any

from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths

if TYPE_CHECKING:
    from rl_insight_tui.store.run import Run

_TRIALS_SHOWN = 3


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_flag(parser)
    add_paths(parser)


def _captures(run: "Run") -> list[dict[str, Any]]:
    if run.log and run.log_lane:  # With no traces, the log is what was read.
        values = sum(len(column.rows) for column in run.log.series.columns)
        own = {
            "path": run.log.source.shown_path,
            "format": run.log.format,
            "lane": run.log_lane.label,
            "events": values,
        }
        return [own | {"start_ns": run.start_ns, "end_ns": run.end_ns, "host_only": False, "partial": False}]
    return [
        {
            "path": capture.path,
            "format": capture.summary.format,
            "lane": lane.label,
            "events": capture.summary.events,
            "start_ns": capture.start_ns - run.origin_ns,
            "end_ns": capture.end_ns - run.origin_ns,
            "host_only": capture.summary.host_only and capture.summary.has_states,
            "partial": capture.summary.partial,
        }
        for lane in run.lanes
        for capture in lane.captures
    ]


def _print_text(run: "Run") -> None:
    import polars as pl
    from rich.text import Text

    from rl_insight_tui.analysis.collectives.clocks import estimate_clocks
    from rl_insight_tui.analysis.ray import actors as ray
    from rl_insight_tui.analysis.summary import by_lane
    from rl_insight_tui.cli import output
    from rl_insight_tui.render import palette
    from rl_insight_tui.report import heading
    from rl_insight_tui.report.document import Table
    from rl_insight_tui.report.tables import common as tables
    from rl_insight_tui.report.tables.resources import resource_lines

    captures = pl.DataFrame(_captures(run), {"lane": pl.String, "events": pl.Int64, "format": pl.String})
    counts = captures.group_by("lane").agg(
        pl.col("events").sum(), captures=pl.len(), format=pl.col("format").unique().sort().str.join(", ")
    )
    columns = [
        *(tables.name_column(key, key) for key in ("lane", "pool", "host", "format")),
        *(tables.number_column(key, key) for key in ("captures", "events")),
        tables.time_column("captured", "captured_ns"),
        tables.LANE_NOTE,
    ]
    output.print_lines([heading.run_line(run), ""])
    # A Ray timeline never has device events, so their absence is not worth a note.
    actors = [lane.label for lane in ray.ray_lanes(run)]
    lanes = by_lane(run).with_columns(pl.col("host_only") & ~pl.col("lane").is_in(actors))
    no_lanes = f"No finished step and no profile in {plural(len(run.attachments), 'file')}; see `triage`."
    output.print_table(Table(lanes.join(counts, on="lane", maintain_order="left"), columns, no_lanes))
    resources = resource_lines(run, _TRIALS_SHOWN)
    item_cells = max((len(line.item) for line in resources), default=0)
    sections = {
        "Resources": [f"{line.item:{item_cells}}  {line.text}" for line in resources],
        "Phases": [", ".join(run.phases)] if run.phases else [],
        "Inferred": [*run.inferences, *ray.inferences(run)],
        "Clocks": [
            f"{clock.host or clock.lanes[0]} is {clock.describe()}, give or take {duration(clock.error_ns)}"
            + ("; corrected" if clock.corrected else "")
            for clock in estimate_clocks(run)
            if clock.is_off or clock.host not in (None, clock.reference)
        ],
        "Problems": list(dict.fromkeys(problem.line() for problem in run.problems)),
    }
    for title, lines in sections.items():
        if lines:
            output.print_lines(["", Text(title, palette.STRONG), *(f"  {line}" for line in lines)])


def _run(args: argparse.Namespace) -> int:
    import sys

    import msgspec

    from rl_insight_tui.cli import loading, output

    # On a terminal the text already lists the problems, and stderr would repeat them.
    run = loading.open_run(args, report=args.json or not sys.stdout.isatty(), needs_steps=False)
    if args.json:
        from rl_insight_tui.analysis.collectives.clocks import estimate_clocks
        from rl_insight_tui.analysis.ray import actors as ray
        from rl_insight_tui.analysis.resources import resources
        from rl_insight_tui.analysis.summary import lanes_frame

        output.print_json(
            run.origin_ns,
            lanes=lanes_frame(run).to_dicts(),
            captures=_captures(run),
            phases=run.phases,
            inferences=[*run.inferences, *ray.inferences(run)],
            resources=resources(run),
            ray_overhead=ray.overhead(run),
            clocks=msgspec.to_builtins(estimate_clocks(run)),
            problems=msgspec.to_builtins(run.problems),
        )
    else:
        _print_text(run)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "info", "show what was loaded, inferred and skipped", "info outputs/profile", _add_arguments, _run
)
