"""The list of runs: a row for each, and what stands out among them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from statistics import median

import msgspec
import polars as pl

from rl_insight_tui.analysis.compare.settings import differing, short_keys, unusual, usual_value
from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.analysis.series.metrics import Plot, amount, usual_plots
from rl_insight_tui.analysis.series.steps import TRAINING, step_times
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.findings.listing import UNREADABLE, Listed, Summary
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, ROLLOUT
from rl_insight_tui.frameworks.settings import Value
from rl_insight_tui.report.charts import logged_step_chart
from rl_insight_tui.report.document import (
    Block,
    Column,
    Heading,
    LineChart,
    Place,
    Row,
    Sentence,
    Table,
    compose,
)
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import ALERT, BLUE, DIM, PLAIN, STRONG, TEAL, Styled
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.report.triage import SECTIONS
from rl_insight_tui.store.run import Run

_BAD = tuple(state.value for state in State if state.is_bad)
_STATES = (*_BAD, UNREADABLE, State.RUNNING.value, State.FINISHED.value, State.UNKNOWN.value)
_STATE_INKS = dict.fromkeys((*_BAD, UNREADABLE), ALERT) | {State.RUNNING: TEAL, State.UNKNOWN: DIM}
_UNREAD = Summary("", "reading…")
_HEIGHTS = "▁▂▃▄▅▆▇"
_BAD_NAMED, _SETTINGS_NAMED = 3, 3
_CLEAR_LEAD = 1.03  # A smaller lead over the median run is within what two runs of one config differ by.
_FRAME = pl.Schema(
    {
        **dict.fromkeys(("at", "run", "gravity", "last_step", "step_ns"), pl.Int64()),
        **dict.fromkeys(("start_s", "throughput"), pl.Float64()),
        **dict.fromkeys(("name", "framework", "state", "verdict", "settings", "chart", "unit"), pl.String()),
    }
)


def started(start_s: float | None) -> str:
    """Words a start in the terminal's time zone. In another year, the year takes the place of the time."""
    if start_s is None:
        return "-"
    start = datetime.fromtimestamp(start_s).astimezone()
    return f"{start:%b %d %H:%M}" if start.year == datetime.now().astimezone().year else f"{start:%b %d  %Y}"


def _chart(times_ns: Sequence[int]) -> str:
    """Draws a row's small chart of step times.

    Its scale begins at 0 and has room above, so a steady run is a low, even band.
    """
    top_ns = max(*times_ns, 3 * min(times_ns), 1) if times_ns else 1
    return "".join(_HEIGHTS[round(max(0, ns) / top_ns * (len(_HEIGHTS) - 1))] for ns in times_ns)


