"""The document model: a report is sections, and a section is blocks that every medium can draw."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.report.styled import Ink, PhaseColours, Styled, styled
from rl_insight_tui.store.run import Run

Row: TypeAlias = dict[str, Any]

# A value above this many times the largest usual one would leave the others under half the height.
_OUTLIER_FACTOR = 2.5
_FAR_RANGES, _LEAST_RANGE, _LEAST_VALUES = 3, 0.25, 5


class Sentence(msgspec.Struct, frozen=True):
    """A paragraph. A caveat limits what the report shows, and a note only helps to read it."""

    text: str | Styled
    role: Literal["verdict", "plain", "caveat", "note"] = "plain"

    @property
    def plain(self) -> str:
        return styled(self.text).plain


class Heading(msgspec.Struct, frozen=True):
    """A line that names what follows, with figures beside it where they fit."""

    text: str | Styled
    aside: str = ""


class Code(msgspec.Struct, frozen=True):
    """Lines that keep their spacing and are never wrapped, such as commands or the frames of a stack."""

    lines: Sequence[str | Styled]


@dataclass(frozen=True)
class Column:
    title: str
    text: Callable[[Row], str | Styled]
    sort_by: str | None = None
    is_text: bool = False  # left-aligned, and cut short when space is tight; numbers never are
    spare: int = 0  # on a narrow screen the highest goes first, and 0 never does
    keeps_end: bool = False  # it is cut in the middle, since its end tells it from its peers
    least_cells: int = 24  # of text, which spare columns give way to

    def cell(self, row: Row) -> Styled:
        return styled(self.text(row))


@dataclass(frozen=True, eq=False)
class Table:
    """A frame and how to word its rows. Only the rows that are drawn are ever worded."""

    frame: pl.DataFrame
    columns: Sequence[Column]
    empty_note: str = "Nothing to list."
    title: str | Styled = ""
    notes: Sequence[Sentence] = ()
    brief_rows: int | None = None  # how many rows a medium shows that cannot scroll

    def __len__(self) -> int:
        return len(self.frame)

    def row(self, index: int) -> Row:
        return self.frame.row(index, named=True)

    def brief(self) -> "Table":
        return self if self.brief_rows is None else replace(self, frame=self.frame.head(self.brief_rows))


class Part(NamedTuple):
    """A part of a stacked bar. A cause has a glyph to fill it, so it needs no colour. A phase has none."""

    name: str
    time_ns: int
    ink: Ink
    glyph: str = ""


class Bar(NamedTuple):
    label: str
    parts: Sequence[Part]
    median_ns: int = 0  # of the whole, where the parts are medians and so need not add up to it

    @property
    def whole_ns(self) -> int:
        return sum(part.time_ns for part in self.parts)


class Bars(msgspec.Struct, frozen=True):
    """Stacked bars. Each fills the width, unless they share one scale."""

    bars: Sequence[Bar]
    has_one_scale: bool = False


def off_scale(values: Floats) -> NDArray[np.bool_]:
    """Returns which values lie so far above the rest that a chart cuts them off and marks them."""
    known = values[~np.isnan(values)]
    usual = np.quantile(known, 0.9, method="lower") if len(known) else 0
    return values > _OUTLIER_FACTOR * usual if usual > 0 else np.zeros(len(values), bool)


class Mark(NamedTuple):
    """An event of the job, such as a launch or an error, at a step."""

    step: int
    glyph: str
    label: str


@dataclass(frozen=True, eq=False)
class StepChart:
    """The time of each step, stacked by phase."""

    noun: str  # "step" or "iteration"
    steps: Ints
    phases: Sequence[str | None]
    times_ns: Floats  # a row for each phase
    colours: PhaseColours
    title: str = ""
    rest: str = "untimed"  # the name of the time in no phase
    top_ns: float = 0  # the end of a scale that several charts share
    left_out: Sequence[int] = ()  # the steps that no mean holds
    marks: Sequence[Mark] = ()  # Where two fall on one column, the later shows.
    covers: Floats | None = None  # How many of the run's steps each stands for, which weighs it in a mean.

    @cached_property
    def whole_ns(self) -> Floats:
        return np.asarray(self.times_ns.sum(axis=0))

    @cached_property
    def is_outlier(self) -> NDArray[np.bool_]:
        return off_scale(self.whole_ns)

    def marked(self) -> list[tuple[int, Mark]]:
        """Returns the marks of the steps that it has, each with its position among them."""
        positions = self.steps.searchsorted([mark.step for mark in self.marks]).tolist()
        pairs = zip(positions, self.marks, strict=True)
        return [(at, mark) for at, mark in pairs if at < len(self.steps) and self.steps[at] == mark.step]

    @property
    def longest_usual_ns(self) -> float:
        return float(self.whole_ns[~self.is_outlier].max(initial=0))


def far_values(values: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Returns which values lie far below and far above the middle 80%, for a scale that need not reach 0."""
    known, reach, low, high = values[~np.isnan(values)], np.inf, 0.0, 0.0
    if len(known) >= _LEAST_VALUES:
        low, high = np.quantile(known, 0.1, method="higher"), np.quantile(known, 0.9, method="lower")
        reach = _FAR_RANGES * max(high - low, _LEAST_RANGE * max(abs(low), abs(high))) or np.inf
    return values < low - reach, values > high + reach


