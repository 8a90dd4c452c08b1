"""The single lines around the lanes: the run, the legend and what is under the cursor."""

from collections.abc import Iterable, Sequence

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.analysis.summary import state_totals
from rl_insight_tui.base.text import duration, instant, numbered, percent, plural
from rl_insight_tui.frameworks.phases import SHUT_DOWN, START_UP
from rl_insight_tui.render import palette
from rl_insight_tui.render.names import fitted, undecorated
from rl_insight_tui.render.timeline.cells import COMM, COPY, HEIGHTS, IDLE, NO_STATES, visible
from rl_insight_tui.render.timeline.lanes import LanePainter
from rl_insight_tui.render.timeline.navigation import gap_at
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.store.run import NONE, Lane, Run
from rl_insight_tui.store.schema import STATES

_NAME_CELLS = 14


def run_line(run: Run) -> Text:
    hosts = {lane.host for lane in run.lanes if lane.host}
    steps = run.spans["step"].drop_nulls().unique().to_list()
    noun = "rank" if all(lane.rank is not None for lane in run.lanes) else "lane"
    facts = [plural(len(run.lanes), noun)]
    if any(lane.host_only and lane.has_states and not lane.is_actor for lane in run.lanes):
        facts.append("host-only" if all(lane.host_only for lane in run.lanes) else "some host-only")
    if len(hosts) > 1:
        facts.append(plural(len(hosts), "host"))
    if steps:
        facts.append(numbered("step", steps))
    facts.append(duration(run.end_ns - run.start_ns))
    return Text.assemble((run.name, palette.STRONG), " · ", " · ".join(facts))


def state_shares(times_ns: Iterable[int], gap: str = "  ") -> str:
    """`compute 54%  comm 9%  idle 37%`, without the states that do not occur."""
    times_ns = list(times_ns)
    shares = zip(STATES, times_ns, strict=True)
    return gap.join(f"{state} {percent(time_ns, sum(times_ns))}" for state, time_ns in shares if time_ns)


def run_shares(run: Run) -> str:
    """Of the steps, if there are any. A Ray run's start-up and shut-down never count."""
    spans, cost = run.spans, ray.overhead(run)
    if len(in_steps := spans.filter(pl.col("step").is_not_null(), pl.col("idle_ns").is_not_null())):
        spans = in_steps
    if cost:
        spans = spans.filter(~pl.col("phase").is_in([START_UP, SHUT_DOWN]).fill_null(False))
    shares = state_shares(state_totals(spans).values())
    return f"{shares}  Ray overhead {cost.share:.1%}" if cost else shares


def legend(painter: LanePainter, phases: Sequence[str], width: int) -> Text:
    """The glyphs always fit. Phases get short names, then give way, as the line narrows."""
    lanes = painter.run.lanes
    entries = []
    if any(lane.has_states for lane in lanes):
        entries.append((HEIGHTS[1] + HEIGHTS[6], "busy"))
        if any(len(lane.timeline.comm) for lane in lanes):
            entries.append((COMM, "comm"))
        if any(len(lane.timeline.copy) for lane in lanes):
            entries.append((COPY, "copy"))
        entries.append((IDLE, "idle"))
    if not all(lane.has_states for lane in lanes):
        entries.append((NO_STATES, "phase only"))
    for gap in ("  ", " "):
        states = Text(gap).join(
            Text.assemble((glyph, palette.bar(palette.NO_PHASE_SLOT)), f" {meaning}")
            for glyph, meaning in entries
        )
        states.append(f"{gap}blank: not captured" if gap == "  " else " blank=no capture", palette.DIM)
        for names in (map(undecorated, phases), [fitted(palette.short_name(p), _NAME_CELLS) for p in phases]):
            swatches = [
                Text.assemble((f"■{gap[1:]}{name}", painter.colours.ink(phase)), gap)
                for phase, name in zip(phases, names, strict=True)
            ]
            if sum(swatch.cell_len for swatch in swatches) + states.cell_len < width:
                return Text.assemble(*swatches, " ", states)
    shown = Text()
    for index, swatch in enumerate(swatches):
        if shown.cell_len + swatch.cell_len + states.cell_len + 5 > width:
            return Text.assemble(shown, (f"+{len(swatches) - index} ", palette.DIM), states)
        shown += swatch
    return shown + states


def cursor_line(painter: LanePainter, lane: Lane, view: Viewport, width: int) -> Text:
    """What does not fit whole is left out."""
    time_ns = view.cursor_ns
    parts = [Text(lane.label, palette.STRONG), Text(instant(time_ns, view.cell_ns, view.end_ns))]
    index = lane.spans.index_at(time_ns)
    if index is None and (in_cell := visible(lane.spans, *view.cursor_cell_ns)).start < in_cell.stop:
        index = in_cell.start  # the cell shows work, so "not captured" would belie it
    if index is None:
        return Text(" · ").join([*parts, Text("not captured", palette.DIM)])
    spans = lane.spans
    if spans.step[index] != NONE:
        parts.append(Text(f"step {'~' if spans.step_inferred[index] else ''}{spans.step[index]}"))
    phase = painter.run.phase_name(int(spans.phase[index]))
    took = duration(int(spans.ends[index] - spans.starts[index]))
    mark = " (inferred)" if ray.is_inferred(lane, phase) else ""
    parts.append(Text(f"{undecorated(phase or 'no phase')}{mark} {took}", painter.colours.ink(phase)))
    gap = gap_at(lane, time_ns)
    if gap and 2 * (gap[1] - gap[0]) >= view.cell_ns:
        parts.append(Text(f"idle gap {duration(gap[1] - gap[0])}", palette.ALERT))
    elif lane.has_states:
        parts.append(Text(state_shares(lane.timeline.states_between(*view.cursor_cell_ns), " ")))
    if lane.host:
        parts.append(Text(lane.host, palette.DIM))
    while len(parts) > 3 and sum(part.cell_len + 3 for part in parts) - 3 > width:
        parts.pop()
    return Text(" · ").join(parts)
