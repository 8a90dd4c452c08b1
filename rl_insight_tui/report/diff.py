"""The report of a comparison. A new section is a function from a `Comparison` to blocks, in `SECTIONS`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import polars as pl

from rl_insight_tui.analysis.compare.aligned import LETTERS
from rl_insight_tui.analysis.compare.gate import Gate
from rl_insight_tui.analysis.compare.rows import is_by_call
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.compare.timers import diff_timers
from rl_insight_tui.base.privacy import public_text
from rl_insight_tui.base.text import printable
from rl_insight_tui.report import charts, diff_verdict, triage
from rl_insight_tui.report.document import (
    Bar,
    Bars,
    Block,
    Heading,
    Part,
    Place,
    Report,
    SectionSpec,
    Sentence,
    Table,
    compose,
)
from rl_insight_tui.report.names import short_name, with_short_names
from rl_insight_tui.report.styled import CAUSE_MARKS, PhaseColours
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.report.tables.changes import changes_table, timer_changes_table
from rl_insight_tui.report.views import VIEW_TABLES

_BRIEF_ROWS = {"phase": None, "cause": 5, "class": 4, "op": 8}  # the ways that one screenful has
_ROWS_ALONE = 30
_LEAST_ROWS, _LEAST_SHARE = (
    4,
    0.005,
)  # Beyond these rows, a screenful has only changes of this share of a step.
_GATE_OUTCOMES = {"slower": "B is slower", "open": "B cannot be shown not to be slower"}


@dataclass(frozen=True, eq=False)
class Comparison:
    """A comparison of two sides, with what was asked about them and who will read it, as for a `Subject`."""

    before: Side
    after: Side
    by: str | None = None  # the only way to compare them
    gate: Gate | None = None
    limit: Fraction | None = None  # of the gate
    is_shared: bool = False
    is_full: bool = False

    @property
    def sides(self) -> dict[str, Side]:
        return dict(zip(LETTERS, (self.before, self.after), strict=True))

    @cached_property
    def colours(self) -> PhaseColours:
        return PhaseColours.of(list(dict.fromkeys((*self.before.run.phases, *self.after.run.phases))))

    @cached_property
    def compares_phases(self) -> bool:
        """Whether phases compare. With no phases and no steps, one row would compare two windows' lengths."""
        return bool(self.before.run.phases and self.after.run.phases) or not is_by_call(
            self.before, self.after
        )

    @property
    def is_of_logs(self) -> bool:
        return self.before.run.is_log_only and self.after.run.is_log_only

    @cached_property
    def verdict(self) -> str:
        return diff_verdict.verdict(self.before, self.after, self.table)

    @cached_property
    def _tables(self) -> dict[str, Table]:
        return {}

    def table(self, by: str) -> Table:
        if by not in self._tables:
            self._tables[by] = changes_table(by, self.before, self.after)
        return self._tables[by]


def gate_failure(gate: Gate) -> str:
    return printable(f"{_GATE_OUTCOMES[gate.outcome]}: {'; '.join(gate.reasons)}.")


def _titles(subject: Comparison) -> Iterator[Block]:
    yield from (Heading(f"{letter}: {side.title}") for letter, side in subject.sides.items())


def _verdict(subject: Comparison) -> Iterator[Block]:
    yield Sentence(subject.verdict, "verdict")
    yield from diff_verdict.details(subject.before, subject.after)


def _gate(subject: Comparison) -> Iterator[Block]:
    if not (gate := subject.gate):
        return
    name = "The gate" if subject.limit is None else f"The gate of {float(subject.limit * 100):g}%"
    if gate.outcome == "passed":
        yield Sentence(f"{name} passed.")
        return
    text = f"{name} failed. {gate_failure(gate)}"
    paths = (*subject.before.whole.paths, *subject.after.whole.paths)
    yield Sentence(public_text(paths, text) if subject.is_shared else text, "verdict")


def _caveats(subject: Comparison) -> Iterator[Block]:
    for letter, side in subject.sides.items():
        # Two parts of one run share its problems.
        is_said = side is subject.after and side.whole is subject.before.whole
        problems = [] if is_said else [each.plain for each in triage.problems(side.whole, subject.is_shared)]
        yield from (Sentence(f"{letter}: {text}", "caveat") for text in (*side.notes, *problems))


def _phase_bars(subject: Comparison) -> Iterator[Block]:
    """Yields the table by phase as bars. Pools work side by side, so each has bars of its own phases."""
    if not subject.compares_phases or is_by_call(subject.before, subject.after):
        return
    phases = [*dict.fromkeys((*subject.before.run.phases, *subject.after.run.phases))]
    order = {name: at for at, name in enumerate(phases)}
    rows = sorted(subject.table("phase").frame.to_dicts(), key=lambda row: order.get(row["name"], len(order)))
    breakdown = pl.concat(side.breakdown.select("pool", "phase") for side in subject.sides.values())
    pools = dict(breakdown.group_by("pool", maintain_order=True).agg("phase").rows())
    if all(len(side.run.pools) < 2 for side in subject.sides.values()):
        groups = {"": rows}
    else:
        groups = {
            f" · {pool}": [r for r in rows if r["name"] in order and r["name"] in own]
            for pool, own in pools.items()
        }
    bars = [
        Bar(
            letter + pool,
            [Part(short_name(r["name"]), r[key] or 0, subject.colours.ink(r["name"])) for r in own],
        )
        for pool, own in groups.items()
        for letter, key in zip(LETTERS, ("before_ns", "after_ns"), strict=True)
    ]
    yield Bars([bar for bar in bars if bar.whole_ns], has_one_scale=True)