class LineChart(msgspec.Struct, frozen=True, eq=False):
    """A chart of one series over steps.

    The units "ns", "%" (a share) and "bytes" are worded, and others are named.
    """

    title: str
    steps: Ints
    values: Floats  # NaN where there is none
    unit: str = ""


@dataclass(frozen=True, eq=False)
class Swimlanes:
    """A run's timeline. A medium that cannot scroll shows a few lanes, with the named ones among them."""

    run: Run
    named: Sequence[str] = ()
    title: str = ""
    bounds_ns: tuple[int, int] | None = None  # None: all the steps, under a ruler
    scale_ns: int = 0  # the time that fills the width, if the bounds do not
    has_legend: bool = True


class Entry(NamedTuple):
    """A finding in words, with the place of its evidence on the timeline."""

    title: str
    facts: Sequence[str]  # where it struck, and what a fix saves
    message: str
    hint: str
    lanes: Sequence[str] = ()
    bounds_ns: tuple[int, int] | None = None
    steps: Sequence[int] = ()


class Findings(msgspec.Struct, frozen=True):
    entries: Sequence[Entry]


Block: TypeAlias = Sentence | Heading | Code | Table | Bars | StepChart | LineChart | Swimlanes | Findings


class Place(IntEnum):
    """How prominent a section is. A page goes in this order, and text in the order of registration."""

    TOP = 0  # the explorer shows its verdict and its bars above the lanes
    MAIN = 1
    BODY = 2
    DETAIL = 3  # only in a full report, since it would not fit a screenful


class Section(NamedTuple):
    title: str  # a page shows it. Text does not, so the blocks must speak for themselves
    blocks: Sequence[Block]
    place: Place = Place.BODY
    is_joined: bool = False  # in text, no blank line comes before it


class Report(NamedTuple):
    title: str
    sections: Sequence[Section]

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in section.blocks]


_Subject = TypeVar("_Subject")


class SectionSpec(msgspec.Struct, Generic[_Subject], frozen=True):
    """The registration of a section. A section that yields no block is left out."""

    title: str
    blocks: Callable[[_Subject], Iterable[Block]]
    place: Place = Place.BODY
    is_joined: bool = False


def compose(
    title: str, specs: Iterable[SectionSpec[_Subject]], subject: _Subject, down_to: Place = Place.BODY
) -> Report:
    sections = (
        Section(spec.title, list(spec.blocks(subject)), spec.place, spec.is_joined)
        for spec in specs
        if spec.place <= down_to
    )
    return Report(title, [section for section in sections if section.blocks])
