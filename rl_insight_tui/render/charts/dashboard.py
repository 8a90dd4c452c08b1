"""All the charts of a log, with one cursor and one window of steps."""

from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
from rich.text import Text

from rl_insight_tui.analysis.compare.aligned import LETTERS
from rl_insight_tui.analysis.series.metrics import plot_of, usual_plots
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.steps.collapse import COLLAPSE
from rl_insight_tui.findings.steps.leading import leading_change
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.columns import Columns
from rl_insight_tui.render.charts.gpus import gpu_rows
from rl_insight_tui.render.charts.plots import SmallChart
from rl_insight_tui.render.charts.steps import SCALE_CELLS, StepColumns, chart_cells, labelled, scaled
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.charts import gpu_use_by_phase, line_chart, logged_step_chart, sampling
from rl_insight_tui.report.logged_memory import memory_plots
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import PhaseColours
from rl_insight_tui.store.log import Log

_LEAST_STEP_LINES, _MOST_SMALL_LINES, _KEY_LINES = 5, 4, 3
_LINES_FOR_GPUS = 14  # In a lower pane, their shares of use would crowd out those of the step.
_AMPLE_STEP_LINES, _PHASES_NAMED = 12, 4
_BESIDE_FROM_CELLS, _BESIDE_SHARE = 140, 0.36  # from this width on, the small charts get this share of it
_LEAST_PANEL_LINES, _MOST_PANEL_LINES = 3, 8  # with its title
_STEP = 10**6  # how long each step is on the viewport's axis
_TITLE_CELLS = 14  # of "mean iteration"
_OF_A_COLLAPSE = ("response mean", "reward")  # These come first, since a small screen shows only a few.
_INKS = (palette.PLAIN, palette.ink(7))  # in turn, so that neighbours do not run together


