"""The triage report: one screenful that names where a run's time went."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import wrap

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.account.breakdown import NOT_CAPTURED, UNACCOUNTED
from rl_insight_tui.analysis.account.causes import COMM, DRIVER, UNEXPLAINED, WAIT_RANK
from rl_insight_tui.analysis.account.driver_timers import timers_of_the_step
from rl_insight_tui.analysis.account.lane_causes import has_a_driver
from rl_insight_tui.analysis.series.tree import timer_tree
from rl_insight_tui.base.text import duration, numbered, percent, plural
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.findings.triage import Triage
from rl_insight_tui.render import palette
from rl_insight_tui.render.account import account_bars, causes_table
from rl_insight_tui.render.charts.gpus import gpu_lines
from rl_insight_tui.render.charts.phase_bar import phase_bars
from rl_insight_tui.render.charts.steps import step_chart
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.render.costs import cost_in_words
from rl_insight_tui.render.names import fitted
from rl_insight_tui.render.palette import PhaseColours
from rl_insight_tui.render.tables import common as tables, timers
from rl_insight_tui.render.tables.table import Column, Row, Table
from rl_insight_tui.render.timeline import captions, ruler
from rl_insight_tui.render.timeline.axis import STRAIGHT, Axis
from rl_insight_tui.render.timeline.crowds import some_lanes
from rl_insight_tui.render.timeline.lanes import LanePainter
from rl_insight_tui.render.timeline.navigation import step_marks, worth_a_look
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import STATE_COLUMNS

LANES_SHOWN, FINDINGS_SHOWN, PHASES_SHOWN = 8, 5, 6
POOLS_SHOWN, CAUSES_SHOWN = 4, 7
TIMERS_SHOWN = 14
_BALANCED_SHARE = 0.1  # of the step in waits that may be for a rank; jitter alone costs a few percent
_BAR_CELLS, _PHASE_CELLS, _CHART_LINES = 20, 24, 7
_LISTED_CELLS = 48  # of a phase's name, in a line that wraps
_OVERFULL = "Each phase has its time on the lane where it took longest, so the rows exceed the step."
_MARKUP = re.compile(r"([\\`*_\[\]<>|&~#!$@])")


@dataclass(frozen=True)
class Report:
    run: Run
    triage: Triage
    width: int

    def text(self) -> Iterator[Text]:
        yield from (Text(line.plain, "bold") for line in self._wrapped(self.triage.verdict.message, "", "  "))
        yield from self._heading()
        yield Text()
        yield from self._picture()
        yield Text()
        if len(account := self._account()):
            yield from account_bars(account, self.width)
            # A log's timers give the phases, and beside several pools' bars they fill the screen.
            if not self._logs() or account["pool"].n_unique() == 1:
                yield from self._causes(account).layout(self.width).lines()
            if not self._logs():
                yield from self._wrapped(self._phases(), "", "  ", dim=True)
            yield Text()
        for above, table, below, key in self._tables():
            yield from (*above, *table.layout(self.width).lines(), *below)
            yield from self._wrapped(key, "", "  ", dim=True)
            yield Text()
        for number, finding in enumerate(self.triage.findings[:FINDINGS_SHOWN], 1):
            title = f"{number} {_title(finding)}"
            first, *rest = self._wrapped(" · ".join([title, *self._facts(finding)]), "", "  ")
            first.stylize(palette.ALERT, 0, len(title))
            yield from (first, *rest)
            yield from self._wrapped(finding.message, "  ", "  ")
            yield from self._wrapped(finding.hint, "  hint: ", "        ", dim=True)
        yield from self._wrapped(self._together(), "", "  ")
        for note in self._notes():
            yield from self._wrapped(note, "", "  ", dim=bool(self.triage.findings))

    def markdown(self) -> Iterator[str]:
        title, *rest = (line.plain for line in self._heading(width=10**6))
        yield from (f"**{_escape(self.triage.verdict.message)}**", "")
        yield from (f"### {_escape(title)}", *map(_escape, rest), "")
        account = self._account()
        bars = [Text(), *account_bars(account, self.width)] if len(account) else []
        picture = [line.plain.rstrip() for line in (*self._picture(), *bars)]
        fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", "".join(picture))))
        yield from (f"{fence}text", *picture, fence, "")
        if len(account):
            yield from (*_markdown_table(self._causes(account)), "")
            yield from filter(None, [_escape(self._phases())])
            yield ""
        for above, table, below, key in self._tables():
            for line in above:
                yield from (_escape(line.plain), "")
            yield from (*_markdown_table(table), "")
            for text in filter(None, (*(line.plain for line in below), key)):
                yield from (_escape(text), "")
        for number, finding in enumerate(self.triage.findings[:FINDINGS_SHOWN], 1):
            facts = _escape(" · ".join(self._facts(finding)))
            yield f"{number}. **{_title(finding)}** · {facts}: {_escape(finding.message)}"
            yield f"   - Hint: {_escape(finding.hint)}"
        for note in filter(None, [self._together(), *self._notes()]):
            yield from ("", _escape(note))

    def _heading(self, width: int | None = None) -> list[Text]:
        line, shares = captions.run_line(self.run), captions.run_shares(self.run)
        if width is None and line.cell_len + len(shares) + 3 <= self.width:
            return [line + Text(f"   {shares}")]
        return [line, Text(shares)] if shares else [line]

    def _wrapped(self, text: str, first: str, rest: str, dim: bool = False) -> Iterator[Text]:
        for line in wrap(
            text, self.width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
        ):
            yield Text(line, palette.DIM if dim else "")

    def _picture(self) -> Iterator[Text]:
        logs = self._logs()
        if not self.run.is_log_only or len(logs) != 1:
            yield from self._swimlanes()
            return
        colours = PhaseColours.of(self.run.phases)
        yield from step_chart(logs[0], colours, self.width, _CHART_LINES)
        yield from gpu_lines(logs[0], colours, self.width)
        yield from phase_bars(self.triage.account, colours, self.width)

    def _swimlanes(self) -> Iterator[Text]:
        run, painter, shown = self.run, LanePainter(self.run), self.triage.findings[:FINDINGS_SHOWN]
        blamed = dict.fromkeys(
            label for each in shown for label in each.lanes[: 2 if len(each.lanes) <= 2 else 1]
        )
        lanes, margin = some_lanes(run, list(blamed)[: LANES_SHOWN - 2], LANES_SHOWN), painter.margin_cells
        axis, steps = Axis.folding(run), step_marks(run)
        view = Viewport(columns=max(10, self.width - margin), axis=axis if axis.halves(run) else STRAIGHT)
        view = view.fit(*worth_a_look(run))
        if steps:
            yield Text(" " * margin + ruler.step_row(steps, view), palette.DIM)
        if not steps or view.axis.folds:
            yield Text(" " * margin + ruler.time_row(view), palette.DIM)
        yield from (line for line in painter.printed(lanes, view) if line.plain.strip())
        yield captions.printed_legend(painter, run, len(lanes), self.width)

    def _account(self) -> pl.DataFrame:
        """Without states it would say nothing that the phases or a log's timers do not."""
        pools = list(dict.fromkeys(lane.pool for lane in self.run.drawn_lanes if lane.has_states))
        pools.sort(key=lambda pool: pool != self.triage.verdict.pool)
        return self.triage.account.filter(pl.col("pool").is_in(pools[:POOLS_SHOWN]))

    def _causes(self, account: pl.DataFrame) -> Table:
        driven = account.filter(cause=DRIVER).group_by("pool").agg(pl.sum("time_ns"))
        notes = {
            (pool, DRIVER): text for pool, ns in driven.rows() if (text := timers_of_the_step(self.run, ns))
        }
        has_driver = has_a_driver(self.run) or any(lane.is_actor for lane in self.run.drawn_lanes)
        return causes_table(account, max(2, CAUSES_SHOWN // account["pool"].n_unique()), notes, has_driver)

    def _phases(self) -> str:
        """The breakdown in a line or two."""
        rows = self.triage.breakdown.filter(~pl.col("phase").is_in([UNACCOUNTED, NOT_CAPTURED]))
        rows = rows.group_by("phase", maintain_order=True).agg(pl.max("time_ns"))
        shown = rows.filter(pl.col("time_ns").rank("ordinal", descending=True) <= PHASES_SHOWN)
        listed = ", ".join(f"{fitted(phase, _LISTED_CELLS)} {duration(ns)}" for phase, ns in shown.rows())
        more = f" and {len(rows) - len(shown):,} more" * (len(rows) > len(shown))
        return f"Phases: {listed}{more}." if listed else ""

    def _facts(self, finding: Finding) -> Iterator[str]:
        steps = numbered("step", finding.steps) if finding.steps else ""
        phase = clip(palette.short_name(finding.phase or ""), _PHASE_CELLS).rstrip()
        if where := f"{steps} {phase}".strip():
            yield where
        yield cost_in_words(self.run, finding, self.triage.step_ns)

    def _together(self) -> str:
        """What all the fixes would save at once, and how far the replay can be trusted."""
        replay, step_ns = self.triage.together, self.triage.step_ns
        count = sum(finding.saves_ns is not None for finding in self.triage.findings)
        every = "Both" if count == 2 else f"All {count}"
        if self.run.is_log_only and count > 1 and len(self._logs()) == 1:  # no two share a timer's time
            saved_ns = sum(finding.saves_ns or 0 for finding in self.triage.findings)
            return f"{every} fixes save at most {duration(saved_ns)} of the {duration(step_ns)} step."
        if replay is None or not any(finding.lost_ns for finding in self.triage.findings):
            return ""
        whole, error = "step" if step_ns else "run", f"{abs(replay.error):.1%}"
        if replay.saves_ns is None:
            return f"No savings are given: replayed unchanged, the {whole} is {error} off."
        text = f"Savings come from a replay, which is {error} off the measured {whole}." * (count > 0)
        if count < 2:
            return text
        saving = f"{'at most ' * replay.bound}{duration(replay.saves_ns)}"
        of = f" of the {duration(step_ns)} mean step" if step_ns else ""
        return f"{every} fixes together save {saving}{of} (replay error {error})."

    def _logs(self) -> list[Log]:
        return [self.run.log] if self.run.log and self.run.log.shown_rows else []

    def _tables(self) -> Iterator[tuple[list[Text], Table, list[Text], str]]:
        """Each with the lines above and below it, and the key to its marks."""
        logs, colours = self._logs(), PhaseColours.of(self.run.phases)
        is_iteration = any(log.is_joined and not log.framework.numbers_steps_alike for log in logs)
        # The tree says all that the phases would, and more.
        has_tree = logs and (self.run.is_log_only or (is_iteration and len(logs) == 1))
        if not has_tree and not self.run.has_states and self.run.phases:
            overfull = self.triage.breakdown.group_by("pool").agg(pl.sum("share"))["share"] > 1.01
            yield [], self._breakdown(), [], _OVERFULL if overfull.any() else ""
        for log in logs:
            tree = timers.pruned(timer_tree(self.run, log), TIMERS_SHOWN)
            table = timers.tree_table(tree, colours, log.is_joined and not is_iteration)
            yield [timers.heading(log)], table, list(timers.measure_lines(log)), timers.key_line(tree)

    def _breakdown(self) -> Table:
        colours, frame = PhaseColours.of(self.run.phases), self.triage.breakdown
        frame = frame.filter((pl.col("phase") != NOT_CAPTURED) | (pl.col("share") >= 0.01))
        pools = frame.partition_by("pool")
        frame = pl.concat(_largest(own, max(3, PHASES_SHOWN // len(pools))) for own in pools)

        def bar(row: Row) -> Text:
            return Text("■" * round(row["share"] * _BAR_CELLS), colours.ink(row["phase"]))

        columns = [
            *([tables.name_column("pool", "pool")] if len(pools) > 1 else []),
            tables.phase_column(colours),
            tables.time_column("per step" if self.triage.step_ns else "time", "time_ns"),
            Column("of step" if self.triage.step_ns else "share", lambda row: percent(row["share"])),
            Column("", bar, is_text=True, spare=4),
            *(column for column in tables.state_columns(frame) if column.title != "copy"),
        ]
        return Table(frame, columns)

    def _notes(self) -> Iterator[str]:
        pools = {lane.pool for lane in self.run.drawn_lanes if lane.has_states}
        if len(pools) > POOLS_SHOWN:
            yield f"{plural(len(pools) - POOLS_SHOWN, 'further pool')}: see --json or the explorer."
        if not self.triage.findings:
            doubtful = self.triage.account.filter(pl.col("cause").is_in([WAIT_RANK, COMM, UNEXPLAINED]))
            can_tell = len(self.run.drawn_lanes) > 1 and not self.triage.notes and not self.run.is_log_only
            can_tell &= doubtful["share"].sum() < _BALANCED_SHARE
            yield tables.BALANCED if can_tell else tables.NO_FINDINGS
        if (hidden := len(self.triage.findings) - FINDINGS_SHOWN) > 0:
            yield f"{plural(hidden, 'smaller finding')}: see --json or the explorer."
        yield from self.triage.notes


def _largest(breakdown: pl.DataFrame, count: int) -> pl.DataFrame:
    """A pool's rows, with its small phases as one."""
    is_rest = pl.col("phase").is_in([UNACCOUNTED, NOT_CAPTURED])
    named, rest = breakdown.filter(~is_rest), breakdown.filter(is_rest)
    if len(named) > count:
        small = named.sort("time_ns", descending=True, maintain_order=True).slice(count - 1)
        others = small.select(
            pl.exclude("pool", "phase").sum(), pl.first("pool"), phase=pl.lit(f"{len(small)} others")
        )
        named = pl.concat(
            [named.join(small, on="phase", how="anti", maintain_order="left"), others], how="diagonal"
        )
    return pl.concat([named, rest.with_columns(pl.when(pl.col("time_ns") > 0).then(pl.col(STATE_COLUMNS)))])


def _markdown_table(table: Table) -> Iterator[str]:
    def cell(text: str) -> str:  # a tree's indentation would be dropped
        return re.sub(r"^(?:  )+", lambda spaces: "· " * (len(spaces[0]) // 2), _escape(text))

    columns = [column for column in table.columns if column.title]
    yield f"| {' | '.join(column.title for column in columns)} |"
    yield f"|{'|'.join('---' if column.is_text else '--:' for column in columns)}|"
    for row in table.frame.iter_rows(named=True):
        yield f"| {' | '.join(cell(column.cell(row).plain) for column in columns)} |"


def _title(finding: Finding) -> str:
    return finding.kind.replace("_", " ")


def _escape(text: str) -> str:
    """Names come from the input, and must stay text. An underscore inside a word already does."""
    return re.sub(r"(?<=[^\W_])\\_(?=[^\W_])", "_", _MARKUP.sub(r"\\\1", text))
