"""A run: everything loaded from the given paths, on one clock that starts at `origin_ns`."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import SupportsInt

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.base.grouping import counting_from, grouped
from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints, concat, ints, locate
from rl_insight_tui.base.problems import Problem
from rl_insight_tui.formats.model import MeasuredClock
from rl_insight_tui.formats.ray.processes import ATTACHMENT as ACTOR_FACTS
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.registry import UNKNOWN
from rl_insight_tui.loader.capture import Attachments, Capture
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.job import Job
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.schema import SPANS, STATE_COLUMNS
from rl_insight_tui.store.timeline import Timeline

NONE = -1  # no phase, or no step, in the arrays of `Spans`


def known_step(step: SupportsInt) -> int | None:
    return None if step == NONE else int(step)


@dataclass(frozen=True, eq=False)
class Spans:
    """A lane's captured time, cut wherever the phase or the step changes."""

    starts: Ints
    ends: Ints
    phase: Ints  # position in Run.phases
    step: Ints
    step_inferred: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def time(self) -> Intervals:
        return Intervals.of(self.starts, self.ends)

    def where(self, keep: NDArray[np.bool_]) -> "Spans":
        return Spans(
            self.starts[keep], self.ends[keep], self.phase[keep], self.step[keep], self.step_inferred[keep]
        )

    def within(self, kept: Intervals) -> "Spans":
        low = kept.ends.searchsorted(self.starts, "right")
        counts = kept.starts.searchsorted(self.ends) - low
        own = np.repeat(np.arange(len(self)), counts)
        other = counting_from(low, counts)
        return Spans(
            np.maximum(self.starts[own], kept.starts[other]),
            np.minimum(self.ends[own], kept.ends[other]),
            self.phase[own],
            self.step[own],
            self.step_inferred[own],
        )

    def without_phases(self) -> "Spans":
        """Returns the same time, cut only where the step changes."""
        is_cut = np.ones(len(self) + 1, dtype=bool)
        is_cut[1:-1] = (self.starts[1:] > self.ends[:-1]) | (self.step[1:] != self.step[:-1])
        firsts = self.where(is_cut[:-1])
        return replace(firsts, ends=self.ends[is_cut[1:]], phase=np.full_like(firsts.phase, NONE))

    def index_at(self, time_ns: int) -> int | None:
        index = int(locate(self.starts, self.ends, ints([time_ns]))[0])
        return None if index < 0 else index


NO_SPANS = Spans(ints([]), ints([]), ints([]), ints([]), np.zeros(0, dtype=bool))


@dataclass(frozen=True, eq=False)
class Lane:
    label: str
    rank: int | None
    pool: str
    host: str | None
    captures: tuple[Capture, ...]
    timeline: Timeline
    spans: Spans
    profiler_time: Intervals = NO_TIME  # held up by a profiler that starts, stops or writes its file
    unknown_spans: Spans = NO_SPANS  # `timeline.unknown`, cut as `spans` cuts the captured time

    def within(self, kept: Intervals) -> "Lane":
        """Returns the lane cut to these intervals. The rest counts as not captured."""
        return replace(
            self,
            timeline=self.timeline.within(kept),
            spans=self.spans.within(kept),
            unknown_spans=self.unknown_spans.within(kept),
            profiler_time=self.profiler_time & kept,
        )

    @property
    def clock(self) -> MeasuredClock | None:
        return next((capture.clock for capture in self.captures if capture.clock), None)

    @property
    def bounds_ns(self) -> list[int]:
        """Returns the lane's first and last instants, known or unknown, or an empty list."""
        filled = [spans for spans in (self.spans, self.unknown_spans) if len(spans)]
        times_ns = [int(time_ns) for spans in filled for time_ns in (spans.starts[0], spans.ends[-1])]
        return [min(times_ns), max(times_ns)] if filled else []

    @cached_property
    def host_only(self) -> bool:
        return all(capture.summary.host_only for capture in self.captures)

    @cached_property
    def has_states(self) -> bool:
        return any(capture.summary.has_states for capture in self.captures)

    @cached_property
    def is_actor(self) -> bool:
        """Whether the lane is a Ray actor, which idles by design whenever nobody calls it."""
        return any(ACTOR_FACTS in capture.summary.attachments for capture in self.captures)

    @property
    def is_log(self) -> bool:
        """Whether it only draws a log's steps. It then has no capture and no real clock."""
        return not self.captures

    @cached_property
    def partial(self) -> bool:
        return any(capture.summary.partial for capture in self.captures)