class RunList(msgspec.Struct, frozen=True, eq=False, dict=True):
    """The rows of the list as they stand, and what they say together."""

    name: str
    rows: Sequence[Listed]
    among: Sequence[Listed] = ()  # These are all the runs, where `rows` are only some.

    @cached_property
    def _counts(self) -> dict[str, Counter[Value]]:
        return differing(row.summary.settings for row in self.among or self.rows if row.summary)

    @cached_property
    def _usual(self) -> dict[str, list[Value]]:
        return {key: usual_value(counts) for key, counts in self._counts.items()}

    @cached_property
    def _short(self) -> dict[str, str]:
        return short_keys(self._counts)

    def settings(self, row: Listed) -> dict[str, Value]:
        """Returns a row's values of the settings that differ between the runs."""
        return {key: value for key, value in (row.summary or _UNREAD).settings.items() if key in self._counts}

    def unusual(self, row: Listed, with_usual: bool = False) -> list[str]:
        own, found = (row.summary or _UNREAD).settings, []
        for key in unusual(own, self._counts, self._usual):
            usual = self._usual[key] if with_usual else []
            found.append(f"{self._short[key]}={own[key]}" + (f" (most have {usual[0]})" if usual else ""))
        return found

    def matches(self, row: Listed, words: Sequence[str]) -> bool:
        own = row.summary or _UNREAD
        settings = (f"{key}={value}" for key, value in own.settings.items())
        text = " ".join((row.name, row.path, own.state, own.framework or "", own.verdict, *settings)).lower()
        return all(word.lower() in text for word in words)

    @cached_property
    def frame(self) -> pl.DataFrame:
        """Returns the rows as a frame, in which `at` is the position of each among `rows`."""
        cells = []
        for at, row in enumerate(self.rows):
            own = row.summary or _UNREAD
            gravity = _STATES.index(own.state) if row.summary else None
            numbers = at, row.number, gravity, own.last_step, own.step_ns, own.start_s, own.throughput
            words = row.name, own.framework, own.state, own.verdict, " ".join(self.unusual(row))
            cells.append((*numbers, *words, _chart(own.chart_ns), own.throughput_unit))
        return pl.DataFrame(cells, _FRAME, orient="row")

    @cached_property
    def table(self) -> Table:
        frame = self.frame
        units = [unit for unit, _ in Counter(frame["unit"].drop_nulls()).most_common()]

        def throughput(row: Row) -> str:
            if row["throughput"] is None:
                return "-"
            return amount(row["throughput"]) + (
                "" if row["unit"] == units[0] else f" {_short_unit(row['unit'])}".partition("/")[0]
            )

        def verdict(row: Row) -> Styled:
            return Styled(row["verdict"], ALERT if row["state"] in _BAD else PLAIN if row["state"] else DIM)

        columns = [
            Column("run", lambda row: Styled(str(row["run"] or "-"), DIM), "run"),
            Column("name", lambda row: row["name"], "name", is_text=True, keeps_end=True, least_cells=14),
            Column("by", lambda row: Styled(row["framework"] or "-", DIM), "framework", True, spare=6),
            Column(
                "state", lambda r: Styled(r["state"], _STATE_INKS.get(r["state"], PLAIN)), "gravity", True
            ),
            Column("start", lambda row: Styled(started(row["start_s"]), DIM), "start_s", spare=5),
            Column(
                "steps",
                lambda r: "-" if r["last_step"] is None else f"{r['last_step']:,}",
                "last_step",
                spare=2,
            ),
            Column("a step", lambda row: duration(row["step_ns"]), "step_ns"),
            Column(_short_unit(units[0]) if units else "", throughput, "throughput", spare=1),
            Column("step time", lambda row: Styled(row["chart"], BLUE), is_text=True, spare=4),
            Column("verdict", verdict, "verdict", is_text=True, least_cells=24),
            Column("settings that differ", lambda row: row["settings"], "settings", is_text=True, spare=3),
        ]
        is_empty = {
            "framework": frame["framework"].n_unique() < 2,
            "start_s": not frame["start_s"].count(),
            "throughput": not units,
            "settings": not self._counts,
        }
        return Table(frame, [each for each in columns if not is_empty.get(each.sort_by or "")])

    @property
    def heading(self) -> Heading:
        states = Counter(row.summary.state for row in self.rows if row.summary)
        counts = [
            Styled(f"{states[state]:,} {state}", ALERT if _STATE_INKS.get(state) == ALERT else PLAIN)
            for state in _STATES
            if states[state] and state != State.UNKNOWN
        ]
        runs = plural(sum(row.number is not None for row in self.rows), "run")
        return Heading(Styled.joined(" · ", [Styled(self.name, STRONG), runs, *counts]))

    @cached_property
    def highlights(self) -> list[Sentence]:
        return [Sentence(text) for text in (self._ended_badly(), self._quickest()) if text]

    def _ended_badly(self) -> Styled | None:
        bad = [(row, row.summary) for row in self.rows if row.summary and row.summary.state in _BAD]
        bad.sort(key=lambda pair: pair[1].state == State.STOPPED)
        named = [f"run {row.number}, {row.name} ({own.verdict})" for row, own in bad[:_BAD_NAMED]]
        more = [f"{len(bad) - _BAD_NAMED:,} more"] if len(bad) > _BAD_NAMED else []
        if not bad:
            return None
        differs = self._sets_apart(bad[0][0]) if len(bad) == 1 else ""
        return Styled.of(Styled("Ended badly: ", ALERT), "; ".join(named + more), f".{differs}")

    def _sets_apart(self, row: Listed) -> str:
        """Words the settings in which a run differs from most, as a further sentence."""
        settings = self.unusual(row)
        more = f" and {len(settings) - _SETTINGS_NAMED} more" if len(settings) > _SETTINGS_NAMED else ""
        return f" It has {', '.join(settings[:_SETTINGS_NAMED])}{more}." if settings else ""

    def _quickest(self) -> Styled | None:
        """Names the quickest run of the largest group with one framework and model.

        Throughput decides, since batches may differ.
        """
        sound = [(r, s) for r in self.rows if (s := r.summary) and s.step_ns and s.state not in _BAD]
        groups = grouped(
            ((row, own) for row, own in sound if own.throughput or own.settings),
            lambda pair: (pair[1].framework, pair[1].throughput_unit, pair[1].model, bool(pair[1].settings)),
        )
        if not groups:
            return None
        (_, unit, _, _), peers = max(groups.items(), key=lambda each: len(each[1]))
        speeds = [(own.throughput or 0) if unit else 1 / (own.step_ns or 1) for _, own in peers]
        if len(peers) < 2 or max(speeds) < _CLEAR_LEAD * median(sorted(speeds)[:-1]):
            return None
        row, own = peers[speeds.index(max(speeds))]
        usual = median(sorted(speeds)[:-1])
        if unit:
            lead = f"{amount(max(speeds))} {unit} against the others' {amount(usual)}"
        else:
            lead = f"{duration(own.step_ns)} a step against the others' {duration(1 / usual)}"
        among = "" if len(peers) == len(sound) else f" of {len(peers):,} alike"
        differs = self._sets_apart(row)
        return Styled.of(
            Styled(f"Quickest{among}: ", STRONG), f"run {row.number}, {row.name}, at {lead}.{differs}"
        )

    def facts(self, row: Listed, path_letters: int) -> str:
        """Words all that a narrow screen has no columns for."""
        own = row.summary or _UNREAD
        facts = (
            row.path if len(row.path) <= path_letters else f"…{row.path[-path_letters:]}",
            own.framework,
            own.gpus and plural(own.gpus, "GPU"),
            own.start_s and " ".join(started(own.start_s).split()),
            own.duration_ns and f"ran {duration(own.duration_ns)}",
            own.last_step is not None and f"to step {own.last_step:,}",
            own.launches > 1 and f"{own.launches:,} launches",
        )
        return " · ".join(str(fact) for fact in facts if fact)

    def blocks(self) -> Iterator[Block]:
        yield self.heading
        yield from self.highlights
        yield self.table

    def as_json(self, origin_ns: int | None) -> list[dict[str, object]]:
        found = []
        for row in self.rows:
            own = row.summary or _UNREAD
            keys = "framework state cause launches last_step step_ns duration_ns throughput throughput_unit"
            start_ns = None if own.start_s is None else round(own.start_s * 1e6) * 1000 - (origin_ns or 0)
            found.append(
                {"run": row.number, "name": row.name, "path": row.path, "start_ns": start_ns}
                | {key: getattr(own, key) for key in (*keys.split(), "gpus", "verdict")}
                | {"settings": self.settings(row)}
            )
        return found

    @property
    def origin_ns(self) -> int | None:
        """Returns the start of the earliest run."""
        starts_s = [row.summary.start_s for row in self.rows if row.summary and row.summary.start_s]
        return round(min(starts_s) * 1e6) * 1000 if starts_s else None


