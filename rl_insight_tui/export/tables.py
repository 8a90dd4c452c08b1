"""The documented tables that SQL, CSV and the Python API share. Each is computed only when it is read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from rl_insight_tui.analysis.findings import Finding, find
from rl_insight_tui.analysis.gaps import longest_gaps, with_causes
from rl_insight_tui.analysis.summary import DURATION_NS, by_lane, by_span
from rl_insight_tui.base.intervals import ints, locate
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.export.window import is_whole, kept_time
from rl_insight_tui.store.events import capture_events
from rl_insight_tui.store.run import NONE, Run
from rl_insight_tui.store.schema import GAPS

GAPS_WITH_CAUSES = 100  # each cause reads events

_TEXT, _NUMBER = pl.String(), pl.Int64()
_EVENTS = pl.Schema(
    {"lane": _TEXT, "rank": _NUMBER, "step": _NUMBER}
    | dict.fromkeys(("phase", "track", "kind", "name"), _TEXT)
    | dict.fromkeys(("start_ns", "end_ns", "duration_ns", "capture", "link"), _NUMBER)
)
_FINDINGS = pl.Schema(
    {
        "kind": _TEXT,
        "ranks": pl.List(_NUMBER),
        "lanes": pl.List(_TEXT),
        "steps": pl.List(_NUMBER),
        "phase": _TEXT,
        **dict.fromkeys(("start_ns", "duration_ns", "lost_ns"), _NUMBER),
        "share": pl.Float64(),
        **dict.fromkeys(("message", "hint"), _TEXT),
        **dict.fromkeys(("step_ns", "estimated_step_ns"), _NUMBER),
    }
)


class Lazy:
    """Makes lazy frames of generators. Inside `with`, their errors come out as they were raised."""

    def __init__(self) -> None:
        self._error: BaseException | None = None

    def __enter__(self) -> "Lazy":
        return self

    def __exit__(self, *_: object) -> None:
        if self._error:
            raise self._error from None

    def frame(self, schema: pl.Schema, parts: Callable[[list[str]], Iterable[pl.DataFrame]]) -> pl.LazyFrame:
        """`parts` is told which columns are needed."""

        def source(
            columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            try:
                for part in parts(schema.names() if columns is None else columns):
                    if rows is not None:
                        part = part.head(rows)
                        rows -= len(part)
                    part = part if predicate is None else part.filter(predicate)
                    yield part if columns is None else part.select(columns)
                    if rows == 0:
                        return
            except (InputError, OSError, KeyboardInterrupt, SystemExit) as error:
                self._error = error
                raise RuntimeError from error

        return register_io_source(source, schema=schema)


def event_frames(run: Run) -> Iterator[pl.DataFrame]:
    """A capture at a time. An event has the phase and step in which it starts, and filters go by that."""
    yield _EVENTS.to_frame()
    phases = pl.Series([None, *run.phases], dtype=pl.String)
    for lane in run.lanes:
        spans = lane.spans
        for capture in lane.captures:
            kept = kept_time(run, lane, capture)
            whole = is_whole(capture, kept)
            window_ns = None if whole else (int(kept.starts[0]), int(kept.ends[-1]))
            events = capture_events(run, lane, capture, window_ns)
            span = locate(spans.starts, spans.ends, ints(events["start_ns"]))
            yield (
                events.with_columns(
                    rank=pl.lit(lane.rank, pl.Int64),
                    step=pl.Series(np.append(spans.step, NONE)[span]).replace(NONE, None),
                    phase=phases.gather(np.append(spans.phase, NONE)[span] + 1),
                    duration_ns=DURATION_NS,
                )
                .filter(pl.Series((span >= 0) | whole))
                .select(_EVENTS.names())
                .cast(_EVENTS)
            )


def phases(run: Run) -> pl.DataFrame:
    rows = by_span(run.spans)
    return rows.insert_column(rows.columns.index("end_ns") + 1, DURATION_NS.alias("duration_ns"))


def gaps(run: Run, min_ns: int = 0, explained: int = GAPS_WITH_CAUSES) -> pl.DataFrame:
    rows = longest_gaps(run, min_ns)
    rest = rows.slice(explained).with_columns(cause=pl.lit(None, pl.String))
    return pl.concat([with_causes(run, rows.head(explained)), rest])


def findings(found: Iterable[Finding]) -> pl.DataFrame:
    return pl.DataFrame([asdict(finding) for finding in found], _FINDINGS)


def query(run: Run, sql: str) -> pl.DataFrame:
    """Raises polars' own errors for a wrong query."""
    with Lazy() as lazy:
        tables = {
            "events": lazy.frame(_EVENTS, lambda _: event_frames(run)),
            "phases": phases(run).lazy(),
            "gaps": lazy.frame(GAPS, lambda used: [gaps(run, 0, GAPS_WITH_CAUSES * ("cause" in used))]),
            "lanes": by_lane(run).lazy(),
            "findings": lazy.frame(_FINDINGS, lambda _: [findings(find(run))]),
        }
        return pl.SQLContext(tables).execute(sql, eager=False).collect()