@dataclass(frozen=True, eq=False)
class Run:
    """A run has three levels, and any may be absent: its `job`, its steps in `log`, and its `lanes`."""

    name: str
    origin_ns: int  # epoch time of the earliest capture's start
    lanes: tuple[Lane, ...]  # They come from traces only.
    phases: tuple[str, ...]  # in order of first appearance
    problems: tuple[Problem, ...]
    inferences: tuple[str, ...]  # what was inferred, and from what
    attachments: tuple[Attachments, ...] = ()
    paths: tuple[Path, ...] = ()  # as the user gave them
    framework: Framework = UNKNOWN
    options: LoadOptions = field(default_factory=LoadOptions)  # with the rules of the user's config
    job: Job = field(default_factory=Job)
    log: Log | None = None
    log_lane: Lane | None = None  # With no traces, it lays the log's steps end to end.
    is_one_run: bool = True  # False: captures far apart may be two runs, or one with a clock that is off

    def __post_init__(self) -> None:
        """Puts a reopened export's lanes in their first order, which also settles ties between them."""
        export_origins = {
            lane: lane.captures[0].summary.identity.export_origin for lane in self.lanes if lane.captures
        }
        positions = {
            lane: export_origin.position for lane, export_origin in export_origins.items() if export_origin
        }
        if (
            positions
            and len(positions) == len(self.lanes)
            and len({lane.captures[0].shard for lane in positions}) == 1
        ):
            object.__setattr__(self, "lanes", tuple(sorted(positions, key=positions.__getitem__)))

    def noting(self, **changes: object) -> "Run":
        """Returns the run with another name, problems, inferences or attachments.

        Unlike `replace`, it keeps what was worked out from the lanes.
        """
        run = copy(self)
        vars(run).update(changes)
        return run

    @property
    def is_log_only(self) -> bool:
        return self.log_lane is not None

    @property
    def drawn_lanes(self) -> tuple[Lane, ...]:
        """Returns the lanes that tables and drawings show: the traced ones, or else the log's."""
        return (self.log_lane,) if self.log_lane else self.lanes

    @cached_property
    def captures(self) -> tuple[Capture, ...]:
        return tuple(capture for lane in self.lanes for capture in lane.captures)

    @cached_property
    def capture_numbers(self) -> dict[Capture, int]:
        return {capture: number for number, capture in enumerate(self.captures)}

    @cached_property
    def lane_numbers(self) -> dict[str, int]:
        return {lane.label: number for number, lane in enumerate(self.drawn_lanes)}

    @cached_property
    def pools(self) -> dict[str, list[Lane]]:
        return grouped(self.drawn_lanes, lambda lane: lane.pool)

    def pool_of(self, column: str = "lane") -> pl.Expr:
        pools = {lane.label: lane.pool for lane in self.drawn_lanes}
        return pl.col(column).replace_strict(pools, return_dtype=pl.String)

    @cached_property
    def start_ns(self) -> int:
        """Returns the run's first instant, which is later than 0 only when a filter has cut the run."""
        return min((time_ns for lane in self.drawn_lanes for time_ns in lane.bounds_ns), default=0)

    @cached_property
    def end_ns(self) -> int:
        return max((time_ns for lane in self.drawn_lanes for time_ns in lane.bounds_ns), default=0)

    @cached_property
    def has_states(self) -> bool:
        return any(lane.has_states for lane in self.lanes)

    @cached_property
    def lane_steps(self) -> pl.DataFrame:
        """Returns when each lane began and ended each step, by lane and step. Unknown time counts."""
        return (
            self.step_spans.drop_nulls("step")
            .group_by("lane", "step")
            .agg(pl.min("start_ns"), pl.max("end_ns"))
            .sort("lane", "step")
        )

    def lane(self, label: str) -> Lane:
        return self.drawn_lanes[self.lane_numbers[label]]

    def phase_name(self, phase: int) -> str | None:
        return None if phase == NONE else self.phases[phase]

    def phase_names(self, phases: Ints) -> pl.Series:
        return pl.Series([None, *self.phases], dtype=pl.String).gather(phases - NONE)

    @cached_property
    def spans(self) -> pl.DataFrame:
        return spans_frame(self, [(lane, lane.spans) for lane in self.drawn_lanes])

    @cached_property
    def step_spans(self) -> pl.DataFrame:
        """Returns `spans`, and then the spans whose state is unknown. A step lasts through both."""
        parts = [(lane, lane.unknown_spans) for lane in self.lanes if len(lane.unknown_spans)]
        if not parts:
            return self.spans
        no_states = (pl.lit(None, pl.Int64).alias(name) for name in (*STATE_COLUMNS, "overlap_ns"))
        return pl.concat([self.spans, spans_frame(self, parts).with_columns(no_states)])


def spans_frame(run: Run, parts: list[tuple[Lane, Spans]]) -> pl.DataFrame:
    """Returns the SPANS rows of any spans of any lanes, such as those in a marked range."""
    if not parts:
        return SPANS.to_frame()
    measured = np.concatenate([_measure(lane.timeline, spans) for lane, spans in parts], axis=1)
    names = (*STATE_COLUMNS, "overlap_ns", "first_work_ns", "last_work_ns")
    lanes = pl.DataFrame(
        [(lane.label, lane.rank, lane.has_states) for lane, _ in parts],
        {"lane": pl.String, "rank": pl.Int64, "has_states": pl.Boolean},
        orient="row",
    )
    frame = lanes[np.repeat(np.arange(len(parts)), [len(spans) for _, spans in parts])].with_columns(
        *(pl.Series(name, column) for name, column in zip(names, measured, strict=True)),
        step=concat(spans.step for _, spans in parts),
        phase=run.phase_names(concat(spans.phase for _, spans in parts)),
        start_ns=concat(spans.starts for _, spans in parts),
        end_ns=concat(spans.ends for _, spans in parts),
        step_inferred=np.concatenate([spans.step_inferred for _, spans in parts]),
    )
    has_work = pl.col("first_work_ns") < pl.col("last_work_ns")
    return frame.with_columns(
        pl.when(pl.col("step") != NONE).then("step"),
        *(pl.when("has_states").then(name) for name in (*STATE_COLUMNS, "overlap_ns")),
        *(pl.when(has_work).then(name) for name in ("first_work_ns", "last_work_ns")),
    ).select(SPANS.names())


def _measure(timeline: Timeline, spans: Spans) -> Ints:
    bounds = spans.starts, spans.ends
    return np.array(
        [
            *timeline.states_within(*bounds),
            timeline.overlap.time_within(*bounds),
            *timeline.work_bounds(*bounds),
        ]
    )