def _short_unit(unit: str) -> str:
    return unit.replace("generated tokens", "gen").replace("tokens", "tok").replace("env steps", "env")


def preview(run: Run) -> list[Block]:
    """Returns the sentences that a run's own report opens with, and the chart of its logged steps."""
    subject = Subject(run)
    top = compose("", SECTIONS, subject, Place.TOP).blocks
    said: list[Block] = [each for each in top if isinstance(each, Sentence) and each.role == "verdict"]
    chart = [logged_step_chart(subject.log, subject.colours)] if run.is_log_only and subject.log else []
    return [*(said or [Sentence(ending(run).message)]), *chart]


def _line_charts(run: Run) -> Iterator[LineChart]:
    if run.drawn_lanes and len((times := step_times(run)).steps):
        yield LineChart("step time", times.steps, times.parts[TRAINING], "ns")
    if (log := run.log) and (rows := list(log.kept)):
        timers = (timer for timer in log.timers.timers if timer.stacked and not timer.occasional)
        phases = [
            Plot(short_name(t.phase), t.values, "ns") for t in timers if t.phase in (ROLLOUT, ACTOR_UPDATE)
        ]
        plots = usual_plots(log)
        for plot in (*plots[:1], *phases, *plots[:0:-1]):
            yield LineChart(plot.title, log.steps[rows], plot.values[rows], plot.unit)


def overlaid_charts(runs: Sequence[Run]) -> list[list[LineChart | None]]:
    """Returns each run's chart of every series that any of them has. Series in other units are kept apart."""
    charts = [{(chart.title, chart.unit): chart for chart in _line_charts(run)} for run in runs]
    return [[own.get(key) for own in charts] for key in dict.fromkeys(key for own in charts for key in own)]
