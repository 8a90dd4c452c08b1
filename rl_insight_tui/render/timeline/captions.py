"""The single lines around the lanes: the run, the legend and what is under the cursor."""

import math
from collections.abc import Callable, Sequence

from rich.text import Text

from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.analysis.summary import DURATION_NS
from rl_insight_tui.base.text import duration, instant
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.gpus import gpu_rows
from rl_insight_tui.render.clipping import fitted
from rl_insight_tui.render.timeline.cells import COMM, COPY, HEIGHTS, IDLE, NO_STATES, visible
from rl_insight_tui.render.timeline.lanes import CLASS_SLOTS, LanePainter
from rl_insight_tui.render.timeline.navigation import gap_at
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.heading import state_shares
from rl_insight_tui.report.names import short_name
from rl_insight_tui.store.run import NONE, Lane, Run

_NAME_CELLS = 32


def _glyphs(run: Run) -> list[tuple[str, str]]:
    entries = []
    if run.has_states:
        entries.append((HEIGHTS[1] + HEIGHTS[6], "busy"))
        if any(len(lane.timeline.comm) for lane in run.drawn_lanes):
            entries.append((COMM, "comm"))
        if any(len(lane.timeline.copy) for lane in run.drawn_lanes):
            entries.append((COPY, "copy"))
        entries.append((IDLE, "idle"))
    if not all(lane.has_states for lane in run.drawn_lanes):
        entries.append((NO_STATES, "phase only"))
    if run.is_log_only and run.log and gpu_rows(run.log):
        entries.append((HEIGHTS[1] + HEIGHTS[6], "sampled GPU use"))
    return entries


def legend(painter: LanePainter, phases: Sequence[str], width: int, most_lines: int = 1) -> list[Text]:
    """Draws the legend.

    Colours get short names, and then further lines. Only when those run out do short phases give way.
    """
    if painter.classes is None:
        inks = [(phase, palette.ink(painter.colours.slot(phase))) for phase in phases]
    else:
        present = {name for own in painter.classes.values() for name in own} - {"copy"}
        inks = [(name, palette.ink(slot)) for name, slot in CLASS_SLOTS.items() if name in present]
    if painter.path is not None:
        inks.insert(0, ("off the path", palette.FAINT))

    glyphs = [
        Text.assemble((glyph, palette.bar(palette.NO_PHASE_SLOT)), f" {name}")
        for glyph, name in _glyphs(painter.run)
    ]
    blank = Text("blank: not captured", palette.DIM)

    def lines(gap: str, name_of: Callable[[str], str], count: int, *rest: Text) -> list[Text]:
        parts = [Text(f"■{gap[1:]}{name_of(name)}", ink) for name, ink in inks[:count]]
        if count < len(inks):
            parts.append(Text(f"+{len(inks) - count} more", palette.DIM))
        packed: list[Text] = []
        for part in (*parts, *glyphs, *rest):
            if packed and packed[-1].cell_len + len(gap) + part.cell_len <= width:
                packed[-1].append(gap).append(part)
            else:
                packed.append(Text.assemble(part))
        return packed

    def short(name: str) -> str:
        return fitted(short_name(name), _NAME_CELLS)

    if (count := len(inks)) < width:
        forms = [
            lines("  ", short_name, count, blank),
            *(lines(gap, short, count, blank) for gap in ("  ", " ")),
        ]
        if len(best := min([*forms, lines(" ", short, count)], key=len)) <= most_lines:
            return best
    times_ns = dict(painter.run.spans.group_by("phase").agg(DURATION_NS.sum()).rows())
    inks.sort(key=lambda each: -times_ns.get(each[0], math.inf))
    some = (lines(" ", short, count) for count in reversed(range(min(count, most_lines * width // 4))))
    return next((each for each in some if len(each) <= most_lines), lines(" ", short, 0)[:most_lines])


def printed_legend(painter: LanePainter, run: Run, shown: int, width: int) -> Text:
    """Draws the legend under the printed bars of `shown` of the run's lanes."""
    hidden = f"  ({shown} of {len(run.drawn_lanes):,} lanes)" if shown < len(run.drawn_lanes) else ""
    return legend(painter, [], width - len(hidden))[0] + Text(hidden, palette.DIM)


def captured_near(lane: Lane, view: Viewport) -> int:
    """Returns the cursor's instant, or a captured one in its cell.

    "Not captured" would belie what that shows.
    """
    in_cell = visible(lane.spans, *view.cursor_cell_ns)
    if in_cell.start < in_cell.stop and lane.spans.index_at(view.cursor_ns) is None:
        return int(max(lane.spans.starts[in_cell.start], view.cursor_cell_ns[0]))
    return view.cursor_ns


def step_and_phase(run: Run, lane: Lane, index: int) -> list[str]:
    spans = lane.spans
    phase = short_name(run.phase_name(int(spans.phase[index])) or "no phase")
    if spans.step[index] == NONE:
        return [phase]
    return [f"step {'~' if spans.step_inferred[index] else ''}{spans.step[index]}", phase]


def cursor_line(painter: LanePainter, lane: Lane, view: Viewport, width: int) -> Text:
    """Describes what is under the cursor. What does not fit whole is left out."""
    time_ns = view.cursor_ns
    parts = [Text(lane.label, palette.STRONG), Text(instant(time_ns, view.cell_ns, view.end_ns))]
    index = lane.spans.index_at(captured_near(lane, view))
    if index is None:
        return Text(" · ").join([*parts, Text("not captured", palette.DIM)])
    spans, (*step, title) = lane.spans, step_and_phase(painter.run, lane, index)
    phase = painter.run.phase_name(int(spans.phase[index]))
    took = duration(int(spans.ends[index] - spans.starts[index]))
    mark = " (inferred)" if ray.is_inferred(lane, phase) else ""
    parts += [*map(Text, step), Text(f"{title}{mark} {took}", palette.ink(painter.colours.slot(phase)))]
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
