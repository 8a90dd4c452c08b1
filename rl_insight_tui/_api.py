"""The Python API. docs/reference/python.md describes it."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec
import polars as pl

from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.opening import build_run, require_data, run_name
from rl_insight_tui.analysis.series.metrics import metric_rows
from rl_insight_tui.base.config import load_config
from rl_insight_tui.base.problems import InputError, Severity
from rl_insight_tui.base.text import number_ranges, plural
from rl_insight_tui.export import tables
from rl_insight_tui.findings.model import findings_frame
from rl_insight_tui.findings.rules import find
from rl_insight_tui.loader.load import load_captures
from rl_insight_tui.loader.options import LoadOptions, Numbers, ray_address
from rl_insight_tui.report.ending import ending_json, hour_rows, launch_rows
from rl_insight_tui.report.summaries import summary_table
from rl_insight_tui.report.views import OVERVIEWS, VIEW_TABLES
from rl_insight_tui.store import run as stored

_PROBLEMS = {
    "path": pl.String,
    "kind": pl.String,
    "count": pl.Int64,
    "message": pl.String,
    "severity": pl.String,
}
_HOURS = {
    "cause": pl.String,
    "time_ns": pl.Int64,
    "steps": pl.Int64,
    "share": pl.Float64,
    "gpu_hours": pl.Float64,
}


class Run:
    """What `load` returns. Times are integer nanoseconds from `origin_ns`."""

    def __init__(self, run: stored.Run) -> None:
        self._run = run

    def __repr__(self) -> str:
        run = self._run
        return f"<Run {run.name}: {plural(len(run.lanes), 'lane')}, {plural(len(run.captures), 'capture')}>"

    @property
    def origin_ns(self) -> int:
        """The epoch time at which the earliest capture starts."""
        return self._run.origin_ns

    def events(self) -> pl.DataFrame:
        """Every event, in memory at once. For a large run, use `query` or the filters of `load`."""
        return pl.concat(tables.event_frames(self._run))

    def phases(self) -> pl.DataFrame:
        """One row for each stretch of a phase, or of no phase, on a lane."""
        return tables.phases(self._run)

    def gaps(self, *, min_ns: int = 1_000_000) -> pl.DataFrame:
        """Idle gaps with their causes, longest first."""
        return tables.gaps(self._run, min_ns)

    def summary(self, by: str = "phase") -> pl.DataFrame:
        """The rows of the `summary` command."""
        if by not in (ways := (*OVERVIEWS, *VIEW_TABLES)):
            raise ValueError(f"by must be one of {', '.join(ways)}, not {by!r}")
        return summary_table(self._run, by).frame

    def account(self) -> pl.DataFrame:
        """The mean step of each pool, divided among phases and causes."""
        return account(self._run)

    def findings(self) -> pl.DataFrame:
        """Explained losses of time, costliest first."""
        return findings_frame(find(self._run))

    def ending(self) -> dict[str, Any]:
        """How the last launch ended, with the keys that `triage --json` gives it."""
        return ending_json(ending(self._run))

    def launches(self) -> list[dict[str, Any]]:
        """Each launch's steps, length and ending, the oldest first."""
        return launch_rows(self._run)

    def job(self) -> pl.DataFrame:
        """The job's whole wall clock, divided among causes. The share of `training` is the goodput."""
        return pl.DataFrame(hour_rows(self._run), _HOURS)

    def metrics(self, *names: str) -> pl.DataFrame:
        """The values that logs hold for each step. `names` are globs, such as `timing_s/*`."""
        return metric_rows(self._run, names)

    def problems(self) -> pl.DataFrame:
        """What was wrong with the input."""
        return pl.DataFrame(msgspec.to_builtins(list(self._run.problems)), _PROBLEMS)

    def query(self, sql: str) -> pl.DataFrame:
        """SQL over the documented tables. Events are read a capture at a time."""
        return tables.query(self._run, sql)


def _numbers(name: str, given: int | str | Iterable[int] | None) -> Numbers | None:
    if given is None:
        return None
    try:
        return Numbers.parse(str(given) if isinstance(given, int | str) else number_ranges(given))
    except (ValueError, TypeError):
        raise ValueError(f"{name} must be such as 3, [0, 1] or '0,4-7', not {given!r}") from None


def load(
    path: str | os.PathLike[str],
    *more_paths: str | os.PathLike[str],
    ranks: int | str | Iterable[int] | None = None,
    steps: int | str | Iterable[int] | None = None,
    phases: str | Iterable[str] | None = None,
    placement: Literal["colocated", "separate"] | None = None,
    align: bool = True,
    run: int | None = None,
    jobs: int | None = None,
    cache: bool = True,
    ray: str | None = None,
) -> Run:
    """Load profile files or folders as one run. The options are the command line's.

    Raises `InputError` if nothing is readable or matches, and warns if some data was lost.
    """
    if placement not in (None, "colocated", "separate"):
        raise ValueError(f"placement must be 'colocated' or 'separate', not {placement!r}")
    if jobs is not None and jobs < 1:
        raise ValueError(f"jobs must be 1 or more, not {jobs!r}")
    if run is not None and run < 1:
        raise ValueError(f"run counts from 1, so it cannot be {run!r}")
    names = None if phases is None else frozenset(phases.split(",") if isinstance(phases, str) else phases)
    if names is not None and not any(names):
        raise ValueError("phases must name at least one phase")
    paths = [Path(each).expanduser() for each in (path, *more_paths)]
    config = load_config()
    options = LoadOptions(
        ranks=_numbers("ranks", ranks),
        steps=_numbers("steps", steps),
        phases=names,
        placement=placement,
        jobs=jobs,
        use_cache=cache,
        phase_rules=config.phase_rules,
        kernel_classes=config.kernel_classes,
        timer_phases=config.timer_phases,
        align=align,
        run=run,
        ray=ray if ray is None else ray_address(ray),
    )
    loaded = load_captures(paths, options)
    built = build_run(run_name(paths), loaded, options)
    losses = [problem.line() for problem in built.problems if problem.severity is Severity.LOSS]
    try:
        require_data(built, options, loaded)
    except InputError as error:
        raise InputError(error.kind, "; ".join([str(error), *losses[:3]])) from None
    if losses:
        more = f", and {len(losses) - 1:,} more" if len(losses) > 1 else ""
        warnings.warn(f"{losses[0]}{more}; see Run.problems()", stacklevel=2)
    return Run(built)
