"""The list of runs: a row for each, and what stands out among them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from os.path import commonprefix
from statistics import median
from typing import NamedTuple

import msgspec
import polars as pl

from rl_insight_tui.analysis.compare.settings import (
    CLEAR_LEAD,
    behind_lead,
    differing,
    only_its,
    short_keys,
    unusual,
    usual_value,
)
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.assemble.homes import told_apart
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.findings.headline import COLLAPSED
from rl_insight_tui.findings.listing import EMPTY, UNREADABLE, Listed, Summary
from rl_insight_tui.frameworks.settings import Value
from rl_insight_tui.report.document import Block, Column, Heading, Row, Sentence, Table
from rl_insight_tui.report.styled import ALERT, BLUE, DIM, PLAIN, STRONG, TEAL, Styled

_BAD = tuple(state.value for state in State if state.is_bad)
_STATES = (*_BAD, UNREADABLE, State.RUNNING.value, State.FINISHED.value, State.UNKNOWN.value, EMPTY)
_STATE_INKS = dict.fromkeys((*_BAD, UNREADABLE), ALERT) | {
    State.RUNNING: TEAL,
    State.UNKNOWN: DIM,
    EMPTY: DIM,
}
_UNREAD = Summary("", "reading…")
_HEIGHTS = "▁▂▃▄▅▆▇"
_BAD_NAMED, _CAUSES_NAMED, _SETTINGS_NAMED = 2, 3, 3
_LAST_WORD = regex(r"[^\W_]*$")
_NAME_LETTERS = 44  # A longer name would push the verdict off the screen.
_UNEXPLAINED_LEAD = 1.2  # With no setting behind it, a smaller lead may be that of a quieter host.
_LEAST_STEPS = 3  # The first steps are a warm-up, so a shorter run has no pace to compare.
_FRAME = pl.Schema(
    {
        **dict.fromkeys(("at", "run", "gravity", "last_step", "step_ns"), pl.Int64()),
        **dict.fromkeys(("start_s", "throughput"), pl.Float64()),
        **dict.fromkeys(("name", "framework", "state", "verdict", "settings", "chart", "unit"), pl.String()),
    }
)


def _started(own: Summary) -> str:
    """Words a start in the terminal's time zone, or as it was written if that names no zone.

    In another year, the year takes the place of the time.
    """
    if own.start_s is None:
        return "-"
    start = datetime.fromtimestamp(own.start_s, UTC)
    start = start.astimezone() if own.has_zone else start
    return f"{start:%b %d %H:%M}" if start.year == datetime.now().astimezone().year else f"{start:%b %d  %Y}"


def _chart(times_ns: Sequence[int]) -> str:
    """Draws a row's small chart of step times.

    Its scale begins at 0 and has room above, so a steady run is a low, even band.
    """
    top_ns = max(*times_ns, 3 * min(times_ns), 1) if times_ns else 1
    return "".join(_HEIGHTS[round(max(0, ns) / top_ns * (len(_HEIGHTS) - 1))] for ns in times_ns)


def _cut_apart(names: Iterable[str], letters: int) -> dict[str, str]:
    """Cuts long names in the middle. Those that would then look alike begin with the word that differs."""
    head = letters // 3
    long_names = (name for name in names if len(name) > letters)
    found = {}
    for cut, alike in grouped(long_names, lambda name: f"{name[:head]}…{name[head + 1 - letters :]}").items():
        shared = _LAST_WORD.sub("", commonprefix(alike))  # noqa: RUF071  (these are no paths)
        for name in alike:
            rest = f"…{name[len(shared) :]}" if shared else name
            found[name] = (
                cut if len(alike) == 1 else rest if len(rest) <= letters else f"{rest[: letters - 1]}…"
            )
    return found


def _setting(key: str, value: Value) -> str:
    return f"{key}={float(f'{value:.4g}') if isinstance(value, float) and abs(value) < 1000 else value}"


class _Lead(NamedTuple):
    """The quickest of some runs that are alike."""

    row: Listed
    own: Summary
    among: int  # It counts those runs.
    usual: float  # This is the median speed of the others.
    keys: list[str]  # These settings may explain the lead.


def _speed(own: Summary) -> float:
    return (own.throughput or 0) if own.throughput_unit else 1 / (own.step_ns or 1)


def _lead(peers: Sequence[tuple[Listed, Summary]], differ: Collection[str]) -> _Lead | None:
    speeds = [_speed(own) for _, own in peers]
    if len(peers) < 2 or (usual := median(sorted(speeds)[:-1])) <= 0:
        return None
    keys = behind_lead([own.settings for _, own in peers], speeds, differ)
    if max(speeds) < (CLEAR_LEAD if keys else _UNEXPLAINED_LEAD) * usual:
        return None
    return _Lead(*peers[speeds.index(max(speeds))], len(peers), usual, keys)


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

    @cached_property
    def _names(self) -> dict[tuple[str, str], str]:
        places = [(row.name, row.path) for row in self.among or self.rows]
        return dict(zip(places, told_apart(places), strict=True))

    @cached_property
    def _fitted(self) -> dict[int, dict[str, str]]:
        return {}

    def name_of(self, row: Listed, letters: int = _NAME_LETTERS) -> str:
        """Returns a row's name, with what tells it from others even where it has to be cut."""
        if letters not in self._fitted:
            self._fitted[letters] = _cut_apart(set(self._names.values()), letters)
        name = self._names[row.name, row.path]
        return self._fitted[letters].get(name, name)

    def settings(self, row: Listed) -> dict[str, Value]:
        """Returns a row's values of the settings that differ between the runs."""
        return {key: value for key, value in (row.summary or _UNREAD).settings.items() if key in self._counts}

    def unusual(self, row: Listed, with_usual: bool = False) -> list[str]:
        own, found = (row.summary or _UNREAD).settings, []
        for key in unusual(own, self._counts, self._usual):
            usual = self._usual[key] if with_usual else []
            found.append(_setting(self._short[key], own[key]) + (f" (most have {usual[0]})" if usual else ""))
        return found

    def matches(self, row: Listed, words: Sequence[str]) -> bool:
        """A word is sought in the names of settings only with a value, or `ppo` would match any run."""
        own = row.summary or _UNREAD
        facts = row.name, row.path, own.state, own.framework or "", own.verdict, *self.unusual(row)
        text = " ".join((*facts, *map(str, own.settings.values()))).lower()
        settings = " ".join(f"{key}={value}" for key, value in own.settings.items()).lower()
        return all(word in text or ("=" in word and word in settings) for word in map(str.lower, words))

    @cached_property
    def frame(self) -> pl.DataFrame:
        """Returns the rows as a frame, in which `at` is the position of each among `rows`."""
        cells = []
        for at, row in enumerate(self.rows):
            own = row.summary or _UNREAD
            gravity = _STATES.index(own.state) if row.summary else None
            numbers = at, row.number, gravity, own.last_step, own.step_ns, own.start_s, own.throughput
            words = self.name_of(row), own.framework, own.state, own.verdict
            settings = " ".join(self.unusual(row))
            cells.append((*numbers, *words, settings, _chart(own.chart_ns), own.throughput_unit))
        return pl.DataFrame(cells, _FRAME, orient="row")

    @cached_property
    def table(self) -> Table:
        frame = self.frame
        units = [unit for unit, _ in Counter(frame["unit"].drop_nulls()).most_common()]

        def throughput(row: Row) -> str:
            if row["throughput"] is None:
                return "-"
            counted = f" {_short_unit(row['unit'])}".replace("/s", "")
            return amount(row["throughput"]) + (counted if len(units) > 1 else "")

        def verdict(row: Row) -> Styled:
            return Styled(row["verdict"], ALERT if row["state"] in _BAD else PLAIN if row["state"] else DIM)

        columns = [
            Column("run", lambda row: Styled(str(row["run"] or "-"), DIM), "run"),
            Column("name", lambda row: row["name"], "name", is_text=True, least_cells=16),
            Column("by", lambda row: Styled(row["framework"] or "-", DIM), "framework", True, spare=6),
            Column(
                "state", lambda r: Styled(r["state"], _STATE_INKS.get(r["state"], PLAIN)), "gravity", True
            ),
            Column(
                "start",
                lambda row: Styled(_started(self.rows[row["at"]].summary or _UNREAD), DIM),
                "start_s",
                spare=5,
            ),
            Column(
                "steps",
                lambda r: "-" if r["last_step"] is None else f"{r['last_step']:,}",
                "last_step",
                spare=2,
            ),
            Column("a step", lambda row: duration(row["step_ns"]), "step_ns"),
            Column(
                _short_unit(units[0]) if len(units) == 1 else "a second", throughput, "throughput", spare=1
            ),
            Column("step time", lambda row: Styled(row["chart"], BLUE), is_text=True, spare=4),
            Column("verdict", verdict, "verdict", is_text=True, least_cells=24),
            Column(
                "settings that differ", lambda row: row["settings"], "settings", True, spare=3, least_cells=26
            ),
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
        states = Counter(own.state for _, own in self._read)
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

    @cached_property
    def _read(self) -> list[tuple[Listed, Summary]]:
        return [(row, row.summary) for row in self.rows if row.summary]

    def _ended_badly(self) -> Styled | None:
        """Names the newest runs that ended badly, and counts the causes of the rest."""
        bad = [(row, own) for row, own in self._read if own.state in _BAD]
        if not bad:
            return None
        bad.sort(key=lambda pair: pair[1].state == State.STOPPED)
        count = len(bad) if len(bad) <= _BAD_NAMED else 1
        text = "; ".join(f"run {r.number}, {self.name_of(r)} ({own.verdict})" for r, own in bad[:count])
        if rest := Counter(own.verdict.partition(", ")[0] for _, own in bad[count:]):
            causes = [f"{times:,} {cause}" for cause, times in rest.most_common(_CAUSES_NAMED)]
            causes += ["…"] if len(rest) > _CAUSES_NAMED else []
            text += (
                f", and {rest.total():,} more ({', '.join(causes) if len(rest) > 1 else next(iter(rest))})"
            )
        differs, first = "", bad[0][1]
        if all(own.state == State.STOPPED for _, own in bad[1:]) and first.state != State.STOPPED:
            others = [own.settings for _, own in self._read if own.model == first.model and own is not first]
            differs = self._having("Only it has", first, only_its(first.settings, others))
        return Styled.of(Styled("Ended badly: ", ALERT), f"{text}.{differs}")

    def _having(self, lead: str, own: Summary, keys: Sequence[str]) -> str:
        """Words some settings of a run as a further sentence."""
        settings = [_setting(self._short[key], own.settings[key]) for key in keys[:_SETTINGS_NAMED]]
        more = f" and {len(keys) - _SETTINGS_NAMED} more" if len(keys) > _SETTINGS_NAMED else ""
        return f" {lead} {', '.join(settings)}{more}." if settings else ""

    def _quickest(self) -> Styled | None:
        """Names the quickest run of a group with one framework and model, and the setting behind that.

        Throughput decides, since batches may differ. A collapsed policy is quick because it says little.
        """
        timed = [(row, own) for row, own in self._read if own.step_ns]
        groups = grouped(
            (
                (row, own)
                for row, own in timed
                if (own.throughput or own.settings) and len(own.chart_ns) >= _LEAST_STEPS
                if own.state not in (State.FAILED, State.HUNG) and own.verdict != COLLAPSED
            ),
            lambda pair: (pair[1].framework, pair[1].throughput_unit, pair[1].model, bool(pair[1].settings)),
        )
        leads = list(filter(None, (_lead(peers, self._counts) for peers in groups.values())))
        if not leads:
            return None
        # Of two runs, any setting that differs goes with the lead.
        row, own, count, usual, keys = max(leads, key=lambda e: (bool(e.keys) and e.among > 2, e.among))
        if unit := own.throughput_unit:
            lead = f"{amount(_speed(own))} {unit} against the others' {amount(usual)}"
        else:
            lead = f"{duration(own.step_ns)} a step against the others' {duration(1 / usual)}"
        kind = f"{own.framework} " if len({each.framework for _, each in timed}) > 1 and own.framework else ""
        among = "" if count == len(timed) else f" of {count:,} similar {kind}runs"
        differs = self._having("It has", own, keys)
        if own.settings and not differs:
            differs = " No known setting explains that."
        title = Styled(f"{'Quickest' if unit else 'Shortest step'}{among}: ", STRONG)
        return Styled.of(title, f"run {row.number}, {self.name_of(row)}, at {lead}.{differs}")

    def facts(self, row: Listed, path_letters: int) -> str:
        """Words all that a narrow screen has no columns for."""
        own = row.summary or _UNREAD
        facts = (
            row.path if len(row.path) <= path_letters else f"…{row.path[-path_letters:]}",
            own.framework,
            own.gpus and plural(own.gpus, "GPU"),
            own.start_s and " ".join(_started(own).split()),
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
            start_s = own.start_s if own.has_zone else None
            start_ns = None if start_s is None else round(start_s * 1e6) * 1000 - (origin_ns or 0)
            found.append(
                {"run": row.number, "name": row.name, "path": row.path, "start_ns": start_ns}
                | {key: getattr(own, key) for key in (*keys.split(), "gpus", "verdict")}
                | {"settings": self.settings(row)}
            )
        return found

    @property
    def origin_ns(self) -> int | None:
        """Returns the start of the earliest run."""
        starts_s = [own.start_s for row in self.rows if (own := row.summary) and own.start_s and own.has_zone]
        return round(min(starts_s) * 1e6) * 1000 if starts_s else None


def _short_unit(unit: str) -> str:
    return unit.replace("generated tokens", "gen").replace("tokens", "tok").replace("env steps", "env")