class Dashboard:
    """A log's charts. They use the timeline's viewport, on an axis where all steps are equally long."""

    def __init__(self, log: Log, colours: PhaseColours) -> None:
        self._log, self._colours, self._rows = log, colours, ints(log.kept)
        self._chart = StepColumns(logged_step_chart(log, colours))
        self.steps: Ints = self._chart.steps
        growing, steady = memory_plots(log)
        plots = [*growing, *usual_plots(log), *steady]
        if (change := leading_change(log)) and change.kind == COLLAPSE:
            plots.sort(key=lambda plot: plot.title not in _OF_A_COLLAPSE)
        self._usual = [SmallChart(line_chart(log, plot)) for plot in plots]
        self._asked: dict[str, SmallChart] = {}
        self.terms = [
            *(phase or "untimed" for phase in self._chart.phases),
            *(c.plot.title for c in self._usual),
        ]
        self._gpus = gpu_rows(log)

    def whole(self) -> Viewport:
        return self._viewport(0, len(self.steps), len(self.steps) - 1, 100)

    @staticmethod
    def _viewport(first: int, count: int, cursor: int, columns: int) -> Viewport:
        return Viewport(
            first * _STEP, count * _STEP // columns, columns, cursor * _STEP + _STEP // 2, grain=_STEP
        )

    def columns(self, view: Viewport, cells: int | None = None) -> Columns:
        """Returns the whole steps that a view shows, moved just enough to hold its cursor."""
        total = len(self.steps)
        count = max(1, min(round(view.span_ns / _STEP), total))
        cursor = max(0, min(view.cursor_ns // _STEP, total - 1))
        first = max(0, cursor - count + 1, min(round(view.start_ns / _STEP), cursor, total - count))
        return Columns(first, count, cells or view.columns, cursor)

    def _cursor(self, view: Viewport) -> int:
        return self.columns(view).cursor or 0

    def clamp(self, view: Viewport, width: int, height: int) -> Viewport:
        """Returns the view on whole steps of this log, with the columns that a pane of that size has."""
        shown, cells = self.columns(view), chart_cells(width - self._side_cells(width, height))
        return self._viewport(shown.first, shown.count, self._cursor(view), cells)

    def step(self, view: Viewport) -> int:
        return int(self.steps[self._cursor(view)])

    def moved(self, view: Viewport, steps: int) -> Viewport:
        return self._at(view, self._cursor(view) + steps)

    def at_step(self, view: Viewport, step: int) -> Viewport:
        return self._at(view, int(self.steps.searchsorted(min(step, 2**62))))

    def _at(self, view: Viewport, cursor: int) -> Viewport:
        return view.move_cursor(max(0, min(cursor, len(self.steps) - 1)) * _STEP + _STEP // 2)

    def next_outlier(self, view: Viewport, direction: int) -> Viewport | None:
        found, cursor = np.flatnonzero(self._chart.is_outlier), self._cursor(view)
        ahead = found[found > cursor] if direction > 0 else found[found < cursor][::-1]
        return self._at(view, int(ahead[0])) if len(ahead) else None

    def clicked(self, view: Viewport, x: int, width: int, height: int) -> Viewport:
        side = self._side_cells(width, height)
        is_beside = side and x >= width - side
        end, cells = (width, side - SCALE_CELLS) if is_beside else (width - side, chart_cells(width - side))
        cell = x - (end - cells)
        return self._at(view, int(self.columns(view, cells).starts[cell])) if 0 <= cell < cells else view

    def search(self, text: str) -> list[str]:
        """Returns the keys that hold every word or fit the glob, the shortest first."""
        words = text.lower().split()
        found = (
            name
            for name in self._log.series.names
            if all(word in name.lower() or fnmatchcase(name.lower(), word) for word in words)
        )
        return sorted(found, key=lambda name: (len(name), name))

    def _chart_of(self, key: str) -> SmallChart | None:
        if key not in self._asked and (plot := plot_of(self._log, key)):
            self._asked[key] = SmallChart(line_chart(self._log, plot))
        return self._asked.get(key)

    def status(self, view: Viewport) -> Text:
        chart, whole_ns = self._chart, self._chart.whole_ns[self._cursor(view)]
        text = Text.assemble((f"{chart.noun} {self.step(view)}", palette.STRONG), f" · {duration(whole_ns)}")
        times_ns = chart.times_ns[:, self._cursor(view)]
        for at in (-times_ns).argsort()[:_PHASES_NAMED].tolist():
            if (phase := chart.phases[at]) and times_ns[at] >= 0.01 * whole_ns:
                text.append(" · ").append(short_name(phase), palette.ink(self._colours.slot(phase)))
                text.append(f" {percent(times_ns[at], whole_ns)}")
        return text

    def _side_cells(self, width: int, height: int) -> int:
        """Returns the width of the small charts, or 0 unless they can be read beside the step chart."""
        fits = width >= _BESIDE_FROM_CELLS and 0 < _LEAST_PANEL_LINES * len(self._usual) < height
        return int(width * _BESIDE_SHARE) if fits else 0

    def lines(
        self, view: Viewport, width: int, height: int, in_colour: bool = False, keys: tuple[str, ...] = ()
    ) -> list[Text]:
        side = self._side_cells(width, height)
        columns = self.columns(view, chart_cells(width - side))
        lines = self._stacked(columns, keys, width - side, height, [] if side else self._usual, in_colour)
        if side:
            beside = self._beside(view, side, height) + [Text()] * height
            lines = [Text.assemble(*pair) for pair in zip(lines, beside, strict=False)]
            for line in lines:
                line.truncate(width, overflow="ellipsis", pad=True)
        return lines

    def _beside(self, view: Viewport, width: int, height: int) -> list[Text]:
        columns = self.columns(view, width - SCALE_CELLS)
        each, spare = divmod(height - 1, len(self._usual))
        panels = (
            chart.panel(columns, min(_MOST_PANEL_LINES, each + (number < spare)), _INKS[number % 2])
            for number, chart in enumerate(self._usual)
        )
        return [*(line for panel in panels for line in panel), scaled("", columns.axis(self.steps))]

    def compared(self, other: "Dashboard", width: int, height: int, in_colour: bool) -> list[Text]:
        """Draws the steps of two logs on one scale, side by side or one above the other."""
        is_beside, dashboards = width >= _BESIDE_FROM_CELLS, (self, other)
        top_ns = max(each._chart.longest_usual_ns for each in dashboards)
        width, height = (width // 2 - 1, height) if is_beside else (width, height // 2)
        sides = []
        for letter, each in zip(LETTERS, dashboards, strict=True):
            columns, small = Columns(0, len(each.steps), chart_cells(width)), each._usual if is_beside else []
            first, *rest = each._stacked(columns, (), width, max(1, height), small, in_colour, top_ns)
            title = Text.assemble(
                (f" {letter} ", palette.MARKED), " ", first[:_TITLE_CELLS], first[_TITLE_CELLS + 4 :]
            )
            sides.append([title, *rest])
        return list(map(Text("  ").join, zip(*sides, strict=False))) if is_beside else [*sides[0], *sides[1]]

    def _stacked(
        self,
        columns: Columns,
        keys: tuple[str, ...],
        width: int,
        height: int,
        small: list[SmallChart],
        in_colour: bool,
        top_ns: float = 0,
    ) -> list[Text]:
        """Draws the charts one above the other.

        The step chart keeps half of a small screen. Asked keys, GPUs and other charts share the rest.
        """
        free = height - 1 - min(height - 1, max(_LEAST_STEP_LINES, min(height // 2, _AMPLE_STEP_LINES)))
        asked: list[Text] = []
        for chart in filter(None, map(self._chart_of, keys)):
            lines = max(1, min(_KEY_LINES, free // len(keys) - 1))
            if len(asked) + 1 + lines <= free:
                asked += [
                    Text(chart.plot.title, palette.STRONG),
                    *chart.lines(columns, width, lines, palette.ink(4), ""),
                ]
        free -= len(asked)
        has_gpus = not top_ns and height >= _LINES_FOR_GPUS
        gpus = self._gpu_lines(columns, width, free - min(len(small), free // 2)) if has_gpus else []
        free -= len(gpus)
        each = max(1, min(_MOST_SMALL_LINES, free // max(1, len(small))))
        usual = [
            line
            for number, chart in enumerate(small[:free])
            for line in chart.lines(columns, width, each, _INKS[number % 2])
        ]
        height_left = height - 1 - len(asked) - len(gpus) - len(usual)
        steps = self._chart.lines(columns, width, height_left, in_colour, top_ns)
        shown = [*steps, self._chart.axis(columns, width), *asked, *gpus, *usual][:height]
        for line in shown:
            line.truncate(width, overflow="ellipsis", pad=True)
        return shown

    @cached_property
    def _bounds_ns(self) -> tuple[Ints, Ints]:
        lengths_ns = self._log.timers.lengths_ns
        return (lengths_ns.cumsum() - lengths_ns)[self._rows], lengths_ns[self._rows]

    @cached_property
    def _gpu_summary(self) -> tuple[str, Text]:
        return f"GPU use, {sampling(self._log)}: ", palette.as_text(
            gpu_use_by_phase(self._log, self._colours)
        )

    def _gpu_lines(self, columns: Columns, width: int, room: int) -> list[Text]:
        """Draws the GPUs' use. Inside a step that is several columns wide, time runs from left to right."""
        if not self._gpus or room < 2:
            return []
        rows = used = [row for row in self._gpus if row.gpu.is_in_use]
        if len(rows) >= room:
            rows = sorted(rows, key=lambda row: not row.is_ours)[
                : min(room - 1, max(1, sum(r.is_ours for r in rows)))
            ]
        starts_ns, lengths_ns = self._bounds_ns
        places = columns.first + np.arange(columns.cells + 1) * columns.count / columns.cells
        at = ints(places).clip(max=columns.first + columns.count - 1)
        edges_ns = starts_ns[at] + ints((places - at) * lengths_ns[at])
        step_ns = starts_ns[columns.cursor or 0] + ints([0, lengths_ns[columns.cursor or 0]])
        counts = {"unused": len(self._gpus) - len(used), "more": len(used) - len(rows)}
        left_out = "".join(f" · {count} {which}" for which, count in counts.items() if count)
        heading, figures = self._gpu_summary
        forms = (
            Text.assemble((lead, palette.DIM), figures, (end, palette.DIM))
            for lead, end in ((heading, left_out), ("GPU use: ", left_out), ("GPU use: ", ""))
        )
        lines = [next((text for text in forms if text.cell_len <= width), figures.copy())]
        for row in rows:
            use = row.use(step_ns)[0]
            note = "" if row.is_ours else " other job?"
            name = Text(row.label + note, palette.PLAIN if row.is_ours else palette.DIM)
            cells = columns.line(*row.cells(edges_ns, self._colours))
            lines.append(labelled(width, name, "-" if np.isnan(use) else percent(use), "sampled", cells))
        return lines
