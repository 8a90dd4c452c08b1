"""The report of `info`: what was loaded, what was inferred, and what was wrong."""

import polars as pl

from rl_insight_tui.analysis.collectives.clocks import estimate_clocks
from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.analysis.summary import by_lane
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.report.document import Code, Heading, Report, Row, Section, Table
from rl_insight_tui.report.heading import run_line
from rl_insight_tui.report.styled import STRONG, Styled
from rl_insight_tui.report.tables import common
from rl_insight_tui.report.tables.resources import resource_lines
from rl_insight_tui.store.run import Run

_TRIALS_SHOWN = 3


def capture_rows(run: Run) -> list[Row]:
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


def _lanes_table(run: Run) -> Table:
    captures = pl.DataFrame(capture_rows(run), {"lane": pl.String, "events": pl.Int64, "format": pl.String})
    counts = captures.group_by("lane").agg(
        pl.col("events").sum(), captures=pl.len(), format=pl.col("format").unique().sort().str.join(", ")
    )
    columns = [
        *(common.name_column(key, key) for key in ("lane", "pool", "host", "format")),
        *(common.number_column(key, key) for key in ("captures", "events")),
        common.time_column("captured", "captured_ns"),
        common.LANE_NOTE,
    ]
    # A Ray timeline never has device events, so their absence is not worth a note.
    actors = [lane.label for lane in ray.ray_lanes(run)]
    lanes = by_lane(run).with_columns(pl.col("host_only") & ~pl.col("lane").is_in(actors))
    no_lanes = f"No finished step and no profile in {plural(len(run.attachments), 'file')}; see `triage`."
    return Table(lanes.join(counts, on="lane", maintain_order="left"), columns, no_lanes)


def info_report(run: Run) -> Report:
    resources = resource_lines(run, _TRIALS_SHOWN)
    item_cells = max((len(line.item) for line in resources), default=0)
    lists = {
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
    sections = [Section("", [Heading(run_line(run))]), Section("Lanes", [_lanes_table(run)])]
    for title, lines in lists.items():
        if lines:
            sections.append(Section(title, [Heading(Styled(title, STRONG)), Code(lines)]))
    return Report(run.name, sections)