def _cause_bars(subject: Comparison) -> Iterator[Block]:
    rows = {row["name"]: row for row in subject.table("cause").frame.to_dicts()}
    if not rows or not (subject.before.run.has_states and subject.after.run.has_states):
        return
    marks = [(name, *mark) for name, mark in CAUSE_MARKS.items() if name in rows]
    bars = [
        Bar(
            f"{letter} · {side.pacing_pool}" if len(side.run.pools) > 1 else letter,
            [Part(name, rows[name][key] or 0, ink, glyph) for name, glyph, ink in marks],
        )
        for (letter, side), key in zip(subject.sides.items(), ("before_ns", "after_ns"), strict=True)
    ]
    yield Bars(bars, has_one_scale=True)


def _way(by: str) -> SectionSpec[Comparison]:
    def blocks(subject: Comparison) -> Iterator[Block]:
        if subject.by and not subject.is_full:
            if by == subject.by:
                yield replace(subject.table(by), brief_rows=None if by == "phase" else _ROWS_ALONE)
            return
        is_wanted = (subject.is_full or by in _BRIEF_ROWS) and (by != "phase" or subject.compares_phases)
        # The causes of a log follow from its phases, and so would give the same answer again.
        if is_wanted and not (by == "cause" and subject.is_of_logs) and len(table := subject.table(by)):
            if subject.is_full and by in _BARS:
                yield from _BARS[by](subject)
            rows = _BRIEF_ROWS.get(by)
            if by == "phase" and subject.is_of_logs:
                least_ns = _LEAST_SHARE * subject.before.step_ns
                rows = max(_LEAST_ROWS, len(table.frame.filter(pl.col("delta_ns").abs() >= least_ns)))
            yield replace(table, brief_rows=rows)

    return SectionSpec(f"By {by}", blocks)


_BARS = {"phase": _phase_bars, "cause": _cause_bars}


def _timers(subject: Comparison) -> Iterator[Block]:
    is_wanted = subject.is_full or not (subject.by or subject.is_of_logs)  # Their phases are their timers.
    if is_wanted and (tree := diff_timers(subject.before, subject.after)) is not None:
        yield timer_changes_table(tree, subject.before, subject.after)


def _step_charts(subject: Comparison) -> Iterator[Block]:
    if is_by_call(subject.before, subject.after):
        return
    drawn = []
    for letter, side in subject.sides.items():
        if side.run.is_log_only and side.run.log:
            own = [charts.logged_step_chart(side.run.log, subject.colours)]
        else:
            own = list(charts.traced_step_charts(side.run, subject.colours))
        drawn += [(letter, each) for each in own if len(each.steps) > 1]
    top_ns = max((chart.longest_usual_ns for _, chart in drawn), default=0)
    for letter, chart in sorted(drawn, key=lambda each: each[1].title):
        yield replace(chart, title=" · ".join(filter(None, (letter, chart.title))), top_ns=top_ns)


def _side(letter: str) -> SectionSpec[Comparison]:
    def blocks(subject: Comparison) -> Iterator[Block]:
        side = subject.sides[letter]
        own = Subject(side.run, None if side.run is side.whole else side.whole, is_full=True)
        yield Heading(side.title)
        if own.has_times:
            yield Sentence(with_short_names(own.run, own.triage.verdict.message))
            yield from triage.findings(own)
            yield from (Sentence(note, "caveat") for note in own.triage.notes if note not in side.notes)

    return SectionSpec(f"{letter} alone", blocks, Place.DETAIL)


SECTIONS: tuple[SectionSpec[Comparison], ...] = (
    SectionSpec("", _verdict, Place.TOP),
    SectionSpec(
        "", lambda subject: diff_verdict.more_settings(subject.before, subject.after), is_joined=True
    ),
    SectionSpec("", _gate, Place.TOP, is_joined=True),
    SectionSpec("", _titles, Place.TOP),
    SectionSpec("Caveats", _caveats, Place.TOP, is_joined=True),
    *map(_way, dict.fromkeys([*_BRIEF_ROWS, *VIEW_TABLES])),
    SectionSpec("Timers", _timers),
    SectionSpec("Step time by phase", _step_charts, Place.DETAIL),
    *map(_side, LETTERS),
)


def diff_report(subject: Comparison) -> Report:
    title = f"{subject.before.run.name} against {subject.after.run.name}"
    return compose(title, SECTIONS, subject, Place.DETAIL if subject.is_full else Place.BODY)


def top_of_diff(subject: Comparison) -> Report:
    """Returns only what the explorer shows above the lanes."""
    return compose("", SECTIONS, subject, Place.TOP)
